"""Update rules: how a gradient moves a weight."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from brisknet.model.arithmetic import Arithmetic, Tensor

Constants: TypeAlias = Mapping[str, Tensor]
Move: TypeAlias = tuple[Tensor, Sequence[Tensor]]


@dataclass(frozen=True)
class Rule:
    move: Callable[[Arithmetic, Tensor, Sequence[Tensor], Tensor, Constants], Move]
    """From gradient, moments, rate and constants: the change to the weight, and new moments."""
    moments: tuple[str, ...]
    """What the rule remembers for each weight. All start at zero."""
    constants: tuple[str, ...]
    """The settings that it reads. Kernels take them as arguments, so new values compile nothing."""
    rate_factor: Callable[[Tensor, Constants], Tensor] = lambda count, constants: 1.0
    """What multiplies the learning rate at the count-th update. Worked out on the host."""


def _momentum(
    math: Arithmetic, gradient: Tensor, moments: Sequence[Tensor], rate: Tensor, given: Constants
) -> Move:
    velocity = given["momentum"] * moments[0] - rate * gradient
    return velocity, [velocity]


def _nesterov(
    math: Arithmetic, gradient: Tensor, moments: Sequence[Tensor], rate: Tensor, given: Constants
) -> Move:
    _, moments = _momentum(math, gradient, moments, rate, given)
    ahead, _ = _momentum(math, gradient, moments, rate, given)
    return ahead, moments


def _adam(
    math: Arithmetic, gradient: Tensor, moments: Sequence[Tensor], rate: Tensor, given: Constants
) -> Move:
    mean = given["beta_1"] * moments[0] + (1 - given["beta_1"]) * gradient
    square = given["beta_2"] * moments[1] + (1 - given["beta_2"]) * gradient * gradient
    return -rate * mean / (math.sqrt(square) + given["epsilon"]), [mean, square]


def _adam_bias_correction(count: Tensor, given: Constants) -> Tensor:
    return (1 - given["beta_2"] ** count) ** 0.5 / (1 - given["beta_1"] ** count)


RULES = {
    "momentum": Rule(_momentum, ("velocity",), ("momentum",)),
    "nesterov": Rule(_nesterov, ("velocity",), ("momentum",)),
    "adam": Rule(_adam, ("mean", "square"), ("beta_1", "beta_2", "epsilon"), _adam_bias_correction),
}


def update(
    math: Arithmetic,
    rule: Rule,
    weight: Tensor,
    gradient: Tensor,
    moments: Sequence[Tensor],
    constants: Constants,
    bunch: Constants,
) -> Move:
    """The new weight and moments. The L2 penalty joins the gradient; weight decay bypasses it."""
    gradient = gradient + constants["alpha"] * bunch["scale"] * weight
    change, moments = rule.move(math, gradient, moments, bunch["solver_rate"], constants)
    return weight * (1 - bunch["rate"] * constants["weight_decay"]) + change, moments
