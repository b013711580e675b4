"""brisknet predict"""

import csv
import re
import sys
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.predictor import Predictor
from brisknet.cli.new_rows import read_for
from brisknet.cli.output import check_destination, remark
from brisknet.data.decoding import Classes, Decoding, Quantities
from brisknet.errors import BrisknetError
from brisknet.files import replacing
from brisknet.formats.opening import open_model

_FORMULA = re.compile(r"(?![-+]\d*\.?\d*$)\s*[-+=@]")


def run(
    model_path: Path, data: Path, output: Path | None, probabilities: bool, threads: int | None
) -> None:
    if output:
        check_destination(output, model_path, data)
    model = open_model(model_path).model
    if probabilities and isinstance(model.decoding, Quantities):
        raise BrisknetError(f"{model_path} predicts a quantity, so it has no probabilities")
    features = model.encoding.encode(read_for(data, model.encoding, model.decoding))
    outputs = Predictor(model).outputs(features, threads)
    columns = _columns(model.decoding, outputs, probabilities)
    if output is None:
        _write(sys.stdout, columns)
        return
    with replacing(output) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        _write(file, columns)
    remark(f"Wrote {len(outputs):,} predictions to {output}.")


def _columns(
    decoding: Decoding, outputs: NDArray[np.float32], probabilities: bool
) -> list[tuple[str, NDArray[Any]]]:
    name, predicted = decoding.name or "prediction", decoding.decode(outputs)
    columns = [(name, predicted)]
    if predicted.ndim == 2:
        columns = [(f"{name}_{number}", each) for number, each in enumerate(predicted.T)]
    if probabilities and not isinstance(decoding, Quantities):
        labels = decoding.labels if isinstance(decoding, Classes) else range(decoding.width)
        shares = decoding.probabilities(outputs).T
        columns += [(f"probability_{label}", each) for label, each in zip(labels, shares)]
    return columns


def _write(file: TextIO, columns: list[tuple[str, NDArray[Any]]]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(_inert(name) for name, _ in columns)
    writer.writerows(
        zip(*(map(_inert, cells) if cells.dtype.kind in "OU" else cells for _, cells in columns))
    )


def _inert(cell: object) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    text = str(cell)
    return f"'{text}" if _FORMULA.match(text) else text
