"""A network as a typed graph of primitives, which every kind of model is turned into.

Each node has a shape. A *batched* node has such values for every sample. The others, such as
parameters and a batch's statistics, have them once. Images are (height, width, channels), and
sequences (steps, channels).

A node comes after its inputs, except that a `Delay` may read a later one. That closes a cycle,
which is run step by step along the first axis.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from brisknet.expressions import Expression
from brisknet.model.embedding import Part
from brisknet.model.randomness import DropoutSpec
from brisknet.model.stages import Convolution, InputNormalisation, Pooling
from brisknet.model.views import Shape


@dataclass(frozen=True)
class Input:
    """A sample's features, as one row.

    With `pixels` it is an image, which is normalised by the node's two parameters as it is read.
    """

    pixels: InputNormalisation | None = None


@dataclass(frozen=True)
class Parameter:
    """An array that the network keeps, under the node's name."""

    learnt: bool = True
    penalised: bool = False
    """The L2 penalty and weight decay apply to it."""
    pruned: bool = False
    """Values that are zero stay so."""


@dataclass(frozen=True)
class Map:
    """A formula of its inputs, element by element. They are broadcast to the node's shape."""

    formula: Expression
    dropout: DropoutSpec | None = None


@dataclass(frozen=True)
class Reduce:
    """The sum or the maximum along each axis that the node's shape has as 1.

    That is the last axis alone, or any of the others. A sum that is not batched also runs over
    the samples, but only over those of one thread, until an `AllReduce` completes it.
    """

    takes: Literal["sum", "max"] = "sum"


@dataclass(frozen=True)
class AllReduce:
    """The total of a sum over all the threads and processes that share the batch."""


@dataclass(frozen=True)
class MatMul:
    """The product of (values, weights) along the last axis, plus any bias as a third input."""

    transposed: bool = False


@dataclass(frozen=True)
class BatchMatMul:
    """The products of two stacks of matrices, whose leading axes are broadcast."""


@dataclass(frozen=True)
class Convolve:
    """The convolution of (images, weights), plus any bias as a third input."""

    layer: Convolution


@dataclass(frozen=True)
class Pool:
    """The maximum or the mean of each window of an image."""

    layer: Pooling


@dataclass(frozen=True)
class Embed:
    """The units that some parts gather or make from each row, given (rows, their parameters)."""

    parts: tuple[Part, ...]


@dataclass(frozen=True)
class Concat:
    """Its inputs, end to end along an axis."""

    axis: int


@dataclass(frozen=True)
class Slice:
    """A run of its input along an axis, as long as the node's shape says."""

    axis: int
    start: int


@dataclass(frozen=True)
class Reshape:
    """Its input's values, in the same order and the node's shape."""


@dataclass(frozen=True)
class Transpose:
    """Its input with the axes in this order."""

    order: tuple[int, ...]


@dataclass(frozen=True)
class Delay:
    """Its input at the step before, or at the step after if it runs `backwards`; at first zero."""

    backwards: bool = False


@dataclass(frozen=True)
class Switch:
    """Its first input in training, and its second in prediction."""


Primitive: TypeAlias = (
    Input
    | Parameter
    | Map
    | Reduce
    | AllReduce
    | MatMul
    | BatchMatMul
    | Convolve
    | Pool
    | Embed
    | Concat
    | Slice
    | Reshape
    | Transpose
    | Delay
    | Switch
)


@dataclass(frozen=True)
class Node:
    """One tensor, and the primitive that makes it of others."""

    name: str
    primitive: Primitive
    inputs: tuple[str, ...]
    shape: Shape
    batched: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def positions(self) -> int:
        """The rows that each sample has: its steps or pixels."""
        return math.prod(self.shape[:-1])


class ProductUse(NamedTuple):
    """How a matrix of weights is used, as far as that decides how threads divide it."""

    biases: tuple[str, ...]
    is_plain: bool
    """It is used once, on one row of each sample."""
    follows: str | None
    """The weights of the product whose activations it alone reads."""


