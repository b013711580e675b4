"""Opening a file that may be gzipped, as bytes or as lines, and the limits on what it holds."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO, TextIOWrapper
from itertools import chain
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from brisknet.errors import BrisknetError

ENCODING_ADVICE = (
    "Name its encoding, as in --encoding cp1252 or --encoding utf-16, or save it as 'CSV UTF-8'."
)
LONGEST_LINE = 16_000_000
"""In characters. It has room for a sparse row of a million values."""
LONGEST_ROW = 4_000_000
"""A CSV file's limit is lower, since all the fields of a row are held before they are counted."""

_BLOCK_CHARACTERS = 2**16
_SAMPLE_BYTES = 2**22
_MOST_BLANK_LINES, _MOST_BLANK_CHARACTERS = 2_000_000, 128_000_000
"""A spreadsheet may export a million empty rows below its table."""
_CONTENT = re.compile(r'[^\s,;|"]', re.ASCII)
_MOST_EXPANSION, _FREELY_UNPACKED_BYTES = 100, 32_000_000


class Lines:
    """A text's lines, which are refused if one is too long or too many in a row are blank."""

    def __init__(self, path: Path, file: TextIO, longest: int) -> None:
        self._path, self._file, self.longest = path, file, longest
        self._count = 0
        self.blocks = self._blocks()
        """Gives the next lines, many at a time."""

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self.blocks)

    def _blocks(self) -> Iterator[list[str]]:
        """Give lists of lines. Blank text waits for its end, so endless blanks cost no time."""
        waiting: list[str] = []
        blank_lines = blank_characters = 0
        for text in self._texts():
            if _CONTENT.search(text):
                yield from map(_split_lines, waiting)
                yield (lines := _split_lines(text))
                self._count += len(lines)
                waiting, blank_lines, blank_characters = [], 0, 0
                continue
            waiting.append(text)
            self._count += (count := text.count("\n"))
            blank_lines += count
            blank_characters += len(text)
            if blank_lines > _MOST_BLANK_LINES or blank_characters > _MOST_BLANK_CHARACTERS:
                raise BrisknetError(
                    f"{self._path}, line {self._count}: too many lines in a row are blank, or hold "
                    f"only separators. Remove them: the limit is {_MOST_BLANK_LINES:,} lines, or "
                    f"{_MOST_BLANK_CHARACTERS:,} characters."
                )
        yield from map(_split_lines, waiting)

    def _texts(self) -> Iterator[str]:
        """Read the text in pieces, each of which is some whole lines."""
        while text := self._file.read(_BLOCK_CHARACTERS):
            whole, end, last = text.rpartition("\n")
            yield whole + end
            last += self._file.readline(self.longest + 1 - len(last))
            if len(last) - last.endswith("\n") > self.longest:
                raise BrisknetError(
                    f"{self._path}, line {self._count + 1}: the line is longer than the limit of "
                    f"{self.longest:,} characters. The file may be damaged, or not be text."
                )
            yield last


def unpacked_size(path: Path) -> int:
    """Give the file's size in bytes. That of a gzipped one is estimated from how it starts."""
    size = path.stat().st_size
    if path.suffix.lower() != ".gz":
        return size
    with naming_damage(path), path.open("rb") as packed, gzip.open(packed) as file:
        return len(file.read(_SAMPLE_BYTES)) * size // max(packed.tell(), 1)


def format_suffix(path: Path) -> str:
    """Give the suffix that tells a file's format, in lower case and before any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_bytes(path: Path) -> BinaryIO:
    return cast(BinaryIO, gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


@contextmanager
def open_lines(
    path: Path, encoding: str | None = None, errors: str = "strict", longest: int = LONGEST_LINE
) -> Iterator[Lines]:
    """Open a text file for any reader. Any line end reads as a line feed."""
    encoding = encoding or "UTF-8"
    try:
        with naming_damage(path), TextIOWrapper(open_bytes(path), encoding, errors) as file:
            yield Lines(path, file, longest)
    except UnicodeError as error:
        raise BrisknetError(
            f"{path} is not {encoding} text{_excerpt(error)}. {ENCODING_ADVICE}"
        ) from None


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    """Turn the errors of unpacking a gzipped file into a message that names it."""
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BrisknetError(f"{path} is damaged, or is not what its name says: {error}") from None


def check_expansion(what: str, packed: int, unpacked: int) -> None:
    """Refuse a part of a file that a library would unpack whole, if it grows beyond reason."""
    if unpacked > max(_FREELY_UNPACKED_BYTES, _MOST_EXPANSION * packed):
        raise BrisknetError(
            f"{what} unpacks from {packed:,} bytes to {unpacked:,}. Above "
            f"{_FREELY_UNPACKED_BYTES // 10**6} MB, the limit is {_MOST_EXPANSION} times the "
            "packed size. If the file is sound, save the table as CSV."
        )


def first_line(error: Exception) -> str:
    """Cut a library's message short, since it may quote a whole row."""
    return str(error).strip().partition("\n")[0][:200]


def _excerpt(error: UnicodeError) -> str:
    if not isinstance(error, UnicodeDecodeError) or not error.start:
        return ""
    before = error.object[: error.start].rpartition(b"\n")[2][-30:]
    after = error.object[error.start :].splitlines()[0][:10]
    return f", in the line with {(before + after).decode('ascii', 'replace')!r}"


def _split_lines(text: str) -> list[str]:
    """Split at line feeds alone, where `str.splitlines` knows a dozen line ends."""
    return StringIO(text).readlines()
