"""Products that skip zeros: for sparse inputs, and for pruned weights.

Sparse inputs are compressed rows, of which the first layer reads only what is stored.

Pruned weights cost only those that are left. But a single weight can fill a vector only if the
lanes are different rows. So a block of *positions*, each of `lanes` rows, is transposed into
scratch, multiplied there, and transposed back. For a convolution the rows of a position are one
pixel of as many images, and a tap is an offset along the positions, of which a block then takes
`halo` more. A *pass* takes only as many of the inputs as stay in the first-level cache.

    source_table, output_table   32-bit words. For each position, the row of each lane. One that is
                                 not below `_rows` is replaced by `_outside`.
    weights                      32-bit words. For each pass and unit: the unit, a count, and so
                                 many pairs of an offset in the scratch and a weight.

For weights pruned in Winograd's domain, each lane takes another *strip*, which is one row of an
image's patches. Pixels are transposed before they are transformed, while they are fewer. `vectors`
patches at a time then go all the way to the output, so that nothing in between leaves the cache.

    source_table   the pixels of the strips, column by column, so that a patch's are consecutive
    starts         for each patch, its first position in that table
    output_table   the pixels of each patch's result, column by column
    stack          a matrix for each place in a patch, and a spare one before them. Each product's
                   sums replace the matrix before its inputs, which has just been used.
"""

from collections.abc import Iterator
from itertools import count

from brisknet.kernels.builder import Builder, panel_of, row_of
from brisknet.kernels.compiler import kernel
from brisknet.kernels.cpus import Tile
from brisknet.kernels.elementary import VectorArithmetic
from brisknet.kernels.epilogues import Epilogue, TilePosition
from brisknet.kernels.multiply import transpose_square
from brisknet.kernels.values import ADDRESS, BITS, FLOAT, INDEX, Index, Pointer, Value
from brisknet.model.formulas import Formula, activation_of
from brisknet.model.winograd import Exact, transform_2d

_PAIR_WORDS = 2


@kernel
def sparse_forward(code: Builder, vectors: int, epilogue: Epilogue) -> None:
    """Multiply the batch's compressed rows by the weights, and run the epilogue."""
    for position in _tiles(code, vectors):
        totals = [code.variable(0, code.vector) for _ in position.columns]
        for value, weights in _entries(position, "weights"):
            for total, column in zip(totals, position.columns):
                total.value += weights[column] * value
        epilogue.finish(position, [[total.value for total in totals]])


@kernel
def sparse_gradient(code: Builder, vectors: int) -> None:
    """Add to the weights' gradient what the batch's compressed rows contribute.

    `cleared` floats of it are set to zero first: all of it, or none to add to it.
    """
    for place in code.range(0, code.integer("cleared"), code.lanes):
        code.pointer("gradient")[place] = 0
    for position in _tiles(code, vectors):
        grads = [position.rows_of("grad")[0][column] for column in position.columns]
        for value, gradient in _entries(position, "gradient"):
            for grad, column in zip(grads, position.columns):
                gradient[column] += grad * value


@kernel
def multiply_pruned(code: Builder, vectors: int, activation: Formula) -> None:
    """Multiply rows by pruned weights, a block of positions at a time.

    A block is a multiple of `vectors` long. The source's table has `halo` more positions.
    """
    block, positions = code.integer("block"), code.integer("positions")
    for first in code.range(0, positions, block):
        length = (positions - first).at_most(block)
        _transpose_in(code, first, length + code.integer("halo"))
        for column in code.range(0, length * code.lanes, vectors * code.lanes):
            inputs, sums = (code.pointer(name) + column for name in ("inputs", "sums"))
            stride = code.integer("sums_row_stride")
            _multiply_pairs(code, vectors, code.pointer("weights", BITS), inputs, sums, stride)
        _transpose_out(code, first, length, activation)


@kernel
def convolve_pruned(
    code: Builder, vectors: int, of_inputs: Exact, from_products: Exact, activation: Formula
) -> None:
    """Convolve with weights pruned in Winograd's domain.

    The patches are a multiple of `vectors`.
    """
    places, outputs = len(of_inputs) ** 2, len(from_products) ** 2
    for first in code.range(0, code.integer("patches"), vectors):
        starts = code.pointer("starts", INDEX) + first
        _transpose_in(code, starts[0], starts[vectors - 1] - starts[0] + places)
        _transform_inputs(code, vectors, of_inputs, starts)
        _multiply_places(code, vectors, places)
        _transform_sums(code, vectors, from_products)
        _transpose_out(code, first * outputs, vectors * outputs, activation)


def _transpose_in(code: Builder, first: Value, length: Index) -> None:
    """Transpose the source's positions into `inputs`, which has a row for each of its columns."""
    stride = code.integer("inputs_row_stride")
    for position in code.range(0, length):
        rows = list(_rows_at(code, "source", first + position))
        for column in code.range(0, code.integer("depth"), code.lanes):
            place = row_of(code, "inputs", column) + position * code.lanes
            for vector in transpose_square([row[column] for row in rows]):
                place[0], place = vector, (place + stride).opaque()


