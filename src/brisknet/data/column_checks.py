"""Holding a later table's columns to what they were in training.

A model answers whatever it is given, so a column that is blank, in other words or in another unit
would spoil every prediction unseen. What is odd gets a remark, and a column that is wholly wrong
stops the call. The rows may come in pieces: `ColumnChecks.conclude` judges all of them together.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from brisknet.data.column_source import Source
from brisknet.data.encoding import ByColumn, Encoding
from brisknet.data.messages import counted, first_few
from brisknet.data.primitives import Categories, Squashed, Standardised, Trend
from brisknet.data.sparse import SparseTable
from brisknet.data.table import Column, Table
from brisknet.errors import BrisknetError
from brisknet.events import remark

_MANY = 5
"""Fewer rows than this may all be new or extreme by chance."""
_IMPLAUSIBLE = 1e-4
_MOST_KEPT = 100
_SAMPLE = 1000
"""A long column of plain numbers is only read whole if so many of them show something odd."""
_WILD = 20
"""A wild value is so many of training's scales from its centre, and out of its range."""
_OTHER_UNIT = 20
"""A column is in another unit if its size and its spread both differ by about this factor."""
_GENERATION = 30 * 365 * 86_400


def check_columns(encoding: Encoding, table: Table) -> None:
    """Check a whole table that a model is to predict from."""
    checks = ColumnChecks(encoding)
    checks.add(table, is_one_row=len(table) == 1)
    checks.conclude()


