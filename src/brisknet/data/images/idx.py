"""IDX files, gzipped or not, in which MNIST and its kin come."""

import re
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from brisknet.data.readers.numpy_files import check_claim
from brisknet.data.readers.opening import open_bytes
from brisknet.errors import BrisknetError

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_USUAL_NAME = re.compile(r"(ubyte|\.idx\d?)(\.gz)?$", re.IGNORECASE)
_MOST_DIMENSIONS = 4
_BLOCK_BYTES = 1 << 20


def is_idx(path: Path) -> bool:
    """The name counts too, so that a damaged file is reported as what it was meant to be."""
    if _USUAL_NAME.search(path.name):
        return True
    with open_bytes(path) as file:
        return _is_magic(file.read(4))


def read_idx(path: Path) -> NDArray[Any]:
    with open_bytes(path) as file:
        shape, dtype = _header(path, file)
        is_packed = path.suffix.lower() == ".gz"
        check_claim(path, shape, dtype, None if is_packed else path.stat().st_size - file.tell())
        array = np.empty(shape, dtype)
        check_claim(path, shape, dtype, _fill(array.reshape(-1).view(np.uint8), file))
        if file.read(1):  # reaching the end also makes gzip compare its checksum
            raise BrisknetError(f"{path} holds more than the shape {shape} that its header gives")
    return array


def _is_magic(start: bytes) -> bool:
    if len(start) < 4:
        return False
    return start[:2] == b"\0\0" and start[2] in _TYPES and 1 <= start[3] <= _MOST_DIMENSIONS


def _header(path: Path, file: BinaryIO) -> tuple[tuple[int, ...], np.dtype[Any]]:
    if not _is_magic(magic := file.read(4)):
        raise BrisknetError(
            f"{path} does not start as an IDX file does. If it is gzipped, end its name in .gz."
        )
    sizes = file.read(4 * magic[3])
    if len(sizes) < 4 * magic[3]:
        raise BrisknetError(f"{path} is cut short within its header")
    shape = struct.unpack(f">{magic[3]}I", sizes)
    if 0 in shape:
        raise BrisknetError(f"{path} has the shape {shape}, so it is empty")
    return shape, np.dtype(_TYPES[magic[2]])


def _fill(target: NDArray[np.uint8], file: BinaryIO) -> int:
    """In blocks, since gzip would otherwise hold a second copy of it all."""
    filled = 0
    while block := file.read(min(_BLOCK_BYTES, len(target) - filled)):
        target[filled : filled + len(block)] = np.frombuffer(block, np.uint8)
        filled += len(block)
    return filled
