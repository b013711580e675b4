"""The mean and the standard deviation of each feature, gathered a piece of the rows at a time."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_ROUNDING = 1e-7
"""A feature whose spread is less than this fraction of its mean is constant."""


class Norms(NamedTuple):
    """The mean and the scale that standardise each feature."""

    mean: NDArray[np.float64]
    scale: NDArray[np.float64]

    @classmethod
    def neutral(cls, features: int) -> "Norms":
        return cls(np.zeros(features), np.ones(features))


class Moments(NamedTuple):
    """The count, mean and spread of some rows, which can be merged with those of others."""

    rows: int
    mean: NDArray[np.float64]
    squares: NDArray[np.float64]
    """The sum of the squared differences from the mean."""

    @classmethod
    def of(cls, rows: NDArray[Any]) -> "Moments":
        differences = rows.astype(np.float64)
        differences -= (mean := differences.mean(axis=0))
        return cls(len(rows), mean, np.einsum("ij,ij->j", differences, differences))

    def merged(self, other: "Moments") -> "Moments":
        """Combine two sets of rows by Chan's formula, which loses nothing to a large mean."""
        rows, step = self.rows + other.rows, other.mean - self.mean
        share = other.rows / rows
        squares = self.squares + other.squares + step * step * self.rows * share
        return Moments(rows, self.mean + step * share, squares)

    def norms(self) -> Norms:
        spread = np.sqrt(self.squares / self.rows)
        varies = spread > np.maximum(_ROUNDING * np.abs(self.mean), 1e-30)
        return Norms(self.mean, np.where(varies, spread, 1))
