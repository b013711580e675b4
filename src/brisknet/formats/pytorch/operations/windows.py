"""Operations with a sliding window: convolution, pooling and resizing.

They leave their channels last, so a convolutional network turns its images only once.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, Literal

import numpy as np
import torch

from brisknet.errors import BrisknetError
from brisknet.formats.pytorch.operations.products import along, linear
from brisknet.formats.pytorch.operations.reductions import greatest, mean
from brisknet.formats.pytorch.operations.shapes import (
    cat,
    expanded,
    for_each_item,
    narrow,
    pad,
    repeat_interleave,
    sliced,
    stack,
    taken,
)
from brisknet.formats.pytorch.operations.table import operation
from brisknet.formats.pytorch.stored import Stored
from brisknet.formats.pytorch.tracing import Call
from brisknet.formats.pytorch.values import Value, mapped, whole
from brisknet.model import blocks
from brisknet.model.stages import Pair, Window


@operation("conv1d", "conv2d")
def convolution(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int] | str,
    dilation: Sequence[int],
    groups: int,
) -> Value:
    rank = weight.rank - 2
    size, apart = _pair(weight.shape[2:], rank, 1), _pair(dilation, rank, 1)
    if isinstance(padding, str):
        down, across = ((taps - 1) * gap * (padding == "same") for taps, gap in zip(size, apart))
        before, after = (down // 2, across // 2), (down - down // 2, across - across // 2)
    else:
        before = after = _pair(padding, rank, 0)
    window = Window(size, _pair(stride, rank, 1), before, after, apart)
    return _convolved(x, weight, bias, window, groups)


@operation("conv_transpose1d", "conv_transpose2d")
def transposed_convolution(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    call: Call,
    output_padding: Sequence[int],
) -> Value:
    """Interleave the results of one convolution for each phase of the stride."""
    (channels, filters, *taps), rank = weight.shape, weight.rank - 2
    turned = weight.with_dim(0, groups, channels // groups).swapped(1, 2)
    turned = turned.reshaped((groups * filters, channels // groups, *taps))
    steps, edges, gaps = _pair(stride, rank, 1), _pair(padding, rank, 0), _pair(dilation, rank, 1)
    apart = _pair([gap // math.gcd(gap, step) for gap, step in zip(gaps, steps)], 2, 1)
    sizes = call.result.shape
    order = [*range(x.rank - rank - 1), *range(x.rank - rank, x.rank), x.rank - rank - 1]
    counts = {at: -(-sizes[at] // steps[at]) for at in range(-rank, 0)}

    def phases(at: int, own: Value | None, firsts: tuple[int, ...]) -> Value:
        """Go on from a dim, with the taps that are left and the first pixels that they read."""
        if not at:
            if own is not None:
                return _convolved_from(x, own, bias, firsts, [*counts.values()], apart, groups)
            level = x.known(0) if bias is None else _by_channel(bias, rank)
            return expanded(level, (*sizes[:-rank], *counts.values()))
        step, gap, results = steps[at], gaps[at], []
        for phase in range(edges[at], edges[at] + step):
            used = [it for it in reversed(range(taps[at])) if (phase - it * gap) % step == 0]
            left = taken(own, at, used) if used and own is not None else None
            first = (phase - max(used, default=0) * gap) // step
            results.append(phases(at + 1, left, (*firsts, first)).permuted(order))
        mixed, shape = stack(results, at - 1), list(results[0].shape)  # the channels stay last
        shape[at - 1] *= step
        mixed = mixed.reshaped(shape).permuted(np.argsort(order).tolist())
        return sliced(mixed, x.rank + at, 0, sizes[at])

    return phases(-rank, turned, ())


@operation("max_pool1d", "max_pool2d", "avg_pool1d", "avg_pool2d")
def pooling(
    x: Value,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    call: Call,
    dilation: Sequence[int] = (1,),
    **_: Any,
) -> Value:
    if set(dilation) != {1}:
        raise BrisknetError("it has no option dilation")
    rank = int(call.name[-2])
    size, steps = _pair(kernel_size, rank, 1), _pair(stride or kernel_size, rank, 1)
    before, sizes = _pair(padding, rank, 0), call.result.shape[-rank:]
    axes = zip(_pair(x.shape[-rank:], rank, 1), _pair(sizes, rank, 1), size, steps, before)
    after = [max((new - 1) * step + taps - old - edge, 0) for old, new, taps, step, edge in axes]
    window = Window(size, steps, before, _pair(after, 2, 0))
    if call.name.startswith("max"):
        return _pooled(x, rank, window, "max")
    # Of ones, PyTorch's own result is what its way to count the padding does to each mean.
    factors = _tried(call, torch.ones(1, *x.shape[-rank:], dtype=torch.float64))[0]
    means = _pooled(x, rank, window, "mean")
    return means if np.allclose(factors, 1, 0, 1e-12) else means * x.known(factors)


@operation(*(f"adaptive_{kind}_pool{rank}d" for kind in ("avg", "max") for rank in (1, 2)))
def adaptive_pooling(x: Value, call: Call, **_: Any) -> Any:
    rank, takes_max = int(call.name[-2]), "max" in call.name
    old, new = x.shape[-rank:], (call.result[0] if takes_max else call.result).shape[-rank:]
    if not any(before % after for before, after in zip(old, new)):
        size = _pair([before // after for before, after in zip(old, new)], rank, 1)
        x = _pooled(x, rank, Window(size, size), "max" if takes_max else "mean")
    else:
        for dim, before, after in zip(range(-rank, 0), old, new):
            ends = ((at * before // after, -(-(at + 1) * before // after)) for at in range(after))
            method = greatest if takes_max else mean
            x = cat([method(sliced(x, dim, *each), dim, True) for each in ends], dim)
    return [x, BrisknetError("brisknet cannot take the indices of pooling.")] if takes_max else x


@operation(
    *("upsample_nearest1d", "upsample_nearest2d", "upsample_linear1d", "upsample_bilinear2d"),
    *("_upsample_nearest_exact1d", "_upsample_nearest_exact2d", "upsample_bicubic2d"),
)
def resized(x: Value, call: Call, **_: Any) -> Value:
    """Resize one dim after the other, by what PyTorch makes of each single line of ones."""
    for dim, size in list(enumerate(x.shape))[2:]:
        lines = torch.eye(size, dtype=torch.float64)[None]
        lines = lines if x.rank == 3 else lines.unsqueeze(5 - dim)
        made = _tried(call, lines.expand(1, size, *call.first.result.shape[2:]).contiguous())[0]
        matrix = (made if x.rank == 3 else made.take(0, 4 - dim)).T
        places, times = matrix.argmax(1).tolist(), len(matrix) // size
        if "nearest" not in call.name:
            x = along(x, dim, matrix)
        elif places == np.repeat(range(size), times).tolist():
            x = repeat_interleave(x, times, dim)
        else:
            x = taken(x, dim, places)
    return x


def _tried(call: Call, first: Any) -> Any:
    return call.operator(first, *list(call.arguments.values())[1:]).numpy()


def _pair(given: Sequence[int], rank: int, usual: int) -> Pair:
    """Give a setting for the height and the width. A sequence is one pixel high."""
    return (given[0] if rank == 2 else usual), given[-1]


def _convolved(x: Value, weight: Value, bias: Value | None, window: Window, groups: int) -> Value:
    if x.rank < weight.rank:
        return _convolved(x.unsqueezed(0), weight, bias, window, groups).with_dim(0)
    if weight.batch or (bias is not None and bias.batch):
        raise BrisknetError("its filters differ from sample to sample")
    if not isinstance(weight.source, Stored):
        return _convolved_by_products(x, weight, bias, window, groups)
    shift = None if bias is None else bias.as_parameter([bias.whole(0)])
    if bias is not None and shift is not None and not shift.is_parameter:
        plain = _convolved(x, weight, None, window, groups)
        return mapped(lambda a, b: a + b, plain, _by_channel(bias, weight.rank - 2))
    filters, spatial = weight.shape[0], range(2, x.rank)
    shape = blocks.filter_shape(window, x.shape[1], filters, groups)
    count = filters if len(shape) == 3 else filters // groups
    weights = [
        _filters(narrow(weight, 0, start, count), shape) for start in range(0, filters, count)
    ]

    def each_image(x: Value) -> list[Value]:
        images = x.for_each_sample([*map(x.whole, spatial), x.whole(1)])
        result = blocks.grouped_convolution(images, weights, shift, window)
        sizes = (x.shape[0], filters, *result.shape[:-1])
        return [x.holding(result, [whole(dim, sizes[dim]) for dim in (*spatial, 1)], sizes)]

    return for_each_item(x, 0, each_image)[0]


def _convolved_from(
    x: Value,
    weight: Value,
    bias: Value | None,
    firsts: Sequence[int],
    counts: Sequence[int],
    apart: Pair,
    groups: int,
) -> Value:
    """Convolve at so many places along each dim. A window may start or end beyond the edges."""
    rank, before, after = len(firsts), [0, 0], [0, 0]
    for at in range(-rank, 0):
        stop = firsts[at] + counts[at] + (weight.shape[at] - 1) * apart[at]
        before[at], after[at] = max(-firsts[at], 0), max(stop - x.shape[at], 0)
    size = _pair(weight.shape[2:], rank, 1)
    window = Window(size, (1, 1), _pair(before, 2, 0), _pair(after, 2, 0), apart)
    result = _convolved(x, weight, bias, window, groups)
    for at in range(-rank, 0):
        result = narrow(result, at, max(firsts[at], 0), counts[at])
    return result


def _by_channel(bias: Value, rank: int) -> Value:
    return bias.reshaped((*bias.shape, *[1] * rank))


def _filters(weight: Value, shape: tuple[int, ...]) -> Any:
    turned = weight.permuted([*range(2, weight.rank), 1, 0]).reshaped(shape)
    return turned.as_weights([turned.whole(dim) for dim in range(len(shape))])


def _convolved_by_products(
    x: Value, weight: Value, bias: Value | None, window: Window, groups: int
) -> Value:
    """Convolve with filters that are computed, by setting each window's pixels side by side."""
    if x.rank == 3:
        images, filters = x.unsqueezed(2), weight.unsqueezed(2)
        return _convolved_by_products(images, filters, bias, window, groups).with_dim(2)
    x = pad(x, [window.before[1], window.after[1], window.before[0], window.after[0]])
    depth, count, results = weight.shape[1], weight.shape[0] // groups, []
    for group in range(groups):
        taps = []
        for place in product(*map(range, window.size)):
            tap = narrow(x, 1, group * depth, depth)
            for dim, at, gap, span, step in zip(
                (2, 3), place, window.dilation, window.span, window.stride
            ):
                tap = sliced(tap, dim, at * gap, x.shape[dim] - span + at * gap + 1, step)
            taps.append(tap.permuted((0, 2, 3, 1)))
        own = narrow(weight, 0, group * count, count).permuted((0, 2, 3, 1))
        results.append(linear(cat(taps, 3), own.reshaped((count, math.prod(own.shape[1:])))))
    result = cat(results, 3)
    return (result if bias is None else mapped(lambda a, b: a + b, result, bias)).permuted(
        (0, 3, 1, 2)
    )


def _pooled(x: Value, rank: int, window: Window, takes: Literal["max", "mean"]) -> Value:
    x.require_apart(*(spatial := range(x.rank - rank, x.rank)))
    if window.taps == 1 and window.stride == (1, 1):
        return x
    is_global = window.size == _pair(x.shape[-rank:], rank, 1) and window.before == (0, 0)
    if is_global and takes == "mean":
        return mean(x, spatial, keepdim=True)
    channels = x.lying(*range(x.rank - rank))
    result = blocks.pooling(x.for_each_sample([*map(x.whole, spatial), channels]), window, takes)
    sizes = (*x.shape[:-rank], *result.shape[:-1])
    return x.holding(result, [*(whole(dim, sizes[dim]) for dim in spatial), channels], sizes)
