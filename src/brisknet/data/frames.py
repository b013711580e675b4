"""Tables from pandas, Polars and other data frames, and from arrays."""

from typing import Any

import narwhals as nw
import numpy as np

from brisknet.data.table import Table
from brisknet.errors import BrisknetError


def column_names(X: Any) -> tuple[str, ...] | None:
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    names = frame.columns if isinstance(frame, nw.DataFrame) else [None]
    return tuple(map(str, names)) if all(isinstance(name, str) for name in names) else None


def table_from(data: Any, names: list[str]) -> Table:
    """A data frame keeps its own names. The columns of an array are taken to be `names`."""
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return Table("X", {str(each.name): _cells(each) for each in frame.iter_columns()})
    array = np.asarray(data)
    if array.ndim != 2 or array.shape[1] != len(names):
        raise BrisknetError(
            f"X has the shape {array.shape}, but the model takes {len(names)} columns"
        )
    return Table("X", dict(zip(names, array.T)))


def _cells(series: "nw.Series[Any]") -> np.ma.MaskedArray[Any, Any]:
    return np.ma.masked_array(series.to_numpy(), series.is_null().to_numpy())
