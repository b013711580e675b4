"""Kernels that fill buffers of images: from the data set, by dropout, or with zeros."""

from brisknet.kernels.builder import Builder
from brisknet.kernels.compiler import kernel
from brisknet.kernels.cpus import LINE_FLOATS
from brisknet.kernels.elementary import VectorArithmetic
from brisknet.kernels.gather import ITEM_BYTES, array_argument, array_fact
from brisknet.kernels.matrices import row_of
from brisknet.kernels.values import BITS, BYTE, FLOAT, INDEX, Pointer, Type, Value
from brisknet.model import augmentation, dropout
from brisknet.model.activations import ACTIVATIONS


@kernel
def gather_images(code: Builder) -> None:
    """The array holds bytes or floats."""
    _repeat_along_a_line(code)
    size = array_fact(code, ITEM_BYTES)
    with code.when(size.equals(1)):
        _gather(code, BYTE, 4 * LINE_FLOATS)
    with code.when(size.differs(1)):
        _gather(code, FLOAT, LINE_FLOATS)


@kernel
def drop(code: Builder, activation: str | None) -> None:
    """With an activation, the input is errors, which also go back through it."""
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
                kept = dropout.is_kept(key, code.lane_numbers(pixel * channels + channel), limit)
                value = dropout.forward(math, value, kept, code.real("dropout_rate"))
                row_of(code, "output", number)[channel] = value


@kernel
def clear(code: Builder) -> None:
    for place in code.range(0, code.integer("floats"), code.lanes):
        code.pointer("output")[place] = 0


def _gather(code: Builder, kind: Type, in_a_cache_line: int) -> None:
    array, samples, rows = array_argument(code, kind), code.batch_samples(), code.integer("rows")
    height, width, shift = (code.integer(name) for name in ("height", "width", "shift"))
    line, flips = width * code.integer("channels"), code.integer("flips").convert(BITS)
    is_tight = code.integer("output_row_stride").equals(code.integer("channels")) & (
        line >= code.lanes
    )
    for row in code.range(0, rows):
        ahead = array + samples[(row + 1).at_most(rows - 1)] * height * line
        moves = augmentation.moves(_sample_key(code, samples[row]), flips, shift.convert(BITS))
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
    """Each channel's mean, and the inverse of its scale, for vectors that run across pixels."""
    channels = code.integer("channels")
    for first in code.range(0, code.integer("width") * channels, channels):
        for channel in code.range(0, channels):
            mean, scale = (code.pointer(name, FLOAT)[channel] for name in ("mean", "scale"))
            code.pointer("means", FLOAT)[first + channel] = mean
            code.pointer("factors", FLOAT)[first + channel] = 1 / scale


def _copy_line(code: Builder, source: Pointer, output: Pointer, line: Value) -> None:
    """The last vector overlaps the one before, so that nothing past the line is touched."""
    for start in code.range(0, line, code.lanes):
        place = start.at_most(line - code.lanes)
        values = source.to(source.type.times(code.lanes))[place].convert(FLOAT)
        output[place] = (values - code.pointer("means")[place]) * code.pointer("factors")[place]


def _move_line(code: Builder, source: Pointer, output: Pointer, first: Value, step: Value) -> None:
    width, channels = code.integer("width"), code.integer("channels")
    for channel in code.range(0, channels):
        mean, factor = (code.pointer(name, FLOAT)[channel] for name in ("means", "factors"))
        for x in code.range(0, width):
            value = (source + channel)[_within(first + x * step, width) * channels].convert(FLOAT)
            place = output.to(FLOAT) + channel + x * code.integer("output_row_stride")
            place[0] = (value - mean) * factor


def _within(place: Value, length: Value) -> Value:
    return place.at_least(0).at_most(length - 1)


def _sample_key(code: Builder, case: Value) -> Value:
    counters = code.integer("seed"), code.batch("step", INDEX), case
    key: Value = dropout.sample_key(*(each.convert(BITS) for each in counters))
    return key
