"""Checking the numbers that a graph looks up in tables, as kernels would take the nearest row."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.features import Features, dense
from brisknet.data.scratch import in_pieces
from brisknet.errors import BrisknetError
from brisknet.expressions import NUMPY
from brisknet.model import graph as g
from brisknet.model.embedding import Lookup
from brisknet.model.frozen import MOVES, rearranged
from brisknet.model.network import Net

_VALUES_AT_ONCE = 1 << 20


@dataclass(frozen=True, eq=False)
class Tokens:
    """The lookups whose numbers follow from a network's input alone, as `x.long() + 1` does."""

    input: g.Node
    lookups: list[tuple[str, Lookup]]
    """Each with the node of its numbers."""
    nodes: list[g.Node]
    """What computes those from the input, in order."""
    parameters: Mapping[str, NDArray[np.float32]]

    @classmethod
    def of(cls, network: Net) -> "Tokens | None":
        """Find such lookups, if there are any."""
        graph = network.topology
        if not isinstance(graph, g.Graph):
            return None
        fixed, lookups = {graph.input.name}, []
        for node in graph.nodes:
            if _is_fixed(node.primitive) and fixed.issuperset(node.inputs):
                fixed.add(node.name)
            elif isinstance(node.primitive, g.Embed) and (numbers := node.inputs[0]) in fixed:
                lookups += [(numbers, it) for it in node.primitive.parts if isinstance(it, Lookup)]
        if not lookups:
            return None
        needed = g.needed_for(graph.named, [name for name, _ in lookups]).values()
        nodes = [each for each in needed if each is not graph.input]
        return cls(graph.input, lookups, nodes, network.parameters)

    def require(self, features: Features, name: str, first_row: int = 0) -> None:
        """Refuse a token that is no whole number, or that its table has no row for."""
        for rows in in_pieces(len(features), _VALUES_AT_ONCE // features.shape[1] + 1):
            given = np.asarray(dense(features[rows]), np.float32)
            values = {self.input.name: given.reshape(-1, *self.input.shape)}
            with np.errstate(all="ignore"):
                for node in self.nodes:
                    values[node.name] = self._values(node, len(given), values)
            for numbers, part in self.lookups:
                tokens = values[numbers][..., part.first_input]
                known = (tokens >= 0) & (tokens < part.rows) & (tokens == np.rint(tokens))
                if not known.all():
                    place = tuple(np.argwhere(~known)[0])
                    raise BrisknetError(
                        f"{name} gives {tokens[place]:.10g} in row "
                        f"{first_row + rows.start + place[0]} (from 0), where the network looks up "
                        f"a whole number from 0 to {part.rows - 1:,}"
                    )

    def _values(self, node: g.Node, samples: int, values: Mapping[str, Any]) -> Any:
        """Give a node's values, after an axis of the samples."""
        given, shape = [values[each] for each in node.inputs], (samples, *node.shape)
        match node.primitive:
            case g.Parameter():
                return np.broadcast_to(self.parameters[node.name], shape)
            case g.Map(formula):
                ranked = (np.expand_dims(it, [*range(1, len(shape) - it.ndim + 1)]) for it in given)
                return np.broadcast_to(formula(NUMPY, *ranked), shape)
        return rearranged(node, given)


def _is_fixed(primitive: g.Primitive) -> bool:
    """Tell whether a primitive gives the same for the same inputs all through training."""
    if isinstance(primitive, g.Map):
        return not (primitive.dropout or primitive.formula.leaves("scalar"))
    is_constant = isinstance(primitive, g.Parameter) and not primitive.learnt
    return is_constant or isinstance(primitive, MOVES | g.Concat)
