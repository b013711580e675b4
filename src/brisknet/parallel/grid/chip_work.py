"""What a worker does in the plan `chips`."""

import time
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.cpu.order import shuffled
from brisknet.backends.cpu.team import allowed_threads
from brisknet.config.settings import MLPSettings, batch_size_of
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Decoding
from brisknet.model.model import TrainingState
from brisknet.model.network import Arrays, Topology
from brisknet.parallel.grid.merging import Offspring
from brisknet.parallel.grid.workers import Delivery
from brisknet.training.descent import Descent

_TIMING_SECONDS = 0.025


class Chip(NamedTuple):
    parameters: Arrays
    state: TrainingState
    places: range
    """In the epoch's shuffled order, so a chip is a fair sample however the file is sorted."""
    all_places: range
    """Of the round."""
    boost: float
    judging_samples: NDArray[np.int64]


class Timing(NamedTuple):
    worker: str
    rows: int
    seconds: float


class Result(NamedTuple):
    offspring: Offspring
    timing: Timing
    steps: int
    training_loss: float


@dataclass
class Homework:
    kind: type[Descent]
    topology: Topology
    settings: MLPSettings
    decoding: Decoding
    data: Dataset
    learner: Descent | None = None
    """It lasts from round to round, with the solver's moments."""

    def new_learner(self, state: TrainingState, threads: int) -> Descent:
        threads = allowed_threads(self.settings.n_jobs or threads)
        backend = CpuBackend(self.topology, batch_size_of(self.settings, len(self.data)), threads)
        return self.kind(backend, self.settings, state, self.decoding)


def time_a_chip(delivery: Delivery[Homework]) -> Timing:
    """On a network that is thrown away. The first batch compiles, and is not counted."""
    homework, data = delivery.cargo, delivery.cargo.data
    learner = homework.new_learner(TrainingState(0), delivery.threads)
    samples, rows = shuffled(data.samples, 0, 0), batch_size_of(homework.settings, len(data))
    learner.take(data, samples[:rows], 0)
    while True:
        started = time.perf_counter()
        learner.take(data, samples[:rows], 0)
        if (seconds := time.perf_counter() - started) > _TIMING_SECONDS or rows == len(data):
            return Timing(delivery.address, rows, seconds)
        rows = min(3 * rows, len(data))


def train_on_chip(delivery: Delivery[Homework], chip: Chip) -> Result:
    homework, data, state = delivery.cargo, delivery.cargo.data, chip.state
    samples = shuffled(data.samples, state.seed, state.epochs)[chip.places.start : chip.places.stop]
    with delivery.lock:  # it may also have been given a lost worker's chip
        learner = homework.learner or homework.new_learner(replace(state), delivery.threads)
        homework.learner = learner
        learner.follow(state)
        learner.restore(chip.parameters)
        started, pace = time.perf_counter(), len(chip.all_places) / len(samples)
        loss = learner.take(data, samples, chip.all_places.start, pace, chip.boost)
        timing = Timing(delivery.address, len(samples), time.perf_counter() - started)
        fitness = loss_on(learner, data.select(chip.judging_samples))
        offspring = Offspring(learner.parameters(), len(samples), fitness)
    steps = -(-len(samples) // batch_size_of(homework.settings, len(data)))
    return Result(offspring, timing, steps, loss)


def loss_on(learner: Descent, rows: Dataset, parameters: Arrays | None = None) -> float:
    learner.restore(parameters or {})
    return float(np.nan_to_num(learner.evaluate(rows).loss, nan=np.inf))
