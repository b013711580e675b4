"""Lowering a step's operations to tasks: which kernels run, on what, and on which thread.

The operations that take whole rows are lowered here, and so are embeddings, where each partition
takes its own rows and makes a gradient of its own. Dense layers are in `dense`, and stages in
`images`.
"""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import asdict, replace
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.context import BY_ROWS, OWN_COPY, CpuContext, partials_of
from brisknet.backends.cpu.dense import (
    combine_partials,
    lower_activate,
    lower_backward,
    lower_forward,
    lower_gradient,
    lower_partial_gradient,
    lower_sparse_forward,
    lower_sparse_gradient,
    lower_update,
)
from brisknet.backends.cpu.images.lowering import lower_image_operation, lower_stage_backward
from brisknet.backends.cpu.layout import ParameterLayout, array_at
from brisknet.backends.cpu.program import CpuTask
from brisknet.backends.cpu.pruned import lower_pruned_forward
from brisknet.data.dataset import FEATURES
from brisknet.kernels import embedding as kernels
from brisknet.kernels import gather
from brisknet.kernels.compiler import Kernel
from brisknet.kernels.rowwise import apply_formula, compute_loss, write_outputs
from brisknet.model import step as steps
from brisknet.model.embedding import Curves, Lookup, Part, parameter
from brisknet.model.stages import Convolution
from brisknet.model.step import Operation, gradient_of
from brisknet.tuning.schedules import LayerSplit


class StepPart(Enum):
    """The part of a step that a program covers.

    A batch too large for the cache is taken in slices, whose gradients add up.
    """

    WHOLE = "the whole step"
    FIRST_SLICE = "as far as the gradients"
    LATER_SLICE = "as far as the gradients, adding to them"
    FINISH = "what follows the last slice"


def lower(context: CpuContext, part: StepPart) -> Iterator[CpuTask]:
    """Yield the tasks for a part of the context's step, in order."""
    views = context.step.views
    for task in _tasks(context, part):
        for uses in (task.reads, task.writes):
            uses |= {views[name].buffer: None for name in uses if name in views}
        yield task


def _tasks(context: CpuContext, part: StepPart) -> Iterator[CpuTask]:
    """Yield each operation's tasks.

    An update moves up to its gradient, unless the host is to have that first. So a step must have
    every `Backward` before both.
    """
    _analyse(context, operations := context.step.operations)
    collectives = [each for each in operations if isinstance(each, steps.Collective)]
    handed = {name: each.when for each in collectives for name in each.names}
    updates = {each.parameter: each for each in operations if isinstance(each, steps.Update)}
    held = [updates.pop(name) for name in list(updates) if gradient_of(name) in handed]
    for each in operations:
        if isinstance(each, steps.Collective):
            yield from [_exchange(context, each)] if part in _PARTS_OF[each.when] else []
        elif isinstance(each, steps.EmbeddingGradient | steps.StageBackward):
            yield from _learn_by_rows(context, each, updates, part)
        elif isinstance(each, steps.Gradient):
            by_slice = handed.get(gradient_of(each.parameter)) == "each"
            if not (by_slice and part is StepPart.FINISH):
                yield from _learn(context, each, updates, StepPart.WHOLE if by_slice else part)
        elif not isinstance(each, steps.Update) and part is not StepPart.FINISH:
            yield from _propagate(context, each)
    if part in (StepPart.WHOLE, StepPart.FINISH):
        yield from (lower_update(context, each) for each in [*updates.values(), *held])


def _exchange(context: CpuContext, collective: steps.Collective) -> CpuTask:
    """Lower a `Collective` to a call back into Python."""

    def floats(name: str) -> NDArray[np.float32]:
        if name not in context.workspace.widths:
            return context.memory.state(name).floats
        buffer = context.workspace.buffer(name)
        return array_at(buffer.address, context.rows * buffer.stride)

    return context.host.task(
        context.partitions, collective.exchange, list(map(floats, collective.names))
    )


