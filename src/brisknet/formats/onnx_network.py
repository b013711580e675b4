"""A network's graph in ONNX's operators, one primitive after another.

Every tensor has an axis for the samples, whose length is 1 if its node is not batched. ONNX
convolves with the channels first, and scans with the steps first. So each tensor keeps its axes in
whatever order they came, and is transposed only where a reader needs another.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.expressions import SYMBOLIC, Expression, Traced
from brisknet.formats.onnx_graph import OnnxGraph
from brisknet.formats.onnx_layers import (
    as_filters,
    convolved,
    convolved_in_domain,
    embedded,
    is_flat,
    pooled,
)
from brisknet.formats.portable import Symbol
from brisknet.model import graph as g
from brisknet.model.formulas import ACTIVATIONS
from brisknet.model.frozen import Frozen, at_a_step, data_of, is_cycle, row_of
from brisknet.model.graph import Node
from brisknet.model.integers import Rounded
from brisknet.model.network import Net
from brisknet.model.stages import Convolution, Pooling
from brisknet.model.views import Shape, padded

_Order: TypeAlias = tuple[int, ...]
"""Which of a node's axes each of a tensor's is. The samples are 0, so the node's count from 1."""
Arrange: TypeAlias = Callable[[NDArray[Any]], NDArray[Any]]
_STEPS_FIRST = (1, 0, 2)


def _gelu(graph: OnnxGraph, x: str) -> str:
    return graph.formula(Symbol(x) * (SYMBOLIC.erf(Symbol(x) / math.sqrt(2)) + 1) * 0.5)


_QUICKER: dict[Expression, Callable[[OnnxGraph, str], str]] = {
    ACTIVATIONS["logistic"]: lambda graph, x: graph.node("Sigmoid", x),
    ACTIVATIONS["silu"]: lambda graph, x: graph.node("Mul", x, graph.node("Sigmoid", x)),
    ACTIVATIONS["leaky_relu"]: lambda graph, x: graph.node("LeakyRelu", x, alpha=0.01),
    ACTIVATIONS["elu"]: lambda graph, x: graph.node("Elu", x),
    ACTIVATIONS["gelu"]: _gelu,
}
"""The forms in which runtimes know these hidden activations.

`Sigmoid` loses the digits of values near zero, so outputs and other formulas spell it out.
"""


def outputs_of(graph: OnnxGraph, network: Net, inputs: str, rounded: Rounded | None = None) -> str:
    """Add a network whose samples lie along the first axis of `inputs`, and give its outputs.

    If it has been `rounded` to int8, that takes its place.
    """
    frozen = rounded.frozen if rounded else Frozen.of(network)
    translator = _Translator(graph, frozen, inputs, rounded)
    for group in frozen.in_order():
        if is_cycle(group):
            translator.add_cycle(group)
        else:
            translator.add(*group)
    activation = ACTIVATIONS[network.topology.output_activation]
    logits = Symbol(translator.tensor(frozen.logits))
    return graph.formula(Traced(activation.of(logits.expression)))


class _Value(NamedTuple):
    """The tensor that holds a node's values."""

    tensor: str
    order: _Order


def _plain(rank: int) -> _Order:
    return tuple(range(rank + 1))


def _channels_first(rank: int) -> _Order:
    return 0, rank, *range(1, rank)


