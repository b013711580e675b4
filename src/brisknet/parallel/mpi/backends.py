"""The back ends of the plans `replicas` and `split`, which rewrite each step for one rank.

A rewritten step has collective operations among its usual ones, and runs on a CPU back end. The
third plan is in `ring`.
"""

from abc import abstractmethod
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.base import Backend, DataArrays
from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.cpu.layout import divide
from brisknet.data.dataset import FEATURES, OUTPUTS
from brisknet.data.features import Features
from brisknet.data.scratch import in_pieces
from brisknet.errors import BrisknetError
from brisknet.model.network import Arrays, Structure, Topology
from brisknet.model.step import (
    Activate,
    Backward,
    Batches,
    ClipGradients,
    Collective,
    ComputeLoss,
    Forward,
    Operation,
    Step,
    Update,
    gradient_of,
    parameter_of,
)
from brisknet.parallel.mpi.world import World
from brisknet.parallel.sizes import pairs_in

_FLOATS_AT_ONCE = 1 << 20


class RewritingBackend(Backend):
    """Runs each step on a local back end, as a plan has rewritten it for this rank.

    Every rank must make the same calls. Each sums its own part of the loss.
    """

    def __init__(self, topology: Structure, local: CpuBackend, world: World) -> None:
        super().__init__(topology)
        self._local, self._world = local, world
        self._steps: WeakKeyDictionary[Step, Step] = WeakKeyDictionary()

    def read(self, name: str) -> NDArray[np.float32]:
        return self._local.read(name)

    def write(self, name: str, values: NDArray[np.float32]) -> None:
        self._local.write(name, values)

    def run(self, step: Step, arrays: DataArrays, batches: Batches) -> float:
        return self._world.total(self._local.run(self._local_step(step), arrays, batches))

    def prepared(self, step: Step, arrays: DataArrays, batches: Batches) -> Callable[[], float]:
        take_step = self._local.prepared(self._local_step(step), arrays, batches)
        return lambda: self._world.total(take_step())

    @abstractmethod
    def _rewritten(self, step: Step) -> Step:
        """Give the step as this rank runs it, with the plan's collective operations."""

    def _local_step(self, step: Step) -> Step:
        if step not in self._steps:
            self._steps[step] = self._rewritten(step)
        return self._steps[step]

    def _gathered(self) -> Arrays:
        """Join the ranks' shards into whole parameters, and free the local back end first."""
        shards = self.parameters()
        self._local.clear()
        return {name: self.whole_of(name, shards.pop(name)) for name in list(shards)}


class ReplicasBackend(RewritingBackend):
    """Data parallelism: each rank has the network and its own rows, and gradients are summed.

    Batches are those of a single process. A rank takes whichever of their rows are its own.
    """

    def own_rows(self, features: Features) -> range:
        return self._world.own(len(features))

    def run(self, step: Step, arrays: DataArrays, batches: Batches) -> float:
        batches = self._own_part(batches, arrays)
        if (outputs := arrays.get(OUTPUTS)) is None:
            return super().run(step, arrays, batches)
        own = outputs[batches.is_own]
        loss = super().run(step, {**arrays, OUTPUTS: own}, batches)
        outputs.fill(0)
        outputs[batches.is_own] = own
        self._world.all_reduce(outputs)
        return loss

    def prepared(self, step: Step, arrays: DataArrays, batches: Batches) -> Callable[[], float]:
        return super().prepared(step, arrays, self._own_part(batches, arrays))

    def _own_part(self, batches: Batches, arrays: DataArrays) -> Batches:
        if batches.owned is not None:
            return batches
        return replace(batches, owned=self.own_rows(arrays[FEATURES]))

    def _rewritten(self, step: Step) -> Step:
        return self._summing_gradients(step, but=())

    def _summing_gradients(self, step: Step, but: Container[str]) -> Step:
        """Put an all-reduce of the gradients before the updates, except for those in `but`."""
        world, last = self._world, (ClipGradients, Update)
        names = step.differentiated + [
            it.parameter for it in step.operations if isinstance(it, Update)
        ]
        gradients = tuple(gradient_of(name) for name in dict.fromkeys(names) if name not in but)
        operations = [each for each in step.operations if not isinstance(each, last)]
        operations += [Collective(gradients, world.all_reduce, "last")] if gradients else []
        updates = [
            replace(each, loss_factor=1 / world.size)
            if isinstance(each, Update) and each.parameter not in but
            else each
            for each in step.operations
            if isinstance(each, ClipGradients | Update)
        ]
        return replace(step, operations=(*operations, *updates), all_reduce=world.all_reduce)


