"""The register-tiled matrix product, which ends each tile with an epilogue of the caller's choice.

The left matrix is read one element at a time and broadcast, so it may be transposed for free.
The right one is read as vectors, a panel at a time. Back-propagation's three products are:

    forward     left = values             right = weights
    backward    left = grads              right = weights, transposed into scratch first
    gradient    left = values transposed  right = grads

Sizes are arguments. Rows at the edge go to ever shorter tiles; columns at the edge go to another
call, with narrower panels.

The `pack` kernels lay a matrix out as a right-hand side, panel by panel. `dot` and `axpy` are the
two ways to multiply a matrix by one column without padding it.
"""

from collections.abc import Iterator
from functools import cache, reduce
from operator import add

from brisknet.kernels.builder import Builder, panel_of, panel_row, row_of, start_of, sweep
from brisknet.kernels.compiler import Kernel, kernel
from brisknet.kernels.cpus import LINE_FLOATS, Cpu, Tile
from brisknet.kernels.elementary import across_lanes
from brisknet.kernels.epilogues import Epilogue, Scale, TilePosition
from brisknet.kernels.gather import prefetch_queued
from brisknet.kernels.microkernels import FLOAT32, Microkernel
from brisknet.kernels.values import ADDRESS, FLOAT, INDEX, Pointer, Value

_MOST_ROWS = 8  # each takes an address register, and x86-64 has few
_STRETCH = 16
"""Terms of the sum between two rounds of prefetching."""
_LINES_PER_STRETCH, _QUEUED_LINES_PER_STRETCH = 4, 8
_TERMS_AHEAD = 4
"""Each term of a transposed left matrix is in a new cache line, which would be waited for."""


@cache
def multipliers(
    cpu: Cpu, tile: Tile, epilogue: Epilogue, transposed: bool, micro: Microkernel
) -> dict[int, Kernel]:
    """Compile the product for every panel width at once, so that no new shape has to wait."""
    return {
        vectors * cpu.family.lanes: multiply(
            cpu, narrowed(tile, vectors), epilogue, transposed, micro
        )
        for vectors in range(1, tile.vectors + 1)
    }


@kernel
def multiply(
    code: Builder, tile: Tile, epilogue: Epilogue, transposed: bool, micro: Microkernel = FLOAT32
) -> None:
    """Multiply two matrices tile by tile, the left one maybe `transposed`.

    A gradient walks down each panel in turn, the order that its result is stored in. The other
    products walk along rows. Either way the prefetcher is not led into another thread's data.
    """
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
        position = TilePosition(code, row, panel, shape)
        epilogue.finish(position, _Sums(position, transposed, micro).compute(epilogue))


def row_tiles(code: Builder, tile: Tile) -> Iterator[tuple[Value, Tile]]:
    """Loop over the rows in whole tiles, then in ever shorter ones."""
    rows, next_row = code.integer("rows"), code.variable(0, INDEX)
    for height in (tile.rows, *(height for height in (8, 4, 2, 1) if height < tile.rows)):
        for row in code.range(next_row.value, rows - (height - 1), height):
            yield row, Tile(height, tile.vectors, tile.unroll if height == tile.rows else 1)
            next_row.value = row + height


