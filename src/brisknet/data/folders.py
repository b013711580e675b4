"""Which files a folder holds, in which order, and of which classes."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from brisknet.data.messages import first_few, left_out
from brisknet.errors import BrisknetError

_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
_NUMBER = re.compile("[0-9]+")
_PART = r"(.*[-_ ])?({})[-_ ]?(set|data|images|\d*)"
_TRAINING_PART = re.compile(_PART.format("train|training"), re.IGNORECASE)
_HELD_OUT_PART = re.compile(_PART.format("test|testing|val|valid|validation|dev"), re.IGNORECASE)


@dataclass(frozen=True)
class Listing:
    """The files of a folder, by their paths from it, and what was odd about them."""

    folder: Path
    files: tuple[str, ...]
    classes: tuple[str, ...] = ()
    """The class of each file, if they are known."""
    remarks: tuple[str, ...] = ()


def is_pattern(path: Path) -> bool:
    return any(mark in str(path) for mark in "*?[") and not path.exists()


def all_files(path: Path) -> Listing:
    """List the files of a folder or a pattern, in no order."""
    if path.is_dir():
        return Listing(path, tuple(files_below(path)))
    folder = next(filter(Path.is_dir, path.parents))
    try:
        return Listing(folder, tuple(set(_matches(folder, path.relative_to(folder)))))
    except ValueError as error:
        raise BrisknetError(f"{path}: {error}") from None


def _matches(folder: Path, pattern: Path) -> Iterator[str]:
    for path in folder.glob(str(pattern)):
        name = path.relative_to(folder)
        if any(map(is_litter, name.parts)):
            continue
        if path.is_dir():
            yield from ((name / each).as_posix() for each in files_below(path))
        else:
            yield name.as_posix()


def files_below(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Give the paths of all files below a folder. Links are followed unless they lead back up."""
    if (real := folder.resolve()) in above:
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from files_below(Path(entry.path), f"{prefix}{entry.name}/", (*above, real))
        elif entry.is_file() or entry.is_symlink():
            yield prefix + entry.name


def is_litter(name: str) -> bool:
    """Tell whether a file is hidden, or is one that a system leaves in folders."""
    return name.startswith(".") or name.lower() in _LITTER


def natural_order(name: str) -> str:
    """Make a sort key by which 2.png precedes 10.png. It is one string, to save memory."""
    return f"{_NUMBER.sub(_by_value, name)}\0\0{name}"


def _by_value(number: re.Match[str]) -> str:
    digits = number[0].lstrip("0")
    return f"\0{chr(len(digits) + 1)}{digits}"


def by_subfolder(listing: Listing, noun: str) -> Listing:
    """Give each file the class that its subfolder names. `noun` is what remarks call a file."""
    refuse_parts(listing)
    folder, remarks = listing.folder, listing.remarks
    files = tuple(name for name in listing.files if "/" in name)
    classes = {each: class_name(each) for each in dict.fromkeys(map(_owner, files))}
    subfolders = sorted(each.name for each in _entries(folder) if each.is_dir())
    remarks += left_out(
        [each for each in subfolders if each not in classes], "folder", f"without {noun}s"
    )
    remarks += left_out([name for name in listing.files if "/" not in name], noun, "of no class")
    if len(classes) == 1 and all(name.count("/") > 1 for name in files):
        only = _owner(files[0])
        remarks += (f"the only class is {only}; if that holds the classes, name it instead",)
    return Listing(folder, files, tuple(classes[_owner(name)] for name in files), remarks)


def class_name(name: str) -> str:
    """Normalise a folder's name, since macOS spells accents as marks of their own."""
    return normalize("NFC", name)


def refuse_parts(listing: Listing) -> None:
    """Refuse a folder whose subfolders are the training and test parts of a data set.

    A train is also a vehicle, so that name alone proves nothing.
    """
    subfolders = dict.fromkeys(_owner(name) for name in listing.files if "/" in name)
    training = list(filter(_TRAINING_PART.fullmatch, subfolders))
    held_out = list(filter(_HELD_OUT_PART.fullmatch, subfolders))
    if training and held_out:
        raise BrisknetError(
            f"{listing.folder} holds {first_few(training + held_out)}, which are parts of a data "
            f"set and not classes. Name one of them, such as {listing.folder / training[0]}."
        )


def _owner(name: str) -> str:
    return name.partition("/")[0]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return [each for each in entries if not is_litter(each.name)]
