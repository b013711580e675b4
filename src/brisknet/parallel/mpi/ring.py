"""The plan `ring`: each rank has its own rows, and a share of the weights and solver state.

A layer is cut into *slabs* of units, so that a rank never holds more than one of them whole. The
floats of a slab, as the kernels lay them out, are cut into a *block* for each rank. A rank's share
of a parameter is its block of every slab, end to end. Blocks go round the ring when their slab is
needed, and its gradients go round the other way.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.cpu.layout import divide
from brisknet.model.formulas import UNCHANGED_GRAD
from brisknet.model.network import Arrays, Topology
from brisknet.model.step import (
    Backward,
    Collective,
    Columns,
    Forward,
    Gradient,
    Operation,
    Slices,
    Step,
    gradient_of,
    parameter_of,
)
from brisknet.parallel.mpi.backends import ReplicasBackend
from brisknet.parallel.mpi.world import World
from brisknet.parallel.sizes import slab_units


@dataclass(frozen=True)
class _Slab:
    """Some units of one parameter, which a rank assembles when it needs them."""

    world: World
    units: range
    room: str
    """The parameter that holds it while it is in use. Slabs of one shape take turns in it."""
    floats: int
    first: int
    """Where this rank's block of it starts, in the rank's share."""

    @property
    def place(self) -> slice:
        return slice(self.first, self.first + len(self.world.own(self.floats)))

    def assemble(self, room: NDArray[np.float32], share: NDArray[np.float32]) -> None:
        """Fill the room with the whole slab: each block goes from its owner all the way round."""
        own, *others = self._blocks(room, -1)
        own[:] = share[self.place]
        for outgoing, incoming in zip([own, *others], others):
            self.world.send_and_receive(outgoing, incoming, +1)

    def collect(self, room: NDArray[np.float32], share: NDArray[np.float32]) -> None:
        """Sum the slab's gradient into the shares.

        Each block's bucket goes round the other way, takes in every rank's gradient, and ends at
        its owner.
        """
        own, *others = self._blocks(room, +1)
        for outgoing, gradient in zip(others, [*others[1:], own]):
            self.world.send_and_receive(outgoing, bucket := np.empty_like(gradient), -1)
            gradient += bucket
        share[self.place] += own

    def own_block(self, room: NDArray[np.float32]) -> NDArray[np.float32]:
        return self._blocks(room, +1)[0]

    def _blocks(self, room: NDArray[np.float32], direction: int) -> list[NDArray[np.float32]]:
        """List the room's blocks: this rank's, and then on round the ring."""
        rank, size = self.world.rank, self.world.size
        parts = [room[each.start : each.stop] for each in divide(self.floats, size)]
        return [parts[(rank + direction * hop) % size] for hop in range(size)]


class RingBackend(ReplicasBackend):
    """Data parallelism with the weights sharded over the ranks, so that there is one copy in all.

    Parameters that are not learnt are on every rank. Those that are, if named, stay in one slab:
    they are a cascade's pool, whose rows lie in kept buffers that have no views.
    """

    def __init__(
        self, topology: Topology, local: CpuBackend, world: World, learnt: Collection[str] | None
    ) -> None:
        super().__init__(topology, local, world)
        self._slabs: dict[str, list[_Slab]] = {}
        for layer, tiling in zip(topology.layers, local.schedule.layers):
            cuts = [range(layer.units)] if learnt else slab_units(*self._shapes[layer.weights])
            for name in (layer.weights, layer.bias):
                if learnt is None or name in learnt:
                    self._slabs[name] = self._cut(name, cuts, str(tiling))
        self._slabs_per_room = Counter(slab.room for each in self._slabs.values() for slab in each)

    def share_of(self, name: str, whole: NDArray[np.float32]) -> NDArray[np.float32]:
        if not (slabs := self._slabs.get(parameter_of(name, self._shapes))):
            return whole
        share = np.zeros(_length(slabs), np.float32)
        for slab in slabs:
            self._local.write(slab.room, whole[..., slab.units.start : slab.units.stop])
            share[slab.place] = slab.own_block(self._local.flat(slab.room))
        return share

    def whole_of(self, name: str, share: NDArray[np.float32]) -> NDArray[np.float32]:
        if not (slabs := self._slabs.get(parameter := parameter_of(name, self._shapes))):
            return share
        whole = np.empty(self._shapes[parameter], np.float32)
        for slab in slabs:
            slab.assemble(self._local.flat(slab.room), share)
            whole[..., slab.units.start : slab.units.stop] = self._local.read(slab.room)
        return whole

    def last_parameters(self) -> Arrays:
        return self._gathered()

    def _cut(self, name: str, cuts: list[range], tiling: str) -> list[_Slab]:
        """Cut a parameter into slabs. In the local back end, it becomes this rank's share."""
        slabs: list[_Slab] = []
        for units in cuts:
            shape = (*self._shapes[name][:-1], len(units))
            self._local.declare(room := f"room for {shape} by {tiling}", shape, like=name)
            first = slabs[-1].place.stop if slabs else 0
            slabs.append(_Slab(self._world, units, room, len(self._local.flat(room)), first))
        self._local.declare(name, (_length(slabs),))
        return slabs

    def _rewritten(self, step: Step) -> Step:
        step = self._summing_gradients(step, but=self._slabs)
        views = _Views(dict(step.widths))
        operations = [new for each in step.operations for new in self._by_slabs(each, views)]
        return replace(step, operations=tuple(operations), widths=views.widths, columns=views)

    def _by_slabs(self, each: Operation, views: "_Views") -> Iterator[Operation]:
        match each:
            case Forward() if each.weights in self._slabs:
                yield from self._forward(each, views)
            case Backward() if each.weights in self._slabs:
                yield from self._backward(each, views)
            case Gradient() if each.parameter in self._slabs:
                yield from self._gradient(each, views)
            case _:
                yield each

    def _forward(self, layer: Forward, views: "_Views") -> Iterator[Operation]:
        for number, slab in enumerate(self._slabs[layer.weights]):
            yield self._arrival(slab, layer.weights)
            part = replace(layer, weights=slab.room, output=views.of(layer.output, slab.units))
            if layer.bias:
                yield self._arrival(bias := self._slabs[layer.bias][number], layer.bias)
                part = replace(part, bias=bias.room)
            dropout = layer.dropout and replace(layer.dropout, first_unit=slab.units.start)
            yield replace(part, dropout=dropout)

    def _backward(self, layer: Backward, views: "_Views") -> Iterator[Operation]:
        """Sum the gradients over the slabs, and only then take them through the activation."""
        slabs = self._slabs[layer.weights][::-1]
        for slab in slabs:
            if self._is_crowded(slab):
                yield self._arrival(slab, layer.weights)
            error, adds = views.of(layer.grad, slab.units), slab is not slabs[0]
            part = replace(layer, grad=error, weights=slab.room, adds=adds)
            yield (
                part
                if slab is slabs[-1]
                else replace(part, derivative=UNCHANGED_GRAD, dropout=None)
            )

    def _gradient(self, gradient: Gradient, views: "_Views") -> Iterator[Operation]:
        share = gradient_of(gradient.parameter)
        yield Collective((share,), lambda floats: floats.fill(0), "first")
        for slab in self._slabs[gradient.parameter]:
            yield replace(gradient, grad=views.of(gradient.grad, slab.units), parameter=slab.room)
            when: Slices = "each" if self._is_crowded(slab) else "last"
            yield Collective((gradient_of(slab.room), share), slab.collect, when)

    def _arrival(self, slab: _Slab, parameter: str) -> Collective:
        """Make the operation that assembles a slab."""
        when: Slices = "each" if self._is_crowded(slab) else "first"
        return Collective((slab.room, parameter), slab.assemble, when)

    def _is_crowded(self, slab: _Slab) -> bool:
        """Tell whether a slab shares its room. If not, it stays for the whole batch."""
        return self._slabs_per_room[slab.room] > 1


class _Views(dict[str, Columns]):
    """Names for the columns of a step's buffers that belong to one slab."""

    def __init__(self, widths: dict[str, int]) -> None:
        self.widths = widths

    def of(self, buffer: str, columns: range) -> str:
        if len(columns) == self.widths[buffer]:
            return buffer
        name = f"{buffer} from {columns.start}"
        self[name], self.widths[name] = Columns(buffer, columns.start), len(columns)
        return name


def _length(slabs: list[_Slab]) -> int:
    return max(1, slabs[-1].place.stop)
