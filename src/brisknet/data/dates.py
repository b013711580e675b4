"""Dates in any usual spelling, as seconds since 1970 in UTC.

One pattern cuts each cell into its day, its minute of the day and its seconds. Days and minutes
recur where timestamps do not, so each is parsed once. A column may mix spellings: only the order
of day and month is decided for the whole column, by `order_in`.
"""

import re
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from brisknet.config.requests import DateOrder
from brisknet.data.table import Column

_SAMPLE_ROWS = 200
_LONGEST_DATE = 200
"""In characters. The time that `_PARTS` takes can grow with the square of a text's length."""
_DAY_AND_MONTH = re.compile(r"(?:[A-Za-z]+,? )?(\d\d?)([-/.]) ?(\d\d?)\2 ?\d\d", re.ASCII)
_MAYBE_DATE = re.compile(
    r"""([a-z]+,?\ )? (
        \d{4}([-/.])\d\d?\3\d | \d{8}T\d{4}
      | \d\d?([-/])\d\d?\4\d\d | \d\d?\.\ ?\d\d?\.\ ?\d{4} | \d\d\.\d\d\.\d\d  # not 1.2.10
      | [-\w./ ]{0,6} (jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec) .*\d\d
    )""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)

_PARTS = re.compile(
    r"""( (?: [^\s,T]*+ . )*? [^\s,T]*+ )  # the day
    (?: (?<!S) [\s,T]++ (?: AT \s++ )?  # but not the T of 1ST
        (?: (\d\d?:[0-5]\d) (?: :([0-5]\d) )? | (\d\d[0-5]\d) ([0-5]\d) (?!\d) )  # or 070509
        (?: [.,] (\d{1,6}) \d* )?
        (.*)  # AM or PM, and the zone
    )?""",
    re.DOTALL | re.VERBOSE,
)
_AFTER_CLOCK = re.compile(r"([AP]M)?(?:([-+])(\d\d):?(\d\d)?(?::(\d\d))?(?<!:))?Z?", re.ASCII)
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
    """Give each word's seconds, to the microsecond, or NaN if it is no date."""
    day_of, clock_of = cache(partial(_day_seconds, order)), cache(_clock_seconds)

    def moment(word: str) -> float:
        if len(word) > _LONGEST_DATE or not (found := _PARTS.fullmatch(word.upper())):
            return np.nan
        day, clock, second, compact_clock, compact_second, fraction, rest = found.groups("")
        whole = clock_of(clock or compact_clock, rest) + int(second or compact_second or 0)
        if not fraction:
            return day_of(day) + whole
        return day_of(day) + (whole * 1e6 + int(fraction.ljust(6, "0"))) / 1e6

    return np.fromiter(map(moment, words), np.float64, len(words))


def _day_seconds(order: DateOrder, text: str) -> float:
    tidied = re.sub("[-/., ]+", " ", _NO_PART_OF_A_DAY.sub("", " ".join(text.split()))).strip()
    matches = (each.fullmatch(tidied) for each in _DAY_FORMATS[order])
    if not (found := next(filter(None, matches), None)):
        return np.nan
    year, month, day = int(found["year"]), found["month"], found.groupdict().get("day", "1")
    if len(found["year"]) <= 2:
        year = _FIRST_SHORT_YEAR + (year - _FIRST_SHORT_YEAR) % 100
    month = month if month.isdigit() else str(_MONTHS.index(month) + 1)
    try:
        return float(np.datetime64(f"{year:04}-{month:0>2}-{day:0>2}", "s").astype(np.int64))
    except ValueError:
        return np.nan


def _clock_seconds(clock: str, rest: str) -> float:
    """Convert hours and minutes, with the AM or PM and the zone in `rest`, to seconds in UTC."""
    if not (found := _AFTER_CLOCK.fullmatch(re.sub(r"\s|UTC|GMT", "", rest))):
        return np.nan
    half, sign, *zone = found.groups("")
    hour, minute = divmod(int(clock.replace(":", "") or 0), 100)
    if hour not in (range(1, 13) if half else range(24)):
        return np.nan
    if half:
        hour = hour % 12 + 12 * (half == "PM")
    offset = sum(int(each or 0) * unit for each, unit in zip(zone, (3600, 60, 1)))
    return 3600 * hour + 60 * minute - int(f"{sign}1") * offset
