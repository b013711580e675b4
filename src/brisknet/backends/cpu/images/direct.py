"""Direct convolution and its gradients, as products read straight from the images.

Pixels that the same taps of the window reach form a *group*: the inside of an image, and strips
along its edges. Each group is a product of its own, so that no image is ever padded, and no zero
multiplied. The group's pixels and taps become the two tables that `kernels.indirect` reads, in runs
where the sliding kernel can take them.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.images.base import ConvGradients, ConvMethod, Filters, Images, Portion
from brisknet.backends.cpu.layout import Panels, RowMajor, blocks, cut_panels, round_up
from brisknet.backends.cpu.memory import IndexTable, ThreadScratch
from brisknet.backends.cpu.products import MatrixOperand, Zeros
from brisknet.errors import BrisknetError
from brisknet.kernels.epilogues import ActivationBackward, ActivationForward, Epilogue
from brisknet.kernels.indirect import Slide, multiply_sliding
from brisknet.memory import require_room
from brisknet.model.formulas import activation_of
from brisknet.model.stages import Extent, Window

_Numbers: TypeAlias = NDArray[np.int64]

_MOST_GROUP_TAPS = 1 << 23
"""The taps of all groups together, which grow as the fourth power of a window's side."""

_SLIDING_TAPS = range(2, 8)
_FLOATS_FOR_AN_ENTRY = 16

_TALLEST_TILE = 8
_RUNS_AS_ROWS, _RUNS_AS_TERMS = range(6, 9), range(3, 5)
"""The lengths of a run of pixels that leave enough sums in flight, and fit the registers."""


class PixelGroup(NamedTuple):
    """Pixels that the same taps of a window reach.

    Tap `taps[j]` joins the pixel `pixels[i]` with the one `origins[i] + offsets[j]` of the image on
    the other side. Each array is a rectangle, down and across, and the offsets ascend.
    """

    pixels: _Numbers
    origins: _Numbers
    taps: _Numbers
    offsets: _Numbers

    def across(self, columns: slice) -> "PixelGroup":
        return self._replace(pixels=self.pixels[:, columns], origins=self.origins[:, columns])


@lru_cache(maxsize=256)
def output_groups(window: Window, source: Extent) -> list[PixelGroup]:
    """Group the output's pixels by the taps that fall inside the input."""
    down, across = _axes(window, source)
    return _crossed(_forwards, down, across, across.outputs, across.inputs)


class _IndexRuns(NamedTuple):
    """The table for one side of a product. Runs longer than one are for `multiply_sliding`."""

    offsets: _Numbers
    """Offsets in the left matrix, as (runs, their length)."""
    numbers: _Numbers
    """The numbers of rows in the right matrix or in the result."""

    @property
    def length(self) -> int:
        return int(self.offsets.shape[1])

    @property
    def spacing(self) -> int:
        return (
            int(self.numbers[0, 1] - self.numbers[0, 0])
            if self.length > 1 and len(self.numbers)
            else 0
        )

    def whole(self, scratch: ThreadScratch) -> IndexTable:
        return scratch.table(self.offsets.ravel(), self.numbers.ravel())

    def firsts(self, scratch: ThreadScratch) -> IndexTable:
        return scratch.table(self.offsets[:, 0], self.numbers[:, 0])


class _ProductPiece(NamedTuple):
    """The two sides of one kernel call: a group, or the part of it that is or is not in runs."""

    pixels: _IndexRuns
    """The pixels of several images, one after another."""
    taps: _IndexRuns
    """An entry for each tap and channel."""
    runs_in_an_image: int


