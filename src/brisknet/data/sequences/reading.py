"""From a file, a folder or a pattern to a source of sequences."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.dialect import PLAIN, Dialect
from brisknet.data.folders import Listing, refuse_parts
from brisknet.data.images.folders import is_picture
from brisknet.data.messages import counted, naming_failures
from brisknet.data.readers.numpy_files import ArrayHeader, npy_header, require_whole
from brisknet.data.sequences.contents import Contents, Piece, next_array, opened
from brisknet.data.sequences.htk import open_htk
from brisknet.data.sequences.kinds import Kind, kind_by_name, kind_of
from brisknet.data.sequences.label_files import (
    SWAP_ADVICE,
    Labelling,
    Unlabelled,
    check_label_file,
    read_labelling,
)
from brisknet.data.sequences.listing import (
    all_files,
    is_pattern,
    kinds_in,
    leaving_out,
    list_sequences,
    with_classes,
)
from brisknet.data.sequences.log_mel import LogMel
from brisknet.data.sequences.pfile import open_pfile
from brisknet.data.sequences.recordings import open_recordings
from brisknet.data.sequences.source import Per, Sequence, SequenceSource
from brisknet.errors import BrisknetError


def holds_sequences(path: Path) -> bool:
    """One .npy file is a table or images unless the user says otherwise, but many are not."""
    with suppress(ValueError, OSError):  # whichever reader is tried next will say why
        if path.is_dir():
            listing = all_files(path)
            return not any(map(is_picture, listing.files)) and bool(kinds_in(listing))
        if is_pattern(path):
            return kind_by_name(path.name) is not None or bool(kinds_in(all_files(path)))
        return (kind_by_name(path.name) or kind_of(path)) not in (None, ".npy")
    return False


def holds_stacked_sequences(path: Path) -> bool:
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
) -> SequenceSource:
    """Reads only headers and labels.

    `sound` is a model's, and `without` are the files of a test. `target`, `group` and `dialect`
    are about a table in `labels`.
    """
    check_label_file(labels, target, group)
    with naming_failures(path):
        found, kind = list_sequences(path, labels)
        listing = leaving_out(found, without, path)
        name = f"{path} without the test's files" if listing.files != found.files else str(path)
        if needs_labels:
            refuse_parts(listing)
        if needs_labels and labels is None and _may_tell_classes(path, kind):
            listing = with_classes(listing, may_all_differ=not path.is_dir())
    files, sound = _open_files(listing, kind, sound, bands)
    data = Unlabelled(name, files)
    if labels is None:
        return _source(path, listing, files, sound, _from_classes(listing, data))
    return _source(
        path, listing, files, sound, read_labelling(labels, data, target, group, dialect)
    )


def _may_tell_classes(path: Path, kind: Kind) -> bool:
    """train_features.pfile is not of the class train, nor is any file of many sequences."""
    if kind == "pfile":
        return False
    return kind == "WAV" or not path.is_file() or _open_features(path, kind).unit is None


def _open_files(
    listing: Listing, kind: Kind, sound: LogMel | None, bands: int | None
) -> tuple[list[Contents], LogMel | None]:
    paths = [listing.folder / name for name in listing.files]
    if kind == "WAV":
        return open_recordings(paths, sound, bands)
    if bands is not None:
        raise BrisknetError(f"--bands is for WAV files, and {paths[0]} holds features already")
    files = [_open_features(path, kind) for path in paths]
    for each in files:
        _require_alike(files[0], each)
    return files, None


def _open_features(path: Path, kind: Kind) -> Contents:
    return {"HTK": open_htk, "pfile": open_pfile, ".npy": _open_npy}[kind](path)


def _npy_header(path: Path) -> ArrayHeader:
    with opened(path) as file:
        return npy_header(path, file)


def _open_npy(path: Path) -> Contents:
    """Open a .npy file that holds one sequence, or a stack of equally long ones."""
    shape, is_fortran, dtype, offset, held, _ = _npy_header(path)
    if len(shape) not in (1, 2, 3) or dtype.kind not in "biuf" or min(shape) < 1:
        raise BrisknetError(
            f"{path} has the shape {shape} and the type {dtype}. Sequences must be numbers, "
            "as (frames,), (frames, features) or (sequences, frames, features), and not empty."
        )
    require_whole(path, shape, dtype, held)
    count, length, width = stack = {1: (1, *shape, 1), 2: (1, *shape)}.get(len(shape), shape)

    def read() -> Iterator[Piece]:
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
    return Contents(path, lengths, width, read, "sequence" if len(shape) == 3 else None)


def _require_alike(first: Contents, other: Contents) -> None:
    if not other.width:
        raise BrisknetError(f"{other.path} holds no features. {SWAP_ADVICE}")
    for ours, theirs in zip(_traits(first), _traits(other)):
        if ours != theirs:
            raise BrisknetError(f"{other.path} has {theirs}, and {first.path} has {ours}")


def _traits(file: Contents) -> tuple[str, ...]:
    return (
        f"{counted(file.width, 'feature')} a frame",
        f"a frame every {file.period:.3g} s",
        "labels" if file.has_labels else "no labels",
    )


def _from_classes(listing: Listing, data: Unlabelled) -> Labelling | None:
    if not listing.classes:
        return None
    classes = data.for_each_sequence(np.array(listing.classes, object))
    return Labelling("sequence", classes.__iter__)


def _source(
    path: Path,
    listing: Listing,
    files: list[Contents],
    sound: LogMel | None,
    labelling: Labelling | None,
) -> SequenceSource:
    first = files[0]
    read = partial(_sequences, listing.files, files)
    own: Per | None = "frame" if first.has_labels else None
    remarks = labelling.remarks if labelling else first.remarks
    return SequenceSource(
        str(path),
        (lambda: _labelled(read(), labelling)) if labelling else read,
        sum(int(each.lengths.sum()) for each in files) * first.width,
        labelling.per if labelling else own,
        sound,
        first.period,
        tuple(each.path.resolve() for each in files),
        listing.remarks + remarks,
    )


def _sequences(names: tuple[str, ...], files: list[Contents]) -> Iterator[Sequence]:
    for name, file in zip(names, files):
        prefix = f"{name}:" if len(files) > 1 else ""
        for number, (frames, labels) in enumerate(file.read()):
            own_name = f"{prefix}{number}" if file.unit else name
            yield Sequence(own_name, file.place(number), frames, labels)


def _labelled(sequences: Iterator[Sequence], labelling: Labelling) -> Iterator[Sequence]:
    for each, labels, group in zip(sequences, labelling.read(), labelling.groups or repeat(None)):
        yield replace(each, labels=labels, group=group)
