"""The pieces of a Winograd convolution, a kernel call each: into stacks, between them and out."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from brisknet.backends.cpu.images.base import Method
from brisknet.backends.cpu.images.layout import Filters, Images, padded
from brisknet.backends.cpu.layout import Panels, RowMajor, row_stride
from brisknet.backends.cpu.memory import Table
from brisknet.backends.cpu.products import Zeros
from brisknet.kernels import winograd as kernels
from brisknet.kernels.epilogues import Activate
from brisknet.model.stages import Pair
from brisknet.model.winograd import Exact, Winograd, transposed
from brisknet.tuning.convolutions import patch_grid


class Stack(NamedTuple):
    """A matrix for each position of a patch, all as the rows of one."""

    matrix: RowMajor
    position_rows: int

    @property
    def position_stride(self) -> int:
        return self.position_rows * self.matrix.stride


@dataclass(frozen=True)
class Stacking(Method):
    scheme: Winograd

    @property
    def positions(self) -> int:
        return self.scheme.side**2

    @cached_property
    def grid(self) -> Pair:
        return patch_grid(self.layer, self.scheme.outputs)

    def scratch(
        self, patches: int, widths: list[int], others: list[int]
    ) -> tuple[list[Stack], list[int]]:
        """Stacks so many columns wide, and room for so many floats. Strides are odd numbers of
        cache lines, or the positions of a patch would all fall in one set of the cache."""
        rows, strides = patches | 1, list(map(row_stride, widths))
        places = self.desk.scratches([self.positions * rows * each for each in strides] + others)
        stacks = [Stack(RowMajor(place, stride), rows) for place, stride in zip(places, strides)]
        return stacks, places[len(stacks) :]

    def inputs_to(self, stack: Stack, patches: range) -> bytes:
        arguments = self._patch_arguments(stack, patches, self.source, self.layer.window.before)
        return kernels.to_stack(self.cpu, self.scheme.of_inputs).bind(arguments)

    def errors_to(self, stack: Stack, patches: range, errors: Images) -> bytes:
        arguments = self._patch_arguments(stack, patches, errors, (0, 0))
        return kernels.to_stack(self.cpu, transposed(self.scheme.from_products)).bind(arguments)

    def outputs_from(
        self, stack: Stack, patches: range, bias: int, output: Images, panels: Panels
    ) -> bytes:
        kernel = kernels.from_stack(self.cpu, self.scheme.from_products, self.layer.activation)
        arguments = self._patch_arguments(stack, patches, output, (0, 0), panels)
        return kernel.bind(arguments | {"bias": RowMajor(bias, 0).at(0, panels.first)})

    def errors_from(self, stack: Stack, patches: range, output: Images, panels: Panels) -> bytes:
        """Patches overlap, so their errors are added to what is there."""
        kernel = kernels.from_stack(self.cpu, transposed(self.scheme.of_inputs), None)
        before = self.layer.window.before
        return kernel.bind(self._patch_arguments(stack, patches, output, before, panels))

    def filters_to(self, output: Filters, spatial: Filters, rows: int) -> bytes:
        """For the output's panels."""
        return self._between(self.scheme.of_filters, spatial, output, output.panels[0], rows, False)

    def gradient_from(self, source: Filters, spatial: Filters) -> bytes:
        """Added, for the source's panels."""
        matrix, rows = transposed(self.scheme.of_filters), self.layer.source.channels
        return self._between(matrix, source, spatial, source.panels[0], rows, True)

    def product(
        self, left: Stack, depth: int, right: Filters, panels: Panels, output: Stack, patches: int
    ) -> bytes:
        """Its columns start at the output's first."""
        arguments = {
            **self._patches_of(left, patches).as_rows(),
            **self.desk.even_table(depth, 1).as_levels(),
            **right.arguments("right", panels),
            **output.matrix.arguments("output", 0, panels._replace(first=0)),
            **Zeros().arguments("addend", 0, panels),
            **self._batches_of(left),
            "batch_rows": output.position_rows,
            "left_row_stride": left.matrix.stride,
        }
        return self._multiply(Activate(), panels, arguments, streams=True)

    def outer_product(
        self, left: Stack, right: Stack, patches: int, total: Filters, panels: Panels
    ) -> bytes:
        """The left matrices, transposed, times the right ones. Only a gradient is added to."""
        arguments = {
            **self.desk.even_table(self.layer.source.channels, 1).as_rows(),
            **self._patches_of(left, patches).as_levels(),
            **right.matrix.arguments("right", 0, panels),
            **total.arguments("output", panels),
            **(total.matrix if self.layer.domain else Zeros()).arguments("addend", 0, panels),
            "right_batch_stride": right.position_stride,
            "batch_rows": total.tap_rows,
        }
        return self._multiply(Activate(), panels, arguments | self._batches_of(left))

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
            "outside": self.desk.waste(room) if written else self.desk.zeros(room),
        }

    def _between(
        self, matrix: Exact, source: Filters, output: Filters, panels: Panels, rows: int, adds: bool
    ) -> bytes:
        arguments = source.arguments("source", panels) | output.arguments("output", panels)
        arguments |= {"rows": rows, "panels": panels.number, "width": panels.width}
        return kernels.between_stacks(self.cpu, matrix, adds).bind(arguments)

    def _patches_of(self, stack: Stack, patches: int) -> Table:
        return self.desk.even_table(stack.position_rows, stack.matrix.stride).part(range(patches))

    def _batches_of(self, left: Stack) -> dict[str, int]:
        return {
            "left": left.matrix.address,
            "left_batch_stride": left.position_stride,
            "batches": self.positions,
        }
