"""PyTorch's tensors as a graph holds them: in any order of axes, and without the batch.

A *dim* is one of PyTorch's axes, and an *axis* one of the graph's. Each dim is cut into *parts*,
of which one may be the batch, and a value lists the others in the order that its numbers lie. So
`transpose` and `view` only rename parts, and nothing moves until an operation asks for an order.

    (batch, 16, 32, 32) after a convolution  lies as  [height] [width] [channels]
    its flatten(1)                           lies the same, as three parts of dim 1
    (steps, batch * heads, width)            lies as  [steps] [heads, width]
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.errors import BrisknetError
from brisknet.expressions import Symbolic, apply
from brisknet.formats.pytorch.stored import Store, Stored, finite
from brisknet.model.graph_checks import MOST_AXES
from brisknet.model.tensors import Tensor, elementwise
from brisknet.model.views import Shape


class Part(NamedTuple):
    """One digit of the index along a dim: it takes `size` values, which are `step` apart."""

    dim: int
    step: int
    size: int


Axis: TypeAlias = list[Part]
"""The parts that one axis of a graph's tensor runs through, the slowest first."""


class MixingError(BrisknetError):
    """An operation would make one sample's values depend on another's, or on its place."""

    def __init__(self) -> None:
        super().__init__("it mixes the samples of a batch, which only batch norm may do")


