"""The register-tiled product of matrices that are never built, but read through two tables.

    result[number] = epilogue(sum over terms of left[start + offset] * right[row])

`row_table` has (start, number) for each row, and `term_table` has (offset, row) for each term.
With pixels for rows and a filter's taps for terms, that is a convolution with no im2col copy. The
other way round it is the filter's gradient. `batches` of products share the tables, as Winograd's
do.

With so few filters that they fit in one vector, every multiply-add would need a load of its own.
But along a line of an image, pixel i at tap j reads what pixel i + 1 does at tap j - 1. So in
`multiply_sliding` both come in *runs*, and one load serves all the pairs that share it. A run of
rows has an entry for each in `row_table`. A run of terms has one in `term_table`, and its rows of
the right matrix lie `term_rows` apart.
"""

from dataclasses import dataclass
from typing import NamedTuple

from brisknet.kernels.builder import Builder, panel_of, panel_row
from brisknet.kernels.compiler import kernel
from brisknet.kernels.cpus import LINE_FLOATS, Tile
from brisknet.kernels.epilogues import Epilogue, TilePosition
from brisknet.kernels.multiply import narrowed, row_tiles
from brisknet.kernels.values import FLOAT, INDEX, Pointer, Value

ENTRY_WORDS = 2

_MOST_SUMS = 10


@dataclass(frozen=True)
class _IndirectTile(TilePosition):
    """A tile whose rows are entries of `row_table`, in one product of a batch of them."""

    batch: Value

    def entry(self, row: int) -> Pointer:
        return self.code.pointer("row_table", INDEX) + (self.row + row) * ENTRY_WORDS

    def rows_of(self, matrix: str) -> list[Pointer]:
        first = self.batch * self.code.integer("batch_rows")
        numbers = (first + self.entry(row)[1] for row in range(self.tile.rows))
        return [panel_row(self.code, matrix, self.panel, number) for number in numbers]


@kernel
def multiply_indirect(
    code: Builder, tile: Tile, vectors: int, epilogue: Epilogue, streams: bool
) -> None:
    """Multiply through the tables, for panels that are so many `vectors` wide.

    If it `streams`, the left matrix is an ordinary one that may be out of cache, and each tile
    prefetches the rows of the next.
    """
    for batch in code.range(0, code.integer("batches")):
        for row, shape in row_tiles(code, narrowed(tile, vectors)):
            for panel in code.range(0, code.integer("panels")):
                position = _IndirectTile(code, row, panel, shape, batch)
                epilogue.finish(position, _indirect_sums(position, streams))


class Slide(NamedTuple):
    """The lengths of the runs of rows and of terms, and how far apart pixels lie."""

    rows: int
    """The pixels in a run, or for a filter's gradient the taps."""
    terms: int
    step: int
    """Floats from one pixel to the next."""


@kernel
def multiply_sliding(code: Builder, slide: Slide, epilogue: Epilogue) -> None:
    """Multiply through the tables in runs, for a result that is one vector wide."""
    next_row, zero = code.variable(0, INDEX), code.constant(INDEX, 0)
    for runs in sorted({max(1, _MOST_SUMS // slide.rows), 1}, reverse=True):
        height = runs * slide.rows
        for row in code.range(next_row.value, code.integer("rows") - (height - 1), height):
            position = _IndirectTile(code, row, zero, Tile(height, 1), zero)
            epilogue.finish(position, _sliding_sums(position, slide))
            next_row.value = row + height


def _indirect_sums(position: _IndirectTile, streams: bool) -> list[list[Value]]:
    code, rows, unroll = position.code, range(position.tile.rows), position.tile.unroll
    left = code.pointer("left", FLOAT) + position.batch * code.integer("left_batch_stride")
    right = panel_of(code, "right", position.panel) + position.batch * code.integer(
        "right_batch_stride"
    )
    lefts, right = [(left + position.entry(row)[0]).opaque() for row in rows], right.opaque()
    totals = [[code.variable(0, code.vector) for _ in position.columns] for _ in rows]

    def add_term(entry: Pointer) -> None:
        offset, start = entry[0], right + entry[1] * code.integer("right_row_stride")
        vectors = [start[column] for column in position.columns]
        for left, row in zip(lefts, totals):
            element = left[offset].splat(code.lanes)
            for vector, total in zip(vectors, row):
                total.value = element.intrinsic("fmuladd", vector, total.value)

    table, words = code.pointer("term_table", INDEX), code.integer("depth") * ENTRY_WORDS
    rest = words & -(unroll * ENTRY_WORDS) if unroll > 1 else 0
    for word in code.range(0, rest, unroll * ENTRY_WORDS) if unroll > 1 else []:
        if streams:
            _prefetch_next_rows(position, lefts[0], word)
        for offset in range(unroll):
            add_term(table + word + offset * ENTRY_WORDS)
            code.settle(total.value for row in totals for total in row)
    for word in code.range(rest, words, ENTRY_WORDS):
        add_term(table + word)
    return [[total.value for total in row] for row in totals]


def _prefetch_next_rows(position: _IndirectTile, left: Pointer, word: Value) -> None:
    """Prefetch as much of the next tile's rows as one round of the unrolled loop reads of these."""
    rows, unroll = position.tile.rows, position.tile.unroll
    first = left + position.code.integer("left_row_stride") * rows + word * -(-rows // ENTRY_WORDS)
    for offset in range(0, rows * unroll, LINE_FLOATS):
        (first + offset).prefetch()


def _sliding_sums(position: _IndirectTile, slide: Slide) -> list[list[Value]]:
    code, firsts = position.code, range(0, position.tile.rows, slide.rows)
    lefts = [(code.pointer("left", FLOAT) + position.entry(first)[0]).opaque() for first in firsts]
    totals = [code.variable(0, code.vector) for _ in range(position.tile.rows)]
    stride = code.integer("right_row_stride")
    rights = [
        (code.pointer("right") + code.integer("term_rows") * stride * term).opaque()
        for term in range(slide.terms)
    ]
    for word in code.range(0, code.integer("depth") * ENTRY_WORDS, ENTRY_WORDS):
        entry = code.pointer("term_table", INDEX) + word
        vectors = [right[entry[1] * stride] for right in rights]
        starts = [(left + entry[0]).opaque() for left in lefts]
        for place in range(slide.rows + slide.terms - 1):
            for first, start in zip(firsts, starts):
                element = start[place * slide.step].splat(code.lanes)
                for term in range(max(0, place - slide.rows + 1), min(place + 1, slide.terms)):
                    total = totals[first + place - term]
                    total.value = element.intrinsic("fmuladd", vectors[term], total.value)
            code.settle(total.value for total in totals)
    return [[total.value] for total in totals]
