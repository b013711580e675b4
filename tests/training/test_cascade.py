import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import make_friedman1, make_moons
from sklearn.linear_model import LinearRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

from benchmarks import published, puzzles
from brisknet import BrisknetError, BrisknetWarning, CascadeClassifier, CascadeRegressor, load
from brisknet.kernels import compiler
from brisknet.training.cascade.pool import CandidatePool

pytestmark = pytest.mark.sampled(every=3)

FRIEDMAN = make_friedman1(600, noise=1.0, random_state=0)
NEW_FRIEDMAN = make_friedman1(2000, noise=1.0, random_state=1)


def network_of(model):
    return model._trainer.model.members[0]


@pytest.mark.parametrize("algorithm", ["cascor", "cascade2"])
def test_the_published_experiments(algorithm):
    solved, units, _ = np.transpose([published.spirals(seed, algorithm) for seed in range(5)])
    assert solved.all()
    assert units.mean() <= 12
    assert np.median([published.parity(seed, algorithm) for seed in range(5)]) <= 0.03
    assert published.mackey_glass(0, algorithm) ** 0.5 < (0.1 if algorithm == "cascor" else 0.025)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"algorithm": "cascor"},
        {"solver": "quickprop"},
        {"activation": ("logistic", "gaussian", "sin", "relu")},
        {"pool_size": 1},
    ],
    ids=str,
)
def test_it_learns_a_noisy_table(settings):
    model = CascadeRegressor(random_state=0, **settings).fit(*FRIEDMAN)
    assert (
        model.score(*NEW_FRIEDMAN) > LinearRegression().fit(*FRIEDMAN).score(*NEW_FRIEDMAN) + 0.08
    )


def test_growth_stops_on_validation_and_rolls_back():
    x, y = make_moons(500, noise=0.35, random_state=0)
    model = CascadeClassifier(random_state=0).fit(x, y)
    history = model.history_
    assert history["units"][-1] == model.n_units_ + model.n_iter_no_change
    assert history["validation_loss"][model.n_units_] < 1.01 * min(history["validation_loss"])
    unstopped = CascadeClassifier(random_state=0, early_stopping=False).fit(x, y)
    new = make_moons(5000, noise=0.35, random_state=1)
    assert unstopped.score(x, y) == 1
    assert model.score(*new) > unstopped.score(*new) + 0.02


def test_own_validation_rows_decide_and_are_not_trained_on():
    x, y = FRIEDMAN
    model = CascadeRegressor(random_state=0).fit(x, y, X_val=NEW_FRIEDMAN[0], y_val=NEW_FRIEDMAN[1])
    assert model.history_["validation_score"][model.n_units_] == pytest.approx(
        model.score(*NEW_FRIEDMAN)
    )


def test_parity_is_found_though_a_penalised_unit_sees_only_noise():
    x, y, *unseen = puzzles.parity(10, 512, 0)
    scores = [CascadeClassifier(random_state=seed).fit(x, y).score(*unseen) for seed in range(5)]
    assert np.mean(scores) > 0.9


def test_noise_grows_next_to_nothing():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(1000, 5)), random.integers(2, size=1000)
    model = CascadeClassifier(random_state=0).fit(x, y)
    assert model.n_units_ <= 3
    assert np.abs(model.predict_proba(x) - 0.5).mean() < 0.1


def test_connections_from_useless_inputs_are_dropped():
    model = CascadeRegressor(random_state=0).fit(*FRIEDMAN)
    units = network_of(model).topology.layers[:-1]
    weights = np.hstack([network_of(model).parameters[each.weights][:10] for each in units])
    useful, useless = np.mean(weights[:5] == 0), np.mean(weights[5:] == 0)
    assert useless > max(0.3, useful)


def test_siblings_make_a_shallower_network():
    settings = {"max_units": 20, "early_stopping": False, "random_state": 0}
    plain, flat = (
        CascadeRegressor(siblings=each, **settings).fit(*FRIEDMAN) for each in (False, True)
    )
    assert network_of(flat).depth() < 15 < network_of(plain).depth() == 20


