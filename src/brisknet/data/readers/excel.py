"""Sheets of Excel workbooks."""

from collections.abc import Collection, Iterator
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from xml.parsers.expat import ExpatError
from zipfile import BadZipFile, ZipFile

from brisknet.data.dialect import Dialect
from brisknet.data.readers.grid import Grid
from brisknet.data.readers.layout import Row
from brisknet.data.readers.opening import first_line
from brisknet.data.readers.workbook import Sheet, Workbook
from brisknet.data.table import Table
from brisknet.errors import BrisknetError, missing_extra

_DAY_OF_BARE_TIMES = "1899-12-31 "
_FAILURES = (BadZipFile, ExpatError, LookupError, RuntimeError, ValueError)


def read_excel(path: Path, as_text: Collection[str], dialect: Dialect) -> Table:
    if not (find_spec("fastexcel") and find_spec("polars")):
        raise missing_extra(f"reading {path}", "excel")
    import fastexcel

    try:
        with ZipFile(path) as archive:
            workbook = Workbook(path, archive)
            workbook.check(sheet := _sheet(path, workbook, dialect.sheet))
        book, name = fastexcel.read_excel(path), sheet.name
        # As text a number keeps only nine decimals, as a float a text is converted, and as a
        # boolean a text is null. Together they tell what each cell is.
        views = [
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind).to_polars()
            for kind in ("string", "float", "boolean")
        ]
    except BrisknetError:
        raise
    except (fastexcel.FastExcelError, *_FAILURES) as error:
        raise BrisknetError(f"{path} cannot be read as a workbook: {first_line(error)}") from None

    as_written = partial(_cell, dialect.point)

    def rows() -> Iterator[Row]:
        for line, row in enumerate(zip(*(view.iter_rows() for view in views)), 1):
            if line > dialect.skip_rows:
                yield line, list(map(as_written, *row))

    table = Grid(str(path), lambda: nullcontext(rows()), dialect).read(as_text)
    if (count := len(workbook.sheets)) > 1 and dialect.sheet is None:
        table.remarks.insert(0, f"read the sheet {name!r}, one of {count}; --sheet picks another")
    return table


def _sheet(path: Path, workbook: Workbook, wanted: str | None) -> Sheet:
    """By default, the first that is in view and has room for a table."""
    sheets = workbook.sheets
    if wanted is None:
        tables = (each for each in sheets if each.is_visible and workbook.has_table(each))
        return next(tables, sheets[0])
    numbered = {str(number): each for number, each in enumerate(sheets, 1)}
    if found := (numbered | {each.name.casefold(): each for each in sheets}).get(wanted.casefold()):
        return found
    names = [each.name for each in sheets]
    raise BrisknetError(f"{path} has no sheet {wanted!r}. --sheet may be any of {names}.")


def _cell(point: str, text: str | None, number: float | None, truth: bool | None) -> str:
    """As a CSV file with that decimal point would have it."""
    if text is None:
        return ""
    if number is None or truth is None or text in ("true", "false"):
        return text.removeprefix(_DAY_OF_BARE_TIMES).removesuffix(" 00:00:00")
    return repr(number).removesuffix(".0").replace(".", point)
