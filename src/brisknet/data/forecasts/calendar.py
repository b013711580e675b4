"""What the calendar does to a panel's series: by hour, weekday, day of the month, date and season.

Each cycle's effect is the mean over its turns, such as the years, shrunk by how little they agree.
So a cycle that only chance supports has none. The sum is an input that is known ahead.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet import math as bm
from brisknet.data.forecasts.panel import Counts, Panel
from brisknet.data.forecasts.units import row_means, shares_of
from brisknet.data.sequences.lagged import Values
from brisknet.data.timing.steps import DAY, WEEK, YEAR, Step, Times, month_and_day

_FOUR_YEARS = 1461
"""After so many days the dates repeat, from 1901 to 2099."""
_PARTS_OF_A_YEAR, _MOST_PARTS_OF_A_WEEK = 24, 672
_LEAST_F = 3.0
_MOST_STEPS, _MOST_VALUES = 60_000, 1_000_000
_FEWEST_TO_SHARE = 5
"""Fewer series have nothing to tell each other of a season that their windows show."""


@dataclass(frozen=True, eq=False)
class Cycle:
    """An effect for each equal part of a period, as a share of a series' size."""

    period: float
    start: float
    """A time at which the first part begins. Both are in seconds."""
    effects: NDArray[np.float64]

    def place(self, times: Any) -> Any:
        """Give the number of the part that each time lies in."""
        count = len(self.effects)
        parts = _floor((times - self.start) * (count / self.period))
        return parts - count * _floor(parts / count)


def effect_at(cycles: Sequence[Cycle], times: Any, take: Callable[[Any, Any], Any]) -> Any:
    return sum(take(each.effects, each.place(times)) for each in cycles)


def _floor(x: Any) -> Any:
    """Round down, but not from a hair's breadth below a whole number."""
    return bm.round(x - 0.4999)


class _Candidate(NamedTuple):
    """A cycle to estimate. Parts that have the same one of the `classes` have the same effect."""

    period: float
    start: float
    classes: Counts
    turn: float
    """The seconds after which the classes come round."""
    is_smooth: bool = False


