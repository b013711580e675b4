"""Where the table lies among rows of text: its header, and the notes above and below it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, takewhile
from statistics import mode
from typing import TypeAlias

import numpy as np

from brisknet.data.cells import Dialect, is_placeholder, looks_numeric, number_in, word_for
from brisknet.data.notation import numeral_in
from brisknet.data.table import check_names, check_width
from brisknet.errors import BrisknetError

Row: TypeAlias = tuple[int, list[str]]
"""The number of the line on which it starts, and its cells."""

_TOTAL = re.compile(
    r"(grand |sub-?|overall )?(totals?|totale|totaal|totalt|sum|summe|suma|somme|gesamt(summe)?"
    r"|insgesamt|razem|итого|всего|合计|合計|总计|합계|(?:closing|ending) balance|endsaldo)"
    r"(?P<more> .{1,30})?|average|mean|avg",
    re.IGNORECASE,
)
_RULE = re.compile(r"[-=+:| ]*[-=]{3}[-=+:| ]*")
_MOST_SUBHEADINGS = 3
_FEWEST_SUMMED, _MOST_SUMS_TRIED = 3, 8
_YEAR = re.compile(r"(19|20)\d\d")
_FENCE = re.compile(r"```\w*")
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

    `unit` is what the user calls a row: a line of a text file, or a row of a sheet. The rows
    `above` the header are taken out of `head`. A file that `is_tidy` has a header and data alone.
    """

    source: str
    unit: str
    head: list[Row]
    dialect: Dialect
    is_tidy: bool = False

    def __post_init__(self) -> None:
        self.width = 0
        if self.dialect.header and not self.is_tidy:
            self.head = self._aligned()
        start = 0 if self.is_tidy else self._start()
        self.above, self.head = self.head[:start], self.head[start:]
        self._measure()
        if self._has_second_header():
            self.above.append(self.head.pop(0))
            self._measure()
        if self._has_groups():
            self.width = max(self.width, min(extent(self.above[-1][1]), len(self.head[0][1])))
            self._measure(self.width)

    def _measure(self, least_width: int = 0) -> None:
        first, rest = self.head[0][1], [cells for _, cells in self.head[1:]]
        # A separator at the end of each line makes no column.
        usual_extent = len(first) if self.is_tidy else mode(map(extent, rest or [first]))
        self.width = max(extent(first), min(len(first), usual_extent), least_width)
        check_width(self.source, self.width)
        below = [cells for cells in rest if len(cells) >= self.width]
        self.columns = [[cells[place].strip() for cells in below] for place in range(self.width)]
        self.numeric = [self._are_numbers(column[1:] or column) for column in self.columns]

    def names(self, remarks: list[str]) -> list[str]:
        """Give the columns' names, blank where there are none, or refuse a doubtful header."""
        if not (self.dialect.header or self.is_tidy):
            return [""] * self.width
        line, cells = self.head[0]
        names = [cell.strip() for cell in cells[: self.width]]
        if not self.is_tidy:
            self._refuse_data(line, names, remarks)
            names = _with_groups(names, self.above[-1][1]) if self._has_groups() else names
            names[0] = names[0] if names[0].startswith("# of") else names[0].removeprefix("# ")
        check_names(f"{self.source}: its header, {self.unit} {line},", [*filter(None, names)])
        return names

    def subheadings(self) -> list[Row]:
        """Give the rows between the header and the data: units, a survey's questions, or a rule."""
        for count in range(_MOST_SUBHEADINGS, 0, -1):
            if all(self._is_subheading(row, count) for row in range(1, count + 1)):
                return self.head[1 : count + 1]
        return []

    def _is_subheading(self, row: int, count: int) -> bool:
        """Tell whether one of `count` rows has words, found nowhere else, above numbers."""
        if self.is_tidy or not self.dialect.header or len(self.head) < count + 2:
            return False
        cells = self.head[row][1]
        if self.width > 1 and _RULE.fullmatch("".join(cells)):
            return True
        words = [word_for(cell, self.dialect) for cell in cells[: self.width]]
        words = [None if is_placeholder(word) else word for word in words]
        below = [column[count:] for column in self.columns]
        if len(words) < self.width or any(
            word and (looks_numeric(word) or word in column) for word, column in zip(words, below)
        ):
            return False
        if row > 1 and words[0] and extent(cells) == 1:  # where pandas names its index
            return self.width > 2
        numeric = [self._are_numbers(column) for column in below] if count > 1 else self.numeric
        above_numbers = sum(bool(word) for word, is_number in zip(words, numeric) if is_number)
        # One word is more likely a stray one, unless the row has little else or lacks its key.
        stands_alone = sum(map(bool, words)) == 1 or (not cells[0].strip() and all(below[0]))
        return above_numbers >= (1 if stands_alone and sum(numeric) <= 2 else 2)

    def is_footer(self, row: Row, after_gap: bool) -> bool:
        """Tell whether a last row is a total, or a note that stands alone in its first cell."""
        filled = _filled(row[1])
        labels = [
            cell for cell in filled if word_for(cell, self.dialect) and not looks_numeric(cell)
        ]
        if not self.is_tidy and len(filled) == 1 and _FENCE.fullmatch(filled[0]):
            return True
        if self.is_tidy or self.width == 1 or not labels:
            return False
        label = labels[0]
        if any(column.count(label) > 1 for column in self.columns):
            return False
        if total := _TOTAL.fullmatch(label.rstrip(":* ")):
            # Total Recall is a film, and `average` may be a rating.
            is_plain = total[2] and not total["more"]
            if is_plain or after_gap or self._stands_out(row, label):
                return sum(each != "-" for each in labels) == 1
        if len(filled) > 1 or not row[1][0].strip():
            return after_gap and len(row[1]) < self.width
        is_sentence = " " in label and (self.numeric[0] or ":" in label)
        return len(row[1]) < self.width or after_gap or (is_sentence and self.width > 2)

    def may_be_sums(self, last: list[Row]) -> bool:
        """Tell whether the last row is a label at most, and numbers large enough to be sums."""
        if self.is_tidy or self.width == 1 or len(last) <= _FEWEST_SUMMED:
            return False
        places = _places_of_numbers(last[-1][1])
        if not places or sum(not looks_numeric(cell) for cell in _filled(last[-1][1])) > 1:
            return False
        sizes = np.abs([[_values(cells, place)[0] for place in places] for _, cells in last])
        largest, total = sizes[:-1].max(axis=0), sizes[:-1].sum(axis=0)
        return bool((sizes[-1] > np.minimum(1.5 * largest, (largest + total) / 2)).mean() >= 0.5)

    def _stands_out(self, row: Row, label: str) -> bool:
        """Tell whether a row has its label among numbers or dates, or lacks text that all have."""
        for cell, column, numeric in zip(row[1], self.columns, self.numeric):
            others = column[:-1]
            if cell.strip() == label and others and all(it[:1].isdigit() for it in others):
                return True
            if not (cell.strip() or numeric) and len(others) > 2 and all(others):
                return True
        return False

    def _aligned(self) -> list[Row]:
        """Drop the field # that NumPy puts before a header, or add the one that R leaves out."""
        head = self.head.copy()
        if self._has_row_names():
            head[0] = head[0][0], ["", *head[0][1]]
        last = sum(1 for _ in takewhile(lambda row: row[1][0] == "#", head)) - 1
        if 0 <= last < len(head) - 1 and len(head[last][1]) == len(head[last + 1][1]) + 1:
            head[last] = head[last][0], head[last][1][1:]
        return head

    def _has_row_names(self) -> bool:
        """Tell whether every row has one field more than the header, and starts with its name.

        With commas between fields, the extra one may be part of a number, so rows must be counted.
        """
        width, rows = len(self.head[0][1]), [cells for _, cells in self.head[1:]]
        if width < 2 or len(rows) < 3 or any(extent(cells) != width + 1 for cells in rows):
            return False
        names = [cells[0] for cells in rows]
        if self.dialect.sep not in (" ", "\t") or not _are_names(self.head[0][1]):
            return names == [str(number + 1) for number in range(len(rows))]
        is_name = (name.isdigit() or not looks_numeric(name) for name in names)
        return len(set(names)) == len(names) and all(is_name) and not _are_names(rows[0])

    def _start(self) -> int:
        """Count the titles and notes above the table. They fill fewer columns than it has."""
        rows = [cells for _, cells in self.head]
        if not self.dialect.header:
            usual = mode(map(len, rows[len(rows) // 2 :]))
            return next((row for row, it in enumerate(rows) if not _is_note(it, usual)), 0)
        sizes = [len(_filled(cells)) for cells in rows]
        for start in range(len(rows) - 2, 0, -1):
            is_less = (
                size < sizes[start]
                or it[0] == "#" != rows[start][0]
                or extent(it) > len(rows[start])
                for size, it in zip(sizes, rows[:start])
            )
            if all(is_less) and self._is_header(start, max(sizes[:start])):
                return start
        return 0

    def _is_header(self, start: int, widest_above: int) -> bool:
        """Tell whether a row has names, and the rows above it are too narrow to be the header."""
        cells, below = self.head[start][1], [cells for _, cells in self.head[start + 1 :]]
        usual_extent = mode(map(extent, below))
        if len(cells) < usual_extent:
            return False
        is_beside_index = not self.head[0][1][0].strip() and len(self.head[0][1]) == len(cells) == 2
        are_sparse = 2 * widest_above <= max(usual_extent, extent(cells)) and not is_beside_index
        if not _are_names(cells):  # which is refused, unless they turn out to be a scale
            return are_sparse and widest_above == 1 and extent(self.head[0][1]) == 1
        are_short = all(len(each) < usual_extent for _, each in self.head[:start])
        numeric = (
            self._are_numbers([each[place] for each in below if place < len(each)])
            for place, cell in enumerate(cells)
            if word_for(cell, self.dialect)
        )
        after_gap = self.head[start][0] > self.head[start - 1][0] + 1
        return are_sparse or are_short or sum(numeric) >= (1 if after_gap else 2)

    def _has_second_header(self) -> bool:
        """Tell whether the first row only has groups, which repeat or span, above the names."""
        if not self._is_subheading(1, 1):
            return False
        upper, lower = ([cell.strip() for cell in row[1][: self.width]] for row in self.head[:2])
        spans = any(name and not group for group, name in zip(upper[1:], lower[1:]))
        return spans or len(set(_filled(upper))) < len(_filled(upper))

    def _has_groups(self) -> bool:
        """Tell whether the row right above the header belongs to it, and is no title."""
        if not self.above or not self.dialect.header:
            return False
        line, cells = self.above[-1]
        is_as_wide = len(cells) >= self.width and extent(cells) > 1
        return is_as_wide and line + "".join(cells).count("\n") + 1 == self.head[0][0]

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

    def _are_numbers(self, cells: list[str]) -> bool:
        words = [word for cell in cells if (word := word_for(cell, self.dialect))]
        return 2 * sum(map(looks_numeric, words)) > len(words)


def are_sums(last: Row, rows: Iterable[Row]) -> bool:
    """Tell whether each number in the last row is the sum of the several that stand above it."""
    places = _places_of_numbers(last[1])
    sums, terms = np.zeros((len(places), 2)), np.zeros((len(places), 2))
    for _, cells in takewhile(lambda row: row[0] < last[0], rows):
        sums += (values := np.array([_values(cells, place) for place in places]))
        terms += values != 0
    agree = np.isclose(sums, [_values(last[1], place) for place in places], rtol=1e-4, atol=0)
    is_enough = len(places) > 1 or terms.max() >= 10
    return bool(is_enough and (agree & (terms >= _FEWEST_SUMMED)).any(axis=1).all())


def _places_of_numbers(cells: list[str]) -> list[int]:
    return [at for at, cell in enumerate(cells) if looks_numeric(cell.strip())][:_MOST_SUMS_TRIED]


def _values(cells: list[str], place: int) -> tuple[float, float]:
    """Give a cell's number with a decimal point and with a decimal comma, or zeros for none."""
    numeral = numeral_in(cells[place].strip()) if place < len(cells) else None
    finite = [each for each in numeral[:2] if abs(each) < 1e200] if numeral else []
    return (finite[0], finite[-1]) if finite else (0.0, 0.0)


def _is_note(cells: list[str], width: int) -> bool:
    """Tell whether a line above a table without a header is a comment, or words on their own."""
    if cells[0].partition(" ")[0] == "#":
        return True
    has_room = len(cells) < width or width > 2
    return extent(cells) == 1 and has_room and not looks_numeric(cells[0].strip())


def _are_names(cells: Sequence[str]) -> bool:
    """Tell whether a row has no numbers, or only a run of years."""
    numbers = list(filter(looks_numeric, _filled(cells)))
    if len(numbers) < 2 or not all(map(_YEAR.fullmatch, numbers)):
        return not numbers
    return int(numbers[1]) - int(numbers[0]) in (1, -1, 5, 10)


def _with_groups(names: list[str], groups: Sequence[str]) -> list[str]:
    """Fill in the names that a header of two rows has above, and tell twins apart by group."""
    groups = [each.strip() for each in groups]
    spanning = accumulate(groups, _or_earlier)
    counts = Counter(names)
    return [
        f"{over} {name}".strip() if name and counts[name] > 1 else name or group
        for name, group, over in zip(names, groups, spanning)
    ]


def _or_earlier(earlier: str, group: str) -> str:
    return group or earlier


def _filled(cells: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]
