"""Activations, losses and batch normalisation, each written once for every back end.

A formula uses Python's operators and the functions of an `Arithmetic`, its `math` argument. Given
`NUMPY` it computes on arrays; given a kernel generator's namespace it emits vector code.

`grad` is the gradient of the loss at some values, as PyTorch's `grad_output` is. Losses start from
the output layer's logits, so saturation cannot give NaN.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Protocol, TypeAlias

import numpy as np

Tensor: TypeAlias = Any
"""A NumPy array of (samples, units), a value in a kernel, or a plain number."""

_PRIME_OFFSET = 0.1
_STEPWISE_CORNERS = ((0.0, 0.0), (0.549306, 0.5), (1.472219, 0.9), (2.646653, 0.99))

WITH_PRIME_OFFSET = {"logistic": "offset_logistic", "tanh": "offset_tanh"}
"""The activations whose derivative never falls to zero, which is Fahlman's cure for flat spots. The
derivative of tanh is four times the logistic's, and so is its offset."""


class Arithmetic(Protocol):
    """The functions that a formula may call. `row_max` and `row_sum` reduce along the units."""

    def where(self, condition: Tensor, chosen: Tensor, otherwise: Tensor, /) -> Tensor: ...
    def exp(self, value: Tensor, /) -> Tensor: ...
    def log(self, value: Tensor, /) -> Tensor: ...
    def tanh(self, value: Tensor, /) -> Tensor: ...
    def sin(self, value: Tensor, /) -> Tensor: ...
    def cos(self, value: Tensor, /) -> Tensor: ...
    def sqrt(self, value: Tensor, /) -> Tensor: ...
    def round(self, value: Tensor, /) -> Tensor: ...
    def row_max(self, value: Tensor, /) -> Tensor: ...
    def row_sum(self, value: Tensor, /) -> Tensor: ...


class _NumpyArithmetic:
    where = staticmethod(np.where)
    exp = np.exp
    log = np.log
    tanh = np.tanh
    sin = np.sin
    cos = np.cos
    sqrt = np.sqrt
    round = np.rint

    def row_max(self, value: Tensor) -> Tensor:
        return value.max(axis=-1, keepdims=True)

    def row_sum(self, value: Tensor) -> Tensor:
        return value.sum(axis=-1, keepdims=True)


NUMPY: Arithmetic = _NumpyArithmetic()


def clip(math: Arithmetic, value: Tensor, limit: Tensor) -> Tensor:
    """Clip a value to between -limit and limit. NaN stays NaN."""
    return math.where(value > limit, limit, math.where(value < -limit, -limit, value))


def with_sign_of(math: Arithmetic, size: Tensor, other: Tensor) -> Tensor:
    """Multiply `size` by the sign of `other`, which gives zero where that is zero."""
    return math.where(other > 0, size, math.where(other < 0, -size, 0))


def _needs_preactivation(math: Arithmetic, output: Tensor, grad: Tensor) -> Tensor:
    raise TypeError("this activation's output does not give its derivative")


@dataclass(frozen=True)
class Activation:
    """An activation function and its derivative."""

    forward: Callable[[Arithmetic, Tensor], Tensor]
    """Gives a unit's output from its pre-activation."""
    backward: Callable[[Arithmetic, Tensor, Tensor], Tensor] = _needs_preactivation
    """Gives the gradient at the pre-activation, from the output and the gradient there."""
    derivative_formula: Callable[[Arithmetic, Tensor, Tensor], Tensor] | None = None
    """Gives the derivative from the pre-activation and the output. An activation that has only
    this, and no `backward`, suits only a cascade's candidates."""

    def derivative(self, math: Arithmetic, preactivation: Tensor, output: Tensor) -> Tensor:
        if self.derivative_formula:
            return self.derivative_formula(math, preactivation, output)
        return self.backward(math, output, 1.0)


