"""Batch-mode gradient descent: the learner behind the sgd and adam solvers."""

import numpy as np
from numpy.typing import NDArray

from brisknet.config.settings import batch_size_of
from brisknet.data.dataset import Dataset
from brisknet.model.arithmetic import Tensor
from brisknet.model.batches import Batches
from brisknet.model.model import TrainingState
from brisknet.training import schedules
from brisknet.training.driver import Driver
from brisknet.training.presentation import Shuffle, presented
from brisknet.training.solver import RuleSolver

_MOST_BATCHES_BETWEEN_PAUSES = 1 << 15


class Descent(RuleSolver):
    def train(self, data: Dataset, driver: Driver) -> None:
        goes_on = True
        while goes_on:
            self._rate = float(schedules.learning_rate(self._settings, self._state, 0.5))
            loss = self._epoch(data, driver)
            self._state.solver_epochs += 1
            goes_on = driver.goes_on(loss)

    def take(
        self,
        data: Dataset,
        samples: NDArray[np.int64],
        done: int,
        pace: float = 1,
        boost: float = 1,
    ) -> float:
        """Their loss. They follow `done` others in the epoch, and each advances it by `pace`.

        The rate is `boost` times the schedule's.
        """
        batches = self._batches(data, samples, done, pace, boost)
        self._state.steps += len(batches)
        self._state.solver_steps += len(batches)
        return self._backend.run(self._training_step(data), data.arrays(), batches)

    def follow(self, state: TrainingState) -> None:
        """Take up another's place in the schedule, with this solver as it is."""
        vars(self._state).update(vars(state), solver_steps=self._state.solver_steps)

    def latest_rate(self) -> float:
        return self._rate

    def recover_from_stall(self) -> bool:
        return schedules.recover_from_stall(self._settings, self._state)

    def _epoch(self, data: Dataset, driver: Driver) -> float:
        size, work = batch_size_of(self._settings, len(data)), self._backend.multiply_adds
        affordable = int(self._backend.work_between_pauses / (work * (size + 8)))
        stride = size * min(max(1, affordable), _MOST_BATCHES_BETWEEN_PAUSES)
        shuffle = Shuffle(self._state.seed, self._state.epochs) if self._settings.shuffle else None
        done, total = 0, 0.0
        for samples in presented(
            data, shuffle, size, stride, self._backend.own_rows(data.features)
        ):
            total += self.take(data, samples, done)
            done += len(samples)
            driver.advance(done / len(data), total)
        return total / len(data)

    def _batches(
        self, data: Dataset, samples: NDArray[np.int64], done: int, pace: float, boost: float
    ) -> Batches:
        size = batch_size_of(self._settings, len(data))
        starts = np.arange(0, len(samples), size)
        rows = np.minimum(size, len(samples) - starts)
        scale: Tensor = 1 / rows
        if data.sample_weights is not None:
            totals = self._total_weights(data.sample_weights[samples], starts, rows)
            scale = np.divide(1, totals, out=np.zeros(len(starts)), where=totals > 0)
        rate = boost * schedules.learning_rate(
            self._settings, self._state, (done + pace * (starts + rows / 2)) / len(data)
        )
        counts = self._state.solver_steps + 1.0 + np.arange(len(starts))
        solver_rate = rate * self._rule.rate_factor(counts, self._constants)
        return Batches(samples, size, self._state.steps, scale, rows * scale, rate, solver_rate)

    def _total_weights(self, weights: Tensor, starts: Tensor, rows: Tensor) -> Tensor:
        """What each batch's gradient is divided by: its own weights, as in scikit-learn."""
        return np.add.reduceat(weights, starts, dtype=np.float64)
