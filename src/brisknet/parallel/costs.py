"""The planner's cost model: each plan's time and memory, from a fit's size and a few speeds.

docs/scaling-out.md describes the plans and explains the model.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from brisknet.config.choices import ON_DASK, ON_MPI
from brisknet.config.settings import AnySettings, MLPSettings, alone, batch_size_of, objection
from brisknet.data.features import Features
from brisknet.memory import most_bytes_held
from brisknet.model.network import Structure, Topology, layered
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
from brisknet.tuning.schedules import UPDATE_ROWS, KernelSchedule

_FLOAT = 4
_COPIES = 3
"""The floats kept for each weight: itself, and the optimiser's two moments."""
_STORED_GRADIENT = 0.5
"""What a gradient adds to an update's cost when it has to leave the registers."""
_FORWARD = 0.4
"""The forward pass's share of a training pass."""
_JUDGED = 2
"""The networks scored one after another in a round: a worker's, and the mean."""
_UNEVENNESS = 0.1
"""How much a worker's time varies in the rounds of `chips`. A round waits for the slowest."""
_INTO_FRESH_MEMORY = 1e9
"""The bytes a second of a copy into fresh memory."""
_FEWEST_UNITS = 24
"""A narrower layer takes as long, reading its inputs into vectors that it does not fill."""


