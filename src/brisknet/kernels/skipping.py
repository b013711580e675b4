"""The product that skips the zeros of its left matrix, such as ReLU leaves.

It holds a row or two of sums in registers, and adds the terms that are not zero in their usual
order. So the sums are those of `multiply`, to the bit. Each term reads a whole row of the right
matrix, which must therefore be a block that fits in the first-level cache.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import and_

from brisknet.kernels.builder import Builder, row_of
from brisknet.kernels.compiler import kernel
from brisknet.kernels.cpus import LINE_FLOATS, Cpu
from brisknet.kernels.gather import prefetch_queued
from brisknet.kernels.microkernels import Microkernel
from brisknet.kernels.values import BITS, FLOAT, INDEX, Index, Pointer, Value

MOST_TERMS = 64
"""The terms of one call, each of which has a bit in a mask."""
_LINES_PER_ROW = 8


@kernel
def multiply_skipping(code: Builder, vectors: int, transposed: bool, micro: Microkernel) -> None:
    """Add a block's terms to `addend`. Unless this is the `last` block, the sums stay words."""
    rows, depth, stride = (code.integer(name) for name in ("rows", "depth", "left_row_stride"))
    between_rows, between_terms = (1, stride) if transposed else (stride, 1)
    together = rows_together(code.cpu, vectors)
    for first in code.range(0, rows, code.lanes):
        left = code.pointer("left", micro.word.times(code.lanes)) + first * between_rows
        count = (rows - first).at_most(code.lanes)
        masks = (
            column_masks(code, depth, lambda term: left[term * stride])  # noqa: B023
            if transposed
            else _row_masks(code, left, count)
        )
        for lane in code.range(0, count, together):
            prefetch_queued(code, _LINES_PER_ROW * together)
            if transposed:
                _prefetch_columns(code, left, lane, together)
            lanes = [(lane + each).at_most(count - 1) for each in range(together)]
            sums = [
                _RowSums(
                    code, vectors, micro, first + each, left + each * between_rows, masks[each]
                )
                for each in lanes
            ]
            for group in [sums, *([each] for each in sums)] if together > 1 else [sums]:
                with code.repeat_while(partial(_have_terms, group)):
                    for each in group:
                        each.add_term(between_terms)
            for each in sums:
                each.store()


def rows_together(cpu: Cpu, vectors: int) -> int:
    """Count the rows whose terms are taken in turn, so that a sum need not wait for itself."""
    return 2 if 2 * vectors + 2 <= cpu.family.registers else 1


@kernel
def count_nonzeros(code: Builder) -> None:
    """Add to two `counts`: the values of a matrix that are not zero, and all its values."""
    counts, found = code.pointer("counts", INDEX), code.variable(0, INDEX)
    rows, columns = code.integer("rows"), code.integer("columns") & -code.lanes
    for row in code.range(0, rows):
        for column in code.range(0, columns, code.lanes):
            lanes = row_of(code, "source", row)[column].differs(0).as_bits()
            found.value += lanes.intrinsic("ctpop")
    counts[0] += found.value
    counts[1] += rows * columns


def column_masks(code: Builder, count: Value, vector_at: Callable[[Value], Value]) -> Pointer:
    """Give each lane a mask of those of `count` vectors, up to 64, in which it is not zero."""
    kind, halves = BITS.times(code.lanes), []
    for first in (0, MOST_TERMS // 2):
        mask, bit = code.variable(0, kind), code.variable(1, kind)
        for term in code.range(first, count.at_most(first + MOST_TERMS // 2)):
            mask.value |= vector_at(term).differs(0).choose(bit.value, 0)
            bit.value += bit.value
        halves.append(mask.value.convert(INDEX))
    masks = halves[0] | halves[1] << MOST_TERMS // 2
    return code.variable(masks, masks.type).slot.to(INDEX)


def _prefetch_columns(code: Builder, left: Pointer, share: Value, shares: int) -> None:
    """Prefetch a share of the lines that a transposed matrix's next rows are in."""
    stride, lines = code.integer("left_row_stride"), MOST_TERMS * shares // code.lanes
    first = left + (share * (lines // shares) * stride + LINE_FLOATS)
    for line in range(lines):
        (first + stride * line).prefetch(into_level=2)


def _row_masks(code: Builder, left: Pointer, count: Value) -> Pointer:
    """Give each of `count` rows a mask of its terms that are not zero."""
    depth, masks = code.integer("depth"), code.variable(0, INDEX.times(code.lanes)).slot.to(INDEX)
    inside = code.compute(INDEX, f"lshr {INDEX} -1, {(MOST_TERMS - depth).text}")
    for row in code.range(0, count):
        start, mask = left + row * code.integer("left_row_stride"), code.variable(0, INDEX)
        for term in code.range(0, depth, code.lanes):
            (start + term + MOST_TERMS).prefetch(into_level=2)  # for the next block
            mask.value |= start[term].differs(0).as_bits() << term
        masks[row] = mask.value & inside
    return masks


class _RowSums:
    """One row's sums, and the mask of the terms that it has yet to add."""

    def __init__(
        self,
        code: Builder,
        vectors: int,
        micro: Microkernel,
        row: Value,
        left: Pointer,
        mask: Value,
    ) -> None:
        self._code, self._micro, self._row, self._left = code, micro, row, left.to(micro.word)
        self._columns, self._words = range(0, vectors * code.lanes, code.lanes), left.type
        self.terms = code.variable(mask, INDEX)
        addend = row_of(code, "addend", row).to(left.type)
        self._totals = [code.variable(addend[column], left.type) for column in self._columns]

    def add_term(self, between_terms: Index) -> None:
        code, term = self._code, self._code.take_lowest_bit(self.terms)
        element = self._left[term * between_terms].splat(code.lanes)
        right = row_of(code, "right", term).to(self._words).opaque()
        for column, total in zip(self._columns, self._totals):
            total.value = self._micro.multiply_add(element, right[column], total.value)

    def store(self) -> None:
        if self._micro.word != FLOAT:
            with self._code.when(self._code.integer("last") > 0):
                for total in self._totals:
                    total.value = total.value.convert(FLOAT).reinterpret(self._micro.word)
        output = row_of(self._code, "output", self._row).to(self._words)
        for column, total in zip(self._columns, self._totals):
            output[column] = total.value


def _have_terms(rows: list[_RowSums]) -> Value:
    return reduce(and_, (each.terms.value.differs(0) for each in rows))
