"""Kernels that bring a batch's rows from the data set into buffers, and that shuffle their order.

An array is given as the address of a few words that describe it, so that one planned step
serves every data set. Arrays have no padding, and nothing past their ends is touched.

Shuffled rows defeat the hardware's prefetcher. So gathering lists the cache lines that it will
want for the next batch, in a queue of its thread's own, and the products work that queue off while
they multiply this one. A queue is 8-byte words: how many lines were taken, how many were listed,
then their addresses.
"""

from collections.abc import Iterator

from brisknet.data.features import CENTRE, FACTOR, LIMIT, SOFTNESS, WIDEST_VECTOR
from brisknet.kernels.builder import Builder, batch_row, row_of
from brisknet.kernels.compiler import kernel
from brisknet.kernels.cpus import LINE_FLOATS
from brisknet.kernels.epilogues import accumulate_loss
from brisknet.kernels.values import ADDRESS, BITS, DOUBLE, FLOAT, INDEX, Index, Pointer, Type, Value
from brisknet.model.randomness import draw, key_of

ARRAY_WORDS = 5
_START, ITEM_BYTES, ROW_BYTES, CONSTANTS, SQUASHES = range(ARRAY_WORDS)
"""The words that describe an array. The last two are for `RawRows`, and are otherwise zero."""

_ROWS_AHEAD = 8  # for the rows that the look-ahead queue did not get to

_TAKEN, _LISTED, _FIRST = 0, 1, 8
_CAPACITY = 8000
QUEUE_WORDS = 8192
_LINE_BYTES = 4 * LINE_FLOATS
_TOGETHER = 4
"""Lines are listed a vector at a time."""


def array_argument(code: Builder, kind: Type) -> Pointer:
    return Pointer(code.pointer("array", ADDRESS)[_START], kind)


def array_field(code: Builder, word: int) -> Value:
    return code.pointer("array", ADDRESS).to(INDEX)[word]


@kernel
def gather(code: Builder) -> None:
    """Copy the batch's rows, scaling raw ones. A value that is not finite makes the loss NaN."""
    array, samples = array_argument(code, FLOAT), code.batch_samples()
    rows, stride = code.integer("rows"), array_field(code, ROW_BYTES) >> 2
    floats = code.integer("width") * (array_field(code, ITEM_BYTES) >> 2)
    poison = code.variable(0, BITS.times(code.lanes))
    for kind, is_raw in _kinds_of_row(code):
        for row in code.range(0, rows):
            ahead = array + samples[(row + _ROWS_AHEAD).at_most(rows - 1)] * stride
            source = (array + samples[row] * stride).to(kind.times(code.lanes))
            output = batch_row(code, "output", row)
            for column, values in _vectors(code, source):
                (ahead.to(kind) + column).prefetch()
                value = output[column] = _scaled(code, values, column) if is_raw else values
                poison.value |= (value - value).reinterpret(BITS)  # zero, or else the bits of NaN
    accumulate_loss(code, poison.value.reinterpret(FLOAT), 1.0)
    # A masked load may wait for all the lines of its vector.
    _queue_next_rows(code, array, stride, (floats + (code.lanes - 1)) & -code.lanes)


@kernel
def one_hot(code: Builder) -> None:
    """Turn the batch's class numbers into one-hot rows."""
    numbers, samples = array_argument(code, BITS), code.batch_samples()
    for row in code.range(0, code.integer("rows")):
        number, output = numbers[samples[row]], row_of(code, "output", row)
        for column in code.range(0, code.integer("width"), code.lanes):
            is_class = code.lane_numbers(column).equals(number)
            output[column] = is_class.choose(code.constant(FLOAT, 1), 0)
    _queue_next_rows(code, numbers, 1, 1)


