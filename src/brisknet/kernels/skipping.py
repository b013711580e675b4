"""The product that skips the zeros of its left matrix, such as ReLU leaves.

It holds one row of sums in registers, and adds the terms that are not zero in their usual order.
So the sums are those of `multiply`, to the bit. Each term reads a whole row of the right matrix,
which must therefore be a block that fits in the first-level cache.
"""

from collections.abc import Callable, Iterator

from brisknet.kernels.builder import Builder, row_of
from brisknet.kernels.compiler import kernel
from brisknet.kernels.gather import prefetch_queued
from brisknet.kernels.microkernels import Microkernel
from brisknet.kernels.values import BITS, FLOAT, INDEX, Index, Pointer, Value

MOST_TERMS = 64
"""The terms of one call, each of which has a bit in a mask."""
_LINES_PER_ROW = 4


@kernel
def multiply_skipping(code: Builder, vectors: int, transposed: bool, micro: Microkernel) -> None:
    """Add a block's terms to `addend`. Unless this is the `last` block, the sums stay words."""
    words, columns = micro.word.times(code.lanes), range(0, vectors * code.lanes, code.lanes)
    left = code.pointer("left", micro.word)
    for row, terms, start, step in (_down_columns if transposed else _along_rows)(code, left):
        prefetch_queued(code, _LINES_PER_ROW)
        addend, output = row_of(code, "addend", row).to(words), row_of(code, "output", row)
        totals = [code.variable(addend[column], words) for column in columns]
        for term in code.set_bits(terms):
            element = start[term * step].splat(code.lanes)
            right = (code.pointer("right").to(words) + term * columns.stop).opaque()
            for column, total in zip(columns, totals):
                total.value = micro.multiply_add(element, right[column], total.value)
        if micro.word != FLOAT:
            with code.when(code.integer("last") > 0):
                for total in totals:
                    total.value = total.value.convert(FLOAT).reinterpret(micro.word)
        for column, total in zip(columns, totals):
            output.to(words)[column] = total.value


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


def column_masks(
    code: Builder, count: Value, vector_at: Callable[[Value], Value]
) -> Callable[[Value], Value]:
    """Find the zeros in up to `MOST_TERMS` vectors. Return what gives a lane's mask of the rest."""
    kind, halves = BITS.times(code.lanes), []
    for first in (0, MOST_TERMS // 2):
        mask, bit = code.variable(0, kind), code.variable(1, kind)
        for term in code.range(first, count.at_most(first + MOST_TERMS // 2)):
            mask.value |= vector_at(term).differs(0).choose(bit.value, 0)
            bit.value += bit.value
        halves.append(mask.slot.to(BITS))
    low, high = halves
    return lambda lane: low[lane].convert(INDEX) | high[lane].convert(INDEX) << MOST_TERMS // 2


def _along_rows(code: Builder, left: Pointer) -> Iterator[tuple[Value, Value, Pointer, Index]]:
    """Loop over the rows, giving each one's mask of terms, its first term, and their stride."""
    depth = code.integer("depth")
    inside = code.compute(INDEX, f"lshr {INDEX} -1, {(MOST_TERMS - depth).text}")
    for row in code.range(0, code.integer("rows")):
        start, mask = left + row * code.integer("left_row_stride"), code.variable(0, INDEX)
        for term in code.range(0, depth, code.lanes):
            mask.value |= start.to(left.type.times(code.lanes))[term].differs(0).as_bits() << term
        yield row, mask.value & inside, start, 1


def _down_columns(code: Builder, left: Pointer) -> Iterator[tuple[Value, Value, Pointer, Index]]:
    """Do the same for a transposed matrix, whose masks are made for a vector of rows at a time."""
    rows, stride = code.integer("rows"), code.integer("left_row_stride")
    for first in code.range(0, rows, code.lanes):
        vectors = (left + first).to(left.type.times(code.lanes))
        mask_of = column_masks(code, code.integer("depth"), lambda term: vectors[term * stride])  # noqa: B023
        for lane in code.range(0, (rows - first).at_most(code.lanes)):
            yield first + lane, mask_of(lane), left + (first + lane), stride
