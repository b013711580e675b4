"""A network in int8: the grids that its values are rounded to, and its steps in integers.

A value is (code - zero) * scale, with one grid for each tensor. Weights have a scale for each
output channel and no zero, and are summed in int32. A sum gets to the next grid by a multiplication
and a shift. The logits stay int32. The *entry* is the input, or an embedding, which stays float.

`Rounded.logits` states in NumPy, bit for bit, what an exported C header computes.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.errors import BrisknetError
from brisknet.expressions import IDENTITY, NUMPY
from brisknet.model import graph as g
from brisknet.model.formulas import ACTIVATIONS
from brisknet.model.frozen import MOVES, Frozen, is_affine, rearranged
from brisknet.model.graph import Node
from brisknet.model.stages import Convolution, Pooling
from brisknet.model.views import padded

Integers: TypeAlias = NDArray[np.int64]

LOWEST, HIGHEST = -128, 127
_LARGEST_SUM = 2**30
_RELU = g.Map(ACTIVATIONS["relu"])


class Grid(NamedTuple):
    """The 256 values that a tensor's codes stand for. Zero is one of them."""

    scale: float
    zero: int

    @classmethod
    def over(cls, low: float, high: float) -> "Grid":
        low, high = min(low, 0), max(high, 0)
        scale = float(np.float32(max((high - low) / (HIGHEST - LOWEST), 1e-30)))
        return cls(scale, LOWEST - round(low / scale))

    @np.errstate(over="ignore")
    def codes(self, values: NDArray[Any]) -> Integers:
        """Round values to the nearest code, in float32 as C does."""
        places = values.astype(np.float32) * np.float32(1 / self.scale)
        places += np.float32(self.zero - LOWEST + 0.5)
        return places.clip(0, HIGHEST - LOWEST).astype(np.int64) + LOWEST

    def values(self, codes: Any) -> Any:
        return (codes - self.zero) * self.scale


class Weights(NamedTuple):
    """A product's weights and bias as integers. The last axis is the output channel."""

    codes: NDArray[np.int8]
    bias: NDArray[np.int32]
    scales: NDArray[np.float64]

    @classmethod
    def of(cls, weights: NDArray[Any], bias: NDArray[Any], unit: float) -> "Weights":
        """Round them, for inputs of the scale `unit`, so that no sum can overflow."""
        sizes = np.abs(weights, dtype=float).reshape(-1, len(bias))
        most = np.abs(bias) / unit + (HIGHEST - LOWEST) * sizes.sum(axis=0)
        scales = np.maximum(sizes.max(axis=0) / HIGHEST, most / _LARGEST_SUM).clip(1e-30)
        codes = np.rint(weights / scales).astype(np.int8)
        return cls(codes, np.rint(bias / (scales * unit)).astype(np.int32), scales)


class Rescaling(NamedTuple):
    """What takes the sum of some integers, each times a real factor, to a grid's codes."""

    multipliers: Integers
    """An array for each term, which is broadcast to the result. They fit in int32."""
    shift: int
    zero: int

    @classmethod
    def of(cls, factors: Sequence[Any], grid: Grid) -> "Rescaling":
        rows = np.array(np.broadcast_arrays(*map(np.atleast_1d, factors)), float) / grid.scale
        shift = int(np.clip(30 - math.frexp(np.abs(rows).max())[1], 1, 61))
        return cls(np.rint(rows * 2.0**shift).clip(-(2**30), 2**30).astype(int), shift, grid.zero)

    def __call__(self, terms: Sequence[Any]) -> Integers:
        total = sum(term * row for term, row in zip(terms, self.multipliers, strict=True))
        return np.asarray(((total + (1 << self.shift - 1)) >> self.shift) + self.zero)


