"""The step between a series' rows, the calendar that it runs on, and the seasons that it implies.

The functions here take the times of several series end to end, each in order, with `owners` to
say which series each time is of.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data.messages import counted

Times: TypeAlias = NDArray[np.float64]
Owners: TypeAlias = NDArray[np.intp]

MINUTE, HOUR, DAY = 60, 3600, 86400
WEEK, YEAR = 7 * DAY, 31_556_952
MONTH = YEAR // 12
"""On average. A real month is near enough to it to round to one step."""

_UNITS = {"year": YEAR, "month": MONTH, "week": WEEK, "day": DAY, "hour": HOUR, "minute": MINUTE}
_JITTER = 0.3
"""How far from a whole number of steps two times may lie apart."""
_ON_TIME, _UNBROKEN = 0.85, 0.5
"""The least share of intervals that are whole steps, and that are one step, in regular times."""
_SELDOM = 0.2
"""A weekday or a time of day with under this share of the fullest one's rows counts as closed."""
_LONG = 10
"""A gap of up to so many usual intervals is short, however small the window."""
_THURSDAY = 3
"""1 January 1970, where Monday is 0."""


@dataclass(frozen=True)
class Step:
    """The usual interval between rows. Days and hours that are closed are no steps at all."""

    size: float
    """In seconds if it is `dated`, and otherwise in what the clock counts."""
    dated: bool = True
    weekdays: tuple[int, ...] = ()
    """The days that have rows, from 0 for Monday, unless all do."""
    slots: tuple[int, ...] = ()
    """The steps of a day that have rows, from 0 at midnight, unless all do."""

    def __str__(self) -> str:
        if not self.dated:
            return f"{self.size:g}"
        units = (each for each in _UNITS.items() if self.size % each[1] == 0)
        name, seconds = next(units, ("second", 1))
        count = self.size / seconds
        length = counted(int(count), name) if count.is_integer() else f"{count:g} seconds"
        return length + f" on {len(self.weekdays)} days a week" * bool(self.weekdays)

    @property
    def seasons(self) -> tuple[int, ...]:
        """The steps in each of the calendar's two shortest cycles, such as a day and a week."""
        if not self.dated:
            return ()
        daily = len(self.slots) or DAY / self.size
        weekly = daily * (len(self.weekdays) or 7)
        cycles = [HOUR / self.size] * (self.size < MINUTE) + [daily, weekly]
        whole = [each for each in cycles if abs(each - round(each)) < 0.01]
        return tuple(round(each) for each in [*whole, weekly * YEAR / WEEK] if each > 1.5)[:2]

    def intervals(self, times: Times, owners: Owners) -> Times:
        """Measure in steps how far each time lies from the next of its series."""
        within = owners[1:] == owners[:-1]
        if not (self.weekdays or self.slots):
            return np.asarray(np.diff(times)[within] / self.size)
        days, slots = _days_and_slots(times, self.size)
        if self.slots:
            slots = np.searchsorted(self.slots, slots - self._shifts(days, slots))
        if self.weekdays:
            weeks, weekdays = np.divmod(days + _THURSDAY, 7)
            days = weeks * len(self.weekdays) + np.searchsorted(self.weekdays, weekdays)
        daily = len(self.slots) or round(DAY / self.size)
        return np.asarray(np.diff(days * daily + slots)[within], np.float64)

    @property
    def months(self) -> int:
        """The whole months in a step, or 0 if it is not made of months."""
        return int(self.size // MONTH) if self.dated and self.size % MONTH == 0 else 0

    def after(self, times: Times, counts: NDArray[np.int64]) -> Times:
        """Give the times so many steps later, or earlier. A short month ends on its last day."""
        if self.months:
            months, into = month_and_day(times)
            later = months + counts * self.months
            last = (later + 1).astype("M8[D]") - 1
            dates = np.minimum(later.astype("M8[D]") + into, last).astype(np.int64)
            return np.asarray(dates * DAY + times % DAY)
        if not (self.weekdays or self.slots):
            return np.asarray(times + counts * self.size)
        days, slots = _days_and_slots(times, self.size)
        hours = self.slots or range(round(DAY / self.size))
        more_days, new_slots = _among_open(hours, slots, counts)
        weeks, new_days = _among_open(self.weekdays or range(7), (days + _THURSDAY) % 7, more_days)
        more_days = 7 * weeks + new_days - (days + _THURSDAY) % 7
        return np.asarray(times + more_days * DAY + (new_slots - slots) * self.size)

    def fits(self, times: Times, owners: Owners) -> bool:
        """Tell whether the times keep to this step, but for gaps and a little jitter."""
        if not len(intervals := self.intervals(times, owners)):
            return True
        whole = intervals.round()
        on_time = (np.abs(intervals - whole) <= _JITTER) & (whole > 0)
        return bool(on_time.mean() >= _ON_TIME and (whole == 1).mean() >= _UNBROKEN)

    def is_like(self, other: "Step") -> bool:
        same_days = len(self.weekdays) == len(other.weekdays)
        return same_days and abs(self.size / other.size - 1) <= _JITTER

    def _shifts(self, days: NDArray[np.int64], slots: NDArray[np.int64]) -> NDArray[np.int64]:
        """Give the steps by which each time's day opens late. In UTC, summer time moves a day."""
        shifts = np.array([0, 1, -1]) * int(HOUR // self.size)
        places = np.unique(days, return_inverse=True)[1]
        fitting = [np.bincount(places, np.isin(slots - each, self.slots)) for each in shifts]
        return np.asarray(shifts[np.argmax(fitting, axis=0)][places])


def step_of(times: Times, owners: Owners, dated: bool) -> Step | None:
    """Find the step of some times, or None if they are irregular. No series may repeat a time."""
    if not len(intervals := np.diff(times)[owners[1:] == owners[:-1]]):
        return None
    shortest = intervals[intervals <= 1.5 * np.quantile(intervals, 0.25, method="lower")]
    size = float(f"{np.median(shortest):.6g}")
    plain = Step(_rounded(size, shortest) if dated else size, dated)
    steps = [plain]
    if dated and plain.size < WEEK and (closed := _with_closures(plain, times)) != plain:
        lengths = [each.intervals(times, owners).sum() for each in (closed, plain)]
        if lengths[0] < 0.95 * lengths[1] or closed.size < plain.size:
            steps.insert(0, closed)
    return next((each for each in steps if each.fits(times, owners)), None)


def long_gaps(times: Times, window: int) -> NDArray[np.intp]:
    """Find the rows of one recording before which its clock jumps by more than a window spans.

    Where there are more such jumps than windows would fit, the times are merely irregular.
    """
    if not (moves := np.abs(np.diff(times))).any():
        return np.zeros(0, np.intp)
    rows = np.flatnonzero(moves > max(window, _LONG) * np.median(moves[moves > 0])) + 1
    return rows if len(rows) * window <= len(times) else rows[:0]


def month_and_day(times: Times) -> tuple[NDArray[np.datetime64], NDArray[np.timedelta64]]:
    """Give each time's month, and the whole days since that began."""
    dates = (times // DAY).astype(np.int64).astype("M8[D]")
    return (months := dates.astype("M8[M]")), dates - months.astype("M8[D]")


def _among_open(
    open: Sequence[int], places: NDArray[np.int64], counts: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Move on by some of a cycle's open places. Give the cycles passed, and the new places."""
    cycles, at = np.divmod(np.searchsorted(open, places, side="right") - 1 + counts, len(open))
    return cycles, np.asarray(open)[at]


def _rounded(size: float, intervals: Times) -> float:
    """Round an interval to whole months, days, hours, minutes or seconds, where it is near."""
    is_in_weeks = size < 12 * WEEK and (intervals % WEEK == 0).all()
    for unit in (*[MONTH] * (not is_in_weeks), DAY, HOUR, MINUTE, 1):
        count = round(size / unit)
        if count and abs(size / unit - count) <= 0.09 and (unit != MONTH or size >= 28 * DAY):
            return float(count * unit)
    return size


def _with_closures(step: Step, times: Times) -> Step:
    """Leave out the weekdays and the times of day that hardly ever have a row."""
    size, span = min(step.size, DAY), np.ptp(times)
    if DAY % size or size < MINUTE:
        return step
    days, slots = _days_and_slots(times, size)
    weekdays = _open((days + _THURSDAY) % 7, 7) if span >= 2 * WEEK else ()
    hours = _open(slots, round(DAY / size)) if span >= 2 * DAY else ()
    if hours:
        fullest = np.unique(np.unique(days * DAY + slots) // DAY, return_counts=True)[1].max()
        is_shifted = len(hours) - fullest == HOUR / size  # for part of the year, by summer time
        hours = hours[:fullest] if is_shifted else hours
    return Step(float(size), True, weekdays, hours) if weekdays or hours else step


def _open(places: NDArray[np.int64], count: int) -> tuple[int, ...]:
    rows = np.bincount(places, minlength=count)
    is_open = rows >= _SELDOM * rows.max()
    return () if is_open.all() else tuple(np.flatnonzero(is_open).tolist())


def _days_and_slots(times: Times, size: float) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Give each time's day since 1970, and its step within that day."""
    if size < DAY:
        steps = np.floor(times / size + _JITTER).astype(np.int64)
        return np.divmod(steps, round(DAY / size))
    crosses_midnight = np.ptp(times % DAY) > DAY / 2  # as local midnight can, in summer time
    days = (times + crosses_midnight * 2 * HOUR) // DAY
    return days.astype(np.int64), np.zeros(times.shape, np.int64)
