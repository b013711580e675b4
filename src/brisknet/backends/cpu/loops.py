"""Lowering the operations on views: fused loops, totals over the batch, and stacks of products.

Each partition takes its own samples. It also has its own copy of whatever is unbatched, and works
that out for itself, which is quicker than waiting for another.
"""

from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from brisknet.backends.cpu.context import BY_ROWS, OWN_COPY, CpuContext, Strided, partials_of
from brisknet.backends.cpu.layout import FLOAT_BYTES, array_at, blocks
from brisknet.backends.cpu.program import CpuTask
from brisknet.expressions import IDENTITY, constant, terms_of, variable
from brisknet.kernels.images import fill
from brisknet.kernels.loops import NEUTRAL, UNROLLED_VECTORS, Layout, Sink, Source, loop
from brisknet.kernels.small_products import multiply_stacks
from brisknet.model.randomness import DropoutSpec, dropout_threshold
from brisknet.model.step import Loop, MatrixProducts, Total, gradient_of
from brisknet.model.views import View

_PLAIN_CONSTANTS = (0, 1, -1, 0.5, 2)
"""Any other is an argument, so that loops which differ only in a rate or a size share a kernel."""
_MOST_IN_A_SUM = 1024
"""The rows that are added in registers, before that sum joins the total."""


class _Axis(NamedTuple):
    """One axis of a kernel's grid: its length, and each operand's stride along it."""

    length: int
    strides: tuple[int, ...]


def lower_loop(context: CpuContext, operation: Loop, begun: Collection[str] = ()) -> CpuTask:
    """Lower a loop. Its sums are added to the gradients of the parameters that are `begun`."""
    inputs = [each for each in operation.inputs if isinstance(each, View)]
    results = operation.results
    assigns = results[0].view.buffer in context.memory.layouts
    partitions: list[list[bytes]] = [[] for _ in range(context.partitions)]
    started = set(map(gradient_of, begun))
    fresh = {
        it.view.buffer: it.combines
        for it in results
        if it.combines and it.view.buffer not in started
    }
    for partition, calls in enumerate(partitions[: 1 if assigns else None]):
        calls += [_filling(context, name, partition, NEUTRAL[it]) for name, it in fresh.items()]
        calls += _LoopCalls(context, operation, partition).calls()
    return CpuTask(partitions, _keys(context, inputs), _keys(context, [it.view for it in results]))


def lower_total(context: CpuContext, operation: Total) -> Iterator[CpuTask]:
    """Let every partition add up all the parts, once any other processes have added theirs."""
    first, floats = context.own_floats(operation.input, 0)
    apart = (context.own_floats(operation.input, 1)[0] - first) // FLOAT_BYTES
    if exchange := context.step.all_reduce:
        yield context.host.task(
            context.partitions, exchange, [array_at(first, apart * context.partitions)]
        )
    sinks = (Sink(IDENTITY, True, False, "sum", True),)
    kernel = loop(context.memory.cpu, floats, 1, (Source("padded", False),), sinks)
    arguments = {"count0": context.partitions, "x0": first, "x0_0": apart, "y0_0": 0}
    partitions = [
        [
            _filling(context, operation.output, partition, 0),
            kernel.bind(arguments | {"y0": context.own_floats(operation.output, partition)[0]}),
        ]
        for partition in range(context.partitions)
    ]
    yield CpuTask(partitions, {operation.input: None}, {operation.output: OWN_COPY})