def _analyse(context: CpuContext, operations: tuple[Operation, ...]) -> None:
    """Find who makes each buffer, and which buffers need never cross between cores."""
    gathered = {each.output for each in operations if isinstance(each, steps.Gather)}
    embedded = {each.units for each in operations if isinstance(each, steps.Embed)}
    embedded |= {each.rows for each in operations if isinstance(each, steps.Flatten)}
    context.tight.update(_read_one_by_one(context, operations))
    for each in operations:
        if isinstance(each, steps.Forward):
            layout = context.makers[each.output] = context.memory.layouts[each.weights]
            if view := context.step.views.get(each.output):
                shape = layout.rows, context.workspace.widths[view.buffer]
                lanes = context.memory.cpu.family.lanes
                context.makers[view.buffer] = ParameterLayout.of(shape, lanes, layout.tiling)
            if each.input in gathered and context.threads_own_units(each.output):
                context.copied.add(each.input)
            if context.split(layout) is LayerSplit.INPUTS:
                context.parted[each.input] = context.own_units(each.input)
            if each.input in embedded:
                context.makers[each.input] = _by_rows(context, each.input, layout)
    backwards = [each for each in operations if isinstance(each, steps.Backward)]
    passed_on = {each.grad for each in backwards}
    for last in (each for each in backwards if each.output not in passed_on):
        if context.threads_own_units(last.values):
            context.parted[last.output] = context.own_units(last.values)
    if context.step.views or any(isinstance(each, steps.Activate) for each in operations):
        context.parted.clear()  # such steps hand whole buffers about


def _read_one_by_one(context: CpuContext, operations: tuple[Operation, ...]) -> Iterator[str]:
    """Name the gathered images if a direct convolution is next, since they need no padding."""
    match operations:
        case [steps.GatherImages(), steps.StageForward(Convolution() as layer, source), *_]:
            if not context.memory.layouts[layer.weights].tiling.winograd:
                yield source


def _by_rows(context: CpuContext, buffer: str, reader: ParameterLayout) -> ParameterLayout:
    """Lay a buffer out as if a layer like its reader had made it, with its units undivided."""
    shape, lanes = (context.workspace.widths[buffer],), context.memory.cpu.family.lanes
    return ParameterLayout.of(shape, lanes, replace(reader.tiling, groups=1))


def _propagate(context: CpuContext, each: Operation) -> list[CpuTask]:
    """Lower an operation that makes no gradient of a parameter."""
    if isinstance(each, steps.ImageOperation):
        return list(lower_image_operation(context, each))
    match each:
        case steps.Gather() | steps.GatherOneHot():
            return [_gather(context, each)]
        case steps.Concat():
            return _concat(context, each)
        case steps.Apply():
            return [_apply(context, each)]
        case steps.Embed():
            return [_embed(context, each)]
        case steps.SparseForward():
            return [lower_sparse_forward(context, each)]
        case steps.Forward() if each.limit is None and context.skips_zeros(each.weights):
            return [lower_pruned_forward(context, each)]
        case steps.Forward():
            return lower_forward(context, each)
        case steps.Activate():
            return [lower_activate(context, each.layer)]
        case steps.ComputeLoss():
            return [_compute_loss(context, each)]
        case steps.Backward():
            return [lower_backward(context, each)]
        case steps.WriteOutputs():
            return [_write_outputs(context, each)]
    raise NotImplementedError(f"the CPU back end has no kernel for {each}")


def _learn(
    context: CpuContext, gradient: steps.Gradient, updates: dict[str, steps.Update], part: StepPart
) -> Iterator[CpuTask]:
    """Lower a dense gradient, and take its update out of `updates` to fuse with it."""
    adds, finishes = part is StepPart.LATER_SLICE, part in (StepPart.WHOLE, StepPart.FINISH)
    if isinstance(gradient, steps.SparseGradient):  # its update is left to the end
        yield from (
            [lower_sparse_gradient(context, gradient, adds)] if part is not StepPart.FINISH else []
        )
        return
    update = updates.pop(gradient.parameter, None)
    if context.split(context.memory.layouts[gradient.parameter]) is LayerSplit.SAMPLES:
        if part is not StepPart.FINISH:
            yield lower_partial_gradient(context, gradient, adds)
        if finishes:
            yield combine_partials(context, gradient.parameter, update)
    elif part is not StepPart.FINISH:
        yield lower_gradient(context, gradient, update if finishes else None, adds)
    elif update:
        yield lower_update(context, update)


