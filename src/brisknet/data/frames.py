"""Tables from pandas, Polars and other data frames, and from arrays."""

from typing import Any

import narwhals as nw
import numpy as np
from narwhals.exceptions import DuplicateError
from numpy.typing import NDArray

from brisknet.data.table import Table, check_names, check_width


def column_names(X: Any) -> tuple[str, ...] | None:
    frame = _frame(X, "X")
    names = [None] if frame is None else frame.columns
    return tuple(map(str, names)) if all(isinstance(name, str) for name in names) else None


def is_frame(X: Any) -> bool:
    return _frame(X, "X") is not None


def table_from(data: Any, source: str) -> Table:
    """From a data frame, or from a matrix, whose columns are named by their numbers."""
    if (frame := _frame(data, source)) is None:
        check_width(source, data.shape[1])
        matrix = np.asarray(data) if isinstance(data, np.matrix) else data
        return Table(source, {str(number): column for number, column in enumerate(matrix.T)})
    check_names(source, [str(name) for name in frame.columns])
    columns = {str(name): each for name, each in zip(frame.columns, frame.iter_columns())}
    declared = {name for name, each in columns.items() if each.dtype in (nw.Categorical, nw.Enum)}
    cells = {name: _cells(each) for name, each in columns.items()}
    return Table(source, cells, categorical=declared)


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
    missing = np.asarray(series.is_null().to_numpy(), bool)
    if not missing.any():
        return series.to_numpy()
    if series.dtype.is_integer():  # by way of floats, long codes would lose digits
        series = series.fill_null(0)
    return np.ma.masked_array(series.to_numpy(), missing)
