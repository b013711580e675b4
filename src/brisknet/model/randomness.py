"""Counter-based random bits, and the dropout and image augmentation that are drawn from them.

Every draw is a hash of the seed, the step, the sample and, for dropout, the unit. No generator has
state, so threads, replicas and a resumed run all draw the same, and the backward pass finds
dropout's mask again without storing it. Integers here are unsigned and 32 bits wide.
"""

from dataclasses import dataclass

from brisknet.expressions import Arithmetic, Tensor

_GOLDEN_RATIO = 0x9E3779B9


def key_of(seed: Tensor, *counters: Tensor) -> Tensor:
    """Hash a seed and some counters into a key to `draw` from."""
    key = _scramble(seed)
    for counter in counters:
        key = _scramble(key + counter)
    return key


def draw(key: Tensor, number: Tensor) -> Tensor:
    """Return the key's `number`-th random integer."""
    return _scramble(key + number * _GOLDEN_RATIO)


def sample_key(seed: Tensor, step: Tensor, sample: Tensor) -> Tensor:
    return key_of(seed, step, sample)


def dropout_threshold(rate: float) -> int:
    """Return the integer below which a draw drops its unit."""
    return int(rate * 2**32)


def is_kept(key: Tensor, unit: Tensor, limit: Tensor) -> Tensor:
    """Say whether dropout keeps a unit, given its sample's key and the threshold."""
    return draw(key, unit) >= limit


def dropout_forward(math: Arithmetic, output: Tensor, kept: Tensor, rate: Tensor) -> Tensor:
    return math.where(kept, output * (1 / (1 - rate)), 0)


@dataclass(frozen=True)
class DropoutSpec:
    """The rate and the seed of one layer's dropout."""

    rate: float
    seed: int
    first_unit: int = 0
    """Where these units start in the layer, if they are only some of its units."""


@dataclass(frozen=True)
class Augmentation:
    """The random flips and shifts of training images."""

    flips: bool = False
    """Half of the images are mirrored, left to right."""
    shift: int = 0
    """Each is cropped up to so many pixels off its centre. Its edges fill what that uncovers."""
    seed: int = 0


def augmentation_moves(key: Tensor, flips: Tensor, shift: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Draw a flip (1 or 0), and the crop's corner in an image that is padded by `shift`."""
    top, left = draw(key, 0), draw(key, 1)
    flip = draw(left, 1)
    return flip & flips, top % (2 * shift + 1), left % (2 * shift + 1)


def _scramble(bits: Tensor) -> Tensor:
    """Mix bits by a bijection in which each flips about half of the output's (lowbias32)."""
    bits = (bits ^ (bits >> 16)) * 0x7FEB352D
    bits = (bits ^ (bits >> 15)) * 0x846CA68B
    return bits ^ (bits >> 16)