@dataclass(frozen=True, eq=False)
class Value(Symbolic):
    """A tensor of PyTorch's, which operators and `brisknet.math` take and broadcast."""

    source: Tensor | Stored
    shape: Shape
    parts: Sequence[Part]
    batch: Part | None
    """Where the samples lie. A source that is the same for all of them need not be batched."""

    @classmethod
    def plain(cls, source: Tensor | Stored, shape: Shape, batch: Part | None = None) -> "Value":
        """See a source as lying in PyTorch's own order."""
        parts = chain.from_iterable(whole(dim, size, batch) for dim, size in enumerate(shape))
        return cls(source, tuple(shape), list(parts), batch)

    @property
    def builder(self) -> Store:
        assert isinstance(self.source.builder, Store)
        return self.source.builder

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def constant(self) -> NDArray[Any] | None:
        """Its values for one sample if they are known now. The batch counts as a length of 1."""
        if not isinstance(self.source, Stored) or self.source.source:
            return None
        axes = [self.whole(dim) for dim in range(self.rank)]
        arranged = self.arranged(axes)
        assert isinstance(arranged, Stored)
        return arranged.array.reshape([length(axis) for axis in axes])

    def known(self, values: Any) -> "Value":
        """Make a constant in the same graph."""
        values = np.asarray(values)
        return Value.plain(Stored(self.builder, None, np.atleast_1d(values)), values.shape)

    def apply(self, name: str, operands: Sequence[Any]) -> "Value":
        return mapped(lambda *given: apply(name, *given), *operands)

    def whole(self, dim: int) -> Axis:
        """Give a dim as one axis, in PyTorch's order."""
        return whole(dim % self.rank, self.shape[dim], self.batch)

    def lying(self, *dims: int) -> Axis:
        """Give some dims as one axis, in the order that they lie in now."""
        return merged(part for part in self.parts if part.dim in {dim % self.rank for dim in dims})

    def require_apart(self, *dims: int) -> None:
        """Refuse to work along these dims if the samples lie along one."""
        if self.batch and self.batch.dim in {dim % self.rank for dim in dims}:
            raise MixingError

    def axes(self) -> list[Axis]:
        """Give the parts of each of the source's axes, or each part alone if those cut across."""
        axes, waiting = [], merged(self.parts)
        for left in self.source.shape:
            axes.append(axis := Axis())
            while left > 1:
                dim, step, size = waiting.pop(0)
                if left % size and size % left:
                    return [[part] for part in merged(self.parts)]
                if size > left:
                    waiting.insert(0, Part(dim, step, size // left))
                    step, size = step * (size // left), left
                axis.append(Part(dim, step, size))
                left //= size
        return axes

    def axes_without(self, *dims: int) -> list[Axis]:
        unwanted = {dim % self.rank for dim in dims}
        axes = ([part for part in axis if part.dim not in unwanted] for axis in self.axes())
        return [axis for axis in axes if axis]

    def arranged(self, axes: Sequence[Axis]) -> Tensor | Stored:
        """View the source with these axes. Dims that it is broadcast along are left out."""
        axes = [[part for part in axis if self.shape[part.dim] > 1] for axis in axes]
        shape, wanted = tuple(map(length, axes)) or (1,), list(chain(*axes))
        if merged(wanted) == merged(self.parts):
            return self.source.reshape(*shape)
        for own, new in ((list(chain(*self.axes())), wanted), (merged(self.parts), merged(wanted))):
            before, after = _cut(own, new), _cut(new, own)
            if before and after and (len(before) <= MOST_AXES or own == merged(self.parts)):
                source = self.source.reshape(*(part.size for part in before))
                return source.transpose(*map(before.index, after)).reshape(*shape)
        if (plain := self._in_order()).parts == self.parts:
            raise MixingError
        return plain.arranged(axes)

    def laid(self, axes: Sequence[Axis]) -> Tensor:
        """Give the graph's tensor with these axes."""
        source = self.arranged(axes)
        return source.realised() if isinstance(source, Stored) else source

    def for_each_sample(self, axes: Sequence[Axis]) -> Tensor:
        """Give the graph's tensor with these axes, batched if PyTorch's has a batch."""
        tensor = self.laid(axes)
        return tensor.broadcast_to(tensor.shape, bool(self.batch))

    def as_parameter(self, axes: Sequence[Axis]) -> Tensor:
        source = self.arranged(axes)
        return source.realised(as_parameter=True) if isinstance(source, Stored) else source

    def as_weights(self, axes: Sequence[Axis]) -> Tensor:
        self.builder.penalise(weights := self.as_parameter(axes))
        return weights

    def holding(
        self, source: Tensor | Stored, axes: Iterable[Axis], shape: Sequence[int] | None = None
    ) -> "Value":
        """Give a value with the same batch that lies in another source, along these axes."""
        shape = self.shape if shape is None else tuple(shape)
        return Value(source, shape, list(chain(*axes)), self.batch)

    def permuted(self, order: Sequence[int]) -> "Value":
        places = {dim % self.rank: place for place, dim in enumerate(order)}
        parts = [part._replace(dim=places[part.dim]) for part in self.parts]
        batch = self.batch and self.batch._replace(dim=places[self.batch.dim])
        return Value(self.source, tuple(self.shape[dim] for dim in order), parts, batch)

    def swapped(self, first: int = -2, second: int = -1) -> "Value":
        order = list(range(self.rank))
        order[first], order[second] = order[second], order[first]
        return self.permuted(order)

    def reshaped(self, shape: Sequence[int]) -> "Value":
        if (shape := tuple(shape)) == self.shape:
            return self
        old, new = _strides(self.shape), _strides(shape)
        edges = [Part(0, stride, 1) for stride in new]

        def renamed(parts: Iterable[Part]) -> list[Part] | None:
            cut = _cut(merged(Part(0, it.step * old[it.dim], it.size) for it in parts), edges)
            dims = [next(d for d, each in enumerate(new) if each <= it.step) for it in cut or ()]
            pairs = list(zip(dims, cut or ()))
            if cut is None or any(it.step % new[dim] for dim, it in pairs):
                return None
            return [Part(dim, it.step // new[dim], it.size) for dim, it in pairs]

        batch = renamed([self.batch] if self.batch else [])
        value = self if renamed(self.parts) is not None else self._in_order()
        if batch is None or (parts := renamed(value.parts)) is None:
            raise MixingError
        return Value(value.source, shape, parts, batch[0] if batch else None)

    def with_dim(self, dim: int, *sizes: int) -> "Value":
        """Put dims of these sizes in the place of one."""
        dim %= self.rank
        return self.reshaped((*self.shape[:dim], *sizes, *self.shape[dim + 1 :]))

    def unsqueezed(self, dim: int) -> "Value":
        dim %= self.rank + 1
        return self.reshaped((*self.shape[:dim], 1, *self.shape[dim:]))

    def ranked(self, rank: int) -> "Value":
        return self.reshaped((1,) * (rank - self.rank) + self.shape)

    def _in_order(self) -> "Value":
        own = merged(self.parts)
        parts = sorted(own, key=lambda part: (part.dim, -part.step))
        source = self.source.reshape(*(part.size for part in own))
        return replace(self, source=source.transpose(*map(own.index, parts)), parts=merged(parts))


def whole(dim: int, size: int, batch: Part | None = None) -> Axis:
    """Give all of a dim except the batch, in PyTorch's order."""
    parts = [Part(dim, 1, size)]
    if batch and batch.dim == dim:
        span = batch.step * batch.size
        parts = [Part(dim, span, size // span), Part(dim, 1, batch.step)]
    return [part for part in parts if part.size > 1]


def length(axis: Axis) -> int:
    return math.prod(part.size for part in axis)


def moved(axis: Axis, dim: int) -> Axis:
    """Give the same parts of another dim."""
    return [part._replace(dim=dim) for part in axis]


def merged(parts: Iterable[Part]) -> list[Part]:
    """Join neighbours that follow on in the same dim."""
    joined: list[Part] = []
    for part in parts:
        if joined and joined[-1][:2] == (part.dim, part.step * part.size):
            part = part._replace(size=part.size * joined.pop().size)
        joined.append(part)
    return joined


def shared_batch(values: Sequence[Value]) -> Part | None:
    """Give where the samples lie in some values of one rank, which must agree on it."""
    batch = next((each.batch for each in values if each.batch), None)
    if batch and any(it.batch != batch and (it.batch or it.shape[batch.dim] > 1) for it in values):
        raise MixingError
    return batch


def shared_axes(
    values: Sequence[Value], shape: Shape, batch: Part | None, apart: Collection[int] = ()
) -> list[Axis]:
    """Choose axes for values that are broadcast to a shape: as the largest of them lies.

    No axis has both a dim that is to be `apart`, and one that is not.
    """
    leader = max(values, key=lambda it: (length(list(it.parts)), it.source.batched))

    def kind(part: Part) -> list[bool]:
        return [part.dim in apart, *(each.shape[part.dim] > 1 for each in values)]

    axes: list[Axis] = []
    for axis in leader.axes():
        axes += [list(run) for _, run in groupby(axis, kind)] or [[]]
    for dim, size in enumerate(shape):
        if leader.shape[dim] == 1 and (new := whole(dim, size, batch)):
            axes = with_axis(axes, new)
    return axes


def with_axis(axes: Iterable[Axis], new: Axis) -> list[Axis]:
    """Add an axis before the first one of a later dim."""
    axes = [axis for axis in axes if axis]
    place = next((at for at, axis in enumerate(axes) if axis[0].dim > new[0].dim), len(axes))
    return [*axes[:place], new, *axes[place:]]


def mapped(function: Callable[..., Any], *operands: Any) -> Value:
    """Apply a function of `brisknet.math` to values and plain numbers, as one node."""
    rank = max(each.rank for each in operands if isinstance(each, Value))
    values = [each.ranked(rank) for each in operands if isinstance(each, Value)]
    shape, batch = np.broadcast_shapes(*(each.shape for each in values)), shared_batch(values)
    axes = shared_axes(values, shape, batch)

    def of_values(*given: Any) -> Any:
        waiting = iter(given)
        return function(
            *(next(waiting) if isinstance(it, Value) else number(it) for it in operands)
        )

    tensor = elementwise(of_values, *(each.laid(_trimmed(axes, each)) for each in values))
    return Value(tensor, shape, list(chain(*axes)), batch)


def number(given: Any) -> float | None:
    """Give a number as the kernels will see it."""
    return None if given is None else float(finite(given))


def _trimmed(axes: list[Axis], value: Value) -> list[Axis]:
    """Leave out the first axes if a value is broadcast along them, unless its source has them."""
    least = 1 if isinstance(value.source, Stored) else len(value.source.shape)
    while len(axes) > least and all(value.shape[part.dim] == 1 for part in axes[0]):
        axes = axes[1:]
    return axes


def _strides(shape: Shape) -> list[int]:
    return [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]


def _cut(parts: Iterable[Part], others: Sequence[Part]) -> list[Part] | None:
    """Cut parts wherever one of the others starts, or give None if that is uneven."""
    pieces = []
    for dim, step, size in parts:
        inside = {it.step for it in others if it.dim == dim and step < it.step < step * size}
        for above, below in pairwise([step * size, *sorted(inside, reverse=True), step]):
            if above % below:
                return None
            pieces.append(Part(dim, below, above // below))
    return pieces
