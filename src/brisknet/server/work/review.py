"""Where a model goes wrong: a confusion matrix, or the points of a residual plot."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.api.inputs.examples import Examples
from brisknet.backends.hardware import Hardware
from brisknet.data.decoding import Classes, Regression
from brisknet.training.job import Trained

_MOST_ROWS, _MOST_POINTS, _MOST_CLASSES = 20_000, 1000, 40
_OTHERS = "(others)"


def review_of(trained: Trained, examples: Examples, hardware: Hardware) -> dict[str, Any]:
    decoding = trained.model.decoding
    is_of_quantities = isinstance(decoding, Regression)
    data = examples.sample(_MOST_POINTS if is_of_quantities else _MOST_ROWS).dataset(decoding)
    decoded = trained.predictor.outputs_at(data.features, data.samples, hardware, decoding.decode)
    targets, review = data.targets[data.samples], {"rows": len(data), "targets": decoding.names}
    if isinstance(decoding, Classes):
        predicted = decoding.numbers(decoded)
        return review | _confusion(decoding, targets.ravel().astype(int), predicted)
    if is_of_quantities:
        points = np.column_stack(
            [each.reshape(len(data), -1)[:, 0] for each in (decoding.decode(targets), decoded)]
        )
        actual, predicted = points[np.isfinite(points).all(axis=1)].T.tolist()
        return review | {"actual": actual, "predicted": predicted}
    return review


def _confusion(classes: Classes, actual: NDArray[Any], predicted: NDArray[Any]) -> dict[str, Any]:
    """Rare classes, and those that the model lacks, which have the number -1, count as one."""
    counts = np.bincount(actual[actual >= 0], minlength=len(classes.labels))
    shown = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CLASSES])
    places = np.full(len(counts) + 1, len(shown))
    places[shown] = np.arange(len(shown))
    matrix = np.zeros((len(shown) + 1,) * 2, int)
    np.add.at(matrix, (places[actual], places[predicted]), 1)
    names = [*map(str, classes.labels[shown].tolist()), _OTHERS]
    size = len(shown) + bool(matrix[-1].any() or matrix[:, -1].any())
    return {"classes": names[:size], "matrix": matrix[:size, :size].tolist()}
