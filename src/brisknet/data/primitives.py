"""The few ways in which one column of a table becomes inputs, and how their scales are chosen.

Each primitive fills `width` inputs, which start as zeros. Those for numbers take float64 values,
with NaN for missing and a date as seconds since 1970. The others take the column itself. Exporters
translate each primitive.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data.arrays import mean_and_scale
from brisknet.data.table import Column

Numbers: TypeAlias = NDArray[np.float64]
Inputs: TypeAlias = NDArray[np.float32]
SQUASHED_RANGE = 3.0
FAR = 1e6
"""Beyond it squashing has nothing left to do, and squares are still far from overflowing."""
DECIMAL = re.compile(r"-?[0-9]+\.[0-9]*")
_LEADING_ZEROS = re.compile(r"^0+(?=[0-9])")
_WORD = re.compile(r"\w+")
_SAMPLE = 100_000
_OUTLYING = 30
"""So many interquartile ranges of the distinct values from their median."""
_LIMIT = 6.0
_SPANS_BACK, _SPANS_ON = 2, 10
"""How far a trend is carried, in training's ranges. Further out lie a year 0, or 9999 for never."""
_DAY = 86_400.0
_PERIODS = (_DAY, 7 * _DAY, 365.2425 * _DAY)


@dataclass(frozen=True)
class Standardised:
    """A number as (value - mean) / scale, clipped to any `limit`, and 0 if missing."""

    name: str
    mean: float
    scale: float
    limit: float | None = None
    width: ClassVar[int] = 1

    def fill(self, numbers: Numbers, output: Inputs) -> None:
        output[:, 0] = _standardised(numbers, self.mean, self.scale, self.limit or np.inf)


@dataclass(frozen=True)
class Squashed:
    """A number as z / sqrt(1 + (z/3)²) for z = (value - centre) / scale, and 0 if missing.

    The curve tames outliers. z is first clipped to `limit`.
    """

    name: str
    centre: float
    scale: float
    limit: float = FAR
    width: ClassVar[int] = 1

    def fill(self, numbers: Numbers, output: Inputs) -> None:
        values = _standardised(numbers, self.centre, self.scale, self.limit)
        output[:, 0] = values / np.sqrt(1 + np.square(values / SQUASHED_RANGE))


@dataclass(frozen=True)
class Missing:
    """An indicator that is 1 where the value is missing."""

    name: str
    width: ClassVar[int] = 1

    def fill(self, numbers: Numbers, output: Inputs) -> None:
        output[:, 0] = np.isnan(numbers)


@dataclass(frozen=True)
class Cycle:
    """The sine and cosine of how far through a period the value is; zeros if missing."""

    name: str
    period: float
    width: ClassVar[int] = 2

    def fill(self, numbers: Numbers, output: Inputs) -> None:
        angles = np.fmod(numbers, self.period) * (2 * np.pi / self.period)
        output[:, 0], output[:, 1] = np.nan_to_num(np.sin(angles)), np.nan_to_num(np.cos(angles))


@dataclass(frozen=True)
class Trend:
    """Where a date or a running number lies within training's range, before it, and after it.

    The three inputs are in units of half that range: from -1 to 1, up to 0, and from 0 on. All are
    0 if the value is missing. A regression adds them, times their `slopes`, to its outputs.
    """

    name: str
    low: float
    high: float
    slopes: tuple[float, ...] = ()
    """Those of the first input for each output, and so on. Training fits them."""
    width: ClassVar[int] = 3

    @property
    def stretches(self) -> list[tuple[float, float, float, float]]:
        """Each input's origin and scale, and the least and the most that it can be."""
        half = self.high / 2 - self.low / 2
        return [
            (self.low + half, half, -1, 1),
            (self.low, half, -2 * _SPANS_BACK, 0),
            (self.high, half, 0, 2 * _SPANS_ON),
        ]

    def leaves_behind(self, numbers: Numbers) -> NDArray[np.bool_]:
        """Mark the numbers that lie further out than a slope is carried."""
        _, back, on = map(np.any, np.reshape(self.slopes or (0, 0, 0), (self.width, -1)))
        span = self.high - self.low
        are_before = back & (numbers < self.low - _SPANS_BACK * span)
        return np.asarray(are_before | (on & (numbers > self.high + _SPANS_ON * span)))

    def fill(self, numbers: Numbers, output: Inputs) -> None:
        for place, (origin, scale, least, most) in enumerate(self.stretches):
            output[:, place] = _standardised(numbers, origin, scale, FAR).clip(least, most)


@dataclass(frozen=True)
class Categories:
    """The categories that a column had in training, and which of them a later cell is.

    A cell is the category that it spells exactly, or else the only one that has its `category_key`.
    """

    name: str
    categories: tuple[str, ...]
    rare: float = 0.0
    """The share of training's values that occurred once or were left out. About so many of later
    ones will be new."""

    @cached_property
    def by_key(self) -> dict[str, int]:
        """The place of each category that shares its key with no other."""
        places: dict[str, int] = {}
        for place, key in enumerate(map(category_key, self.categories)):
            places[key] = -1 if key in places else place
        return {key: place for key, place in places.items() if place >= 0}

    @cached_property
    def _by_spelling(self) -> dict[str, int]:
        return {category: place for place, category in enumerate(self.categories)}

    def place_of(self, word: str | None) -> int:
        """Give a word's place among the categories, or -1 if it is missing or unseen."""
        if word is None:
            return -1
        place = self._by_spelling.get(word)
        return self.by_key.get(category_key(word), -1) if place is None else place

    def places(self, column: Column) -> NDArray[np.intp]:
        words, codes = column.words
        return np.array([self.place_of(word) for word in words], np.intp)[codes]


