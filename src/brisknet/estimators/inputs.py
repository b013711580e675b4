"""From whatever callers pass as X, y and weights to arrays that training accepts."""

import math
import os
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing, check_array, column_or_1d, indexable
from sklearn.utils.validation import _num_samples

from brisknet.data.arrays import as_float32
from brisknet.data.column_checks import check_columns
from brisknet.data.decoding import Classes, Decoding, checked_weights
from brisknet.data.encoding import ByColumn, Encoding, Pixels, Selected, Unchanged
from brisknet.data.features import Features, RawRows
from brisknet.data.frames import column_names, has_columns, table_from
from brisknet.data.images import as_pixels
from brisknet.data.sparse import SparseRows, SparseTable
from brisknet.data.table import Column, Table
from brisknet.data.targets import plain_dates
from brisknet.errors import BrisknetError
from brisknet.estimators import large_arrays
from brisknet.events import remark
from brisknet.memory import require_room

OfTable = TypeVar("OfTable", bound=ByColumn | Selected)
REALS = [np.float64, np.float32]
"""For scikit-learn's checks: either is kept, and anything else becomes the first."""


class FitArguments(NamedTuple):
    """What a caller gave to `fit` or `partial_fit`."""

    X: Any
    y: Any
    sample_weight: Any
    groups: Any
    """A label for each row, or the name of a column of X."""
    classes: Any = None
    more_to_come: bool = False

    def without_weightless(self) -> "FitArguments":
        weights = self._weights()
        if weights is None or weights.all():
            return self
        return self._taking(weights.nonzero()[0], weights)

    def repeated(self, most: int) -> "FitArguments":
        """Turn whole weights into repeated rows, if that makes no more than `most`."""
        weights = self._weights()
        if weights is None or weights.sum() > most or (weights != weights.round()).any():
            return self
        rows = np.repeat(np.arange(len(weights)), weights.astype(int))
        return self._taking(rows, weights)._replace(sample_weight=None)

    def _weights(self) -> NDArray[np.float32] | None:
        if self.sample_weight is None or self.y is None:
            return None
        return checked_weights(self.sample_weight, _num_samples(self.X))

    def _taking(self, rows: NDArray[np.intp], weights: NDArray[np.float32]) -> "FitArguments":
        by_row = {"X": self.X, "y": self.y, "sample_weight": weights}
        if not isinstance(self.groups, str | None):
            by_row["groups"] = self.groups
        kept = (_safe_indexing(each, rows) for each in indexable(*by_row.values()))
        return self._replace(**dict(zip(by_row, kept)))

    def group_numbers(self, rows: int) -> NDArray[np.intp] | None:
        if self.groups is None:
            return None
        if isinstance(self.groups, str):
            return table(self.X, "X")[self.groups].words[1]
        if (labels := np.asarray(self.groups)).shape != (rows,):
            raise BrisknetError(f"groups has the shape {labels.shape}, expected {(rows,)}")
        return Column("groups", "groups", labels).words[1]


def numeric_matrix(X: Any, name: str = "X") -> Features:
    """Give X as C-ordered float32, which is the caller's own array if it already is that.

    Whether a dense one is finite is not yet known.
    """
    if isinstance(X, SparseRows | RawRows):
        return X
    if large_arrays.is_large(X):
        return large_arrays.float32_rows(X)
    if not (is_plain_matrix(X) or issparse(X)):
        refuse_path(X, name)
        checks = {"order": "C", "ensure_all_finite": False, "accept_sparse": "csr"}
        with np.errstate(over="ignore"):
            X = check_array(X, input_name=name, dtype=np.float32, **checks)
    return SparseRows(X, name) if issparse(X) else as_float32(X)


def is_plain_matrix(X: Any) -> bool:
    """Tell whether X can skip scikit-learn's checks, which take longer than predicting a row."""
    is_plain = type(X) in (np.ndarray, np.memmap)
    return is_plain and X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf"


def table(X: Any, name: str) -> Table:
    """The columns of a data frame or an array, which may hold text and missing values."""
    if issparse(X):
        return SparseTable(name, X)
    if not (has_columns(X) or is_plain_matrix(X)):
        refuse_path(X, name)
        cells = check_array(X, input_name=name, dtype=None, ensure_all_finite=False)
        X = X if np.ma.is_masked(X) else cells  # the check strips a mask
    result = table_from(X, name)
    if not (result.columns and len(result)):
        raise BrisknetError(f"{name} needs at least one row and one column")
    return result


def images(X: Any, name: str) -> NDArray[Any]:
    refuse_path(X, name)
    return as_pixels(X, name)


def samples(X: Any, name: str) -> NDArray[Any]:
    """Give X as a dense array of numbers, with any axes after the first, and in its own type."""
    if type(X) in (np.ndarray, np.memmap) and X.ndim > 1 and X.size and X.dtype.kind in "biuf":
        array: NDArray[Any] = X
        return array
    refuse_path(X, name)
    X = X.detach() if hasattr(X, "requires_grad") else X  # a tensor of PyTorch's
    return np.asarray(check_array(X, input_name=name, allow_nd=True, ensure_all_finite=False))


def refuse_path(X: Any, name: str) -> None:
    if isinstance(X, str | os.PathLike):
        raise BrisknetError(
            f"{name} is a path. Read {X} into an array or a data frame first, "
            "or give it to the command line."
        )


