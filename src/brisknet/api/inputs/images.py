"""Images as a model's inputs: pixels for a convolutional network, and columns for any other."""

from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.api.inputs.findings import Locate, point_out_respelt, point_out_unknown
from brisknet.api.progress import into_scratch, with_progress
from brisknet.data.cells import number_in
from brisknet.data.decoding import Classes, Decoding
from brisknet.data.encoding import ByColumn, Encoding
from brisknet.data.images import ImageSet
from brisknet.data.images.pixels import PixelSource
from brisknet.data.large_tables import PiecedTable
from brisknet.data.primitives import Squashed, Standardised
from brisknet.data.scales import PixelScale
from brisknet.data.table import MOST_COLUMNS, Table, distinct
from brisknet.errors import BrisknetError
from brisknet.events import inform
from brisknet.memory import most_bytes_held

_LABEL = "label"


def shape_text(images: ImageSet) -> str:
    return "x".join(map(str, images.source.shape[1:]))


def gathered(images: ImageSet, path: Path) -> ImageSet:
    """Read all the pixels, into memory or else a scratch file."""
    if (size := images.source.bytes_made) > most_bytes_held():
        inform(f"{path}: its images are read once, {into_scratch(size)}.")
    pixels = images.source.gathered(lambda each: with_progress(each, "reading", len(images)))
    return replace(images, source=PixelSource.of(pixels))


def as_table(images: ImageSet, path: Path, inputs: int | None = None) -> Table:
    """Flatten images into a table, for a model that takes rows.

    Columns are named as those of a NumPy matrix. `inputs` is how many a model takes.
    """
    rows, shape = (
        images.pixels.reshape(len(images), prod(images.source.shape[1:])),
        shape_text(images),
    )
    if rows.shape[1] > MOST_COLUMNS or inputs not in (None, rows.shape[1]):
        takes = f"{inputs:,}" if inputs else f"up to {MOST_COLUMNS:,}. Try --model lenet5"
        raise BrisknetError(
            f"{path} has images of {shape}, which are {rows.shape[1]:,} inputs, "
            f"and this model for tables takes {takes}."
        )
    remarks = [f"flattened each image of {shape} into a row, since the model is for tables"]
    cells = {str(place): column for place, column in enumerate(np.ascontiguousarray(rows.T))}
    if images.labels is None:
        return Table(str(path), cells, remarks=remarks)
    classes = [] if images.labels.dtype.kind == "f" else [_LABEL]
    cells[_LABEL] = images.labels
    return Table(str(path), cells, (_LABEL,), categorical=classes, remarks=remarks)


def as_pieced_table(images: ImageSet, path: Path, inputs: int | None) -> PiecedTable:
    def read(rows: slice) -> Table:
        labels = None if images.labels is None else images.labels[rows]
        return as_table(ImageSet(PixelSource.of(images.source.read(rows)), labels), path, inputs)

    return PiecedTable(str(path), len(images), read)


def require_scale_of_columns(images: ImageSet, path: Path, encoding: Encoding) -> None:
    """Refuse images on another scale than those that a model for tables had as its rows."""
    if not isinstance(encoding, ByColumn) or prod(images.source.shape[1:]) != encoding.columns:
        return
    moments = [
        (each.mean if isinstance(each, Standardised) else each.centre, each.scale)
        for each in encoding.primitives
        if isinstance(each, Standardised | Squashed) and each.scale != 1  # as a constant has
    ]
    if not moments:
        return
    scale = PixelScale.inferred(*np.transpose(moments))
    ends = [end for each in encoding.sources for end in (each.low, each.high) if end is not None]
    if ends:
        scale = replace(scale, low=min(ends), high=max(ends), is_measured=True)
    scale.require(next(images.source.batches()), str(path))


def classes_among(images: ImageSet, source: str) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Give the images' sorted classes, and each image's place among them."""
    assert images.labels is not None
    classes, codes = _unique(images.labels)
    if len(classes) < 2:
        raise BrisknetError(
            f"{source}: every image has the label {classes.item()!r}, so there is nothing to learn"
        )
    if classes.dtype.kind == "f":
        raise BrisknetError(
            f"{source}: the labels have fractions, and a convolutional network learns only classes"
        )
    return classes, codes


def labels_like(images: ImageSet, decoding: Decoding) -> NDArray[Any] | None:
    """Give the labels in the form that the model has.

    CIFAR's classes have both names and numbers, and a model may know them by either.
    """
    by_name = isinstance(decoding, Classes) and decoding.labels.dtype.kind in "OU"
    return images.labels if by_name or images.label_numbers is None else images.label_numbers


def targets_for(images: ImageSet, source: str, decoding: Decoding) -> NDArray[Any]:
    labels = labels_like(images, decoding)
    assert labels is not None
    if isinstance(decoding, Classes):
        return as_classes(labels, decoding, partial(_error, images, source))
    if not np.isin(labels.astype(str), np.arange(decoding.width).astype(str)).all():
        raise BrisknetError(
            f"{source}: the model has {decoding.width} outputs, so a label must be a one-hot row "
            f"or a number from 0 to {decoding.width - 1}"
        )
    return np.equal.outer(labels.astype(np.int64), np.arange(decoding.width)).astype(np.int64)


def as_classes(labels: NDArray[Any], classes: Classes, error: Locate) -> NDArray[Any]:
    """Match labels to a model's classes.

    Where classes are numbers, a label that matches none becomes NaN.
    """
    different, codes = _unique(labels)
    words = different.astype(str)
    matches = _matches(words.tolist(), classes)
    for word, known in classes.respellings(words).items():
        if word not in matches:
            point_out_respelt(word, known, (words == word)[codes], error)
            matches[word] = known
    point_out_unknown(labels, ~np.isin(words, list(matches))[codes], classes, error)
    by_name = classes.labels.dtype.kind in "OU"
    found = [matches.get(word, word if by_name else np.nan) for word in words.tolist()]
    return np.array(found, object if by_name else None)[codes]


def _unique(labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Do what `np.unique` does, quickly for labels that are objects.

    The pictures in a folder share its name, which NumPy would copy and sort for each.
    """
    if labels.dtype != object:
        return np.unique(labels, return_inverse=True)
    words, codes = distinct(labels)
    different, places = np.unique(words, return_inverse=True)
    return different, places[codes]


def _matches(words: list[str], classes: Classes) -> dict[str, Any]:
    """Find the class that each word stands for.

    A folder's name is always text, and 0, "0" and "00" all stand for the same class.
    """
    known: dict[str | float, Any] = {}
    for each in classes.labels.tolist():
        known[str(each)] = known[_value(str(each))] = each
    keys = {word: word if word in known else _value(word) for word in words}
    return {word: known[key] for word, key in keys.items() if key in known}


def _value(word: str) -> str | float:
    return word if (number := number_in(word)) is None else number


def _error(images: ImageSet, source: str, where: NDArray[np.bool_], problem: str) -> BrisknetError:
    first = int(where.argmax())
    image = images.files[first] if images.files else f"image {first + 1:,}"
    return BrisknetError(f"{source}, {image}: {problem}")
