"""From a model and some data to a file of predictions."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from brisknet.api.evaluation import model_of
from brisknet.api.forecasts import forecasting
from brisknet.api.inputs import arrays, forecasts, rows, windows
from brisknet.api.inputs.sources import DataFile
from brisknet.api.prediction_columns import RowPredictor
from brisknet.api.prediction_files import Predictions, PredictionWriter
from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.config.declaring import dashed
from brisknet.config.requests import ForecastRequest, PredictRequest
from brisknet.data.cells import Dialect
from brisknet.data.decoding import Regression
from brisknet.data.encoding import Windowed
from brisknet.data.forecasts.encoding import PanelEncoding
from brisknet.data.sequences.lagged import Lagged
from brisknet.data.sequences.windows import Framed, in_batches, pooled
from brisknet.errors import BrisknetError
from brisknet.events import Listener, inform, listening


def predict(request: PredictRequest, listener: Listener) -> int:
    """Write a prediction for each row, image, frame or sequence, and give their count.

    They go to the request's output, or else to standard output.
    """
    _hardware(request).require()
    data = DataFile.of(request.data, Dialect.of(request), None, "prediction")
    destination = PredictionWriter.checked(request.output, request.force, request.model, data.path)
    model = model_of(request)
    if isinstance(model.encoding, PanelEncoding):
        return forecasting.forecast(_as_a_forecast(request), model, listener)
    if request.future is not None:
        raise BrisknetError(f"--future is for a forecaster, and {request.model} is none")
    if request.probabilities and isinstance(model.decoding, Regression):
        raise BrisknetError(f"{request.model} predicts a quantity, so it has no probabilities")
    with listening(listener):
        pieces = _predictions(Predictor(model), data, request, destination)
        first = next(pieces)  # most mistakes show here, before anything is written
        decoding = model.decoding
        if isinstance(model.encoding, Lagged):  # forecasts come in the series' own units
            decoding = Regression(decoding.width, names=decoding.names)
        count = destination.write(chain([first], pieces), decoding, request.probabilities)
        if destination.path:
            inform(f"Wrote {count:,} predictions to {request.output}.")
    return count


def _as_a_forecast(request: PredictRequest) -> ForecastRequest:
    given = request.given()
    if interval := given.pop("interval", None):
        given["levels"] = interval
    if other := next((each for each in given if each not in ForecastRequest.options()), None):
        raise BrisknetError(f"--{dashed(other)} is not for a forecaster")
    return ForecastRequest.of(given, model=request.model, data=request.data)


def _hardware(request: PredictRequest) -> Hardware:
    return Hardware(request.threads, request.device)


def _predictions(
    predictor: Predictor, data: DataFile, request: PredictRequest, destination: PredictionWriter
) -> Iterator[Predictions]:
    encoding, of_rows = predictor.model.encoding, RowPredictor(predictor, request)
    of_rows.check(holds_columns=not destination.holds_outputs)
    if isinstance(encoding, Windowed):
        per = request.per or ("frame" if destination.holds_outputs else encoding.labelled)
        return _of_sequences(predictor, encoding, data, replace(request, per=per))
    if request.per or request.pad or destination.is_by_sequence:
        raise BrisknetError(
            "--per, --pad, .htk and a * in the output's name are for sequences, "
            f"and {request.model} was not trained on windows of them"
        )
    if isinstance(encoding, Lagged):
        return forecasts.predictions(predictor, encoding, data, _hardware(request))
    if arrays.takes_arrays(encoding):
        return arrays.predictions(predictor, encoding, data, _hardware(request))
    return rows.predictions(of_rows, data)


def _of_sequences(
    predictor: Predictor, encoding: Windowed, data: DataFile, request: PredictRequest
) -> Iterator[Predictions]:
    source = windows.source_for(data, encoding, predictor.model.decoding)
    encoding = encoding.at_every_frame() if request.per == "frame" else encoding
    for framed in in_batches(source, encoding.padded() if request.pad else encoding):
        for piece in _of_batch(predictor, framed, request):
            yield replace(piece, period=source.period, sources=source.files)


def _of_batch(
    predictor: Predictor, framed: Framed, request: PredictRequest
) -> Iterator[Predictions]:
    parts, counts = (
        predictor.parts_at(framed.rows, framed.samples, _hardware(request)),
        framed.counts,
    )
    if request.per == "sequence":
        parts, counts = pooled(predictor.model.decoding, parts, counts), np.ones_like(counts)
    names = np.array(framed.names, object)
    places = {"sequence": np.repeat(names, counts)} if any(framed.names) else {}
    if request.per == "frame":
        places["frame"] = framed.frames_of(framed.samples)
    ends, stop = np.cumsum(counts), 0
    for outputs in parts:
        rows = slice(stop, stop := stop + len(outputs))
        begun = slice(*(ends - counts).searchsorted([rows.start, rows.stop]))
        sequences = list(zip(framed.names[begun], counts[begun].tolist()))
        yield Predictions(outputs, {name: each[rows] for name, each in places.items()}, sequences)
