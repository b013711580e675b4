"""Fitted networks of users' own in ONNX Runtime, against `predict`."""

import numpy as np
import onnx
import onnxruntime
import pytest

from brisknet import NetClassifier, NetRegressor
from brisknet import layers as nn
from brisknet import math as bm

BRIEFLY = {"max_iter": 2, "batch_size": 8, "random_state": 0}
ROWS = 16


def reals(*shape):
    return np.random.default_rng(0).standard_normal((ROWS, *shape), np.float32)


def assert_exports(model, X, path):
    model.export(path)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    runtime = onnxruntime.InferenceSession(path, options)
    expected = getattr(model, "predict_proba", model.predict)(X).astype(np.float32)
    assert runtime.get_inputs()[0].shape == ["N", *X.shape[1:]]
    assert runtime.get_outputs()[-1].shape == ["N", *expected.shape[1:]]
    for rows in (ROWS, 1, 0):
        actual = runtime.run(None, {"X": X[:rows].astype(np.float32)})[-1]
        tolerance = 1e-3 * np.ptp(expected, axis=0).max()
        np.testing.assert_allclose(actual, expected[:rows], rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize(
    ("X", "network"),
    [
        (
            reals(5),
            [
                nn.Dense(6, activation=lambda x: x * bm.tanh(bm.softplus(x))),
                nn.Residual([nn.BatchNorm(), nn.Dense(6, activation="gelu"), nn.RMSNorm()]),
            ],
        ),
        (
            reals(7, 3),
            [nn.Conv1D(4, 3), nn.LSTM(3, sequences=True, bidirectional=True), nn.GRU(4)],
        ),
        (
            (abs(reals(6)) * 2).astype(int),
            [nn.Embedding(9, 4), nn.Positions(), nn.SelfAttention(2), nn.GlobalMaxPool()],
        ),
        (
            (abs(reals(6, 5)) * 2).astype(np.uint8),
            [nn.Reshape((6, 5, 1)), nn.Conv2D(3), nn.BatchNorm(), nn.Flatten()],
        ),
    ],
    ids=["rows", "sequences", "tokens", "bytes"],
)
def test_a_classifier_of_layers(X, network, tmp_path):
    model = NetClassifier(network, **BRIEFLY).fit(X, np.arange(ROWS) % 3)
    assert_exports(model, X, tmp_path / "a.onnx")


@pytest.mark.parametrize("shape", [(), (1,), (2, 3, 2)], ids=str)
def test_predictions_have_the_shape_of_y(shape, tmp_path):
    model = NetRegressor([nn.Flatten(), nn.Dense(8)], **BRIEFLY).fit(reals(2, 3), reals(*shape))
    assert_exports(model, reals(2, 3), tmp_path / "a.onnx")
