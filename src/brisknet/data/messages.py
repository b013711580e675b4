"""Phrases and refusals that the readers of files and folders share."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from gzip import BadGzipFile
from pathlib import Path
from zipfile import BadZipFile

from brisknet.errors import BrisknetError

_MOST_LISTED = 5


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")


def left_out(names: Sequence[str], noun: str, reason: str) -> tuple[str, ...]:
    """Make a remark on what was left out, in a tuple that is empty if there are no names."""
    return (f"left out {counted(len(names), noun)} {reason}: {first_few(names)}",) if names else ()


@contextmanager
def naming_failures(path: Path) -> Iterator[None]:
    """Turn the errors of reading and unpacking a file into messages that name it."""
    try:
        yield
    except (BadGzipFile, BadZipFile, EOFError, NotImplementedError, zlib.error) as error:
        raise BrisknetError(f"{path} is damaged, or is not what its name says: {error}") from None
    except OSError as error:
        raise BrisknetError(f"{error.filename or path}: {error.strerror or error}") from None
