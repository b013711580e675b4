"""Building a graph: tensors whose operators and methods add its nodes.

Shapes and axes are those of one sample. The functions of `brisknet.math` take these tensors too.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from brisknet.errors import BrisknetError
from brisknet.expressions import (
    IDENTITY,
    REDUCTIONS,
    SYMBOLIC,
    Expression,
    Symbolic,
    Traced,
    applied,
    as_number,
    constant,
    scalar,
    traced,
    variable,
)
from brisknet.model import graph as g
from brisknet.model.graph import Graph, Node
from brisknet.model.graph_checks import check_graph, check_node
from brisknet.model.stages import InputNormalisation
from brisknet.model.views import Shape

INPUT = "input"
BATCH_SIZE, STEP = Traced(scalar("size")), Traced(scalar("step"))
"""For formulas: the samples in the whole batch, and the number of batches before it."""


class GraphBuilder:
    """Collects the nodes of a graph. Unless it is `trusting`, it checks each as it is added."""

    def __init__(self, nodes: Iterable[Node] = (), trusting: bool = False) -> None:
        self.nodes = {node.name: node for node in nodes}
        self.dropout: dict[str, float] = {}
        self.running: dict[str, str] = {}
        self.labels: dict[str, str] = {}
        self._trusting, self._count = trusting, len(self.nodes)

    def __getitem__(self, name: str) -> "Tensor":
        return Tensor(self, self.nodes[name])

    def input(self, shape: Shape) -> "Tensor":
        """Add the network's input, which must come first."""
        return self.add(g.Input(), (), (math.prod(shape),), True, INPUT).reshape(*shape)

    def pixels(self, stage: InputNormalisation) -> "Tensor":
        """Add an input of images, which may be bytes, with a mean and a scale for each channel."""
        names = tuple(map(stage.parameter, stage.shapes()))
        self.nodes[stage.name] = Node(stage.name, g.Input(stage), names, stage.source.shape, True)
        for name, shape in zip(names, stage.shapes().values()):
            self.parameter(name, shape, learnt=False)
        return self[stage.name]

    def parameter(
        self, name: str, shape: Shape, learnt: bool = True, penalised: bool = False
    ) -> "Tensor":
        """Add a parameter. Asking for the same name again shares it."""
        if name not in self.nodes:
            return self.add(g.Parameter(learnt, penalised), (), shape, False, name)
        if self.nodes[name].shape != shape:
            raise BrisknetError(f"{name} is shared, but as {self.nodes[name].shape} and as {shape}")
        return self[name]

    def full(self, shape: Shape, value: float, batched: bool = False) -> "Tensor":
        return self.add(g.Map(constant(value)), (), shape, batched)

    def add(
        self,
        primitive: Any,
        inputs: Sequence["Tensor"],
        shape: Shape,
        batched: bool | None = None,
        name: str | None = None,
    ) -> "Tensor":
        """Add a node. It is batched if any input is, unless that is given."""
        batched = any(each.batched for each in inputs) if batched is None else batched
        names = tuple(each.name for each in inputs)
        node = Node(name or self.fresh_name(), primitive, names, tuple(map(int, shape)), batched)
        if not self._trusting:
            check_node(node, [each.node for each in inputs])
        self.nodes[node.name] = node
        return Tensor(self, node)

    def fresh_name(self) -> str:
        while (name := f"#{self._count}") in self.nodes:
            self._count += 1
        self._count += 1
        return name

    def previous(self, shape: Shape, backwards: bool = False) -> "Tensor":
        """Start a recurrence: give its state at the step before, which `close` then defines."""
        name = self.fresh_name()
        self.nodes[name] = Node(name, g.Delay(backwards), (), shape, True)
        return self[name]

    def close(self, previous: "Tensor", state: "Tensor") -> None:
        self.nodes[previous.name] = replace(previous.node, inputs=(state.name,))

    def finish(self, logits: "Tensor", output_activation: str = "identity") -> Graph:
        """Give the graph of all that the logits need, which are flattened to a row."""
        if not logits.batched:
            raise BrisknetError("the network's output does not depend on its input")
        name = logits.flatten().name
        roots = [next(iter(self.nodes)), name, *self.running.values(), *self.running]
        roots += [
            each.name for each in self.nodes.values() if isinstance(each.primitive, g.Parameter)
        ]
        nodes = _with_general_products(g.needed_for(self.nodes, roots))
        graph = Graph(
            tuple(nodes.values()),
            name,
            output_activation,
            tuple(each for each in self.dropout.items() if each[0] in nodes),
            tuple(self.running.items()),
            tuple(each for each in self.labels.items() if each[1] in nodes),
        )
        if not self._trusting:
            check_graph(graph)
        return graph


