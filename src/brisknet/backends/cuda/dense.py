"""Lowering dense layers for the GPU: their products, their gradients and their updates.

A small product is one kernel that also does its epilogue; a large one goes to cuBLAS. A gradient is
either stored, or updates its parameter as soon as it is summed.
"""

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from brisknet.backends.cuda.context import CudaContext, keeps_unit
from brisknet.backends.cuda.gpu import CublasOperand
from brisknet.kernels.cuda.builder import Array, CudaTask, CudaValue
from brisknet.kernels.cuda.reductions import CudaEpilogue, storing, summed
from brisknet.model import solvers
from brisknet.model import step as steps
from brisknet.model.formulas import ACTIVATIONS, clip
from brisknet.model.randomness import dropout_backward, dropout_forward
from brisknet.model.step import BATCH_SCALARS, Update, gradient_of, moment_of

MOST_OWN_MULTIPLY_ADDS = 1 << 23
"""An estimate of where tiles begin to gain more than a further launch costs."""


@dataclass(frozen=True)
class LibraryProduct:
    """A call of cuBLAS for output = left @ right, of matrices or of stacks of them."""

    left: Array
    right: Array
    output: Array

    @property
    def reads(self) -> set[Array]:
        return {self.left, self.right}

    @property
    def writes(self) -> set[Array]:
        return {self.output}

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        *stack, rows, columns = self.output.shape
        return math.prod(stack), rows, columns, self.left.shape[-1]

    def operands(self, address: Callable[[Array], int]) -> Iterator[CublasOperand]:
        for array in (self.left, self.right, self.output):
            down, across = array.strides[-2:]
            is_plain = across == 1 and down >= array.shape[-1]
            yield CublasOperand(
                address(array), down if is_plain else across, array.strides[0], not is_plain
            )


Work: TypeAlias = CudaTask | LibraryProduct


def product(
    left: Array, right: Array, output: Array, epilogue: CudaEpilogue | None = None
) -> Iterator[Work]:
    """Yield the work for left @ right.

    With an epilogue, the output is only where the sums may wait for it.
    """

    def term(code: CudaTask, place: CudaValue, row: CudaValue, column: CudaValue) -> CudaValue:
        return code[left, row, place] * code[right, place, column]

    depth = left.shape[1]
    if output.size * depth <= MOST_OWN_MULTIPLY_ADDS:
        yield from summed(output, depth, term, epilogue or storing(output))
        return
    yield LibraryProduct(left, right, output)
    if epilogue:
        yield _epilogue_task(output, epilogue)


def lower_forward(context: CudaContext, layer: steps.Forward) -> Iterator[Work]:
    weights = context.state(layer.weights)
    output = context.buffer(layer.output)
    drop = layer.dropout

    def activate(code: CudaTask, preactivation: CudaValue, row: CudaValue, unit: CudaValue) -> None:
        if layer.bias:
            preactivation += code[context.state(layer.bias), unit]
        if layer.limit is not None:
            preactivation = clip(code.math, preactivation, code.real(layer.limit))
        value = ACTIVATIONS[layer.activation](code.math, preactivation)
        if drop:
            kept = keeps_unit(code, drop, row, unit)
            value = dropout_forward(code.math, value, kept, code.real(drop.rate))
        code[output, row, unit] = value

    is_bare = layer.activation == "identity" and not (layer.bias or drop or layer.limit)
    inputs = context.buffer(layer.input).columns(
        0, weights.shape[0]
    )  # a cascade's has later ones too
    return product(inputs, weights, output, None if is_bare else activate)


def lower_backward(context: CudaContext, layer: steps.Backward) -> Iterator[Work]:
    activation = ACTIVATIONS[layer.activation]
    output = context.buffer(layer.output)
    drop = layer.dropout

    def go_back(code: CudaTask, grad: CudaValue, row: CudaValue, unit: CudaValue) -> None:
        value = code[context.buffer(layer.values), row, unit]
        if drop:
            kept, rate = keeps_unit(code, drop, row, unit), code.real(drop.rate)
            grad = dropout_backward(code.math, activation, value, grad, kept, rate)
        else:
            grad = activation.backward(code.math, value, grad)
        code[output, row, unit] = grad

    is_bare = layer.activation == "identity" and not drop
    weights = context.state(layer.weights).transposed()
    return product(context.buffer(layer.grad), weights, output, None if is_bare else go_back)


