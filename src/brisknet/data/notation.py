"""Numbers as people write them: with decimal commas, thousands marks, units and brackets.

`numeral_in` reads one word under each of the two decimal marks. Most words have one value, or can
be read only one way. `1,234` has two, so `Numerals` settles it from the rest of its column.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Point: TypeAlias = Literal[".", ","]
PERCENT, SECONDS = "%", "seconds"

_TO_ASCII = str.maketrans(
    dict(enumerate("()*+,-./0123456789:", 0xFF08))
    | dict(zip("\u2212\u2013\u2019\u00a0\u202f\u2009\uff05\uffe5\uff04", "--'   %¥$"))
)
_SIGNS = "$€£¥₹₩₽₺₪฿₫₱₦₴"
_CURRENCY = (
    rf"(?:US|R|C|CA|A|AU|NZ|HK|S)\$|[{_SIGNS}]|Rs\.?|Rp|kr\.?|zł|Kč|USD|EUR|GBP|CHF|JPY|CNY|INR"
    "|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|SGD|HKD|KRW|RUB|TRY|AED"
)
_IS_CURRENCY = re.compile(_CURRENCY)
_SAME_CURRENCY = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
_WRITTEN_WITH_POINTS = frozenset("$£¥₹₩")
_PLAIN = re.compile(r"-?[0-9]+(\.([0-9]{1,2}|[0-9]{4,}))?|-?0\.[0-9]+")
_NUMERAL = re.compile(
    rf"""([-+(]?) \ ? (?: ({_CURRENCY}) \ ? ([-+(]?) \ ? )?
    ( [.,]?[0-9] (?: [.,'\ ]?[0-9] )*+ \.? ) ([eE][-+]?[0-9]+)? ([-)]?)
    (?: \ ? ( {_CURRENCY} | % | (?:°|[^\W\d_]) (?:[^\W\d_]|[/²³]){{0,11}}+ (?:(?<=m)[23])? \.? ) )?
    (?: \ ? ({_CURRENCY}) )? \ ? ([-)]?)""",
    re.VERBOSE,
)
_DIGITS = (
    re.compile(r"(\d*|[1-9]\d{0,2}((,\d\d)*(,\d{3})+|('\d{3})+|( \d{3})+))(\.\d*)?"),
    re.compile(r"(\d*|[1-9]\d{0,2}((\.\d{3})+|('\d{3})+|( \d{3})+))(,\d+)?"),
)
"""With a decimal point and with a decimal comma. Marks stand in threes, or as for lakhs."""
_TO_PLAIN = str.maketrans("", "", ",' "), str.maketrans(",", ".", ".' ")
_ACCOUNTANTS_ZERO = re.compile(rf"(?:{_CURRENCY}) *-|- *(?:{_CURRENCY})")
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_CLOCK = re.compile(
    r"(?:(-?\d+) days?,? \+?|(-))?(\d{1,4}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([ap]m)?",
    re.ASCII | re.IGNORECASE,
)
_ISO_DURATION = re.compile(
    r"(-?)P(?=\d+D|T\d)(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?", re.ASCII
)
_MAGNITUDES = {"k": 1e3, "K": 1e3, "m": 1e6, "M": 1e6, "B": 1e9, "bn": 1e9}
_SINGULARS = frozenset(
    ("year", "yr", "month", "week", "hour", "hr", "minute", "min", "sec", "mile", "lb", "kg", "km")
)
_ENTRIES = dict.fromkeys(("CR", "Cr", "cr"), 1.0) | dict.fromkeys(("DR", "Dr", "dr"), -1.0)
"""A statement's credits and debits."""
_LONGEST = 400
_THREE_DIGITS = 100
_FEWEST_BESIDE_MARKS = 10
_DAY = 86_400


class Numeral(NamedTuple):
    """A word's value if the decimal mark is a point, and if it is a comma. One may be NaN."""

    by_point: float
    by_comma: float
    unit: str = ""


_NO_NUMERAL = Numeral(math.nan, math.nan)


def numeral_in(word: str) -> Numeral | None:
    """Read a word as a number in any notation. A duration or a time of day is its seconds."""
    if len(word) > _LONGEST:
        return None
    if _PLAIN.fullmatch(word):
        return Numeral(number := float(word), math.nan if "." in word else number)
    word = word if word.isascii() else word.translate(_TO_ASCII)
    if found := _NUMERAL.fullmatch(
        " ".join(word.split()) if "  " in word and word[0] in _SIGNS else word
    ):
        return _numeral(*found.groups(""))
    if _ACCOUNTANTS_ZERO.fullmatch(word):
        return numeral_in(" ".join(word.replace("-", "0").split()))
    if _INFINITY.fullmatch(word):
        return Numeral(float(word), float(word))
    seconds = _seconds_in(word)
    return None if seconds is None else Numeral(seconds, seconds, SECONDS)


def is_word(unit: str) -> bool:
    """Tell whether a unit is such as kg, and not a currency or a sign that only numbers have."""
    return unit not in ("", SECONDS) and not _is_a_sign(unit)


def _is_a_sign(unit: str) -> bool:
    return unit == PERCENT or bool(_IS_CURRENCY.fullmatch(unit))


def points_shown(cells: Iterable[str]) -> set[Point]:
    """Find the decimal marks that some cell needs, since it cannot be read with the other."""
    shown = set[Point]()
    for cell in cells:
        if "," in cell or cell.count(".") > ("." in shown):
            numeral = numeral_in(cell.strip())
            if numeral and math.isnan(numeral.by_point + numeral.by_comma):
                shown.add("." if math.isnan(numeral.by_comma) else ",")
    return shown


class Numerals:
    """The distinct cells of a column, each read as a number, in the unit that most of them have."""

    def __init__(self, cells: Sequence[str | float | None], counts: NDArray[np.intp]) -> None:
        self._cells = cells
        read = _with_factors([_numeral_of(each) for each in cells])
        units = Counter[str]()
        for each, count in zip(read, counts.tolist()):
            if each is not _NO_NUMERAL and (each.unit or each.by_point):  # a zero needs no unit
                units[each.unit] += count
        plain = units.pop("", 0)
        usual = (it for it, count in units.most_common() if count >= plain or _is_a_sign(it))
        self._sign = next(usual, "")
        self.unit = "" if self._sign == PERCENT and units[PERCENT] < plain else self._sign
        self.has_unit = np.array([bool(each.unit) for each in read], bool)
        fits = np.array([each.unit in ("", self._sign) for each in read], bool)
        self._values = np.array([each[:2] for each in read], float).reshape(-1, 2).T
        self._values[:, ~fits] = np.nan
        self.are_numbers = ~np.isnan(self._values).all(axis=0)
        self.are_ambiguous = np.abs(self._values[0]) != np.abs(self._values[1])
        self.are_ambiguous &= ~np.isnan(self._values).any(axis=0)
        self.may_be_minutes = self.unit == SECONDS and self._settle_minutes()

    def _settle_minutes(self) -> bool:
        """Read 59:30 as minutes beside 1:02:03, and tell whether no such cell settles it."""
        short = np.array([str(each).count(":") == 1 for each in self._cells]) & self.are_numbers
        seconds, others = self._values[0, short], self._values[0, self.are_numbers & ~short]
        if len(seconds) and len(others) and others.max() < _DAY <= seconds.max() < 60 * 3600:
            self._values[:, short] /= 60
        return not len(others)

    @cached_property
    def shown(self) -> set[Point]:
        """The decimal marks that some cell needs."""
        needs = (self.are_numbers & np.isnan(self._values[::-1])).any(axis=1)
        marks: tuple[Point, ...] = (".", ",")
        return {mark for mark, is_needed in zip(marks, needs) if is_needed}

    def values(self, point: Point, strictly: bool = False) -> NDArray[np.float64]:
        """Give the values under a decimal mark. One that needs the other has it, unless strict."""
        own, other = self._values[int(point == ",")], self._values[int(point == ".")]
        values: NDArray[np.float64] = np.where(np.isnan(own) & (not strictly), other, own)
        bare, signed = self.are_numbers & ~self.has_unit, self.are_numbers & self.has_unit
        if self._sign == PERCENT and bare.any():  # the fewer take the scale of the rest
            few, rest, factor = (bare, signed, 0.01) if self.unit else (signed, bare, 100)
            if fits_better(
                values[few] * factor, values[few], values[rest].min(), values[rest].max(), 2
            ):
                values[few] *= factor
        return values

    def groups_with_points(self, point: Point) -> bool:
        """Tell whether some cell has points between its thousands, under this decimal mark."""
        return point == "," and any(isinstance(each, str) and "." in each for each in self._cells)

    def likely_point(self, doubts_points: bool) -> Point | None:
        """Judge the decimal mark by the look of a column whose cells allow both, or give None.

        1,230 beside 850 is over a thousand, since a program that pads fractions would have written
        850,000. A point is taken as decimal without such a sign, unless the file `doubts_points`.
        """
        if self.unit in _WRITTEN_WITH_POINTS:
            return "."
        by_point, by_comma = np.abs(self._values)
        ambiguous = self.are_ambiguous
        has_commas, has_points = (by_point > by_comma).any(), (by_comma > by_point).any()
        if has_commas == has_points:
            return None
        whole = by_point[self.are_numbers & ~ambiguous]
        if has_points and len(whole) <= 2 and ambiguous.sum() >= _FEWEST_BESIDE_MARKS:
            whole = whole[:0]  # such as 0, -999 or a limit of 100, which say nothing of the rest
        digits = np.maximum(by_point, by_comma)[ambiguous] * (100 if self.unit == PERCENT else 1)
        is_padded = len(whole) > 0 and (digits.round() % 10 == 0).any()
        has_hundreds = (whole >= _THREE_DIGITS).any()
        if has_commas:
            return "." if is_padded or has_hundreds else None
        if not (is_padded or doubts_points) or (whole >= 1000).any():
            return "."
        return "," if has_hundreds else None


def fits_better(
    other: NDArray[np.float64], usual: NDArray[np.float64], low: float, high: float, times: float
) -> bool:
    """Tell whether `other` values lie so many `times` nearer to a range than the `usual` ones.

    Only their sizes count, since the two differ by a power of ten.
    """
    least, most = (0.0 if low <= 0 <= high else min(abs(low), abs(high))), max(abs(low), abs(high))

    def distance(values: NDArray[np.float64]) -> float:
        sizes = np.abs(values[np.isfinite(values) & (values != 0)])
        return float(np.abs(np.log(sizes / sizes.clip(least, most))).mean()) if len(sizes) else 0.0

    return most > 0 and distance(usual) - distance(other) > math.log(times)


def _numeral_of(cell: str | float | None) -> Numeral:
    if isinstance(cell, float):
        return Numeral(cell, cell)
    return (cell and numeral_in(cell)) or _NO_NUMERAL


def _numeral(
    sign: str, before: str, inner: str, digits: str, power: str, closing: str, *after: str
) -> Numeral | None:
    suffix, currency, last = after
    if _IS_CURRENCY.fullmatch(suffix) and not currency:
        suffix, currency = "", suffix
    signs, scale = (sign + inner, closing + last), 1.0
    if signs not in (("", ""), ("+", ""), ("-", ""), ("", "-"), ("(", ")")):
        return None
    if (before and currency) or ((before or currency) and suffix and suffix not in _MAGNITUDES):
        return None
    if unit := _SAME_CURRENCY.get(before or currency, before or currency):
        scale = _MAGNITUDES.get(suffix, 1.0)
    elif suffix in ("day", "days"):
        unit, scale = SECONDS, float(_DAY)
    elif suffix.endswith("s") and suffix[:-1] in _SINGULARS:
        unit = suffix[:-1]
    elif (unit := suffix) == PERCENT and not power:
        power = "e-2"  # which rounds once, so that 8.2% is the 0.082 of a workbook
    elif unit == PERCENT:
        scale = 0.01
    scale = scale if signs in (("", ""), ("+", "")) else -scale
    if digits.isdigit():
        value = scale * float(digits + power)
        return Numeral(value, value, unit)
    by_point, by_comma = (
        scale * float(digits.translate(table) + power) if pattern.fullmatch(digits) else math.nan
        for pattern, table in zip(_DIGITS, _TO_PLAIN)
    )
    if power and unit != PERCENT:  # a mantissa has no thousands
        by_point, by_comma = (math.nan, by_comma) if "," in digits else (by_point, math.nan)
    return (
        None if math.isnan(by_point) and math.isnan(by_comma) else Numeral(by_point, by_comma, unit)
    )


def _with_factors(numerals: list[Numeral]) -> list[Numeral]:
    """Multiply out a column such as 950, 1.2K and 3M, or give 5 CR and 7 DR their signs.

    A column of nothing but K is in kelvins.
    """
    units = {each.unit for each in numerals if each is not _NO_NUMERAL}
    factors = _MAGNITUDES if len(units) > 1 and units & {"k", "K"} else _ENTRIES
    if not any(units) or not units <= {"", *factors}:
        return numerals
    scales = (factors.get(each.unit) for each in numerals)
    return [
        Numeral(each.by_point * scale, each.by_comma * scale) if scale else each
        for each, scale in zip(numerals, scales)
    ]


def _seconds_in(word: str) -> float | None:
    if found := _CLOCK.fullmatch(word):
        days, sign, hours, minutes, seconds, half = found.groups("")
        hours = str(int(hours) % 12 + 12 * (half.lower() == "pm")) if half else hours
    elif found := _ISO_DURATION.fullmatch(word):
        sign, days, hours, minutes, seconds = found.groups("")
    else:
        return None
    parts = zip((days, hours, minutes, seconds), (_DAY, 3600, 60, 1))
    return (-1 if sign else 1) * sum(float(part or 0) * unit for part, unit in parts)
