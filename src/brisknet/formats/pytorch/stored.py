"""A module's arrays, which are rearranged on the host and only then become a graph's parameters.

So a kernel finds its weights in the order that it wants. Each parameter remembers where its values
came from, which is how they go back.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.errors import BrisknetError
from brisknet.model import graph as g
from brisknet.model.tensors import GraphBuilder, Tensor
from brisknet.model.views import Shape

HUGE = 1e30
"""What stands for infinity. A few of them can be added up, and one times zero is zero."""


class Source(NamedTuple):
    """One of a module's parameters, or a buffer of finite floats."""

    values: NDArray[np.float32]
    learnt: bool
    is_table: bool


class Piece(NamedTuple):
    """Where the values of a graph's parameter lie in a flattened source."""

    source: str
    places: NDArray[np.intp]


class OverlapError(Exception):
    """A source is read in two arrangements, so the graph itself has to rearrange it."""

    def __init__(self, source: str) -> None:
        self.source = source


class Store(GraphBuilder):
    """A graph builder that makes parameters of a module's arrays, and each view only once."""

    def __init__(
        self, sources: Mapping[str, Source], kept_whole: Collection[str], batch: int
    ) -> None:
        super().__init__()
        self.batch = batch
        """The size of the batch that the module was traced with."""
        self.arrays: dict[str, NDArray[np.float32]] = {}
        self.pieces: dict[str, Piece] = {}
        self._sources, self._kept_whole = sources, kept_whole
        self._taken: dict[str, NDArray[np.bool_]] = {}
        self._suits_winograd: dict[str, bool] = {}
        """By filters, whose convolutions must agree on it, since it decides their arrangement."""
        self._views: dict[tuple[Any, ...], Tensor] = {}
        self._constants: dict[tuple[Shape, bytes], str] = {}

    def add(
        self,
        primitive: Any,
        inputs: Any,
        shape: Shape,
        batched: bool | None = None,
        name: str | None = None,
    ) -> Tensor:
        if isinstance(primitive, g.Convolve) and (piece := self.pieces.get(inputs[1].name)):
            suits = primitive.layer.suits_winograd
            if self._suits_winograd.setdefault(inputs[1].name, suits) != suits:
                raise OverlapError(piece.source)
        if not isinstance(primitive, g.Reshape | g.Transpose | g.Slice):
            return super().add(primitive, inputs, shape, batched, name)
        (source,) = inputs
        if primitive == source.node.primitive == g.Reshape():
            return self[source.node.inputs[0]].reshape(*shape)
        if (key := (primitive, source.name, shape)) not in self._views:
            self._views[key] = super().add(primitive, inputs, shape)
        return self._views[key]

    def source(self, name: str) -> "Tensor | Stored":
        values = self._sources[name].values
        whole = Stored(self, name, np.arange(values.size).reshape(values.shape or 1))
        return whole.realised() if name in self._kept_whole else whole

    def constant(self, values: NDArray[Any]) -> Tensor:
        values = np.ascontiguousarray(values, np.float32)
        key = values.shape, values.tobytes()
        name = self._constants.setdefault(key, f"constant {len(self._constants)}")
        self.arrays[name] = values
        return self.parameter(name, values.shape, learnt=False)

    def piece(self, piece: Piece) -> Tensor:
        source, places = self._sources[piece.source], piece.places
        earlier = {name: it.places for name, it in self.pieces.items() if it.source == piece.source}
        for name, others in earlier.items():
            if np.array_equal(others.ravel(), places.ravel()):
                return self[name].reshape(*places.shape)
        is_taken = self._taken.setdefault(piece.source, np.zeros(source.values.size, bool))
        if is_taken[places].any():
            raise OverlapError(piece.source)
        is_taken[places] = True
        name = piece.source + (f":{len(earlier)}" if earlier else "") + ".table" * source.is_table
        self.pieces[name], self.arrays[name] = piece, source.values.ravel()[places].copy(order="C")
        return self.parameter(name, places.shape, source.learnt)

    def penalise(self, weights: Tensor) -> None:
        if isinstance(kind := weights.node.primitive, g.Parameter) and kind.learnt:
            self.nodes[weights.name] = replace(weights.node, primitive=g.Parameter(penalised=True))


@dataclass(frozen=True, eq=False)
class Stored:
    """An array on the host, with the methods that view a `Tensor`."""

    builder: Store
    source: str | None
    array: NDArray[Any]
    """Places in the flattened source, or a constant's own values if there is no source."""
    batched = False

    @property
    def shape(self) -> Shape:
        return self.array.shape

    def reshape(self, *shape: int) -> "Stored":
        return replace(self, array=self.array.reshape(shape))

    def transpose(self, *order: int) -> "Stored":
        return replace(self, array=self.array.transpose(order))

    def slice(self, axis: int, start: int, stop: int) -> "Stored":
        return self.take(axis, range(start, stop))

    def take(self, axis: int, places: Any) -> "Stored":
        return replace(self, array=self.array.take(places, axis))

    def realised(self, as_parameter: bool = False) -> Tensor:
        """Give it as a node. One repeated number is no parameter, unless that is asked for."""
        if self.source:
            return self.builder.piece(Piece(self.source, self.array))
        values = finite(self.array)
        if values.min() == values.max() and not as_parameter:
            return self.builder.full(self.shape, float(values.min()))
        return self.builder.constant(values)


def finite(values: Any) -> NDArray[np.float32]:
    """Give numbers in single precision, with `HUGE` for any that are greater."""
    if np.isnan(values := np.asarray(values, np.float64)).any():
        raise BrisknetError("it is given NaN as a constant")
    return np.asarray(np.clip(values, -HUGE, HUGE), np.float32)
