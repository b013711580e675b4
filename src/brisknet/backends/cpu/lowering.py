"""Lowering a step's operations to tasks: which kernels run, on what, and on which thread.

The operations that take whole rows are lowered here. The others are in `dense`, `sparse_rows`,
`updates`, `loops`, `images` and `embedding`.
"""

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import replace
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.context import BY_ROWS, OWN_COPY, CpuContext
from brisknet.backends.cpu.dense import (
    lower_activate,
    lower_backward,
    lower_forward,
    lower_transposing,
)
from brisknet.backends.cpu.embedding import lower_embed, lower_embedding_gradient
from brisknet.backends.cpu.images import lowering as images
from brisknet.backends.cpu.layout import ParameterLayout, array_at
from brisknet.backends.cpu.loops import lower_loop, lower_matrix_products, lower_total
from brisknet.backends.cpu.program import CpuTask
from brisknet.backends.cpu.pruned import lower_pruned_forward
from brisknet.backends.cpu.sparse_rows import lower_sparse_forward, lower_sparse_gradient
from brisknet.backends.cpu.updates import (
    combine_partials,
    lower_clipping,
    lower_gradient,
    lower_partial_gradient,
    lower_update,
)
from brisknet.data.dataset import FEATURES
from brisknet.kernels import gather
from brisknet.kernels.compiler import Kernel
from brisknet.kernels.rowwise import apply_formula, compute_loss, write_outputs
from brisknet.model import step as steps
from brisknet.model.step import Operation, gradient_of
from brisknet.tuning.schedules import LayerSplit

_LASTING_FLOATS = 1 << 23
"""The most floats of one filter's partial gradients that are kept until the end of a step."""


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
    _analyse(context, context.step.operations)
    columns, reuses = context.step.columns, context.step.reuses
    for task in _Lowering(context, part).tasks():
        for uses in (task.reads, task.writes) if columns or reuses else ():
            uses |= {columns[name].buffer: None for name in uses if name in columns}
            for name in uses.keys() & reuses.keys():
                is_alike = uses.get(reuses[name], uses[name]) == uses[name]
                uses[reuses[name]] = uses[name] if is_alike else None
        yield task


class _Lowering:
    """Lowers a step's operations, and fuses each update with the last part of its gradient.

    Most gradients are made in parts, one for each partition, and added up at the end. Where
    partitions divide a product's weights instead, its update moves up to its gradient.
    """

    def __init__(self, context: CpuContext, part: StepPart) -> None:
        self._context, self._part, operations = context, part, context.step.operations
        self._handed: dict[str, steps.Slices] = {
            name: when for each in operations for name, when in _whole_gradients_for(each).items()
        }
        self._updates = {it.parameter: it for it in operations if isinstance(it, steps.Update)}
        self._in_parts: dict[str, StepPart] = {}
        """The parameters whose gradients have been begun, and are yet to be added up."""

    def tasks(self) -> Iterator[CpuTask]:
        context, part = self._context, self._part
        for each in context.step.operations:
            if self._handed and (needed := _whole_gradients_for(each)):
                yield from self._add_up([it for it in self._in_parts if gradient_of(it) in needed])
            if isinstance(each, steps.Collective):
                yield from [_exchange(context, each)] if part in _PARTS_OF[each.when] else []
            elif isinstance(each, steps.ClipGradients):
                yield from lower_clipping(context, each) if part in _PARTS_OF["last"] else []
            elif isinstance(each, steps.Gradient):
                yield from self._gradient(each)
            elif isinstance(each, steps.ConvolveBackward) and each.weights in context.transient:
                yield from self._with_its_total(each) if part is not StepPart.FINISH else []
            elif not isinstance(each, steps.Update):
                names = steps.gradients_made_by(each, context.step)
                begun = [it for it in names if it in self._in_parts or part is StepPart.LATER_SLICE]
                yield from _propagate(context, each, begun) if part is not StepPart.FINISH else []
                self._in_parts |= dict.fromkeys(names, part)
        yield from self._add_up(list(self._in_parts))
        if part in _PARTS_OF["last"]:
            yield from (lower_update(context, each) for each in self._updates.values())

    def _gradient(self, gradient: steps.Gradient) -> Iterator[CpuTask]:
        context, name, part = self._context, gradient.parameter, self._part
        if self._handed.get(gradient_of(name)) == "each":
            if part is StepPart.FINISH:
                return
            part = StepPart.WHOLE
        adds = part is StepPart.LATER_SLICE or name in self._in_parts
        is_sparse = isinstance(gradient, steps.SparseGradient)
        if not is_sparse and (gradient.is_partial or context.split(name) is LayerSplit.SAMPLES):
            self._in_parts[name] = part
        if part is StepPart.FINISH:
            return
        if isinstance(gradient, steps.SparseGradient):
            yield lower_sparse_gradient(context, gradient, adds)
        elif name in self._in_parts:
            yield lower_partial_gradient(context, gradient, adds)
        else:
            update = self._take_update(name) if part is StepPart.WHOLE else None
            yield lower_gradient(context, gradient, update, adds)

    def _with_its_total(self, backward: steps.ConvolveBackward) -> Iterator[CpuTask]:
        """Lower a convolution's backward pass, and add up its gradient before the next one's."""
        yield from _propagate(self._context, backward)
        update = self._take_update(backward.weights) if self._part is StepPart.WHOLE else None
        adds = self._part is StepPart.LATER_SLICE
        yield combine_partials(self._context, backward.weights, update, adds)

    def _add_up(self, names: list[str]) -> Iterator[CpuTask]:
        for name in names:
            if self._in_parts.pop(name) in _PARTS_OF["last"]:
                yield combine_partials(self._context, name, self._take_update(name))

    def _take_update(self, name: str) -> steps.Update | None:
        return None if gradient_of(name) in self._handed else self._updates.pop(name, None)


