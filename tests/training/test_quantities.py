"""A tabular regressor's losses and intervals."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import brisknet
from brisknet import BrisknetError, TabularRegressor
from brisknet import math as bm

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(6000, 3)), columns=["a", "b", "c"])
MEANS = 500 * np.exp(0.6 * X["a"]).to_numpy()
GAMMAS = RANDOM.gamma(2, MEANS / 2)
CLAIMS = RANDOM.gamma(2 * RANDOM.poisson(MEANS / 1000), 500)
SPREADS = np.exp(0.7 * X["b"]).to_numpy()
NOISY = 3 * X["a"].to_numpy() + SPREADS * RANDOM.normal(size=len(X))
TRAINING, LATER = slice(3000), slice(3000, None)


def fitted(y, rows=TRAINING, **settings):
    return TabularRegressor(**{"n_members": 2, "random_state": 0} | settings).fit(X[rows], y[rows])


def late_costs_nine(predicted, target):
    return bm.where(target > predicted, 9, 1) * abs(target - predicted)


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize(
    "settings, y, truth, name, oracle",
    [
        ({"loss": "gamma"}, GAMMAS, MEANS, "gamma_deviance", metrics.mean_gamma_deviance),
        ({"loss": "poisson"}, CLAIMS, MEANS, "poisson_deviance", metrics.mean_poisson_deviance),
        (
            {"loss": "tweedie", "tweedie_power": 1.3},
            *(CLAIMS, MEANS, "tweedie_deviance"),
            lambda *both: metrics.mean_tweedie_deviance(*both, power=1.3),
        ),
        (
            {"loss": "absolute_error"},
            *(GAMMAS, stats.gamma.median(2) * MEANS / 2, "mae", metrics.mean_absolute_error),
        ),
        (
            {"loss": "quantile", "quantile": 0.9},
            *(GAMMAS, stats.gamma.ppf(0.9, 2) * MEANS / 2, "pinball_loss"),
            lambda *both: metrics.mean_pinball_loss(*both, alpha=0.9),
        ),
        (
            {"loss": late_costs_nine},
            *(GAMMAS, stats.gamma.ppf(0.9, 2) * MEANS / 2, "loss"),
            lambda *both: 10 * metrics.mean_pinball_loss(*both, alpha=0.9),
        ),
        (
            {"loss": lambda predicted, target: target / predicted + bm.log(predicted)},
            *(GAMMAS, MEANS, "loss", lambda y, given: np.mean(y / given + np.log(given))),
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_loss_finds_its_own_truth_and_is_scored(settings, y, truth, name, oracle, tmp_path):
    fitted(pd.Series(y, name="y"), **settings).save(tmp_path / "model")
    predicted = (model := brisknet.load(tmp_path / "model")).predict(X[LATER])
    assert np.median(np.abs(np.log(predicted.clip(1) / truth[LATER]))) < 0.12
    scores = brisknet.evaluate(model, X.assign(y=y)[LATER])
    assert scores[name] == pytest.approx(oracle(y[LATER], predicted), rel=1e-5)
    assert scores["beats_baseline"] and scores[name] < scores["baseline"][name]


def test_a_function_sees_the_targets_own_units():
    def capped(predicted, target):
        return (predicted - bm.minimum(target, 300)) ** 2

    assert 250 < np.quantile(fitted(GAMMAS, loss=capped).predict(X), 0.9) < 310


@pytest.mark.parametrize(
    "loss, y, reason",
    [
        ("gamma", CLAIMS, "above 0"),
        ("tweedie", NOISY, "at least 0"),
        ("log_loss", NOISY, "not for"),
    ],
)
def test_targets_that_a_loss_cannot_take_are_refused(loss, y, reason):
    with pytest.raises(BrisknetError, match=reason):
        fitted(y, loss=loss)


def coverage(model, y, rows=LATER):
    low, high = model.predict_quantiles(X[rows], [0.05, 0.95]).T
    return (low <= y[rows]) & (y[rows] <= high)


@pytest.mark.parametrize("y", [NOISY, GAMMAS], ids=["spread by a column", "skewed"])
def test_intervals_cover_in_all_and_at_both_ends(y):
    model = fitted(y, n_members="auto")
    by_prediction = coverage(model, y)[model.predict(X[LATER]).argsort()]
    assert 0.87 < by_prediction.mean() < 0.935
    assert min(by_prediction[:600].mean(), by_prediction[-600:].mean()) > 0.83
    quantiles = model.predict_quantiles(X[LATER], levels := np.linspace(0.001, 0.999, 199))
    assert (np.diff(quantiles) >= 0).all() and (quantiles.min() >= 0) == (y.min() >= 0)
    assert np.abs((y[LATER, None] <= quantiles).mean(axis=0) - levels).max() < 0.06
    truth = SPREADS if y is NOISY else MEANS
    assert stats.spearmanr(quantiles[:, -10] - quantiles[:, 10], truth[LATER])[0] > 0.85


@pytest.mark.parametrize(
    "rows, settings",
    [(16, {}), (3000, {"early_stopping": False}), (3000, {"n_members": 1, "max_iter": 6})],
)
def test_any_fit_has_intervals(rows, settings):
    assert 0.8 < coverage(fitted(NOISY, slice(rows), **settings), NOISY).mean() < 0.99


def test_a_few_rows_for_validation_do_not_set_the_intervals():
    model = TabularRegressor(n_members=2, max_iter=5, random_state=0)
    model.fit(X[:1000], NOISY[:1000], X_val=X[1000:1002], y_val=NOISY[1000:1002])
    assert 0.84 < coverage(model, NOISY).mean() < 0.96


def test_pruning_goes_by_the_loss():
    model = fitted(GAMMAS, loss="quantile", quantile=0.9, max_iter=5)
    given = {
        "densities": 0.5,
        "max_iter": 2,
        "X_val": X[LATER],
        "y_val": GAMMAS[LATER],
        "tolerance": 1,
    }
    score = brisknet.prune(model, X[TRAINING], GAMMAS[TRAINING], **given).table[0]["d2"]
    expected = metrics.d2_pinball_score(GAMMAS[LATER], model.predict(X[LATER]), alpha=0.9)
    assert score == pytest.approx(expected, abs=0.01)


def test_intervals_outlast_saving_and_new_categories_and_follow_a_warm_start(tmp_path):
    table = X.assign(kind=np.where(X["c"] > 0, "x", "y"))
    model = TabularRegressor(n_members=2, random_state=0).fit(table[TRAINING], NOISY[TRAINING])
    model.save(tmp_path / "model")
    before, model = model.predict_quantiles(table), brisknet.load(tmp_path / "model")
    np.testing.assert_array_equal(model.predict_quantiles(table), before)
    model.partial_fit(table[:40].assign(kind="z"), NOISY[:40]).save(tmp_path / "model")
    np.testing.assert_allclose(np.diff(model.predict_quantiles(table)), np.diff(before), rtol=0.3)
    model.set_params(warm_start=True).fit(table[TRAINING], 10 * NOISY[TRAINING])
    assert 7 < np.diff(model.predict_quantiles(table)).mean() / np.diff(before).mean() < 14


def test_each_of_several_targets_has_its_own_and_a_constant_has_none():
    y = np.column_stack([NOISY, np.full(len(X), 7.0)])
    quantiles = fitted(y, max_iter=5).predict_quantiles(X[LATER], [0.1, 0.9])
    assert quantiles.shape == (3000, 2, 2)
    assert (NOISY[LATER] < quantiles[:, 0, 1]).mean() == pytest.approx(0.9, abs=0.04)
    np.testing.assert_allclose(quantiles[:, 1], 7)


def test_mistakes_with_quantiles():
    model = fitted(NOISY, slice(60), max_iter=1)
    for levels in [5, 95], [], ["0.5"], [np.nan]:
        with pytest.raises(BrisknetError, match="above 0 and below 1"):
            model.predict_quantiles(X, levels)
    with pytest.raises(BrisknetError, match="outgrow their scale"):
        model.partial_fit(X[:50], 1000 * NOISY[:50]).predict_quantiles(X)
    with pytest.raises(BrisknetError, match="name that loss too"):
        fitted(NOISY, quantile=0.9)
    with pytest.raises(BrisknetError, match="partial_fit alone"):
        TabularRegressor(n_members=2).partial_fit(X[:50], NOISY[:50]).predict_quantiles(X)
