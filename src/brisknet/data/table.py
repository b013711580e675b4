"""Tables of named columns from any source, and each column's cells as numbers or as words."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from itertools import count
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from brisknet.data.cells import (
    PLAIN,
    TRUTHS,
    Dialect,
    advice_on,
    looks_numeric,
    number_in,
    word_for,
)
from brisknet.errors import BrisknetError

MOST_COLUMNS = 10_000
SINGLE_COLUMN_HINT = (
    "It reads as a single column. If its separator is not a comma, semicolon, tab or bar, "
    "name it with --sep, as in --sep space."
)

_MOST_CODES = 30
_NESTED = (list, tuple, set, dict, np.ndarray)


@dataclass(frozen=True)
class Column:
    """One column of a table, which knows enough of its source to name a cell in a message."""

    source: str
    name: str
    cells: NDArray[Any]
    """The values, of any type. A missing one is masked, None, NaN, NaT or a usual mark."""
    declared_categorical: bool = False
    """Whether the source calls it categorical, whatever the cells look like."""
    dialect: Dialect = PLAIN
    places: range | NDArray[np.int64] | None = None
    """Which of the source's rows these are, if not all."""

    def part(self, rows: slice | NDArray[np.intp]) -> "Column":
        return replace(self, cells=self.cells[rows], places=self.places_in_source(rows))

    def places_in_source(self, rows: slice | NDArray[np.intp] = slice(None)) -> Any:
        """Give the numbers that some of these rows have in the source, counting from 0."""
        places = range(len(self.cells)) if self.places is None else self.places
        if isinstance(rows, slice):
            return places[rows]
        return places.start + rows if isinstance(places, range) else places[rows]

    def numbers(self, allow_infinite: bool = False) -> NDArray[np.float64]:
        """Give the cells as numbers, with NaN where missing, or refuse the first that is none.

        True is 1, and a duration or a time of day is its seconds.
        """
        if self.cells.dtype.kind in "biuf":
            numbers = np.ma.filled(self.cells.astype(np.float64, copy=False), np.nan)
        elif self.cells.dtype.kind == "m":
            numbers = np.ma.filled(self.cells / np.timedelta64(1, "s"), np.nan)
        else:
            words, codes = self.words
            numbers = np.array([self._number(*each) for each in enumerate(words)], float)[codes]
        if not allow_infinite and np.isinf(numbers).any():
            raise self.error(np.isinf(numbers), "the value is infinite")
        return np.asarray(numbers)

    @cached_property
    def words(self) -> tuple[list[str | None], NDArray[np.intp]]:
        """The distinct cells as text, None for missing, and each row's place among them.

        They are in the order in which they first occur.
        """
        cells, codes = self._distinct_cells()
        words, places = distinct([word_for(cell, self.dialect) for cell in cells])
        return words, places[codes]

    @cached_property
    def parsed_dates(self) -> dict[str | None, NDArray[np.float64]]:
        """What `dates` has made of the words, since learning and encoding both ask."""
        return {}

    def holds_numbers(self) -> bool:
        """Tell whether most cells are numbers. A stray word is then reported, as no category."""
        if self.cells.dtype.kind in "biufmM":
            return self.cells.dtype.kind != "M"
        words, codes = self.words
        present = np.array([word is not None for word in words])
        numeric = np.array([word is not None and looks_numeric(word) for word in words])
        # A few recurring numbers among words are more likely codes than measurements.
        are_codes = numeric.sum() <= _MOST_CODES and 2 * numeric.sum() <= numeric[codes].sum()
        share = 0.9 if are_codes or numeric.sum() <= 2 else 0.5
        return bool(numeric[codes].sum() >= share * present[codes].sum())

    def holds_booleans(self) -> bool:
        if self.cells.dtype.kind in "biufmM":
            return self.cells.dtype.kind == "b"
        words = self.words[0]
        return any(words) and all(word is None or word in TRUTHS for word in words)

    def gaps(self) -> NDArray[np.bool_]:
        """Mark the rows whose value is missing."""
        if self.cells.dtype.kind in "biuf":
            return np.isnan(self.numbers(allow_infinite=True))
        words, codes = self.words
        return np.array([word is None for word in words])[codes]

    def error(self, where: NDArray[np.bool_], problem: str) -> BrisknetError:
        """Make an error that names the first of the rows that `where` marks."""
        row = int(self.places_in_source()[int(where.argmax())]) + 1
        return BrisknetError(f"{self.source}, column {self.name!r}, data row {row}: {problem}")

    def _number(self, code: int, word: str | None) -> float:
        if word is None:
            return np.nan
        if word in TRUTHS:
            return TRUTHS[word]
        if (number := number_in(word, self.dialect)) is None:
            problem = f"{word[:60]!r} is not a number. {advice_on(word, self.dialect)}"
            raise self.error(self.words[1] == code, problem)
        return number

    def _distinct_cells(self) -> tuple[list[Any], NDArray[np.intp]]:
        if self.cells.dtype.kind in "biufmM":  # sorting makes no Python object for each row
            values, codes = np.unique(np.ma.getdata(self.cells), return_inverse=True)
            codes[np.ma.getmaskarray(self.cells)] = len(values)
            used, codes = distinct(codes.tolist())
            return [values[code] if code < len(values) else None for code in used], codes
        cells = self.cells.tolist()
        for kind in set(map(type, cells)):
            if issubclass(kind, (*_NESTED, complex, np.complexfloating)):
                raise self.error(
                    np.array([type(cell) is kind for cell in cells]),
                    f"a cell must be text, a real number or a date, not {kind.__name__!r}. "
                    "Spread its parts over columns of their own, or leave the column out.",
                )
        return distinct(cells)


