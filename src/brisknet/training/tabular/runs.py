"""Running a tabular model's members: each one's rows and seed, side by side, in one history."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import predictor_of
from brisknet.config.settings import TabularSettings
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Regression
from brisknet.formats.sealed import prefixed, under
from brisknet.formats.stored_keys import to_record
from brisknet.model.model import BagHistory, TrainingState
from brisknet.model.network import Net
from brisknet.training.checkpoint import NO_CHECKPOINT, Checkpoint, Snapshot
from brisknet.training.driver import Driver, Observer, Stopping, StopReason
from brisknet.training.holdout import can_hold_out, hold_out
from brisknet.training.job import TrainingJob
from brisknet.training.member_runs import Runs, Surroundings
from brisknet.training.side_by_side import Cores
from brisknet.training.tabular.members import MemberSolver
from brisknet.training.tabular.objective import Objective
from brisknet.training.tabular.recipe import (
    MemberRecipe,
    new_network,
    rows_of_an_epoch,
    topology_for,
    work_of,
)
from brisknet.training.tabular.thresholds import with_decision
from brisknet.training.tabular.trends import with_trends

_LEAST_HELD_OUT = 15
_LARGEST_SHARE = 1 / 3
"""A hold-out is enlarged up to this share, to have `_LEAST_HELD_OUT` rows."""
_FEWEST_TO_SPARE = 24
"""Of fewer rows than this, none is held out."""
_LEAST_PATIENCE = 10
_WORTH_THREADS = 2e9
"""With less work than this, planning for more threads would take longer than they save."""
_DRAWS = 1 << 16
_MOST_JUDGED, _FEWEST_JUDGED = 1 << 18, 1000
"""The outputs for held-out rows that are kept of a member, and the rows that are kept anyway."""
_UNCALIBRATED_SMOOTHING = 0.02
"""Without held-out rows, nothing else keeps a network that fits every row from being certain."""


class Fold(NamedTuple):
    """The rows that a member trains on, and those that it holds out."""

    training: Dataset
    validation: Dataset | None


class MemberTask(NamedTuple):
    """A member that is to be trained: afresh, or on from the network that it `start`s with."""

    recipe: MemberRecipe
    fold: int
    start: Net | None = None
    taught: Fold | None = None
    """Rows in place of the fold's, whose targets another model has given."""


class TrainedMember(NamedTuple):
    """A finished member, with what is needed to compare it with others."""

    task: MemberTask
    network: Net
    held: Dataset | None
    """Its held-out rows, or an even sample of very many."""
    outputs: NDArray[np.float32]
    """What it gives for those."""


