"""Running a tabular model's members: each one's rows and seed, side by side, in one history."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.hardware import Hardware
from brisknet.config.settings import TabularSettings
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes
from brisknet.data.encoding import line_of
from brisknet.formats.sealed import prefixed, under
from brisknet.formats.stored_keys import from_record, to_record
from brisknet.model.model import BagHistory, History, TrainingState
from brisknet.model.network import Net
from brisknet.training.checkpoint import NO_CHECKPOINT, Checkpoint, SharedCheckpoint, Snapshot
from brisknet.training.driver import Driver, Evaluation, Observer, Stopping, StopReason
from brisknet.training.holdout import can_hold_out, hold_out
from brisknet.training.job import SINGLE_PROCESS, TrainingJob
from brisknet.training.side_by_side import Cores, Lane, SideBySide
from brisknet.training.tabular.members import MemberSolver, squared_errors
from brisknet.training.tabular.recipe import MemberRecipe, new_network, topology_for
from brisknet.training.tabular.trends import with_trends

_LEAST_HELD_OUT = 15
_LARGEST_SHARE = 1 / 3
"""A hold-out is enlarged up to this share, to have `_LEAST_HELD_OUT` rows."""
_LEAST_PATIENCE = 10
_UNCALIBRATED_SMOOTHING = 0.02
"""Without held-out rows, nothing else keeps a network that fits every row from being certain."""


class Fold(NamedTuple):
    """The rows that a member trains on, and those that it holds out."""

    training: Dataset
    validation: Dataset | None


class TrainedMember(NamedTuple):
    """A finished member, with what is needed to compare it with others."""

    task: "MemberTask"
    network: Net
    errors: NDArray[np.float32]
    """The squared error on each row of the validation set."""


class MemberTask(NamedTuple):
    """A member that is to be trained: afresh, or on from the network that it `start`s with."""

    recipe: MemberRecipe
    fold: int
    start: Net | None = None


class _Run(NamedTuple):
    task: MemberTask
    snapshot: Snapshot
    samples: int
    is_whole: bool


class Surroundings(NamedTuple):
    """What a member's run reports to, saves in and runs on."""

    observer: Observer
    checkpoint: Checkpoint
    cores: Cores
    history: History


