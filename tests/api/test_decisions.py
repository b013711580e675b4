"""Thresholds, cross-validation, and the columns that predict adds."""

import io
import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import brisknet
from brisknet import BrisknetError, TabularClassifier
from brisknet.api import cross_validation

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(24_000, 2)), columns=["a", "b"])
TRUTH = 1 / (1 + np.exp(3.5 - 2 * X["a"].to_numpy()))
Y = np.where(RANDOM.random(len(X)) < TRUTH, "fraud", "sound")
IS_FRAUD, BRIEF = Y[4000:] == "fraud", "--members 2 --hidden 8 --epochs 3 --seed 0"


def fitted(**settings):
    model = TabularClassifier(n_members=2, hidden_layer_sizes=16, max_iter=6, random_state=0)
    return model.set_params(**settings).fit(X[:4000], Y[:4000])


def cost(actual, predicted):
    return -np.mean(10 * (actual & ~predicted) + 0.5 * (~actual & predicted))


@pytest.mark.parametrize(
    "settings, score",
    [
        ({"threshold": "F1"}, metrics.f1_score),
        ({"threshold": "f1", "class_weight": "balanced"}, metrics.f1_score),
        ({"threshold": "balanced-accuracy"}, metrics.balanced_accuracy_score),
        ({"threshold": "mcc", "early_stopping": False}, metrics.matthews_corrcoef),
        ({"costs": {"fraud": 10, "sound": 0.5}}, cost),
    ],
)
def test_a_threshold_comes_near_the_best_that_the_true_probabilities_allow(settings, score):
    model = fitted(**settings)
    best = max(score(IS_FRAUD, TRUTH[4000:] > each) for each in (0.05, 0.09, 0.2, 0.27))
    found = score(IS_FRAUD, model.predict(X[4000:]) == "fraud")
    assert model.positive_class_ == "fraud"
    assert found > best - 0.04 * abs(best) > score(IS_FRAUD, TRUTH[4000:] > 0.5)


def test_a_least_recall_or_precision_is_met():
    for name, score in ("recall", metrics.recall_score), ("precision", metrics.precision_score):
        predicted = fitted(threshold=f"{name}=0.6").predict(X[4000:]) == "fraud"
        assert 0.56 < score(IS_FRAUD, predicted) < 0.68


def test_a_threshold_is_stored_scored_and_can_be_assigned(tmp_path):
    fitted(costs="fraud=10,sound=0.5").save(tmp_path / "model")
    model, later = brisknet.load(tmp_path / "model"), X.assign(y=Y)[4000:]
    scores, predicted = brisknet.evaluate(model, later, target="y"), model.predict(X[4000:])
    assert scores["threshold"] == model.threshold_ < 0.1
    assert scores["cost"] == pytest.approx(-cost(IS_FRAUD, predicted == "fraud"))
    assert scores["f1"] == pytest.approx(metrics.f1_score(IS_FRAUD, predicted == "fraud"))
    model.threshold_ = 0.7
    assert ((model.predict(X) == "fraud") == (model.predict_proba(X)[:, 0] > 0.7)).all()


def test_a_threshold_that_is_assigned_later_is_for_the_same_positive_class():
    model = fitted()
    assert (model.positive_class_, model.threshold_) == ("fraud", 0.5)
    assert "threshold" not in brisknet.evaluate(model, X.assign(y=Y)[:500], target="y")
    assert brisknet.explain(model, X[:50])["explains"] == "the probability of fraud"
    model.threshold_ = 0.1
    assert (model.predict(X) == fitted(threshold=0.1).predict(X)).all()


def test_pruning_goes_by_the_costs():
    model = fitted(costs={"fraud": 10, "sound": 0.5})
    given = {"densities": 0.5, "max_iter": 2, "X_val": X[4000:], "y_val": Y[4000:], "tolerance": 1}
    saved = brisknet.prune(model, X[:4000], Y[:4000], **given).table[0]["cost_saved"]
    found, never = (
        cost(IS_FRAUD, each) for each in (model.predict(X[4000:]) == "fraud", IS_FRAUD | True)
    )
    assert saved == pytest.approx(1 - found / never)


