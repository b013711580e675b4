"""Training the members of a tabular model: each one's held-out rows, solver and calibration."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.hardware import Hardware
from brisknet.config.settings import MLPSettings, Schedule, TabularSettings
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Decoding, Regression
from brisknet.data.encoding import Line, line_of
from brisknet.expressions import Tensor
from brisknet.formats.sealed import prefixed, under
from brisknet.formats.stored_keys import from_record, to_record
from brisknet.model.model import BagHistory, History, TrainingState
from brisknet.model.network import Net
from brisknet.model.propagation import Objective
from brisknet.training.checkpoint import NO_CHECKPOINT, Checkpoint, Snapshot
from brisknet.training.descent import Descent
from brisknet.training.driver import Driver, Evaluation, Observer, Stopping, StopReason
from brisknet.training.holdout import can_hold_out, hold_out
from brisknet.training.job import SINGLE_PROCESS, ProcessGroup, TrainingJob
from brisknet.training.losses import loss_for
from brisknet.training.tabular.recipe import MemberRecipe, new_network, topology_for
from brisknet.training.tabular.trends import with_trends

_LEAST_HELD_OUT = 15
_LARGEST_SHARE = 1 / 3
"""A hold-out is enlarged up to this share, to have `_LEAST_HELD_OUT` rows."""
_RATE_MULTIPLIERS = {"factor": 30, "frequency": 2, "phase": 0.5, "mix": 3, "table": 3}
"""The learning-rate multiplier for each part of an embedding."""
_BETA_2 = 0.95
_LEAST_PATIENCE = 10
_UNCALIBRATED_SMOOTHING = 0.02
"""Without held-out rows, nothing else keeps a network that fits every row from being certain."""
_MOST_VALUES = 1 << 20
_RANGE = (0.2, 5.0)


class Fold(NamedTuple):
    """The rows that a member trains on, and those that it holds out."""

    training: Dataset
    validation: Dataset | None


class TrainedMember(NamedTuple):
    """A finished member, with what is needed to compare it with others."""

    recipe: MemberRecipe
    network: Net
    errors: NDArray[np.float32]
    """The squared error on each row of the validation set."""


class MemberSolver(Descent):
    """Trains one member by Adam, as its recipe says."""

    def __init__(
        self,
        recipe: MemberRecipe,
        network: Net,
        state: TrainingState,
        decoding: Decoding,
        hardware: Hardware,
        schedule: Schedule = "cosine",
        processes: ProcessGroup = SINGLE_PROCESS,
        line: Line | None = None,
    ) -> None:
        """`line` is the trend that has been taken out of the targets, and that scores put back."""
        self._line = line
        backend = processes.backend(network.layered, recipe.batch, hardware)
        backend.load(network.parameters | state.moments)
        settings = MLPSettings(
            recipe.hidden,
            loss=loss_for(recipe.loss, decoding),
            alpha=0,
            batch_size=recipe.batch,
            learning_rate=schedule,
            learning_rate_init=recipe.rate,
            max_iter=recipe.epochs,
            beta_2=_BETA_2,
            dropout=recipe.dropout,
            weight_decay=recipe.weight_decay,
        )
        super().__init__(backend, settings, state, decoding)
        self._recipe, self._rate_multipliers = recipe, _RATE_MULTIPLIERS
        self.remedy = f"Lower the learning rate, which was {recipe.rate:g}."

    def outputs(self, data: Dataset) -> NDArray[np.float32]:
        return self._loss_and_outputs(data)[1]

    def calibrated(self, network: Net, validation: Dataset) -> Net:
        """Scale the logits of the present network to suit the held-out rows, and load it."""
        if isinstance(self._decoding, Regression):
            return network
        exclusive = network.topology.output_activation == "softmax"
        network = with_scaled_logits(
            network, sharpness(self.outputs(validation), validation, exclusive)
        )
        self.restore(network.parameters)
        return network

    def evaluate(self, data: Dataset) -> Evaluation:
        loss, outputs = self._loss_and_outputs(data)
        targets, weights = data.targets[data.samples], data.chosen_weights()
        with np.errstate(all="ignore"):  # the driver reports outputs that are not finite
            self._error = float(np.average(squared_errors(outputs, data), weights=weights))
            if self._line:
                trend = self._line.at(data.matrix(data.samples))
                outputs, targets = outputs + trend, targets + trend
            return Evaluation(loss, self._decoding.score(outputs, targets, weights))

    def monitored_metric(self, loss: float, validation: Evaluation | None) -> float:
        """Monitor squared error: steadier than accuracy, and not ruled by a few mistakes."""
        return -self._error if validation else -loss

    def recover_from_stall(self) -> bool:
        return False

    def _total_weights(self, weights: Tensor, starts: Tensor, rows: Tensor) -> Tensor:
        """Use an average batch's weights, or a small batch of light rows would count in full."""
        return rows * weights.mean(dtype=np.float64)

    def _objective(self, data: Dataset) -> Objective:
        smoothing = 0 if isinstance(self._decoding, Regression) else self._recipe.smoothing
        return replace(super()._objective(data), smoothing=smoothing)


