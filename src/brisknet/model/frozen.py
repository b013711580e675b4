"""A trained network as prediction sees it, with what its parameters alone decide worked out.

Batch normalisation is then only a scale and a shift, which go into the weights below it.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.errors import BrisknetError
from brisknet.expressions import IDENTITY, NUMPY, Expression, terms_of, traced, variable
from brisknet.model import graph as g
from brisknet.model.graph import Node
from brisknet.model.network import Net

MOVES = g.Reshape | g.Slice | g.Transpose
_NORMALISE = g.Map(traced(lambda pixel, mean, scale: (pixel - mean) / scale, 3))


@dataclass(frozen=True)
class Frozen:
    """The nodes that the logits need, and the values of those that are `Parameter`s.

    Its input is a plain row, since the normalising of pixels has become a formula.
    """

    nodes: dict[str, Node]
    constants: dict[str, NDArray[Any]]
    logits: str

    @classmethod
    def of(cls, network: Net) -> "Frozen":
        graph = network.topology.graph
        needed = g.needed_for(g.switched(graph, training=False), [graph.logits])
        nodes = {each.name: each for node in needed.values() for each in _plainly(node, needed)}
        frozen = cls(nodes, dict(network.parameters), graph.logits)
        uses = Counter(name for node in nodes.values() for name in node.inputs)
        for node in list(nodes.values()):
            _require_independent_samples(node)
            if isinstance(node.primitive, g.Map):
                with np.errstate(all="ignore"):
                    frozen._simplify(node, node.primitive.formula, uses)
        return frozen.up_to(graph.logits)

    def up_to(self, name: str) -> "Frozen":
        """Give the part of the network that makes one node."""
        return Frozen(g.needed_for(self.nodes, [name]), self.constants, name)

    def with_constants_worked_out(self) -> "Frozen":
        """Store all that constants alone make, however large, and multiply by it as weights."""
        frozen = Frozen(dict(self.nodes), dict(self.constants), self.logits)
        for node in self.nodes.values():
            given = [frozen.constants.get(name) for name in node.inputs]
            arrays = [each for each in given if each is not None]
            if (
                node.primitive == g.BatchMatMul()
                and given[0] is None
                and [it.ndim for it in arrays] == [2]
            ):
                frozen.nodes[node.name] = replace(node, primitive=g.MatMul())
            elif node.batched or len(arrays) < len(given):
                continue
            elif isinstance(node.primitive, g.Map):
                values = frozen._value(node, node.primitive.formula, 0)
                frozen._store(node.name, np.broadcast_to(values, node.shape))
            elif isinstance(node.primitive, MOVES | g.Concat):
                frozen._store(node.name, rearranged(node, [each[None] for each in arrays])[0])
        return frozen.up_to(self.logits)

    def in_order(self) -> list[list[Node]]:
        """Group the nodes of each cycle, and put every node or group after all that it reads."""
        groups = {cycle[0].name: cycle for cycle in g.cycles_of(self.nodes)}
        firsts = {node.name: first for first, cycle in groups.items() for node in cycle}
        groups |= {name: [node] for name, node in self.nodes.items() if name not in firsts}
        sorter = TopologicalSorter[str]()
        for first, group in groups.items():
            read = (firsts.get(name, name) for node in group for name in node.inputs)
            sorter.add(first, *(each for each in read if each != first))
        return [groups[first] for first in sorter.static_order()]

    def multiply_adds(self) -> int:
        """Count those of the products and convolutions, for one sample."""
        graph = g.Graph(tuple(self.nodes.values()), self.logits)
        products = g.MatMul | g.BatchMatMul | g.Convolve
        return sum(graph.work(each) for each in graph.nodes if isinstance(each.primitive, products))

    def _simplify(self, node: Node, formula: Expression, uses: Counter[str]) -> None:
        """Work out a formula of constants, or merge it with the product that only it reads."""
        others = [place for place, name in enumerate(node.inputs) if name not in self.constants]
        shapes = [self.nodes[name].shape for name in node.inputs]
        if not others and not node.batched and node.shape in shapes:
            self._store(node.name, np.broadcast_to(self._value(node, formula, 0), node.shape))
        elif len(others) == 1 and is_affine(formula, others):
            below = self.nodes[node.inputs[others[0]]]
            is_product = below.primitive == g.MatMul() or isinstance(below.primitive, g.Convolve)
            is_alone = is_product and uses[below.name] == uses[below.inputs[1]] == 1
            if is_alone and below.shape == node.shape:
                self._merge(node, formula, below)

    def _merge(self, node: Node, formula: Expression, product: Node) -> None:
        weights, *bias = (self.constants[name] for name in product.inputs[1:])
        slope = self._value(node, formula, 1) - self._value(node, formula, 0)
        shift = self._value(node, formula, bias[0] if bias else np.zeros(node.shape[-1]))
        if shift.size == node.shape[-1] and np.isfinite(slope).all():  # the same at each position
            names = f"{node.name} weights", f"{node.name} bias"
            self._store(names[0], weights * slope.ravel())
            self._store(names[1], shift.ravel())
            self.nodes[node.name] = replace(
                product, name=node.name, inputs=(product.inputs[0], *names)
            )

    def _value(self, node: Node, formula: Expression, other: Any) -> NDArray[np.float64]:
        """Compute a node's formula, with `other` for any input that is no constant."""
        given = (np.asarray(self.constants.get(name, other), np.float64) for name in node.inputs)
        return np.asarray(formula(NUMPY, *given), np.float64)

    def _store(self, name: str, values: NDArray[Any]) -> None:
        self.constants[name] = values
        self.nodes[name] = Node(name, g.Parameter(), (), values.shape, batched=False)


