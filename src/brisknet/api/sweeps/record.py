"""How trials ended, and which of them are worth having."""

import json
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from brisknet.errors import ModelFileError
from brisknet.files import remove_drafts
from brisknet.formats.sealed import Format
from brisknet.training.checkpoint import CheckpointFile, Snapshot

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


_FORMAT = Format("brisknet sweep", "sweep's checkpoint", version=1)
_CLOCK = "clock"
_WORTH_SAVING = 0.5
"""Seconds of training."""


class TimedCheckpoint(CheckpointFile):
    """It also keeps a trial's time: across interruptions, and without the time spent saving."""

    def start(self, trial: str) -> None:
        """Notes of any other trial are dropped."""
        clock = self.recall(_CLOCK)
        if clock and clock.facts["trial"] == trial:
            earlier = clock.facts["seconds"]
        else:
            earlier, self._notes = 0.0, {}
        self._trial, self._origin = trial, time.perf_counter() - float(earlier)
        self._due = time.monotonic() + _WORTH_SAVING

    def seconds(self) -> float:
        return time.perf_counter() - self._origin

    def offer(self, key: str, make: Callable[[], Snapshot]) -> None:
        seconds = self.seconds()
        self._notes[_CLOCK] = Snapshot({"trial": self._trial, "seconds": seconds}, {})
        super().offer(key, make)
        self._origin = time.perf_counter() - seconds


@dataclass
class Record:
    path: Path
    description: dict[str, Any]
    """All that the outcomes depend on."""
    outcomes: list[Outcome] = field(default_factory=list)
    best_model: bytes = b""
    """Its file. It lies in the record so that a kill cannot come between the two."""
    identity: str = field(default_factory=secrets.token_hex)

    @classmethod
    def open(cls, path: Path) -> "Record":
        def assemble(facts: dict[str, Any], tensors: dict[str, Any]) -> "Record":
            outcomes = [Outcome(*each) for each in facts["outcomes"]]
            model = tensors["best_model"].tobytes()
            return cls(path, facts["description"], outcomes, model, facts["identity"])

        return _FORMAT.read(path, assemble)

    @property
    def next_trial(self) -> str:
        """A name that no other trial of any sweep has."""
        return f"{self.identity} {len(self.outcomes) + 1}"

    def checkpoint(self) -> TimedCheckpoint:
        """Of the trial that ran last. If that is damaged, one trial starts again."""
        with suppress(FileNotFoundError, ModelFileError):
            opened = TimedCheckpoint.open(self._trial_path)
            assert isinstance(opened, TimedCheckpoint)
            return opened
        return TimedCheckpoint(self._trial_path)

    def add(self, outcome: Outcome, best_model: bytes | None) -> None:
        self.outcomes.append(outcome)
        self.best_model = best_model or self.best_model
        self.save()
        CheckpointFile(self._trial_path).remove()

    def save(self) -> None:
        facts = {name: getattr(self, name) for name in ("description", "outcomes", "identity")}
        model: Any = np.frombuffer(self.best_model, np.uint8)
        _FORMAT.write(self.path, json.dumps(facts), {"best_model": model})

    def remove(self) -> None:
        for each in (self._trial_path, self.path):
            each.unlink(missing_ok=True)
            remove_drafts(each)

    @property
    def _trial_path(self) -> Path:
        return self.path.with_name(f"{self.path.name}.trial")
