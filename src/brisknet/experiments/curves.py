"""Where a model goes wrong: ROC, precision-recall and calibration curves, and residuals."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_POINTS, _BINS = 100, 10


def ranking_curves(probabilities: Floats, are_true: NDArray[np.bool_]) -> dict[str, Any]:
    """Give the curves of some claims, each of which is true or not, and has a probability."""
    if are_true.all() or not are_true.any():
        return {}
    order = np.argsort(-probabilities, kind="stable")
    probabilities, are_true = probabilities[order], are_true[order]
    ends = np.flatnonzero(np.diff(probabilities, append=-1))
    found, mistaken = are_true.cumsum()[ends], (~are_true).cumsum()[ends]
    recall, false_rate = found / found[-1], mistaken / mistaken[-1]
    kept = np.unique((recall + false_rate).searchsorted(np.linspace(0, 2, _POINTS)))
    groups = _in_groups(probabilities)
    return {
        "roc": {"false_positive_rate": [0, *false_rate[kept]], "recall": [0, *recall[kept]]},
        "precision_recall": {
            "threshold": probabilities[ends][kept].tolist(),
            "recall": recall[kept].tolist(),
            "precision": (found / (ends + 1))[kept].tolist(),
        },
        "calibration": [
            {
                "rows": len(each),
                "predicted": float(probabilities[each].mean()),
                "observed": float(are_true[each].mean()),
            }
            for each in groups
        ],
    }


def residuals_by_size(actual: Floats, predicted: Floats) -> list[dict[str, Any]]:
    """Give the means and the error of each tenth of the rows, from the lowest predictions up."""
    order = np.argsort(predicted, kind="stable")
    return [
        {
            "rows": len(each),
            "predicted": float(predicted[each].mean()),
            "observed": float(actual[each].mean()),
            "rmse": float(np.sqrt(np.square(actual[each] - predicted[each]).mean())),
        }
        for each in np.array_split(order, min(_BINS, len(order)))
    ]


def _in_groups(falling: Floats) -> list[NDArray[np.intp]]:
    """Group rows from the lowest probability up, with neither many nor a wide range in one.

    Tenths alone would put nearly all of a rare class into the last.
    """
    mass = np.abs(np.diff(falling[::-1], prepend=falling[-1])).cumsum()
    along = np.arange(len(falling)) / len(falling) + mass / max(mass[-1], 1e-300)
    bins = np.minimum(along * _BINS / 2, _BINS - 1).astype(int)[::-1]
    return [np.flatnonzero(bins == each) for each in np.unique(bins)]
