"""Activations and losses, each written once for every back end.

An activation is an `Expression`, whose derivative follows from it. A loss starts from the output
layer's logits. Only those whose plain form would overflow have a gradient written by hand.

`grad` is the gradient of the loss at some values, as PyTorch's `grad_output` is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, TypeAlias

from brisknet import activations
from brisknet import math as bm
from brisknet.expressions import (
    IDENTITY,
    REDUCTIONS,
    SYMBOLIC,
    Arithmetic,
    Expression,
    Tensor,
    applied,
    apply,
    evaluated,
    gradient,
    scalar,
    terms_of,
    traced,
    variable,
)

Formula: TypeAlias = str | Expression
"""The name of an activation or a loss, or a user's own."""
Loss: TypeAlias = Callable[[Arithmetic, Tensor, Tensor], tuple[Tensor, Tensor]]
"""Gives, from logits and targets, each output's term of the loss and the gradient at its logit."""

UNCHANGED_GRAD = variable(1)
"""The formula of (values, grad) that takes a gradient back through nothing."""
WITH_PRIME_OFFSET = {"logistic": "offset_logistic", "tanh": "offset_tanh"}
"""The activations whose derivative never falls to zero, which is Fahlman's cure for flat spots."""

_STEPWISE_CORNERS = ((0.0, 0.0), (0.549306, 0.5), (1.472219, 0.9), (2.646653, 0.99))


def clip(math: Arithmetic, value: Tensor, limit: Tensor) -> Tensor:
    """Clip a value to between -limit and limit. NaN stays NaN."""
    return math.where(value > limit, limit, math.where(value < -limit, -limit, value))


def with_sign_of(math: Arithmetic, size: Tensor, other: Tensor) -> Tensor:
    """Multiply `size` by the sign of `other`, which gives zero where that is zero."""
    return math.where(other > 0, size, math.where(other < 0, -size, 0))


def _stepwise_tanh(x: Any) -> Any:
    """Compute FANN's piecewise linear approximation of tanh."""
    size, output = abs(x), 1.0
    for (start, low), (stop, high) in reversed(list(pairwise(_STEPWISE_CORNERS))):
        output = bm.where(
            size < stop, low + (size - start) * ((high - low) / (stop - start)), output
        )
    return with_sign_of(SYMBOLIC, output, x)


_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    **activations.FUNCTIONS,
    "exp": bm.exp,
    "softmax": lambda x: apply("softmax", x),
    "gaussian": lambda x: bm.exp(-0.5 * x * x),
    "sin": bm.sin,
    "offset_logistic": lambda x: apply("offset_logistic", x),
    "offset_tanh": lambda x: apply("offset_tanh", x),
    # The rest come with FANN's networks.
    "cos": bm.cos,
    "softsign": lambda x: x / (1 + abs(x)),
    "step": lambda x: bm.where(x < 0, 0 * x, 1),
    "hard_tanh": lambda x: clip(SYMBOLIC, x, 1),
    "ramp": lambda x: bm.where(x < 0, 0, clip(SYMBOLIC, x, 1)),
    "stepwise_tanh": _stepwise_tanh,
}
ACTIVATIONS = {name: traced(function) for name, function in _FUNCTIONS.items()}


def activation_of(activation: Formula) -> Expression:
    return ACTIVATIONS[activation] if isinstance(activation, str) else activation


def is_activation(activation: Formula) -> bool:
    """Tell whether something from a file is a known name, or a formula of one variable."""
    if isinstance(activation, str):
        return activation in ACTIVATIONS
    return activation.leaves("variable") == [0] and not activation.leaves("scalar")


@cache
def derivative_of(activation: Expression) -> Expression:
    """Give an activation's derivative, as a formula of its pre-activation and its output."""
    return gradient(activation, 0).replacing({activation: variable(1)})


def _log_softmax(x: Any) -> Any:
    shifted = x - bm.stop_gradient(bm.max(x))
    return shifted - bm.log(bm.sum(bm.exp(shifted)))


_LOGARITHMS = {
    traced(plain): traced(safe)
    for plain, safe in (
        (lambda x: bm.log(apply("softmax", x)), _log_softmax),
        (lambda x: bm.log(bm.sigmoid(x)), lambda x: -bm.softplus(-x)),
        (lambda x: bm.log(1 - bm.sigmoid(x)), lambda x: -bm.softplus(x)),
        (lambda x: bm.log(bm.exp(x)), lambda x: x),
    )
}
"""The logarithms of outputs, each with a form that stays finite where the output rounds to 0."""


@dataclass(frozen=True)
class _Differentiated:
    """A loss of (outputs, targets), taken back through the output's activation.

    One that gives a single value for a sample is spread evenly over its outputs.
    """

    terms: Expression
    grads: Expression

    @classmethod
    def of(cls, loss: Expression, activation: Expression) -> "_Differentiated":
        terms = loss.of(activation, variable(1)).replacing(_LOGARITHMS)
        if loss.looks_along_rows and _is_one_for_a_row(loss):
            ones = traced(lambda x: bm.sum(apply("spread", 1.0, x)))
            terms = applied("spread", applied("divide", terms, ones), IDENTITY)
        return cls(terms, gradient(terms, 0))

    def __call__(self, math: Arithmetic, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        terms, grads = evaluated((self.terms, self.grads), math, logits, targets)
        return terms, grads + 0 * logits if self.grads.operation == "constant" else grads


def _is_one_for_a_row(formula: Expression) -> bool:
    totals = {each: scalar("size") for each in terms_of(formula) if each.operation in REDUCTIONS}
    return not formula.replacing(totals).leaves("variable")


@dataclass(frozen=True)
class _AtanhError:
    """Fahlman's loss: squared error, with a far steeper gradient at outputs far off."""

    activation: Expression

    def __call__(self, math: Arithmetic, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.activation(math, logits)
        error = clip(math, outputs - targets, 0.9999999)
        back = gradient(self.activation, 0, variable(2)).replacing({self.activation: variable(1)})
        return 0.5 * error * error, back(math, logits, outputs, math.log((1 + error) / (1 - error)))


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


_SQUARED_ERROR = traced(lambda outputs, targets: 0.5 * bm.square(outputs - targets), 2)

LOSSES: dict[str, dict[str, Loss]] = {
    "squared_error": {
        name: _Differentiated.of(_SQUARED_ERROR, ACTIVATIONS[name])
        for name in ("identity", "logistic", "tanh", "exp", "softmax", *WITH_PRIME_OFFSET.values())
    },
    "atanh_error": {
        name: _AtanhError(ACTIVATIONS[name]) for name in ("logistic", "offset_logistic")
    },
    "log_loss": {"softmax": _softmax_entropy, "logistic": _logistic_entropy},
    "poisson": {"exp": _poisson_deviance},
}
"""The formulas by the name of the loss, then of the output activation."""


def is_averaged(loss: Formula, activation: str) -> bool:
    """Tell whether a loss is reported as a mean over the outputs. Training descends on their sum.

    That is scikit-learn's way with squared error. A loss of probabilities is reported as it is.
    """
    if isinstance(loss, str):
        return loss not in ("log_loss", "poisson")
    return activation not in ("softmax", "logistic", "exp")


def loss_of(loss: Formula, activation: str) -> Loss:
    """Give the formula of a named loss, or of an expression of (outputs, targets)."""
    if isinstance(loss, str):
        return LOSSES[loss][activation]
    return _Differentiated.of(loss, ACTIVATIONS[activation])
