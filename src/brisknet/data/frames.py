"""Tables from pandas, Polars and other data frames, from lists of dicts, and from arrays."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.exceptions import DuplicateError
from numpy.typing import NDArray

from brisknet.data.cells import IN_MEMORY, Dialect
from brisknet.data.table import Table, check_names, check_width

_DEEPEST = 10


def column_names(X: Any) -> tuple[str, ...] | None:
    """Give the names of a frame's columns, or None if they are only numbered, as an array's are."""
    if (frame := _frame(X, "X")) is not None:
        names: Any = frame.columns if isinstance(frame, nw.DataFrame) else frame.collect_schema()
    else:
        names = _record_columns(X) if _are_records(X) else _fields(X)
    return tuple(map(str, names)) if any(isinstance(name, str) for name in names) else None


def has_columns(X: Any) -> bool:
    """Tell whether `X` is a data frame, a list of dicts or a structured array."""
    return _frame(X, "X") is not None or bool(_fields(X)) or _are_records(X)


def collected(X: Any) -> Any:
    """Run a lazy frame's query, once. Anything else stays as it is."""
    frame = _frame(X, "X")
    return frame.collect().to_native() if isinstance(frame, nw.LazyFrame) else X


def flattened(record: Mapping[Any, Any], depth: int = _DEEPEST) -> dict[str, Any]:
    """Give the fields of nested records columns of their own, with names such as address.town."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict) and depth:
            flat |= {f"{key}.{name}": each for name, each in flattened(value, depth - 1).items()}
        else:
            flat[str(key)] = value
    return flat


def table_from(data: Any, source: str, dialect: Dialect = IN_MEMORY) -> Table:
    """Make a table of a data frame, or of a matrix, whose columns are named by their numbers."""
    if _are_records(data):
        check_width(source, len(records := _record_columns(data)))
        return Table(source, records, dialect=dialect)
    if (frame := _frame(data, source)) is None:
        return Table(source, _array_columns(data, source), dialect=dialect)
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    check_names(source, [str(name) for name in frame.columns])
    columns = {str(name): each for name, each in zip(frame.columns, frame.iter_columns())}
    declared = {name for name, each in columns.items() if each.dtype in (nw.Categorical, nw.Enum)}
    cells = {name: _cells(each) for name, each in columns.items()}
    return Table(source, cells, categorical=declared, dialect=dialect)


def _are_records(data: Any) -> bool:
    return (
        isinstance(data, list | tuple)
        and bool(data)
        and all(isinstance(it, Mapping) for it in data)
    )


def _record_columns(records: Any) -> dict[str, NDArray[Any]]:
    """Give a column for each key, with the type that a frame would give it."""
    rows = list(map(flattened, records))
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        cells = np.fromiter((row.get(name) for row in rows), object, len(rows))
        kinds, gaps = set(map(type, cells)) - {type(None)}, np.array([it is None for it in cells])
        if kinds in ({bool}, {int}, {float}, {int, float}):
            cells = np.array(np.where(gaps, kinds.pop()(), cells).tolist())
        columns[name] = np.ma.masked_array(cells, gaps) if gaps.any() else cells
    return columns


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


def _frame(data: Any, source: str) -> "nw.DataFrame[Any] | nw.LazyFrame[Any] | None":
    if isinstance(data, np.ndarray):  # Narwhals takes a fifth of a millisecond to say so
        return None
    try:
        frame = nw.from_native(data, pass_through=True)
    except DuplicateError:
        check_names(source, [str(name) for name in data.columns])
        raise
    return frame if isinstance(frame, nw.DataFrame | nw.LazyFrame) else None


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
