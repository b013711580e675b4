"""brisknet predict"""

import csv
import sys
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.predictor import Predictor
from brisknet.cli.data_file import DataFile
from brisknet.cli.output import check_destination, inert, remark
from brisknet.data.decoding import Classes, Decoding, Quantities
from brisknet.data.encoding import Pixels
from brisknet.data.sparse import Features
from brisknet.errors import BrisknetError
from brisknet.files import replacing
from brisknet.formats.opening import open_model
from brisknet.model.model import Model


def run(
    model_path: Path, data: DataFile, output: Path | None, probabilities: bool, threads: int | None
) -> None:
    if output:
        check_destination(output, model_path, data.path)
    model = open_model(model_path).model
    if probabilities and isinstance(model.decoding, Quantities):
        raise BrisknetError(f"{model_path} predicts a quantity, so it has no probabilities")
    features, files = _inputs(data, model)
    outputs = Predictor(model).outputs(features, threads)
    columns = _columns(model.decoding, outputs, files, probabilities)
    if output is None:
        _write(sys.stdout, columns)
        return
    with replacing(output) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        _write(file, columns)
    remark(f"Wrote {len(outputs):,} predictions to {output}.")


def _inputs(data: DataFile, model: Model) -> tuple[Features, tuple[str, ...]]:
    """And each row's file, if they are pictures."""
    if isinstance(model.encoding, Pixels):
        images = data.images_for(model)
        return model.encoding.rows(images.pixels, str(data.path)), images.files
    return model.encoding.encode(data.read_for(model.encoding, model.decoding)), ()


def _columns(
    decoding: Decoding, outputs: NDArray[np.float32], files: tuple[str, ...], probabilities: bool
) -> list[tuple[str, NDArray[Any]]]:
    predicted = decoding.decode(outputs).reshape(len(outputs), -1).T
    names = decoding.names
    if len(names) != len(predicted):
        numbered = [f"prediction_{number}" for number in range(len(predicted))]
        names = ("prediction",) if len(predicted) == 1 else tuple(numbered)
    columns = list(zip(names, predicted))
    if files:
        columns.append(("file", np.array(files, object)))
    if probabilities and not isinstance(decoding, Quantities):
        labels = (
            decoding.labels
            if isinstance(decoding, Classes)
            else decoding.names or range(len(names))
        )
        shares = decoding.probabilities(outputs).T
        columns += [(f"probability_{label}", each) for label, each in zip(labels, shares)]
    return columns


def _write(file: TextIO, columns: list[tuple[str, NDArray[Any]]]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(inert(name) for name, _ in columns)
    writer.writerows(
        zip(*(map(inert, cells) if cells.dtype.kind in "OU" else cells for _, cells in columns))
    )
