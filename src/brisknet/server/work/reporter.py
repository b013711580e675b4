"""A job's listener, which tells the server all that happens as lines of JSON."""

import json
import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from brisknet.events import Bar, Listener
from brisknet.server.children import Parent
from brisknet.server.limits import require_few_weights
from brisknet.server.work.order import REVIEW, beside_inputs, for_users

if TYPE_CHECKING:
    from brisknet.api.inputs.examples import Examples
    from brisknet.backends.hardware import Hardware
    from brisknet.config.settings import AnySettings
    from brisknet.training.driver import Observer
    from brisknet.training.job import Trained, TrainingJob

_SECONDS_BETWEEN_BARS = 0.2


class Reporter(Listener):
    def __init__(self, parent: Parent, most_weights: int) -> None:
        self._tell, self._most_weights = parent.tell, most_weights

    def remark(self, text: str) -> None:
        self._tell("remark", text=for_users(text), odd=True)

    def inform(self, text: str) -> None:
        if beside_inputs("") not in (text := for_users(text)):  # or it says where a result lies
            self._tell("remark", text=text, odd=False)

    def progress(self, title: str, total: float) -> AbstractContextManager[Bar]:
        return nullcontext(_RelayedBar(title, total, self._tell))

    def admit(self, settings: "AnySettings", job: "TrainingJob") -> None:
        from brisknet.parallel.costs import weights_of

        require_few_weights(weights_of(settings, job), self._most_weights)

    def observe(self, settings: "AnySettings", job: "TrainingJob", own: "Observer") -> "Observer":
        from brisknet.server.work.curves import Curves, outline_of

        self._tell("outline", **outline_of(settings, job))
        return Curves(own, self._tell)

    def review(
        self, trained: "Trained", examples: "Examples", hardware: "Hardware", is_test: bool
    ) -> None:
        from brisknet.server.work.review import review_of

        review = {"of": "test" if is_test else "training", **review_of(trained, examples, hardware)}
        Path(beside_inputs(REVIEW)).write_text(json.dumps(review))


class _RelayedBar(Bar):
    def __init__(self, title: str, total: float, tell: Callable[..., None]) -> None:
        super().__init__(title, total)
        self._tell, self._told_at, self._status = tell, -math.inf, ""

    def update(self, completed: float, status: str | None = None) -> None:
        self._status = self._status if status is None else status
        if completed >= self.total or time.monotonic() - self._told_at > _SECONDS_BETWEEN_BARS:
            self._told_at = time.monotonic()
            facts = {"title": self.title, "total": self.total, "status": self._status}
            self._tell("bar", completed=completed, **facts)
