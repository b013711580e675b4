"""Reading NumPy's .npy and .npz files, for tables, images, sequences and labels alike.

Headers are read first. An array is loaded only if it is used, and only once the file is known to
hold it and the memory to have room for it. Nothing is unpickled.
"""

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from io import BytesIO
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple, TypeAlias
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from brisknet.data.cells import Dialect
from brisknet.data.messages import first_few, naming_failures
from brisknet.data.readers.opening import first_line
from brisknet.data.sparse import SparseTable
from brisknet.data.table import Table, check_width
from brisknet.errors import BrisknetError
from brisknet.memory import require_room

Arrays: TypeAlias = dict[str, NDArray[Any]]

_INPUT_WORDS = ("x", "images", "image", "imgs", "data")
_LABEL_WORDS = ("y", "labels", "label", "targets", "target")
_TRAINING_FORMS = ("{}", "{}_train", "train_{}", "{}train", "train{}")
_TEST_FORMS = ("{}_test", "test_{}", "{}test", "test{}")
_SPARSE_PARTS = {"format", "shape", "data"}
_MOST_EMPTY_ROWS = 10_000_000
_MOST_HEADER_BYTES = 1 << 16
"""NumPy allows fewer, but reads all that a header claims before it counts them."""
_HEADER_FAILURES = (ValueError, TypeError, SyntaxError, TokenError, RuntimeError, OverflowError)


class ArrayHeader(NamedTuple):
    """What the header of one array says, and where the array's values lie."""

    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    offset: int
    bytes_after: int
    member: str | None = None
    """Its name in the archive, if it is in one."""


class NumpyFile:
    """The arrays of a .npy or .npz file, by key. The one array of a .npy file has the key X."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _reading(path), path.open("rb") as file:
            start = file.read(len(npy.MAGIC_PREFIX))
            is_named_npz = path.suffix.lower() == ".npz"
            if start != npy.MAGIC_PREFIX and (is_named_npz or start.startswith(b"PK")):
                self.headers = _archive_headers(ZipFile(file))
            else:
                self.headers = {"X": _header(file, path.stat().st_size)}

    def load(self, *keys: str) -> Arrays:
        self.check(*keys)
        members = {key: self.headers[key].member for key in keys}
        with _reading(self.path), self.path.open("rb") as file:
            archive = ZipFile(file) if any(members.values()) else None
            return {
                key: npy.read_array(archive.open(name) if archive and name else file)
                for key, name in members.items()
            }

    def check(self, *keys: str) -> None:
        """Refuse arrays that hold objects, are cut short, or do not fit in memory together."""
        headers = [self.headers[key] for key in keys]
        for each in headers:
            if each.dtype.hasobject:
                raise BrisknetError(
                    f"{self.path} holds Python objects. Loading those can run code, so save "
                    "arrays of numbers or of str."
                )
            check_claim(self.path, each.shape, each.dtype, each.bytes_after)
        total = sum(prod(each.shape) * each.dtype.itemsize for each in headers)
        require_room(total // 4, f"the arrays in {self.path}")

    def holds_images(self) -> bool:
        """Tell whether it has a stack of images. If X is a matrix, the file is a table."""
        inputs = _find(self.headers, "{}", ("x",))
        return any(self._ndim(key) in (3, 4) for key in ([inputs] if inputs else self.headers))

    def image_keys(self, prefer_test: bool) -> tuple[str, str | None]:
        """Find the images and their labels: by their names, or else as the only stack."""
        stacks = [key for key in self.headers if self._ndim(key) > 2] or list(self.headers)
        forms = _TEST_FORMS + _TRAINING_FORMS if prefer_test else _TRAINING_FORMS + _TEST_FORMS
        if keys := self._named_keys(stacks, forms):
            return keys
        if len(stacks) != 1:
            raise self._unclear("images", "X=images, y=labels")
        return stacks[0], _find(self.headers, "{}", _LABEL_WORDS)

    def table_keys(self) -> tuple[str | None, str | None]:
        """Find the inputs and the targets. There is no key of inputs if each array is a column."""
        if len(self.headers) == 1:
            return next(iter(self.headers)), None
        if not (matrices := [key for key in self.headers if self._ndim(key) != 1]):
            return None, _find(self.headers, "{}", ("y",))
        if not (keys := self._named_keys(matrices, ("{}",))):
            raise self._unclear("inputs", "X=inputs, y=targets")
        return keys

    def labels(self) -> NDArray[Any]:
        """Load the array of a file that was given for its labels."""
        key = _find(self.headers, "{}", _LABEL_WORDS)
        if key is None and len(self.headers) != 1:
            raise self._unclear("labels", "y=labels")
        key = next(iter(self.headers)) if key is None else key
        return self.load(key)[key]

    def _named_keys(
        self, candidates: list[str], forms: tuple[str, ...]
    ) -> tuple[str, str | None] | None:
        """Find inputs with one of the usual names, and the labels whose name has the same form.

        An array of any other name is never taken for labels, since it may hold ids or weights.
        """
        for form in forms:
            if key := _find(candidates, form, _INPUT_WORDS):
                return key, _find(self.headers, form, _LABEL_WORDS)
        if candidates == ["arr_0"] and self.headers.keys() == {"arr_0", "arr_1"}:
            return "arr_0", "arr_1"  # as numpy.savez(path, inputs, labels) names them
        return None

    def _ndim(self, key: str) -> int:
        return len(self.headers[key].shape)

    def _unclear(self, wanted: str, arguments: str) -> BrisknetError:
        shapes = first_few([f"{key} {each.shape}" for key, each in self.headers.items()])
        return BrisknetError(
            f"{self.path} holds {shapes or 'no arrays'}, and it is unclear which are the {wanted}. "
            f"Save them as numpy.savez(path, {arguments})."
        )


def is_numpy(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


def read_numpy(path: Path, dialect: Dialect) -> Table:
    """Read a table: X and y, one matrix, an array for each column, or SciPy's sparse matrix."""
    file = NumpyFile(path)
    if file.headers.keys() >= _SPARSE_PARTS:
        file.check(*file.headers)
        matrix, target = _sparse_matrix(path), _find(file.headers, "{}", _LABEL_WORDS)
        targets = _target_columns(path, file.load(target), target) if target else {}
        _check_lengths(path, targets, matrix.shape[0])
        return SparseTable(str(path), matrix, targets)
    inputs, target = file.table_keys()
    arrays = file.load(*(key for key in file.headers if inputs is None or key in (inputs, target)))
    targets = _target_columns(path, arrays, target) if target else {}
    cells = arrays if inputs is None else columns_of(path, arrays[inputs]) | targets
    _check_lengths(path, cells, len(next(iter(cells.values()), ())))
    remarks = [f"the array {key!r} was left out" for key in file.headers if key not in arrays]
    return Table(str(path), cells, tuple(targets), dialect=dialect, remarks=remarks)


