"""Lowering sums over a batch's pixels: batch normalisation, and the gradient of a filter's bias.

Partitions sum over their own images, wait for each other, and then each works out the batch's
statistics for itself. A `key`, the name of a parameter with a value for each channel, has its own
totals for every partition.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from brisknet.backends.cpu.context import BY_ROWS, OWN_COPY, CpuContext, partials_of
from brisknet.backends.cpu.images.base import (
    Images,
    clearing,
    padded,
)
from brisknet.backends.cpu.layout import array_at, round_up, row_stride
from brisknet.backends.cpu.program import CpuTask
from brisknet.kernels.images import (
    add_totals,
    batch_statistics,
    mean_grads,
    sum_rows,
)
from brisknet.kernels.rowwise import apply_formula
from brisknet.model import step as steps
from brisknet.model.formulas import BatchNormBackward, BatchNormForward, batch_norm_gradients
from brisknet.model.stages import Normalisation

_MOST_SUMS = 2
_APART = 32  # doubles, so that no two partitions' totals meet in a pair of cache lines


def lower_norm_forward(
    context: CpuContext, stage: Normalisation, operation: steps.StageForward
) -> Iterator[CpuTask]:
    """Lower batch normalisation. In training, a task first sums the values and their squares."""
    source, key, partitions = context.images(operation.input), stage.parameter("mean"), []
    if operation.training:
        sums = [
            channel_sums(context, key, each, _moments, [source], 2)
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


def lower_norm_backward(
    context: CpuContext, stage: Normalisation, operation: steps.StageBackward, adds: bool
) -> Iterator[CpuTask]:
    """Lower batch normalisation's gradients, and any gradient at its input."""
    key, learnt = stage.parameter("scale"), list(map(stage.parameter, stage.learnt()))
    buffers = [context.images(operation.input), context.images(operation.grad)]
    reads: dict[str, Hashable] = dict.fromkeys([operation.input, operation.grad], BY_ROWS)
    inputs: list[list[Images | int]] = [
        [*buffers, *_statistics(context, stage, partition, "centre", "inverse_std").values()]
        for partition in range(context.partitions)
    ]
    partitions = [
        [
            channel_sums(context, key, partition, batch_norm_gradients, own, 2),
            *add_to_gradients(context, key, partition, learnt, adds),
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


def channel_sums(
    context: CpuContext,
    key: str,
    partition: int,
    formula: Callable[..., Any],
    inputs: Sequence[Images | int],
    sums: int = 1,
) -> bytes:
    """Return the call that sums a formula over a partition's pixels, into its totals.

    An input is images, or the address of a value for each channel.
    """
    kernel = sum_rows(context.memory.cpu, formula, len(inputs), sums)
    return kernel.bind(
        _over_pixels(context, partition, inputs) | _totals_of(context, key, partition)
    )


def add_to_gradients(
    context: CpuContext, key: str, partition: int, parameters: list[str], adds: bool
) -> Iterator[bytes]:
    """Yield the calls that put a partition's totals into its own gradients of the parameters."""
    cpu, arguments = context.memory.cpu, _totals_of(context, key, partition)
    for number, name in enumerate(parameters):
        address = arguments[f"gradient{number}"] = context.partial_gradient(name, partition)
        if not adds:
            yield clearing(cpu, address, arguments["width"])
    yield add_totals(cpu, len(parameters)).bind(arguments)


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
    """Return the addresses of a partition's own copies of some per-channel statistics."""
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


def _all_reduce(context: CpuContext, key: str) -> Iterator[CpuTask]:
    """Add up the totals with those of the other processes, if there are any."""
    if context.step.all_reduce:
        own = _totals_of(context, key, 0)
        sums = array_at(own["totals"], context.partitions * own["partition_stride"], np.float64)
        yield context.host.task(context.partitions, context.step.all_reduce, [sums])


def _totals_of(context: CpuContext, key: str, partition: int) -> dict[str, int]:
    """Return the kernel arguments that say where a partition's totals lie."""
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
    """Return the arguments with which `sum_rows` or `apply_formula` take a partition's pixels."""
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
