"""A convolution whose weights were pruned in Winograd's domain.

A *strip* is one row of an image's patches, and each lane takes another strip. Pixels are transposed
before they are transformed, while they are fewer. `vectors` patches at a time then go all the way
to the output, so that nothing in between leaves the cache.

    source_table   the pixels of the strips, column by column, so that a patch's are consecutive
    starts         for each patch, its first position in that table
    output_table   the pixels of each patch's result, column by column
    stack          a matrix for each place in a patch, and a spare one before them. Each product's
                   sums replace the matrix before its inputs, which has just been used.
"""

from collections.abc import Iterator
from itertools import count

from brisknet.kernels.builder import Builder
from brisknet.kernels.compiler import kernel
from brisknet.kernels.constant_matrix import both_ways
from brisknet.kernels.matrices import row_of
from brisknet.kernels.pruned import multiply, transpose_in, transpose_out
from brisknet.kernels.values import ADDRESS, BITS, INDEX, Pointer, Value
from brisknet.model.winograd import Exact


@kernel
def convolve_pruned(
    code: Builder, vectors: int, of_inputs: Exact, from_products: Exact, activation: str
) -> None:
    """The patches are a multiple of `vectors`."""
    places, outputs = len(of_inputs) ** 2, len(from_products) ** 2
    for first in code.range(0, code.integer("patches"), vectors):
        starts = code.pointer("starts", INDEX) + first
        transpose_in(code, starts[0], starts[vectors - 1] - starts[0] + places)
        _transform_inputs(code, vectors, of_inputs, starts)
        _multiply_places(code, vectors, places)
        _transform_sums(code, vectors, from_products)
        transpose_out(code, first * outputs, vectors * outputs, activation)


def _transform_inputs(code: Builder, vectors: int, matrix: Exact, starts: Pointer) -> None:
    """A patch that is read column by column comes out row by row."""
    first = starts[0]
    for channel in code.range(0, code.integer("depth")):
        for patch in code.range(0, vectors):
            pixels = (
                row_of(code, "inputs", channel) + (starts[patch] - first) * code.lanes
            ).opaque()
            values = (pixels[each] for each in count(0, code.lanes))
            places = _places(code, channel, patch, 1)
            for value, place in zip(both_ways(matrix, values), places):
                place[0] = value


def _multiply_places(code: Builder, vectors: int, places: int) -> None:
    weights = code.variable(code.pointer("weights").address, ADDRESS)
    between, stride = code.integer("stack_place_stride"), code.integer("stack_row_stride")
    for place in code.range(0, places):
        sums = code.pointer("stack") + place * between
        end = multiply(code, vectors, Pointer(weights.value, BITS), sums + between, sums, stride)
        weights.value = end.address


def _transform_sums(code: Builder, vectors: int, matrix: Exact) -> None:
    for unit in code.range(0, code.integer("units")):
        for patch in code.range(0, vectors):
            pixels = row_of(code, "sums", unit) + patch * (len(matrix) ** 2 * code.lanes)
            values = (place[0] for place in _places(code, unit, patch, 0))
            for value, offset in zip(both_ways(matrix, values), count(0, code.lanes)):
                pixels[offset] = value


def _places(code: Builder, row: Value, patch: Value, skipped: int) -> Iterator[Pointer]:
    between = code.integer("stack_place_stride")
    place = row_of(code, "stack", row) + patch * code.lanes + between * skipped
    while True:
        yield place
        place = (place + between).opaque()
