"""Which files a folder or a pattern holds, and in which order."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from brisknet.errors import BrisknetError

_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
_NUMBER = re.compile("[0-9]+")


@dataclass(frozen=True)
class Listing:
    """The files of a folder, by their paths from it, and what was odd about them."""

    folder: Path
    files: tuple[str, ...]
    classes: tuple[str, ...] = ()
    """The class of each file, if they are known."""
    remarks: tuple[str, ...] = ()
    ends: tuple[str, ...] = ()
    """Each file's path below the folders that name no class, once a `Layout` has found those."""
    part: str = ""
    """The name of the part of a data set that the files are, if they are one."""

    def remarking(self, *remarks: str) -> Self:
        return replace(self, remarks=self.remarks + remarks)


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


def subfolders_of(folder: Path) -> list[str]:
    return sorted(each.name for each in _entries(folder) if each.is_dir())


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return [each for each in entries if not is_litter(each.name)]
