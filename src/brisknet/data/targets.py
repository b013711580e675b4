"""A table's target column: which task it poses, and its values in the model's terms."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.table import Column, Table
from brisknet.errors import BrisknetError

MOST_CLASSES = 10_000
_MOST_NUMBERED_CLASSES = 30


def answer_columns(table: Table, name: str | None) -> list[Column]:
    """The one that is named, or else those that the file marks; maybe none."""
    return [table[each] for each in ([name] if name else table.answers)]


def are_one_hot(columns: list[Column]) -> bool:
    """Whether in every row one column has the higher of two values, and the rest the lower."""
    values = np.column_stack([quantities(each) for each in columns])
    return len(np.unique(values)) == 2 and bool(((values == values.max()).sum(axis=1) == 1).all())


def label_column(columns: list[Column]) -> Column:
    """Of several columns, the label is the number of the highest."""
    if len(columns) == 1:
        return columns[0]
    winners = np.column_stack([quantities(each) for each in columns]).argmax(axis=1)
    return Column(columns[0].source, "class", winners)


def holds_classes(column: Column) -> bool:
    """Text does, and so do a few whole numbers that each recur."""
    if not column.holds_numbers():
        return True
    distinct = np.unique(quantities(column))
    few = len(distinct) <= max(2, min(_MOST_NUMBERED_CLASSES, len(column.cells) // 2))
    return bool(few and (distinct == distinct.round()).all())


def quantities(column: Column) -> NDArray[np.float64]:
    numbers = column.numbers()
    _require_all(column, np.isnan(numbers))
    return numbers


def labels(column: Column, like: NDArray[Any] | None = None) -> NDArray[Any]:
    """Numbers if the column, or else `like`, holds numbers; otherwise text."""
    numeric = column.cells.dtype.kind in "iuf" if like is None else like.dtype.kind in "iuf"
    if numeric and column.cells.dtype.kind in "iu" and not np.ma.is_masked(column.cells):
        return np.asarray(column.cells)
    if numeric:
        numbers = quantities(column)
        whole = (numbers == numbers.round()).all() and np.abs(numbers).max() < 2**53
        return numbers.astype(np.int64) if whole else numbers
    words, codes = column.words
    _require_all(column, np.array([word is None for word in words])[codes])
    if like is not None and like.dtype.kind == "b":
        return np.array([str(word).lower() in ("true", "1") for word in words])[codes]
    return np.array(words, object)[codes]


def classes_among(column: Column) -> NDArray[Any]:
    classes = np.unique(labels(column))
    place = f"{column.source}, column {column.name!r}"
    if len(classes) < 2:
        raise BrisknetError(f"{place}: every row has the same label, so there is nothing to learn")
    if len(classes) > MOST_CLASSES:
        raise BrisknetError(
            f"{place}: {len(classes):,} classes are more than the {MOST_CLASSES:,} allowed"
        )
    return classes


def _require_all(column: Column, missing: NDArray[np.bool_]) -> None:
    if missing.any():
        raise column.error(missing, f"the target is missing ({missing.sum():,} such rows in all)")
