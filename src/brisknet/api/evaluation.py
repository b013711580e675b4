"""Scoring a model on data whose targets are known."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from brisknet.api.forecasts import forecasting
from brisknet.api.inputs import arrays, forecasts, rows, windows
from brisknet.api.inputs.examples import Examples
from brisknet.api.inputs.sources import DataFile
from brisknet.api.reports import Result, score_lines
from brisknet.api.scores import shortfall
from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.config.requests import EvaluateRequest, ModelRequest
from brisknet.data.cells import Dialect
from brisknet.data.decoding import Classes
from brisknet.data.encoding import Windowed
from brisknet.data.forecasts.encoding import PanelEncoding
from brisknet.data.messages import counted
from brisknet.data.sequences.lagged import Lagged
from brisknet.errors import BrisknetError
from brisknet.events import Listener, listening, remark
from brisknet.formats.opening import open_model
from brisknet.model.model import Model
from brisknet.training.job import TrainingJob


def evaluate(request: EvaluateRequest, listener: Listener) -> Result:
    """Give the model's scores on the request's data."""
    hardware = Hardware(request.threads, request.device)
    hardware.require()
    model = model_of(request)
    if isinstance(model.encoding, PanelEncoding):
        with listening(listener):
            return Result(scores := forecasting.evaluate(request, model), score_lines(scores))
    data = DataFile.of(request.data, Dialect.of(request), request.labels, "evaluation")
    with listening(listener):
        scores = examples_for(data, model, request.target).scores(Predictor(model), hardware)
        if problem := shortfall(scores, counted(scores["rows"], "row")):
            remark(problem)
    return Result(scores, score_lines(scores))


def model_of(request: ModelRequest) -> Model:
    given = request.model
    return given if isinstance(given, Model) else open_model(Path(given)).model


def examples_for(file: DataFile, terms: Model | TrainingJob, names: Sequence[str] = ()) -> Examples:
    """Read samples for a model, or for the job that will make one. `names` are target columns."""
    encoding, decoding = terms.encoding, terms.decoding
    if isinstance(decoding, Classes):
        file = replace(file, classes=tuple(map(str, decoding.labels.tolist())))
    if isinstance(encoding, Windowed):
        return windows.examples_for(file, encoding, decoding, names)
    if isinstance(encoding, Lagged):
        return forecasts.examples_for(file, encoding, names)
    if arrays.takes_arrays(encoding):
        if names:
            raise BrisknetError("--target is for tables, and the model takes arrays. Use --labels.")
        return arrays.examples_for(file, encoding, decoding)
    return rows.examples_for(file, terms, names)