def narrowed(tile: Tile, vectors: int) -> Tile:
    """Narrow a tile to so many vectors, and make it taller to keep as many sums in flight."""
    rows = max(tile.rows, min(_MOST_ROWS, 2 * tile.rows - 1, tile.rows * tile.vectors // vectors))
    return Tile(rows, vectors, tile.unroll)


@kernel
def pack(code: Builder) -> None:
    """Copy `rows` by `columns`, a panel at a time. Lanes past its edge become zero."""
    width, columns = code.integer("width"), code.integer("columns")
    for row in code.range(0, code.integer("rows")):
        for panel in code.range(0, code.integer("panels")):
            source, output = (panel_row(code, each, panel, row) for each in ("source", "output"))
            left = columns - panel * width
            whole = left.at_most(width) & -code.lanes
            for column in code.range(0, whole, code.lanes):
                output[column] = source[column]
            with code.when(whole < width):
                output[whole] = (source + whole).load_where(code.first_lanes(left - whole))


@kernel
def pack_transposed(code: Builder) -> None:
    """Transpose whole squares of lanes by lanes, from panels into panels."""
    source_width, output_width = code.integer("source_width"), code.integer("output_row_stride")
    stride = code.integer("source_row_stride")
    for panel in code.range(0, code.integer("panels")):
        for source_panel in code.range(0, code.integer("source_panels")):
            for column in code.range(0, output_width, code.lanes):
                source = panel_row(code, "source", source_panel, panel * output_width + column)
                output = panel_row(code, "output", panel, source_panel * source_width) + column
                for row in code.range(0, source_width, code.lanes):
                    square = [(source + row)[stride * lane] for lane in range(code.lanes)]
                    for lane, vector in enumerate(transpose_square(square)):
                        (output + row * output_width)[output_width * lane] = vector


@kernel
def pack_columns(code: Builder) -> None:
    """Pack a source that is stored column by column. Lanes past its edge become zero."""
    width, rows = code.integer("output_row_stride"), code.integer("rows")
    for panel in code.range(0, code.integer("panels")):
        for column in code.range(0, width, code.lanes):
            first, last = panel * width + column, code.integer("columns") - 1
            sources = [
                row_of(code, "source", (first + lane).at_most(last)) for lane in range(code.lanes)
            ]
            exist = code.first_lanes(last + 1 - first)
            for row in code.range(0, rows, code.lanes):
                inside = code.first_lanes(rows - row)
                square = [(source + row).load_where(inside) for source in sources]
                output = panel_row(code, "output", panel, row) + column
                for lane, vector in enumerate(transpose_square(square)):
                    output[width * lane] = exist.choose(vector, 0)


def transpose_square(square: list[Value]) -> list[Value]:
    """Transpose vectors by swapping the off-diagonal blocks of size 1, then 2, 4 and so on."""
    lanes = len(square)
    for size in (1 << level for level in range(lanes.bit_length() - 1)):
        upper = [lane - size + lanes if lane & size else lane for lane in range(lanes)]
        lower = [lane + lanes if lane & size else lane + size for lane in range(lanes)]
        square = [
            square[row & ~size].shuffle(square[row | size], lower if row & size else upper)
            for row in range(lanes)
        ]
    return square


@kernel
def dot(code: Builder, vectors: int, accumulates: bool) -> None:
    """Compute output[row] = alpha * (left[row] . right) + beta * output[row].

    It keeps `vectors` sums in flight.
    """
    right, epilogue = code.pointer("right"), Scale(accumulates, ragged=False)
    for row in code.range(0, code.integer("rows")):
        left, output = row_of(code, "left", row), row_of(code, "output", row).to(FLOAT)
        totals = [code.variable(0, code.vector) for _ in range(vectors)]
        for number, at, inside in sweep(code, code.integer("depth"), vectors):
            lefts, rights = ((each + at).load_where(inside) for each in (left, right))
            totals[number].value += lefts * rights
        total = across_lanes(reduce(add, (each.value for each in totals)), add).lane(0)
        output[0] = epilogue.scaled(code, total, output[0])


@kernel
def axpy(code: Builder, vectors: int, accumulates: bool) -> None:
    """Compute output = alpha * sum(right[term] * left[term]) + beta * output.

    It adds `vectors` terms at a time, so that the output is read and written less often.
    """
    output, length, depth = code.pointer("output"), code.integer("rows"), code.integer("depth")
    for _, at, inside in sweep(code, length, 1):
        old = (output + at).load_where(inside)
        scaled = old * code.real("beta") if accumulates else code.constant(code.vector, 0)
        (output + at).store_where(inside, scaled)
    whole = depth // vectors * vectors
    for start, stop, together in ((0, whole, vectors), (whole, depth, 1)):
        for first in code.range(start, stop, together):
            numbers = [first + number for number in range(together)]
            factors = [
                row_of(code, "right", term).to(FLOAT)[0] * code.real("alpha") for term in numbers
            ]
            lefts = [row_of(code, "left", term) for term in numbers]
            for _, at, inside in sweep(code, length, 1):
                terms = (
                    (left + at).load_where(inside) * factor for left, factor in zip(lefts, factors)
                )
                (output + at).store_where(
                    inside, reduce(add, terms, (output + at).load_where(inside))
                )


class _Sums:
    """One tile's sums, and the pointers that walk down both matrices to make them."""

    def __init__(self, position: TilePosition, transposed: bool, micro: Microkernel) -> None:
        code = self._code = position.code
        self._position, self._transposed, self._micro = position, transposed, micro
        self._words = micro.word.times(code.lanes)
        self._rows = range(position.tile.rows)
        self._totals = [
            [code.variable(0, self._words) for _ in position.columns] for _ in self._rows
        ]
        self._right = code.variable(panel_of(code, "right", position.panel).address, ADDRESS)
        left = start_of(code, "left").to(micro.word)
        self._left_stride = code.integer("left_row_stride")
        if transposed:
            self._left = code.variable((left + position.row).address, ADDRESS)
        else:
            starts = (left + (position.row + row) * self._left_stride for row in self._rows)
            self._left_rows = [start.opaque() for start in starts]

    def compute(self, epilogue: Epilogue) -> list[list[Value]]:
        code, depth = self._code, self._code.integer("depth")
        self._edge = epilogue.edge(code) if code.cpu.family.masks_loads else None
        if names := epilogue.row_matrices():
            with code.when(code.integer("streams") > 0):
                for row in (row for name in names for row in self._position.rows_of(name)):
                    for column in range(0, self._position.width, LINE_FLOATS):
                        (row + column).prefetch()
        for start in code.range(0, depth, _STRETCH):
            with code.when(start + _STRETCH <= depth):
                self._prefetch(epilogue, start)
            self._add_terms(start, (start + _STRETCH).at_most(depth))
        return [[total.value.convert(FLOAT) for total in row] for row in self._totals]

    def _prefetch(self, epilogue: Epilogue, start: Value) -> None:
        """Prefetch a few lines. A burst would stall as soon as the miss buffers were full."""
        code, position = self._code, self._position
        prefetch_queued(code, _QUEUED_LINES_PER_STRETCH)
        if states := [position.packed(name) for name in epilogue.packed_matrices()]:
            floats = _LINES_PER_STRETCH * LINE_FLOATS
            first = start * (floats // _STRETCH)
            stop = (first + floats).at_most(position.tile.rows * position.width)
            for offset in code.range(first, stop, LINE_FLOATS):
                for state in states:
                    (state + offset).prefetch()

    def _add_terms(self, start: Value, stop: Value) -> None:
        code, unroll = self._code, self._position.tile.unroll
        rest = stop - ((stop - start) & (unroll - 1)) if unroll > 1 else start
        for term in code.range(start, rest, unroll) if unroll > 1 else []:
            for offset in range(unroll):
                self._add_outer_product(term + offset)
                code.settle(total.value for row in self._totals for total in row)
        for term in code.range(rest, stop):
            self._add_outer_product(term)

    def _add_outer_product(self, term: Value) -> None:
        code = self._code
        right = Pointer(self._right.value, self._words)
        *whole, last = (right + column for column in self._position.columns)
        vectors = [each[0] for each in whole]
        vectors.append(last.load_where(self._edge))
        self._right.value = (right + code.integer("right_row_stride")).opaque().address
        if self._transposed:
            left = Pointer(self._left.value, self._micro.word)
            places = [left + row for row in self._rows]
            (places[-1] + self._left_stride * _TERMS_AHEAD).prefetch()
            self._left.value = (left + self._left_stride).opaque().address
        else:
            places = [row + term for row in self._left_rows]
        for place, totals in zip(places, self._totals):
            element = place[0].splat(code.lanes)
            for vector, total in zip(vectors, totals):
                total.value = self._micro.multiply_add(element, vector, total.value)