def _learn_by_rows(
    context: CpuContext,
    each: steps.EmbeddingGradient | steps.StageBackward,
    updates: dict[str, steps.Update],
    part: StepPart,
) -> Iterator[CpuTask]:
    """Lower a stage's or an embedding's gradients, which every partition makes for its own rows."""
    adds = part is StepPart.LATER_SLICE
    if isinstance(each, steps.StageBackward):
        names = [each.stage.parameter(role) for role in each.stage.learnt()]
        yield from (
            lower_stage_backward(context, each, adds) if part is not StepPart.FINISH else []
        )
    else:
        names = [parameter(each.part, role) for role in each.part.learnt()]
        if part is not StepPart.FINISH:
            yield _embedding_gradients(context, each, adds)
    if part in (StepPart.WHOLE, StepPart.FINISH):
        for name in names:
            yield combine_partials(context, name, updates.pop(name, None))


def _gather(context: CpuContext, operation: steps.Gather | steps.GatherOneHot) -> CpuTask:
    kernel = gather.gather if isinstance(operation, steps.Gather) else gather.one_hot
    scalars = {
        "array": context.memory.array_word(operation.array),
        "starts_queue": operation.array == FEATURES,
    }
    return _row_task(context, kernel(context.memory.cpu), {}, {"output": operation.output}, scalars)


def _concat(context: CpuContext, operation: steps.Concat) -> list[CpuTask]:
    kernel, first, tasks = gather.copy_columns(context.memory.cpu), operation.first_column, []
    for name in operation.inputs:
        writes = {"output": operation.output}
        tasks.append(_row_task(context, kernel, {"source": name}, writes, {"first_column": first}))
        first += context.workspace.widths[name]
    return tasks


def _apply(context: CpuContext, operation: steps.Apply) -> CpuTask:
    widths = context.workspace.widths
    repeated = tuple(widths.get(name) == 1 for name in operation.inputs)
    kernel = apply_formula(context.memory.cpu, operation.formula, repeated)
    reads = {f"input{number}": name for number, name in enumerate(operation.inputs)}
    writes = {f"output{number}": name for number, name in enumerate(operation.outputs)}
    task = _row_task(context, kernel, reads, writes, {"width": widths[operation.outputs[0]]})
    task.reads |= {name: None for name in operation.inputs if name not in widths}
    return task


def _compute_loss(context: CpuContext, operation: steps.ComputeLoss) -> CpuTask:
    reads = {"logits": operation.logits, "targets": operation.targets}
    if operation.sample_weights:
        reads["sample_weights"] = operation.sample_weights
    weighted = operation.sample_weights is not None
    kernel = compute_loss(context.memory.cpu, operation.loss, operation.activation, weighted)
    scalars = dict(zip(("target_factor", "target_floor"), operation.smoothing))
    scalars["loss_factor"] = operation.loss_factor
    return _row_task(context, kernel, reads, {"grad": operation.grad}, scalars)


def _write_outputs(context: CpuContext, operation: steps.WriteOutputs) -> CpuTask:
    kernel = write_outputs(context.memory.cpu, operation.activation)
    scalars = {"array": context.memory.array_word(operation.array)}
    return _row_task(context, kernel, {"logits": operation.logits}, {}, scalars)


