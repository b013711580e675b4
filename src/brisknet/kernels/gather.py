"""Kernels that bring a batch's rows from the data set into buffers.

An array is given as the address of a few words that describe it, so that one planned step
serves every data set. Arrays have no padding, and nothing past their ends is touched.
"""

from collections.abc import Iterator

from brisknet.data.raw_rows import CENTRE, FACTOR, LIMIT, SOFTNESS, WIDEST_VECTOR
from brisknet.kernels.builder import Builder
from brisknet.kernels.compiler import kernel
from brisknet.kernels.cpus import LINE_FLOATS
from brisknet.kernels.epilogues import add_to_tally
from brisknet.kernels.lookahead import list_next_rows
from brisknet.kernels.matrices import batch_row, row_of
from brisknet.kernels.values import ADDRESS, BITS, DOUBLE, FLOAT, INDEX, Pointer, Type, Value

ARRAY_WORDS = 5
_START, ITEM_BYTES, ROW_BYTES, CONSTANTS, SQUASHES = range(ARRAY_WORDS)
"""The last two are of `RawRows`, and are otherwise zero."""

_ROWS_AHEAD = 8  # for the rows that the look-ahead queue did not get to


def array_argument(code: Builder, kind: Type) -> Pointer:
    return Pointer(code.pointer("array", ADDRESS)[_START], kind)


def array_fact(code: Builder, word: int) -> Value:
    return code.pointer("array", ADDRESS).to(INDEX)[word]


@kernel
def gather(code: Builder) -> None:
    array, samples = array_argument(code, FLOAT), code.batch_samples()
    rows, stride = code.integer("rows"), array_fact(code, ROW_BYTES) >> 2
    floats = code.integer("width") * (array_fact(code, ITEM_BYTES) >> 2)
    poison = code.variable(0, BITS.times(code.lanes))
    for row in code.range(0, rows):
        ahead = array + samples[(row + _ROWS_AHEAD).at_most(rows - 1)] * stride
        for column in code.range(0, floats, LINE_FLOATS):
            (ahead + column).prefetch()
        for values in _copy_row(
            code, array + samples[row] * stride, batch_row(code, "output", row)
        ):
            poison.value |= (values - values).reinterpret(BITS)  # zero, or else the bits of NaN
    add_to_tally(code, poison.value.reinterpret(FLOAT), 1.0)
    list_next_rows(code, array, stride, floats)


@kernel
def one_hot(code: Builder) -> None:
    numbers, samples = array_argument(code, BITS), code.batch_samples()
    for row in code.range(0, code.integer("rows")):
        number, output = numbers[samples[row]], row_of(code, "output", row)
        for column in code.range(0, code.integer("width"), code.lanes):
            is_class = code.lane_numbers(column).equals(number)
            output[column] = is_class.choose(code.constant(FLOAT, 1), 0)
    list_next_rows(code, numbers, 1, 1)


@kernel
def copy_columns(code: Builder) -> None:
    width = code.integer("width")
    whole = width // code.lanes * code.lanes
    for row in code.range(0, code.integer("rows")):
        source = row_of(code, "source", row)
        output = row_of(code, "output", row) + code.integer("first_column")
        for column in code.range(0, whole, code.lanes):
            output[column] = source[column]
        for column in code.range(whole, width):  # a whole vector could run on into the next row
            output.to(FLOAT)[column] = source.to(FLOAT)[column]


def _copy_row(code: Builder, source: Pointer, output: Pointer) -> Iterator[Value]:
    """Loops that give each vector as it is stored. Which one runs depends on the array."""
    is_raw = array_fact(code, CONSTANTS).differs(0)
    with code.when(array_fact(code, CONSTANTS).equals(0)):
        for column, values in _vectors(code, source.to(code.vector)):
            output[column] = values
            yield values
    for kind, size in ((FLOAT, 4), (DOUBLE, 8)):
        with code.when(is_raw & array_fact(code, ITEM_BYTES).equals(size)):
            for column, values in _vectors(code, source.to(kind.times(code.lanes))):
                scaled = output[column] = _scaled(code, values, column)
                yield scaled


def _vectors(code: Builder, row: Pointer) -> Iterator[tuple[Value, Value]]:
    """A loop over columns and the values from there on."""
    width = code.integer("width")
    whole = width // code.lanes * code.lanes
    for column in code.range(0, whole, code.lanes):
        yield column, row[column]
    with code.when(whole < width):
        yield whole, (row + whole).load_where(code.first_lanes(width - whole))


def _scaled(code: Builder, values: Value, column: Value) -> Value:
    """As `RawRows` defines it."""
    constants = Pointer(code.pointer("array", ADDRESS)[CONSTANTS], values.type) + column
    stride = (code.integer("width") + WIDEST_VECTOR - 1) // WIDEST_VECTOR * WIDEST_VECTOR
    centre, factor, limit = (constants[stride * row] for row in (CENTRE, FACTOR, LIMIT))
    within = ((values - centre) * factor).at_most(limit).at_least(-limit).convert(FLOAT)
    result = code.variable(within.equals(within).choose(within, 0), code.vector)
    with code.when(array_fact(code, SQUASHES).differs(0)):  # the root costs more than all the rest
        softness = constants[stride * SOFTNESS].convert(FLOAT)
        result.value /= (1 + softness * result.value * result.value).intrinsic("sqrt")
    return result.value
