"""The loops over tensors that a network has alike in floats and in integers."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from brisknet.formats.c.source import CHeader, Lines, loop, offset
from brisknet.model import graph as g
from brisknet.model.graph import Node
from brisknet.model.stages import Convolution, Pooling
from brisknet.model.views import Shape, padded

Strides: TypeAlias = Sequence[int]


def strides_of(shape: Shape, rank: int | None = None) -> list[int]:
    """Give the elements from one place to the next along each axis, or 0 where it is broadcast."""
    shape = padded(shape, rank or len(shape))
    return [math.prod(shape[at + 1 :]) * (length > 1) for at, length in enumerate(shape)]


def nest(
    shape: Shape, tensors: Sequence[Strides], body: Callable[..., Lines], name: str = "i"
) -> Lines:
    """Loop over a shape, in as few loops as will do. `body` gets each tensor's index."""
    axes: list[tuple[int, Sequence[int]]] = []
    for length, *steps in (each for each in zip(shape, *tensors) if each[0] > 1):
        if axes and axes[-1][1] == [each * length for each in steps]:
            length *= axes.pop()[0]
        axes.append((length, steps))
    counters = [name] if len(axes) == 1 else [f"{name}{at}" for at in range(len(axes))]

    def index(tensor: int) -> str:
        terms = ((counter, steps[tensor]) for counter, (_, steps) in zip(counters, axes))
        return " + ".join(it if by == 1 else f"{it} * {by}" for it, by in terms if by) or "0"

    lines = body(*map(index, range(len(tensors))))
    for counter, (length, _) in reversed(list(zip(counters, axes))):
        lines = loop(length, lines, counter)
    return lines


def over_groups(node: Node, source: Shape, before: str, each: str, after: str) -> Lines:
    """Loop over what a `Reduce` makes. In `each` {} is an index of `x`, and in `after` of `y`."""
    kept = padded(node.shape, len(source))
    inner, steps = tuple(a // b for a, b in zip(source, kept)), strides_of(source)

    def group(first: str, place: str) -> Lines:
        terms = nest(inner, [steps], lambda at: [each.format(f"{first} + {at}")], "j")
        return [before, *terms, after.format(place)]

    return nest(kept, [steps, strides_of(kept)], group)


def over_places(layer: Convolution | Pooling, body: Lines) -> Lines:
    """Loop over the places of a window, with `y` at each one's channels."""
    height, width, channels = layer.result.shape
    return loop(height, loop(width, [*body, f"y += {channels};"], "across"), "down")


def over_taps(layer: Convolution | Pooling, kind: str, body: Lines) -> Lines:
    """Loop over the taps of a window that lie within `x`, each with its `pixel`.

    They are numbered by `high` and `wide`. A place before the first wraps round beyond the last.
    """
    window, (height, width, channels) = layer.window, layer.source.shape
    lines = [f"const {kind} *const pixel = x + (row * {width} + column) * {channels};", *body]
    for axis, place, at, tap in (1, "column", "across", "wide"), (0, "row", "down", "high"):
        start = f"{at} * {window.stride[axis]} + {tap} * {window.dilation[axis]}"
        test = [f"if ({place} >= {(height, width)[axis]}) continue;"]
        test *= window.before[axis] + window.after[axis] > 0
        found = f"const size_t {place} = {start} - {window.before[axis]};"
        lines = loop(window.size[axis], [found, *test, *lines], tap)
    return lines


def moved(
    header: CHeader, kind: str, node: Node, inputs: Sequence[tuple[Shape, str]], y: str
) -> Lines:
    """Give the calls that fill a concatenation, a slice or a transposition, from (shape, start)."""

    def copied(shape: Shape, x: str, reading: Strides, y: str) -> str:
        body = nest(shape, [reading, strides_of(node.shape)], lambda a, b: [f"y[{b}] = x[{a}];"])
        return f"{header.function('copy', 'void', f'const {kind} *x, {kind} *y', body)}({x}, {y});"

    shape, x = inputs[0]
    match node.primitive:
        case g.Slice(axis, start):
            return [
                copied(node.shape, offset(x, start * strides_of(shape)[axis]), strides_of(shape), y)
            ]
        case g.Transpose(order):
            return [copied(node.shape, x, [strides_of(shape)[axis] for axis in order], y)]
    axis, calls, done = getattr(node.primitive, "axis", 0), [], 0
    for shape, x in inputs:
        calls.append(
            copied(shape, x, strides_of(shape), offset(y, done * strides_of(node.shape)[axis]))
        )
        done += shape[axis]
    return calls
