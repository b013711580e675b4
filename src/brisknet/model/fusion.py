"""Fusion: turning a graph's nodes into a step's few operations, and putting those in order.

A cheap formula that follows a product, a convolution or a pooling becomes its *epilogue*. The other
formulas and reductions join in *loops*. Each node goes to the earliest *stage* at which its inputs
are ready, and those of one stage and shape are one loop. A value is stored only if another
operation reads it and cannot work it out again as cheaply.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from itertools import accumulate
from typing import Any, NamedTuple

from brisknet.data.dataset import FEATURES
from brisknet.expressions import IDENTITY, ZERO, Expression, applied, constant, scalar, variable
from brisknet.model import graph as g
from brisknet.model import step as steps
from brisknet.model.autodiff import ConvolveBack, EmbedBack, OuterProduct, PoolBack
from brisknet.model.formulas import UNCHANGED_GRAD
from brisknet.model.graph import Node
from brisknet.model.placing import Placed, Placement
from brisknet.model.randomness import Augmentation, DropoutSpec
from brisknet.model.recomputing import AGAIN, MOST_RECOMPUTED, with_recomputing
from brisknet.model.step import Loop, Operation, Result, Step, gradient_of
from brisknet.model.views import Shape, View

_MOST_IN_AN_EPILOGUE = 24
"""Instructions. An epilogue is repeated for every vector of a tile, which is slow to compile."""
_WIDEST_VECTOR = 16


@dataclass(frozen=True)
class Ending:
    """What a step does with the logits. It is given their buffer, and its own node's."""

    operations: Callable[[str, str], Iterable[Operation]]


@dataclass(frozen=True)
class Purpose:
    """What a step is to compute of some nodes, and the form that its features come in."""

    roots: Sequence[str]
    forward: Container[str]
    """The nodes that are no gradients."""
    deposits: Mapping[str, str]
    """Sums that go into the gradient of a parameter."""
    assigned: Mapping[str, str]
    """Nodes whose values a parameter takes."""
    sparse: bool
    augmentation: Augmentation


def fused(nodes: Mapping[str, Node], purpose: Purpose) -> Step:
    """Build the step that computes the purpose's roots."""
    needed = with_recomputing(g.needed_for(nodes, purpose.roots), purpose.forward)
    return _Fusion(needed, purpose).step()


class _Epilogue(NamedTuple):
    """A formula that ends an operation: of its result, or going back of (values, result)."""

    formula: Expression
    dropout: DropoutSpec | None = None
    values: str | None = None


class _Cycle(NamedTuple):
    """A recurrence: its delays, and the rest of its nodes in groups."""

    delays: list[Node]
    groups: "list[list[Node] | _Cycle]"


