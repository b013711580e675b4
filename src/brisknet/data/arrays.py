"""Numeric arrays: conversion to float32, checks that they are finite, and means and scales."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.errors import BrisknetError

_ROUNDING = 1e-7
"""A feature whose spread is less than this fraction of its mean is constant."""


def as_float32(values: NDArray[Any]) -> NDArray[np.float32]:
    """Convert to float32 in C order, copying only if need be. What is too large turns infinite."""
    flags = values.flags
    if values.dtype == np.float32 and flags.c_contiguous and flags.aligned:
        return values
    return _converted(values)


@np.errstate(over="ignore")
def _converted(values: NDArray[Any]) -> NDArray[np.float32]:
    return np.array(values, np.float32, order="C")


def mean_and_scale(numbers: NDArray[Any]) -> tuple[float, float]:
    """Give the mean and standard deviation of what is not NaN. A constant's scale is 1."""
    present = numbers[~np.isnan(numbers)].astype(np.float64, copy=False)
    if not len(present) or present.min() == present.max():
        return (float(present[0]) if len(present) else 0.0), 1.0
    peak = np.abs(present).max()  # dividing by it first keeps the squares in range
    return float((present / peak).mean() * peak), float((present / peak).std() * peak)


def is_finite(values: NDArray[np.float32]) -> bool:
    """Tell whether all values are finite, without allocating an array of their size."""
    flat = values.reshape(-1)
    part = 1 << 16
    return all(np.isfinite(flat[first : first + part]).all() for first in range(0, flat.size, part))


def require_finite(
    values: NDArray[np.float32], name: str, first_row: int = 0
) -> NDArray[np.float32]:
    if is_finite(values):
        return values
    place = np.unravel_index(np.isfinite(values).argmin(), values.shape)
    raise not_finite(values[place], name, (first_row + place[0], *place[1:]))


def not_finite(value: float, name: str, place: tuple[Any, ...]) -> BrisknetError:
    """Make the error for a NaN or an infinity at some row and column."""
    problem = "NaN" if np.isnan(value) else "infinity or a value too large for float32"
    where = f"row {place[0]}" + "".join(f", column {each}" for each in place[1:])
    return BrisknetError(f"Input {name} contains {problem}, first at {where} (counting from 0)")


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
