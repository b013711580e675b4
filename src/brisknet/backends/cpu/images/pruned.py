"""Prediction with filters that were pruned, in space or in Winograd's domain."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.images.direct import Direct
from brisknet.backends.cpu.images.layout import Images, Portion
from brisknet.backends.cpu.images.winograd import Transforming
from brisknet.backends.cpu.layout import RowMajor, blocks, round_up, row_stride
from brisknet.backends.cpu.pruned import ABSENT, Positions, PrunedProduct, in_lanes, transposing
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
        for images in in_lanes(portion.images, self.cpu.family.lanes):
            yield product.call(
                self._positions(self.source, images, length + halo, window.before),
                self.layer.activation,
                self._positions(output, images, length, (0, 0)),
            )

    def _positions(self, buffer: Images, images: _Numbers, length: int, before: Pair) -> Positions:
        y, x = np.divmod(np.arange(length)[:, None], self._line)
        return Positions(buffer.matrix, _rows(buffer, images, y - before[0], x - before[1]))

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
        scheme, (down, across) = self.scheme, self.grid
        own, first = portion.of(len(portion.images) * down), portion.images.start * down
        strips = in_lanes(range(first + own.start, first + own.stop), self.cpu.family.lanes)
        patches = round_up(len(strips) * across, PRUNED_VECTORS)
        if not patches:
            return
        # The patches that fill up the last vectors lie in strips that do not exist.
        strips = np.pad(strips, [(0, PRUNED_VECTORS), (0, 0)], constant_values=ABSENT)
        weights = self.values.reshape(self.positions, 1, *self.values.shape[2:])
        product = PrunedProduct(self.cpu, self.desk, weights, bias)
        arguments = product.arguments(
            self._columns(self.source, strips, scheme.side, self.layer.window.before),
            self._columns(output, strips, scheme.outputs, (0, 0)),
        )
        starts = self._starts(patches)
        arguments |= self._scratch(product, starts)
        kernel = convolve_pruned(
            self.cpu, PRUNED_VECTORS, scheme.of_inputs, scheme.from_products, self.layer.activation
        )
        yield kernel.bind(arguments | {"patches": patches, "starts": self.desk.constant(starts)})

    def _columns(self, buffer: Images, strips: _Numbers, side: int, before: Pair) -> Positions:
        """The pixels of patches with that side: strip by strip, and column by column."""
        images, lines = np.divmod(strips[:, None, None], self.grid[0])
        y = lines * self.scheme.outputs + np.arange(side)[:, None] - before[0]
        x = np.arange(self._strip_width(side))[:, None, None] - before[1]
        return Positions(buffer.matrix, _rows(buffer, images, y, x).reshape(-1, strips.shape[1]))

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


def _rows(buffer: Images, image: _Numbers, y: _Numbers, x: _Numbers) -> _Numbers:
    height, width, _ = buffer.extent.shape
    inside = (image != ABSENT) & (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return np.where(inside, (image * height + y) * width + x, ABSENT)