@dataclass
class MemberRuns(Observer):
    """Trains members under one history, progress bar and checkpoint.

    It passes on what it observes of each run, with the epochs counted through all of them. The
    members are the same, and are heard of in the same order, on any number of threads.
    """

    settings: TabularSettings
    job: TrainingJob
    state: TrainingState
    history: BagHistory
    observer: Observer
    checkpoint: Checkpoint = NO_CHECKPOINT
    stop_reason: StopReason = StopReason.EPOCH_LIMIT
    count: int = 0

    def __post_init__(self) -> None:
        self.job = with_trends(self.job, are_rates=self.settings.loss == "poisson")
        self._hardware, self._earlier_epochs = Hardware.of(self.settings), self.state.epochs
        self._ahead: list[History] = []
        """Of the members whose turn to be heard has not come. They count as progress."""

    def expects(self, epochs: int) -> None:
        self.observer.expects(self.state.latest_epochs + epochs)

    def advanced(self, epochs: float) -> None:
        ahead = sum(len(each.loss) for each in self._ahead)
        self.observer.advanced(self.state.latest_epochs + epochs + ahead)

    def finished_epoch(self, epoch: int, loss: float, validation: Evaluation | None) -> None:
        self.observer.finished_epoch(self.state.latest_epochs + epoch, loss, validation)

    def wants_stop(self) -> bool:
        return self.observer.wants_stop()

    def split(self, fold: int) -> Fold:
        """Give a fold's rows. The first holds out those that the job is to be scored on."""
        if self.job.held_out and not fold:
            return Fold(*self.job.held_out)
        return _fold_for(self.settings, self.job, self.state.seed + fold)

    def seed_of(self, place: int) -> int:
        """Give the seed of the member that has this place in the call."""
        random = np.random.default_rng([self.state.seed, self._earlier_epochs + place])
        return int(random.integers(2**32))

    def train_all(self, tasks: list[MemberTask]) -> Iterator[TrainedMember]:
        """Train or recall some members, until the user ends the fit.

        One that is cut short would spoil the mean, so it only counts if there is no other.
        """
        if self.stop_reason.is_forced:
            return
        try:
            stand_in = None
            for run in self._runs(dict(enumerate(tasks, self.count))):
                self.record(run.snapshot.facts, run.samples)
                stand_in = run if not run.is_whole and self.count == 1 else None
                yield from [self.member_of(run.task, run.snapshot)] if run.is_whole else []
            yield from [self.member_of(stand_in.task, stand_in.snapshot)] if stand_in else []
        except KeyboardInterrupt:
            if not self.count:
                raise
            self.stop_reason = StopReason.INTERRUPTED

    def member_of(self, task: MemberTask, snapshot: Snapshot) -> TrainedMember:
        topology = task.start.topology if task.start else topology_for(task.recipe, self.job)
        network = Net(topology, under("network/", snapshot.arrays))
        return TrainedMember(task, network, snapshot.arrays["errors"])

    def record(self, history: dict[str, Any], samples: int) -> None:
        epochs = len(history["loss"])
        self.history.add(self.count, from_record(History, history))
        self.count += 1
        self.state.epochs += epochs
        self.state.latest_epochs += epochs
        self.state.samples_seen += epochs * samples

    def run(
        self, place: int, task: MemberTask, split: Fold, around: Surroundings
    ) -> tuple[Snapshot, StopReason]:
        """Train and calibrate one member, on any thread, and give it as a snapshot."""
        (data, validation), recipe, seed = split, task.recipe, self.seed_of(place)
        start = task.start or new_network(recipe, self.job, data, seed)
        if not validation:
            recipe = replace(recipe, smoothing=_UNCALIBRATED_SMOOTHING)
        state, line = TrainingState(seed), line_of(self.job.encoding)
        member = MemberSolver(
            recipe,
            start,
            state,
            self.job.decoding,
            self._hardware,
            around.cores,
            processes=self.job.processes,
            line=line,
        )
        chooses = bool(validation and self.settings.early_stopping)
        patience = max(recipe.epochs / 2, _LEAST_PATIENCE) if chooses else np.inf
        stopping = Stopping(recipe.epochs, patience, 0, chooses)
        driver = Driver(member, stopping, state, around.history, around.observer, around.checkpoint)
        stop_reason = driver.run(*split)
        network, errors = member.checked_network(data), np.empty(0, np.float32)
        if validation:
            network = member.calibrated(network, validation)
            errors = squared_errors(member.outputs(validation), validation)
        arrays = prefixed("network/", network.parameters) | {"errors": errors}
        return Snapshot(to_record(around.history), arrays), stop_reason

    def _runs(self, tasks: dict[int, MemberTask]) -> Iterator[_Run]:
        """Yield each member's run in turn, and after Ctrl-C those that had finished out of turn."""
        threads, lock = self._hardware.threads, threading.Lock()
        split, histories = lru_cache(2 * threads)(self.split), {each: History() for each in tasks}
        done = {place: self.checkpoint.recall(f"member{place}") for place in tasks}
        fresh = [place for place in tasks if done[place] is None]
        beside = fresh[1:] if threads > 1 and self._can_share_out() else []

        def train(place: int, observer: Observer, cores: Cores) -> tuple[Snapshot, StopReason]:
            name, task = f"member{place}", tasks[place]
            own = SharedCheckpoint(self.checkpoint, name, lock, place == fresh[0], bool(beside))
            around = Surroundings(observer, own, cores, histories[place])
            snapshot, stop_reason = self.run(place, task, split(task.fold), around)
            if not stop_reason.is_forced:
                own.finish(snapshot)
                done[place] = snapshot
            return snapshot, stop_reason

        def run_of(place: int, snapshot: Snapshot, is_whole: bool) -> _Run:
            return _Run(tasks[place], snapshot, len(split(tasks[place].fold).training), is_whole)

        with SideBySide([partial(train, each) for each in beside], threads) as others:
            lanes = dict(zip(beside, others.lanes))
            for place in tasks:
                self._ahead = [histories[each] for each in beside if each > place]
                if place in lanes:
                    snapshot, stop_reason = self._awaited(lanes[place], histories[place])
                elif recalled := done[place]:
                    snapshot, stop_reason = recalled, self.stop_reason
                else:
                    snapshot, stop_reason = train(place, self, others.cores)
                    others.take_callers_place()
                self.stop_reason = stop_reason if stop_reason.is_forced else self.stop_reason
                if self.stop_reason is StopReason.INTERRUPTED and (whole := done[place]):
                    yield run_of(place, whole, True)
                else:
                    yield run_of(place, snapshot, not stop_reason.is_forced)
                if self.stop_reason.is_forced:
                    break
        for later in (each for each in tasks if each > place):
            if self.stop_reason is StopReason.INTERRUPTED and (whole := done[later]):
                yield run_of(later, whole, True)

    def _awaited(
        self, lane: Lane[tuple[Snapshot, StopReason]], history: History
    ) -> tuple[Snapshot, StopReason]:
        """Hear of a member on another thread. If the user stops it, give its history till then."""
        if (stop_reason := lane.relay(self)) is None:
            return lane.result.result()
        heard = {name: values[: lane.epochs_heard] for name, values in to_record(history).items()}
        return Snapshot(heard, {}), stop_reason

    def _can_share_out(self) -> bool:
        """Tell whether members can have threads of their own.

        Not where other processes or a GPU take part, nor where each would hold blocks of a file.
        """
        is_here = self.job.processes is SINGLE_PROCESS and self._hardware.device == "cpu"
        return is_here and not self.job.data.mapped


def _fold_for(settings: TabularSettings, job: TrainingJob, seed: int) -> Fold:
    """Hold rows out, unless the user gave rows for validation or too few can be spared."""
    wanted, stratify = settings.validation_fraction, isinstance(job.decoding, Classes)
    if job.validation or not (settings.early_stopping and wanted):
        return Fold(job.data, job.validation)
    fraction = max(wanted, _least_fraction(job.data))
    if fraction > max(wanted, _LARGEST_SHARE) or not can_hold_out(job.data, fraction, stratify, 2):
        return Fold(job.data, None)
    return Fold(*hold_out(job.data, fraction, seed, stratify))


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
