"""CSV, TSV and their kin.

The standard library's parser says what the rows are, since it knows the line that it is on.
"""

import csv
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from brisknet.data.dialect import Dialect
from brisknet.data.readers.bulk import parse_block
from brisknet.data.readers.grid import Rows, read_grid
from brisknet.data.readers.layout import Row
from brisknet.data.readers.opening import ENCODING_ADVICE, LONGEST_ROW, Lines, open_lines
from brisknet.data.table import Table
from brisknet.errors import BrisknetError

_SEPARATORS = "\t;|,"
"""The comma loses a tie, since it also stands in names and numbers."""
_SAMPLE_LINES = 100
_SAMPLE_CHARACTERS = 2**18
_BLOCK_CHARACTERS = 2**23
_FEWEST_BULK_CELLS = 500_000
_LAST_LINES = 100
"""These are never taken in bulk, since they may be a footer."""


def read_delimited(path: Path, as_text: Collection[str], dialect: Dialect) -> Table:
    with _opened(path, dialect) as file:
        stated = next(iter(file), "").lstrip("\ufeff").strip('"\n')  # Excel's way: sep=;
    is_stated = len(stated) == 5 and stated.lower().startswith("sep=")
    skipped = max(dialect.skip_rows, is_stated)
    separator = dialect.sep or (stated[-1] if is_stated else _separator(path, skipped, dialect))

    @contextmanager
    def rows() -> Iterator[Rows]:
        with _opened(path, dialect) as file:
            yield _Lines(path, file, separator, skipped, dialect)

    return read_grid(str(path), rows, as_text, dialect)


def _opened(path: Path, dialect: Dialect) -> AbstractContextManager[Lines]:
    return open_lines(path, dialect.encoding, longest=LONGEST_ROW)


class _Lines(Rows):
    """Reads a block of lines ahead, and hands them out row by row or in bulk."""

    separator: str
    _is_full: bool
    """Whether the latest block ended at its size, and not at the end of the file."""

    def __init__(
        self, path: Path, file: Lines, separator: str, skipped: int, dialect: Dialect
    ) -> None:
        self.path, self.separator, self.dialect = path, separator, dialect
        self._blocks = file.blocks
        self._ahead = self._next_block()
        self._taken, self._is_untried = 0, True
        self._row_start = 0
        """The line on which the latest row starts."""
        first = self._ahead.popleft() if self._ahead else ""
        if "\0" in first:
            raise BrisknetError(f"{path} is not plain text. {ENCODING_ADVICE}")
        self._ahead.appendleft(first.lstrip("\ufeff"))
        super().__init__(self._parsed(skipped))

    def in_bulk(self, are_texts: Sequence[bool]) -> list[NDArray[Any]] | None:
        is_untried, self._is_untried = self._is_untried, False
        count = len(self._ahead) - _LAST_LINES
        if not is_untried or count < _LAST_LINES or count * len(are_texts) < _FEWEST_BULK_CELLS:
            return None
        lines = list(self._ahead)
        if columns := parse_block(lines[:count], self.separator, are_texts, self.dialect):
            self._ahead, self._taken = deque(lines[count:]), self._taken + count
        return columns

    def _parsed(self, skipped: int) -> Iterator[Row]:
        lines = self._lines()
        deque(islice(lines, skipped), maxlen=0)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        while True:
            line = self._row_start = self._taken + 1
            try:
                yield line, next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                raise self._unclosed(str(error)) from None

    def _unclosed(self, cause: str) -> BrisknetError:
        problem = f"a quote is not closed where its field ends ({cause})"
        if "field limit" in cause:
            problem = (
                "a quote is not closed, or a field is longer than the limit of "
                f"{csv.field_size_limit():,} characters"
            )
        return BrisknetError(
            f"{self.path}, line {self._row_start}: {problem}. "
            'Write a quote inside a field twice, as in "5"" disc". '
            f"If the separator is not {self.separator!r}, name it with --sep."
        )

    def _lines(self) -> Iterator[str]:
        block_start = 0
        while self._ahead:
            self._taken += 1
            yield self._ahead.popleft()
            if not self._ahead:
                if self._is_full and 0 < self._row_start <= block_start:  # it spans the block
                    raise self._unclosed(f"a row is over the limit of {LONGEST_ROW:,} characters")
                self._ahead, self._is_untried, block_start = self._next_block(), True, self._taken

    def _next_block(self) -> deque[str]:
        block: deque[str] = deque()
        size = 0
        for lines in self._blocks:
            block += lines
            if (size := size + len("".join(lines))) >= _BLOCK_CHARACTERS:
                break
        self._is_full = size >= _BLOCK_CHARACTERS
        return block


def _separator(path: Path, skipped: int, dialect: Dialect) -> str:
    """The one that splits the most lines alike."""
    with _opened(path, dialect) as file:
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
    with suppress(csv.Error):  # a field without end, which reading the file will report
        widths.update(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
    return max((times for width, times in widths.items() if width > 1), default=0)
