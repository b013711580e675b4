"""What the header of a NumPy array promises, and whether the file keeps that promise."""

import warnings
from io import BytesIO
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from brisknet.data.readers.opening import first_line
from brisknet.errors import BrisknetError
from brisknet.memory import require_room

HEADER_FAILURES = (ValueError, TypeError, SyntaxError, TokenError, RuntimeError, OverflowError)
_MOST_HEADER_BYTES = 1 << 16
"""NumPy allows fewer, but reads all that a header claims before it counts them."""


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    shape, _, dtype = read_whole_header(file)
    return shape, dtype


def read_whole_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Give the shape, whether the array is in Fortran's order, and the type."""
    is_first_version = npy.read_magic(file) == (1, 0)
    stated = file.read(2 if is_first_version else 4)
    if (length := int.from_bytes(stated, "little")) > _MOST_HEADER_BYTES:
        raise ValueError(f"its header claims to be {length:,} bytes long")
    read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):  # Python's parser reads the header
        shape, is_by_columns, dtype = read(BytesIO(stated + file.read(length)))
    if min(shape, default=0) < 0:
        raise ValueError(f"its header gives the shape {shape}")
    if not dtype.itemsize:
        raise ValueError(f"its header gives the type {dtype}, which holds nothing")
    return shape, is_by_columns, dtype


def open_member(archive: ZipFile, name: str) -> IO[bytes]:
    """Open an array in an .npz file. Python would unpack a bzip2 or LZMA member all at once."""
    if archive.getinfo(name).compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise ValueError(f"{name} is not compressed as NumPy does it")
    return archive.open(name)


def check_claim(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], held: int | None) -> None:
    """Before allocating for a header. `held` counts the bytes after it, where that is known."""
    if held is not None:
        _require_whole(path, shape, dtype, held)
    require_room(
        prod(shape) * dtype.itemsize // 4, f"{path}, whose header gives the shape {shape},"
    )


def mapped_array(path: Path) -> NDArray[Any] | None:
    """None unless it is a .npy file with something to map. Its reader will then say what it is."""
    if path.suffix.lower() != ".npy" or not path.is_file():
        return None
    with path.open("rb") as file:
        try:
            shape, dtype = read_header(file)
        except HEADER_FAILURES:
            return None
        if dtype.hasobject or not (shape and prod(shape) * dtype.itemsize):
            return None
        _require_whole(path, shape, dtype, path.stat().st_size - file.tell())
    try:
        return np.asarray(np.load(path, mmap_mode="r"))
    except HEADER_FAILURES as error:
        raise unreadable(path, first_line(error)) from None


def unreadable(path: Path, cause: str) -> BrisknetError:
    return BrisknetError(f"{path} cannot be read as NumPy arrays: {cause}")


def _require_whole(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], held: int) -> None:
    if held < (claimed := prod(shape) * dtype.itemsize):
        raise BrisknetError(
            f"{path} is cut short or damaged: its header gives the shape {shape}, "
            f"which needs {claimed:,} bytes, and {held:,} follow"
        )