@pytest.mark.parametrize(
    "settings, reason",
    [
        ({"threshold": 30}, "threshold must be a probability"),
        ({"threshold": "recall"}, "recall=SHARE"),
        ({"costs": {"frod": 3}}, "names 'frod'"),
        ({"costs": {"fraud": 0}}, "above 0"),
        ({"costs": {"fraud": 3}, "threshold": 0.2}, "only one"),
    ],
)
def test_mistaken_thresholds(settings, reason):
    with pytest.raises(BrisknetError, match=reason):
        fitted(**settings)


def test_a_threshold_needs_two_classes():
    with pytest.raises(BrisknetError, match="two classes"):
        TabularClassifier(threshold=0.3).fit(X[:90], np.arange(90) % 3)


@pytest.fixture
def visits(cli):
    """Each patient has a value that only their own rows give away. The file is in no order."""
    random = np.random.default_rng(0)
    patients, days = random.permutation(400) % 40, random.integers(200, size=400)
    table = X[:400].assign(patient=[f"p{each}" for each in patients], row=np.arange(400))
    table["day"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).strftime("%d.%m.%Y")
    table["y"] = table["a"] + random.normal(0, 0.3, 400)
    table.to_csv("visits.csv", index=False)
    return table.assign(days=days)


@pytest.mark.parametrize("option", ["", "--group patient", "--time day"])
def test_each_fold_is_a_run_of_its_own(cli, visits, option, monkeypatch):
    planned, of = [], cross_validation.CrossValidation.of
    monkeypatch.setattr(
        cross_validation.CrossValidation, "of", lambda *it: planned.append(of(*it)) or planned[0]
    )
    command = f"--target y --drop row {BRIEF} --json"
    report = json.loads(cli(f"train visits.csv --cv 3 {option} {command}").out)["cv"]
    folds = [[visits.iloc[rows] for rows in fold] for fold in planned[0].folds]
    for training, held in folds:
        assert not set(training["row"]) & set(held["row"])
        assert bool(set(training["patient"]) & set(held["patient"])) == ("group" not in option)
        assert (training["days"].max() < held["days"].min()) == ("time" in option)
    assert report["rows"] == len({*pd.concat([each for _, each in folds])["row"]})
    assert report["rows"] == pytest.approx(300 if "time" in option else 400, abs=5)
    for name, part in zip(("training", "held"), folds[1]):
        part.drop(columns="days").to_csv(f"{name}.csv", index=False)
    group = option if "group" in option else ""
    alone = json.loads(cli(f"train training.csv --test held.csv {group} {command}").out)
    rmse = report["scores"]["rmse"]
    assert rmse["by_fold"][1] == pytest.approx(alone["test"]["rmse"], rel=1e-6)
    assert [rmse["mean"], rmse["std"]] == pytest.approx(
        pd.Series(rmse["by_fold"]).agg(["mean", "std"])
    )


def test_folds_keep_a_rare_class_in_proportion_and_are_printed(cli):
    X[:200].assign(y=np.where(np.arange(200) < 8, "yes", "no")).to_csv("rare.csv", index=False)
    command = "train rare.csv --target y --cv 4 --model mlp --epochs 2"
    assert "Cross-validation on 200 rows, in 4 folds at random" in cli(command).out
    scores = json.loads(cli(f"{command} --json").out)["cv"]["scores"]
    assert (
        scores["accuracy"]["baseline"] == pytest.approx(0.96)
        and None not in scores["auc"]["by_fold"]
    )


@pytest.mark.parametrize(
    "options, reason",
    [
        ("--cv 50 --group patient", "too few groups for 50 folds"),
        ("--quantile 0.9", "is for --loss quantile"),
        ("--cv 3 --hold-out 0.2", "leave out --hold-out"),
        ("--cv 3 --window 2 --drop day,patient", "--cv is for a table's rows"),
    ],
)
def test_mistaken_options(cli, visits, options, reason):
    assert reason in cli(f"train visits.csv --target y {options}", status=2).err
    assert not list(Path().glob("*.model*"))