def _whole_gradients_for(operation: Operation) -> dict[str, steps.Slices]:
    """Name what an operation needs stored whole, and say in which slices."""
    if isinstance(operation, steps.ClipGradients):
        return dict.fromkeys(map(gradient_of, operation.parameters), "last")
    is_collective = isinstance(operation, steps.Collective)
    return dict.fromkeys(operation.names, operation.when) if is_collective else {}  # type: ignore[union-attr]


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
    step, layouts = context.step, context.memory.layouts
    inner = [it for each in operations if isinstance(each, steps.Scan) for it in each.body]
    forwards = [each for each in operations if isinstance(each, steps.Forward)]
    backwards = [each for each in (*operations, *inner) if isinstance(each, steps.Backward)]
    gathered = {each.output for each in operations if isinstance(each, steps.Gather)}
    others = (it for it in operations if context.partitions > 1 and not _is_of_a_chain(it))
    by_rows = {name for each in others for name in steps.names_in(each)}
    context.tight.update(_read_one_by_one(context, operations) if step.positions else ())
    for each in operations:
        if isinstance(each, steps.PoolBackward) and each.layer.takes == "max":
            context.unpooled[each.output] = each.layer
    context.transient.update(_transient(context, operations))
    for each in forwards:
        layout = context.makers[each.output] = layouts[each.weights]
        if view := step.columns.get(each.output):
            shape = layout.rows, step.widths[view.buffer]
            lanes = context.memory.cpu.family.lanes
            context.makers[view.buffer] = ParameterLayout.of(shape, lanes, layout.tiling)
        if each.input in gathered and context.threads_own_units(each.output):
            context.copied.add(each.input)
        if context.split(each.weights) is LayerSplit.INPUTS:
            if each.input not in by_rows and context.threads_own_units(each.input):
                context.parted[each.input] = context.own_units(each.input)
            else:
                context.unsplit.add(each.weights)
    passed_on = {each.grad for each in backwards}
    for back in backwards:
        own = _by_rows(context, back.output, layouts[back.weights])
        context.makers[back.output] = context.makers.get(back.values, own)
        if back.output not in passed_on | by_rows and context.threads_own_units(back.values):
            context.parted[back.output] = context.own_units(back.values)
    if step.columns or any(isinstance(each, steps.Activate) for each in operations):
        context.parted.clear()  # such steps hand whole buffers about


def _transient(context: CpuContext, operations: tuple[Operation, ...]) -> Iterator[str]:
    """Name the large filters that are learnt, and that one convolution alone uses."""
    passes = [it for it in operations if not isinstance(it, steps.Update | steps.ClipGradients)]
    for name in (
        it.weights for it in passes if isinstance(it, steps.ConvolveBackward) and it.learns
    ):
        is_large = context.partitions * context.memory.layouts[name].size > _LASTING_FLOATS
        if is_large and sum(name in steps.names_in(each) for each in passes) == 2:
            yield name


def _is_of_a_chain(operation: Operation) -> bool:
    """Tell whether an operation can divide its buffers by units, as a plain dense layer's do."""
    if isinstance(operation, steps.Gradient):
        return not operation.is_partial
    return isinstance(operation, (steps.Forward, steps.Backward, steps.Activate, steps.Collective))


