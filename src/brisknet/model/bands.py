"""From a forecaster's outputs to forecasts and intervals, in the series' own units."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet import math as bm
from brisknet.data.forecasts.units import Units

LEVELS = np.array([0, 10, 20, 30, 40, 50, 60, 70, 75, 80, 85, 90, 93, 95, 97, 98, 99, 99.5, 99.9])
"""The percentages at which the widths are kept. Others lie between these."""
FORECAST = "forecast"


@dataclass(frozen=True, eq=False)
class Calibration:
    """What the networks' own intervals are stretched by, as held-out origins have shown."""

    levels: tuple[float, ...]
    """The percentages that a forecast has unless others are asked for."""
    by_step: NDArray[np.float64]
    by_level: NDArray[np.float64]
    """One for each of the `LEVELS`."""

    def for_levels(self, levels: Iterable[float] | None = None) -> dict[float, NDArray[np.float64]]:
        """Give each step's factor for some percentages, or else for its own."""
        chosen = self.levels if levels is None else levels
        return {it: self.by_step * np.interp(it, LEVELS, self.by_level) for it in chosen}


def ends_of(level: float) -> tuple[str, str]:
    """Name the columns of an interval."""
    return f"lo_{level:g}", f"hi_{level:g}"


@np.errstate(invalid="ignore")
def bands(outputs: Sequence[Any], readings: Any, factors: dict[float, Any]) -> dict[str, Any]:
    """Give the forecast and each interval's ends, from the networks' three outputs.

    `readings` are the target's in the window. If none is negative, no result is. If some are zero,
    a lower end that is nearly so becomes zero, since it would otherwise miss them all.
    """
    units = Units.of(readings)
    forecast, down, up = (each * units.unit for each in outputs)
    negatives, zeros = (bm.sum(bm.where(it, 1.0, 0.0)) for it in (readings < 0, abs(readings) <= 0))
    floor = bm.where(negatives > 0, -math.inf, 0.0)
    forecast = bm.maximum(forecast + units.shift, floor)
    near_zero = bm.where((zeros > 0) & (negatives < 1), forecast / 3 + units.unit / 100, floor)
    columns = {FORECAST: forecast}
    for level, factor in factors.items():
        low = forecast - down * factor
        ends = bm.where(low < near_zero, floor, low), forecast + up * factor
        columns |= dict(zip(ends_of(level), ends))
    return columns