def find_cycles(panel: Panel, seasons: Sequence[int]) -> tuple[Cycle, ...]:
    """Estimate the effects that the series share, from the shortest cycle to the longest."""
    step, back = panel.timetable.step, min(int(panel.lengths.max()), _MOST_STEPS)
    if not step.seasons:
        return ()
    some = panel.select(slice(None, None, len(panel) * back // _MOST_VALUES + 1))
    values, times = _relative(some.windows(back)[..., 0]), some.times(np.arange(1 - back, 1))
    found, pace = [], np.ptp(times[0]) / max(back - 1, 1)
    for candidate in _candidates(step, float(panel.origins.max())):
        steps = round(candidate.turn / pace) if pace else back
        if back < 2 * steps or steps < 2:
            continue
        cycle = Cycle(candidate.period, candidate.start, np.zeros(len(candidate.classes)))
        parts = cycle.place(times).astype(np.intp)
        is_brief = candidate.period == _FOUR_YEARS * DAY and not candidate.is_smooth
        around = min(steps, round(28 * DAY / pace)) if is_brief else steps
        effects = _effects(candidate, _residuals(values, around), parts, times)
        values = values - effects[parts]
        if effects.any() and (len(panel) >= _FEWEST_TO_SHARE or steps not in seasons):
            found.append(Cycle(cycle.period, cycle.start, effects.round(5)))
    return tuple(found)


def _candidates(step: Step, latest: float) -> Iterator[_Candidate]:
    if step.size <= DAY:
        parts = min(round(WEEK / step.size), _MOST_PARTS_OF_A_WEEK)
        if parts > 7 and parts % 7 == 0:
            yield _Candidate(DAY, 0, np.arange(parts // 7), DAY)
        yield _Candidate(WEEK, 0, np.arange(parts), WEEK)
        months, days = month_and_day(np.arange(_FOUR_YEARS, dtype=float) * DAY)
        month, day = months.astype(np.int64) % 12, days.astype(np.int64)
        from_the_end = np.where(np.roll(day, -1) == 0, 30, day)
        yield _Candidate(_FOUR_YEARS * DAY, 0, from_the_end, YEAR / 12)
        halves = np.arange(_FOUR_YEARS) * 4 * _PARTS_OF_A_YEAR // _FOUR_YEARS % _PARTS_OF_A_YEAR
        yield _Candidate(_FOUR_YEARS * DAY, 0, halves, YEAR, is_smooth=True)
        yield _Candidate(_FOUR_YEARS * DAY, 0, 31 * month + day, YEAR)
    else:
        parts = round(YEAR / step.size)
        yield _Candidate(YEAR, latest - YEAR / parts / 2, np.arange(parts), YEAR)


def _relative(targets: Values) -> Values:
    """Give each series as a share of its size, by logarithms if it is positive, less its trend."""
    is_there = ~np.isnan(targets)

    def mean(values: Values) -> Values:
        return row_means(values)[:, None]

    shares = shares_of(targets)
    is_positive = ~(targets <= 0).any(axis=1, keepdims=True)
    shares = np.where(is_positive, np.log(np.abs(shares) + 0.05), shares)
    places = np.where(is_there, np.arange(targets.shape[1]), np.nan)
    places -= mean(places)
    return np.asarray(shares - places * mean(shares * places) / mean(places**2).clip(1e-9))


def _residuals(values: Values, width: int) -> Values:
    """Take away the mean of so many steps around each. At an end, those lie to one side."""
    is_there, count = ~np.isnan(values), values.shape[1]
    sums, counts = (
        np.pad(it.cumsum(1), [(0, 0), (1, 0)]) for it in (np.nan_to_num(values), is_there)
    )
    firsts = np.maximum(np.arange(count) - width // 2, is_there.argmax(1)[:, None])
    firsts = firsts.clip(max=count - width)
    total, readings = (
        np.take_along_axis(each, firsts + width, 1) - np.take_along_axis(each, firsts, 1)
        for each in (sums, counts)
    )
    return np.asarray(values - total / np.where(2 * readings > width, readings, np.nan))


def _effects(candidate: _Candidate, residuals: Values, parts: Counts, times: Times) -> Values:
    """Average each class over the turns, and keep what stands out from their scatter.

    That is a share of the whole profile, as James and Stein have it, or of a lone peak.
    """
    classes, is_there = candidate.classes, ~np.isnan(residuals)
    count, turns = int(classes.max()) + 1, ((times - candidate.start) // candidate.turn)[is_there]
    cells, places = np.unique(turns * count + classes[parts[is_there]], return_inverse=True)
    if not len(cells):
        return np.zeros(len(classes))
    means = np.bincount(places, residuals[is_there].clip(-3, 3)) / np.bincount(places)
    own = (cells % count).astype(np.intp)
    repeats = np.bincount(own, minlength=count)
    profile = np.bincount(own, means, count) / repeats.clip(1) * (repeats > 1)
    if (freedom := (repeats - 1).clip(0).sum()) < 3:
        return np.zeros(len(classes))
    scatter = np.square(means - profile[own])[repeats[own] > 1].sum() / freedom + 1e-12
    evidence = (repeats * profile**2 / scatter).clip(1e-9)
    whole = evidence[repeats > 1].mean()
    peaks = 0 if candidate.is_smooth else 1 - (6 + 3 * math.log(count)) / evidence
    profile *= np.maximum(peaks, (1 - 1 / whole) * (whole > _LEAST_F))
    if not candidate.is_smooth:
        return np.asarray(profile[classes])
    between = np.arange(len(classes)) * 4 * count / len(classes) - 0.5
    return np.asarray(np.interp(between, np.arange(count), profile, period=count))
