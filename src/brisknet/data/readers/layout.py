"""Where the table lies among rows of text: its header, and the notes above and below it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import mode
from typing import TypeAlias

from brisknet.data.cells import Dialect, looks_numeric, number_in, word_for
from brisknet.data.table import check_names, check_width
from brisknet.errors import BrisknetError

Row: TypeAlias = tuple[int, list[str]]
"""The number of the line on which it starts, and its cells."""

_TOTAL = re.compile(r"(grand |sub-?)?totals?|sum|summe|gesamt", re.IGNORECASE)
_SURELY_A_SCALE = 8
"""So many fractions in order, such as wavelengths, are names and not a row of data."""


def extent(cells: Sequence[str]) -> int:
    """Count the cells up to the last that is not blank."""
    return next((end for end in range(len(cells), 0, -1) if cells[end - 1].strip()), 0)


def quoted(row: Row) -> str:
    """Quote the start of a row for a message."""
    return repr(", ".join(_filled(row[1]))[:40])


@dataclass
class Layout:
    """A table's width, names and kinds of column, judged by its first rows that are not empty.

    `unit` is what the user calls a row: a line of a text file, or a row of a sheet.
    """

    source: str
    unit: str
    head: list[Row]
    dialect: Dialect

    def __post_init__(self) -> None:
        first, rest = self.head[0][1], [cells for _, cells in self.head[1:]]
        self.usual_extent = mode(map(extent, rest or [first]))
        # A separator at the end of each line makes no column.
        self.width = max(extent(first), min(len(first), self.usual_extent))
        check_width(self.source, self.width)
        below = [cells for cells in rest if len(cells) >= self.width]
        self.columns = [[cells[place].strip() for cells in below] for place in range(self.width)]
        self.numeric = [self._are_numbers(column[1:] or column) for column in self.columns]

    def names(self, remarks: list[str]) -> list[str]:
        """Give the columns' names, blank where there are none, or refuse a doubtful header."""
        self._refuse_title()
        if not self.dialect.header:
            return [""] * self.width
        line, cells = self.head[0]
        names = [cell.strip() for cell in cells[: self.width]]
        self._refuse_data(line, names, remarks)
        check_names(f"{self.source}: its header, {self.unit} {line},", [*filter(None, names)])
        return names

    def has_units(self) -> bool:
        """Tell whether the row below the header has words, found nowhere else, above numbers."""
        if not self.dialect.header or len(self.head) < 3 or len(self.head[1][1]) < self.width:
            return False
        words = [word_for(cell, self.dialect) for cell in self.head[1][1][: self.width]]
        above_numbers = [word for word, numeric in zip(words, self.numeric) if numeric and word]
        # One word is more likely a stray one, unless the row has little else that it could hold.
        stands_alone = sum(self.numeric) <= 2 and sum(map(bool, words)) == 1
        return (
            len(above_numbers) >= (1 if stands_alone else 2)
            and not any(word and looks_numeric(word) for word in words)
            and not any(word in column[1:] for word, column in zip(words, self.columns) if word)
        )

    def is_footer(self, row: Row, after_gap: bool) -> bool:
        """Tell whether a last row is a total, or a note that stands alone in its first cell."""
        filled = _filled(row[1])
        labels = [
            cell for cell in filled if word_for(cell, self.dialect) and not looks_numeric(cell)
        ]
        if self.width == 1 or not labels:
            return False
        label = labels[0]
        if any(column.count(label) > 1 for column in self.columns):
            return False
        if _TOTAL.fullmatch(label.rstrip(": ")):
            return len(labels) == 1
        if len(filled) > 1 or not row[1][0].strip():
            return after_gap and len(row[1]) < self.width
        is_sentence = " " in label and (self.numeric[0] or ":" in label)
        return len(row[1]) < self.width or after_gap or (is_sentence and self.width > 2)

    def _refuse_title(self) -> None:
        """Refuse a title above the table. It fills few columns, where the header fills most."""
        above = next((row for row in range(len(self.head)) if not self._may_be_title(row)), 0)
        if above and (len(_filled(self.head[0][1])) == 1 or self._has_names(above)):
            line, cells = self.head[above]
            raise BrisknetError(
                f"{self.source}: the table seems to start at {self.unit} {line}, below a title or "
                f"note ({quoted(self.head[0])}). Leave that out with --skip-rows {line - 1}."
                + self._or_decimal_commas(cells)
            )

    def _may_be_title(self, row: int) -> bool:
        cells = self.head[row][1]
        if len(cells) < self.usual_extent and (len(cells) == 1 or self._has_names(row + 1)):
            return True
        is_beside_index = not cells[0].strip() and extent(cells) == self.usual_extent == 2
        is_sparse = 2 * len(_filled(cells)) <= self.usual_extent and not is_beside_index
        return is_sparse and self.dialect.header

    def _or_decimal_commas(self, cells: list[str]) -> str:
        are_halves = len(self.head[0][1]) == 1 and len(cells) == 2 and cells[1].isdigit()
        return ' If it is one column with decimal commas, give --decimal ",".' * are_halves

    def _refuse_data(self, line: int, names: list[str], remarks: list[str]) -> None:
        """Refuse a header that looks like data. Names may be numbers, such as years, in order."""
        named = [
            (name, column, numeric)
            for name, column, numeric in zip(names, self.columns, self.numeric)
            if word_for(name, self.dialect)
        ]
        numbers = [name for name, _, numeric in named if numeric]
        recur = [name in column for name, column, numeric in named if not numeric]
        if not all(map(looks_numeric, numbers)) or not (numbers or 2 * sum(recur) > len(recur) > 1):
            return
        place = f"{self.unit} {line} ({quoted(self.head[0])})"
        if any(recur) or not self._are_a_scale(numbers):
            raise BrisknetError(
                f"{self.source}: {place} must be the header, but looks like data. "
                "If the file has no header, give --no-header."
            )
        remarks.append(f"{place} was taken as the header; if it is data, give --no-header")

    def _are_a_scale(self, names: list[str]) -> bool:
        values = [number for name in names if (number := number_in(name, self.dialect)) is not None]
        steps = {(later > earlier) - (later < earlier) for earlier, later in pairwise(values)}
        are_whole = all(name.isdigit() for name in names)
        return steps in (set(), {1}, {-1}) and (are_whole or len(values) >= _SURELY_A_SCALE)

    def _has_names(self, row: int) -> bool:
        return row < len(self.head) and not any(map(looks_numeric, _filled(self.head[row][1])))

    def _are_numbers(self, cells: list[str]) -> bool:
        words = [word for cell in cells if (word := word_for(cell, self.dialect))]
        return 2 * sum(map(looks_numeric, words)) > len(words)


def _filled(cells: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]