class _Translator:
    """Adds the operators of nodes, and remembers where their values are."""

    def __init__(
        self, graph: OnnxGraph, frozen: Frozen, inputs: str, rounded: Rounded | None
    ) -> None:
        self.nodes, self._rounded = dict(frozen.nodes), rounded
        self._graph, self._constants, self._inputs = graph, frozen.constants, inputs
        self._values: dict[str, _Value] = {}

    def add(self, node: Node) -> None:
        if not isinstance(node.primitive, g.Parameter):
            tensor, order = self._translated(node)
            value = _Value(self._on_its_grid(tensor, node.name), order)
            self.nodes[node.name], self._values[node.name] = node, value

    def tensor(self, name: str, order: _Order | None = None, shape: Shape | None = None) -> str:
        """Give a node's values in some order of the axes, after any reshaping."""
        own = self.nodes[name].shape
        shape = shape or own
        order = order or _plain(len(shape))
        if name in self._constants:
            values = self._constants[name].reshape(1, *shape).transpose(order)
            return self._graph.constant(values, np.float32)
        tensor = self._arranged(self._reshaped(self._values[name], own, shape), shape, order)
        return tensor if tensor == self._values[name].tensor else self._on_its_grid(tensor, name)

    def add_cycle(self, cycle: list[Node]) -> None:
        """Add a `Scan`, whose body is the cycle's nodes without their axis of steps."""
        graph, steps, names = self._graph, cycle[0].shape[0], {node.name for node in cycle}
        delays = [node for node in cycle if isinstance(node.primitive, g.Delay)]
        outside = {name: 0 for node in cycle for name in data_of(node) if name not in names}
        varying = [name for name in outside if self.nodes[name].shape[:-1] == (steps,)]
        read = {
            name for node in self.nodes.values() if node.name not in names for name in node.inputs
        }
        results = [node.name for node in cycle if node.name in read]
        fixed = {
            name: self.tensor(name, shape=self.nodes[name].shape[-1:])
            for name in outside
            if name not in varying
        }

        def step(states: list[str], elements: list[str]) -> tuple[list[str], list[str]]:
            given = fixed | dict(zip(varying, elements))
            for name, tensor in (given | {it.name: at for it, at in zip(delays, states)}).items():
                row = at_a_step(self.nodes[name])
                self.nodes[row.name], self._values[row.name] = row, _Value(tensor, (0, 1))
            for node in (each for each in cycle if each not in delays):
                self.add(at_a_step(node))
            wanted = [node.inputs[0] for node in delays], results
            after, made = ([self.tensor(row_of(name)) for name in each] for each in wanted)
            return after, made

        zero = graph.constant(0, np.float32)
        starts = [self._expanded(zero, node.shape[1:], (0, 1), batched=True) for node in delays]
        sequences = [self.tensor(name, _STEPS_FIRST) for name in varying]
        sequences = sequences or [self._expanded(zero, (steps, 1), _STEPS_FIRST, batched=False)]
        backwards = delays[0].primitive == g.Delay(backwards=True)
        for name, tensor in zip(results, graph.scan(step, starts, sequences, backwards)):
            self._values[name] = _Value(tensor, _STEPS_FIRST)

    def _on_its_grid(self, tensor: str, name: str) -> str:
        grid = self._rounded and self._rounded.grids.get(name)
        return self._graph.requantised(tensor, *grid) if grid else tensor

    def _parameters(self, node: Node, arranged: Arrange, axis: int) -> list[str]:
        """Store a product's weights, `arranged` with their outputs along an axis, and any bias."""
        graph = self._graph
        if not self._rounded:
            weights, *bias = (self._constants[name] for name in node.inputs[1:])
            weights = weights.T if node.primitive == g.MatMul(transposed=True) else weights
            return [graph.constant(each, np.float32) for each in (arranged(weights), *bias)]
        own, unit = self._rounded.weights_of(node), self._rounded.grids[node.inputs[0]].scale
        return [
            graph.dequantised(arranged(own.codes), own.scales, axis),
            graph.dequantised(own.bias, own.scales * unit, 0),
        ]

    def _translated(self, node: Node) -> _Value:
        graph, rank = self._graph, len(node.shape)
        match node.primitive:
            case g.Input():
                return _Value(graph.reshaped(self._inputs, *node.shape), _plain(rank))
            case g.Map(formula):
                return self._map(node, formula)
            case g.Reduce(takes):
                order, source = self._order(node.inputs[0]), self.nodes[node.inputs[0]].shape
                kept = padded(node.shape, len(source))
                axes = [order.index(at + 1) for at, size in enumerate(kept) if size < source[at]]
                tensor = self.tensor(node.inputs[0], order)
                tensor = graph.reduced(takes, tensor, axes) if axes else tensor
                return self._reshaped(_Value(tensor, order), kept, node.shape)
            case g.MatMul():
                return self._product(node)
            case g.BatchMatMul():
                factors = (self._aligned(name, _plain(rank)) for name in node.inputs)
                return _Value(graph.node("MatMul", *factors), _plain(rank))
            case g.Convolve(layer) | g.Pool(layer):
                return self._slide(node, layer)
            case g.Embed(parts):
                width = self.nodes[node.inputs[0]].shape[-1]
                rows = graph.reshaped(self.tensor(node.inputs[0]), width)
                units = [embedded(graph, each, self._constants, rows, width) for each in parts]
                return _Value(graph.reshaped(graph.side_by_side(units), *node.shape), _plain(rank))
            case g.Concat(axis):
                order = self._shared_order(node)
                pieces = [self._piece(name, order, node.batched) for name in node.inputs]
                return _Value(graph.side_by_side(pieces, order.index(axis + 1)), order)
            case g.Slice(axis, start):
                order = self._order(node.inputs[0])
                run = start, start + node.shape[axis], order.index(axis + 1)
                bounds = (graph.constant([each], np.int64) for each in run)
                return _Value(
                    graph.node("Slice", self.tensor(node.inputs[0], order), *bounds), order
                )
            case g.Transpose(axes):
                order, moved = self._order(node.inputs[0]), (0, *(each + 1 for each in axes))
                return _Value(self.tensor(node.inputs[0], order), tuple(map(moved.index, order)))
        assert isinstance(node.primitive, g.Reshape), node
        order = self._order(node.inputs[0])
        value = _Value(self.tensor(node.inputs[0], order), order)
        return self._reshaped(value, self.nodes[node.inputs[0]].shape, node.shape)

    def _map(self, node: Node, formula: Expression) -> _Value:
        order, numbers = self._shared_order(node), formula.leaves("variable")
        given = {number: self._aligned(node.inputs[number], order) for number in numbers}
        if formula in _QUICKER:
            tensor = _QUICKER[formula](self._graph, given[0])
        else:
            symbols = (Symbol(given.get(at, "")).expression for at in range(len(node.inputs)))
            tensor = self._graph.formula(Traced(formula.of(*symbols)))
        used = [self.nodes[node.inputs[number]] for number in numbers]
        shape = np.broadcast_shapes(*(padded(each.shape, len(node.shape)) for each in used))
        lacks_samples = node.batched and not any(each.batched for each in used)
        if lacks_samples or shape != node.shape:
            tensor = self._expanded(tensor, node.shape, order, lacks_samples)
        return _Value(tensor, order)

    def _product(self, node: Node) -> _Value:
        """Multiply by weights. Between convolutions that is one more, and needs no transposes."""
        graph, source, rank = self._graph, node.inputs[0], len(node.shape)
        order = self._order(source)
        if rank in (2, 3) and order == _channels_first(rank):
            filters = self._parameters(node, lambda it: it.T[..., *[None] * (rank - 1)], 0)
            return _Value(graph.node("Conv", self.tensor(source, order), *filters), order)
        order = order if rank > 1 and order[-1] == rank else _plain(rank)
        weights, *bias = self._parameters(node, np.asarray, 1)
        if rank == 1:
            return _Value(graph.node("Gemm", self.tensor(source, order), weights, *bias), order)
        product = graph.node("MatMul", self.tensor(source, order), weights)
        return _Value(graph.node("Add", product, *bias) if bias else product, order)

    def _slide(self, node: Node, layer: Convolution | Pooling) -> _Value:
        axes = 1 if len(node.shape) < 3 and is_flat(layer) else 2
        order = _channels_first(axes + 1)
        images = self.tensor(node.inputs[0], order, layer.source.shape[2 - axes :])
        if isinstance(layer, Pooling):
            result = pooled(self._graph, layer, images, axes)
        else:
            result = self._convolved(node, layer, images, axes)
        return self._reshaped(_Value(result, order), layer.result.shape[2 - axes :], node.shape)

    def _convolved(self, node: Node, layer: Convolution, images: str, axes: int) -> str:
        if layer.domain:
            given = (self._constants[name] for name in node.inputs[1:])
            return convolved_in_domain(self._graph, layer, images, *given)
        parameters = self._parameters(node, partial(as_filters, layer, axes), 0)
        return convolved(self._graph, layer, images, axes, parameters)

    def _piece(self, name: str, order: _Order, batched: bool) -> str:
        """Give a node's values for a concatenation, which does not broadcast."""
        node, tensor = self.nodes[name], self.tensor(name, order)
        return (
            tensor if node.batched == batched else self._expanded(tensor, node.shape, order, True)
        )

    def _order(self, name: str) -> _Order:
        value = self._values.get(name)
        return value.order if value else _plain(len(self.nodes[name].shape))

    def _shared_order(self, node: Node) -> _Order:
        """Choose the order of the largest input that has all of a node's axes."""
        inputs = [self.nodes[name] for name in node.inputs]
        whole = [each for each in inputs if len(each.shape) == len(node.shape)]
        largest = max(whole, key=lambda each: (each.batched, each.size), default=None)
        return self._order(largest.name) if largest else _plain(len(node.shape))

    def _aligned(self, name: str, order: _Order) -> str:
        """Give a node's values with as many axes as the order has, so that they broadcast."""
        return self.tensor(name, order, padded(self.nodes[name].shape, len(order) - 1))

    def _expanded(self, tensor: str, shape: Shape, order: _Order, batched: bool) -> str:
        graph, lengths = self._graph, [(1, *shape)[axis] for axis in order]
        wanted = [graph.constant([each], np.int64) for each in lengths]
        if batched:
            wanted[order.index(0)] = graph.node("Shape", self._inputs, end=1)
        return graph.node("Expand", tensor, graph.side_by_side(wanted, axis=0))

    def _reshaped(self, value: _Value, old: Shape, new: Shape) -> _Value:
        """Reshape values. If only axes of length 1 come and go, the others keep their order."""
        if old == new:
            return value
        before, after = (_long_axes(_plain(len(each)), each) for each in (old, new))
        order, tensor = _plain(len(new)), value.tensor
        if [old[axis - 1] for axis in before[1:]] == [new[axis - 1] for axis in after[1:]]:
            moved = (after[before.index(axis)] for axis in _long_axes(value.order, old))
            order = tuple(next(moved) if axis in after else axis for axis in order)
        else:
            tensor = self._arranged(value, old, _plain(len(old)))
        return _Value(self._recut(tensor, new, order), order)

    def _arranged(self, value: _Value, shape: Shape, order: _Order) -> str:
        if value.order == order:
            return value.tensor
        if _long_axes(value.order, shape) == _long_axes(order, shape):
            return self._recut(value.tensor, shape, order)
        return self._graph.node(
            "Transpose", value.tensor, perm=tuple(map(value.order.index, order))
        )

    def _recut(self, tensor: str, shape: Shape, order: _Order) -> str:
        lengths = [(-1, *shape)[axis] for axis in order]
        return self._graph.node("Reshape", tensor, self._graph.constant(lengths, np.int64))


def _long_axes(order: _Order, shape: Shape) -> list[int]:
    """List the axes whose places matter: the samples, and those longer than 1."""
    return [axis for axis in order if not axis or shape[axis - 1] > 1]