def test_a_mixed_pool_picks_the_activation_that_fits():
    x = np.random.default_rng(0).uniform(-2, 2, (500, 2))
    model = CascadeRegressor(activation=("tanh", "gaussian"), max_units=1, random_state=0)
    assert model.fit(x, y := np.exp(-((x[:, 0] + x[:, 1]) ** 2))).score(x, y) > 0.999
    assert network_of(model).topology.layers[0].activation == "gaussian"


def test_patience_ends_a_pool_early_and_zero_never_does():
    settings = {"max_units": 2, "max_iter": 400, "early_stopping": False, "random_state": 0}
    epochs = [
        CascadeRegressor(patience=each, **settings).fit(*FRIEDMAN).n_iter_ for each in (3, 30, 0)
    ]
    assert epochs[0] < epochs[1] < epochs[2] == 800


def test_adding_a_unit_compiles_nothing(monkeypatch):
    x, y = FRIEDMAN[0], np.arange(600) % 3
    settings = {"early_stopping": False, "max_iter": 10, "random_state": 0}
    CascadeClassifier(max_units=1, **settings).fit(x, y)
    monkeypatch.setattr(compiler, "Kernel", lambda _, arguments: pytest.fail(f"loaded {arguments}"))
    assert CascadeClassifier(max_units=30, **settings).fit(x, y).n_units_ > 20


@pytest.mark.parametrize("container", [np.asarray, np.ndarray.tolist, pd.DataFrame, pl.DataFrame])
def test_a_weight_of_zero_is_the_same_as_leaving_the_row_out(container):
    (x, y), kept = FRIEDMAN, np.arange(600) % 3 > 0
    spoilt = container(np.where(kept[:, None], x, -9999)), np.where(kept, y, 1e6)
    model = CascadeRegressor(max_units=4, random_state=0)
    expected = model.fit(x[kept], y[kept]).predict(x)
    np.testing.assert_allclose(model.fit(*spoilt, kept).predict(x), expected, rtol=1e-4)


def test_twenty_noisy_rows_are_not_fitted_exactly():
    def score(seed):
        random = np.random.default_rng(seed)
        x = random.normal(size=(500, 3))
        model = CascadeRegressor(random_state=seed)
        return model.fit(x[:20], x[:20, 0] + random.normal(0, 0.3, 20)).score(x, x[:, 0])

    assert np.median([score(seed) for seed in range(24)]) > 0.9


def test_logistic_outputs_keep_quantities_between_zero_and_one():
    x, y = make_moons(300, noise=0.2, random_state=0)
    model = CascadeRegressor(output_activation="logistic", random_state=0).fit(x, 0.05 + 0.9 * y)
    assert model.score(x, 0.05 + 0.9 * y) > 0.8
    with pytest.warns(BrisknetWarning, match="another unit"):
        assert np.abs(model.predict(np.r_[x, 100 * x]) - 0.5).max() <= 0.5
    with pytest.raises(BrisknetError, match="between 0 and 1"):
        model.fit(x, 2 * y)


def test_a_column_that_was_constant_counts_for_nothing_when_it_varies():
    x, y = FRIEDMAN
    model = CascadeRegressor(max_units=3, early_stopping=False, random_state=0)
    before = model.fit(np.insert(x, 0, 7, axis=1), y).predict(np.insert(x, 0, 7, axis=1))
    np.testing.assert_allclose(model.predict(np.insert(x, 0, 500, axis=1)), before, atol=1e-3)


def test_class_weights_shift_the_boundary():
    x, y = make_moons(400, noise=0.4, random_state=0)
    heavy = CascadeClassifier(class_weight={0: 1, 1: 10}, random_state=0).fit(x, y)
    assert heavy.predict(x).mean() > 0.6