def rearranged(node: Node, inputs: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Compute a node that only moves values. The arrays' first axis is the samples."""
    first = inputs[0]
    match node.primitive:
        case g.Concat(axis):
            return np.concatenate(inputs, axis + 1)
        case g.Slice(axis, start):
            return first.take(range(start, start + node.shape[axis]), axis + 1)
        case g.Transpose(order):
            return first.transpose(0, *(each + 1 for each in order))
    return first.reshape(len(first), *node.shape)


def is_cycle(group: Sequence[Node]) -> bool:
    return any(isinstance(node.primitive, g.Delay) for node in group)


def data_of(node: Node) -> Sequence[str]:
    """Name the inputs of a cycle's node, without the parameters of a product."""
    return node.inputs[:1] if isinstance(node.primitive, g.MatMul) else node.inputs


def row_of(name: str) -> str:
    return f"{name} at a step"


def at_a_step(node: Node) -> Node:
    """Give the node that computes one row of a sequence."""
    primitive, data = node.primitive, data_of(node)
    if isinstance(primitive, g.Slice | g.Concat):
        primitive = replace(primitive, axis=0)
    inputs = (*map(row_of, data), *node.inputs[len(data) :])
    return Node(row_of(node.name), primitive, inputs, node.shape[-1:], node.batched)


def _plainly(node: Node, nodes: Mapping[str, Node]) -> list[Node]:
    """Spell out an input of pixels, and make a mere view of a formula that changes nothing."""
    match node.primitive:
        case g.Input(pixels) if pixels:
            row = Node(f"{node.name} as a row", g.Input(), (), (node.size,), True)
            raw = Node(f"{node.name} as given", g.Reshape(), (row.name,), node.shape, True)
            return [row, raw, replace(node, primitive=_NORMALISE, inputs=(raw.name, *node.inputs))]
        case g.Map(formula) if formula is IDENTITY:
            source = nodes[node.inputs[0]]
            if (source.shape, source.batched) == (node.shape, node.batched):
                return [replace(node, primitive=g.Reshape(), inputs=node.inputs[:1])]
    return [node]


def _require_independent_samples(node: Node) -> None:
    scalars = node.primitive.formula.leaves("scalar") if isinstance(node.primitive, g.Map) else ()
    if scalars or isinstance(node.primitive, g.AllReduce):
        raise BrisknetError(
            "the network predicts from the statistics of a whole batch, and an export takes each "
            "row by itself. Let its batch normalisation keep running statistics."
        )


def is_affine(formula: Expression, numbers: Iterable[int]) -> bool:
    """Tell whether a formula only scales, shifts and adds some of its variables."""
    varying = set(map(variable, numbers))
    for term in terms_of(formula):
        match term.operation, [each in varying for each in term.operands]:
            case _, flags if not any(flags):
                continue
            case ("add" | "subtract" | "negate", _) | ("multiply", [False, True]):
                varying.add(term)
            case "multiply" | "divide", [True, False]:
                varying.add(term)
            case _:
                return False
    return formula in varying
