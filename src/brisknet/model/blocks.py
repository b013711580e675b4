"""What layers compute, each as a short function of tensors. Their gradients follow by themselves.

The caller makes the parameters. Channels are the last axis, and time is the first.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from brisknet import math as bm
from brisknet.errors import BrisknetError
from brisknet.expressions import IDENTITY
from brisknet.model import graph as g
from brisknet.model.embedding import Lookup
from brisknet.model.formulas import Formula, activation_of
from brisknet.model.graph_checks import extent_of
from brisknet.model.stages import Convolution, Extent, Pooling, Window
from brisknet.model.tensors import BATCH_SIZE, STEP, Tensor, concat, elementwise, linear, switch

_POINTWISE = Window((1, 1))
_MOST_REPEATED_BY_PRODUCT = 128


def activated(x: Tensor, activation: Formula) -> Tensor:
    return softmax(x) if activation == "softmax" else elementwise(activation_of(activation), x)


def dropout(x: Tensor, rate: float) -> Tensor:
    if not rate:
        return x
    dropped = x.builder.add(g.Map(IDENTITY), [x], x.shape, batched=True)
    x.builder.dropout[dropped.name] = rate
    return dropped


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    powers = elementwise(lambda x, top: bm.exp(x - bm.stop_gradient(top)), x, x.max(axis))
    return elementwise(lambda power, share: power * share, powers, 1 / powers.sum(axis))


def convolution(x: Tensor, weights: Tensor, bias: Tensor | None, window: Window) -> Tensor:
    """Convolve an image or a sequence, with weights of the shape that `filter_shape` gives."""
    source, filters = extent_of(x.shape), weights.shape[-1]
    if len(weights.shape) == 2:
        return linear(x, weights, bias)
    if len(weights.shape) == 3 and filters > source.channels:  # several filters for each channel
        return convolution(
            _with_channels_repeated(x, filters // source.channels), weights, bias, window
        )
    layer = Convolution("", source, window, filters, depthwise=len(weights.shape) == 3)
    shape = _result_shape(x, window, source, filters)
    return x.builder.add(g.Convolve(layer), [x, weights, *([] if bias is None else [bias])], shape)


def filter_shape(window: Window, channels: int, filters: int, groups: int = 1) -> tuple[int, ...]:
    """Give the shape of a convolution's weights: one of each group, unless it is depthwise.

    That is (height, width, channels, filters). A depthwise one has no channels, and one that looks
    at single pixels is a plain matrix.
    """
    if channels % groups or filters % groups:
        raise BrisknetError(
            f"{groups} groups must divide {channels} channels and {filters} filters"
        )
    if groups == channels > 1:
        return *window.size, filters
    return *(() if window == _POINTWISE else window.size), channels // groups, filters // groups


def grouped_convolution(
    x: Tensor, weights: Sequence[Tensor], bias: Tensor | None, window: Window
) -> Tensor:
    """Convolve each group of channels with its own weights."""
    if len(weights) == 1:
        return convolution(x, weights[0], bias, window)
    parts = [convolution(*each, None, window) for each in zip(x.split(len(weights)), weights)]
    return concat(parts) if bias is None else elementwise(lambda a, b: a + b, concat(parts), bias)


def pooling(x: Tensor, window: Window, takes: Literal["max", "mean"]) -> Tensor:
    """Take the maximum or the mean of each window, in which padding does not count."""
    source = extent_of(x.shape)
    shape = _result_shape(x, window, source, source.channels)
    return x.builder.add(g.Pool(Pooling("", source, window, takes)), [x], shape)


def global_pooling(x: Tensor, takes: Literal["max", "mean"]) -> Tensor:
    """Take each channel's maximum or mean over all the steps or pixels."""
    if takes == "max":
        return pooling(x, Window(extent_of(x.shape).shape[:2]), "max").flatten()
    return x.mean(*range(len(x.shape) - 1)).flatten()


def embedding(numbers: Tensor, table: Tensor) -> Tensor:
    """Look each number up in a table, whose name must end in ".table"."""
    part = Lookup(table.name.removesuffix(".table"), 0, *table.shape)
    shape = (*numbers.shape, part.units)
    return numbers.builder.add(g.Embed((part,)), [numbers.reshape(*numbers.shape, 1), table], shape)


def layer_norm(x: Tensor, epsilon: float, axes: Sequence[int] = (-1,)) -> Tensor:
    """Standardise each sample along some axes. The caller scales and shifts the result."""
    centred = x - x.mean(*axes)
    return rms_norm(centred, epsilon, axes)


def rms_norm(x: Tensor, epsilon: float, axes: Sequence[int] = (-1,)) -> Tensor:
    factor = elementwise(lambda power: 1 / bm.sqrt(power + epsilon), bm.square(x).mean(*axes))
    return elementwise(lambda x, factor: x * factor, x, factor)


