"""Deciding where each node's values lie: in a buffer of its own, or in a view of another.

Slices, transposes and most reshapes cost nothing. A copy is added only where a kernel needs a
whole buffer, or where values have to be moved, as in a `Concat`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

from brisknet.expressions import IDENTITY
from brisknet.model import graph as g
from brisknet.model.graph import Node
from brisknet.model.views import Shape, View

_TAKE_VIEWS = (g.Map, g.Reduce, g.Delay, g.Parameter, g.Input)


@dataclass(frozen=True)
class Placed:
    """Stands for values that its inputs have already put in place."""


class Placement:
    """Some nodes with their copies added, and the view of each."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self.nodes: dict[str, Node] = {}
        self.views: dict[str, View] = {}
        self.buffers: dict[str, Node] = {}
        """The nodes that own a buffer, by its name."""
        self.stores: set[str] = set()
        """The copies whose view is a part of another node's buffer."""
        self._given, self._hosts = nodes, _hosts_of_prefixes(nodes)
        self._filled: dict[str, list[str]] = {}
        for node in sorted(
            nodes.values(), key=lambda node: not isinstance(node.primitive, g.Parameter)
        ):
            self._place(node)

    def _place(self, node: Node) -> None:
        source = self.views.get(node.inputs[0]) if node.inputs else None
        match node.primitive:
            case g.Slice(axis, start) if source:
                self._view(node, source.sliced(axis, start, node.shape[axis]))
            case g.Transpose(order) if source:
                self._view(node, source.transposed(order))
            case g.Reshape() if source:
                self._reshape(node, source)
            case g.Concat(axis):
                self._concat(node, axis)
            case g.BatchMatMul():
                left, right = node.inputs
                is_contiguous = self.views[right].strides[-1] == 1
                self._own(
                    replace(node, inputs=(left, right if is_contiguous else self._copy(right)))
                )
            case primitive if isinstance(primitive, _TAKE_VIEWS):
                self._own(node)
            case _:
                self._own(replace(node, inputs=tuple(map(self._whole, node.inputs))))

    def _own(self, node: Node) -> None:
        self.nodes[node.name] = self.buffers[node.name] = node
        self.views[node.name] = View.of(node.name, node.shape)

    def _view(self, node: Node, view: View, after: list[str] | None = None) -> None:
        inputs = node.inputs if after is None else tuple(after)
        self.nodes[node.name] = replace(node, primitive=Placed(), inputs=inputs)  # type: ignore[arg-type]
        self.views[node.name] = view

    def _reshape(self, node: Node, source: View) -> None:
        if view := source.reshaped(node.shape):
            return self._view(node, view)
        shape: Shape = node.shape
        target = View.of(node.name, shape).reshaped(source.shape)
        if not target or target.strides[-1] != 1:  # a row can be seen in any shape
            shape = (node.size,)
            target = View.of(node.name, shape).reshaped(source.shape)
        view = View.of(node.name, shape).reshaped(node.shape)
        assert target and view
        self.buffers[node.name] = replace(node, shape=shape)
        return self._view(node, view, [self._store(node.inputs[0], target, node)])

    def _concat(self, node: Node, axis: int) -> None:
        host = self._given[self._hosts.get(node.name, node.name)]
        self.buffers[host.name], whole, start = host, View.of(host.name, host.shape), 0
        stores = self._filled.setdefault(host.name, [])
        for number, name in enumerate(node.inputs):
            length = self.nodes[name].shape[axis]
            if number == len(stores):
                stores.append(self._store(name, whole.sliced(axis, start, length), node))
            start += length
        self._view(node, whole.sliced(axis, 0, start), stores[: len(node.inputs)])

    def _store(self, source: str, target: View, owner: Node) -> str:
        name = f"{target.buffer} at {target.offset}"
        self.nodes[name] = Node(name, g.Map(IDENTITY), (source,), target.shape, owner.batched)
        self.views[name] = target
        self.stores.add(name)
        return name

    def _whole(self, name: str) -> str:
        """Name a node with these values that is all of some buffer."""
        view = self.views[name]
        owner = self.buffers[view.buffer]
        is_whole = view.is_whole(math.prod(owner.shape[:-1]), owner.shape[-1])
        return name if is_whole or name in self._hosts else self._copy(name)

    def _copy(self, name: str) -> str:
        node = self.nodes[name]
        self._own(Node(f"{name} copied", g.Map(IDENTITY), (name,), node.shape, node.batched))
        return f"{name} copied"


def _hosts_of_prefixes(nodes: Mapping[str, Node]) -> dict[str, str]:
    """Find the concatenations that a later one only extends, as in a cascade, so one buffer serves.

    They must be read by forward products alone, which can take the first columns of a buffer.
    """
    joins = [
        node for node in nodes.values() if node.primitive == g.Concat(0) and node.positions == 1
    ]
    readers = g.readers_of(nodes.values()) if len(joins) > 1 else {}
    hosts: dict[str, str] = {}
    for node, later in reversed(list(pairwise(joins))):
        is_prefix = later.inputs[: len(node.inputs)] == node.inputs and len(node.shape) == 1
        if is_prefix and all(each.primitive == g.MatMul() for each in readers[node.name]):
            hosts[node.name] = hosts.get(later.name, later.name)
    return hosts
