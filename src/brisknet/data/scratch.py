"""Arrays and columns that are built a piece at a time, and go to disk if they are large.

A scratch file has no name, so nothing is left behind by a crash.
"""

import marshal
import os
import shutil
import tempfile
import weakref
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from brisknet.errors import BrisknetError
from brisknet.files import cache_folder
from brisknet.memory import most_bytes_held

_ROWS_AT_ONCE = 1 << 18
_SMALLEST_CHUNK_BYTES = 1 << 10
_OF_ALL_HELD = 16
"""An array with a number or two for each row may take this part of what the features may."""


class Spool:
    """Collects rows of one shape and type: in memory, or beyond `most_held` bytes in a file."""

    def __init__(self, most_held: int, expected_bytes: int = 0) -> None:
        self._most_held, self._held = most_held, bytearray()
        self._file: IO[bytes] | None = None
        self._texts: list[NDArray[Any]] = []
        self._no_rows: NDArray[Any] | None = None
        if expected_bytes > most_held:
            self._spill(expected_bytes)

    @classmethod
    def for_features(cls, expected_bytes: int) -> "Spool":
        return cls(most_bytes_held(), expected_bytes)

    @classmethod
    def for_labels(cls) -> "Spool":
        return cls(most_bytes_held() // _OF_ALL_HELD)

    def add(self, rows: NDArray[Any]) -> None:
        if rows.dtype.kind not in "biuf":
            self._texts.append(rows)
            return
        if self._no_rows is None:
            self._no_rows = np.empty((0, *rows.shape[1:]), rows.dtype.newbyteorder("="))
        content = np.ascontiguousarray(rows, self._no_rows.dtype).reshape(-1).view(np.uint8).data
        if not self._file and len(self._held) + len(content) > self._most_held:
            self._spill(len(self._held) + len(content))
        self._write(content)

    def array(self) -> NDArray[Any]:
        """Give all the rows as one array, which is only to be read. Some must have been added."""
        if self._no_rows is None:
            return np.concatenate(self._texts)
        kind, shape = self._no_rows.dtype, (-1, *self._no_rows.shape[1:])
        if not self._file:
            return np.frombuffer(self._held, kind).reshape(shape)
        with _explaining_failure(), self._file:
            self._file.flush()
            return np.asarray(np.memmap(self._file, kind, "r")).reshape(shape)

    def _spill(self, expected_bytes: int) -> None:
        self._file = _scratch_file(self, expected_bytes)
        self._write(memoryview(self._held))
        self._held = bytearray()

    def _write(self, content: memoryview) -> None:
        if not self._file:
            self._held += content
            return
        with _explaining_failure():
            self._file.write(content)


class SpooledColumns:
    """A scratch file that the columns of one table share, each as many chunks."""

    def __init__(self) -> None:
        self._file, self._size, self._next_check = _scratch_file(self, 0), 0, 0

    def column(self, width: int) -> "SpooledColumn":
        """Start one of `width` columns. A chunk of each of them can be held at once."""
        chunk_bytes = most_bytes_held() // _OF_ALL_HELD // 4 // width
        return SpooledColumn(self, max(chunk_bytes, _SMALLEST_CHUNK_BYTES))

    def write(self, content: bytes) -> int:
        """Append a chunk, and give its offset.

        The table's length is not known yet. So it is refused once the disk would have no room
        left for its encoded rows, which take about half as much again.
        """
        offset, self._size = self._size, self._size + len(content)
        with _explaining_failure():
            if self._size > self._next_check:
                _require_disk(self._size // 2)
                self._next_check = self._size + self._size // 16
            self._file.seek(offset)
            self._file.write(content)
        return offset

    def read(self, offset: int, size: int) -> bytes:
        with _explaining_failure():
            self._file.seek(offset)
            return self._file.read(size)


class SpooledColumn:
    """A column of float64 or of strings in a scratch file, from which any run of rows is read."""

    def __init__(self, file: SpooledColumns, chunk_bytes: int) -> None:
        self._file, self.chunk_bytes = file, chunk_bytes
        self._first_rows, self._offsets, self._sizes = array("q", [0]), array("q"), array("q")
        self._dtype: np.dtype[Any] = np.dtype(np.float64)

    def __len__(self) -> int:
        return self._first_rows[-1]

    @property
    def stored_bytes(self) -> int:
        return sum(self._sizes)

    def append(self, cells: NDArray[Any]) -> None:
        self._dtype = cells.dtype
        # marshal writes a string that recurs only once, and gives it back as one object.
        content = marshal.dumps(cells.tolist()) if cells.dtype.hasobject else cells.tobytes()
        self._offsets.append(self._file.write(content))
        self._sizes.append(len(content))
        self._first_rows.append(len(self) + len(cells))

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        start, stop, _ = rows.indices(len(self))
        cells, firsts = np.empty(max(stop - start, 0), self._dtype), self._first_rows
        for chunk in range(bisect_right(firsts, start) - 1, bisect_left(firsts, stop)):
            content = self._file.read(self._offsets[chunk], self._sizes[chunk])
            stored = marshal.loads(content) if self._dtype.hasobject else np.frombuffer(content)
            first, end = max(start, firsts[chunk]), min(stop, firsts[chunk + 1])
            cells[first - start : end - start] = stored[first - firsts[chunk] : end - firsts[chunk]]
        return cells


def joined(pieces: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate arrays that have a number or two for each row, on disk if they are many."""
    spool = Spool.for_labels()
    for piece in pieces:
        spool.add(piece)
    return spool.array()


def in_pieces(rows: int, step: int = _ROWS_AT_ONCE) -> Iterator[slice]:
    """Cut `rows` into slices, so that what is worked out for each is never held for all."""
    return (slice(first, min(first + step, rows)) for first in range(0, rows, step))


def _scratch_file(owner: object, expected_bytes: int) -> IO[bytes]:
    """Open a file without a name, which is closed when its `owner` is collected."""
    with _explaining_failure():
        _folder().mkdir(parents=True, exist_ok=True)
        _require_disk(expected_bytes)
        file = tempfile.TemporaryFile(dir=_folder())  # noqa: SIM115
    weakref.finalize(owner, file.close)
    return file


def _require_disk(size: int) -> None:
    if size > (free := shutil.disk_usage(_folder()).free):
        raise OSError(f"it needs {size / 1e9:,.1f} GB, and has {free / 1e9:,.1f}")


def _folder() -> Path:
    """Choose where scratch files go: not /tmp unless it is asked for, as that is often memory."""
    return Path(os.environ.get("TMPDIR") or cache_folder())


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BrisknetError(
            f"Data this large is kept in a scratch file, and {_folder()} cannot take it: "
            f"{error.strerror or error}. Set TMPDIR to a folder with room."
        ) from None
