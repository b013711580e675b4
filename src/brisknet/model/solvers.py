"""The optimisers' update rules, as formulas that say how a gradient moves one weight."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from brisknet.expressions import Arithmetic, Tensor
from brisknet.model.formulas import clip, with_sign_of

Constants: TypeAlias = Mapping[str, Tensor]
Move: TypeAlias = tuple[Tensor, Sequence[Tensor]]

_SHORTEST_STEP, _LONGEST_STEP = 1e-6, 50.0


@dataclass(frozen=True)
class Rule:
    """An optimiser's update rule, and the state and settings that it needs."""

    move: Callable[[Arithmetic, Tensor, Sequence[Tensor], Tensor, Constants], Move]
    """Gives the change to the weight and the new moments, from gradient, moments, rate and
    constants."""
    moments: tuple[str, ...]
    """What the rule remembers for each weight. All start at zero."""
    constants: tuple[str, ...]
    """The settings that it reads. Kernels take them as arguments, so new values compile nothing."""
    rate_factor: Callable[[Tensor, Constants], Tensor] = lambda count, constants: 1.0
    """What multiplies the learning rate at the count-th update. Worked out on the host."""
    sparse: bool = False
    """The last moment is each weight's L1 penalty, which the caller sets."""
    keeps_zeros: bool = False
    """A weight that is zero was pruned, and does not move. So no mask need be kept."""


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


def _quickprop(
    math: Arithmetic, gradient: Tensor, moments: Sequence[Tensor], rate: Tensor, given: Constants
) -> Move:
    """Jump to the bottom of the parabola through the last two gradients, unless that is too far.

    Where the gradient is zero, as at a dead ReLU, the published rule would lengthen its step
    without end. Here the weight stays still, and no step is longer than Rprop's longest.
    """
    last_step, last_gradient = moments
    growth = given["max_growth"]
    too_far = with_sign_of(math, gradient - growth / (1 + growth) * last_gradient, last_step) <= 0
    jump = last_step * math.where(too_far, growth, gradient / (last_gradient - gradient))
    downhill = with_sign_of(math, gradient, last_step) <= 0  # or there was no last step
    step = jump - math.where(downhill, rate / given["fan_in"] * gradient, 0)
    step = math.where(abs(gradient) <= 0, 0, clip(math, step, _LONGEST_STEP))
    return step, [step, gradient]


def _rprop(
    math: Arithmetic, gradient: Tensor, moments: Sequence[Tensor], rate: Tensor, given: Constants
) -> Move:
    """Apply iRPROP-.

    A step grows while its gradient keeps its sign, and halves and waits when that flips.
    """
    size, last_gradient = moments
    trend = with_sign_of(math, gradient, last_gradient)
    changed = math.where(trend > 0, 1.2 * size, math.where(trend < 0, 0.5 * size, size))
    changed = math.where(changed < _SHORTEST_STEP, _SHORTEST_STEP, changed)
    size = math.where(size > 0, clip(math, changed, _LONGEST_STEP), rate)
    gradient = math.where(trend < 0, 0, gradient)
    return -with_sign_of(math, size, gradient), [size, gradient]


RULES = {
    "momentum": Rule(_momentum, ("velocity",), ("momentum",)),
    "nesterov": Rule(_nesterov, ("velocity",), ("momentum",)),
    "adam": Rule(_adam, ("mean", "square"), ("beta_1", "beta_2", "epsilon"), _adam_bias_correction),
    "quickprop": Rule(_quickprop, ("step", "slope"), ("max_growth", "fan_in")),
    "rprop": Rule(_rprop, ("step_size", "slope"), ()),
}
RULES |= {
    f"sparse_{name}": replace(RULES[name], moments=(*RULES[name].moments, "penalty"), sparse=True)
    for name in ("quickprop", "rprop")
}


def keeping_zeros(rule: str) -> str:
    """Name the variant of a rule that leaves pruned weights at zero."""
    return f"pruned_{rule}"


RULES |= {keeping_zeros(name): replace(rule, keeps_zeros=True) for name, rule in RULES.items()}


def update(
    math: Arithmetic,
    rule: Rule,
    weight: Tensor,
    gradient: Tensor,
    moments: Sequence[Tensor],
    constants: Constants,
    batch: Constants,
) -> Move:
    """Return a weight and its moments after one update.

    The L2 penalty, if there is one, joins the gradient; weight decay bypasses it.
    """
    if "alpha" in constants:
        gradient = gradient + constants["alpha"] * batch["scale"] * weight
    move = partial(_sparse_move, rule, weight) if rule.sparse else rule.move
    rate = batch["solver_rate"] * constants["rate_multiplier"]
    if "epsilon" in rule.constants:
        constants = {**constants, "epsilon": constants["epsilon"] * batch["epsilon_scale"]}
    change, moments = move(math, gradient, moments, rate, constants)
    if rule.keeps_zeros:
        change = math.where(abs(weight) <= 0, 0, change)
    return weight * (1 - batch["rate"] * constants["weight_decay"]) + change, moments


def clipping_factor(math: Arithmetic, norm: Tensor, limit: Tensor) -> Tensor:
    """Give what brings gradients of this norm within the limit, as PyTorch works it out."""
    factor = limit / (norm + 1e-6)
    return math.where(factor > 1, 1, factor)


def _sparse_move(
    rule: Rule,
    weight: Tensor,
    math: Arithmetic,
    gradient: Tensor,
    moments: Sequence[Tensor],
    rate: Tensor,
    given: Constants,
) -> Move:
    """Apply a rule under an L1 penalty.

    A weight stops at zero rather than cross, and leaves only if its gradient beats the penalty.
    """
    *moments, penalty = moments
    gradient = gradient + math.where(
        abs(weight) > 0, with_sign_of(math, penalty, weight), -clip(math, gradient, penalty)
    )
    change, moments = rule.move(math, gradient, moments, rate, given)
    crosses = with_sign_of(math, weight + change, weight) * penalty < 0
    return math.where(crosses, -weight, change), [*moments, penalty]
