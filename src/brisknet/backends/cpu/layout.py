"""Where matrices lie in memory, and how parameters are copied to and from that layout.

Buffers are row-major, with rows padded to whole cache lines. Parameters are stored panel by
panel, a panel being a strip of columns as wide as a tile, so that kernels read them in order.
The padding of parameters is zero and stays zero, because that of the buffers' gradients is.
"""

import ctypes
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from brisknet.kernels.cpus import LINE_FLOATS
from brisknet.tuning.schedules import Tiling

FLOAT_BYTES = 4
_ALIGNMENT = 128


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned_zeros(count: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    skip = -address_of(raw) % _ALIGNMENT
    return raw[skip : skip + size].view(dtype)


def address_of(array: NDArray[Any]) -> int:
    """Return the address of an array's data.

    It is the first field after the header, as NumPy's C interface has it. `array.ctypes.data` says
    the same, and takes as long as a small network takes to predict a row.
    """
    return ctypes.c_ssize_t.from_address(id(array) + object.__basicsize__).value


def array_at(address: int, count: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """View memory as an array, which does not keep it alive."""
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), dtype)


def row_stride(columns: int) -> int:
    """Pad a row to an odd number of cache lines, to spread a column over the cache's sets."""
    return (round_up(columns, LINE_FLOATS) // LINE_FLOATS | 1) * LINE_FLOATS


def divide(count: int, parts: int) -> list[range]:
    """Divide `range(count)` into consecutive ranges that differ in length by one at most."""
    return [range(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def blocks(whole: range, longest: int, multiple: int = 1) -> list[range]:
    """Cut a range into the fewest blocks of like length, all but the last a `multiple` long."""
    if len(whole) <= longest:
        return [whole]
    length = round_up(-(-len(whole) // -(-len(whole) // longest)), multiple)
    return [whole[start : start + length] for start in range(0, len(whole), length)]


class Panels(NamedTuple):
    """Neighbouring panels of equal width: what one kernel call covers."""

    first: int
    width: int
    number: int

    @property
    def stop(self) -> int:
        return self.first + self.width * self.number

    @property
    def columns(self) -> range:
        return range(self.first, self.stop)

    def in_groups(self, most: int) -> Iterator["Panels"]:
        for group in blocks(range(self.number), max(1, most)):
            yield Panels(self.first + group.start * self.width, self.width, len(group))


def cut_panels(columns: int, lanes: int, widest: int, groups: int = 1) -> list[list[Panels]]:
    """Cut columns into even panels for each group of threads: 7 vectors become 4 + 3."""
    cuts = []
    for vectors in divide(-(-columns // lanes), groups):
        number = -(-len(vectors) // widest)
        narrow, wide_number = divmod(len(vectors), max(1, number))
        wide = Panels(vectors.start * lanes, (narrow + 1) * lanes, wide_number)
        rest = Panels(wide.stop, narrow * lanes, number - wide_number)
        cuts.append([panels for panels in (wide, rest) if panels.number])
    return cuts


def in_strips(columns: list[Panels], count: int) -> list[list[Panels]]:
    """Divide panels into so many strips of like width, or as near as whole panels allow."""
    span = span_of(columns)

    def strip_of(panel: Panels) -> int:
        return (panel.first + panel.width // 2 - span.start) * count // len(span)

    return [
        [
            Panels(alike[0].first, width, len(alike))
            for width, group in groupby(strip, lambda panel: panel.width)
            if (alike := list(group))
        ]
        for _, strip in groupby(one_by_one(columns), strip_of)
    ]


def one_by_one(columns: list[Panels]) -> Iterator[Panels]:
    return (panel for panels in columns for panel in panels.in_groups(1))


def span_of(columns: list[Panels]) -> range:
    return range(columns[0].first, columns[-1].stop)


class RowMajor(NamedTuple):
    """A matrix that is stored row by row."""

    address: int
    stride: int
    """Floats from one row to the next. Zero repeats one row, as a bias needs."""
    advance: int = 0
    """Floats to skip for each sample before the batch: the stride, in a buffer that is kept."""

    def at(self, row: int, column: int = 0) -> int:
        return self.address + (row * self.stride + column) * FLOAT_BYTES

    def arguments(self, name: str, row: int, panels: Panels) -> dict[str, int]:
        """Return the arguments by which a kernel takes these panels, from a row on, as `name`."""
        return _arguments(name, self.at(row, panels.first), self.stride, panels.width)


class Panelled(NamedTuple):
    """A matrix that is stored panel by panel."""

    address: int
    depth: int
    """Rows in each panel."""

    def arguments(self, name: str, row: int, panels: Panels) -> dict[str, int]:
        offset = panels.first * self.depth + row * panels.width
        address = self.address + offset * FLOAT_BYTES
        return _arguments(name, address, panels.width, self.depth * panels.width)


@dataclass(frozen=True)
class ParameterLayout:
    """How one parameter is cut into panels, and those divided among groups of threads."""

    shape: tuple[int, ...]
    tiling: Tiling
    depth: int
    groups: list[list[Panels]]

    @classmethod
    def of(cls, shape: tuple[int, ...], lanes: int, tiling: Tiling) -> "ParameterLayout":
        # Weights get rows of zeros up to a whole vector, so that transposing needs no edge sample.
        depth = round_up(shape[-2], lanes) if len(shape) > 1 else 1
        if len(shape) > 2:  # an odd row keeps a filter's taps in different sets of the cache
            depth = (depth + 1) * math.prod(shape[:-2])
        groups = cut_panels(shape[-1], lanes, tiling.tile.vectors, tiling.groups)
        return cls(shape, tiling, depth, groups)

    @classmethod
    def row_major(cls, shape: tuple[int, ...], lanes: int, tiling: Tiling) -> "ParameterLayout":
        """Lay a parameter out as one wide panel, so that it is like a buffer."""
        return cls(
            shape, tiling, math.prod(shape[:-1]), [[Panels(0, round_up(shape[-1], lanes), 1)]]
        )

    @property
    def rows(self) -> int:
        """The rows of each tap's matrix. Only filters have more than one tap."""
        return self.shape[-2] if len(self.shape) > 1 else 1

    @property
    def taps(self) -> int:
        return math.prod(self.shape[:-2])

    @property
    def panels(self) -> list[Panels]:
        return [panels for group in self.groups for panels in group]

    @property
    def width(self) -> int:
        """The columns, with their padding."""
        return self.panels[-1].stop

    @property
    def size(self) -> int:
        return self.width * self.depth


class PackedArray:
    """A parameter, gradient or moment in the kernels' layout, read and written in the canonical."""

    def __init__(self, layout: ParameterLayout) -> None:
        self._layout = layout
        self.floats = aligned_zeros(layout.size)
        self.matrix = Panelled(address_of(self.floats), layout.depth)
        self._single_panel = self._whole_view()

    def read(self) -> NDArray[np.float32]:
        if self._single_panel is not None:
            return self._single_panel.copy()
        values = np.empty(self._layout.shape, np.float32)
        for packed, plain in self._matching_views(values):
            plain[...] = packed
        return values

    def write(self, values: NDArray[np.float32]) -> None:
        if values.shape != self._layout.shape:
            raise ValueError(f"expected the shape {self._layout.shape}, not {values.shape}")
        self.floats.fill(0)  # a diverged run may have left NaN in the padding
        if self._single_panel is not None:
            self._single_panel[...] = values
            return
        for packed, plain in self._matching_views(values):
            packed[...] = plain

    def _whole_view(self) -> NDArray[np.float32] | None:
        """Return one view of all the values, if the layout allows it.

        A cascade's small arrays go to and fro in every epoch.
        """
        layout = self._layout
        if len(layout.shape) == 1:
            return self.floats[: layout.shape[0]]
        if len(layout.shape) == 2 and sum(panels.number for panels in layout.panels) == 1:
            return self.floats.reshape(layout.depth, -1)[: layout.rows, : layout.shape[1]]
        return None

    def _matching_views(self, values: NDArray[Any]) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """Pair packed views with plain ones: whole panels, then one that the edge cuts short."""
        taps, rows, depth = self._layout.taps, self._layout.rows, self._layout.depth
        matrix = values.reshape(taps, rows, -1)
        for panels in self._layout.panels:
            floats = self.floats[panels.first * depth : panels.stop * depth]
            packed = floats.reshape(panels.number, taps, -1, panels.width).transpose(1, 2, 0, 3)
            plain = matrix[..., panels.first : panels.stop]
            whole, rest = divmod(plain.shape[-1], panels.width)
            yield (
                packed[:, :rows, :whole],
                plain[..., : whole * panels.width].reshape(taps, rows, whole, panels.width),
            )
            if rest:
                yield packed[:, :rows, whole, :rest], plain[..., -rest:]


def _arguments(name: str, address: int, row_stride: int, panel_stride: int) -> dict[str, int]:
    return {name: address, f"{name}_row_stride": row_stride, f"{name}_panel_stride": panel_stride}