def _transpose_out(code: Builder, first: Value, length: Index, activation: Formula) -> None:
    """Transpose `sums`, which has a row for each unit, into the output, and activate them."""
    for position in code.range(0, length):
        rows = list(_rows_at(code, "output", first + position))
        for unit in code.range(0, code.integer("units"), code.lanes):
            place, square = row_of(code, "sums", unit) + position * code.lanes, []
            for _ in rows:
                square.append(place[0])
                place = (place + code.integer("sums_row_stride")).opaque()
            for row, vector in zip(rows, transpose_square(square)):
                total = vector + code.pointer("bias")[unit]
                row[unit] = activation_of(activation)(VectorArithmetic(), total)


def _tiles(code: Builder, vectors: int) -> Iterator[TilePosition]:
    for panel in code.range(0, code.integer("panels")):
        for row in code.range(0, code.integer("rows")):
            yield TilePosition(code, row, panel, Tile(1, vectors))


def _entries(position: TilePosition, matrix: str) -> Iterator[tuple[Value, Pointer]]:
    """Loop over a sample's stored values, giving each with its input's row in the panel."""
    code = position.code
    starts, columns, values = (
        Pointer(code.pointer(name, ADDRESS)[0], kind)
        for name, kind in (("starts", INDEX), ("columns", BITS), ("values", FLOAT))
    )
    sample, panel = code.batch_samples()[position.row], panel_of(code, matrix, position.panel)
    for entry in code.range(starts[sample], starts[sample + 1]):
        yield values[entry], panel + columns[entry].convert(INDEX) * position.width


def _multiply_pairs(
    code: Builder, vectors: int, weights: Pointer, inputs: Pointer, sums: Pointer, stride: Value
) -> Pointer:
    """Sum each unit's (offset, weight) pairs over the inputs, and return the end of the weights.

    `stride` is between the units' sums.
    """
    columns, inputs = range(0, vectors * code.lanes, code.lanes), inputs.opaque()
    word = code.variable(0, INDEX)
    for number in code.range(0, code.integer("units") * code.integer("passes")):
        unit, count = (weights[word.value + each].convert(INDEX) for each in range(_PAIR_WORDS))
        first = word.value + _PAIR_WORDS
        word.value = first + count * _PAIR_WORDS
        own, is_first = sums + unit * stride, number < code.integer("units")
        earlier = Pointer(is_first.choose(code.pointer("zeros").address, own.address), code.vector)
        totals = [code.variable(earlier[column], code.vector) for column in columns]
        for pair in code.range(first, word.value, _PAIR_WORDS):
            source = (inputs + weights[pair].convert(INDEX)).opaque()
            weight = weights.to(FLOAT)[pair + 1].splat(code.lanes)
            for column, total in zip(columns, totals):
                total.value = weight.intrinsic("fmuladd", source[column], total.value)
        for column, total in zip(columns, totals):
            own[column] = total.value
    return weights + word.value


def _rows_at(code: Builder, matrix: str, position: Value) -> Iterator[Pointer]:
    numbers = code.pointer(f"{matrix}_table", BITS) + position * code.lanes
    for lane in range(code.lanes):
        row, outside = numbers[lane].convert(INDEX), code.pointer(f"{matrix}_outside")
        exists = row < code.integer(f"{matrix}_rows")
        address = exists.choose(row_of(code, matrix, row).address, outside.address)
        yield Pointer(address, code.vector).opaque()


def _transform_inputs(code: Builder, vectors: int, matrix: Exact, starts: Pointer) -> None:
    """Transform the patches into the stack. One read column by column comes out row by row."""
    first = starts[0]
    for channel in code.range(0, code.integer("depth")):
        for patch in code.range(0, vectors):
            pixels = (
                row_of(code, "inputs", channel) + (starts[patch] - first) * code.lanes
            ).opaque()
            values = (pixels[each] for each in count(0, code.lanes))
            places = _places(code, channel, patch, 1)
            for value, place in zip(transform_2d(matrix, values), places):
                place[0] = value


def _multiply_places(code: Builder, vectors: int, places: int) -> None:
    weights = code.variable(code.pointer("weights").address, ADDRESS)
    between, stride = code.integer("stack_place_stride"), code.integer("stack_row_stride")
    for place in code.range(0, places):
        sums = code.pointer("stack") + place * between
        end = _multiply_pairs(
            code, vectors, Pointer(weights.value, BITS), sums + between, sums, stride
        )
        weights.value = end.address


def _transform_sums(code: Builder, vectors: int, matrix: Exact) -> None:
    for unit in code.range(0, code.integer("units")):
        for patch in code.range(0, vectors):
            pixels = row_of(code, "sums", unit) + patch * (len(matrix) ** 2 * code.lanes)
            values = (place[0] for place in _places(code, unit, patch, 0))
            for value, offset in zip(transform_2d(matrix, values), count(0, code.lanes)):
                pixels[offset] = value


def _places(code: Builder, row: Value, patch: Value, skipped: int) -> Iterator[Pointer]:
    """Yield a patch's address in each of the stack's matrices, after `skipped` of them."""
    between = code.integer("stack_place_stride")
    place = row_of(code, "stack", row) + patch * code.lanes + between * skipped
    while True:
        yield place
        place = (place + between).opaque()
