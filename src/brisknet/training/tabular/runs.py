"""Training members one after another, under one history, one progress bar and one checkpoint."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.hardware import Hardware
from brisknet.config.settings import TabularSettings
from brisknet.formats.sealed import prefixed, under
from brisknet.formats.version1 import from_record, to_record
from brisknet.model.model import BagHistory, History, TrainingState
from brisknet.model.network import Net
from brisknet.training.checkpoint import NO_CHECKPOINT, Checkpoint, Snapshot
from brisknet.training.driver import Driver, Evaluation, Observer, Stopping, StopReason
from brisknet.training.tabular import folds
from brisknet.training.tabular.folds import Split
from brisknet.training.tabular.member import Member, squared_errors
from brisknet.training.tabular.network import new_network, topology_for
from brisknet.training.tabular.recipe import Recipe
from brisknet.training.trained import TrainingJob

_LEAST_PATIENCE = 10
_UNCALIBRATED_SMOOTHING = 0.02
"""Without held-out rows, nothing else keeps a network that fits every row from being certain."""


class Outcome(NamedTuple):
    recipe: Recipe
    network: Net
    errors: NDArray[np.float32]
    """For each row of the validation set."""


@dataclass
class Runs(Observer):
    """It passes on what it observes of each run, with the epochs counted through all of them."""

    settings: TabularSettings
    job: TrainingJob
    state: TrainingState
    history: BagHistory
    observer: Observer
    checkpoint: Checkpoint = NO_CHECKPOINT
    ending: StopReason = StopReason.EPOCH_LIMIT
    count: int = 0

    def expects(self, epochs: int) -> None:
        self.observer.expects(self.state.latest_epochs + epochs)

    def advanced(self, epochs: float) -> None:
        self.observer.advanced(self.state.latest_epochs + epochs)

    def finished_epoch(self, epoch: int, loss: float, validation: Evaluation | None) -> None:
        self.observer.finished_epoch(self.state.latest_epochs + epoch, loss, validation)

    def wants_stop(self) -> bool:
        return self.observer.wants_stop()

    def split(self, fold: int) -> Split:
        return folds.split(self.settings, self.job, self.state.seed + fold)

    def next_seed(self) -> int:
        """Of the run that comes next."""
        return int(np.random.default_rng([self.state.seed, self.state.epochs]).integers(2**32))

    def train_all(self, work: list[tuple[Recipe, int]]) -> Iterator[Outcome]:
        """Each with its fold. One that is cut short would spoil the mean, so it only counts if it
        is the first."""
        split = lru_cache(1)(self.split)
        try:
            for recipe, fold in work:
                if self.ending.is_forced:
                    return
                outcome = self.train(recipe, split(fold))
                if not self.ending.is_forced or self.count == 1:
                    yield outcome
        except KeyboardInterrupt:
            if not self.count:
                raise
            self.ending = StopReason.INTERRUPTED

    def train(self, recipe: Recipe, split: Split, start: Net | None = None) -> Outcome:
        """If it is stopped or interrupted, `ending` says so."""
        if (note := self.checkpoint.recall(key := f"member{self.count}")) is None:
            note = self.run(recipe, split, start)
            if not self.ending.is_forced:
                self.checkpoint.keep(key, note)
        return self.outcome(recipe, note, len(split.training), start)

    def outcome(
        self, recipe: Recipe, note: Snapshot, samples: int, start: Net | None = None
    ) -> Outcome:
        self.record(note.facts, samples)
        topology = start.topology if start else topology_for(recipe, self.job)
        network = Net(topology, under("network/", note.arrays))
        return Outcome(recipe, network, note.arrays["errors"])

    def drive(
        self, member: Member, stopping: Stopping, state: TrainingState, split: Split
    ) -> dict[str, Any]:
        """The history of the run."""
        driver = Driver(member, stopping, state, History(), self, self.checkpoint)
        if (ending := driver.run(*split)).is_forced:
            self.ending = ending
        return to_record(driver.history)

    def record(self, history: dict[str, Any], samples: int) -> None:
        epochs = len(history["loss"])
        self.history.add(self.count, from_record(History, history))
        self.count += 1
        self.state.epochs += epochs
        self.state.latest_epochs += epochs
        self.state.samples_seen += epochs * samples

    def run(self, recipe: Recipe, split: Split, start: Net | None = None) -> Snapshot:
        data, validation = split
        start = start or new_network(recipe, self.job, data, self.next_seed())
        if not validation:
            recipe = replace(recipe, smoothing=_UNCALIBRATED_SMOOTHING)
        state, hardware = TrainingState(self.next_seed()), Hardware.of(self.settings)
        member = Member(recipe, start, state, self.job.decoding, hardware, peers=self.job.peers)
        chooses = bool(validation and self.settings.early_stopping)
        patience = max(recipe.epochs / 2, _LEAST_PATIENCE) if chooses else np.inf
        history = self.drive(member, Stopping(recipe.epochs, patience, 0, chooses), state, split)
        network, errors = member.sound_network(data), np.empty(0, np.float32)
        if validation:
            network = member.calibrated(network, validation)
            errors = squared_errors(member.outputs(validation), validation)
        return Snapshot(history, prefixed("network/", network.parameters) | {"errors": errors})
