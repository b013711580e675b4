"""The size that pictures get when nobody names one."""

from collections.abc import Sequence
from math import prod, sqrt
from statistics import median_low

from brisknet.data.images.image_set import Size

_LARGEST_KEPT_AREA = 128 * 128
_MODEST_AREA = 64 * 64
_SIDE_STEP = 8
"""Such a side can be halved three times."""


def default_size(sizes: Sequence[Size]) -> Size:
    if len(set(sizes)) == 1 and prod(sizes[0]) <= _LARGEST_KEPT_AREA:
        return sizes[0]
    height, width = map(median_low, zip(*sizes))
    scale = sqrt(_MODEST_AREA / (height * width))
    return (height, width) if scale >= 1 else (_shrunk(height, scale), _shrunk(width, scale))


def _shrunk(side: int, scale: float) -> int:
    return min(side, _SIDE_STEP * max(1, round(side * scale / _SIDE_STEP)))
