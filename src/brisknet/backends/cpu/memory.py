"""The memory that planned calls point into. It is allocated while planning and never moves."""

import ctypes
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.layout import (
    FLOAT_BYTES,
    RowMajor,
    address_of,
    aligned_zeros,
    round_up,
    row_stride,
)
from brisknet.backends.cpu.parameters import PackedArray, ParameterLayout
from brisknet.backends.cpu.team import Job
from brisknet.data.sparse import SparseRows
from brisknet.kernels.cpus import Cpu
from brisknet.kernels.lookahead import QUEUE_WORDS
from brisknet.model.step import parameter_of

SPARSE_PIECES = ("starts", "columns", "values")
_TALLY_DOUBLES = 16
_GAP_FLOATS = 1024
"""Between two threads' data, so that neither core's prefetcher runs on into the other's."""


class Desk:
    """What one share keeps to itself: its tally of loss, its look-ahead queue and its scratch."""

    def __init__(self) -> None:
        self.tally = aligned_zeros(_TALLY_DOUBLES, np.float64)
        self._queue = aligned_zeros(QUEUE_WORDS, np.int64)
        self._scratches = [aligned_zeros(0)]
        self.arguments = {"tally": address_of(self.tally), "queue": address_of(self._queue)}

    def scratch(self, floats: int) -> int:
        """Room for packed panels, the same from call to call so that it stays in cache.

        Room that was outgrown is kept, since calls may point at it.
        """
        if floats > len(self._scratches[-1]):
            self._scratches.append(aligned_zeros(max(floats, 2 * len(self._scratches[-1]))))
        return address_of(self._scratches[-1])


class Memory:
    """What lasts from step to step."""

    def __init__(self, cpu: Cpu, layouts: Mapping[str, ParameterLayout]) -> None:
        self.cpu, self.layouts = cpu, layouts
        self._desks: list[Desk] = []
        self._array_words: defaultdict[str, ctypes.c_int64] = defaultdict(ctypes.c_int64)
        self._states: dict[str, PackedArray] = {}
        self._partial_gradients: dict[str, NDArray[np.float32]] = {}
        self._kept: dict[tuple[str, int, int], NDArray[np.float32]] = {}

    def state(self, name: str) -> PackedArray:
        """A parameter, gradient or moment."""
        if name not in self._states:
            self._states[name] = PackedArray(self.layouts[parameter_of(name, self.layouts)])
        return self._states[name]

    def partial_gradients(self, parameter: str, shares: int) -> int:
        """The address of one for each share, end to end."""
        if parameter not in self._partial_gradients:
            floats = shares * self.layouts[parameter].size
            self._partial_gradients[parameter] = aligned_zeros(floats)
        return address_of(self._partial_gradients[parameter])

    def kept(self, name: str, rows: int, width: int) -> RowMajor:
        """Narrow rows are padded only to whole vectors, since they all pass through the cache."""
        stride = round_up(width, self.cpu.family.lanes) if width < 128 else row_stride(width)
        if (name, rows, width) not in self._kept:
            self._kept[name, rows, width] = aligned_zeros(rows * stride)
        return RowMajor(address_of(self._kept[name, rows, width]), stride, advance=stride)

    def desk(self, share: int) -> Desk:
        self._desks += [Desk() for _ in range(share + 1 - len(self._desks))]
        return self._desks[share]

    def array_word(self, name: str) -> int:
        """Where kernels find the address of one of the data set's arrays."""
        return ctypes.addressof(self._array_words[name])

    def point_at(self, name: str, array: NDArray[Any] | SparseRows) -> None:
        if not isinstance(array, SparseRows):
            self._array_words[name].value = address_of(array)
            return
        for piece in SPARSE_PIECES:
            self.point_at(f"{name}.{piece}", getattr(array, piece))

    def tally_of(self, job: Job) -> float:
        """Run it, and return what its shares tallied."""
        desks = self._desks[: job.shares]
        for desk in desks:
            desk.tally.fill(0)
        job.run()
        return sum([sum(desk.tally.tolist()) for desk in desks])


class Workspace:
    """One step's buffers, for up to `rows` cases at a time."""

    def __init__(self, widths: Mapping[str, int], rows: int) -> None:
        self.widths, self.rows = widths, rows
        self._buffers: dict[Hashable, tuple[list[RowMajor], NDArray[np.float32]]] = {}

    def buffer(self, name: str) -> RowMajor:
        return self.copies(name, 1)[0]

    def copies(self, name: str, count: int) -> list[RowMajor]:
        return self.pieces(name, [range(self.widths[name])] * count)

    def pieces(self, name: str, columns: list[range]) -> list[RowMajor]:
        """Evenly spaced matrices that each hold only some columns, under their usual numbers."""
        key = (name, *columns)
        if key not in self._buffers:
            stride = row_stride(max(map(len, columns)))
            spacing = self.rows * stride + (_GAP_FLOATS if len(columns) > 1 else 0)
            floats = aligned_zeros(len(columns) * spacing)
            offsets = [number * spacing - own.start for number, own in enumerate(columns)]
            matrices = [
                RowMajor(address_of(floats) + FLOAT_BYTES * each, stride) for each in offsets
            ]
            self._buffers[key] = matrices, floats
        return self._buffers[key][0]
