"""The nodes of one member: its embedding or image stages, and its layers."""

from typing import assert_never

import numpy as np

from brisknet.formats.onnx import stages
from brisknet.formats.onnx.graph import Graph
from brisknet.formats.portable.tracing import TRACING, Variable, activated, between
from brisknet.model.embedding import Curves, Lookup, Part, Rescaling, parameter, ramp, wave
from brisknet.model.network import INPUT, Arrays, Net


def outputs(graph: Graph, network: Net, inputs: str) -> str:
    topology, parameters = network.topology, network.parameters
    inputs = stages.features(graph, network, inputs) if topology.stages else inputs
    parts = [_embedded(graph, network, part, inputs) for part in topology.embedding]
    tensors: dict[tuple[str, ...], str] = {(INPUT,): graph.side_by_side(parts or [inputs])}
    for layer in topology.layers:
        weights = graph.constant(parameters[layer.weights], np.float32)
        bias = graph.constant(parameters[layer.bias], np.float32)
        sums = graph.node("Gemm", _joined(graph, layer.sources, tensors), weights, bias)
        tensors[(layer.name,)] = graph.formula(activated(layer, Variable(sums)))
    return tensors[(topology.output.name,)]


def _joined(graph: Graph, sources: tuple[str, ...], tensors: dict[tuple[str, ...], str]) -> str:
    """A cascade's layer adds one source to those of the layer before, and so needs two names."""
    if sources not in tensors:
        earlier, last = sources[:-1], sources[-1:]
        pieces = [earlier, last] if earlier in tensors else [(each,) for each in sources]
        tensors[sources] = graph.side_by_side([tensors[each] for each in pieces])
    return tensors[sources]


def _embedded(graph: Graph, network: Net, part: Part, inputs: str) -> str:
    given = {
        role: np.asarray(network.parameters[parameter(part, role)], np.float32)
        for role in part.shapes()
    }
    width = network.topology.inputs
    if isinstance(part, Lookup):
        codes = Variable(graph.columns(inputs, width, part.first_input))
        rows = graph.cast(graph.formula(between(0, codes, part.rows - 1)), np.int64)
        return graph.node("Gather", graph.constant(given["table"]), rows)
    values = graph.columns(inputs, width, part.first_input + np.arange(part.inputs))
    if isinstance(part, Rescaling):
        return graph.node("Mul", values, graph.constant(given["factor"]))
    if isinstance(part, Curves):
        return _curves(graph, part, given, values)
    assert_never(part)


def _curves(graph: Graph, part: Curves, given: Arrays, values: str) -> str:
    """The axes are (input, row, term), so that mixing is one product for each input."""

    def by_input(role: str) -> Variable:
        return graph.stored(given[role].T[:, None])

    turned = graph.node("Transpose", values, perm=(1, 0))
    value = Variable(graph.node("Unsqueeze", turned, graph.constant([2], np.int64)))
    terms = []
    if part.waves:
        terms.append(wave(TRACING, value * by_input("frequency") + by_input("phase")))
    if part.ramps:
        terms.append(ramp(TRACING, value, by_input("middle"), by_input("steepness"), part.height))
    joined = graph.side_by_side([graph.formula(each) for each in terms], axis=2)
    mix = given["mix"].reshape(-1, part.depth, part.inputs).transpose(2, 0, 1)
    mixed = graph.node("MatMul", joined, graph.constant(mix))
    return graph.node("Flatten", graph.node("Transpose", mixed, perm=(1, 2, 0)))
