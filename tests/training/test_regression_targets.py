"""Recipes leave out wild targets, keep true long tails, and predict no negative counts."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import brisknet
from brisknet import CascadeRegressor, TabularRegressor
from brisknet.data.wild_targets import plausible_range
from brisknet.errors import BrisknetWarning

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(1000, 3))
STRENGTH = 40 + 10 * X[:, 0] + 4 * np.abs(X[:, 1]) + RANDOM.normal(size=len(X))
COUNTS = RANDOM.poisson(np.exp(1.2 * X[:, 0] - 1))
QUICK = {"n_members": 2, "max_iter": 15, "random_state": 0}


def wild_among(values):
    low, high = plausible_range(values)
    return sorted(values[(values < low) | (values > high)].tolist())


@pytest.mark.parametrize(
    "slips", [[9999], [450], [-999], [1e15], [-999, 4100, 5200, 99999], [999] * 100, [-99] * 30]
)
def test_slips_and_marks_are_wild(slips):
    assert wild_among(np.append(STRENGTH, slips)) == slips


def test_a_mark_among_ratings_is_wild():
    assert wild_among(np.append(RANDOM.integers(1, 6, 300), [99] * 9)) == [99] * 9


@pytest.mark.parametrize("prices", [[4.99, 9.99, 19.99, 99.99], [9, 19, 29, 999]])
def test_a_price_of_nines_is_no_mark(prices):
    assert not wild_among(np.repeat(prices, [400, 300, 200, 100]))


TAILS = {
    "log-normal": lambda random, rows: random.lognormal(0, 2, rows),
    "Pareto": lambda random, rows: random.pareto(1.1, rows),
    "Cauchy": lambda random, rows: random.standard_cauchy(rows),
    "claims": lambda random, rows: random.lognormal(7, 1.5, rows) * (random.random(rows) < 0.04),
    "counts": lambda random, rows: random.negative_binomial(0.2, 0.1, rows),
    "rare counts": lambda random, rows: random.poisson(0.05, rows),
    "two kinds": lambda random, rows: (
        random.normal(9, 1, rows) * random.choice([1] * 19 + [50], rows)
    ),
}


@pytest.mark.parametrize("tail", TAILS)
def test_a_long_tail_is_not_wild(tail):
    random = np.random.default_rng(1)
    assert not any(wild_among(TAILS[tail](random, rows)) for rows in (300, 1000, 5000) * 20)


@pytest.mark.parametrize("model", [TabularRegressor(**QUICK), CascadeRegressor(max_units=2)])
@pytest.mark.parametrize("slip", [9999, 1e12])
def test_one_wild_target_does_not_sway_a_model(model, slip):
    y = STRENGTH[:800].copy()
    clean = model.set_params(random_state=0).fit(X[:800], y).score(X[800:], STRENGTH[800:])
    y[5] = slip
    with pytest.warns(BrisknetWarning, match=r"far beyond all its other values.*\(1 row\)"):
        swayed = model.fit(X[:800], y).score(X[800:], STRENGTH[800:])
    assert clean > 0.93 and swayed > clean - 0.02


def test_a_wild_target_is_in_no_score():
    table = pd.DataFrame(X, columns=list("abc")).assign(y=np.append(STRENGTH[:-50], [9999] * 50))
    with pytest.warns(BrisknetWarning, match="'y' is 9999"):
        report = brisknet.train(table, "y", members=2, epochs=15, seed=0).report_
    assert report["training"]["rows"] == 950
    assert min(report["training"]["r2"], report["validation"]["r2"]) > 0.9


def test_far_targets_that_an_input_explains_are_learnt():
    is_large = np.arange(len(X)) % 200 == 0
    table = pd.DataFrame(X, columns=list("abc")).assign(plan=np.where(is_large, "firm", "home"))
    model = TabularRegressor(**QUICK | {"max_iter": 60}, early_stopping=False)
    predicted = model.fit(table, STRENGTH + 2000 * is_large).predict(table)
    assert predicted[is_large].min() > 1500


def test_a_long_tail_keeps_its_mean():
    y = np.exp(X[:, 0] + np.random.default_rng(2).normal(size=len(X)))
    model = TabularRegressor(**QUICK | {"n_members": 3}).fit(X, y)
    assert model.predict(X).mean() == pytest.approx(np.e, rel=0.12)  # the median is 1


def test_counts_are_never_predicted_below_zero(tmp_path):
    model = TabularRegressor(**QUICK).fit(X, np.column_stack([COUNTS, COUNTS - 1]))
    predicted = model.predict(X)
    assert predicted[:, 0].min() == 0 and predicted[:, 1].min() < -0.5
    model.export(path := tmp_path / "counts.onnx")
    session = onnxruntime.InferenceSession(path)
    exported = session.run(None, {session.get_inputs()[0].name: X})[0]
    np.testing.assert_allclose(exported, predicted, atol=1e-4)


def test_the_floor_is_in_a_fann_network(tmp_path):
    model = CascadeRegressor(max_units=1, random_state=0).fit(X, np.column_stack([COUNTS, -COUNTS]))
    assert model.predict(X)[:, 0].min() == 0
    model.export(path := tmp_path / "counts.net")
    np.testing.assert_allclose(brisknet.load(path).predict(X), model.predict(X), atol=1e-4)


def test_negative_targets_lift_the_floor():
    model = TabularRegressor(**QUICK).fit(X, COUNTS)
    for _ in range(5):
        model.partial_fit(X, COUNTS - 2)
    assert np.median(model.predict(X)) < -1


def test_the_poisson_loss_is_the_default_model_s_own():
    table = pd.DataFrame(X, columns=list("abc")).assign(visits=20 * COUNTS)
    model = brisknet.train(table, "visits", loss="poisson", members=2, epochs=15, seed=0)
    rates = 20 * np.exp(1.2 * X[:, 0] - 1)
    assert type(model) is TabularRegressor and model.predict(table).min() > 0
    assert np.median(np.abs(np.log(model.predict(table) / rates))) < 0.3


@pytest.mark.parametrize(("options", "stops"), [({}, True), ({"model": "mlp"}, False)])
def test_a_perceptron_that_an_option_chose_stops_early(options, stops):
    table = pd.DataFrame(X, columns=list("abc")).assign(y=STRENGTH)
    model = brisknet.train(table, "y", activation="tanh", epochs=2, **options)
    assert model.early_stopping == stops
