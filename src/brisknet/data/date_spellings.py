"""One date in any usual spelling, as seconds since 1970 in UTC.

One pattern cuts each word into its day, its minute of the day and its seconds. Days and minutes
recur where timestamps do not, so each is parsed once. Numbers such as 20240131 are spelt out first.
"""

import re
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from numpy.typing import NDArray

from brisknet.config.requests import DateOrder

_LONGEST_DATE = 200
"""In characters. The time that `_PARTS` takes can grow with the square of a text's length."""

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
_REST_OF_MONTH = "UARY|RUARY|CH|IL|E|Y|UST|T|TEMBER|OBER|EMBER"
_NO_PART_OF_A_DAY = re.compile(
    rf"""^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,?[ ] | (?<=\d)(?:ST|ND|RD|TH)\b
    | (?<=[A-Z]{{3}})(?:{_REST_OF_MONTH})\b""",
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
_PERIODS = [
    re.compile(each.replace("<Y>", r"(?P<year>(?:1[89]|2[01])\d\d)"), re.ASCII)
    for each in (
        r"<Y>(?:[-/]|[- ]?M)(?P<month>\d\d?)",
        r"(?P<month>\d\d?)[-/]<Y>",
        r"<Y>[-/ ]?Q(?P<quarter>[1-4])",
        r"Q(?P<quarter>[1-4])[-/ ]?<Y>",
        r"<Y>[- ]?W(?P<week>\d\d?)",
        rf"<Y>[-/ ]?{_FIELDS['b']}(?:{_REST_OF_MONTH})?",
    )
]
SHORT_MONTH = re.compile(
    rf"{_FIELDS['b']}(?:{_REST_OF_MONTH})?\.?(?: ?'|[-/ ])?(?P<year>\d\d)", re.ASCII
)
"""Jan-24, which is a month only in a column of such: among days it may be one without its year."""
_YEAR_FIRST = re.compile(
    r"""((?:1[89]|2[01])\d\d|9999) (0[1-9]|1[0-2])
    (?: (0[1-9]|[12]\d|3[01]) (?: ([01]\d|2[0-3]) (?: ([0-5]\d) ([0-5]\d)? )? )? )?""",
    re.VERBOSE,
)
_YEAR_LAST = re.compile(r"([0-3]?\d)([0-3]\d)((?:19|20)\d\d)")
_FROM_EAST_ASIAN = str.maketrans("年月日년월일", "-- -- ")
_YEAR_AFTER_CLOCK = re.compile(r"(.*?) +(\d\d?:\d\d.*) (\d{4})")
_CLOCK_AFTER_COLON = re.compile(r"(?<=[/A-Za-z]\d{4}):|(?<=[A-Za-z]\d\d):")
_CLOCK_WITH_POINTS = re.compile(r"(?<= )(\d\d?)\.(\d\d)\.(\d\d)\b")
_BETWEEN_FIELDS = re.compile(r"[-/., ]+|(?<=\d)(?=[A-Z]{3})|(?<=[A-Z]{3})(?=\d)")
_PLACE = re.compile(r"(.*?)[ \[]([A-Z][a-z]+(?:/[-A-Za-z_]+){1,2})\]?")
_ZONES = {
    name: offset
    for offset, names in {
        "-10": "HST",
        "-09": "AKST",
        "-08": "PST AKDT",
        "-07": "MST PDT",
        "-06": "CST MDT",
        "-05": "EST CDT",
        "-04": "EDT",
        "-03": "BRT",
        "+00": "WET",
        "+01": "CET MEZ BST WEST",
        "+02": "CEST MESZ EET SAST",
        "+03": "EEST MSK",
        "+0530": "IST",
        "+08": "HKT SGT AWST",
        "+09": "JST KST",
        "+10": "AEST",
        "+11": "AEDT",
        "+12": "NZST",
        "+13": "NZDT",
    }.items()
    for name in names.split()
}
_ZONE = re.compile(f"(?:{'|'.join(_ZONES)})$")
USUAL_SERIALS, SERIALS = (18_000, 55_000), (2_200, 110_000)
"""A spreadsheet's counts of days, from 1949 to 2050 and from 1906 to 2201. Less may be a year."""
DAY, _SERIAL_OF_1970 = 86_400, 25_569
FIRST_SHORT_YEAR = 1969


def full_year_of(short: int, first_year: int = FIRST_SHORT_YEAR) -> int:
    return first_year + (short - first_year) % 100


def spelling_of_digits(words: Collection[str]) -> Callable[[str], str | None]:
    """Choose whether the year comes first or last in such numbers as 20122012."""
    return max(year_first, _year_last, key=lambda spell: sum(map(bool, map(spell, words))))


def year_first(word: str) -> str | None:
    found = _YEAR_FIRST.fullmatch(word)
    if not found or (len(word) == 10 and word < "1950"):  # which is Unix time
        return None
    year, month, day, hour, minute, second = found.groups("00")
    return f"{year}-{month}-{max(day, '01')} {hour}:{minute}:{second}"


def _year_last(word: str) -> str | None:
    found = _YEAR_LAST.fullmatch(word)
    return "/".join(found.groups()) if found else None


def count_of_time(number: float) -> str | None:
    """Spell a spreadsheet's count of days, or Unix time in seconds or milliseconds."""
    if SERIALS[0] < number < SERIALS[1]:
        number = round((number - _SERIAL_OF_1970) * DAY)
    elif 1e11 < number < 5e12:
        number /= 1000
    elif not 1e8 < number < 5e9:
        return None
    return str(np.datetime64(round(number * 1000), "ms"))


def parse(
    words: Sequence[str], order: DateOrder, full_year: Callable[[int], int] = full_year_of
) -> NDArray[np.float64]:
    """Give each word's seconds, to the microsecond, or NaN if it is no date."""
    day_of, clock_of = cache(partial(_day_seconds, order, full_year)), cache(_clock_seconds)

    def moment(word: str) -> float:
        if len(word) > _LONGEST_DATE or not (found := _PARTS.fullmatch(word.upper())):
            return np.nan
        day, clock, second, compact_clock, compact_second, fraction, rest = found.groups("")
        whole = clock_of(clock or compact_clock, rest) + int(second or compact_second or 0)
        if not fraction:
            return day_of(day) + whole
        return day_of(day) + (whole * 1e6 + int(fraction.ljust(6, "0"))) / 1e6

    parsed = np.fromiter(map(moment, words), np.float64, len(words))
    for place in np.flatnonzero(np.isnan(parsed)).tolist():
        if len(word := words[place]) <= _LONGEST_DATE:
            parsed[place] = _unusual_moment(word, moment)
    return parsed


def _unusual_moment(word: str, moment: Callable[[str], float]) -> float:
    """Read a time with a place for its zone, or as `date`, web servers, SAS and Oracle write it."""
    if found := _PLACE.fullmatch(word):
        if np.isnan(local := moment(found[1])) or re.search(r":\d\d[.\d]* ?[-+Z]", found[1]):
            return local
        try:
            clock = datetime(1970, 1, 1, tzinfo=ZoneInfo(found[2])) + timedelta(seconds=local)
            return clock.timestamp()
        except (ZoneInfoNotFoundError, OSError, OverflowError, ValueError):
            return np.nan
    if found := _YEAR_AFTER_CLOCK.fullmatch(word):
        return moment(found.expand(r"\1 \3 \2"))
    word = _CLOCK_WITH_POINTS.sub(r"\1:\2:\3", _CLOCK_AFTER_COLON.sub(" ", word), 1)
    return moment(word.translate(_FROM_EAST_ASIAN).strip())


def period_seconds(text: str) -> float:
    """Give the start of a month, a quarter or an ISO week."""
    if not (found := next(filter(None, (each.fullmatch(text) for each in _PERIODS)), None)):
        return np.nan
    year, parts = int(found["year"]), found.groupdict()
    if "week" in parts:
        week, first = int(parts["week"]), datetime.fromisocalendar(year, 1, 1).replace(tzinfo=UTC)
        return first.timestamp() + 7 * DAY * (week - 1) if 0 < week <= 53 else np.nan
    return _midnight(year, parts.get("month") or str(3 * int(parts["quarter"]) - 2), "1")


def _day_seconds(order: DateOrder, full_year: Callable[[int], int], text: str) -> float:
    tidied = _BETWEEN_FIELDS.sub(" ", _NO_PART_OF_A_DAY.sub("", " ".join(text.split()))).strip()
    matches = (each.fullmatch(tidied) for each in _DAY_FORMATS[order])
    if not (found := next(filter(None, matches), None)):
        return period_seconds(text)
    year, month, day = int(found["year"]), found["month"], found.groupdict().get("day", "1")
    return _midnight(full_year(year) if len(found["year"]) <= 2 else year, month, day)


def _midnight(year: int, month: str, day: str) -> float:
    month = month if month.isdigit() else str(_MONTHS.index(month) + 1)
    try:
        return float(np.datetime64(f"{year:04}-{month:0>2}-{day:0>2}", "s").astype(np.int64))
    except ValueError:
        return np.nan


def _clock_seconds(clock: str, rest: str) -> float:
    """Convert hours and minutes, with the AM or PM and the zone in `rest`, to seconds in UTC."""
    rest = re.sub(r"\s|UTC|GMT|\(.*\)$|(?<=[AP])\.|(?<=M)\.", "", rest)
    if name := _ZONE.search(rest):
        rest = rest[: name.start()]
        rest += "" if rest[-1:].isdigit() else _ZONES[name[0]]  # an offset says more than a name
    if not (found := _AFTER_CLOCK.fullmatch(rest)):
        return np.nan
    half, sign, *zone = found.groups("")
    hour, minute = divmod(int(clock.replace(":", "") or 0), 100)
    if hour not in (range(1, 13) if half else range(24)):
        return np.nan
    if half:
        hour = hour % 12 + 12 * (half == "PM")
    offset = sum(int(each or 0) * unit for each, unit in zip(zone, (3600, 60, 1)))
    return 3600 * hour + 60 * minute - int(f"{sign}1") * offset
