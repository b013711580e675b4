"""Exports of models of windows and of lags, against plain NumPy."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from test_export_predictions import assert_close, exported, untrained  # noqa: F401

import brisknet
from brisknet.data.column_source import Source
from brisknet.data.decoding import Classes, Regression
from brisknet.data.encoding import ByColumn, Windowed
from brisknet.data.features import dense
from brisknet.data.primitives import OneHot, Standardised, Words
from brisknet.data.sequences.framing import Framing, LogMel
from brisknet.data.sequences.lagged import Lagged, Traits
from brisknet.data.sequences.series import Series
from brisknet.formats import exporting, model_file
from brisknet.model.model import History, TrainingState
from brisknet.model.network import INPUT, DenseLayer, Topology, perceptron

MEAN, SCALE = np.array([0.5, -2, 0.1]), np.array([2, 30, 0.25])
SERIES = ("sales", "visits", "price")
WINDOWS = Windowed(Framing(4, 1), MEAN, SCALE)
TABLE = ByColumn(
    (Source("gait", "categorical"), Source("id", "ignored"), Source("speed")),
    (Standardised("speed", 3, 2), OneHot("gait", ("run", "walk"))),
)
OF_TABLE = Windowed(Framing(3, 1), np.zeros(3), np.ones(3), table=TABLE)
FUNCTIONS = {"tanh": np.tanh, "identity": np.array, "softmax": lambda sums: softmax(sums, 1)}


@pytest.fixture
def run(exported):  # noqa: F811
    return lambda model, rows: [each.run(rows)[-1] for each in exported(model)]


def outputs_of(model, inputs):
    outputs = []
    for member in model.members:
        values, parameters = {INPUT: inputs.reshape(len(inputs), -1)}, member.parameters
        for layer in member.topology.layers:
            sums = np.hstack([values[each] for each in layer.sources]) @ parameters[layer.weights]
            values[layer.name] = FUNCTIONS[layer.activation](sums + parameters[layer.bias])
        outputs.append(values[layer.name])
    return np.mean(outputs, axis=0)


def chain(inputs):
    return perceptron([inputs, 7, 4], "tanh", "identity")


def cascade(inputs):
    first, second = DenseLayer("a", (INPUT,), 1, "tanh"), DenseLayer("b", (INPUT, "a"), 2, "tanh")
    return Topology(inputs, (first, second, DenseLayer("output", ("b", INPUT, "a"), 4, "identity")))


def forecaster(differenced, *shapes, named=True):
    encoding = Lagged(5, 2, tuple(map(Source, SERIES)), 2, MEAN, SCALE, differenced, named)
    decoding = Regression(4, (0.5, -2, 1, -4), (2, 30, 3, 40))
    return untrained(encoding, *(each(encoding.width) for each in shapes), decoding=decoding)


def steps_for(model, level):
    steps = np.random.default_rng(0).normal(MEAN, SCALE, (60, 5, 3))
    return steps.cumsum(axis=1) + level * SCALE if model.encoding.differenced else steps


def forecasts(model, steps):
    differenced = model.encoding.differenced
    inputs = ((np.diff(steps, axis=1) if differenced else steps) - MEAN) / SCALE
    values = outputs_of(model, inputs) * model.decoding.scale + model.decoding.mean
    return values + differenced * np.tile(steps[:, -1, :2], 2)


def as_table(steps):
    names = [f"{name}[t{step or ''}]" for step in range(-4, 1) for name in SERIES]
    return pd.DataFrame(steps.reshape(len(steps), -1), columns=names)


def test_a_window_of_raw_frames(run):
    topology = perceptron([12, 6, 3], "tanh", "softmax")
    model = untrained(WINDOWS, topology, decoding=Classes(np.arange(3), 3))
    frames = np.random.default_rng(0).normal(MEAN, SCALE, (40, 4, 3))
    for result in run(model, frames.reshape(40, -1)):
        assert_close(result, outputs_of(model, (frames - MEAN) / SCALE))


def test_a_window_of_a_tables_rows(run):
    random, model = np.random.default_rng(0), untrained(OF_TABLE)
    speeds, gaits = random.normal(3, 2, (40, 3)), random.choice(["run", "walk", "hop"], (40, 3))
    rows = pd.DataFrame(
        {
            f"{name}[{step}]": cells[:, place]
            for name, cells in (("speed", speeds), ("gait", gaits))
            for place, step in enumerate(("t-1", "t", "t+1"))
        }
    )
    frames = np.stack([(speeds - 3) / 2, gaits == "run", gaits == "walk"], axis=2)
    for result in run(model, rows):
        assert_close(result, outputs_of(model, frames))


@pytest.mark.parametrize("differenced", [False, True])
@pytest.mark.parametrize("shapes", [[chain], [cascade, chain, cascade]], ids=len)
def test_forecasts_are_in_the_series_own_units(run, differenced, shapes):
    model = forecaster(differenced, *shapes, named=len(shapes) > 1)
    steps = steps_for(model, 10)
    for result in run(model, as_table(steps)):
        assert_close(result, forecasts(model, steps))


def test_a_high_level_costs_no_digits(run):
    model = forecaster(True, cascade, chain)
    steps = steps_for(model, 5e8)
    for result in run(model, as_table(steps)):
        assert_close(result, forecasts(model, steps))


@pytest.mark.parametrize("differenced", [False, True])
def test_each_window_is_rescaled_and_floored_as_in_predict(exported, differenced):  # noqa: F811
    model, traits = forecaster(differenced, chain), Traits(floored=True, marks=(-999,))
    traits = traits, Traits(5, 20, (-50, 50, 10, 60), floored=True), Traits(0, 1, (-9, 9, 0, 9))
    model = replace(model, encoding=replace(model.encoding, traits=traits))
    random = np.random.default_rng(0)
    steps = random.normal(MEAN, SCALE, (60, 5, 3)) * random.choice([0, 0.01, 1, 1, 50], (60, 1, 3))
    steps[::2] = np.abs(steps[::2])
    steps += random.choice([0, 0, 900], (60, 1, 3))
    values, starts = steps.reshape(-1, 3), np.arange(0, 300, 5)
    series = Series(model.encoding, "", values, values == values, np.arange(300), starts, [], [])
    outputs = outputs_of(model, dense(series.rows)[starts])
    expected, exports = series.forecasts(outputs, model.decoding, starts), exported(model)
    for export in exports:
        np.testing.assert_allclose(export.run(as_table(steps))[0], expected, 1e-4, 1e-4)
    for gap in (np.nan, -999):
        steps[0, 1, 0] = gap
        assert np.isnan(exports[0].run(as_table(steps[:1]))[0]).all()
        assert exports[1].one(steps[0].ravel())[0] == -1


def test_a_forecasts_columns_are_named(exported):  # noqa: F811
    metadata = exported(forecaster(True, chain))[0].session.get_modelmeta().custom_metadata_map
    assert metadata["targets"] == '["sales[t+1]", "visits[t+1]", "sales[t+2]", "visits[t+2]"]'
    assert metadata["columns"].endswith('"price[t-1]", "sales[t]", "visits[t]", "price[t]"]')


def test_fann_takes_no_forecast(tmp_path):
    with pytest.raises(brisknet.BrisknetError, match=r"cannot rescale.*to \.h"):
        exporting.write(tmp_path / "a.net", forecaster(False, chain))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (untrained(replace(OF_TABLE, framing=Framing(3, 1, "utterance"))), "only one window"),
        (
            untrained(
                replace(OF_TABLE, table=ByColumn((Source("a", "text"),), (Words("a", (*"xyz",)),)))
            ),
            r"drop=\['a'\]",
        ),
    ],
)
def test_what_cannot_be_exported_is_named(tmp_path, model, message):
    with pytest.raises(brisknet.BrisknetError, match=message):
        exporting.write(tmp_path / "a.h", model)


def test_the_command_says_what_is_left_to_the_caller(cli, tmp_path):
    def remark(model):
        content = model_file.ModelFile(model, "MLPRegressor", {}, History(), TrainingState(0))
        model_file.write(tmp_path / "a.model", content)
        return cli("export a.model a.onnx").err

    said = remark(untrained(WINDOWS))
    assert "4 frames of 3 features, oldest first" in said and "must" not in said
    spoken = Windowed(Framing(4, 1, "utterance", True), MEAN, SCALE, "sequence", LogMel(8000, 3))
    said = remark(untrained(spoken))
    assert all(word in said for word in ("log-mel", "8,000 Hz", "utterance", "pad", "pool"))
    said = remark(forecaster(True, chain))
    assert "5 steps of sales, visits, price" in said and "needs a reading" in said
