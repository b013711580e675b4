"""CSV, TSV and their kin: finding the separator, and parsing the lines into rows.

The standard library's parser reads every row. It streams, takes any encoding, and knows the line
that it is on. `grid` makes a table of the rows.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from statistics import mode

import numpy as np

from brisknet.data.cells import Dialect, looks_numeric
from brisknet.data.dates import holds_dates
from brisknet.data.readers.grid import Grid
from brisknet.data.readers.layout import Row
from brisknet.data.readers.opening import ENCODING_ADVICE, LONGEST_ROW, Lines, open_lines
from brisknet.data.table import Column
from brisknet.errors import BrisknetError

_SEPARATORS = "\t;|,"
"""The comma loses a tie, since it also stands in names and numbers."""
_RUN_OF_NUMBERS = re.compile(r"(?<!\S)(?:[-+]?[.,\d]++ ++)[-+]?[.,\d]++(?!\S)")
_SAMPLE_LINES = 100
_SAMPLE_CHARACTERS = 2**18


def open_delimited(path: Path, dialect: Dialect) -> Grid:
    """Find the separator from the file's first lines, and give its rows, still unread."""
    with _opened(path, dialect) as file:
        first = next(iter(file), "")
    if "\0" in first:
        raise BrisknetError(f"{path} is not plain text. {ENCODING_ADVICE}")
    stated = first.lstrip("\ufeff").strip('"\n')  # Excel's way: sep=;
    is_stated = len(stated) == 5 and stated.lower().startswith("sep=")
    skipped = max(dialect.skip_rows, is_stated)
    separator = dialect.sep or (stated[-1] if is_stated else _separator(path, skipped, dialect))

    @contextmanager
    def open_rows() -> Iterator[Iterator[Row]]:
        with _opened(path, dialect) as file:
            yield _rows(path, file, separator, skipped)

    return Grid(str(path), open_rows, dialect, separator)


def _opened(path: Path, dialect: Dialect) -> AbstractContextManager[Lines]:
    return open_lines(path, dialect.encoding, longest=LONGEST_ROW)


def _rows(path: Path, file: Lines, separator: str, skipped: int) -> Iterator[Row]:
    """Parse the lines below the `skipped` ones, and give each row with the line that starts it."""
    row_start = skipped + 1

    def blocks() -> Iterator[list[str]]:
        """Pass on the lines, and stop a row that quotes spread over too many of them."""
        block_start, row_characters = 1, 0
        for lines in filter(None, file.blocks):
            if block_start == 1:
                lines[0] = lines[0].lstrip("\ufeff")
            yield lines
            is_within_a_row = row_start <= block_start
            row_characters = row_characters + sum(map(len, lines)) if is_within_a_row else 0
            if row_characters > LONGEST_ROW:
                raise csv.Error(f"a row is over the limit of {LONGEST_ROW:,} characters")
            block_start += len(lines)

    lines = islice(chain.from_iterable(blocks()), skipped, None)
    spaced = map(_spaced, lines) if separator == " " else lines
    reader = csv.reader(spaced, delimiter=separator, skipinitialspace=True, strict=True)
    first_line = row_start
    try:
        for cells in reader:
            yield row_start, cells
            row_start = first_line + reader.line_num
    except csv.Error as error:
        raise _unclosed_quote(f"{path}, line {row_start}", separator, str(error)) from None


def _unclosed_quote(place: str, separator: str, cause: str) -> BrisknetError:
    problem = f"a quote is not closed where its field ends ({cause})"
    if "field limit" in cause:
        problem = (
            "a quote is not closed, or a field is longer than the limit of "
            f"{csv.field_size_limit():,} characters"
        )
    return BrisknetError(
        f'{place}: {problem}. Write a quote inside a field twice, as in "5"" disc". '
        f"If the separator is not {separator!r}, name it with --sep."
    )


def _separator(path: Path, skipped: int, dialect: Dialect) -> str:
    """Choose the separator that splits the most of the first lines into equally many fields."""
    with _opened(path, dialect) as file:
        lines, size = [], 0
        for line in islice(filter(str.strip, islice(file, skipped, None)), _SAMPLE_LINES):
            lines.append(line.lstrip("\ufeff"))
            if (size := size + len(line)) > _SAMPLE_CHARACTERS:
                break
    best = max(_SEPARATORS, key=lambda separator: _agreement(lines, separator))
    if _are_spaced(lines, best, dialect):
        return " "
    if best == "," and _are_one_column(lines, dialect):
        return "\t"
    if 2 * _agreement(lines, best) > len(lines) or any(best in line for line in lines[:1]):
        in_numbers = best in (dialect.decimal, dialect.thousands) and best not in lines[0]
        return "\t" if in_numbers else best
    return "\t" if dialect.point == "," else ","


def _spaced(line: str) -> str:
    """Turn tabs into spaces."""
    return line.replace("\t", " ").strip(" \n") + "\n"


def _are_one_column(lines: list[str], dialect: Dialect) -> bool:
    """Recognise a single name above numbers whose commas are their own, such as 1,5."""
    is_named = dialect.header and len(lines) > 1 and "," not in lines[0]
    return is_named and all(looks_numeric(line.strip()) for line in lines[1:])


def _are_spaced(lines: list[str], rival: str, dialect: Dialect) -> bool:
    """Tell whether spaces part the fields. They must give even rows with numbers of their own."""
    lines = [each for each in lines if not each.startswith("#")] or lines
    try:
        rows = list(csv.reader(map(_spaced, lines), delimiter=" ", skipinitialspace=True))
    except csv.Error:
        return False
    width = mode(map(len, rows or [[]]))
    even = [(line, row) for line, row in zip(lines, rows) if len(row) == width]
    is_named = dialect.header and bool(rows) and len(rows[0]) == width
    lacks_row_names = dialect.header and bool(rows) and 1 < len(rows[0]) == width - 1  # as R's does
    if width < 2 or len(even) < max(0.8 * (len(rows) - lacks_row_names), _agreement(lines, rival)):
        return False
    if 2 * _agreement(lines, rival) > len(lines):  # a stray tab, or decimal commas
        if len(even) < len(rows) or not _are_apart(even[-1][1], rival):
            return False
        is_uneven = rival == "\t" and _agreement(lines, rival) < len(lines)
        return is_uneven or all(_RUN_OF_NUMBERS.search(line) for line in lines[1:] or lines)
    if not is_named and all(_is_one_value(line.strip()) for line, _ in even):
        return False
    numbers = mode(sum(map(looks_numeric, row[:100])) for _, row in reversed(even))
    return numbers >= (1 if is_named else 2)


def _are_apart(cells: list[str], rival: str) -> bool:
    return all(rival not in cell or looks_numeric(cell) for cell in cells) and rival != ";"


def _is_one_value(text: str) -> bool:
    """Recognise a number or a date with spaces in it."""
    return looks_numeric(text) or holds_dates(Column("", "", np.array([text], object)))


def _agreement(lines: list[str], separator: str) -> int:
    """Count the lines that have the commonest number of fields, of those that have several."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):  # a field without end, which reading the file will report
        widths.update(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
    return max((times for width, times in widths.items() if width > 1), default=0)
