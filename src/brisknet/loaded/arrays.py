"""Named arrays: checked as a caller gives them, and packed as .npz for the way to a server.

An archive from elsewhere is opened so that its size and count are known before it is expanded.
"""

import io
import math
import zipfile
from collections.abc import Mapping
from typing import IO, Any, cast

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from brisknet.data.arrays import as_float32, require_finite
from brisknet.errors import BrisknetError
from brisknet.model.network import Arrays

_NUMBERS = "biuf"
_MOST_ARRAYS = 20_000
"""This is more than the largest cascade has."""
_BOUNDED = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED
"""Python unpacks the other kinds whole, whatever size the archive states."""
_ENTRY_START = b"PK\x01\x02"
_BYTES_AN_ENTRY = 128
"""What the index may take on average: 46 bytes, and then the member's name."""


def checked(given: Any) -> Arrays:
    """Convert named arrays to finite float32. They may still be the caller's own arrays."""
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise BrisknetError(f"the arrays must come by name, and not as a {type(given).__name__}")
    return {name: _floats(name, each) for name, each in given.items()}


def copies(arrays: Arrays) -> Arrays:
    return {name: each.copy() for name, each in arrays.items()}


def packed(arrays: Arrays) -> bytes:
    """Write the arrays as an .npz file in memory."""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, each in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, each, allow_pickle=False)
    return content.getvalue()


def unpacked(file: IO[bytes], most_bytes: float = math.inf) -> dict[str, NDArray[Any]]:
    """Read an .npz file. Nothing is allocated until every header is found true and in the limit."""
    try:
        with opened_archive(file, _MOST_ARRAYS) as archive:
            members = archive.infolist()
            require_few_bytes(sum(_bytes_in(archive, each) for each in members), most_bytes)
            return {each.filename.removesuffix(".npy"): _read(archive, each) for each in members}
    except (BrisknetError, MemoryError):
        raise
    except Exception as error:  # zipfile, zlib and Python's parser have a dozen kinds between them
        raise BrisknetError(f"that is not an .npz file of numbers: {error}") from None


def require_few_bytes(count: int, most: float, what: str = "the arrays") -> None:
    if count > most:
        raise BrisknetError(f"{what} would take {count:,} bytes, and the limit here is {most:,}")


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


def _floats(name: str, values: Any) -> NDArray[np.float32]:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError):
        raise BrisknetError(f"{name} must be an array, with rows of one length") from None
    if array.dtype.kind not in _NUMBERS or np.ma.is_masked(values):
        raise BrisknetError(f"{name} must be a dense array of numbers, with none missing")
    if array.ndim not in (1, 2) or not array.size:
        raise BrisknetError(f"{name} must be a vector or a matrix, not of the shape {array.shape}")
    return require_finite(as_float32(array), name)


def _bytes_in(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> int:
    """Check a member's header, and give its size as it is, or as float32 if that is more."""
    with archive.open(member) as file:
        if npy.read_magic(file) != (1, 0):  # later ones may state a header of gigabytes
            raise ValueError(f"{member.filename} is not in version 1.0 of the .npy format")
        shape, _, dtype = npy.read_array_header_1_0(file)
    if dtype.kind not in _NUMBERS:
        raise ValueError(f"{member.filename} has the type {dtype}")
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > member.file_size:
        raise ValueError(f"{member.filename} is too short for the shape {shape}")
    return math.prod(shape) * max(4, dtype.itemsize)


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    with archive.open(member) as file:
        return npy.read_array(file, allow_pickle=False)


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
