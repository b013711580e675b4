"""The backward pass of a direct convolution under max pooling, whose gradient is mostly zeros.

Only the greatest pixel of each pooled window has a gradient. `kernels.skipping_windows` visits
just those, with vectors that run along a window and not across the filters.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.images.base import ConvGradients, Filters, Images, clearing
from brisknet.backends.cpu.images.direct import DirectConv, PixelGroup, output_groups
from brisknet.backends.cpu.layout import Panels, RowMajor, blocks, row_stride
from brisknet.backends.cpu.memory import IndexTable
from brisknet.backends.cpu.packing import copying_columns
from brisknet.backends.cpu.products import MatrixOperand, Zeros
from brisknet.kernels.epilogues import ActivationBackward, ActivationForward, Epilogue, add_up
from brisknet.kernels.skipping import MOST_TERMS
from brisknet.kernels.skipping_windows import add_to_filters, add_to_windows, mask_gradients

_CACHED_FLOATS = 6400
"""Every filter passes over a chunk of images, which should stay in the first-level cache."""
_SPARE_REGISTERS = 3


class UnpooledConv(DirectConv):
    """Convolves directly, and skips the zeros of the gradient on the way back."""

    def backward(self, images: range, grads: ConvGradients) -> Iterator[bytes]:
        layer, stride = self.layer, self.source.matrix.stride
        floats = layer.source.pixels * stride
        chunks = blocks(images, max(1, _CACHED_FLOATS // floats))
        filter_stride = row_stride(layer.window.taps * stride + self.cpu.family.lanes)
        tap_rows = self.weights.panels[-1].stop
        sizes = [layer.filters * filter_stride, layer.window.taps * tap_rows * stride]
        sums, transposed, at_input = self.scratch.temporaries([*sizes, len(chunks[0]) * floats])
        if grads.gradient:
            yield clearing(self.cpu, sums, sizes[0])
        if grads.at_input:
            filters = Filters.in_scratch(
                transposed, layer.window.taps, tap_rows, [Panels(0, stride, 1)]
            )
            yield from self.weights.transposing_into(self.cpu, filters, layer.window.taps)
        groups = [
            (
                self._pixels(group, len(chunks[0]), grads.at_output),
                list(self._vectors(group, stride)),
                list(self._vectors(group, tap_rows * stride)) if grads.at_input else [],
            )
            for group in output_groups(layer.window, layer.source)
            if group.taps.size
        ]
        for chunk in filter(None, chunks):
            if grads.at_input:
                yield clearing(self.cpu, at_input, len(chunk) * floats)
            for pixels, of_sums, of_filters in groups:
                own = pixels.part(range(pixels.entries // len(chunks[0]) * len(chunk)))
                shared = self._masked(own) | grads.at_output.arguments("grad", chunk.start)
                yield mask_gradients(self.cpu).bind(shared)
                given = shared | self.source.arguments("images", chunk.start)
                given |= {"filters": sums, "filters_row_stride": filter_stride}
                for vectors in of_sums if grads.gradient else []:
                    yield add_to_filters(self.cpu, vectors.entries).bind(given | vectors.as_terms())
                given |= {"images": at_input, "filters": transposed, "filters_row_stride": stride}
                for vectors in of_filters:
                    yield add_to_windows(self.cpu, vectors.entries).bind(given | vectors.as_terms())
            if grads.at_input:
                yield self._through_derivative(chunk, RowMajor(at_input, stride), grads)
        if grads.gradient:
            yield from self._add_transposed(RowMajor(sums, filter_stride), grads.gradient)

    def _pixels(self, group: PixelGroup, images: int, grads: Images) -> IndexTable:
        """List a group's pixels in so many images."""
        origins, pixels = (
            np.add.outer(np.arange(images) * each.extent.pixels, numbers).ravel()
            * each.matrix.stride
            for each, numbers in ((self.source, group.origins), (grads, group.pixels))
        )
        return self.scratch.table(origins, pixels)

    def _vectors(self, group: PixelGroup, between_taps: int) -> Iterator[IndexTable]:
        """List the vectors of a group's windows, as many at a time as there are registers for."""
        lanes, stride = self.cpu.family.lanes, self.source.matrix.stride
        offsets, taps, length = group.offsets, group.taps, stride
        if between_taps == stride and self.layer.window.dilation[1] == 1:  # a line is one run
            offsets, taps, length = offsets[:, 0], taps[:, 0], taps.shape[1] * stride
        along = np.arange(0, length, lanes)
        columns = (
            offsets.reshape(-1, 1) * stride + along,
            taps.reshape(-1, 1) * between_taps + along,
        )
        table: NDArray[np.int64] = np.stack(np.broadcast_arrays(*columns, length - along), -1)
        table = table.reshape(-1, 3)
        for part in blocks(range(len(table)), self.cpu.family.registers - _SPARE_REGISTERS):
            yield IndexTable(self.scratch.constant(table[part].astype(np.int64)), len(part))

    def _masked(self, pixels: IndexTable) -> dict[str, int]:
        """Return the arguments that list some pixels, and give their masks a place."""
        stride = self.weights.panels[-1].stop
        masks = self.scratch.room("masks", 2 * stride * -(-pixels.entries // MOST_TERMS))
        sizes = {"units": self.layer.filters, "masks": masks, "masks_row_stride": stride}
        return sizes | pixels.as_rows()

    def _through_derivative(self, images: range, sums: RowMajor, grads: ConvGradients) -> bytes:
        assert grads.at_input
        lanes = self.cpu.family.lanes
        operands: dict[str, MatrixOperand] = {"source": sums, "addend": Zeros()}
        operands["values"] = self.source.starting_at(images.start)
        operands["output"] = grads.at_input.starting_at(images.start)
        rows, vectors = len(images) * self.layer.source.pixels, sums.stride // lanes
        epilogue = ActivationBackward(grads.derivative)
        return self._ending(epilogue, operands, rows, Panels(0, lanes, vectors))

    def _add_transposed(self, sums: RowMajor, gradient: Filters) -> Iterator[bytes]:
        """Yield the calls that add a row of sums for each filter to the gradient, tap by tap."""
        channels = range(self.layer.source.channels)
        for panels in gradient.panels:
            turned = self.scratch.panels("sums", len(channels), panels.columns)
            for tap in range(self.layer.window.taps):
                own = sums._replace(address=sums.at(0, tap * self.source.matrix.stride))
                yield from copying_columns(own, self.layer.filters)(
                    self.cpu, channels, panels, turned
                )
                total = gradient.of_tap(tap, panels)
                operands = {"source": turned, "addend": total, "output": total}
                yield self._ending(ActivationForward(), operands, len(channels), panels)

    def _ending(
        self, epilogue: Epilogue, operands: Mapping[str, MatrixOperand], rows: int, panels: Panels
    ) -> bytes:
        arguments = {"rows": rows, "panels": panels.number, "parts": 1, "part_stride": 0}
        for name, operand in operands.items():
            arguments |= operand.arguments(name, 0, panels)
        return add_up(self.cpu, epilogue, panels.width // self.cpu.family.lanes).bind(arguments)