@dataclass(frozen=True)
class Workload:
    """A fit as the planner sees it: a network, and how many rows pass through in what batches."""

    settings: AnySettings
    topology: Structure
    rows: int
    batch: int
    epochs: int
    data_bytes: int
    networks: int = 1
    """The members of a model that has several whatever the plan."""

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
        """The plans that can train this model."""
        return [each for each in (*ON_MPI, *ON_DASK) if not objection(self.settings, each)]

    @property
    def steps(self) -> int:
        return self.networks * self.epochs * -(-self.rows // self.batch)

    @property
    def samples(self) -> int:
        return self.networks * self.epochs * self.rows


def weights_of(settings: AnySettings, job: TrainingJob) -> int:
    """Count the most weights that a fit may hold, in all the model's members."""
    family = family_of(settings)
    size = family.size(settings, job)
    is_copied = settings.parallel == "ensemble" and not family.has_members
    return size.weights * (start_count(settings, 1) if is_copied else size.networks)


def _bytes_of(features: Features) -> int:
    """Give the size of the features, whether they are an array or are made as they are read."""
    return int(getattr(features, "nbytes", 4 * features.size))


class Throughput(NamedTuple):
    """One worker's speed, as the seconds for each step whatever its batch, and for each row."""

    step: float
    row: float

    @classmethod
    def of(cls, mcups: float, work: Workload) -> "Throughput":
        """Derive it from a figure in millions of connection updates a second."""
        batch = work.batch * work.topology.multiply_adds() / mcups / 1e6
        row = batch / (work.batch + UPDATE_ROWS)
        return cls(UPDATE_ROWS * row, row)

    def seconds(self, work: Workload) -> float:
        return work.steps * self.step + work.samples * self.row

    def mcups(self, work: Workload) -> float:
        return work.samples * work.topology.multiply_adds() / self.seconds(work) / 1e6


class Interconnect(NamedTuple):
    """The latency and bandwidth between processes."""

    latency: float
    """The seconds that an empty message takes."""
    bandwidth: float
    """Bytes a second."""
    sharers: int = 0
    """How many workers share this machine's memory, and so need no copy of the data sent."""

    def sending(self, floats: float) -> float:
        """Give the seconds that one message takes."""
        return self.latency + _FLOAT * floats / self.bandwidth

    def adding_up(self, floats: float, ranks: int) -> float:
        """Give the seconds of an all-reduce, in which each float goes out and comes back once."""
        volume = 2 * _FLOAT * floats * (ranks - 1) / ranks
        return self.latency * math.ceil(math.log2(ranks)) + volume / self.bandwidth


class Machine(NamedTuple):
    """The speeds of a cluster: one worker's, and those of its links for MPI and for Dask."""

    throughput: Throughput
    mpi: Interconnect
    dask: Interconnect


@dataclass(frozen=True)
class Cost:
    """What a plan is predicted to take, in seconds and memory."""

    compute: float
    communication: float
    memory: float
    """The bytes that each worker needs."""
    local: float
    """The seconds that one worker would take over the same work."""

    @property
    def seconds(self) -> float:
        return self.compute + self.communication

    @property
    def rate_ip(self) -> float:
        """The plan's time divided by one worker's (the grid paper's equation 1): under 1 pays."""
        return self.seconds / self.local


def cost_of(plan: str, work: Workload, machine: Machine, workers: int) -> Cost | None:
    """Predict a plan's cost. It is None if there are more workers than the plan can use."""
    return _MODELS[plan](work, machine, workers)


def alone_cost(work: Workload, throughput: Throughput) -> Cost:
    """Predict the cost in one process."""
    memory = _FLOAT * _COPIES * work.topology.connections() + _held(work)
    return Cost(throughput.seconds(work), 0, memory, throughput.seconds(work))


def _replicas(work: Workload, machine: Machine, ranks: int) -> Cost:
    """Cost `replicas`: ranks divide the rows, and all-reduce the gradients at every step."""
    throughput, weights = machine.throughput, work.topology.connections()
    compute = work.steps * throughput.step * (1 + _STORED_GRADIENT) + _on_own_rows(
        work, throughput, ranks
    )
    memory = _FLOAT * (_COPIES + 1) * weights + _held(work) / ranks
    exchange = machine.mpi.adding_up(weights, ranks)
    return Cost(compute, work.steps * exchange, memory, throughput.seconds(work))


def _ring(work: Workload, machine: Machine, ranks: int) -> Cost:
    """Cost `ring`: ranks divide the rows and the weights, which travel round the ring in slabs.

    A slab makes one lap for the forward pass and one to sum its gradient. Above the first layer it
    makes a third, for the backward pass.
    """
    throughput, shapes, exchange = machine.throughput, work.topology.shapes(), 0.0
    slices = math.ceil(work.batch / ranks / KernelSchedule.slice_rows)
    for number, layer in enumerate(layered(work.topology).layers):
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
    """Cost `split`: ranks divide the hidden units, and all-reduce in each pair of layers."""
    topology, shapes, local = (
        work.topology,
        work.topology.shapes(),
        machine.throughput.seconds(work),
    )
    own, waste, exchange = topology.connections(), 0, 0.0
    for number, (first, second) in enumerate(pairs_in(layered(topology))):
        if first.units < ranks:
            return None
        inputs = shapes[first.weights][0]
        units, per_unit = math.ceil(first.units / ranks), inputs + 1 + second.units
        own -= (first.units - units) * per_unit
        waste += (max(units, _FEWEST_UNITS) - units) * per_unit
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
    """Cost so many networks that train apart, one to a worker at a time."""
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
    """Cost `chips`: every copy goes out from one place and comes back there to be merged."""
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
    """Give the bytes of data that are held in memory. More stays on disk."""
    return min(work.data_bytes, most_bytes_held())


def _with_all_data(work: Workload, one: Cost) -> float:
    """Give the memory of a Dask worker, which holds the whole of the data."""
    return one.memory - _held(work) + work.data_bytes


def _broadcast_seconds(work: Workload, machine: Machine, workers: int) -> float:
    """Give the time for the data to reach Dask's workers.

    Those that share memory need one copy in all. Otherwise it is packed, and goes to the scheduler
    and from there to each.
    """
    copy = work.data_bytes / _INTO_FRESH_MEMORY
    if workers <= machine.dask.sharers:
        return copy
    return 3 * copy + machine.dask.sending((1 + workers) * work.data_bytes / _FLOAT)


def _on_own_rows(work: Workload, throughput: Throughput, ranks: int) -> float:
    """Give the time spent on rows. A step waits for the rank that has the most of its batch."""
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
