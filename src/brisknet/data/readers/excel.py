"""Sheets of Excel workbooks."""

from collections.abc import Collection, Iterator
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from brisknet.data.dialect import Dialect
from brisknet.data.readers.grid import Rows, read_grid
from brisknet.data.readers.layout import Row
from brisknet.data.readers.opening import first_line
from brisknet.data.table import Table
from brisknet.errors import BrisknetError, missing_extra

_DAY_OF_BARE_TIMES = "1899-12-31 "


def read_excel(path: Path, as_text: Collection[str], dialect: Dialect) -> Table:
    if not (find_spec("fastexcel") and find_spec("polars")):
        raise missing_extra(f"reading {path}", "excel")
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        name = _sheet_name(path, book, dialect.sheet)
        # As text a number keeps only nine decimals, as a float a text is converted, and as a
        # boolean a text is null. Together they tell what each cell is.
        views = [
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind).to_polars()
            for kind in ("string", "float", "boolean")
        ]
    except fastexcel.FastExcelError as error:
        raise BrisknetError(f"{path} cannot be read as a workbook: {first_line(error)}") from None

    def rows() -> Iterator[Row]:
        for line, row in enumerate(zip(*(view.iter_rows() for view in views)), 1):
            if line > dialect.skip_rows:
                yield line, [_cell(dialect.point, *cell) for cell in zip(*row)]

    table = read_grid(str(path), lambda: nullcontext(Rows(rows())), as_text, dialect)
    if (count := len(book.sheet_names)) > 1 and dialect.sheet is None:
        table.remarks.insert(0, f"read the sheet {name!r}, one of {count}; --sheet picks another")
    return table


def _sheet_name(path: Path, book: Any, wanted: str | None) -> str:
    """By default, the first that is in view and has room for a table."""
    names: list[str] = book.sheet_names
    if wanted is None:
        sheets = (book.load_sheet(name, header_row=None) for name in names)
        tables = (
            sheet.name
            for sheet in sheets
            if sheet.visible == "visible" and min(sheet.width, sheet.height) > 1
        )
        return next(tables, names[0])
    numbered = {str(number): name for number, name in enumerate(names, 1)}
    if found := (numbered | {name.casefold(): name for name in names}).get(wanted.casefold()):
        return found
    raise BrisknetError(f"{path} has no sheet {wanted!r}. --sheet may be any of {names}.")


def _cell(point: str, text: str | None, number: float | None, truth: bool | None) -> str:
    """As a CSV file with that decimal point would have it."""
    if text is None:
        return ""
    if number is None or truth is None or text in ("true", "false"):
        return text.removeprefix(_DAY_OF_BARE_TIMES).removesuffix(" 00:00:00")
    return repr(number).removesuffix(".0").replace(".", point)