def encoded(
    X: Any, encoding: ByColumn | Selected | Pixels, name: str, owner: str, checks: bool = True
) -> Features:
    """Encode X for a fitted model. With `checks`, its columns are held to those of training."""
    if isinstance(encoding, Pixels):
        return encoding.rows(images(X, name), name)
    given, matching = matched(X, encoding, name, owner)
    if isinstance(matching, ByColumn) and large_arrays.is_large(X):
        features = large_arrays.features(X, matching, name)
    else:
        features = matching.encode(given)
    if checks:
        check_columns(matching, given)
    return features


def matched(X: Any, encoding: OfTable, name: str, owner: str) -> tuple[Table, OfTable]:
    """Give X as a table, and the encoding that finds its columns.

    They are matched by name if both sides have names, and otherwise by place.
    """
    given = table(X, name)
    if encoding.names and column_names(X):
        return given, encoding
    count = given.matrix.shape[1] if isinstance(given, SparseTable) else len(given.columns)
    if count != encoding.columns:
        raise BrisknetError(
            f"{name} has {count} features, "
            f"but {owner} is expecting {encoding.columns} features as input."
        )
    if isinstance(encoding, ByColumn) and encoding.named:
        return given, replace(encoding, named=False)
    return given, encoding


def validation_features(X_val: Any, encoding: Encoding) -> Features:
    if isinstance(encoding, ByColumn | Selected | Pixels):
        return encoded(X_val, encoding, "X_val", "the model")
    features, names = numeric_matrix(X_val, "X_val"), column_names(X_val)
    if features.shape[1] != encoding.width or (
        names and encoding.names and names != encoding.names
    ):
        raise BrisknetError("X_val must have the same columns as X, in the same order")
    return features


def target_array(y: Any, rows: int, numeric: bool, any_shape: bool = False) -> NDArray[Any]:
    """Check y, and give it with one dimension for one target or two for several, or as it is."""
    if y is None:
        raise BrisknetError("This estimator requires y to be passed, but the target y is None.")
    if issparse(y):
        require_room(2 * math.prod(y.shape), f"y of the shape {y.shape}")
        y = y.toarray()
    array = _checked_targets(y, numeric, any_shape)
    if len(array) != rows:
        raise BrisknetError(
            f"X and y have inconsistent numbers of samples: {rows} and {len(array)}"
        )
    if array.ndim == 2 and array.shape[1] == 1 and not any_shape:
        array = column_or_1d(array, warn=True)
    return array


def _checked_targets(y: Any, numeric: bool, any_shape: bool) -> NDArray[Any]:
    """Give y as an array. A plain one is spared checks that take as long as a short epoch."""
    is_plain = type(y) is np.ndarray and y.ndim in (1, 2) and y.size
    if is_plain and (y.dtype in REALS if numeric else y.dtype.kind in "iu"):
        return np.asarray(y)
    _refuse_hidden_gaps(y)
    if numeric and np.asanyarray(y).dtype.kind in "mM":
        raise BrisknetError("y holds dates or durations: give it as a number of days or seconds")
    array: NDArray[Any] = check_array(
        y if numeric else _plain_labels(y),
        ensure_2d=False,
        allow_nd=any_shape,
        dtype=REALS if numeric else None,
        ensure_all_finite=not numeric,
        input_name="y",
    )
    return array


def in_learnt_order(y: Any, names: tuple[str, ...]) -> Any:
    """Put several targets in the model's order, if they have the names that it learnt."""
    given = column_names(y)
    if given and given != names and sorted(given) == sorted(names):
        return np.asarray(y)[:, [given.index(name) for name in names]]
    return y


def in_learnt_spelling(y: Any, encoding: Encoding, decoding: Decoding) -> Any:
    """Respell labels that differ from a class only in spelling, as `brisknet evaluate` does."""
    if isinstance(encoding, Unchanged) or not isinstance(decoding, Classes):
        return y
    if (labels := np.asarray(y)).dtype.kind == "b":
        return decoding.worded(labels)
    are_text = labels.dtype.kind in "OU" and decoding.labels.dtype.kind in "OU"
    if not (are_text and labels.ndim == 1 and all(isinstance(each, str) for each in labels)):
        return y
    if not (known := decoding.respellings(labels)):
        return y
    readings = ", ".join(f"{label!r} as {each!r}" for label, each in list(known.items())[:5])
    remark(f"Some labels match no class, and are read so: {readings}.")
    return np.array([known.get(label, label) for label in labels.tolist()], object)


def _refuse_hidden_gaps(y: Any) -> None:
    """Refuse NaT and masked values, which as numbers would look like any other."""
    values = np.asanyarray(y)
    gaps = np.isnat(values) if values.dtype.kind in "mM" else np.ma.getmask(values)
    if np.any(gaps):
        row = np.argwhere(gaps)[0, 0]
        raise BrisknetError(f"Input y has a missing value, first at row {row} (from 0)")


def _plain_labels(y: Any) -> Any:
    """Give labels their own type.

    Numbers and booleans keep their type, even out of objects or a nullable column.
    """
    labels = plain_dates(np.asarray(y))
    if labels.dtype != object:
        return labels
    kinds = set(map(type, labels.flat))
    if all(issubclass(kind, str) for kind in kinds):
        return labels
    if all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds):
        return np.array(labels.tolist())
    names = ", ".join(sorted(kind.__name__ for kind in kinds))
    odd = np.argmax(
        [isinstance(each, str) != isinstance(labels.flat[0], str) for each in labels.flat]
    )
    raise BrisknetError(
        f"Unknown label type: y holds {names}. Labels must be all text or all numbers, "
        f"and none may be missing: see {labels.flat[odd]!r} at place {odd} (from 0)."
    )


def target_names(y: Any) -> tuple[str, ...]:
    series = nw.from_native(y, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        return (series.name,) if series.name and isinstance(series.name, str) else ()
    return column_names(y) or ()
