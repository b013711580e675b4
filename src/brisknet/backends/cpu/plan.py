"""A step's plan: its programs, and the records by which the native loop takes them.

There is a *record* for every batch or slice of one, which names the program, the samples and the
learning rate.
"""

from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.base import ArrayRequirements
from brisknet.backends.cpu.context import CpuContext
from brisknet.backends.cpu.layout import address_of, divide
from brisknet.backends.cpu.lowering import StepPart, lower
from brisknet.backends.cpu.memory import CpuMemory, Workspace
from brisknet.backends.cpu.methods import Methods
from brisknet.backends.cpu.program import HostCalls, assemble
from brisknet.backends.cpu.team import NativeJob
from brisknet.kernels.builder import BATCH_RECORD
from brisknet.model import step as steps
from brisknet.model.step import BATCH_SCALARS, Batches, Step

_MOST_REMEMBERED = 64
"""The programs that a plan keeps. Each count of rows has one, and callers of predict vary it."""
_MOST_REMEMBERED_OF_PARTS = 1024
"""The same for a process's part of a batch, which varies too, but soon repeats its sizes."""
_FIRST_REVISION, _REVISION_GROWTH = 2e8, 1.4
"""In multiply-adds times rows."""


class Plan:
    """One step's programs, made for each count of rows when first needed, and their buffers."""

    def __init__(self, memory: CpuMemory, step: Step) -> None:
        self._memory, self.host = memory, HostCalls()
        self._step = replace(step)  # a copy, since the plan is to be dropped with the original
        self._workspace = Workspace(step.widths, 0)
        self._methods = Methods(memory.cpu, step.is_mixed)
        self._work, self._next_revision, self._rows_vary = 0, _FIRST_REVISION, False
        self._kept = {
            name: memory.kept(name, rows, step.widths[name]) for name, rows in step.kept.items()
        }
        self._programs: dict[tuple[int, int, StepPart], tuple[int, NDArray[np.int64]]] = {}
        self._blanks: dict[tuple[int, ...], NDArray[np.void]] = {}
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
        key = len(batches.samples), batches.size, partitions, slice_rows
        if batches.owned is not None or key not in self._blanks:
            blank = self._blank_records(batches, partitions, slice_rows)
            self._blanks = {key: blank} if batches.owned is None else {}
        else:
            blank = self._blanks[key]
        records, numbers = blank.view(np.int64).copy().view(BATCH_RECORD), blank["step"]
        for name in BATCH_SCALARS:
            values = getattr(batches, name)
            records[name] = values[numbers] if np.ndim(values) else values
        records["step"] += batches.first_step
        for name in ("samples", "next_samples"):
            records[name] += address_of(batches.own_samples)
        return records

    def _blank_records(
        self, batches: Batches, partitions: int, slice_rows: int
    ) -> NDArray[np.void]:
        """Build the records as far as they are the same in every epoch."""
        is_part = self._rows_vary = batches.owned is not None
        kinds = (_own_batch_groups if is_part else _batch_groups)(batches, slice_rows)
        most_rows = max(max(each.lengths) for each in kinds)
        self._make_room(most_rows, _MOST_REMEMBERED_OF_PARTS if is_part else _MOST_REMEMBERED)
        parts = [_records(each, self._slices(each.lengths, partitions)) for each in kinds]
        # As plain words, since NumPy joins structured arrays slowly.
        records = np.concatenate([part.view(np.int64) for part in parts]).view(BATCH_RECORD)
        if is_part:
            records = records[np.argsort(records["step"], kind="stable")]
        records["samples"] = 8 * records["position"]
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
        if changes := self._methods.revise(self._work, self._rows_vary):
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
        self._blanks.clear()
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
            context = CpuContext(
                *place, self.learns, self._kept, self._step, self.host, self._methods
            )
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


def _records(kind: _BatchGroup, slices: list[tuple[int, int]]) -> NDArray[np.void]:
    records = np.zeros((len(kind.numbers), len(slices)), BATCH_RECORD)
    records["step"], records["size"] = kind.numbers[:, None], kind.size
    records["program"], first_rows = zip(*slices)
    records["position"] = kind.positions[:, None] + first_rows
    return records.ravel()