def batch_norm(
    x: Tensor,
    learnt: tuple[Tensor, Tensor],
    running: tuple[Tensor, Tensor],
    momentum: float,
    epsilon: float,
    warms_up: bool = True,
) -> Tensor:
    """Standardise each channel, and apply the `learnt` scale and shift.

    Training uses the batch's mean and variance, and moves the `running` ones towards them. If it
    `warms_up`, those are plain means at first, so that a short run owes nothing to the first guess.
    """
    (scale, shift), count = learnt, BATCH_SIZE * x.node.positions
    fraction = bm.maximum(1 / (STEP + 1), momentum) if warms_up else momentum
    mean = x.batch_mean()
    # The variance does not change with the mean that it is taken about, where that is the least.
    variance = elementwise(
        lambda x, mean: bm.square(x - bm.stop_gradient(mean)), x, mean
    ).batch_mean()

    def moved(old: Tensor, new: Tensor, correction: Any) -> Tensor:
        after = elementwise(
            lambda old, new: bm.where(count > 1, old + (new * correction - old) * fraction, old),
            x.builder[x.builder.running.get(old.name, old.name)],
            new,
        )
        x.builder.running[old.name] = after.name
        return switch(new, old)

    mean, variance = moved(running[0], mean, 1), moved(running[1], variance, count / (count - 1))
    return normalised(x, mean, variance, scale, shift, epsilon)


def normalised(
    x: Tensor, mean: Tensor, variance: Tensor, scale: Tensor, shift: Tensor, epsilon: float
) -> Tensor:
    factor = elementwise(
        lambda variance, scale: scale / bm.sqrt(variance + epsilon), variance, scale
    )
    return elementwise(lambda x, mean, a, b: (x - mean) * a + b, x, mean, factor, shift)


def attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None, rate: float = 0.0
) -> Tensor:
    """Attend by scaled dot products, over (heads, steps, width). The mask is added to them."""
    scores = (queries @ keys.transpose()) * queries.shape[-1] ** -0.5
    return dropout(softmax(scores if mask is None else scores + mask), rate) @ values


def split_heads(x: Tensor, heads: int) -> Tensor:
    if x.shape[-1] % heads:
        raise BrisknetError(f"{heads} heads must divide the width of {x.shape[-1]}")
    return x.reshape(x.shape[0], heads, -1).transpose(1, 0, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 0, 2).reshape(x.shape[1], -1)


def recurrence(
    cell: Callable[..., Sequence[Tensor]],
    like: Tensor,
    widths: Sequence[int],
    starts: Sequence[Tensor] = (),
    backwards: bool = False,
) -> Sequence[Tensor]:
    """Give some states at every step of a sequence.

    `cell` makes them of those at the step before, which at first are the `starts`, or else zero.
    It is written for all the steps at once.
    """
    builder, steps = like.builder, like.shape[0]
    before = previous = [builder.previous((steps, width), backwards) for width in widths]
    if starts:
        before = [old + _at_first(start, steps, backwards) for old, start in zip(previous, starts)]
    states = cell(*before)
    for old, new in zip(previous, states):
        builder.close(old, new)
    return states


def gru(
    driven: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    starts: Sequence[Tensor] = (),
    backwards: bool = False,
) -> Sequence[Tensor]:
    """Run a gated recurrent unit. `driven` is the inputs' part of the gates reset, keep and new."""

    def cell(state: Tensor) -> list[Tensor]:
        given, own = driven.split(3), linear(state, weights, bias).split(3)
        reset, keep = (bm.sigmoid(a + b) for a, b in zip(given[:2], own))
        new = bm.tanh(given[2] + reset * own[2])
        return [elementwise(lambda old, new, keep: new + keep * (old - new), state, new, keep)]

    return recurrence(cell, driven, weights.shape[:1], starts, backwards)


def lstm(
    driven: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    starts: Sequence[Tensor] = (),
    backwards: bool = False,
) -> Sequence[Tensor]:
    """Run a long short-term memory, and give its outputs and its cells.

    `driven` is the inputs' part of the gates input, forget, new and output.
    """

    def cell(output: Tensor, memory: Tensor) -> list[Tensor]:
        own = linear(output, weights, bias).split(4)
        admit, forget, new, show = (a + b for a, b in zip(driven.split(4), own))
        memory = bm.sigmoid(forget) * memory + bm.sigmoid(admit) * bm.tanh(new)
        return [bm.sigmoid(show) * bm.tanh(memory), memory]

    return recurrence(cell, driven, weights.shape[:1] * 2, starts, backwards)


def _with_channels_repeated(x: Tensor, times: int) -> Tensor:
    """Repeat each channel. Unless they are many, a product is quicker than copies of one value."""
    channels = x.shape[-1]
    if channels > _MOST_REPEATED_BY_PRODUCT:
        return x.reshape(*x.shape, 1).broadcast_to((*x.shape, times)).reshape(*x.shape[:-1], -1)
    # In rows that are one repeat shorter, each run of ones starts where the last one ended.
    runs = concat(
        [x.builder.full((channels, times), 1), x.builder.full((channels, channels * times), 0)]
    )
    return x @ runs.flatten().slice(0, 0, channels * channels * times).reshape(channels, -1)


def _at_first(start: Tensor, steps: int, backwards: bool) -> Tensor:
    """Make a sequence that is zero except at the step where a recurrence starts."""
    rest = [start.builder.full((steps - 1, start.shape[-1]), 0)] if steps > 1 else []
    return concat([start.reshape(1, -1), *rest][:: -1 if backwards else 1], 0)


def _result_shape(x: Tensor, window: Window, source: Extent, channels: int) -> tuple[int, ...]:
    places = window.places(source)
    if min(places) < 1:
        span, size = (
            "x".join(map(str, each[3 - len(x.shape) : 2])) for each in (window.span, source.shape)
        )
        raise BrisknetError(
            f"a window of {span} is larger than its input of {size} with its padding"
        )
    return (*places, channels)[-len(x.shape) :]
