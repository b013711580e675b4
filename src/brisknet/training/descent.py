"""Mini-batch gradient descent, for the solvers sgd and adam: its epochs, rates and sample order."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.routines import shuffled
from brisknet.config.settings import MLPSettings, batch_size_of
from brisknet.data.dataset import Dataset
from brisknet.data.features import CHUNKS_IN_A_BLOCK, MappedRows
from brisknet.expressions import Tensor
from brisknet.model.model import TrainingState
from brisknet.model.step import Batches
from brisknet.training.driver import Driver
from brisknet.training.solvers import RuleSolver

_MOST_BATCHES_BETWEEN_PAUSES = 1 << 15
_WARM_UP = 0.05
_ADAPTIVE_CUT = 5
_LOWEST_ADAPTIVE_RATE = 1e-6


class Descent(RuleSolver):
    """Trains by mini-batches, handing the back end many of them in each call."""

    def train(self, data: Dataset, driver: Driver) -> None:
        goes_on = True
        while goes_on:
            self._rate = float(learning_rate(self._settings, self._state, 0.5))
            loss = self._epoch(data, driver)
            self._state.solver_epochs += 1
            goes_on = driver.goes_on(loss)

    def train_on(
        self,
        data: Dataset,
        samples: NDArray[np.int64],
        done: int,
        progress_per_sample: float = 1,
        rate_multiplier: float = 1,
    ) -> float:
        """Take a step for each batch of these samples, and return the sum of their losses.

        They follow `done` others in the epoch. Each moves the schedule on by `progress_per_sample`,
        which is more than one where other workers share the epoch.
        """
        batches = self._batches(data, samples, done, progress_per_sample, rate_multiplier)
        self._state.steps += len(batches)
        self._state.solver_steps += len(batches)
        return self._run(data, batches)

    def follow(self, state: TrainingState) -> None:
        """Take up another learner's place in the schedule, and keep this solver's own state."""
        vars(self._state).update(vars(state), solver_steps=self._state.solver_steps)

    def latest_rate(self) -> float:
        return self._rate

    def recover_from_stall(self) -> bool:
        return recover_from_stall(self._settings, self._state)

    def _run(self, data: Dataset, batches: Batches) -> float:
        return self._backend.run(self._training_step(data), data.arrays(), batches)

    def _epoch(self, data: Dataset, driver: Driver) -> float:
        """Train one epoch, pausing now and then to report progress, and give its mean loss."""
        size, work = batch_size_of(self._settings, len(data)), self._backend.multiply_adds
        affordable = int(self._backend.work_between_pauses / (work * (size + 8)))
        stride = size * min(max(1, affordable), _MOST_BATCHES_BETWEEN_PAUSES)
        shuffles = self._settings.shuffle and size < len(data)
        shuffle = Shuffle(self._state.seed, self._state.epochs) if shuffles else None
        done, total = 0, 0.0
        for samples in epoch_order(
            data, shuffle, size, stride, self._backend.own_rows(data.features)
        ):
            total += self.train_on(data, samples, done)
            done += len(samples)
            driver.advance(done / len(data), total)
            if driver.is_late:
                break
        return total / done

    def _batches(
        self,
        data: Dataset,
        samples: NDArray[np.int64],
        done: int,
        progress_per_sample: float,
        rate_multiplier: float,
    ) -> Batches:
        """Work out each batch's learning rate, and the scale of its gradient."""
        size = batch_size_of(self._settings, len(data))
        starts = np.arange(0, len(samples), size)
        rows = np.minimum(size, len(samples) - starts)
        scale: Tensor = 1 / rows
        if data.sample_weights is not None:
            totals = self._total_weights(data.sample_weights[samples], starts, rows)
            scale = np.divide(1, totals, out=np.zeros(len(starts)), where=totals > 0)
        rate = rate_multiplier * learning_rate(
            self._settings,
            self._state,
            (done + progress_per_sample * (starts + rows / 2)) / len(data),
        )
        solver_rate = rate * self._rule.rate_factor(self._counts(len(starts)), self._constants)
        return Batches(samples, size, self._state.steps, scale, rows * scale, rate, solver_rate)

    def _counts(self, batches: int) -> Tensor:
        """Number the solver's next updates, from 1 for its first."""
        return self._state.solver_steps + 1.0 + np.arange(batches)

    def _total_weights(self, weights: Tensor, starts: Tensor, rows: Tensor) -> Tensor:
        """Give what each batch's gradient is divided by: its own weights, as in scikit-learn."""
        return np.add.reduceat(weights, starts, dtype=np.float64)


