"""Dropout from a hash of seed, step, case and unit.

The backward pass finds the mask again without storing it.
"""

from brisknet.model.activations import Activation
from brisknet.model.arithmetic import Arithmetic, Tensor
from brisknet.model.hashing import draw, key_of


def sample_key(seed: Tensor, step: Tensor, case: Tensor) -> Tensor:
    return key_of(seed, step, case)


def threshold(rate: float) -> int:
    return int(rate * 2**32)


def is_kept(key: Tensor, unit: Tensor, limit: Tensor) -> Tensor:
    return draw(key, unit) >= limit


def forward(math: Arithmetic, output: Tensor, kept: Tensor, rate: Tensor) -> Tensor:
    return math.where(kept, output * (1 / (1 - rate)), 0)


def backward(
    math: Arithmetic,
    activation: Activation,
    output: Tensor,
    error: Tensor,
    kept: Tensor,
    rate: Tensor,
) -> Tensor:
    """The error at a unit's sum, given its `output` as dropout left it."""
    return forward(math, activation.backward(math, output * (1 - rate), error), kept, rate)
