"""Convolutions, pooling and embeddings in ONNX's operators. Images have their channels first."""

from collections.abc import Mapping, Sequence
from typing import Any, assert_never

import numpy as np
from numpy.typing import NDArray

from brisknet import math as bm
from brisknet.expressions import SYMBOLIC
from brisknet.formats.onnx_graph import OnnxGraph
from brisknet.formats.portable import Symbol
from brisknet.model.embedding import Curves, Lookup, Part, Rescaling, parameter, ramp, wave
from brisknet.model.stages import Convolution, Pooling, Window
from brisknet.model.winograd import Exact


def is_flat(layer: Convolution | Pooling) -> bool:
    """Tell whether a layer only slides along the width of images that are one pixel high."""
    window = layer.window
    is_in_domain = isinstance(layer, Convolution) and layer.domain
    is_padded = window.before[0] or window.after[0]
    return layer.source.height == window.size[0] == 1 and not (is_padded or is_in_domain)


def pooled(graph: OnnxGraph, layer: Pooling, images: str, axes: int) -> str:
    """Pool along the last one or two `axes`."""
    if layer.takes == "max":
        return graph.node("MaxPool", images, **_sliding(layer.window, axes))
    return graph.node("AveragePool", images, count_include_pad=0, **_sliding(layer.window, axes))


def as_filters(layer: Convolution, axes: int, weights: NDArray[Any]) -> NDArray[Any]:
    """Arrange weights as ONNX has them: by filter, by channel, and then along one or two `axes`."""
    filters = (weights[:, :, None] if layer.depthwise else weights).transpose(3, 2, 0, 1)
    return filters if axes == 2 else filters[:, :, 0]


def convolved(
    graph: OnnxGraph, layer: Convolution, images: str, axes: int, parameters: Sequence[str]
) -> str:
    """Convolve along the last one or two `axes`, with the filters and any bias."""
    return graph.node(
        "Conv",
        images,
        *parameters,
        group=layer.filters if layer.depthwise else 1,
        dilations=layer.window.dilation[-axes:],
        **_sliding(layer.window, axes),
    )


def convolved_in_domain(
    graph: OnnxGraph,
    layer: Convolution,
    images: str,
    weights: NDArray[Any],
    bias: NDArray[Any] | None = None,
) -> str:
    sums = _in_domain(graph, layer, weights, images)
    if bias is None:
        return sums
    return graph.node("Add", sums, graph.constant(bias[:, None, None], np.float32))


def embedded(
    graph: OnnxGraph, part: Part, parameters: Mapping[str, NDArray[Any]], rows: str, width: int
) -> str:
    """Give the units that one part of an embedding makes of each row of a matrix."""
    given = {
        role: np.asarray(parameters[parameter(part, role)], np.float32) for role in part.shapes()
    }
    if isinstance(part, Lookup):
        codes = Symbol(graph.columns(rows, width, part.first_input))
        nearest = graph.formula(bm.where(codes > 0, bm.minimum(codes, part.rows - 1), 0))
        return graph.node("Gather", graph.constant(given["table"]), graph.cast(nearest, np.int64))
    values = graph.columns(rows, width, part.first_input + np.arange(part.inputs))
    if isinstance(part, Rescaling):
        return graph.node("Mul", values, graph.constant(given["factor"]))
    if isinstance(part, Curves):
        return _curves(graph, part, given, values)
    assert_never(part)


def _sliding(window: Window, axes: int = 2) -> dict[str, Any]:
    pads = window.before[-axes:] + window.after[-axes:]
    return {"kernel_shape": window.size[-axes:], "strides": window.stride[-axes:], "pads": pads}


def _curves(graph: OnnxGraph, part: Curves, given: dict[str, NDArray[Any]], values: str) -> str:
    """Add a `Curves` embedding. Its axes are (input, row, term), so mixing is one MatMul."""

    def by_input(role: str) -> Symbol:
        return graph.stored(given[role].T[:, None])

    turned = graph.node("Transpose", values, perm=(1, 0))
    value = Symbol(graph.node("Unsqueeze", turned, graph.constant([2], np.int64)))
    terms = []
    if part.waves:
        terms.append(wave(SYMBOLIC, value * by_input("frequency") + by_input("phase")))
    if part.ramps:
        terms.append(ramp(SYMBOLIC, value, by_input("middle"), by_input("steepness"), part.height))
    joined = graph.side_by_side([graph.formula(each) for each in terms], axis=2)
    mix = given["mix"].reshape(-1, part.depth, part.inputs).transpose(2, 0, 1)
    mixed = graph.node("MatMul", joined, graph.constant(mix))
    return graph.node("Flatten", graph.node("Transpose", mixed, perm=(1, 2, 0)))


def _in_domain(
    graph: OnnxGraph, layer: Convolution, weights: NDArray[np.float32], images: str
) -> str:
    """Convolve by Winograd's method. Each transform is a filter bank that all channels share."""
    assert layer.domain
    positions, step = layer.domain.side**2, layer.domain.outputs
    (height, width, channels), filters = layer.source.shape, layer.filters
    down, across = layer.patches.places(layer.source)

    bank = _both_ways(layer.domain.of_inputs).reshape(positions, 1, *layer.patches.size)
    planes = graph.reshaped(images, 1, height, width)
    inputs = graph.node("Conv", planes, graph.constant(bank), **_sliding(layer.patches))
    inputs = graph.reshaped(inputs, channels, positions, down * across)
    inputs = graph.node("Transpose", inputs, perm=(0, 2, 1, 3))
    inputs = graph.reshaped(inputs, positions * channels, down, across)

    by_position = weights.swapaxes(2, 3).reshape(positions * filters, channels)
    products = _mixed(graph, inputs, by_position, groups=positions)

    products = graph.reshaped(products, positions, filters * down, across)
    patches = _mixed(graph, products, _both_ways(layer.domain.from_products))
    patches = graph.reshaped(patches, step * step * filters, down, across)
    whole = graph.node("DepthToSpace", patches, blocksize=step)
    crop = [(0, 0), (layer.result.height, layer.result.width), (2, 3)]  # starts, ends and axes
    return graph.node("Slice", whole, *(graph.constant(each, np.int64) for each in crop))


def _mixed(graph: OnnxGraph, images: str, matrix: NDArray[np.float32], groups: int = 1) -> str:
    """Mix channels by a 1x1 convolution: a row of the matrix times the channels of its group."""
    filters = graph.constant(matrix[:, :, None, None], np.float32)
    return graph.node("Conv", images, filters, group=groups)


def _both_ways(matrix: Exact) -> NDArray[np.float32]:
    """Make the matrix that takes a flattened patch x to M x M^T, flattened."""
    values = np.array(matrix, float)
    return np.kron(values, values).astype(np.float32)
