"""From a list of `brisknet.layers` to a graph: one short function for each kind of layer.

A function takes the layer, its input and its `Own`, of which it asks for its parameters. Any
activation is applied afterwards. The gradients, kernels and exports follow from the graph.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, singledispatch
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from brisknet import layers
from brisknet.allowed import listed
from brisknet.errors import BrisknetError
from brisknet.model import blocks
from brisknet.model.graph import Graph
from brisknet.model.graph_checks import extent_of
from brisknet.model.network import Arrays, formula_in, window_of
from brisknet.model.stages import Window
from brisknet.model.tensors import GraphBuilder, Tensor, concat, linear
from brisknet.model.views import Shape

Draw: TypeAlias = Callable[[np.random.Generator, Shape], Any]
"""Gives a parameter's first values, or one for all of them."""

OUTPUT = "output"
_KEEP_THEIR_SIZE = ("identity", "logistic", "tanh")
"""The activations that need no more gain. The others silence about half of their units."""
_MASKED = -1e9
_KINDS = {1: "rows", 2: "sequences of (steps, channels)", 3: "images of (height, width, channels)"}


class Assembled(NamedTuple):
    """A graph, and how the first values of each of its parameters are drawn."""

    graph: Graph
    draws: dict[str, Draw]

    def first_weights(self, seed: int) -> Arrays:
        random, shapes = np.random.default_rng(seed), self.graph.shapes()
        return {
            name: np.full(shapes[name], draw(random, shapes[name]), np.float32)
            for name, draw in self.draws.items()
        }


