"""Reverse-mode differentiation: one pass that adds to a graph the nodes of its gradients.

The gradient at an unbatched node is *partial*: each thread has the part from its own samples. The
pass is linear, so those parts go on as they are to the parameters, where updates add them up. Only
on the way back to the samples is an `AllReduce` needed, and the forward pass had one there too.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

from brisknet.expressions import IDENTITY, ZERO, applied, gradient, scalar, sum_of, variable
from brisknet.model import graph as g
from brisknet.model.embedding import Part
from brisknet.model.graph import Node
from brisknet.model.stages import Convolution, Pooling
from brisknet.model.step import gradient_of
from brisknet.model.tensors import GraphBuilder, Tensor, concat, elementwise


@dataclass(frozen=True)
class OuterProduct:
    """Adds to a parameter's gradient the product of (values, grad), or the sum of (grad,)."""

    parameter: str


@dataclass(frozen=True)
class ConvolveBack:
    """The gradient at the images, from (images, weights, grad). It may also find the weights'."""

    layer: Convolution
    learns: bool


@dataclass(frozen=True)
class PoolBack:
    """The gradient at the images, from (images, pooled, grad)."""

    layer: Pooling


@dataclass(frozen=True)
class EmbedBack:
    """Adds to the gradients of some parts' parameters, from (rows, grad)."""

    parts: tuple[Part, ...]


