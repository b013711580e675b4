"""How a tabular model's members are chosen: the pool, folds, time limits and distilling."""

from itertools import count
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_friedman1

import brisknet
from brisknet import BrisknetError, TabularClassifier, TabularRegressor
from brisknet.data.dataset import Dataset
from brisknet.training import driver
from brisknet.training.holdout import hold_out
from brisknet.training.tabular import bagging, distilling, members, portfolio, racing, runs
from brisknet.training.tabular.objective import Objective
from brisknet.training.tabular.pool import Pool, out_of_fold
from brisknet.training.tabular.recipe import MemberRecipe

X, Y = make_friedman1(1200, noise=0.5, random_state=0)


def test_the_pool_weighs_styles_by_how_far_they_are_behind():
    random = np.random.default_rng(0)
    data = Dataset.whole(np.zeros((4000, 1), "f"), np.zeros((4000, 1), "f"))
    pool = Pool(objective := Objective("squared_error", "identity"), compares=True)
    shared, outputs = random.normal(size=(2000, 1)), {}
    for units, noise, fold in (1, 1.0, 0), (2, 0.2, 0), (3, 0.25, 0), (2, 0.2, 1):
        outputs[units, fold] = own = (shared + random.normal(0, noise, (2000, 1))).astype("f")
        held = data.select(np.arange(2000) + 2000 * fold)
        pool.add(
            [runs.TrainedMember(runs.MemberTask(MemberRecipe((units,)), fold), None, held, own)]
        )
    chosen = pool.chosen(9)
    assert [each.member.task.recipe.hidden for each in chosen] == [(2,), (3,), (2,)]
    first, third, second = (each.share for each in chosen)
    assert first == second > third > 0 and first + second + third == pytest.approx(1)
    held, mean = out_of_fold(chosen, objective)
    expected = (first * outputs[2, 0] + third * outputs[3, 0]) / (first + third)
    np.testing.assert_allclose(mean, np.vstack([expected, outputs[2, 1]]), atol=1e-5)
    assert len(held) == 4000


