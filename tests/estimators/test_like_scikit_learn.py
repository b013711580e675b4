"""From the same seed and in the same order, brisknet must learn what scikit-learn's MLP does."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import neural_network
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import brisknet

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((230, 6))
SIGNALS = np.tanh(X @ RANDOM.standard_normal((6, 4)))
TARGETS = {
    "binary": ("MLPClassifier", np.where(SIGNALS[:, 0] > 0, "yes", "no")),
    "multiclass": ("MLPClassifier", SIGNALS.argmax(axis=1) * 10),
    "multilabel": ("MLPClassifier", (SIGNALS > 0).astype(int)),
    "regression": ("MLPRegressor", SIGNALS[:, 0]),
    "multioutput": ("MLPRegressor", SIGNALS),
}
BASE = {"hidden_layer_sizes": (12, 7), "random_state": 3, "shuffle": False, "max_iter": 12}


def both(name, **parameters):
    return [getattr(home, name)(**BASE | parameters) for home in (brisknet, neural_network)]


def assert_learnt_the_same(ours, theirs):
    np.testing.assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=1e-4)
    for mine, other in zip(ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_):
        np.testing.assert_allclose(mine, other, atol=1e-4)
    method = "predict_proba" if hasattr(ours, "classes_") else "predict"
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-4)
    assert ours.score(X, theirs.predict(X)) > 0.99
    assert ours.best_loss_ == pytest.approx(theirs.best_loss_, rel=1e-4)
    for name in ("n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_", "n_features_in_"):
        assert getattr(ours, name) == getattr(theirs, name)


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_parameters_have_the_same_order_and_defaults(name):
    ours, theirs = (
        inspect.signature(getattr(home, name)).parameters for home in (brisknet, neural_network)
    )
    assert [
        (each.name, each.kind, each.default) for each in ours.values() if each.name in theirs
    ] == [(each.name, each.kind, each.default) for each in theirs.values()]


@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize("weights", [None, RANDOM.integers(0, 4, 230)], ids=["plain", "weighted"])
def test_every_task(task, weights):
    name, y = TARGETS[task]
    assert_learnt_the_same(
        *(each.fit(X, y, weights) for each in both(name, batch_size=32, alpha=0.3))
    )


@pytest.mark.parametrize(
    "parameters",
    [
        {"activation": "identity"},
        {"activation": "logistic"},
        {"activation": "tanh", "batch_size": 1, "max_iter": 2},
        {"hidden_layer_sizes": ()},
        {"hidden_layer_sizes": 5, "batch_size": 230},
        {"beta_1": 0.5, "beta_2": 0.9, "epsilon": 1e-3, "learning_rate": "invscaling"},
        {"solver": "sgd", "learning_rate_init": 0.1},
        {"solver": "sgd", "learning_rate_init": 0.1, "nesterovs_momentum": False, "momentum": 0.5},
        {"solver": "sgd", "learning_rate_init": 0.3, "learning_rate": "invscaling", "power_t": 0.2},
        {
            "solver": "sgd",
            "learning_rate": "adaptive",
            "tol": 1,
            "n_iter_no_change": 2,
            "max_iter": 99,
        },
        {"tol": 0.05, "n_iter_no_change": 3},
    ],
    ids=str,
)
def test_every_setting(parameters):
    name, y = TARGETS["multiclass"]
    assert_learnt_the_same(*(each.fit(X, y) for each in both(name, **parameters)))


def test_poisson_loss():
    counts = RANDOM.poisson(np.exp(SIGNALS[:, 0]))
    assert_learnt_the_same(*(each.fit(X, counts) for each in both("MLPRegressor", loss="poisson")))


def test_partial_fit():
    (_, y), pair = TARGETS["multiclass"], both("MLPClassifier")
    for rows in [slice(1), slice(1, 100), slice(100, 103), slice(None)]:
        for each in pair:
            each.partial_fit(X[rows], y[rows], classes=[0, 10, 20, 30, 40])
    assert_learnt_the_same(*pair)


def test_warm_start():
    name, y = TARGETS["regression"]
    assert_learnt_the_same(
        *(each.fit(X, y).fit(X, -y) for each in both(name, warm_start=True, n_iter_no_change=99))
    )


def sparse_frame(array):
    return pd.DataFrame(array).astype(pd.SparseDtype(float, 0))


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.coo_array, sparse_frame])
@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_sparse_input(form, solver):
    (name, y), thin = TARGETS["multiclass"], form(X * (X > 0.5))
    assert_learnt_the_same(*(each.fit(thin, y) for each in both(name, solver=solver)))


def test_several_labels_in_partial_fit():
    name, y = TARGETS["multilabel"]
    assert_learnt_the_same(*(each.partial_fit(X, y, classes=range(4)) for each in both(name)))


def test_a_pickled_pipeline_from_text():
    texts, y = (
        [f"a {word} film number {at}" for at, word in enumerate(["fine", "dull"] * 60)],
        [1, 0] * 60,
    )
    pipelines = [make_pipeline(TfidfVectorizer(), each) for each in both("MLPClassifier")]
    ours, theirs = (pickle.loads(pickle.dumps(each.fit(texts, y))) for each in pipelines)
    np.testing.assert_allclose(ours.predict_proba(texts), theirs.predict_proba(texts), atol=1e-4)


def test_weights_can_be_taken_over():
    name, y = TARGETS["multiclass"]
    ours, theirs = both(name)
    ours.set_params(random_state=9).fit(X, y).predict(X)
    theirs.fit(X, y)
    ours.coefs_, ours.intercepts_ = theirs.coefs_, theirs.intercepts_
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)


def test_whole_number_weights_equal_repeated_rows():
    (_, y), repeats = TARGETS["regression"], np.arange(230) % 3
    weighted = brisknet.MLPRegressor(**BASE, batch_size=230).fit(X, y, repeats)
    repeated = brisknet.MLPRegressor(**BASE, batch_size=repeats.sum())
    repeated.fit(X.repeat(repeats, axis=0), y.repeat(repeats))
    np.testing.assert_allclose(weighted.predict(X), repeated.predict(X), atol=1e-5)


@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_results_have_the_same_shape_and_type(task, dtype):
    (name, y), given = TARGETS[task], X.astype(dtype)
    ours, theirs = (each.fit(given, y) for each in both(name))
    for method in {"predict", "predict_proba", "predict_log_proba"} & set(dir(theirs)):
        mine, other = getattr(ours, method)(given), getattr(theirs, method)(given)
        assert (mine.shape, mine.dtype) == (other.shape, other.dtype)


@parametrize_with_checks(
    [
        each(max_iter=15, learning_rate_init=0.02)
        for each in (brisknet.MLPClassifier, brisknet.MLPRegressor)
    ]
)
@pytest.mark.filterwarnings("ignore")
def test_estimator_checks(estimator, check):
    check(estimator)
