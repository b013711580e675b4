"""Prediction with filters that were pruned, in space or in Winograd's domain."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.images.direct import Direct
from brisknet.backends.cpu.images.layout import Images, Portion
from brisknet.backends.cpu.images.stacks import Stack
from brisknet.backends.cpu.images.winograd import Transforming
from brisknet.backends.cpu.layout import Panels, blocks, round_up
from brisknet.backends.cpu.pruned import NO_SHIFT, Positions, PrunedCalls, PrunedProduct
from brisknet.model.stages import Pair
from brisknet.tuning.convolutions import PRUNED_VECTORS

_SCRATCH_FLOATS = 96 * 1024


@dataclass(frozen=True)
class PrunedDirect(Direct):
    """For a stride of one. Positions run through a padded image line after line, so a tap is the
    same shift everywhere. One line's padding on the right is the next one's on the left."""

    values: NDArray[np.float32]

    def forward(self, portion: Portion, bias: int, output: Images) -> Iterator[bytes]:
        window, (height, width, _) = self.layer.window, output.extent.shape
        shifts = np.add.outer(np.arange(window.size[0]) * self._line, np.arange(window.size[1]))
        weights = self.values.reshape(1, window.taps, *self.values.shape[2:])
        length, halo = (height - 1) * self._line + width, int(shifts.max())
        product = PrunedProduct(
            self.cpu, self.desk, weights, shifts.ravel(), self._block(length, halo)
        )
        calls, lanes = product.prepared(self.layer.activation, bias), self.cpu.family.lanes
        for first in range(0, len(portion.images), lanes):
            images = portion.images[first : first + lanes]
            source = self._positions(self.source, images, length + halo, window.before)
            yield calls.call(source, self._positions(output, images, length, (0, 0)))

    def _positions(self, buffer: Images, images: range, length: int, before: Pair) -> Positions:
        height, width, _ = buffer.extent.shape
        y, x = np.divmod(np.arange(length), self._line) - np.array(before)[:, None]
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        last_lanes = np.where(inside, len(images) - 1, -1)
        return Positions(
            buffer.starting_at(images.start), y * width + x, last_lanes, height * width
        )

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
    values: NDArray[np.float32]

    def forward(self, portion: Portion, bias: int, output: Images) -> Iterator[bytes]:
        lanes, layer, every_patch = self.cpu.family.lanes, self.layer, self.patches_in(portion)
        block, every_filter = lanes * PRUNED_VECTORS, Panels(0, round_up(layer.filters, lanes), 1)
        (inputs, sums), _ = self.scratch(block, [layer.source.channels, layer.filters], [])
        for first in range(0, len(every_patch), block):
            patches = every_patch[first : first + block]
            yield self.inputs_to(inputs, patches)
            yield self._pruned_product(inputs, sums, len(patches))
            yield self.outputs_from(sums, patches, bias, output, every_filter)

    def _pruned_product(self, inputs: Stack, sums: Stack, patches: int) -> bytes:
        source, output = (
            Positions.in_order(each.matrix, range(patches), self.cpu.family.lanes)
            for each in (inputs, sums)
        )
        return self._calls.call(source, output, inputs.position_rows)

    @cached_property
    def _calls(self) -> PrunedCalls:
        weights = self.values.reshape(self.positions, 1, *self.values.shape[2:])
        return PrunedProduct(self.cpu, self.desk, weights, NO_SHIFT).prepared("identity", None)