class Table:
    """Named columns of equal length, as a reader or a data frame gave them.

    `targets` names the columns that the file marks as such. `remarks` tell the user what was odd.
    """

    def __init__(
        self,
        source: str,
        cells: Mapping[str, NDArray[Any]],
        targets: tuple[str, ...] = (),
        *,
        categorical: Collection[str] = (),
        dialect: Dialect = PLAIN,
        remarks: Iterable[str] = (),
    ) -> None:
        self.source, self.targets, self.remarks = source, targets, list(remarks)
        self.columns = {
            name: Column(source, name, _without_marks(each, dialect), name in categorical, dialect)
            for name, each in cells.items()
        }

    def __len__(self) -> int:
        return next((len(column.cells) for column in self.columns.values()), 0)

    def __getitem__(self, name: str) -> Column:
        """Find a column. Letter case and spaces only matter where they tell two columns apart."""
        if name in self.columns:
            return self.columns[name]
        alike = [each for each in self.columns if folded(each) == folded(name)]
        if len(alike) == 1:
            return self.columns[alike[0]]
        raise BrisknetError(self.lack_of(name))

    def has(self, name: str) -> bool:
        return name in self.columns or folded(name) in map(folded, self.columns)

    def name_of(self, column: str | int) -> str:
        if isinstance(column, str):
            return self[column].name
        if not -len(names := list(self.columns)) <= column < len(names):
            raise BrisknetError(
                f"{self.source} has {len(names)} columns, so none is number {column}"
            )
        return names[column]

    def names_in(self, typed: Iterable[str]) -> list[str]:
        """Split what a user typed into names. Each is one name, or several with commas between."""
        return [each for name in typed for each in ([name] if self.has(name) else name.split(","))]

    def part(self, rows: slice) -> "Table":
        part = copy(self)
        part.columns = {name: each.part(rows) for name, each in self.columns.items()}
        return part

    def lack_of(self, name: str) -> str:
        """Say that there is no such column, with a hint."""
        return f"{self.source} has no column {name!r}. {self._hint(name)}"

    def listing(self) -> str:
        """List the columns' names for a message."""
        names = [repr(name[:40]) for name in self.columns]
        return ", ".join(names if len(names) <= 20 else [*names[:10], "...", *names[-10:]])

    def _hint(self, name: str) -> str:
        if close := get_close_matches(name, self.columns, n=1, cutoff=0.8):
            return f"Did you mean {close[0]!r}?"
        if [each.dialect.is_of_file for each in self.columns.values()] == [True]:
            return SINGLE_COLUMN_HINT
        return f"Its columns are {self.listing()}."


def check_names(source: str, names: Collection[str]) -> None:
    """Refuse a table with too many columns, or with two of one name."""
    check_width(source, len(names))
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise BrisknetError(f"{source} names {repeated[0]!r} twice. Give each column its own name.")


def check_width(source: str, width: int) -> None:
    if width > MOST_COLUMNS:
        raise BrisknetError(
            f"{source} has {width:,} columns, more than the {MOST_COLUMNS:,} allowed. "
            "Wider data must be sparse: a SciPy matrix, or a LIBSVM file."
        )


def distinct(cells: Collection[Any]) -> tuple[list[Any], NDArray[np.intp]]:
    """List the different cells in order of occurrence, and each cell's place among them."""
    places: dict[Any, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
    return list(places), codes


def folded(name: str) -> str:
    """Reduce a column's name to the form in which names are compared."""
    return normalize("NFC", " ".join(name.split()).casefold())


def _without_marks(cells: NDArray[Any], dialect: Dialect) -> NDArray[Any]:
    """Mask the numbers that the user gave as marks for a missing value, such as -999."""
    if not dialect.missing or cells.dtype.kind not in "iuf":
        return cells
    marks = [number_in(mark, dialect) for mark in dialect.missing]
    marked = np.any([cells == mark for mark in marks if mark is not None], axis=0)
    return np.ma.masked_where(marked, cells) if marked.any() else cells
