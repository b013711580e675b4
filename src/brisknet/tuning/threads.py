"""Dividing a training step among threads, by a model of what each computes, moves and waits for.

Times are in vector multiply-adds. The constants are from timings on two cores, so what the model
says of more is a prediction.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from brisknet.kernels.cpus import Cpu
from brisknet.model.graph import AllReduce
from brisknet.model.network import Structure
from brisknet.tuning.products import ONE_VECTOR, TRANSPOSING
from brisknet.tuning.schedules import (
    UPDATE_ROWS,
    KernelSchedule,
    LayerSplit,
    Tiling,
    slice_rows,
    useful_threads,
)

_CROSSING = 2.5
"""The time for a float to come from another core's cache."""
_LINKS = 16
"""With more threads than this, those that move floats slow each other."""
_BARRIER = 2000
"""The time of a barrier, for each doubling of the threads."""
_UPDATE, _ADDING = 20, 2
"""The times for a vector of weights."""
_FEWEST_ROWS = 3
"""A product with fewer is no quicker, as it waits for its loads."""
_GENEROUS = 16
"""Times a forward pass's work, it bounds the threads that are worth estimating."""
_THRIFT = 0.05
"""Twice the threads must be worth 2 to this power, or they are left to other work."""


class Load(NamedTuple):
    """What the busiest thread does in one step."""

    computed: float = 0
    moved: float = 0
    """The floats that it reads after another thread wrote them, or writes after another read."""
    barriers: float = 0

    def plus(self, other: "Load", times: float = 1) -> "Load":
        return Load(*(own + times * more for own, more in zip(self, other)))

    def time(self, partitions: int) -> float:
        moving = self.moved * _CROSSING * max(1, partitions / _LINKS)
        return self.computed + moving + self.barriers * _BARRIER * math.log2(partitions)


class Division(NamedTuple):
    """How threads divide one layer."""

    split: LayerSplit
    groups: int = 1


_BY_SAMPLES, _BY_ROWS = Division(LayerSplit.SAMPLES), Division(LayerSplit.UNITS)


def network_schedule(
    cpu: Cpu, base: Tiling, topology: Structure, batch: int, threads: int, same_bits: bool = False
) -> KernelSchedule:
    """Choose the threads, and how they divide each layer.

    With `same_bits` no sum is divided, and weights lie alike for any number of threads. So that
    number has no effect on the results, and may change between steps.
    """
    most = useful_threads(_GENEROUS * topology.multiply_adds() * (batch + UPDATE_ROWS))
    most = min(threads, most, batch if topology.image_floats() else most)
    plans = [_Planner(cpu, topology, batch, each, same_bits).best() for each in _counts(most)]
    best = min(plans, key=lambda each: each.load.time(each.partitions) * each.partitions**_THRIFT)
    layers = tuple(replace(base, split=split, groups=groups) for split, groups in best.divisions)
    rows = slice_rows(topology, 1 if same_bits else best.partitions)
    return KernelSchedule(best.partitions, layers, rows, whole_sums=same_bits)


def _counts(threads: int) -> list[int]:
    """List the counts of partitions to try: all threads, and fewer that have many divisors."""
    rounder = (factor << power for power in range(threads.bit_length()) for factor in (1, 3))
    return sorted({threads, *(count for count in rounder if count < threads)})


class _Plan(NamedTuple):
    partitions: int
    divisions: tuple[Division, ...]
    load: Load


class _Layer(NamedTuple):
    inputs: int
    units: int
    passes_back: bool


