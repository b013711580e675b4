"""The columns that may tell a table's time, and their reading as one number for each row.

A clock is a column of dates, of periods (2024-01, 2024Q1, 2024-W05) or of numbers (20240131, Unix
time, a year, a count), with any columns that divide it further: a month, a day, a time of day.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np

from brisknet.config.requests import DateOrder
from brisknet.data import dates
from brisknet.data.codes import words_of
from brisknet.data.column_source import Source
from brisknet.data.date_spellings import full_year_of
from brisknet.data.table import Column, Table
from brisknet.data.timing.steps import DAY, HOUR, MINUTE, MONTH, WEEK, YEAR, Times
from brisknet.errors import BrisknetError

_NAMES = {
    "date": "date datetime datum fecha ds dt yearmonth yyyymm yyyymmdd ym",
    "year": "year yr yyyy fy jahr año anno année annee jaar",
    "quarter": "quarter qtr quartal trimestre",
    "month": "month mon mo mnth monat mes mois mese maand",
    "week": "week wk woche kw semana semaine weekofyear",
    "day": "day doy yday dayofyear dayofmonth tag dia día jour giorno dag",
    "weekday": "weekday dow wday dayofweek",
    "hour": "hour hr stunde hora heure",
    "minute": "minute min",
    "second": "second sec",
    "time": "time timestamp ts t zeit tiempo temps epoch unix unixtime clock elapsed uptime millis "
    "micros period step timestep tick frame sample seq counter cycle iteration",
}
"""The words in a column's name that speak of time, by what they mean, from the coarsest."""
_UNIT_OF = {word: unit for unit, words in _NAMES.items() for word in words.split()}
_ONLY_AS_PARTS = {"min", "mon", "mo", "tag", "second"}
"""These are common names for other things too."""
_ONLY_OF_CLOCKS = {"timestamp", "stamp", "timestep", "unix", "unixtime"}
"""Any other word for a bare time may name a measurement, as `time`, `T` or `step_count` can."""
_FILLERS = {"of", "no", "nr", "num", "number", "id", "idx", "index", "count", "key", "stamp"}
_FILLERS |= {"s", "ms", "us", "ns", "seconds", "days", "utc", "local", "iso", "fiscal", "calendar"}

_SECONDS = {"quarter": 3 * MONTH, "month": MONTH, "week": WEEK, "day": DAY, "weekday": DAY}
_SECONDS |= {"hour": HOUR, "minute": MINUTE, "second": 1}
_RANGES = {"year": (1500, 2200), "half": (1, 2), "quarter": (1, 4), "month": (1, 12)}
_RANGES |= {"week": (0, 53), "day": (1, 366), "weekday": (0, 7)}
_RANGES |= {"hour": (0, 24), "minute": (0, 59), "second": (0, 60)}
_MONTHS_IN = {"half": 6, "quarter": 3, "month": 1}
_DIVISIONS = [("month", "day"), ("week", "weekday"), ("quarter",), ("day",)]
_LAYOUTS = {"YYYYWW": ("week",), "YYYYQ": ("quarter",), "YYMMDD": ("date", "day")}
_LAYOUTS |= {"YYYYDDD": ("date", "day")}
"""Numbers that are times only in a column named for one of these units."""
_LETTERS = {"Y": "year", "Q": "quarter", "M": "month", "W": "week", "D": "day"}
_SPREADSHEET_1970 = 25569
_LONGEST_CYCLE = 366
_LEAP_YEAR = 1972
_FAR_MORE_UNEVEN = 10

_PERIODS = [
    re.compile(each, re.ASCII | re.IGNORECASE)
    for each in (
        r"(?P<year>\d{4})(?:[-/ ]|(?=\D))(?P<unit>[hqmw]?)(?P<number>\d\d?)",
        r"(?P<unit>[hqmw]?)(?P<number>\d\d?)[-/ ](?P<year>\d{4})",
        r"(?P<unit>[hqw])(?P<number>\d\d?)[-/ ]'?(?P<year>\d\d)",
        r"(?P<number>\d)(?P<unit>[hq])[-/ ]?(?P<year>\d\d|\d{4})",
        r"(?P<year>\d\d)[-/ ]?(?P<unit>[hq])(?P<number>\d)",
    )
]
_PERIOD_UNITS = {"h": "half", "q": "quarter", "m": "month", "w": "week"}
_TWO_YEARS = re.compile(r"(?:FY ?)?(\d{4})[-/](?:\d\d)?(\d\d)", re.ASCII)
_NUMBERED = re.compile(r"([^\W\d_]+)[-_ .]*(\d+)")
_TIME_OF_DAY = re.compile(
    r"(\d\d?)(?::(\d\d)(?::(\d\d(?:[.,]\d+)?))?|\.(\d\d)\.(\d\d)) ?([ap]m)?", re.I
)
_CALENDAR_WORDS = [
    {word: number for number, word in enumerate(each.split(), 1)}
    for each in ("jan feb mar apr may jun jul aug sep oct nov dec", "mon tue wed thu fri sat sun")
]


