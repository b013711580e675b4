"""Reading a separate file of labels, and matching its rows to those of the inputs.

Rows are matched in order, or by a column of file names where each input is a file of its own.
Tables, images and sequences all use this module. They differ in how a header is recognised: by
the number of rows where that is known, and otherwise by what the first row holds.
"""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data.cells import Dialect, looks_numeric, word_for
from brisknet.data.messages import counted, first_few
from brisknet.data.readers import read_table
from brisknet.data.table import Column, Table, check_width, folded
from brisknet.data.targets import are_one_hot, label_column, labels
from brisknet.errors import BrisknetError

_PathParts: TypeAlias = tuple[str, ...]

_UNNAMED = re.compile(r"(column)?\d+")


class InputCount(NamedTuple):
    """How many inputs need a label, with the words for a message that says otherwise."""

    source: str
    rows: int
    noun: str = "row"
    label_noun: str = "answer"

    def require(self, labels_source: str, found: int, advice: str = "") -> None:
        if found != self.rows:
            raise BrisknetError(
                f"{self.source} has {counted(self.rows, self.noun)}, and {labels_source} has "
                f"{counted(found, self.label_noun)}{advice}"
            )


def read_labels(
    path: Path, inputs: InputCount, as_text: Collection[str], dialect: Dialect
) -> Table:
    """Read a table with one row for each input, in order, whether or not it has a header."""
    table = read_table(path, as_text, replace(dialect, header=False))
    columns = table.columns.values()
    if all(map(_is_numbers_from_the_top, columns)):
        advice = ". A row of numbers is never taken for a header: if it is one, remove it."
        inputs.require(table.source, len(table), advice * (len(table) == inputs.rows + 1))
        return table
    may_be_data = all(_starts_with_a_number(each) or _first_recurs(each) for each in columns)
    if len(table) != inputs.rows or not may_be_data:
        table = read_table(path, as_text, replace(dialect, header=True))
        if may_be_data:
            table.remarks.append("took its first row for a header, though it could be an answer")
    advice = ". If its first answer was taken for a header, give it one."
    inputs.require(table.source, len(table), advice)
    return table


def add_targets(table: Table, label_table: Table) -> None:
    """Make the labels the table's targets, in place of any that it has.

    A column that both have is a key, which must agree row for row and is not a target.
    """
    for name in table.targets:
        del table.columns[name]
    own = {folded(name): name for name in table.columns if not _UNNAMED.fullmatch(name)}
    shared = {name: own[folded(name)] for name in label_table.columns if folded(name) in own}
    targets = {name: each for name, each in label_table.columns.items() if name not in shared}
    for name, twin in shared.items():
        if targets:
            _require_same_rows(table.columns[twin], label_table.columns[name])
        else:
            del table.columns[twin]
    columns = [
        replace(each, name=f"label_{name}") if name in table.columns else each
        for name, each in (targets or label_table.columns).items()
    ]
    table.columns |= {each.name: each for each in columns}
    table.targets = tuple(each.name for each in columns)