@dataclass
class MemberRuns(Observer):
    """Trains members one after another, under one history, progress bar and checkpoint.

    It passes on what it observes of each run, with the epochs counted through all of them.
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

    def expects(self, epochs: int) -> None:
        self.observer.expects(self.state.latest_epochs + epochs)

    def advanced(self, epochs: float) -> None:
        self.observer.advanced(self.state.latest_epochs + epochs)

    def finished_epoch(self, epoch: int, loss: float, validation: Evaluation | None) -> None:
        self.observer.finished_epoch(self.state.latest_epochs + epoch, loss, validation)

    def wants_stop(self) -> bool:
        return self.observer.wants_stop()

    def split(self, fold: int) -> Fold:
        """Give a fold's rows. The first holds out those that the job is to be scored on."""
        if self.job.held_out and not fold:
            return Fold(*self.job.held_out)
        return _fold_for(self.settings, self.job, self.state.seed + fold)

    def next_seed(self) -> int:
        """Give the seed of the run that comes next."""
        return int(np.random.default_rng([self.state.seed, self.state.epochs]).integers(2**32))

    def train_all(self, work: list[tuple[MemberRecipe, int]]) -> Iterator[TrainedMember]:
        """Train a member for each recipe and fold.

        One that is cut short would spoil the mean, so it only counts if it is the first.
        """
        split = lru_cache(1)(self.split)
        try:
            for recipe, fold in work:
                if self.stop_reason.is_forced:
                    return
                member = self.train(recipe, split(fold))
                if not self.stop_reason.is_forced or self.count == 1:
                    yield member
        except KeyboardInterrupt:
            if not self.count:
                raise
            self.stop_reason = StopReason.INTERRUPTED

    def train(self, recipe: MemberRecipe, split: Fold, start: Net | None = None) -> TrainedMember:
        """Train one member, or recall it. If the user ends it, `stop_reason` says so."""
        if (snapshot := self.checkpoint.recall(key := f"member{self.count}")) is None:
            snapshot = self.run(recipe, split, start)
            if not self.stop_reason.is_forced:
                self.checkpoint.keep(key, snapshot)
        return self.trained_member(recipe, snapshot, len(split.training), start)

    def trained_member(
        self, recipe: MemberRecipe, snapshot: Snapshot, samples: int, start: Net | None = None
    ) -> TrainedMember:
        """Record a finished run, and rebuild its member from the snapshot."""
        self.record(snapshot.facts, samples)
        topology = start.topology if start else topology_for(recipe, self.job)
        network = Net(topology, under("network/", snapshot.arrays))
        return TrainedMember(recipe, network, snapshot.arrays["errors"])

    def drive(
        self, member: MemberSolver, stopping: Stopping, state: TrainingState, split: Fold
    ) -> dict[str, Any]:
        """Run a member's solver under a driver, and give the history of the run."""
        driver = Driver(member, stopping, state, History(), self, self.checkpoint)
        if (stop_reason := driver.run(*split)).is_forced:
            self.stop_reason = stop_reason
        return to_record(driver.history)

    def record(self, history: dict[str, Any], samples: int) -> None:
        epochs = len(history["loss"])
        self.history.add(self.count, from_record(History, history))
        self.count += 1
        self.state.epochs += epochs
        self.state.latest_epochs += epochs
        self.state.samples_seen += epochs * samples

    def run(self, recipe: MemberRecipe, split: Fold, start: Net | None = None) -> Snapshot:
        """Train and calibrate one member, and give it as a snapshot."""
        data, validation = split
        start = start or new_network(recipe, self.job, data, self.next_seed())
        if not validation:
            recipe = replace(recipe, smoothing=_UNCALIBRATED_SMOOTHING)
        state, hardware = TrainingState(self.next_seed()), Hardware.of(self.settings)
        member = MemberSolver(
            recipe,
            start,
            state,
            self.job.decoding,
            hardware,
            processes=self.job.processes,
            line=line_of(self.job.encoding),
        )
        chooses = bool(validation and self.settings.early_stopping)
        patience = max(recipe.epochs / 2, _LEAST_PATIENCE) if chooses else np.inf
        history = self.drive(member, Stopping(recipe.epochs, patience, 0, chooses), state, split)
        network, errors = member.checked_network(data), np.empty(0, np.float32)
        if validation:
            network = member.calibrated(network, validation)
            errors = squared_errors(member.outputs(validation), validation)
        return Snapshot(history, prefixed("network/", network.parameters) | {"errors": errors})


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


