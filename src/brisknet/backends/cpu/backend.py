"""The CPU back end itself: it plans each step once, then only fills in batch records.

The native loop takes a step as programs, and a *record* for every batch or slice of one, which
names the program, the samples and the learning rate.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.base import ArrayRequirements, Backend, DataArrays, pixel_type, require
from brisknet.backends.cpu.context import CpuContext
from brisknet.backends.cpu.layout import ParameterLayout, address_of, divide
from brisknet.backends.cpu.lowering import StepPart, lower
from brisknet.backends.cpu.memory import CpuMemory, Workspace
from brisknet.backends.cpu.methods import Methods
from brisknet.backends.cpu.program import HostCalls, assemble
from brisknet.backends.cpu.team import NativeJob
from brisknet.data.dataset import FEATURES, OUTPUTS
from brisknet.data.features import Features
from brisknet.data.sparse import SparseRows
from brisknet.kernels.builder import BATCH_RECORD
from brisknet.kernels.cpus import Cpu, Tile, host
from brisknet.model import step as steps
from brisknet.model.embedding import Curves, parameter
from brisknet.model.graph import Embed
from brisknet.model.network import Structure
from brisknet.model.step import BATCH_SCALARS, Batches, Step
from brisknet.tuning.choice import schedule_for
from brisknet.tuning.schedules import KernelSchedule, Tiling, prediction_rows, useful_threads

_PLAIN_TILING = Tiling(Tile(1, 1))

_MOST_REMEMBERED = 64
"""The programs that a plan keeps. Each count of rows has one, and callers of predict vary it."""
_MOST_REMEMBERED_OF_PARTS = 1024
"""The same for a process's part of a batch, which varies too, but soon repeats its sizes."""
_FIRST_REVISION, _REVISION_GROWTH = 2e8, 1.4
"""Multiply-adds times rows. A shorter fit would not win back the time of planning again."""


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
        self._cpu, self._threads = cpu or host(), threads
        self.schedule = schedule or schedule_for(self._cpu, topology, batch, threads)
        self._memory = CpuMemory(self._cpu, self._lay_out())
        self._plans: WeakKeyDictionary[Step, _Plan] = WeakKeyDictionary()
        self._prediction_plan: _Plan | None = None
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
        self._memory = CpuMemory(self._cpu, self._memory.layouts)
        self._prediction_plan = None
        self._plans.clear()

    def predict(self, features: Features, outputs: NDArray[np.float32]) -> bool:
        """Predict with a job kept for each count of rows, so that a repeated call does little."""
        if isinstance(features, SparseRows):
            return super().predict(features, outputs)
        plan = self._prediction_plan = self._prediction_plan or _Plan(
            self._memory, self._prediction
        )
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
        plan = _Plan(self._memory, step)  # its own, so that no other call can drop its programs
        jobs = self._jobs(plan, arrays, batches)

        def run() -> float:
            if plan.revise():
                jobs[:] = self._jobs(plan, arrays, batches)
            return self._replay(plan, arrays, batches, jobs)

        return run

    def run(self, step: Step, arrays: DataArrays, batches: Batches) -> float:
        if step not in self._plans:
            self._plans[step] = _Plan(self._memory, step)
        plan = self._plans[step]
        plan.revise()
        return self._replay(plan, arrays, batches, self._jobs(plan, arrays, batches))

    def _jobs(self, plan: "_Plan", arrays: DataArrays, batches: Batches) -> list[NativeJob]:
        """Cut the batches into native jobs that are short enough for Ctrl-C to be seen between."""
        plan.requirements.check(arrays, batches)
        partitions, slice_rows = self._division(plan, min(batches.size, len(batches.samples)))
        records = plan.records(batches, partitions, slice_rows)
        work = self.multiply_adds * min(batches.size, slice_rows)
        stride = max(1, int(self.work_between_pauses / work))
        firsts = range(0, len(records), stride)
        return [NativeJob(records[first : first + stride], partitions) for first in firsts]

    def _replay(
        self, plan: "_Plan", arrays: DataArrays, batches: Batches, jobs: list[NativeJob]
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

    def _division(self, plan: "_Plan", rows: int) -> tuple[int, int]:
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


class _Plan:
    """One step's programs, made for each count of rows when first needed, and their buffers."""

    def __init__(self, memory: CpuMemory, step: Step) -> None:
        self._memory, self.host = memory, HostCalls()
        self._step = replace(step)  # a copy, since the plan is to be dropped with the original
        self._workspace = Workspace(step.widths, 0)
        self._methods = Methods(memory.cpu, step.is_mixed)
        self._work, self._next_revision = 0, _FIRST_REVISION
        self._kept = {
            name: memory.kept(name, rows, step.widths[name]) for name, rows in step.kept.items()
        }
        self._programs: dict[tuple[int, int, StepPart], tuple[int, NDArray[np.int64]]] = {}
        self.jobs: dict[int, tuple[NativeJob, Batches]] = {}
        """For the back end to keep jobs in. They are dropped with the programs that they use."""
        self._gradients, self.learns = bool(step.differentiated), step.learns
        self.waits = any(isinstance(each, steps.Collective) for each in step.operations)
        """Whether it waits for other processes, so that all must take a batch in as many slices."""
        self.requirements = ArrayRequirements(step)

    def records(self, batches: Batches, partitions: int, slice_rows: int) -> NDArray[np.void]:
        """Build the batch records for the native loop.

        They are valid until the next call, which may drop the programs that they point at.
        """
        is_part = batches.owned is not None
        kinds = (_own_batch_groups if is_part else _batch_groups)(batches, slice_rows)
        most_rows = max(max(each.lengths) for each in kinds)
        self._make_room(most_rows, _MOST_REMEMBERED_OF_PARTS if is_part else _MOST_REMEMBERED)
        parts = [_records(batches, each, self._slices(each.lengths, partitions)) for each in kinds]
        # As plain words, since NumPy joins structured arrays slowly.
        records = np.concatenate([part.view(np.int64) for part in parts]).view(BATCH_RECORD)
        if is_part:
            records = records[np.argsort(records["step"], kind="stable")]
        records["samples"] = address_of(batches.own_samples) + 8 * records["position"]
        records["next_samples"][:-1] = records["samples"][1:]
        records["next_rows"][:-1] = len(batches.own_samples) - records["position"][1:]
        return records

    def has_done(self, multiply_adds: int) -> None:
        self._work += multiply_adds

    def revise(self) -> bool:
        """Drop the programs, and say so, if enough work has shown that other methods are quicker.

        Revisions grow rarer, since the zeros change most at the start.
        """
        if self._work < self._next_revision:
            return False
        self._next_revision = _REVISION_GROWTH * self._work
        if changes := self._methods.revise():
            self._drop_programs()
        return changes

    def _make_room(self, rows: int, most_programs: int) -> None:
        """Grow the buffers to so many rows. Drop the programs if those move, or are too many."""
        outgrown = rows > self._workspace.rows
        if outgrown:
            rows += rows // 8 if self.waits else 0  # other parts will be a little larger
            self._workspace = Workspace(self._workspace.widths, rows)
        if outgrown or len(self._programs) + len(self.jobs) > most_programs:
            self._drop_programs()

    def _drop_programs(self) -> None:
        self.host = HostCalls()
        self._programs.clear()
        self.jobs.clear()

    def _slices(self, lengths: list[int], partitions: int) -> list[tuple[int, int]]:
        """Return (program, first row) for each record of a batch."""
        if len(lengths) == 1:
            return [(self._program(lengths[0], partitions, StepPart.WHOLE), 0)]
        slices: list[tuple[int, int]] = []
        for rows, first in zip(lengths, accumulate(lengths, initial=0)):
            later = slices and (self._gradients or self.waits)
            part = StepPart.LATER_SLICE if later else StepPart.FIRST_SLICE
            slices.append((self._program(rows, partitions, part), first))
        if self.learns:
            slices.append((self._program(0, partitions, StepPart.FINISH), 0))
        return slices

    def _program(self, rows: int, partitions: int, part: StepPart) -> int:
        key = (rows, partitions, part)
        if key not in self._programs:
            place = self._memory, self._workspace, rows, partitions
            context = CpuContext(*place, self.learns, self._kept, self._step, self.host, self._methods)
            words = assemble(lower(context, part), partitions)
            self._programs[key] = address_of(words), words
        return self._programs[key][0]


class _BatchGroup(NamedTuple):
    """Batches of one size, which take the same programs."""

    numbers: NDArray[np.int64]
    positions: NDArray[np.int64]
    size: int
    lengths: list[int]
    """The rows in each slice."""


def _batch_groups(batches: Batches, slice_rows: int) -> list[_BatchGroup]:
    """Group the full batches, and apart from them a short last one."""
    full, last_rows = divmod(len(batches.samples), batches.size)
    kinds = []
    for numbers, size in (
        (np.arange(full), batches.size),
        (np.arange(full, len(batches)), last_rows),
    ):
        if len(numbers):
            lengths = [min(slice_rows, size - first) for first in range(0, size, slice_rows)]
            kinds.append(_BatchGroup(numbers, numbers * batches.size, size, lengths))
    return kinds


def _own_batch_groups(batches: Batches, slice_rows: int) -> list[_BatchGroup]:
    """Group batches by the rows that this process owns.

    Its part has as many slices as the whole batch would.
    """
    firsts = np.arange(0, len(batches.samples), batches.size)
    counts = np.add.reduceat(batches.is_own, firsts, dtype=np.int64)
    positions, kinds = np.cumsum(counts) - counts, []
    for whole in _batch_groups(batches, slice_rows):
        for count in np.unique(own := counts[whole.numbers]).tolist():
            numbers, slices = whole.numbers[own == count], divide(count, len(whole.lengths))
            kinds.append(
                _BatchGroup(numbers, positions[numbers], whole.size, list(map(len, slices)))
            )
    return kinds


def _records(
    batches: Batches, kind: _BatchGroup, slices: list[tuple[int, int]]
) -> NDArray[np.void]:
    records = np.zeros((len(kind.numbers), len(slices)), BATCH_RECORD)
    column, records["size"] = kind.numbers[:, None], kind.size
    records["program"], first_rows = zip(*slices)
    records["position"] = kind.positions[:, None] + first_rows
    records["step"] = column + batches.first_step
    for name in BATCH_SCALARS:
        values = getattr(batches, name)
        records[name] = values[column] if np.ndim(values) else values
    return records.ravel()
