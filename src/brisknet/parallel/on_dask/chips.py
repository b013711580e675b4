"""The plan `chips`: in each round, workers train a copy on a chip of rows, and the copies merge.

This is local SGD, with each chip in proportion to its worker's speed. The copies' mean alone moves
no further than one of them does, so it would learn no sooner than one worker. Hence workers take
longer steps, and each round starts ahead of the mean, along the way that it last moved. A length
chosen by the loss would be too short, and lose most of the gain.
"""

import math
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.cpu.routines import shuffled
from brisknet.backends.cpu.team import allowed_threads
from brisknet.config.settings import AnySettings, MLPSettings, alone, batch_size_of
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Decoding
from brisknet.model.model import TrainingState
from brisknet.model.network import Arrays, Structure
from brisknet.parallel.on_dask.workers import Cluster, WorkerContext, result_of
from brisknet.parallel.sizes import JUDGING_ROWS, rounds_in_an_epoch
from brisknet.training import families
from brisknet.training.checkpoint import Checkpoint
from brisknet.training.descent import Descent
from brisknet.training.driver import Driver, Observer, StopReason
from brisknet.training.job import ProcessGroup, Trained, TrainingJob, seed_from
from brisknet.training.solvers import Solver

_REACH = 1.4
"""How far the higher rate and the lead go together, for each worker.

With it, an epoch teaches what it would in one process.
"""
_MOST_MOMENTUM = 0.7
"""It comes on top of the solver's own. At 0.9 many workers with short rounds swing to and fro."""
_UNFIT, _SETBACK = 2.0, 1.15
"""A copy is left out if its loss is `_UNFIT` times the best copy's.

A mean is a setback if its loss is `_SETBACK` times that, or times the last round's.
"""
_TIMING_SECONDS = 0.025
_OPENING = 1 / 8
"""The first round's share of a usual one. Only the best of its different starts is kept."""
_MEMORY_OF_SPEED = 0.6


def train(
    settings: AnySettings,
    job: TrainingJob,
    observer: Observer,
    checkpoint: Checkpoint,
    cluster: Cluster,
) -> tuple[Trained, StopReason]:
    """Train one network with the plan `chips`."""
    settings = alone(settings, random_state=(seed := seed_from(settings.random_state)))

    def other_start(number: int) -> Arrays:
        return families.first_weights(alone(settings, random_state=(seed + number) % 2**32), job)

    processes = _DaskGroup(cluster, other_start)
    return families.train(settings, replace(job, processes=processes), observer, checkpoint)


@dataclass(frozen=True)
class _DaskGroup(ProcessGroup):
    """The workers as a fit's process group, which trains by `_RoundsSolver`."""

    cluster: Cluster
    other_start: Callable[[int], Arrays]

    def solver(self, kind: type[Solver]) -> Callable[..., Solver]:
        assert issubclass(kind, Descent)
        return partial(_RoundsSolver, self, kind)


class _Chip(NamedTuple):
    """One worker's task in a round: the weights to start from, and the rows to learn."""

    parameters: Arrays
    state: TrainingState
    places: range
    """Its places in the epoch's shuffled order, which is fair however the file is sorted."""
    all_places: range
    """The places of the whole round."""
    rate_multiplier: float
    judging_samples: NDArray[np.int64]


class _Timing(NamedTuple):
    """How long a worker took over so many rows."""

    worker: str
    rows: int
    seconds: float


class TrainedCopy(NamedTuple):
    """A worker's copy of the network, after a round."""

    parameters: Arrays
    rows: int
    """How many rows it learnt from."""
    loss: float
    """Its loss on rows that are the same for all the copies."""


class _ChipResult(NamedTuple):
    """What a worker sends back after a round."""

    copy: TrainedCopy
    timing: _Timing
    steps: int
    training_loss: float


@dataclass
class _ChipJob:
    """What every worker holds for the whole fit."""

    kind: type[Descent]
    topology: Structure
    settings: MLPSettings
    decoding: Decoding
    data: Dataset
    learner: Descent | None = None
    """It lasts from round to round, with the solver's moments."""

    def new_learner(self, state: TrainingState, threads: int) -> Descent:
        threads = allowed_threads(self.settings.n_jobs or threads)
        backend = CpuBackend(self.topology, batch_size_of(self.settings, len(self.data)), threads)
        return self.kind(backend, self.settings, state, self.decoding)