def _stepwise_tanh(math: Arithmetic, preactivation: Tensor) -> Tensor:
    """Compute FANN's piecewise linear approximation of tanh."""
    size, output = abs(preactivation), 1.0
    for (start, low), (stop, high) in reversed(list(pairwise(_STEPWISE_CORNERS))):
        line = low + (size - start) * ((high - low) / (stop - start))
        output = math.where(size < stop, line, output)
    return with_sign_of(math, output, preactivation)


def _softmax(math: Arithmetic, preactivation: Tensor) -> Tensor:
    powers = math.exp(preactivation - math.row_max(preactivation))
    return powers / math.row_sum(powers)


ACTIVATIONS = {
    "identity": Activation(
        lambda math, preactivation: preactivation,
        lambda math, output, grad: grad,
    ),
    "logistic": Activation(
        lambda math, preactivation: 1 / (1 + math.exp(-preactivation)),
        lambda math, output, grad: grad * output * (1 - output),
    ),
    "tanh": Activation(
        lambda math, preactivation: math.tanh(preactivation),
        lambda math, output, grad: grad * (1 - output * output),
    ),
    "relu": Activation(
        lambda math, preactivation: math.where(
            preactivation < 0, 0, preactivation
        ),  # this way round, NaN stays NaN
        lambda math, output, grad: math.where(output > 0, grad, 0),
    ),
    "exp": Activation(
        lambda math, preactivation: math.exp(preactivation),
        lambda math, output, grad: grad * output,
    ),
    "softmax": Activation(
        _softmax,
        lambda math, output, grad: output * (grad - math.row_sum(grad * output)),
    ),
    "gaussian": Activation(
        lambda math, preactivation: math.exp(-0.5 * preactivation * preactivation),
        derivative_formula=lambda math, preactivation, output: -preactivation * output,
    ),
    "sin": Activation(
        lambda math, preactivation: math.sin(preactivation),
        derivative_formula=lambda math, preactivation, output: math.cos(preactivation),
    ),
    # The rest come only with FANN's networks, and are never trained.
    "cos": Activation(lambda math, preactivation: math.cos(preactivation)),
    "softsign": Activation(lambda math, preactivation: preactivation / (1 + abs(preactivation))),
    "step": Activation(
        lambda math, preactivation: math.where(preactivation < 0, 0 * preactivation, 1)
    ),
    "hard_tanh": Activation(lambda math, preactivation: clip(math, preactivation, 1)),
    "ramp": Activation(
        lambda math, preactivation: math.where(preactivation < 0, 0, clip(math, preactivation, 1))
    ),
    "stepwise_tanh": Activation(_stepwise_tanh),
    "leaky_relu": Activation(
        lambda math, preactivation: math.where(
            preactivation < 0, 0.01 * preactivation, preactivation
        )
    ),
}


@dataclass(frozen=True)
class ActivationGradient:
    """The formula that takes a gradient back through an activation, given its outputs."""

    activation: str

    def __call__(self, math: Arithmetic, output: Tensor, grad: Tensor) -> tuple[Tensor]:
        return (ACTIVATIONS[self.activation].backward(math, output, grad),)


def _offset(activation: Activation, offset: float) -> Activation:
    def backward(math: Arithmetic, output: Tensor, grad: Tensor) -> Tensor:
        return activation.backward(math, output, grad) + offset * grad

    return replace(activation, backward=backward)


ACTIVATIONS["offset_logistic"] = _offset(ACTIVATIONS["logistic"], _PRIME_OFFSET)
ACTIVATIONS["offset_tanh"] = _offset(ACTIVATIONS["tanh"], 4 * _PRIME_OFFSET)


Loss: TypeAlias = Callable[[Arithmetic, Tensor, Tensor], tuple[Tensor, Tensor]]
"""Gives, from logits and targets, each output's term of the loss and the gradient at its logit."""


