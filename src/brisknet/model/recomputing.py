"""Working activations out again in the backward pass, so that they need not be kept until then.

Batch normalisation keeps its input anyway, and its activated result follows from that in a few
instructions. Keeping only the first halves a network's memory, which may then fit the cache.
"""

from collections.abc import Container, Mapping
from dataclasses import replace

from brisknet.model import graph as g
from brisknet.model.autodiff import ConvolveBack, OuterProduct
from brisknet.model.graph import Node

AGAIN = " again"
"""Ends the name of a copy."""
MOST_RECOMPUTED = 6
"""Instructions. A formula of one tensor that takes no more is as quick as reading its result."""


def with_recomputing(nodes: Mapping[str, Node], forward: Container[str]) -> dict[str, Node]:
    """Let the weights' gradients read new copies of such activations, made just before them."""
    read_back = {
        name for node in nodes.values() if node.name not in forward for name in node.inputs
    }
    result: dict[str, Node] = {}
    copies: dict[str, str] = {}
    for node in nodes.values():
        if isinstance(node.primitive, OuterProduct | ConvolveBack) and node.inputs[0] not in copies:
            values, grad = nodes[node.inputs[0]], node.inputs[-1]
            if (
                values.name in forward
                and values.positions > 1
                and _origin(values, nodes) in read_back
            ):
                name = copies[values.name] = values.name + AGAIN
                # The formula ignores the gradient, which only holds it back until it is needed.
                result[name] = replace(values, name=name, inputs=(*values.inputs, grad))
        if not copies.keys().isdisjoint(node.inputs):
            node = replace(node, inputs=tuple(copies.get(each, each) for each in node.inputs))
        result[node.name] = node
    return result


def _origin(node: Node, nodes: Mapping[str, Node]) -> str | None:
    """Name the one large tensor of which a node is a cheap formula, if there is one."""
    cost = 0
    while isinstance(node.primitive, g.Map) and not node.primitive.dropout:
        large = {
            each for each in node.inputs if nodes[each].batched and nodes[each].size == node.size
        }
        cost += node.primitive.formula.cost
        if len(large) != 1 or cost > MOST_RECOMPUTED:
            return None
        node = nodes[large.pop()]
    return node.name if cost else None
