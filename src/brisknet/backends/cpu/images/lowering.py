"""Lowering the operations on images to tasks: gathering, dropout, convolution and pooling.

In training each partition takes whole images, and has a gradient of its own.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial

from brisknet.backends.cpu.context import BY_ROWS, OWN_COPY, CpuContext, partials_of
from brisknet.backends.cpu.dense import dropout_arguments
from brisknet.backends.cpu.images.base import (
    ConvGradients,
    ConvMethod,
    Filters,
    Portion,
    clearing,
    portions,
)
from brisknet.backends.cpu.images.direct import DirectConv, output_groups
from brisknet.backends.cpu.images.statistics import (
    add_to_gradients,
    channel_sums,
    lower_norm_backward,
    lower_norm_forward,
)
from brisknet.backends.cpu.images.winograd import WinogradConv
from brisknet.backends.cpu.layout import Panelled
from brisknet.backends.cpu.program import CpuTask
from brisknet.backends.cpu.pruned import PrunedDirectConv, PrunedWinogradConv
from brisknet.kernels import gather
from brisknet.kernels.compiler import Kernel
from brisknet.kernels.images import (
    drop_pixels,
    gather_images,
    pool,
    unpool,
)
from brisknet.model import step as steps
from brisknet.model.stages import Convolution, Normalisation, Pooling
from brisknet.model.winograd import Winograd
from brisknet.tuning.convolutions import divides_filters

_MOST_UNROLLED = 9


def lower_image_operation(context: CpuContext, each: steps.ImageOperation) -> Iterator[CpuTask]:
    """Lower any operation on images but a stage's backward pass."""
    match each:
        case steps.GatherImages():
            yield _gather(context, each)
        case steps.StageForward(Convolution() as layer):
            yield _conv_forward(context, layer, each.input)
        case steps.StageForward(Pooling() as stage):
            yield _pool_forward(context, stage, each.input)
        case steps.StageForward(Normalisation() as stage):
            yield from lower_norm_forward(context, stage, each)
        case steps.ImageDropout():
            yield _drop(context, each)
        case steps.Flatten() | steps.Unflatten():
            yield _reshape(context, each)


def lower_stage_backward(
    context: CpuContext, each: steps.StageBackward, adds: bool
) -> Iterator[CpuTask]:
    """Lower a stage's backward pass, which stores or `adds` to each partition's gradients."""
    match each.stage:
        case Convolution():
            yield _conv_backward(context, each.stage, each, adds)
        case Pooling():
            yield _pool_backward(context, each.stage, each)
        case Normalisation():
            yield from lower_norm_backward(context, each.stage, each, adds)


def _gather(context: CpuContext, operation: steps.GatherImages) -> CpuTask:
    stage, memory, output = operation.stage, context.memory, context.images(operation.stage.name)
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
    return CpuTask(partitions, {}, {stage.name: BY_ROWS})


def _drop(context: CpuContext, operation: steps.ImageDropout) -> CpuTask:
    reads, activation = {"input": operation.input}, None
    if isinstance(operation, steps.ImageDropoutBackward):
        reads["values"], activation = operation.values, operation.activation
    extent, partitions = context.images(operation.input).extent, []
    for rows in context.own_rows():
        arguments = dropout_arguments(operation.dropout) | _samples(rows)
        arguments |= {"pixels": extent.pixels, "channels": extent.channels}
        for role, name in (reads | {"output": operation.output}).items():
            arguments |= context.images(name).arguments(role, rows.start)
        partitions.append([drop_pixels(context.memory.cpu, activation).bind(arguments)])
    return CpuTask(partitions, dict.fromkeys(reads.values(), BY_ROWS), {operation.output: BY_ROWS})


def _reshape(context: CpuContext, operation: steps.Flatten | steps.Unflatten) -> CpuTask:
    """Copy between images and flat rows, which have no padding between their pixels' channels."""
    flattens, images = isinstance(operation, steps.Flatten), context.images(operation.images)
    image_role, row_role = ("source", "output") if flattens else ("output", "source")
    kernel, channels = gather.copy_columns(context.memory.cpu), images.extent.channels
    sizes = {"rows": images.extent.pixels, "width": channels, f"{row_role}_row_stride": channels}
    partitions = [
        [
            kernel.bind(
                sizes
                | images.arguments(image_role, row)
                | {row_role: context.buffer(operation.rows, partition).at(row), "first_column": 0}
            )
            for row in rows
        ]
        for partition, rows in enumerate(context.own_rows())
    ]
    keys: list[dict[str, Hashable]] = [{operation.images: BY_ROWS}, {operation.rows: BY_ROWS}]
    return CpuTask(partitions, *(keys if flattens else reversed(keys)))


def _samples(rows: range) -> dict[str, int]:
    return {"rows": len(rows), "first_row": rows.start}


