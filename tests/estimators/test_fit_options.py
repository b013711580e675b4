"""What `fit` takes besides X and y, alike in every family of estimators."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import brisknet
from brisknet import BrisknetError
from brisknet.data.dataset import Dataset
from brisknet.training.holdout import hold_out

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(600, 3))
LABELS = np.where(X[:, 0] + RANDOM.normal(size=600) > 1, "rare", "usual")
SMALL = {
    "MLP": {"max_iter": 40, "hidden_layer_sizes": 32, "learning_rate_init": 0.02},
    "Tabular": {"max_iter": 40, "hidden_layer_sizes": 32, "n_members": 2},
    "Cascade": {"max_units": 4, "pool_size": 4},
}


@pytest.fixture(params=SMALL)
def new(request):
    def classifier(**settings):
        kind = getattr(brisknet, f"{request.param}Classifier")
        return kind(**SMALL[request.param] | {"random_state": 0} | settings)

    return classifier


def test_callbacks_hear_of_each_epoch_and_can_stop_the_fit(new):
    reports = []
    callbacks = [reports.append, lambda report: len(reports) == 3]
    model = new().fit(X, LABELS, X_val=X[:99], y_val=LABELS[:99], callbacks=callbacks)
    assert len(reports) == 3
    for curve in ("loss", "validation_loss", "validation_score"):
        assert [each[curve] for each in reports] == model.history_[curve]
    assert set(model.predict(X)) <= {"rare", "usual"}


def test_a_callback_that_fails_leaves_the_earlier_model(new):
    model = new().fit(X, LABELS)
    before = model.predict_proba(X)
    with pytest.raises(ZeroDivisionError):
        model.fit(-X, LABELS, callbacks=lambda report: 1 / 0)
    with pytest.raises(BrisknetError, match="callbacks must be"):
        model.fit(-X, LABELS, callbacks="print")
    assert (model.predict_proba(X) == before).all()


@pytest.mark.parametrize("class_weight", ["balanced", {"rare": 3.44}])
def test_class_weights_shift_the_boundary(new, class_weight):
    plain, weighted = (new(class_weight=each).fit(X, LABELS) for each in (None, class_weight))
    assert np.mean(weighted.predict(X) == "rare") > np.mean(plain.predict(X) == "rare") + 0.1


def test_class_weights_allow_a_batch_or_validation_set_that_lacks_a_class(new):
    model, usual = new(class_weight={"rare": 3}), LABELS == "usual"
    assert model.fit(X, LABELS, X_val=X[usual], y_val=LABELS[usual]).history_["validation_loss"]
    assert model.partial_fit(X[usual][:1], ["usual"]).classes_.tolist() == ["rare", "usual"]
    with pytest.raises(ValueError, match="not in class_weight"):
        new(class_weight={"rear": 3}).fit(X, LABELS)


def test_rows_without_weight_teach_nothing(new):
    labels = np.r_[X[:, 1] > 0, X[:, 1] <= 0]
    model = new().fit(np.vstack([X, X]), labels, np.repeat([1.5, 0], 600))
    assert model.score(X, labels[:600]) > 0.95


def test_groups_keep_copies_of_a_row_out_of_validation(new):
    groups = np.arange(1200) % 150
    features, labels = np.eye(150)[groups], RANDOM.integers(2, size=150)[groups]
    leaky, honest = (
        max(model.fit(features, labels, groups=each).history_["validation_score"])
        for each in (None, groups)
        for model in [new(early_stopping=True, validation_fraction=0.3)]
    )
    assert honest < 0.75 < 0.9 < leaky


def test_whole_groups_are_held_out_near_the_share_asked_for():
    groups = RANDOM.integers(40, size=600)
    data = Dataset(X, (LABELS == "rare").astype(np.int32), None, np.arange(600), groups)
    training, validation = hold_out(data, 0.2, 0, stratify=True)
    assert not set(groups[training.samples]) & set(groups[validation.samples])
    assert (len(training) + len(validation), len(validation)) == (600, pytest.approx(120, abs=15))


def test_a_column_of_groups_is_no_input():
    table = pd.DataFrame({"x": X[:, 0], "site": np.arange(600) % 9})
    model = brisknet.CascadeClassifier(max_units=0)
    assert model.fit(table, LABELS, groups="site").columns_["site"] == "ignored"
    with pytest.raises(BrisknetError, match="at least two"):
        model.fit(table, LABELS, groups=np.ones(600))
    with pytest.raises(BrisknetError, match="groups has the shape"):
        model.fit(table, LABELS, groups=[1, 2])


def test_batches_of_one_row_after_a_fit_or_from_the_start(new):
    for model in (new(early_stopping=True, warm_start=True).fit(X, LABELS), new()):
        for row in range(3):
            model.partial_fit(X[[row]], LABELS[[row]], classes=["rare", "usual"])
        assert np.isfinite(model.predict_proba(X)).all()
        with pytest.raises(BrisknetError, match=r"\['new'\]"):
            model.partial_fit(X[:1], ["new"])


def test_a_seed_leaves_the_global_generator_alone(new):
    before = np.random.get_state()[1:3]
    first, second = (new().fit(X, LABELS).predict_proba(X) for _ in range(2))
    assert (first == second).all()
    np.testing.assert_equal(np.random.get_state()[1:3], before)


def test_predicting_row_by_row_keeps_no_memory(new):
    model = new().fit(X, LABELS)
    model.predict(X[:1])
    tracemalloc.start()
    for row in range(300):
        model.predict(X[[row]])
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 200_000
