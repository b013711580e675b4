"""A network's graph as a C function of floats, which calls a small function for each node.

Those have their sizes written in, and nodes that are alike share one. A recurrence is a loop over
the steps, and keeps only one row of whatever is not read after it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, assert_never

import numpy as np

from brisknet import math as bm
from brisknet.expressions import SYMBOLIC, Expression, Tensor, Traced, variable
from brisknet.formats.c.loops import moved, nest, over_groups, over_places, over_taps, strides_of
from brisknet.formats.c.memory import is_view, planned
from brisknet.formats.c.source import CHeader, Lines, lines_of, loop, offset, statements
from brisknet.formats.portable import Symbol
from brisknet.model import graph as g
from brisknet.model.embedding import Curves, Lookup, Part, Rescaling, parameter, ramp, wave
from brisknet.model.frozen import Frozen, at_a_step, data_of, is_cycle, row_of
from brisknet.model.graph import Node
from brisknet.model.stages import Convolution, Pooling
from brisknet.model.views import Shape

_REDUCTIONS = {
    "sum": ("float total = 0;", "total += {};"),
    "max": ("float total = -INFINITY;", "total = fmaxf(total, {});"),
}
_WEIGHTED = "const float *x, const float *weights, const float *bias, float *y"
_DENSE = lines_of("""
    for (; rows; rows--, x += inputs, y += units) {
        for (size_t i = 0; i < units; i++) y[i] = bias[i];
        for (size_t input = 0; input < inputs; input++) {
            const float value = x[input], *const own = weights + input * units;
            for (size_t i = 0; i < units; i++) y[i] += value * own[i];
        }
    }
""")


class Network(NamedTuple):
    """A function of (inputs, work), which returns where it has left its result."""

    function: str
    work: int
    """The floats that it needs."""


def define_network(header: CHeader, frozen: Frozen) -> Network:
    frozen = _with_chained_concatenations(frozen)
    translator = _Translator(header, frozen)
    body = [line for group in translator.groups for line in translator.lines(group)]
    body = ["(void)work;", *body, f"return {translator.start(frozen.logits)};"]
    function = header.function("network", "const float *", "const float *inputs, float *work", body)
    return Network(function, translator.plan.size)


def _with_chained_concatenations(frozen: Frozen) -> Frozen:
    """Let each of a cascade's concatenations go on from the last, and not start anew."""
    nodes, made = dict(frozen.nodes), dict[tuple[object, ...], str]()
    joins = [each for each in nodes.values() if isinstance(each.primitive, g.Concat)]
    for node in joins:
        if earlier := made.get((node.primitive, *node.inputs[:-1])):
            nodes[node.name] = replace(node, inputs=(earlier, node.inputs[-1]))
        made[node.primitive, *node.inputs] = node.name
    return frozen if g.cycles_of(frozen.nodes) else replace(frozen, nodes=nodes)


