"""brisknet evaluate"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.predictor import Predictor
from brisknet.cli.new_rows import read_for
from brisknet.cli.output import remark, show
from brisknet.data import targets
from brisknet.data.decoding import Classes, Decoding, Flags, Quantities, r_squared
from brisknet.data.encoding import Encoding
from brisknet.data.table import Column, Table
from brisknet.errors import BrisknetError
from brisknet.formats.opening import open_model

_LOWEST_PROBABILITY = 1e-15


class Examples(NamedTuple):
    features: NDArray[np.float32]
    answers: NDArray[Any]


def run(
    model_path: Path, data: Path, target: str | None, threads: int | None, as_json: bool
) -> None:
    model = open_model(model_path).model
    table = read_for(data, model.encoding, model.decoding)
    examples = examples_in(table, model.encoding, model.decoding, target)
    show(scores(Predictor(model), examples, threads), as_json)


def examples_in(
    table: Table, encoding: Encoding, decoding: Decoding, target: str | None = None
) -> Examples:
    columns = targets.answer_columns(table, target or decoding.name)
    several = isinstance(decoding, Quantities) and decoding.width > 1
    if isinstance(decoding, Flags) or (several and not table.answers):
        raise BrisknetError("a model with several targets can only be scored from Python")
    if not columns:
        raise BrisknetError("the model does not know its target's name: give it with --target")
    if isinstance(decoding, Quantities) and len(columns) != decoding.width:
        raise BrisknetError(
            f"the model has {decoding.width} outputs, and {table.source} has {len(columns)}"
        )
    features = encoding.encode(table.without(columns[0].name))
    if isinstance(decoding, Classes):
        return Examples(features, _checked_labels(targets.label_column(columns), decoding))
    answers = np.column_stack([targets.quantities(each) for each in columns])
    return Examples(features, answers if decoding.width > 1 else answers[:, 0])


def scores(predictor: Predictor, examples: Examples, threads: int | None) -> dict[str, Any]:
    decoding, answers = predictor.model.decoding, examples.answers
    outputs = predictor.outputs(examples.features, threads)
    if isinstance(decoding, Classes):
        return {"rows": len(answers), **_class_scores(decoding, outputs, answers)}
    assert isinstance(decoding, Quantities)
    predicted = decoding.decode(outputs)
    return {
        "rows": len(answers),
        "rmse": float(np.sqrt(np.mean((predicted - answers) ** 2))),
        "mae": float(np.mean(np.abs(predicted - answers))),
        "r2": r_squared(predicted, answers),
    }


def _class_scores(
    classes: Classes, outputs: NDArray[np.float32], answers: NDArray[Any]
) -> dict[str, float]:
    numbers = classes.numbers(answers)
    accuracy = classes.score(outputs, numbers, None)
    probabilities = classes.probabilities(outputs.astype(np.float64))
    given = probabilities[np.arange(len(numbers)), numbers] * (numbers >= 0)
    loss = float(-np.log(np.maximum(given, _LOWEST_PROBABILITY)).mean())
    return {"accuracy": accuracy, "error": 1 - accuracy, "log_loss": loss}


def _checked_labels(column: Column, classes: Classes) -> NDArray[Any]:
    labels = targets.labels(column, like=classes.labels)
    unknown = classes.numbers(labels) < 0
    if unknown.any():
        label, known = labels[unknown].tolist()[0], classes.labels[:10].tolist()
        problem = f"the label {label!r} is not one of the model's classes, such as {known}"
        if unknown.mean() > 0.5:
            raise column.error(unknown, problem)
        remark(f"{column.error(unknown, problem)}. {unknown.sum():,} such rows count as wrong.")
    return labels
