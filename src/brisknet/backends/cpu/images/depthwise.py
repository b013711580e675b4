"""Depthwise convolution and its gradients, as sums over the pairs of pixels that each tap joins."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.images.base import ConvGradients, ConvMethod, Filters, Images, Portion
from brisknet.backends.cpu.images.direct import output_groups
from brisknet.backends.cpu.layout import RowMajor, cut_panels
from brisknet.backends.cpu.products import MatrixOperand, Zeros
from brisknet.errors import BrisknetError
from brisknet.kernels.epilogues import ActivationBackward, ActivationForward, Epilogue
from brisknet.kernels.small_products import multiply_depthwise
from brisknet.memory import require_room
from brisknet.model.formulas import activation_of
from brisknet.model.stages import Extent, Window

_VECTORS = 4


class _Links(NamedTuple):
    """Every input pixel that a tap carries to an output pixel."""

    inputs: NDArray[np.int64]
    taps: NDArray[np.int64]
    outputs: NDArray[np.int64]


class _Side(NamedTuple):
    """One of a product's three matrices, and its row in each link."""

    matrix: RowMajor
    rows: int
    numbers: NDArray[np.int64]
    moves_on: bool
    """Each image has its own."""


class DepthwiseConv(ConvMethod):
    """Convolves each channel with its own filter."""

    def forward(self, portion: Portion, bias: int, output: Images) -> Iterator[bytes]:
        links, images = self._links, portion.images
        images = images[portion.of(len(images)).start : portion.of(len(images)).stop]
        source, result = (
            self._side(self.source, images, links.inputs),
            self._side(output, images, links.outputs),
        )
        epilogue = ActivationForward(activation_of(self.layer.activation))
        return self._calls(
            images,
            source,
            self._taps(self.weights),
            result,
            epilogue,
            {"addend": RowMajor(bias, 0)},
        )

    def backward(self, images: range, grads: ConvGradients) -> Iterator[bytes]:
        source = self._side(self.source, images, self._links.inputs)
        above = self._side(grads.at_output, images, self._links.outputs)
        if grads.gradient:
            total = self._taps(grads.gradient)
            yield from self._calls(
                images, source, above, total, ActivationForward(), {"addend": total.matrix}
            )
        if grads.at_input:
            below = self._side(grads.at_input, images, self._links.inputs)
            operands: dict[str, MatrixOperand] = {"addend": Zeros(), "values": source.matrix}
            epilogue = ActivationBackward(grads.derivative)
            yield from self._calls(
                images, above, self._taps(self.weights), below, epilogue, operands
            )

    @property
    def _links(self) -> _Links:
        return _links(self.layer.window, self.layer.source)

    def _side(self, buffer: Images, images: range, numbers: NDArray[np.int64]) -> _Side:
        return _Side(buffer.starting_at(images.start), buffer.extent.pixels, numbers, True)

    def _taps(self, weights: Filters) -> _Side:
        matrix = RowMajor(weights.matrix.address, weights.panels[0].width)
        return _Side(matrix, self.layer.window.taps, self._links.taps, False)

    def _calls(
        self,
        images: range,
        left: _Side,
        right: _Side,
        result: _Side,
        epilogue: Epilogue,
        operands: Mapping[str, MatrixOperand],
    ) -> Iterator[bytes]:
        order = np.lexsort((left.numbers, result.numbers))
        pairs = np.column_stack([it.numbers[order] * it.matrix.stride for it in (left, right)])
        if pairs.max(initial=0) >= 2**32:
            raise BrisknetError("an image is too large for a depthwise convolution")
        ends = 2 * np.bincount(result.numbers, minlength=result.rows).cumsum()
        arguments = {
            "term_table": self.scratch.constant(pairs.astype(np.uint32)),
            "row_table": self.scratch.constant(ends.astype(np.uint32)),
            "images": len(images),
            "rows": result.rows,
            "image_rows": result.rows * result.moves_on,
            "left_image_stride": left.rows * left.matrix.stride * left.moves_on,
            "right_image_stride": right.rows * right.matrix.stride * right.moves_on,
        }
        matrices = {**operands, "left": left.matrix, "right": right.matrix, "output": result.matrix}
        lanes = self.cpu.family.lanes
        for panels in cut_panels(self.layer.filters, lanes, _VECTORS)[0]:
            for name, matrix in matrices.items():
                arguments |= matrix.arguments(name, 0, panels)
            kernel = multiply_depthwise(self.cpu, panels.width // lanes, epilogue)
            yield kernel.bind(arguments | {"panels": panels.number})


@lru_cache(maxsize=16)
def _links(window: Window, source: Extent) -> _Links:
    groups = output_groups(window, source)
    count = sum(group.pixels.size * group.taps.size for group in groups)
    require_room(16 * count, "the tables of so large a filter")
    parts = [
        np.broadcast_arrays(
            group.origins.reshape(-1, 1) + group.offsets.ravel(),
            group.taps.ravel(),
            group.pixels.reshape(-1, 1),
        )
        for group in groups
    ]
    return _Links(*(np.concatenate([part.ravel() for part in each]) for each in zip(*parts)))