class _Fusion:
    def __init__(self, nodes: Mapping[str, Node], purpose: Purpose) -> None:
        self._purpose, self._placement = purpose, Placement(nodes)
        self._nodes, self._views = self._placement.nodes, self._placement.views
        self._targets = {name: self._views[name] for name in self._placement.stores}
        """Results that go somewhere other than a buffer of their own."""
        for name, owner in purpose.deposits.items():
            self._targets[name] = View.of(gradient_of(owner), nodes[name].shape)
        for name, owner in purpose.assigned.items():
            self._targets[name] = View.of(owner, nodes[name].shape)
        self._epilogues: dict[str, _Epilogue] = {}
        self._find_epilogues()
        self._readers = g.readers_of(self._nodes.values())
        self._domains: dict[str, Shape] = {}
        self._recomputed: dict[str, tuple[int, frozenset[str]]] = {}
        """Formulas that their readers work out themselves: their cost, and what they read."""
        for node in filter(_is_in_a_loop, self._nodes.values()):
            self._domains[node.name] = self._domain(node)
            self._consider_recomputing(node)
        others = (node for node in self._nodes.values() if not _is_in_a_loop(node))
        self._stored = {name for node in others for name in node.inputs} | set(self._targets)

    def step(self) -> Step:
        operations = self._operations(self._groups(self._nodes, g.cycles_of(self._nodes)))
        # A gradient whose update is fused with it must follow every reader of its weights.
        last = [
            each for each in operations if isinstance(each, steps.Gradient) and not each.is_partial
        ]
        order = {name: place for place, name in enumerate(self._nodes)}
        last.sort(key=lambda each: order[each.parameter])
        moved = set(map(id, last))
        operations = [each for each in operations if id(each) not in moved] + last
        used = {name for each in operations for name in steps.names_in(each)}
        owners = ((name, it) for name, it in self._placement.buffers.items() if name in used)
        buffers = {name: it for name, it in owners if not isinstance(it.primitive, g.Parameter)}
        return Step(
            tuple(operations),
            widths={name: node.shape[-1] for name, node in buffers.items()},
            positions={
                name: node.positions for name, node in buffers.items() if node.positions > 1
            },
            unbatched=frozenset(name for name, node in buffers.items() if not node.batched),
            reuses=_reuses(operations, buffers),
        )

    def _find_epilogues(self) -> None:
        """Merge each formula that can be an epilogue with the node before it."""
        readers = g.readers_of(self._nodes.values())
        for node in list(self._nodes.values()):
            if not isinstance(node.primitive, g.Map) or node.name in self._targets:
                continue
            for source in (self._nodes.get(each) for each in node.inputs):
                if not source or len(readers[source.name]) > 1 or source.name in self._epilogues:
                    continue
                if epilogue := self._epilogue(source, node, node.primitive):
                    inputs = (*source.inputs, *filter(None, [epilogue.values]))
                    self._nodes[node.name] = replace(source, name=node.name, inputs=inputs)
                    self._epilogues[node.name] = epilogue
                    del self._nodes[source.name], self._placement.buffers[source.name]
                    break

    def _epilogue(self, source: Node, node: Node, ending: g.Map) -> _Epilogue | None:
        primitive: object = source.primitive
        formula, dropout = ending.formula, ending.dropout
        goes_back = primitive == g.MatMul(True) or isinstance(primitive, ConvolveBack | PoolBack)
        if not (goes_back or isinstance(primitive, g.MatMul | g.Convolve)):
            return None
        others = [each for each in node.inputs if each != source.name]
        can_drop = isinstance(primitive, g.MatMul) and node.positions == 1
        if (
            node.shape != source.shape
            or len(others) > goes_back
            or (dropout and not can_drop)
            or formula.cost > _MOST_IN_AN_EPILOGUE
            or not set(formula.leaves("scalar")) <= ({"keep"} if goes_back else set())
        ):
            return None
        if not goes_back:
            return _Epilogue(formula, dropout)
        for values in others:
            is_own_buffer = self._views[values] == View.of(values, node.shape)
            is_at_hand = isinstance(primitive, g.MatMul) or (
                self._views[source.inputs[0]].buffer == values
            )
            is_batched = self._placement.buffers[self._views[values].buffer].batched
            if not (
                values.removesuffix(AGAIN) in self._purpose.forward
                and is_own_buffer
                and is_at_hand
                and is_batched
            ):
                return None
        formula = formula.of(*(variable(each == source.name) for each in node.inputs))
        return _Epilogue(formula, dropout, others[0] if others else None)

    def _domain(self, node: Node) -> Shape:
        """Give the shape of the loop that a node belongs in.

        A value that is one for each row stays in the loop over those rows.
        """
        if isinstance(node.primitive, g.Reduce):
            source = self._nodes[node.inputs[0]]
            is_by_row = source.shape[-1] == 1 and _can_be_read_at_once(source, self._nodes)
            return self._domains[source.name] if is_by_row else source.shape
        if node.shape[-1] == 1 and not getattr(node.primitive, "dropout", None):
            for source in (self._nodes[each] for each in node.inputs):
                is_alike = (source.shape, source.batched) == (node.shape, node.batched)
                if is_alike and _can_be_read_at_once(source, self._nodes):
                    return self._domains[source.name]
        return node.shape

    def _consider_recomputing(self, node: Node) -> None:
        """Leave a formula to its readers if it has only one, or is as cheap as reading it."""
        if not isinstance(node.primitive, g.Map) or node.primitive.dropout:
            return
        cost, reads = node.primitive.formula.cost, frozenset[str]()
        for source in (self._nodes[each] for each in node.inputs):
            if (source.shape, source.batched) == (node.shape, node.batched):
                more, theirs = self._recomputed.get(source.name, (0, frozenset([source.name])))
                cost, reads = cost + more, reads | theirs
        is_cheap = cost <= MOST_RECOMPUTED and len(reads) <= 1
        if is_cheap or len({each.name for each in self._readers[node.name]}) == 1:
            self._recomputed[node.name] = cost, reads

    def _loop_of(self, node: Node) -> tuple[Shape, bool, bool]:
        """Give what nodes must have in common to share a loop."""
        reduces = isinstance(node.primitive, g.Reduce)
        batched = self._nodes[node.inputs[0]].batched if reduces else node.batched
        return self._domains[node.name], batched, node.name in self._purpose.assigned

    def _groups(
        self, nodes: Mapping[str, Node], cycles: list[list[Node]]
    ) -> list[list[Node] | _Cycle]:
        """Sort nodes into stages, and those of a stage into loops. A cycle counts as one node."""
        unit_of = {name: name for name in nodes}
        unit_of |= {node.name: cycle[0].name for cycle in cycles for node in cycle}
        inner = {cycle[0].name: self._cycle(cycle) for cycle in cycles}
        sources: dict[str, dict[str, None]] = {unit: {} for unit in unit_of.values()}
        for name, node in nodes.items():
            own = (unit_of[each] for each in node.inputs if each in nodes)
            sources[unit_of[name]] |= {each: None for each in own if each != unit_of[name]}
        stages: dict[str, int] = {}
        for unit in TopologicalSorter(sources).static_order() if cycles else sources:
            joins = unit not in inner and _is_in_a_loop(nodes[unit])
            stages[unit] = max(
                (
                    stages[each] + (not joins or each in inner or not self._joins(each, unit))
                    for each in sources[unit]
                ),
                default=0,
            )
        groups: dict[Hashable, Any] = defaultdict(list)
        for unit in sorted(sources, key=stages.__getitem__):
            if unit in inner:
                groups[unit] = inner[unit]
            elif not isinstance(nodes[unit].primitive, (g.Parameter, Placed)):
                node = nodes[unit]
                groups[(stages[unit], self._loop_of(node)) if _is_in_a_loop(node) else unit].append(
                    node
                )
        return list(groups.values())

    def _joins(self, source: str, reader: str) -> bool:
        first, second = self._nodes[source], self._nodes[reader]
        is_at_once = _can_be_read_at_once(first, self._nodes)
        return is_at_once and self._loop_of(first) == self._loop_of(second)

    def _cycle(self, nodes: list[Node]) -> _Cycle:
        delays = [node for node in nodes if isinstance(node.primitive, g.Delay)]
        return _Cycle(delays, self._groups({it.name: it for it in nodes if it not in delays}, []))

    def _operations(self, groups: list[list[Node] | _Cycle]) -> list[Operation]:
        """Make the operations, last first, since only its readers tell what a loop must store."""
        made: list[list[Operation]] = []
        for group in reversed(groups):
            if isinstance(group, _Cycle):
                made.append([self._scan(group)])
            else:
                made.append(
                    list(self._loop(group) if _is_in_a_loop(group[0]) else self._own(*group))
                )
        return [each for own in reversed(made) for each in own]

    def _scan(self, cycle: _Cycle) -> steps.Scan:
        first = cycle.delays[0]
        assert isinstance(first.primitive, g.Delay)
        backwards, start, carry = first.primitive.backwards, [], []
        for delay in cycle.delays:
            target, source = (self._views[each] for each in (delay.name, *delay.inputs))
            source = source.sliced(0, 1 if backwards else -1, delay.shape[0])
            start.append(_one_step(Loop(delay.shape, True, (), (Result(ZERO, target),))))
            carry.append(_one_step(Loop(delay.shape, True, (source,), (Result(IDENTITY, target),))))
        body = (
            _one_step(it) if isinstance(it, Loop) else it for it in self._operations(cycle.groups)
        )
        return steps.Scan(first.shape[0], backwards, tuple(start), tuple(carry), tuple(body))

    def _loop(self, group: list[Node]) -> Iterator[Loop]:
        stored = [node for node in group if node.name in self._stored]
        if not stored:
            return
        shape, members = self._domains[group[0].name], {node.name for node in group}
        inputs: dict[View | DropoutSpec, Expression] = {}
        known: dict[str, Expression] = {}

        def given(source: View | DropoutSpec) -> Expression:
            return inputs.setdefault(source, variable(len(inputs)))

        def operand(name: str, reader: Node) -> Expression:
            source = self._nodes[name]
            is_alike = (source.shape, source.batched) == (reader.shape, reader.batched)
            is_alike |= isinstance(reader.primitive, g.Reduce)
            if name in members or (name in self._recomputed and is_alike):
                return formula(source)
            self._stored.add(name)
            return given(self._views[name].broadcast_to(shape))

        def formula(node: Node) -> Expression:
            if node.name not in known:
                used = node.inputs[: -1 if node.name.endswith(AGAIN) else None]
                operands = [operand(each, node) for each in used]
                known[node.name] = _formula(node, operands, self._nodes, given)
            return known[node.name]

        for node in (each for each in group if each.name not in self._recomputed):
            formula(node)  # in order, so that a long chain needs no deep recursion
        results = []
        for node in stored:
            view = self._targets.get(node.name) or self._views[node.name]
            combines = None if _can_be_read_at_once(node, self._nodes) else node.primitive.takes  # type: ignore[union-attr]
            wide = view.broadcast_to((*shape[:-1], view.shape[-1]))
            results.append(Result(formula(node), wide, combines))
        yield Loop(shape, self._loop_of(group[0])[1], tuple(inputs), tuple(results))

    def _own(self, node: Node) -> Iterator[Operation]:
        """Yield the operations of a node that is in no loop."""
        primitive: object = node.primitive
        name, given = node.name, [self._views[each].buffer for each in node.inputs]
        back = self._epilogues.get(name, _Epilogue(UNCHANGED_GRAD))
        activation, dropout, values = self._epilogues.get(name, _Epilogue(IDENTITY))
        source, second, third = [*given, "", "", ""][:3]
        is_sparse = (
            self._purpose.sparse and getattr(self._nodes.get(source), "primitive", 0) == g.Input()
        )
        match primitive:
            case g.Input(None):
                yield from [] if self._purpose.sparse else [steps.Gather(FEATURES, name)]
            case g.Input(pixels) if pixels:
                yield steps.GatherImages(pixels, FEATURES, self._purpose.augmentation, name)
            case g.AllReduce():
                yield steps.Total(source, name)
            case g.MatMul(False):
                kind, source = (
                    (steps.SparseForward, FEATURES) if is_sparse else (steps.Forward, source)
                )
                yield kind(source, second, third or None, name, activation, dropout)
            case g.MatMul():
                values = values or self._forward_input(second, node)
                yield steps.Backward(source, second, values, name, back.formula, dropout)
            case OuterProduct(owner) if is_sparse:
                yield steps.SparseGradient(FEATURES, second, owner)
            case OuterProduct(owner):
                values, grad = (source, second) if second else (None, source)
                yield steps.Gradient(values, grad, owner, self._is_partial(owner, node))
            case g.BatchMatMul():
                yield _matrix_products(*(self._views[each] for each in (*node.inputs, name)))
            case g.Convolve(layer):
                yield steps.Convolve(
                    replace(layer, activation=activation), source, second, third or None, name
                )
            case ConvolveBack(layer, learns):
                output = name if self._readers[name] else None
                yield steps.ConvolveBackward(
                    layer, source, second, third, learns, output, back.formula
                )
            case g.Pool(layer):
                yield steps.Pool(layer, source, name)
            case PoolBack(layer):
                yield steps.PoolBackward(layer, source, second, third, name, back.formula)
            case g.Embed(parts) | EmbedBack(parts):
                for part, first in zip(parts, accumulate((it.units for it in parts), initial=0)):
                    if isinstance(primitive, g.Embed):
                        yield steps.Embed(part, source, name, first)
                    else:
                        yield steps.EmbeddingGradient(part, source, second, first)
            case Ending(operations):
                yield from operations(source, name)

    def _forward_input(self, weights: str, back: Node) -> str:
        """Name the buffer whose gradient a product is, since threads divide the two alike."""
        forward = self._readers[weights][0]
        source = self._nodes[forward.inputs[0]]
        is_plain = forward is not back and source.shape == back.shape and back.positions == 1
        return self._views[source.name].buffer if is_plain else back.name

    def _is_partial(self, owner: str, node: Node) -> bool:
        uses = [each for each in self._readers[owner] if each.name in self._purpose.forward]
        is_plain = len(uses) == 1 and uses[0].primitive == g.MatMul()
        return not is_plain or self._nodes[node.inputs[0]].positions > 1


