"""What the subfolders of a folder stand for: wrappers, the parts of a data set, or classes.

A wrapper is a folder's only subfolder, as an unpacked archive leaves it. Parts are the like of
`train` and `test`, above the classes or within each. Only the files' names are looked at.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias
from unicodedata import normalize

from brisknet.data.folders import Listing, subfolders_of
from brisknet.data.messages import first_few, left_out
from brisknet.errors import BrisknetError

_Paths: TypeAlias = dict[str, str]
"""For each file, the end of its path: what is left below the wrappers and parts."""
Classify: TypeAlias = Callable[[Listing], Listing]

_PART = r"(.*[-_ ])?({})[-_ ]?((data)?sets?|data|images?|imgs?|audio|files|samples|split|dir|\d*)"
_TRAINING, _TEST, _VALIDATION, _UNLABELLED = (
    re.compile(_PART.format(words), re.IGNORECASE)
    for words in (
        "train|training",
        "test|tests|testing",
        "val|valid|validate|validation|dev|eval|evaluation|h[eo]ld[-_ ]?out",
        "pred|predict|predictions?|inference|unlabell?ed",
    )
)
_MOSTLY = 0.75


@dataclass(frozen=True)
class Layout:
    """The parts of a listing, if it has any.

    `classify` gives a part's files their classes. It is None if the labels are found elsewhere.
    """

    listing: Listing
    classify: Classify | None
    known: Collection[str] = ()
    """A model's classes. A folder of such a name is no wrapper."""
    by_stem: bool = False
    """Files are named as parts, as are Coffee_TRAIN.ts and Coffee_TEST.ts."""

    def chosen(self, prefer_test: bool) -> Listing:
        """List the training part or the test part, or all the files if there are no parts."""
        if not self._parts:
            return self._listed(self._whole, self.listing.files)
        training = self._named(_TRAINING)
        if prefer_test:
            return self._part((self._scored or self._unseen or training)[:1])
        if not training:
            raise BrisknetError(
                f"{self.listing.folder} holds {first_few(list(self._parts))}, which are parts of "
                "a data set and not classes, and none is for training. Name the one to train on."
            )
        part = self._part(training)
        others = [name for name in self._parts if name not in (*training, *self._scored[:1])]
        unlabelled = [name for name in others if name in self._unseen and name not in self._scored]
        unused = [name for name in others if name not in unlabelled]
        owned = {name for paths in self._parts.values() for name in paths}
        stray = [name for name in self.listing.files if name not in owned]
        return part.remarking(
            *left_out(unlabelled, "part", "that lacks the classes to score on"),
            *left_out(unused, "folder", "beside the training and test parts"),
            *left_out(stray, "file", "of no part"),
        )

    def test_part(self) -> Listing | None:
        """List the part to score on, if there is one beside a training part."""
        return self._part(self._scored[:1]) if self._scored and self._named(_TRAINING) else None

    @property
    def scores_on_validation(self) -> bool:
        """Whether the part to score on is one for validation, there being none for a test."""
        return bool(self._scored) and self._scored[0] in self._named(_VALIDATION)

    @cached_property
    def _whole(self) -> _Paths:
        return _unwrapped({name: name for name in self.listing.files}, self.known)

    @cached_property
    def _parts(self) -> dict[str, _Paths]:
        """The folders at the level of the parts, whatever their names. Empty without parts."""
        folders = _by_folder(self._whole)
        if self.by_stem:
            stems = {name.rpartition(".")[0]: {name: name} for name in self.listing.files}
            if len([each for each in stems if _TRAINING.fullmatch(_last(each))]) > 1:
                raise self._several_sets(list(stems))
            if _are_parts(stems):
                return stems
        if _are_parts(folders):
            return folders
        inner = {name: _by_folder(_unwrapped(paths)) for name, paths in folders.items()}
        split = {name: parts for name, parts in inner.items() if _are_parts(parts)}
        sets = [name for name, parts in split.items() if any(map(_has_classes, parts.values()))]
        if len(sets) > 1:
            raise self._several_sets(sets)
        if sets:
            return split[sets[0]]
        if split and all(any(map(_TRAINING.fullmatch, parts)) for parts in inner.values()):
            return _across_classes(inner)
        return {}

    @cached_property
    def _unseen(self) -> list[str]:
        return [*self._named(_TEST), *self._named(_VALIDATION), *self._named(_UNLABELLED)]

    @cached_property
    def _scored(self) -> list[str]:
        """The parts that could be scored on, best first: those with some of training's classes."""
        held_out = [*self._named(_TEST), *self._named(_VALIDATION)]
        if not (classify := self.classify):
            return held_out

        def classes_in(names: list[str]) -> set[str]:
            classes = set(classify(self._part(names)).classes)
            return {each.casefold().lstrip("0") for each in classes}

        learnt = classes_in(training) if (training := self._named(_TRAINING)) else None
        found = {name: classes_in([name]) for name in held_out}
        return [name for name, own in found.items() if (own if learnt is None else own & learnt)]

    def _named(self, pattern: re.Pattern[str]) -> list[str]:
        return [name for name in self._parts if pattern.fullmatch(_last(name))]

    def _part(self, names: Iterable[str]) -> Listing:
        parts = [self._parts[name] for name in names]
        paths = {file: end for each in parts for file, end in _unwrapped(each, self.known).items()}
        files = tuple(file for each in parts for file in each)
        return replace(self._listed(paths, files), part=", ".join(names))

    def _listed(self, paths: _Paths, files: tuple[str, ...]) -> Listing:
        return replace(self.listing, files=files, ends=tuple(paths.get(each, "") for each in files))

    def _several_sets(self, names: list[str]) -> BrisknetError:
        return BrisknetError(
            f"{self.listing.folder} holds several data sets: {first_few(names)}. Name one of them."
        )