@dataclass
class _Planner:
    """Finds the quickest division of every layer among so many partitions."""

    cpu: Cpu
    topology: Structure
    batch: int
    partitions: int
    same_bits: bool

    def __post_init__(self) -> None:
        most = slice_rows(self.topology, 1 if self.same_bits else self.partitions)
        self._slices = -(-self.batch // most)
        self._rows = -(-self.batch // self._slices)

    def best(self) -> _Plan:
        """Go through the layers, keeping the best plan for each way that the last is grouped."""
        graph, shapes = self.topology.graph, self.topology.shapes()
        plans, previous = {1: _Plan(self.partitions, (), self._apart_from_layers())}, None
        for name, use in graph.products.items():
            if use.follows != previous or not use.is_plain:
                plans = {1: self._by_rows(plans, shapes[previous][-1] if previous else 0)}
            inputs, units = shapes[name]
            layer = _Layer(inputs, units, name != next(iter(graph.learnt()), None))
            longer: dict[int, list[_Plan]] = {}
            for below, (_, divisions, load) in plans.items():
                for each in self._divisions(layer, below) if use.is_plain else [_BY_SAMPLES]:
                    more = load.plus(self._load(layer, each, below)) if use.is_plain else load
                    plan = _Plan(self.partitions, (*divisions, each), more)
                    longer.setdefault(each.groups, []).append(plan)
            plans = {groups: min(own, key=self._time) for groups, own in longer.items()}
            previous = name
        return self._by_rows(plans, shapes[previous][-1] if previous else 0)

    def _time(self, plan: _Plan) -> float:
        return plan.load.time(self.partitions)

    def _by_rows(self, plans: dict[int, _Plan], units: int) -> _Plan:
        """Choose among plans, when what reads the last layer takes whole rows."""
        regrouping = Load(0, 2 * self._rows * units / self.partitions, 2)
        ended = (
            plan._replace(load=plan.load.plus(regrouping, self._slices * (groups > 1)))
            for groups, plan in plans.items()
        )
        return min(ended, key=self._time)

    def _divisions(self, layer: _Layer, below: int) -> Iterator[Division]:
        yield _BY_ROWS
        if self.same_bits or self.partitions == 1:
            return
        yield _BY_SAMPLES
        for groups in range(2, min(self.partitions, self._vectors(layer.units)) + 1):
            if self.partitions % groups == 0:
                yield Division(LayerSplit.UNITS, groups)
        if below == self.partitions:
            yield Division(LayerSplit.INPUTS)

    def _apart_from_layers(self) -> Load:
        """Estimate all but the plain layers. Threads divide it by samples."""
        graph, shapes = self.topology.graph, self.topology.shapes()
        plain = sum(math.prod(shapes[name]) for name, use in graph.products.items() if use.is_plain)
        work = 3 * (self.topology.multiply_adds() - plain) / self.cpu.family.lanes
        totals = sum(isinstance(node.primitive, AllReduce) for node in graph.nodes)
        each_slice = Load(math.ceil(self._rows / self.partitions) * work, 0, 1 + 2 * totals)
        reduction = self._reduction(self.topology.connections() - plain)
        return reduction.plus(each_slice, self._slices).plus(Load(barriers=1))

    def _reduction(self, weights: int) -> Load:
        """Estimate adding up the threads' gradients, updating, and reading the new weights."""
        computed = weights / self.cpu.family.lanes * (_ADDING + _UPDATE / self.partitions)
        return Load(computed, 3 * weights * _foreign(self.partitions))

    def _load(self, layer: _Layer, division: Division, below: int) -> Load:
        """Estimate a layer, above one whose units are in so many groups."""
        (inputs, units, passes_back), rows, count = layer, self._rows, self.partitions
        groups, parts = division.groups, count // division.groups
        own, lanes = self._vectors(units, groups), self.cpu.family.lanes
        back_rows, back_vectors = rows * below / count, self._vectors(inputs, below)
        back = _product(back_rows, units, back_vectors) + TRANSPOSING * units * back_vectors
        back *= passes_back
        if division.split is LayerSplit.INPUTS:
            share = lanes * back_vectors
            products = 2 * _product(rows, share, own) + back + _ADDING * rows * own
            each_slice = Load(products, 3 * rows * units * _foreign(count), 2)
            return Load(_UPDATE * share * own).plus(each_slice, self._slices)
        regrouped = _foreign(max(groups, below))
        moved = regrouped * (rows / parts * inputs + passes_back * back_rows * units)
        each_slice = Load(_product(rows / parts, inputs, own) + back, moved, 2 * (below > 1))
        if division.split is LayerSplit.SAMPLES:
            gradient = Load(_product(inputs, rows / count, own) + _ADDING * inputs * own)
            return self._reduction(inputs * own * lanes).plus(
                each_slice.plus(gradient), self._slices
            )
        moved = rows * (inputs / parts + own * lanes) * _foreign(parts)
        gradient = Load(_product(inputs / parts, rows, own), moved, self._slices > 1 and parts > 1)
        weights = inputs * own * lanes * _foreign(parts) * (1 + 1 / parts)
        weights += passes_back * units * back_vectors * lanes * regrouped
        once = Load(_UPDATE * inputs / parts * own, weights)
        return once.plus(each_slice.plus(gradient), self._slices)

    def _vectors(self, columns: int, groups: int = 1) -> int:
        return -(-columns // (self.cpu.family.lanes * groups))


def _product(rows: float, depth: float, vectors: int) -> float:
    return max(math.ceil(rows), _FEWEST_ROWS) * math.ceil(depth) * max(vectors, ONE_VECTOR)


def _foreign(parts: int) -> float:
    """Give the share of something in so many parts that other threads hold."""
    return 1 - 1 / parts
