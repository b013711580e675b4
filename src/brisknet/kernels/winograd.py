"""Winograd's transforms: M x M^T for a constant matrix M, on a vector of channels at a time.

On one side x is a square *patch* of an image. On the other it is spread over a *stack*, which has
a matrix for each position in the square, with a row for each patch. Patches are numbered image by
image and row by row, and lie `step` pixels apart.
"""

from collections.abc import Iterator
from itertools import islice, product

from brisknet.kernels.builder import Builder, panel_row, row_of
from brisknet.kernels.compiler import kernel
from brisknet.kernels.elementary import VectorArithmetic
from brisknet.kernels.values import Pointer, Value
from brisknet.model.formulas import Formula, activation_of
from brisknet.model.winograd import Exact, transform_2d

_Pixels = dict[tuple[int, int], Pointer]

_PIXELS_AHEAD, _ROWS_AHEAD = 8, 4
_FRESH_SIDE = 4
"""The longest side of the part of a patch that no earlier one has touched."""


@kernel
def to_stack(code: Builder, matrix: Exact) -> None:
    """Transform patches into a stack.

    Pixels beyond the edges are read from `outside`, all zeros.
    """
    for stack, pixels in _patches(code, len(matrix[0])):
        for channel in code.range(0, code.integer("channels"), code.lanes):
            _prefetch(code, pixels, channel)
            results = transform_2d(matrix, ((pixel + channel)[0] for pixel in pixels.values()))
            for value, place in zip(results, _by_columns(code, "stack", stack + channel, matrix)):
                place[0] = value


@kernel
def from_stack(code: Builder, matrix: Exact, activation: Formula | None) -> None:
    """Transform a stack into patches of images.

    With an activation, pixel = activation(result + bias); without one, pixel += result. Pixels
    beyond the image's edges go to `outside`.
    """
    for stack, pixels in _patches(code, len(matrix)):
        for channel in code.range(0, code.integer("channels"), code.lanes):
            _prefetch(code, pixels, channel)
            results = transform_2d(matrix, _read(code, "stack", stack + channel))
            for value, (x, y) in zip(results, pixels):
                if activation:
                    total = value + code.pointer("bias")[channel]
                    total = activation_of(activation)(VectorArithmetic(), total)
                else:
                    total = value + pixels[y, x][channel]
                pixels[y, x][channel] = total


@kernel
def between_stacks(code: Builder, matrix: Exact, adds: bool) -> None:
    """Transform filters, whose matrices have a row for each channel and are stored in panels."""
    for panel in code.range(0, code.integer("panels")):
        for row in code.range(0, code.integer("rows")):
            source, output = (panel_row(code, name, panel, row) for name in ("source", "output"))
            ahead = source + code.integer("source_row_stride") * _ROWS_AHEAD
            for place in islice(
                _by_rows(code, "source", ahead), 0 if adds else len(matrix[0]) ** 2
            ):
                place.prefetch(into_level=2)
            for column in code.range(0, code.integer("width"), code.lanes):
                results = transform_2d(matrix, _read(code, "source", source + column))
                places = _by_columns(code, "output", output + column, matrix)
                for value, place in zip(results, places):
                    place[0] = place[0] + value if adds else value


def _patches(code: Builder, side: int) -> Iterator[tuple[Pointer, _Pixels]]:
    """Loop over patches, giving each one's row in the stack's first matrix, and its pixels."""
    across, down = code.integer("patches_across"), code.integer("patches_down")
    for row in code.range(0, code.integer("patches")):
        number, step = code.integer("first_patch") + row, code.integer("step")
        line = number // across
        top = line % down * step - code.integer("top")
        left = number % across * step - code.integer("left")
        yield row_of(code, "stack", row), _pixels(code, line // down, top, left, side)


def _pixels(code: Builder, image: Value, top: Value, left: Value, side: int) -> _Pixels:
    height, width = code.integer("height"), code.integer("width")
    corner = row_of(code, "images", (image * height + top) * width + left)
    pixels, stride = {}, code.integer("images_row_stride")
    for y, x in product(range(side), repeat=2):
        inside = (top + y >= 0) & (top + y < height) & (left + x >= 0) & (left + x < width)
        place = corner + width * stride * y + stride * x
        chosen = inside.choose(place.address, code.pointer("outside").address)
        pixels[y, x] = Pointer(chosen, code.vector).opaque()
    return pixels


def _prefetch(code: Builder, pixels: _Pixels, channel: Value) -> None:
    """Prefetch a later patch. The hardware does not follow several lines of an image well."""
    ahead, (last, _) = channel + code.integer("images_row_stride") * _PIXELS_AHEAD, max(pixels)
    for place, pixel in pixels.items():
        if min(place) > last - _FRESH_SIDE:
            (pixel + ahead).prefetch(into_level=2)


def _read(code: Builder, name: str, first: Pointer) -> Iterator[Value]:
    return (place[0] for place in _by_rows(code, name, first))


def _by_rows(code: Builder, stack: str, place: Pointer) -> Iterator[Pointer]:
    """Yield a square's positions row by row.

    It steps along, so that no register has to hold an address for long.
    """
    while True:
        yield place
        place = (place + code.integer(f"{stack}_position_stride")).opaque()


def _by_columns(code: Builder, stack: str, first: Pointer, matrix: Exact) -> Iterator[Pointer]:
    """Yield the positions of the square that the matrix gives, column by column."""
    row_stride = code.integer(f"{stack}_position_stride") * len(matrix)
    for place in _by_rows(code, stack, first):
        for _ in matrix:
            yield place
            place = (place + row_stride).opaque()
