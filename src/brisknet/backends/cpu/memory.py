"""The memory that planned calls point into. It is allocated while planning and never moves."""

import ctypes
from collections import defaultdict
from collections.abc import Hashable, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.layout import (
    FLOAT_BYTES,
    PackedArray,
    Panelled,
    ParameterLayout,
    RowMajor,
    address_of,
    aligned_zeros,
    round_up,
    row_stride,
)
from brisknet.backends.cpu.team import NativeJob
from brisknet.data.features import RawRows
from brisknet.data.sparse import SparseRows
from brisknet.kernels.cpus import LINE_FLOATS, Cpu
from brisknet.kernels.gather import ARRAY_WORDS, CONSTANTS, QUEUE_WORDS
from brisknet.model.network import Arrays
from brisknet.model.step import parameter_of

SPARSE_PIECES = ("starts", "columns", "values")
_LOSS_DOUBLES = 16
_GAP_FLOATS = 1024
"""The gap between two threads' data, so that neither core's prefetcher runs on into the other's."""


class IndexTable(NamedTuple):
    """A table of pairs of words, as `kernels.indirect` reads them."""

    address: int
    entries: int

    def part(self, entries: range) -> "IndexTable":
        return IndexTable(self.address + 16 * entries.start, len(entries))

    def as_rows(self) -> dict[str, int]:
        return {"row_table": self.address, "rows": self.entries}

    def as_terms(self) -> dict[str, int]:
        return {"term_table": self.address, "depth": self.entries}


class ThreadScratch:
    """The memory that one partition keeps to itself.

    It holds the loss accumulator, the prefetch queue, temporaries and constant tables. Methods give
    addresses.
    """

    def __init__(self) -> None:
        self.loss = aligned_zeros(_LOSS_DOUBLES, np.float64)
        self._queue = aligned_zeros(QUEUE_WORDS, np.int64)
        self._rooms = defaultdict[str, list[NDArray[np.float32]]](lambda: [aligned_zeros(0)])
        self._constants: dict[bytes, bytes] = {}
        self.arguments = {
            "loss_accumulator": address_of(self.loss),
            "queue": address_of(self._queue),
        }

    def temporary(self, floats: int) -> int:
        """Give room for one task, the same from task to task so that it stays in cache."""
        return self.room("scratch", floats)

    def temporaries(self, sizes: list[int]) -> list[int]:
        """Divide the temporary room into pieces of these sizes."""
        *starts, floats = accumulate((round_up(each, LINE_FLOATS) for each in sizes), initial=0)
        return [self.temporary(floats) + FLOAT_BYTES * start for start in starts]

    def zeros(self, floats: int) -> int:
        """Give zeros, which are only to be read."""
        return self.room("zeros", floats)

    def waste(self, floats: int) -> int:
        """Give room for results that nobody wants."""
        return self.room("waste", floats)

    def constant(self, array: NDArray[Any]) -> int:
        """Give a lasting copy of an array. Equal arrays share one."""
        content = array.tobytes()
        return address_of(np.frombuffer(self._constants.setdefault(content, content), np.uint8))

    def table(self, firsts: NDArray[np.int64], seconds: NDArray[np.int64]) -> IndexTable:
        return IndexTable(
            self.constant(np.column_stack([firsts, seconds]).astype(np.int64)), len(firsts)
        )

    def even_table(self, entries: int, stride: int) -> IndexTable:
        """Make the table for the rows or columns of an ordinary matrix."""
        return self.table(np.arange(entries) * stride, np.arange(entries))

    def room(self, purpose: str, floats: int) -> int:
        """Give a purpose's room, grown if need be. The old is kept, since calls may point at it."""
        rooms = self._rooms[purpose]
        if floats > len(rooms[-1]):
            rooms.append(aligned_zeros(max(floats, 2 * len(rooms[-1]))))
        return address_of(rooms[-1])

    def panels(self, purpose: str, rows: int, columns: range) -> Panelled:
        """Give room for the panels that have these columns, under their usual numbers."""
        depth = round_up(rows, LINE_FLOATS)
        address = self.room(purpose, depth * len(columns))
        return Panelled(address - FLOAT_BYTES * columns.start * depth, depth)

    def matrix(self, purpose: str, rows: range, columns: range) -> RowMajor:
        """Give room for these rows and columns of a row-major matrix, under their usual numbers."""
        stride = row_stride(len(columns))
        corner = RowMajor(self.room(purpose, len(rows) * stride + LINE_FLOATS), stride)
        return RowMajor(corner.at(-rows.start, -columns.start), stride)


