"""Kernels for images, other than convolution: gathering and pooling.

Pooling reads the pixels and taps that two tables list, as `kernels.indirect` does. Its `taps` is
their number, for a small window's loop to be unrolled; or None, if `depth` gives it.
"""

from collections.abc import Iterable, Iterator
from math import inf

from brisknet.expressions import Expression
from brisknet.kernels.builder import Builder, row_of
from brisknet.kernels.compiler import kernel
from brisknet.kernels.cpus import LINE_FLOATS
from brisknet.kernels.elementary import VectorArithmetic
from brisknet.kernels.gather import ITEM_BYTES, array_argument, array_field
from brisknet.kernels.indirect import ENTRY_WORDS
from brisknet.kernels.values import BITS, BYTE, FLOAT, INDEX, Index, Pointer, Type, Value
from brisknet.model.randomness import augmentation_moves, sample_key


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
def fill(code: Builder, value: float) -> None:
    """Fill a run of floats with one value."""
    for place in code.range(0, code.integer("floats"), code.lanes):
        code.pointer("output")[place] = value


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
def unpool(code: Builder, takes: str, taps: int | None, derivative: Expression, adds: bool) -> None:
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
            grad = derivative(VectorArithmetic(), value, grad)
            place = output + start + offset
            place[0] = place[0] + grad if adds else grad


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
