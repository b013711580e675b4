"""A fit as the planner sees it: a network, and how many rows pass through it in what batches."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from brisknet.config.settings import (
    ON_DASK,
    ON_MPI,
    AnySettings,
    MLPSettings,
    alone,
    batch_size_of,
    objection,
)
from brisknet.data.features import Features
from brisknet.memory import most_bytes_held
from brisknet.model.network import Topology
from brisknet.parallel.sizes import (
    JUDGING_ROWS,
    MOST_SLAB_FLOATS,
    pairs_in,
    rounds_in_an_epoch,
    slab_units,
    start_count,
)
from brisknet.training.families import family_of
from brisknet.training.job import TrainingJob
from brisknet.tuning.defaults import UPDATE_ROWS
from brisknet.tuning.tactics import Strategy

_FLOAT = 4
_COPIES = 3
"""The weights and two moments."""
_STORED_GRADIENT = 0.5
"""What a gradient adds to an update's cost when it has to leave the registers."""
_FORWARD = 0.4
"""Of a training pass."""
_JUDGED = 2
"""In a round, one after another: a worker's network, and the mean."""
_UNEVENNESS = 0.1
"""Of a chip's time, from round to round. A round waits for the slowest."""
_INTO_FRESH_MEMORY = 1e9
"""Bytes a second."""
_FEWEST_UNITS = 24
"""A narrower layer takes as long, reading its inputs into vectors that it does not fill."""