def squared_errors(outputs: NDArray[np.float32], data: Dataset) -> NDArray[np.float32]:
    """Give each sample's squared error, summed over the outputs."""
    targets = data.targets[data.samples]
    if targets.ndim == 1:
        targets = targets[:, None] == np.arange(outputs.shape[1])
    errors: NDArray[np.float32] = np.square(outputs - targets).sum(axis=1)
    return errors


def sharpness(outputs: NDArray[np.float32], data: Dataset, exclusive: bool) -> float:
    """Find the factor on the logits that gives the lowest log-loss. It changes no prediction.

    As in Platt's method, one more row is taken to be wrong: a few that are all right would
    otherwise call for certainty.
    """
    rows = slice(None, None, outputs.size // _MOST_VALUES + 1)
    given, targets = outputs[rows].astype(float), data.targets[data.samples[rows]]
    if targets.ndim == 1:
        targets = targets[:, None] == np.arange(given.shape[1])
    if not exclusive:
        given, targets = (np.stack([each, 1 - each], axis=-1) for each in (given, targets))
    logits, doubt = np.log(given.clip(1e-7)), 1 / (len(given) + 2)
    targets = targets * (1 - doubt) + doubt / given.shape[-1]
    weights = None if data.sample_weights is None else data.sample_weights[data.samples[rows]]
    low, high = _RANGE
    for _ in range(12):  # the loss is convex, so its gradient has one zero
        middle = (low * high) ** 0.5
        powers = np.exp(middle * logits)
        gradients = (powers / powers.sum(axis=-1, keepdims=True) - targets) * logits
        rises = np.average(gradients, axis=0, weights=weights).sum() > 0
        low, high = (low, middle) if rises else (middle, high)
    return float((low * high) ** 0.5)


def with_scaled_logits(network: Net, factor: float | NDArray[np.float32]) -> Net:
    """Multiply the output layer's weights and bias by the factor."""
    output = network.layered.output
    scaled = {name: network.parameters[name] * factor for name in (output.weights, output.bias)}
    return replace(network, parameters=network.parameters | scaled)