def npy_header(path: Path, file: IO[bytes]) -> ArrayHeader:
    """Read the header of an open .npy file, for a caller that reads the values a part at a time."""
    with _reading(path):
        return _header(file, path.stat().st_size)


def mapped_array(path: Path) -> NDArray[Any] | None:
    """Map a .npy file into memory, or give None for any other file and for an empty array."""
    if path.suffix.lower() != ".npy" or not path.is_file():
        return None
    with path.open("rb") as file:
        try:
            shape, _, dtype, _, held, _ = _header(file, path.stat().st_size)
        except _HEADER_FAILURES:
            return None  # whoever reads it whole will say what is wrong
    if dtype.hasobject or not shape or 0 in shape:
        return None
    _require_whole(path, shape, dtype, held)
    with _reading(path):
        return np.asarray(np.load(path, mmap_mode="r"))


def check_claim(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], held: int | None) -> None:
    """Check a header before allocating for it. `held` counts the bytes after it, if known."""
    if held is not None:
        _require_whole(path, shape, dtype, held)
    require_room(
        prod(shape) * dtype.itemsize // 4, f"{path}, whose header gives the shape {shape},"
    )


def columns_of(path: Path, array: NDArray[Any]) -> Arrays:
    """Split a matrix or a structured array into named columns, without copying."""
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


def _require_whole(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], held: int) -> None:
    if held < (claimed := prod(shape) * dtype.itemsize):
        raise BrisknetError(
            f"{path} is cut short or damaged: its header gives the shape {shape}, "
            f"which needs {claimed:,} bytes, and {held:,} follow"
        )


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


def _check_lengths(path: Path, columns: Arrays, rows: int) -> None:
    for name, column in columns.items():
        if len(column) != rows:
            raise BrisknetError(f"{path}: {name!r} has {len(column):,} rows, and not {rows:,}")


def _target_columns(path: Path, arrays: Arrays, key: str) -> Arrays:
    columns = columns_of(path, arrays[key])
    return {key if len(columns) == 1 else f"{key}{name}": each for name, each in columns.items()}


def _find(keys: Collection[str], form: str, words: tuple[str, ...]) -> str | None:
    """Find the first of the words, written in this form, among the keys in any letter case."""
    lowered = {key.lower(): key for key in keys}
    return next((lowered[name] for name in map(form.format, words) if name in lowered), None)


def _archive_headers(archive: ZipFile) -> dict[str, ArrayHeader]:
    """Read the header of each array. Whatever else the archive has stays packed."""
    headers = {}
    for name in archive.namelist():
        entry = archive.getinfo(name)
        if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # others are unpacked at once
            raise ValueError(f"{name} is not compressed as NumPy does it")
        with archive.open(entry) as file:
            if name.endswith(".npy") or file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
                headers[name.removesuffix(".npy")] = _header(file, entry.file_size, name)
    return headers


def _header(file: IO[bytes], size: int, member: str | None = None) -> ArrayHeader:
    file.seek(0)
    is_first_version = npy.read_magic(file) == (1, 0)
    stated = file.read(2 if is_first_version else 4)
    if (length := int.from_bytes(stated, "little")) > _MOST_HEADER_BYTES:
        raise ValueError(f"its header claims to be {length:,} bytes long")
    read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):  # Python's parser reads the header
        shape, is_fortran, dtype = read(BytesIO(stated + file.read(length)))
    if min(shape, default=0) < 0:
        raise ValueError(f"its header gives the shape {shape}")
    if not dtype.itemsize:
        raise ValueError(f"its header gives the type {dtype}, which holds nothing")
    return ArrayHeader(shape, is_fortran, dtype, file.tell(), size - file.tell(), member)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn whatever NumPy and zipfile raise for a bad file into one line that names it."""
    try:
        with naming_failures(path):
            yield
    except BrisknetError:
        raise
    except (*_HEADER_FAILURES, MemoryError) as error:
        raise BrisknetError(f"{path} cannot be read as NumPy arrays: {first_line(error)}") from None