def _queue_next_rows(code: Builder, array: Pointer, stride: Index, width: Index) -> None:
    """Queue the rows that this call will read in the next batch, as far as there is room."""
    queue, first_row = code.pointer("queue", INDEX), code.integer("first_row")
    with code.when(code.integer("starts_queue") > 0):
        queue[_TAKEN] = queue[_LISTED] = 0
    samples = Pointer(code.batch("next_samples", ADDRESS), INDEX.times(_TOGETHER)) + first_row
    rows = (code.batch("next_rows", INDEX) - first_row).at_most(code.integer("rows"))
    listed, last = code.variable(queue[_LISTED], INDEX), code.lift(width, INDEX) * 4 - 1
    for row in code.range(0, rows, _TOGETHER):
        numbers = (samples + row).load_where(code.first_lanes(rows - row, _TOGETHER))
        starts = numbers * stride * 4 + array.address.convert(INDEX)
        # A row seldom starts on a line, so its last element gets an entry of its own.
        for offset in code.range(0, last + _LINE_BYTES, _LINE_BYTES):
            (queue + _FIRST).to(starts.type)[listed.value] = starts + offset.at_most(last)
            listed.value = (listed.value + _TOGETHER).at_most(_CAPACITY)
    queue[_LISTED] = listed.value


def prefetch_queued(code: Builder, lines: int) -> None:
    """Prefetch the next few cache lines in the thread's queue."""
    queue = code.pointer("queue", INDEX)
    taken = queue[_TAKEN]
    with code.when(taken < queue[_LISTED]):
        for line in range(lines):  # any past the end are stale, which does no harm
            Pointer((queue.to(ADDRESS) + taken)[_FIRST + line], FLOAT).prefetch(into_level=2)
        queue[_TAKEN] = taken + lines


@kernel
def shuffle(code: Builder) -> None:
    """Shuffle fewer than 2**31 samples by Fisher and Yates's method, inside out.

    NumPy's shuffle would take a tenth of a small network's epoch.
    """
    samples, order = code.pointer("samples", INDEX), code.pointer("order", INDEX)
    key = key_of(*(code.integer(name).convert(BITS) for name in ("seed", "epoch")))
    for place in code.range(0, code.integer("count")):
        other = (draw(key, place.convert(BITS)).convert(INDEX) * (place + 1)) >> 32
        order[place] = order[other]
        order[other] = samples[place]


def _kinds_of_row(code: Builder) -> Iterator[tuple[Type, bool]]:
    """Branch on what the array holds, giving the type of its items and whether they are raw."""
    is_raw = array_field(code, CONSTANTS).differs(0)
    with code.when(is_raw.equals(0)):
        yield FLOAT, False
    for kind, size in ((FLOAT, 4), (DOUBLE, 8)):
        with code.when(is_raw & array_field(code, ITEM_BYTES).equals(size)):
            yield kind, True


def _vectors(code: Builder, row: Pointer) -> Iterator[tuple[Value, Value]]:
    """Loop over a row, giving each vector's first column and its values."""
    width = code.integer("width")
    whole = width // code.lanes * code.lanes
    for column in code.range(0, whole, code.lanes):
        yield column, row[column]
    with code.when(whole < width):
        yield whole, (row + whole).load_where(code.first_lanes(width - whole))


def _scaled(code: Builder, values: Value, column: Value) -> Value:
    """Standardise raw values, as `RawRows` defines it."""
    constants = Pointer(code.pointer("array", ADDRESS)[CONSTANTS], values.type) + column
    stride = (code.integer("width") + WIDEST_VECTOR - 1) // WIDEST_VECTOR * WIDEST_VECTOR
    centre, factor, limit = (constants[stride * row] for row in (CENTRE, FACTOR, LIMIT))
    within = ((values - centre) * factor).at_most(limit).at_least(-limit).convert(FLOAT)
    result = code.variable(within.equals(within).choose(within, 0), code.vector)
    with code.when(array_field(code, SQUASHES).differs(0)):  # the root costs more than all the rest
        softness = constants[stride * SOFTNESS].convert(FLOAT)
        result.value /= (1 + softness * result.value * result.value).intrinsic("sqrt")
    return result.value
