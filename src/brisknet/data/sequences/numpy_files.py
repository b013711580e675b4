"""Sequences in .npy files, one or a stack of them. Nothing is unpickled."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from brisknet.data.readers.npy_headers import HEADER_FAILURES, read_whole_header
from brisknet.data.readers.opening import first_line
from brisknet.data.sequences.contents import Contents, Piece, next_array, opened, require_bytes
from brisknet.errors import BrisknetError


@dataclass(frozen=True)
class _Header:
    shape: tuple[int, ...]
    is_by_columns: bool
    dtype: np.dtype[Any]
    size: int

    @property
    def stack(self) -> tuple[int, ...]:
        """(sequences, frames, features)"""
        return {1: (1, *self.shape, 1), 2: (1, *self.shape)}.get(len(self.shape), self.shape)


def dimensions_of(path: Path) -> int:
    with opened(path) as file:
        return len(_header(file).shape)


def open_npy(path: Path) -> Contents:
    with opened(path) as file:
        header = _header(file)
        shape, dtype = header.shape, header.dtype
        if len(header.stack) != 3 or dtype.kind not in "biuf" or min(shape) < 1:
            raise BrisknetError(
                f"{path} has the shape {shape} and the type {dtype}. Sequences must be numbers, "
                "as (frames,), (frames, features) or (sequences, frames, features), and not empty."
            )
        require_bytes(file, header.size + prod(shape) * dtype.itemsize, f"the shape {shape}")
    count, frames, width = header.stack
    unit = "sequence" if len(shape) == 3 else None
    lengths = np.broadcast_to(np.int64(frames), count)
    return Contents(path, lengths, width, partial(_read, path, header), unit)


def _header(file: BinaryIO) -> _Header:
    try:
        return _Header(*read_whole_header(file), file.tell())
    except HEADER_FAILURES as error:
        raise BrisknetError(
            f"{file.name} cannot be read as a NumPy array: {first_line(error)}"
        ) from None


def _read(path: Path, header: _Header) -> Iterator[Piece]:
    with opened(path) as file:
        for array in _arrays(file, header):
            with np.errstate(all="ignore"):  # whoever takes the frames checks that they are finite
                frames = np.array(array, np.float32)
            yield frames, None


def _arrays(file: BinaryIO, header: _Header) -> Iterator[NDArray[Any]]:
    if header.is_by_columns:  # each sequence is then strewn over the whole file
        return iter(np.memmap(file, header.dtype, "r", header.size, header.stack, "F"))
    file.seek(header.size)
    return (next_array(file, header.stack[1:], header.dtype) for _ in range(header.stack[0]))