def learning_rate(settings: MLPSettings, state: TrainingState, into_epoch: Tensor) -> Tensor:
    """Give the rate of batches whose middles lie these fractions of the way through the epoch."""
    initial = float(settings.learning_rate_init)
    match _schedule(settings):
        case "invscaling" if state.solver_epochs:
            return initial / (state.samples_seen + 1) ** float(settings.power_t)
        case "adaptive":
            return initial / _ADAPTIVE_CUT**state.rate_cuts
        case "newbob":
            return initial / 2**state.rate_cuts
        case "cosine":
            done = (state.solver_epochs % settings.max_iter + into_epoch) / settings.max_iter
            decay = (1 + np.cos(np.pi * (done - _WARM_UP) / (1 - _WARM_UP))) / 2
            return initial * np.where(done < _WARM_UP, done / _WARM_UP, decay)
    return initial


def recover_from_stall(settings: MLPSettings, state: TrainingState) -> bool:
    """Tell whether the schedule goes on after a stall.

    The adaptive schedule cuts the rate. The cosine runs its course, as its gains come last.
    """
    if (
        _schedule(settings) == "adaptive"
        and learning_rate(settings, state, 0) > _LOWEST_ADAPTIVE_RATE
    ):
        state.rate_cuts += 1
        return True
    return _schedule(settings) == "cosine" and not settings.early_stopping


def _schedule(settings: MLPSettings) -> str:
    """Name the schedule that applies. As in scikit-learn, its own schedules are for SGD alone."""
    applies = settings.solver == "sgd" or settings.learning_rate in ("cosine", "newbob")
    return settings.learning_rate if applies else "constant"


class Shuffle(NamedTuple):
    """What decides an epoch's random order."""

    seed: int
    epoch: int


def epoch_order(
    data: Dataset, shuffle: Shuffle | None, batch: int, stride: int, own: range | None = None
) -> Iterator[NDArray[np.int64]]:
    """Yield an epoch's sample numbers in their order, up to `stride` at a time.

    Only the last batch of the epoch may be short. Of a large file, only the rows that are this
    process's `own` are read.
    """
    if data.mapped:
        blocks = _read_ahead(data.samples, data.mapped, shuffle, own or range(len(data.features)))
    else:
        blocks = iter([shuffled(data.samples, *shuffle) if shuffle else data.samples])
    left = data.samples[:0]
    remaining = len(data)
    for block in blocks:
        remaining -= len(block)
        block = np.concatenate([left, block]) if len(left) else block
        whole = len(block) - len(block) % batch if remaining else len(block)
        yield from (block[first : min(first + stride, whole)] for first in range(0, whole, stride))
        left = block[whole:]


class _Block(NamedTuple):
    """Some chunks of a large file that are in memory together, and the order of their samples."""

    order: NDArray[np.int64]
    runs: NDArray[np.int64]
    """The first row and the last of each chunk."""


def _read_ahead(
    samples: NDArray[np.int64], rows: MappedRows, shuffle: Shuffle | None, own: range
) -> Iterator[NDArray[np.int64]]:
    """Yield each block's order, while a second thread reads and shuffles the next block."""
    step = rows.chunk_rows
    firsts = np.arange(0, len(samples), step)
    firsts = shuffled(firsts, *shuffle) if shuffle else firsts
    plans = np.array_split(firsts, -(-len(firsts) // CHUNKS_IN_A_BLOCK))

    def read(number: int, finished: _Block | None) -> _Block:
        if finished:
            rows.release(finished.runs)
        chunks = [samples[first : first + step] for first in np.sort(plans[number])]
        runs = np.array([(each[0], each[-1]) for each in chunks])
        if len(runs := runs[(runs[:, 1] >= own.start) & (runs[:, 0] < own.stop)]):
            rows.fetch(runs)
        order = np.concatenate(chunks)
        if shuffle:
            order = shuffled(order, (shuffle.seed + 1 + number) % 2**32, shuffle.epoch)
        return _Block(order, runs)

    rows.release()
    with ThreadPoolExecutor(1) as reader:
        finished, coming = None, reader.submit(read, 0, None)
        for number in range(1, len(plans) + 1):
            block = coming.result()
            if number < len(plans):
                coming = reader.submit(read, number, finished)
            yield block.order
            finished = block
