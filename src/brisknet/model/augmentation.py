"""Flips and shifts of training images, from a hash of seed, step and case."""

from dataclasses import dataclass

from brisknet.model.arithmetic import Tensor
from brisknet.model.hashing import draw


@dataclass(frozen=True)
class Augmentation:
    flips: bool = False
    """Half of the images are mirrored, left to right."""
    shift: int = 0
    """Each is cropped up to so many pixels off its centre. Its edges fill what that uncovers."""
    seed: int = 0


def moves(key: Tensor, flips: Tensor, shift: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """1 for a flip or else 0, and the crop's corner in an image that is padded by `shift`."""
    top, left = draw(key, 0), draw(key, 1)
    flip = draw(left, 1)
    return flip & flips, top % (2 * shift + 1), left % (2 * shift + 1)
