"""Fitted attributes can be assigned, as scikit-learn's can."""

import copy

import numpy as np
import pytest
from sklearn import neural_network
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError

import brisknet
from brisknet import BrisknetError, MLPClassifier, MLPRegressor

FRAME, KINDS = load_iris(return_X_y=True, as_frame=True)
X, NAMES = FRAME.to_numpy(), np.array(["rose", "tulip", "violet"])[KINDS]
MODELS = [
    MLPClassifier((5,), max_iter=3),
    brisknet.TabularClassifier(n_members=2, max_iter=3),
    brisknet.CascadeClassifier(max_units=1),
]


@pytest.mark.parametrize("model", MODELS)
def test_feature_names(model):
    model = clone(model).fit(FRAME, KINDS)
    expected = model.predict_proba(FRAME)
    nameless, renamed = copy.deepcopy(model), copy.copy(model)
    nameless.feature_names_in_ = None  # as shap does, before it passes bare arrays
    np.testing.assert_array_equal(nameless.predict_proba(X), expected)
    renamed.feature_names_in_ = list("abcd")
    other = FRAME.set_axis(list("abcd"), axis=1)
    np.testing.assert_array_equal(renamed.predict_proba(other), expected)
    assert list(model.feature_names_in_) == list(FRAME)
    with pytest.raises(BrisknetError, match="4 different names"):
        model.feature_names_in_ = list("aabc")


@pytest.mark.parametrize("y", [NAMES, NAMES == "rose", np.eye(3, dtype=int)[KINDS], X[:, :2]])
def test_weights_before_any_fit(y, tmp_path):
    name = "MLPRegressor" if y.dtype == float else "MLPClassifier"
    theirs = getattr(neural_network, name)(
        hidden_layer_sizes=(6, 5), max_iter=20, random_state=0
    ).fit(X, y)
    ours = getattr(brisknet, name)(
        hidden_layer_sizes=(6, 5), warm_start=True, max_iter=1, learning_rate_init=1e-9
    )
    for attribute, value in vars(theirs).items():
        if attribute.endswith("_"):
            setattr(ours, attribute, value)
    ours.save(tmp_path / "a.model")
    method = "predict" if y.dtype == float else "predict_proba"
    for model in ours, brisknet.load(tmp_path / "a.model"), copy.deepcopy(ours).fit(X, y):
        np.testing.assert_allclose(getattr(model, method)(X), getattr(theirs, method)(X), 0, 1e-4)
    if y.dtype != float:
        np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    assert ours.loss_curve_ == theirs.loss_curve_


def test_weights_that_make_no_network():
    model = MLPRegressor()
    model.intercepts_ = [np.zeros(3), np.zeros(2)]
    with pytest.raises(NotFittedError):
        model.predict(X)
    model.coefs_ = [np.ones((4, 3)), np.ones((3, 1))]
    with pytest.raises(BrisknetError, match="shapes"):
        model.predict(X)
    model.intercepts_ = [np.zeros(3), np.ones(1)]
    np.testing.assert_allclose(model.predict(X), 3 * X.sum(axis=1) + 1, 1e-5)


def test_a_fit_replaces_what_was_assigned():
    model = MLPClassifier((5,), max_iter=3).fit(X, KINDS)
    numbers = model.predict(X)
    model.classes_, model.n_iter_, model.n_layers_ = ["a", "b", "c"], 0, 3
    assert model.n_iter_ == 0 and list(model.predict(X)) == ["abc"[each] for each in numbers]
    with pytest.raises(BrisknetError, match="'softmax', not 'identity'"):
        model.out_activation_ = "identity"
    assert model.fit(X, KINDS).n_iter_ == 3 and list(model.classes_) == [0, 1, 2]


def test_weights_that_were_kept_can_be_put_back():
    model = MLPClassifier((5,), max_iter=3).fit(X, KINDS)
    expected, best, bias = model.predict_proba(X), model.coefs_, model.intercepts_[1]
    model.coefs_, model.intercepts_[1] = [0 * each for each in best], np.zeros(3)
    np.testing.assert_allclose(model.predict_proba(X), 1 / 3, 1e-6)
    model.coefs_, model.intercepts_[1] = best, bias
    np.testing.assert_array_equal(model.predict_proba(X), expected)
