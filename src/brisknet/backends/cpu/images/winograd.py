"""Winograd convolution and its gradients, as transforms around batches of products.

A share takes a block of patches at a time, and within it a block of filters, so that what is
transformed is used while it is in cache. Filters that all fit in one block are transformed once.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from brisknet.backends.cpu.images.base import Errors, Method
from brisknet.backends.cpu.images.layout import Filters, Images, Portion, padded
from brisknet.backends.cpu.layout import Panels, RowMajor, blocks, cut_panels, row_stride
from brisknet.backends.cpu.products import Zeros
from brisknet.kernels import elementwise
from brisknet.kernels import winograd as kernels
from brisknet.kernels.endings import Activate
from brisknet.model.activations import Through
from brisknet.model.stages import Pair
from brisknet.model.winograd import Exact, Winograd, transposed


class Stack(NamedTuple):
    """A matrix for each position of a patch, all as the rows of one."""

    matrix: RowMajor
    position_rows: int

    def arguments(self) -> dict[str, int]:
        address, stride, _ = self.matrix
        between = self.position_rows * stride
        return {"stack": address, "stack_row_stride": stride, "stack_position_stride": between}


@dataclass(frozen=True)
class Transforming(Method):
    scheme: Winograd

    def forward(self, portion: Portion, bias: int, output: Images) -> Iterator[bytes]:
        patch_blocks, channels = self._patch_blocks(portion), self.layer.source.channels
        filter_blocks = self._in_blocks(self.weights.panels, channels)
        widest = _widest(filter_blocks)
        (inputs, sums), (room,) = self._scratch(
            patch_blocks, [channels, widest], [self._positions * _tap_rows(channels) * widest]
        )
        for patches in patch_blocks:
            yield self._inputs_to(inputs, patches)
            for panels in filter_blocks:
                filters = self.weights
                if not self.layer.domain:
                    filters = Filters.in_scratch(room, self._positions, _tap_rows(channels), panels)
                    if len(filter_blocks) > 1 or patches is patch_blocks[0]:
                        yield self._transform(self.weights, filters, channels)
                yield self._product(inputs, channels, filters, panels, sums, len(patches))
                yield self._outputs_from(sums, patches, bias, output, panels)

    def backward(self, images: range, errors: Errors) -> Iterator[bytes]:
        yield from self._gradient(images, errors)
        if errors.at_input:
            yield errors.at_input.clearing(self.cpu, images)
            yield from self._input_errors(images, errors.at_sums, errors.at_input)
            if errors.activation != "identity":
                yield self._through(errors.activation, images, errors.at_input)

    def _gradient(self, images: range, errors: Errors) -> Iterator[bytes]:
        patch_blocks, channels = self._patch_blocks(Portion(images)), self.layer.source.channels
        filter_blocks = self._in_blocks(errors.gradient.panels, channels)
        floats = self._positions * _tap_rows(channels) * _widest(filter_blocks)
        (inputs, slopes), (room,) = self._scratch(
            patch_blocks, [channels, self.layer.filters], [floats]
        )
        for patches in patch_blocks:
            yield self._inputs_to(inputs, patches)
            yield self._errors_to(slopes, patches, errors.at_sums)
            for panels in filter_blocks:
                if self.layer.domain:
                    yield self._outer(inputs, slopes, len(patches), errors.gradient, panels, True)
                    continue
                total = Filters.in_scratch(room, self._positions, _tap_rows(channels), panels)
                yield self._outer(inputs, slopes, len(patches), total, panels, False)
                matrix = transposed(self.scheme.of_filters)
                yield self._between(matrix, total, errors.gradient, panels, channels, adds=True)

    def _input_errors(self, images: range, at_sums: Images, output: Images) -> Iterator[bytes]:
        """The forward pass transposed: patches overlap, and so their errors add up."""
        patch_blocks, depth = self._patch_blocks(Portion(images)), self.layer.filters
        lanes, vectors = self.cpu.family.lanes, self.tactics.tile.vectors
        (columns,) = cut_panels(self.layer.source.channels, lanes, vectors)
        channel_blocks, tap_rows = (
            self._in_blocks(columns, depth),
            _tap_rows(padded(self.cpu, depth)),
        )
        widest, taps = _widest(channel_blocks), self.layer.window.taps
        (slopes, sums), rooms = self._scratch(
            patch_blocks,
            [depth, widest],
            [each * tap_rows * widest for each in (self._positions, taps)],
        )
        for patches in patch_blocks:
            yield self._errors_to(slopes, patches, at_sums)
            for panels in channel_blocks:
                filters = Filters.in_scratch(rooms[0], self._positions, tap_rows, panels)
                if len(channel_blocks) > 1 or patches is patch_blocks[0]:
                    yield from self._transposing(filters, rooms[1])
                yield self._product(slopes, depth, filters, panels, sums, len(patches))
                yield kernels.from_stack(self.cpu, transposed(self.scheme.of_inputs), None).bind(
                    self._patch_arguments(sums, patches, output, self.layer.window.before, panels)
                )

    def _transposing(self, output: Filters, room: int) -> Iterator[bytes]:
        if self.layer.domain:
            yield from self.weights.transposing_into(self.cpu, output, self._positions)
            return
        taps = self.layer.window.taps
        spatial = Filters.in_scratch(room, taps, output.tap_rows, output.panels[0])
        yield from self.weights.transposing_into(self.cpu, spatial, taps)
        yield self._transform(spatial, output, self.layer.filters)

    def _inputs_to(self, stack: Stack, patches: range) -> bytes:
        arguments = self._patch_arguments(stack, patches, self.source, self.layer.window.before)
        return kernels.to_stack(self.cpu, self.scheme.of_inputs).bind(arguments)

    def _errors_to(self, stack: Stack, patches: range, errors: Images) -> bytes:
        arguments = self._patch_arguments(stack, patches, errors, (0, 0))
        return kernels.to_stack(self.cpu, transposed(self.scheme.from_products)).bind(arguments)

    def _outputs_from(
        self, stack: Stack, patches: range, bias: int, output: Images, panels: Panels
    ) -> bytes:
        kernel = kernels.from_stack(self.cpu, self.scheme.from_products, self.layer.activation)
        arguments = self._patch_arguments(stack, patches, output, (0, 0), panels)
        return kernel.bind(arguments | {"bias": RowMajor(bias, 0).at(0, panels.first)})

    def _patch_arguments(
        self,
        stack: Stack,
        patches: range,
        images: Images,
        before: Pair,
        written: Panels | None = None,
    ) -> dict[str, int]:
        """For reading all the channels, or writing some."""
        channels = range(written.first, written.stop) if written else range(images.extent.channels)
        room = padded(self.cpu, len(channels))
        return {
            **stack.arguments(),
            **images.arguments("images", 0, channels.start),
            **dict(zip(("top", "left"), before)),
            **dict(zip(("height", "width"), images.extent.shape)),
            **dict(zip(("patches_down", "patches_across"), self._grid)),
            "first_patch": patches.start,
            "patches": len(patches),
            "step": self.scheme.outputs,
            "channels": len(channels),
            "outside": self.desk.waste(room) if written else self.desk.zeros(room),
        }

    def _transform(self, source: Filters, output: Filters, rows: int) -> bytes:
        return self._between(self.scheme.of_filters, source, output, output.panels[0], rows, False)

    def _between(
        self, matrix: Exact, source: Filters, output: Filters, panels: Panels, rows: int, adds: bool
    ) -> bytes:
        arguments = source.arguments("source", panels) | output.arguments("output", panels)
        arguments |= {"rows": rows, "panels": panels.number, "width": panels.width}
        return kernels.between_stacks(self.cpu, matrix, adds).bind(arguments)

    def _product(
        self, left: Stack, depth: int, right: Filters, panels: Panels, output: Stack, patches: int
    ) -> bytes:
        """Its columns start at the output's first."""
        arguments = {
            **self.desk.even_table(left.position_rows, left.matrix.stride)
            .part(range(patches))
            .as_rows(),
            **self.desk.even_table(depth, 1).as_levels(),
            **self._batches_of(left),
            **right.arguments("right", panels),
            **output.matrix.arguments("output", 0, panels._replace(first=0)),
            **Zeros().arguments("addend", 0, panels),
            "batch_rows": output.position_rows,
        }
        return self._multiply(Activate(), panels, arguments)

    def _outer(
        self, left: Stack, right: Stack, patches: int, total: Filters, panels: Panels, adds: bool
    ) -> bytes:
        """total = the left matrices, transposed, times the right ones"""
        arguments = {
            **self.desk.even_table(self.layer.source.channels, 1).as_rows(),
            **self.desk.even_table(left.position_rows, left.matrix.stride)
            .part(range(patches))
            .as_levels(),
            **self._batches_of(left),
            **right.matrix.arguments("right", 0, panels),
            **total.arguments("output", panels),
            **(total.matrix if adds else Zeros()).arguments("addend", 0, panels),
            "right_batch_stride": right.position_rows * right.matrix.stride,
            "batch_rows": total.tap_rows,
        }
        return self._multiply(Activate(), panels, arguments)

    def _batches_of(self, left: Stack) -> dict[str, int]:
        stride = left.position_rows * left.matrix.stride
        return {
            "left": left.matrix.address,
            "left_batch_stride": stride,
            "batches": self._positions,
        }

    def _through(self, activation: str, images: range, errors: Images) -> bytes:
        arguments = {"rows": len(images) * errors.extent.pixels, "width": errors.extent.channels}
        for name, each in {"input0": self.source, "input1": errors, "output0": errors}.items():
            arguments |= each.arguments(name, images.start) | {f"{name}_advance": 0}
        return elementwise.apply(self.cpu, Through(activation), (False, False)).bind(arguments)

    def _patch_blocks(self, portion: Portion, exactly: int = 0) -> list[range]:
        each = self._grid[0] * self._grid[1]
        own, first = portion.of(len(portion.images) * each), portion.images.start * each
        patches = range(first + own.start, first + own.stop)
        if exactly:
            return [
                patches[start : start + exactly] for start in range(0, len(patches) or 1, exactly)
            ]
        return blocks(patches, self.tactics.depth_block, self.tactics.tile.rows)

    def _in_blocks(self, columns: list[Panels], depth: int) -> list[Panels]:
        most = self.tactics.block_floats // (self._positions * depth)
        return [block for panels in columns for block in panels.in_groups(most // panels.width)]

    def _scratch(
        self, patch_blocks: list[range], widths: list[int], others: list[int]
    ) -> tuple[list[Stack], list[int]]:
        """Stacks so many columns wide, and room for so many floats. Strides are odd numbers of
        cache lines, or the positions of a patch would all fall in one set of the cache."""
        rows, strides = len(patch_blocks[0]) | 1, list(map(row_stride, widths))
        places = self.desk.scratches([self._positions * rows * each for each in strides] + others)
        stacks = [Stack(RowMajor(place, stride), rows) for place, stride in zip(places, strides)]
        return stacks, places[len(stacks) :]

    @cached_property
    def _grid(self) -> Pair:
        result, step = self.layer.result, self.scheme.outputs
        return -(-result.height // step), -(-result.width // step)

    @property
    def _positions(self) -> int:
        return self.scheme.side**2


def _tap_rows(channels: int) -> int:
    return channels | 1


def _widest(columns: list[Panels]) -> int:
    return max(panels.stop - panels.first for panels in columns)
