"""Dropout from a hash of seed, step, case and unit.

No generator has state, so threads, replicas and a resumed run all drop the same units, and the
backward pass finds the mask again without storing it. Integers here are unsigned and 32 bits wide.
"""

from brisknet.model.activations import Activation
from brisknet.model.arithmetic import Arithmetic, Tensor

_GOLDEN_RATIO = 0x9E3779B9


def _scramble(bits: Tensor) -> Tensor:
    """A bijection in which every input bit flips about half of the output bits (lowbias32)."""
    bits = (bits ^ (bits >> 16)) * 0x7FEB352D
    bits = (bits ^ (bits >> 15)) * 0x846CA68B
    return bits ^ (bits >> 16)


def case_key(seed: Tensor, step: Tensor, case: Tensor) -> Tensor:
    return _scramble(_scramble(_scramble(seed) + step) + case)


def threshold(rate: float) -> int:
    return int(rate * 2**32)


def is_kept(key: Tensor, unit: Tensor, limit: Tensor) -> Tensor:
    return _scramble(key + unit * _GOLDEN_RATIO) >= limit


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
