"""A step as the native loop takes it: programs, and a record for every batch or slice of one."""

from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.host_calls import HostCalls
from brisknet.backends.cpu.layout import address_of, divide
from brisknet.backends.cpu.lowering import Part, lower
from brisknet.backends.cpu.memory import Memory, Workspace
from brisknet.backends.cpu.program import assemble
from brisknet.backends.cpu.site import Site
from brisknet.backends.cpu.team import Job
from brisknet.backends.demands import Demands
from brisknet.kernels.builder import BATCH_RECORD
from brisknet.model import step as steps
from brisknet.model.batches import BATCH_SCALARS, Batches
from brisknet.model.step import Step

_MOST_REMEMBERED = 64
"""Each count of rows has its own program, and callers of predict vary it at will."""
_MOST_REMEMBERED_OF_PARTS = 1024
"""A process's part of a batch varies too, but soon comes to the same sizes again."""


class Plan:
    def __init__(self, memory: Memory, step: Step) -> None:
        self._memory, self.host = memory, HostCalls()
        self._step = replace(step)  # a copy, since the plan is to be dropped with the original
        self._workspace = Workspace(step.widths, step.extents, 0)
        self._kept = {
            name: memory.kept(name, rows, step.widths[name]) for name, rows in step.kept.items()
        }
        self._programs: dict[tuple[int, int, Part], tuple[int, NDArray[np.int64]]] = {}
        self.jobs: dict[int, tuple[Job, Batches]] = {}
        """For the back end to keep jobs in. They are dropped with the programs that they use."""
        self._updates = any(isinstance(each, steps.Update) for each in step.operations)
        self._gradients = any(isinstance(each, steps.Gradient) for each in step.operations)
        self.learns = self._updates or self._gradients
        self.waits = any(isinstance(each, steps.Collective) for each in step.operations)
        """For other processes, so all must take a batch in as many slices."""
        self.demands = Demands(step)

    def records(self, batches: Batches, shares: int, slice_rows: int) -> NDArray[np.void]:
        """Valid until the next call, which may drop the programs that these point at."""
        is_part = batches.owned is not None
        kinds = (_own_kinds if is_part else _kinds)(batches, slice_rows)
        most_rows = max(max(each.lengths) for each in kinds)
        self._make_room(most_rows, _MOST_REMEMBERED_OF_PARTS if is_part else _MOST_REMEMBERED)
        parts = [_records(batches, each, self._slices(each.lengths, shares)) for each in kinds]
        # As plain words, since NumPy joins structured arrays slowly.
        records = np.concatenate([part.view(np.int64) for part in parts]).view(BATCH_RECORD)
        if is_part:
            records = records[np.argsort(records["step"], kind="stable")]
        records["samples"] = address_of(batches.own_samples) + 8 * records["position"]
        records["next_samples"][:-1] = records["samples"][1:]
        records["next_rows"][:-1] = len(batches.own_samples) - records["position"][1:]
        return records

    def _make_room(self, rows: int, most_programs: int) -> None:
        outgrown = rows > self._workspace.rows
        if outgrown:
            rows += rows // 8 if self.waits else 0  # other parts will be a little larger
            self._workspace = Workspace(self._workspace.widths, self._workspace.extents, rows)
        if outgrown or len(self._programs) + len(self.jobs) > most_programs:
            self.host = HostCalls()
            self._programs.clear()
            self.jobs.clear()

    def _slices(self, lengths: list[int], shares: int) -> list[tuple[int, int]]:
        """(program, first row) for each record of a batch."""
        if len(lengths) == 1:
            return [(self._program(lengths[0], shares, Part.WHOLE), 0)]
        slices: list[tuple[int, int]] = []
        for rows, first in zip(lengths, accumulate(lengths, initial=0)):
            later = slices and (self._gradients or self.waits)
            part = Part.LATER_SLICE if later else Part.FIRST_SLICE
            slices.append((self._program(rows, shares, part), first))
        if self.learns:
            slices.append((self._program(0, shares, Part.FINISH), 0))
        return slices

    def _program(self, rows: int, shares: int, part: Part) -> int:
        key = (rows, shares, part)
        if key not in self._programs:
            place = self._memory, self._workspace, rows, shares
            site = Site(*place, self.learns, self._kept, self._step, self.host)
            words = assemble(lower(site, part), shares)
            self._programs[key] = address_of(words), words
        return self._programs[key][0]


class _Kind(NamedTuple):
    """Batches that take the same programs."""

    numbers: NDArray[np.int64]
    positions: NDArray[np.int64]
    size: int
    lengths: list[int]
    """Of the slices."""


def _kinds(batches: Batches, slice_rows: int) -> list[_Kind]:
    full, last_rows = divmod(len(batches.samples), batches.size)
    kinds = []
    for numbers, size in (
        (np.arange(full), batches.size),
        (np.arange(full, len(batches)), last_rows),
    ):
        if len(numbers):
            lengths = [min(slice_rows, size - first) for first in range(0, size, slice_rows)]
            kinds.append(_Kind(numbers, numbers * batches.size, size, lengths))
    return kinds


def _own_kinds(batches: Batches, slice_rows: int) -> list[_Kind]:
    """A part has as many slices as the whole batch would."""
    firsts = np.arange(0, len(batches.samples), batches.size)
    counts = np.add.reduceat(batches.is_own, firsts, dtype=np.int64)
    positions, kinds = np.cumsum(counts) - counts, []
    for whole in _kinds(batches, slice_rows):
        for count in np.unique(own := counts[whole.numbers]).tolist():
            numbers, slices = whole.numbers[own == count], divide(count, len(whole.lengths))
            kinds.append(_Kind(numbers, positions[numbers], whole.size, list(map(len, slices))))
    return kinds


def _records(batches: Batches, kind: _Kind, slices: list[tuple[int, int]]) -> NDArray[np.void]:
    records = np.zeros((len(kind.numbers), len(slices)), BATCH_RECORD)
    column, records["size"] = kind.numbers[:, None], kind.size
    records["program"], first_rows = zip(*slices)
    records["position"] = kind.positions[:, None] + first_rows
    records["step"] = column + batches.first_step
    for name in BATCH_SCALARS:
        values = getattr(batches, name)
        records[name] = values[column] if np.ndim(values) else values
    return records.ravel()