class FileNames:
    """Matches the cells of a column to input files.

    A cell names a file with any of its folders or none, and with its suffix or without.
    `has_known_suffix` tells whether a name is plainly that of an input file.
    """

    def __init__(self, paths: list[Path], has_known_suffix: Callable[[str], object]) -> None:
        self.paths, self.has_known_suffix = paths, has_known_suffix

    def is_name(self, word: str | None) -> bool:
        """Tell whether a cell names one of these files, or plainly another of their kind."""
        return bool(word and (self.has_known_suffix(word) or self._stem(word) in self._stems))

    def key_among(self, columns: Iterable[Column]) -> Column | None:
        """Find the column that names the most files. If they are numbered, a suffix may decide."""

        def evidence(column: Column) -> tuple[int, bool]:
            stems = self._stems.keys() & map(self._stem, filter(None, column.words[0]))
            return len(stems), self.has_suffixes(column)

        best = max(columns, key=evidence)
        return best if any(evidence(best)) else None

    def has_suffixes(self, column: Column) -> bool:
        return any(map(self.has_known_suffix, filter(None, column.words[0])))

    def rows_in(self, key: Column) -> list[int]:
        """Find each file's row: the one that agrees with the most of the end of its path."""
        words, codes = key.words
        cells = [words[code] or "" for code in codes]
        rows_by_tail: dict[_PathParts, list[int]] = defaultdict(list)
        for row, cell in enumerate(cells):
            for tail in _tails(self._cell_parts(cell)):
                rows_by_tail[tail].append(row)

        def rows_of(path: Path) -> list[int]:
            tails = _tails(_parts(str(path.absolute().with_suffix(""))))
            rows = next((rows_by_tail[each] for each in tails if each in rows_by_tail), [])
            exact = [row for row in rows if cells[row].endswith(path.name)]  # a.png beside a.jpg
            return exact if len(exact) == 1 and self._stems[tails[-1][0]] > 1 else rows

        found = list(map(rows_of, self.paths))
        if missing := [str(path) for path, rows in zip(self.paths, found) if not rows]:
            raise BrisknetError(
                f"{key.source} has no row for {len(missing):,} of "
                f"{counted(len(self.paths), 'file')}: {first_few(missing)}"
            )
        self._require_one_to_one(key, found)
        return [rows[0] for rows in found]

    def _require_one_to_one(self, key: Column, found: list[list[int]]) -> None:
        owners: dict[int, Path] = {}
        for path, rows in zip(self.paths, found):
            if len(rows) > 1:
                raise BrisknetError(
                    f"{key.source}: data rows {rows[0] + 1} and {rows[1] + 1} both fit {path}. "
                    "Give each file one row, with its folder if the names are alike."
                )
            if (owner := owners.setdefault(rows[0], path)) != path:
                raise BrisknetError(
                    f"{key.source}: data row {rows[0] + 1} fits both {owner} and {path}. "
                    "Give each file a row of its own, with its folder."
                )

    @cached_property
    def _stems(self) -> Counter[str]:
        return Counter(_parts(path.stem)[-1] for path in self.paths)

    @cached_property
    def _suffixes(self) -> set[str]:
        return {path.suffix.lower() for path in self.paths}

    def _stem(self, word: str) -> str:
        return self._cell_parts(word)[-1]

    def _cell_parts(self, word: str) -> _PathParts:
        """Split a cell, less its suffix: a table of WAV files also serves for their features."""
        stem, dot, suffix = word.rpartition(".")
        has_suffix = dot and (self.has_known_suffix(word) or f".{suffix.lower()}" in self._suffixes)
        return _parts(stem if has_suffix else word)


def read_keyed_labels(
    path: Path, dialect: Dialect, names: FileNames, wanted: list[str]
) -> tuple[Table, Column | None]:
    """Read a table of labels, and find its column of file names if it has one.

    `wanted` lists the columns that the user has named for other uses.
    """
    table = read_table(path, (), replace(dialect, header=False))
    if dialect.sep is None and _has_name_and_space(table, names):
        return read_keyed_labels(path, replace(dialect, sep=" "), names, wanted)
    dialect = replace(dialect, header=dialect.header and _has_header(table, names, wanted))
    if dialect.header:
        table = read_table(path, (), dialect)
    if len(table.columns) == 1 or not names.paths:
        return table, None
    spelled = read_table(path, table.columns, dialect)  # 007 may be the name of a file
    taken = {table[name].name for name in wanted}
    columns = [each for name, each in spelled.columns.items() if name not in taken]
    columns.sort(key=lambda each: _numbers_the_rows(table[each.name]))
    return table, names.key_among(columns) if columns else None


def label_array_table(array: NDArray[Any], source: str, unit: str, advice: str) -> Table:
    """Check an array of labels, one or a one-hot row for each `unit`, and make a table of it."""
    if array.ndim not in (1, 2) or not array.size or array.dtype.kind not in "biufSU":
        raise BrisknetError(
            f"{source} has the shape {array.shape} and the type {array.dtype}, and labels must be "
            f"a number or a str for each {unit}. {advice}"
        )
    if array.dtype.kind == "U":
        code_points = np.frombuffer(array.tobytes(), f"{array.dtype.byteorder}u4")
        if code_points.max(initial=0) > sys.maxunicode:
            raise BrisknetError(f"{source} is damaged: its labels are not text")
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8", "replace")
    source = source.removesuffix(",")
    if array.ndim == 1:
        return Table(source, {"label": array}, dialect=Dialect(header=False))
    check_width(source, array.shape[1])
    columns = {str(place): column for place, column in enumerate(array.T)}
    return Table(source, columns, dialect=Dialect(header=False))


