"""A table's target columns: which task they pose, and their values in the model's terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.cells import bare, word_for
from brisknet.data.decoding import Classes
from brisknet.data.table import Column, Table, distinct
from brisknet.errors import BrisknetError

MOST_CLASSES = 10_000
_MOST_NUMBERED_CLASSES = 30


def target_columns(table: Table, names: Sequence[str]) -> list[Column]:
    """Find the columns that are named, or else those that the file marks, which may be none."""
    return list({table[each].name: table[each] for each in names or table.targets}.values())


def are_flags(columns: list[Column]) -> bool:
    """Tell whether all the columns hold only 0 and 1, and refuse any that holds text."""
    for each in columns:
        if not (each.holds_numbers() or each.holds_booleans()):
            raise BrisknetError(
                f"{each.source}, column {each.name!r}: several targets must all be numbers, or "
                "all 0 and 1. Train a model of its own for a column of classes."
            )
    return all(np.isin(each.numbers(), (0, 1)).all() for each in columns)


def are_one_hot(columns: list[Column]) -> bool:
    """Tell whether in every row one column has the higher of two values, and the rest the lower."""
    values = np.column_stack([each.numbers() for each in columns])
    return len(np.unique(values)) == 2 and bool(((values == values.max()).sum(axis=1) == 1).all())


def label_column(columns: list[Column]) -> Column:
    """Give the column of labels. Of several columns, the label is the number of the highest."""
    if len(columns) == 1:
        return columns[0]
    winners = np.column_stack([each.numbers() for each in columns]).argmax(axis=1)
    return Column(columns[0].source, "class", winners, places=columns[0].places)


def holds_classes(column: Column) -> bool:
    """Tell whether a target is classes: text, or a few whole numbers that each recur."""
    if column.declared_categorical or not column.holds_numbers():
        return True
    distinct = np.unique(column.numbers())
    few = len(distinct) <= max(2, min(_MOST_NUMBERED_CLASSES, len(column.cells) // 2))
    return bool(few and (distinct == distinct.round()).all())


def labels(column: Column, like: NDArray[Any] | None = None) -> NDArray[Any]:
    """Give each row's label: a number if the classes `like`, or else the column, are numbers."""
    numeric = column.cells.dtype.kind in "iuf" if like is None else like.dtype.kind in "iuf"
    if numeric and column.cells.dtype.kind in "iu" and not np.ma.is_masked(column.cells):
        return np.asarray(column.cells)
    if numeric:
        numbers = column.numbers()
        whole = (numbers == numbers.round()).all() and np.abs(numbers).max() < 2**53
        return numbers.astype(np.int64) if whole else numbers
    words, codes = column.words
    is_frames_boolean = column.cells.dtype.kind == "b" and not column.dialect.is_of_file
    if is_frames_boolean if like is None else like.dtype.kind == "b":
        return np.array([str(word).lower() in ("true", "1") for word in words])[codes]
    spellings = {} if like is None else {word_for(each): each for each in like.tolist()}
    return np.array([spellings.get(word, word) for word in words], object)[codes]


def classes_among(column: Column, as_spelt: bool = False) -> NDArray[Any]:
    """List a target's classes in order, and refuse too few or too many.

    Labels that differ only in letter case or the like are one class, unless `as_spelt`.
    """
    classes, counts = np.unique(labels(column), return_counts=True)
    if classes.dtype == object and not as_spelt:
        classes = _commonest_spellings(classes, counts)
    place = f"{column.source}, column {column.name!r}"
    if len(classes) < 2:
        raise BrisknetError(f"{place}: every row has the same label, so there is nothing to learn")
    if len(classes) > MOST_CLASSES:
        raise BrisknetError(
            f"{place}: {len(classes):,} classes are more than the {MOST_CLASSES:,} allowed"
        )
    return classes


@dataclass(frozen=True, eq=False)
class NumberedLabels:
    """A label for each of very many rows, kept as its number, and indexed like an array."""

    labels: NDArray[Any]
    numbers: NDArray[np.int32]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        return np.asarray(self.labels[self.numbers[rows]])


def class_numbers(classes: Classes, labels: NDArray[Any]) -> NDArray[np.int32]:
    """Give what `Classes.numbers` does, without sorting a string for each row."""
    if labels.dtype != object:
        return classes.numbers(labels)
    words, codes = distinct(labels.tolist())
    return classes.numbers(np.array(words, object))[codes]


def _commonest_spellings(classes: NDArray[Any], counts: NDArray[np.intp]) -> NDArray[Any]:
    """Keep each class's commonest spelling. Single letters stay apart, as a and A may differ."""
    chosen: dict[str, int] = {}
    for place in np.argsort(-counts, kind="stable").tolist():
        word = classes[place]
        chosen.setdefault(bare(word) if len(bare(word)) > 1 else word, place)
    return classes[sorted(chosen.values())]
