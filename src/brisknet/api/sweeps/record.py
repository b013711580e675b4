"""A sweep's trials: how each ended, how they rank, and the checkpoint that keeps them."""

import hashlib
import json
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from brisknet.api.checkpoints import announce_resuming, checkpoints_like, path_for_a_new_run
from brisknet.api.problems.hold_out import HoldOut
from brisknet.api.sweeps.search import Planned, SweepPlanner
from brisknet.api.sweeps.space import Choices, value_text
from brisknet.config.declaring import dashed
from brisknet.config.requests import Metric
from brisknet.config.settings import SETTINGS, AnySettings
from brisknet.data.dataset import are_alike
from brisknet.errors import ModelFileError
from brisknet.files import remove_drafts
from brisknet.formats import stored_settings
from brisknet.formats.sealed import Format
from brisknet.training.checkpoint import CheckpointFile, Snapshot

if TYPE_CHECKING:
    from brisknet.api.sweeps.trials import SweepData

_HIGHER_IS_BETTER = ("accuracy", "auc", "average_precision", "r2")


class TrialOutcome(NamedTuple):
    """How one trial ended."""

    status: Literal["finished", "diverged", "refused"]
    reason: str
    """Why training ended, or never began."""
    score: float | None = None
    seconds: float | None = None
    scores: dict[str, Any] | None = None
    """All its scores, of which `score` ranks it."""


class Scoring(NamedTuple):
    """How a sweep scores unless told otherwise. One that is resumed goes on as it began."""

    hold_out_seed: int = HoldOut.seed
    metrics: Sequence[Metric] = ("log_loss", "mase", "rmse")
    """The first of these that the task has ranks the trials."""


class Finisher(NamedTuple):
    """A trial that has a score."""

    number: int
    """Of its trial, from 1."""
    score: float
    seconds: float


@dataclass(frozen=True)
class Standings:
    """The trials' outcomes so far, ranked by score and time."""

    measure: Metric
    outcomes: Sequence[TrialOutcome]

    def ranked(self) -> list[Finisher]:
        """List the finished trials, best first. Of two that score alike, that is the quicker."""
        sign = -1 if self.measure in _HIGHER_IS_BETTER else 1
        finishers = [
            Finisher(number, each.score, each.seconds)
            for number, each in enumerate(self.outcomes, 1)
            if each.score is not None and each.seconds is not None
        ]
        return sorted(finishers, key=lambda each: (sign * each.score, each.seconds))

    def best(self) -> Finisher | None:
        return next(iter(self.ranked()), None)

    def frontier(self) -> list[Finisher]:
        """List the trials that no other matches in both score and time, from best to quickest."""
        frontier: list[Finisher] = []
        for each in self.ranked():
            if not frontier or each.seconds < frontier[-1].seconds:
                frontier.append(each)
        return frontier


def score_text(measure: Metric, score: float) -> str:
    return f"{score:.2%}" if measure == "accuracy" else f"{score:.5g}"


_FORMAT = Format("brisknet sweep", "sweep's checkpoint", version=2)
_CLOCK = "clock"
_WORTH_SAVING = 0.5
"""Seconds of training."""


class TimedCheckpoint(CheckpointFile):
    """A trial's checkpoint, which also keeps its time.

    That runs on across interruptions, and leaves out the time spent saving.
    """

    def start(self, trial: str) -> None:
        """Start a trial's clock, and drop what is kept of any other trial."""
        clock = self.recall(_CLOCK)
        if clock and clock.facts["trial"] == trial:
            earlier = clock.facts["seconds"]
        else:
            earlier, self._snapshots = 0.0, {}
        self._trial, self._origin = trial, time.perf_counter() - float(earlier)
        self._due = time.monotonic() + _WORTH_SAVING

    def seconds(self) -> float:
        return time.perf_counter() - self._origin

    def offer(self, key: str, make: Callable[[], Snapshot]) -> None:
        seconds = self.seconds()
        self._snapshots[_CLOCK] = Snapshot({"trial": self._trial, "seconds": seconds}, {})
        super().offer(key, make)
        self._origin = time.perf_counter() - seconds


