"""What a model file may say of its inputs and targets, beyond the types of the fields."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from brisknet.data.decoding import Classes, Decoding, Regression
from brisknet.data.encoding import ByColumn, Encoding, Selected, Unchanged, Windowed
from brisknet.data.primitives import Cycle, OfNumbers, Primitive, Squashed, Standardised


def check(encoding: Encoding, decoding: Decoding) -> None:
    match encoding:
        case ByColumn():
            _check_columns(encoding)
        case Windowed(table=ByColumn() as table):
            _check_columns(table)
        case Unchanged(names=tuple() as names):
            _require(len(set(names)) == len(names) == encoding.width, "a name for each input")
        case Selected(kept=kept, scales=scales):
            places = np.concatenate([[-1], kept, [encoding.columns]])
            _require((np.diff(places) > 0).all(), "columns that the matrix has, in order")
            is_sound = len(scales) == len(kept) and np.isfinite(scales).all() and scales.all()
            _require(is_sound, "a scale for each column")
    _check_targets(decoding)


def _check_columns(encoding: ByColumn) -> None:
    holds = {each.name: each.holds for each in encoding.sources}
    _require(len(holds) == len(encoding.sources), "a name of its own for each column")
    for each in encoding.primitives:
        kinds = ("numeric", "date") if isinstance(each, OfNumbers) else ("categorical", "text")
        _require(holds.get(each.name) in kinds, f"a fitting column for the input {each.name!r:.40}")
        _require(_is_sound(each), f"a sound scale for the input {each.name!r:.40}")


def _is_sound(primitive: Primitive) -> bool:
    match primitive:
        case Standardised(scale=scale, limit=limit):
            return scale != 0 and (limit or 0) >= 0
        case Squashed(scale=scale) | Cycle(period=scale):
            return scale > 0
    return True


def _check_targets(decoding: Decoding) -> None:
    if isinstance(decoding, Classes):
        count = len(decoding.labels)
        _require(
            decoding.width == count or (decoding.width, count) == (1, 2), "a label for each output"
        )
        _require(_are_labels(decoding.labels.tolist()), "a label of its own for each class")
    elif isinstance(decoding, Regression):
        shapes = {np.shape(decoding.mean), np.shape(decoding.scale)}
        _require(shapes <= {(), (1,), (decoding.width,)}, "a mean and a scale for each output")


def _are_labels(labels: Sequence[Any]) -> bool:
    return None not in labels and len(set(labels)) == len(labels)


def _require(holds: Any, wanted: str) -> None:
    if not holds:
        raise ValueError(f"it lacks {wanted}")
