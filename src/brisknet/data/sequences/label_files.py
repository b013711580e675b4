"""The labels of sequences or of their frames, from a file of their own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.dialect import Dialect
from brisknet.data.label_files import (
    FileNames,
    label_array_table,
    label_column_of,
    read_keyed_labels,
    remarks_on_order,
    values_of,
)
from brisknet.data.messages import counted, naming_failures
from brisknet.data.readers.numpy_files import NumpyFile, is_numpy
from brisknet.data.sequences.contents import Contents
from brisknet.data.sequences.kinds import kind_by_name, kind_of
from brisknet.data.sequences.pfile import open_pfile
from brisknet.data.sequences.source import Per
from brisknet.data.table import Column, Table
from brisknet.errors import BrisknetError

SWAP_ADVICE = "If the two files are swapped, name the frames first and the labels after --labels."


@dataclass(frozen=True, eq=False)
class Labelling:
    per: Per
    read: Callable[[], Iterator[Any]]
    """One item for each sequence."""
    groups: list[str] | None = None
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Unlabelled:
    name: str
    files: list[Contents]

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        return np.concatenate([each.lengths for each in self.files])

    def for_each_sequence(self, of_files: NDArray[Any]) -> NDArray[Any]:
        return np.repeat(of_files, [len(each.lengths) for each in self.files])

    def remarks_on_order(self) -> tuple[str, ...]:
        return remarks_on_order([each.path.name for each in self.files], "files")

    def has_shape(self, shape: tuple[int, ...]) -> bool:
        """(sequences, frames)"""
        is_matrix = len(shape) == 2 and shape[0] == len(self.lengths)
        return is_matrix and bool((self.lengths == shape[1]).all())


def check_label_file(path: Path | None, target: str | None, group: str | None) -> None:
    """Before the sequences, which may take a while."""
    kind = path and kind_of(path)
    if kind in ("WAV", "HTK"):
        raise BrisknetError(f"{path} is not a file of labels. {SWAP_ADVICE}")
    if (target, group) != (None, None) and (path is None or kind or is_numpy(path)):
        option = "--group" if target is None else "--target"
        problem = "Give one with --labels." if path is None else f"{path} is no such table."
        raise BrisknetError(f"{option} names a column in a table of labels. {problem}")


def read_labelling(
    path: Path, data: Unlabelled, target: str | None, group: str | None, dialect: Dialect
) -> Labelling:
    with naming_failures(path):
        if kind_of(path) == "pfile":
            return _from_pfile(open_pfile(path), data)
        if is_numpy(path):
            return _in_order(_array_table(path, data), data, None, None)
        is_one_archive = len(data.files) == 1 and len(data.lengths) > 1
        names = FileNames(
            [] if is_one_archive else [each.path for each in data.files], kind_by_name
        )
        wanted = [name for name in (target, group) if name is not None]
        table, key = read_keyed_labels(path, dialect, names, wanted)
    if key is not None:
        return _by_name(table, key, names.rows_in(key), data, target, group)
    if wanted and len(data.files) > 1 and len(table.columns) > 1:
        raise BrisknetError(
            f"{path} has no column with the names of the files, such as {data.files[0].path.name}"
        )
    return _in_order(table, data, target, group)


def _from_pfile(labels: Contents, data: Unlabelled) -> Labelling:
    if not labels.has_labels:
        raise BrisknetError(f"{labels.path} holds no labels. {SWAP_ADVICE}")
    if len(labels.lengths) != len(data.lengths):
        raise BrisknetError(
            f"{data.name} has {counted(len(data.lengths), 'sentence')}, and {labels.path} has "
            f"labels for {len(labels.lengths):,}"
        )
    if (differs := labels.lengths != data.lengths).any():
        number = int(differs.argmax())
        places = [each.place(at) for each in data.files for at in range(len(each.lengths))]
        raise BrisknetError(
            f"{places[number]} has {counted(int(data.lengths[number]), 'frame')}, and "
            f"{labels.place(number)} has {counted(int(labels.lengths[number]), 'label')}"
        )
    remarks = labels.remarks + data.remarks_on_order()
    return Labelling("frame", lambda: (each for _, each in labels.read()), None, remarks)


def _array_table(path: Path, data: Unlabelled) -> Table:
    array = NumpyFile(path).labels()
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim == 2 and (1 in array.shape or data.has_shape(array.shape)):
        array = array.ravel()
    table = label_array_table(array, str(path), "sequence or each frame", SWAP_ADVICE)
    if array.ndim == 2 and len(array) == len(data.lengths) and not np.isin(array, (0, 1)).all():
        raise BrisknetError(
            f"{data.name} has {counted(int(data.lengths.sum()), 'frame')} in "
            f"{counted(len(array), 'sequence')}, and {path} has {array.size:,} labels, as "
            f"{array.shape}"
        )
    return table


def _label_column(table: Table, target: str | None, taken: list[Column]) -> Column:
    if target is not None:
        return table[target]
    if (column := label_column_of(table, taken)) is None:
        raise BrisknetError(
            f"{table.source} has the columns {table.listing()}. "
            "Name that of the labels with --target."
        )
    if kind_by_name(str(column.cells[0])):
        raise BrisknetError(f"{table.source} has the names of files, and no labels beside them")
    return column


def _by_name(
    table: Table,
    key: Column,
    rows: list[int],
    data: Unlabelled,
    target: str | None,
    group: str | None,
) -> Labelling:
    groups = [] if group is None else [table[group]]
    column = _label_column(table, target, [key, *groups])
    labels = data.for_each_sequence(values_of(column, rows, "label")).tolist()
    names = [data.for_each_sequence(values_of(each, rows, "group")) for each in groups]
    return Labelling("sequence", labels.__iter__, _as_words(names), tuple(table.remarks))


def _in_order(table: Table, data: Unlabelled, target: str | None, group: str | None) -> Labelling:
    groups = [] if group is None else [table[group]]
    if target is None and not groups and data.has_shape((len(table), len(table.columns))):
        cells = np.ma.column_stack([each.cells for each in table.columns.values()])
        column = Column(table.source, "label", cells.ravel())
    else:
        column = _label_column(table, target, groups)
    labels = values_of(column, None, "label")
    remarks = (*table.remarks, *data.remarks_on_order())
    if len(labels) == len(data.lengths):
        names = _as_words([values_of(each, None, "group") for each in groups])
        return Labelling("sequence", labels.tolist().__iter__, names, remarks)
    if len(labels) != data.lengths.sum():
        raise _miscounted(table, len(labels), data)
    if groups:
        raise BrisknetError(f"--group needs a row for each sequence, and {table.source} has frames")
    return Labelling("frame", lambda: _cut(labels, data.lengths), None, remarks)


def _cut(labels: NDArray[Any], lengths: NDArray[np.int64]) -> Iterator[NDArray[Any]]:
    return (labels[start:end] for start, end in pairwise(accumulate(lengths, initial=0)))


def _miscounted(table: Table, count: int, data: Unlabelled) -> BrisknetError:
    sequences, frames = len(data.lengths), int(data.lengths.sum())
    first = next(iter(table.columns.values()))
    advice = ""
    if count + 1 in (sequences, frames) and first.dialect.header:
        advice = f". {first.name!r} was taken for a header: if it is a label, put one above it."
    return BrisknetError(
        f"{data.name} has {counted(sequences, 'sequence')} with {counted(frames, 'frame')}, and "
        f"{table.source} has {counted(count, 'label')}{advice}"
    )


def _as_words(columns: list[NDArray[Any]]) -> list[str] | None:
    return list(map(str, columns[0].tolist())) if columns else None