def _read_one_by_one(context: CpuContext, operations: tuple[Operation, ...]) -> set[str]:
    """Name the images that only a first, direct convolution reads, since they need no padding."""
    wanted: set[str] = set()
    barred: set[str] = set()
    for each in operations:
        names = set(steps.names_in(each))
        if isinstance(each, steps.Convolve | steps.ConvolveBackward):
            is_direct = not (
                each.layer.depthwise or context.memory.layouts[each.weights].tiling.winograd
            )
            if is_direct and (isinstance(each, steps.Convolve) or not each.output):
                wanted.add(each.input)
                names.remove(each.input)
        elif isinstance(each, steps.Loop):
            names = {result.view.buffer for result in each.results if result.combines}
        barred |= set() if isinstance(each, steps.GatherImages) else names
    return (wanted - barred) & context.step.positions.keys()


def _by_rows(context: CpuContext, buffer: str, reader: ParameterLayout) -> ParameterLayout:
    """Lay a buffer out as if a layer like its reader had made it, with its units undivided."""
    shape, lanes = (context.workspace.widths[buffer],), context.memory.cpu.family.lanes
    return ParameterLayout.of(shape, lanes, replace(reader.tiling, groups=1))


def _propagate(context: CpuContext, each: Operation, begun: Collection[str] = ()) -> list[CpuTask]:
    """Lower an operation, which adds to the gradients of the parameters that are `begun`."""
    match each:
        case steps.Gather() | steps.GatherOneHot():
            return [_gather(context, each)]
        case steps.GatherImages():
            return [images.lower_gather_images(context, each)]
        case steps.Apply():
            return [_apply(context, each)]
        case steps.Loop():
            return [lower_loop(context, each, begun)]
        case steps.Total():
            return list(lower_total(context, each))
        case steps.MatrixProducts():
            return [lower_matrix_products(context, each)]
        case steps.Scan():
            return [_scan(context, each)]
        case steps.Embed():
            return [lower_embed(context, each)]
        case steps.EmbeddingGradient():
            return [lower_embedding_gradient(context, each, bool(begun))]
        case steps.SparseForward():
            return [lower_sparse_forward(context, each)]
        case steps.Forward() if context.skips_zeros(each.weights):
            return [lower_pruned_forward(context, each)]
        case steps.Forward():
            return lower_forward(context, each)
        case steps.Activate():
            return [lower_activate(context, each.layer)]
        case steps.Backward():
            return [lower_backward(context, each)]
        case steps.Convolve():
            return [images.lower_convolve(context, each)]
        case steps.ConvolveBackward():
            return [images.lower_convolve_backward(context, each, bool(begun))]
        case steps.Pool():
            return [images.lower_pool(context, each)]
        case steps.PoolBackward():
            return [images.lower_pool_backward(context, each)]
        case steps.ComputeLoss():
            return [_compute_loss(context, each)]
        case steps.WriteOutputs():
            return [_write_outputs(context, each)]
    raise NotImplementedError(f"the CPU back end has no kernel for {each}")


def _scan(context: CpuContext, scan: steps.Scan) -> CpuTask:
    """Lower a scan to one task, in which each partition takes its own samples through all of time.

    From one step to the next only addresses change, and evenly. So three steps are lowered, and
    the calls of the rest follow from those.
    """
    whole = CpuTask([[] for _ in range(context.partitions)])
    backwards = [each for each in scan.body if isinstance(each, steps.Backward)]
    for count, context.time in enumerate(range(scan.steps)[:: -1 if scan.backwards else 1][:3]):
        operations = (*(scan.carry if count else scan.start), *scan.body)
        tasks = [lower_transposing(context, each) for each in backwards if not count]
        tasks += [task for each in operations for task in _propagate(context, each)]
        for partition, calls in enumerate(whole.partitions):
            calls.append(b"".join(call for task in tasks for call in task.partitions[partition]))
        for task in tasks:
            whole.reads |= task.reads
            whole.writes |= task.writes
    context.time = None
    for calls in whole.partitions if scan.steps > 3 else []:
        second, third = (np.frombuffer(each, np.int64) for each in calls[1:])
        calls.append((third + np.arange(1, scan.steps - 2)[:, None] * (third - second)).tobytes())
    return whole


def _gather(context: CpuContext, operation: steps.Gather | steps.GatherOneHot) -> CpuTask:
    kernel = gather.gather if isinstance(operation, steps.Gather) else gather.one_hot
    scalars = {
        "array": context.memory.array_word(operation.array),
        "starts_queue": operation.array == FEATURES,
    }
    return _row_task(context, kernel(context.memory.cpu), {}, {"output": operation.output}, scalars)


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
    kernel = compute_loss(context.memory.cpu, operation.formula, weighted)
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


_PARTS_OF = {
    "first": (StepPart.WHOLE, StepPart.FIRST_SLICE),
    "each": (StepPart.WHOLE, StepPart.FIRST_SLICE, StepPart.LATER_SLICE),
    "last": (StepPart.WHOLE, StepPart.FINISH),
}
