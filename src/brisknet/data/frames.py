"""Tables from pandas, Polars and other data frames, and from arrays."""

from typing import Any

import narwhals as nw
import numpy as np
from narwhals.exceptions import DuplicateError
from numpy.typing import NDArray

from brisknet.data.cells import IN_MEMORY, Dialect
from brisknet.data.table import Table, check_names, check_width


def column_names(X: Any) -> tuple[str, ...] | None:
    """Give the names of a frame's columns, or None if they are only numbered, as an array's are."""
    frame = _frame(X, "X")
    names = _fields(X) if frame is None else frame.columns
    return tuple(map(str, names)) if any(isinstance(name, str) for name in names) else None


def has_columns(X: Any) -> bool:
    """Tell whether `X` is a data frame or a structured array."""
    return _frame(X, "X") is not None or bool(_fields(X))


def table_from(data: Any, source: str, dialect: Dialect = IN_MEMORY) -> Table:
    """Make a table of a data frame, or of a matrix, whose columns are named by their numbers."""
    if (frame := _frame(data, source)) is None:
        return Table(source, _array_columns(data, source), dialect=dialect)
    check_names(source, [str(name) for name in frame.columns])
    columns = {str(name): each for name, each in zip(frame.columns, frame.iter_columns())}
    declared = {name for name, each in columns.items() if each.dtype in (nw.Categorical, nw.Enum)}
    cells = {name: _cells(each) for name, each in columns.items()}
    return Table(source, cells, categorical=declared, dialect=dialect)


def _array_columns(array: NDArray[Any], source: str) -> dict[str, NDArray[Any]]:
    check_width(source, len(_fields(array)) or array.shape[1])
    if names := _fields(array):
        return {name: array[name] for name in names}
    matrix = np.asarray(array) if isinstance(array, np.matrix) else array
    return {str(number): column for number, column in enumerate(matrix.T)}


def _fields(data: Any) -> tuple[str, ...]:
    """Name the fields of a structured array, if each has one value in a row."""
    names = data.dtype.names if isinstance(data, np.ndarray) and data.ndim == 1 else None
    return names if names and all(data[name].ndim == 1 for name in names) else ()


def _frame(data: Any, source: str) -> "nw.DataFrame[Any] | None":
    try:
        frame = nw.from_native(data, eager_only=True, pass_through=True)
    except DuplicateError:
        check_names(source, [str(name) for name in data.columns])
        raise
    return frame if isinstance(frame, nw.DataFrame) else None


def _cells(series: "nw.Series[Any]") -> NDArray[Any]:
    if series.dtype.is_nested():  # refused only if the column is used
        return np.fromiter(series.to_list(), object, len(series))
    if series.dtype == nw.Int128:  # NumPy has no such type
        series = series.cast(nw.String)
    missing = np.asarray(series.is_null().to_numpy(), bool)
    if not missing.any():
        return series.to_numpy()
    if series.dtype.is_integer():  # by way of floats, long codes would lose digits
        series = series.fill_null(0)
    return np.ma.masked_array(series.to_numpy(), missing)