class Step(NamedTuple):
    """One node in integers. With no `rescaling` or `table`, it only moves or pools codes."""

    node: Node
    """Its inputs are only those that hold codes."""
    zeros: tuple[int, ...] = ()
    rescaling: Rescaling | None = None
    """Of a product's sums, of a `Reduce`'s, or of a formula's inputs and then the number 1."""
    weights: Weights | None = None
    table: Integers | None = None
    """The code that a formula makes of each code, from the lowest, or a constant's own codes."""


@dataclass(frozen=True)
class Layout:
    """Which of a network's tensors get a grid. It refuses a network that has no form in int8."""

    frozen: Frozen

    @cached_property
    def entry(self) -> Node:
        nodes = self.frozen.nodes.values()
        return [each for each in nodes if isinstance(each.primitive, g.Input | g.Embed)][-1]

    @cached_property
    def nodes(self) -> list[Node]:
        """Those after the entry, but for parameters."""
        known = self.frozen.up_to(self.entry.name).nodes.keys() | self.frozen.constants.keys()
        nodes = [node for name, node in self.frozen.nodes.items() if name not in known]
        coded = {self.entry.name, *(each.name for each in nodes)}
        for node in nodes:
            inputs = self.varying(node)
            if not (inputs and coded.issuperset(inputs) and self._has_a_form(node)):
                raise BrisknetError(
                    f"int8 has no form for {_what_it_is(node)}, which makes this network's values "
                    f"of the shape {node.shape}. Do without that, or export the model in float."
                )
        return nodes

    @cached_property
    def merged(self) -> dict[str, Node]:
        """The ReLU that alone reads each of some sums. Their grid's lowest code does its work."""
        readers = g.readers_of(self.nodes)
        only = {each.name: readers[each.name] for each in self.nodes if self.is_sum(each)}
        return {
            name: own[0]
            for name, own in only.items()
            if [each.primitive for each in own] == [_RELU] and own[0].name != self.frozen.logits
        }

    @cached_property
    def wide(self) -> set[str]:
        """The logits and what they are a view of, if that is a sum, and so can stay int32."""
        chain = [self.frozen.nodes[self.frozen.logits]]
        while isinstance(chain[-1].primitive, g.Reshape):
            chain.append(self.frozen.nodes[chain[-1].inputs[0]])
        return {each.name for each in chain} if self.is_sum(chain[-1]) else set()

    @cached_property
    def products(self) -> list[Node]:
        return [each for each in self.nodes if isinstance(each.primitive, g.MatMul | g.Convolve)]

    def measured(self) -> list[Node]:
        """List the nodes whose grids follow from their own values."""
        skipped = self.wide | self.merged.keys()
        own = (each for each in self.nodes if not keeps_its_grid(each))
        return [self.entry, *(each for each in own if each.name not in skipped)]

    def varying(self, node: Node) -> tuple[str, ...]:
        return tuple(name for name in node.inputs if name not in self.frozen.constants)

    def is_sum(self, node: Node) -> bool:
        """Tell whether a node adds up its inputs, each times some constants."""
        if not isinstance(node.primitive, g.Map):
            is_product = isinstance(node.primitive, g.MatMul | g.Convolve)
            return is_product or node.primitive == g.Reduce("sum")
        constants = self.frozen.constants
        places = [place for place, name in enumerate(node.inputs) if name not in constants]
        return is_affine(node.primitive.formula, places)

    @np.errstate(all="ignore")
    def formula(self, node: Node, given: dict[str, Any]) -> Any:
        """Compute a formula for the values of its varying inputs."""
        assert isinstance(node.primitive, g.Map)
        constants = self.frozen.constants
        inputs = (given[name] if name in given else constants[name] for name in node.inputs)
        return node.primitive.formula(NUMPY, *(np.asarray(each, float) for each in inputs))

    def _has_a_form(self, node: Node) -> bool:
        inputs, constants = self.varying(node), self.frozen.constants
        match node.primitive:
            case g.Map():
                is_single = all(constants[it].size == 1 for it in node.inputs if it in constants)
                is_whole = self.frozen.nodes[inputs[0]].shape == node.shape
                return self.is_sum(node) or (len({*inputs}) == 1 and is_single and is_whole)
            case g.Concat():
                return True
        return self.is_sum(node) or keeps_its_grid(node)


