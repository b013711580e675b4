"""Lowering the operations on images to tasks: gathering, convolution and pooling.

In training each partition takes whole images, and has a gradient of its own.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial

from brisknet.backends.cpu.context import BY_ROWS, OWN_COPY, CpuContext
from brisknet.backends.cpu.images.base import (
    ConvGradients,
    ConvMethod,
    Filters,
    Images,
    Portion,
    clearing,
    portions,
)
from brisknet.backends.cpu.images.depthwise import DepthwiseConv
from brisknet.backends.cpu.images.direct import DirectConv, output_groups
from brisknet.backends.cpu.images.unpooled import UnpooledConv
from brisknet.backends.cpu.images.winograd import WinogradConv
from brisknet.backends.cpu.layout import Panelled, ParameterLayout
from brisknet.backends.cpu.program import CpuTask
from brisknet.backends.cpu.pruned import PrunedDirectConv, PrunedWinogradConv
from brisknet.kernels.compiler import Kernel
from brisknet.kernels.images import (
    gather_images,
    pool,
    unpool,
)
from brisknet.model import step as steps
from brisknet.model.stages import Pooling
from brisknet.model.winograd import Winograd
from brisknet.tuning.convolutions import divides_filters, unpooling_pays

_MOST_UNROLLED = 9


def lower_gather_images(context: CpuContext, operation: steps.GatherImages) -> CpuTask:
    stage, memory, output = (
        operation.stage,
        context.memory,
        context.images(operation.output, operation.stage.source),
    )
    arguments = {
        **vars(stage.source),
        **vars(operation.augmentation),
        **{role: context.bias(stage.parameter(role)).address for role in stage.shapes()},
        "array": memory.array_word(operation.array),
    }
    line, partitions = stage.source.width * stage.source.channels, []
    for partition, rows in enumerate(context.own_rows()):
        arguments |= zip(("means", "factors"), memory.scratch(partition).temporaries([line, line]))
        arguments |= output.arguments("output", rows.start) | _samples(rows)
        partitions.append([gather_images(memory.cpu).bind(arguments)])
    return CpuTask(partitions, {}, {operation.output: BY_ROWS})


def _samples(rows: range) -> dict[str, int]:
    return {"rows": len(rows), "first_row": rows.start}


def lower_convolve(context: CpuContext, operation: steps.Convolve) -> CpuTask:
    layer, weights = operation.layer, operation.weights
    variant = context.memory.layouts[weights].tiling.winograd
    parts = portions(
        context.rows, context.partitions, divides_filters(layer, variant, context.rows)
    )
    if layer.depthwise or (context.skips_zeros(weights, layer) and not layer.domain):
        parts = list(map(Portion, context.own_rows()))
    output, partitions = context.images(operation.output, layer.result), []
    for partition, portion in enumerate(parts):
        zeros = context.memory.scratch(partition).zeros(output.matrix.stride)
        bias = context.bias(operation.bias).address if operation.bias else zeros
        partitions.append(
            list(_conv_method(context, operation, partition).forward(portion, bias, output))
        )
    key = BY_ROWS if parts[0].parts == 1 else None
    reads = dict.fromkeys(filter(None, [weights, operation.bias])) | {operation.input: key}
    return CpuTask(partitions, reads, {operation.output: key})


def lower_convolve_backward(
    context: CpuContext, operation: steps.ConvolveBackward, adds: bool
) -> CpuTask:
    """Lower a convolution's backward pass, which stores or `adds` to each partition's gradient."""
    layer, layout, partitions = operation.layer, context.memory.layouts[operation.weights], []
    at_output = context.images(operation.grad, layer.result)
    at_input = context.images(operation.output, layer.source) if operation.output else None
    for partition, images in enumerate(context.own_rows()):
        gradient, calls = None, []
        if operation.learns:
            address = context.partial_gradient(operation.weights, partition)
            gradient = _filters(layout, Panelled(address, layout.depth))
            calls += [] if adds else [clearing(context.memory.cpu, address, layout.size)]
        grads = ConvGradients(at_output, gradient, at_input, operation.derivative)
        partitions.append(
            [*calls, *_conv_method(context, operation, partition).backward(images, grads)]
        )
    reads: dict[str, Hashable] = dict.fromkeys([operation.input, operation.grad], BY_ROWS)
    writes: dict[str, Hashable] = {context.partials_of(operation.weights): OWN_COPY}
    writes |= {operation.output: BY_ROWS} if operation.output else {}
    return CpuTask(partitions, reads | {operation.weights: None}, writes)


def _conv_method(
    context: CpuContext, operation: steps.Convolve | steps.ConvolveBackward, partition: int
) -> ConvMethod:
    """Choose how a partition convolves: depthwise, directly or by Winograd, and pruned or not."""
    memory, layer, layout = (
        context.memory,
        operation.layer,
        context.memory.layouts[operation.weights],
    )
    weights = _filters(layout, memory.state(operation.weights).matrix)
    source, tiling = context.images(operation.input, layer.source), layout.tiling
    given = memory.cpu, memory.scratch(partition), layer, tiling, source, weights
    if layer.depthwise:
        return DepthwiseConv(*given)
    if context.skips_zeros(operation.weights, layer):
        values = memory.pruned[operation.weights]
        if layer.domain:
            return PrunedWinogradConv(*given, layer.domain, values)
        return PrunedDirectConv(*given, values)
    if tiling.winograd:
        scheme = layer.domain or Winograd.of(tiling.winograd, layer.window.size[0])
        return WinogradConv(*given, scheme)
    if isinstance(operation, steps.ConvolveBackward) and operation.grad in context.unpooled:
        pooling, passes_back = context.unpooled[operation.grad], bool(operation.output)
        if unpooling_pays(memory.cpu, layer, pooling, source.matrix.stride, passes_back):
            return UnpooledConv(*given)
    return DirectConv(*given)


def _filters(layout: ParameterLayout, matrix: Panelled) -> Filters:
    return Filters(matrix, layout.depth // layout.taps, layout.panels)


def lower_pool(context: CpuContext, operation: steps.Pool) -> CpuTask:
    stage = operation.layer
    kernel = partial(pool, context.memory.cpu, stage.takes)
    buffers = {
        "source": context.images(operation.input, stage.source),
        "pooled": context.images(operation.output, stage.result),
    }
    partitions = [
        list(_pool_calls(context, stage, partition, kernel, buffers))
        for partition in range(context.partitions)
    ]
    return CpuTask(partitions, {operation.input: BY_ROWS}, {operation.output: BY_ROWS})


def lower_pool_backward(context: CpuContext, operation: steps.PoolBackward) -> CpuTask:
    """Lower pooling's backward pass. Unless the windows tile the image, it starts from zeros."""
    cpu, stage, window = context.memory.cpu, operation.layer, operation.layer.window
    overlaps = any(size > stride for size, stride in zip(window.size, window.stride))
    reached = sum(each.pixels.size * each.taps.size for each in output_groups(window, stage.source))
    kernel = partial(unpool, cpu, stage.takes, derivative=operation.derivative, adds=overlaps)
    reads = {"source": operation.input, "pooled": operation.pooled, "grad": operation.grad}
    buffers = {
        role: context.images(name, stage.source if role in ("source", "output") else stage.result)
        for role, name in (reads | {"output": operation.output}).items()
    }
    clears = overlaps or reached < stage.source.pixels
    partitions = [
        [
            *([buffers["output"].clearing(cpu, images)] if clears else []),
            *_pool_calls(context, stage, partition, kernel, buffers),
        ]
        for partition, images in enumerate(context.own_rows())
    ]
    return CpuTask(partitions, dict.fromkeys(reads.values(), BY_ROWS), {operation.output: BY_ROWS})


def _pool_calls(
    context: CpuContext,
    stage: Pooling,
    partition: int,
    kernel: Callable[[int | None], Kernel],
    buffers: Mapping[str, Images],
) -> Iterator[bytes]:
    scratch = context.memory.scratch(partition)
    stride = buffers["source"].matrix.stride
    pieces = [
        (
            kernel(
                group.taps.size if group.taps.size == stage.window.taps <= _MOST_UNROLLED else None
            ),
            scratch.table(group.origins.ravel() * stride, group.pixels.ravel()).as_rows()
            | scratch.table(group.offsets.ravel() * stride, group.taps.ravel()).as_terms(),
        )
        for group in output_groups(stage.window, stage.source)
    ]
    for image in context.own_rows()[partition]:
        arguments: dict[str, float] = {"channels": stage.source.channels}
        for role, images in buffers.items():
            arguments |= images.arguments(role, image)
        for each, tables in pieces:
            yield each.bind(arguments | tables | {"tap_weight": 1 / tables["depth"]})
