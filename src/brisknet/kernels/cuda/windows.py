"""Sliding windows on the GPU: im2col, its transpose, and Winograd's transforms.

Images are (rows, height, width, channels). Coordinates are unsigned, so one before the edge is
huge, and a single test covers both sides.

In Winograd's transforms a thread takes one channel of one patch, and holds it in registers. A
*stack* is (positions in a patch, patches, channels): a matrix for each position.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product

from brisknet.kernels.cuda.builder import Array, CudaTask, CudaValue, Operand
from brisknet.kernels.cuda.reductions import CudaEpilogue, Term
from brisknet.model.stages import Extent, Window
from brisknet.model.winograd import Exact, transform_2d


class _WindowOrigin:
    """The top left corner of the window at one position, from which its taps are read."""

    def __init__(self, code: CudaTask, images: Array, window: Window, *place: CudaValue) -> None:
        self._code, self._images = code, images
        self._row, down, across, self._channel = place
        self._top, self._left = (
            number * code.whole(stride) - code.whole(before)
            for number, stride, before in zip((down, across), window.stride, window.before)
        )
        self._height, self._width = map(code.whole, images.shape[1:3])
        self._dilation = None if window.dilation == (1, 1) else [*map(code.whole, window.dilation)]

    def is_inside(self, y: Operand, x: Operand) -> CudaValue:
        down, across = self._coordinates(y, x)
        return (down < self._height) & (across < self._width)

    def place(
        self, y: Operand, x: Operand
    ) -> tuple[Array, CudaValue, CudaValue, CudaValue, CudaValue]:
        return self._images, self._row, *self._coordinates(y, x), self._channel

    def _coordinates(self, y: Operand, x: Operand) -> tuple[CudaValue, CudaValue]:
        if self._dilation:
            y, x = self._dilation[0] * y, self._dilation[1] * x
        return self._top + y, self._left + x

    def pixel(self, y: Operand, x: Operand) -> CudaValue:
        """Read a tap, which is zero beyond the image's edges."""
        return self._code.if_inside(self.is_inside(y, x), *self.place(y, x))


def im2col(images: Array, window: Window, windows: Array) -> CudaTask:
    """Copy every window out, as (rows, down, across, the window's rows, its columns, channels)."""
    code = CudaTask(windows.shape)
    row, down, across, y, x, channel = code.indices
    corner = _WindowOrigin(code, images, window, row, down, across, channel)
    code[windows, *code.indices] = corner.pixel(y, x)
    return code


def times_tap(images: Array, window: Window, grads: Array) -> Term:
    """Return the terms of a depthwise filter's gradient: a tap's pixel times its window's grad."""

    def term(
        code: CudaTask, number: CudaValue, y: CudaValue, x: CudaValue, channel: CudaValue
    ) -> CudaValue:
        place = *code.unravelled(number, [*map(code.whole, grads.shape[1:3])]), channel
        return _WindowOrigin(code, images, window, *place).pixel(y, x) * code[grads, *place]

    return term


@contextmanager
def taps_inside(
    code: CudaTask, images: Array, window: Window
) -> Iterator[tuple[CudaValue, CudaValue]]:
    """Loop over the task's own window, giving the number and pixel of each tap in the image."""
    corner, (height, width) = _WindowOrigin(code, images, window, *code.indices), window.size
    columns = code.whole(width)
    with (
        code.loop(0, code.whole(height)) as y,
        code.loop(0, columns) as x,
        code.when(corner.is_inside(y, x)),
    ):
        yield y * columns + x, code[corner.place(y, x)]


def col2im(
    source: Extent, rows: int, window: Window, contribution: Term, epilogue: CudaEpilogue
) -> CudaTask:
    """Sum for each pixel the contributions of all the windows that cover it.

    This is the transpose of `im2col`. `contribution` is given the tap's number and the window's
    position.
    """
    code = CudaTask((rows, *source.shape))
    (row, y, x, channel), total = code.indices, code.variable(0.0)
    axes = zip(
        (y, x), window.size, window.stride, window.before, window.places(source), window.dilation
    )
    downwards, sideways = (_covering(code, *each) for each in axes)
    with downwards as (tap_y, down), sideways as (tap_x, across):
        tap = tap_y * code.whole(window.size[1]) + tap_x
        code.assign(total, total + contribution(code, tap, row, down, across, channel))
    epilogue(code, total, *code.indices)
    return code


