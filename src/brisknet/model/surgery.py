"""Graphs that are made of another: one that reads bytes, and one that stops at a hidden layer."""

from dataclasses import replace

import numpy as np

from brisknet.errors import BrisknetError
from brisknet.model import graph as g
from brisknet.model.graph import Graph, Node
from brisknet.model.graph_checks import extent_of
from brisknet.model.network import Arrays, Net
from brisknet.model.stages import InputNormalisation
from brisknet.model.tensors import GraphBuilder
from brisknet.model.views import Shape

_BYTES = "#bytes"


def reading_bytes(graph: Graph, shape: Shape) -> Graph:
    """Let the graph read images of this shape where they lie, even if they are bytes."""
    builder, flat = GraphBuilder(), graph.input.name
    pixels = builder.pixels(InputNormalisation(_BYTES, extent_of(shape)))
    builder.add(g.Reshape(), [pixels], graph.input.shape, name=flat)
    rest = [
        replace(node, inputs=(_BYTES,))
        if (node.primitive, node.inputs) == (g.Reshape(), (flat,))
        else node
        for node in graph.nodes[1:]
    ]
    return replace(graph, nodes=(*builder.nodes.values(), *rest))


def unscaled_bytes(graph: Graph) -> Arrays:
    """Give the parameters with which `reading_bytes` leaves the values as they are."""
    given = zip(graph.input.inputs, (0, 1))
    return {name: np.full(graph.named[name].shape, value, np.float32) for name, value in given}


def last_hidden(graph: Graph) -> str:
    """Name the last layer whose values lead to the last one with weights."""
    places = {node.name: place for place, node in enumerate(graph.nodes)}
    used = g.needed_for(graph.named, [graph.logits])
    weighted = [node for node in used.values() if node.batched and _has_weights(graph, node)]
    below = g.needed_for(graph.named, weighted[-1].inputs if weighted else ())
    sources = [(label, _viewed(graph, name)) for label, name in graph.labels]
    labels = [(label, it.name) for label, it in sources if it.name in below and it.batched]
    if not labels:
        raise BrisknetError("the network has no hidden layer")
    return max(reversed(labels), key=lambda each: places[each[1]])[0]


def _viewed(graph: Graph, name: str) -> Node:
    """Find the node whose values another only rearranges, as a module's layout may."""
    while isinstance(graph.named[name].primitive, g.Reshape | g.Transpose):
        (name,) = graph.named[name].inputs
    return graph.named[name]


def _has_weights(graph: Graph, node: Node) -> bool:
    return not all(graph.named[name].batched for name in node.inputs)


def up_to(network: Net, label: str) -> tuple[Net, Shape]:
    """Give the network whose outputs are a layer's values, and the shape that those have."""
    graph = network.topology.graph
    labels = {label: name for label, name in graph.labels if graph.named[name].batched}
    if label not in labels:
        raise BrisknetError(f"the network has no layer {label!r}, only {', '.join(labels)}")
    builder = GraphBuilder(graph.nodes)
    values = builder[labels[label]]
    logits = builder.add(g.Reshape(), [values], (values.node.size,)).name
    nodes = g.needed_for(builder.nodes, [graph.input.name, logits])
    part = Graph(tuple(nodes.values()), logits)
    return Net(part, {name: network.parameters[name] for name in part.parameters}), values.shape
