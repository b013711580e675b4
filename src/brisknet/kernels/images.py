"""Kernels for images, other than convolution: gathering, dropout, pooling and channel statistics.

Pooling reads the pixels and taps that two tables list, as `kernels.indirect` does. Its `taps` is
their number, for a small window's loop to be unrolled; or None, if `depth` gives it.

Biases and batch normalisation need sums over every pixel of a batch, channel by channel. Each
thread's partition has its own *totals*: rows of doubles, `width` long, one for each of the sums.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from math import inf
from operator import add

from brisknet.kernels.builder import Builder, row_of
from brisknet.kernels.compiler import kernel
from brisknet.kernels.cpus import LINE_FLOATS
from brisknet.kernels.elementary import VectorArithmetic
from brisknet.kernels.gather import ITEM_BYTES, array_argument, array_field
from brisknet.kernels.indirect import ENTRY_WORDS
from brisknet.kernels.values import BITS, BYTE, DOUBLE, FLOAT, INDEX, Index, Pointer, Type, Value
from brisknet.model.formulas import ACTIVATIONS, inverse_std_of, running_average
from brisknet.model.randomness import augmentation_moves, dropout_forward, is_kept, sample_key

_ROWS_IN_FLOATS = 8
"""So many rows are added as floats before their sum is widened to a double."""
_MATH = VectorArithmetic()


@kernel
def gather_images(code: Builder) -> None:
    """Copy the batch's images, of bytes or floats, normalising, flipping and shifting them."""
    _repeat_along_a_line(code)
    size = array_field(code, ITEM_BYTES)
    with code.when(size.equals(1)):
        _gather_as(code, BYTE, 4 * LINE_FLOATS)
    with code.when(size.differs(1)):
        _gather_as(code, FLOAT, LINE_FLOATS)


@kernel
def drop_pixels(code: Builder, activation: str | None) -> None:
    """Apply dropout.

    With an activation, the input is a gradient, which also goes back through it.
    """
    math, pixels, channels = VectorArithmetic(), code.integer("pixels"), code.integer("channels")
    limit = code.integer("dropout_threshold").convert(BITS)
    for row in code.range(0, code.integer("rows")):
        key = _sample_key(code, code.batch_samples()[row])
        for pixel in code.range(0, pixels):
            number = row * pixels + pixel
            for channel in code.range(0, channels, code.lanes):
                value = row_of(code, "input", number)[channel]
                if activation:
                    made = row_of(code, "values", number)[channel]
                    value = ACTIVATIONS[activation].backward(math, made, value)
                kept = is_kept(key, code.lane_numbers(pixel * channels + channel), limit)
                value = dropout_forward(math, value, kept, code.real("dropout_rate"))
                row_of(code, "output", number)[channel] = value


@kernel
def clear(code: Builder) -> None:
    """Fill a run of floats with zeros."""
    for place in code.range(0, code.integer("floats"), code.lanes):
        code.pointer("output")[place] = 0


@kernel
def pool(code: Builder, takes: str, taps: int | None) -> None:
    """Take the maximum or the mean of each window."""
    source, offsets = code.pointer("source"), _Offsets(code, taps)
    for start, number, channel in _window_vectors(code):
        total = code.variable(-inf if takes == "max" else 0, code.vector)
        for offset in offsets:
            value = (source + start)[offset]
            total.value = value.at_least(total.value) if takes == "max" else value + total.value
        result = total.value if takes == "max" else total.value * code.real("tap_weight")
        row_of(code, "pooled", number)[channel] = result


@kernel
def unpool(code: Builder, takes: str, taps: int | None, activation: str, adds: bool) -> None:
    """Take a gradient back through pooling, and through the activation below.

    Of equal maxima, the first takes the gradient. Windows that overlap must add theirs.
    """
    source, output, offsets = code.pointer("source"), code.pointer("output"), _Offsets(code, taps)
    for start, number, channel in _window_vectors(code):
        pooled = row_of(code, "pooled", number)[channel]
        left = code.variable(row_of(code, "grad", number)[channel], code.vector)
        for offset in offsets:
            value = (source + start)[offset]
            if takes == "max":
                grad = value.equals(pooled).choose(left.value, 0)
                left.value -= grad
            else:
                grad = left.value * code.real("tap_weight")
            grad = ACTIVATIONS[activation].backward(VectorArithmetic(), value, grad)
            place = output + start + offset
            place[0] = place[0] + grad if adds else grad


