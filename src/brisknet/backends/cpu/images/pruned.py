"""Prediction with filters that were pruned, in space or in Winograd's domain."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.images.direct import Direct
from brisknet.backends.cpu.images.layout import Images, Portion
from brisknet.backends.cpu.images.winograd import Transforming
from brisknet.backends.cpu.layout import RowMajor, blocks, round_up, row_stride
from brisknet.backends.cpu.pruned import ABSENT, Positions, PrunedProduct, transposing
from brisknet.kernels.pruned_winograd import convolve_pruned
from brisknet.model.stages import Pair
from brisknet.tuning.convolutions import PRUNED_VECTORS

_SCRATCH_FLOATS = 96 * 1024

_Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class PrunedDirect(Direct):
    """For a stride of one. Positions run through a padded image line after line, so a tap is the
    same shift everywhere. One line's padding on the right is the next one's on the left."""

    values: NDArray[np.float32]

    def forward(self, portion: Portion, bias: int, output: Images) -> Iterator[bytes]:
        window, (height, width, _) = self.layer.window, output.extent.shape
        shifts = tuple(y * self._line + x for y, x in np.ndindex(window.size))
        weights = self.values.reshape(1, window.taps, *self.values.shape[2:])
        length, halo = (height - 1) * self._line + width, max(shifts)
        block = self._block(length, halo)
        product = PrunedProduct(self.cpu, self.desk, weights, bias, shifts, block)
        source_rows = self._in_lines(self.source, length + halo, window.before)
        output_rows, lanes = self._in_lines(output, length, (0, 0)), self.cpu.family.lanes
        for first in range(0, len(portion.images), lanes):
            images = portion.images[first : first + lanes]
            yield product.call(
                _positions(self.source, images, source_rows),
                self.layer.activation,
                _positions(output, images, output_rows),
            )

    def _in_lines(self, buffer: Images, length: int, before: Pair) -> _Numbers:
        y, x = np.divmod(np.arange(length)[:, None], self._line)
        return _rows(buffer, np.arange(self.cpu.family.lanes), y - before[0], x - before[1])

    def _block(self, length: int, halo: int) -> int:
        """As long as fits the cache, but each transposes its halo again."""
        floats = self.cpu.family.lanes * (self.layer.source.channels + self.layer.filters)
        longest = max(_SCRATCH_FLOATS // floats, 2 * halo, PRUNED_VECTORS)
        return round_up(len(blocks(range(length), longest)[0]), PRUNED_VECTORS)

    @property
    def _line(self) -> int:
        window, width = self.layer.window, self.layer.source.width
        return max(width + max(window.before[1], window.after[1]), self.layer.result.width)


@dataclass(frozen=True)
class PrunedTransforming(Transforming):
    """`kernels.pruned_winograd` has the method."""

    values: NDArray[np.float32]

    def forward(self, portion: Portion, bias: int, output: Images) -> Iterator[bytes]:
        own, scheme = portion.of(len(portion.images) * self.grid[0]), self.scheme
        if not own:
            return
        patches = round_up(-(-len(own) // self.cpu.family.lanes) * self.grid[1], PRUNED_VECTORS)
        weights = self.values.reshape(self.positions, 1, *self.values.shape[2:])
        product = PrunedProduct(self.cpu, self.desk, weights, bias)
        strips, starts = self._strips(own.start, patches), self._starts(patches)
        source_rows = self._in_columns(self.source, strips, scheme.side, self.layer.window.before)
        outputs = _positions(
            output, portion.images, self._in_columns(output, strips, scheme.outputs, (0, 0))
        )
        arguments = product.arguments(
            _positions(self.source, portion.images, source_rows),
            outputs._replace(present=self._first_pixel(own.stop)),
        )
        arguments |= self._scratch(product, starts)
        kernel = convolve_pruned(
            self.cpu, PRUNED_VECTORS, scheme.of_inputs, scheme.from_products, self.layer.activation
        )
        yield kernel.bind(arguments | {"patches": patches, "starts": self.desk.constant(starts)})

    def _strips(self, first: int, patches: int) -> _Numbers:
        """By lanes, and a power of two of those: their tables are large, and so are few."""
        lanes, groups = self.cpu.family.lanes, 1 << (patches // self.grid[1]).bit_length()
        return first + np.arange(groups * lanes).reshape(groups, lanes)

    def _first_pixel(self, strip: int) -> int:
        (image, line), result = divmod(strip, self.grid[0]), self.layer.result
        return image * result.pixels + line * self.scheme.outputs * result.width

    def _in_columns(self, buffer: Images, strips: _Numbers, side: int, before: Pair) -> _Numbers:
        """The pixels of patches with that side: strip by strip, and column by column."""
        images, lines = np.divmod(strips[:, None, None], self.grid[0])
        y = lines * self.scheme.outputs + np.arange(side)[:, None] - before[0]
        x = np.arange(self._strip_width(side))[:, None, None] - before[1]
        return _rows(buffer, images, y, x).reshape(-1, strips.shape[1])

    def _starts(self, patches: int) -> _Numbers:
        numbers, across, side = np.arange(patches), self.grid[1], self.scheme.side
        columns = (
            numbers // across * self._strip_width(side) + numbers % across * self.scheme.outputs
        )
        return columns * side

    def _strip_width(self, side: int) -> int:
        return (self.grid[1] - 1) * self.scheme.outputs + side

    def _scratch(self, product: PrunedProduct, starts: _Numbers) -> dict[str, int]:
        """The pixels of the results replace those of the source."""
        longest = int(np.ptp(starts.reshape(-1, PRUNED_VECTORS), axis=1).max()) + self.positions
        rows, stride = max(product.padded_sizes), row_stride(longest * self.cpu.family.lanes)
        between = (rows | 1) * product.stride
        pixels, stack = self.desk.scratches([rows * stride, (self.positions + 1) * between])
        return transposing(RowMajor(pixels, stride), RowMajor(pixels, stride)) | {
            "stack": stack,
            "stack_row_stride": product.stride,
            "stack_place_stride": between,
        }


def _positions(buffer: Images, images: range, rows: _Numbers) -> Positions:
    return Positions(buffer.starting_at(images.start), rows, len(images) * buffer.extent.pixels)


def _rows(buffer: Images, image: _Numbers, y: _Numbers, x: _Numbers) -> _Numbers:
    height, width, _ = buffer.extent.shape
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return np.where(inside, (image * height + y) * width + x, ABSENT)