class MemberRuns(Runs[MemberTask]):
    """Trains a tabular model's members, each on its fold of the rows."""

    def __init__(
        self,
        settings: TabularSettings,
        job: TrainingJob,
        objective: Objective,
        state: TrainingState,
        history: BagHistory,
        observer: Observer,
        checkpoint: Checkpoint = NO_CHECKPOINT,
    ) -> None:
        """The job and the objective are as `prepared` gives them."""
        super().__init__(Hardware.of(settings), job, state, history, observer, checkpoint)
        self.settings, self.objective = settings, objective
        self.deadline = job.deadline or time.monotonic() + (settings.time_limit or math.inf)
        self.fraction, self._needs_one = _fraction(settings, job), True
        self._folds: dict[int, Fold] = {}

    def split(self, fold: int) -> Fold:
        """Give a fold's rows. The first holds out those that the job is to be scored on."""
        if (rows := self._folds.get(fold)) is None:
            recent = list(self._folds.items())[-2 * self._hardware.threads :]
            self._folds = dict([*recent, (fold, rows := self._split(fold))])
        return rows

    def _split(self, fold: int) -> Fold:
        job, (turn, draw) = self.job, divmod(fold, _DRAWS)
        if job.held_out and not fold:
            return Fold(*job.held_out)
        if job.validation or not self.fraction:
            return Fold(job.data, job.validation)
        stratify = isinstance(job.decoding, Classes)
        return Fold(*hold_out(job.data, self.fraction, self.state.seed + draw, stratify, turn))

    def train_all(
        self, tasks: list[MemberTask], needs_one: bool = False
    ) -> Iterator[TrainedMember]:
        """Train or recall some members, until the user or the time limit ends the fit.

        One that is cut short would spoil the mean. So it only counts if there is no other, and if
        this is the fit's first call or it `needs_one`.
        """
        if self.stop_reason.is_forced:
            return
        self.expects(sum(each.recipe.epochs for each in tasks))
        self._needs_one, first, stand_in = needs_one or not self.count, self.count, None
        try:
            for run in self.runs(dict(enumerate(tasks, first))):
                self.record(run.snapshot.facts, self.samples_of(run.task))
                is_alone = self._needs_one and self.count == first + 1
                stand_in = run if is_alone and not run.is_whole else None
                yield from [self.member_of(run.task, run.snapshot)] if run.is_whole else []
            yield from [self.member_of(stand_in.task, stand_in.snapshot)] if stand_in else []
        except KeyboardInterrupt:
            if not self.count:
                raise
            self.stop_reason = StopReason.INTERRUPTED

    def rows_of(self, task: MemberTask) -> Fold:
        return task.taught or self.split(task.fold)

    def samples_of(self, task: MemberTask) -> int:
        """Count the samples in each of a member's epochs."""
        return len(rows_of_an_epoch(task.recipe, self.rows_of(task).training))

    def member_of(self, task: MemberTask, snapshot: Snapshot) -> TrainedMember:
        topology = task.start.topology if task.start else topology_for(task.recipe, self.job)
        network = Net(topology, under("network/", snapshot.arrays))
        held, outputs = self._judged(self.rows_of(task).validation), snapshot.arrays.get("outputs")
        if outputs is None:  # as in a checkpoint of version 1
            rows = held or self.job.data.select(self.job.data.samples[:1])
            outputs = predictor_of(network).outputs_at(rows.features, rows.samples, Hardware(1))
        return TrainedMember(task, network, held, outputs)

    def run(
        self, place: int, task: MemberTask, around: Surroundings
    ) -> tuple[Snapshot, StopReason]:
        """Train and calibrate one member, on any thread, and give it as a snapshot."""
        (data, validation), recipe, seed = self.rows_of(task), task.recipe, self.seed_of(place)
        start = task.start or new_network(recipe, self.job, data, seed)
        if not (validation or task.taught):
            recipe = replace(recipe, smoothing=_UNCALIBRATED_SMOOTHING)
        state, pace = TrainingState(seed), self.deadline if self._needs_one else math.inf
        objective = self.objective.for_a_student() if task.taught else self.objective
        cores = around.cores if work_of(recipe, self.job) > _WORTH_THREADS else Cores(1)
        given = recipe, start, state, self.job, objective, self._hardware, cores
        member = MemberSolver(*given, deadline=pace)
        chooses = bool(validation and self.settings.early_stopping and not task.taught)
        patience = max(recipe.epochs / 2, _LEAST_PATIENCE / recipe.passes) if chooses else np.inf
        stopping = Stopping(recipe.epochs, patience, 0, chooses, deadline=self.deadline)
        driver = Driver(member, stopping, state, around.history, around.observer, around.checkpoint)
        stop_reason = driver.run(rows_of_an_epoch(recipe, data), validation)
        network, outputs = member.checked_network(validation or data), np.empty(0, np.float32)
        if validation and (judged := self._judged(validation)):
            network = member.calibrated(network, validation)
            outputs = member.outputs(judged)
        arrays = prefixed("network/", network.parameters) | {"outputs": outputs}
        return Snapshot(to_record(around.history), arrays), stop_reason

    def _judged(self, validation: Dataset | None) -> Dataset | None:
        if not validation:
            return None
        most = max(_FEWEST_JUDGED, _MOST_JUDGED // self.job.decoding.width)
        return validation.select(validation.samples[:: -(-len(validation) // most)].copy())


def prepared(settings: TabularSettings, job: TrainingJob) -> tuple[TrainingJob, Objective]:
    """Check the loss and the threshold, and give the job without its trends, and the objective."""
    objective, decoding = Objective.of(settings, job), with_decision(settings, job)
    if isinstance(decoding, Regression):
        decoding = replace(decoding, loss=objective.own)
    are_rates, needs_levels = objective.activation == "exp", callable(settings.loss)
    return with_trends(replace(job, decoding=decoding), are_rates, needs_levels), objective


def fold_number(count: int, fraction: float) -> int:
    """Give the number of a fit's next fold, after so many. It stands for a draw and a turn.

    The turns of one draw hold out different rows, and another draw follows when all have been.
    """
    draw, turn = divmod(count, max(1, round(1 / (fraction or 1))))
    return draw + _DRAWS * turn


def _fraction(settings: TabularSettings, job: TrainingJob) -> float:
    """Give the share of rows that each member holds out, which is 0 if too few can be spared."""
    wanted, stratify = settings.validation_fraction, isinstance(job.decoding, Classes)
    if job.validation or not (settings.early_stopping and wanted):
        return 0
    least = _least_fraction(job.data)
    fraction = max(wanted, min(least, _LARGEST_SHARE))
    is_enough = least / _LEAST_HELD_OUT <= max(1 / _FEWEST_TO_SPARE, wanted / _LEAST_HELD_OUT)
    return fraction if is_enough and can_hold_out(job.data, fraction, stratify, 2) else 0


def can_compare_styles(settings: TabularSettings, job: TrainingJob) -> bool:
    """Tell whether the table has rows enough for trials of the styles.

    Trials all do without the same rows, which a table with an enlarged hold-out would miss.
    """
    has_rows = bool(job.validation) or _least_fraction(job.data) <= settings.validation_fraction
    return settings.early_stopping and has_rows


def _least_fraction(data: Dataset) -> float:
    """Give the smallest useful hold-out. Where a few rows bear much weight, it is larger."""
    if (weights := data.chosen_weights()) is None:
        return _LEAST_HELD_OUT / len(data)
    return _LEAST_HELD_OUT * float(np.square(weights / weights.sum(dtype=np.float64)).sum())
