"""Made-up series, which teach a network what series are like where the user's own are too few.

They act as a prior. Each is a random mix of what classical methods model: a level that wanders, a
trend that bends, seasons that drift, cycles, shifts, outliers and counts. Some are short, and some
have gaps. Time is the first axis while they are made.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.sequences.lagged import Values


def synthetic_series(
    count: int, steps: int, seasons: Sequence[int], year: float, seed: int
) -> NDArray[np.float32]:
    """Make (count, steps) readings with NaN for a gap. A `year` of steps is a further cycle."""
    maker = _Maker(count, steps, seed)
    values = maker.noise() + maker.trend(max(seasons[0] if seasons else 1, 2))
    for season in seasons:
        values += maker.season(season)
    values += maker.cycle(maker.between(5, max(steps / 3, 6)), 0.15)
    if year:
        values += maker.cycle(year, 0.5, drift=0) + maker.cycle(year / 2, 0.15, drift=0)
    values = maker.with_mishaps(maker.with_starts(maker.readings(values)))
    return maker.with_gaps(values).T.astype(np.float32)


class _Maker:
    def __init__(self, count: int, steps: int, seed: int) -> None:
        self._count, self._steps, self._random = count, steps, np.random.default_rng(seed)

    def between(self, low: float, high: float) -> Values:
        """Draw a number for each series, evenly by its logarithm."""
        return np.exp(self._random.uniform(np.log(low), np.log(high), self._count))

    def noise(self) -> Values:
        memory = self._random.uniform(-0.2, 0.9, self._count) * self._some(0.5)
        return _remembered(self._shocks(), memory) * np.where(self._some(0.85), 1, 0.1)

    def trend(self, season: int) -> Values:
        between, some = self.between, self._some
        moves = self._shocks() * between(0.01, 2) * some(0.75)
        level = _remembered(moves, 1 - between(0.002, 0.2) * some(0.5))
        bends = self._normal() * between(0.003, 0.3) * some(0.5)
        drift = (self._random.standard_normal(self._count) + 0.5) * between(0.02, 2) * some(0.7)
        slope = (_remembered(bends, 1 - between(0.01, 0.3)) + drift) / season**0.5
        shifts = 5 * self._normal() * self._seldom(0.01 * some(0.3))
        return np.asarray(level + (slope + shifts).cumsum(axis=0))

    def season(self, season: int) -> Values:
        """Draw a profile's harmonics, from smooth to rough, and let them wander over the turns."""
        harmonics, turns = np.arange(season // 2 + 1.0)[:, None], -(-self._steps // season)
        real, imaginary = self._random.standard_normal((2, turns, len(harmonics), self._count))
        spectra = real + 1j * imaginary
        spectra[1:] *= self.between(0.02, 0.3) * self._some(0.5)
        strengths = (harmonics > 0) * harmonics.clip(1) ** -self._random.uniform(0, 2, self._count)
        profiles = np.fft.irfft(spectra.cumsum(axis=0) * strengths, season, axis=1)
        values = profiles.reshape(-1, self._count)[: self._steps]
        return np.asarray(values / values.std(axis=0) * self.between(0.3, 20) * self._some(0.65))

    def cycle(self, period: Any, share: float, drift: float = 0.5) -> Values:
        wander = (self._normal() * self._random.uniform(0, drift, self._count)).cumsum(axis=0)
        turns = (np.arange(self._steps)[:, None] + wander) / period + self._random.random(
            self._count
        )
        return np.asarray(np.sin(2 * np.pi * turns) * self.between(1, 20) * self._some(share))

    def readings(self, values: Values) -> Values:
        """Make each series one that multiplies, that adds, that changes sign, or that counts."""
        values = (values - values.mean(axis=0)) / values.std(axis=0)
        variation = np.where(self._some(0.15), self.between(0.005, 0.04), self.between(0.04, 0.8))
        lift = np.maximum(1, 0.5 * variation - values.min(axis=0) * variation)
        lift = np.where(self._some(0.15), self._random.normal(0, variation), lift)
        readings = np.where(self._some(0.6), np.exp(values * variation), lift + values * variation)
        counts = self._random.poisson(
            np.exp(values.clip(max=4) * variation) * self.between(0.03, 10)
        )
        lumps = np.exp(self._normal() * self._random.uniform(0, 0.7, self._count) * self._some(0.5))
        return np.asarray(np.where(self._some(0.12), counts * lumps, readings))

    def with_mishaps(self, values: Values) -> Values:
        """Give some series outliers, and let a few be zero before a launch or after an end."""
        is_odd = self._seldom(self.between(0.005, 0.04) * self._some(0.15))
        factors = np.exp(self._normal()) * (self._random.random(values.shape) < 0.8)
        is_early = np.arange(self._steps)[:, None] < self._random.random(self._count) * self._steps
        is_off = (is_early ^ self._some(0.5)) & self._some(0.04)
        return np.asarray(np.where(is_odd, factors, 1) * ~is_off * values)

    def with_starts(self, values: Values) -> Values:
        """Let each series begin at some step, from which a few grow as totals do, or run down."""
        begins, power = self._random.uniform([-0.5, 0.7], [0.9, 1.3], (self._count, 2)).T
        ages = np.arange(self._steps)[:, None] - begins * self._steps
        growing = ages.clip(0) + self.between(0.5, 10)
        falling = (self.between(8, 2 * self._steps) - ages).clip(0)
        course = np.where(self._some(0.7), growing, falling) ** power
        calmed = np.abs(values) ** self.between(0.01, 1)
        return np.where(ages < 0, np.nan, np.where(self._some(0.05), course * calmed, values))

    def with_gaps(self, values: Values) -> Values:
        """Take single steps or a run out of some series."""
        steps, run = np.arange(self._steps)[:, None], self._random.uniform(-0.5, 0.9, self._count)
        run *= self._steps
        is_in_run = (steps >= run) & (steps < run + self.between(1, self._steps / 6 + 1))
        is_missing = self._seldom(self.between(0.01, 0.3) * self._some(0.1))
        return np.where(is_missing | is_in_run & self._some(0.1), np.nan, values)

    def _some(self, share: float) -> NDArray[np.bool_]:
        return self._random.random(self._count) < share

    def _seldom(self, shares: Any) -> NDArray[np.bool_]:
        return np.asarray(self._random.random((self._steps, self._count)) < shares)

    def _normal(self) -> Values:
        return self._random.standard_normal((self._steps, self._count))

    def _shocks(self) -> Values:
        heavy = 0.8 * self._random.standard_t(4, (self._steps, self._count))
        return np.where(self._some(0.5), self._normal(), heavy)


def _remembered(shocks: Values, memory: Values) -> Values:
    """Let each step keep a share of the one before, in place."""
    for step in range(1, len(shocks)):
        shocks[step] += memory * shocks[step - 1]
    return shocks
