"""Running a sweep's trials: the data that they share, and each one's fit against the clock."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from brisknet.api.assessment import identity_of
from brisknet.api.evaluation import examples_for
from brisknet.api.inputs.examples import Examples
from brisknet.api.inputs.sources import DataFile
from brisknet.api.problems.hold_out import HoldOut, copy_of
from brisknet.api.problems.reading import ProblemReader
from brisknet.api.scores import Figures
from brisknet.api.sweeps.record import Scoring, SweepCheckpoint, TrialOutcome
from brisknet.backends.hardware import Hardware
from brisknet.config.requests import Metric
from brisknet.config.settings import AnySettings
from brisknet.config.shared import ClassWeight
from brisknet.data.dataset import Fingerprint, fingerprint_of
from brisknet.data.decoding import Classes, Regression
from brisknet.data.encoding import Pixels
from brisknet.data.sequences.lagged import Lagged
from brisknet.errors import BrisknetError, DivergenceError
from brisknet.events import Listener, listening
from brisknet.training import families
from brisknet.training.checkpoint import NO_CHECKPOINT, Checkpoint
from brisknet.training.driver import Observer, StopReason
from brisknet.training.job import Trained, TrainingJob

Finished: TypeAlias = tuple[TrialOutcome, Trained | None]

_REHEARSAL_ROWS, _REHEARSAL_IMAGES = 2048, 128
_BULKY = ("confusion", "by_series")
_REHEARSAL_LIMITS = {"max_iter": 1, "max_units": 2}


@dataclass(frozen=True)
class Trial:
    """One model to train and score."""

    settings: AnySettings
    job: TrainingJob
    score: Callable[[Trained], Figures]
    metric: Metric

    def run(self, observer: Observer, record: SweepCheckpoint | None) -> Finished:
        """Train and score, as the record's next trial if there is a record.

        A failure is an outcome, and only an interruption is raised.
        """
        try:
            return self._attempt(observer, record)
        except DivergenceError as error:
            return TrialOutcome("diverged", str(error)), None
        except BrisknetError as error:
            return TrialOutcome("refused", str(error)), None
        except MemoryError:
            return TrialOutcome("refused", "there is not enough memory for this network"), None

    def _attempt(
        self, observer: Observer, record: SweepCheckpoint | None
    ) -> tuple[TrialOutcome, Trained]:
        self._rehearse()
        checkpoint, started = record and record.checkpoint(), time.perf_counter()
        if record and checkpoint:
            checkpoint.start(record.next_trial)
        trained, ending = _train(self.settings, self.job, observer, checkpoint or NO_CHECKPOINT)
        seconds = checkpoint.seconds() if checkpoint else time.perf_counter() - started
        with np.errstate(all="ignore"):
            scores = self.score(trained)
        if not math.isfinite(scores["log_loss" if "log_loss" in scores else "rmse"]):
            raise DivergenceError("Its predictions are not finite. Lower the learning rate.")
        scores = {name: each for name, each in scores.items() if name not in _BULKY}
        return TrialOutcome("finished", ending.value, scores[self.metric], seconds, scores), trained

    def _rehearse(self) -> None:
        """Warm up.

        A brief fit on a few rows pays for imports, threads and kernels off the clock. Every trial
        has its own, since another solver, activation or shape takes other kernels.
        """
        own, data = vars(self.settings), self.job.data
        limits: dict[str, Any] = {
            name: min(own[name], most) if isinstance(own[name], int) else most
            for name, most in _REHEARSAL_LIMITS.items()
            if name in own
        }
        batch = own["batch_size"] if isinstance(own.get("batch_size"), int) else 0
        rows = _REHEARSAL_IMAGES if isinstance(self.job.encoding, Pixels) else _REHEARSAL_ROWS
        step = len(data) // max(rows, 2 * batch)
        few = copy_of(data.select(data.samples[::step])) if step > 1 else data
        with suppress(BrisknetError):  # the trial itself is the judge of that
            _train(replace(self.settings, **limits), replace(self.job, data=few), Observer())


def _train(
    settings: AnySettings,
    job: TrainingJob,
    observer: Observer,
    checkpoint: Checkpoint = NO_CHECKPOINT,
) -> tuple[Trained, StopReason]:
    trained, ending = families.train(settings, job, observer, checkpoint)
    if ending is StopReason.INTERRUPTED:
        raise KeyboardInterrupt
    return trained, ending


@dataclass(frozen=True)
class _Reading:
    """The data as one reader gave it, with the samples to score on."""

    reader: ProblemReader
    completed: AnySettings
    """The reader's settings, with those that follow from the data."""
    job: TrainingJob
    unseen: Examples
    class_weight: ClassWeight

    def metrics(self) -> tuple[Metric, ...]:
        """List the scores that these rows have. Two classes can be ranked if both occur."""
        decoding = self.job.decoding
        if isinstance(self.job.encoding, Lagged):
            return "rmse", "mae", "r2", "mase"
        if isinstance(decoding, Regression):
            return "rmse", "mae", "r2"
        if isinstance(decoding, Classes) and len(decoding.labels) == 2:
            data = self.unseen.dataset(decoding)
            if {0, 1} <= set(np.unique(data.targets[data.samples]).tolist()):
                return "accuracy", "log_loss", "auc", "average_precision"
        return "accuracy", "log_loss"

    def trial(self, settings: AnySettings, metric: Metric) -> Trial:
        asked = vars(self.reader.settings)
        found = {name: each for name, each in vars(self.completed).items() if each != asked[name]}

        def score(trained: Trained) -> Figures:
            return self.unseen.scores(trained.predictor, Hardware.of(settings))

        return Trial(replace(settings, **found), self.job, score, metric)


