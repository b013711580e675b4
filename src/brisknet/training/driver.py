"""The driver, which judges every epoch: it owns stopping, validation, progress and checkpoints.

A `Learner` does the arithmetic and calls the `Driver` after each epoch. An `Observer` hears of
progress, and may ask for a stop.
"""

import math
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.data.dataset import Dataset
from brisknet.errors import DivergenceError
from brisknet.formats.sealed import prefixed, under
from brisknet.formats.stored_keys import from_record, to_record
from brisknet.model.model import History, TrainingState
from brisknet.model.network import Arrays
from brisknet.training.checkpoint import NO_CHECKPOINT, Checkpoint, Snapshot

_LATEST_EPOCH = "epoch"
_LAST_PART = 0.2
"""The share of the epochs that also learn from rows that were kept back."""
_NEWBOB_GAIN = 0.005 - 1e-12
"""Half a point of accuracy. A gain of just that must not fall short by rounding."""


class Evaluation(NamedTuple):
    """A model's loss and score on some rows."""

    loss: float
    score: float
    """Accuracy or R squared: higher is better."""


class Learner(ABC):
    """A way to train a network, such as gradient descent or the growth of a cascade."""

    remedy = "Scale the inputs and targets to about unit size."
    """The advice to give if training diverges."""
    can_resume = False
    """Whether a snapshot of an epoch is enough to go on from."""

    @abstractmethod
    def train(self, data: Dataset, driver: "Driver") -> None:
        """Ask `driver.goes_on` after every epoch, and return if it says no or nothing is left.

        The loop is the learner's because SciPy's L-BFGS insists on running its own.
        """

    @abstractmethod
    def evaluate(self, data: Dataset) -> Evaluation: ...

    @abstractmethod
    def monitored_metric(self, loss: float, validation: Evaluation | None) -> float:
        """Rate the epoch just ended, for early stopping. Higher is better."""

    @abstractmethod
    def succeeds(self, data: Dataset) -> bool:
        """Tell whether every output is as near to its target as was asked, if that was asked."""

    def latest_rate(self) -> float | None:
        """Give the learning rate half way through the latest epoch, if it follows a schedule."""
        return None

    def recover_from_stall(self) -> bool:
        """Try something new, such as a lower rate. False if there is nothing left to try."""
        return False

    @abstractmethod
    def parameters(self) -> Arrays: ...

    @abstractmethod
    def restore(self, parameters: Arrays) -> None: ...

    def snapshot(self) -> Snapshot:
        """Save all that `resume` needs to take up the next epoch."""
        return Snapshot(None, self.parameters())

    def resume(self, snapshot: Snapshot) -> None:
        self.restore(snapshot.arrays)

    def share_of(self, name: str, whole: NDArray[np.float32]) -> NDArray[np.float32]:
        """Cut this process's share out of an array, which a checkpoint always holds whole."""
        return whole

    def whole_of(self, name: str, share: NDArray[np.float32]) -> Any:
        """Join all processes' shares into the whole array, which may be `Deferred`."""
        return share

    def divergence(self, epoch: int) -> DivergenceError:
        return DivergenceError(
            f"Training diverged in epoch {epoch}: the loss or the weights became non-finite. "
            + self.remedy
        )


class Observer:
    """Receives a fit's progress, and may stop it. This base class ignores it."""

    def expects(self, epochs: int) -> None:
        """Hear about how many epochs the call will take. This may come again when more is known."""

    def advanced(self, epochs: float) -> None:
        """Hear how many epochs of this call are done, fractions included."""

    def finished_epoch(self, epoch: int, loss: float, validation: Evaluation | None) -> None:
        pass

    def wants_stop(self) -> bool:
        return False


class StopReason(Enum):
    """Why training ended. The values are stored in the checkpoints of Dask's plans."""

    STALLED = "stopped improving"
    SUCCEEDED = "fitted every row"
    EPOCH_LIMIT = "reached the epoch limit"
    UNIT_LIMIT = "reached the limit of units"
    TIME_LIMIT = "reached the time limit"
    STOPPED = "stopped by a callback"
    INTERRUPTED = "interrupted"

    @property
    def is_forced(self) -> bool:
        """Whether the user or their time limit ended it, so that no more training should follow."""
        return self in (StopReason.TIME_LIMIT, StopReason.STOPPED, StopReason.INTERRUPTED)


