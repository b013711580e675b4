"""Choosing the scale of a column of numbers, undeceived by outliers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.arrays import mean_and_scale
from brisknet.data.primitives import Cycle, Numbers, Squashed, Standardised
from brisknet.errors import BrisknetError

_SAMPLE = 100_000
_OUTLYING = 30
"""So many interquartile ranges of the distinct values from their median."""
_LIMIT = 6.0
_DAY = 86_400.0
_PERIODS = (_DAY, 7 * _DAY, 365.2425 * _DAY)


def standardised(name: str, present: Numbers) -> Standardised:
    """It only clips a column with wild values, and is otherwise linear, as FANN's files need."""
    usual = np.isfinite(present) & ~outlying(present)
    return Standardised(name, *mean_and_scale(present[usual]), None if usual.all() else _LIMIT)


def outlying(numbers: Numbers) -> NDArray[np.bool_]:
    distinct = np.unique(sample(numbers[np.isfinite(numbers)]))
    if len(distinct) <= 4:
        return np.zeros(len(numbers), bool)
    low, middle, high = np.quantile(distinct, [0.25, 0.5, 0.75], method="nearest")
    far: NDArray[np.bool_] = np.abs(numbers / 2 - middle / 2) / _OUTLYING > high / 2 - low / 2
    return far


def tamed(name: str, present: Numbers) -> Squashed | Standardised:
    """Two values need no curve through them, so they are set 2 apart and are not embedded."""
    finite = present[np.isfinite(present)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    if low < high and ((present == low) | (present == high)).all():
        return Standardised(name, mean_and_scale(present)[0], high / 2 - low / 2, limit=2.0)
    if low == high:
        return Squashed(name, low, abs(low) or 1.0)
    lower, median, upper = np.quantile(sample(finite), [0.25, 0.5, 0.75])
    if lower < upper:
        return Squashed(name, float(median), float(upper - lower))
    strays = np.abs(sample(finite[finite != median]) - median)
    return Squashed(name, float(median), float(np.quantile(strays, 0.75)))


def cycles(name: str, seconds: Numbers) -> list[Cycle]:
    """Those of the day, week and year that the dates go round, and vary within."""
    return [
        Cycle(name, period)
        for period in _PERIODS
        if np.ptp(seconds) >= 0.95 * period and np.ptp(seconds % period) > 0
    ]


def occupied_columns(matrix: Any, source: str) -> tuple[NDArray[np.int64], Any]:
    """The numbers of the columns that hold anything, and a copy of the matrix with only those."""
    matrix = matrix.astype(float)
    matrix.sum_duplicates()
    matrix.data[np.isnan(matrix.data)] = 0
    matrix.eliminate_zeros()
    if not matrix.nnz or np.isinf(matrix.data).any():
        raise BrisknetError(f"{source} holds {'infinity' if matrix.nnz else 'nothing but zeros'}")
    used, places = np.unique(matrix.indices, return_inverse=True)
    narrow = type(matrix)((matrix.data, places, matrix.indptr), (matrix.shape[0], len(used)))
    return used.astype(np.int64), narrow


def sample(values: NDArray[Any], most: int = _SAMPLE) -> NDArray[Any]:
    """Enough for quantiles. At even steps, a pattern that repeats down the rows could bias it."""
    if len(values) <= most:
        return values
    return values[np.random.default_rng(0).integers(len(values), size=most)]
