"""The headline comes from held-out rows, and every score stands beside its baseline."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.dummy import DummyClassifier, DummyRegressor

import brisknet
from brisknet.api import assessment
from brisknet.api.problems.hold_out import HoldOut
from brisknet.api.scores import Scores, shortfall
from brisknet.data.dataset import Dataset, Spans
from brisknet.data.decoding import Classes, MultiLabel, Regression
from brisknet.errors import BrisknetWarning
from brisknet.training import checkpoint, driver

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2400, 4))
INPUTS = pd.DataFrame(X, columns=list("abcd"))
RARE = INPUTS.assign(y=np.where(RANDOM.logistic(1.2 * X[:, 0] - 4.2) > 0, "yes", "no"))
CLEAR = INPUTS.assign(y=np.where(X[:, 0] > X[:, 1], "left", "right"))
NOISE = (
    pd.DataFrame(np.random.default_rng(1).normal(size=(400, 30)))
    .add_prefix("x")
    .assign(y=[0, 1] * 200)
)


def scored(decoding, outputs, answers):
    scores = Scores(decoding)
    for part in np.array_split(np.arange(len(answers)), 3):
        scores.add(outputs[part].astype(np.float32), answers[part])
    return scores.figures()


@pytest.mark.parametrize(
    ("labels", "positive"), [(["no", "yes"], "yes"), ([0, 1], 1), (["fraud", "ok"], "fraud")]
)
def test_two_classes_are_scored_as_by_scikit_learn(labels, positive):
    shares = RANDOM.beta(1, 4, 900).round(2).clip(0.01, 0.99)  # with ties
    is_positive, is_second = RANDOM.random(900) < shares, positive == labels[1]
    answers = np.array(labels)[(is_positive == is_second).astype(int)]
    second = shares if is_second else 1 - shares
    found = scored(Classes(np.array(labels), 1), second[:, None], answers)
    predicted = np.array(labels)[(second > 0.5).astype(int)]
    dummy = DummyClassifier().fit(shares, answers)
    assert found.pop("confusion") == {
        "classes": list(map(str, labels)),
        "matrix": metrics.confusion_matrix(answers, predicted).tolist(),
    }
    assert found.pop("baseline") == pytest.approx(
        {
            "name": "majority",
            "accuracy": dummy.score(shares, answers),
            "error": 1 - dummy.score(shares, answers),
            "log_loss": metrics.log_loss(answers, dummy.predict_proba(shares)),
            "auc": 0.5,
            "average_precision": is_positive.mean(),
        }
    )
    assert found == pytest.approx(
        {
            "rows": 900,
            "accuracy": metrics.accuracy_score(answers, predicted),
            "error": metrics.zero_one_loss(answers, predicted),
            "log_loss": metrics.log_loss(answers, second),
            "positive": positive,
            "auc": metrics.roc_auc_score(is_positive, shares),
            "average_precision": metrics.average_precision_score(is_positive, shares),
            "precision": metrics.precision_score(answers, predicted, pos_label=positive),
            "recall": metrics.recall_score(answers, predicted, pos_label=positive),
            "beats_baseline": True,
        }
    )


def test_the_rarest_of_many_classes_share_a_row_of_the_matrix():
    answers = np.append(np.arange(45), np.arange(5, 45))
    found = scored(Classes(np.arange(45), 45), np.eye(45)[answers], answers)["confusion"]
    assert found["classes"] == [*map(str, range(5, 45)), "(others)"]
    assert found["matrix"] == np.diag([2] * 40 + [5]).tolist()


def test_a_regression_stands_beside_the_mean():
    found = scored(Regression(1), X[:, :1] + X[:, 1:2], y := 2 * X[:, 0])
    guesses = DummyRegressor().fit(X, y).predict(X)
    assert found["baseline"]["rmse"] == pytest.approx(metrics.root_mean_squared_error(y, guesses))
    assert found["beats_baseline"]


def test_several_labels_stand_beside_their_commonest_set():
    flags = np.array([[1, 0]] * 5 + [[0, 1]] * 3 + [[1, 1]] * 2)
    baseline = scored(MultiLabel(2), flags, flags)["baseline"]
    losses = [metrics.log_loss(each, np.full(10, each.mean())) for each in flags.T]
    assert (baseline["accuracy"], baseline["log_loss"]) == pytest.approx((0.5, np.mean(losses)))


def test_guesses_seldom_beat_a_baseline():
    random, classes = np.random.default_rng(1), Classes(np.arange(2), 1)
    beaten = [
        scored(decoding, random.normal(0.5, 0.05, (60, 1)), random.integers(0, 2, 60))
        for decoding in (classes, Regression(1)) * 100
    ]
    assert np.mean([each["beats_baseline"] for each in beaten]) < 0.06


@pytest.mark.parametrize(
    ("shares", "said"), [([0, 0, 1], "too few rows to tell"), ([0, 0, 0.4], "does not beat its")]
)
def test_a_clear_lead_on_a_few_rows_is_not_called_a_failure(shares, said):
    figures = scored(Classes(np.arange(2), 1), np.c_[shares], np.array([0, 0, 1]))
    assert not figures["beats_baseline"] and said in shortfall(figures, "3 rows")


def test_a_model_that_finds_no_positive_says_so(cli):
    RARE.to_csv("rare.csv", index=False)
    result = cli("train rare.csv --target y --members 2 --epochs 8 --seed 0")
    assert "no higher than the majority's share, and it finds no 'yes'" in result.err
    rows, accuracy = (line.split() for line in result.out.splitlines()[:2])
    assert rows == ["validation", "rows", "250"]
    assert accuracy[1] == "accuracy" and accuracy[3:] == ["(majority:", f"{accuracy[2]})"]
    assert "actual \\ predicted" in result.out


@pytest.fixture(params=["quick", "long"])
def pace(request, monkeypatch):
    monkeypatch.setattr(assessment, "_QUICK", np.inf if request.param == "quick" else 0)
    return request.param


MEMORISING = {"model": "mlp", "epochs": 60, "learning_rate": 0.02, "batch_size": 50, "seed": 0}


def test_noise_is_learnt_by_heart_and_scores_as_chance(pace):
    with pytest.warns(BrisknetWarning, match="does not beat its baseline: on 100 held-out rows"):
        report = brisknet.train(NOISE, "y", **MEMORISING).report_
    assert report["training"]["accuracy"] > 0.97  # so the held-out rows were learnt in the end
    assert report["headline"] == "validation" and report["validation"]["accuracy"] < 0.6


def test_pictures_of_noise_score_as_chance(cli, pace):
    np.save("noise.npy", np.random.default_rng(1).integers(0, 256, (120, 8, 8), np.uint8))
    np.save("labels.npy", np.arange(120) % 2)
    command = "train noise.npy --labels labels.npy --filters 8 --filter-sizes 3 --batch-size 8"
    report = json.loads(cli(f"{command} --epochs 25 --seed 0 --json").out)
    assert report["training"]["accuracy"] > 0.85 and not report["validation"]["beats_baseline"]


MODELS = [
    {"members": 5, "epochs": 2},
    {"model": "mlp", "epochs": 10, "learning_rate": 0.02},
    {"model": "mlp", "epochs": 10, "learning_rate": 0.02, "validation": 0.1041},
    {"solver": "rprop", "epochs": 20},
    {"max_units": 1},
]


def test_every_model_and_seed_is_scored_on_the_same_rows(pace):
    reports = [brisknet.train(CLEAR, "y", seed=at, **it).report_ for at, it in enumerate(MODELS)]
    assert min(each["validation"]["accuracy"] for each in reports) > 0.93
    assert len({each["scored_on"] for each in reports}) == 1
    assert (
        brisknet.train(CLEAR[1:], "y", **MODELS[1]).report_["scored_on"] != reports[0]["scored_on"]
    )


@pytest.mark.parametrize("options", MODELS, ids=str)
def test_the_scored_model_has_not_learnt_from_the_held_out_rows(options, pace, monkeypatch):
    """Those rows lie apart and have a class of their own, which is easy to learn from them."""
    is_held = np.arange(len(X)) % 10 == 0
    split = np.flatnonzero(~is_held), np.flatnonzero(is_held)
    monkeypatch.setattr(HoldOut, "split", lambda _, data, __: [data.select(it) for it in split])
    table = CLEAR.assign(c=X[:, 2] + 9 * is_held, y=np.where(is_held, "apart", CLEAR["y"]))
    assert brisknet.train(table, "y", seed=0, **options).report_["validation"]["accuracy"] < 0.2


def test_a_quick_fit_gives_the_same_model_with_and_without_the_score():
    scored, plain = (
        brisknet.train(CLEAR, "y", seed=0, hold_out=it, **MODELS[1]) for it in (0.3, 0)
    )
    np.testing.assert_array_equal(scored.predict_proba(CLEAR), plain.predict_proba(CLEAR))
    assert scored.report_["validation"]["rows"] == 720 and plain.report_["headline"] is None


def test_a_test_file_is_the_headline():
    report = brisknet.train(CLEAR[:2000], "y", test=CLEAR[2000:], **MODELS[1]).report_
    assert (report["headline"], report["test"]["rows"], report["validation"]) == ("test", 400, None)


@pytest.mark.parametrize("last", [3, 9, 10])
def test_a_long_fit_resumes_with_its_score(cli, monkeypatch, last):
    options, epochs, goes_on = (
        MODELS[1] | {"seed": 0, "output": "a.model"},
        [],
        driver.Driver.goes_on,
    )

    def stopping_once(self, loss):
        epochs.append(loss)
        if len(epochs) == last:
            raise KeyboardInterrupt
        return goes_on(self, loss)

    monkeypatch.setattr(assessment, "_QUICK", 0)
    whole, saved = brisknet.train(CLEAR, "y", **options).report_, Path("a.model").read_bytes()
    monkeypatch.setattr(checkpoint, "_LEAST_SECONDS_APART", 0)
    monkeypatch.setattr(checkpoint, "_TRAINING_PER_SAVING", 0)
    monkeypatch.setattr(driver.Driver, "goes_on", stopping_once)
    with pytest.raises(KeyboardInterrupt):
        brisknet.train(CLEAR, "y", **options)
    assert brisknet.train(CLEAR, "y", **options).report_["validation"] == whole["validation"]
    assert Path("a.model").read_bytes() == saved and len(epochs) == 11


def test_one_recording_of_classes_in_turn_is_scored_on_each():
    labels = np.repeat(np.arange(3, dtype=np.int32), 100)
    data = Dataset(X[:300], labels, None, np.arange(300), spans=Spans([0], [300], 4))
    training, held = HoldOut(0.1).split(data, Classes(np.arange(3), 3))
    assert held.samples.tolist() == [*range(90, 100), *range(190, 200), *range(290, 300)]
    assert np.abs(training.samples[:, None] - held.samples).min() == 5