class _RoundsSolver(Descent):
    """A solver whose epochs are rounds on the workers. Its own back end only scores networks."""

    def __init__(self, workers: _DaskGroup, kind: type[Descent], *given: Any) -> None:
        super().__init__(*given)
        self._cluster, self._other_start, self._kind = workers.cluster, workers.other_start, kind

    def train(self, data: Dataset, driver: Driver) -> None:
        topology = self._backend.topology
        self._worker_speeds, self._judges = _WorkerSpeeds(self._cluster), self._judging_rows(data)
        self._merger = Merger(topology.learnt(), self._settings.solver)
        job = _ChipJob(self._kind, topology, self._settings, self._decoding, data)
        with self._cluster.broadcast(job):
            super().train(data, driver)

    def moments(self) -> Arrays:
        """Give none: each worker has its own, which never travel."""
        return {}

    def _epoch(self, data: Dataset, driver: Driver) -> float:
        done, total = 0, 0.0
        while done < len(data):
            speeds = self._worker_speeds.current()
            is_opening = not self._state.steps and len(speeds) > 1
            rows = self._rows_for_round(len(data), len(data) - done, len(speeds))
            if is_opening:
                rows = max(min(rows, len(speeds)), int(rows * _OPENING))
            total += self._round(range(done, done + rows), speeds, is_opening)
            done += rows
            driver.advance(done / len(data), total)
        return total / len(data)

    def _rows_for_round(self, rows: int, left: int, workers: int) -> int:
        rounds = rounds_in_an_epoch(self._backend.multiply_adds, rows, workers)
        return -(-left // max(1, round(rounds * left / rows)))

    def _round(self, places: range, speeds: dict[str, float], is_opening: bool) -> float:
        """Hand out the chips, merge the copies that come back, and give the sum of their losses."""
        merged, futures, judges = self.parameters(), [], self._judges
        ahead = self._merger.start_from(merged)
        rate_multiplier = self._merger.rate_multiplier(len(speeds))
        for number, (worker, own) in enumerate(chips_of(places, speeds).items()):
            start = self._other_start(number) if is_opening and number else ahead
            chip = _Chip(start, replace(self._state), own, places, rate_multiplier, judges.samples)
            futures.append(self._cluster.assign(worker, _train_on_chip, chip))
        results: list[_ChipResult] = list(map(result_of, futures))
        for each in results:
            self._worker_speeds.record(each.timing)
        copies = [each.copy for each in results]
        if is_opening:  # networks from different starts have no mean that is any good
            self.restore(min(copies, key=lambda each: each.loss).parameters)
        else:
            self.restore(self._merger.merge(merged, copies, partial(_loss_on, self, judges)))
        self._state.steps += max(each.steps for each in results)
        return sum(each.training_loss for each in results)

    def _judging_rows(self, data: Dataset) -> Dataset:
        """Pick the rows on which all copies are compared."""
        random = np.random.default_rng(self._state.seed)
        places = random.choice(len(data), min(len(data), JUDGING_ROWS), replace=False)
        rows = data.select(data.samples[np.sort(places)])
        return rows if rows.total_weight() else data


def chips_of(places: range, speeds: dict[str, float]) -> dict[str, range]:
    """Divide a round's rows in proportion to the workers' speeds: the grid paper's equation 3."""
    ends = np.cumsum([0, *speeds.values()]) / sum(speeds.values()) * len(places)
    chips = (places[first:stop] for first, stop in pairwise(np.rint(ends).astype(int).tolist()))
    return {worker: chip for worker, chip in zip(speeds, chips) if chip}


class _WorkerSpeeds:
    """Tracks each worker's rows a second. A newcomer is timed before it gets a chip."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._timings: dict[str, Any] = {}
        self.speeds: dict[str, float] = {}

    def current(self) -> dict[str, float]:
        """Give the speeds of the workers at hand. It only waits for newcomers if there are none."""
        while True:
            present = self._cluster.workers()
            self.speeds = {name: each for name, each in self.speeds.items() if name in present}
            for name in present.keys() - self.speeds.keys() - self._timings.keys():
                self._timings[name] = self._cluster.assign(name, _time_a_chip)
            waits = not self.speeds
            for name in [name for name, each in self._timings.items() if waits or each.done()]:
                self.record(result_of(self._timings.pop(name)))
            if self.speeds:
                return dict(self.speeds)
            time.sleep(0.2)

    def record(self, timing: _Timing) -> None:
        speed = timing.rows / timing.seconds
        earlier = self.speeds.get(timing.worker, speed)
        self.speeds[timing.worker] = _MEMORY_OF_SPEED * earlier + (1 - _MEMORY_OF_SPEED) * speed


class Merger:
    """Makes the next round's network of the workers' copies: the paper's evolutionary step."""

    def __init__(self, learnt: Collection[str], solver: str) -> None:
        self._learnt, self._solver = learnt, solver
        self._lead: Arrays = {}
        self._merged_loss = math.inf

    def rate_multiplier(self, workers: int) -> float:
        """Give the workers' learning-rate multiplier. SGD gets none, since it might diverge."""
        return min(2.0, math.pow(workers, 0.75)) if self._solver == "adam" else 1.0

    def start_from(self, merged: Arrays) -> Arrays:
        """Give the next round's start, which leads the merged network along its last move."""
        return merged | {name: merged[name] + each for name, each in self._lead.items()}

    def merge(
        self, previous: Arrays, copies: list[TrainedCopy], loss_of: Callable[[Arrays], float]
    ) -> Arrays:
        """Average the good copies. If that is a setback, take the best network, with no lead."""
        best = min(copies, key=lambda each: each.loss)
        fit = [each for each in copies if each.loss <= _UNFIT * best.loss]
        mean, self._lead = _mean(fit or [best]), {}
        if (loss := loss_of(mean)) > _SETBACK * min(best.loss, self._merged_loss):
            self._merged_loss = min(loss, best.loss)
            return mean if loss <= best.loss else best.parameters
        self._merged_loss, momentum = loss, self._momentum(len(copies))
        self._lead = {name: momentum * (mean[name] - previous[name]) for name in self._learnt}
        return mean

    def _momentum(self, workers: int) -> float:
        wanted = 1 - self.rate_multiplier(workers) / (_REACH * workers)
        return min(_MOST_MOMENTUM, wanted) if workers > 1 else 0.0


def _mean(copies: list[TrainedCopy]) -> Arrays:
    rows = sum(each.rows for each in copies)
    mean = {name: np.zeros_like(each) for name, each in copies[0].parameters.items()}
    for each in copies:
        for name, values in each.parameters.items():
            mean[name] += values * (each.rows / rows)
    return mean


def _time_a_chip(context: WorkerContext[_ChipJob]) -> _Timing:
    """Time this worker on a throwaway network. The first batch compiles, and is not counted."""
    job, data = context.payload, context.payload.data
    learner = job.new_learner(TrainingState(0), context.threads)
    samples, rows = shuffled(data.samples, 0, 0), batch_size_of(job.settings, len(data))
    learner.train_on(data, samples[:rows], 0)
    while True:
        started = time.perf_counter()
        learner.train_on(data, samples[:rows], 0)
        if (seconds := time.perf_counter() - started) > _TIMING_SECONDS or rows == len(data):
            return _Timing(context.address, rows, seconds)
        rows = min(3 * rows, len(data))


def _train_on_chip(context: WorkerContext[_ChipJob], chip: _Chip) -> _ChipResult:
    """Train this worker's copy for one round."""
    job, data, state = context.payload, context.payload.data, chip.state
    samples = shuffled(data.samples, state.seed, state.epochs)[chip.places.start : chip.places.stop]
    with context.lock:  # it may also have been given a lost worker's chip
        learner = job.learner or job.new_learner(replace(state), context.threads)
        job.learner = learner
        learner.follow(state)
        learner.restore(chip.parameters)
        started, progress_per_sample = time.perf_counter(), len(chip.all_places) / len(samples)
        loss = learner.train_on(
            data, samples, chip.all_places.start, progress_per_sample, chip.rate_multiplier
        )
        timing = _Timing(context.address, len(samples), time.perf_counter() - started)
        judging_loss = _loss_on(learner, data.select(chip.judging_samples))
        copy = TrainedCopy(learner.parameters(), len(samples), judging_loss)
    steps = -(-len(samples) // batch_size_of(job.settings, len(data)))
    return _ChipResult(copy, timing, steps, loss)


def _loss_on(learner: Descent, rows: Dataset, parameters: Arrays | None = None) -> float:
    """Give the loss of these parameters or else the present ones, with infinity for NaN."""
    learner.restore(parameters or {})
    return float(np.nan_to_num(learner.evaluate(rows).loss, nan=np.inf))