def lower_gradient(context: CudaContext, operation: steps.Gradient) -> Iterator[Work]:
    grads = context.buffer(operation.grad)
    if operation.input is None:
        return bias_gradient(context, operation.parameter, grads)
    return weight_gradient(context, operation.parameter, context.buffer(operation.input), grads)


def weight_gradient(
    context: CudaContext, parameter: str, inputs: Array, grads: Array
) -> Iterator[Work]:
    """Yield the work for `inputs.T @ grads`, and for the weights' update if there is one."""
    gradient = context.state(gradient_of(parameter)).reshaped(inputs.shape[1], grads.shape[1])
    epilogue = yield from _claim_update(context, parameter, gradient.shape)
    yield from product(inputs.transposed(), grads, gradient, epilogue)


def bias_gradient(context: CudaContext, parameter: str, grads: Array) -> Iterator[Work]:
    """Yield the work that sums `grads` over the rows, and any update of the bias."""
    gradient = context.state(gradient_of(parameter))
    epilogue = yield from _claim_update(context, parameter, gradient.shape)

    def term(code: CudaTask, row: CudaValue, unit: CudaValue) -> CudaValue:
        return code[grads, row, unit]

    yield from summed(gradient, grads.shape[0], term, epilogue or storing(gradient))


def lower_update(context: CudaContext, parameter: str) -> Iterator[Work]:
    """Yield an update from a stored gradient, unless it has been fused with that gradient."""
    gradient = context.state(gradient_of(parameter)).reshaped(-1)
    if epilogue := (yield from _claim_update(context, parameter, gradient.shape)):
        yield _epilogue_task(gradient, epilogue)


def accumulating_loss(loss_accumulator: Array, factor: float) -> CudaEpilogue:
    """Return the epilogue that adds a sum, times a factor, to the loss."""

    def add(code: CudaTask, total: CudaValue, _: CudaValue) -> None:
        code[loss_accumulator, 0, 0] += total * code.real(factor) * code.of_batch("loss_weight")

    return add


def _claim_update(
    context: CudaContext, parameter: str, shape: tuple[int, ...]
) -> Generator[Work, None, CudaEpilogue | None]:
    """Take over a parameter's update, and return its epilogue for gradients of that shape.

    It first yields the work for the L2 penalty. The caller must run the epilogue after everything
    that reads the parameter.
    """
    if not (update := context.updates.pop(parameter, None)):
        return None
    if update.constants["alpha"]:
        yield from _penalty(context, update)
    rule = solvers.RULES[update.rule]
    names = [parameter, *(moment_of(parameter, each) for each in rule.moments)]
    arrays = [context.state(name).reshaped(*shape) for name in names]
    needed = (*rule.constants, "alpha", "weight_decay", "rate_multiplier")

    def move(code: CudaTask, gradient: CudaValue, *place: CudaValue) -> None:
        weight, *moments = (code[each, *place] for each in arrays)
        constants = {name: code.real(update.scalars[name]) for name in needed}
        scalars = {name: code.of_batch(name) for name in BATCH_SCALARS}
        new, after = solvers.update(code.math, rule, weight, gradient, moments, constants, scalars)
        for array, value in zip(arrays, [new, *after], strict=True):
            code[array, *place] = value

    return move


def _epilogue_task(sums: Array, epilogue: CudaEpilogue) -> CudaTask:
    """Run an epilogue on sums that are already stored."""
    code = CudaTask(sums.shape)
    epilogue(code, code[sums, *code.indices], *code.indices)
    return code


def _penalty(context: CudaContext, update: Update) -> Iterator[Work]:
    weights = context.state(update.parameter).reshaped(-1)

    def square(code: CudaTask, place: CudaValue, _: CudaValue) -> CudaValue:
        weight = code[weights, place]
        return weight * weight

    epilogue = accumulating_loss(
        context.loss_accumulator(update), 0.5 * update.loss_factor * update.constants["alpha"]
    )
    yield from summed(Array.of(f"{update.parameter} penalty", (1,)), weights.size, square, epilogue)