class SplitBackend(RewritingBackend):
    """Tensor parallelism: each rank has all the rows, and a share of the hidden units.

    Layers go in pairs. The first's units are divided, and so are the second's inputs. So only the
    second's pre-activations have to be summed over the ranks, and on the way back the gradients
    below the first. An output layer that has no partner is on every rank.
    """

    def __init__(self, topology: Topology, local: CpuBackend, world: World) -> None:
        super().__init__(topology, local, world)
        self._axes: dict[str, int] = {}
        """The axis along which each divided parameter is cut."""
        self._units: dict[str, range] = {}
        """This rank's units of each divided layer."""
        for first, second in pairs_in(topology):
            self._axes |= {first.weights: 1, first.bias: 0, second.weights: 0}
            self._units[first.name] = world.own(first.units)

    def share_of(self, name: str, whole: NDArray[np.float32]) -> NDArray[np.float32]:
        if (parameter := parameter_of(name, self._shapes)) not in self._axes:
            return whole
        return self._parts(whole, parameter)[self._world.rank]

    def whole_of(self, name: str, share: NDArray[np.float32]) -> NDArray[np.float32]:
        if (parameter := parameter_of(name, self._shapes)) not in self._axes:
            return share
        whole = np.empty(self._shapes[parameter], np.float32)
        for rank, part in enumerate(self._parts(whole, parameter)):
            for rows in in_pieces(len(part), _FLOATS_AT_ONCE * len(part) // part.size + 1):
                part[rows] = self._world.broadcast(share[rows], rank)
        return whole

    def last_parameters(self) -> Arrays:
        return self._gathered()

    def _parts(self, whole: NDArray[np.float32], parameter: str) -> list[NDArray[np.float32]]:
        axis = self._axes[parameter]
        cuts = [each.start for each in divide(whole.shape[axis], self._world.size)]
        return np.split(whole, cuts[1:], axis)

    def _rewritten(self, step: Step) -> Step:
        widths = dict(step.widths)
        widths |= {name: len(units) for name, units in self._units.items()}
        widths |= {
            it.output: widths[it.values] for it in step.operations if isinstance(it, Backward)
        }
        operations = (new for each in step.operations for new in self._local_form(each))
        return replace(step, operations=tuple(operations), widths=widths)

    def _local_form(self, each: Operation) -> Iterator[Operation]:
        """Yield what this rank does in place of one operation of the whole network."""
        world = self._world
        match each:
            case Forward() if each.output in self._units:
                yield _with_dropout_offset(each, self._units[each.output])
            case Forward() if each.input in self._units:
                yield Forward(each.input, each.weights, None, each.output)
                yield Collective((each.output,), world.all_reduce)
                yield Activate(each)
            case Backward() if each.values in self._units:
                yield _with_dropout_offset(each, self._units[each.values])
            case Backward() if each.weights in self._axes:  # the derivative is a mere factor
                yield from (each, Collective((each.output,), world.all_reduce))
            case ComputeLoss():
                yield replace(each, loss_factor=each.loss_factor / world.size)
            case Update() if each.parameter not in self._axes:
                yield replace(each, loss_factor=1 / world.size)
            case _:
                yield each


def local_topology(topology: Topology, world: World) -> Topology:
    """Give the narrower network that this rank holds in the plan `split`."""
    divided = [first for first, _ in pairs_in(topology)]
    if (fewest := min(each.units for each in divided)) < world.size:
        raise BrisknetError(f"a layer of {fewest} units cannot be split among {world.size} ranks")
    layers = (
        replace(each, units=len(world.own(each.units))) if each in divided else each
        for each in topology.layers
    )
    return replace(topology, layers=tuple(layers))


def _with_dropout_offset(operation: Forward | Backward, units: range) -> Any:
    """Make dropout draw for these units what it would in the whole layer."""
    dropout = operation.dropout and replace(operation.dropout, first_unit=units.start)
    return replace(operation, dropout=dropout)
