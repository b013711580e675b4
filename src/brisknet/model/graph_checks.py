"""The type rules of a graph. Kernels trust its shapes, so one from a file must pass them too."""

import math
from collections.abc import Sequence

import numpy as np

from brisknet.errors import BrisknetError
from brisknet.model import graph as g
from brisknet.model.embedding import Lookup, inputs_of, parameter
from brisknet.model.formulas import ACTIVATIONS
from brisknet.model.graph import Graph, Node
from brisknet.model.stages import Extent
from brisknet.model.views import Shape

MOST_NODES, MOST_AXES, MOST_VALUES = 20_000, 6, 1 << 30
MOST_UNROLLED = 2_000_000
"""The steps of all recurrences times their operations, each of which a back end plans."""
_IN_A_CYCLE = (g.Map, g.Reduce, g.MatMul, g.Slice, g.Concat, g.Delay)


def check_graph(graph: Graph) -> None:
    """Raise `BrisknetError` unless every node's inputs fit it."""
    named = graph.named
    if not 0 < len(graph.nodes) <= MOST_NODES:
        raise BrisknetError(
            f"a network may have {MOST_NODES:,} operations, not {len(graph.nodes):,}"
        )
    _require(len(named) == len(graph.nodes), "two tensors have one name")
    _require(isinstance(graph.input.primitive, g.Input), "the input must come first")
    earlier = set(graph.parameters)
    for node in graph.nodes:
        known = named.keys() if isinstance(node.primitive, g.Delay) else earlier
        _require(all(each in known for each in node.inputs), f"{node.name} reads a later tensor")
        _require(node is graph.input or not isinstance(node.primitive, g.Input), "a second input")
        check_node(node, [named[each] for each in node.inputs])
        earlier.add(node.name)
    logits = named.get(graph.logits)
    _require(logits and logits.batched and len(logits.shape) == 1, "the output must be a row")
    _require(graph.output_activation in ACTIVATIONS, "the output's activation is unknown")
    _check_notes(graph)
    _check_sharing(graph)
    for cycle in (cycles := g.cycles_of(named)):
        _check_cycle(cycle, graph)
    if (unrolled := sum(len(cycle) * cycle[0].shape[0] for cycle in cycles)) > MOST_UNROLLED:
        raise BrisknetError(
            f"the network's recurrences have {unrolled:,} operations over all their steps, and "
            f"the limit is {MOST_UNROLLED:,}. Shorten the sequences, as by pooling."
        )


def check_node(node: Node, inputs: Sequence[Node]) -> None:
    """Raise `BrisknetError` unless a node's shape is what its primitive makes of these inputs."""
    if not (0 < len(node.shape) <= MOST_AXES and min(node.shape) > 0 and node.size <= MOST_VALUES):
        raise BrisknetError(
            f"a tensor may have 1 to {MOST_AXES} axes and 1 to {MOST_VALUES:,} values a sample, "
            f"not the shape {node.shape}"
        )
    try:
        fits = _fits(node, inputs)
    except (ValueError, IndexError):
        fits = False
    if not fits:
        shapes = " and ".join(str(each.shape) for each in inputs) or "nothing"
        kind = type(node.primitive).__name__
        raise BrisknetError(f"a {kind} of {shapes} cannot have the shape {node.shape}")


def extent_of(shape: Shape) -> Extent:
    """See a sequence as an image that is one pixel high."""
    return Extent(*(1, 1, *shape)[-3:])


