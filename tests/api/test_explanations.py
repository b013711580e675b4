"""Contributions, importance, effects, leaks and the curves of a model's errors."""

import json
import math
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.pipeline import make_pipeline

import brisknet
from brisknet import BrisknetError, TabularClassifier, TabularRegressor
from brisknet.experiments.curves import ranking_curves

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "id": np.arange(3000),
        "wave": RANDOM.uniform(-3, 3, 3000),
        "town": RANDOM.choice([f"town {each}" for each in range(12)], 3000),
        "size": np.where(RANDOM.random(3000) < 0.1, np.nan, RANDOM.lognormal(size=3000)),
        "noise": RANDOM.normal(size=3000),
        "owner": RANDOM.choice(["yes", "no"], 3000, p=[0.2, 0.8]),
    }
)
PARTS = pd.DataFrame(
    {
        "id": 0.0,
        "wave": 30 * np.sin(2 * TABLE["wave"]),
        "town": 4.0 * TABLE["town"].str[5:].astype(int),
        "size": (10 * np.log(TABLE["size"])).fillna(25),
        "noise": 0.0,
        "owner": 20.0 * (TABLE["owner"] == "yes"),
    }
)
PRICE = (500 + PARTS.sum(axis=1) + RANDOM.normal(size=3000)).rename("price")


@pytest.fixture(scope="module")
def model():
    return TabularRegressor(random_state=0).fit(TABLE, PRICE)


def test_the_parts_of_an_additive_target_are_found(model):
    explanation, truth = model.explain(TABLE[:300]), (PARTS - PARTS.mean())[:300]
    assert explanation.columns == list(TABLE)
    assert np.sqrt(np.square(np.asarray(explanation) - truth).mean()).max() < 1.5
    added = explanation.base + explanation.contributions.sum(axis=1)
    np.testing.assert_allclose(added, model.predict(TABLE[:300]), rtol=1e-6)
    np.testing.assert_allclose(model.explain(TABLE[7:8]), explanation.contributions[7:8], atol=1e-3)
    sizes = truth.abs().mean()
    np.testing.assert_allclose(model.feature_importances_, sizes / sizes.sum(), atol=0.03)


def test_an_interaction_is_shared_as_shapley_would():
    X = RANDOM.uniform(-1, 1, (2000, 3))
    model = TabularRegressor(n_members=2, random_state=0).fit(X, (X[:, 0] + 1) * X[:, 1] + X[:, 2])

    def worth(row, known):
        return model.predict(np.where(np.isin(range(3), known), row, X[:500])).mean()

    for row, found in zip(X[:5], np.asarray(model.explain(X[:5]))):
        exact = [
            sum(
                (worth(row, [*others, column]) - worth(row, others)) / 3 / math.comb(2, size)
                for size in range(3)
                for others in combinations({0, 1, 2} - {column}, size)
            )
            for column in range(3)
        ]
        np.testing.assert_allclose(found, exact, atol=0.12)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifiers_contributions_add_up_to_its_probabilities(classes, tmp_path):
    y = pd.qcut(PRICE, classes, labels=False)
    TabularClassifier(n_members=2, max_iter=3, random_state=0).fit(TABLE, y).save(tmp_path / "it")
    explanation = (model := brisknet.load(tmp_path / "it")).explain(TABLE[:20])
    expected = model.predict_proba(TABLE[:20])[:, 1 if classes == 2 else slice(None)]
    np.testing.assert_allclose(explanation.base + np.sum(explanation, axis=1), expected, atol=1e-5)
    assert TABLE.columns[model.feature_importances_.argmax()] == "wave"


def test_the_typical_rows_are_none_of_the_real_ones():
    X = RANDOM.normal(size=(100, 8))
    own = TabularRegressor(n_members=2, max_iter=1).fit(X, X[:, 0])._fitted.model
    real = own.encoding.encode(brisknet.estimators.inputs.table(X, "X"))
    assert (own.typical[:, None] == real).sum(axis=2).max() <= 3


def test_transform_gives_features_from_which_the_target_follows(model):
    features = np.c_[model.transform(TABLE), np.ones(len(TABLE))]
    fitted = features @ np.linalg.lstsq(features[:2000], PRICE[:2000])[0]
    assert metrics.r2_score(PRICE[2000:], fitted[2000:]) > 0.9


