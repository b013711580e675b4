"""Dates in any usual spelling, as seconds since 1970 in UTC."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from brisknet.config.requests import DateOrder
from brisknet.data.table import Column, distinct

_SAMPLE_ROWS = 200
_DAY_AND_MONTH = re.compile(r"(?:[A-Za-z]+,? )?(\d\d?)([-/.]) ?(\d\d?)\2 ?\d\d", re.ASCII)
_BEFORE_CLOCK = re.compile(r"(?:,? (?:at )?|T)(?=\d\d?:\d\d)")
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d:\d\d)?)?")
_EPOCH, _EPOCH_WITH_ZONE = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
_MAYBE_DATE = re.compile(
    r"""([a-z]+,?\ )? (
        \d{4}([-/.])\d\d?\3\d | \d{8}T\d{4}
      | \d\d?([-/])\d\d?\4\d\d | \d\d?\.\ ?\d\d?\.\ ?\d{4} | \d\d\.\d\d\.\d\d  # not 1.2.10
      | [-\w./ ]{0,6} (jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec) .*\d\d
    )""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)

# %y comes before %Y, which would take 24 for a year of the first century.
_NUMBERED_DAYS = {"dmy": ["%d %m %y", "%d %m %Y"], "mdy": ["%m %d %y", "%m %d %Y"]}
_OTHER_DAYS = ["%d %b %y", "%d %b %Y", "%b %d %y", "%b %d %Y", "%b %Y"]
_YEAR_FIRST_DAYS = ["%Y %m %d", "%Y %b %d", "%Y%m%d"]
_TIMES = [
    f"{clock}{zone}"
    for clock in ("%H:%M:%S", "%H:%M", "%I:%M:%S%p", "%I:%M%p", "%H%M%S")
    for zone in ("", "%z")
]
# The day and the time are parsed apart, so that their formats add up and do not multiply.
_PARSE = r"""
WITH split AS (
    SELECT regexp_extract(
        upper(unnest(string_split($words, chr(10)))),
        '^(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?(.*?)'
        '(?:(?:[ ,T]+| AT )(\d\d?:\d\d(?::\d\d)?|\d{{6}})([.,]\d+)?(.*?) ?(?:Z|UTC|GMT)?)?$',
        ['day', 'clock', 'fraction', 'rest']) AS part
), tidied AS (
    SELECT part, (part.day)
        .regexp_replace('(\d)(?:ST|ND|RD|TH)\b', '\1')
        .regexp_replace('([A-Z]{{3}})(?:UARY|RUARY|CH|IL|E|Y|UST|T|TEMBER|OBER|EMBER)\b', '\1')
        .regexp_replace('[-/., ]+', ' ', 'g') AS day
    FROM split
)
SELECT epoch(CASE WHEN regexp_matches(day, '^\d{{4}}') THEN try_strptime(day, {year_first})
                  WHEN regexp_matches(day, ' .* |\d{{4}}') THEN try_strptime(day, {days}) END)
    + CASE WHEN part.clock = '' THEN 0 ELSE
        epoch(try_strptime(part.clock || regexp_replace(part.rest, ' |UTC|GMT', '', 'g'), {times}))
        - epoch(DATE '1900-01-01') + ('0' || replace(part.fraction, ',', '.'))::DOUBLE
    END AS seconds
FROM tidied
"""


def holds_dates(column: Column) -> bool:
    """Judged by most cells, so that a stray word is reported and does not make categories."""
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
    """Whether the day or the month comes first, or None if the spelling leaves no such question.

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
    """NaN where missing. A time without a zone counts as UTC. `order` is what training learnt."""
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
    """The first word that reads only as dmy, only as mdy, as either, and the same both ways."""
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
    return _iso_or_else(_parse_in_parts, words, order)


def _iso_or_else(
    parse: Callable[[Sequence[str], DateOrder], NDArray[np.float64]],
    words: Sequence[str],
    order: DateOrder,
) -> NDArray[np.float64]:
    """ISO 8601, by far the commonest spelling, goes a way that is several times as fast."""
    parsed = np.fromiter(map(_iso_seconds, words), np.float64, len(words))
    if others := [code for code in np.flatnonzero(np.isnan(parsed)).tolist() if words[code]]:
        parsed[others] = parse([words[code] for code in others], order)
    return parsed


def _parse_in_parts(words: Sequence[str], order: DateOrder) -> NDArray[np.float64]:
    """Days and times of day recur where timestamps do not, so each is parsed only once."""
    parts: list[str] = []
    for word in words:
        parts += (*_BEFORE_CLOCK.split(word, maxsplit=1), "00:00")[:2]
    (days, day_codes), (clocks, clock_codes) = distinct(parts[::2]), distinct(parts[1::2])
    times = [f"1970-01-01 {clock}" for clock in clocks]
    parsed = _iso_or_else(_parse_any_spelling, days + times, order)
    return parsed[day_codes] + parsed[len(days) + clock_codes]


def _iso_seconds(word: str) -> float:
    if not _ISO.fullmatch(word):
        return np.nan
    try:
        moment = datetime.fromisoformat(word)
    except ValueError:
        return np.nan
    return (moment - (_EPOCH_WITH_ZONE if moment.tzinfo else _EPOCH)).total_seconds()


def _parse_any_spelling(words: Sequence[str], order: DateOrder) -> NDArray[np.float64]:
    import duckdb

    days = [*_NUMBERED_DAYS[order], *_OTHER_DAYS]
    query = _PARSE.format(days=days, year_first=_YEAR_FIRST_DAYS, times=_TIMES)
    # One long text crosses into DuckDB much sooner than a list does.
    lines = "\n".join(" ".join(word.split()) for word in words)
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        parsed = database.execute(query, {"words": lines}).fetchnumpy()["seconds"]
    return np.asarray(np.ma.filled(parsed, np.nan), np.float64)
