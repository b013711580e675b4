"""Reading a sheet of an Excel workbook as a table.

fastexcel lays a sheet out as a full rectangle, and ends the process if that does not fit. So no
part of a file reaches it before `_Workbook` has looked through it, without holding its cells.
"""

import re
from array import array
from collections.abc import Callable, Collection, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from string import ascii_uppercase, digits
from typing import Any, TypeAlias
from xml.parsers import expat
from xml.parsers.expat import ExpatError
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from brisknet.data.cells import Dialect
from brisknet.data.notation import points_shown
from brisknet.data.readers.grid import Grid
from brisknet.data.readers.layout import Row
from brisknet.data.readers.opening import check_expansion, first_line
from brisknet.data.table import MOST_COLUMNS, Table
from brisknet.errors import BrisknetError, missing_extra
from brisknet.memory import require_room

_DAY_OF_BARE_TIMES = "1899-12-31 "
_IN_1900 = re.compile(r"1900-[-0-9]{5} [:.0-9]{8,15}")
_FAILURES = (BadZipFile, ExpatError, LookupError, RuntimeError, ValueError)
_OnElement: TypeAlias = Callable[[str, dict[str, str]], None]
_STRINGS, _STYLES = "xl/sharedstrings.xml", "xl/styles.xml"
_MOST_PART_BYTES = 2 * 10**9
_BLOCK_BYTES = 1 << 20
_FREELY_CLAIMED_STRINGS = 10**6
_FREE_CELLS = 500_000
"""A rectangle of so many is read however empty it is."""
_MOST_OVER_LINES_IN_USE, _MOST_OVER_CELLS_IN_USE = 4, 1000
_FLOATS_IN_A_CELL = 16


def read_excel(path: Path, as_text: Collection[str], dialect: Dialect) -> Table:
    if not (find_spec("fastexcel") and find_spec("polars")):
        raise missing_extra(f"reading {path}", "excel")
    import fastexcel

    try:
        with ZipFile(path) as archive:
            workbook = _Workbook(path, archive)
            workbook.check(sheet := _choose_sheet(path, workbook, dialect.sheet))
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

    dialect = replace(dialect, shown="," if points_shown(_marked_texts(*views)) == {","} else None)
    as_written = partial(_cell, dialect.point)
    are_spans = list(map(_holds_spans, views[0].iter_columns()))

    def rows() -> Iterator[Row]:
        for line, row in enumerate(zip(*(view.iter_rows() for view in views)), 1):
            if line > dialect.skip_rows:
                yield line, list(map(as_written, are_spans, *row))

    table = Grid(str(path), lambda: nullcontext(rows()), dialect).read(as_text)
    if (count := len(workbook.sheets)) > 1 and dialect.sheet is None:
        table.remarks.insert(0, f"read the sheet {name!r}, one of {count}; --sheet picks another")
    return table


def _choose_sheet(path: Path, workbook: "_Workbook", wanted: str | None) -> "_Sheet":
    """Find the wanted sheet, or by default the first that is in view and has room for a table."""
    sheets = workbook.sheets
    if wanted is None:
        tables = (each for each in sheets if each.is_visible and workbook.has_table(each))
        return next(tables, sheets[0])
    numbered = {str(number): each for number, each in enumerate(sheets, 1)}
    if found := (numbered | {each.name.casefold(): each for each in sheets}).get(wanted.casefold()):
        return found
    names = [each.name for each in sheets]
    raise BrisknetError(f"{path} has no sheet {wanted!r}. --sheet may be any of {names}.")


def _marked_texts(texts: Any, _: Any, truths: Any) -> Iterator[str]:
    """Give the text cells that may be numbers with a decimal mark."""
    for text, truth in zip(texts.iter_columns(), truths.iter_columns()):
        own = text.filter(truth.is_null()).drop_nulls()
        yield from own.filter(own.str.contains(r"\d[.,]\d") & (own.str.len_chars() < 40)).unique()


def _holds_spans(texts: Any) -> bool:
    """Tell whether a column's only dates are durations of over a day, which read as in 1900."""
    dates = texts.filter(texts.str.contains(r"^\d{4}-\d\d-\d\d "))
    return bool((dates < "1901").all() and (dates != "1900-01-01 00:00:00").any())