@dataclass(frozen=True)
class Workload:
    settings: AnySettings
    topology: Topology
    rows: int
    batch: int
    epochs: int
    data_bytes: int
    networks: int = 1
    """Of a model that has several anyway."""

    @classmethod
    def of_net(cls, settings: MLPSettings, topology: Topology, rows: int) -> "Workload":
        batch = batch_size_of(settings, rows)
        return cls(settings, topology, rows, batch, settings.max_iter, 4 * rows * topology.inputs)

    @classmethod
    def of(cls, settings: AnySettings, job: TrainingJob) -> "Workload":
        size, data_bytes = family_of(settings).size(settings, job), _bytes_of(job.data.features)
        rows = len(job.data)
        return cls(
            settings, size.topology, rows, size.batch, size.epochs, data_bytes, size.networks
        )

    @property
    def plans(self) -> list[str]:
        return [each for each in (*ON_MPI, *ON_DASK) if not objection(self.settings, each)]

    @property
    def steps(self) -> int:
        return self.networks * self.epochs * -(-self.rows // self.batch)

    @property
    def samples(self) -> int:
        return self.networks * self.epochs * self.rows


def weights_of(settings: AnySettings, job: TrainingJob) -> int:
    """In all the model's members. A cascade's are those that it may grow to, or its pool's."""
    family = family_of(settings)
    size = family.size(settings, job)
    is_copied = settings.parallel == "ensemble" and not family.has_members
    return size.weights * (start_count(settings, 1) if is_copied else size.networks)


def _bytes_of(features: Features) -> int:
    return int(getattr(features, "nbytes", 4 * features.size))


class Throughput(NamedTuple):
    """One worker's seconds for a step: so many whatever its batch, and so many for each row."""

    step: float
    row: float

    @classmethod
    def of(cls, mcups: float, work: Workload) -> "Throughput":
        batch = work.batch * work.topology.multiply_adds() / mcups / 1e6
        row = batch / (work.batch + UPDATE_ROWS)
        return cls(UPDATE_ROWS * row, row)

    def seconds(self, work: Workload) -> float:
        return work.steps * self.step + work.samples * self.row

    def mcups(self, work: Workload) -> float:
        return work.samples * work.topology.multiply_adds() / self.seconds(work) / 1e6


class Interconnect(NamedTuple):
    latency: float
    """Seconds."""
    bandwidth: float
    """Bytes a second."""
    sharers: int = 0
    """So many workers could read data where it lies."""

    def sending(self, floats: float) -> float:
        return self.latency + _FLOAT * floats / self.bandwidth

    def adding_up(self, floats: float, ranks: int) -> float:
        """Halving and doubling: each float goes out once and comes back once."""
        volume = 2 * _FLOAT * floats * (ranks - 1) / ranks
        return self.latency * math.ceil(math.log2(ranks)) + volume / self.bandwidth


class Machine(NamedTuple):
    throughput: Throughput
    mpi: Interconnect
    dask: Interconnect


@dataclass(frozen=True)
class Cost:
    compute: float
    communication: float
    memory: float
    """Bytes, of each worker."""
    local: float
    """The seconds that one worker would take over the same work."""

    @property
    def seconds(self) -> float:
        return self.compute + self.communication

    @property
    def rate_ip(self) -> float:
        """Equation 1 of the grid paper. Below 1, the plan pays."""
        return self.seconds / self.local


def cost_of(plan: str, work: Workload, machine: Machine, workers: int) -> Cost | None:
    """None if there are more workers than the plan can use."""
    return _MODELS[plan](work, machine, workers)


def alone_cost(work: Workload, throughput: Throughput) -> Cost:
    memory = _FLOAT * _COPIES * work.topology.connections() + _held(work)
    return Cost(throughput.seconds(work), 0, memory, throughput.seconds(work))


def _replicas(work: Workload, machine: Machine, ranks: int) -> Cost:
    throughput, weights = machine.throughput, work.topology.connections()
    compute = work.steps * throughput.step * (1 + _STORED_GRADIENT) + _on_own_rows(
        work, throughput, ranks
    )
    memory = _FLOAT * (_COPIES + 1) * weights + _held(work) / ranks
    exchange = machine.mpi.adding_up(weights, ranks)
    return Cost(compute, work.steps * exchange, memory, throughput.seconds(work))


def _ring(work: Workload, machine: Machine, ranks: int) -> Cost:
    """A slab goes round forwards, as buckets, and but for the first layer's also backwards."""
    throughput, shapes, exchange = machine.throughput, work.topology.shapes(), 0.0
    slices = math.ceil(work.batch / ranks / Strategy.slice_rows)
    for number, layer in enumerate(work.topology.layers):
        (inputs, units), slabs = shapes[layer.weights], len(slab_units(*shapes[layer.weights]))
        hop = machine.mpi.sending(inputs * units / slabs / ranks)
        laps = slices * (3 if number else 2) * slabs if slabs > 1 else 2
        exchange += (ranks - 1) * (laps * hop + 2 * slabs * machine.mpi.latency)
    weights = work.topology.connections()
    compute = work.steps * throughput.step * (1 / ranks + _STORED_GRADIENT)
    floats = (_COPIES + 1) * weights / ranks + 2 * min(weights, MOST_SLAB_FLOATS)
    memory = _FLOAT * floats + _held(work) / ranks
    compute += _on_own_rows(work, throughput, ranks)
    return Cost(compute, work.steps * exchange, memory, throughput.seconds(work))


def _split(work: Workload, machine: Machine, ranks: int) -> Cost | None:
    topology, shapes, local = (
        work.topology,
        work.topology.shapes(),
        machine.throughput.seconds(work),
    )
    own, waste, exchange = topology.connections(), 0, 0.0
    for number, (first, second) in enumerate(pairs_in(topology)):
        if first.units < ranks:
            return None
        inputs = shapes[first.weights][0]
        units, each = math.ceil(first.units / ranks), inputs + 1 + second.units
        own -= (first.units - units) * each
        waste += (max(units, _FEWEST_UNITS) - units) * each
        for width in (second.units, inputs) if number else (second.units,):
            exchange += machine.mpi.adding_up(work.batch * width, ranks)
    memory = _FLOAT * _COPIES * own + _held(work)
    compute = local * min(1, (own + waste) / topology.connections())
    return Cost(compute, work.steps * exchange, memory, local)


def _trials(work: Workload, machine: Machine, workers: int) -> Cost:
    count = start_count(alone(work.settings, parallel="trials"), workers)
    return _apart(work, machine, workers, count)


def _ensemble(work: Workload, machine: Machine, workers: int) -> Cost:
    count = start_count(alone(work.settings, parallel="ensemble"), workers)
    count = work.networks if work.networks > 1 else count
    return _apart(replace(work, networks=1), machine, workers, count)


def _apart(work: Workload, machine: Machine, workers: int, count: int) -> Cost:
    one, returns = (
        alone_cost(work, machine.throughput),
        machine.dask.sending(work.topology.connections()),
    )
    exchange = _broadcast_seconds(work, machine, workers) + count * returns
    return Cost(
        math.ceil(count / workers) * one.compute,
        exchange,
        _with_all_data(work, one),
        count * one.compute,
    )


def _chips(work: Workload, machine: Machine, workers: int) -> Cost:
    """Every copy goes out from one place and comes back to it, where the merges are judged."""
    one, link, weights = (
        alone_cost(work, machine.throughput),
        machine.dask,
        work.topology.connections(),
    )
    rounds = work.epochs * rounds_in_an_epoch(work.topology.multiply_adds(), work.rows, workers) + 1
    judging = _JUDGED * min(work.rows, JUDGING_ROWS) * _FORWARD * machine.throughput.row
    exchange = _broadcast_seconds(work, machine, workers) + rounds * 2 * link.sending(
        workers * weights
    )
    training = one.compute / workers * (1 + _UNEVENNESS * math.sqrt(math.log(workers)))
    return Cost(training + rounds * judging, exchange, _with_all_data(work, one), one.compute)


def _held(work: Workload) -> int:
    """More stays on disk."""
    return min(work.data_bytes, most_bytes_held())


def _with_all_data(work: Workload, one: Cost) -> float:
    return one.memory - _held(work) + work.data_bytes


def _broadcast_seconds(work: Workload, machine: Machine, workers: int) -> float:
    """One copy for all; or else it is packed, and goes to the scheduler and from there to each."""
    copy = work.data_bytes / _INTO_FRESH_MEMORY
    if workers <= machine.dask.sharers:
        return copy
    return 3 * copy + machine.dask.sending((1 + workers) * work.data_bytes / _FLOAT)


def _on_own_rows(work: Workload, throughput: Throughput, ranks: int) -> float:
    """A step waits for the rank that the shuffle gave the most rows of its batch."""
    mean = work.batch / ranks
    spread = math.sqrt(mean * (1 - work.batch / work.rows) * math.log(ranks))
    return work.samples * throughput.row * max(1.0, mean + spread * 0.7) / work.batch


_MODELS: dict[str, Callable[[Workload, Machine, int], Cost | None]] = {
    "replicas": _replicas,
    "ring": _ring,
    "split": _split,
    "trials": _trials,
    "ensemble": _ensemble,
    "chips": _chips,
}