class Backpropagation:
    """Extends a builder's nodes with the backward pass from a gradient at the logits."""

    def __init__(self, builder: GraphBuilder, logits: str, grad: Tensor) -> None:
        self.roots: list[str] = []
        """The nodes that leave something in a parameter's gradient."""
        self.deposits: dict[str, str] = {}
        """Those of them that are plain sums, each with its parameter."""
        self._builder = builder
        forward = {name: node for name, node in builder.nodes.items() if name != grad.name}
        self._varying = _varying(forward)
        self._parts: dict[str, list[Tensor]] = defaultdict(list, {logits: [grad]})
        self._pieces: dict[str, list[tuple[g.Slice, Tensor]]] = defaultdict(list)
        """Gradients that reach only a slice of a node."""
        delays = [node for node in forward.values() if isinstance(node.primitive, g.Delay)]
        for node in (each for each in delays if each.name in self._varying):
            self._close_cycle(node)
        for node in reversed(forward.values()):
            if node.name in self._varying and not isinstance(node.primitive, g.Parameter):
                self._go_through(node)

    def _close_cycle(self, delay: Node) -> None:
        """Promise a delay's source the gradient that the delay will have, a step the other way."""
        assert isinstance(delay.primitive, g.Delay)
        later = self._builder.previous(delay.shape, not delay.primitive.backwards)
        self._builder.nodes[later.name] = replace(later.node, inputs=(gradient_of(delay.name),))
        self._parts[delay.inputs[0]].append(later)

    def _go_through(self, node: Node) -> None:
        builder, parts = self._builder, [*self._parts[node.name], *self._padded(node)]
        if isinstance(node.primitive, g.Delay):
            formula = sum_of([ZERO, *map(variable, range(len(parts)))])
            builder.add(g.Map(formula), parts, node.shape, True, gradient_of(node.name))
        elif parts:
            inputs = [builder[each] for each in node.inputs]
            for source, part in self._derivatives(builder[node.name], inputs, reduce(add, parts)):
                self._give(source, part)

    def _derivatives(
        self, result: Tensor, inputs: list[Tensor], grad: Tensor
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each input that varies with its part of the gradient, before any broadcast."""
        builder, varies = self._builder, [each.name in self._varying for each in inputs]
        x, primitive = inputs[0], result.node.primitive
        match primitive:
            case g.Map():
                for number in (number for number, does in enumerate(varies) if does):
                    if (part := _through_map(primitive, number, inputs, result, grad)) is not None:
                        yield inputs[number], part
            case g.Reduce("sum"):
                yield x, grad.broadcast_to(x.shape, x.batched)
            case g.Reduce():
                axes = [axis for axis in range(-len(result.shape), 0) if result.shape[axis] == 1]
                axes += range(len(x.shape) - len(result.shape))
                share = grad / (x >= result).sum(*axes)
                yield x, elementwise(lambda x, top, share: (x >= top) * share, x, result, share)
            case g.AllReduce():
                yield x, builder.add(primitive, [grad], x.shape)
            case g.MatMul(transposed):
                if varies[0]:
                    yield x, builder.add(g.MatMul(not transposed), [grad, inputs[1]], x.shape)
                factors = [[grad, x] if transposed else [x, grad], [grad]]
                for parameter, does, given in zip(inputs[1:], varies[1:], factors):
                    if does:
                        self._root(OuterProduct(parameter.name), given, parameter)
            case g.BatchMatMul():
                for number, pair in enumerate(
                    ((grad, inputs[1].transpose()), (x.transpose(), grad))
                ):
                    if varies[number]:
                        yield inputs[number], _summed_product(*pair, inputs[number])
            case g.Convolve(layer):
                if varies[0] or varies[1]:
                    back = builder.add(ConvolveBack(layer, varies[1]), [*inputs[:2], grad], x.shape)
                    self.roots += [back.name] * varies[1]
                    yield from [(x, back)] * varies[0]
                yield from [(bias, grad) for bias, does in zip(inputs[2:], varies[2:]) if does]
            case g.Pool(layer):
                yield x, builder.add(PoolBack(layer), [x, result, grad], x.shape)
            case g.Embed(parts):
                self._root(EmbedBack(parts), [x, grad], x)
            case g.Concat(axis):
                start = 0
                for each, does in zip(inputs, varies):
                    start += each.shape[axis]
                    if does:
                        yield each, grad.slice(axis, start - each.shape[axis], start)
            case g.Slice() if x.is_parameter:
                yield x, _joined([(primitive, grad)], x.node)
            case g.Slice():
                self._pieces[x.name].append((primitive, grad))
            case g.Reshape():
                yield x, grad.reshape(*x.shape)
            case g.Transpose(order):
                yield x, grad.transpose(*sorted(range(len(order)), key=order.__getitem__))

    def _give(self, source: Tensor, part: Tensor) -> None:
        """Add a part to a node's gradient, summed over whatever the node was broadcast along."""
        if source.shape[-1] == 1:
            part = part.sum(-1)
        if source.is_parameter or (part.node.size, part.batched) != (
            source.node.size,
            source.batched,
        ):
            part = self._builder.add(g.Reduce(), [part], source.shape, source.batched)
        if source.is_parameter:
            self.roots.append(part.name)
            self.deposits[part.name] = source.name
        else:
            self._parts[source.name].append(part.reshape(*source.shape))

    def _root(self, primitive: object, inputs: list[Tensor], like: Tensor) -> None:
        self.roots.append(self._builder.add(primitive, inputs, like.shape).name)

    def _padded(self, node: Node) -> Iterator[Tensor]:
        """Join the gradients of a node's slices, as many at a time as do not overlap."""
        pieces = sorted(self._pieces[node.name], key=lambda each: (each[0].axis, each[0].start))
        while pieces:
            axis, stop, taken, rest = pieces[0][0].axis, 0, [], []
            for place, piece in pieces:
                if place.axis == axis and place.start >= stop:
                    taken.append((place, piece))
                    stop = place.start + piece.shape[axis]
                else:
                    rest.append((place, piece))
            yield _joined(taken, node)
            pieces = rest


def _varying(nodes: Mapping[str, Node]) -> set[str]:
    """Find the nodes that change with a parameter that is learnt."""
    passes_to: dict[str, list[str]] = defaultdict(list)
    for node in nodes.values():
        for number, name in enumerate(node.inputs):
            if number or not isinstance(node.primitive, g.Embed):  # a row's number has no gradient
                passes_to[name].append(node.name)
    learnt = (name for name, node in nodes.items() if getattr(node.primitive, "learnt", False))
    return g.reached(learnt, passes_to)


def _through_map(
    forward: g.Map, number: int, inputs: list[Tensor], result: Tensor, grad: Tensor
) -> Tensor | None:
    """Differentiate a formula, by its result where that will do, so that less has to be kept.

    Dropout is a factor, so it applies to the gradient as it did to the values.
    """
    output, given = variable(len(inputs)), [*inputs, result, grad]
    formula = gradient(forward.formula, number, variable(len(inputs) + 1))
    if formula is ZERO:
        return None
    if forward.formula.operands:
        undropped = applied("multiply", output, scalar("keep")) if forward.dropout else output
        formula = formula.replacing({forward.formula: undropped})
    used = sorted(formula.leaves("variable"))
    formula = formula.replacing({variable(old): variable(new) for new, old in enumerate(used)})
    if formula is IDENTITY and not forward.dropout:
        return grad
    primitive = g.Map(formula, forward.dropout)
    return grad.builder.add(primitive, [given[each] for each in used], result.shape, result.batched)


def _summed_product(left: Tensor, right: Tensor, like: Tensor) -> Tensor:
    """Multiply stacks of matrices, and add up the products that belong to one matrix of `like`."""
    return like.builder.add(g.BatchMatMul(), [left, right], like.shape, like.batched)


def _joined(pieces: list[tuple[g.Slice, Tensor]], whole: Node) -> Tensor:
    """Put the gradients of some slices in their places, with zeros between."""
    axis, builder, stop = pieces[0][0].axis, pieces[0][1].builder, 0
    parts: list[Tensor] = []
    for start, piece in [*((place.start, it) for place, it in pieces), (whole.shape[axis], None)]:
        if start > stop:
            gap = (*whole.shape[:axis], start - stop, *whole.shape[axis + 1 :])
            parts.append(builder.full(gap, 0, whole.batched))
        if piece is not None:
            parts.append(piece)
            stop = start + piece.shape[axis]
    return concat(parts, axis)
