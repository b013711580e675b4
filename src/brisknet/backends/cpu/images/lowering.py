"""From the operations on images to tasks."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from brisknet.backends.cpu.context import BY_ROWS, OWN_COPY, CpuContext, partials_of
from brisknet.backends.cpu.dense import dropout_arguments
from brisknet.backends.cpu.images.base import (
    ConvGradients,
    ConvMethod,
    Filters,
    Images,
    Portion,
    clearing,
    padded,
    portions,
)
from brisknet.backends.cpu.images.direct import DirectConv, output_groups
from brisknet.backends.cpu.images.winograd import WinogradConv
from brisknet.backends.cpu.layout import Panelled, array_at, round_up, row_stride
from brisknet.backends.cpu.program import CpuTask
from brisknet.backends.cpu.pruned import PrunedDirectConv, PrunedWinogradConv
from brisknet.kernels import gather
from brisknet.kernels.compiler import Kernel
from brisknet.kernels.images import (
    add_totals,
    batch_statistics,
    drop_pixels,
    gather_images,
    mean_grads,
    pool,
    sum_rows,
    unpool,
)
from brisknet.kernels.rowwise import apply_formula
from brisknet.model import step as steps
from brisknet.model.formulas import BatchNormBackward, BatchNormForward, batch_norm_gradients
from brisknet.model.stages import Convolution, Normalisation, Pooling
from brisknet.model.winograd import Winograd
from brisknet.tuning.convolutions import divides_filters

_MOST_UNROLLED = 9

_MOST_SUMS = 2
_APART = 32  # doubles, so that no two partitions' totals meet in a pair of cache lines


def lower_image_operation(context: CpuContext, each: steps.ImageOperation) -> Iterator[CpuTask]:
    match each:
        case steps.GatherImages():
            yield _gather(context, each)
        case steps.StageForward(Convolution() as layer):
            yield _conv_forward(context, layer, each.input)
        case steps.StageForward(Pooling() as stage):
            yield _pool_forward(context, stage, each.input)
        case steps.StageForward(Normalisation() as stage):
            yield from _norm_forward(context, stage, each)
        case steps.ImageDropout():
            yield _drop(context, each)
        case steps.Flatten() | steps.Unflatten():
            yield _reshape(context, each)


def lower_stage_backward(
    context: CpuContext, each: steps.StageBackward, adds: bool
) -> Iterator[CpuTask]:
    """It leaves a gradient for each partition."""
    match each.stage:
        case Convolution():
            yield _conv_backward(context, each.stage, each, adds)
        case Pooling():
            yield _pool_backward(context, each.stage, each)
        case Normalisation():
            yield from _norm_backward(context, each.stage, each, adds)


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
    """A row has no padding between its pixels' channels."""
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
                _sum_call(context, layer.bias, partition, _unchanged, [at_output]),
                *_add_to_gradients(context, layer.bias, partition, [layer.bias], adds),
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
    """Where no window reaches, nothing is ever written, and the gradients stay zero."""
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
    scratch, stride = (
        context.memory.scratch(partition),
        context.images(buffers["source"]).matrix.stride,
    )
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


def _norm_forward(
    context: CpuContext, stage: Normalisation, operation: steps.StageForward
) -> Iterator[CpuTask]:
    source, key, partitions = context.images(operation.input), stage.parameter("mean"), []
    if operation.training:
        sums = [
            _sum_call(context, key, each, _moments, [source], 2)
            for each in range(context.partitions)
        ]
        yield CpuTask(
            [[each] for each in sums], {operation.input: BY_ROWS}, {_totals_name(key): OWN_COPY}
        )
        yield from _all_reduce(context, key)
    learnt = _parameters(context, stage, "scale", "shift")
    for partition in range(context.partitions):
        own = _statistics(context, stage, partition, "centre", "inverse_std")
        arguments = (
            own
            | _parameters(context, stage, "mean", "variance")
            | _batch_totals(context, stage, key)
        )
        arguments |= {"epsilon": stage.epsilon, "momentum": 0 if partition else stage.momentum}
        inputs: list[Images | int] = [source, *own.values(), *learnt.values()]
        partitions.append(
            [
                batch_statistics(context.memory.cpu, operation.training).bind(arguments),
                _apply(
                    context,
                    partition,
                    BatchNormForward(stage.activation),
                    inputs,
                    stage.name,
                ),
            ]
        )
    reads: dict[str, Hashable] = dict.fromkeys([_totals_name(key), *map(stage.parameter, learnt)])
    yield CpuTask(partitions, reads | {operation.input: BY_ROWS}, {stage.name: BY_ROWS})


