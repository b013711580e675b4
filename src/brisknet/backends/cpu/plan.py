"""A step as the native loop takes it: programs, and a record for every bunch or slice of one."""

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.base import DataArrays
from brisknet.backends.cpu.layout import address_of
from brisknet.backends.cpu.lowering import Part, lower
from brisknet.backends.cpu.memory import Memory, Workspace
from brisknet.backends.cpu.program import assemble
from brisknet.backends.cpu.site import Site
from brisknet.kernels.builder import BUNCH_RECORD
from brisknet.model import step as steps
from brisknet.model.step import BUNCH_SCALARS, Bunches, Step

_MOST_PROGRAMS = 64  # each count of rows has its own, and callers of predict vary it at will


class Plan:
    def __init__(self, memory: Memory, step: Step) -> None:
        self._memory, self._operations = memory, step.operations
        self._workspace = Workspace(step.widths, 0)
        self._programs: dict[tuple[int, int, Part], tuple[int, NDArray[np.int64]]] = {}
        self._updates = any(isinstance(each, steps.Update) for each in step.operations)
        self._gradients = any(isinstance(each, steps.Gradient) for each in step.operations)
        self.learns = self._updates or self._gradients
        self.arrays = {
            each.array: each
            for each in step.operations
            if isinstance(each, steps.Gather | steps.OneHot | steps.Emit)
        }

    def check(self, arrays: DataArrays, bunches: Bunches) -> None:
        """The last line of defence: past this point a wrong array would be a wild pointer."""
        cases, widths = bunches.cases, self._workspace.widths
        _require(cases, np.int64, (), 1)
        rows_read = int(cases.view(np.uint64).max()) + 1  # a negative number reads as a huge one
        for name, operation in self.arrays.items():
            match operation:
                case steps.Gather():
                    _require(arrays[name], np.float32, (widths[operation.output],), rows_read)
                case steps.OneHot():
                    _require(arrays[name], np.int32, (), rows_read)
                case steps.Emit():
                    _require(arrays[name], np.float32, (widths[operation.sums],), len(cases))

    def records(self, bunches: Bunches, shares: int, slice_rows: int) -> NDArray[np.void]:
        """Valid until the next call, which may drop the programs that these point at."""
        count, size = len(bunches.cases), bunches.size
        self._make_room(min(count, size, slice_rows))
        full, last_rows = divmod(count, size)
        regular = self._slices(size, shares, slice_rows) if full else []
        last = self._slices(last_rows, shares, slice_rows) if last_rows else []
        records = np.empty(full * len(regular) + len(last), BUNCH_RECORD)
        numbers = np.arange(len(bunches))
        split = full * len(regular)
        for part, slices, chosen in (
            (records[:split], regular, slice(full)),
            (records[split:], last, slice(full, None)),
        ):
            if slices:
                grid = part.reshape(-1, len(slices))
                grid["program"], offsets = zip(*slices)
                grid["position"] = numbers[chosen, None] * size + offsets
                grid["step"] = numbers[chosen, None] + bunches.first_step
                for name in BUNCH_SCALARS:
                    values = getattr(bunches, name)
                    grid[name] = values[chosen, None] if isinstance(values, np.ndarray) else values
        records["cases"] = address_of(bunches.cases) + 8 * records["position"]
        records["next_cases"][:-1] = records["cases"][1:]
        records["next_rows"][:-1] = count - records["position"][1:]
        records["next_rows"][-1] = 0
        return records

    def _make_room(self, rows: int) -> None:
        if rows > self._workspace.rows:
            self._workspace = Workspace(self._workspace.widths, rows)
            self._programs.clear()
        if len(self._programs) > _MOST_PROGRAMS:
            self._programs.clear()

    def _slices(self, rows: int, shares: int, slice_rows: int) -> list[tuple[int, int]]:
        """(program, first row) for each record of a bunch of `rows`."""
        if rows <= slice_rows:
            return [(self._program(rows, shares, Part.WHOLE), 0)]
        slices = []
        for first in range(0, rows, slice_rows):
            part = Part.LATER_SLICE if first and self._gradients else Part.FIRST_SLICE
            slices.append((self._program(min(slice_rows, rows - first), shares, part), first))
        if self.learns:
            slices.append((self._program(0, shares, Part.FINISH), 0))
        return slices

    def _program(self, rows: int, shares: int, part: Part) -> int:
        key = (rows, shares, part)
        if key not in self._programs:
            site = Site(self._memory, self._workspace, rows, shares, self.learns)
            words = assemble(lower(site, self._operations, part), shares)
            self._programs[key] = address_of(words), words
        return self._programs[key][0]


def _require(
    array: NDArray[np.generic], dtype: type, row_shape: tuple[int, ...], rows: int
) -> None:
    fits = array.dtype == dtype and array.shape[1:] == row_shape and len(array) >= rows
    if not (fits and array.flags.c_contiguous and array.flags.aligned):
        raise ValueError(
            f"kernels need a C-ordered {dtype.__name__} array of at least {(rows, *row_shape)}, "
            f"not {array.dtype} of {array.shape}"
        )