def test_many_outputs_of_any_scale_and_many_labels():
    x, y = FRIEDMAN
    targets = np.column_stack([1e9 + 1e6 * y, 1e-6 * np.sin(4 * x[:, 5]), np.full(600, 7)])
    predicted = CascadeRegressor(random_state=0).fit(x, targets).predict(x)
    assert (np.abs(predicted - targets).mean(axis=0) <= 0.3 * targets.std(axis=0)).all()
    flags = np.column_stack([y > 14, abs(x[:, 0] - 0.5) < 0.25]).astype(int)
    assert (CascadeClassifier(random_state=0).fit(x, flags).predict(x) == flags).mean() > 0.93


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_raw_table(frame, tmp_path):
    random = np.random.default_rng(0)
    size, colour = random.normal(5000, 900, 400), random.choice(["red", "blue"], 400)
    label = np.where((size > 5000) == (colour == "red"), "yes", "no")
    columns = {"size": [None, *size[1:].tolist()], "colour": colour.tolist(), "same": [1] * 400}
    model = CascadeClassifier(random_state=0).fit(frame(columns), label)
    model.save(tmp_path / "a.model")
    reordered = frame({"other": size} | dict(reversed(columns.items())))
    for each in (model, load(tmp_path / "a.model"), pickle.loads(pickle.dumps(model))):
        assert each.score(reordered, label) > 0.97
        assert (each.n_units_, each.history_) == (model.n_units_, model.history_)


@pytest.mark.parametrize("early_stopping", [True, False])
@pytest.mark.parametrize("algorithm", ["cascor", "cascade2"])
def test_awkward_data_gives_a_sensible_model(algorithm, early_stopping):
    settings = {"algorithm": algorithm, "early_stopping": early_stopping, "random_state": 0}
    x = np.random.default_rng(0).normal(size=(200, 3))
    linear = CascadeRegressor(**settings).fit(np.hstack([x, x]), y := x @ [1, 2, 3] + 4)
    assert linear.n_units_ == 0
    np.testing.assert_allclose(linear.predict(np.hstack([x, x])), y, atol=1e-3)
    constant = CascadeRegressor(**settings).fit(np.ones((200, 2)), y)
    assert (constant.n_units_, constant.predict([[1, 1]])[0]) == (
        0,
        pytest.approx(y.mean(), abs=0.01),
    )
    three = CascadeClassifier(**settings).fit([[0], [1], [2]], ["a", "b", "a"])
    assert three.predict([[0], [1], [2]]).tolist() == ["a", "b", "a"]
    assert np.abs(CascadeRegressor(**settings).fit(x[:3], y[:3]).predict(x)).max() < 50
    torn = CascadeClassifier(**settings).fit(
        np.repeat([[0], [1]], 40, axis=0), [0, 0, 0, 1] * 10 + [1] * 40
    )
    assert torn.n_units_ <= 1
    np.testing.assert_allclose(torn.predict_proba([[0], [1]])[:, 1], [0.25, 1], atol=0.08)


def test_reaching_max_units_gives_the_best_so_far():
    sizes = [0, 1, 3]
    models = [CascadeRegressor(max_units=each, random_state=0).fit(*FRIEDMAN) for each in sizes]
    assert [each.n_units_ for each in models] == sizes
    assert sorted(models, key=lambda each: each.score(*NEW_FRIEDMAN)) == models


@pytest.mark.parametrize("how", ["partial_fit", "warm_start", "saved"])
def test_incremental_fits_keep_the_frozen_units(how, tmp_path):
    x, y = puzzles.two_spirals()
    inner = np.hypot(*x.T) < 3
    model = CascadeClassifier(early_stopping=False, warm_start=True, random_state=0)
    first = network_of(model.partial_fit(x[inner], y[inner], classes=[0, 1]))
    assert model.score(x, y) < 0.9
    if how == "saved":
        model.save(tmp_path / "a.model")
        model = load(tmp_path / "a.model")
    second = network_of(model.partial_fit(x, y) if how == "partial_fit" else model.fit(x, y))
    assert model.score(x, y) == 1
    assert len(second.topology.layers) > len(first.topology.layers) > 1
    for layer in first.topology.layers[:-1]:
        assert (second.parameters[layer.weights] == first.parameters[layer.weights]).all()
    assert model.history_["epochs"] == sorted(model.history_["epochs"])


