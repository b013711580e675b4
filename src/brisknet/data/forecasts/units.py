"""The units in which a series is computed, so that neither its size nor its level matters.

The formulas run on NumPy arrays and in the export to ONNX alike. A missing reading is NaN.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from brisknet import math as bm
from brisknet.data.sequences.lagged import Values

FARTHEST_LEVEL = 20
"""A network sees a window as if it lay no further from zero than so many times its range."""
_FARTHEST_IN_FRAMES = 1000
"""Being further, it moves no forecast. It only keeps float32 from losing a small change."""


class Units(NamedTuple):
    """What is taken from some readings, and what they are then divided by."""

    shift: Any
    unit: Any

    @classmethod
    def between(cls, low: Any, high: Any) -> "Units":
        """Choose them for readings with these extremes, which are NaN if there are none."""
        middle, width = low / 2 + high / 2, high - low
        shift = bm.where(width > 0, excess(middle, _FARTHEST_IN_FRAMES * width), 0.0)
        unit = abs(middle - shift) + width / 2
        return cls(shift, bm.where(unit > 0, unit, 1.0))

    @classmethod
    def of(cls, windows: Any) -> "Units":
        """Choose them for each row of some readings, in which a missing one is NaN."""
        low, high = (by * bm.max(or_else(by * windows, -math.inf)) for by in (-1, 1))
        return cls.between(low, high)


def excess(level: Any, limit: Any) -> Any:
    """Give the part of a level that lies further than the limit from zero."""
    return level - bm.clip(level, -limit, limit)


def or_else(values: Any, other: float) -> Any:
    """Put another number in place of NaN."""
    return bm.where(abs(values) < math.inf, values, other)


def row_means(values: Values) -> Values:
    """Average each row's readings, or give 0 if it has none."""
    return np.asarray(np.nansum(values, axis=1) / (~np.isnan(values)).sum(axis=1).clip(1))


def shares_of(targets: Values) -> Values:
    """Give each row of readings as a network would see it: as shares of its size."""
    low, high = (each.reduce(targets, axis=1, keepdims=True) for each in (np.fmin, np.fmax))
    moved = targets - np.nan_to_num(excess(low / 2 + high / 2, FARTHEST_LEVEL * (high - low)))
    sizes = row_means(np.abs(moved))
    return np.asarray(moved / np.where(sizes > 0, sizes, 1)[:, None])
