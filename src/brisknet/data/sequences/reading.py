"""Opening a file, a folder or a pattern as a source of sequences, with their labels.

Labels come from the files themselves, from their paths, or from a file of their own. In the last
case their number shows whether there is one for each sequence or one for each frame.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise, repeat
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.data.cells import PLAIN, Dialect
from brisknet.data.folders import Listing, all_files, is_pattern
from brisknet.data.images.reading import holds_images
from brisknet.data.label_files import (
    FileNames,
    label_array_table,
    label_column_of,
    read_keyed_labels,
    remarks_on_order,
    values_of,
)
from brisknet.data.messages import counted, naming_failures
from brisknet.data.readers.numpy_files import ArrayHeader, NumpyFile, is_numpy, npy_header
from brisknet.data.sequences.framing import LogMel, Per
from brisknet.data.sequences.htk import open_htk
from brisknet.data.sequences.listing import (
    SequenceFormat,
    kind_by_name,
    kind_of,
    kinds_in,
    leaving_out,
    sequence_layout,
)
from brisknet.data.sequences.pfile import open_pfile
from brisknet.data.sequences.source import (
    FramesAndLabels,
    Sequence,
    SequenceFile,
    SequenceSource,
    next_array,
    opened,
    require_bytes,
)
from brisknet.data.sequences.ts import SeriesFile, open_ts
from brisknet.data.sequences.wav import open_recordings
from brisknet.data.table import Column, Table
from brisknet.errors import BrisknetError
from brisknet.events import inform

_SWAP_ADVICE = "If the two files are swapped, name the frames first and the labels after --labels."


def holds_sequences(path: Path) -> bool:
    """Tell whether a path should be read as sequences.

    One .npy file is a table or images unless the user says otherwise, but many are sequences.
    """
    with suppress(ValueError, OSError):  # whichever reader is tried next will say why
        if path.is_dir():
            return not holds_images(path) and bool(kinds_in(all_files(path)))
        if is_pattern(path):
            return kind_by_name(path.name) is not None or bool(kinds_in(all_files(path)))
        return (kind_by_name(path.name) or kind_of(path)) not in (None, ".npy")
    return False


def holds_stacked_sequences(path: Path) -> bool:
    """Tell whether a .npy file could be (sequences, frames, features)."""
    with suppress(ValueError):
        return kind_by_name(path.name) == ".npy" and len(_npy_header(path).shape) == 3
    return False


def open_sequences(
    path: Path,
    labels: Path | None = None,
    *,
    sound: LogMel | None = None,
    bands: int | None = None,
    target: str | None = None,
    group: str | None = None,
    without: Collection[Path] = (),
    needs_labels: bool = True,
    dialect: Dialect = PLAIN,
    prefer_test: bool = False,
    classes: Collection[str] = (),
) -> SequenceSource:
    """Open sequences, reading only their headers and labels.

    `sound` and `classes` are a model's, and `without` are the files of a test. `target`, `group`
    and `dialect` are about a table in `labels`. Of a folder with a training part and a test part,
    `prefer_test` says which is read.
    """
    _check_label_file(labels, target, group)
    listing, kind, name = _listed(path, labels, without, needs_labels, prefer_test, classes)
    if listing.part:
        inform(f"{path}: reading its part {listing.part}.")
    files, sound = _open_files(listing, kind, sound, bands)
    data = _Unlabelled(name, files)
    labelling = _labelling(listing, data, labels, target, group, dialect)
    return replace(_source(path, listing, files, sound, labelling), states_period=kind == "HTK")


def files_of_test(path: Path) -> tuple[Path, ...]:
    """List the files that a test would read at a path, without opening them."""
    with naming_failures(path):
        listing = sequence_layout(path, None, True)[0].chosen(prefer_test=True)
    return tuple(listing.folder / name for name in listing.files)


def series_lengths(path: Path) -> NDArray[np.int64] | None:
    """Give the lengths of the series that training would read, if the path holds .ts files."""
    if not holds_sequences(path):
        return None
    with naming_failures(path):
        layout, kind = sequence_layout(path, None, True)
    if kind != ".ts":
        return None
    listing = layout.chosen(prefer_test=False)
    return np.concatenate([open_ts(listing.folder / name).lengths for name in listing.files])


class Survey(NamedTuple):
    """What the headers and labels of some sequences tell."""

    sequences: int
    labels: list[Any] | None
    """One for each sequence. It is empty if frames have the labels, and None if nothing has."""
    remarks: tuple[str, ...]


def survey_sequences(
    path: Path, labels: Path | None, dialect: Dialect, prefer_test: bool
) -> Survey:
    """Count sequences and give their labels, just as `open_sequences` finds them."""
    _check_label_file(labels, None, None)
    listing, kind, name = _listed(path, labels, (), True, prefer_test, ())
    files, sound = _open_files(listing, kind, None, None)
    labelling = _labelling(listing, data := _Unlabelled(name, files), labels, None, None, dialect)
    source = _source(path, listing, files, sound, labelling)
    found = list(labelling.read()) if labelling and labelling.per == "sequence" else []
    return Survey(len(data.lengths), found if source.labelled else None, source.remarks)


def _listed(
    path: Path,
    labels: Path | None,
    without: Collection[Path],
    needs_labels: bool,
    prefer_test: bool,
    classes: Collection[str],
) -> tuple[Listing, SequenceFormat, str]:
    """List the files to read, and give their format and what messages call them."""
    with naming_failures(path):
        layout, kind = sequence_layout(path, labels, needs_labels and not labels, classes)
        listing = leaving_out(found := layout.chosen(prefer_test), without, path)
        name = f"{path} without the test's files" if listing.files != found.files else str(path)
        if layout.classify and _may_tell_classes(path, kind):
            listing = layout.classify(listing)
    return listing, kind, name


@dataclass(frozen=True, eq=False)
class _Labelling:
    """Labels that were found outside the files of frames."""

    per: Per
    read: Callable[[], Iterator[Any]]
    """One item for each sequence."""
    groups: list[str] | None = None
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class _Unlabelled:
    """The opened files, whose lengths the labels must match."""

    name: str
    files: list[SequenceFile]

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        return np.concatenate([each.lengths for each in self.files])

    def for_each_sequence(self, of_files: NDArray[Any]) -> NDArray[Any]:
        return np.repeat(of_files, [len(each.lengths) for each in self.files])

    def remarks_on_order(self) -> tuple[str, ...]:
        return remarks_on_order([each.path.name for each in self.files], "files")

    def has_shape(self, shape: tuple[int, ...]) -> bool:
        """Tell whether the sequences make a matrix of this (sequences, frames)."""
        is_matrix = len(shape) == 2 and shape[0] == len(self.lengths)
        return is_matrix and bool((self.lengths == shape[1]).all())


def _may_tell_classes(path: Path, kind: SequenceFormat) -> bool:
    """Tell whether a path may name a class. That of a file of many sequences does not."""
    return kind == "sound" or not path.is_file() or _open_features(path, kind).unit is None


def _open_files(
    listing: Listing, kind: SequenceFormat, sound: LogMel | None, bands: int | None
) -> tuple[list[SequenceFile], LogMel | None]:
    paths = [listing.folder / name for name in listing.files]
    if kind == "sound":
        return open_recordings(paths, sound, bands)
    if bands is not None:
        raise BrisknetError(f"--bands is for sound, and {paths[0]} holds features already")
    files = [_open_features(path, kind) for path in paths]
    for each in files:
        _require_alike(files[0], each)
    return files, None


def _open_features(path: Path, kind: SequenceFormat) -> SequenceFile:
    readers = {"HTK": open_htk, "pfile": open_pfile, ".npy": _open_npy, ".ts": open_ts}
    return readers[kind](path)


def _npy_header(path: Path) -> ArrayHeader:
    with opened(path) as file:
        return npy_header(path, file)


def _open_npy(path: Path) -> SequenceFile:
    """Open a .npy file that holds one sequence, or a stack of equally long ones."""
    shape, is_fortran, dtype, offset, *_ = _npy_header(path)
    if len(shape) not in (1, 2, 3) or dtype.kind not in "biuf" or min(shape) < 1:
        raise BrisknetError(
            f"{path} has the shape {shape} and the type {dtype}. Sequences must be numbers, "
            "as (frames,), (frames, features) or (sequences, frames, features), and not empty."
        )
    with opened(path) as file:
        require_bytes(file, offset + prod(shape) * dtype.itemsize, f"the shape {shape}")
    count, length, width = stack = {1: (1, *shape, 1), 2: (1, *shape)}.get(len(shape), shape)

    def read() -> Iterator[FramesAndLabels]:
        with opened(path) as file:
            file.seek(offset)
            arrays: Iterable[NDArray[Any]] = (
                np.memmap(file, dtype, "r", offset, stack, "F")
                if is_fortran  # each sequence is then strewn over the whole file
                else (next_array(file, (length, width), dtype) for _ in range(count))
            )
            for array in arrays:
                with np.errstate(all="ignore"):  # whoever takes the frames checks for infinity
                    frames = np.array(array, np.float32)
                yield frames, None

    lengths = np.broadcast_to(np.int64(length), count)
    return SequenceFile(path, lengths, width, read, "sequence" if len(shape) == 3 else None)


def _require_alike(first: SequenceFile, other: SequenceFile) -> None:
    if not other.width:
        raise BrisknetError(f"{other.path} holds no features. {_SWAP_ADVICE}")
    for ours, theirs in zip(_traits(first), _traits(other)):
        if ours != theirs:
            raise BrisknetError(f"{other.path} has {theirs}, and {first.path} has {ours}")


def _traits(file: SequenceFile) -> tuple[str, ...]:
    return (
        f"{counted(file.width, 'feature')} a frame",
        f"a frame every {file.period:.3g} s",
        "labels" if file.has_labels or _own_labels(file) else "no labels",
    )


def _own_labels(file: SequenceFile) -> tuple[Any, ...]:
    return file.labels if isinstance(file, SeriesFile) else ()


def _labelling(
    listing: Listing,
    data: _Unlabelled,
    labels: Path | None,
    target: str | None,
    group: str | None,
    dialect: Dialect,
) -> _Labelling | None:
    if labels:
        return _read_labelling(labels, data, target, group, dialect)
    if own := [label for each in data.files for label in _own_labels(each)]:
        return _Labelling("sequence", own.__iter__)
    if not listing.classes:
        return None
    classes = data.for_each_sequence(np.array(listing.classes, object))
    return _Labelling("sequence", classes.__iter__)


def _source(
    path: Path,
    listing: Listing,
    files: list[SequenceFile],
    sound: LogMel | None,
    labelling: _Labelling | None,
) -> SequenceSource:
    first = files[0]
    read = partial(_sequences, listing.files, files)
    own: Per | None = "frame" if first.has_labels else None
    remarks = labelling.remarks if labelling else ()
    remarks += () if labelling and first.has_labels else first.remarks  # a pfile's are on labels
    return SequenceSource(
        str(path),
        (lambda: _labelled(read(), labelling)) if labelling else read,
        sum(int(each.lengths.sum()) for each in files) * first.width,
        labelling.per if labelling else own,
        sound,
        first.period,
        tuple(each.path.resolve() for each in files),
        listing.remarks + remarks,
        lengths=np.concatenate([each.lengths for each in files]),
    )


def _sequences(names: tuple[str, ...], files: list[SequenceFile]) -> Iterator[Sequence]:
    for name, file in zip(names, files):
        prefix = f"{name}:" if len(files) > 1 else ""
        for number, (frames, labels) in enumerate(file.read()):
            own_name = f"{prefix}{number}" if file.unit else name
            yield Sequence(own_name, file.place(number), frames, labels)


def _labelled(sequences: Iterator[Sequence], labelling: _Labelling) -> Iterator[Sequence]:
    for each, labels, group in zip(sequences, labelling.read(), labelling.groups or repeat(None)):
        yield replace(each, labels=labels, group=group)


def _check_label_file(path: Path | None, target: str | None, group: str | None) -> None:
    """Refuse a wrong file of labels before opening the sequences, which may be slow."""
    kind = path and kind_of(path)
    if kind in ("sound", "HTK", ".ts"):
        raise BrisknetError(f"{path} is not a file of labels. {_SWAP_ADVICE}")
    if (target, group) != (None, None) and (path is None or kind or is_numpy(path)):
        option = "--group" if target is None else "--target"
        problem = "Give one with --labels." if path is None else f"{path} is no such table."
        raise BrisknetError(f"{option} names a column in a table of labels. {problem}")


def _read_labelling(
    path: Path, data: _Unlabelled, target: str | None, group: str | None, dialect: Dialect
) -> _Labelling:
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


def _from_pfile(labels: SequenceFile, data: _Unlabelled) -> _Labelling:
    if not labels.has_labels:
        raise BrisknetError(f"{labels.path} holds no labels. {_SWAP_ADVICE}")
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
    return _Labelling("frame", lambda: (each for _, each in labels.read()), None, remarks)


def _array_table(path: Path, data: _Unlabelled) -> Table:
    array = NumpyFile(path).labels()
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim == 2 and (1 in array.shape or data.has_shape(array.shape)):
        array = array.ravel()
    table = label_array_table(array, str(path), "sequence or each frame", _SWAP_ADVICE)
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
    data: _Unlabelled,
    target: str | None,
    group: str | None,
) -> _Labelling:
    """Label each file's sequences from that file's row."""
    groups = [] if group is None else [table[group]]
    column = _label_column(table, target, [key, *groups])
    labels = data.for_each_sequence(values_of(column, rows, "label")).tolist()
    names = [data.for_each_sequence(values_of(each, rows, "group")) for each in groups]
    return _Labelling("sequence", labels.__iter__, _as_words(names), tuple(table.remarks))


def _in_order(table: Table, data: _Unlabelled, target: str | None, group: str | None) -> _Labelling:
    """Label the sequences or the frames in order, whichever the number of labels fits."""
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
        return _Labelling("sequence", labels.tolist().__iter__, names, remarks)
    if len(labels) != data.lengths.sum():
        raise _miscounted(table, len(labels), data)
    if groups:
        raise BrisknetError(f"--group needs a row for each sequence, and {table.source} has frames")
    return _Labelling("frame", lambda: _cut(labels, data.lengths), None, remarks)


def _cut(labels: NDArray[Any], lengths: NDArray[np.int64]) -> Iterator[NDArray[Any]]:
    return (labels[start:end] for start, end in pairwise(accumulate(lengths, initial=0)))


def _miscounted(table: Table, count: int, data: _Unlabelled) -> BrisknetError:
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
