"""The plan `chips`: in each round, workers train a copy on a chip of rows, and the copies merge."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from brisknet.config.settings import AnySettings, alone
from brisknet.data.dataset import Dataset
from brisknet.model.network import Arrays
from brisknet.parallel.grid.chip_work import (
    Chip,
    Homework,
    Result,
    Timing,
    loss_on,
    time_a_chip,
    train_on_chip,
)
from brisknet.parallel.grid.merging import Breeder
from brisknet.parallel.grid.sizes import JUDGING_ROWS, rounds_in_an_epoch
from brisknet.parallel.grid.workers import Cluster, result_of
from brisknet.training import families
from brisknet.training.checkpoint import Checkpoint
from brisknet.training.descent import Descent
from brisknet.training.driver import Driver, Observer, StopReason
from brisknet.training.peers import Peers
from brisknet.training.solver import Solver
from brisknet.training.trained import Trained, TrainingJob, seed_from

_OPENING = 1 / 8
"""Of a round. All but one of the different starts are thrown away after it."""
_MEMORY_OF_SPEED = 0.6


def train(
    settings: AnySettings,
    job: TrainingJob,
    observer: Observer,
    checkpoint: Checkpoint,
    cluster: Cluster,
) -> tuple[Trained, StopReason]:
    settings = alone(settings, random_state=(seed := seed_from(settings.random_state)))

    def other_start(number: int) -> Arrays:
        return families.first_weights(alone(settings, random_state=(seed + number) % 2**32), job)

    peers = _Workers(cluster, other_start)
    return families.train(settings, replace(job, peers=peers), observer, checkpoint)


@dataclass(frozen=True)
class _Workers(Peers):
    cluster: Cluster
    other_start: Callable[[int], Arrays]

    def solver(self, kind: type[Solver]) -> Callable[..., Solver]:
        assert issubclass(kind, Descent)
        return partial(Rounds, self, kind)


class _Crew:
    """The workers whose speed is known, in rows a second. A newcomer is timed first."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._timings: dict[str, Any] = {}
        self.speeds: dict[str, float] = {}

    def muster(self) -> dict[str, float]:
        """Only waits for newcomers if there is nobody else."""
        while True:
            present = self._cluster.workers()
            self.speeds = {name: each for name, each in self.speeds.items() if name in present}
            for name in present.keys() - self.speeds.keys() - self._timings.keys():
                self._timings[name] = self._cluster.assign(name, time_a_chip)
            waits = not self.speeds
            for name in [name for name, each in self._timings.items() if waits or each.done()]:
                self.note(result_of(self._timings.pop(name)))
            if self.speeds:
                return dict(self.speeds)
            time.sleep(0.2)

    def note(self, timing: Timing) -> None:
        speed = timing.rows / timing.seconds
        earlier = self.speeds.get(timing.worker, speed)
        self.speeds[timing.worker] = _MEMORY_OF_SPEED * earlier + (1 - _MEMORY_OF_SPEED) * speed


class Rounds(Descent):
    """To the driver it is plain descent. Its own back end only scores networks."""

    def __init__(self, workers: _Workers, kind: type[Descent], *given: Any) -> None:
        super().__init__(*given)
        self._cluster, self._other_start, self._kind = workers.cluster, workers.other_start, kind

    def train(self, data: Dataset, driver: Driver) -> None:
        topology = self._backend.topology
        self._crew, self._judges = _Crew(self._cluster), self._judging_rows(data)
        self._breeder = Breeder(topology.learnt(), self._settings.solver)
        homework = Homework(self._kind, topology, self._settings, self._decoding, data)
        with self._cluster.holding(homework):
            super().train(data, driver)

    def moments(self) -> Arrays:
        """Each worker has its own, which never travel."""
        return {}

    def _epoch(self, data: Dataset, driver: Driver) -> float:
        done, total = 0, 0.0
        while done < len(data):
            speeds = self._crew.muster()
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
        core, futures, judges = self.parameters(), [], self._judges
        ahead, boost = self._breeder.start_from(core), self._breeder.boost(len(speeds))
        for number, (worker, own) in enumerate(chips_of(places, speeds).items()):
            start = self._other_start(number) if is_opening and number else ahead
            chip = Chip(start, replace(self._state), own, places, boost, judges.samples)
            futures.append(self._cluster.assign(worker, train_on_chip, chip))
        results: list[Result] = list(map(result_of, futures))
        for each in results:
            self._crew.note(each.timing)
        brood = [each.offspring for each in results]
        if is_opening:  # networks from different starts have no mean that is any good
            self.restore(min(brood, key=lambda each: each.loss).parameters)
        else:
            self.restore(self._breeder.next_core(core, brood, partial(loss_on, self, judges)))
        self._state.steps += max(each.steps for each in results)
        return sum(each.training_loss for each in results)

    def _judging_rows(self, data: Dataset) -> Dataset:
        random = np.random.default_rng(self._state.seed)
        places = random.choice(len(data), min(len(data), JUDGING_ROWS), replace=False)
        rows = data.select(data.samples[np.sort(places)])
        return rows if rows.total_weight() else data


def chips_of(places: range, speeds: dict[str, float]) -> dict[str, range]:
    """Equation 3 of the grid paper: each in proportion to its worker's speed."""
    ends = np.cumsum([0, *speeds.values()]) / sum(speeds.values()) * len(places)
    chips = (places[first:stop] for first, stop in pairwise(np.rint(ends).astype(int).tolist()))
    return {worker: chip for worker, chip in zip(speeds, chips) if chip}
