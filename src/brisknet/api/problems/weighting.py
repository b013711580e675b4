"""The options --sample-weight and --class-weight, as a weight for each row."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from brisknet.config.shared import ClassWeight
from brisknet.data.by_label import numbers_by_label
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
from brisknet.training.job import TrainingJob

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
    if word := next((each for each in words if "=" not in each), None):
        raise BrisknetError(
            f"--class-weight takes balanced alone, or pairs such as yes=5, not {word!r}"
        )
    return numbers_by_label(words, decoding, "--class-weight")


def with_class_weight(job: TrainingJob, class_weight: ClassWeight) -> TrainingJob:
    """Multiply each row's weight by its class's."""
    data, decoding = job.data, job.decoding
    if class_weight is None:
        return job
    classes, numbers = require_classes(decoding), data.targets.ravel().astype(np.int32, copy=False)
    of_class = weights_by_class(class_weight, classes, numbers[data.samples], data.chosen_weights())
    weights = of_class[numbers] * (1 if data.sample_weights is None else data.sample_weights)
    data = replace(data, sample_weights=checked_weights(weights, len(numbers)))
    return replace(job, data=data, class_weights=of_class)