def _fits(node: Node, inputs: Sequence[Node]) -> bool:
    shape, shapes = node.shape, [each.shape for each in inputs]
    batched = [each.batched for each in inputs]
    is_like_first = batched[:1] == [node.batched]
    has_parameters = all(isinstance(each.primitive, g.Parameter) for each in inputs[1:])
    match node.primitive:
        case g.Parameter():
            return not inputs and not node.batched
        case g.Input(None):
            return not inputs and node.batched and len(shape) == 1
        case g.Input(pixels) if pixels:
            wanted = {pixels.parameter(role): each for role, each in pixels.shapes().items()}
            return node.batched and shape == pixels.source.shape and _are(inputs, wanted)
        case g.Map(formula, dropout):
            is_closed = max(formula.leaves("variable"), default=-1) < len(inputs)
            is_closed &= not formula.looks_along_rows and "keep" not in formula.leaves("scalar")
            covers = np.broadcast_shapes(shape, *shapes) == shape and node.batched >= any(batched)
            return is_closed and covers and not dropout
        case g.Reduce(takes):
            (source,) = shapes
            is_along_rows = is_like_first and shape == (*source[:-1], 1)
            is_across = shape[-1] == source[-1] and np.broadcast_shapes(shape, source) == source
            return is_along_rows or (
                is_across and (is_like_first or (batched[0] and takes == "sum"))
            )
        case g.AllReduce():
            return shapes == [shape] and inputs[0].primitive == g.Reduce() and is_like_first
        case g.MatMul(transposed):
            source, weights, *bias = shapes
            depth, units = weights[::-1] if transposed else weights
            fits = source == (*shape[:-1], depth) and shape[-1] == units and has_parameters
            return fits and bias in ([], [(units,)][transposed:]) and is_like_first and node.batched
        case g.BatchMatMul():
            (*stack, rows, depth), (*others, terms, columns) = shapes
            wanted_shape = (*np.broadcast_shapes(tuple(stack), tuple(others)), rows, columns)
            return shape == wanted_shape and depth == terms and node.batched == any(batched)
        case g.Convolve(layer) | g.Pool(layer):
            own = list(layer.shapes().values())
            fits = (
                shapes[1:] in (own, own[:1]) and has_parameters and layer.activation == "identity"
            )
            extents = extent_of(shapes[0]), extent_of(shape)
            fits &= extents == (layer.source, layer.result) and max(len(shape), len(shapes[0])) < 4
            return fits and layer.is_sound() and is_like_first and node.batched
        case g.Embed(parts):
            wanted = {parameter(p, role): each for p in parts for role, each in p.shapes().items()}
            fits = all(
                0 <= each.first_input < inputs_of(each).stop <= shapes[0][-1] for each in parts
            )
            fits &= shape == (*shapes[0][:-1], sum(each.units for each in parts))
            return fits and _are(inputs[1:], wanted) and is_like_first and node.batched
        case g.Concat(axis):
            rest = {(*each[:axis], *each[axis + 1 :], len(each)) for each in [shape, *shapes]}
            fits = len(rest) == 1 and shape[axis] == sum(each[axis] for each in shapes)
            return fits and axis >= 0 and node.batched == any(batched)
        case g.Slice(axis, start):
            (source,) = shapes
            fits = (*source[:axis], shape[axis], *source[axis + 1 :]) == shape and axis >= 0
            return fits and 0 <= start <= source[axis] - shape[axis] and is_like_first
        case g.Reshape():
            return list(map(math.prod, shapes)) == [node.size] and is_like_first
        case g.Transpose(order):
            (source,) = shapes
            fits = sorted(order) == list(range(len(source)))
            return fits and shape == tuple(source[axis] for axis in order) and is_like_first
        case g.Delay():
            return shapes == [shape] and len(shape) == 2 and is_like_first and node.batched
    return shapes == [shape] * 2 and batched == [node.batched] * 2


def _are(inputs: Sequence[Node], parameters: dict[str, Shape]) -> bool:
    given = {each.name: each.shape for each in inputs if isinstance(each.primitive, g.Parameter)}
    return given == parameters and len(inputs) == len(given)


def _check_notes(graph: Graph) -> None:
    named = graph.named
    for name, rate in graph.dropout:
        is_map = name in named and isinstance(named[name].primitive, g.Map) and named[name].batched
        _require(is_map and 0 <= rate < 1, "dropout must follow a formula, at a rate below 1")
    for name, source in graph.running:
        is_free = name in graph.parameters and not graph.parameters[name].learnt
        fits = is_free and source in named and named[source].shape == named[name].shape
        _require(fits and not named[source].batched, f"{name} cannot be a running statistic")
    _require(all(node in named for _, node in graph.labels), "a layer's values are missing")


def _check_sharing(graph: Graph) -> None:
    """Check that whatever is laid out for one kind of kernel is read by no other."""
    laid_out = [*graph.products, *graph.filters]
    for node in graph.nodes:
        if isinstance(node.primitive, g.Embed):
            parts = (each for each in node.primitive.parts if not isinstance(each, Lookup))
            laid_out += [parameter(each, role) for each in parts for role in each.shapes()]
    for name in laid_out:
        kinds = {_kind_of(node, name) for node in graph.readers[name]}
        _require(len(kinds) == 1 and name not in dict(graph.running), f"{name} has unlike uses")
    for node in graph.nodes:
        is_partial = not node.batched and any(graph.named[each].batched for each in node.inputs)
        are_totals = all(
            isinstance(each.primitive, g.AllReduce) for each in graph.readers[node.name]
        )
        _require(are_totals or not is_partial, "a sum over the batch is not completed")


def _kind_of(reader: Node, name: str) -> object:
    primitive = reader.primitive
    suits = primitive.layer.suits_winograd if isinstance(primitive, g.Convolve) else None
    return type(primitive), suits, reader.inputs[0] == name


def _check_cycle(cycle: list[Node], graph: Graph) -> None:
    steps, dropped = cycle[0].shape[0], dict(graph.dropout)
    delays = {node.primitive for node in cycle if isinstance(node.primitive, g.Delay)}
    _require(len(delays) == 1, "a recurrence runs both ways")
    for node in cycle:
        is_plain = isinstance(node.primitive, _IN_A_CYCLE) and node.name not in dropped
        keeps_time = len(node.shape) == 2 and node.shape[0] == steps
        keeps_time &= getattr(node.primitive, "axis", 1) == 1
        _require(is_plain and keeps_time, f"a recurrence holds a {type(node.primitive).__name__}")


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise BrisknetError(f"the network is not sound: {problem}")
