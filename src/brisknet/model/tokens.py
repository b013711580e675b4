"""Checking the inputs that a graph looks up in tables, since kernels would take the nearest row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.features import Features, dense
from brisknet.data.scratch import in_pieces
from brisknet.errors import BrisknetError
from brisknet.expressions import IDENTITY
from brisknet.model import graph as g
from brisknet.model.embedding import Lookup

_VALUES_AT_ONCE = 1 << 20


@dataclass(frozen=True, eq=False)
class Tokens:
    """The columns of a network's input that are tokens, and the rows in the table of each."""

    columns: NDArray[np.intp]
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, graph: g.Graph) -> "Tokens | None":
        """Find the inputs that reach a table as they are, if there are any."""
        lookups = [
            (node, part)
            for node in graph.nodes
            if isinstance(node.primitive, g.Embed)
            for part in node.primitive.parts
            if isinstance(part, Lookup)
        ]
        counts = np.full(graph.inputs if lookups else 0, none := np.iinfo(np.int64).max)
        for node, part in lookups:
            if (columns := _columns_in(graph, graph.named[node.inputs[0]])) is not None:
                np.minimum.at(counts, columns[..., part.first_input].ravel(), part.rows)
        (used,) = (counts < none).nonzero()
        return cls(used, counts[used]) if len(used) else None

    def require(self, features: Features, name: str, first_row: int = 0) -> None:
        """Refuse a token that is no whole number, or that its table has no row for."""
        for rows in in_pieces(len(features), _VALUES_AT_ONCE // features.shape[1] + 1):
            values = dense(features[rows])[:, self.columns]
            known = (values >= 0) & (values < self.counts) & (values == np.rint(values))
            if not known.all():
                row, place = np.argwhere(~known)[0]
                raise BrisknetError(
                    f"{name} has {values[row, place]:.10g} in row {first_row + rows.start + row} "
                    "(from 0), where the embedding takes a whole number from 0 to "
                    f"{self.counts[place] - 1:,}"
                )


def _columns_in(graph: g.Graph, node: g.Node) -> NDArray[Any] | None:
    """Give the input's column for each of a node's values, or None if they are computed."""
    path = [node]
    while isinstance(primitive := path[-1].primitive, g.Reshape | g.Slice | g.Transpose) or (
        primitive == g.Map(IDENTITY)
    ):
        path.append(graph.named[path[-1].inputs[0]])
    if (source := path.pop()) is not graph.input:
        return None
    columns: NDArray[Any] = np.arange(source.size).reshape(source.shape)
    for each in reversed(path):
        match each.primitive:
            case g.Reshape():
                columns = columns.reshape(each.shape)
            case g.Slice(axis, start):
                columns = columns.take(range(start, start + each.shape[axis]), axis)
            case g.Transpose(order):
                columns = columns.transpose(order)
            case _:
                columns = np.broadcast_to(columns, each.shape)
    return columns
