"""Tables from pandas, Polars and other data frames, and from arrays."""

from typing import Any

import narwhals as nw
import numpy as np

from brisknet.data.table import Table


def column_names(X: Any) -> tuple[str, ...] | None:
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    names = frame.columns if isinstance(frame, nw.DataFrame) else [None]
    return tuple(map(str, names)) if all(isinstance(name, str) for name in names) else None


def is_frame(X: Any) -> bool:
    return isinstance(nw.from_native(X, eager_only=True, pass_through=True), nw.DataFrame)


def table_from(data: Any, source: str) -> Table:
    """From a data frame, or from a matrix, whose columns are named by their numbers."""
    if not is_frame(data):
        return Table(source, {str(number): column for number, column in enumerate(data.T)})
    frame = nw.from_native(data, eager_only=True)
    return Table(source, {str(each.name): _cells(each) for each in frame.iter_columns()})


def _cells(series: "nw.Series[Any]") -> np.ma.MaskedArray[Any, Any]:
    return np.ma.masked_array(series.to_numpy(), series.is_null().to_numpy())
