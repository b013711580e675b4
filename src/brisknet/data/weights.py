"""How much each row counts in training: by the weights that are given, and by its class."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.config.settings import ClassWeight
from brisknet.data.arrays import as_float32, require_finite
from brisknet.data.decoding import Classes, Decoding
from brisknet.errors import BrisknetError


def checked_weights(given: Any, rows: int) -> NDArray[np.float32]:
    """Check a weight for each row, or one for all."""
    given = np.asarray(given, np.float64)
    weights = as_float32(given if given.ndim else np.full(rows, given))
    if weights.shape != (rows,):
        raise BrisknetError(f"sample_weight has the shape {weights.shape}, expected {(rows,)}")
    if require_finite(weights, "sample_weight").min() < 0:
        raise BrisknetError("sample_weight must not be negative")
    if not weights.any():
        raise BrisknetError("Sample weights must contain at least one non-zero number.")
    return weights


def require_classes(decoding: Decoding) -> Classes:
    if not isinstance(decoding, Classes):
        raise BrisknetError("class_weight needs one class for each row: use sample_weight")
    return decoding


def weights_by_class(
    class_weight: ClassWeight,
    classes: Classes,
    numbers: NDArray[np.integer[Any]],
    weights: NDArray[np.float32] | None,
) -> NDArray[np.float64]:
    """Give each class its weight. `numbers` are the rows' classes, and `weights` their own weights.

    Balanced weights make all the classes that occur count alike, and keep the rows' total.
    """
    labels = classes.labels.tolist()
    if class_weight == "balanced":
        totals = np.bincount(numbers, weights, len(labels))
        occurring = np.count_nonzero(np.bincount(numbers))
        return np.asarray(totals.sum() / occurring / np.where(totals > 0, totals, 1))
    if not isinstance(class_weight, Mapping):
        raise BrisknetError(f"class_weight must be 'balanced' or a mapping, not {class_weight!r}")
    lacking = [each for each in labels if each not in class_weight]
    if lacking and (unknown := [each for each in class_weight if each not in labels]):
        raise BrisknetError(
            f"{unknown[0]!r} is not a class, and the class {lacking[0]!r} is not in class_weight"
        )
    return np.array([class_weight.get(each, 1) for each in labels], np.float64)
