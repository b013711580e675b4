"""The nodes of a network's image stages. Between them, tensors have their channels first."""

from typing import Any, assert_never

import numpy as np
from numpy.typing import NDArray

from brisknet.formats.onnx.graph import Graph
from brisknet.formats.portable.tracing import TRACING, Variable
from brisknet.model.activations import ACTIVATIONS
from brisknet.model.network import Net
from brisknet.model.stages import Convolution, Intake, Normalisation, Pooling, Stage, Window
from brisknet.model.winograd import Exact

_FUSIBLE = {"relu": "Relu", "logistic": "Sigmoid"}
"""Runtimes merge these operators into a convolution, and would not recognise their formulas."""


def features(graph: Graph, network: Net, pixels: str) -> str:
    """From images with their channels last to rows in that same order."""
    images = pixels
    for stage in network.topology.stages:
        given = {role: network.parameters[stage.parameter(role)] for role in stage.shapes()}
        images = _activated(graph, stage.activation, _sums(graph, stage, given, images))
    return graph.node("Flatten", graph.node("Transpose", images, perm=(0, 2, 3, 1)))


def _sums(graph: Graph, stage: Stage, given: dict[str, NDArray[np.float32]], images: str) -> str:
    def constants(*roles: str) -> list[str]:
        return [graph.constant(given[role], np.float32) for role in roles]

    match stage:
        case Intake():
            mean, scale = map(Variable, constants("mean", "scale"))
            standardised = graph.formula((Variable(images) - mean) / scale)
            return graph.node("Transpose", standardised, perm=(0, 3, 1, 2))
        case Convolution(domain=None):
            filters = graph.constant(given["weights"].transpose(3, 2, 0, 1), np.float32)
            return graph.node("Conv", images, filters, *constants("bias"), **_sliding(stage.window))
        case Convolution():
            sums = _in_domain(graph, stage, given["weights"], images)
            return graph.node("Add", sums, graph.constant(given["bias"][:, None, None], np.float32))
        case Pooling(takes="max"):
            return graph.node("MaxPool", images, **_sliding(stage.window))
        case Pooling():
            return graph.node("AveragePool", images, count_include_pad=0, **_sliding(stage.window))
        case Normalisation():
            figures = constants("scale", "shift", "mean", "variance")
            return graph.node("BatchNormalization", images, *figures, epsilon=float(stage.epsilon))
    assert_never(stage)


def _activated(graph: Graph, activation: str, sums: str) -> str:
    if activation in _FUSIBLE:
        return graph.node(_FUSIBLE[activation], sums)
    return graph.formula(ACTIVATIONS[activation].forward(TRACING, Variable(sums)))


def _sliding(window: Window) -> dict[str, Any]:
    pads = window.before + window.after
    return {"kernel_shape": window.size, "strides": window.stride, "pads": pads}


def _in_domain(graph: Graph, layer: Convolution, weights: NDArray[np.float32], images: str) -> str:
    """Winograd's method itself. Each transform is one small filter bank that all channels share."""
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


def _mixed(graph: Graph, images: str, matrix: NDArray[np.float32], groups: int = 1) -> str:
    """Each channel of the result is a row of the matrix times the channels of its group."""
    filters = graph.constant(matrix[:, :, None, None], np.float32)
    return graph.node("Conv", images, filters, group=groups)


def _both_ways(matrix: Exact) -> NDArray[np.float32]:
    """Takes a flattened patch x to M x M^T, flattened."""
    values = np.array(matrix, float)
    return np.kron(values, values).astype(np.float32)