def lower_matrix_products(context: CpuContext, operation: MatrixProducts) -> CpuTask:
    cpu, views = context.memory.cpu, (operation.left, operation.right, operation.output)
    *stack, rows, columns = operation.output.shape
    is_batched = any(context.is_batched(each.buffer) for each in views)
    partitions = []
    for partition, samples in enumerate(context.own_rows()):
        left, right, output = placed = [context.placed(each, partition) for each in views]
        axes = _grid([len(samples)] * is_batched + stack, placed, is_batched)
        down = _Axis(rows, (left.strides[-2], 0, output.strides[-2]))
        along = _Axis(operation.left.shape[-1], (left.strides[-1], right.strides[-2], 0))
        for _ in list(axes):  # shared matrices on either side make one larger product
            if taller := _merged(axes[-1], down, zero=1):
                down, _ = taller, axes.pop()
            elif deeper := _merged(axes[-1], along, zero=2):
                along, _ = deeper, axes.pop()
        adds = any(not each.strides[2] for each in axes)
        calls = [_filling(context, operation.output.buffer, partition, 0)] if adds else []
        arguments = _grid_arguments(axes, ("left", "right", "output"))
        arguments |= {"rows": down.length, "depth": along.length, "left": left.address}
        arguments |= {"left_row_stride": down.strides[0], "output_row_stride": down.strides[2]}
        arguments |= {"left_column_stride": along.strides[0], "right_row_stride": along.strides[1]}
        for part in blocks(
            range(columns), cpu.family.tile.vectors * cpu.family.lanes, cpu.family.lanes
        ):
            skipped = FLOAT_BYTES * part.start
            places = {"right": right.address + skipped, "output": output.address + skipped}
            calls.append(multiply_stacks(cpu, len(axes), len(part), adds).bind(arguments | places))
        partitions.append(calls)
    return CpuTask(partitions, _keys(context, views[:2]), _keys(context, views[2:]))