class _Translator:
    """Gives the statements of nodes, and knows where their values lie."""

    def __init__(self, header: CHeader, frozen: Frozen) -> None:
        self._header, self._constants, self._nodes = header, frozen.constants, dict(frozen.nodes)
        self._starts: dict[str, str] = {}
        self.groups = frozen.in_order()
        readers, self._sizes = g.readers_of(frozen.nodes.values()), dict[str, int]()
        for group in self.groups:
            names = {each.name for each in group}
            for node in group:
                if is_cycle(group):
                    is_kept = isinstance(node.primitive, g.Delay) and any(
                        isinstance(each.primitive, g.Delay) for each in readers[node.name]
                    )
                    is_kept |= any(each.name not in names for each in readers[node.name])
                    self._sizes[node.name] = 4 * (node.size if is_kept else node.shape[-1])
                elif not isinstance(node.primitive, g.Input | g.Parameter | g.Reshape):
                    self._sizes[node.name] = 4 * node.size
        self.plan = planned(self.groups, self._sizes)

    def start(self, name: str) -> str:
        """Spell the address of a node's values."""
        if name not in self._starts:
            node = self._nodes[name]
            if name in self.plan.starts:
                self._starts[name] = offset("work", self.plan.starts[name])
            elif name in self._constants:
                self._starts[name] = self._header.reals("values", self._constants[name])
            else:
                self._starts[name] = self.start(node.inputs[0]) if node.inputs else "inputs"
        return self._starts[name]

    def lines(self, group: list[Node]) -> Lines:
        if is_cycle(group):
            return self._cycle(group)
        (node,) = group
        return [] if is_view(node, self._sizes) or node.name not in self._sizes else self._of(node)

    def _cycle(self, cycle: list[Node]) -> Lines:
        steps, delays = cycle[0].shape[0], [it for it in cycle if isinstance(it.primitive, g.Delay)]
        backwards = delays[0].primitive == g.Delay(backwards=True)

        def row(name: str, step: str) -> str:
            node = self._nodes[name]
            varies = node.positions > 1 and self._sizes.get(name, 4 * node.size) == 4 * node.size
            return f"{self.start(name)} + {step} * {node.shape[-1]}" if varies else self.start(name)

        for name in dict.fromkeys(it for node in cycle for it in (node.name, *data_of(node))):
            self._nodes[row_of(name)] = at_a_step(self._nodes[name])
            self._starts[row_of(name)] = row(name, "step")
        body = [
            f"const size_t step = {f'{steps - 1} - done' if backwards else 'done'};",
            "(void)step;",
        ]
        for node in delays:
            own, size = row(node.name, "step"), f"{node.shape[-1]} * sizeof(float)"
            before = row(node.inputs[0], "(step + 1)" if backwards else "(step - 1)")
            body += [
                f"if (done) memcpy({own}, {before}, {size});",
                f"else memset({own}, 0, {size});",
            ]
        body += [line for node in cycle if node not in delays for line in self._of(at_a_step(node))]
        return loop(steps, body, "done")

    def _of(self, node: Node) -> Lines:
        shapes = [self._nodes[name].shape for name in node.inputs]
        match node.primitive:
            case g.Map(formula):
                return self._map(node, formula)
            case g.Reduce(takes):
                first, step = _REDUCTIONS[takes]
                body = over_groups(node, shapes[0], first, step.format("x[{}]"), "y[{}] = total;")
                return self._call("reduce", node, node.inputs, body)
            case g.MatMul():
                sizes = "size_t rows, size_t inputs, size_t units"
                dense = self._header.function("dense", "void", f"{_WEIGHTED}, {sizes}", _DENSE)
                given = *self._weighted(node), node.positions, shapes[0][-1], node.shape[-1]
                return [f"{dense}({', '.join(map(str, given))});"]
            case g.BatchMatMul():
                return self._call("multiply", node, node.inputs, _products(node, *shapes))
            case g.Convolve(layer):
                function = self._header.function("convolve", "void", _WEIGHTED, _convolution(layer))
                return [f"{function}({', '.join(self._weighted(node))});"]
            case g.Pool(layer):
                return self._call("pool", node, node.inputs, _pooling(layer))
            case g.Embed(parts):
                return self._embedded(node, parts)
        inputs = list(zip(shapes, map(self.start, node.inputs)))
        return moved(self._header, "float", node, inputs, self.start(node.name))

    def _call(self, role: str, node: Node, inputs: Sequence[str], body: Lines) -> Lines:
        """Call a function of `y` and of its inputs, which are `x`, or `x0` and so on."""
        names = ["x"] if role in ("reduce", "pool") else [f"x{at}" for at in range(len(inputs))]
        parameters = ", ".join([*(f"const float *{each}" for each in names), "float *y"])
        function = self._header.function(role, "void", parameters, body)
        return [f"{function}({', '.join(map(self.start, [*inputs, node.name]))});"]

    def _map(self, node: Node, formula: Expression) -> Lines:
        numbers = formula.leaves("variable")
        inputs = [node.inputs[number] for number in numbers]
        shapes = [node.shape, *(self._nodes[name].shape for name in inputs)]

        def body(place: str, *places: str) -> Lines:
            values = (Symbol(f"x{at}[{index}]").expression for at, index in enumerate(places))
            traced = Traced(formula.replacing(dict(zip(map(variable, numbers), values))))
            return statements(f"y[{place}] = {{}};", traced)

        steps = [strides_of(each, len(node.shape)) for each in shapes]
        unused = [f"(void)x{at};" for at in range(len(inputs))] * (len(inputs) > 1)
        return self._call("map", node, inputs, unused + nest(node.shape, steps, body))

    def _weighted(self, node: Node) -> list[str]:
        """Give the addresses of a product's input, weights, bias and result."""
        x, weights, *bias = node.inputs
        if node.primitive == g.MatMul(transposed=True):
            own = self._header.reals("values", self._constants[weights].T)
        else:
            own = self.start(weights)
        zeros = np.zeros(node.shape[-1])
        offsets = self.start(bias[0]) if bias else self._header.reals("values", zeros)
        return [self.start(x), own, offsets, self.start(node.name)]

    def _embedded(self, node: Node, parts: Sequence[Part]) -> Lines:
        x = f"{self.start(node.inputs[0])} + row * {self._nodes[node.inputs[0]].shape[-1]}"
        y, calls, first = f"{self.start(node.name)} + row * {node.shape[-1]}", [], 0
        for part in parts:
            roles = [role for role, shape in part.shapes().items() if all(shape)]
            parameters = ", ".join(f"const float *{name}" for name in ("values", *roles))
            body = _embedding_body(part)
            function = self._header.function("embed", "void", f"{parameters}, float *units", body)
            arrays = (self.start(parameter(part, role)) for role in roles)
            given = offset(x, part.first_input), *arrays, offset(y, first)
            calls.append(f"{function}({', '.join(given)});")
            first += part.units
        return loop(node.positions, calls, "row")


