"""From rows of text, as a CSV file or a sheet has them, to a table."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.dialect import Dialect
from brisknet.data.readers.gathering import Gatherer
from brisknet.data.readers.layout import Layout, Row, extent, quoted
from brisknet.data.table import Table, check_names, check_width, folded
from brisknet.errors import BrisknetError
from brisknet.memory import require_room

_BATCH_CELLS = 5_000
"""Few enough that a batch's strings stay in the processor's cache."""
_MOST_FOOTER_ROWS = 20
_SHEET_COLUMNS = 16_384
"""A spreadsheet may export them all, however few the table fills."""
_MOST_SPARE_FIELDS = 100
_FLOATS_IN_A_CELL = 3
"""It takes eight bytes in the table, and four as an input."""
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_FRACTION = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")


class Rows:
    """One pass over a source's rows."""

    separator: str | None = None

    def __init__(self, rows: Iterator[Row]) -> None:
        self.one_by_one = rows

    def in_bulk(self, are_texts: Sequence[bool]) -> list[NDArray[Any]] | None:
        """The columns of the next many rows, if they are regular and not the last."""
        return None


def read_grid(
    source: str,
    rows: Callable[[], AbstractContextManager[Rows]],
    as_text: Collection[str],
    dialect: Dialect,
) -> Table:
    """Calls `rows` again if a column of numbers turns out to hold text further down."""
    texts = set(map(folded, as_text))
    with rows() as each:
        grid = _Grid(source, each, dialect)
        names = [name or f"column{place}" for place, name in enumerate(grid.names)]
        check_names(source, names)
        are_texts = [folded(name) in texts for name in names]
        if each.separator and dialect.decimal is None and dialect.thousands is None:
            _refuse_doubtful_points(grid, are_texts)
        gatherers = grid.gather(dict(enumerate(are_texts)))
    if late := [place for place, gatherer in gatherers.items() if gatherer.needs_spelling()]:
        with rows() as each:
            gatherers |= _Grid(source, each, dialect).gather(dict.fromkeys(late, True))
    cells: dict[str, NDArray[Any]] = {}
    for place, name in enumerate(names):
        column = gatherers.pop(place).cells()
        if grid.names[place] or not dialect.header or not _is_empty(column):
            cells[name] = column
    return Table(source, cells, dialect=dialect, remarks=grid.remarks)


def require_room_for_cells(source: str, rows: int, width: int) -> None:
    what = f"{source} has {rows:,} rows of {width:,} columns or more, which"
    require_room(_FLOATS_IN_A_CELL * rows * width, what)


class _Grid:
    """One pass over the rows, which counts all that it leaves out."""

    def __init__(self, source: str, rows: Rows, dialect: Dialect) -> None:
        self.source, self.dialect, self.separator = source, dialect, rows.separator
        self.unit, self.in_bulk = "line" if rows.separator else "row", rows.in_bulk
        self.remarks: list[str] = []
        self.empty_rows = self.repeated_headers = 0
        self.is_laid_out, self.widest = False, _SHEET_COLUMNS
        """The most fields with which a row is held."""
        filled = self._without_empty(rows.one_by_one)
        if not (head := list(islice(filled, 1))):
            raise BrisknetError(f"{source} has no data rows")
        head += islice(filled, min(100, max(5, _BATCH_CELLS // len(head[0][1]))))
        self.layout = Layout(source, self.unit, head, dialect)
        self.is_laid_out, self.widest = True, max(len(cells) for _, cells in head)
        self.names = self.layout.names(self.remarks)
        self.header = head[0][1] if dialect.header and not self.remarks else None
        if has_units := self.layout.has_units():
            self._leave_out(head[1], "units")
        self.held, self.rest = head[dialect.header + has_units :], filled

    def gather(self, are_texts: dict[int, bool]) -> dict[int, Gatherer]:
        """The columns at these places. The last few rows wait, since they may be a footer."""
        gatherers = {place: Gatherer(self.dialect, text) for place, text in are_texts.items()}
        held, count = self.held, 0
        while more := list(islice(self.rest, max(50, _BATCH_CELLS // self.widest))):
            held += more
            bulk = self._next_in_bulk(gatherers)
            count += len(more) + (len(bulk[0]) if bulk else 0)
            require_room_for_cells(self.source, count, self.layout.width)
            ready = len(held) if bulk else max(0, len(held) - _MOST_FOOTER_ROWS)
            self._add(held[:ready], gatherers)
            del held[:ready]
            for place, gatherer in gatherers.items() if bulk else ():
                gatherer.add_parsed(bulk[place])
        end = self._end_of_data(held)
        self._add(held[:end], gatherers)
        for row in held[end:]:
            self._leave_out(row, "a footer")
        for count, kind in (
            (self.empty_rows, "empty row"),
            (self.repeated_headers, "extra header"),
        ):
            if count:
                self.remarks.append(
                    f"{count:,} {kind}{' was' if count == 1 else 's were'} left out"
                )
        return gatherers

    def _without_empty(self, rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            cells = row[1]
            if not (cells and cells[0].strip()) and not any(map(str.strip, cells)):
                self.empty_rows += 1
            elif len(cells) - self.widest <= _MOST_SPARE_FIELDS:
                yield row
            else:
                check_width(f"{self.source}, {self.unit} {row[0]},", extent(cells))
                yield row[0], self._trimmed(*row) if self.is_laid_out else cells[: self.widest]

    def _next_in_bulk(self, gatherers: dict[int, Gatherer]) -> list[NDArray[Any]]:
        are_texts = [
            gatherers[place].is_text if place in gatherers else not numeric
            for place, numeric in enumerate(self.layout.numeric)
        ]
        return self.in_bulk(are_texts) or []

    def _end_of_data(self, last: list[Row]) -> int:
        for end in range(1, len(last)):
            line, cells = last[end - 1]
            after_gap = last[end][0] > line + "".join(cells).count("\n") + 1
            if all(self.layout.is_footer(row, after_gap) for row in last[end:]):
                return end
        return len(last)

    def _add(self, batch: list[Row], gatherers: dict[int, Gatherer]) -> None:
        width = self.layout.width
        rows = [
            cells if len(cells) == width else self._trimmed(line, cells)
            for line, cells in batch
            if cells != self.header or width == 1
        ]
        self.repeated_headers += len(batch) - len(rows)
        flat = list(chain.from_iterable(rows))
        for place, gatherer in gatherers.items():
            gatherer.add(flat[place::width])

    def _trimmed(self, line: int, cells: list[str]) -> list[str]:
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


def _refuse_doubtful_points(grid: _Grid, are_texts: Sequence[bool]) -> None:
    """1.234 may be over a thousand, unless some other number shows that points are decimal.

    The doubt is real with semicolons, which go with decimal commas, and where 1.230 stands beside
    850, since a program that pads fractions would have written 850.000.
    """
    layout = grid.layout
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


def _is_empty(column: NDArray[Any]) -> bool:
    return column.dtype.kind == "f" and bool(np.isnan(column).all())
