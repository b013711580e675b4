"""Lowering dense layers for the GPU: their products, their gradients and their updates.

A small product is one kernel that also does its epilogue; a large one goes to cuBLAS. A gradient is
stored, joins those of other operations, or updates its parameter as soon as it is summed.
"""

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from brisknet.backends.cuda.context import CudaContext, keeps_unit
from brisknet.backends.cuda.gpu import CublasOperand
from brisknet.expressions import IDENTITY, Expression, Tensor
from brisknet.kernels.cuda.builder import Array, CudaTask, CudaValue
from brisknet.kernels.cuda.reductions import CudaEpilogue, storing, summed
from brisknet.model import solvers
from brisknet.model import step as steps
from brisknet.model.formulas import UNCHANGED_GRAD
from brisknet.model.randomness import DropoutSpec, dropout_forward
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

    @staticmethod
    def can_read(array: Array) -> bool:
        """Say whether each matrix lies row after row, or column after column."""
        (rows, columns), (down, across) = array.shape[-2:], array.strides[-2:]
        return (across == 1 and down >= columns) or (down == 1 and across >= rows)

    def operands(self, address: Callable[[Array], int]) -> Iterator[CublasOperand]:
        for array in (self.left, self.right, self.output):
            down, across = array.strides[-2:]
            is_plain = across == 1 and down >= array.shape[-1]
            yield CublasOperand(
                address(array), down if is_plain else across, array.strides[0], not is_plain
            )


Work: TypeAlias = CudaTask | LibraryProduct


class Deposit(NamedTuple):
    """Where an operation's sums for a gradient go. With an epilogue, they only wait there."""

    sums: Array
    epilogue: CudaEpilogue | None


def is_large(multiply_adds: int) -> bool:
    return multiply_adds > MOST_OWN_MULTIPLY_ADDS


def product(
    left: Array, right: Array, output: Array, epilogue: CudaEpilogue | None = None
) -> Iterator[Work]:
    """Yield the work for left @ right.

    With an epilogue, the output is only where the sums may wait for it.
    """

    def term(code: CudaTask, place: CudaValue, row: CudaValue, column: CudaValue) -> CudaValue:
        return code[left, row, place] * code[right, place, column]

    depth = left.shape[1]
    if not is_large(output.size * depth):
        yield from summed(output, depth, term, epilogue or storing(output))
        return
    yield LibraryProduct(left, right, output)
    if epilogue:
        yield epilogue_task(output, epilogue)


def lower_forward(context: CudaContext, layer: steps.Forward) -> Iterator[Work]:
    weights = context.state(layer.weights)
    output = context.buffer(layer.output)
    drop = layer.dropout

    def activate(code: CudaTask, preactivation: CudaValue, row: CudaValue, unit: CudaValue) -> None:
        if layer.bias:
            preactivation += code[context.state(layer.bias), unit]
        value = layer.activation(code.math, preactivation)
        code[output, row, unit] = _dropped(code, value, drop, row, unit)

    is_bare = layer.activation is IDENTITY and not (layer.bias or drop)
    inputs = context.buffer(layer.input).columns(0, weights.shape[0])
    return product(inputs, weights, output, None if is_bare else activate)


def lower_backward(context: CudaContext, layer: steps.Backward) -> Iterator[Work]:
    output, drop = context.buffer(layer.output), layer.dropout
    epilogue = going_back(layer.derivative, context.buffer(layer.values), output, drop)
    is_bare = layer.derivative is UNCHANGED_GRAD and not drop
    weights = context.state(layer.weights).transposed()
    return product(context.buffer(layer.grad), weights, output, None if is_bare else epilogue)


def going_back(
    derivative: Expression, values: Array, output: Array, drop: DropoutSpec | None = None
) -> CudaEpilogue:
    """Return the epilogue that stores dropout(derivative(values, a gradient))."""

    def go_back(code: CudaTask, grad: CudaValue, *place: CudaValue) -> None:
        value = code[values, *place] if 0 in derivative.leaves("variable") else None
        grad = derivative(code.math, value, grad, keep=code.real(1 - drop.rate if drop else 1))
        code[output, *place] = _dropped(code, grad, drop, *place)

    return go_back


def lower_gradient(context: CudaContext, operation: steps.Gradient) -> Iterator[Work]:
    grads = context.buffer(operation.grad)
    if operation.input is None:
        return _bias_gradient(context, operation.parameter, grads)
    return weight_gradient(context, operation.parameter, context.buffer(operation.input), grads)