def _conv_forward(context: CpuContext, layer: Convolution, source: str) -> CpuTask:
    variant = context.memory.layouts[layer.weights].tiling.winograd
    parts = portions(
        context.rows, context.partitions, divides_filters(layer, variant, context.rows)
    )
    if context.skips_zeros(layer.weights, layer) and not layer.domain:
        parts = list(map(Portion, context.own_rows()))
    bias, output = context.bias(layer.bias).address, context.images(layer.name)
    partitions = [
        list(_conv_method(context, layer, source, partition).forward(portion, bias, output))
        for partition, portion in enumerate(parts)
    ]
    key = BY_ROWS if parts[0].parts == 1 else None
    return CpuTask(
        partitions, {source: key, layer.weights: None, layer.bias: None}, {layer.name: key}
    )


def _conv_backward(
    context: CpuContext, layer: Convolution, operation: steps.StageBackward, adds: bool
) -> CpuTask:
    layout, partitions = context.memory.layouts[layer.weights], []
    at_output = context.images(operation.grad)
    at_input = context.images(operation.output) if operation.output else None
    for partition, images in enumerate(context.own_rows()):
        address = context.partial_gradient(layer.weights, partition)
        gradient = _filters(context, layer, Panelled(address, layout.depth))
        grads = ConvGradients(at_output, gradient, at_input, operation.activation)
        partitions.append(
            [
                *([] if adds else [clearing(context.memory.cpu, address, layout.size)]),
                *_conv_method(context, layer, operation.input, partition).backward(images, grads),
                channel_sums(context, layer.bias, partition, _unchanged, [at_output]),
                *add_to_gradients(context, layer.bias, partition, [layer.bias], adds),
            ]
        )
    reads: dict[str, Hashable] = dict.fromkeys([operation.input, operation.grad], BY_ROWS)
    writes: dict[str, Hashable] = {
        partials_of(each): OWN_COPY for each in (layer.weights, layer.bias)
    }
    writes |= {operation.output: BY_ROWS} if operation.output else {}
    return CpuTask(partitions, reads | {layer.weights: None}, writes)


def _conv_method(
    context: CpuContext, layer: Convolution, source: str, partition: int
) -> ConvMethod:
    """Choose how a partition convolves: directly or by Winograd, and pruned or not."""
    memory, tiling = context.memory, context.memory.layouts[layer.weights].tiling
    weights = _filters(context, layer, memory.state(layer.weights).matrix)
    given = memory.cpu, memory.scratch(partition), layer, tiling, context.images(source), weights
    if context.skips_zeros(layer.weights, layer):
        values = memory.pruned[layer.weights]
        if layer.domain:
            return PrunedWinogradConv(*given, layer.domain, values)
        return PrunedDirectConv(*given, values)
    if not tiling.winograd:
        return DirectConv(*given)
    return WinogradConv(*given, layer.domain or Winograd.of(tiling.winograd, layer.window.size[0]))


def _filters(context: CpuContext, layer: Convolution, matrix: Panelled) -> Filters:
    layout = context.memory.layouts[layer.weights]
    return Filters(matrix, layout.depth // layout.taps, layout.panels)


def _unchanged(math: object, grad: object) -> tuple[object]:
    return (grad,)


def _pool_forward(context: CpuContext, stage: Pooling, source: str) -> CpuTask:
    kernel = partial(pool, context.memory.cpu, stage.takes)
    buffers = {"source": source, "pooled": stage.name}
    partitions = [
        list(_pool_calls(context, stage, partition, kernel, buffers))
        for partition in range(context.partitions)
    ]
    return CpuTask(partitions, {source: BY_ROWS}, {stage.name: BY_ROWS})


def _pool_backward(context: CpuContext, stage: Pooling, operation: steps.StageBackward) -> CpuTask:
    """Lower pooling's backward pass.

    Where no window reaches, nothing is ever written, and the gradient stays zero.
    """
    assert operation.output
    cpu, output, window = context.memory.cpu, context.images(operation.output), stage.window
    overlaps = any(size > stride for size, stride in zip(window.size, window.stride))
    kernel = partial(unpool, cpu, stage.takes, activation=operation.activation, adds=overlaps)
    buffers = {"source": operation.input, "pooled": stage.name, "grad": operation.grad}
    partitions = [
        [
            *([output.clearing(cpu, images)] if overlaps else []),
            *_pool_calls(context, stage, partition, kernel, buffers | {"output": operation.output}),
        ]
        for partition, images in enumerate(context.own_rows())
    ]
    reads: dict[str, Hashable] = dict.fromkeys(buffers.values(), BY_ROWS)
    return CpuTask(partitions, reads, {operation.output: BY_ROWS})


def _pool_calls(
    context: CpuContext,
    stage: Pooling,
    partition: int,
    kernel: Callable[[int | None], Kernel],
    buffers: Mapping[str, str],
) -> Iterator[bytes]:
    scratch = context.memory.scratch(partition)
    stride = context.images(buffers["source"]).matrix.stride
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
        for role, name in buffers.items():
            arguments |= context.images(name).arguments(role, image)
        for each, tables in pieces:
            yield each.bind(arguments | tables | {"tap_weight": 1 / tables["depth"]})
