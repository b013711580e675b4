"""Lowering a step's operations to work for the GPU. Those that take whole rows are lowered here."""

from collections.abc import Iterator

import numpy as np

from brisknet.backends.cuda.context import CudaContext
from brisknet.backends.cuda.dense import (
    Work,
    accumulating_loss,
    lower_backward,
    lower_clipping,
    lower_forward,
    lower_gradient,
    lower_update,
)
from brisknet.backends.cuda.embedding import tasks_for_part
from brisknet.backends.cuda.images import (
    convolution_tasks,
    lower_gather_images,
    lower_pool,
    lower_pool_backward,
)
from brisknet.backends.cuda.loops import LoopTasks, lower_matrix_products
from brisknet.expressions import Arithmetic
from brisknet.kernels.cuda.builder import Array, CudaTask, CudaValue
from brisknet.kernels.cuda.reductions import along_row, summed, team_for_rows
from brisknet.model import step as steps


def lowered(context: CudaContext) -> Iterator[Work]:
    """Yield the tasks and cuBLAS products of the context's step, in order."""
    for operation in context.step.operations:
        yield from _work_of(context, operation)


def _work_of(context: CudaContext, each: steps.Operation) -> Iterator[Work]:
    match each:
        case steps.Gather():
            yield _gather(context, each.array, each.output, each)
        case steps.GatherOneHot():
            yield _one_hot(context, each)
        case steps.Loop():
            yield from LoopTasks(context, each).work()
        case steps.Total():  # a sum on the GPU is made over the whole batch
            context.aliases[each.output] = context.buffer(each.input).name
        case steps.MatrixProducts():
            yield from lower_matrix_products(context, each)
        case steps.Scan():
            for context.time, inner in each.unrolled():
                yield from _work_of(context, inner)
            context.time = None
        case steps.Apply():
            yield _apply(context, each)
        case steps.ComputeLoss():
            yield from _compute_loss(context, each)
        case steps.WriteOutputs():
            yield _write_outputs(context, each)
        case steps.SparseForward():
            yield _gather(context, each.input, each.input, each)
            yield from lower_forward(context, each)
        case steps.Forward():
            yield from lower_forward(context, each)
        case steps.Backward(adds=False):
            yield from lower_backward(context, each)
        case steps.Gradient():
            yield from lower_gradient(context, each)
        case steps.ClipGradients():
            yield from lower_clipping(context, each)
        case steps.Update():
            yield from lower_update(context, each.parameter)
        case steps.Embed():
            yield tasks_for_part(context, each).forward()
        case steps.EmbeddingGradient():
            yield from tasks_for_part(context, each).gradients()
        case steps.GatherImages():
            yield lower_gather_images(context, each)
        case steps.Convolve():
            yield from convolution_tasks(context, each).forward(each)
        case steps.ConvolveBackward():
            yield from convolution_tasks(context, each).backward(each)
        case steps.Pool():
            yield lower_pool(context, each)
        case steps.PoolBackward():
            yield lower_pool_backward(context, each)
        case _:
            raise NotImplementedError(f"the GPU works for one process, and has no {each}")


def _gather(context: CudaContext, array: str, buffer: str, operation: steps.Operation) -> CudaTask:
    output = context.buffer(buffer)
    code = CudaTask(output.shape)
    row, column = code.indices
    code[output, row, column] = value = code.datum(array, np.float32, output.shape[1], row, column)
    context.flag_if_not_finite(code, value, operation)
    return code


def _one_hot(context: CudaContext, operation: steps.GatherOneHot) -> CudaTask:
    output = context.buffer(operation.output)
    code = CudaTask(output.shape)
    row, column = code.indices
    number = code.datum(operation.array, np.uint32, 1, row, 0)
    code[output, row, column] = code.math.where(number.equals(column), 1, 0)
    return code


def _apply(context: CudaContext, operation: steps.Apply) -> CudaTask:
    outputs = [context.buffer(each) for each in operation.outputs]
    code = CudaTask(outputs[0].shape)
    row, column = code.indices

    def read(name: str) -> CudaValue:
        if name in context.shapes:
            return code[context.state(name), column]
        return code[context.buffer(name), row, column if context.step.widths[name] > 1 else 0]

    for output, value in zip(outputs, operation.formula(code.math, *map(read, operation.inputs))):
        code[output, row, column] = value
    return code


def _compute_loss(context: CudaContext, operation: steps.ComputeLoss) -> Iterator[CudaTask]:
    logits, targets = context.buffer(operation.logits), context.buffer(operation.targets)
    formula, code = operation.formula, team_for_rows(*logits.shape)
    (row,), (factor, floor) = code.indices, map(code.real, operation.smoothing)
    weight = (
        code[context.buffer(operation.sample_weights), row, 0] if operation.sample_weights else 1.0
    )
    loss, losses = code.variable(0.0), Array.of("spare losses", (context.rows,))

    def unit_loss(math: Arithmetic, unit: CudaValue) -> None:
        own, grad = formula(
            math, code[logits, row, unit], code[targets, row, unit] * factor + floor
        )
        code[context.buffer(operation.grad), row, unit] = grad * weight * code.of_batch("scale")
        code.assign(loss, loss + own)

    along_row(code, logits.shape[1], unit_loss)
    code.across_team(loss, CudaValue.__add__)
    with code.when(code.lane.equals(0)):
        code[losses, row] = loss * weight
    yield code
    epilogue = accumulating_loss(context.loss_accumulator(operation), operation.loss_factor)
    total = Array.of("spare loss", (1,))
    yield from summed(total, context.rows, lambda code, row, _: code[losses, row], epilogue)


def _write_outputs(context: CudaContext, operation: steps.WriteOutputs) -> CudaTask:
    logits, activation = context.buffer(operation.logits), operation.activation
    code = team_for_rows(*logits.shape)
    (row,) = code.indices

    def write_unit(math: Arithmetic, unit: CudaValue) -> None:
        output = activation(math, code[logits, row, unit])
        code.emit(operation.array, logits.shape[1], row, unit, output)

    along_row(code, logits.shape[1], write_unit)
    return code
