"""Opening a file that may be gzipped, as bytes or as text."""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from brisknet.data.dialect import Dialect
from brisknet.errors import BrisknetError

ENCODING_ADVICE = (
    "Name its encoding, as in --encoding cp1252 or --encoding utf-16, or save it as 'CSV UTF-8'."
)


def format_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_bytes(path: Path) -> BinaryIO:
    return cast(BinaryIO, gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


@contextmanager
def open_text(path: Path, dialect: Dialect) -> Iterator[TextIO]:
    """Any line end reads as a line feed."""
    encoding = dialect.encoding or "UTF-8"
    try:
        with TextIOWrapper(open_bytes(path), encoding) as file:
            yield file
    except UnicodeError as error:
        raise BrisknetError(
            f"{path} is not {encoding} text{_excerpt(error)}. {ENCODING_ADVICE}"
        ) from None


def first_line(error: Exception) -> str:
    """Of a library's message, which may quote a whole row."""
    return str(error).strip().partition("\n")[0][:200]


def _excerpt(error: UnicodeError) -> str:
    if not isinstance(error, UnicodeDecodeError) or not error.start:
        return ""
    before = error.object[: error.start].rpartition(b"\n")[2][-30:]
    after = error.object[error.start :].splitlines()[0][:10]
    return f", in the line with {(before + after).decode('ascii', 'replace')!r}"