class SweepData:
    """The data of all the trials, read once for all that can share a reading."""

    def __init__(
        self,
        readers: list[ProblemReader],
        scored_on: DataFile | HoldOut,
        metric: Metric | None,
        scoring: Scoring,
    ) -> None:
        self._readings: list[_Reading] = []
        for reader in readers:
            if not any(reader.reads_like(each.reader) for each in self._readings):
                # What there is to say of the file has been said by the first reading.
                with listening(Listener()) if self._readings else nullcontext():
                    self._readings.append(_read(reader, scored_on))
        if len({each.metrics() for each in self._readings}) > 1:
            raise BrisknetError(
                "some trials would take the target for classes, and others for a quantity. "
                "Say which it is with --task."
            )
        first = self._readings[0]
        self.metrics, self.class_weight, self.scoring = first.metrics(), first.class_weight, scoring
        self.measure = metric or next(each for each in scoring.metrics if each in self.metrics)
        if self.measure not in self.metrics:
            raise BrisknetError(
                f"--metric must be {' or '.join(self.metrics)} for these targets, not {metric}"
            )
        part = "validation" if isinstance(scored_on, HoldOut) else "test"
        rows = first.unseen.dataset(first.job.decoding)
        self.headline = {"headline": part, "scored_on": identity_of(rows, first.job.decoding)}
        self.training_rows, self.scored_rows = len(first.job.data), len(first.unseen)

    def trial(self, reader: ProblemReader) -> Trial:
        reading = next(each for each in self._readings if reader.reads_like(each.reader))
        return reading.trial(reader.settings, self.measure)

    def fingerprint(self) -> Fingerprint:
        parts = [each.job.data for each in self._readings]
        parts += [each.unseen.dataset(each.job.decoding) for each in self._readings]
        return fingerprint_of(parts)


def _read(reader: ProblemReader, scored_on: DataFile | HoldOut) -> _Reading:
    if not isinstance(scored_on, HoldOut):
        settings, job, _, class_weight = reader.read()
        return _Reading(reader, settings, job, examples_for(scored_on, job), class_weight)
    settings, job, examples, class_weight = replace(reader, hold_out=scored_on).read()
    training, held = scored_on.split(job.data, job.decoding)
    unseen = examples.only(held.samples)
    return _Reading(reader, settings, replace(job, data=copy_of(training)), unseen, class_weight)