class Stopping(NamedTuple):
    """The rules by which the driver ends training."""

    epochs: int
    patience: float
    """How many epochs may pass without a gain of `tol` in the monitored metric."""
    tol: float
    keeps_best: bool
    """Whether to end with the weights of the best epoch."""
    newbob: bool = False
    """Whether that schedule judges the validation score, in place of `patience` and `tol`."""
    is_resumed_run: bool = False
    """Whether the call is one part of a run that only its caller ends.

    It then counts its epochs on from the last part's, outlasts a stall, and leaves the learner just
    where it is.
    """
    deadline: float = math.inf
    """When to stop, by `time.monotonic`, even within an epoch."""


@dataclass
class Driver:
    """Runs a learner until it should stop, and updates `state` and `history` as it goes."""

    learner: Learner
    stopping: Stopping
    state: TrainingState
    history: History
    observer: Observer
    checkpoint: Checkpoint = NO_CHECKPOINT
    _best_parameters: Arrays | None = None
    stop_reason: StopReason | None = None
    interim: Arrays | None = None
    """The parameters as they were when the learner went on from the first rows to all of them."""

    def run(
        self, data: Dataset, validation: Dataset | None, first: Dataset | None = None
    ) -> StopReason:
        """Train, from the checkpoint's latest epoch if it has one. Ctrl-C ends it cleanly.

        If some of the rows come `first`, the others are kept back until the last epochs.
        """
        self._validation, self._started = validation, time.perf_counter()
        if not self.stopping.is_resumed_run:
            self.state.latest_epochs = 0
        if snapshot := self.checkpoint.recall_share(_LATEST_EPOCH, self._share_of):
            self._resume(snapshot)
        self._keeps_back = first is not None and self.interim is None
        try:
            if first and self._keeps_back:
                self._data = first
                self.learner.train(first, self)
            if not self._keeps_back:
                self._data = data
                self.learner.train(data, self)
            self.checkpoint.forget(_LATEST_EPOCH)
        except KeyboardInterrupt:
            self.stop_reason = StopReason.INTERRUPTED
        last_is_best = self.stop_reason is StopReason.SUCCEEDED and not validation
        if self._best_parameters is not None and not last_is_best:
            self.learner.restore(self._best_parameters)
        return self.stop_reason or StopReason.STALLED

    def advance(self, share: float, loss: float) -> None:
        """Report a share of an epoch as done. A long one should do so about ten times a second."""
        self._require_finite(loss)
        self.observer.advanced(self.state.latest_epochs + share)

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.stopping.deadline

    def goes_on(self, loss: float) -> bool:
        """Record an epoch that has ended with this mean loss, and tell whether to train another."""
        self.advance(1, loss)
        seconds = time.perf_counter() - self._started
        evaluation = self._validate()
        self._record(loss, seconds)
        self.observer.finished_epoch(self.state.latest_epochs, loss, evaluation)
        if self.stopping.newbob and evaluation:
            is_stuck = self._judge_by_newbob(evaluation.score)
        else:
            is_stuck = self._judge(self.learner.monitored_metric(loss, evaluation))
        self.stop_reason = self._reason_to_stop(is_stuck)
        if takes_back := self._keeps_back and self._is_time_to_take_back():
            self.interim, self._keeps_back = self.learner.parameters(), False
            self.stop_reason, self.state.best, self.state.stalled_epochs = None, None, 0
        if self.stop_reason is None and self.learner.can_resume:
            self.checkpoint.offer(_LATEST_EPOCH, self._snapshot)
        self._started = time.perf_counter()
        return self.stop_reason is None and not takes_back

    def _is_time_to_take_back(self) -> bool:
        """Tell whether the last epochs have come, or the first rows have no more to teach."""
        left = self.stopping.epochs - self.state.latest_epochs
        if self.stop_reason:
            return left > 0 and not self.stop_reason.is_forced
        return left <= round(_LAST_PART * self.stopping.epochs)

    def _snapshot(self) -> Snapshot:
        own, counters = self.learner.snapshot(), to_record(self.state)
        facts = {"learner": own.facts, "state": counters, "history": to_record(self.history)}
        kept = prefixed("best/", self._best_parameters or {})
        kept |= prefixed("interim/", self.interim or {})
        arrays, whole_of = prefixed("learner/", own.arrays) | kept, self.learner.whole_of
        return Snapshot(
            facts, {path: whole_of(_name_in(path), each) for path, each in arrays.items()}
        )

    def _share_of(self, path: str, whole: NDArray[np.float32]) -> NDArray[np.float32]:
        return self.learner.share_of(_name_in(path), whole)

    def _resume(self, snapshot: Snapshot) -> None:
        vars(self.state).update(vars(from_record(TrainingState, snapshot.facts["state"])))
        vars(self.history).update(vars(from_record(type(self.history), snapshot.facts["history"])))
        self._best_parameters = under("best/", snapshot.arrays) or None
        self.interim = under("interim/", snapshot.arrays) or None
        self.learner.resume(Snapshot(snapshot.facts["learner"], under("learner/", snapshot.arrays)))

    def _validate(self) -> Evaluation | None:
        if not self._validation:
            return None
        evaluation = self.learner.evaluate(self._validation)
        self._require_finite(evaluation.loss)
        self.history.validation_loss.append(evaluation.loss)
        self.history.validation_score.append(evaluation.score)
        return evaluation

    def _record(self, loss: float, seconds: float) -> None:
        self.history.seconds.append(seconds)
        self.history.loss.append(loss)
        if (rate := self.learner.latest_rate()) is not None:
            self.history.learning_rate.append(rate)
        self.state.latest_epochs += 1
        self.state.epochs += 1
        self.state.samples_seen += len(self._data)

    def _judge(self, metric: float) -> bool:
        """Tell whether patience has run out. A gain of less than `tol` is a stall, yet is kept."""
        state = self.state
        best = -math.inf if state.best is None else state.best
        state.stalled_epochs = state.stalled_epochs + 1 if metric < best + self.stopping.tol else 0
        state.best = max(best, metric)
        if metric > best and self.stopping.keeps_best:
            self._best_parameters = self.learner.parameters()
        return state.stalled_epochs > self.stopping.patience

    def _judge_by_newbob(self, score: float) -> bool:
        """Tell whether the newbob schedule is over. An epoch that does harm is undone."""
        best = min(score, 0.0) if self.state.best is None else self.state.best
        if score < best and self._best_parameters is not None:
            self.learner.restore(self._best_parameters)
        else:
            self._best_parameters = self.learner.parameters()
        self.state.best = max(best, score)
        return not _newbob_goes_on(self.state, score - best)

    def _reason_to_stop(self, is_stuck: bool) -> StopReason | None:
        must_stop = self.observer.wants_stop()
        if must_stop and not self.stopping.is_resumed_run:
            return StopReason.STOPPED
        if self.is_late:
            return StopReason.TIME_LIMIT
        if self.learner.succeeds(self._data):
            return StopReason.SUCCEEDED
        if is_stuck:
            if not (self.learner.recover_from_stall() or self.stopping.is_resumed_run):
                return StopReason.STALLED
            self.state.stalled_epochs = 0
        if self.state.latest_epochs >= self.stopping.epochs:
            return StopReason.EPOCH_LIMIT
        return StopReason.STOPPED if must_stop else None  # last, so that a pause changes nothing

    def _require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise self.learner.divergence(self.state.latest_epochs + 1)


def _newbob_goes_on(state: TrainingState, gain: float) -> bool:
    """Halve the rate from the first epoch that gains too little, and stop at the second."""
    is_ramping, stalled = state.rate_cuts > 0, gain < _NEWBOB_GAIN
    if is_ramping and stalled:
        return False
    state.rate_cuts += is_ramping or stalled
    return True


def _name_in(path: str) -> str:
    return path.rpartition("/")[2]
