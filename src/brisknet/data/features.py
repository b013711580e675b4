"""The forms in which back ends take a network's inputs.

`Features` are a float32 matrix, `SparseRows`, or `RawRows`, which kernels scale as they read them.
`MappedRows` reads ahead in those that lie in a file too large to hold.
"""

import mmap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from brisknet.data.arrays import as_float32, require_finite
from brisknet.data.primitives import SQUASHED_RANGE, Squashed, Standardised
from brisknet.data.scratch import in_pieces
from brisknet.data.sparse import SparseRows
from brisknet.memory import most_bytes_held

CENTRE, FACTOR, LIMIT, SOFTNESS = range(4)
WIDEST_VECTOR = 16
_FLOATS_AT_ONCE = 1 << 20
_BLOCKS_HELD = 4
CHUNKS_IN_A_BLOCK = 512
_SMALLEST_ROW_BYTES = 64
"""A row's sample number and its target take room too."""


@dataclass(frozen=True, eq=False)
class RawRows:
    """Rows that stay where they are, in a mapped file or among frames, and are scaled as read.

    An input is z / sqrt(1 + softness * z²), where z is (value - centre) * factor, clipped to the
    limit. NaN gives 0.
    """

    raw: NDArray[Any]
    """float32 or float64. Each row is contiguous, but rows may overlap or lie apart."""
    constants: NDArray[Any]
    """Rows of centres, factors, limits and softnesses, padded with zeros to a whole vector."""

    @classmethod
    def of(cls, raw: NDArray[Any], constants: ArrayLike) -> "RawRows":
        """Pair rows with their centres, factors, limits and softnesses, padded for the kernels."""
        padding = (0, 0), (0, -raw.shape[1] % WIDEST_VECTOR)
        with np.errstate(over="ignore"):
            return cls(raw, np.ascontiguousarray(np.pad(constants, padding), raw.dtype))

    @classmethod
    def windows(
        cls, frames: NDArray[Any], length: int, mean: NDArray[Any], scale: NDArray[Any]
    ) -> "RawRows":
        """View frames as windows, in which row i has the frames from i on, oldest first."""
        width = frames.shape[1]
        raw = sliding_window_view(frames.reshape(-1), length * width)[::width]
        constants = np.broadcast_arrays(mean, 1 / scale, np.inf, 0)
        return cls.of(raw, np.tile(constants, length))

    @classmethod
    def columns(
        cls, matrix: NDArray[Any], primitives: Sequence[Standardised | Squashed]
    ) -> "RawRows":
        """View a matrix as inputs, with a primitive to scale each column."""
        return cls.of(matrix, np.transpose([_constants_of(each) for each in primitives]))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle rows that overlap as the frames that they are made of."""
        raw, step = self.raw, self.raw.strides[0] // self.raw.itemsize
        if not (len(raw) and 0 < step < raw.shape[1]):
            return RawRows, (np.ascontiguousarray(raw), self.constants)
        floats = np.concatenate([raw[:-1, :step].ravel(), raw[-1]])
        return _overlapping, (floats, raw.shape[1], step, self.constants)

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, rows: Any) -> "RawRows":
        return replace(self, raw=self.raw[rows])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.raw.shape

    @property
    def size(self) -> int:
        return self.raw.size

    @property
    def dtype(self) -> np.dtype[np.float32]:
        """The type of the rows once they are scaled."""
        return np.dtype(np.float32)

    @property
    def squashes(self) -> bool:
        return bool(self.constants[SOFTNESS].any())

    @property
    def is_readable(self) -> bool:
        """Whether kernels can read the rows as they lie."""
        raw, constants = self.raw, self.constants
        return (
            raw.dtype in (np.float32, np.float64)
            and raw.flags.aligned
            and (raw.strides[1] == raw.itemsize or raw.shape[1] == 1)
            and raw.strides[0] % raw.itemsize == 0
            and bool(np.isfinite(constants[[CENTRE, FACTOR]]).all())
        )

    @np.errstate(all="ignore")
    def dense(self) -> NDArray[np.float32]:
        """Scale the rows into an ordinary matrix."""
        centre, factor, limit, softness = self.constants[:, : self.shape[1]]
        values = ((self.raw - centre) * factor).clip(-limit, limit)
        values[np.isnan(values)] = 0
        if self.squashes:
            values /= np.sqrt(1 + softness * values * values)
        return as_float32(values)


Features: TypeAlias = NDArray[np.float32] | SparseRows | RawRows


def dense(features: Features) -> NDArray[Any]:
    return features if isinstance(features, np.ndarray) else features.dense()


def require_finite_rows(features: Features, name: str, first_row: int = 0) -> None:
    """Refuse features that hold NaN or infinity, without making them all dense at once."""
    if isinstance(features, SparseRows):  # those are checked as they are made
        return
    for rows in in_pieces(len(features), _FLOATS_AT_ONCE // features.shape[1] + 1):
        require_finite(dense(features[rows]), name, first_row + rows.start)


@dataclass(frozen=True)
class MappedRows:
    """Rows in a mapped file that is too large to hold, some of which are fetched ahead of use.

    A chunk is a run of rows that is worth one read. A block is many chunks from all over the file.
    """

    mapping: mmap.mmap
    first_byte: int
    row_bytes: int

    @classmethod
    def if_large(cls, features: object) -> "MappedRows | None":
        """Find the mapping behind the features, if they have one and are too large to hold."""
        rows = features.raw if isinstance(features, RawRows) else features
        if not isinstance(rows, np.ndarray) or len(rows) * rows.strides[0] <= most_bytes_held():
            return None
        if (mapping := _mapping_of(rows)) is None:
            return None
        start = byte_bounds(np.frombuffer(mapping, np.uint8))[0]
        return cls(mapping, byte_bounds(rows)[0] - start, rows.strides[0])

    @property
    def chunk_rows(self) -> int:
        chunk_bytes = most_bytes_held() // (_BLOCKS_HELD * CHUNKS_IN_A_BLOCK)
        return max(1, chunk_bytes // max(self.row_bytes, _SMALLEST_ROW_BYTES))

    def fetch(self, runs: NDArray[np.int64]) -> None:
        """Bring some rows into memory, and wait for them. Each run is a first row and a last."""
        ranges = self._ranges(runs)
        self._advise("MADV_WILLNEED", ranges)  # so that the disk has all the requests at once
        pages = np.concatenate([np.arange(start, stop, mmap.PAGESIZE) for start, stop in ranges])
        np.frombuffer(self.mapping, np.uint8).take(pages)  # which lets go of Python's lock

    def release(self, runs: NDArray[np.int64] | None = None) -> None:
        """Stop counting some rows, or all, as this process's memory. The system caches them."""
        with memoryview(self.mapping) as view:
            if not view.readonly:  # a private mapping would lose the changes made to it
                return
        self._advise(
            "MADV_DONTNEED", [(0, len(self.mapping))] if runs is None else self._ranges(runs)
        )

    def _ranges(self, runs: NDArray[np.int64]) -> list[Any]:
        bounds = self.first_byte + (runs + np.array([0, 1])) * self.row_bytes
        bounds[:, 0] -= bounds[:, 0] % mmap.PAGESIZE
        return list(bounds.clip(max=len(self.mapping)).tolist())

    def _advise(self, advice: str, ranges: list[Any]) -> None:
        if hasattr(mmap, advice):  # Windows takes none
            for start, stop in ranges:
                self.mapping.madvise(getattr(mmap, advice), start, stop - start)


def is_mapped(array: NDArray[Any]) -> bool:
    return _mapping_of(array) is not None


def _overlapping(floats: NDArray[Any], width: int, step: int, constants: NDArray[Any]) -> RawRows:
    return RawRows(sliding_window_view(floats, width)[::step], constants)


def _constants_of(primitive: Standardised | Squashed) -> tuple[float, ...]:
    if isinstance(primitive, Squashed):
        return primitive.centre, 1 / primitive.scale, primitive.limit, SQUASHED_RANGE**-2
    return primitive.mean, 1 / primitive.scale, primitive.limit or np.inf, 0


def _mapping_of(array: NDArray[Any]) -> mmap.mmap | None:
    owner: Any = array
    while owner is not None and not isinstance(owner, mmap.mmap):
        owner = getattr(owner, "base", None)
    return owner
