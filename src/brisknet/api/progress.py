"""The progress of reading and of training, as bars."""

import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import TypeVar

from brisknet.config.settings import AnySettings
from brisknet.events import Bar, progress
from brisknet.training.driver import Evaluation, Observer
from brisknet.training.families import family_of

Part = TypeVar("Part", bound=Sized)

_QUIET_SECONDS = 2


def with_progress(pieces: Iterable[Part], title: str, total: int) -> Iterator[Part]:
    """Pass on the pieces of `total` rows or images, under a bar. A short pass logs nothing."""
    started, done = time.monotonic(), 0
    with progress(title, total) as bar:
        for piece in pieces:
            yield piece
            done, is_long = done + len(piece), time.monotonic() - started > _QUIET_SECONDS
            bar.update(done, f"{title}: {done:,} of {total:,}" if is_long else None)


def into_scratch(size: int) -> str:
    amount = f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
    return f"into a scratch file of {amount}"


@contextmanager
def training_progress(settings: AnySettings) -> Iterator[Observer]:
    with progress("growing" if family_of(settings).grows else "training", 1) as bar:
        yield _Rounds(bar, _round_name(settings))


def step_progress(bar: Bar, done: int, title: str, settings: AnySettings) -> Observer:
    """Show a fit as one step of a bar over many, after `done` others."""
    return _Step(bar, f"{title}  {_round_name(settings)}", done)


def steps_progress(bar: Bar) -> Observer:
    """Show work whose steps are reported as epochs."""
    return _Rounds(bar, "step {done}/{total}")


def _round_name(settings: AnySettings) -> str:
    if settings.parallel in ("trials", "ensemble"):
        return "network {done}/{total}"
    if family_of(settings).has_members:
        return "epoch {done}/{total} over all its networks"
    return "units {done}" if family_of(settings).grows else "epoch {done}/{total}"


class _Rounds(Observer):
    """Moves a bar with each epoch, and shows the loss beside it."""

    def __init__(self, bar: Bar, name: str) -> None:
        self._bar, self._name, self._total = bar, name, 1
        self._furthest = 0.0
        """Networks that train side by side have advanced before their epochs are told of."""

    def expects(self, epochs: int) -> None:
        self._total = epochs
        self._bar.total = epochs

    def advanced(self, epochs: float) -> None:
        self._furthest = max(self._furthest, epochs)
        self._show(self._furthest)

    def finished_epoch(self, epoch: int, loss: float, validation: Evaluation | None) -> None:
        status = f"{self._name.format(done=epoch, total=self._total)}  loss {loss:.4g}"
        if validation:
            status += f"  validation score {validation.score:.4f}"
        self._show(max(self._furthest, epoch), status)

    def _show(self, epochs: float, status: str | None = None) -> None:
        self._bar.update(epochs, status)


class _Step(_Rounds):
    """Moves a bar by one step over all of a fit's epochs."""

    def __init__(self, bar: Bar, name: str, done: int) -> None:
        super().__init__(bar, name)
        self._done = done

    def expects(self, epochs: int) -> None:
        self._total = epochs

    def _show(self, epochs: float, status: str | None = None) -> None:
        self._bar.update(self._done + min(1, epochs / max(1, self._total)), status)
