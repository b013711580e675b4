"""The CPU back end itself: it plans each step once, then only fills in batch records."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.base import Backend, DataArrays, pixel_type, require
from brisknet.backends.cpu.layout import ParameterLayout
from brisknet.backends.cpu.memory import CpuMemory
from brisknet.backends.cpu.plan import Plan
from brisknet.backends.cpu.team import NativeJob
from brisknet.data.dataset import FEATURES, OUTPUTS
from brisknet.data.features import Features
from brisknet.data.sparse import SparseRows
from brisknet.kernels.cpus import Cpu, Tile, host
from brisknet.model.embedding import Curves, parameter
from brisknet.model.graph import Embed
from brisknet.model.network import Structure
from brisknet.model.step import Batches, Step
from brisknet.tuning.choice import schedule_for, schedule_with_same_bits
from brisknet.tuning.schedules import KernelSchedule, Tiling, prediction_rows, useful_threads

_PLAIN_TILING = Tiling(Tile(1, 1))


class CpuBackend(Backend):
    """Runs steps with kernels that are compiled for this processor, on a team of threads.

    `batch` is the size that training will use, if any; parameters are laid out to suit it.
    """

    def __init__(
        self,
        topology: Structure,
        batch: int | None = None,
        threads: int = 1,
        cpu: Cpu | None = None,
        schedule: KernelSchedule | None = None,
    ) -> None:
        super().__init__(topology)
        self._cpu, self._threads, self._batch = cpu or host(), threads, batch
        self.schedule = schedule or schedule_for(self._cpu, topology, batch, threads)
        self._memory = CpuMemory(self._cpu, self._lay_out(), self.schedule.whole_sums)
        self._plans: WeakKeyDictionary[Step, Plan] = WeakKeyDictionary()
        self._prediction_plan: Plan | None = None
        self._outputs, self._prediction_rows = topology.outputs, prediction_rows(topology)
        self._inputs, self._takes_pixels = topology.inputs, topology.takes_pixels
        parameters = topology.graph.parameters.items()
        self._pruned = {name for name, each in parameters if each.pruned and not batch}

    def read(self, name: str) -> NDArray[np.float32]:
        return self._memory.state(name).read()

    def write(self, name: str, values: NDArray[np.float32]) -> None:
        self._memory.state(name).write(values)
        if name in self._pruned:  # plans hold their own copy of such weights
            self._memory.pruned[name] = np.asarray(values, np.float32)
            self._prediction_plan = None
            self._plans.clear()

    def take_threads(self, threads: int) -> None:
        if self.schedule.whole_sums and self._batch and threads != self._threads:
            self._threads = threads
            self.schedule = schedule_with_same_bits(self._cpu, self.topology, self._batch, threads)

    def flat(self, name: str) -> NDArray[np.float32]:
        """Return a parameter's floats in the kernels' layout, as a `Collective` is handed them."""
        return self._memory.state(name).floats

    def declare(self, name: str, shape: tuple[int, ...], like: str | None = None) -> None:
        """Add a parameter beyond the topology's, to be multiplied as `like` would be."""
        layouts = self._memory.layouts
        tiling = layouts[like].tiling if like else _PLAIN_TILING
        layouts[name] = ParameterLayout.of(shape, self._cpu.family.lanes, tiling)

    def clear(self) -> None:
        """Give back the memory. Every parameter is then zero."""
        self._memory = CpuMemory(self._cpu, self._memory.layouts, self.schedule.whole_sums)
        self._prediction_plan = None
        self._plans.clear()

    def predict(self, features: Features, outputs: NDArray[np.float32]) -> bool:
        """Predict with a job kept for each count of rows, so that a repeated call does little."""
        if isinstance(features, SparseRows):
            return super().predict(features, outputs)
        plan = self._prediction_plan = self._prediction_plan or Plan(self._memory, self._prediction)
        rows = len(features)
        kind = pixel_type(features) if self._takes_pixels else np.float32
        require(features, kind, (rows, self._inputs))
        require(outputs, np.float32, (rows, self._outputs))
        if rows not in plan.jobs:
            partitions, slice_rows = self._division(plan, rows)
            batches = Batches(np.arange(rows, dtype=np.int64), rows)
            job = NativeJob(plan.records(batches, partitions, slice_rows), partitions)
            plan.jobs[rows] = job, batches
        self._memory.point_at(FEATURES, features)
        self._memory.point_at(OUTPUTS, outputs)
        return self._memory.run_for_loss(plan.jobs[rows][0]) == 0

    def prepared(self, step: Step, arrays: DataArrays, batches: Batches) -> Callable[[], float]:
        plan = Plan(self._memory, step)  # its own, so that no other call can drop its programs
        jobs = self._jobs(plan, arrays, batches)

        def run() -> float:
            if plan.revise():
                jobs[:] = self._jobs(plan, arrays, batches)
            return self._replay(plan, arrays, batches, jobs)

        return run

    def run(self, step: Step, arrays: DataArrays, batches: Batches) -> float:
        if step not in self._plans:
            self._plans[step] = Plan(self._memory, step)
        plan = self._plans[step]
        plan.revise()
        return self._replay(plan, arrays, batches, self._jobs(plan, arrays, batches))

    def _jobs(self, plan: Plan, arrays: DataArrays, batches: Batches) -> list[NativeJob]:
        """Cut the batches into native jobs that are short enough for Ctrl-C to be seen between."""
        plan.requirements.check(arrays, batches)
        partitions, slice_rows = self._division(plan, min(batches.size, len(batches.samples)))
        records = plan.records(batches, partitions, slice_rows)
        work = self.multiply_adds * min(batches.size, slice_rows)
        stride = max(1, int(self.work_between_pauses / work))
        firsts = range(0, len(records), stride)
        return [NativeJob(records[first : first + stride], partitions) for first in firsts]

    def _replay(
        self, plan: Plan, arrays: DataArrays, batches: Batches, jobs: list[NativeJob]
    ) -> float:
        """Run the jobs, and return the loss.

        They point into the plan and the batches, which must outlive them.
        """
        for name in plan.requirements.arrays:
            self._memory.point_at(name, arrays[name])
        total_loss = 0.0
        for job in jobs:
            total_loss += self._memory.run_for_loss(job)
            plan.host.raise_failure()
        if plan.learns:
            Backend.updates_made += self.multiply_adds * len(batches.samples)
            plan.has_done(self.multiply_adds * len(batches.own_samples))
        return total_loss

    def _division(self, plan: Plan, rows: int) -> tuple[int, int]:
        """Choose how many threads share the step, and how many rows they take at a time."""
        if plan.learns or plan.waits:
            return self.schedule.partitions, self.schedule.slice_rows
        partitions = min(self._threads, useful_threads(self.multiply_adds * rows // 4))
        partitions = partitions if self.topology.graph.filters else min(partitions, rows)
        return partitions, partitions * self._prediction_rows

    def _lay_out(self) -> dict[str, ParameterLayout]:
        """Cut into panels the parameters of products and of curves. The others lie row by row."""
        graph, lanes = self.topology.graph, self._cpu.family.lanes
        tiling = dict(zip(graph.filters, self.schedule.convolutions, strict=True))
        for (weights, use), own in zip(graph.products.items(), self.schedule.layers, strict=True):
            tiling |= dict.fromkeys((weights, *use.biases), own)
        for primitive in (node.primitive for node in graph.nodes):
            for part in primitive.parts if isinstance(primitive, Embed) else ():
                roles = part.shapes() if isinstance(part, Curves) else ()
                tiling |= {parameter(part, role): _PLAIN_TILING for role in roles}
        return {
            name: ParameterLayout.of(shape, lanes, tiling[name])
            if name in tiling
            else ParameterLayout.row_major(shape, lanes, _PLAIN_TILING)
            for name, shape in self._shapes.items()
        }
