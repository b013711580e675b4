"""brisknet predict"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.cli.inputs import forecasts, rows, windows
from brisknet.cli.inputs.data_file import DataFile
from brisknet.cli.reports.prediction_files import Destination, Piece
from brisknet.data.decoding import Quantities
from brisknet.data.encoding import Lagged, Windowed
from brisknet.data.sequences.pooling import pooled
from brisknet.data.sequences.source import Per
from brisknet.data.sequences.windows import Framed, in_batches
from brisknet.errors import BrisknetError
from brisknet.formats.opening import open_model
from brisknet.terminal import remark


@dataclass(frozen=True)
class Wishes:
    hardware: Hardware
    probabilities: bool = False
    per: Per | None = None
    pad: bool = False


def run(model_path: Path, data: DataFile, output: Path | None, force: bool, wishes: Wishes) -> None:
    wishes.hardware.require()
    destination = Destination.checked(output, force, model_path, data.path)
    predictor = Predictor(model := open_model(model_path).model)
    if wishes.probabilities and isinstance(model.decoding, Quantities):
        raise BrisknetError(f"{model_path} predicts a quantity, so it has no probabilities")
    if isinstance(model.encoding, Windowed):
        per = wishes.per or ("frame" if destination.holds_outputs else model.encoding.labelled)
        pieces = _of_sequences(predictor, model.encoding, data, replace(wishes, per=per))
    elif wishes.per or wishes.pad or destination.is_by_sequence:
        raise BrisknetError(
            "--per, --pad, .htk and a * in the output's name are for sequences, "
            f"and {model_path} was not trained on windows of them"
        )
    elif isinstance(model.encoding, Lagged):
        pieces = forecasts.predictions(predictor, model.encoding, data, wishes.hardware)
    else:
        pieces = rows.predictions(predictor, data, wishes.hardware)
    first = next(pieces)  # most mistakes show here, before anything is written
    count = destination.write(chain([first], pieces), model.decoding, wishes.probabilities)
    if output:
        remark(f"Wrote {count:,} predictions to {output}.")


def _of_sequences(
    predictor: Predictor, encoding: Windowed, data: DataFile, wishes: Wishes
) -> Iterator[Piece]:
    source = windows.source_for(data, encoding, predictor.model.decoding)
    for framed in in_batches(source, encoding.padded() if wishes.pad else encoding):
        for piece in _of_batch(predictor, framed, wishes):
            yield replace(piece, period=source.period, sources=source.files)


def _of_batch(predictor: Predictor, framed: Framed, wishes: Wishes) -> Iterator[Piece]:
    parts, counts = (
        predictor.parts_at(framed.rows, framed.cases, wishes.hardware),
        framed.spans.counts,
    )
    if wishes.per == "sequence":
        parts, counts = pooled(predictor.model.decoding, parts, counts), np.ones_like(counts)
    names = np.array(framed.names, object)
    places = {"sequence": np.repeat(names, counts)} if any(framed.names) else {}
    if wishes.per == "frame":
        places["frame"] = framed.frames_of(framed.cases)
    ends, stop = np.cumsum(counts), 0
    for outputs in parts:
        rows = slice(stop, stop := stop + len(outputs))
        begun = slice(*(ends - counts).searchsorted([rows.start, rows.stop]))
        sequences = list(zip(framed.names[begun], counts[begun].tolist()))
        yield Piece(outputs, {name: each[rows] for name, each in places.items()}, sequences)