@kernel
def sum_rows(
    code: Builder, formula: Callable[..., tuple[Value, ...]], inputs: int, sums: int
) -> None:
    """Sum each of a formula's results over the rows, into the totals.

    An input whose row stride is zero has one value for each channel.
    """
    rows = code.integer("rows")
    for column in _columns(code):
        for number in range(sums):
            _total(code, number, column)[0] = 0
    whole = rows & -_ROWS_IN_FLOATS
    for start, stop, together in ((0, whole, _ROWS_IN_FLOATS), (whole, rows, 1)):
        for first in code.range(start, stop, together):
            for column in _columns(code):
                terms = [
                    formula(_MATH, *(each[column] for each in _inputs(code, inputs, first + row)))
                    for row in range(together)
                ]
                for number, parts in enumerate(zip(*terms)):
                    _total(code, number, column)[0] += reduce(add, parts).convert(DOUBLE)


@kernel
def add_totals(code: Builder, sums: int) -> None:
    """Add each row of the totals to a parameter's gradient."""
    for column in _columns(code):
        for number in range(sums):
            total = _total(code, number, column)[0].convert(FLOAT)
            code.pointer(f"gradient{number}")[column] += total


@kernel
def mean_grads(code: Builder) -> None:
    """Average the totals of `batch_norm_gradients` over the whole batch."""
    for column in _columns(code):
        for number, name in enumerate(("scale_grad", "shift_grad")):
            code.pointer(name)[column] = _mean(code, number, column).convert(FLOAT)


@kernel
def batch_statistics(code: Builder, training: bool) -> None:
    """Store the `centre` and `inverse_std` to normalise by: the batch's, or else the running ones.

    A call whose `momentum` is above zero moves the running statistics towards the batch's.
    """
    means, variances = code.pointer("mean"), code.pointer("variance")
    for column in _columns(code):
        mean, variance = _moments(code, column) if training else (means[column], variances[column])
        code.pointer("centre")[column] = mean
        inverse_std = inverse_std_of(_MATH, variance, code.real("epsilon"))
        code.pointer("inverse_std")[column] = inverse_std
        if training:
            momentum, count = code.real("momentum"), _count(code)
            step = code.batch("step", INDEX).convert(DOUBLE)
            with code.when((momentum > 0) & (count > 1)):
                for place, new in ((means, mean), (variances, variance * (count / (count - 1)))):
                    place[column] = running_average(place[column], new, momentum, step, _MATH)


def _gather_as(code: Builder, kind: Type, in_a_cache_line: int) -> None:
    array, samples, rows = array_argument(code, kind), code.batch_samples(), code.integer("rows")
    height, width, shift = (code.integer(name) for name in ("height", "width", "shift"))
    line, flips = width * code.integer("channels"), code.integer("flips").convert(BITS)
    is_tight = code.integer("output_row_stride").equals(code.integer("channels")) & (
        line >= code.lanes
    )
    for row in code.range(0, rows):
        ahead = array + samples[(row + 1).at_most(rows - 1)] * height * line
        moves = augmentation_moves(_sample_key(code, samples[row]), flips, shift.convert(BITS))
        flip, top, left = (each.convert(INDEX) for each in moves)
        is_plain = is_tight & flip.equals(0) & left.equals(shift)
        for y in code.range(0, height):
            for offset in code.range(0, line, in_a_cache_line):
                (ahead + y * line + offset).prefetch(into_level=2)
            source = array + (samples[row] * height + _within(y + top - shift, height)) * line
            output = row_of(code, "output", (row * height + y) * width)
            with code.when(is_plain):
                _copy_line(code, source, output, line)
            with code.when(is_plain.equals(0)):
                _move_line(code, source, output, left - shift + flip * (width - 1), 1 - 2 * flip)


