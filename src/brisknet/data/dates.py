"""Dates in any usual spelling, as seconds since 1970 in UTC.

Each cell is cut into its day and its time of day, and each different one of those is parsed once:
days and times recur where timestamps do not. So a column may mix spellings. Only the order of day
and month is decided for the whole column, by `order_in`.
"""

import re
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from brisknet.config.requests import DateOrder
from brisknet.data.table import Column

_SAMPLE_ROWS = 200
_DAY_AND_MONTH = re.compile(r"(?:[A-Za-z]+,? )?(\d\d?)([-/.]) ?(\d\d?)\2 ?\d\d", re.ASCII)
_MAYBE_DATE = re.compile(
    r"""([a-z]+,?\ )? (
        \d{4}([-/.])\d\d?\3\d | \d{8}T\d{4}
      | \d\d?([-/])\d\d?\4\d\d | \d\d?\.\ ?\d\d?\.\ ?\d{4} | \d\d\.\d\d\.\d\d  # not 1.2.10
      | [-\w./ ]{0,6} (jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec) .*\d\d
    )""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)

_BEFORE_CLOCK = re.compile(r"(?:[ ,T]+|,? AT )(?=\d\d?:\d\d|\d{6}(?!\d))", re.ASCII)
_CLOCK = re.compile(
    r"""(?: (?P<hour>\d\d?) : (?P<minute>[0-5]\d) (?: : (?P<second>[0-5]\d) )?
          | (?P<compact>\d\d [0-5]\d [0-5]\d) )
    (?: [.,] (?P<fraction>\d{1,6}) \d* )? (?P<half>[AP]M)?
    (?: (?P<sign>[-+]) (?P<zone>\d\d (?: :? \d\d ){0,2}) )? Z?""",
    re.ASCII | re.VERBOSE,
)
_NO_PART_OF_A_CLOCK = re.compile(r" (?!\d)|(?<!\d) |UTC|GMT")
_NO_PART_OF_A_DAY = re.compile(
    r"""^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,?[ ] | (?<=\d)(?:ST|ND|RD|TH)\b
    | (?<=[A-Z]{3})(?:UARY|RUARY|CH|IL|E|Y|UST|T|TEMBER|OBER|EMBER)\b""",
    re.ASCII | re.VERBOSE,
)
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_FIELDS = {
    "Y": r"(?P<year>\d{4})",
    "y": r"(?P<year>\d{1,4})",
    "m": r"(?P<month>\d\d?+)",
    "b": f"(?P<month>{'|'.join(_MONTHS)})",
    "d": r"(?P<day>\d\d?)",
}
_DAY_FORMATS = {
    order: [
        re.compile(each.translate(str.maketrans(_FIELDS)), re.ASCII)
        for each in ("Y m d", " ".join(order), "d b y", "b d y", "Y b d", "Ymd", "b Y")
    ]
    for order in ("dmy", "mdy")
}
"""As with strptime, and a space stands for any punctuation."""
_FIRST_SHORT_YEAR = 1969


def holds_dates(column: Column) -> bool:
    """Tell whether most cells are dates. A stray word is then reported, and makes no categories."""
    if column.cells.dtype.kind in "biufmM":
        return column.cells.dtype.kind == "M"
    words, codes = column.words
    codes = codes[codes != words.index(None)] if None in words else codes
    sample = [words[code] or "" for code in codes[:: len(codes) // _SAMPLE_ROWS + 1]]
    likely = [word for word in sample if _MAYBE_DATE.match(word)]
    if 2 * len(likely) <= len(sample):
        return False
    parsed = np.isfinite(_parse(likely, "dmy")) | np.isfinite(_parse(likely, "mdy"))
    return bool(2 * parsed.sum() > len(sample))


def order_in(column: Column, learnt: DateOrder | None = None) -> DateOrder | None:
    """Tell whether the day or the month comes first, or None if the spelling leaves no doubt.

    The cells decide if they can, then the dialect, and then what was `learnt` from another file.
    """
    if column.cells.dtype.kind in "biufmM":
        return None
    words, codes = column.words
    witnesses = _witnesses(words)
    if "dmy" in witnesses and "mdy" in witnesses:
        first, second = sorted((witnesses["dmy"], witnesses["mdy"]))
        raise column.error(
            codes == second,
            f"{words[second]!r} and the earlier {words[first]!r} put day and month in different "
            "orders. Write all the dates one way.",
        )
    if "dmy" in witnesses or "mdy" in witnesses:
        return "dmy" if "dmy" in witnesses else "mdy"
    if not witnesses:
        return None
    order = column.dialect.date_order or learnt
    if order is None and "either" in witnesses:
        remedy = "Convert the column to a type for dates."
        if column.dialect.is_of_file:
            remedy = "Give --date-order dmy or --date-order mdy."
        raise column.error(
            codes == witnesses["either"],
            f"{words[witnesses['either']]!r} may have the day or the month first, and no other "
            f"date tells which. {remedy}",
        )
    return order


def seconds(column: Column, order: DateOrder | None = None) -> NDArray[np.float64]:
    """Convert a column of dates to seconds, with NaN where one is missing.

    A time without a zone counts as UTC. `order` is what training learnt.
    """
    if column.cells.dtype.kind == "M":
        since = (np.ma.getdata(column.cells) - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        return np.where(np.ma.getmaskarray(column.cells), np.nan, since)
    if order not in column.parsed_dates:
        column.parsed_dates[order] = _seconds_of_words(column, order)
    return column.parsed_dates[order][column.words[1]]


def _seconds_of_words(column: Column, order: DateOrder | None) -> NDArray[np.float64]:
    words, codes = column.words
    parsed = _parse([word or "" for word in words], order_in(column, order) or "dmy")
    remedy = "give it to --missing" if column.dialect.is_of_file else "replace it with None"
    for code in np.flatnonzero(~np.isfinite(parsed)):
        if word := words[code]:
            raise column.error(
                codes == code,
                f"{word[:60]!r} is not a date. Write it as in 2024-01-31 or 2024-01-31 23:59:00, "
                f"or, if it marks a missing value, {remedy}.",
            )
    return parsed


def _witnesses(words: Sequence[str | None]) -> dict[str, int]:
    """Find the first word that reads only as dmy, only as mdy, as either, and alike both ways."""
    witnesses: dict[str, int] = {}
    for code, word in enumerate(words):
        if word and (match := _DAY_AND_MONTH.match(word)):
            first, second = int(match[1]), int(match[3])
            if max(first, second) <= 12:
                witnesses.setdefault("same" if first == second else "either", code)
            elif min(first, second) <= 12 and max(first, second) <= 31:
                witnesses.setdefault("dmy" if first > 12 else "mdy", code)
    return witnesses


def _parse(words: Sequence[str], order: DateOrder) -> NDArray[np.float64]:
    """Give each word's seconds, or NaN if it is no date."""
    day_of, clock_of = cache(partial(_day_seconds, order)), cache(_clock_seconds)
    parts = (_BEFORE_CLOCK.split(" ".join(word.upper().split()), maxsplit=1) for word in words)
    moments = (day_of(day) + (clock_of(*clock) if clock else 0) for day, *clock in parts)
    return np.fromiter(moments, np.float64, len(words))


def _day_seconds(order: DateOrder, text: str) -> float:
    tidied = re.sub("[-/., ]+", " ", _NO_PART_OF_A_DAY.sub("", text)).strip()
    if not (found := next(filter(None, (it.fullmatch(tidied) for it in _DAY_FORMATS[order])), 0)):
        return np.nan
    year, month, day = int(found["year"]), found["month"], found.groupdict().get("day", "1")
    if len(found["year"]) <= 2:
        year = _FIRST_SHORT_YEAR + (year - _FIRST_SHORT_YEAR) % 100
    month = month if month.isdigit() else str(_MONTHS.index(month) + 1)
    try:
        return float(np.datetime64(f"{year:04}-{month:0>2}-{day:0>2}", "s").astype(np.int64))
    except ValueError:
        return np.nan


def _clock_seconds(text: str) -> float:
    """Give the seconds from midnight in UTC, to the microsecond."""
    if not (found := _CLOCK.fullmatch(_NO_PART_OF_A_CLOCK.sub("", text))):
        return np.nan
    hour, minute, second, compact, fraction, half, sign, zone = found.groups("")
    digits = compact or f"{hour:0>2}{minute}{second}"
    hours, whole = int(digits[:2]), _seconds_in(digits)
    if not (1 <= hours <= 12 and not compact if half else hours < 24):
        return np.nan
    if half:
        whole += 3600 * (hours % 12 - hours + 12 * (half == "PM"))
    if zone:
        whole -= int(f"{sign}1") * _seconds_in(zone.replace(":", ""))
    return (whole * 10**6 + int(fraction.ljust(6, "0"))) / 10**6


def _seconds_in(digits: str) -> int:
    """Convert hh, hhmm or hhmmss."""
    return 3600 * int(digits[:2]) + 60 * int(digits[2:4] or 0) + int(digits[4:] or 0)
