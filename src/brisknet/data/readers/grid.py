"""From rows of text, as a CSV file or a sheet has them, to a table's columns.

The rows stream through in small batches. The first ones show the `Layout`, the last ones wait in
case they are a footer, and each column gathers its cells as numbers for as long as it can. The
columns end up in memory, or in a scratch file if the table is too large to hold.
"""

import re
import struct
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import chain, compress, islice
from math import isnan
from operator import iadd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.cells import MISSING_MARKS, Dialect
from brisknet.data.notation import points_shown
from brisknet.data.readers.layout import Layout, Row, are_sums, extent, quoted
from brisknet.data.scratch import SpooledColumn, SpooledColumns
from brisknet.data.table import Table, check_names, check_width, folded
from brisknet.errors import BrisknetError
from brisknet.memory import require_room

_HEAD_CELLS = 5_000
_BATCH_CELLS = 1_200
"""Few enough that a batch's strings stay in the processor's cache."""
_GATHERED_CELLS, _FEWEST_GATHERED_ROWS = 4_000, 50
"""It takes so many cells, and rows, to be worth a call for each column."""
_MATRIX_CELLS = 1 << 17
"""So many numbers are kept as rows before they are shared out among the columns."""
_MOST_FOOTER_ROWS = 20
_SHEET_COLUMNS = 16_384
"""A spreadsheet may export them all, however few the table fills."""
_MOST_SPARE_FIELDS = 100
_FLOATS_IN_A_CELL = 3
"""A cell takes eight bytes in the table, and four as an input."""
_EXACT_INTEGERS = 2.0**53
_PADDED = re.compile(r"0\d+|\d+\.\d*[1-9]0+")


@dataclass(frozen=True)
class Grid:
    """Rows of text that hold a table, and that can be gone through more than once."""

    source: str
    open_rows: Callable[[], AbstractContextManager[Iterator[Row]]]
    dialect: Dialect
    separator: str | None = None
    """Of a text file's fields. A sheet has none."""
    is_tidy: bool = False
    """Whether a program made the rows, so that the first is the header and all others are data."""

    def read(self, as_text: Collection[str]) -> Table:
        """Read the table into memory. The columns `as_text` stay as they are written."""
        gatherers, dialect, remarks = self._gather(as_text, None)
        cells = {name: gatherers.pop(name).take() for name in list(gatherers)}
        return Table(self.source, cells, dialect=dialect, remarks=remarks)

    def spool(
        self, as_text: Collection[str]
    ) -> tuple[dict[str, SpooledColumn], Dialect, list[str]]:
        """Read the table into a scratch file, and give its columns, dialect and remarks."""
        gatherers, dialect, remarks = self._gather(as_text, SpooledColumns())
        return {name: each.spooled() for name, each in gatherers.items()}, dialect, remarks

    def _gather(
        self, as_text: Collection[str], scratch: SpooledColumns | None
    ) -> tuple[dict[str, "_Gatherer"], Dialect, list[str]]:
        """Gather every column. Those whose numbers turn out to be text take a second pass."""
        texts = set(map(folded, as_text))
        dialect = replace(self.dialect, sep=self.separator, is_untyped=True)
        with self.open_rows() as rows:
            first = _Pass(self, rows, scratch)
            names = [name or f"column{place}" for place, name in enumerate(first.names)]
            check_names(self.source, names)
            are_texts = [folded(name) in texts for name in names]
            heads = {
                place: set(column)
                for place, column in enumerate(first.layout.columns)
                if first.layout.numeric[place] and not are_texts[place]
            }
            shown = points_shown(set().union(*heads.values()) if self.separator else ())
            dialect = replace(
                dialect, shown=next(iter(shown)) if len(shown) == 1 else dialect.shown
            )
            for place, cells in heads.items():
                are_texts[place] = _are_labels(cells)
            is_open = bool(self.separator) and not (shown or dialect.stated)
            gatherers = first.gather(dict(enumerate(are_texts)), dialect, is_open)
        late = {place for place, each in gatherers.items() if each.needs_spelling()}
        late |= {it for it in heads if not are_texts[it] and _are_labels(first.tail_of(it))}
        if is_open:
            dialect, doubtful = self._settled(dialect, heads, gatherers)
            late |= doubtful
        if late:
            with self.open_rows() as rows:
                gatherers |= _Pass(self, rows, scratch).gather(dict.fromkeys(late, True), dialect)
        kept = {
            name: gatherers[place]
            for place, name in enumerate(names)
            if first.names[place] or not self.dialect.header or not gatherers[place].is_empty()
        }
        return kept, dialect, first.remarks

    def _settled(
        self, dialect: Dialect, heads: dict[int, set[str]], gatherers: dict[int, "_Gatherer"]
    ) -> tuple[Dialect, set[int]]:
        """Look beyond the first rows for a decimal mark, if some column needs to know.

        Also gives the columns that were read as fractions, and may be thousands. The doubt is real
        with semicolons, which go with decimal commas, and where 1.230 stands beside 850.
        """
        grouped = {place for place in heads if gatherers[place].may_be_grouped()}
        doubtful = {
            place
            for place in grouped
            if self.separator == ";"
            or any(map(str.isdigit, heads[place]))
            or gatherers[place].has_many_hundreds()
        }
        if not doubtful and not any(gatherers[place].has_commas for place in heads):
            return dialect, set()
        with self.open_rows() as rows:
            scan = _Pass(self, rows, None)
            found = (points_shown(cells) for cells in scan.cells_at(heads.keys()))
            shown = next(filter(None, found), set())
        if len(shown) != 1:
            return dialect, doubtful
        return replace(dialect, shown=min(shown)), grouped if "," in shown else set()