@pytest.mark.parametrize("groups", [None, np.arange(1000) // 10])
def test_turns_hold_out_other_rows_until_all_have_been(groups):
    y = (np.arange(1000) % 7 == 0).astype(np.int32)
    data = Dataset(np.zeros((1000, 1), "f"), y, None, np.arange(1000), groups)
    held = np.concatenate([hold_out(data, 0.1, 3, True, turn)[1].samples for turn in range(9)])
    assert len(np.unique(held)) == len(held) == 900


def test_logits_are_averaged_by_the_shares():
    model = TabularClassifier(max_iter=4, random_state=0).fit(X, np.digitize(Y, [11, 17]))
    own, logits = model._fitted.model, 0
    whole = model.predict_proba(X)
    for member, share in own.weighted():
        model._take(
            type(model._fitted)(type(own)(own.encoding, (member,), own.decoding), None, None)
        )
        logits = logits + share * np.log(model.predict_proba(X))
    assert len(set(own.shares)) > 1
    np.testing.assert_allclose(whole, np.exp(logits) / np.exp(logits).sum(1)[:, None], atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*a category that the model does not know")
def test_a_column_of_rare_categories_that_say_nothing_does_little_harm():
    towns = np.random.default_rng(0).integers(300, size=len(X))
    table = pd.DataFrame(X).assign(town=[f"town {each}" for each in towns]).rename(columns=str)
    model = TabularRegressor(random_state=0).fit(table[:900], Y[:900])
    assert model.score(table[900:], Y[900:]) > 0.97


def test_a_value_for_each_of_many_categories_is_not_forgotten():
    random = np.random.default_rng(0)
    prices, products = random.normal(size=150), random.integers(150, size=2500)
    table = pd.DataFrame({"product": [f"p{each}" for each in products]})
    model = TabularRegressor(random_state=0).fit(table[:2000], prices[products[:2000]])
    assert model.score(table[2000:], prices[products[2000:]]) > 0.97


@pytest.fixture
def clock(monkeypatch):
    """Each epoch takes a second, and nothing else takes any time."""
    state, record = SimpleNamespace(now=1.0), driver.Driver._record

    def recording(*arguments):
        state.now += 1
        record(*arguments)

    monkeypatch.setattr(driver.Driver, "_record", recording)
    fake = SimpleNamespace(monotonic=lambda: state.now, perf_counter=count().__next__)
    for module in driver, runs, racing, members, bagging:
        monkeypatch.setattr(module, "time", fake)
    for name in "estimators.base", "api.training":
        monkeypatch.setattr(f"brisknet.{name}.time", fake)
    return state


def test_a_time_limit_is_spent_and_more_time_trains_more(clock):
    models = []
    for limit in 3, 100, 400:
        started, model = clock.now, TabularClassifier(time_limit=limit, n_jobs=1, random_state=0)
        models.append(model.fit(X[:400], Y[:400] > 14))
        assert limit <= clock.now - started <= limit + 2
    sizes = [len(set(each.history_["member"])) for each in models]
    assert 1 == sizes[0] < sizes[1] < sizes[2]
    assert 0.6 < models[0].score(X[400:], Y[400:] > 14) < models[2].score(X[400:], Y[400:] > 14)


def test_all_the_fits_of_a_command_share_its_limit(clock):
    table = pd.DataFrame(X[:200]).add_prefix("x").assign(y=Y[:200] > 14)
    model = brisknet.train(table, "y", time_limit=90, cv=2, threads=1)
    assert 90 <= clock.now <= 96 and 28 <= model.n_iter_ <= 33
    assert model.report_["ending"] == "reached the time limit"


def test_a_time_limit_that_is_over_at_once_still_gives_a_model():
    model = TabularRegressor(time_limit=1e-9, n_members=1).fit(X, Y)
    assert np.isfinite(model.predict_quantiles(X)).all()
    with pytest.raises(BrisknetError, match="does not go with a time limit"):
        TabularRegressor(time_limit=1, parallel="ensemble").fit(X, Y)


def test_races_go_on_with_variations_when_the_greatest_has_been_run(monkeypatch):
    small = portfolio.Effort((portfolio.Stage(2, 2), portfolio.Stage(2, 2)))
    monkeypatch.setattr(racing, "LADDER", (small,))
    monkeypatch.setattr(racing, "_MOST_KEPT", 4)
    monkeypatch.setattr(racing, "_MOST_TRAINED", 16)
    tried, run = set(), runs.MemberRuns.run
    monkeypatch.setattr(runs.MemberRuns, "run", lambda *it: tried.add(it[2].recipe) or run(*it))
    model = TabularClassifier(time_limit=1e6, max_iter=2, random_state=0).fit(X, Y > 14)
    assert len(tried) > 2 and model.n_members_ == 4


def test_one_member_is_distilled_and_beats_one_that_was_not(monkeypatch):
    def error():
        model = TabularRegressor(n_members=1, random_state=0).fit(X[:300], Y[:300])
        assert model.n_members_ == 1
        return 1 - model.score(X[300:], Y[300:]), len(set(model.history_["member"]))

    taught, runs_taught = error()
    monkeypatch.setattr(distilling, "can_distil", lambda job: False)
    alone, runs_alone = error()
    assert (runs_taught, runs_alone) == (7, 1) and taught < 0.9 * alone


def test_a_size_budget_keeps_an_ensemble_that_fits_and_refuses_what_none_can():
    settings = {"max_iter": 2, "random_state": 0}
    assert TabularRegressor(max_size=5000, **settings).fit(X, Y).n_members_ > 1
    assert (
        TabularRegressor(max_size=30, **settings).fit(sparse.eye_array(99), Y[:99]).n_members_ == 1
    )
    with pytest.raises(BrisknetError, match=r"max_size must be at least \d kB"):
        TabularRegressor(max_size=1, **settings).fit(X, Y)
