"""brisknet evaluate"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.predictor import Predictor
from brisknet.cli.data_file import DataFile
from brisknet.cli.examples import Examples, examples_for
from brisknet.cli.output import show
from brisknet.data.decoding import Classes, Flags, r_squared
from brisknet.formats.opening import open_model

_LOWEST_PROBABILITY = 1e-15


def run(
    model_path: Path, data: DataFile, target: Sequence[str], threads: int | None, as_json: bool
) -> None:
    model = open_model(model_path).model
    examples = examples_for(data, model, target)
    show(scores(Predictor(model), examples, threads), as_json)


def scores(predictor: Predictor, examples: Examples, threads: int | None) -> dict[str, Any]:
    decoding, answers = predictor.model.decoding, examples.answers
    outputs = predictor.outputs(examples.features, threads)
    if isinstance(decoding, Classes | Flags):
        return {"rows": len(answers), **_label_scores(decoding, outputs, answers)}
    predicted = decoding.decode(outputs)
    return {
        "rows": len(answers),
        "rmse": float(np.sqrt(np.mean((predicted - answers) ** 2))),
        "mae": float(np.mean(np.abs(predicted - answers))),
        "r2": r_squared(predicted, answers),
    }


def _label_scores(
    decoding: Classes | Flags, outputs: NDArray[np.float32], answers: NDArray[Any]
) -> dict[str, float]:
    """With several labels, a row is right if all of them are."""
    probabilities = decoding.probabilities(outputs)
    if isinstance(decoding, Classes):
        numbers = decoding.numbers(answers)
        given = probabilities[np.arange(len(numbers)), numbers] * (numbers >= 0)
        accuracy = decoding.score(outputs, numbers, None)
    else:
        given = np.where(decoding.encode(answers), probabilities, 1 - probabilities)
        accuracy = decoding.score(outputs, answers, None)
    loss = float(-np.log(np.maximum(given, _LOWEST_PROBABILITY), dtype=float).mean())
    return {"accuracy": accuracy, "error": 1 - accuracy, "log_loss": loss}
