"""A trained network as prediction sees it, with what its parameters alone decide worked out.

Batch normalisation is then only a scale and a shift, which go into the weights below it.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.errors import BrisknetError
from brisknet.expressions import NUMPY, Expression, terms_of, variable
from brisknet.model import graph as g
from brisknet.model.graph import Node
from brisknet.model.network import Net


@dataclass(frozen=True)
class Frozen:
    """The nodes that the logits need, and the values of those that are `Parameter`s."""

    nodes: dict[str, Node]
    constants: dict[str, NDArray[Any]]

    @classmethod
    def of(cls, network: Net) -> "Frozen":
        graph = network.topology.graph
        nodes = g.needed_for(g.switched(graph, training=False), [graph.logits])
        frozen = cls(nodes, dict(network.parameters))
        uses = Counter(name for node in nodes.values() for name in node.inputs)
        for node in list(nodes.values()):
            _require_independent_samples(node)
            if isinstance(node.primitive, g.Map):
                with np.errstate(all="ignore"):
                    frozen._simplify(node, node.primitive.formula, uses)
        return replace(frozen, nodes=g.needed_for(nodes, [graph.logits]))

    def _simplify(self, node: Node, formula: Expression, uses: Counter[str]) -> None:
        """Work out a formula of constants, or merge it with the product that only it reads."""
        others = [place for place, name in enumerate(node.inputs) if name not in self.constants]
        shapes = [self.nodes[name].shape for name in node.inputs]
        if not others and not node.batched and node.shape in shapes:
            self._store(node.name, np.broadcast_to(self._value(node, formula, 0), node.shape))
        elif len(others) == 1 and _is_affine(formula, others[0]):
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


def _require_independent_samples(node: Node) -> None:
    scalars = node.primitive.formula.leaves("scalar") if isinstance(node.primitive, g.Map) else ()
    if scalars or isinstance(node.primitive, g.AllReduce):
        raise BrisknetError(
            "the network predicts from the statistics of a whole batch, and an export takes each "
            "row by itself. Let its batch normalisation keep running statistics."
        )


def _is_affine(formula: Expression, number: int) -> bool:
    """Tell whether a formula only scales and shifts one of its variables."""
    varying = {variable(number)}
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