class DirectConv(ConvMethod):
    """Convolves by multiplying each output pixel's window, where it lies, with the filters."""

    def forward(self, portion: Portion, bias: int, output: Images) -> Iterator[bytes]:
        groups = output_groups(self.layer.window, self.layer.source)
        epilogue, addend = (
            ActivationForward(activation_of(self.layer.activation)),
            RowMajor(bias, 0),
        )
        yield from self._sweep(
            portion, groups, self.source, self.weights, epilogue, addend, {"output": output}
        )

    def backward(self, images: range, grads: ConvGradients) -> Iterator[bytes]:
        if grads.gradient:
            yield from self._gradient(images, grads, grads.gradient)
        if not grads.at_input:
            return
        filters = self._scratch_for_transposed()
        yield from self.weights.transposing_into(self.cpu, filters, self.layer.window.taps)
        groups = _input_groups(self.layer.window, self.layer.source)
        epilogue = ActivationBackward(grads.derivative)
        results = {"output": grads.at_input, "values": self.source}
        yield from self._sweep(
            Portion(images), groups, grads.at_output, filters, epilogue, Zeros(), results
        )

    def _sweep(
        self,
        portion: Portion,
        groups: list[PixelGroup],
        left: Images,
        right: Filters,
        epilogue: Epilogue,
        addend: MatrixOperand,
        results: dict[str, Images],
    ) -> Iterator[bytes]:
        """Yield the calls that multiply every group of a portion's pixels by the filters."""
        chunks, pieces = self._cut(
            portion.images, groups, left, results["output"], right, _RUNS_AS_ROWS
        )
        tables = [
            (each.pixels.whole(self.scratch), each.taps.firsts(self.scratch)) for each in pieces
        ]
        depth = self.layer.window.taps * left.extent.channels
        for images in chunks:
            for panels in right.in_blocks(self.tiling.block_floats // depth):
                arguments = left.arguments("left", images.start) | right.arguments("right", panels)
                arguments |= addend.arguments("addend", 0, panels)
                for name, each in results.items():
                    arguments |= each.starting_at(images.start).arguments(name, 0, panels)
                for (pixels, taps, runs), (rows, terms) in zip(pieces, tables):
                    own = portion.of(len(images) * runs)
                    own = range(own.start * pixels.length, own.stop * pixels.length)
                    arguments |= rows.part(own).as_rows() | terms.as_terms()
                    yield self._call(pixels, taps, epilogue, panels, arguments)

    def _gradient(self, images: range, grads: ConvGradients, total: Filters) -> Iterator[bytes]:
        """Yield the calls for the weights' gradient: the forward product, its tables swapped."""
        groups = output_groups(self.layer.window, self.layer.source)
        chunks, pieces = self._cut(
            images, groups, self.source, grads.at_output, total, _RUNS_AS_TERMS
        )
        tables = [
            (each.taps.whole(self.scratch), each.pixels.firsts(self.scratch)) for each in pieces
        ]
        for chunk in chunks:
            for panels in total.panels:
                arguments = self.source.arguments("left", chunk.start)
                arguments |= grads.at_output.starting_at(chunk.start).arguments("right", 0, panels)
                arguments |= total.arguments("addend", panels) | total.arguments("output", panels)
                for (pixels, taps, runs), (rows, terms) in zip(pieces, tables):
                    longest = max(1, self.tiling.depth_block // pixels.length)
                    for block in blocks(range(len(chunk) * runs), longest):
                        arguments |= rows.as_rows() | terms.part(block).as_terms()
                        yield self._call(taps, pixels, ActivationForward(), panels, arguments)

    def _cut(
        self,
        images: range,
        groups: list[PixelGroup],
        read: Images,
        written: Images,
        filters: Filters,
        lengths: range,
    ) -> tuple[list[range], list[_ProductPiece]]:
        """Cut the images into chunks, and the groups into pieces.

        A chunk has few enough images to stay in cache from piece to piece, yet enough to fill the
        tile of a corner.
        """
        floats = sum(each.extent.pixels * each.matrix.stride for each in (read, written))
        most = round_up(max(1, self.tiling.block_floats // floats), _TALLEST_TILE)
        chunks = blocks(images, most, _TALLEST_TILE)
        is_dense = self.layer.window.stride[1] == self.layer.window.dilation[1] == 1
        slides = is_dense and filters.panels[-1].stop == self.cpu.family.lanes
        pieces = _PieceCutter(read, written, len(chunks[0]), filters.tap_rows)
        return chunks, list(pieces.of(groups, lengths if slides else range(0)))

    def _call(
        self,
        rows: _IndexRuns,
        terms: _IndexRuns,
        epilogue: Epilogue,
        panels: Panels,
        arguments: Mapping[str, int],
    ) -> bytes:
        if rows.length == 1:
            return self._multiply(epilogue, panels, arguments)
        slide = Slide(rows.length, terms.length, arguments["left_row_stride"])
        kernel = multiply_sliding(self.cpu, slide, epilogue)
        return kernel.bind({**arguments, "term_rows": terms.spacing, "batch_rows": 0})

    def _scratch_for_transposed(self) -> Filters:
        lanes, tap_rows = self.cpu.family.lanes, self.weights.panels[-1].stop
        (panels,) = cut_panels(self.layer.source.channels, lanes, self.tiling.tile.vectors)
        taps = self.layer.window.taps
        address = self.scratch.temporary(taps * tap_rows * panels[-1].stop)
        return Filters.in_scratch(address, taps, tap_rows, panels)


@lru_cache(maxsize=256)
def _input_groups(window: Window, source: Extent) -> list[PixelGroup]:
    """Group the input's pixels by the taps that carry them to an output."""
    down, across = _axes(window, source)
    return _crossed(_backwards, down, across, across.inputs, across.outputs)


class _Axis(NamedTuple):
    """A window's geometry along one axis."""

    inputs: int
    outputs: int
    size: int
    stride: int
    before: int
    dilation: int


def _axes(window: Window, source: Extent) -> Iterator[_Axis]:
    outputs = window.places(source)
    return map(
        _Axis, source.shape, outputs, window.size, window.stride, window.before, window.dilation
    )


def _forwards(axis: _Axis) -> Iterator[PixelGroup]:
    for taps, places in _alike(axis.outputs, range(axis.size), partial(_feeds, axis)):
        yield PixelGroup(places, places * axis.stride - axis.before, taps, taps * axis.dilation)


def _backwards(axis: _Axis) -> Iterator[PixelGroup]:
    for taps, places in _alike(axis.inputs, range(axis.size)[::-1], partial(_is_fed, axis)):
        yield PixelGroup(
            places,
            (places + axis.before) // axis.stride,
            taps,
            -(taps * axis.dilation // axis.stride),
        )


def _feeds(axis: _Axis, output: int, tap: int) -> bool:
    return 0 <= output * axis.stride - axis.before + tap * axis.dilation < axis.inputs


def _is_fed(axis: _Axis, place: int, tap: int) -> bool:
    output, rest = divmod(place + axis.before - tap * axis.dilation, axis.stride)
    return not rest and 0 <= output < axis.outputs


def _alike(
    length: int, taps: range, reaches: Callable[[int, int], bool]
) -> Iterator[tuple[_Numbers, _Numbers]]:
    """Yield sets of taps along an axis, each with the places that just those reach."""
    places = defaultdict(list)
    for place in range(length):
        places[tuple(tap for tap in taps if reaches(place, tap))].append(place)
    for reaching, own in places.items():
        yield np.array(reaching, np.int64), np.array(own, np.int64)


def _crossed(
    along: Callable[[_Axis], Iterator[PixelGroup]],
    down: _Axis,
    across: _Axis,
    width: int,
    other: int,
) -> list[PixelGroup]:
    """Combine the groups along each axis into groups of pixels."""
    widths, strips = (width, other, across.size, other), [list(along(down)), list(along(across))]
    if math.prod(sum(each.taps.size for each in axis) for axis in strips) > _MOST_GROUP_TAPS:
        raise BrisknetError(
            f"A window of {down.size}x{across.size} meets the edges of its image in too many ways. "
            "Up to about 50x50 is always possible; or use a stride."
        )
    return [
        PixelGroup(*(np.add.outer(y * each, x) for y, x, each in zip(rows, columns, widths)))
        for rows, columns in product(*strips)
    ]


class _PieceCutter(NamedTuple):
    """Makes pieces for so many images at a time, and weights with so many rows for each tap."""

    read: Images
    written: Images
    images: int
    tap_rows: int

    def of(self, groups: list[PixelGroup], lengths: range) -> Iterator[_ProductPiece]:
        """Yield the groups' pieces, in runs of whichever length fits and leaves fewest over."""
        entries = sum(group.taps.size for group in groups) * self.read.extent.channels
        require_room(_FLOATS_FOR_AN_ENTRY * entries, "the tables of so large a filter")
        widest = max(group.pixels.shape[1] for group in groups)
        length = min(reversed(lengths), key=lambda each: widest % each, default=widest + 1)
        taps = max(group.taps.shape[1] for group in groups)
        for group in groups:
            across = group.pixels.shape[1]
            slides = group.taps.size > 0 and group.taps.shape[1] == taps and taps in _SLIDING_TAPS
            in_runs = across // length * length if slides else 0
            if in_runs:
                yield self._piece(group.across(slice(in_runs)), length, taps)
            if in_runs < across:
                yield self._piece(group.across(slice(in_runs, None)), 1, 1)

    def _piece(self, group: PixelGroup, pixel_run: int, tap_run: int) -> _ProductPiece:
        stride, channels = self.read.matrix.stride, np.arange(self.read.extent.channels)
        origins, pixels = (
            np.add.outer(np.arange(self.images) * each.extent.pixels, numbers).reshape(
                -1, pixel_run
            )
            for each, numbers in ((self.read, group.origins), (self.written, group.pixels))
        )
        offsets, rows = (
            (numbers.reshape(-1, 1, tap_run) + channels[:, None]).reshape(-1, tap_run)
            for numbers in (group.offsets * stride, group.taps * self.tap_rows)
        )
        runs = group.pixels.size // pixel_run
        return _ProductPiece(_IndexRuns(origins * stride, pixels), _IndexRuns(offsets, rows), runs)