def _what_it_is(node: Node) -> str:
    match node.primitive:
        case g.Delay():
            return "a recurrence"
        case g.Map() if len({*node.inputs}) > 1:
            return "a formula of several tensors (as in a gate, layer normalisation or PReLU)"
        case g.BatchMatMul():
            return "a product of two computed tensors (as in attention)"
    return f"the operation {type(node.primitive).__name__} in this place"


def keeps_its_grid(node: Node) -> bool:
    return isinstance(node.primitive, MOVES | g.Pool) or node.primitive == g.Reduce("max")


@dataclass(frozen=True)
class Rounded:
    """A network with a grid for each tensor from its entry on."""

    frozen: Frozen
    grids: dict[str, Grid]
    """The sums that are merged with a ReLU, and those that stay wide, have none."""
    unit: float
    """What one stands for among the logits."""

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.frozen)

    @property
    def entry(self) -> Node:
        return self.layout.entry

    @property
    def is_embedded(self) -> bool:
        return isinstance(self.entry.primitive, g.Embed)

    def weights_of(self, node: Node) -> Weights:
        weights, *bias = (self.frozen.constants[name] for name in node.inputs[1:])
        weights = weights.T if node.primitive == g.MatMul(transposed=True) else weights
        own = bias[0] if bias else np.zeros(weights.shape[-1])
        return Weights.of(weights, own, self.grids[node.inputs[0]].scale)

    @cached_property
    def steps(self) -> list[Step]:
        """The steps in their order. The last makes the logits, and only it makes int32."""
        layout, logits = self.layout, self.frozen.nodes[self.frozen.logits]
        done = {each.name for each in layout.merged.values()}
        done |= {name for name in layout.wide if keeps_its_grid(self.frozen.nodes[name])}
        steps = [it for node in layout.nodes if node.name not in done for it in self._steps(node)]
        return steps if layout.wide else [*steps, self._regridded(logits, Grid(self.unit, 0), "")]

    def logits(self, entering: NDArray[Any]) -> Integers:
        """Compute the logits as integers, from each sample's values at the entry."""
        shape = len(entering), *self.entry.shape
        codes = {self.entry.name: self.grids[self.entry.name].codes(entering).reshape(shape)}
        for step in self.steps:
            if not step.node.inputs:
                codes[step.node.name] = np.broadcast_to(
                    np.asarray(step.table), (len(entering), *step.node.shape)
                )
                continue
            made = _computed(step, [codes[name] for name in step.node.inputs])
            made = made.reshape(len(entering), *step.node.shape)
            codes[step.node.name] = made.clip(LOWEST, HIGHEST)
        return made.reshape(len(entering), -1).clip(-(2**31), 2**31 - 1)

    def _steps(self, node: Node) -> Iterator[Step]:
        layout = self.layout
        names = tuple(dict.fromkeys(layout.varying(node)))
        given, name = [self.grids[each] for each in names], layout.merged.get(node.name, node).name
        grid = self.grids.get(name, Grid(self.unit, 0))
        step = Step(replace(node, name=name, inputs=names), tuple(each.zero for each in given))
        if isinstance(node.primitive, g.Concat):
            pieces = {it: self._regridded(self.frozen.nodes[it], grid, name) for it in node.inputs}
            yield from pieces.values()
            yield Step(replace(node, inputs=tuple(pieces[it].node.name for it in node.inputs)))
        elif keeps_its_grid(node):
            yield step
        elif isinstance(node.primitive, g.Reduce):
            yield step._replace(rescaling=Rescaling.of([given[0].scale], grid))
        elif not isinstance(node.primitive, g.Map):
            weights = self.weights_of(node)
            rescaling = Rescaling.of([weights.scales * given[0].scale], grid)
            yield step._replace(rescaling=rescaling, weights=weights)
        elif layout.is_sum(node):
            offset = layout.formula(node, zeros := dict.fromkeys(names, 0))
            slopes = (layout.formula(node, zeros | {each: 1}) - offset for each in names)
            factors = [slope * own.scale for slope, own in zip(slopes, given)]
            yield step._replace(rescaling=Rescaling.of([*factors, offset], grid))
        else:
            every = given[0].values(np.arange(LOWEST, HIGHEST + 1))
            values = np.nan_to_num(layout.formula(node, {names[0]: every})).ravel()
            yield step._replace(table=grid.codes(values))

    def _regridded(self, source: Node, grid: Grid, reader: str) -> Step:
        if (values := self.frozen.constants.get(source.name)) is not None:
            return Step(
                replace(source, name=f"{source.name} for {reader}"), table=grid.codes(values)
            )
        own = self.grids[source.name]
        node = Node(
            f"{source.name} for {reader}", g.Map(IDENTITY), (source.name,), source.shape, True
        )
        return Step(node, (own.zero,), Rescaling.of([own.scale, 0], grid))


