"""The register-tiled product of matrices that are never built, but read through two tables.

    result[number] = ending(sum over levels of left[start + offset] * right[row])

`row_table` has (start, number) for each row, and `level_table` has (offset, row) for each term.
With pixels for rows and a filter's taps for terms, that is a convolution with no im2col copy. The
other way round it is the filter's gradient. `batches` of products share the tables, as Winograd's
do.
"""

from dataclasses import dataclass

from brisknet.kernels.builder import Builder
from brisknet.kernels.compiler import kernel
from brisknet.kernels.cpus import LINE_FLOATS, Tile
from brisknet.kernels.epilogues import Epilogue, Patch
from brisknet.kernels.matrices import panel_of, panel_row
from brisknet.kernels.multiply import narrowed, row_tiles
from brisknet.kernels.values import FLOAT, INDEX, Pointer, Value

ENTRY_WORDS = 2


@dataclass(frozen=True)
class ListedPatch(Patch):
    batch: Value

    def entry(self, row: int) -> Pointer:
        return self.code.pointer("row_table", INDEX) + (self.row + row) * ENTRY_WORDS

    def rows_of(self, matrix: str) -> list[Pointer]:
        first = self.batch * self.code.integer("batch_rows")
        numbers = (first + self.entry(row)[1] for row in range(self.tile.rows))
        return [panel_row(self.code, matrix, self.panel, number) for number in numbers]


@kernel
def multiply_gathered(
    code: Builder, tile: Tile, vectors: int, ending: Epilogue, streams: bool
) -> None:
    """For panels that are so many `vectors` wide. If it `streams`, the left matrix is an ordinary
    one that may be out of cache, and each tile prefetches the rows of the next."""
    for batch in code.range(0, code.integer("batches")):
        for row, shape in row_tiles(code, narrowed(tile, vectors)):
            for panel in code.range(0, code.integer("panels")):
                patch = ListedPatch(code, row, panel, shape, batch)
                ending.finish(patch, _sums(patch, streams))


def _sums(patch: ListedPatch, streams: bool) -> list[list[Value]]:
    code, rows, unroll = patch.code, range(patch.tile.rows), patch.tile.unroll
    left = code.pointer("left", FLOAT) + patch.batch * code.integer("left_batch_stride")
    right = panel_of(code, "right", patch.panel) + patch.batch * code.integer("right_batch_stride")
    lefts, right = [(left + patch.entry(row)[0]).opaque() for row in rows], right.opaque()
    totals = [[code.variable(0, code.vector) for _ in patch.columns] for _ in rows]

    def add_term(entry: Pointer) -> None:
        offset, start = entry[0], right + entry[1] * code.integer("right_row_stride")
        vectors = [start[column] for column in patch.columns]
        for left, row in zip(lefts, totals):
            element = left[offset].splat(code.lanes)
            for vector, total in zip(vectors, row):
                total.value = element.intrinsic("fmuladd", vector, total.value)

    table, words = code.pointer("level_table", INDEX), code.integer("depth") * ENTRY_WORDS
    rest = words & -(unroll * ENTRY_WORDS) if unroll > 1 else 0
    for word in code.range(0, rest, unroll * ENTRY_WORDS) if unroll > 1 else []:
        if streams:
            _prefetch_next_rows(patch, lefts[0], word)
        for offset in range(unroll):
            add_term(table + word + offset * ENTRY_WORDS)
            code.settle(total.value for row in totals for total in row)
    for word in code.range(rest, words, ENTRY_WORDS):
        add_term(table + word)
    return [[total.value for total in row] for row in totals]


def _prefetch_next_rows(patch: ListedPatch, left: Pointer, word: Value) -> None:
    """As large a part of them as one round of the unrolled loop reads of these."""
    rows, unroll = patch.tile.rows, patch.tile.unroll
    first = left + patch.code.integer("left_row_stride") * rows + word * -(-rows // ENTRY_WORDS)
    for offset in range(0, rows * unroll, LINE_FLOATS):
        (first + offset).prefetch()
