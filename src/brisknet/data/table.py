"""Tables of named columns from any source, and each column's cells as numbers or as words."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from difflib import get_close_matches
from functools import cache, cached_property, lru_cache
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
    is_placeholder,
    number_in,
    spelling_of,
    word_for,
)
from brisknet.data.codes import are_codes, has_code_na
from brisknet.data.notation import Numerals, Point
from brisknet.errors import BrisknetError

MOST_COLUMNS = 10_000
SINGLE_COLUMN_HINT = (
    "It reads as a single column. If its separator is not a comma, semicolon, tab or bar, "
    "name it with --sep, as in --sep space."
)

_BETWEEN_WORDS = re.compile(r"(?<=\D)[-\s_.()\[\]]+|(?<=\d)[-\s_.()\[\]]++(?!\d)|^[\s_]+")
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
    find_whole: Callable[[], "Column"] | None = None
    """Gives the column that these are some rows of, or a sample from all over it."""
    keeps_na: bool | None = None
    """Whether the text NA is a value, and not a gap. By default the other cells decide."""

    @property
    def whole(self) -> "Column":
        """All the rows, which settle what these leave open, so that every part reads alike."""
        return self.find_whole() if self.find_whole else self

    def part(self, rows: slice | NDArray[np.intp]) -> "Column":
        cells, places = self.cells[rows], self.places_in_source(rows)
        whole = self.find_whole or (lambda: self)
        return replace(self, cells=cells, places=places, find_whole=whole)

    def changed(self, **changes: Any) -> "Column":
        """Give the same cells with another dialect, say, which then holds for the whole too."""
        if self.find_whole:
            changes["find_whole"] = cache(lambda own=dict(changes): self.whole.changed(**own))
        cells = _without_marks(self.cells, changes.get("dialect", PLAIN))
        return replace(self, cells=cells, **changes)

    def with_na(self, is_a_value: bool) -> "Column":
        """Settle whether the text NA is a value, as a model that was trained on it knows."""
        if not self.is_text or is_a_value == ("NA" in self.words[0]):
            return self
        return self.changed(keeps_na=is_a_value)

    def without_placeholders(self) -> "Column":
        """Make gaps of cells such as - and None, in a column that is known to be no text."""
        marks = tuple(map(str, filter(is_placeholder, self.words[0]))) if self.is_text else ()
        return self.with_missing(marks)

    def with_missing(self, marks: tuple[str, ...]) -> "Column":
        """Take some more marks for a missing value."""
        if set(marks) <= set(self.dialect.missing):
            return self
        return self.changed(dialect=replace(self.dialect, missing=self.dialect.missing + marks))

    @property
    def is_text(self) -> bool:
        """Whether the cells are text or objects, and not numbers or times of NumPy's."""
        return self.cells.dtype.kind not in "biufmM"

    def places_in_source(self, rows: slice | NDArray[np.intp] = slice(None)) -> Any:
        """Give the numbers that some of these rows have in the source, counting from 0."""
        places = range(len(self.cells)) if self.places is None else self.places
        if isinstance(rows, slice):
            return places[rows]
        return places.start + rows if isinstance(places, range) else places[rows]

    def numbers(
        self, allow_infinite: bool = False, point: Point | None = None
    ) -> NDArray[np.float64]:
        """Give the cells as numbers, with NaN where missing, or refuse the first that is none.

        True is 1, and a duration or a time of day is its seconds. `point` is the decimal mark of
        such cells as 1,234, in place of the column's own.
        """
        if self.cells.dtype.kind in "biuf":
            numbers = np.ma.filled(self.cells.astype(np.float64, copy=False), np.nan)
        elif self.cells.dtype.kind == "m":
            numbers = np.ma.filled(self.cells / np.timedelta64(1, "s"), np.nan)
        else:
            numbers = self._numbers_of_spellings(point or self.point)[self.spellings[1]]
        if not allow_infinite and np.isinf(numbers).any():
            raise self.error(np.isinf(numbers), "the value is infinite")
        return np.asarray(numbers)

    @cached_property
    def words(self) -> tuple[list[str | None], NDArray[np.intp]]:
        """The distinct cells as text, None for missing, and each row's place among them.

        They are in the order in which they first occur.
        """
        words, places = distinct(self._word_of_each_spelling)
        return words, places[self.spellings[1]]

    @cached_property
    def numerals(self) -> Numerals:
        """The `spellings` as numbers."""
        (cells, codes), words = self.spellings, self._word_of_each_spelling
        read = [word and TRUTHS.get(word, _to_parse(cell)) for cell, word in zip(cells, words)]
        return Numerals(read, np.bincount(codes, minlength=len(cells)))

    @cached_property
    def settled_point(self) -> Point | None:
        """The decimal mark that the user gave, or that the column's own cells leave no doubt of."""
        if self.dialect.stated:
            return self.dialect.stated
        shown = self.numerals.shown
        if not shown and self.numerals.are_ambiguous.any():
            shown = self.whole.numerals.shown
        return next(iter(shown)) if len(shown) == 1 else None

    @cached_property
    def point(self) -> Point | None:
        """The decimal mark of a column of text, or None if nothing in the file tells."""
        if self.settled_point or not self.numerals.are_ambiguous.any():
            return self.settled_point
        numerals = self.whole.numerals if self.whole.numerals.are_ambiguous.any() else self.numerals
        if numerals.shown:  # both marks
            return None
        return self.dialect.shown or numerals.likely_point(doubts_points=self.dialect.sep == ";")

    @cached_property
    def parsed_dates(self) -> dict[Any, Any]:
        """What `dates` has made of the words, since learning and encoding both ask."""
        return {}

    def holds_numbers(self) -> bool:
        """Tell whether most cells are numbers. A stray word is then reported, as no category."""
        if self.cells.dtype.kind in "biufmM":
            return self.cells.dtype.kind != "M"
        (cells, codes), words = self.spellings, self._word_of_each_spelling
        counts = np.bincount(codes, minlength=len(cells)) * [word is not None for word in words]
        numeric = self.numerals.are_numbers & [word not in TRUTHS for word in words]
        rows = counts[~np.array([is_placeholder(word) for word in words], bool)].sum()
        if 2 * counts[numeric].sum() < (rows or counts.sum()):
            return False
        others = {word for word, is_number in zip(words, numeric) if word and not is_number}
        return not are_codes(self.name, counts[numeric], others, rows, self.numerals.unit)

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

    def _numbers_of_spellings(self, point: Point | None) -> NDArray[np.float64]:
        (cells, codes), numerals = self.spellings, self.numerals
        numbers = numerals.values(point or ".", strictly=bool(self.dialect.stated))
        for code in np.flatnonzero(np.isnan(numbers)):
            word = spelling_of(cells[code])
            if self._word_of_each_spelling[code] and not is_placeholder(word):
                problem = f"{word[:60]!r} is not a number. {advice_on(word, self.dialect)}"
                raise self.error(codes == code, problem)
        if point is None and numerals.are_ambiguous.any():
            raise self._ambiguity(int(numerals.are_ambiguous.argmax()))
        return np.ma.filled(_without_marks(numbers, self.dialect), np.nan)

    def _ambiguity(self, code: int) -> BrisknetError:
        first, second = (f"{self.numerals.values(each)[code]:.15g}" for each in (".", ","))
        remedy = "Convert the column to numbers."
        if self.dialect.is_of_file:
            remedy = 'Give --decimal "." for the first, or --decimal "," for the second.'
        cells, codes = self.spellings
        return self.error(
            codes == code,
            f"{spelling_of(cells[code])!r} may be {first} or {second}, and no other number tells "
            f"which. {remedy}",
        )

    @cached_property
    def _word_of_each_spelling(self) -> list[str | None]:
        cells = self.spellings[0]
        words = [word_for(cell, self.dialect) for cell in cells]
        gaps = [place for place, word in enumerate(words) if word is None]
        nas = [place for place in gaps if spelling_of(cells[place]) == "NA"]
        if nas and "NA" not in self.dialect.missing and self._takes_na_for_a_value(words):
            for place in nas:
                words[place] = "NA"
        return words

    def _takes_na_for_a_value(self, words: list[str | None]) -> bool:
        if self.keeps_na is not None:
            return self.keeps_na
        if self.find_whole:
            words = self.whole.words[0]
        others = [word for word in words if word not in (None, "NA") and word]
        return has_code_na(self.name, others, self.declared_categorical)

    @cached_property
    def spellings(self) -> tuple[list[Any], NDArray[np.intp]]:
        """The distinct cells as they are, and each row's place among them."""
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
        """Find a column. How its words are spelt only matters where that tells two apart."""
        if name in self.columns:
            return self.columns[name]
        alike = [each for each in self.columns if folded(each) == folded(name)]
        if len(alike) > 1:
            alike = [each for each in alike if each.casefold().split() == name.casefold().split()]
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

    def part(self, rows: slice | NDArray[np.intp]) -> "Table":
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


@lru_cache(4 * MOST_COLUMNS)
def folded(name: str) -> str:
    """Reduce a name to the form in which Order Date, OrderDate and order_date are the same."""
    return _BETWEEN_WORDS.sub("", normalize("NFC", " ".join(name.split()).casefold())) or name


def _to_parse(cell: Any) -> str | float:
    """Keep a cell that is a number already, and spell any other."""
    is_number = isinstance(cell, float | np.floating | Decimal | timedelta | np.timedelta64)
    return float(spelling_of(cell)) if is_number else spelling_of(cell)


def _without_marks(cells: NDArray[Any], dialect: Dialect) -> NDArray[Any]:
    """Mask the numbers that the user gave as marks for a missing value, such as -999."""
    if not dialect.missing or cells.dtype.kind not in "iuf":
        return cells
    marks = [number_in(mark, dialect) for mark in dialect.missing]
    marked = np.any([cells == mark for mark in marks if mark is not None], axis=0)
    return np.ma.masked_where(marked, cells) if marked.any() else cells
