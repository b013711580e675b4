"""What a run tells as it goes: remarks, descriptions and progress.

Code at any depth calls `remark`, `inform` or `progress`. They reach the `Listener` that the caller
gave to `api`, so the command line prints them, Python warns, and the server has them for its page.
"""

import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from brisknet.errors import BrisknetWarning

if TYPE_CHECKING:
    from brisknet.api.inputs.examples import Examples
    from brisknet.backends.hardware import Hardware
    from brisknet.backends.predictor import Predictor
    from brisknet.config.settings import AnySettings
    from brisknet.training.driver import Observer
    from brisknet.training.job import TrainingJob


class Bar:
    """The progress of one piece of work. This base class shows nothing."""

    def __init__(self, title: str, total: float) -> None:
        self.title, self.total = title, total

    def update(self, completed: float, status: str | None = None) -> None:
        """Say how much of `total` is done. Without a `status`, the last one stays."""


class Listener:
    """Receives a run's events. This base class ignores them."""

    def remark(self, text: str) -> None:
        """Hear of something odd in the data or the options, which the user should look at."""

    def inform(self, text: str) -> None:
        """Hear how the data was understood, or what is being done."""

    def progress(self, title: str, total: float) -> AbstractContextManager[Bar]:
        """Give a bar for some work that is starting."""
        return nullcontext(Bar(title, total))

    def admit(self, settings: "AnySettings", job: "TrainingJob") -> None:
        """See a model before it is trained, and refuse it by raising `BrisknetError`."""

    def observe(self, settings: "AnySettings", job: "TrainingJob", own: "Observer") -> "Observer":
        """Give the observer of a model's epochs, which must pass all that it hears on to `own`."""
        return own

    def review(
        self, predictor: "Predictor", examples: "Examples", hardware: "Hardware", part: str
    ) -> None:
        """See the model and the samples of the headline: test, validation, or else training."""

    def review_forecasts(self, chart: Callable[[], dict[str, Any]]) -> None:
        """See what gives a new forecaster's forecasts, ready to be drawn."""


class Warner(Listener):
    """Turns remarks into Python's warnings. It listens wherever no other listener was given."""

    def remark(self, text: str) -> None:
        warnings.warn(text, BrisknetWarning, stacklevel=_level_of_the_caller())


_current: ContextVar[tuple[Listener, list[str]] | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[list[str]]:
    """Send the events of the work within to `listener`, and gather its remarks in a list."""
    token = _current.set((listener, remarks := list[str]()))
    try:
        yield remarks
    finally:
        _current.reset(token)


def current_listener() -> Listener:
    return current[0] if (current := _current.get()) else Warner()


def remark(text: str) -> None:
    """Point out something odd in the data or the options."""
    if current := _current.get():
        current[1].append(text)
    current_listener().remark(text)


def inform(text: str) -> None:
    """Say how the data was understood, or what is being done."""
    current_listener().inform(text)


def progress(title: str, total: float) -> AbstractContextManager[Bar]:
    """Show the progress of some work."""
    return current_listener().progress(title, total)


def _level_of_the_caller() -> int:
    """Count the frames up to the user's own line, which is where a warning should point."""
    frames = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1)))
    ours = (Path(each).is_relative_to(Path(__file__).parent) for each in frames)
    return 1 + len(list(takewhile(bool, ours)))
