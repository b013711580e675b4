"""CSV, TSV and their kin.

The standard library's parser streams, takes any encoding, and knows the line that it is on.
"""

import csv
from collections import Counter
from collections.abc import Collection, Generator
from itertools import chain, islice
from pathlib import Path

from brisknet.data.dialect import Dialect
from brisknet.data.readers.grid import read_grid
from brisknet.data.readers.layout import Row
from brisknet.data.readers.opening import ENCODING_ADVICE, open_text
from brisknet.data.table import Table
from brisknet.errors import BrisknetError

_SEPARATORS = "\t;|,"
"""The comma loses a tie, since it also stands in names and numbers."""
_SAMPLE_LINES = 100
_SAMPLE_CHARACTERS = 2**18


def read_delimited(path: Path, as_text: Collection[str], dialect: Dialect) -> Table:
    with open_text(path, dialect) as file:
        stated = file.readline().lstrip("\ufeff").strip('"\n')  # Excel's way: sep=;
    is_stated = len(stated) == 5 and stated.lower().startswith("sep=")
    skipped = max(dialect.skip_rows, is_stated)
    separator = dialect.sep or (stated[-1] if is_stated else _separator(path, skipped, dialect))
    return read_grid(
        str(path), lambda: _rows(path, separator, skipped, dialect), as_text, dialect, separator
    )


def _rows(path: Path, separator: str, skipped: int, dialect: Dialect) -> Generator[Row, None, None]:
    with open_text(path, dialect) as file:
        first = file.readline().lstrip("\ufeff")
        if "\0" in first:
            raise BrisknetError(f"{path} is not plain text. {ENCODING_ADVICE}")
        lines = islice(chain([first], file), skipped, None)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        line = skipped + 1
        try:
            for cells in reader:
                yield line, cells
                line = skipped + reader.line_num + 1
        except csv.Error as error:
            raise BrisknetError(
                f"{path}, line {line}: a quote is not closed where its field ends ({error}). "
                'Write a quote inside a field twice, as in "a ""b""". '
                f"If the separator is not {separator!r}, name it with --sep."
            ) from None


def _separator(path: Path, skipped: int, dialect: Dialect) -> str:
    """The one that splits the most lines alike."""
    with open_text(path, dialect) as file:
        lines, size = [], 0
        for line in islice(filter(str.strip, islice(file, skipped, None)), _SAMPLE_LINES):
            lines.append(line.lstrip("\ufeff"))
            if (size := size + len(line)) > _SAMPLE_CHARACTERS:
                break
    best = max(_SEPARATORS, key=lambda separator: _agreement(lines, separator))
    if 2 * _agreement(lines, best) > len(lines) or any(best in line for line in lines[:1]):
        in_numbers = best in (dialect.decimal, dialect.thousands) and best not in lines[0]
        return "\t" if in_numbers else best
    return "\t" if dialect.point == "," else ","


def _agreement(lines: list[str], separator: str) -> int:
    widths: Counter[int] = Counter()
    try:
        widths.update(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
    except csv.Error:  # a field without end, which reading the file will report
        pass
    return max((times for width, times in widths.items() if width > 1), default=0)