@dataclass(frozen=True, eq=False)
class Clock:
    """The time of each of a table's rows, and the columns that it was read from."""

    sources: tuple[Source, ...]
    times: Times
    """NaN where it is missing."""
    dated: bool
    """Whether the times are seconds, and not a count of something unknown."""
    is_plain: bool = True
    """Whether the column is plainly a clock. One such as `lead_time` must also behave like one."""
    may_cycle: bool = False
    """Whether it may come round, as months without their years do."""
    may_be_measured: bool = False
    """Whether its name and its numbers would suit a measurement too, such as a lap's time."""

    def __str__(self) -> str:
        return " and ".join(repr(each.name) for each in self.sources)


def read_clock(table: Table, sources: Sequence[Source]) -> Clock:
    """Read the time from the first of some columns, as the later ones divide it."""
    clock = _leading(sources[0], table[sources[0].name])
    times = clock.times
    for source in sources[1:]:
        times = _divided(times, source, table[source.name], clock.dated)
    numbered = (table[each.name] for each in sources[1:] if each.holds == "numeric")
    is_plain = clock.is_plain and all(map(is_named_for_time, numbered))
    return replace(clock, sources=tuple(sources), times=times, is_plain=is_plain)


def named_clock(table: Table, names: Sequence[str]) -> Clock:
    """Read the columns that the user has named as the time, in whatever order."""
    columns, units = [table[name] for name in dict.fromkeys(names)], list(_NAMES)
    columns.sort(key=lambda each: not dates.holds_dates(each))
    if all(map(unit_of, columns)):
        columns.sort(key=lambda each: units.index(unit_of(each)))
    if mistake := _year_last(columns[0]):
        raise mistake
    return read_clock(table, [_source_of(each) for each in columns])


def possible_clocks(table: Table, free: Sequence[Column]) -> Iterator[Clock]:
    """Read each column that may be the time, alone and with those that may divide it.

    Where all the columns of dates are unreadable, the first one's mistake is raised.
    """
    parts, mistakes, has_dates = _parts_among(free), [], False
    for column in free:
        if not ((is_dates := dates.holds_dates(column)) or _may_lead(column)):
            continue
        if misread := _year_last(column):
            mistakes.append(misread)
            continue
        try:
            clock = _leading(_source_of(column), column)
        except BrisknetError as mistake:
            mistakes += [mistake] * is_dates
            continue
        has_dates |= is_dates
        if clock.dated or unit_of(column):
            yield clock
            finer = [_source_of(each) for each in _finer(column, clock, parts)]
            for count in range(1, len(finer) + 1):
                with suppress(BrisknetError):
                    yield read_clock(table, [*clock.sources, *finer[:count]])
    if mistakes and not has_dates:
        raise mistakes[0]


def unit_of(column: Column) -> str:
    """Give the unit of time that a column's name speaks of, or "" if there is none."""
    units = [_UNIT_OF[word] for word in words_of(column.name) if word in _UNIT_OF]
    if units[:2] == ["day", "week"]:
        return "weekday"
    if units[:2] == ["year", "month"] or units == ["date", "time"]:
        return "date"
    return next((each for each in units if each not in ("date", "time")), units[0] if units else "")


def is_a_part_of_time(column: Column) -> bool:
    """Tell whether a column is named for a unit of the calendar, as `hour` is."""
    return is_named_for_time(column) and unit_of(column) != "time"


def is_named_for_time(column: Column) -> bool:
    """Tell whether a name speaks of nothing but time, as `day` does and `day_rate` does not."""
    words = set(words_of(column.name)) - _FILLERS
    return bool(words - _ONLY_AS_PARTS) and words <= _UNIT_OF.keys()


def _may_lead(column: Column) -> bool:
    if column.name.isdecimal() or column.holds_booleans():  # an array's columns are all readings
        return False
    return bool(unit_of(column)) or column.holds_numbers() or _period_starts(column) is not None


