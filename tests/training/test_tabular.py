"""How tabular models are trained. What they make of raw columns is tested with the tables."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_digits, make_friedman1
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

import brisknet
from brisknet import BrisknetError, TabularClassifier, TabularRegressor
from brisknet.data.dataset import Dataset
from brisknet.training.tabular import portfolio
from brisknet.training.tabular.members import sharpness
from brisknet.training.tabular.recipe import MemberRecipe
from brisknet.training.tabular.runs import MemberRuns

pytestmark = pytest.mark.sampled(every=3)

SMALL = {"hidden_layer_sizes": 32, "random_state": 0}
BRIEF = {"n_members": 2, "hidden_layer_sizes": 32, "max_iter": 8, "learning_rate_init": 0.03}


def noisy_labels(rows, seed):
    """And the true probabilities."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, 4))
    truth = 1 / (1 + np.exp(-4 * x[:, 0] - 3 * np.sin(2 * x[:, 1])))
    return x, (random.random(rows) < truth).astype(int), truth


def epochs_by_run(model):
    return np.bincount(model.history_["member"]).tolist()


@parametrize_with_checks([TabularClassifier(**BRIEF), TabularRegressor(**BRIEF)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_defaults_learn_digits():
    x, y = load_digits(return_X_y=True)
    model = TabularClassifier(random_state=0).fit(x[::2], y[::2])
    assert len(epochs_by_run(model)) == 6
    assert model.score(x[1::2], y[1::2]) > 0.965


@pytest.mark.slow
def test_best_has_more_members_and_learns_an_interaction():
    x, y = make_friedman1(1500, random_state=0)
    model = TabularRegressor(preset="best", random_state=0).fit(x[:500], y[:500])
    assert len(epochs_by_run(model)) == 20
    assert LinearRegression().fit(x[:500], y[:500]).score(x[500:], y[500:]) < 0.8
    assert model.score(x[500:], y[500:]) > 0.99


def test_a_narrow_band_of_one_column_is_found():
    x = np.random.default_rng(0).lognormal(size=(6000, 3))
    y = (x[:, 0] > 1) & (x[:, 0] < 1.15)
    model = TabularClassifier(n_members=2, random_state=0).fit(x[:4000], y[:4000])
    assert model.predict(x[4000:])[y[4000:]].mean() > 0.9
    assert model.score(x[4000:], y[4000:]) > 0.99


@pytest.mark.parametrize("scale, shift", [(1e6, 0), (1, 1e9), (1e-9, 0)])
def test_a_line_is_fitted_in_any_units(scale, shift):
    x = np.arange(200.0)[:, None]
    y = 2 * x[:, 0] * scale + shift
    assert TabularRegressor(n_members=2, random_state=0).fit(x, y).score(x, y) > 0.999


def test_probabilities_are_near_the_true_ones():
    model = TabularClassifier(random_state=0).fit(*noisy_labels(5000, 0)[:2])
    x, y, truth = noisy_labels(20_000, 1)
    given = model.predict_proba(x)[:, 1]
    assert log_loss(y, given) < 1.07 * log_loss(y, truth)
    assert given[truth > 0.999].mean() > 0.993  # smoothing alone would leave 0.98


@pytest.mark.parametrize("exclusive", [True, False])
@pytest.mark.parametrize("factor", [0.5, 2])
def test_calibration_finds_by_how_much_the_sums_are_off(exclusive, factor):
    x, y, truth = noisy_labels(50_000, 0)
    given = 1 / (1 + (1 / truth - 1) ** (1 / factor))
    outputs = np.column_stack([1 - given, given] if exclusive else [given]).astype(np.float32)
    data = Dataset.whole(x, y.astype(np.int32) if exclusive else y[:, None].astype(np.float32))
    assert sharpness(outputs, data, exclusive) == pytest.approx(factor, rel=0.04)


def test_a_style_that_fails_is_replaced(monkeypatch):
    styles = [MemberRecipe((32,), rate=1e-9), MemberRecipe((16,))]
    monkeypatch.setattr(portfolio, "styles_for", lambda job: styles)
    model = TabularClassifier(n_members=3, random_state=0).fit(*noisy_labels(1000, 0)[:2])
    assert [each.topology.hidden_units() for each in model._fitted.model.members] == [16] * 3
    assert len(epochs_by_run(model)) == 4


def test_settings_overrule_the_recipe():
    x, y, _ = noisy_labels(300, 0)
    settings = {"hidden_layer_sizes": (7, 5), "max_iter": 3, "n_members": 4, "random_state": 0}
    model = TabularClassifier(early_stopping=False, **settings).fit(x, y)
    assert {each.topology.hidden_units() for each in model._fitted.model.members} == {12}
    assert (epochs_by_run(model), model.n_iter_, model.history_["validation_loss"]) == (
        [3] * 4,
        12,
        [],
    )
    changes = {"batch_size": 300, "learning_rate_init": 0.1, "dropout": 0.5, "weight_decay": 9}
    for name, value in changes.items():
        other = TabularClassifier(early_stopping=False, **settings, **{name: value}).fit(x, y)
        assert other.history_["loss"] != model.history_["loss"]


@pytest.mark.parametrize(
    "settings, reason",
    [
        ({"n_members": 1001}, "from 1 to 1000"),
        ({"n_members": 500, "hidden_layer_sizes": (2000, 2000)}, "500 members.*the limit is"),
    ],
)
def test_too_large_a_model_is_refused(settings, reason):
    with pytest.raises(BrisknetError, match=reason):
        TabularClassifier(**settings).fit(*noisy_labels(50, 0)[:2])


def test_one_seed_gives_one_model():
    x, y, _ = noisy_labels(300, 0)
    first, again, other = (
        TabularClassifier(max_iter=2, random_state=seed).fit(x, y).predict_proba(x)
        for seed in (1, 1, 2)
    )
    assert (first == again).all() and (first != other).any()


def test_few_rows_are_all_trained_on_and_lone_classes_survive():
    x = np.random.default_rng(0).standard_normal((400, 3))
    y = np.where(x[:, 0] > 0, "a", "b")
    x[:2], y[:2] = [[9, 9, 9], [-9, 9, -9]], ["lone", "only"]
    few = TabularClassifier(n_members=2, **SMALL).fit(x[:22], y[:22])
    assert few.history_["validation_loss"] == [] and few.score(x[:22], y[:22]) == 1
    many = TabularClassifier(n_members=2, **SMALL).fit(x, y)
    assert many.history_["validation_loss"] and len(many.classes_) == 4


@pytest.mark.parametrize("rows", [30, 140, 160])
def test_a_small_table_of_noise_gives_no_false_certainty(rows):
    x, y = np.random.default_rng(0).standard_normal((2000, 5)), np.arange(2000) % 2
    models = (TabularClassifier(random_state=seed).fit(x[:rows], y[:rows]) for seed in range(5))
    assert np.median([log_loss(y[1000:], each.predict_proba(x[1000:])) for each in models]) < 0.76


def test_a_handful_of_heavy_rows_is_not_held_out():
    x = np.random.default_rng(0).standard_normal((2000, 3))
    y = x[:, 0] >= np.sort(x[:, 0])[-5]
    model = TabularClassifier(class_weight="balanced", n_members=2, **SMALL).fit(x, y)
    assert model.history_["validation_loss"] == [] and model.predict(x)[y].all()


@pytest.mark.parametrize("seed", range(4))
def test_the_only_group_of_a_class_stays_in_training(seed):
    groups = np.repeat(range(3), 100)
    x, y = np.random.default_rng(0).standard_normal((300, 2)), groups == 0
    x[:, 0] += 8 * y
    model = TabularClassifier(n_members=1, random_state=seed)
    assert model.fit(x, y, groups=groups).score(x, y) > 0.99
    with pytest.raises(BrisknetError, match="only one with some class"):
        model.fit(x, y, groups=y)


def test_a_constant_target_is_predicted_exactly():
    x, y = make_friedman1(200, random_state=0)
    model = TabularRegressor(max_iter=3, **SMALL).fit(x, np.c_[y, np.full(200, 1e-6)])
    assert model.predict(x)[:, 1] == pytest.approx(1e-6, rel=1e-12, abs=0)


def test_dates_are_not_taken_for_quantities():
    with pytest.raises(BrisknetError, match="dates or durations"):
        TabularRegressor().fit(np.eye(3), pd.Series(pd.date_range("2024-01-01", periods=3)))


def test_a_stream_outgrows_the_scale_of_its_first_targets():
    x, y = make_friedman1(4000, random_state=0)
    model = TabularRegressor(n_members=2, **SMALL).partial_fit(x[:32], np.zeros(32))
    for rows in np.split(np.arange(4000), 20):
        model.partial_fit(x[rows], 1e5 * y[rows])
    assert model.score(x, 1e5 * y) > 0.8


def test_labels_in_another_spelling_are_pointed_out_and_scored():
    x, y, _ = noisy_labels(300, 0)
    clean, other = np.array(["no", "yes"])[y], np.array([" No.", "yes "])[y]
    model = TabularClassifier(n_members=1, **SMALL).fit(x, clean)
    with pytest.warns(UserWarning, match="' No.' as 'no'"):
        assert model.score(x, other) == model.score(x, clean) > 0.8


def test_a_warm_start_validates_on_rows_that_its_member_has_not_learnt(monkeypatch):
    held_out, run = {}, MemberRuns.run

    def watched(runs, place, task, around):
        snapshot, stop_reason = run(runs, place, task, around)
        rows = runs.rows_of(task).validation.samples.tolist()
        held_out[snapshot.arrays["network/output.weights"].tobytes()] = rows
        assert not task.start or held_out[task.start.parameters["output.weights"].tobytes()] == rows
        return snapshot, stop_reason

    monkeypatch.setattr(MemberRuns, "run", watched)
    x, y, _ = noisy_labels(300, 0)
    TabularClassifier(warm_start=True, max_iter=2, **SMALL).fit(x, y).fit(x, y)
    assert len(set(map(tuple, held_out.values()))) == 2


def test_sparse_rows_with_many_columns_are_learnt():
    random = np.random.default_rng(0)
    y = random.integers(3, size=1500)
    words = np.c_[random.integers(30_000, size=(1500, 8)), 10 * y + random.integers(10, size=1500)]
    x = sparse.csr_array((np.ones(words.size), words.ravel(), range(0, words.size + 1, 9)))
    model = TabularClassifier(n_members=2, random_state=0).fit(x[:1000], y[:1000])
    assert model.score(x[1000:], y[1000:]) > 0.9


@pytest.mark.parametrize("last_epoch, members", [(2, 1), (6, 1), (10, 2)])
@pytest.mark.parametrize("interrupts", [False, True])
@pytest.mark.filterwarnings("ignore:Training interrupted")
def test_stopping_keeps_the_finished_networks(last_epoch, members, interrupts):
    def stop(report):
        if report["epoch"] == last_epoch and interrupts:
            raise KeyboardInterrupt
        return report["epoch"] == last_epoch

    x, y, _ = noisy_labels(300, 0)
    threads = 1 if interrupts else None  # Ctrl-C would also keep what other threads had finished
    model = TabularClassifier(max_iter=4, early_stopping=False, n_jobs=threads, **SMALL)
    model.fit(x, y, callbacks=stop)
    assert (model.n_iter_, model.n_members_) == (last_epoch, members)
    assert model.score(x, y) > 0.7


def test_a_warm_start_goes_on_from_the_members():
    x, y = make_friedman1(600, random_state=0)
    settings = {"max_iter": 3, "n_members": 2, "early_stopping": False, **SMALL}
    model = TabularRegressor(warm_start=True, **settings).fit(x, y)
    before = model.score(x, y)
    assert model.fit(x, y).score(x, y) > before
    losses = model.history_["loss"]
    assert (len(losses), model.n_iter_, model.n_members_) == (12, 6, 2)
    assert losses[6] < losses[0] / 2
    for change in ({"n_members": 3}, {"n_members": 2, "hidden_layer_sizes": 8}):
        with pytest.raises(BrisknetError, match="cannot continue"):
            model.set_params(**change).fit(x, y)


def test_partial_fit_learns_a_stream_and_survives_saving(tmp_path):
    x, y, _ = noisy_labels(4000, 0)
    model = TabularClassifier(n_members=2, **SMALL)
    for rows in np.split(np.arange(3000), 10):
        model.partial_fit(x[rows], y[rows], classes=[0, 1])
    assert model.score(x[3000:], y[3000:]) > 0.86
    model.save(tmp_path / "model")
    copies = [model, brisknet.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))]
    before = model.predict_proba(x)
    results = [each.partial_fit(x[:1], y[:1]).predict_proba(x) for each in copies]
    assert (results[0] != before).any()
    assert all((each == results[0]).all() for each in results)


def test_a_failed_call_leaves_the_model_as_it_was():
    x, y = make_friedman1(300, random_state=0)
    model = TabularRegressor(n_members=2, max_iter=2, **SMALL).fit(x, y)
    before, history = model.predict(x), model.history_
    with pytest.raises(BrisknetError, match="diverged"):
        model.set_params(learning_rate_init=1e30).partial_fit(x, y)
    assert (model.predict(x) == before).all() and model.history_ == history