def _computed(step: Step, codes: list[Integers]) -> Integers:
    """Run a step on some samples. Its results have yet to be clipped."""
    node, first = step.node, codes[0]
    if step.table is not None:
        return step.table[first - LOWEST]
    if step.rescaling:
        return step.rescaling(_terms(step, [each - zero for each, zero in zip(codes, step.zeros)]))
    match node.primitive:
        case g.Pool(layer) if layer.takes == "max":
            return np.asarray(reduce(np.maximum, _taps(layer, first - LOWEST)) + LOWEST)
        case g.Pool(layer):
            totals, counts = (sum(_taps(layer, it)) for it in (first - LOWEST, np.ones_like(first)))
            return np.asarray((totals + counts // 2) // counts + LOWEST)
        case g.Reduce():
            return np.asarray(first.max(_reduced_axes(node, first)))
    return rearranged(node, codes)


def _terms(step: Step, values: list[Integers]) -> list[Any]:
    """Give what a step rescales. Products are taken in float64, which holds them exactly."""
    node, first = step.node, values[0]
    if isinstance(node.primitive, g.Reduce):
        return [first.sum(_reduced_axes(node, first))]
    if not step.weights:
        aligned = (it.reshape(-1, *padded(it.shape[1:], len(node.shape))) for it in values)
        return [*aligned, np.ones(node.shape, np.int64)]
    weights, reals = step.weights.codes.astype(float), first.astype(float)
    if isinstance(node.primitive, g.Convolve):
        layer = node.primitive.layer
        by_tap = zip(_taps(layer, reals), weights.reshape(-1, *weights.shape[2:]))
        sums = sum(x * own if layer.depthwise else np.tensordot(x, own, 1) for x, own in by_tap)
    else:
        sums = np.tensordot(reals, weights, 1)
    return [np.asarray(sums, np.int64) + step.weights.bias]


def _reduced_axes(node: Node, source: Integers) -> tuple[int, ...]:
    kept = padded(node.shape, source.ndim)
    return tuple(axis for axis in range(1, source.ndim) if kept[axis] == 1)


def _taps(layer: Convolution | Pooling, values: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Give what each tap of a window sees at every place. Beyond the edges that is zero."""
    window, images = layer.window, values.reshape(-1, *layer.source.shape)
    images = np.pad(images, ((0, 0), *zip(window.before, window.after), (0, 0)))
    height, width, _ = layer.result.shape
    for tap in product(*map(range, window.size)):
        down, across = (
            slice(a * b, None, c) for a, b, c in zip(tap, window.dilation, window.stride)
        )
        yield images[:, down, across][:, :height, :width]