@lru_cache(maxsize=16)
def assembled(
    hidden: tuple[layers.Layer, ...], inputs: Shape, outputs: int, targets: Shape, activation: str
) -> Assembled:
    """Build the graph of some layers and an output layer, for samples of the shape `inputs`.

    If the shape `targets` has the last layer's steps or pixels, each has its own outputs. Otherwise
    the output layer sees all of the last layer's values.
    """
    x = (builder := GraphBuilder()).input(inputs)
    own = Own(_Whole(builder, x), OUTPUT)
    x = own.through(hidden, x)
    if len(x.shape) == 1 or x.shape[:-1] not in (targets, targets[:-1]):
        x = x.flatten()
    logits = own.linear(x, outputs // x.node.positions).labelled(OUTPUT)
    return Assembled(builder.finish(logits, activation), own.whole.draws)


@dataclass
class _Whole:
    """What all the layers of one network share while it is built."""

    builder: GraphBuilder
    input: Tensor
    draws: dict[str, Draw] = field(default_factory=dict)
    labels: Counter[str] = field(default_factory=Counter)
    shared: dict[str, layers.Shared] = field(default_factory=dict)


class _MisfitError(BrisknetError):
    """A layer does not fit its input. The layers around it add nothing to the message."""


@dataclass(frozen=True)
class Own:
    """One layer's place in the network, which names and makes its parameters."""

    whole: _Whole
    name: str
    is_frozen: bool = False
    sharing: str | None = None
    """The name of the `Shared` that it is in, among whose layers it is numbered."""
    counts: Counter[str] = field(default_factory=Counter)

    def through(self, some: layers.Layers, x: Tensor) -> Tensor:
        """Apply layers in turn, and label the values of each, as in "dense2"."""
        for layer in listed(some):
            kind = type(layer).__name__.lower().removesuffix("1d").removesuffix("2d")
            label = _numbered(kind, self.whole.labels)
            name = ".".join(filter(None, [self.sharing, _numbered(kind, self.counts)]))
            try:
                y = _built(layer, x, replace(self, name=name))
                y = blocks.activated(y, formula_in(layer)) if "activation" in vars(layer) else y
            except _MisfitError:
                raise
            except BrisknetError as error:
                raise _MisfitError(
                    f"The layer {label}, {layer!r:.100}, does not fit samples of the shape "
                    f"{x.shape}: {error}."
                ) from None
            x = y.labelled(label)
        return x

    def parameter(
        self, role: str, shape: Shape, draw: Draw, learnt: bool = True, penalised: bool = False
    ) -> Tensor:
        name, learnt = f"{self.name}.{role}", learnt and not self.is_frozen
        parameter = self.whole.builder.parameter(name, shape, learnt, penalised)
        if getattr(parameter.node.primitive, "learnt", None) != learnt:
            raise BrisknetError(f"{name} is shared, and frozen at only some of its uses")
        self.whole.draws[name] = draw
        return parameter

    def filled(self, role: str, width: int, value: float, learnt: bool = True) -> Tensor:
        """Make a row whose values all start the same."""
        return self.parameter(role, (width,), lambda random, shape: value, learnt)

    def weights(self, role: str, shape: Shape, gain: float = 1) -> Tensor:
        """Make weights that multiply a signal's variance by `gain`. The last axis is the units."""
        bound = math.sqrt(3 * gain / math.prod(shape[:-1]))
        return self.parameter(
            role, shape, lambda random, shape: random.uniform(-bound, bound, shape), penalised=True
        )

    def linear(self, x: Tensor, units: int, prefix: str = "", gain: float = 1) -> Tensor:
        weights = self.weights(f"{prefix}weights", (x.shape[-1], units), gain)
        return linear(x, weights, self.filled(f"{prefix}bias", units, 0))

    def with_axes(self, x: Tensor, axes: int) -> Tensor:
        """Require a sequence or an image. The network's input may lack its single channel."""
        if x.name == self.whole.input.name and len(x.shape) == axes - 1:
            return x.reshape(*x.shape, 1)
        if len(x.shape) != axes:
            raise BrisknetError(f"it takes {_KINDS[axes]}")
        return x


def _numbered(kind: str, counts: Counter[str]) -> str:
    counts[kind] += 1
    return f"{kind}{counts[kind]}"


def _gain(layer: Any) -> float:
    return 1 if layer.activation in _KEEP_THEIR_SIZE else 2


def _normal(spread: float) -> Draw:
    return lambda random, shape: random.normal(0, spread, shape)


def _windowed(layer: Any, x: Tensor, own: Own) -> tuple[Tensor, Window]:
    """Give a convolution's or a pooling's input and window. A sequence is one pixel high."""
    size, stride, padding = layer.size, layer.stride, layer.padding
    dilation = getattr(layer, "dilation", 1)
    if isinstance(layer, layers.Conv1D | layers.MaxPool1D | layers.AvgPool1D):
        x, size, stride, dilation = own.with_axes(x, 2), (1, size), (1, stride), (1, dilation)
        padding = padding if isinstance(padding, str) else (0, padding)
    else:
        x = own.with_axes(x, 3)
    return x, window_of(size, stride, padding, extent_of(x.shape), dilation)


@singledispatch
def _built(layer: layers.Layer, x: Tensor, own: Own) -> Tensor:
    raise BrisknetError("it is none of brisknet.layers")


@_built.register
def _dense(layer: layers.Dense, x: Tensor, own: Own) -> Tensor:
    return own.linear(x, layer.units, gain=_gain(layer))


@_built.register
def _convolution(layer: layers.Conv1D | layers.Conv2D, x: Tensor, own: Own) -> Tensor:
    x, window = _windowed(layer, x, own)
    shape = blocks.filter_shape(window, x.shape[-1], layer.filters, layer.groups)
    apart = layer.filters // shape[-1]
    roles = [f"weights{group}" for group in range(apart)] if apart > 1 else ["weights"]
    weights = [own.weights(role, shape, _gain(layer)) for role in roles]
    return blocks.grouped_convolution(x, weights, own.filled("bias", layer.filters, 0), window)


@_built.register
def _pooling(
    layer: layers.MaxPool1D | layers.MaxPool2D | layers.AvgPool1D | layers.AvgPool2D,
    x: Tensor,
    own: Own,
) -> Tensor:
    x, window = _windowed(layer, x, own)
    if any(pad >= size for pad, size in zip(window.after, window.size)):
        raise BrisknetError("its padding must be less than its size")
    takes_max = isinstance(layer, layers.MaxPool1D | layers.MaxPool2D)
    return blocks.pooling(x, window, "max" if takes_max else "mean")


@_built.register
def _global_pooling(
    layer: layers.GlobalAvgPool | layers.GlobalMaxPool, x: Tensor, own: Own
) -> Tensor:
    takes: Literal["max", "mean"] = "max" if isinstance(layer, layers.GlobalMaxPool) else "mean"
    return blocks.global_pooling(own.with_axes(x, 3 if len(x.shape) > 2 else 2), takes)


@_built.register
def _upsample(layer: layers.Upsample, x: Tensor, own: Own) -> Tensor:
    x = own.with_axes(x, 3 if len(x.shape) > 2 else 2)
    *lengths, channels = x.shape
    apart = x.reshape(*(each for length in lengths for each in (length, 1)), channels)
    wide = (*(each for length in lengths for each in (length, layer.factor)), channels)
    return apart.broadcast_to(wide).reshape(*(each * layer.factor for each in lengths), channels)


@_built.register
def _flatten(layer: layers.Flatten, x: Tensor, own: Own) -> Tensor:
    return x.flatten()


@_built.register
def _reshape(layer: layers.Reshape, x: Tensor, own: Own) -> Tensor:
    return x.reshape(*layer.shape)


@_built.register
def _activation(layer: layers.Activation, x: Tensor, own: Own) -> Tensor:
    return x


@_built.register
def _dropout(layer: layers.Dropout, x: Tensor, own: Own) -> Tensor:
    return blocks.dropout(x, float(layer.rate))


@_built.register
def _batch_norm(layer: layers.BatchNorm, x: Tensor, own: Own) -> Tensor:
    width, epsilon = x.shape[-1], float(layer.epsilon)
    learnt = own.filled("scale", width, 1), own.filled("shift", width, 0)
    running = own.filled("mean", width, 0, False), own.filled("variance", width, 1, False)
    if own.is_frozen:
        return blocks.normalised(x, *running, *learnt, epsilon)
    return blocks.batch_norm(x, learnt, running, float(layer.momentum), epsilon)


@_built.register
def _layer_norm(layer: layers.LayerNorm, x: Tensor, own: Own) -> Any:
    scale, shift = own.filled("scale", x.shape[-1], 1), own.filled("shift", x.shape[-1], 0)
    return blocks.layer_norm(x, layer.epsilon) * scale + shift


@_built.register
def _rms_norm(layer: layers.RMSNorm, x: Tensor, own: Own) -> Any:
    return blocks.rms_norm(x, layer.epsilon) * own.filled("scale", x.shape[-1], 1)


@_built.register
def _embedding(layer: layers.Embedding, x: Tensor, own: Own) -> Tensor:
    table = own.parameter("table", (layer.tokens, layer.units), _normal(1), penalised=True)
    return blocks.embedding(x, table)


@_built.register
def _positions(layer: layers.Positions, x: Tensor, own: Own) -> Any:
    return x + own.parameter("rows", x.shape, _normal(0.02))


@_built.register
def _recurrent(layer: layers.GRU | layers.LSTM, x: Tensor, own: Own) -> Tensor:
    cell, gates = (blocks.gru, 3) if isinstance(layer, layers.GRU) else (blocks.lstm, 4)
    x, width = own.with_axes(x, 2), gates * layer.units

    def run(prefix: str, backwards: bool) -> Tensor:
        driven = own.linear(x, width, f"{prefix}input_")
        weights = own.weights(f"{prefix}state_weights", (layer.units, width), gain=1 / 3)
        states = cell(driven, weights, own.filled(f"{prefix}state_bias", width, 0), (), backwards)[
            0
        ]
        last = 0 if backwards else x.shape[0] - 1
        return states if layer.sequences else states.slice(0, last, last + 1).flatten()

    return concat([run("", False), *([run("reverse_", True)] if layer.bidirectional else [])])


@_built.register
def _self_attention(layer: layers.SelfAttention, x: Tensor, own: Own) -> Tensor:
    steps, width = (x := own.with_axes(x, 2)).shape
    parts = own.linear(x, 3 * width, "input_").split(3)
    queries, keys, values = (blocks.split_heads(each, layer.heads) for each in parts)
    mask = own.parameter("mask", (steps, steps), _later_steps, False) if layer.causal else None
    attended = blocks.attention(queries, keys, values, mask, float(layer.dropout))
    return own.linear(blocks.join_heads(attended), width, "output_")


def _later_steps(random: np.random.Generator, shape: Shape) -> Any:
    return np.triu(np.full(shape, _MASKED), 1)


@_built.register
def _residual(layer: layers.Residual, x: Tensor, own: Own) -> Any:
    branch, shortcut = own.through(layer.layers, x), own.through(layer.shortcut, x)
    if branch.shape != shortcut.shape:
        raise BrisknetError(f"its layers give {branch.shape}, and its shortcut {shortcut.shape}")
    return branch + shortcut


@_built.register
def _concat(layer: layers.Concat, x: Tensor, own: Own) -> Tensor:
    parts: Sequence[Tensor] = [own.through(branch, x) for branch in layer.branches]
    if len({each.shape[:-1] for each in parts}) > 1:
        shapes = " and ".join(str(each.shape) for each in parts)
        raise BrisknetError(f"its branches give {shapes}, which differ before the last axis")
    return concat(parts)


@_built.register
def _shared(layer: layers.Shared, x: Tensor, own: Own) -> Tensor:
    if own.whole.shared.setdefault(layer.name, layer) != layer:
        raise BrisknetError(f"other layers are shared under the name {layer.name}")
    return replace(own, sharing=layer.name, counts=Counter()).through(layer.layers, x)


@_built.register
def _frozen(layer: layers.Frozen, x: Tensor, own: Own) -> Tensor:
    return replace(own, is_frozen=True).through(layer.layers, x)
