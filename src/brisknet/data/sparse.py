"""Inputs that are mostly zeros, kept as compressed rows, and tables that are made of them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.arrays import as_float32, is_finite, not_finite
from brisknet.data.table import Table
from brisknet.errors import BrisknetError
from brisknet.memory import require_room

_BLOCK_CELLS = 1 << 22


class SparseRows:
    """A SciPy matrix in the form that kernels read, checked so that they need check nothing."""

    def __init__(self, matrix: Any, name: str = "X") -> None:
        from scipy.sparse import csr_array

        matrix = _compressed_rows(matrix, name)
        self.shape: tuple[int, int] = matrix.shape
        self.dtype = matrix.dtype
        """The type that the matrix was given in."""
        self.starts = np.ascontiguousarray(matrix.indptr, np.int64)
        self.columns = np.ascontiguousarray(matrix.indices, np.int32)
        self.values = as_float32(matrix.data)
        self._matrix = csr_array((self.values, matrix.indices, matrix.indptr), self.shape)
        if not is_finite(self.values):
            first = np.isfinite(self.values).argmin()
            row = np.searchsorted(self.starts, first, side="right") - 1
            raise not_finite(self.values[first], name, (row, self.columns[first]))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> "SparseRows":
        return SparseRows(self._matrix[rows])

    @property
    def size(self) -> int:
        return len(self.values)

    def dense(self) -> NDArray[np.float32]:
        require_room(len(self) * self.shape[1], f"{len(self):,} rows of {self.shape[1]:,} inputs")
        return as_float32(self._matrix.toarray())


def occupied_columns(matrix: Any, source: str) -> tuple[NDArray[np.int64], Any]:
    """List the columns that hold anything, and give a copy of the matrix with only those."""
    matrix = matrix.astype(float)
    matrix.sum_duplicates()
    matrix.data[np.isnan(matrix.data)] = 0
    matrix.eliminate_zeros()
    if not matrix.nnz or np.isinf(matrix.data).any():
        raise BrisknetError(f"{source} holds {'infinity' if matrix.nnz else 'nothing but zeros'}")
    used, places = np.unique(matrix.indices, return_inverse=True)
    narrow = type(matrix)((matrix.data, places, matrix.indptr), (matrix.shape[0], len(used)))
    return used.astype(np.int64), narrow


def only_columns(matrix: Any, kept: NDArray[np.int64]) -> Any:
    """Copy some columns as float64. SciPy's indexing would take memory for all of them."""
    places = np.searchsorted(kept, matrix.indices).clip(max=len(kept) - 1)
    entries = np.flatnonzero(kept[places] == matrix.indices)
    parts = matrix.data[entries].astype(float), places[entries], entries.searchsorted(matrix.indptr)
    return type(matrix)(parts, (matrix.shape[0], len(kept)))


class SparseTable(Table):
    """A table whose inputs are one SciPy matrix without names. Its columns are only the targets."""

    def __init__(
        self,
        source: str,
        matrix: Any,
        targets: Mapping[str, NDArray[Any]] | None = None,
        open_ended: bool = False,
    ) -> None:
        super().__init__(source, targets or {}, tuple(targets or ()))
        self.matrix = _compressed_rows(matrix, source)
        self.open_ended = open_ended
        """Whether the source states no width, and ends at the last column that has a value."""

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def of_width(self, columns: int) -> Any:
        """Give the matrix with as many columns as a model takes, or refuse it."""
        if self.matrix.shape[1] == columns:
            return self.matrix
        if not self.open_ended:
            raise BrisknetError(
                f"the model was trained on {columns:,} columns, "
                f"and {self.source} has {self.matrix.shape[1]:,}"
            )
        matrix = self.matrix.copy()
        matrix.resize(len(self), columns)
        return matrix

    def in_dense_blocks(self, columns: int) -> Iterator[tuple[slice, Table]]:
        """Give the inputs a few rows at a time, as ordinary tables."""
        matrix, step = self.of_width(columns), max(1, _BLOCK_CELLS // columns)
        for first in range(0, len(self), step):
            rows = slice(first, first + step)
            cells = {str(number): each for number, each in enumerate(matrix[rows].toarray().T)}
            yield rows, Table(self.source, cells)

    def spelt_out(self) -> Table:
        """Give the inputs as ordinary columns, for a matrix that is sparse in name only."""
        matrix = self.matrix.tocsc()
        cells = {str(at): matrix[:, [at]].toarray()[:, 0] for at in range(matrix.shape[1])}
        return Table(self.source, cells)


def _compressed_rows(matrix: Any, name: str) -> Any:
    from scipy.sparse import csr_array

    if matrix.ndim != 2 or not all(matrix.shape) or matrix.shape[1] >= 2**31:
        raise BrisknetError(f"{name} must have rows and columns, not the shape {matrix.shape}")
    if matrix.dtype.kind not in "biuf":
        raise BrisknetError(f"{name} must hold real numbers, not {matrix.dtype}")
    matrix = csr_array(matrix)
    matrix.check_format(full_check=True)
    return matrix