class Tensor(Symbolic):
    """A node of a graph that is being built."""

    def __init__(self, builder: GraphBuilder, node: Node) -> None:
        self.builder, self.node = builder, node
        self.name, self.shape, self.batched = node.name, node.shape, node.batched

    @property
    def is_parameter(self) -> bool:
        return isinstance(self.node.primitive, g.Parameter)

    def apply(self, name: str, operands: Sequence[Any]) -> "Tensor":
        if name in REDUCTIONS:
            return self.sum(-1) if name == "row_sum" else self.max(-1)
        tensors = [each for each in operands if isinstance(each, Tensor)]
        numbers = iter(range(len(tensors)))
        terms = [
            variable(next(numbers)) if isinstance(each, Tensor) else traced(lambda it=each: it, 0)
            for each in operands
        ]
        return elementwise(as_number(applied(name, *terms)), *tensors)

    def reshape(self, *shape: int) -> "Tensor":
        """Give the same values in a new shape, of which one length may be -1."""
        known = abs(math.prod(shape)) or 1
        shape = tuple(self.node.size // known if each == -1 else each for each in shape)
        return self if shape == self.shape else self._made(g.Reshape(), shape)

    def flatten(self) -> "Tensor":
        return self.reshape(-1)

    def transpose(self, *order: int) -> "Tensor":
        """Put the axes in this order, or else swap the last two."""
        last = len(self.shape) - 1
        order = order or (*range(last - 1), last, last - 1)
        if list(order) == sorted(order):
            return self
        return self._made(g.Transpose(order), tuple(self.shape[axis] for axis in order))

    def slice(self, axis: int, start: int, stop: int) -> "Tensor":
        axis %= len(self.shape)
        shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        return self if shape == self.shape else self._made(g.Slice(axis, start), shape)

    def split(self, parts: int, axis: int = -1) -> list["Tensor"]:
        length = self.shape[axis] // parts
        return [self.slice(axis, part * length, (part + 1) * length) for part in range(parts)]

    def broadcast_to(self, shape: Shape, batched: bool | None = None) -> "Tensor":
        batched = self.batched if batched is None else batched
        if (shape, batched) == (self.shape, self.batched):
            return self
        return self.builder.add(g.Map(IDENTITY), [self], shape, batched)

    def sum(self, *axes: int) -> "Tensor":
        """Add up along some axes, which stay with a length of 1."""
        return self._reduced("sum", axes)

    def max(self, *axes: int) -> "Tensor":
        """Take the maximum along some axes. Equal maxima share the gradient."""
        return self._reduced("max", axes)

    def mean(self, *axes: int) -> "Tensor":
        total = self.sum(*axes)
        mean: Tensor = total * (total.node.size / self.node.size)
        return mean

    def batch_mean(self) -> "Tensor":
        """Average each channel, which is the last axis, over the whole batch."""
        part = self.builder.add(g.Reduce(), [self], self.shape[-1:], batched=False)
        total, positions = self.builder.add(g.AllReduce(), [part], part.shape), self.node.positions
        return elementwise(lambda it: it / (BATCH_SIZE * positions), total)

    def labelled(self, label: str) -> "Tensor":
        """Note that these are the values of the layer that users know by this name."""
        self.builder.labels[label] = self.name
        return self

    def __matmul__(self, other: "Tensor") -> "Tensor":
        """Multiply matrices, or stacks of them. On the left, a row will do."""
        if len(self.shape) == 1:
            product = self.reshape(1, -1) @ other
            return product.reshape(*product.shape[:-2], product.shape[-1])
        stack = _broadcast([self.shape[:-2], other.shape[:-2]])
        shape = (*stack, self.shape[-2], other.shape[-1])
        return self.builder.add(g.BatchMatMul(), [self, other], shape)

    def _reduced(self, takes: Literal["sum", "max"], axes: Sequence[int]) -> "Tensor":
        result, rank = self, len(self.shape)
        chosen = {axis % rank for axis in axes}
        for some in (chosen & {rank - 1}, chosen - {rank - 1}):
            shape = tuple(1 if axis in some else size for axis, size in enumerate(result.shape))
            result = result if shape == result.shape else result._made(g.Reduce(takes), shape)
        return result

    def _made(self, primitive: g.Primitive, shape: Shape) -> "Tensor":
        return self.builder.add(primitive, [self], shape)


def elementwise(formula: Expression | Callable[..., Any], *inputs: Tensor) -> Tensor:
    """Apply a function of `brisknet.math` to some tensors, as one node if it can be."""
    formula = formula if isinstance(formula, Expression) else traced(formula, len(inputs))
    if formula is IDENTITY and len(inputs) == 1:
        return inputs[0]
    if formula.looks_along_rows:
        result: Tensor = formula(SYMBOLIC, *inputs)
        return result
    return inputs[0].builder.add(g.Map(formula), inputs, _broadcast([x.shape for x in inputs]))


def concat(parts: Sequence[Tensor], axis: int = -1) -> Tensor:
    first, axis = parts[0], axis % len(parts[0].shape)
    length = sum(each.shape[axis] for each in parts if len(each.shape) > axis)
    shape = (*first.shape[:axis], length, *first.shape[axis + 1 :])
    return first.builder.add(g.Concat(axis), parts, shape) if len(parts) > 1 else first


def switch(in_training: Tensor, in_prediction: Tensor) -> Tensor:
    return in_training.builder.add(g.Switch(), [in_training, in_prediction], in_training.shape)


def linear(
    x: Tensor, weights: Tensor, bias: Tensor | None = None, transposed: bool = False
) -> Tensor:
    """Multiply the last axis by weights of (inputs, units), or of (units, inputs) if transposed."""
    units = weights.shape[0 if transposed else -1]
    if not (weights.is_parameter and x.batched and len(weights.shape) == 2):
        product = x @ (weights.transpose() if transposed else weights)
    elif bias is not None and bias.is_parameter and bias.shape == (units,) and not transposed:
        return x.builder.add(g.MatMul(), [x, weights, bias], (*x.shape[:-1], units))
    else:
        product = x.builder.add(g.MatMul(transposed), [x, weights], (*x.shape[:-1], units))
    return product if bias is None else elementwise(lambda a, b: a + b, product, bias)


def _broadcast(shapes: list[Shape]) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise BrisknetError(f"the shapes {' and '.join(map(str, shapes))} do not match") from None


def _with_general_products(nodes: dict[str, Node]) -> dict[str, Node]:
    """Turn a `MatMul` into a `BatchMatMul` if its weights are also read in some other way.

    The first needs them laid out for itself.
    """
    readers, builder = g.readers_of(nodes.values()), GraphBuilder(nodes.values(), trusting=True)
    for node in nodes.values():
        if isinstance(node.primitive, g.MatMul) and not all(
            isinstance(each.primitive, g.MatMul) for each in readers[node.inputs[1]]
        ):
            x, weights, *bias = (builder[each] for each in node.inputs)
            product = x @ (weights.transpose() if node.primitive.transposed else weights)
            product = product + bias[0] if bias else product
            node = replace(builder.nodes.pop(product.name), name=node.name)
        builder.nodes.pop(node.name)
        builder.nodes[node.name] = node
    return builder.nodes