def _row_task(
    context: CpuContext,
    kernel: Kernel,
    reads: Mapping[str, str],
    writes: Mapping[str, str],
    scalars: Mapping[str, float],
) -> CpuTask:
    """Call a kernel on each partition's rows.

    `reads` and `writes` map the kernel's names to the step's. The first sets the width.
    """
    names = {**reads, **writes}
    first = next(iter(names.values()))
    copied, partitions = first in context.copied, []
    for partition, rows in enumerate(
        [range(context.rows)] * context.partitions if copied else context.own_rows()
    ):
        arguments = {"width": context.workspace.widths[first], **scalars}
        arguments |= {"rows": len(rows), "first_row": rows.start}
        arguments |= context.memory.scratch(partition).arguments
        for role, name in names.items():
            buffer = (
                context.bias(name)
                if name in context.memory.layouts
                else context.buffer(name, partition)
            )
            arguments |= {role: buffer.at(rows.start), f"{role}_row_stride": buffer.stride}
            arguments[f"{role}_advance"] = buffer.advance
        partitions.append([kernel.bind(arguments)])
    key: Hashable = OWN_COPY if copied else BY_ROWS
    return CpuTask(
        partitions, dict.fromkeys(reads.values(), key), dict.fromkeys(writes.values(), key)
    )


def _embed(context: CpuContext, operation: steps.Embed) -> CpuTask:
    kernel, _, sizes = _embedding_kernels(context, operation.part)
    calls = [[kernel.bind(sizes | each)] for each in _embedding_arguments(context, operation)]
    return CpuTask(calls, _embedding_reads(operation), {operation.units: BY_ROWS})


def _embedding_gradients(
    context: CpuContext, operation: steps.EmbeddingGradient, adds: bool
) -> CpuTask:
    part, memory, calls = operation.part, context.memory, []
    _, kernel, sizes = _embedding_kernels(context, part)
    names = {role: parameter(part, role) for role in part.learnt()}
    floats = context.rows * (sizes.get("depth", -1) + 1) * memory.cpu.family.lanes
    for partition, arguments in enumerate(_embedding_arguments(context, operation)):
        arguments |= sizes | {"adds": adds, "scratch": memory.scratch(partition).temporary(floats)}
        for role, name in names.items():
            arguments[f"{role}.gradient"] = context.partial_gradient(name, partition)
        calls.append([kernel.bind(arguments)])
    writes: dict[str, Hashable] = {partials_of(name): OWN_COPY for name in names.values()}
    return CpuTask(calls, _embedding_reads(operation) | {operation.units: BY_ROWS}, writes)


def _embedding_kernels(context: CpuContext, part: Part) -> tuple[Kernel, Kernel, dict[str, Any]]:
    """Return a part's kernels for its units and for its gradients, and the sizes that both take."""
    cpu = context.memory.cpu
    if isinstance(part, Curves):
        sizes = asdict(part)
        return kernels.curves(cpu, part.depth), kernels.curves_gradient(cpu, part.depth), sizes
    if isinstance(part, Lookup):
        sizes = {"entries": part.rows, "width": part.units}
        return kernels.look_up(cpu), kernels.look_up_gradient(cpu), sizes
    return kernels.rescale(cpu), kernels.rescale_gradient(cpu), {"inputs": part.inputs}


def _embedding_arguments(
    context: CpuContext, operation: steps.Embed | steps.EmbeddingGradient
) -> list[dict[str, int]]:
    part, shared = operation.part, {}
    for role in part.shapes():
        shared[role], shared[f"{role}_depth"] = context.memory.state(parameter(part, role)).matrix
    inputs, units = context.buffer(operation.input, 0), context.buffer(operation.units, 0)
    shared |= {"input_row_stride": inputs.stride, "units_row_stride": units.stride}
    return [
        shared
        | {"input": inputs.at(rows.start, part.first_input), "rows": len(rows)}
        | {"units": units.at(rows.start, operation.first_unit)}
        for rows in context.own_rows()
    ]


def _embedding_reads(operation: steps.Embed | steps.EmbeddingGradient) -> dict[str, Hashable]:
    part = operation.part
    return {parameter(part, role): None for role in part.shapes()} | {operation.input: BY_ROWS}


_PARTS_OF = {
    "first": (StepPart.WHOLE, StepPart.FIRST_SLICE),
    "each": (StepPart.WHOLE, StepPart.FIRST_SLICE, StepPart.LATER_SLICE),
    "last": (StepPart.WHOLE, StepPart.FINISH),
}
