"""Kernels that bring a bunch's rows from the data set into buffers.

An array is given as the address of a word that holds its address, so that one planned step
serves every data set. Arrays have no padding, and nothing past their ends is touched.
"""

from collections.abc import Iterator

from brisknet.kernels.builder import Builder
from brisknet.kernels.compiler import kernel
from brisknet.kernels.cpus import LINE_FLOATS
from brisknet.kernels.endings import add_to_tally
from brisknet.kernels.lookahead import list_next_rows
from brisknet.kernels.matrices import bunch_row, row_of
from brisknet.kernels.values import ADDRESS, BITS, FLOAT, Pointer, Type, Value

_ROWS_AHEAD = 8  # for the rows that the look-ahead queue did not get to


def array_argument(code: Builder, kind: Type) -> Pointer:
    return Pointer(code.pointer("array", ADDRESS)[0], kind)


@kernel
def gather(code: Builder) -> None:
    array, cases = array_argument(code, code.vector), code.bunch_cases()
    rows, width = code.integer("rows"), code.integer("width")
    poison = code.variable(0, BITS.times(code.lanes))
    for row in code.range(0, rows):
        ahead = array + cases[(row + _ROWS_AHEAD).at_most(rows - 1)] * width
        for column in code.range(0, width, LINE_FLOATS):
            (ahead + column).prefetch()
        for values in _copy_row(code, array + cases[row] * width, bunch_row(code, "output", row)):
            poison.value |= (values - values).reinterpret(BITS)  # zero, or else the bits of NaN
    add_to_tally(code, poison.value.reinterpret(FLOAT), 1.0)
    list_next_rows(code, array, width)


@kernel
def one_hot(code: Builder) -> None:
    numbers, cases = array_argument(code, BITS), code.bunch_cases()
    for row in code.range(0, code.integer("rows")):
        number, output = numbers[cases[row]], row_of(code, "output", row)
        for column in code.range(0, code.integer("width"), code.lanes):
            is_class = code.lane_numbers(column).equals(number)
            output[column] = is_class.choose(code.constant(FLOAT, 1), 0)
    list_next_rows(code, numbers, 1)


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
    """A loop that gives each vector as it is copied."""
    width = code.integer("width")
    whole = width // code.lanes * code.lanes
    for column in code.range(0, whole, code.lanes):
        values = output[column] = source[column]
        yield values
    with code.when(whole < width):
        values = output[whole] = (source + whole).load_where(code.first_lanes(width - whole))
        yield values