def _squared_error(
    activation: Activation, math: Arithmetic, logits: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    outputs = activation.forward(math, logits)
    error = outputs - targets
    return 0.5 * error * error, activation.backward(math, outputs, error)


def _atanh_error(
    activation: Activation, math: Arithmetic, logits: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    """Compute Fahlman's loss: squared error, with a far steeper gradient at outputs far off."""
    outputs = activation.forward(math, logits)
    error = clip(math, outputs - targets, 0.9999999)
    grad = math.log((1 + error) / (1 - error))
    return 0.5 * error * error, activation.backward(math, outputs, grad)


def _softmax_entropy(math: Arithmetic, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    shifted = logits - math.row_max(logits)
    powers = math.exp(shifted)
    total = math.row_sum(powers)
    return targets * (math.log(total) - shifted), powers / total - targets


def _logistic_entropy(math: Arithmetic, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    negative = logits < 0
    small = math.exp(math.where(negative, logits, -logits))
    loss = math.where(negative, 0, logits) - logits * targets + math.log(1 + small)
    return loss, math.where(negative, small, 1) / (1 + small) - targets


def _poisson_deviance(math: Arithmetic, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    error = math.exp(logits) - targets
    log_targets = math.log(math.where(targets > 0, targets, 1))
    return targets * (log_targets - logits) + error, error


def _for_each(loss: Callable[..., tuple[Tensor, Tensor]], *activations: str) -> dict[str, Loss]:
    names = [*activations, *(WITH_PRIME_OFFSET.get(each, each) for each in activations)]
    return {name: partial(loss, ACTIVATIONS[name]) for name in names}


LOSSES: dict[str, dict[str, Loss]] = {
    "squared_error": _for_each(_squared_error, "identity", "logistic", "tanh", "exp", "softmax"),
    "atanh_error": _for_each(_atanh_error, "logistic"),
    "log_loss": {"softmax": _softmax_entropy, "logistic": _logistic_entropy},
    "poisson": {"exp": _poisson_deviance},
}
"""The formulas by the name of the loss, then of the output activation."""


def inverse_std_of(math: Arithmetic, variance: Tensor, epsilon: Tensor) -> Tensor:
    return 1 / math.sqrt(variance + epsilon)


def running_average(
    old: Tensor, new: Tensor, momentum: Tensor, step: Tensor, math: Arithmetic
) -> Tensor:
    """Move a running statistic of batch normalisation towards the batch's.

    It is a plain mean over the first steps, so that a short run owes nothing to the first guess.
    """
    fraction = 1 / (step + 1)
    return old + (new - old) * math.where(fraction > momentum, fraction, momentum)


@dataclass(frozen=True)
class BatchNormForward:
    """The formula of batch normalisation and its activation, given a channel's statistics."""

    activation: str

    def __call__(self, math: Arithmetic, value: Tensor, *channel: Tensor) -> tuple[Tensor]:
        mean, inverse_std, scale, shift = channel
        preactivation = (value - mean) * (inverse_std * scale) + shift
        return (ACTIVATIONS[self.activation].forward(math, preactivation),)


def batch_norm_gradients(
    math: Arithmetic, value: Tensor, grad: Tensor, *channel: Tensor
) -> tuple[Tensor, ...]:
    """Give the terms whose sums over the batch are the gradients of the scale and the shift."""
    mean, inverse_std = channel
    return grad * (value - mean) * inverse_std, grad


@dataclass(frozen=True)
class BatchNormBackward:
    """The formula for the gradient at batch normalisation's input.

    It takes the means of `batch_norm_gradients`, and goes on back through the activation that made
    the input.
    """

    activation: str

    def __call__(
        self, math: Arithmetic, value: Tensor, grad: Tensor, *channel: Tensor
    ) -> tuple[Tensor]:
        mean, inverse_std, scale, scale_grad, shift_grad = channel
        grad = grad - shift_grad - (value - mean) * inverse_std * scale_grad
        return (ACTIVATIONS[self.activation].backward(math, value, grad * (inverse_std * scale)),)