@dataclass(frozen=True)
class OneHot(Categories):
    """One input for each category. A missing or unseen value sets none of them."""

    @property
    def width(self) -> int:
        return len(self.categories)

    def fill(self, column: Column, output: Inputs) -> None:
        places = self.places(column)
        (rows,) = np.nonzero(places >= 0)
        output[rows, places[rows]] = 1


@dataclass(frozen=True)
class Coded(Categories):
    """The category's number, from 1, for an embedding to look up; 0 if missing or unseen."""

    width: ClassVar[int] = 1

    def fill(self, column: Column, output: Inputs) -> None:
        output[:, 0] = self.places(column) + 1


@dataclass(frozen=True)
class Words:
    """One input for each of some words, set where the text has it in any letter case."""

    name: str
    words: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.words)

    def fill(self, column: Column, output: Inputs) -> None:
        texts, codes = column.words
        known = {word: place for place, word in enumerate(self.words)}
        found = np.zeros((len(texts), self.width), bool)
        for row, text in zip(found, texts):
            row[[known[word] for word in words_in(text) if word in known]] = True
        output[:] = found[codes]


OfNumbers: TypeAlias = Standardised | Squashed | Missing | Cycle | Trend
Primitive: TypeAlias = OfNumbers | OneHot | Coded | Words


def category_key(word: str) -> str:
    """Reduce a category to a form without letter case, spaces, or zeros that only pad a number.

    So "New York" is "newyork", "02134" is "2134", and "1.50" is "1.5". Exports do the same.
    """
    key = _LEADING_ZEROS.sub("", caseless("".join(word.split())))
    return key.rstrip("0").removesuffix(".") if DECIMAL.fullmatch(key) else key


def caseless(text: str) -> str:
    """Put text in lower case, letter by letter, and so that its capitals would give the same."""
    return text.lower().replace("ß", "ss").replace("ς", "\u03c3")


def words_in(text: str | None) -> set[str]:
    return set(_WORD.findall((text or "").casefold()))


def fit_standardised(name: str, present: Numbers) -> Standardised:
    """Choose a column's mean and scale, undeceived by outliers.

    Only a column with wild values is clipped. Any other stays linear, as FANN's files need.
    """
    usual = np.isfinite(present) & ~outlying(present)
    return Standardised(name, *mean_and_scale(present[usual]), None if usual.all() else _LIMIT)


def outlying(numbers: Numbers) -> NDArray[np.bool_]:
    """Mark the numbers that lie very far from the middle of the distinct values."""
    distinct = np.unique(subsample(numbers[np.isfinite(numbers)]))
    if len(distinct) <= 4:
        return np.zeros(len(numbers), bool)
    low, middle, high = np.quantile(distinct, [0.25, 0.5, 0.75], method="nearest")
    far: NDArray[np.bool_] = np.abs(numbers / 2 - middle / 2) / _OUTLYING > high / 2 - low / 2
    return far


def fit_squashed(name: str, present: Numbers) -> Squashed | Standardised:
    """Choose a column's centre and scale from its quartiles.

    Two values need no curve through them, so they are set 2 apart and are not embedded.
    """
    finite = present[np.isfinite(present)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    if low < high and ((present == low) | (present == high)).all():
        return Standardised(name, mean_and_scale(present)[0], high / 2 - low / 2, limit=2.0)
    if low == high:
        return Squashed(name, low, abs(low) or 1.0)
    lower, median, upper = np.quantile(subsample(finite), [0.25, 0.5, 0.75])
    if lower < upper:
        return Squashed(name, float(median), float(upper - lower))
    strays = np.abs(subsample(finite[finite != median]) - median)
    return Squashed(name, float(median), float(np.quantile(strays, 0.75)))


def fit_trend(name: str, present: Numbers) -> tuple[Squashed, Trend] | None:
    """Choose the inputs of a column that runs on, unless its values crowd at one end of its range.

    The squashed one stops at the ends of the range, where the trend takes over.
    """
    low, high = float(present.min()), float(present.max())
    lower, median, upper = np.quantile(subsample(present), [0.25, 0.5, 0.75]).tolist()
    half, scale = high / 2 - low / 2, upper - lower
    if not (scale > 0 and abs(low + half - median) <= 1.5 * scale):
        return None
    return Squashed(name, low + half, scale, half / scale), Trend(name, low, high)


def fit_cycles(name: str, seconds: Numbers) -> list[Cycle]:
    """Choose those of the day, week and year that the dates go round, and vary within."""
    return [
        Cycle(name, period)
        for period in _PERIODS
        if np.ptp(seconds) >= 0.95 * period and np.ptp(seconds % period) > 0
    ]


def subsample(values: NDArray[Any], most: int = _SAMPLE) -> NDArray[Any]:
    """Draw enough values for quantiles, at random: even steps could meet a repeating pattern."""
    if len(values) <= most:
        return values
    return values[np.random.default_rng(0).integers(len(values), size=most)]


def _standardised(numbers: Numbers, centre: float, scale: float, limit: float) -> Numbers:
    values = ((numbers - centre) / scale).clip(-limit, limit)
    values[np.isnan(values)] = 0
    return values
