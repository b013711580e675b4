"""The times of steps that a table does not have yet, and how that table would write them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data.table import Column
from brisknet.data.timing import clocks
from brisknet.data.timing.steps import DAY, HOUR, MINUTE, Step, Times, month_and_day
from brisknet.data.timing.timeline import Calendar, Timeline
from brisknet.errors import BrisknetError

Anchor: TypeAlias = Literal["last weekday", "first weekday"] | int
Form: TypeAlias = Literal[
    "rows", "dates", "linear", "count", "%Y%m%d", "%Y%m", "%Y%q", "%Y-%m", "%YQ%q", "%Y-Q%q"
]

_IN_DIGITS: tuple[Form, ...] = ("%Y%m%d", "%Y%m", "%Y%q")
_IN_WORDS: tuple[Form, ...] = ("%Y-%m", "%YQ%q", "%Y-Q%q")
_OFFSET = re.compile(r":\d\d(?:\.\d+)? ?(?:Z|([-+])(\d\d):?(\d\d))$")
_MOST_TRIED = 2000
_ROW = Step(1, dated=False)


@dataclass(frozen=True)
class Timetable:
    """Counts steps from a time, and spells the result as the table's own column does.

    Where a table keeps to no step, a series' times are the numbers of its rows.
    """

    name: str = "step"
    step: Step = _ROW
    form: Form = "rows"
    anchor: Anchor = 0
    """The day of each month that has the rows, where 31 is the last. 0 is each series' own."""
    first: tuple[float, float] = (0.0, 0.0)
    """For a column of plain numbers: one time, and the number that stands for it."""
    rate: float = 1.0
    """What those numbers gain in a step."""
    is_whole: bool = True
    """Whether they are whole numbers."""
    offset: float | None = None
    """The seconds by which dates that name their zone are ahead of UTC."""
    zone: str = ""
    """The time zone of a data frame's column."""
    is_local: bool = False
    """Whether the times are that zone's own, and not UTC's. With no zone, they are bare dates."""
    span: tuple[float, float] | None = None
    """Of a clock that keeps to no step: its first time, and the earliest that ends a series."""

    @classmethod
    def of(cls, timeline: Timeline, calendar: Calendar) -> "Timetable":
        """Find the form that gives back the cells of a table's clock."""
        if not timeline.clock:
            return cls()
        if not (step := calendar.timing.step):
            times, firsts = timeline.clock.times[calendar.rows], calendar.firsts
            span = float(times.min()), float(np.maximum.reduceat(times, firsts).min())
            is_exact = not (timeline.clock.may_cycle or timeline.has_repeats)
            return cls(span=span if is_exact else None)
        rows = calendar.rows[:: len(calendar.rows) // _MOST_TRIED + 1]
        times, sources = timeline.clock.times[rows], timeline.clock.sources
        plain = cls(sources[0].name if len(sources) == 1 else "time", step, "dates")
        if step.months:
            usual = int(month_and_day(times)[1].max().astype(int)) + 1
            anchors: list[Anchor] = [31, usual, "last weekday", "first weekday"]
            anchored = (replace(plain, anchor=each) for each in anchors)
            plain = next((it for it in anchored if (it._anchored(times) == times).all()), plain)
        column = timeline.table[sources[0].name].part(rows)
        if len(sources) == 1 and column.cells.dtype.kind != "M":
            plain = next(plain._fitting(column, times), replace(plain, offset=_offset_in(column)))
        is_known = plain.form != "dates" or (step.dated and not timeline.clock.may_cycle)
        return plain if is_known else cls()

    def after(self, times: Times, counts: Any) -> Times:
        """Give the times that lie so many steps later, or earlier."""
        return self._anchored(self.step.after(times, np.asarray(counts)))

    def steps_between(self, earlier: Times, later: Times) -> NDArray[np.int64]:
        """Count the steps. Times at other places in their days or months count by those."""
        pairs, owners = np.column_stack([earlier, later]).ravel(), np.arange(len(later)).repeat(2)
        counts = self.step.intervals(pairs, owners).round().astype(np.int64)
        if self.step.months:
            periods = month_and_day(pairs)[0].astype(np.int64) // self.step.months
        elif self.step == Step(DAY):
            periods = (pairs // DAY).astype(np.int64)
        else:
            return counts
        is_on_time = np.abs(self.after(earlier, counts) - later) <= 2 * HOUR  # as in summer time
        return np.where(is_on_time, counts, np.diff(periods)[::2])

    def cells(self, times: Times) -> NDArray[Any]:
        """Give some times as numbers, as dates, or as text such as 2024Q1."""
        if self.form == "dates":
            return self._dates(times)
        if self.form in ("rows", "linear", "count"):
            steps = (times - self.first[0]) / self.step.size
            numbers = self.first[1] + self.rate * (steps.round() if self.form == "count" else steps)
            return numbers.round().astype(np.int64) if self.is_whole else numbers.round(6)
        distinct, places = np.unique(times // DAY, return_inverse=True)
        words = [
            date.strftime(self.form.replace("%q", str((date.month + 2) // 3)))
            for date in distinct.astype(np.int64).astype("M8[D]").tolist()
        ]
        return np.array(words).astype(np.int64 if self.form in _IN_DIGITS else object)[places]

    def texts(self, times: Times) -> NDArray[Any]:
        """Give the cells for a file or a message, where dates are written as in ISO 8601."""
        if self.form != "dates":
            return self.cells(times)
        offset = 0.0 if self.zone and not self.is_local else self.offset
        times, zone = times + (offset or 0), ""
        if offset is not None:
            hours, minutes = divmod(round(abs(offset)) // MINUTE, 60)
            zone = f"{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}"
        unit: Any = "us" if (times % 1).any() else "s" if zone or (times % DAY).any() else "D"
        texts = np.strings.replace(np.datetime_as_string(self._dates(times), unit), "T", " ")
        return np.strings.add(texts, zone).astype(object)

    def _dates(self, times: Times) -> NDArray[np.datetime64]:
        return (times * 1e6).round().astype(np.int64).astype("M8[us]")

    def _anchored(self, times: Times) -> Times:
        if not self.anchor:
            return times
        months = month_and_day(times)[0]
        first, last = months.astype("M8[D]"), (months + 1).astype("M8[D]") - 1
        if isinstance(self.anchor, int):
            last = np.minimum(first + self.anchor - 1, last)
        elif self.anchor == "first weekday":
            last = np.busday_offset(first, 0, "forward")
        else:
            last = np.busday_offset(last, 0, "backward")
        return np.asarray(last.astype(np.int64) * DAY + times % DAY)

    def _fitting(self, column: Column, times: Times) -> Iterator["Timetable"]:
        """Yield the timetables that would write the column's cells for its times."""
        words, codes = column.words
        for form in (*_IN_WORDS, *_IN_DIGITS) if self.step.dated else ():
            is_later = form == "%Y%m%d" or self.step.months
            table = replace(self, form=form)
            if is_later and (table.cells(times).astype(str) == np.array(words)[codes]).all():
                yield table
        try:
            numbers = clocks.numbers_in(column)
        except BrisknetError:  # they are dates
            return
        first, last = times.argmin(), times.argmax()
        steps, gain = (times[last] - times[first]) / self.step.size, numbers[last] - numbers[first]
        known = (float(times[first]), float(numbers[first]))
        table = replace(self, first=known, is_whole=not (numbers % 1).any())
        for form, span in (("count", round(steps)), ("linear", steps)) if steps >= 0.5 else ():
            table = replace(table, form=form, rate=float(gain / span))
            if np.abs(table.cells(times) - numbers).max() <= abs(table.rate) / (
                1000 if table.is_whole else 50
            ):
                yield table


def _offset_in(column: Column) -> float | None:
    if not (found := _OFFSET.search(column.words[0][-1] or "")):
        return None
    seconds = int(found[2] or 0) * HOUR + int(found[3] or 0) * MINUTE
    return float(-seconds if found[1] == "-" else seconds)
