"""The product of a dense matrix and pruned weights, which costs only the weights that are left.

A single weight can fill a vector only if the lanes are different rows. So a block of *positions*,
each of `lanes` rows, is transposed into scratch, multiplied there, and transposed back. For a
convolution the rows of a position are one pixel of as many images, and a tap is an offset along the
positions, of which a block then takes `halo` more.

    source_table, output_table   for each position: its first row, and its last lane that exists.
                                 If none does, it is read as zeros, and not written.
    weights                      32-bit words. For each batch, pass and unit: the unit, a count,
                                 and so many pairs of an offset in the scratch and a weight.

A *pass* takes only as many of the inputs as stay in the first-level cache.
"""

from collections.abc import Iterator

from brisknet.kernels.builder import Builder
from brisknet.kernels.compiler import kernel
from brisknet.kernels.elementary import VectorArithmetic
from brisknet.kernels.gathered import ENTRY_WORDS
from brisknet.kernels.matrices import row_of
from brisknet.kernels.packing import transposed
from brisknet.kernels.values import ADDRESS, BITS, FLOAT, INDEX, Pointer, Value
from brisknet.model.activations import ACTIVATIONS

PAIR_WORDS = 2


@kernel
def multiply_pruned(code: Builder, vectors: int, activation: str) -> None:
    """A block is a multiple of `vectors` long. The source's table has `halo` more positions."""
    block, positions = code.integer("block"), code.integer("positions")
    weights = code.variable(code.pointer("weights").address, ADDRESS)
    for batch in code.range(0, code.integer("batches")):
        first_weight, first_row = weights.value, batch * code.integer("batch_rows")
        for first in code.range(0, positions, block):
            length = (positions - first).at_most(block)
            _transpose_in(code, first_row, first, length + code.integer("halo"))
            for position in code.range(0, length, vectors):
                weights.value = _multiply(code, vectors, Pointer(first_weight, BITS), position)
            _transpose_out(code, first_row, first, length, activation)


def _multiply(code: Builder, vectors: int, weights: Pointer, position: Value) -> Value:
    """Gives the address of the next batch's weights."""
    columns = range(0, vectors * code.lanes, code.lanes)
    inputs = (code.pointer("inputs") + position * code.lanes).opaque()
    word = code.variable(0, INDEX)
    for number in code.range(0, code.integer("units") * code.integer("passes")):
        unit, count = (weights[word.value + each].convert(INDEX) for each in range(PAIR_WORDS))
        first = word.value + PAIR_WORDS
        word.value = first + count * PAIR_WORDS
        sums = row_of(code, "sums", unit) + position * code.lanes
        is_first = number < code.integer("units")
        earlier = Pointer(is_first.choose(code.pointer("zeros").address, sums.address), code.vector)
        totals = [code.variable(earlier[column], code.vector) for column in columns]
        for pair in code.range(first, word.value, PAIR_WORDS):
            source = (inputs + weights[pair].convert(INDEX)).opaque()
            weight = weights.to(FLOAT)[pair + 1].splat(code.lanes)
            for column, total in zip(columns, totals):
                total.value = weight.intrinsic("fmuladd", source[column], total.value)
        for column, total in zip(columns, totals):
            sums[column] = total.value
    return (weights + word.value).address


def _transpose_in(code: Builder, first_row: Value, first: Value, length: Value) -> None:
    for position, last_lane, rows in _positions(code, "source", first_row, first, length):
        inputs, stride = code.pointer("inputs") + position, code.integer("inputs_row_stride")
        with code.when(last_lane < 0):
            for column in code.range(0, code.integer("depth")):
                inputs[column * stride] = 0
        with code.when(last_lane >= 0):
            for column in code.range(0, code.integer("depth"), code.lanes):
                place = inputs + column * stride
                for vector in transposed([row[column] for row in rows]):
                    place[0], place = vector, (place + stride).opaque()


def _transpose_out(
    code: Builder, first_row: Value, first: Value, length: Value, activation: str
) -> None:
    for position, last_lane, rows in _positions(code, "output", first_row, first, length):
        with code.when(last_lane >= 0):
            for unit in code.range(0, code.integer("units"), code.lanes):
                place, square = row_of(code, "sums", unit) + position, []
                for _ in rows:
                    square.append(place[0])
                    place = (place + code.integer("sums_row_stride")).opaque()
                for row, vector in zip(rows, transposed(square)):
                    total = vector + code.pointer("bias")[unit]
                    row[unit] = ACTIVATIONS[activation].forward(VectorArithmetic(), total)


def _positions(
    code: Builder, matrix: str, first_row: Value, first: Value, length: Value
) -> Iterator[tuple[Value, Value, list[Pointer]]]:
    """A loop giving each one's offset in scratch, its last lane, and the row of each lane.

    Lanes past the last repeat it, and so only write the same results again.
    """
    for position in code.range(0, length):
        entry = code.pointer(f"{matrix}_table", INDEX) + (first + position) * ENTRY_WORDS
        start, last_lane = row_of(code, matrix, first_row + entry[0]), entry[1]
        stride = code.integer(f"{matrix}_lane_stride")
        rows = [(start + last_lane.at_most(lane) * stride).opaque() for lane in range(code.lanes)]
        yield position * code.lanes, last_lane, rows
