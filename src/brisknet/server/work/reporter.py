"""Telling the server what a terminal would show, and what only a page can."""

import io
import json
import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from brisknet.cli.commands.audience import Audience
from brisknet.server.limits import require_few_weights
from brisknet.server.work.order import REVIEW, beside_inputs, for_users

if TYPE_CHECKING:
    from brisknet.backends.hardware import Hardware
    from brisknet.cli.inputs.examples import Examples
    from brisknet.settings import AnySettings
    from brisknet.training.driver import Observer
    from brisknet.training.trained import Job, Trained

_SECONDS_BETWEEN_BARS = 0.2


class Reporter(Audience):
    def __init__(self, channel: IO[str], most_weights: int) -> None:
        self._channel, self._most_weights = channel, most_weights
        self._bar_told, self._status = -math.inf, ""
        self.result: Any = None
        self.remarks = _Lines(self._remark)

    def tell(self, kind: str, **facts: Any) -> None:
        print(json.dumps({"kind": kind, **facts}), file=self._channel, flush=True)

    def admit(self, settings: "AnySettings", job: "Job") -> None:
        from brisknet.parallel.planner.workload import weights_of

        require_few_weights(weights_of(settings, job), self._most_weights)

    def bar(self, title: str, completed: float, total: float, status: str | None) -> None:
        self._status = self._status if status is None else status
        if completed >= total or time.monotonic() - self._bar_told > _SECONDS_BETWEEN_BARS:
            self._bar_told = time.monotonic()
            self.tell("bar", title=title, completed=completed, total=total, status=self._status)

    def observing(self, settings: "AnySettings", job: "Job", own: "Observer") -> "Observer":
        from brisknet.server.work.curves import Curves, lesson_facts

        self.tell("outline", **lesson_facts(settings, job))
        return Curves(own, self.tell)

    def review(
        self, trained: "Trained", examples: "Examples", hardware: "Hardware", is_test: bool
    ) -> None:
        from brisknet.server.work.review import review_of

        review = {"of": "test" if is_test else "training", **review_of(trained, examples, hardware)}
        Path(beside_inputs(REVIEW)).write_text(json.dumps(review))

    def concluded(self, result: Mapping[str, Any]) -> None:
        self.result = {name: each for name, each in result.items() if name != "model"}

    def _remark(self, text: str) -> None:
        if self.result is None:  # later ones only say where in the worker's folder a file is
            self.tell("remark", text=for_users(text))


class _Lines(io.StringIO):
    def __init__(self, hear: Callable[[str], None]) -> None:
        super().__init__()
        self._hear, self._unfinished = hear, ""

    def write(self, text: str) -> int:
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        for line in lines:
            self._hear(line)
        return len(text)
