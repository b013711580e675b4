"""Winograd convolution and its gradients, as transforms around batches of products.

A share takes a block of patches at a time, and within it a block of filters, so that what is
transformed is used while it is in cache. Filters that all fit in one block are transformed once.
"""

from collections.abc import Iterator

from brisknet.backends.cpu.images.base import Errors
from brisknet.backends.cpu.images.layout import Filters, Images, Portion, padded
from brisknet.backends.cpu.images.stacks import Stacking
from brisknet.backends.cpu.layout import Panels, blocks, cut_panels
from brisknet.kernels import elementwise
from brisknet.model.activations import Through


class Transforming(Stacking):
    def forward(self, portion: Portion, bias: int, output: Images) -> Iterator[bytes]:
        channels = self.layer.source.channels
        filter_blocks, widest = self._in_blocks(self.weights.panels, channels)
        if portion.is_of_filters and len(filter_blocks) >= portion.parts:
            filter_blocks = [filter_blocks[each] for each in portion.of(len(filter_blocks))]
            portion = Portion(portion.images)
        patch_blocks = self._patch_blocks(portion)
        (inputs, sums), (room,) = self.scratch(
            len(patch_blocks[0]), [channels, widest], [self._floats(channels, widest)]
        )
        for patches in patch_blocks:
            yield self.inputs_to(inputs, patches)
            for panels in filter_blocks:
                filters = self.weights
                if not self.layer.domain:
                    filters = self._filters_in(room, channels, panels)
                    if len(filter_blocks) > 1 or patches is patch_blocks[0]:
                        yield self.filters_to(filters, self.weights, channels)
                yield self.product(inputs, channels, filters, panels, sums, len(patches))
                yield self.outputs_from(sums, patches, bias, output, panels)

    def backward(self, images: range, errors: Errors) -> Iterator[bytes]:
        yield from self._gradient(images, errors)
        if errors.at_input:
            yield errors.at_input.clearing(self.cpu, images)
            yield from self._input_errors(images, errors.at_sums, errors.at_input)
            if errors.activation != "identity":
                yield self._through(errors.activation, images, errors.at_input)

    def patches_in(self, portion: Portion) -> range:
        each = self.grid[0] * self.grid[1]
        own, first = portion.of(len(portion.images) * each), portion.images.start * each
        return range(first + own.start, first + own.stop)

    def _gradient(self, images: range, errors: Errors) -> Iterator[bytes]:
        patch_blocks, channels = self._patch_blocks(Portion(images)), self.layer.source.channels
        filter_blocks, widest = self._in_blocks(errors.gradient.panels, channels)
        (inputs, slopes), (room,) = self.scratch(
            len(patch_blocks[0]), [channels, self.layer.filters], [self._floats(channels, widest)]
        )
        for patches in patch_blocks:
            yield self.inputs_to(inputs, patches)
            yield self.errors_to(slopes, patches, errors.at_sums)
            for panels in filter_blocks:
                if self.layer.domain:
                    yield self.outer_product(inputs, slopes, len(patches), errors.gradient, panels)
                else:
                    total = self._filters_in(room, channels, panels)
                    yield self.outer_product(inputs, slopes, len(patches), total, panels)
                    yield self.gradient_from(total, errors.gradient)

    def _input_errors(self, images: range, at_sums: Images, output: Images) -> Iterator[bytes]:
        """The forward pass, transposed. Unlike flipped filters, that suits either domain."""
        patch_blocks, depth = self._patch_blocks(Portion(images)), self.layer.filters
        lanes, vectors = self.cpu.family.lanes, self.tactics.tile.vectors
        (columns,) = cut_panels(self.layer.source.channels, lanes, vectors)
        channel_blocks, widest = self._in_blocks(columns, depth)
        (slopes, sums), rooms = self.scratch(
            len(patch_blocks[0]), [depth, widest], [self._floats(depth, widest)] * 2
        )
        for patches in patch_blocks:
            yield self.errors_to(slopes, patches, at_sums)
            for panels in channel_blocks:
                filters = self._filters_in(rooms[0], depth, panels)
                if len(channel_blocks) > 1 or patches is patch_blocks[0]:
                    yield from self._transposing(filters, rooms[1])
                yield self.product(slopes, depth, filters, panels, sums, len(patches))
                yield self.errors_from(sums, patches, output, panels)

    def _transposing(self, output: Filters, room: int) -> Iterator[bytes]:
        if self.layer.domain:
            yield from self.weights.transposing_into(self.cpu, output, self.positions)
            return
        taps = self.layer.window.taps
        spatial = Filters.in_scratch(room, taps, output.tap_rows, output.panels)
        yield from self.weights.transposing_into(self.cpu, spatial, taps)
        yield self.filters_to(output, spatial, self.layer.filters)

    def _through(self, activation: str, images: range, errors: Images) -> bytes:
        arguments = {"rows": len(images) * errors.extent.pixels, "width": errors.extent.channels}
        for name, each in {"input0": self.source, "input1": errors, "output0": errors}.items():
            arguments |= each.arguments(name, images.start) | {f"{name}_advance": 0}
        return elementwise.apply(self.cpu, Through(activation), (False, False)).bind(arguments)

    def _patch_blocks(self, portion: Portion) -> list[range]:
        return blocks(self.patches_in(portion), self.tactics.depth_block, self.tactics.tile.rows)

    def _in_blocks(self, columns: list[Panels], depth: int) -> tuple[list[Panels], int]:
        """And the columns of the widest."""
        most = self.tactics.block_floats // (self.positions * depth)
        parts = [part for panels in columns for part in panels.in_groups(most // panels.width)]
        return parts, max(each.stop - each.first for each in parts)

    def _filters_in(self, room: int, rows: int, panels: Panels) -> Filters:
        return Filters.in_scratch(room, self.positions, self._tap_rows(rows), [panels])

    def _floats(self, rows: int, columns: int) -> int:
        return self.positions * self._tap_rows(rows) * columns

    def _tap_rows(self, rows: int) -> int:
        """Whole vectors for transposing, and an odd count for the cache's sets."""
        return padded(self.cpu, rows) + 1