def _source_of(column: Column) -> Source:
    if dates.holds_dates(column):
        return Source(column.name, "date", "", _date_order(column))
    return Source(column.name, "numeric" if column.holds_numbers() else "text")


def _date_order(column: Column) -> DateOrder | None:
    """Settle whether day or month comes first. Of 01/02, 01/03, ... only one reading is even."""
    try:
        return dates.order_in(column)
    except BrisknetError:
        orders: list[DateOrder] = ["dmy", "mdy"]
        intervals = [np.diff(np.unique(dates.seconds(column, each))) for each in orders]
        unevenness = [np.nanmax(each) / np.nanmin(each) for each in intervals if len(each) > 1]
        if not unevenness or max(unevenness) < _FAR_MORE_UNEVEN * min(unevenness):
            raise
        return orders[int(np.argmin(unevenness))]


def _year_last(column: Column) -> BrisknetError | None:
    """Object to dates of six digits that step most evenly with the year last."""
    if unit_of(column) not in _LAYOUTS["YYMMDD"] or not dates.are_numbers(column):
        return None
    try:
        numbers = column.numbers()
    except BrisknetError:  # reading it as a clock reports that
        return None
    year_first, *year_last = (_compact(numbers, each) for each in ("YYMMDD", "DDMMYY", "MMDDYY"))
    if min(map(_unevenness, (numbers, year_first))) <= min(map(_unevenness, year_last)):
        return None
    problem = "the dates seem to end in a year of two digits. Write them as in 2024-01-31"
    return column.error(~np.isnan(numbers), problem)


def _unevenness(times: Times | None) -> float:
    """Give the ratio of the longest interval to the shortest, if there are several."""
    intervals = np.zeros(0) if times is None else np.diff(np.unique(times[~np.isnan(times)]))
    return float(intervals.max() / intervals.min()) if len(intervals) > 1 else np.inf


def _leading(source: Source, column: Column) -> Clock:
    """Read a clock's first column by what it holds now, which may be another spelling."""
    unit, is_plain = unit_of(column), is_named_for_time(column)
    if unit == "week" and (starts := _weeks(column)) is not None:  # 2024-05 is then no month
        return Clock((source,), starts, dated=True)
    if source.holds == "date" or dates.holds_dates(column):
        return Clock((source,), dates.seconds(column, source.date_order), dated=True)
    if (starts := _period_starts(column)) is not None:
        return Clock((source,), starts, dated=True)
    if (seconds := _times_of_day(column)) is not None:
        return Clock((source,), seconds, True, is_plain, may_cycle=True)
    numbers = numbers_in(column)
    if words_of(column.name) == ["t"] and (numbers % 1 > 0).any():
        is_plain = False  # it may be a temperature
    if np.isnan(numbers).all():
        raise column.error(np.isnan(numbers), "the time is missing, as it is in every row")
    if (seconds := _on_calendar(numbers, unit)) is not None:
        return Clock((source,), seconds, True, is_plain)
    may_cycle = unit in _SECONDS and _lie_within(numbers, 0, _LONGEST_CYCLE)
    times = numbers * _SECONDS.get(unit, 1)
    if unit == "month":
        times = _assembled({"year": np.full(len(numbers), _LEAP_YEAR), unit: numbers})
    may_be_measured = column.holds_numbers() and _ONLY_OF_CLOCKS.isdisjoint(words_of(column.name))
    return Clock((source,), times, unit in _SECONDS, is_plain, may_cycle, may_be_measured)


def _on_calendar(numbers: Times, unit: str) -> Times | None:
    """Read numbers as compact dates, years, Unix time or a spreadsheet's days, if they are such."""
    for layout, units in _LAYOUTS.items():
        if unit in units and (seconds := _compact(numbers, layout)) is not None:
            return seconds
    if unit == "year" or (unit in ("", "date", "time") and _lie_within(numbers, *_RANGES["year"])):
        years, rest = np.divmod(numbers, 1)
        return np.asarray(_assembled({"year": years}) + rest * YEAR)
    for per_second in (1, 1e3, 1e6, 1e9):
        if _lie_within(numbers / per_second, 1e8, 5e9):
            return numbers / per_second
    if unit in ("date", "day") and _lie_within(numbers, 10_000, 80_000):
        return (numbers - _SPREADSHEET_1970) * DAY
    return None


def _weeks(column: Column) -> Times | None:
    """Read weeks that are written as 202405 or 2024-05."""
    if column.is_text and not column.holds_numbers():
        return _period_starts(column, bare="week")
    return None if column.cells.dtype.kind == "M" else _compact(column.numbers(), "YYYYWW")


