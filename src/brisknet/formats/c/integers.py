"""A network that is rounded to int8, as a C function that has no floating point.

It calls a small function for each of the network's steps. A filter's weights lie together.
"""

import math

import numpy as np

from brisknet.formats.c.floats import Network
from brisknet.formats.c.loops import moved, nest, over_groups, over_places, over_taps, strides_of
from brisknet.formats.c.memory import planned
from brisknet.formats.c.source import CHeader, Lines, loop, offset, real_literal
from brisknet.model import graph as g
from brisknet.model.integers import HIGHEST, LOWEST, Grid, Rounded, Step
from brisknet.model.stages import Convolution, Pooling
from brisknet.model.views import Shape


def define_rounding(header: CHeader, grid: Grid) -> str:
    """Define a function of (floats, count, codes), which rounds them to a grid."""
    factor, start = (real_literal(it, "float") for it in (1 / grid.scale, grid.zero - LOWEST + 0.5))
    body = [
        f"const float scaled = x[i] * {factor}, place = scaled + {start};",
        "y[i] = (int8_t)((place < 0 ? 0 : place < 255 ? (int)place : 255) - 128);",
    ]
    return header.function(
        "round", "void", "const float *x, size_t count, int8_t *y", loop("count", body)
    )


def define_network(header: CHeader, rounded: Rounded) -> Network:
    """Define a function of (the entry's codes, the logits, work)."""
    steps, last = rounded.steps, rounded.steps[-1]
    nodes = {each.name: each for each in (rounded.entry, *(step.node for step in steps))}
    made = [it for it in steps if not isinstance(it.node.primitive, g.Reshape | g.Parameter)]
    sizes = {it.node.name: it.node.size for it in made if it is not last}
    plan = planned([[step.node] for step in steps], sizes)
    starts = {name: offset("(int8_t *)work", 4 * start) for name, start in plan.starts.items()}
    starts |= {last.node.name: "logits"}
    for node, *_, codes in steps:
        if codes is not None and not node.inputs:
            starts[node.name] = header.integers("values", codes, "int8_t")
    body = ["(void)work;"]
    for step in made:
        inputs = [(nodes[name].shape, starts.get(name, "codes")) for name in step.node.inputs]
        kind = "int32_t" if step is last else "int8_t"
        body += _calls(header, step, inputs, starts[step.node.name], kind)
    parameters = "const int8_t *codes, int32_t *logits, float *work"
    return Network(header.function("network", "void", parameters, body), plan.size)


def define_narrowing(header: CHeader, kind: str) -> str:
    """Define a function of (a total, a shift, a zero), which rounds and clips it to a type."""
    low, high = (LOWEST, HIGHEST) if kind == "int8_t" else ("INT32_MIN", "INT32_MAX")
    body = [
        "total = ((total + ((int64_t)1 << (shift - 1))) >> shift) + zero;",
        f"return ({kind})(total < {low} ? {low} : total > {high} ? {high} : total);",
    ]
    return header.function("narrow", kind, "int64_t total, int shift, int zero", body)


def _calls(
    header: CHeader, step: Step, inputs: list[tuple[Shape, str]], y: str, kind: str
) -> Lines:
    node, (shapes, starts) = step.node, zip(*inputs)
    if isinstance(node.primitive, g.Concat | g.Slice | g.Transpose):
        return moved(header, kind, node, inputs, y)
    names = ["x", *(f"x{at}" for at in range(1, len(inputs)))]
    given = {f"const int8_t *{name}": start for name, start in zip(names, starts)}
    given |= {f"{kind} *y": y} | _constants(header, step)
    if step.rescaling:
        given |= {f"int {name}_zero": str(zero) for name, zero in zip(names, step.zeros)}
        role, body = _rescaled(step, dict(zip(names, shapes)), define_narrowing(header, kind))
    elif isinstance(node.primitive, g.Pool):
        role, body = "pool", _pooling(node.primitive.layer)
    elif isinstance(node.primitive, g.Reduce):
        each = "if (x[{0}] > top) top = x[{0}];"
        role = "reduce"
        body = over_groups(node, shapes[0], "int8_t top = -128;", each, "y[{}] = top;")
    else:
        role, body = "map", loop(node.size, ["y[i] = table[x[i] + 128];"])
    return [
        f"{header.function(role, 'void', ', '.join(given), body)}({', '.join(given.values())});"
    ]