def test_a_pipeline_may_ask_for_data_frames():
    steps = (TabularRegressor(n_members=2, max_iter=1, hidden_layer_sizes=8) for _ in range(2))
    pipeline = make_pipeline(*steps).set_output(transform="pandas").fit(TABLE[:200], PRICE[:200])
    assert list(pipeline[-1].feature_names_in_) == [f"tabularregressor{it}" for it in range(8)]


def test_the_command_prints_and_plots_effects_in_the_columns_own_units(model, cli):
    model.save("prices.model")
    TABLE.assign(price=PRICE).to_csv("prices.csv", index=False, sep=";", decimal=",")
    said = cli("explain prices.model prices.csv --rows 400")
    assert said.out.splitlines()[1].split()[0] == "wave" and "leak" not in said.out + said.err
    assert Path("prices-explained.png").read_bytes().startswith(b"\x89PNG")
    report = brisknet.explain(model, "prices.csv", rows=400)
    effects = {each["name"]: pd.DataFrame(each["effect"]) for each in report["columns"]}
    sizes, truth = effects["size"].set_index("value")["effect"], PARTS["size"].mean()
    assert sizes.pop("(missing)") == pytest.approx(25 - truth, abs=2)
    np.testing.assert_allclose(sizes, 10 * np.log(sizes.index.astype(float)) - truth, atol=2.5)
    assert list(effects["town"]["value"][:2]) == ["town 11", "town 10"]
    assert all(each["rows"].sum() == 400 for each in effects.values())
    assert max(each["rmse"] for each in report["by_prediction"]) < 4
    assert "residuals" not in brisknet.explain(model, TABLE[:50])


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize(
    "y, leak",
    [
        (PRICE, np.exp(PRICE / 50).round(1)),
        (PRICE > 580, np.where(PRICE > 580, RANDOM.random(3000), np.nan)),
        (pd.qcut(PRICE, 3, labels=list("abc")), pd.qcut(PRICE, 3, labels=list("zxy"))),
    ],
    ids=["a function", "a gap", "a category"],
)
def test_a_leak_is_pointed_out_in_any_model_of_a_table(y, leak, cli):
    table = TABLE.assign(later=leak, y=y).sort_values("y")
    table.assign(same=1).to_csv("table.csv", index=False)
    cli("train table.csv --target y --model mlp --epochs 2 --hold-out 0")
    said = cli("explain table.model table.csv --json --rows 50 --plot it.svg")
    report = json.loads(said.out)
    assert [each["name"] for each in report["columns"] if each["may_leak"]] == ["later"]
    assert "'later' alone predicts the target" in said.err


def test_the_curves_are_scikit_learns():
    shares = RANDOM.beta(1, 9, 5000).round(3)
    are_true = RANDOM.random(5000) < shares
    curves = ranking_curves(shares, are_true)
    area = np.trapezoid(curves["roc"]["recall"], curves["roc"]["false_positive_rate"])
    assert area == pytest.approx(metrics.roc_auc_score(are_true, shares), abs=1e-3)
    for threshold, recall, precision in list(zip(*curves["precision_recall"].values()))[::20]:
        assert recall == metrics.recall_score(are_true, shares >= threshold)
        assert precision == metrics.precision_score(are_true, shares >= threshold)
    groups = pd.DataFrame(curves["calibration"])
    assert groups["rows"].sum() == 5000 and groups["predicted"].is_monotonic_increasing
    assert groups["rows"] @ groups["observed"] == pytest.approx(are_true.sum())


def test_what_cannot_be_explained_says_why():
    stored = Path(__file__).parents[1] / "stored/1"
    old, rows = (
        brisknet.load(stored / "models/tabular-regressor.model"),
        stored / "data/quantities.csv",
    )
    with pytest.raises(BrisknetError, match="no typical rows"):
        old.explain(pd.read_csv(rows))
    assert brisknet.explain(old, pd.read_csv(rows).drop(columns="answer"))["columns"]
    with pytest.raises(BrisknetError, match="does not take a table's rows"):
        brisknet.explain(stored / "models/convnet.model", stored / "data/images.npz")