@dataclass(frozen=True)
class Graph:
    """A network's structure: its nodes, and which of them gives each sample's row of logits."""

    nodes: tuple[Node, ...]
    logits: str
    output_activation: str = "identity"
    dropout: tuple[tuple[str, float], ...] = ()
    """The nodes whose values training drops out, and at what rates."""
    running: tuple[tuple[str, str], ...] = ()
    """The parameters that each training step overwrites, and with which nodes."""
    labels: tuple[tuple[str, str], ...] = ()
    """The names that users know layers by, and the nodes that give their values."""

    @property
    def graph(self) -> "Graph":
        return self

    @cached_property
    def named(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @property
    def input(self) -> Node:
        return self.nodes[0]

    @property
    def inputs(self) -> int:
        return self.input.size

    @property
    def outputs(self) -> int:
        return self.named[self.logits].size

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return {
            node.name: node.primitive
            for node in self.nodes
            if isinstance(node.primitive, Parameter)
        }

    @property
    def takes_pixels(self) -> bool:
        """Whether its features may be bytes."""
        return self.input.primitive != Input()

    @property
    def takes_sparse(self) -> bool:
        """Whether one product is all that reads the input, so that its rows may be compressed."""
        readers = self.readers[self.input.name]
        return len(readers) == 1 and readers[0].primitive == MatMul() and not self.takes_pixels

    @property
    def couples_samples(self) -> bool:
        """Whether training needs a whole batch at once, as batch normalisation does."""
        return any(isinstance(node.primitive, AllReduce) for node in self.nodes)

    @property
    def is_recurrent(self) -> bool:
        return any(isinstance(node.primitive, Delay) for node in self.nodes)

    @cached_property
    def readers(self) -> Mapping[str, list[Node]]:
        return readers_of(self.nodes)

    @cached_property
    def products(self) -> dict[str, ProductUse]:
        """The weights of every `MatMul`, in the order of their first use."""
        uses: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            if isinstance(node.primitive, MatMul):
                uses[node.inputs[1]].append(node)
        return {weights: self._use(nodes) for weights, nodes in uses.items()}

    @cached_property
    def filters(self) -> dict[str, Convolution]:
        """The convolutions by their weights, except for depthwise ones, which are no products."""
        return {
            node.inputs[1]: node.primitive.layer
            for node in self.nodes
            if isinstance(node.primitive, Convolve) and not node.primitive.layer.depthwise
        }

    def shapes(self) -> dict[str, Shape]:
        return {name: self.named[name].shape for name in self.parameters}

    def learnt(self) -> list[str]:
        """Name the parameters that training updates."""
        return [name for name, each in self.parameters.items() if each.learnt]

    def connections(self) -> int:
        return sum(map(math.prod, self.shapes().values()))

    def image_floats(self) -> int:
        """Count the values that one sample makes in tensors with more than one row."""
        stored = (Input, Map, MatMul, BatchMatMul, Convolve, Pool, Embed, Concat)
        return sum(
            node.size
            for node in self.nodes
            if node.batched and node.positions > 1 and isinstance(node.primitive, stored)
        )

    def multiply_adds(self) -> int:
        """Count the multiply-adds of one sample's forward pass, and one for each other value."""
        return sum(self.work(node) for node in self.nodes if node.batched)

    def unpruned(self) -> "Graph":
        return self

    def work(self, node: Node) -> int:
        """Count the multiply-adds that make a node, or else its values."""
        match node.primitive:
            case MatMul() | BatchMatMul():
                return node.size * self.named[node.inputs[0]].shape[-1]
            case Convolve(layer):
                return layer.multiply_adds()
        return node.size

    def _use(self, nodes: list[Node]) -> ProductUse:
        first, biases = nodes[0], tuple({name: 0 for node in nodes for name in node.inputs[2:]})
        is_plain = first.positions == 1 and first.primitive == MatMul()
        is_plain &= all(len(self.readers[name]) == 1 for name in first.inputs[1:])
        source = self.named[first.inputs[0]]
        while len(self.readers[source.name]) == 1 and source.inputs:
            if isinstance(source.primitive, MatMul):
                return ProductUse(biases, is_plain, source.inputs[1])
            if not isinstance(source.primitive, Map) or len(source.inputs) > 1:
                break
            source = self.named[source.inputs[0]]
        return ProductUse(biases, is_plain, None)


def readers_of(nodes: Iterable[Node]) -> Mapping[str, list[Node]]:
    """List for each node those that read it."""
    readers: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        for name in node.inputs:
            readers[name].append(node)
    return readers


def needed_for(nodes: Mapping[str, Node], roots: Iterable[str]) -> dict[str, Node]:
    """Keep only the nodes that the roots depend on, in their order."""
    needed = reached(roots, {name: node.inputs for name, node in nodes.items()})
    return {name: node for name, node in nodes.items() if name in needed}


def reached(starts: Iterable[str], edges: Mapping[str, Iterable[str]]) -> set[str]:
    """Give the starts, and every name that the edges lead to from them."""
    waiting = list(starts)
    found = set(waiting)
    while waiting:
        new = set(edges.get(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found


def cycles_of(nodes: Mapping[str, Node]) -> list[list[Node]]:
    """List the nodes of each cycle, in their order. A `Delay` that closes none is one alone."""
    delays = [name for name, node in nodes.items() if isinstance(node.primitive, Delay)]
    if not delays:
        return []
    up = {name: node.inputs for name, node in nodes.items()}
    down = {name: [each.name for each in own] for name, own in readers_of(nodes.values()).items()}
    cycles = dict.fromkeys(
        frozenset(reached([each], up) & reached([each], down)) for each in delays
    )
    return [[node for name, node in nodes.items() if name in cycle] for cycle in cycles]


def switched(graph: Graph, training: bool) -> dict[str, Node]:
    """Give the nodes as training or prediction sees them: with each `Switch` decided."""
    chosen: dict[str, str] = {}
    for node in graph.nodes:
        if isinstance(node.primitive, Switch) and node.name != graph.logits:
            source = node.inputs[not training]
            chosen[node.name] = chosen.get(source, source)
    nodes = {}
    for node in (each for each in graph.nodes if each.name not in chosen):
        if isinstance(node.primitive, Switch):
            node = replace(node, primitive=Reshape(), inputs=(node.inputs[not training],))
        if not chosen.keys().isdisjoint(node.inputs):
            node = replace(node, inputs=tuple(chosen.get(each, each) for each in node.inputs))
        nodes[node.name] = node
    return nodes
