"""The CPU back end itself: it plans each step once, then only fills in batch records."""

from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.base import Backend, DataArrays
from brisknet.backends.cpu.memory import Memory
from brisknet.backends.cpu.parameters import ParameterLayout
from brisknet.backends.cpu.plan import Plan
from brisknet.backends.cpu.team import Job
from brisknet.backends.demands import pixel_type, require
from brisknet.data.dataset import FEATURES, OUTPUTS
from brisknet.data.features import Features
from brisknet.data.sparse import SparseRows
from brisknet.kernels.cpus import Cpu, Tile, host
from brisknet.model.batches import Batches
from brisknet.model.network import Topology
from brisknet.model.step import Step
from brisknet.tuning.choice import strategy_for
from brisknet.tuning.defaults import prediction_rows, useful_threads
from brisknet.tuning.tactics import Strategy, Tactics

_PLAIN_TACTICS = Tactics(Tile(1, 1))


class CpuBackend(Backend):
    """`batch` is the size that training will use, if any; parameters are laid out to suit it."""

    def __init__(
        self,
        topology: Topology,
        batch: int | None = None,
        threads: int = 1,
        cpu: Cpu | None = None,
        strategy: Strategy | None = None,
    ) -> None:
        super().__init__(topology)
        self._cpu, self._threads = cpu or host(), threads
        self.strategy = strategy or strategy_for(self._cpu, topology, batch, threads)
        self._memory = Memory(self._cpu, self._lay_out())
        self._plans: WeakKeyDictionary[Step, Plan] = WeakKeyDictionary()
        self._prediction_plan = Plan(self._memory, self._prediction)
        self._outputs, self._prediction_rows = topology.output.units, prediction_rows(topology)
        self._pruned = {each.weights for each in topology.weighted if each.pruned and not batch}

    def read(self, name: str) -> NDArray[np.float32]:
        return self._memory.state(name).read()

    def write(self, name: str, values: NDArray[np.float32]) -> None:
        self._memory.state(name).write(values)
        if name in self._pruned:  # plans hold their own copy of such weights
            self._memory.pruned[name] = np.asarray(values, np.float32)
            self._prediction_plan = Plan(self._memory, self._prediction)
            self._plans.clear()

    def flat(self, name: str) -> NDArray[np.float32]:
        """What a `Collective` would be handed."""
        return self._memory.state(name).floats

    def declare(self, name: str, shape: tuple[int, ...], like: str | None = None) -> None:
        """A parameter beyond the topology's, to be multiplied as `like` would be."""
        layouts = self._memory.layouts
        tactics = layouts[like].tactics if like else _PLAIN_TACTICS
        layouts[name] = ParameterLayout.of(shape, self._cpu.family.lanes, tactics)

    def clear(self) -> None:
        """Give back the memory. Every parameter is then zero."""
        self._memory = Memory(self._cpu, self._memory.layouts)
        self._prediction_plan = Plan(self._memory, self._prediction)
        self._plans.clear()

    def predict(self, features: Features, outputs: NDArray[np.float32]) -> bool:
        """Keeps the job for each count of rows, which leaves a repeated call little to do."""
        if isinstance(features, SparseRows):
            return super().predict(features, outputs)
        plan, rows = self._prediction_plan, len(features)
        kind = pixel_type(features) if self.topology.stages else np.float32
        require(features, kind, (rows, self.topology.inputs))
        require(outputs, np.float32, (rows, self._outputs))
        if rows not in plan.jobs:
            shares, slice_rows = self._division(plan, rows)
            batches = Batches(np.arange(rows, dtype=np.int64), rows)
            job = Job(plan.records(batches, shares, slice_rows), shares)
            plan.jobs[rows] = job, batches
        self._memory.point_at(FEATURES, features)
        self._memory.point_at(OUTPUTS, outputs)
        return self._memory.tally_of(plan.jobs[rows][0]) == 0

    def prepared(self, step: Step, arrays: DataArrays, batches: Batches) -> Callable[[], float]:
        plan = Plan(self._memory, step)  # its own, so that no other call can drop its programs
        return partial(self._replay, plan, arrays, batches, self._jobs(plan, arrays, batches))

    def run(self, step: Step, arrays: DataArrays, batches: Batches) -> float:
        if step not in self._plans:
            self._plans[step] = Plan(self._memory, step)
        plan = self._plans[step]
        return self._replay(plan, arrays, batches, self._jobs(plan, arrays, batches))

    def _jobs(self, plan: Plan, arrays: DataArrays, batches: Batches) -> list[Job]:
        plan.demands.check(arrays, batches)
        shares, slice_rows = self._division(plan, min(batches.size, len(batches.samples)))
        records = plan.records(batches, shares, slice_rows)
        work = self.multiply_adds * min(batches.size, slice_rows)
        stride = max(1, int(self.work_between_pauses / work))
        firsts = range(0, len(records), stride)
        return [Job(records[first : first + stride], shares) for first in firsts]

    def _replay(self, plan: Plan, arrays: DataArrays, batches: Batches, jobs: list[Job]) -> float:
        """The jobs point into the plan and the batches, which must outlive them."""
        for name in plan.demands.arrays:
            self._memory.point_at(name, arrays[name])
        tally = 0.0
        for job in jobs:
            tally += self._memory.tally_of(job)
            plan.host.raise_failure()
        if plan.learns:
            Backend.updates_made += self.multiply_adds * len(batches.samples)
        return tally

    def _division(self, plan: Plan, rows: int) -> tuple[int, int]:
        """How many threads share the step, and how many rows they take at a time."""
        if plan.learns or plan.waits:
            return self.strategy.shares, self.strategy.slice_rows
        shares = min(self._threads, useful_threads(self.multiply_adds * rows // 4))
        shares = shares if self.topology.convolutions else min(shares, rows)
        return shares, shares * self._prediction_rows

    def _lay_out(self) -> dict[str, ParameterLayout]:
        tactics = dict.fromkeys(self._shapes, _PLAIN_TACTICS)
        for layer, own in zip(self.topology.layers, self.strategy.layers, strict=True):
            tactics[layer.weights] = tactics[layer.bias] = own
        convolutions = zip(self.topology.convolutions, self.strategy.convolutions, strict=True)
        tactics |= {layer.weights: own for layer, own in convolutions}
        lanes = self._cpu.family.lanes
        return {
            name: ParameterLayout.of(self._shapes[name], lanes, tactics[name]) for name in tactics
        }