def _norm_backward(
    context: CpuContext, stage: Normalisation, operation: steps.StageBackward, adds: bool
) -> Iterator[CpuTask]:
    key, learnt = stage.parameter("scale"), list(map(stage.parameter, stage.learnt()))
    buffers = [context.images(operation.input), context.images(operation.grad)]
    reads: dict[str, Hashable] = dict.fromkeys([operation.input, operation.grad], BY_ROWS)
    inputs: list[list[Images | int]] = [
        [*buffers, *_statistics(context, stage, partition, "centre", "inverse_std").values()]
        for partition in range(context.partitions)
    ]
    partitions = [
        [
            _sum_call(context, key, partition, batch_norm_gradients, own, 2),
            *_add_to_gradients(context, key, partition, learnt, adds),
        ]
        for partition, own in enumerate(inputs)
    ]
    yield CpuTask(
        partitions, reads, dict.fromkeys([_totals_name(key), *map(partials_of, learnt)], OWN_COPY)
    )
    if operation.output:
        yield from _all_reduce(context, key)
        formula = BatchNormBackward(operation.activation)
        partitions = [
            list(_norm_input_grads(context, stage, partition, formula, own, operation.output))
            for partition, own in enumerate(inputs)
        ]
        yield CpuTask(
            partitions, reads | {_totals_name(key): None, key: None}, {operation.output: BY_ROWS}
        )


def _norm_input_grads(
    context: CpuContext,
    stage: Normalisation,
    partition: int,
    formula: BatchNormBackward,
    inputs: Sequence[Images | int],
    output: str,
) -> Iterator[bytes]:
    grads = _statistics(context, stage, partition, "scale_grad", "shift_grad")
    batch = _batch_totals(context, stage, stage.parameter("scale"))
    yield mean_grads(context.memory.cpu).bind(grads | batch)
    inputs = [*inputs, *_parameters(context, stage, "scale").values(), *grads.values()]
    yield _apply(context, partition, formula, inputs, output)


def _apply(
    context: CpuContext,
    partition: int,
    formula: Callable[..., Any],
    inputs: Sequence[Images | int],
    output: str,
) -> bytes:
    arguments = _over_pixels(context, partition, inputs)
    arguments |= _over_pixels(context, partition, [context.images(output)], "output")
    return apply_formula(context.memory.cpu, formula, (False,) * len(inputs)).bind(arguments)


def _batch_totals(context: CpuContext, stage: Normalisation, key: str) -> dict[str, float]:
    return {**_totals_of(context, key, 0), "pixels": stage.source.pixels}


def _statistics(
    context: CpuContext, stage: Normalisation, partition: int, *names: str
) -> dict[str, int]:
    floats = row_stride(stage.source.channels)
    return {
        name: context.workspace.block(f"{stage.name}.{name}{partition}", floats) for name in names
    }


def _parameters(context: CpuContext, stage: Normalisation, *roles: str) -> dict[str, int]:
    return {role: context.bias(stage.parameter(role)).address for role in roles}


def _totals_name(key: str) -> str:
    return f"{key}.totals"


def _moments(math: object, value: Any) -> tuple[Any, Any]:
    return value, value * value


def _sum_call(
    context: CpuContext,
    key: str,
    partition: int,
    formula: Callable[..., Any],
    inputs: Sequence[Images | int],
    sums: int = 1,
) -> bytes:
    """An input is images, or the address of a value for each channel."""
    kernel = sum_rows(context.memory.cpu, formula, len(inputs), sums)
    return kernel.bind(
        _over_pixels(context, partition, inputs) | _totals_of(context, key, partition)
    )


def _add_to_gradients(
    context: CpuContext, key: str, partition: int, parameters: list[str], adds: bool
) -> Iterator[bytes]:
    """The partition's own gradients take its totals."""
    cpu, arguments = context.memory.cpu, _totals_of(context, key, partition)
    for number, name in enumerate(parameters):
        address = arguments[f"gradient{number}"] = context.partial_gradient(name, partition)
        if not adds:
            yield clearing(cpu, address, arguments["width"])
    yield add_totals(cpu, len(parameters)).bind(arguments)


def _all_reduce(context: CpuContext, key: str) -> Iterator[CpuTask]:
    """With those of the other processes, if there are any."""
    if context.step.all_reduce:
        own = _totals_of(context, key, 0)
        sums = array_at(own["totals"], context.partitions * own["partition_stride"], np.float64)
        yield context.host.task(context.partitions, context.step.all_reduce, [sums])


def _totals_of(context: CpuContext, key: str, partition: int) -> dict[str, int]:
    """The key is the name of a parameter that has a value for each channel."""
    width = padded(context.memory.cpu, context.memory.layouts[key].shape[0])
    stride = round_up(_MOST_SUMS * width, _APART)
    address = (
        context.workspace.block(f"{key}.totals", 2 * stride * context.partitions)
        + 8 * stride * partition
    )
    return {
        "totals": address,
        "width": width,
        "partitions": context.partitions,
        "partition_stride": stride,
    }


def _over_pixels(
    context: CpuContext, partition: int, operands: Sequence[Images | int], role: str = "input"
) -> dict[str, int]:
    """As kernels.elementwise takes them too."""
    images = context.own_rows()[partition]
    arguments: dict[str, int] = {}
    for number, operand in enumerate(operands):
        name = f"{role}{number}"
        arguments |= {f"{name}_advance": 0}
        if isinstance(operand, int):
            arguments |= {name: operand, f"{name}_row_stride": 0}
        else:
            extent = operand.extent
            arguments |= operand.arguments(name, images.start)
            arguments |= {"rows": len(images) * extent.pixels, "width": extent.channels}
    return arguments
