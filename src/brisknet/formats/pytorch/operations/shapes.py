"""Operations that only move values: views, slices, concatenation, repetition and padding."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import torch

from brisknet.errors import BrisknetError
from brisknet.formats.pytorch.operations.table import operation
from brisknet.formats.pytorch.stored import Stored
from brisknet.formats.pytorch.tracing import Call
from brisknet.formats.pytorch.values import (
    Axis,
    MixingError,
    Part,
    Value,
    length,
    merged,
    number,
    shared_axes,
    shared_batch,
    whole,
    with_axis,
)
from brisknet.model.tensors import concat

RESHAPES = (
    *("view", "_unsafe_view", "reshape", "view_as", "reshape_as", "flatten", "unflatten", "ravel"),
    *("squeeze", "unsqueeze", "contiguous", "clone", "alias"),
)
_PERMUTATIONS = (
    *("permute", "transpose", "swapaxes", "swapdims", "movedim", "moveaxis"),
    *("t", "numpy_T", "mT"),
)
_PADDING = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@operation(*RESHAPES)
def reshape(x: Value, call: Call, **_: Any) -> Value:
    if call.result.dtype != call.first.result.dtype:
        raise BrisknetError("it reads the bits of one type as another")
    return x.reshaped(call.result.shape)


@operation(*_PERMUTATIONS)
def permute(x: Value, call: Call, **_: Any) -> Value:
    return x.permuted(_order_of(call))


@operation("slice")
def sliced(x: Value, dim: int, start: int | None, end: int | None, step: int = 1) -> Value:
    dim %= x.rank
    places = range(x.shape[dim])[start:end:step]
    if len(places) == x.shape[dim]:
        return x
    if not places:
        return x.known(np.zeros(_resized(x, dim, 0)))
    if x.batch and x.batch.dim == dim:  # only whole batches that were joined can be parted
        span = x.batch.step * x.batch.size
        if step > 1 or places.start % span or len(places) % span:
            raise MixingError
        batches = x.with_dim(dim, x.shape[dim] // span, span)
        some = sliced(batches, dim, places.start // span, places.stop // span)
        return some.reshaped(_resized(x, dim, len(places)))
    if step > 1 and len(places) > 1:
        return _every(x, dim, places)
    axes, at = _led_by(x, dim)
    inner = length(axes[at]) // x.shape[dim]
    source = x.arranged(axes).slice(at, places[0] * inner, (places[-1] + 1) * inner)
    axes[at] = [*whole(dim, len(places)), *axes[at][1:]]
    return x.holding(source, axes, _resized(x, dim, len(places)))


@operation("narrow")
def narrow(x: Value, dim: int, start: int, length: int) -> Value:
    return sliced(x, dim, start % x.shape[dim], start % x.shape[dim] + length)


@operation("select")
def select(x: Value, dim: int, index: int) -> Value:
    return narrow(x, dim, index, 1).with_dim(dim)


@operation("split", "split_with_sizes", "chunk", "tensor_split", "unsafe_split", "unsafe_chunk")
def split(x: Value, dim: int, call: Call, **_: Any) -> list[Value]:
    sizes = [each.shape[dim] for each in call.result]
    return [sliced(x, dim, end - size, end) for size, end in zip(sizes, accumulate(sizes))]


@operation("unbind")
def unbind(x: Value, dim: int) -> list[Value]:
    return [select(x, dim, index) for index in range(x.shape[dim])]


@operation("cat", "concat", "concatenate")
def cat(tensors: Sequence[Value], dim: int) -> Value:
    first, *others = values = [each for each in tensors if math.prod(each.shape)]
    if not others:
        return first
    dim %= first.rank
    total = sum(each.shape[dim] for each in values)
    if any(each.batch and each.batch.dim == dim for each in values):
        if not first.batch or any(each.batch != first.batch for each in values):
            raise MixingError
        span = first.batch.step * first.batch.size
        batches = cat([each.with_dim(dim, each.shape[dim] // span, span) for each in values], dim)
        return batches.reshaped(_resized(first, dim, total))
    batch = shared_batch(values)
    leader = max(values, key=lambda each: (each.source.batched, each.shape[dim]))
    axes, at = _with_own_axis(leader, dim)
    parts = [each.laid([*axes[:at], each.whole(dim), *axes[at + 1 :]]) for each in values]
    axes[at] = whole(dim, total)
    return replace(first.holding(concat(parts, at), axes, _resized(first, dim, total)), batch=batch)


@operation("stack")
def stack(tensors: Sequence[Value], dim: int) -> Value:
    return cat([each.unsqueezed(dim) for each in tensors], dim)


@operation("hstack")
def hstack(tensors: Sequence[Value]) -> Value:
    return cat(tensors, int(tensors[0].rank > 1))


@operation("expand", "expand_as", "broadcast_to")
def expand(x: Value, call: Call, **_: Any) -> Value:
    return expanded(x, call.result.shape)


@operation("broadcast_tensors")
def broadcast_tensors(tensors: Sequence[Value], call: Call) -> list[Value]:
    return [expanded(each, call.result[0].shape) for each in tensors]


@operation("copy", "fill", "zero")
def overwritten(x: Value, call: Call, src: Any = None, value: Any = 0) -> Value:
    new = value if src is None else src
    has_fractions = src is not None and call.arguments["src"].result.is_floating_point()
    if has_fractions and not call.result.is_floating_point():
        raise BrisknetError("it copies fractions into whole numbers")
    return expanded(new if isinstance(new, Value) else x.known(number(new)), x.shape)


@operation("repeat", "tile")
def repeat(x: Value, call: Call, **_: Any) -> Value:
    x = x.ranked(call.result.ndim)
    for dim, size in enumerate(call.result.shape):
        x = _repeated(x, dim, size // x.shape[dim], interleaves=False)
    return x


@operation("repeat_interleave")
def repeat_interleave(x: Value, repeats: Any, dim: int | None) -> Value:
    if not isinstance(repeats, int) or dim is None:
        raise BrisknetError("it needs one number of repeats, and a dim")
    return _repeated(x, dim % x.rank, repeats, interleaves=True)


@operation("flip")
def flip(x: Value, dims: Sequence[int]) -> Value:
    for dim in dims:
        x = taken(x, dim, range(x.shape[dim])[::-1])
    return x


@operation("roll")
def roll(x: Value, shifts: Sequence[int], dims: Sequence[int]) -> Value:
    if not dims:
        raise MixingError
    for shift, dim in zip(shifts, dims):
        x = taken(x, dim, np.roll(range(x.shape[dim]), shift).tolist())
    return x


@operation("pad", "constant_pad_nd")
def pad(x: Value, pad: Sequence[int], mode: str = "constant", value: float | None = 0) -> Value:
    for back, (before, after) in enumerate(zip(pad[::2], pad[1::2])):
        dim = x.rank - 1 - back
        x = sliced(x, dim, max(-before, 0), x.shape[dim] + min(after, 0))
        widths = max(before, 0), max(after, 0)
        if any(widths) and mode == "constant":
            x.require_apart(dim)
            first, last = (filled(x, dim, each, value or 0) for each in widths)
            x = cat([first, x, last], dim)
        elif any(widths):
            x = taken(x, dim, np.pad(range(x.shape[dim]), widths, _PADDING[mode]).tolist())  # type: ignore[call-overload]
    return x


@operation("unfold")
def unfold(x: Value, dimension: int, size: int, step: int) -> Value:
    dim = dimension % x.rank
    starts = range(0, x.shape[dim] - size + 1, step)
    x = taken(x, dim, [start + each for start in starts for each in range(size)])
    order = [each for each in range(x.rank + 1) if each != dim + 1]
    return x.with_dim(dim, len(starts), size).permuted([*order, dim + 1])


@operation("pixel_shuffle")
def pixel_shuffle(x: Value, upscale_factor: int, call: Call) -> Value:
    rows = math.prod(call.result.shape[:-2])
    x = x.reshaped((rows, upscale_factor, upscale_factor, *x.shape[-2:]))
    return x.permuted((0, 3, 1, 4, 2)).reshaped(call.result.shape)


@operation("pixel_unshuffle")
def pixel_unshuffle(x: Value, downscale_factor: int, call: Call) -> Value:
    (height, width), factor = call.result.shape[-2:], downscale_factor
    x = x.reshaped((math.prod(x.shape[:-2]), height, factor, width, factor))
    return x.permuted((0, 2, 4, 1, 3)).reshaped(call.result.shape)


@operation("channel_shuffle")
def channel_shuffle(x: Value, groups: int) -> Value:
    return x.with_dim(1, groups, x.shape[1] // groups).swapped(1, 2).reshaped(x.shape)


def taken(x: Value, dim: int, places: Sequence[int]) -> Value:
    """Take some places along a dim, each run of neighbours as one slice."""
    dim %= x.rank
    if list(places) == list(range(x.shape[dim])):
        return x
    x.require_apart(dim)
    if isinstance(x.source, Stored) and not (x.source.source and len(set(places)) < len(places)):
        axes, at = _with_own_axis(x, dim)
        source, axes[at] = x.arranged(axes), whole(dim, len(places))
        assert isinstance(source, Stored)
        return x.holding(source.take(at, places), axes, _resized(x, dim, len(places)))
    runs = (
        [it for _, it in run] for _, run in groupby(enumerate(places), lambda it: it[1] - it[0])
    )
    return cat([sliced(x, dim, run[0], run[-1] + 1) for run in runs], dim)


def filled(like: Value, dim: int, size: int, value: float) -> Value:
    """Make a constant like a value, except for its size along a dim."""
    shape = _resized(like, dim, size)
    sizes = [length(whole(at, each, like.batch)) if each else 0 for at, each in enumerate(shape)]
    return Value.plain(Stored(like.builder, None, np.broadcast_to(value, sizes)), shape, like.batch)


def expanded(x: Value, shape: Sequence[int]) -> Value:
    x, shape = x.ranked(len(shape)), tuple(shape)
    batch, samples = x.batch, x.builder.batch
    for dim, size in enumerate(shape):
        if x.shape[dim] == 1 and size % samples == 0:
            if batch:
                raise MixingError
            batch = Part(dim, size // samples, samples)
    axes = shared_axes([x], shape, batch)
    if math.prod(map(length, axes)) == length(list(x.parts)):
        return replace(x, shape=shape, batch=batch)
    wide = x.laid(axes).broadcast_to(tuple(map(length, axes)))
    return replace(x.holding(wide, axes, shape), batch=batch)


def for_each_item(x: Value, dim: int, function: Callable[..., Any], *more: Value) -> list[Value]:
    """Apply a function that needs a dim to be the batch alone, once for each other thing in it.

    A `view(batch * frames, ...)` is taken frame by frame. The function gives a list of values,
    which like any `more` that it takes have their samples along the same dim.
    """
    if not x.batch or x.batch.dim != dim:
        raise MixingError if x.batch else BrisknetError("its input does not depend on the samples")
    _, inner, samples = x.batch
    outer = x.shape[dim] // (inner * samples)
    if outer == inner == 1:
        return list(function(x, *more))
    given = [each.with_dim(dim, outer, samples, inner) for each in (x, *more)]
    results = [
        function(*(select(select(each, dim + 2, j), dim, i) for each in given))
        for i in range(outer)
        for j in range(inner)
    ]
    joined = []
    for items in zip(*results):
        each = stack(items, dim).with_dim(dim, outer, inner).swapped(dim + 1, dim + 2)
        joined.append(each.reshaped(_resized(items[0], dim, x.shape[dim])))
    return joined


def written_back(view: Call, base: Value, new: Value) -> Value:
    """Give what a value holds after new values are written into one of its views."""
    given = view.arguments
    if view.pure_name in (*RESHAPES, "to"):
        return new.reshaped(base.shape)
    if view.pure_name in _PERMUTATIONS:
        return new.permuted(np.argsort(_order_of(view)).tolist())
    if view.name not in ("select", "slice"):
        raise BrisknetError(f"it works in place on the result of {view.name}")
    dim = given["dim"] % base.rank
    order = np.arange(size := base.shape[dim])
    if view.name == "select":
        places, new = order[[given["index"]]], new.unsqueezed(dim)
    else:
        places = order[given["start"] : given["end"] : given["step"]]
    if len(places) == size:
        return new
    base.require_apart(dim)
    if given.get("step", 1) == 1:
        before, after = sliced(base, dim, 0, places[0]), sliced(base, dim, places[-1] + 1, size)
        return cat([before, new, after], dim)
    order[places] = size + np.arange(len(places))
    return taken(cat([base, new], dim), dim, order.tolist())


def _order_of(call: Call) -> list[int]:
    """Find how a call permutes dims, by trying it on a shape whose sizes are all different."""
    probe = torch.empty(list(range(call.result.ndim)), device="meta")
    return list(call.operator(probe, *list(call.arguments.values())[1:]).shape)


def _resized(x: Value, dim: int, size: int) -> tuple[int, ...]:
    return (*x.shape[:dim], size, *x.shape[dim + 1 :])


def _with_own_axis(x: Value, dim: int) -> tuple[list[Axis], int]:
    """Give axes as near as can be to those that a value has, of which one is just this dim."""
    if x.shape[dim] == 1:
        axes = with_axis(x.axes(), marker := [Part(dim, 1, 1)])
        at = axes.index(marker)
        return [*axes[:at], [], *axes[at + 1 :]], at
    axes = shared_axes([x], x.shape, x.batch, apart=[dim])
    *earlier, at = (place for place, axis in enumerate(axes) if axis and axis[0].dim == dim)
    axes[at] = x.whole(dim)
    return [axis for place, axis in enumerate(axes) if place not in earlier], at - len(earlier)


def _led_by(x: Value, dim: int) -> tuple[list[Axis], int]:
    """Give axes of which one starts with all of a dim, so that a slice of that is one run."""
    axes = [merged(axis) for axis in x.axes()]
    at = next((place for place, axis in enumerate(axes) if axis[:1] == x.whole(dim)), None)
    return _with_own_axis(x, dim) if at is None else (axes, at)


def _every(x: Value, dim: int, places: range) -> Value:
    """Take evenly spaced places, as one column of the dim when that is folded."""
    span = len(places) * places.step
    start = min(places.start, x.shape[dim] - span)
    if isinstance(x.source, Stored):
        return taken(x, dim, places)
    if start < 0:
        return cat(
            [sliced(x, dim, places[0], places[-1], places.step), narrow(x, dim, places[-1], 1)], dim
        )
    folded = narrow(x, dim, start, span).with_dim(dim, len(places), places.step)
    return select(folded, dim + 1, places.start - start)


def _repeated(x: Value, dim: int, times: int, interleaves: bool) -> Value:
    if times == 1:
        return x
    spread = x.unsqueezed(at := dim + interleaves)
    return expanded(spread, _resized(spread, at, times)).reshaped(
        _resized(x, dim, x.shape[dim] * times)
    )
