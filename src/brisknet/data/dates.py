"""Columns of dates: recognising one, and settling what its cells leave open.

A column may mix spellings. Only the order of day and month, and the century of two-digit years,
are decided for the whole column.
"""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from brisknet.config.requests import DateOrder
from brisknet.data.cells import is_placeholder
from brisknet.data.codes import words_of
from brisknet.data.date_spellings import (
    DAY,
    FIRST_SHORT_YEAR,
    SERIALS,
    SHORT_MONTH,
    USUAL_SERIALS,
    count_of_time,
    full_year_of,
    parse,
    period_seconds,
    spelling_of_digits,
    year_first,
)
from brisknet.data.table import Column
from brisknet.errors import BrisknetError

_Result = TypeVar("_Result")

_SAMPLE_ROWS = 200
_DAY_AND_MONTH = re.compile(r"(?:[A-Za-z]+,? )?(\d\d?)([-/.]) ?(\d\d?)\2 ?\d\d", re.ASCII)
_MAYBE_DATE = re.compile(
    r"""([a-z]+,?\ )? (
        \d{4}([-/.])\d\d?\3\d | \d{8}T\d{4}
      | \d\d?([-/])\d\d?\4\d\d | \d\d?\.\ ?\d\d?\.\ ?\d{4} | \d\d\.\d\d\.\d\d  # not 1.2.10
      | \d{8}\ \d\d?:\d\d | \d{4}[年년]
      | [-\w./ ]{0,6} (jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec) .*\d\d
    )""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
_SEASON = re.compile(r"\d\d(\d\d)[-/](\d\d)")
_NUMBER = re.compile(r"\d{1,14}(\.\d+)?", re.ASCII)
_SIX_DIGITS = re.compile(r"(?!00)\d\d(0[1-9]|1[0-2])\d\d|(0[1-9]|1[0-2])([0-2]\d|3[01])\d\d")
_OF_DATES = frozenset(words_of("date dates datum fecha dob dt datetime birthday birthdate"))
_OF_PERIODS = frozenset(
    words_of("day month period time timestamp week ym yearmonth yyyymm yyyymmdd")
)
_OF_BIRTH = re.compile(r"birth|\b(born|dob|bday)\b|geburt|naissance|nacimiento")
_FEWEST_UNNAMED = 12
"""So many different numbers are not all valid dates by chance."""


def holds_dates(column: Column) -> bool:
    """Tell whether most cells are dates. A stray word is then reported, and makes no categories."""
    if column.cells.dtype.kind in "bmM":
        return column.cells.dtype.kind == "M"
    if column.cells.dtype.kind in "iuf":
        return _are_dates(column.name, np.ma.compressed(_sample(column.cells)).astype(float))
    words, codes = column.words
    gaps = [code for code, word in enumerate(words) if word is None or is_placeholder(word)]
    codes = codes[~np.isin(codes, gaps)] if gaps else codes
    sample = [words[code] or "" for code in _sample(codes)]
    if all(word.isascii() and word.isdigit() and len(word) < 15 for word in sample):
        return _are_dates(column.name, np.array(sample, float))
    likely = [word for word in sample if _MAYBE_DATE.match(word)]
    parsed = np.isfinite(parse(likely, "dmy")) | np.isfinite(parse(likely, "mdy"))
    return bool(2 * parsed.sum() > len(sample)) or _are_periods(sample)


def refuse_six_digits(column: Column) -> None:
    """Refuse numbers such as 240131 under a date's name, which do not say where the year is."""
    if not _is_called_a_date(column.name):
        return
    numbers = _sample(column.numbers(allow_infinite=True))
    words = {f"{each:06g}" for each in numbers[~np.isnan(numbers)]}
    are_long = len(words) >= _FEWEST_UNNAMED and max(words) > "1"
    if are_long and all(map(_SIX_DIGITS.fullmatch, words)):
        option = "--numeric" if column.dialect.is_of_file else "numeric="
        raise BrisknetError(
            f"{column.source}, column {column.name!r}: {max(words)} may have the year first or "
            f"last. Write it with four digits. If these are no dates, name the column in {option}."
        )


def are_numbers(column: Column) -> bool:
    """Tell whether a column of dates is written in numbers, such as 20240131."""
    return column.cells.dtype.kind != "M" and column.holds_numbers()


def first_year(column: Column, low: float, high: float) -> int | None:
    """Choose the hundred years that two digits stand for, around a range of dates in seconds."""
    least, most = (1970 + int(each // (365.2425 * DAY)) for each in (low, high))
    if most > _this_year() + 100:  # such as 9999, for never
        return None
    first = max((least + most) // 2 - 49, most - 99)
    return min(first, max(most, _this_year()) - 99) if _is_of_birth(column) else first


def order_in(column: Column, learnt: DateOrder | None = None) -> DateOrder | None:
    """Tell whether the day or the month comes first, or None if the spelling leaves no doubt.

    The cells decide if they can, then the dialect, and then what was `learnt` from another file.
    """
    if column.cells.dtype.kind in "bmM":
        return None
    words, codes = _spelt_out(column), column.words[1]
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
    elsewhere = _witnesses(_spelt_out(column.whole)) if column.find_whole else {}
    if ("dmy" in elsewhere) != ("mdy" in elsewhere):
        return "dmy" if "dmy" in elsewhere else "mdy"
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


def seconds(
    column: Column, order: DateOrder | None = None, first_year: int | None = None
) -> NDArray[np.float64]:
    """Convert a column of dates to seconds, with NaN where one is missing.

    A time without a zone counts as UTC. `order` is what training learnt, and `first_year` is the
    earliest that two digits stand for. Without it, the column's years are kept together.
    """
    if column.cells.dtype.kind == "M":
        since = (np.ma.getdata(column.cells) - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        return np.where(np.ma.getmaskarray(column.cells), np.nan, since)
    order = _remembered(column, ("order", order), lambda: order_in(column, order) or "dmy")
    _, short_years = _parsed(column, order, FIRST_SHORT_YEAR)
    if first_year is None and short_years:
        seen = short_years | _parsed(column.whole, order, FIRST_SHORT_YEAR)[1]
        first_year = _likely_first_year(column, seen)
    if not first_year or all(
        full_year_of(it, first_year) == full_year_of(it) for it in short_years
    ):
        first_year = FIRST_SHORT_YEAR
    parsed, _ = _parsed(column, order, first_year)
    _refuse_strays(column, parsed)
    return parsed[column.words[1]]


def _remembered(column: Column, key: object, make: Callable[[], _Result]) -> _Result:
    if key not in column.parsed_dates:
        column.parsed_dates[key] = make()
    return cast(_Result, column.parsed_dates[key])


def _parsed(
    column: Column, order: DateOrder, first_year: int
) -> tuple[NDArray[np.float64], set[int]]:
    """Give the seconds of each of a column's words, and the years that have only two digits."""

    def make() -> tuple[NDArray[np.float64], set[int]]:
        short_years = set[int]()

        def full_year(year: int) -> int:
            short_years.add(year)
            return full_year_of(year, first_year)

        return parse(_spelt_out(column), order, full_year), short_years

    return _remembered(column, (order, first_year), make)


def _likely_first_year(column: Column, short_years: set[int]) -> int:
    """Cut the circle of a hundred years at its widest gap, and lay the rest around the present."""
    now, years = _this_year(), sorted(short_years)
    gap, first = max(((b - a - 1) % 100, b) for a, b in pairwise([years[-1], *years]))
    if _is_of_birth(column) or gap < 5:
        return now - 99
    half = (99 - gap) // 2
    return full_year_of(first + half, now - 80) - half


def _this_year() -> int:
    return datetime.now(UTC).year


def _is_of_birth(column: Column) -> bool:
    return bool(_OF_BIRTH.search(" ".join(words_of(column.name))))


def _sample(cells: NDArray[Any]) -> NDArray[Any]:
    return cells[:: len(cells) // _SAMPLE_ROWS + 1]


def _are_dates(name: str, numbers: NDArray[np.float64]) -> bool:
    """Tell whether numbers are dates without punctuation, or a spreadsheet's counts of days."""
    numbers = numbers[~np.isnan(numbers) & (numbers != 0)]
    if not len(numbers) or not USUAL_SERIALS[0] < numbers.max() < 1e14:
        return False
    named, is_a_date = set(words_of(name)), _is_called_a_date(name)
    if USUAL_SERIALS[0] < np.median(numbers) < USUAL_SERIALS[1]:
        return is_a_date and bool(numbers.min() > SERIALS[0] and numbers.max() < SERIALS[1])
    if (numbers != numbers.round()).any() or numbers.min() < 1e5:
        return False
    is_named = is_a_date or bool(named & _OF_PERIODS) or bool(_OF_BIRTH.search(name.lower()))
    words = {str(int(each)) for each in numbers}
    if not is_named and (len(words) < _FEWEST_UNNAMED or not all(map(year_first, words))):
        return False
    spell = spelling_of_digits(words) if is_a_date else year_first
    spelt = [spell(each) or "" for each in words]
    valid = np.isfinite(parse(spelt, "dmy")) | np.isfinite(parse(spelt, "mdy"))
    return bool(valid.mean() > 0.9 if is_a_date else valid.all())


def _is_called_a_date(name: str) -> bool:
    """Recognise order_date, but not sales_to_date or price_at_date."""
    named = set(words_of(name))
    return bool(named & _OF_DATES) and named.isdisjoint(("to", "at", "per", "since", "days"))


def _are_periods(sample: list[str]) -> bool:
    """Tell whether words are months, quarters or weeks, and not seasons or days of some year."""
    words = {word.upper() for word in sample}
    if all(short := [SHORT_MONTH.fullmatch(word) for word in words]):
        months, years = ({it[part] for it in short if it} for part in ("month", "year"))
        are_days = max(years) <= "31" and len(years) > 3 and (len(months) < 4 or max(years) > "29")
        return not are_days
    seasons = [_SEASON.fullmatch(word) for word in words]
    if all(each and int(each[2]) == int(each[1]) + 1 for each in seasons):
        return False
    return sum(not np.isnan(period_seconds(word)) for word in words) > 0.9 * len(words)


def _spelt_out(column: Column) -> list[str]:
    """Give a column's words, with those that are numbers or bare months written as full dates."""

    def spell_out() -> list[str]:
        words = ["" if is_placeholder(word) else word or "" for word in column.words[0]]
        if all(SHORT_MONTH.fullmatch(word.upper()) for word in words if word):
            return [word and f"1 {word[:3]} {word[-2:]}" for word in words]
        numbers = {word for word in words if _NUMBER.fullmatch(word)}
        spell = spelling_of_digits(numbers)
        spelt = {word: spell(word) or count_of_time(float(word)) or word for word in numbers}
        return [spelt.get(word, word) for word in words] if numbers else words

    return _remembered(column, "spelt", spell_out)


def _refuse_strays(column: Column, parsed: NDArray[np.float64]) -> None:
    """Refuse the first word that is no date. A zero stands for none, as databases write it."""
    words, codes = column.words
    remedy = "give it to --missing" if column.dialect.is_of_file else "replace it with None"
    for code in np.flatnonzero(~np.isfinite(parsed)):
        word = words[code]
        if word and not is_placeholder(word) and (word.strip("0-/:. ") or "0" not in word):
            raise column.error(
                codes == code,
                f"{word[:60]!r} is not a date. Write it as in 2024-01-31 or 2024-01-31 23:59:00, "
                f"or, if it marks a missing value, {remedy}.",
            )


def _witnesses(words: Sequence[str]) -> dict[str, int]:
    """Find the first word that reads only as dmy, only as mdy, as either, and alike both ways."""
    witnesses: dict[str, int] = {}
    for code, word in enumerate(words):
        if match := _DAY_AND_MONTH.match(word):
            first, second = int(match[1]), int(match[3])
            if max(first, second) <= 12:
                witnesses.setdefault("same" if first == second else "either", code)
            elif min(first, second) <= 12 and max(first, second) <= 31:
                witnesses.setdefault("dmy" if first > 12 else "mdy", code)
    return witnesses