def _cell(
    point: str, is_span: bool, text: str | None, number: float | None, truth: bool | None
) -> str:
    """Spell a cell as a CSV file with that decimal point would have it."""
    if text is None:
        return ""
    if is_span and _IN_1900.fullmatch(text):
        moment = datetime.fromisoformat(text)
        # A spreadsheet counts a 29th of February that 1900 did not have.
        return str(moment - datetime(1899, 12, 31 if moment.month < 3 else 30))
    if number is None or truth is None or text in ("true", "false"):
        return text.removeprefix(_DAY_OF_BARE_TIMES).removesuffix(" 00:00:00")
    return repr(number).removesuffix(".0").replace(".", point)


@dataclass(frozen=True)
class _Sheet:
    name: str
    is_visible: bool
    part: str


class _Workbook:
    """A workbook's sheets, and where their cells lie, found by streaming through its XML."""

    def __init__(self, path: Path, archive: ZipFile) -> None:
        self._path, self._archive = path, archive
        self._parts = {_part_name(each.filename): each for each in archive.infolist()}
        if len(self._parts) < len(archive.infolist()):
            raise ValueError("two of its parts have the same name")
        self.sheets = self._sheets()
        self._string_lengths = self._strings()
        if _STYLES in self._parts:
            self._parse(_STYLES, None)
        self._spreads: dict[_Sheet, _Spread] = {}

    def has_table(self, sheet: _Sheet) -> bool:
        spread = self._spread(sheet)
        return min(len(spread.rows), len(spread.columns)) > 1

    def check(self, sheet: _Sheet) -> None:
        """Refuse a sheet that takes far more room than its cells do."""
        spread, source = self._spread(sheet), f"{self._path}, sheet {sheet.name!r}"
        if not spread.filled:
            return
        height, width = spread.lowest[0], spread.rightmost[1] - min(spread.columns) + 1
        room = max(
            _FREE_CELLS,
            min(
                _MOST_OVER_LINES_IN_USE * len(spread.rows) * len(spread.columns),
                _MOST_OVER_CELLS_IN_USE * spread.filled,
            ),
        )
        if height * width > room or width > MOST_COLUMNS >= len(spread.columns):
            is_below = height / len(spread.rows) >= width / len(spread.columns)
            limit = f"{room:,} cells" if height * width > room else f"{MOST_COLUMNS:,} columns"
            raise BrisknetError(
                f"{source}: the cell {_address(*spread.lowest if is_below else spread.rightmost)} "
                f"lies far from the rest. It stretches the sheet to {height:,} rows by {width:,} "
                f"columns, over the limit of {limit} for a sheet with {spread.filled:,} in use. "
                "Clear that cell, or pick another sheet with --sheet."
            )
        require_room(_FLOATS_IN_A_CELL * height * width + spread.characters, source)
        stored = self._parts[sheet.part].file_size + sum(self._string_lengths)
        check_expansion(f"{source}: its recurring text", stored, spread.characters)

    def _spread(self, sheet: _Sheet) -> "_Spread":
        if sheet not in self._spreads:
            spread = self._spreads[sheet] = _Spread(self._string_lengths)
            self._parse(sheet.part, spread.start, spread.texts.append)
            spread.end_cell()
        return self._spreads[sheet]

    def _sheets(self) -> list[_Sheet]:
        targets: dict[str, str] = {}
        sheets: list[_Sheet] = []

        def relate(tag: str, given: dict[str, str]) -> None:
            if _local(tag) == "Relationship":
                targets[given["Id"]] = "xl/" + _part_name(given["Target"]).removeprefix("xl/")

        def add(tag: str, given: dict[str, str]) -> None:
            if _local(tag) == "sheet":
                given = {_local(name): value for name, value in given.items()}
                is_visible = given.get("state", "visible") == "visible"
                sheets.append(_Sheet(given["name"], is_visible, targets[given["id"]]))

        self._parse("xl/_rels/workbook.xml.rels", relate)
        self._parse("xl/workbook.xml", add)
        if not sheets or len({each.name for each in sheets}) < len(sheets):
            raise ValueError("it has no sheets, or two of one name")
        return sheets

    def _strings(self) -> "array[int]":
        """Give the length of each shared string."""
        lengths = array("q")

        def start(tag: str, given: dict[str, str]) -> None:
            if _local(tag) == "si":
                lengths.append(0)
            elif (claimed := int(given.get("uniqueCount", 0))) > max(
                _FREELY_CLAIMED_STRINGS, self._parts[_STRINGS].file_size
            ):
                raise ValueError(f"it claims {claimed:,} strings, and has no room for them")

        def add(text: str) -> None:
            if lengths:
                lengths[-1] += len(text)

        if _STRINGS in self._parts:
            self._parse(_STRINGS, start, add)
        return lengths

    def _parse(
        self, part: str, on_element: _OnElement | None, on_text: Callable[[str], None] | None = None
    ) -> None:
        """Stream one part through the XML parser, or refuse it if it unpacks beyond reason."""
        if (member := self._parts.get(part)) is None:
            raise ValueError(f"it has no part {part}")
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise ValueError(f"its part {part} is not compressed as a workbook's are")
        source = f"{self._path}: its part {member.filename}"
        check_expansion(source, member.compress_size, member.file_size)
        if member.file_size > _MOST_PART_BYTES:
            raise BrisknetError(
                f"{source} unpacks to {member.file_size:,} bytes, over the limit of "
                f"{_MOST_PART_BYTES // 10**9} GB. Save the table as CSV."
            )
        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.CharacterDataHandler = on_element, on_text
        parser.StartDoctypeDeclHandler, parser.buffer_text = _refuse_doctype, True
        with self._archive.open(member) as file:
            while block := file.read(_BLOCK_BYTES):
                parser.Parse(block)
        parser.Parse(b"", True)