def _products(node: Node, left: Shape, right: Shape) -> Lines:
    """Multiply stacks of matrices. It loops over the stack, rows, depth and columns."""
    *stack, rows, columns = node.shape
    a, b, y = (strides_of(each, len(node.shape)) for each in (left, right, node.shape))
    steps = [*a, 0], [*b[:-2], 0, *b[-2:]], [*y[:-1], 0, y[-1]]
    sums = nest(
        (*stack, rows, left[-1], columns), steps, lambda a, b, y: [f"y[{y}] += x0[{a}] * x1[{b}];"]
    )
    return [f"memset(y, 0, {node.size} * sizeof *y);", *sums]


def _convolution(layer: Convolution) -> Lines:
    filters, channels = layer.filters, 1 if layer.depthwise else layer.source.channels
    own = f"weights + (high * {layer.window.size[1]} + wide) * {channels * filters}"
    if layer.depthwise:
        sums = loop(filters, ["y[i] += pixel[i] * own[i];"])
    else:
        terms = loop(filters, [f"y[i] += value * own[channel * {filters} + i];"])
        sums = loop(channels, ["const float value = pixel[channel];", *terms], "channel")
    taps = over_taps(layer, "float", [f"const float *const own = {own};", *sums])
    return over_places(layer, [*loop(filters, ["y[i] = bias[i];"]), *taps])


def _pooling(layer: Pooling) -> Lines:
    is_mean = layer.takes == "mean"
    first, step = _REDUCTIONS["sum" if is_mean else "max"]
    taps = over_taps(layer, "float", [step.format("pixel[i]"), *["count++;"] * is_mean])
    body = [first, *["float count = 0;"] * is_mean, *taps, f"y[i] = total{' / count' * is_mean};"]
    return over_places(layer, loop(layer.source.channels, body))


def _embedding_body(part: Part) -> Lines:
    match part:
        case Rescaling():
            return loop(part.inputs, ["units[i] = values[i] * factor[i];"])
        case Curves():
            return _curves(part)
        case Lookup():
            row = bm.clip(Symbol("values[0]"), 0, part.rows - 1)
            copy = loop(part.units, [f"units[i] = table[row * {part.units} + i];"])
            return [*statements("const size_t row = (size_t){};", row), *copy]
        case _:
            assert_never(part)


def _curves(part: Curves) -> Lines:
    def own(role: str) -> Symbol:
        return Symbol(f"{role}[term * {part.inputs} + i]")

    value = Symbol("values[i]")
    lines = loop(part.units, ["units[i] = 0;"])
    if part.waves:
        waves = wave(SYMBOLIC, value * own("frequency") + own("phase"))
        lines += _mixed_in(part, waves, 0, part.waves)
    if part.ramps:
        ramps = ramp(SYMBOLIC, value, own("middle"), own("steepness"), part.height)
        lines += _mixed_in(part, ramps, part.waves, part.ramps)
    return lines


def _mixed_in(part: Curves, height: Tensor, first_term: int, terms: int) -> Lines:
    unit = f"level * {part.inputs} + i"
    share = f"mix[{offset(f'term * {part.units} + {unit}', first_term * part.units)}]"
    add = loop(part.depth, [f"units[{unit}] += height * {share};"], "level")
    body = [*statements("const float height = {};", height), *add]
    return loop(terms, loop(part.inputs, body), "term")
