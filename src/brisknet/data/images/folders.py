"""Which pictures a folder holds, in which order, and of which classes."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from brisknet.data.images.messages import first_few, left_out
from brisknet.errors import BrisknetError

_SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".webp")
_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
_PART = r"(.*[-_ ])?({})[-_ ]?(set|data|images|\d*)"
_TRAINING_PART = re.compile(_PART.format("train|training"), re.IGNORECASE)
_HELD_OUT_PART = re.compile(_PART.format("test|testing|val|valid|validation|dev"), re.IGNORECASE)


@dataclass(frozen=True)
class Listing:
    folder: Path
    files: tuple[str, ...]
    classes: tuple[str, ...] = ()
    """Of each file, if they lie in subfolders."""
    remarks: tuple[str, ...] = ()


def is_picture(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def has_pictures(folder: Path) -> bool:
    return any(map(is_picture, _files(folder)))


def list_pictures(folder: Path) -> Listing:
    names = sorted(_files(folder), key=_natural_order)
    pictures = tuple(filter(is_picture, names))
    others = [name for name in names if not is_picture(name)]
    if not pictures:
        advice = f" Of its files, name the one with images: {first_few(others)}" if others else ""
        raise BrisknetError(f"{folder} holds no PNG, JPEG, BMP, GIF or WebP pictures.{advice}")
    remarks = left_out(others, "file", "of other kinds than PNG, JPEG, BMP, GIF and WebP")
    if not any("/" in name for name in pictures):
        return Listing(folder, pictures, remarks=remarks)
    return _by_class(folder, pictures, remarks)


def _by_class(folder: Path, pictures: tuple[str, ...], remarks: tuple[str, ...]) -> Listing:
    files = tuple(name for name in pictures if "/" in name)
    owners = [name.partition("/")[0] for name in files]
    classes = list(dict.fromkeys(owners))
    _refuse_parts(folder, classes)
    subfolders = sorted(each.name for each in _entries(folder) if each.is_dir())
    remarks += left_out(
        [each for each in subfolders if each not in classes], "folder", "without pictures"
    )
    remarks += left_out([name for name in pictures if "/" not in name], "picture", "of no class")
    if len(classes) == 1 and all(name.count("/") > 1 for name in files):
        remarks += (f"the only class is {classes[0]}; if that holds the classes, name it instead",)
    # macOS spells accents as marks of their own, and a class must be the same on every system.
    return Listing(folder, files, tuple(normalize("NFC", each) for each in owners), remarks)


def _refuse_parts(folder: Path, classes: list[str]) -> None:
    """A train is also a vehicle, so that name alone proves nothing."""
    training = list(filter(_TRAINING_PART.fullmatch, classes))
    held_out = list(filter(_HELD_OUT_PART.fullmatch, classes))
    if training and held_out:
        raise BrisknetError(
            f"{folder} holds {first_few(training + held_out)}, which are parts of a data set and "
            f"not classes. Name one of them, such as {folder / training[0]}."
        )


def _files(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Follows links, except those that lead back up."""
    if (real := folder.resolve()) in above:
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _files(Path(entry.path), f"{prefix}{entry.name}/", (*above, real))
        elif entry.is_file() or entry.is_symlink():
            yield prefix + entry.name


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return [
            each for each in entries if each.name[0] != "." and each.name.lower() not in _LITTER
        ]


def _natural_order(name: str) -> tuple[list[str | int], str]:
    """2.png comes before 10.png."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name
