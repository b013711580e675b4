"""NumPy's .npy and .npz files, and SciPy's sparse matrices in the latter. Nothing is unpickled."""

from math import prod
from pathlib import Path
from typing import IO, Any, TypeAlias
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib.format import MAGIC_PREFIX
from numpy.typing import NDArray

from brisknet.data.dialect import Dialect
from brisknet.data.readers.npy_headers import (
    HEADER_FAILURES,
    check_claim,
    open_member,
    read_header,
    unreadable,
)
from brisknet.data.readers.opening import first_line
from brisknet.data.sparse import SparseTable
from brisknet.data.table import Table, check_width
from brisknet.errors import BrisknetError
from brisknet.memory import require_room

Arrays: TypeAlias = dict[str, NDArray[Any]]

_SPARSE_PARTS = {"format", "shape", "data"}
_MOST_EMPTY_ROWS = 10_000_000


def read_numpy(path: Path, dialect: Dialect) -> Table:
    """An archive holds X and y, or one matrix, or one array for each column."""
    arrays = _load(path)
    keys = {key.lower(): key for key in arrays}
    if arrays.keys() >= _SPARSE_PARTS:
        matrix = _sparse_matrix(path)
        answers = _answers(path, arrays, keys.get("y"))
        _check_lengths(path, answers, matrix.shape[0])
        return SparseTable(str(path), matrix, answers)
    inputs = keys.get("x", next(iter(arrays), ""))
    if arrays and (len(arrays) == 1 or ("x" in keys and arrays[inputs].ndim != 1)):
        answers = _answers(path, arrays, keys.get("y") if len(arrays) > 1 else None)
        cells = columns_of(path, arrays[inputs]) | answers
        unused = [key for key in arrays if key not in (inputs, keys.get("y"))]
    elif all(each.ndim == 1 for each in arrays.values()):
        cells, answers, unused = arrays, _answers(path, arrays, keys.get("y")), []
    else:
        shapes = ", ".join(f"{key} {each.shape}" for key, each in list(arrays.items())[:10])
        raise BrisknetError(
            f"{path} holds {shapes}, and it is unclear which are the inputs. "
            "Save them as numpy.savez(path, X=inputs, y=targets)."
        )
    _check_lengths(path, cells, len(next(iter(cells.values()), ())))
    remarks = [f"the array {key!r} was left out" for key in unused]
    return Table(str(path), cells, tuple(answers), dialect=dialect, remarks=remarks)


def _load(path: Path) -> Arrays:
    try:
        with path.open("rb") as file:
            _check_promise(path, file, path.stat().st_size)
            if isinstance(content := np.load(file, allow_pickle=False), np.ndarray):
                return {"X": content}
            return {key: content[key] for key in _checked_keys(path, content.zip)}
    except BrisknetError:
        raise
    except (*HEADER_FAILURES, BadZipFile, MemoryError) as error:
        cause = first_line(error)
        if "pickle" in cause:
            cause = (
                "it holds Python objects, or is another kind of file. Loading objects can run "
                "code, so save arrays of numbers or of str."
            )
        raise unreadable(path, cause) from None


def _checked_keys(path: Path, archive: ZipFile) -> list[str]:
    """List the arrays, once they are known to fit. Whatever else the archive has stays packed."""
    sizes = {}
    for name in archive.namelist():
        with open_member(archive, name) as member:
            if (size := _check_promise(path, member, archive.getinfo(name).file_size)) is not None:
                sizes[name.removesuffix(".npy")] = size
    require_room(sum(sizes.values()) // 4, f"the arrays in {path}")
    return list(sizes)


def _check_promise(path: Path, file: IO[bytes], size: int) -> int | None:
    """Give the bytes that the array will take, or None if the file is no array."""
    is_array = file.read(len(MAGIC_PREFIX)) == MAGIC_PREFIX
    file.seek(0)
    if not is_array:
        return None
    shape, dtype = read_header(file)
    if not dtype.hasobject:
        check_claim(path, shape, dtype, size - file.tell())
    file.seek(0)
    return prod(shape) * dtype.itemsize


def _sparse_matrix(path: Path) -> Any:
    from scipy.sparse import csr_matrix, load_npz

    try:
        matrix = load_npz(path)
        if matrix.shape[0] > max(_MOST_EMPTY_ROWS, 1000 * matrix.nnz):  # each gets an index
            raise ValueError(
                f"it claims {matrix.shape[0]:,} rows for {matrix.nnz:,} values. Above "
                f"{_MOST_EMPTY_ROWS:,} rows, the limit is 1,000 for each value."
            )
        if hasattr(matrix, "check_format"):  # SciPy's routines trust the indices
            matrix.check_format()
        return csr_matrix(matrix)
    except (ValueError, KeyError, TypeError, OverflowError, NotImplementedError) as error:
        raise BrisknetError(f"{path} is not a sound sparse matrix: {first_line(error)}") from None


def _answers(path: Path, arrays: Arrays, key: str | None) -> Arrays:
    if key is None:
        return {}
    columns = columns_of(path, arrays[key])
    return {key if len(columns) == 1 else f"{key}{name}": each for name, each in columns.items()}


def columns_of(path: Path, array: NDArray[Any]) -> Arrays:
    if array.ndim == 1 and array.dtype.names:
        parts = {name: array[name] for name in array.dtype.names}
        if all(each.ndim == 1 for each in parts.values()):
            return parts
    if array.ndim not in (1, 2) or array.dtype.names:
        raise BrisknetError(
            f"{path}: an array of the shape {array.shape} and the type {array.dtype} is not a "
            "table. Reshape it to a row for each sample, with one value in each cell."
        )
    matrix = array if array.ndim == 2 else array[:, None]
    check_width(str(path), matrix.shape[1])
    return {str(place): column for place, column in enumerate(matrix.T)}


def _check_lengths(path: Path, columns: Arrays, rows: int) -> None:
    for name, column in columns.items():
        if len(column) != rows:
            raise BrisknetError(f"{path}: {name!r} has {len(column):,} rows, and not {rows:,}")