class _Spread:
    """The rows and columns, counted from one, of a sheet's cells that have a value."""

    def __init__(self, string_lengths: "array[int]") -> None:
        self.rows: set[int] = set()
        self.columns: set[int] = set()
        self.lowest = self.rightmost = (0, 0)
        self.filled = self.characters = 0
        self.texts: list[str] = []
        """The text met since the latest cell began."""
        self._string_lengths = string_lengths
        self._open_row = self._row = self._column = 0
        self._is_shared = False

    def start(self, tag: str, given: dict[str, str]) -> None:
        """Take in an element. A row or a cell that does not say where it is follows the last."""
        if ":" in tag:
            tag = _local(tag)
        if tag == "c":
            self.end_cell()
            self._is_shared = given.get("t") == "s"
            if address := given.get("r"):
                letters = address.rstrip(digits)
                self._row, self._column = int(address[len(letters) :]), _column_number(letters)
            else:
                self._row, self._column = self._open_row, self._column + 1
        elif tag in ("v", "is"):
            self._fill(self._row, self._column)
        elif tag == "row":
            self._open_row, self._column = int(given.get("r", self._open_row + 1)), 0

    def end_cell(self) -> None:
        if self._is_shared:
            with suppress(ValueError, IndexError):  # fastexcel says what is wrong
                self.characters += self._string_lengths[int("".join(self.texts))]
        self.texts.clear()

    def _fill(self, row: int, column: int) -> None:
        self.filled += 1
        if row not in self.rows:
            if row < 1:
                raise ValueError(f"a cell is in row {row}")
            self.rows.add(row)
            self.lowest = max(self.lowest, (row, column))
        if column not in self.columns:
            self.columns.add(column)
            if column > self.rightmost[1]:
                self.rightmost = row, column


def _part_name(name: str) -> str:
    return name.replace("\\", "/").lstrip("/").lower()


def _local(tag: str) -> str:
    return tag.rpartition(":")[2]


@cache
def _column_number(letters: str) -> int:
    if not (0 < len(letters) <= 3 and letters.isascii() and letters.isalpha()):
        raise ValueError(f"a cell is in the column {letters[:10]!r}")
    places = enumerate(reversed(letters.upper()))
    return sum((ascii_uppercase.index(letter) + 1) * int(26**place) for place, letter in places)


def _address(row: int, column: int) -> str:
    letters = ""
    while column:
        column, rest = divmod(column - 1, 26)
        letters = ascii_uppercase[rest] + letters
    return f"{letters}{row}"


def _refuse_doctype(*_: object) -> None:
    raise ValueError("it declares a document type, whose entities could grow without limit")
