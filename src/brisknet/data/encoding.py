"""How raw inputs become a network's inputs: a few primitives, learnt at fit and saved with it."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data.arrays import mean_and_scale
from brisknet.data.table import Column, Table
from brisknet.errors import BrisknetError

MOST_CATEGORIES = 1000
_LEAVE_OUT = "leave the column out (--drop, on the command line)"


@dataclass(frozen=True)
class Standardised:
    """(value - mean) / scale, and 0 where the value is missing."""

    name: str
    mean: float
    scale: float

    @property
    def width(self) -> int:
        return 1

    def fill(self, column: Column, output: NDArray[np.float32]) -> None:
        with np.errstate(over="ignore"):
            values = (column.numbers() - self.mean) / self.scale
        too_large = np.abs(values) > np.finfo(np.float32).max
        if too_large.any():
            raise column.error(too_large, "the value is far too large")
        output[:, 0] = np.nan_to_num(values)


@dataclass(frozen=True)
class Categorical:
    """One input for each category. A missing or unseen value sets none of them."""

    name: str
    categories: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.categories)

    def fill(self, column: Column, output: NDArray[np.float32]) -> None:
        words, codes = column.words
        known = {category: place for place, category in enumerate(self.categories)}
        places = np.array([known.get(word or "", -1) for word in words], np.intp)[codes]
        (rows,) = np.nonzero(places >= 0)
        output[rows, places[rows]] = 1

    def unseen(self, column: Column) -> NDArray[np.bool_]:
        (words, codes), known = column.words, {None, *self.categories}
        return np.array([word not in known for word in words])[codes]


@dataclass(frozen=True)
class Unchanged:
    """A numeric matrix, used as it is."""

    width: int
    names: tuple[str, ...] | None = None

    def encode(self, table: Table) -> NDArray[np.float32]:
        columns = _columns(table, self.names, self.width)
        for column in columns:
            missing = np.isnan(column.numbers())
            if missing.any():
                raise column.error(missing, "the value is missing, which this model cannot take")
        return ByColumn(tuple(Standardised(each.name, 0, 1) for each in columns)).encode(table)


@dataclass(frozen=True)
class ByColumn:
    """Columns of a table, found by name and encoded one by one."""

    columns: tuple[Standardised | Categorical, ...]
    named: bool = True
    """Otherwise they came from an array, and are found by their places."""

    @classmethod
    def learn(cls, columns: list[Column], named: bool = True) -> "ByColumn":
        return cls(tuple(_learn(column) for column in columns), named)

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    @property
    def names(self) -> tuple[str, ...] | None:
        return tuple(column.name for column in self.columns) if self.named else None

    def find(self, table: Table) -> list[Column]:
        return _columns(table, self.names, len(self.columns))

    def encode(self, table: Table) -> NDArray[np.float32]:
        features, first = np.zeros((len(table), self.width), np.float32), 0
        for column, cells in zip(self.columns, self.find(table)):
            column.fill(cells, features[:, first : first + column.width])
            first += column.width
        return features


Encoding: TypeAlias = Unchanged | ByColumn


def _columns(table: Table, names: tuple[str, ...] | None, count: int) -> list[Column]:
    if names:
        return [table[name] for name in names]
    inputs = [column for name, column in table.columns.items() if name not in table.answers]
    if len(inputs) != count:
        raise BrisknetError(
            f"the model was trained on {count} unnamed columns, "
            f"and {table.source} has {len(inputs)} to predict from"
        )
    return inputs


def _learn(column: Column) -> Standardised | Categorical:
    if column.holds_dates():  # as categories, they would say nothing about any later day
        raise BrisknetError(
            f"{column.source}, column {column.name!r}: dates and durations cannot be inputs. "
            f"Turn them into numbers, such as a count of days, or {_LEAVE_OUT}."
        )
    if column.holds_numbers():
        return Standardised(column.name, *mean_and_scale(column.numbers()))
    categories = sorted({word for word in column.words[0] if word is not None})
    if len(categories) > MOST_CATEGORIES:
        raise BrisknetError(
            f"{column.source}, column {column.name!r}: {len(categories):,} different texts are "
            f"more than the {MOST_CATEGORIES:,} categories allowed. Please {_LEAVE_OUT}."
        )
    return Categorical(column.name, tuple(categories))