def require_room_for_cells(source: str, rows: int, width: int) -> None:
    """Refuse a table that would not fit in memory together with its encoded inputs."""
    what = f"{source} has {rows:,} rows of {width:,} columns or more, which"
    require_room(_FLOATS_IN_A_CELL * rows * width, what)


class _Pass:
    """One pass over a grid's rows, which remarks on all that it leaves out."""

    def __init__(self, grid: Grid, rows: Iterator[Row], scratch: SpooledColumns | None) -> None:
        source, dialect = grid.source, grid.dialect
        self.source, self.dialect, self.separator = source, dialect, grid.separator
        self.unit, self.scratch = "line" if grid.separator else "row", scratch
        self.remarks: list[str] = []
        self.empty_rows = self.repeated_headers = 0
        self.is_laid_out, self.widest = False, _SHEET_COLUMNS
        """The most fields with which a row is held."""
        self.gaps: dict[int, tuple[int, int]] = {}
        """By its line, the empty lines right before a row, and how many of them have cells."""
        filled = rows if grid.is_tidy else self._without_empty(rows)
        if not (head := list(islice(filled, 1))):
            raise BrisknetError(f"{source} has no data rows")
        head += islice(filled, min(100, max(5, _HEAD_CELLS // len(head[0][1]))))
        self.layout = Layout(
            source, self.unit, head, replace(dialect, sep=grid.separator), grid.is_tidy
        )
        head, has_header = self.layout.head, dialect.header or grid.is_tidy
        self.is_laid_out, self.widest = True, max(len(cells) for _, cells in head)
        self.names = self.layout.names(self.remarks)
        self.header = head[0][1] if dialect.header and not (self.remarks or grid.is_tidy) else None
        if above := self.layout.above:
            self.remarks.append(
                f"the table starts at {self.unit} {head[0][0]}, below a title or notes "
                f"({quoted(above[0])})"
            )
        if not has_header:
            self.gaps.pop(head[0][0], None)
        for row in (subheadings := self.layout.subheadings()):
            self._leave_out(row, "units" if len(subheadings) == 1 else "part of the header")
        self.held, self.rest = head[has_header + len(subheadings) :], filled
        self._open_rows, self._first_line = grid.open_rows, self.held[0][0] if self.held else 0

    def gather(
        self, are_texts: dict[int, bool], dialect: Dialect, is_open: bool = False
    ) -> dict[int, "_Gatherer"]:
        """Gather the columns at these places, each as text or, if it can be, as numbers.

        While the file's decimal mark `is_open`, they note what may tell of it.
        """
        scratch, width = self.scratch, self.layout.width
        gatherers = {
            place: _Gatherer(dialect, is_text, scratch.column(width) if scratch else None, is_open)
            for place, is_text in are_texts.items()
        }
        batches = self._batches()
        texts = [place for place, is_text in are_texts.items() if is_text]
        if len(gatherers) == width > 4 * len(texts):
            batches = _after_numbers(batches, list(gatherers.values()), texts, dialect)
        cells: list[str] = []
        for batch in batches:
            cells += batch
            if len(cells) >= max(_GATHERED_CELLS, _FEWEST_GATHERED_ROWS * width):
                for place, gatherer in gatherers.items():
                    gatherer.add(cells[place::width])
                cells = []
        for place, gatherer in gatherers.items():
            gatherer.add(cells[place::width])
        for count, kind in (
            (self.empty_rows, "empty row"),
            (self.repeated_headers, "extra header"),
        ):
            if count:
                self.remarks.append(
                    f"{count:,} {kind}{' was' if count == 1 else 's were'} left out"
                )
        return gatherers

    def cells_at(self, places: Collection[int]) -> Iterator[set[str]]:
        """Give the different cells that some columns have, a few rows at a time."""
        for cells in self._batches():
            yield {cell for place in places for cell in cells[place :: self.layout.width]}

    def tail_of(self, place: int) -> set[str]:
        """Give a column's last cells, once all have been gathered."""
        return set(self._tail[place :: self.layout.width])

    def _batches(self) -> Iterator[list[str]]:
        """Give the cells of a few rows at a time. The last rows wait, as they may be a footer."""
        held, count = self.held, 0
        while more := list(islice(self.rest, max(1, _BATCH_CELLS // self.widest))):
            held += more
            if not self.scratch:
                require_room_for_cells(self.source, count := count + len(more), self.layout.width)
            yield self._cells_of(held[:-_MOST_FOOTER_ROWS])
            del held[:-_MOST_FOOTER_ROWS]
        end = self._end_of_data(held)
        if self.layout.may_be_sums(held[:end]):
            with self._open_rows() as rows:
                end -= are_sums(held[end - 1], (it for it in rows if it[0] >= self._first_line))
        self._tail = self._cells_of(held[:end])
        yield self._tail
        for row in held[end:]:
            self._leave_out(row, "a footer")

    def _without_empty(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Drop the empty rows, and cut short or refuse those that are far too wide to hold."""
        lines = filled = 0
        for row in rows:
            cells = row[1]
            if not (cells and cells[0].strip()) and not any(map(str.strip, cells)):
                self.empty_rows += 1
                lines, filled = lines + 1, filled + (len(cells) > 1 and self.separator != " ")
                continue
            if lines and self.dialect.keeps_empty_rows:
                self.gaps[row[0]], lines, filled = (lines, filled), 0, 0
            if len(cells) - self.widest <= _MOST_SPARE_FIELDS:
                yield row
            else:
                check_width(f"{self.source}, {self.unit} {row[0]},", extent(cells))
                yield row[0], self._trimmed(*row) if self.is_laid_out else cells[: self.widest]

    def _end_of_data(self, last: list[Row]) -> int:
        """Count those of the last rows that come before any footer."""
        for end in range(1, len(last)):
            line, cells = last[end - 1]
            after_gap = last[end][0] > line + "".join(cells).count("\n") + 1
            if all(self.layout.is_footer(row, after_gap) for row in last[end:]):
                return end
        return len(last)

    def _cells_of(self, batch: list[Row]) -> list[str]:
        """Lay the rows end to end, each at the table's width, without any repeat of the header."""
        width, header = self.layout.width, self.header
        if self.gaps:
            batch = [each for row in batch for each in (*self._empty_rows_before(row), row)]
        rows = [
            cells if len(cells) == width else self._trimmed(line, cells)
            for line, cells in batch
            if cells != header or width == 1
        ]
        self.repeated_headers += len(batch) - len(rows)
        return reduce(iadd, rows, [])

    def _empty_rows_before(self, row: Row) -> list[Row]:
        """Put back the rows of empty cells. A blank line is one only in a table of one column."""
        lines, filled = self.gaps.pop(row[0], (0, 0))
        count = 0 if row[1] == self.header else lines if self.layout.width == 1 else filled
        if count:
            require_room_for_cells(self.source, count, self.layout.width)
        self.empty_rows -= count
        return [(row[0], [""] * self.layout.width)] * count

    def _trimmed(self, line: int, cells: list[str]) -> list[str]:
        """Drop the blank cells beyond the table's width, or refuse a row that does not fit."""
        width = self.layout.width
        if extent(cells) <= width <= len(cells):
            return cells[:width]
        place = f"{self.source}, {self.unit} {line} ({quoted((line, cells))})"
        if self.separator is None:
            raise BrisknetError(
                f"{place}: a cell lies beside the table. Clear it, or name its column."
            )
        raise BrisknetError(
            f"{place}: too few or too many fields, {len(cells):,} where line "
            f"{self.layout.head[0][0]} has {width:,}. Mend the line, and quote any field that "
            f"holds {self.separator!r}. If that is not the separator, name it with --sep."
        )

    def _leave_out(self, row: Row, kind: str) -> None:
        self.remarks.append(f"{self.unit} {row[0]} ({quoted(row)}) was left out as {kind}")


class _Gatherer:
    """One column: numbers while every cell is one, and otherwise a string for each different text.

    With a `spool`, the cells move to it whenever they fill one of its chunks.
    """

    def __init__(
        self, dialect: Dialect, is_text: bool, spool: SpooledColumn | None, is_open: bool
    ) -> None:
        self._dialect, self._is_text, self._spool = dialect, is_text, spool
        self._is_late = self._has_long_codes = self._has_values = self.has_commas = False
        self._is_open = self._fits_thousands = is_open
        self._rows = self._fractions = self._hundreds = 0
        self._clear()

    def add(self, cells: list[str]) -> None:
        if self._is_open and not self.has_commas:
            self.has_commas = "," in "".join(cells)
        if self._is_late:
            return None
        if not self._is_text:
            try:
                return self.add_numbers(_as_numbers(cells, self._dialect))
            except ValueError:
                self._is_text, self._is_late = True, bool(self._numbers or self._spool)
                self._clear()
        self._texts += map(self._known.setdefault, cells, cells)
        if self._spool is not None:
            self._grow(8 * len(cells) + len("".join(cells)))
        return None

    def add_numbers(self, numbers: bytes) -> None:
        self._numbers.frombytes(numbers)
        self._grow(len(numbers))

    def needs_spelling(self) -> bool:
        """Tell whether to read the column again as text, for late text or for very long codes."""
        self._look_at_numbers()
        return self._is_late or self._has_long_codes

    def may_be_grouped(self) -> bool:
        """Tell whether the column has fractions, all of which could be thousands such as 1.234."""
        return self._fits_thousands and self._fractions > 0 and not self._is_text

    def has_many_hundreds(self) -> bool:
        """Tell whether more numbers are like 850 than three decimals would make by chance."""
        return 200 * self._hundreds > self._rows

    def is_empty(self) -> bool:
        self._look_at_numbers()
        return not (self._is_text or self._has_values)

    def take(self) -> NDArray[Any]:
        """Hand over the cells that are in memory."""
        self._look_at_numbers()
        cells = np.array(self._texts, object) if self._is_text else np.frombuffer(self._numbers)
        self._clear()
        return cells

    def spooled(self) -> SpooledColumn:
        """Move the last cells to the spool, and give that."""
        assert self._spool is not None
        self._spool.append(self.take())
        return self._spool

    def _grow(self, size: int) -> None:
        self._bytes += size
        if self._spool is not None and self._bytes >= self._spool.chunk_bytes:
            self._spool.append(self.take())

    def _clear(self) -> None:
        self._numbers = array("d")  # it grows in place, where joining would need twice the room
        self._texts: list[str] = []
        self._known: dict[str, str] = {}
        self._bytes = self._numbers_seen = 0

    def _look_at_numbers(self) -> None:
        sizes = np.abs(np.frombuffer(self._numbers)[self._numbers_seen :])
        self._numbers_seen = len(self._numbers)
        largest = float(np.fmax.reduce(sizes, initial=-1.0))
        self._has_values |= largest >= 0
        if largest >= _EXACT_INTEGERS:
            self._has_long_codes |= bool((sizes[sizes >= _EXACT_INTEGERS] < 2.0**64).any())
        self._fits_thousands &= largest < 1000
        if self._fits_thousands:
            self._rows += len(sizes)
            if len(fractions := sizes[sizes > np.floor(sizes)]):
                self._fits_thousands = bool(
                    ((fractions.round(3) == fractions) & (fractions > 1)).all()
                )
            self._fractions += len(fractions)
            self._hundreds += int((sizes >= 100).sum() - (fractions >= 100).sum())


def _after_numbers(
    batches: Iterator[list[str]], gatherers: list[_Gatherer], texts: list[int], dialect: Dialect
) -> Iterator[list[str]]:
    """Gather the batches before the first with text outside `texts`, and give the rest.

    Rows of nothing but numbers are converted as they lie, which is quicker than column by column.
    """
    rows, width = bytearray(), len(gatherers)

    def share_out() -> None:
        for place, column in enumerate(np.frombuffer(rows).reshape(-1, width).T):
            if place not in texts:
                gatherers[place].add_numbers(column.tobytes())

    for cells in batches:
        plain = cells.copy() if texts else cells
        for place in texts:
            plain[place::width] = ["0"] * (len(cells) // width)
        try:
            rows += _as_numbers(plain, dialect)
        except ValueError:
            batches = chain([cells], batches)
            break
        for place in texts:
            gatherers[place].add(cells[place::width])
        if len(rows) >= 8 * _MATRIX_CELLS:
            share_out()
            rows = bytearray()
    share_out()
    return batches


def _as_numbers(cells: list[str], dialect: Dialect) -> bytes:
    """Convert cells to float64, or raise ValueError unless each is a number or is missing."""
    plain, joined = cells, "".join(cells)
    if "_" in joined:  # 2020_01 would read as a number
        raise ValueError
    if dialect.point == ",":
        plain = "\n".join(cells).replace(",", ".").split("\n")
        if "." in joined or len(plain) != len(cells):
            plain = [""] * len(cells)  # each needs a closer look
    numbers = _float_parser()(plain)
    if isnan(sum(numbers)) and not MISSING_MARKS.issuperset(compress(cells, map(isnan, numbers))):
        numbers = [_number(cell, dialect) if isnan(it) else it for cell, it in zip(cells, numbers)]
    return struct.pack(f"{len(numbers)}d", *numbers)


def _number(cell: str, dialect: Dialect) -> float:
    """Convert a cell that is no plain number. One that is dressed up makes its column text."""
    word = cell.strip()
    if word in MISSING_MARKS or word in dialect.missing:
        return np.nan
    if not word.isascii() or (dialect.point == "," and "." in word):
        raise ValueError
    return float(word.replace(dialect.point, "."))


@cache
def _float_parser() -> Callable[[list[str]], list[float]]:
    """Make a function that converts many strings as `float` would, in a quarter of the time.

    It gives NaN for those that are no numbers.
    """
    from pydantic_core import SchemaValidator, core_schema

    cell = core_schema.float_schema()
    lenient = core_schema.with_default_schema(cell, default=np.nan, on_error="default")
    return SchemaValidator(core_schema.list_schema(lenient)).validate_python


def _are_labels(cells: set[str]) -> bool:
    """Tell whether numbers would lose something as floats, as 007 would, or 1.10 beside 1.1."""
    padded = filter(_PADDED.fullmatch, cells)
    return any(cell.isdigit() or cell.rstrip("0") in cells for cell in padded)
