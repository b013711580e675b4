"""From rows of text, as a CSV file or a sheet has them, to a table's columns.

The rows stream through in small batches. The first ones show the `Layout`, the last ones wait in
case they are a footer, and each column gathers its cells as numbers for as long as it can. The
columns end up in memory, or in a scratch file if the table is too large to hold.
"""

import re
import struct
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, reduce
from itertools import chain, compress, islice
from math import isnan
from operator import iadd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.cells import MISSING_MARKS, Dialect, number_in
from brisknet.data.readers.layout import Layout, Row, extent, quoted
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
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_FRACTION = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Grid:
    """Rows of text that hold a table, and that can be gone through more than once."""

    source: str
    open_rows: Callable[[], AbstractContextManager[Iterator[Row]]]
    dialect: Dialect
    separator: str | None = None
    """Of a text file's fields. A sheet has none."""

    def read(self, as_text: Collection[str]) -> Table:
        """Read the table into memory. The columns `as_text` stay as they are written."""
        gatherers, remarks = self._gather(as_text, None)
        cells = {name: gatherers.pop(name).take() for name in list(gatherers)}
        return Table(self.source, cells, dialect=self.dialect, remarks=remarks)

    def spool(self, as_text: Collection[str]) -> tuple[dict[str, SpooledColumn], list[str]]:
        """Read the table into a scratch file, and give its columns and its remarks."""
        gatherers, remarks = self._gather(as_text, SpooledColumns())
        return {name: each.spooled() for name, each in gatherers.items()}, remarks

    def _gather(
        self, as_text: Collection[str], scratch: SpooledColumns | None
    ) -> tuple[dict[str, "_Gatherer"], list[str]]:
        """Gather every column. Those whose numbers turn out to be text take a second pass."""
        texts = set(map(folded, as_text))
        with self.open_rows() as rows:
            first = _Pass(self, rows, scratch)
            names = [name or f"column{place}" for place, name in enumerate(first.names)]
            check_names(self.source, names)
            are_texts = [folded(name) in texts for name in names]
            if self.separator and self.dialect.decimal is None and self.dialect.thousands is None:
                _refuse_doubtful_points(self, first.layout, are_texts)
            gatherers = first.gather(dict(enumerate(are_texts)))
        if late := [place for place, each in gatherers.items() if each.needs_spelling()]:
            with self.open_rows() as rows:
                gatherers |= _Pass(self, rows, scratch).gather(dict.fromkeys(late, True))
        kept = {
            name: gatherers[place]
            for place, name in enumerate(names)
            if first.names[place] or not self.dialect.header or not gatherers[place].is_empty()
        }
        return kept, first.remarks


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
        filled = self._without_empty(rows)
        if not (head := list(islice(filled, 1))):
            raise BrisknetError(f"{source} has no data rows")
        head += islice(filled, min(100, max(5, _HEAD_CELLS // len(head[0][1]))))
        self.layout = Layout(source, self.unit, head, dialect)
        self.is_laid_out, self.widest = True, max(len(cells) for _, cells in head)
        self.names = self.layout.names(self.remarks)
        self.header = head[0][1] if dialect.header and not self.remarks else None
        if has_units := self.layout.has_units():
            self._leave_out(head[1], "units")
        self.held, self.rest = head[dialect.header + has_units :], filled

    def gather(self, are_texts: dict[int, bool]) -> dict[int, "_Gatherer"]:
        """Gather the columns at these places, each as text or, if it can be, as numbers."""
        scratch, width = self.scratch, self.layout.width
        gatherers = {
            place: _Gatherer(self.dialect, is_text, scratch.column(width) if scratch else None)
            for place, is_text in are_texts.items()
        }
        batches = self._batches()
        if not any(are_texts.values()):
            batches = _after_numbers(batches, list(gatherers.values()), self.dialect)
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
        yield self._cells_of(held[:end])
        for row in held[end:]:
            self._leave_out(row, "a footer")

    def _without_empty(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Drop the empty rows, and cut short or refuse those that are far too wide to hold."""
        for row in rows:
            cells = row[1]
            if not (cells and cells[0].strip()) and not any(map(str.strip, cells)):
                self.empty_rows += 1
            elif len(cells) - self.widest <= _MOST_SPARE_FIELDS:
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
        rows = [
            cells if len(cells) == width else self._trimmed(line, cells)
            for line, cells in batch
            if cells != header or width == 1
        ]
        self.repeated_headers += len(batch) - len(rows)
        return reduce(iadd, rows, [])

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

    def __init__(self, dialect: Dialect, is_text: bool, spool: SpooledColumn | None) -> None:
        self._dialect, self._is_text, self._spool = dialect, is_text, spool
        self._is_late = self._has_long_codes = self._has_values = False
        self._clear()

    def add(self, cells: list[str]) -> None:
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


def _after_numbers(
    batches: Iterator[list[str]], gatherers: list[_Gatherer], dialect: Dialect
) -> Iterator[list[str]]:
    """Gather the batches before the first that has any text, and give the rest.

    Rows of nothing but numbers are converted as they lie, which is quicker than column by column.
    """
    rows = bytearray()

    def share_out() -> None:
        for gatherer, column in zip(gatherers, np.frombuffer(rows).reshape(-1, len(gatherers)).T):
            gatherer.add_numbers(column.tobytes())

    for cells in batches:
        try:
            rows += _as_numbers(cells, dialect)
        except ValueError:
            batches = chain([cells], batches)
            break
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
    """Convert a cell that is no plain number. Times of day stay text in a plain file."""
    word = cell.strip()
    if word in MISSING_MARKS or word in dialect.missing:
        return np.nan
    if word.isascii() and dialect.point == "." and not dialect.thousands:
        return float(word)
    if (number := number_in(word, dialect)) is None:
        raise ValueError
    return number


@cache
def _float_parser() -> Callable[[list[str]], list[float]]:
    """Make a function that converts many strings as `float` would, in a quarter of the time.

    It gives NaN for those that are no numbers.
    """
    from pydantic_core import SchemaValidator, core_schema

    cell = core_schema.float_schema()
    lenient = core_schema.with_default_schema(cell, default=np.nan, on_error="default")
    return SchemaValidator(core_schema.list_schema(lenient)).validate_python


def _refuse_doubtful_points(grid: Grid, layout: Layout, are_texts: Sequence[bool]) -> None:
    """Refuse 1.234 where it may be over a thousand, and no other number shows that it is not.

    The doubt is real with semicolons, which go with decimal commas, and where 1.230 stands beside
    850, since a program that pads fractions would have written 850.000.
    """
    columns = [
        column
        for column, numeric, is_text in zip(layout.columns, layout.numeric, are_texts)
        if numeric and not is_text
    ]
    fractions = [cell for column in columns for cell in column if _FRACTION.fullmatch(cell)]
    if not fractions or not all(map(_MAYBE_THOUSANDS.fullmatch, fractions)):
        return
    if grid.separator == ";" or any(
        any(map(str.isdigit, column)) and any("." in cell and cell[-1] == "0" for cell in column)
        for column in columns
    ):
        example = fractions[0]
        line = next(line for line, cells in layout.head if example in map(str.strip, cells))
        whole = example.replace(".", "")
        raise BrisknetError(
            f"{grid.source}, line {line}: {example} may be a fraction or {whole}. "
            'Give --decimal "." for the first, or --thousands "." for the second.'
        )
