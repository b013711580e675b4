"""What a folder or a file of images or sequences holds, from training's own listing of it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from brisknet.data.cells import PLAIN, Dialect
from brisknet.data.folder_layout import Layout
from brisknet.data.folders import Listing, is_pattern, natural_order
from brisknet.data.images import holds_images, holds_pictures, open_images
from brisknet.data.images.reading import is_picture, picture_layout
from brisknet.data.label_files import FileNames, read_keyed_labels
from brisknet.data.messages import naming_failures
from brisknet.data.readers.numpy_files import is_numpy
from brisknet.data.sequences.listing import kind_by_name, kind_of, sequence_layout
from brisknet.data.sequences.reading import holds_sequences, survey_sequences
from brisknet.errors import BrisknetError


@dataclass(frozen=True)
class Part:
    """The images or sequences that are trained on, or those that are scored on."""

    count: int
    classes: dict[str, int] = field(default_factory=dict)
    """The count of each. It is empty without labels, for quantities, and for labels of frames."""
    is_labelled: bool = True


@dataclass(frozen=True)
class Contents:
    """What training would find at a path."""

    holds: Literal["images", "sequences"]
    training: Part
    test: Part | None
    """The folder's own test part, which is scored on unless another is given."""
    remarks: tuple[str, ...]
    problems: tuple[str, ...]
    """Why training would stop, unless a file of labels or other files are given."""


def contents_of(path: Path, labels: Path | None = None, dialect: Dialect = PLAIN) -> Contents:
    """Survey images or sequences, reading their names, headers and labels.

    What cannot be listed at all, such as a folder of tables, raises the error that training would.
    """
    holds: Literal["images", "sequences"] = "sequences" if holds_sequences(path) else "images"
    remarks, problems = list[str](), list[str]()

    def survey(prefer_test: bool) -> Part:
        if holds == "sequences":
            count, found, said = survey_sequences(path, labels, dialect, prefer_test)
        else:
            images = open_images(path, labels, None, None, prefer_test, is_survey=True)
            count, said = len(images), images.remarks
            found = None if images.labels is None else images.labels.tolist()
            problems.extend(images.problems)
        remarks.extend(said)
        return Part(count, _counted_classes(found or ()), found is not None)

    training = survey(False)
    test = survey(True) if has_test_part(path, labels, dialect) else None
    if not training.is_labelled:
        problems.append(
            f"{path} has no labels. Give a file of them, or put its {holds} in a folder for each "
            "class."
        )
    elif len(training.classes) == 1:
        problems.append(
            f"{path}: every label is {min(training.classes)!r}, so there is nothing to learn"
        )
    return Contents(holds, training, test, tuple(dict.fromkeys(remarks)), tuple(problems))


def has_test_part(
    path: Path, labels: Path | None, dialect: Dialect = PLAIN, has_own_labels: bool = False
) -> bool:
    """Tell whether a folder has a labelled test part beside its training part.

    A file of `labels` serves for the test part if it names each file of both, in a row of its own.
    With `has_own_labels`, the test part has been given another.
    """
    with naming_failures(path):
        layout = _layout_of(path, labels, labels is None and not has_own_labels)
        if not layout or (test := layout.test_part()) is None:
            return False
        training = layout.chosen(prefer_test=False)
    return labels is None or has_own_labels or _names_all(labels, dialect, training, test)


def scores_on_validation(path: Path, labels: Path | None) -> bool:
    """Tell whether what serves as a folder's test part is named for validation."""
    with naming_failures(path):
        layout = _layout_of(path, labels, labels is None)
        return layout is not None and layout.scores_on_validation


def _layout_of(path: Path, labels: Path | None, by_folder: bool) -> Layout | None:
    if not (path.is_dir() or is_pattern(path)):
        return None
    if holds_sequences(path):
        return sequence_layout(path, labels, by_folder)[0]
    return picture_layout(path, by_folder) if holds_images(path) and holds_pictures(path) else None


def _names_all(labels: Path, dialect: Dialect, *parts: Listing) -> bool:
    paths = [part.folder / name for part in parts for name in part.files]
    names = FileNames(paths, lambda name: is_picture(name) or kind_by_name(name))
    try:
        with naming_failures(labels):
            if is_numpy(labels) or kind_of(labels):
                return False
            key = read_keyed_labels(labels, dialect, names, [])[1]
            return key is not None and bool(names.rows_in(key))
    except BrisknetError:
        return False  # if it does not serve for the training part either, reading that says why


def _counted_classes(labels: Iterable[Any]) -> dict[str, int]:
    counts = Counter(labels)
    if any(isinstance(each, float) for each in counts):
        return {}
    return {
        str(each): counts[each] for each in sorted(counts, key=lambda it: natural_order(str(it)))
    }