def _repeat_along_a_line(code: Builder) -> None:
    """Repeat each channel's mean and inverse scale along a line, for vectors that span pixels."""
    channels = code.integer("channels")
    for first in code.range(0, code.integer("width") * channels, channels):
        for channel in code.range(0, channels):
            mean, scale = (code.pointer(name, FLOAT)[channel] for name in ("mean", "scale"))
            code.pointer("means", FLOAT)[first + channel] = mean
            code.pointer("factors", FLOAT)[first + channel] = 1 / scale


def _copy_line(code: Builder, source: Pointer, output: Pointer, line: Value) -> None:
    """Normalise a line by vectors.

    The last overlaps the one before, to stay inside it.
    """
    for start in code.range(0, line, code.lanes):
        place = start.at_most(line - code.lanes)
        values = source.to(source.type.times(code.lanes))[place].convert(FLOAT)
        output[place] = (values - code.pointer("means")[place]) * code.pointer("factors")[place]


def _move_line(code: Builder, source: Pointer, output: Pointer, first: Value, step: Value) -> None:
    """Normalise a line that is flipped or shifted, or whose pixels are padded, value by value."""
    width, channels = code.integer("width"), code.integer("channels")
    for channel in code.range(0, channels):
        mean, factor = (code.pointer(name, FLOAT)[channel] for name in ("means", "factors"))
        for x in code.range(0, width):
            value = (source + channel)[_within(first + x * step, width) * channels].convert(FLOAT)
            place = output.to(FLOAT) + channel + x * code.integer("output_row_stride")
            place[0] = (value - mean) * factor


def _within(place: Value, length: Value) -> Value:
    return place.at_least(0).at_most(length - 1)


def _sample_key(code: Builder, sample: Value) -> Value:
    counters = code.integer("seed"), code.batch("step", INDEX), sample
    key: Value = sample_key(*(each.convert(BITS) for each in counters))
    return key


def _window_vectors(code: Builder) -> Iterator[tuple[Value, Value, Value]]:
    """Loop over windows and channels, giving a vector's start, its output pixel and its channel."""
    for row in code.range(0, code.integer("rows")):
        entry = code.pointer("row_table", INDEX) + row * ENTRY_WORDS
        start, number = entry[0], entry[1]
        for channel in code.range(0, code.integer("channels"), code.lanes):
            yield start + channel, number, channel


class _Offsets(Iterable[Index]):
    """The offsets of a window's taps, as an unrolled sequence or else as a loop in the kernel."""

    def __init__(self, code: Builder, taps: int | None) -> None:
        self._code, self._table = code, code.pointer("term_table", INDEX)
        self._known = [self._table[tap * ENTRY_WORDS] for tap in range(taps or 0)]

    def __iter__(self) -> Iterator[Index]:
        if self._known:
            return iter(self._known)
        taps = self._code.range(0, self._code.integer("depth"))
        return (self._table[tap * ENTRY_WORDS] for tap in taps)


def _moments(code: Builder, column: Value) -> tuple[Value, Value]:
    mean, square = _mean(code, 0, column), _mean(code, 1, column)
    return mean.convert(FLOAT), (square - mean * mean).convert(FLOAT).at_least(0)


def _mean(code: Builder, number: int, column: Value) -> Value:
    """Average one sum over all the partitions, whose totals lie `partition_stride` apart."""
    first = _total(code, number, column)
    total = code.variable(0, first.type)
    for partition in code.range(0, code.integer("partitions")):
        total.value += first[partition * code.integer("partition_stride")]
    mean: Value = total.value / _count(code)
    return mean


def _count(code: Builder) -> Value:
    count: Value = code.batch("size") * code.real("pixels")
    return count


def _inputs(code: Builder, count: int, row: Value) -> list[Pointer]:
    return [row_of(code, f"input{number}", row) for number in range(count)]


def _columns(code: Builder) -> Iterator[Value]:
    return code.range(0, code.integer("width"), code.lanes)


def _total(code: Builder, number: int, column: Value) -> Pointer:
    totals = code.pointer("totals", DOUBLE.times(code.lanes))
    return totals + code.integer("width") * number + column