def weight_gradient(
    context: CudaContext, parameter: str, inputs: Array, grads: Array
) -> Iterator[Work]:
    """Yield the work for `inputs.T @ grads`, and for the weights' update if there is one."""
    sums, epilogue = yield from deposit(context, parameter, (inputs.shape[1], grads.shape[1]))
    yield from product(inputs.transposed(), grads, sums, epilogue)


def deposit(
    context: CudaContext, parameter: str, shape: tuple[int, ...]
) -> Generator[Work, None, Deposit]:
    """Say what is to become of an operation's sums for all of a gradient, seen in that shape.

    The first are stored, and later ones added. The only ones may update the parameter at once, so
    the operation must read that no more.
    """
    gradient = context.state(gradient_of(parameter)).reshaped(*shape)

    def add(code: CudaTask, total: CudaValue, *place: CudaValue) -> None:
        code[gradient, *place] += total

    if parameter in context.fusable:
        return Deposit(gradient, (yield from _claim_update(context, parameter, gradient.shape)))
    if parameter in context.begun:
        return Deposit(Array.of(f"{gradient.name} addend", gradient.shape), add)
    context.begun.add(parameter)
    return Deposit(gradient, None)


def lower_clipping(context: CudaContext, operation: steps.ClipGradients) -> Iterator[Work]:
    gradients = [context.state(gradient_of(each)).reshaped(-1) for each in operation.parameters]
    squares, factor = Array.of("spare squares", (len(gradients),)), Array.of("spare factor", (1,))
    for number, gradient in enumerate(gradients):
        yield from _sum_of_squares(gradient, storing(squares.rows(number, 1)))

    def keep_factor(code: CudaTask, total: CudaValue, _: CudaValue) -> None:
        norm, limit = code.math.sqrt(total), code.real(operation.limit)
        code[factor, 0] = solvers.clipping_factor(code.math, norm, limit)

    yield from summed(factor, squares.size, lambda code, it, _: code[squares, it], keep_factor)
    for gradient in gradients:
        code = CudaTask(gradient.shape)
        code[gradient, *code.indices] *= code[factor, 0]
        yield code


def lower_update(context: CudaContext, parameter: str) -> Iterator[Work]:
    """Yield an update from a stored gradient, unless it has been fused with that gradient."""
    gradient = context.state(gradient_of(parameter)).reshaped(-1)
    if epilogue := (yield from _claim_update(context, parameter, gradient.shape)):
        yield epilogue_task(gradient, epilogue)


def epilogue_task(sums: Array, epilogue: CudaEpilogue) -> CudaTask:
    """Run an epilogue on sums that are already stored."""
    code = CudaTask(sums.shape)
    epilogue(code, code[sums, *code.indices], *code.indices)
    return code


def accumulating_loss(loss_accumulator: Array, factor: float) -> CudaEpilogue:
    """Return the epilogue that adds a sum, times a factor, to the loss."""

    def add(code: CudaTask, total: CudaValue, _: CudaValue) -> None:
        code[loss_accumulator, 0, 0] += total * code.real(factor) * code.of_batch("loss_weight")

    return add


def _dropped(code: CudaTask, value: Tensor, drop: DropoutSpec | None, *place: CudaValue) -> Tensor:
    if not drop:
        return value
    return dropout_forward(code.math, value, keeps_unit(code, drop, *place), code.real(drop.rate))


def _bias_gradient(context: CudaContext, parameter: str, grads: Array) -> Iterator[Work]:
    sums, epilogue = yield from deposit(context, parameter, grads.shape[1:])

    def term(code: CudaTask, row: CudaValue, unit: CudaValue) -> CudaValue:
        return code[grads, row, unit]

    yield from summed(sums, grads.shape[0], term, epilogue or storing(sums))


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


def _penalty(context: CudaContext, update: Update) -> Iterator[Work]:
    factor = 0.5 * update.loss_factor * update.constants["alpha"]
    epilogue = accumulating_loss(context.loss_accumulator(update), factor)
    return _sum_of_squares(context.state(update.parameter).reshaped(-1), epilogue)


def _sum_of_squares(values: Array, epilogue: CudaEpilogue) -> Iterator[Work]:
    def square(code: CudaTask, place: CudaValue, _: CudaValue) -> CudaValue:
        value = code[values, place]
        return value * value

    return summed(Array.of(f"{values.name} squares", (1,)), values.size, square, epilogue)