class CpuMemory:
    """The memory that lasts from step to step: parameters, kept buffers and threads' scratch."""

    def __init__(self, cpu: Cpu, layouts: dict[str, ParameterLayout], whole_sums: bool) -> None:
        self.cpu, self.layouts, self.whole_sums = cpu, layouts, whole_sums
        self._scratches: list[ThreadScratch] = []
        self._array_words: defaultdict[str, Any] = defaultdict(ctypes.c_int64 * ARRAY_WORDS)
        self._states: dict[str, PackedArray] = {}
        self._partial_gradients: dict[tuple[str, int], NDArray[np.float32]] = {}
        self._kept: dict[tuple[str, int, int], NDArray[np.float32]] = {}
        self.pruned: Arrays = {}
        """Weights that no step changes, and whose zeros may therefore be planned away."""

    def state(self, name: str) -> PackedArray:
        """Return a parameter, gradient or moment, which begins as zeros."""
        if name not in self._states:
            self._states[name] = PackedArray(self.layouts[parameter_of(name, self.layouts)])
        return self._states[name]

    def partial_gradients(self, parameter: str, floats: int) -> int:
        """Return the address of room for a gradient of each partition, end to end."""
        if (key := (parameter, floats)) not in self._partial_gradients:
            self._partial_gradients[key] = aligned_zeros(floats)
        return address_of(self._partial_gradients[key])

    def kept(self, name: str, rows: int, width: int) -> RowMajor:
        """Return a buffer that lasts from step to step.

        Narrow rows are padded only to whole vectors, since they all pass through the cache.
        """
        stride = round_up(width, self.cpu.family.lanes) if width < 128 else row_stride(width)
        if (name, rows, width) not in self._kept:
            self._kept[name, rows, width] = aligned_zeros(rows * stride)
        return RowMajor(address_of(self._kept[name, rows, width]), stride, advance=stride)

    def scratch(self, partition: int) -> ThreadScratch:
        self._scratches += [ThreadScratch() for _ in range(partition + 1 - len(self._scratches))]
        return self._scratches[partition]

    def array_word(self, name: str) -> int:
        """Return where kernels find the description of one of the data set's arrays."""
        return ctypes.addressof(self._array_words[name])

    def point_at(self, name: str, array: NDArray[Any] | SparseRows | RawRows) -> None:
        """Write that description, so that planned kernels read this array."""
        if isinstance(array, np.ndarray):
            self._array_words[name][:] = address_of(array), array.itemsize, array.strides[0], 0, 0
        elif isinstance(array, RawRows):
            self.point_at(name, array.raw)
            self._array_words[name][CONSTANTS:] = address_of(array.constants), array.squashes
        else:
            for piece in SPARSE_PIECES:
                self.point_at(f"{name}.{piece}", getattr(array, piece))

    def run_for_loss(self, job: NativeJob) -> float:
        """Run a job, and return the loss that its partitions accumulated."""
        scratches = self._scratches[: job.partitions]
        for scratch in scratches:
            scratch.loss.fill(0)
        job.run()
        return sum([sum(scratch.loss.tolist()) for scratch in scratches])


class Workspace:
    """One step's buffers, for up to `rows` samples at a time."""

    def __init__(self, widths: Mapping[str, int], rows: int) -> None:
        self.widths, self.rows = widths, rows
        self._blocks: dict[tuple[str, int], NDArray[np.float32]] = {}
        self._buffers: dict[Hashable, tuple[list[RowMajor], NDArray[np.float32]]] = {}

    def buffer(self, name: str) -> RowMajor:
        return self.copies(name, 1)[0]

    def block(self, name: str, floats: int) -> int:
        """Return the address of so many floats, and of enough more for a vector at the last."""
        if (name, floats) not in self._blocks:
            self._blocks[name, floats] = aligned_zeros(floats + LINE_FLOATS)
        return address_of(self._blocks[name, floats])

    def copies(self, name: str, count: int) -> list[RowMajor]:
        return self.pieces(name, [range(self.widths[name])] * count)

    def pieces(self, name: str, columns: list[range]) -> list[RowMajor]:
        """Return evenly spaced matrices that each hold some columns, under their usual numbers."""
        key = (name, *columns)
        if key not in self._buffers:
            stride = row_stride(max(map(len, columns)))
            spacing = self.rows * stride + (_GAP_FLOATS if len(columns) > 1 else 0)
            floats = aligned_zeros(len(columns) * spacing + LINE_FLOATS)  # for a vector at the last
            offsets = [number * spacing - own.start for number, own in enumerate(columns)]
            matrices = [
                RowMajor(address_of(floats) + FLOAT_BYTES * each, stride) for each in offsets
            ]
            self._buffers[key] = matrices, floats
        return self._buffers[key][0]
