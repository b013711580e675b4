"""Formulas that users write: their values, gradients and stored form, on NumPy and in kernels."""

import json
import pickle

import numpy as np
import pytest
from scipy import special

from brisknet import math as bm
from brisknet.backends.cpu.backend import CpuBackend
from brisknet.errors import BrisknetError
from brisknet.expressions import NUMPY, SYMBOLIC, Expression, gradient, traced, users_formula
from brisknet.model.formulas import loss_of
from brisknet.model.tensors import GraphBuilder, elementwise

X = np.random.default_rng(0).normal(0, 2, (30, 21))
TARGETS = np.random.default_rng(1).normal(size=X.shape)


def rows(function):
    return lambda x: function(x, axis=1, keepdims=True)


FUNCTIONS = {
    "abs": (bm.abs, np.abs),
    "clip": (lambda x: bm.clip(x, -1, 2), lambda x: x.clip(-1, 2)),
    "cos": (bm.cos, np.cos),
    "erf": (bm.erf, special.erf),
    "exp": (bm.exp, np.exp),
    "log": (lambda x: bm.log(abs(x)), lambda x: np.log(abs(x))),
    "log1p": (lambda x: 1e4 * bm.log1p(x**4 / 1e4), lambda x: 1e4 * np.log1p(x**4 / 1e4)),
    "max": (lambda x: x * bm.max(x), lambda x: x * rows(np.max)(x)),
    "maximum": (lambda x: bm.maximum(x, 1 - x), lambda x: np.maximum(x, 1 - x)),
    "mean": (lambda x: (x - bm.mean(x)) ** 2, lambda x: (x - rows(np.mean)(x)) ** 2),
    "minimum": (lambda x: bm.minimum(0.5, x), lambda x: np.minimum(0.5, x)),
    "relu": (bm.relu, lambda x: x.clip(0)),
    "round": (lambda x: x * bm.round(x), lambda x: x * np.rint(x)),
    "sigmoid": (bm.sigmoid, special.expit),
    "sign": (lambda x: bm.sign(x) * x * x, lambda x: np.sign(x) * x * x),
    "sin": (bm.sin, np.sin),
    "softplus": (lambda x: bm.softplus(60 * x), lambda x: np.logaddexp(0, 60 * x)),
    "sqrt": (lambda x: bm.sqrt(1 + x * x), lambda x: np.hypot(1, x)),
    "square": (bm.square, np.square),
    "sum": (lambda x: x / bm.sum(x * x), lambda x: x / rows(np.sum)(x * x)),
    "tanh": (bm.tanh, np.tanh),
    "where": (lambda x: bm.where(x >= 1, x, -2), lambda x: np.where(x >= 1, x, -2)),
    "powers": (lambda x: x**3 + 2**x + abs(x) ** 1.5 + (1 + x * x) ** -2,) * 2,
    "conditions": (lambda x: x * ((x > -1) & (x < 1) | ~(x < 3)),) * 2,
    "equality": (lambda x: x * (bm.round(x) == 1) - x * (bm.round(x) != 0),) * 2,
    "numpy numbers": (lambda x: np.float32(2) * x - np.int64(1) / (9 + x),) * 2,
}
each_function = pytest.mark.parametrize(("own", "oracle"), FUNCTIONS.values(), ids=list(FUNCTIONS))


def test_every_public_function_is_tried():
    assert set(bm.__all__) - set(FUNCTIONS) == {"stop_gradient"}


@each_function
def test_a_function_gives_its_values_on_arrays_and_in_kernels(own, oracle):
    builder, outputs = GraphBuilder(), np.empty(X.shape, np.float32)
    graph = builder.finish(elementwise(own, builder.input(X.shape[1:])))
    CpuBackend(graph).predict(X.astype(np.float32), outputs)
    for values in (own(X), traced(own)(NUMPY, X), outputs):
        np.testing.assert_allclose(values, oracle(X), rtol=2e-5, atol=2e-6)


@each_function
def test_a_gradient_matches_finite_differences(own, oracle):
    weighted = traced(lambda x, weights: own(x) * weights, 2)
    change = 1e-6 * np.random.default_rng(2).normal(size=X.shape)
    measured = ((oracle(X + change) - oracle(X - change)) * TARGETS).sum(axis=1) / 2
    expected = (gradient(weighted, 0)(NUMPY, X, TARGETS) * change).sum(axis=1)
    np.testing.assert_allclose(expected, measured, rtol=1e-5, atol=2e-10)


@each_function
def test_a_formula_is_the_same_after_json_and_pickle(own, oracle):
    formula = traced(own)
    assert Expression.from_rows(json.loads(json.dumps(formula.rows()))) is formula
    assert pickle.loads(pickle.dumps(formula)) is formula


def test_no_gradient_passes_a_stop():
    np.testing.assert_array_equal(
        gradient(traced(lambda x: x * bm.stop_gradient(x)), 0)(NUMPY, X), X
    )


def test_a_loss_with_one_value_for_a_sample_counts_once():
    distance = traced(lambda p, t: bm.sqrt(bm.sum((p - t) ** 2)), 2)
    terms, grads = loss_of(distance, "identity")(NUMPY, X, TARGETS)
    lengths = np.linalg.norm(X - TARGETS, axis=1)
    np.testing.assert_allclose(terms.sum(axis=1), lengths)
    np.testing.assert_allclose(grads, (X - TARGETS) / lengths[:, None])


def test_the_logarithm_of_a_negative_value_is_nan_in_kernels():
    builder, outputs = GraphBuilder(), np.empty(X.shape, np.float32)
    CpuBackend(builder.finish(bm.log(builder.input(X.shape[1:])))).predict(X.astype("f"), outputs)
    np.testing.assert_array_equal(np.isnan(outputs), X < 0)


@pytest.mark.parametrize(
    "function",
    [
        np.exp,
        lambda x: x if x > 0 else 0,
        lambda x: 3,
        lambda x, y: x,
        lambda x: x * np.ones(3),
        lambda x: x.clip(0),
        lambda x: x * np.inf,
    ],
)
def test_a_function_that_cannot_be_compiled_is_refused(function):
    with pytest.raises(BrisknetError, match=r"cannot be compiled.*brisknet\.math"):
        users_formula(function, ["x"], "activation")


@pytest.mark.parametrize(
    "stored",
    [
        [],
        [["system", 0]],
        [["add", 0, 0]],
        [["variable", 0], ["exp", -1]],
        [["variable", 0], ["add", 0]],
        [["constant", "1"]],
        [["scalar", "rate"]],
        [["variable", 0]] * 3000,
    ],
)
def test_a_damaged_formula_is_refused(stored):
    with pytest.raises(ValueError, match="formula"):
        Expression.from_rows(stored)


def test_a_formula_of_symbolic_values_keeps_its_operations_and_so_their_derivatives():
    formula = traced(lambda x: bm.erf(bm.sigmoid(x)) - bm.stop_gradient(bm.sum(bm.relu(x))))
    assert traced(lambda x: formula(SYMBOLIC, x)) is formula
