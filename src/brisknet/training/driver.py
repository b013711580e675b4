"""The one loop over epochs. It owns stopping, validation and progress for every learner."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, Protocol

from brisknet.data.dataset import Dataset
from brisknet.errors import DivergenceError
from brisknet.model.model import History, TrainingState
from brisknet.model.network import Arrays
from brisknet.settings import Settings


class Evaluation(NamedTuple):
    loss: float
    score: float
    """Accuracy or R squared: higher is better."""


class Learner(Protocol):
    def epoch(self, data: Dataset) -> Iterator[tuple[int, float]]:
        """Train, pausing about ten times a second to give the cases done and their total loss."""

    def evaluate(self, data: Dataset) -> Evaluation: ...

    def recover_from_stall(self) -> bool:
        """Try something new, such as a lower rate. False if there is nothing left to try."""

    def parameters(self) -> Arrays: ...

    def restore(self, parameters: Arrays) -> None: ...


class Observer:
    """Hears of progress. This one does nothing with it."""

    def advanced(self, epochs: float) -> None:
        """So many epochs of this call are done, fractions included."""

    def finished_epoch(self, epoch: int, loss: float, validation: Evaluation | None) -> None:
        pass


class Ending(Enum):
    CONVERGED = "converged"
    EPOCH_LIMIT = "reached the epoch limit"
    INTERRUPTED = "interrupted"


@dataclass
class Driver:
    learner: Learner
    settings: Settings
    state: TrainingState
    history: History
    observer: Observer
    _best_parameters: Arrays | None = None

    def run(self, data: Dataset, validation: Dataset | None, epochs: int) -> Ending:
        """With early stopping and validation data, it leaves the learner at its best epoch."""
        self.state.latest_epochs = 0
        try:
            ending = self._run_epochs(data, validation, epochs)
        except KeyboardInterrupt:
            ending = Ending.INTERRUPTED
        if self._best_parameters is not None:
            self.learner.restore(self._best_parameters)
        return ending

    def _run_epochs(self, data: Dataset, validation: Dataset | None, epochs: int) -> Ending:
        for epoch in range(1, epochs + 1):
            loss = self._train_epoch(data, epoch)
            evaluation = self._validate(validation, epoch) if validation else None
            self.observer.finished_epoch(epoch, loss, evaluation)
            if evaluation and self.settings.early_stopping:
                if self._is_best(evaluation.score):
                    self._best_parameters = self.learner.parameters()
            else:
                self._is_best(-loss)
            if self.state.stalled_epochs > self.settings.n_iter_no_change:
                if not self.learner.recover_from_stall():
                    return Ending.CONVERGED
                self.state.stalled_epochs = 0
        return Ending.EPOCH_LIMIT

    def _train_epoch(self, data: Dataset, epoch: int) -> float:
        started, total = time.perf_counter(), 0.0
        for cases, total in self.learner.epoch(data):
            if not math.isfinite(total):
                raise divergence(epoch, self.settings)
            self.observer.advanced(epoch - 1 + cases / len(data))
        self.history.seconds.append(time.perf_counter() - started)
        self.history.loss.append(total / len(data))
        self.state.latest_epochs = epoch
        self.state.epochs += 1
        self.state.cases_seen += len(data)
        return total / len(data)

    def _validate(self, validation: Dataset, epoch: int) -> Evaluation:
        evaluation = self.learner.evaluate(validation)
        if not math.isfinite(evaluation.loss):
            raise divergence(epoch, self.settings)
        self.history.val_loss.append(evaluation.loss)
        self.history.val_score.append(evaluation.score)
        return evaluation

    def _is_best(self, merit: float) -> bool:
        """A gain of less than `tol` can be the best so far, and still counts as a stall."""
        state = self.state
        best = -math.inf if state.best is None else state.best
        state.stalled_epochs = state.stalled_epochs + 1 if merit < best + self.settings.tol else 0
        state.best = max(best, merit)
        return merit > best


def divergence(epoch: int, settings: Settings) -> DivergenceError:
    return DivergenceError(
        f"Training diverged in epoch {epoch}: the loss or the weights became non-finite. Lower "
        f"the learning rate (learning_rate_init is {settings.learning_rate_init:g}), or scale the "
        "inputs and targets to about unit size."
    )