class _LoopCalls:
    """Binds a loop's kernel for one partition."""

    def __init__(self, context: CpuContext, operation: Loop, partition: int) -> None:
        self._cpu, self._loop, samples = (
            context.memory.cpu,
            operation,
            context.own_rows()[partition],
        )
        self._sources = [
            context.placed(each, partition)
            if isinstance(each, View)
            else _units(operation, samples)
            for each in operation.inputs
        ]
        self._targets = [context.placed(each.view, partition) for each in operation.results]
        self._sums = any(each.combines for each in operation.results)
        lengths = [len(samples)] * operation.batched + list(operation.shape[:-1])
        self._axes = _grid(lengths, [*self._sources, *self._targets], operation.batched, self._sums)
        terms = terms_of(*(each.formula for each in operation.results))
        self._reduces = any(each.operation.startswith("row_") for each in terms)
        numbers = (each.value for each in terms if each.operation == "constant")
        self._constants = [each for each in numbers if each not in _PLAIN_CONSTANTS]

    def calls(self) -> Iterator[bytes]:
        """Yield one call, or for the sums of wide rows, those that take a block at a time."""
        width, block = self._loop.shape[-1], UNROLLED_VECTORS * self._cpu.family.lanes
        *outer, inner = self._axes or [_Axis(1, (0,) * len(self._sources + self._targets))]
        if width <= block or self._reduces or not self._sums:
            yield self._call([*outer, inner], 0, width)
            return
        strides = tuple(block * each.strides[-1] for each in self._sources + self._targets)
        yield self._call([*outer, _Axis(width // block, strides), inner], 0, block)
        if rest := width % block:
            yield self._call([*outer, inner], width - rest, rest)

    def _call(self, axes: list[_Axis], first: int, width: int) -> bytes:
        given, results = self._loop.inputs, self._loop.results
        names = [f"x{n}" for n in range(len(given))] + [f"y{n}" for n in range(len(results))]
        arguments: dict[str, float] = {**_grid_arguments(axes, names), "first_row": 0}
        for name, each, source in zip(names, self._sources + self._targets, [*given, *results]):
            is_mask = isinstance(source, DropoutSpec)
            arguments[name] = each.address + first * each.strides[-1] * (
                1 if is_mask else FLOAT_BYTES
            )
            arguments[f"{name}_column"] = each.strides[-1]
            if isinstance(source, DropoutSpec):
                arguments[f"{name}_seed"] = source.seed
                arguments[f"{name}_threshold"] = dropout_threshold(source.rate)
        stays = [not stride for stride in axes[-1].strides]
        is_whole = width % self._cpu.family.lanes == 0
        sources = [
            Source("dropout" if isinstance(source, DropoutSpec) else _layout(each, is_whole), does)
            for source, each, does in zip(given, self._sources, stays)
        ]
        lifted = {}
        for number, value in enumerate(self._constants, len(sources)):
            lifted[constant(value)], arguments[f"x{number}"] = variable(number), value
            sources.append(Source("constant", True))
        sinks = []
        for result, target, does in zip(results, self._targets, stays[len(given) :]):
            is_narrow = result.view.shape[-1] < self._loop.shape[-1]
            is_padded = target.is_padded or (is_whole and not is_narrow)
            formula = result.formula.replacing(lifted) if lifted else result.formula
            sinks.append(Sink(formula, is_padded, is_narrow, result.combines, does))
        return loop(self._cpu, width, len(axes), tuple(sources), tuple(sinks)).bind(arguments)


def _layout(source: Strided, is_whole: bool) -> Layout:
    if source.strides[-1] != 1:
        return "strided" if source.strides[-1] else "repeated"
    return "padded" if source.is_padded or is_whole else "tight"


def _units(operation: Loop, samples: range) -> Strided:
    """Describe dropout's counters as if they were an array: a row's number, and then a unit's."""
    _, strides = View.of("", operation.shape).resolved(operation.shape[-1])
    return Strided(samples.start << 32, 1 << 32, strides, False)


def _grid(
    lengths: list[int], operands: Sequence[Strided], has_samples: bool, sums: bool = False
) -> list[_Axis]:
    """List the axes of these lengths, and merge those along which every operand runs on evenly.

    The result's form does not depend on the number of samples, so all batches share a kernel.
    """
    columns = zip(*([it.sample_stride] * has_samples + it.strides for it in operands))
    axes: list[_Axis] = []
    for place, axis in reversed(list(enumerate(map(_Axis, lengths, columns)))):
        is_samples = has_samples and not place
        merged = _merged(axis, axes[0]) if axes else None
        if merged and not (sums and (is_samples or merged.length > _MOST_IN_A_SUM)):
            axes[0] = merged
        elif axis.length > 1 or is_samples:
            axes.insert(0, axis)
    return axes


def _merged(outer: _Axis, inner: _Axis, zero: int | None = None) -> _Axis | None:
    """Make one axis of two, if it can be. The operand `zero` must not move along it."""
    if zero is not None and outer.strides[zero]:
        return None
    if inner.length == 1 and zero is not None:
        return outer
    is_even = all(a == inner.length * b for a, b in zip(outer.strides, inner.strides))
    return _Axis(outer.length * inner.length, inner.strides) if is_even else None


def _grid_arguments(axes: list[_Axis], names: Sequence[str]) -> dict[str, int]:
    arguments = {f"count{number}": axis.length for number, axis in enumerate(axes)}
    for number, axis in enumerate(axes):
        arguments |= {f"{name}_{number}": stride for name, stride in zip(names, axis.strides)}
    return arguments


def _filling(context: CpuContext, name: str, partition: int, value: float) -> bytes:
    address, floats = context.own_floats(name, partition)
    return fill(context.memory.cpu, value).bind({"output": address, "floats": floats})


def _keys(context: CpuContext, views: Sequence[View]) -> dict[str, Hashable]:
    """Say for a task how partitions divide each of these buffers, parameters and gradients."""
    keys: dict[str, Hashable] = {}
    for name in (each.buffer for each in views):
        if name in context.step.widths:
            keys[name] = BY_ROWS if context.is_batched(name) else OWN_COPY
        elif name in context.memory.layouts:
            keys[name] = None
        else:
            keys[partials_of(name.rpartition(".")[0])] = OWN_COPY
    return keys