def by_subfolder(listing: Listing, noun: str) -> Listing:
    """Give each file the class that its subfolder names. `noun` is what remarks call a file.

    A listing without subfolders is given back as it is.
    """
    ends = dict(zip(listing.files, listing.ends))
    if not (owners := {name: end.partition("/")[0] for name, end in ends.items() if "/" in end}):
        return listing
    classes = {each: class_name(each) for each in dict.fromkeys(owners.values())}
    first = next(iter(owners))
    above = listing.folder / first.removesuffix(ends[first])
    siblings = subfolders_of(above) if above.is_dir() else []  # cat/train is below its class
    remarks = (
        *left_out([each for each in siblings if each not in classes], "folder", f"without {noun}s"),
        *left_out([name for name in listing.files if name not in owners], noun, "of no class"),
    )
    of_files = tuple(classes[each] for each in owners.values())
    kept = replace(listing, files=tuple(owners), ends=tuple(map(ends.__getitem__, owners)))
    return replace(kept, classes=of_files).remarking(*remarks)


def class_name(name: str) -> str:
    """Normalise a folder's name, since macOS spells accents as marks of their own."""
    return normalize("NFC", name)


def _last(name: str) -> str:
    return name.rpartition("/")[2]


def _by_folder(paths: _Paths) -> dict[str, _Paths]:
    folders: dict[str, _Paths] = defaultdict(dict)
    for file, path in paths.items():
        folder, slash, end = path.partition("/")
        if slash:
            folders[folder][file] = end
    return dict(folders)


def _unwrapped(paths: _Paths, known: Collection[str] = ()) -> _Paths:
    """Go down through folders that hold most of the files, have no sibling, and hold folders."""
    while len(folders := _by_folder(paths)) == 1:
        ((name, inside),) = folders.items()
        if class_name(name) in known or 2 * sum("/" in end for end in inside.values()) <= len(
            paths
        ):
            break
        paths = inside
    return paths


def _has_classes(paths: _Paths) -> bool:
    return len(_by_folder(_unwrapped(paths))) > 1


def _are_parts(folders: dict[str, _Paths]) -> bool:
    """Tell parts from classes. A train is also a vehicle, so that name alone proves nothing."""
    names = list(map(_last, folders))
    held_out = [each for each in names if _TEST.fullmatch(each) or _VALIDATION.fullmatch(each)]
    training = [paths for name, paths in folders.items() if _TRAINING.fullmatch(_last(name))]
    if not training or len(names) < 2:
        return len(held_out) == len(names) > 1
    is_most = len(training[0]) > _MOSTLY * sum(map(len, folders.values()))
    has_unlabelled = any(map(_UNLABELLED.fullmatch, names))
    return bool(held_out) or ((is_most or has_unlabelled) and _has_classes(training[0]))


def _across_classes(classes: dict[str, dict[str, _Paths]]) -> dict[str, _Paths]:
    """Turn cat/train and dog/train into a part with the classes cat and dog."""
    parts: dict[str, _Paths] = defaultdict(dict)
    for name, own in classes.items():
        for part, paths in own.items():
            parts[part.lower()] |= {file: f"{name}/{end}" for file, end in paths.items()}
    return dict(parts)
