"""What a model remembers of a training column, so that later ones are read the same way."""

from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.config.requests import DateOrder
from brisknet.data import dates
from brisknet.data.cells import spelling_of
from brisknet.data.date_spellings import FIRST_SHORT_YEAR
from brisknet.data.notation import PERCENT, SECONDS, Point, fits_better, is_word
from brisknet.data.table import Column

Kind: TypeAlias = Literal["numeric", "date", "categorical", "text", "ignored"]
NUMBERS = "numbers"
_FAR_BETTER = 30
"""Two readings are a thousand times apart, and this is half way."""


@dataclass(frozen=True)
class Source:
    """A column of the table that a model was trained on, as it was understood."""

    name: str
    holds: Kind = "numeric"
    note: str = ""
    """For people: why it is ignored, or what was unusual in it."""
    date_order: DateOrder | None = None
    missing: tuple[str, ...] = ()
    """The marks for a missing value that the user added, such as -999."""
    low: float | None = None
    high: float | None = None
    """The least and the greatest finite number in training, if known. A date is its seconds."""
    had_gaps: bool = True
    """False if every training row had a value."""
    decimal: Point | None = None
    """The decimal mark that training's numbers had. Whole numbers without marks have none."""
    groups_with_points: bool = False
    """Whether they had points between thousands, so that 1.200 cannot be read as it stands."""
    unit: str = ""
    """What stood beside the numbers, such as $, % or kg. Dates like 20240131 have `NUMBERS`."""
    keeps_na: bool = False
    """Whether the text NA was a value."""

    @classmethod
    def of(cls, column: Column, holds: Kind = "numeric", note: str = "") -> Self:
        """Learn how a training column is written, what range it has, and whether it has gaps."""
        source = cls(column.name, holds, note, missing=column.dialect.missing)
        if holds not in ("numeric", "date"):
            gaps = bool(column.gaps().any())
            return replace(source, had_gaps=gaps, keeps_na="NA" in column.words[0])
        if holds == "date":
            numbers, unit = dates.seconds(column), NUMBERS if dates.are_numbers(column) else ""
            source = replace(source, date_order=dates.order_in(column), unit=unit)
        else:
            numbers = column.numbers(allow_infinite=True)
            source = source._with_notation(column, numbers)
        finite = numbers[np.isfinite(numbers)]
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (None, None)
        return replace(source, low=low, high=high, had_gaps=bool(np.isnan(numbers).any()))

    @property
    def needs_spelling(self) -> bool:
        """Whether a reader must leave a later column as text, even if it looks like numbers."""
        return self.holds in ("categorical", "text") or self.groups_with_points

    @property
    def takes_numbers_as_given(self) -> bool:
        """Whether a later column of plain numbers needs nothing done to it."""
        return self.holds == "numeric" and not self.missing and self.unit != PERCENT

    def as_learnt(self, column: Column) -> Column:
        """Give a later column the missing marks that training had, and its meaning of NA."""
        if self.missing:
            column = column.with_missing(self.missing)
        return column.with_na(self.keeps_na)

    def numbers(self, column: Column) -> NDArray[np.float64]:
        """Convert a column as in training. That settles whatever its own cells leave open."""
        column = self.as_learnt(column)
        if self.holds == "date":
            first_year: int | None = FIRST_SHORT_YEAR
            if self.low is not None and self.high is not None:
                first_year = dates.first_year(column, self.low, self.high)
            return dates.seconds(column, self.date_order, first_year)
        if not column.is_text:
            numbers = column.numbers(allow_infinite=True)
            return numbers * self._scale(column, "", ".") if self.unit == PERCENT else numbers
        unit, point = self._unit_of(column), self._point_of(column)
        return column.numbers(allow_infinite=True, point=point) * self._scale(column, unit, point)

    def finite_numbers(self, column: Column) -> NDArray[np.float64]:
        """Convert a column as `numbers` does, and refuse an infinite value."""
        if (infinite := np.isinf(numbers := self.numbers(column))).any():
            raise column.error(infinite, "the value is infinite")
        return numbers

    def _with_notation(self, column: Column, numbers: NDArray[np.float64]) -> Self:
        has_fractions = bool((numbers > np.floor(numbers)).any())
        if not column.is_text:
            return replace(self, decimal=column.dialect.point if has_fractions else None)
        point = column.point or ("." if has_fractions else None)
        groups = column.numerals.groups_with_points(point or ".")
        return replace(self, decimal=point, groups_with_points=groups, unit=column.numerals.unit)

    def _unit_of(self, column: Column) -> str:
        """Find a later column's unit, and refuse one that training's numbers cannot have had."""
        unit = column.numerals.unit
        if unit in ("", self.unit) or self.low is None or not (self.unit or is_word(unit)):
            return unit
        cells, codes = column.spellings
        code = int(column.numerals.has_unit.argmax())
        learnt = f"were in {self.unit!r}" if self.unit else "had no unit"
        problem = f"{spelling_of(cells[code])!r} is not a number like training's, which {learnt}"
        raise column.error(codes == code, f"{problem}. Write it as they were written.")

    def _point_of(self, column: Column) -> Point | None:
        """Settle 1,234 by the column, or else by training's range, the file or training's mark."""
        if column.settled_point or not column.numerals.are_ambiguous.any():
            return column.settled_point
        if self.low is None or self.high is None:
            return column.point
        numerals = (column.whole if column.whole.numerals.are_ambiguous.any() else column).numerals
        marks: tuple[Point, Point] = (".", ",")
        values = {each: numerals.values(each)[numerals.are_ambiguous] for each in marks}
        usual = column.dialect.shown or self.decimal
        usual = usual or max(marks, key=lambda each: np.abs(values[each]).sum())  # whole numbers
        other: Point = "," if usual == "." else "."
        is_other = fits_better(values[other], values[usual], self.low, self.high, _FAR_BETTER)
        return other if is_other else usual

    def _scale(self, column: Column, unit: str, point: Point | None) -> float:
        """Choose by training's range between two scales that a column's cells allow.

        If one side lacks the %, 8.2% may go with 0.082 or with 8.2. And 45:10 may be minutes.
        """
        if self.low is None or self.high is None:
            return 1.0
        if unit == SECONDS and column.whole.numerals.may_be_minutes:
            usual, other = 1.0, 1 / 60
        elif (unit == PERCENT) == (self.unit == PERCENT):
            return 1.0
        elif unit == PERCENT:
            are_fractions = max(abs(self.low), abs(self.high)) <= 2
            usual, other = (1.0, 100.0) if are_fractions else (100.0, 1.0)
        else:
            usual, other = 1.0, 0.01
        numbers = column.whole.numbers(allow_infinite=True, point=point)
        is_other = fits_better(numbers * other, numbers * usual, self.low, self.high, 2)
        return other if is_other else usual
