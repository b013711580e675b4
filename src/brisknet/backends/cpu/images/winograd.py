"""Winograd convolution and its gradients, as transforms around batches of products.

A partition takes a block of patches at a time, and within it a block of filters, so that what is
transformed is used while it is in cache. Filters that all fit in one block are transformed once.
`WinogradCalls` has the pieces, a kernel call each, and `WinogradConv` puts them in order.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from brisknet.backends.cpu.images.base import (
    ConvGradients,
    ConvMethod,
    Filters,
    Images,
    Portion,
    padded,
)
from brisknet.backends.cpu.layout import Panels, RowMajor, blocks, cut_panels, row_stride
from brisknet.backends.cpu.memory import IndexTable
from brisknet.backends.cpu.products import Zeros
from brisknet.expressions import Expression
from brisknet.kernels import winograd as kernels
from brisknet.kernels.epilogues import ActivationForward
from brisknet.kernels.loops import Sink, Source, loop
from brisknet.model.formulas import UNCHANGED_GRAD
from brisknet.model.stages import Pair
from brisknet.model.winograd import Exact, Winograd, transposed
from brisknet.tuning.convolutions import patch_grid


class _Stack(NamedTuple):
    """Transformed patches: a matrix for each position in a patch, all as the rows of one."""

    matrix: RowMajor
    position_rows: int

    @property
    def position_stride(self) -> int:
        return self.position_rows * self.matrix.stride


@dataclass(frozen=True)
class WinogradCalls(ConvMethod):
    """Binds the single calls of Winograd's method: into stacks, between them and out of them."""

    scheme: Winograd

    @property
    def positions(self) -> int:
        return self.scheme.side**2

    @cached_property
    def grid(self) -> Pair:
        return patch_grid(self.layer, self.scheme.outputs)

    def reserve(
        self, patches: int, widths: list[int], others: list[int]
    ) -> tuple[list[_Stack], list[int]]:
        """Reserve scratch for stacks of these `widths`, and for `others` of so many floats.

        Strides are odd numbers of cache lines, or the positions of a patch would all fall in one
        set of the cache.
        """
        rows, strides = patches | 1, list(map(row_stride, widths))
        places = self.scratch.temporaries(
            [self.positions * rows * each for each in strides] + others
        )
        stacks = [_Stack(RowMajor(place, stride), rows) for place, stride in zip(places, strides)]
        return stacks, places[len(stacks) :]

    def inputs_to(self, stack: _Stack, patches: range) -> bytes:
        arguments = self._patch_arguments(stack, patches, self.source, self.layer.window.before)
        return kernels.to_stack(self.cpu, self.scheme.of_inputs).bind(arguments)

    def grads_to(self, stack: _Stack, patches: range, grads: Images) -> bytes:
        arguments = self._patch_arguments(stack, patches, grads, (0, 0))
        return kernels.to_stack(self.cpu, transposed(self.scheme.from_products)).bind(arguments)

    def outputs_from(
        self, stack: _Stack, patches: range, bias: int, output: Images, panels: Panels
    ) -> bytes:
        kernel = kernels.from_stack(self.cpu, self.scheme.from_products, self.layer.activation)
        arguments = self._patch_arguments(stack, patches, output, (0, 0), panels)
        return kernel.bind(arguments | {"bias": RowMajor(bias, 0).at(0, panels.first)})

    def grads_from(self, stack: _Stack, patches: range, output: Images, panels: Panels) -> bytes:
        """Transform a stack into the gradient at the input, adding since patches overlap."""
        kernel = kernels.from_stack(self.cpu, transposed(self.scheme.of_inputs), None)
        before = self.layer.window.before
        return kernel.bind(self._patch_arguments(stack, patches, output, before, panels))

    def filters_to(self, output: Filters, spatial: Filters, rows: int) -> bytes:
        """Transform the filters that the output has panels for."""
        return self._between(self.scheme.of_filters, spatial, output, output.panels[0], rows, False)

    def gradient_from(self, source: Filters, spatial: Filters) -> bytes:
        """Transform the source's panels of a gradient back, and add them to the spatial one."""
        matrix, rows = transposed(self.scheme.of_filters), self.layer.source.channels
        return self._between(matrix, source, spatial, source.panels[0], rows, True)

    def product(
        self, left: _Stack, depth: int, right: Filters, panels: Panels, output: _Stack, patches: int
    ) -> bytes:
        """Multiply a stack by some panels of filters, into the output's first columns."""
        arguments = {
            **self._patches_of(left, patches).as_rows(),
            **self.scratch.even_table(depth, 1).as_terms(),
            **right.arguments("right", panels),
            **output.matrix.arguments("output", 0, panels._replace(first=0)),
            **Zeros().arguments("addend", 0, panels),
            **self._batches_of(left),
            "batch_rows": output.position_rows,
            "left_row_stride": left.matrix.stride,
        }
        return self._multiply(ActivationForward(), panels, arguments, streams=True)

    def outer_product(
        self, left: _Stack, right: _Stack, patches: int, total: Filters, panels: Panels, adds: bool
    ) -> bytes:
        """Multiply the left matrices, transposed, by the right ones, into `total`."""
        arguments = {
            **self.scratch.even_table(self.layer.source.channels, 1).as_rows(),
            **self._patches_of(left, patches).as_terms(),
            **right.matrix.arguments("right", 0, panels),
            **total.arguments("output", panels),
            **(total.matrix if adds else Zeros()).arguments("addend", 0, panels),
            "right_batch_stride": right.position_stride,
            "batch_rows": total.tap_rows,
        }
        return self._multiply(ActivationForward(), panels, arguments | self._batches_of(left))

    def _patch_arguments(
        self,
        stack: _Stack,
        patches: range,
        images: Images,
        before: Pair,
        written: Panels | None = None,
    ) -> dict[str, int]:
        """Return a transform's arguments, to read all the channels or to write some."""
        channels = range(written.first, written.stop) if written else range(images.extent.channels)
        room = padded(self.cpu, len(channels))
        return {
            **images.arguments("images", 0, channels.start),
            **dict(zip(("top", "left"), before)),
            **dict(zip(("height", "width"), images.extent.shape)),
            **dict(zip(("patches_down", "patches_across"), self.grid)),
            "stack": stack.matrix.address,
            "stack_row_stride": stack.matrix.stride,
            "stack_position_stride": stack.position_stride,
            "first_patch": patches.start,
            "patches": len(patches),
            "step": self.scheme.outputs,
            "channels": len(channels),
            "outside": self.scratch.waste(room) if written else self.scratch.zeros(room),
        }

    def _between(
        self, matrix: Exact, source: Filters, output: Filters, panels: Panels, rows: int, adds: bool
    ) -> bytes:
        arguments = source.arguments("source", panels) | output.arguments("output", panels)
        arguments |= {"rows": rows, "panels": panels.number, "width": panels.width}
        return kernels.between_stacks(self.cpu, matrix, adds).bind(arguments)

    def _patches_of(self, stack: _Stack, patches: int) -> IndexTable:
        return self.scratch.even_table(stack.position_rows, stack.matrix.stride).part(
            range(patches)
        )

    def _batches_of(self, left: _Stack) -> dict[str, int]:
        return {
            "left": left.matrix.address,
            "left_batch_stride": left.position_stride,
            "batches": self.positions,
        }