def _is_in_a_loop(node: Node) -> bool:
    return isinstance(node.primitive, (g.Map, g.Reduce))


def _can_be_read_at_once(node: Node, nodes: Mapping[str, Node]) -> bool:
    """Tell whether a loop knows a node's values row by row, and not only when it has ended."""
    if isinstance(node.primitive, g.Reduce):
        return node.shape[-1] < nodes[node.inputs[0]].shape[-1]
    return isinstance(node.primitive, g.Map)


def _formula(
    node: Node,
    operands: list[Expression],
    nodes: Mapping[str, Node],
    given: Callable[[DropoutSpec], Expression],
) -> Expression:
    if isinstance(node.primitive, g.Reduce):
        is_along_rows = _can_be_read_at_once(node, nodes)
        return applied(f"row_{node.primitive.takes}", *operands) if is_along_rows else operands[0]
    assert isinstance(node.primitive, g.Map)
    if not (dropout := node.primitive.dropout):
        return node.primitive.formula.of(*operands)
    formula = node.primitive.formula.replacing({scalar("keep"): constant(1 - dropout.rate)})
    scaled = applied("multiply", formula.of(*operands), constant(1 / (1 - dropout.rate)))
    return applied("where", given(dropout), scaled, ZERO)


def _one_step(loop: Loop) -> Loop:
    inputs = (each.sliced(0, 0, 1) if isinstance(each, View) else each for each in loop.inputs)
    results = (each._replace(view=each.view.sliced(0, 0, 1)) for each in loop.results)
    return Loop((1, *loop.shape[1:]), loop.batched, tuple(inputs), tuple(results))