def transform_filters(matrix: Exact, squares: Array, output: Array) -> CudaTask:
    """Transform filters, whose first two axes are their square."""
    code = CudaTask(squares.shape[2:])
    for value, y, x in _transformed(matrix, lambda y, x: code[squares, y, x, *code.indices]):
        code[output, y, x, *code.indices] = value
    return code


def to_stack(matrix: Exact, images: Array, patches: Window, stack: Array) -> CudaTask:
    """Transform the patches of images into a stack."""
    rows, height, width, channels = images.shape
    code = CudaTask((rows, *patches.places(Extent(height, width, channels)), channels))
    corner = _WindowOrigin(code, images, patches, *code.indices)
    squares = _squares(stack, len(matrix))
    patch = _patch(code)
    for value, y, x in _transformed(matrix, corner.pixel):
        code[squares, y, x, *patch] = value
    return code


def to_images(
    matrix: Exact,
    stack: Array,
    images: Array,
    finish: Callable[[CudaTask, CudaValue, CudaValue], CudaValue],
) -> CudaTask:
    """Transform a stack into patches that lie edge to edge.

    `finish` is given each value and its channel.
    """
    (rows, height, width, channels), side = images.shape, len(matrix)
    code = CudaTask((rows, -(-height // side), -(-width // side), channels))
    corner = _WindowOrigin(code, images, Window((side, side), (side, side)), *code.indices)
    # All are finished first, since a store would make the compiler read the bias again.
    results = [(finish(code, v, code.indices[3]), y, x) for v, y, x in _read(code, matrix, stack)]
    for value, y, x in results:
        with code.when(corner.is_inside(y, x)):
            code[corner.place(y, x)] = value
    return code


def to_windows(matrix: Exact, stack: Array, windows: Array) -> CudaTask:
    """Transform a stack into patches that overlap, in the layout of `im2col`."""
    code = CudaTask((*windows.shape[:3], windows.shape[-1]))
    *place, channel = code.indices
    for value, y, x in _read(code, matrix, stack):
        code[windows, *place, y, x, channel] = value
    return code


@contextmanager
def _covering(
    code: CudaTask, pixel: CudaValue, size: int, stride: int, before: int, places: int, apart: int
) -> Iterator[tuple[CudaValue, CudaValue]]:
    """Loop along one axis over each tap that can fall on the pixel, and its window's position."""
    padded, step = pixel + code.whole(before), code.whole(stride)
    if apart > 1:
        with code.loop(0, code.whole(size)) as tap:
            reach = tap * code.whole(apart)
            place, is_met = (padded - reach) // step, ((padded - reach) % step).equals(0)
            with code.when((reach <= padded) & is_met & (place < code.whole(places))):
                yield tap, place
        return
    with code.loop(padded % step, code.call("min", code.whole(size), padded + 1), step) as tap:
        place = (padded - tap) // step
        with code.when(place < code.whole(places)):
            yield tap, place


def _read(code: CudaTask, matrix: Exact, stack: Array) -> Iterator[tuple[CudaValue, int, int]]:
    squares, patch = _squares(stack, len(matrix[0])), _patch(code)
    return _transformed(matrix, lambda y, x: code[squares, y, x, *patch])


def _squares(stack: Array, side: int) -> Array:
    return stack.reshaped(side, side, *stack.shape[1:])


def _patch(code: CudaTask) -> tuple[CudaValue, CudaValue]:
    """Return the thread's row and column in each matrix of a stack."""
    (row, down, across, channel), (_, high, wide, _) = code.indices, code.sizes
    return (row * high + down) * wide + across, channel


def _transformed(
    matrix: Exact, read: Callable[[int, int], CudaValue]
) -> Iterator[tuple[CudaValue, int, int]]:
    values = (read(y, x) for y, x in product(range(len(matrix[0])), repeat=2))
    for value, (x, y) in zip(transform_2d(matrix, values), product(range(len(matrix)), repeat=2)):
        yield value, y, x