def _compact(numbers: Times, layout: str) -> Times | None:
    """Read numbers whose digits are laid out as in YYMMDD, if all of them are."""
    if not _lie_within(numbers, 10 ** (len(layout) - 2), 10 ** len(layout) - 1):
        return None
    parts = {
        name: numbers
        // 10 ** (len(layout) - 1 - layout.rindex(letter))
        % 10 ** layout.count(letter)
        for letter, name in _LETTERS.items()
        if letter in layout
    }
    parts["year"] = _in_century(parts["year"])
    ranges = _RANGES | {"day": (1, 31)} if "M" in layout else _RANGES
    is_valid = all(_lie_within(each, *ranges[name]) for name, each in parts.items())
    return _assembled(parts) if is_valid and not (numbers % 1 > 0).any() else None


def _in_century(years: Any) -> Any:
    return np.where(years < 100, full_year_of(years), years)


def _assembled(parts: Mapping[str, Times]) -> Times:
    """Give the seconds at which some periods start, from their years and any finer parts."""
    times = _months_later(np.zeros(len(parts["year"])), 12 * (parts["year"] - 1970))
    for unit, numbers in parts.items():
        times = times if unit == "year" else _advanced(times, unit, numbers)
    return times


def _advanced(times: Times, unit: str, numbers: Times) -> Times:
    """Move times on to their numbered month, day or other part.

    Weeks count from 1 January, so the step into a new year is never a long one, nor backwards.
    """
    if unit in _MONTHS_IN:
        return _months_later(times, (numbers - 1) * _MONTHS_IN[unit])
    return times + (numbers - (_SECONDS[unit] >= DAY)) * _SECONDS[unit]


def _months_later(times: Times, months: Times) -> Times:
    missing = np.isnan(times + months)
    seconds, later = (np.where(missing, 0, each).astype(np.int64) for each in (times, months))
    starts = seconds.astype("M8[s]").astype("M8[M]") + later
    return np.where(missing, np.nan, starts.astype("M8[s]").astype(np.int64))


def _divided(times: Times, source: Source, column: Column, dated: bool) -> Times:
    """Add a finer column to a clock. One of no known unit divides the shortest interval evenly."""
    if dated and dates.holds_dates(column):  # a spreadsheet gives a time of day some date
        return times + dates.seconds(column, source.date_order) % DAY
    if dated and (seconds := _times_of_day(column)) is not None:
        return times + seconds
    numbers, unit = numbers_in(column), unit_of(column)
    if dated and unit == "month":
        numbers = numbers + 12 * (numbers < _first_month(times, numbers))
    if dated and unit in _SECONDS:
        return _advanced(times, unit, numbers)
    if dated and unit == "time" and _are_hours_and_minutes(numbers):
        return times + numbers // 100 * HOUR + numbers % 100 * MINUTE
    intervals = np.diff(np.unique(times[~np.isnan(times)]))
    distinct = np.unique(numbers[~np.isnan(numbers)])
    shares = np.where(np.isnan(numbers), np.nan, distinct.searchsorted(numbers) / len(distinct))
    return np.asarray(times + shares * (intervals.min() if len(intervals) else 1))


def _first_month(years: Times, months: Times) -> float:
    """Find the month in which the year changes, which for a fiscal year is not January."""
    moves, turns = np.diff(months), np.sign(np.diff(years))
    run_on = np.abs(moves) % 10 == 1
    firsts = np.where(turns > 0, months[1:], months[:-1])[run_on & (moves == turns)]
    is_fiscal = run_on[moves != 0].all() and len(set(firsts)) == 1
    return float(firsts[0]) if is_fiscal and not turns[np.abs(moves) == 11].any() else 1.0


def _are_hours_and_minutes(numbers: Times) -> bool:
    is_valid = _lie_within(numbers, 0, 2400) and _lie_within(numbers % 100, 0, 59)
    return is_valid and bool(np.nanmax(numbers) >= 100)


def _parts_among(free: Sequence[Column]) -> dict[str, Column]:
    """Find the first column for each unit that can divide a clock. "time" is a time of day."""
    parts: dict[str, Column] = {}
    for column in free:
        unit = unit_of(column)
        if _times_of_day(column) is not None:
            parts.setdefault("time", column)
        elif unit == "time" and dates.holds_dates(column):
            parts.setdefault(unit, column)
        elif unit in _SECONDS or (unit == "time" and is_named_for_time(column)):
            with suppress(BrisknetError):
                if _may_divide(numbers_in(column), unit):
                    parts.setdefault(unit, column)
    return parts


