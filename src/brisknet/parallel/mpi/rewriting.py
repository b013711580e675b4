"""What the three plans have in common: a back end that runs rewritten steps on a local one."""

from abc import abstractmethod
from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.base import Backend, DataArrays
from brisknet.backends.cpu.backend import CpuBackend
from brisknet.model.batches import Batches
from brisknet.model.network import Arrays, Topology
from brisknet.model.step import Step
from brisknet.parallel.mpi.world import World


class Rewriting(Backend):
    """Every rank must make the same calls. Each tallies its part of the loss."""

    def __init__(self, topology: Topology, local: CpuBackend, world: World) -> None:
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
    def _rewritten(self, step: Step) -> Step: ...

    def _local_step(self, step: Step) -> Step:
        if step not in self._steps:
            self._steps[step] = self._rewritten(step)
        return self._steps[step]

    def _gathered(self) -> Arrays:
        shares = self.parameters()
        self._local.clear()
        return {name: self.whole_of(name, shares.pop(name)) for name in list(shares)}
