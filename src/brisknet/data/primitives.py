"""The few ways in which one column of a table becomes inputs. Exporters translate each of them.

Each fills `width` inputs, which start as zeros. Those for numbers take float64 values, with NaN
for missing and a date as seconds since 1970; the others take the column itself.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data.table import Column

Numbers: TypeAlias = NDArray[np.float64]
Inputs: TypeAlias = NDArray[np.float32]

SQUASHED_RANGE = 3.0
FAR = 1e6
"""Beyond it squashing has nothing left to do, and squares are still far from overflowing."""
_WORD = re.compile(r"\w+")


@dataclass(frozen=True)
class Standardised:
    """(value - mean) / scale, clipped to within `limit` of zero if there is one; 0 if missing."""

    name: str
    mean: float
    scale: float
    limit: float | None = None
    width: ClassVar[int] = 1

    def fill(self, numbers: Numbers, output: Inputs) -> None:
        output[:, 0] = _standardised(numbers, self.mean, self.scale, self.limit or np.inf)


@dataclass(frozen=True)
class Squashed:
    """z / sqrt(1 + (z/3)²) for z = (value - centre) / scale, which tames outliers; 0 if missing."""

    name: str
    centre: float
    scale: float
    width: ClassVar[int] = 1

    def fill(self, numbers: Numbers, output: Inputs) -> None:
        values = _standardised(numbers, self.centre, self.scale, FAR)
        output[:, 0] = values / np.sqrt(1 + np.square(values / SQUASHED_RANGE))


@dataclass(frozen=True)
class Missing:
    """1 where the value is missing."""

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
class OneHot:
    """One input for each category. A missing or unseen value sets none of them."""

    name: str
    categories: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.categories)

    def fill(self, column: Column, output: Inputs) -> None:
        places = places_among(self.categories, column)
        (rows,) = np.nonzero(places >= 0)
        output[rows, places[rows]] = 1


@dataclass(frozen=True)
class Coded:
    """The category's number, from 1, for an embedding to look up; 0 if missing or unseen."""

    name: str
    categories: tuple[str, ...]
    width: ClassVar[int] = 1

    def fill(self, column: Column, output: Inputs) -> None:
        output[:, 0] = places_among(self.categories, column) + 1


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


OfNumbers: TypeAlias = Standardised | Squashed | Missing | Cycle
Primitive: TypeAlias = OfNumbers | OneHot | Coded | Words


def places_among(categories: Iterable[str], column: Column) -> NDArray[np.intp]:
    """Of each row's cell, or -1."""
    words, codes = column.words
    known: dict[str | None, int] = {category: place for place, category in enumerate(categories)}
    return np.array([known.get(word, -1) for word in words], np.intp)[codes]


def unseen_in(column: Column, categories: Iterable[str]) -> NDArray[np.bool_]:
    return (places_among(categories, column) < 0) & ~column.gaps()


def words_in(text: str | None) -> set[str]:
    return set(_WORD.findall((text or "").casefold()))


def _standardised(numbers: Numbers, centre: float, scale: float, limit: float) -> Numbers:
    values = ((numbers - centre) / scale).clip(-limit, limit)
    values[np.isnan(values)] = 0
    return values
