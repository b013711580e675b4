"""From whatever callers pass as X, y and weights to arrays that training accepts."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import _safe_indexing, check_array, column_or_1d, indexable

from brisknet.data.arrays import as_float32, require_finite
from brisknet.data.encoding import ByColumn
from brisknet.data.frames import column_names, is_frame, table_from
from brisknet.data.table import Table
from brisknet.errors import BrisknetError

REALS = [np.float64, np.float32]
"""For scikit-learn's checks: either is kept, and anything else becomes the first."""


def numeric_matrix(X: Any, name: str = "X") -> NDArray[np.float32]:
    """The caller's own array if it is C-ordered float32, and otherwise one copy.

    Whether it is finite is not yet known.
    """
    if not is_plain_matrix(X):
        with np.errstate(over="ignore"):
            X = check_array(
                X, input_name=name, dtype=np.float32, order="C", ensure_all_finite=False
            )
    return as_float32(X)


def is_plain_matrix(X: Any) -> bool:
    """Such arrays skip scikit-learn's checks, which take longer than predicting a row does."""
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf"


def table(X: Any, name: str) -> Table:
    """The columns of a data frame or an array, which may hold text and missing values."""
    if not (is_frame(X) or is_plain_matrix(X)):
        X = check_array(X, input_name=name, dtype=None, ensure_all_finite=False)
    result = table_from(X, name)
    if not (result.columns and len(result)):
        raise BrisknetError(f"{name} needs at least one row and one column")
    return result


def encoded(X: Any, encoding: ByColumn, name: str, owner: str) -> NDArray[np.float32]:
    """Columns are matched by name if both sides have names, and otherwise by place."""
    given, count = table(X, name), len(encoding.columns)
    if encoding.named and column_names(X):
        return encoding.encode(given)
    if len(given.columns) != count:
        raise BrisknetError(
            f"{name} has {len(given.columns)} features, "
            f"but {owner} is expecting {count} features as input."
        )
    return replace(encoding, named=False).encode(given)


def target_array(y: Any, rows: int, numeric: bool) -> NDArray[Any]:
    """One dimension for one target, two for several."""
    if y is None:
        raise BrisknetError("This estimator requires y to be passed, but the target y is None.")
    array: NDArray[Any] = check_array(
        y,
        ensure_2d=False,
        dtype=REALS if numeric else None,
        ensure_all_finite=not numeric,
        input_name="y",
    )
    if len(array) != rows:
        raise BrisknetError(
            f"X and y have inconsistent numbers of samples: {rows} and {len(array)}"
        )
    if array.ndim == 2 and array.shape[1] == 1:
        array = column_or_1d(array, warn=True)
    return array


def case_weights(sample_weight: Any, rows: int) -> NDArray[np.float32]:
    given = np.asarray(sample_weight, np.float64)
    weights = as_float32(given if given.ndim else np.full(rows, given))
    if weights.shape != (rows,):
        raise BrisknetError(f"sample_weight has the shape {weights.shape}, expected {(rows,)}")
    if require_finite(weights, "sample_weight").min() < 0:
        raise BrisknetError("sample_weight must not be negative")
    if not weights.any():
        raise BrisknetError("Sample weights must contain at least one non-zero number.")
    return weights


def rows_with_weight(X: Any, y: Any, sample_weight: Any) -> list[Any]:
    """X, y and the weights, without the rows whose weight is zero."""
    weights = case_weights(sample_weight, len(table(X, "X")))
    if weights.all() or y is None:
        return [X, y, weights]
    return [_safe_indexing(each, np.flatnonzero(weights)) for each in indexable(X, y, weights)]
