"""Activation functions and their derivatives."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

from brisknet.model.arithmetic import Arithmetic, Tensor, clip, with_sign_of

_PRIME_OFFSET = 0.1
_STEPWISE_CORNERS = ((0.0, 0.0), (0.549306, 0.5), (1.472219, 0.9), (2.646653, 0.99))


def _needs_the_sum(math: Arithmetic, output: Tensor, error: Tensor) -> Tensor:
    raise TypeError("this activation's output does not give its slope")


@dataclass(frozen=True)
class Activation:
    forward: Callable[[Arithmetic, Tensor], Tensor]
    """A unit's output, from its weighted sum."""
    backward: Callable[[Arithmetic, Tensor, Tensor], Tensor] = _needs_the_sum
    """The error at a unit's sum, from its output and the error there."""
    slope_from_sum: Callable[[Arithmetic, Tensor, Tensor], Tensor] | None = None
    """From its sum and output. Without `backward`, that suits only a cascade's candidates."""

    def slope(self, math: Arithmetic, sums: Tensor, output: Tensor) -> Tensor:
        if self.slope_from_sum:
            return self.slope_from_sum(math, sums, output)
        return self.backward(math, output, 1.0)


def _stepwise_tanh(math: Arithmetic, sums: Tensor) -> Tensor:
    size, output = abs(sums), 1.0
    for (start, low), (stop, high) in reversed(list(pairwise(_STEPWISE_CORNERS))):
        line = low + (size - start) * ((high - low) / (stop - start))
        output = math.where(size < stop, line, output)
    return with_sign_of(math, output, sums)


def _softmax(math: Arithmetic, sums: Tensor) -> Tensor:
    powers = math.exp(sums - math.row_max(sums))
    return powers / math.row_sum(powers)


ACTIVATIONS = {
    "identity": Activation(
        lambda math, sums: sums,
        lambda math, output, error: error,
    ),
    "logistic": Activation(
        lambda math, sums: 1 / (1 + math.exp(-sums)),
        lambda math, output, error: error * output * (1 - output),
    ),
    "tanh": Activation(
        lambda math, sums: math.tanh(sums),
        lambda math, output, error: error * (1 - output * output),
    ),
    "relu": Activation(
        lambda math, sums: math.where(sums < 0, 0, sums),  # this way round, NaN stays NaN
        lambda math, output, error: math.where(output > 0, error, 0),
    ),
    "exp": Activation(
        lambda math, sums: math.exp(sums),
        lambda math, output, error: error * output,
    ),
    "softmax": Activation(
        _softmax,
        lambda math, output, error: output * (error - math.row_sum(error * output)),
    ),
    "gaussian": Activation(
        lambda math, sums: math.exp(-0.5 * sums * sums),
        slope_from_sum=lambda math, sums, output: -sums * output,
    ),
    "sin": Activation(
        lambda math, sums: math.sin(sums),
        slope_from_sum=lambda math, sums, output: math.cos(sums),
    ),
    # The rest come only with FANN's networks, and are never trained.
    "cos": Activation(lambda math, sums: math.cos(sums)),
    "softsign": Activation(lambda math, sums: sums / (1 + abs(sums))),
    "step": Activation(lambda math, sums: math.where(sums < 0, 0 * sums, 1)),
    "hard_tanh": Activation(lambda math, sums: clip(math, sums, 1)),
    "ramp": Activation(lambda math, sums: math.where(sums < 0, 0, clip(math, sums, 1))),
    "stepwise_tanh": Activation(_stepwise_tanh),
    "leaky_relu": Activation(lambda math, sums: math.where(sums < 0, 0.01 * sums, sums)),
}


@dataclass(frozen=True)
class Through:
    """The formula that takes errors back through an activation, given its outputs."""

    activation: str

    def __call__(self, math: Arithmetic, output: Tensor, error: Tensor) -> tuple[Tensor]:
        return (ACTIVATIONS[self.activation].backward(math, output, error),)


def _offset(activation: Activation, offset: float) -> Activation:
    def backward(math: Arithmetic, output: Tensor, error: Tensor) -> Tensor:
        return activation.backward(math, output, error) + offset * error

    return replace(activation, backward=backward)


WITH_PRIME_OFFSET = {"logistic": "offset_logistic", "tanh": "offset_tanh"}
"""Fahlman's cure for flat spots: a slope that never falls to zero. That of tanh is four times the
logistic's, and so is its offset."""
ACTIVATIONS["offset_logistic"] = _offset(ACTIVATIONS["logistic"], _PRIME_OFFSET)
ACTIVATIONS["offset_tanh"] = _offset(ACTIVATIONS["tanh"], 4 * _PRIME_OFFSET)
