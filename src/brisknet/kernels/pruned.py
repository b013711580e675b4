"""The product of a dense matrix and pruned weights, which costs only the weights that are left.

A single weight can fill a vector only if the lanes are different rows. So a block of *positions*,
each of `lanes` rows, is transposed into scratch, multiplied there, and transposed back. For a
convolution the rows of a position are one pixel of as many images, and a tap is an offset along the
positions, of which a block then takes `halo` more.

    source_table, output_table   32-bit words. For each position, the row of each lane. One that is
                                 not below `_rows` is replaced by `_outside`.
    weights                      32-bit words. For each pass and unit: the unit, a count, and so
                                 many pairs of an offset in the scratch and a weight.

A *pass* takes only as many of the inputs as stay in the first-level cache.
"""

from collections.abc import Iterator

from brisknet.kernels.builder import Builder
from brisknet.kernels.compiler import kernel
from brisknet.kernels.elementary import VectorArithmetic
from brisknet.kernels.matrices import row_of
from brisknet.kernels.packing import transposed
from brisknet.kernels.values import BITS, FLOAT, INDEX, Index, Pointer, Value
from brisknet.model.activations import ACTIVATIONS

PAIR_WORDS = 2


@kernel
def multiply_pruned(code: Builder, vectors: int, activation: str) -> None:
    """A block is a multiple of `vectors` long. The source's table has `halo` more positions."""
    block, positions = code.integer("block"), code.integer("positions")
    for first in code.range(0, positions, block):
        length = (positions - first).at_most(block)
        transpose_in(code, first, length + code.integer("halo"))
        for column in code.range(0, length * code.lanes, vectors * code.lanes):
            inputs, sums = (code.pointer(name) + column for name in ("inputs", "sums"))
            stride = code.integer("sums_row_stride")
            multiply(code, vectors, code.pointer("weights", BITS), inputs, sums, stride)
        transpose_out(code, first, length, activation)


def multiply(
    code: Builder, vectors: int, weights: Pointer, inputs: Pointer, sums: Pointer, stride: Value
) -> Pointer:
    """`stride` is between the units' sums. Gives the end of the weights."""
    columns, inputs = range(0, vectors * code.lanes, code.lanes), inputs.opaque()
    word = code.variable(0, INDEX)
    for number in code.range(0, code.integer("units") * code.integer("passes")):
        unit, count = (weights[word.value + each].convert(INDEX) for each in range(PAIR_WORDS))
        first = word.value + PAIR_WORDS
        word.value = first + count * PAIR_WORDS
        own, is_first = sums + unit * stride, number < code.integer("units")
        earlier = Pointer(is_first.choose(code.pointer("zeros").address, own.address), code.vector)
        totals = [code.variable(earlier[column], code.vector) for column in columns]
        for pair in code.range(first, word.value, PAIR_WORDS):
            source = (inputs + weights[pair].convert(INDEX)).opaque()
            weight = weights.to(FLOAT)[pair + 1].splat(code.lanes)
            for column, total in zip(columns, totals):
                total.value = weight.intrinsic("fmuladd", source[column], total.value)
        for column, total in zip(columns, totals):
            own[column] = total.value
    return weights + word.value


def transpose_in(code: Builder, first: Value, length: Index) -> None:
    """From the source's positions into `inputs`, which has a row for each of its columns."""
    stride = code.integer("inputs_row_stride")
    for position in code.range(0, length):
        rows = list(_rows_at(code, "source", first + position))
        for column in code.range(0, code.integer("depth"), code.lanes):
            place = row_of(code, "inputs", column) + position * code.lanes
            for vector in transposed([row[column] for row in rows]):
                place[0], place = vector, (place + stride).opaque()


def transpose_out(code: Builder, first: Value, length: Index, activation: str) -> None:
    """From `sums`, which has a row for each unit, into the output's positions."""
    for position in code.range(0, length):
        rows = list(_rows_at(code, "output", first + position))
        for unit in code.range(0, code.integer("units"), code.lanes):
            place, square = row_of(code, "sums", unit) + position * code.lanes, []
            for _ in rows:
                square.append(place[0])
                place = (place + code.integer("sums_row_stride")).opaque()
            for row, vector in zip(rows, transposed(square)):
                total = vector + code.pointer("bias")[unit]
                row[unit] = ACTIVATIONS[activation].forward(VectorArithmetic(), total)


def _rows_at(code: Builder, matrix: str, position: Value) -> Iterator[Pointer]:
    numbers = code.pointer(f"{matrix}_table", BITS) + position * code.lanes
    for lane in range(code.lanes):
        row, outside = numbers[lane].convert(INDEX), code.pointer(f"{matrix}_outside")
        exists = row < code.integer(f"{matrix}_rows")
        address = exists.choose(row_of(code, matrix, row).address, outside.address)
        yield Pointer(address, code.vector).opaque()
