"""One label for each image, from a vector, a column or one-hot rows."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.images.messages import SWAP_ADVICE, counted
from brisknet.data.table import Column
from brisknet.data.targets import are_one_hot, label_column, labels
from brisknet.errors import BrisknetError


def labels_in(array: NDArray[Any], source: str, count: int, images: Path) -> NDArray[Any]:
    if array.ndim > 2:
        raise BrisknetError(f"{source} holds images {array.shape}, and no labels. {SWAP_ADVICE}")
    if not array.ndim or not array.size or array.dtype.kind not in "biufSU":
        raise BrisknetError(
            f"{source} has the shape {array.shape} and the type {array.dtype}, "
            "and labels must be a number or a str for each image"
        )
    rows = array.reshape(-1, 1) if array.ndim == 1 or array.shape == (1, count) else array
    require_count(len(rows), source, count, images)
    if rows.dtype.kind == "S":
        rows = np.char.decode(rows, "utf-8", "replace")
    source = source.removesuffix(",")
    return labels_of([Column(source, str(place), each) for place, each in enumerate(rows.T)])


def labels_of(columns: list[Column]) -> NDArray[Any]:
    for each in columns:
        if (gaps := each.gaps()).any():
            raise each.error(gaps, "the label is missing")
    if len(columns) > 1 and not _mark_one_class(columns):
        raise BrisknetError(
            f"{columns[0].source} has {len(columns):,} values for each image. "
            "Give one label, or a one-hot row, or the name of a picture's file and its label."
        )
    found = labels(label_column(columns))
    return found.astype({"O": np.str_, "f": np.float64}.get(found.dtype.kind, np.int64))


def require_count(found: int, source: str, count: int, images: Path) -> None:
    if found != count:
        raise BrisknetError(
            f"{images} has {counted(count, 'image')}, and {source} has {counted(found, 'label')}"
        )


def _mark_one_class(columns: list[Column]) -> bool:
    return all(each.cells.dtype.kind in "biuf" for each in columns) and are_one_hot(columns)
