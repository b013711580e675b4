"""The options --sample-weight and --class-weight, as a weight for each row."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from brisknet.config.settings import ClassWeight
from brisknet.data.cells import bare, number_in
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import (
    Classes,
    Decoding,
    checked_weights,
    require_classes,
    weights_by_class,
)
from brisknet.data.encoding import ByColumn, Encoding
from brisknet.data.table import Column, Table
from brisknet.errors import BrisknetError

_WEIGHTS = "the rows' weights"


def weights_in(column: Column) -> NDArray[np.float64]:
    """Read a column of weights, and name the row of any that cannot be one."""
    weights = column.numbers()
    if (unsound := ~(weights >= 0)).any():
        raise column.error(unsound, "a row's weight must be a number of at least 0")
    return weights


def marking_weights(encoding: Encoding, table: Table, name: str | None) -> Encoding:
    """Note in the encoding which column held the rows' weights, for whoever retrains the model."""
    if not (name and isinstance(encoding, ByColumn)):
        return encoding
    own = table[name].name
    sources = (replace(it, note=_WEIGHTS) if it.name == own else it for it in encoding.sources)
    return replace(encoding, sources=tuple(sources))


def weights_column(encoding: Encoding) -> str | None:
    """Name the column that held the rows' weights in training, if any did."""
    sources = encoding.sources if isinstance(encoding, ByColumn) else ()
    return next((each.name for each in sources if each.note == _WEIGHTS), None)


def class_weight_from(words: list[str], decoding: Decoding) -> ClassWeight:
    """Read "balanced", or pairs such as yes=5. One word may have several, with commas between."""
    if not words:
        return None
    if not isinstance(decoding, Classes):
        raise BrisknetError("--class-weight needs one class for each row: use --sample-weight")
    if [each.lower() for each in words] == ["balanced"]:
        return "balanced"
    pairs = (it for word in words for it in _pairs_in(word))
    return {_class_named(label, decoding): _weight(text) for label, _, text in pairs}


def with_class_weight(data: Dataset, decoding: Decoding, class_weight: ClassWeight) -> Dataset:
    """Multiply each row's weight by its class's."""
    if class_weight is None:
        return data
    classes, numbers = require_classes(decoding), data.targets.ravel().astype(np.int32, copy=False)
    of_class = weights_by_class(class_weight, classes, numbers[data.samples], data.chosen_weights())
    weights = of_class[numbers] * (1 if data.sample_weights is None else data.sample_weights)
    return replace(data, sample_weights=checked_weights(weights, len(numbers)))


def _pairs_in(word: str) -> list[tuple[str, str, str]]:
    parts = word.split(",")
    if "=" not in word:
        raise BrisknetError(
            f"--class-weight takes balanced alone, or pairs such as yes=5, not {word!r}"
        )
    return [it.rpartition("=") for it in (parts if all("=" in it for it in parts) else [word])]


def _class_named(text: str, classes: Classes) -> object:
    labels, number = classes.labels.tolist(), number_in(text.strip())
    exact = [each for each in labels if str(each) == text.strip() or each == number]
    alike = exact or [each for each in labels if bare(str(each)) == bare(text)]
    if len(alike) != 1:
        raise BrisknetError(f"--class-weight names {text!r}, and the classes are {labels[:10]}")
    return alike[0]


def _weight(text: str) -> float:
    if (weight := number_in(text.strip())) is None or not 0 <= weight < math.inf:
        raise BrisknetError(f"--class-weight takes weights of at least 0, not {text!r}")
    return weight