@dataclass
class SweepCheckpoint:
    """A sweep's checkpoint: its finished trials and its best model."""

    path: Path
    description: dict[str, Any]
    """All that the outcomes depend on."""
    outcomes: list[TrialOutcome] = field(default_factory=list)
    best_model: bytes = b""
    """Its file. It lies in the record so that a kill cannot come between the two."""
    identity: str = field(default_factory=secrets.token_hex)

    @classmethod
    def open(cls, path: Path) -> "SweepCheckpoint":
        def assemble(facts: dict[str, Any], tensors: dict[str, Any]) -> "SweepCheckpoint":
            outcomes = [TrialOutcome(*each) for each in facts["outcomes"]]
            model = tensors["best_model"].tobytes()
            of_version_1 = [int(facts["description"][_SEED]), ["accuracy", "rmse"]]
            description = {"scoring": of_version_1} | facts["description"]
            return cls(path, description, outcomes, model, facts["identity"])

        return _FORMAT.read(path, assemble)

    @property
    def next_trial(self) -> str:
        """A name that no other trial of any sweep has."""
        return f"{self.identity} {len(self.outcomes) + 1}"

    def checkpoint(self) -> TimedCheckpoint:
        """Open the latest trial's checkpoint. If it is damaged, that one trial starts again."""
        with suppress(FileNotFoundError, ModelFileError):
            opened = TimedCheckpoint.open(self._trial_path)
            assert isinstance(opened, TimedCheckpoint)
            return opened
        return TimedCheckpoint(self._trial_path)

    def add(self, outcome: TrialOutcome, best_model: bytes | None) -> None:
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


_SEED = "--seed"
_SHORT_SEEDS = 100_000


class Unfinished:
    """The records of unfinished sweeps that have the same table as this one.

    As with `train`, the same sweep goes on with or without --resume, and another's record stays.
    """

    def __init__(self, first: Path, search: SweepPlanner, resume: bool) -> None:
        self._first, self._search, self._resume = first, search, resume
        self._records: list[SweepCheckpoint] = []
        self._others: dict[Path, str] = {}
        for path in checkpoints_like(first):
            try:
                self._records.append(SweepCheckpoint.open(path))
            except ModelFileError as error:
                self._others[path] = str(error).rstrip(".")

    def seed(self) -> int:
        """Give the sweep's seed. One that was given none keeps the one that it drew."""
        drawn = (int(each.description[_SEED]) for each in self._alike_first())
        return int(self._search.fixed.get("seed", next(drawn, secrets.randbelow(_SHORT_SEEDS))))

    def scoring(self) -> Scoring:
        earlier = (Scoring(*each.description["scoring"]) for each in self._alike_first())
        return next(earlier, Scoring())

    def record_for(self, description: dict[str, Any]) -> SweepCheckpoint:
        for record in self._records:
            if not (change := _change(record.description, description)):
                progress = f", which holds {len(record.outcomes)} finished trial(s)"
                announce_resuming(record.path, self._resume, progress)
                return record
            if self._resume or record.outcomes or record.checkpoint().holds_weights():
                self._others[record.path] = f"{record.path} is of a sweep with {change}"
            else:
                record.remove()
        record = SweepCheckpoint(
            path_for_a_new_run(self._first, self._others, self._resume), description
        )
        record.save()
        return record

    def _alike_first(self) -> list[SweepCheckpoint]:
        """List the records with the same options.

        --resume also takes others, to say what differs.
        """

        def is_alike(record: SweepCheckpoint) -> bool:
            own = {name: each for name, each in record.description.items() if name[0] == "-"}
            return own == _options(self._search, int(own[_SEED]))

        return list(filter(is_alike, self._records)) or self._records * self._resume


def describe(
    search: SweepPlanner, seed: int, plan: list[Planned], data: "SweepData"
) -> dict[str, Any]:
    """Describe all that a sweep's outcomes depend on.

    Options come first, since a difference in one of them is the easiest to mend.
    """
    readers = [each.reader for each in plan if not isinstance(each.reader, str)]
    chosen = json.dumps([_chosen(each.settings) for each in readers], sort_keys=True)
    rest = {"data": data.fingerprint(), "settings": hashlib.sha256(chosen.encode()).hexdigest()}
    scoring = [data.scoring.hold_out_seed, list(data.scoring.metrics)]
    return _options(search, seed) | rest | {"scoring": scoring}


def _options(search: SweepPlanner, seed: int) -> dict[str, Any]:
    options = search.fixed | {"seed": seed, "random": search.draws, "hold_out": search.hold_out}
    options["metric"] = search.metric
    description = {
        f"--{dashed(name)}": value_text(each) for name, each in options.items() if each is not None
    }
    varied = []
    for name, axis in search.axes.items():
        mark = "/" if isinstance(axis, Choices) else ".."
        varied.append(f"{dashed(name)}={mark.join(map(value_text, axis.landmarks))}")
    return description | {"--vary": " ".join(varied)}


def _chosen(settings: AnySettings) -> dict[str, Any]:
    """Give the settings that differ from their defaults, so that a later release may add more."""
    defaults = SETTINGS[settings.family]()
    own, usual = (stored_settings.to_plain(asdict(each)) for each in (settings, defaults))
    return {name: each for name, each in own.items() if each != usual[name]}


def _change(earlier: dict[str, Any], description: dict[str, Any]) -> str | None:
    for name in description | earlier:
        then, now = earlier.get(name), description.get(name)
        if then == now or (name == "data" and then and now and are_alike(then, now)):
            continue
        if name[0] != "-":
            return f"other {name}"
        return f"{name} {then or 'left out'}, not {now or 'left out'}"
    return None
