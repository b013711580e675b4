"""Finding the files of sequences in a folder or a pattern, their format, and their classes."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, TypeAlias

from brisknet.data.folder_layout import Layout, by_subfolder, class_name
from brisknet.data.folders import Listing, all_files, is_pattern, natural_order
from brisknet.data.messages import counted, first_few, left_out
from brisknet.data.sequences.htk import is_plainly_htk
from brisknet.data.sequences.pfile import is_pfile
from brisknet.errors import BrisknetError

SequenceFormat: TypeAlias = Literal["sound", "HTK", "pfile", ".npy", ".ts"]

_HTK_SUFFIXES = ("htk", "mfc", "mfcc", "plp", "fbank", "fbk", "fea", "feat", "lpc")
_BY_SUFFIX: dict[str, SequenceFormat] = {
    **dict.fromkeys(("wav", "flac", "ogg", "opus", "mp3", "aif", "aiff", "au"), "sound"),
    "ts": ".ts",
    "pfile": "pfile",
    "npy": ".npy",
    **dict.fromkeys(_HTK_SUFFIXES, "HTK"),
}
FORMATS = "sound, HTK, pfile, .npy or .ts"
CLASS_FROM_NAME = "took the start of a file's name for its class"
_CLASS_IN_NAME = re.compile(r"([^-_]+)[-_]")


def kind_by_name(name: str) -> SequenceFormat | None:
    """Tell a file's format from its suffix."""
    _, dot, suffix = name.rpartition(".")
    return _BY_SUFFIX.get(suffix.lower()) if dot else None


def kind_of(path: Path) -> SequenceFormat | None:
    """Tell a file's format from its content and its suffix."""
    if is_pfile(path):
        return "pfile"
    return kind_by_name(path.name) or ("HTK" if is_plainly_htk(path) else None)


def kinds_in(listing: Listing) -> dict[str, SequenceFormat]:
    """Find the format of each file that has one. Files are opened only if no name tells."""
    named = {name: kind for name in listing.files if (kind := kind_by_name(name))}
    return named or {
        name: kind for name in listing.files if (kind := kind_of(listing.folder / name))
    }


def sequence_layout(
    path: Path, labels: Path | None, by_folder: bool, classes: Collection[str] = ()
) -> tuple[Layout, SequenceFormat]:
    """List files of sequences. They take their labels `by_folder` or name, or from elsewhere."""
    listing, kind = _list_sequences(path, labels)
    classify = partial(with_classes, may_all_differ=not path.is_dir(), known=classes)
    has_own_labels = kind in ("pfile", ".ts")
    by_folder = by_folder and not has_own_labels
    return Layout(listing, classify if by_folder else None, classes, kind == ".ts"), kind


def _list_sequences(path: Path, labels: Path | None) -> tuple[Listing, SequenceFormat]:
    """List the files of the commonest format, less the labels if they lie among them."""
    if not path.is_dir() and not is_pattern(path):
        if (kind := kind_of(path)) is None:
            raise BrisknetError(f"{path} cannot be read as sequences, which come as {FORMATS}")
        return Listing(path.parent, (path.name,)), kind
    listing = all_files(path)
    names = [name for name in listing.files if not _is_same(listing.folder, name, labels)]
    listing = replace(listing, files=tuple(sorted(names, key=natural_order)))
    if not (kinds := kinds_in(listing)):
        found = f", only {first_few(listing.files)}" if names else ""
        raise BrisknetError(
            f"{path} {'holds' if path.is_dir() else 'matches'} no {FORMATS} files{found}"
        )
    kind = Counter(kinds.values()).most_common(1)[0][0]
    files = tuple(name for name in kinds if kinds[name] == kind)
    others = [name for name in listing.files if kinds.get(name) != kind]
    remarks = left_out(others, "file", f"of other kinds than {kind}")
    return Listing(listing.folder, files, remarks=remarks), kind


def leaving_out(listing: Listing, unwanted: Collection[Path], source: Path) -> Listing:
    """Remove the files of a test from a listing."""
    if not unwanted:
        return listing
    real = {path.resolve() for path in unwanted}
    ends = zip(listing.files, listing.ends)
    kept = {name: end for name, end in ends if (listing.folder / name).resolve() not in real}
    if not kept:
        raise BrisknetError(f"{source} has no files besides those of the test")
    count = len(listing.files) - len(kept)
    remarks = (f"left out {counted(count, 'file')} that the test has too",) if count else ()
    return replace(listing, files=tuple(kept), ends=tuple(kept.values())).remarking(*remarks)


def with_classes(listing: Listing, may_all_differ: bool, known: Collection[str]) -> Listing:
    """Take each file's class from its subfolder, or else from the start of its name.

    A lone subfolder is only a wrapper if the names tell classes, unless it is a `known` class.
    """
    foldered = by_subfolder(listing, "sequence")
    folders = set(foldered.classes)
    if len(folders) > 1 or folders & set(known):
        return foldered
    names = [each.rpartition("/")[2] for each in foldered.files]
    starts = [found[1] for name in names if (found := _CLASS_IN_NAME.match(name))]
    count = len(set(starts))
    are_classes = (count < len(starts) or may_all_differ) and (count > 1 or not folders)
    if len(starts) < len(names) or not are_classes:
        return foldered
    remark = f"{CLASS_FROM_NAME}: {names[0]} is {starts[0]}"
    return replace(foldered, classes=tuple(map(class_name, starts))).remarking(remark)


def _is_same(folder: Path, name: str, other: Path | None) -> bool:
    return other is not None and name.endswith(other.name) and (folder / name).samefile(other)