def _constants(header: CHeader, step: Step) -> dict[str, str]:
    """Store a step's arrays, and give them and its numbers by their parameters."""
    given = {}
    if step.table is not None:
        given["const int8_t *table"] = header.integers("table", step.table, "int8_t")
    if step.weights:
        by_filter = np.moveaxis(step.weights.codes, -1, 0)
        given["const int8_t *weights"] = header.integers("weights", by_filter, "int8_t")
        given["const int32_t *bias"] = header.integers("bias", step.weights.bias)
    if step.rescaling:
        multipliers, shift, zero = step.rescaling
        given["const int32_t *factors"] = header.integers("factors", multipliers)
        given |= {"int shift": str(shift), "int zero": str(zero)}
    return given


def _rescaled(step: Step, shapes: dict[str, Shape], narrow: str) -> tuple[str, Lines]:
    """Give the role and the body of a function that sums, and rescales its sums."""
    assert step.rescaling
    node, of_factors = step.node, step.rescaling.multipliers.shape[1:]
    count = math.prod(of_factors)
    if isinstance(node.primitive, g.Reduce):
        result = f"y[{{}}] = {narrow}((int64_t)sum * factors[0], shift, zero);"
        return "reduce", over_groups(
            node, shapes["x"], "int32_t sum = 0;", "sum += x[{}] - x_zero;", result
        )
    if isinstance(node.primitive, g.Map):

        def blend(place: str, channel: str, *places: str) -> Lines:
            factors = [f"factors[{offset(channel, at * count)}]" for at in range(len(places) + 1)]
            terms = (
                f"(int64_t)({x}[{at}] - {x}_zero) * {by}"
                for x, at, by in zip(shapes, places, factors)
            )
            return [f"y[{place}] = {narrow}({' + '.join([*terms, factors[-1]])}, shift, zero);"]

        every = node.shape, of_factors, *shapes.values()
        return "blend", nest(node.shape, [strides_of(it, len(node.shape)) for it in every], blend)
    first = "int32_t sum = bias[i];"
    last = f"y[i] = {narrow}((int64_t)sum * factors[i], shift, zero);"
    if isinstance(node.primitive, g.Convolve):
        layer = node.primitive.layer
        return "convolve", over_places(layer, loop(count, [first, *_filtered(layer), last]))
    depth = shapes["x"][-1]
    terms = loop(depth, [f"sum += (x[j] - x_zero) * weights[i * {depth} + j];"], "j")
    row = [*loop(count, [first, *terms, last]), f"x += {depth};", f"y += {count};"]
    return "dense", loop(node.positions, row, "row")


def _filtered(layer: Convolution) -> Lines:
    """Add the terms of filter `i` at one place to `sum`."""
    (height, width), channels = layer.window.size, layer.source.channels
    tap = f"(i * {height} + high) * {width} + wide"
    if layer.depthwise:
        return over_taps(layer, "int8_t", [f"sum += (pixel[i] - x_zero) * weights[{tap}];"])
    terms = loop(channels, ["sum += (pixel[j] - x_zero) * own[j];"], "j")
    own = f"const int8_t *const own = weights + ({tap}) * {channels};"
    return over_taps(layer, "int8_t", [own, *terms])


def _pooling(layer: Pooling) -> Lines:
    if layer.takes == "max":
        taps = over_taps(layer, "int8_t", ["if (pixel[i] > top) top = pixel[i];"])
        body = ["int8_t top = -128;", *taps, "y[i] = top;"]
    else:
        taps = over_taps(layer, "int8_t", ["sum += pixel[i] + 128;", "count++;"])
        body = [
            "int32_t sum = 0, count = 0;",
            *taps,
            "y[i] = (int8_t)((sum + count / 2) / count - 128);",
        ]
    return over_places(layer, loop(layer.source.channels, body))