def _matrix_products(*views: View) -> steps.MatrixProducts:
    """Broadcast the stacks of left, right and output to one shape."""
    rank = max(len(each.shape) for each in views)
    stack = tuple(map(max, *(((1,) * rank + each.shape)[-rank:-2] for each in views)))
    return steps.MatrixProducts(*(each.broadcast_to((*stack, *each.shape[-2:])) for each in views))


def _reuses(operations: list[Operation], buffers: Mapping[str, Node]) -> dict[str, str]:
    """Give each large buffer the memory of the latest like it that is of no more use.

    Those with padding keep their own, since kernels count on what it holds.
    """
    large = {
        name: (node.positions, node.shape[-1])
        for name, node in buffers.items()
        if node.batched and node.positions > 1 and node.shape[-1] % _WIDEST_VECTOR == 0
    }
    if not large:
        return {}
    touched = [
        [name for name in dict.fromkeys(steps.names_in(it)) if name in large] for it in operations
    ]
    last = {name: place for place, names in enumerate(touched) for name in names}
    memory: dict[str, str] = {}
    free: dict[tuple[int, int], list[str]] = defaultdict(list)
    for place, (operation, names) in enumerate(zip(operations, touched)):
        ending = [name for name in names if last[name] == place]
        for name in (each for each in names if each not in memory):
            spent = (it for it in ending if it in memory and _can_overwrite(operation, it, name))
            if source := next((it for it in spent if large[it] == large[name]), None):
                ending.remove(source)
            memory[name] = memory[source] if source else (free[large[name]] or [name]).pop()
        for name in ending:
            free[large[name]].append(memory[name])
    return {name: owner for name, owner in memory.items() if name != owner}


def _can_overwrite(operation: Operation, source: str, target: str) -> bool:
    """Tell whether a loop reads each value of one buffer just where it writes that of another."""
    if not isinstance(operation, Loop):
        return False
    reads = [each for each in operation.inputs if isinstance(each, View) and each.buffer == source]
    writes = [each for each in operation.results if each.view.buffer == target]
    plain = View.of(source, operation.shape).broadcast_to(operation.shape)
    is_stored = [(each.view, each.combines) for each in writes] == [
        (replace(plain, buffer=target), None)
    ]
    return reads == [plain] and is_stored