class ColumnChecks:
    """Gathers what is odd in the pieces of a table, and then remarks on it or refuses the table."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        self._tallies: dict[str, _Tally] = {}

    def add(self, piece: Table, is_one_row: bool = False) -> None:
        """Count what is odd in some rows. Of a table that is one row, most needs no counting."""
        encoding = self._encoding
        if not isinstance(encoding, ByColumn) or isinstance(piece, SparseTable) or not len(piece):
            return
        for source, column in encoding.find(piece):
            if is_one_row and _is_in_range(source, column):
                continue
            if source.name not in self._tallies:
                self._tallies[source.name] = _tally_for(source, encoding)
            self._tallies[source.name].add(column)

    def conclude(self) -> None:
        for tally in self._tallies.values():
            tally.refuse()
        for tally in self._tallies.values():
            tally.tell()


@dataclass
class _Tally:
    """Counts the gaps of a column."""

    source: Source
    rows: int = 0
    gaps: int = 0
    where: str = ""
    first_gap: BrisknetError | None = None

    def add(self, column: Column) -> None:
        self._count(column, column.gaps())

    def refuse(self) -> None:
        if self.gaps == self.rows > 1 and not self.source.had_gaps:
            raise BrisknetError(
                f"{self.where}: all {self.rows:,} rows are blank or marked as missing, and in "
                "training none was. Fill the column in, or train without it. A workbook's formulas "
                "are blank until a spreadsheet program has calculated and saved them."
            )

    def tell(self) -> None:
        if self.first_gap and 100 * self.gaps >= self.rows:
            remark(f"{self.first_gap} ({counted(self.gaps, 'row')})")
        elif self.gaps == self.rows >= _MOST_KEPT:
            remark(f"{self.where}: all {self.rows:,} rows are blank or marked as missing.")

    def _count(self, column: Column, gaps: NDArray[np.bool_] | None) -> None:
        self.where = f"{column.source}, column {column.name!r}"
        self.rows += len(column.cells)
        if gaps is not None and (count := int(np.count_nonzero(gaps))):
            self.gaps += count
            if not (self.first_gap or self.source.had_gaps):
                problem = "the value is missing, as none was in training, so the model guesses"
                self.first_gap = column.error(gaps, problem)


@dataclass(kw_only=True)
class _CategoryTally(_Tally):
    """Also counts the rows whose category the model does not know."""

    known: Categories
    unseen: int = 0
    words: dict[str, None] = field(default_factory=dict)
    first_unseen: BrisknetError | None = None

    def add(self, column: Column) -> None:
        words, codes = column.words
        self._count(column, codes == words.index(None) if None in words else None)
        are_new = [word is not None and self.known.place_of(word) < 0 for word in words]
        if not any(are_new):
            return
        rows, new = np.array(are_new)[codes], [str(w) for w, it in zip(words, are_new) if it]
        self.unseen += int(np.count_nonzero(rows))
        if len(self.words) < _MOST_KEPT:
            self.words |= dict.fromkeys(new[:_MOST_KEPT])
        if not self.first_unseen:
            problem = f"a category that the model does not know counts as missing: {new[0][:40]!r}"
            self.first_unseen = column.error(rows, problem)

    def refuse(self) -> None:
        """Refuse a column without a known value, unless training's rare values make that likely.

        Rows that repeat a value say less than as many different values would.
        """
        super().refuse()
        if self.unseen < max(_MANY, self.rows - self.gaps):
            return
        if self.known.rare ** (len(self.words) + math.log2(self.unseen)) < _IMPLAUSIBLE:
            raise BrisknetError(
                f"{self.where}: the model knows none of its values ({_listed(self.words)}). It was "
                f"trained on {_listed(self.known.categories)}. Write them as in training, train on "
                "rows that have them, or train without the column."
            )

    def tell(self) -> None:
        super().tell()
        if self.first_unseen:
            remark(f"{self.first_unseen} ({counted(self.unseen, 'row')})")


@dataclass(kw_only=True)
class _NumberTally(_Tally):
    """Also compares the numbers with training's range, centre and scale."""

    low: float
    high: float
    centre: float
    scale: float
    trend: Trend | None
    least: float = math.inf
    greatest: float = -math.inf
    outside: int = 0
    wild: int = 0
    rises: bool = True
    """Whether those that lie outside the range come in rising order, as a counter's do."""
    first_far: BrisknetError | None = None

    def add(self, column: Column) -> None:
        if len(column.cells) > 2 * _SAMPLE and column.cells.dtype.kind in "biuf":
            sample = column.part(slice(None, None, len(column.cells) // _SAMPLE))
            if self._are_ordinary(self.source.numbers(sample)):
                return self._count(column, None)
        numbers = self.source.numbers(column)
        if self._are_ordinary(numbers):
            return self._count(column, None)
        self._count(column, np.isnan(numbers))
        finite = numbers[np.isfinite(numbers)]
        self.least = min(self.least, float(finite.min(initial=np.inf)))
        self.greatest = max(self.greatest, float(finite.max(initial=-np.inf)))
        outside = finite[(finite < self.low) | (finite > self.high)]
        self.outside += len(outside)
        if self.trend and not self.first_far and (far := self.trend.leaves_behind(numbers)).any():
            problem = "the value is so far from training's that the trend is not carried up to it"
            self.first_far = column.error(far, problem)
        self.wild += int(np.count_nonzero(self._are_wild(outside)))
        self.rises &= bool((outside[1:] >= outside[:-1]).all())
        return None

    def refuse(self) -> None:
        super().refuse()
        present = self.rows - self.gaps
        if self.source.holds == "date" or present < _MANY or self.outside < 0.9 * present:
            return
        spread, usual = self.greatest - self.least, self.high - self.low
        has_grown = 2 * self.wild >= present and spread > _OTHER_UNIT / 2 * usual
        if has_grown or (self._has_shrunk(_OTHER_UNIT) and 0 < spread < usual / _OTHER_UNIT * 2):
            raise BrisknetError(
                f"{self._comparison()}, so the predictions would mean nothing. If it is in another "
                "unit, convert it. Otherwise train on rows like these."
            )

    def tell(self) -> None:
        super().tell()
        present, usual = self.rows - self.gaps, self.high - self.low
        counts_on = self.trend or self.rises or self._runs_on(self.greatest)
        is_apart = self.greatest < self.low - usual / 2 or (
            self.least > self.high + usual / 2 and not counts_on
        )
        is_wider = self.greatest - self.least > 8 * usual and not counts_on
        is_off = self.source.holds != "date" and (
            (is_apart and present >= _MANY)
            or (is_wider and 4 * self.outside >= present and self.outside >= _MANY)
            or (self.outside == present and self._has_shrunk(_OTHER_UNIT / 2))
            or (present >= _MANY and self.least < self.greatest and self._is_no_low_end())
        )
        if self.least <= self.greatest and (is_off or 4 * self.wild >= present):
            question = (
                "Are they misread?" if self.source.holds == "date" else "Is it in another unit?"
            )
            remark(f"{self._comparison()}. {question}")
        elif self.first_far:
            remark(str(self.first_far))

    def _is_no_low_end(self) -> bool:
        """Tell whether numbers are too small to be just the lowest of those that training had."""
        are_whole = self.least.is_integer() and self.greatest.is_integer() and self.greatest > 1
        if are_whole and not self.outside:
            return False
        skew = self.high / self.centre if self.centre > 0 and not self.outside else 0
        return self._has_shrunk(max(_OTHER_UNIT / 2, min(skew, 100)))

    def _are_ordinary(self, numbers: NDArray[np.float64]) -> bool:
        """Tell whether all the numbers are there and in range, and if so note their extremes."""
        if len(numbers) == 1:
            least = greatest = float(numbers[0])
        else:
            least, greatest = float(numbers.min()), float(numbers.max())
        if not self.low <= least <= greatest <= self.high:
            return False
        self.least, self.greatest = min(self.least, least), max(self.greatest, greatest)
        return True

    @np.errstate(over="ignore")
    def _are_wild(self, outside: NDArray[np.float64]) -> NDArray[np.bool_]:
        distances = np.abs(outside - self.centre)
        if self.source.holds == "date":
            return distances > max(2 * (self.high - self.low), _GENERATION)
        far = max(_WILD * self.scale, 2 * (self.high - self.low))
        return np.asarray((distances > far) & ~self._runs_on(outside))

    def _runs_on(self, numbers: float | NDArray[np.float64]) -> NDArray[np.bool_]:
        """Mark numbers that pass the highest by a part of its size, as a year or a clock does."""
        return np.logical_and(numbers > self.high, numbers < 1.5 * self.high)

    def _has_shrunk(self, factor: float) -> bool:
        """Tell whether even the largest number is far smaller than a usual one was."""
        is_usual = self.low >= 0 or self.high <= 0 or abs(self.centre) > self.scale
        return is_usual and factor * max(-self.least, self.greatest) < abs(self.centre)

    def _comparison(self) -> str:
        def between(low: float, high: float) -> str:
            if self.source.holds == "date":
                first, last = (str(np.datetime64(int(each), "s"))[:-9] for each in (low, high))
            else:
                first, last = f"{low:.10g}", f"{high:.10g}"
            return first if first == last else f"{first} to {last}"

        now, then = between(self.least, self.greatest), between(self.low, self.high)
        return f"{self.where}: it has {now}, where training had {then}"


@dataclass
class _RangelessTally(_Tally):
    """Counts the gaps among numbers whose range in training is unknown, or was one value."""

    def add(self, column: Column) -> None:
        self._count(column, np.isnan(self.source.numbers(column)))


def _is_in_range(source: Source, column: Column) -> bool:
    """Tell whether a column's first cell is a plain number within training's range."""
    if source.low is None or not (
        source.takes_numbers_as_given and column.cells.dtype.kind in "iuf"
    ):
        return False
    return bool(source.low <= column.cells[0] <= source.high)


def _tally_for(source: Source, encoding: ByColumn) -> _Tally:
    low, high = source.low, source.high
    for each in (own := encoding.primitives_of(source)):
        if isinstance(each, Categories):
            return _CategoryTally(source, known=each)
        if isinstance(each, Standardised | Squashed) and low is not None and low < (high or 0):
            centre = each.mean if isinstance(each, Standardised) else each.centre
            trend = next((other for other in own if isinstance(other, Trend)), None)
            return _NumberTally(
                source, low=low, high=high or 0, centre=centre, scale=each.scale, trend=trend
            )
    return _Tally(source) if source.holds == "text" else _RangelessTally(source)


def _listed(words: Collection[str]) -> str:
    return first_few([repr(each[:40]) for each in words])