def test_an_incremental_fit_of_one_row_or_a_bad_one_loses_nothing(digits):
    x, y = digits
    model = CascadeClassifier(max_units=3, random_state=0).fit(x, y)
    assert model.partial_fit(x[:1], y[:1]).score(x, y) > 0.97
    before = model.predict_proba(x)
    with pytest.raises(BrisknetError, match="infinite"):
        model.partial_fit(np.full((1, 64), np.inf), y[:1])
    assert (model.predict_proba(x) == before).all()


def test_ctrl_c_keeps_the_units_so_far(monkeypatch):
    train, calls = CandidatePool.train, iter(range(3, -1, -1))

    def impatient(pool, random):
        if not next(calls):
            raise KeyboardInterrupt
        return train(pool, random)

    monkeypatch.setattr(CandidatePool, "train", impatient)
    with pytest.warns(UserWarning, match="interrupted"):
        model = CascadeRegressor(random_state=0).fit(*FRIEDMAN)
    assert model.n_units_ == 3
    assert model.score(*NEW_FRIEDMAN) > 0.8


def test_a_seed_repeats_on_two_threads(digits):
    models = [CascadeClassifier(max_units=2, alpha=0, n_jobs=2, random_state=5) for _ in range(2)]
    first, second = (each.fit(digits[0], digits[1] % 2).predict_proba(digits[0]) for each in models)
    assert (first == second).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "cascade"}, "'cascade2' or 'cascor'"),
        ({"activation": ["tanh", "sigmoid"]}, "'logistic'"),
        ({"activation": []}, "from one to pool_size"),
        ({"max_units": 10**6}, "up to 5,000"),
        ({"pool_size": 10**9}, "4,096 at most"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(BrisknetError, match=message):
        CascadeRegressor(**settings).fit(*FRIEDMAN)


@parametrize_with_checks(
    [each(max_units=2, max_iter=20) for each in (CascadeClassifier, CascadeRegressor)]
)
@pytest.mark.filterwarnings("ignore")
def test_estimator_checks(estimator, check):
    check(estimator)


def test_the_command_line(cli):
    x, y = puzzles.two_spirals()
    pd.DataFrame({"x": x[:, 0], "$y$": x[:, 1], "arm": y}).to_csv("spirals.csv", index=False)
    train = "train spirals.csv --target arm --model cascade --seed 0 --json"
    result = json.loads(cli(f"{train} --validation 0 --activation tanh,gaussian --pool-size 8").out)
    assert (result["training"]["accuracy"], result["ending"]) == (1, "fitted every row")
    described = json.loads(cli("inspect spirals.model --plot a.svg --data spirals.csv --json").out)
    assert described["units"] == result["units"] == load("spirals.model").n_units_
    for title in ("Learning curve", "tenure", "Cascade", "Decision regions", "$y$"):
        assert title in Path("a.svg").read_text()
    assert "--hidden is for --model tabular or mlp" in cli(f"{train} --hidden 5", status=2).err
    assert (
        "is for --model cascade" in cli("train spirals.csv --model mlp --max-units 5", status=2).err
    )


@pytest.mark.parametrize(
    "options", ["--model cascade", "--model cascade --max-units 0", "--solver lbfgs"]
)
def test_plots_of_a_regression(cli, options):
    x, y = FRIEDMAN
    pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y}).to_csv("plane.csv", index=False)
    cli(f"train plane.csv --target y --seed 0 {options}")
    cli("inspect plane.model --plot a.svg")
    assert "Prediction" in Path("a.svg").read_text()