class WinogradConv(WinogradCalls):
    """Convolves by transforming patches and filters, multiplying them, and transforming back."""

    def forward(self, portion: Portion, bias: int, output: Images) -> Iterator[bytes]:
        channels = self.layer.source.channels
        filter_blocks, widest = self._in_blocks(self.weights.panels, channels)
        if portion.is_of_filters and len(filter_blocks) >= portion.parts:
            filter_blocks = [filter_blocks[each] for each in portion.of(len(filter_blocks))]
            portion = Portion(portion.images)
        patch_blocks = self._patch_blocks(portion)
        (inputs, sums), (room,) = self.reserve(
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

    def backward(self, images: range, grads: ConvGradients) -> Iterator[bytes]:
        """Yield both gradients a block of patches at a time, so that they share its transform."""
        channels, filters = self.layer.source.channels, self.layer.filters
        (columns,) = cut_panels(channels, self.cpu.family.lanes, self.tiling.tile.vectors)
        filter_blocks, most_filters = self._in_blocks(self.weights.panels, channels)
        channel_blocks, most_channels = self._in_blocks(columns, filters)
        patch_blocks = self._patch_blocks(Portion(images))
        (transformed, stack), (room, *rooms) = self.reserve(
            len(patch_blocks[0]),
            [filters, channels],
            [self._floats(channels, most_filters), *[self._floats(filters, most_channels)] * 2],
        )
        if grads.at_input:
            yield grads.at_input.clearing(self.cpu, images)
        for patches in patch_blocks:
            is_first, is_last = patches is patch_blocks[0], patches is patch_blocks[-1]
            yield self.grads_to(transformed, patches, grads.at_output)
            if gradient := grads.gradient:
                yield self.inputs_to(stack, patches)
                for panels in filter_blocks:
                    is_kept = len(filter_blocks) == 1
                    total = (
                        gradient if self.layer.domain else self._filters_in(room, channels, panels)
                    )
                    adds = total is gradient or (is_kept and not is_first)
                    yield self.outer_product(stack, transformed, len(patches), total, panels, adds)
                    if total is not gradient and (is_last or not is_kept):
                        yield self.gradient_from(total, gradient)
            if not grads.at_input:
                continue
            # The forward pass, transposed. Unlike flipped filters, that suits either domain.
            for panels in channel_blocks:
                weights = self._filters_in(rooms[0], filters, panels)
                if len(channel_blocks) > 1 or is_first:
                    yield from self._transposing(weights, rooms[1])
                yield self.product(transformed, filters, weights, panels, stack, len(patches))
                yield self.grads_from(stack, patches, grads.at_input, panels)
        if grads.at_input and grads.derivative is not UNCHANGED_GRAD:
            yield self._through(grads.derivative, images, grads.at_input)

    def patches_in(self, portion: Portion) -> range:
        each = self.grid[0] * self.grid[1]
        own, first = portion.of(len(portion.images) * each), portion.images.start * each
        return range(first + own.start, first + own.stop)

    def _transposing(self, output: Filters, room: int) -> Iterator[bytes]:
        if self.layer.domain:
            yield from self.weights.transposing_into(self.cpu, output, self.positions)
            return
        taps = self.layer.window.taps
        spatial = Filters.in_scratch(room, taps, output.tap_rows, output.panels)
        yield from self.weights.transposing_into(self.cpu, spatial, taps)
        yield self.filters_to(output, spatial, self.layer.filters)

    def _through(self, derivative: Expression, images: range, grads: Images) -> bytes:
        """Return the call that takes a gradient back through the input's activation, in place."""
        arguments = {"count0": len(images) * grads.extent.pixels}
        for name, each in {"x0": self.source, "x1": grads, "y0": grads}.items():
            arguments |= {
                name: each.starting_at(images.start).address,
                f"{name}_0": each.matrix.stride,
            }
        sources, sink = (Source("padded", False),) * 2, Sink(derivative, True, False, None, False)
        return loop(self.cpu, grads.extent.channels, 1, sources, (sink,)).bind(arguments)

    def _patch_blocks(self, portion: Portion) -> list[range]:
        return blocks(self.patches_in(portion), self.tiling.depth_block, self.tiling.tile.rows)

    def _in_blocks(self, columns: list[Panels], depth: int) -> tuple[list[Panels], int]:
        """Group panels in blocks that fit the cache, and give the columns of the widest too."""
        most = self.tiling.block_floats // (self.positions * depth)
        parts = [part for panels in columns for part in panels.in_groups(most // panels.width)]
        return parts, max(each.stop - each.first for each in parts)

    def _filters_in(self, room: int, rows: int, panels: Panels) -> Filters:
        return Filters.in_scratch(room, self.positions, self._tap_rows(rows), [panels])

    def _floats(self, rows: int, columns: int) -> int:
        return self.positions * self._tap_rows(rows) * columns

    def _tap_rows(self, rows: int) -> int:
        """Pad rows to whole vectors for transposing, and to an odd count for the cache's sets."""
        return padded(self.cpu, rows) + 1
