"""Opening a zip archive from elsewhere, whose size and count are known before it is expanded."""

import zipfile
from typing import IO, Any, cast

from brisknet.errors import BrisknetError

_BOUNDED = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED
"""Python unpacks the other kinds whole, whatever size the archive states."""
_ENTRY_START = b"PK\x01\x02"
_BYTES_AN_ENTRY = 128
"""What the index may take on average: 46 bytes, and then the member's name."""


class TooManyMembersError(BrisknetError):
    pass


def opened_archive(file: IO[bytes], most_members: int) -> zipfile.ZipFile:
    """Open an archive whose members cannot expand beyond the sizes that they state."""
    guarded = _Guarded(file, most_members)
    archive = zipfile.ZipFile(cast(IO[bytes], guarded))
    guarded.read = file.read  # type: ignore[method-assign]
    for each in archive.infolist():
        if each.compress_type not in _BOUNDED:
            raise zipfile.BadZipFile(f"{each.filename!r} is not compressed by the usual deflate")
    return archive


class _Guarded:
    """A file that refuses to give too large an index.

    `ZipFile` takes the index in one read, and then makes objects ten times its size.
    """

    def __init__(self, file: IO[bytes], most_members: int) -> None:
        self._file, self._most = file, most_members

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int = -1, /) -> bytes:
        if size <= self._most * _BYTES_AN_ENTRY:
            content = self._file.read(size)
            if content.count(_ENTRY_START) <= self._most:
                return content
        raise TooManyMembersError(
            f"the archive lists too much: the limit is {self._most:,} members, "
            f"in an index of {self._most * _BYTES_AN_ENTRY:,} bytes"
        )