def _may_divide(numbers: Times, unit: str) -> bool:
    if unit in _RANGES:
        return _lie_within(numbers, *_RANGES[unit])
    return _are_hours_and_minutes(numbers) or 2 * len(np.unique(numbers)) <= len(numbers)


def _finer(column: Column, clock: Clock, parts: Mapping[str, Column]) -> list[Column]:
    """List the columns that may divide a clock, from the coarsest."""
    intervals = np.diff(np.unique(clock.times[~np.isnan(clock.times)]))
    shortest = float(intervals.min()) if len(intervals) else DAY
    if unit_of(column) == "year":
        units = list(next((each for each in _DIVISIONS if each[0] in parts), ["month"]))
    elif shortest >= WEEK and ("day" in parts or "weekday" in parts):
        units = ["day" if shortest >= 28 * DAY else "weekday"]
    else:
        units = []
    if not clock.dated or shortest < HOUR:
        return []
    if "time" in parts and "hour" not in parts:
        units += ["time"]
    else:
        units += ["hour"] * (shortest > HOUR) + ["minute", "second"]
    finer = (parts[unit] for unit in takewhile(parts.__contains__, units))
    return [each for each in finer if each is not column]


def numbers_in(column: Column) -> Times:
    """Read numbers, the names of months or weekdays, or a word with a number as in `Week 12`."""
    if not column.is_text or column.holds_numbers():
        return column.numbers()
    words, codes = column.words
    for names in _CALENDAR_WORDS:
        if all(each.rstrip(".").isalpha() and each[:3].lower() in names for each in words if each):
            return np.array([names[each[:3].lower()] if each else np.nan for each in words])[codes]
    found = [_NUMBERED.fullmatch(each or "") for each in words]
    unread = np.array([bool(word) and not match for word, match in zip(words, found)])
    if unread.any() or len({each[1] for each in found if each}) > 1:
        word = words[unread.argmax()]
        problem = (
            f"{word!r:.60} is no time such as 2024-01-31, 2024-01, 2024Q1, 2024-W05 or a number"
        )
        raise column.error(codes == unread.argmax(), problem)
    return np.array([float(each[2]) if each else np.nan for each in found])[codes]


def _times_of_day(column: Column) -> Times | None:
    if column.cells.dtype.kind == "m":
        return column.numbers()
    if not (found := _matches(column, [_TIME_OF_DAY])):
        return None

    def seconds(match: re.Match[str]) -> float:
        minute, second = match[2] or match[4], match[3] or match[5] or "0"
        hour = int(match[1]) % 12 + 12 * (match[6].lower() == "pm") if match[6] else int(match[1])
        return hour * HOUR + int(minute) * MINUTE + float(second.replace(",", "."))

    return np.array([seconds(each) if each else np.nan for each in found])[column.words[1]]


def _period_starts(column: Column, bare: str = "month") -> Times | None:
    """Read periods such as 2024H1, 1Q24 or 2023/24. `bare` is what the 5 in 2024-05 counts."""
    spans = _matches(column, [_TWO_YEARS])
    if spans and all((int(each[1]) + 1) % 100 == int(each[2]) for each in spans if each):
        years = np.array([float(each[1]) if each else np.nan for each in spans])
        return _assembled({"year": years})[column.words[1]]
    found = _matches(column, _PERIODS)
    units = {_PERIOD_UNITS.get(each["unit"].lower(), bare) for each in found if each}
    if len(units) != 1:
        return None
    years, numbers = (
        np.array([float(each[key]) if each else np.nan for each in found])
        for key in ("year", "number")
    )
    if not _lie_within(numbers, *_RANGES[unit := units.pop()]):
        return None
    return _assembled({"year": _in_century(years), unit: numbers})[column.words[1]]


def _matches(column: Column, patterns: Sequence[re.Pattern[str]]) -> list[re.Match[str] | None]:
    """Match each of a column's distinct words, or give nothing if one fits none of the patterns."""
    found: list[re.Match[str] | None] = []
    for word in column.words[0] if column.is_text else ():
        found.append(next(filter(None, (each.fullmatch(word or "") for each in patterns)), None))
        if word and not found[-1]:
            return []
    return found if any(found) else []


def _lie_within(numbers: Times, least: float, most: float) -> bool:
    """Tell whether there are numbers, and all that are not missing lie within the bounds."""
    return not (np.isnan(numbers).all() or ((numbers < least) | (numbers > most)).any())