def label_column_of(table: Table, taken: Collection[Column] = ()) -> Column | None:
    """Find the labels among the columns not `taken`: the only one, or the class of one-hot rows.

    A column that numbers the rows is ignored. Gives None if it is unclear which they are.
    """
    names = {each.name for each in taken}
    columns = [each for name, each in table.columns.items() if name not in names]
    if len(columns) > 1:
        counter = next(filter(_numbers_the_rows, columns), None)
        columns = [each for each in columns if each is not counter]
    are_numbers = all(each.cells.dtype.kind in "biuf" for each in columns)
    if len(columns) == 1 or (columns and are_numbers and are_one_hot(columns)):
        return label_column(columns)
    return None


def values_of(column: Column, rows: list[int] | None, noun: str) -> NDArray[Any]:
    """Give the numbers or str in some rows, or in all. Only the other rows may have gaps."""
    cells = column.cells
    if cells.dtype.kind not in "iu" or np.ma.is_masked(cells):
        gaps = column.gaps()
        if rows is not None:
            gaps &= np.isin(np.arange(len(gaps)), rows)
        if gaps.any():
            raise column.error(gaps, f"the {noun} is missing")
    return labels(column if rows is None else replace(column, cells=cells[rows]))


def remarks_on_order(names: Sequence[str], noun: str) -> tuple[str, ...]:
    """Point out that several files got their labels by the order of their names."""
    remark = f"gave the labels to the {noun} in the order of their names: {first_few(names)}"
    return (remark,) if len(names) > 1 else ()


def _has_name_and_space(table: Table, names: FileNames) -> bool:
    """Recognise Kaldi's lists, which have a name, a space and a label on each line."""
    first, *others = table.columns.values()
    if others or first.cells.dtype.kind in "biuf":
        return False
    return any(" " in word and names.is_name(word.split()[0]) for word in first.words[0] if word)


def _has_header(bare: Table, names: FileNames, wanted: list[str]) -> bool:
    """Judge the first row by its content. It is data if it has a number or a file's name."""
    columns = bare.columns.values()
    firsts = [each.words[0][0] or "" for each in columns]
    if set(map(folded, wanted)) & set(map(folded, firsts)):
        return True
    if any(map(_starts_with_a_number, columns)) or any(map(names.is_name, firsts)):
        return False
    recur = list(map(_first_recurs, columns))
    return not any(recur) or (len(recur) > 1 and all(recur))


def _starts_with_a_number(column: Column) -> bool:
    return looks_numeric(column.words[0][0] or "")


def _is_numbers_from_the_top(column: Column) -> bool:
    return _starts_with_a_number(column) and column.holds_numbers()


def _first_recurs(column: Column) -> bool:
    codes = column.words[1]
    return bool((codes[1:] == codes[0]).any())


def _numbers_the_rows(column: Column) -> bool:
    """Recognise a counter. Two rows cannot tell, since one-hot columns run from 0 to 1 too."""
    cells = column.cells
    if cells.dtype.kind not in "iuf" or len(cells) < 3:
        return False
    return bool(cells[0] in (0, 1) and (np.diff(column.numbers()) == 1).all())


def _require_same_rows(key: Column, twin: Column) -> None:
    ours, theirs = (np.array(each.words[0], object)[each.words[1]] for each in (key, twin))
    if (differs := ours != theirs).any():
        raise twin.error(differs, f"{key.source} has another value. Put both in the same order.")


def _parts(name: str) -> _PathParts:
    return tuple(word_for(part) or part for part in name.replace("\\", "/").split("/"))


def _tails(parts: _PathParts) -> list[_PathParts]:
    return [parts[first:] for first in range(len(parts))]
