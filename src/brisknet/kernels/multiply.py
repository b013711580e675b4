"""The register-tiled matrix product, which ends each tile with work of the caller's choice.

The left matrix is read one element at a time and broadcast, so it may be transposed for free.
The right one is read as vectors, a panel at a time. Back-propagation's three products are:

    forward     left = values             right = weights
    backward    left = errors             right = weights, transposed into scratch first
    gradient    left = values transposed  right = errors

Sizes are arguments. Rows at the edge go to ever shorter tiles; columns at the edge go to another
call, with narrower panels.
"""

from collections.abc import Iterator
from functools import cache

from brisknet.kernels import lookahead
from brisknet.kernels.builder import Builder
from brisknet.kernels.compiler import Kernel, kernel
from brisknet.kernels.cpus import LINE_FLOATS, Cpu, Tile
from brisknet.kernels.epilogues import Epilogue, Patch
from brisknet.kernels.matrices import panel_of, start_of
from brisknet.kernels.values import ADDRESS, FLOAT, INDEX, Pointer, Value

_MOST_ROWS = 8  # each takes an address register, and x86-64 has few
_STRETCH = 16
"""Terms of the sum between two rounds of prefetching."""
_LINES_PER_STRETCH = 4
_TERMS_AHEAD = 4
"""Each term of a transposed left matrix is in a new cache line, which would be waited for."""


@cache
def multipliers(cpu: Cpu, tile: Tile, ending: Epilogue, transposed: bool) -> dict[int, Kernel]:
    """A kernel for every panel width, all made at once so that no new shape has to wait."""
    return {
        vectors * cpu.family.lanes: multiply(cpu, narrowed(tile, vectors), ending, transposed)
        for vectors in range(1, tile.vectors + 1)
    }


@kernel
def multiply(code: Builder, tile: Tile, ending: Epilogue, transposed: bool) -> None:
    """A gradient walks down each panel in turn, the order that its result is stored in. The other
    products walk along rows. Either way the prefetcher is not led into another thread's data."""
    panels = code.integer("panels")
    if transposed:
        places = (
            (*rows, panel) for panel in code.range(0, panels) for rows in row_tiles(code, tile)
        )
    else:
        places = (
            (*rows, panel) for rows in row_tiles(code, tile) for panel in code.range(0, panels)
        )
    for row, shape, panel in places:
        patch = Patch(code, row, panel, shape)
        ending.finish(patch, _Sums(patch, transposed).compute(ending))


def row_tiles(code: Builder, tile: Tile) -> Iterator[tuple[Value, Tile]]:
    """Loops over the rows: whole tiles, then ever shorter ones."""
    rows, next_row = code.integer("rows"), code.variable(0, INDEX)
    for height in (tile.rows, *(height for height in (8, 4, 2, 1) if height < tile.rows)):
        for row in code.range(next_row.value, rows - (height - 1), height):
            yield row, Tile(height, tile.vectors, tile.unroll if height == tile.rows else 1)
            next_row.value = row + height


def narrowed(tile: Tile, vectors: int) -> Tile:
    """A narrower tile is taller, to keep as many sums in flight."""
    rows = max(tile.rows, min(_MOST_ROWS, 2 * tile.rows - 1, tile.rows * tile.vectors // vectors))
    return Tile(rows, vectors, tile.unroll)


class _Sums:
    """One tile's sums, and the pointers that walk down both matrices to make them."""

    def __init__(self, patch: Patch, transposed: bool) -> None:
        code = self._code = patch.code
        self._patch, self._transposed = patch, transposed
        self._rows = range(patch.tile.rows)
        self._totals = [[code.variable(0, code.vector) for _ in patch.columns] for _ in self._rows]
        self._right = code.variable(panel_of(code, "right", patch.panel).address, ADDRESS)
        left, self._left_stride = start_of(code, "left").to(FLOAT), code.integer("left_row_stride")
        if transposed:
            self._left = code.variable((left + patch.row).address, ADDRESS)
        else:
            starts = (left + (patch.row + row) * self._left_stride for row in self._rows)
            self._left_rows = [start.opaque() for start in starts]

    def compute(self, ending: Epilogue) -> list[list[Value]]:
        code, depth = self._code, self._code.integer("depth")
        self._edge = ending.edge(code) if code.cpu.family.masks_loads else None
        for start in code.range(0, depth, _STRETCH):
            with code.when(start + _STRETCH <= depth):
                self._prefetch(ending, start)
            self._add_terms(start, (start + _STRETCH).at_most(depth))
        return [[total.value for total in row] for row in self._totals]

    def _prefetch(self, ending: Epilogue, start: Value) -> None:
        """A few lines each time: a burst would stall as soon as the miss buffers were full."""
        code, patch = self._code, self._patch
        lookahead.prefetch(code, _LINES_PER_STRETCH)
        if states := [patch.packed(name) for name in ending.packed_matrices()]:
            floats = _LINES_PER_STRETCH * LINE_FLOATS
            first = start * (floats // _STRETCH)
            stop = (first + floats).at_most(patch.tile.rows * patch.width)
            for offset in code.range(first, stop, LINE_FLOATS):
                for state in states:
                    (state + offset).prefetch()

    def _add_terms(self, start: Value, stop: Value) -> None:
        code, unroll = self._code, self._patch.tile.unroll
        rest = stop - ((stop - start) & (unroll - 1)) if unroll > 1 else start
        for level in code.range(start, rest, unroll) if unroll > 1 else []:
            for offset in range(unroll):
                self._add_outer_product(level + offset)
                code.settle(total.value for row in self._totals for total in row)
        for level in code.range(rest, stop):
            self._add_outer_product(level)

    def _add_outer_product(self, level: Value) -> None:
        code = self._code
        right = Pointer(self._right.value, code.vector)
        *whole, last = (right + column for column in self._patch.columns)
        vectors = [each[0] for each in whole]
        vectors.append(last[0] if self._edge is None else last.load_where(self._edge))
        self._right.value = (right + code.integer("right_row_stride")).opaque().address
        if self._transposed:
            left = Pointer(self._left.value, FLOAT)
            places = [left + row for row in self._rows]
            (places[-1] + self._left_stride * _TERMS_AHEAD).prefetch()
            self._left.value = (left + self._left_stride).opaque().address
        else:
            places = [row + level for row in self._left_rows]
        for place, totals in zip(places, self._totals):
            element = place[0].splat(code.lanes)
            for vector, total in zip(vectors, totals):
                total.value = element.intrinsic("fmuladd", vector, total.value)
