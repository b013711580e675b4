"""Losses by name and of one's own, and activations of one's own."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn import metrics
from sklearn.base import clone

import brisknet
from brisknet import BrisknetError, MLPClassifier, MLPRegressor, NetClassifier, NetRegressor
from brisknet import math as bm
from brisknet.layers import Conv2D, Dense

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((60, 4))
AMOUNTS = np.column_stack([X[:, 0] * X[:, 1], np.sin(X[:, 2])])
COUNTS = RANDOM.poisson(np.exp(X[:, 0])).astype(float)
CLASSES, FLAGS = X[:, :3].argmax(axis=1), (X[:, :3] > 0).astype(int)
FEW = {"max_iter": 3, "batch_size": 16, "random_state": 0, "learning_rate_init": 0.02}


def focal(right, gamma):
    return -((1 - right) ** gamma * np.log(right)).sum() / len(right)


def flagged(flags, logits):
    return special.expit(np.where(flags.reshape(logits.shape), logits, -logits))


ORACLES = {
    "absolute_error": ({}, COUNTS, metrics.mean_absolute_error),
    "huber": ({"huber_delta": 0.7}, COUNTS, lambda y, z: special.huber(0.7, y - z[:, 0]).mean()),
    "quantile": (
        {"quantile": 0.8},
        COUNTS,
        lambda y, z: metrics.mean_pinball_loss(y, z, alpha=0.8),
    ),
    "poisson": ({}, COUNTS, lambda y, z: metrics.mean_poisson_deviance(y, np.exp(z)) / 2),
    "tweedie": (
        {"tweedie_power": 1.3},
        COUNTS,
        lambda y, z: metrics.mean_tweedie_deviance(y, np.exp(z), power=1.3) / 2,
    ),
    "focal": (
        {"focal_gamma": 1.5},
        CLASSES,
        lambda y, z: focal(special.softmax(z, 1)[np.arange(len(y)), y], 1.5),
    ),
    "focal of two classes": ({}, FLAGS[:, 0], lambda y, z: focal(flagged(y, z), 2)),
    "focal of flags": ({"focal_gamma": 0.5}, FLAGS, lambda y, z: focal(flagged(y, z), 0.5)),
}


@pytest.mark.parametrize("name", ORACLES)
def test_a_step_follows_the_gradient_of_the_closed_form(name):
    settings, y, oracle = ORACLES[name]
    kind = MLPRegressor if y is COUNTS else MLPClassifier
    model = kind(
        hidden_layer_sizes=(), loss=name.split()[0], solver="sgd", momentum=0, alpha=0, **settings
    )
    model.set_params(max_iter=1, warm_start=True, random_state=0).fit(X, y)
    weights, bias = model.coefs_[0].astype(float), model.intercepts_[0].astype(float)
    model.set_params(learning_rate_init=1).fit(X, y)
    assert model.loss_ == pytest.approx(oracle(y, X @ weights + bias), rel=1e-5)
    nudges = 1e-6 * np.eye(weights.size).reshape(-1, *weights.shape)
    up, down = ([oracle(y, X @ (weights + s * it) + bias) for it in nudges] for s in (1, -1))
    slopes = np.subtract(up, down).reshape(weights.shape) / 2e-6
    np.testing.assert_allclose(weights - model.coefs_[0], slopes, atol=1e-5)


def entropy(p, t):
    return -t * bm.log(p)


TWINS = {
    "elements": (
        MLPRegressor(hidden_layer_sizes=5),
        "squared_error",
        lambda p, t: 0.5 * (p - t) ** 2,
        AMOUNTS,
    ),
    "rows": (
        NetRegressor([Dense(5)]),
        "squared_error",
        lambda p, t: bm.sum((p - t) ** 2) / 2,
        AMOUNTS,
    ),
    "lbfgs": (
        MLPRegressor(hidden_layer_sizes=5, solver="lbfgs"),
        "absolute_error",
        lambda p, t: abs(p - t),
        AMOUNTS,
    ),
    "classes": (NetClassifier([Dense(5)]), "log_loss", entropy, CLASSES),
    "flags": (
        MLPClassifier(5),
        "log_loss",
        lambda p, t: entropy(p, t) + entropy(1 - p, 1 - t),
        FLAGS,
    ),
}


@pytest.mark.parametrize("name", TWINS)
def test_a_function_trains_as_the_loss_that_it_spells_out(name):
    model, loss, function, y = TWINS[name]
    named, own = (clone(model).set_params(loss=it, **FEW).fit(X, y) for it in (loss, function))
    np.testing.assert_allclose(own.loss_curve_, named.loss_curve_, rtol=1e-4)
    assert own.score(X, y) == pytest.approx(named.score(X, y), abs=1e-4)


def test_a_function_sees_both_of_two_classes():
    own = MLPClassifier(5, loss=entropy, **FEW).fit(X, FLAGS[:, 0])
    named = MLPClassifier(5, output_activation="softmax", **FEW).fit(X, FLAGS[:, 0])
    np.testing.assert_allclose(own.predict_proba(X), named.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("y", [CLASSES, FLAGS[:, 0]])
def test_the_logarithm_of_a_probability_that_rounds_to_zero_is_finite(y):
    plain, far = {"hidden_layer_sizes": (), **FEW}, 1000 * X
    own, named = MLPClassifier(loss="focal", focal_gamma=0, **plain), MLPClassifier(**plain)
    np.testing.assert_allclose(own.fit(far, y).loss_curve_, named.fit(far, y).loss_curve_, 1e-4)


def test_an_activation_trains_as_the_one_that_it_spells_out():
    images, y = RANDOM.random((20, 5, 5)), np.arange(20) % 2
    for make, data in [
        (lambda it: MLPClassifier(5, it, dropout=0.2, **FEW), (X, CLASSES)),
        (lambda it: brisknet.ConvNetClassifier([Conv2D(3, activation=it)], **FEW), (images, y)),
    ]:
        own, named = (make(it).fit(*data) for it in (lambda x: x / (1 + bm.exp(-x)), "silu"))
        np.testing.assert_allclose(own.history_["loss"], named.history_["loss"], rtol=1e-4)


def test_lambdas_survive_saving_and_pickling(cli):
    model = MLPRegressor(
        hidden_layer_sizes=5,
        activation=lambda x: bm.sin(2 * x),
        loss=lambda p, t: bm.log1p((p - t) ** 2),
        **FEW,
    )
    model.fit(X, AMOUNTS).save("a.model")
    copies = [brisknet.load("a.model"), pickle.loads(pickle.dumps(model))]
    expected = model.partial_fit(X, AMOUNTS).predict(X)
    for each in copies:
        np.testing.assert_array_equal(each.partial_fit(X, AMOUNTS).predict(X), expected)
        np.testing.assert_array_equal(
            clone(each).fit(X, AMOUNTS).loss_curve_, model.loss_curve_[:3]
        )
    assert (
        json.loads(cli("inspect a.model --json").out)["activations"][0] == "sin(multiply(2.0, x0))"
    )
    assert "activation of your own" in cli("export a.model a.net", status=2).err


def test_a_function_whose_constant_has_changed_is_traced_again():
    factor = 1
    model = MLPRegressor(
        hidden_layer_sizes=5, loss=lambda p, t: factor * (p - t) ** 2, alpha=0
    ).partial_fit(X, AMOUNTS)
    factor = 100
    assert model.partial_fit(X, AMOUNTS).loss_ > 90 * model.loss_curve_[0]


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (MLPClassifier(loss="huber"), CLASSES, "not for classification"),
        (NetRegressor([], loss="focal"), COUNTS, "not for regression"),
        (MLPRegressor(loss="tweedie"), AMOUNTS, "Tweedie loss needs targets of at least 0"),
        (MLPRegressor(loss="huber", output_activation="tanh"), COUNTS, "needs the output_act"),
        (MLPRegressor(quantile=1), COUNTS, "above 0 and below 1"),
        (MLPRegressor(loss=lambda p, t: p if p > t else t), COUNTS, "`if` cannot choose"),
        (MLPRegressor(loss=lambda p: p), COUNTS, r"function of \(predictions, targets\)"),
        (MLPRegressor(solver="lbfgs", max_grad_norm=1), COUNTS, "is for the solver adam or sgd"),
        (MLPRegressor(parallel="ring", max_grad_norm=1), COUNTS, "never holds a whole gradient"),
        (MLPRegressor(parallel="split", activation="gelu"), COUNTS, "takes only the activations"),
        (MLPRegressor(parallel="split", activation=bm.sin), COUNTS, "takes only the activations"),
        (brisknet.TabularRegressor(loss="huber"), COUNTS, "loss must be"),
    ],
)
def test_refusals(model, y, message):
    with pytest.raises(BrisknetError, match=message):
        model.fit(X, y)


def test_the_commands_options_take_no_function():
    with pytest.raises(BrisknetError, match="--activation takes no function"):
        brisknet.train(pd.DataFrame({"x": COUNTS, "y": COUNTS}), "y", activation=bm.sin)


def test_the_command_learns_a_quantile(cli):
    table = pd.DataFrame(RANDOM.normal(size=(2000, 2)), columns=["x", "y"])
    table.assign(y=100 + 10 * (table.x + table.y)).to_csv("a.csv", index=False)
    options = "--hidden 8 --epochs 30 --learning-rate 0.01 --activation gelu --max-grad-norm 1"
    cli(f"train a.csv --target y --loss quantile --quantile 0.9 {options} --seed 0 -o a.model")
    table = pd.read_csv("a.csv")
    below = table.y < brisknet.load("a.model").predict(table[["x"]])
    assert below.mean() == pytest.approx(0.9, abs=0.025)


def test_a_loaded_network_tests_by_its_loss():
    network = brisknet.Network(4, 1, task="regression", loss="absolute_error")
    network.set_data(X, COUNTS)
    network.set_ranges(test=(0, len(X)))
    expected = metrics.mean_absolute_error(COUNTS, network.model().predict(X))
    assert network.test()["loss"] == pytest.approx(expected, rel=1e-5)
