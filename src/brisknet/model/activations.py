"""Activation functions and their derivatives."""

from collections.abc import Callable
from dataclasses import dataclass

from brisknet.model.arithmetic import Arithmetic, Tensor


@dataclass(frozen=True)
class Activation:
    forward: Callable[[Arithmetic, Tensor], Tensor]
    """A unit's output, from its weighted sum."""
    backward: Callable[[Arithmetic, Tensor, Tensor], Tensor]
    """The error at a unit's sum, from its output and the error there."""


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
}