@pytest.mark.parametrize("megabytes", ["100", "0.01"])
def test_predict_keeps_columns_as_they_are_written(cli, visits, megabytes, monkeypatch):
    cli(f"train visits.csv --target y --drop row --hold-out 0 {BRIEF}")
    kept = visits.drop(columns="days").assign(
        code=[f"{each:04}" for each in range(400)], note="=1+1"
    )
    kept.loc[3, "note"], kept.loc[4, "note"] = None, 'a,"b"\nc'
    kept.to_csv("later.csv", index=False)
    monkeypatch.setenv("BRISKNET_HOLD_MB", megabytes)
    command = "predict visits.model later.csv --keep code,row --keep Note --keep y --interval 80"
    text = pd.read_csv(io.StringIO(cli(f"{command} --contributions").out), dtype={"code": str})
    cli(f"{command} --contributions -o it.parquet")
    typed = duckdb.read_parquet("it.parquet").df()
    assert list(typed)[:8] == ["code", "row", "note", "y", "predicted_y", "lo_80", "hi_80", "base"]
    pd.testing.assert_frame_equal(typed[list(typed)[:4]], kept[list(typed)[:4]], check_dtype=False)
    assert typed["row"].dtype == np.int64 and text["note"][0] == "'=1+1"
    pd.testing.assert_frame_equal(
        text.drop(columns="note"), typed.drop(columns="note"), check_dtype=False
    )
    model = brisknet.load("visits.model")
    np.testing.assert_allclose(typed[["lo_80", "hi_80"]], model.predict_quantiles(kept, [0.1, 0.9]))
    np.testing.assert_allclose(typed.loc[:, "base":].sum(axis=1), typed["predicted_y"], atol=1e-5)


@pytest.mark.parametrize("megabytes", ["100", "0.01"])
def test_the_columns_of_a_parquet_file_keep_their_types(cli, visits, megabytes, monkeypatch):
    cli(f"train visits.csv --target y --drop row,day,patient --hold-out 0 {BRIEF}")
    kept = {
        "id": "(123456789012345678901 + row)::DECIMAL(38, 0)",
        "code": "CASE WHEN row = 1 THEN '' WHEN row > 2 THEN row::VARCHAR END",
        "born": "DATE '2020-01-01' + row::INTEGER",
        "seen": "TIMESTAMPTZ '2020-01-01 10:00:00+02'",
        "tags": "['a,b', row::VARCHAR]",
    }
    made = ", ".join(f"{value} AS {name}" for name, value in kept.items())
    duckdb.sql(f"COPY (SELECT a, b, {made} FROM 'visits.csv') TO 'later.parquet'")
    monkeypatch.setenv("BRISKNET_HOLD_MB", megabytes)
    command = f"predict visits.model later.parquet --keep {','.join(kept)}"
    assert cli(command).out.splitlines()[4].startswith("123456789012345678904,3,2020-01-04,")
    cli(f"{command} -o it.parquet")
    given, written = (duckdb.read_parquet(f"{it}.parquet").select(*kept) for it in ("later", "it"))
    assert given.types == written.types
    assert (
        given.select("COLUMNS(*)::VARCHAR").fetchall()
        == written.select("COLUMNS(*)::VARCHAR").fetchall()
    )


def test_mistaken_predictions(cli, flowers):
    cli(f"train {flowers} --target kind --hold-out 0 {BRIEF} -o it.model")
    for options, reason in {
        "--keep ident": "has no column 'ident'",
        "--interval 90": "predicts classes",
        "--interval 0.9": "from 1 to 99.9 percent",
        "--keep size -o it.npy": "needs a CSV or Parquet file",
    }.items():
        assert reason in cli(f"predict it.model {flowers} {options}", status=2).err
    Path("mine.parquet").write_text("mine")
    assert "--force" in cli(f"predict it.model {flowers} -o mine.parquet", status=2).err
    assert Path("mine.parquet").read_text() == "mine"
