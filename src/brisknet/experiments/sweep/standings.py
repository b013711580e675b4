"""How trials ended, and which of them are worth having."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

Measure: TypeAlias = Literal["accuracy", "rmse"]


class Outcome(NamedTuple):
    status: Literal["finished", "diverged", "refused"]
    reason: str
    """Why training ended, or never began."""
    score: float | None = None
    seconds: float | None = None


class Finisher(NamedTuple):
    number: int
    """Of its trial, from 1."""
    score: float
    seconds: float


@dataclass(frozen=True)
class Standings:
    measure: Measure
    outcomes: Sequence[Outcome]

    def ranked(self) -> list[Finisher]:
        """The best comes first. Of two that score alike, that is the quicker."""
        sign = -1 if self.measure == "accuracy" else 1
        finishers = [
            Finisher(number, each.score, each.seconds)
            for number, each in enumerate(self.outcomes, 1)
            if each.score is not None and each.seconds is not None
        ]
        return sorted(finishers, key=lambda each: (sign * each.score, each.seconds))

    def best(self) -> Finisher | None:
        return next(iter(self.ranked()), None)

    def frontier(self) -> list[Finisher]:
        """Those that no other matches in both score and time, from the best to the quickest."""
        frontier: list[Finisher] = []
        for each in self.ranked():
            if not frontier or each.seconds < frontier[-1].seconds:
                frontier.append(each)
        return frontier


def score_text(measure: Measure, score: float) -> str:
    return f"{score:.2%}" if measure == "accuracy" else f"{score:.5g}"
