import copy
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import assert_same_parameters
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import log_loss

import brisknet
from brisknet import BrisknetError, DivergenceError, MLPClassifier, MLPRegressor
from brisknet.backends import hardware
from brisknet.backends.reference import ReferenceBackend
from brisknet.config.settings import MLPSettings
from brisknet.data.dataset import Dataset
from brisknet.model.model import TrainingState
from brisknet.training import descent
from brisknet.training.holdout import hold_out

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((120, 5), np.float32)
Y = X[:, 0] * X[:, 1]
LABELS = np.array(["a", "b", "c"])[X[:, :3].argmax(axis=1)]


def weights_of(estimator):
    return dict(enumerate(estimator.coefs_ + estimator.intercepts_))


def test_the_defaults_learn_digits(digits):
    features, labels = digits
    model = MLPClassifier(random_state=0).fit(features[::2], labels[::2])
    assert model.score(features[1::2], labels[1::2]) > 0.95


def test_a_whole_run_matches_the_reference_back_end(digits, monkeypatch):
    def fitted():
        return MLPClassifier(
            (50, 30),
            "tanh",
            dropout=[0.2, 0.1],
            weight_decay=0.05,
            learning_rate="cosine",
            class_weight="balanced",
            early_stopping=True,
            max_iter=8,
            random_state=1,
        ).fit(*digits, sample_weight=1 + np.arange(len(digits[1])) % 3)

    kernels = fitted()
    monkeypatch.setattr(hardware, "CpuBackend", lambda topology, *_: ReferenceBackend(topology))
    reference = fitted()
    assert_same_parameters(weights_of(kernels), weights_of(reference), 1e-4)
    for curve in ("loss", "validation_loss", "validation_score"):
        np.testing.assert_allclose(kernels.history_[curve], reference.history_[curve], 1e-4)


def test_one_step_is_the_phipac_papers():
    def logistic(sums):
        return 1 / (1 + np.exp(-sums))

    model = MLPClassifier(
        4, "logistic", loss="squared_error", solver="sgd", momentum=0, alpha=0, learning_rate_init=2
    ).partial_fit(X, LABELS, classes=["a", "b", "c"])
    (lower, upper), (lower_bias, upper_bias) = copy.deepcopy((model.coefs_, model.intercepts_))
    hidden = logistic(X @ lower + lower_bias)
    outputs = logistic(hidden @ upper + upper_bias)
    output_delta = outputs * (1 - outputs) * ((LABELS[:, None] == model.classes_) - outputs)
    hidden_delta = hidden * (1 - hidden) * (output_delta @ upper.T)
    model.partial_fit(X, LABELS)
    np.testing.assert_allclose(
        model.coefs_[1], upper + 2 / 120 * hidden.T @ output_delta, atol=1e-6
    )
    np.testing.assert_allclose(model.coefs_[0], lower + 2 / 120 * X.T @ hidden_delta, atol=1e-6)
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1, rtol=1e-6)


def test_the_seed_fixes_every_bit(digits):
    def fitted(seed):
        return MLPClassifier((90, 90), dropout=0.1, max_iter=3, random_state=seed).fit(*digits)

    assert_same_parameters(weights_of(fitted(4)), weights_of(fitted(4)), tolerance=0)
    assert fitted(4).loss_ != fitted(5).loss_


@pytest.mark.parametrize(
    "between", [lambda model: model, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_partial_fits_add_up_to_a_fit(between):
    settings = {"dropout": 0.2, "batch_size": 16, "learning_rate": "cosine", "max_iter": 5}
    whole, parts = (
        MLPRegressor(random_state=0, **settings).fit(X, Y),
        MLPRegressor(random_state=0, **settings),
    )
    for _ in range(5):
        parts = between(parts.partial_fit(X, Y))
    assert_same_parameters(weights_of(parts), weights_of(whole), tolerance=0)
    assert parts.loss_curve_ == whole.loss_curve_


def test_settings_changed_between_partial_fits_take_effect():
    model = MLPRegressor(random_state=0).partial_fit(X, Y)
    before = model.predict(X)
    model.set_params(learning_rate_init=1e-12).partial_fit(X, Y)
    np.testing.assert_allclose(model.predict(X), before, atol=1e-6)
    with pytest.raises(BrisknetError, match="cannot continue"):
        model.set_params(hidden_layer_sizes=3).partial_fit(X, Y)


def test_edits_to_the_weights_count():
    model = MLPRegressor(learning_rate_init=1e-9, max_iter=1).fit(X, Y)
    weights, biases = model.coefs_, model.intercepts_
    model.predict(X)
    weights[1][...] = 0
    biases[1] = [5]
    assert (model.predict(X) == 5).all()
    np.testing.assert_allclose(model.partial_fit(X, Y).predict(X), 5, atol=1e-5)
    with pytest.raises(BrisknetError, match="shapes"):
        model.coefs_ = [np.zeros((2, 2))]


def test_early_stopping_restores_the_best_epoch():
    noisy = Y + RANDOM.normal(0, 1, 120)
    model = MLPRegressor(early_stopping=True, learning_rate_init=0.02, random_state=0)
    model.fit(X[:60], noisy[:60], X_val=X[60:], y_val=noisy[60:])
    scores = model.validation_scores_
    assert len(scores) == model.n_iter_ < 200
    assert scores[-1] < max(scores) - 0.001
    assert model.score(X[60:], noisy[60:]) == pytest.approx(max(scores), abs=1e-6)
    assert model.partial_fit(X, Y).n_iter_ == 1


def test_validation_data_is_only_watched_without_early_stopping():
    watched = MLPClassifier(max_iter=20, random_state=0).fit(
        X, LABELS, X_val=X[:30], y_val=LABELS[:30]
    )
    assert (
        watched.loss_curve_ == MLPClassifier(max_iter=20, random_state=0).fit(X, LABELS).loss_curve_
    )
    expected = log_loss(LABELS[:30], watched.predict_proba(X[:30]))
    assert watched.history_["validation_loss"][-1] == pytest.approx(expected, rel=1e-5)


def test_the_hold_out_is_stratified_and_spares_a_lone_sample():
    labels = np.repeat(np.arange(4, dtype=np.int32), [600, 398, 1, 1])
    training, validation = hold_out(Dataset.whole(np.zeros((1000, 1)), labels), 0.1, 0, True)
    assert np.bincount(labels[validation.samples], minlength=4).tolist() == [60, 40, 0, 0]
    assert sorted([*training.samples, *validation.samples]) == list(range(1000))


def test_the_cosine_warms_up_then_falls_to_zero():
    settings = MLPSettings(learning_rate="cosine", learning_rate_init=2, max_iter=100)
    rates = [
        descent.learning_rate(settings, TrainingState(0, solver_epochs=epoch), part)
        for epoch, part in [(2, 0.5), (5, 0), (52, 0.5), (99, 1), (102, 0.5)]
    ]
    np.testing.assert_allclose(rates, [1, 2, 1, 0, 1], atol=1e-12)


def test_class_weights_are_sample_weights_by_label():
    by_class = MLPClassifier(class_weight={"a": 5, "b": 1, "c": 1}, max_iter=5, random_state=0)
    by_row = MLPClassifier(max_iter=5, random_state=0).fit(X, LABELS, np.where(LABELS == "a", 5, 1))
    assert by_class.fit(X, LABELS).loss_curve_ == by_row.loss_curve_


def test_a_batch_of_zero_weights_does_no_harm():
    model = MLPRegressor(batch_size=2, max_iter=2, shuffle=False).fit(X, Y, np.arange(120) > 50)
    assert np.isfinite(model.loss_)


def test_thousands_of_epochs_on_separable_data_stay_finite():
    model = MLPClassifier(
        alpha=0, learning_rate_init=0.5, max_iter=3000, n_iter_no_change=np.inf, random_state=0
    )
    assert model.fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) == 1
    assert 0 <= model.loss_ < 1e-5


def test_the_epoch_limit_warns():
    with pytest.warns(ConvergenceWarning, match=r"\(2\)"):
        MLPRegressor(max_iter=2).fit(X, Y)


@pytest.mark.parametrize(
    "settings", [{}, {"early_stopping": True}, {"max_iter": 1, "learning_rate_init": 1e30}]
)
def test_divergence_names_the_epoch_and_leaves_no_model(settings):
    model = MLPRegressor(**{"solver": "sgd", "learning_rate_init": 10.0} | settings)
    with pytest.raises(DivergenceError, match=r"epoch \d+.*Lower the learning rate"):
        model.fit(X * 100, Y * 100)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("spoil", [1e15, np.nan])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_failed_call_keeps_the_earlier_model(spoil, method):
    model = MLPRegressor(solver="sgd", batch_size=10, max_iter=3).fit(X, Y)
    before, curve = model.predict(X), model.loss_curve_
    with pytest.raises(BrisknetError):
        getattr(model, method)(X * spoil, Y)
    assert (model.predict(X) == before).all()
    assert model.loss_curve_ == curve
    assert np.isfinite(model.partial_fit(X, Y).loss_)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        read_only,
        pd.DataFrame,
        pl.DataFrame,
        np.ndarray.tolist,
        lambda array: array.astype(">f8"),
        lambda array: array.astype(object),
        lambda array: np.repeat(array, 2, axis=1)[:, ::2],
        lambda array: array[::-1].copy()[::-1],
        lambda array: np.frombuffer(b"\0" + array.tobytes(), "f4", offset=1).reshape(array.shape),
    ],
)
def test_any_form_of_array_gives_the_same_model(form):
    targets = np.column_stack([Y, -Y])
    plain = MLPRegressor(max_iter=2, random_state=0).fit(X, targets)
    other = MLPRegressor(max_iter=2, random_state=0).fit(form(X), form(targets))
    assert (other.predict(form(X)) == plain.predict(X)).all()


def spoilt(value):
    array = X.astype(np.float64)
    array[7, 3] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": spoilt(np.nan)}, "NaN, first at row 7, column 3"),
        ({"X": spoilt(1e300)}, "too large for float32, first at row 7, column 3"),
        ({"X": X[:0], "y": Y[:0]}, "0 sample"),
        ({"X": X[:, :0]}, "0 feature"),
        ({"X": X[:, 0]}, "2D array"),
        ({"X": X[None]}, "dim 3"),
        ({"X": X.astype(complex)}, "Complex"),
        ({"X": np.full(X.shape, "text")}, "string"),
        ({"y": Y[:5]}, "120 and 5"),
        ({"y": spoilt(np.inf)[:, 3]}, "y contains infinity"),
        ({"sample_weight": np.ones(5)}, "shape"),
        ({"sample_weight": -np.ones(120)}, "negative"),
        ({"sample_weight": np.zeros(120)}, "non-zero"),
        ({"X_val": X}, "together"),
        ({"X_val": X[:, :2], "y_val": Y}, "same columns"),
        ({"X_val": X, "y_val": X}, "5 columns"),
    ],
)
def test_bad_data_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        MLPRegressor().fit(**{"X": X, "y": Y} | arguments)


@pytest.mark.parametrize("bad", [X[:, :4], X[:0], X[0], spoilt(np.nan), None])
def test_bad_data_is_refused_by_predict(bad):
    with pytest.raises(ValueError, match=r"features|sample|2D array|NaN"):
        MLPRegressor(max_iter=1).fit(X, Y).predict(bad)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden_layer_sizes": (5, 0)}, "hidden_layer_sizes"),
        ({"hidden_layer_sizes": "5"}, "hidden_layer_sizes"),
        ({"hidden_layer_sizes": (10**6, 10**6)}, "the limit is"),
        ({"activation": "softmax"}, "'identity' or 'logistic'"),
        ({"batch_size": 0.5}, "batch_size"),
        ({"learning_rate_init": np.nan}, "learning_rate_init"),
        ({"dropout": 1}, "below 1"),
        ({"dropout": [0.1, 0.1]}, "2 rates for 1"),
        ({"loss": "poisson"}, "not for classification"),
        ({"output_activation": "identity"}, "needs the output_activation"),
        ({"early_stopping": True, "validation_fraction": 0.001}, "too small"),
        ({"class_weight": "even"}, "class_weight"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        MLPClassifier(**settings).fit(X, LABELS)


@pytest.mark.parametrize("kind", ["MLP", "Tabular", "Cascade", "ConvNet"])
def test_a_path_in_place_of_data_is_explained(kind):
    with pytest.raises(BrisknetError, match="X is a path"):
        getattr(brisknet, f"{kind}Classifier")().fit("train.csv", LABELS)


def test_a_path_in_place_of_rows_to_predict_is_explained():
    with pytest.raises(BrisknetError, match="X is a path"):
        MLPRegressor(solver="lbfgs", tol=1e9).fit(X, Y).predict("unseen.csv")


def test_partial_fit_names_unknown_labels():
    model = MLPClassifier().partial_fit(X[:1], ["a"], classes=["a", "b"])
    with pytest.raises(BrisknetError, match=r"\['c'\]"):
        model.partial_fit(X, LABELS)


def test_predictions_do_not_depend_on_how_rows_are_batched():
    model = MLPClassifier((70, 70), max_iter=2).fit(X, LABELS)
    many = np.tile(X, (700, 1))
    together = model.predict_proba(many)
    for rows in [*range(1, 80), 1000]:
        assert (model.predict_proba(many[-rows:]) == together[-rows:]).all()


@pytest.mark.parametrize(
    "settings", [{}, {"early_stopping": True}, {"batch_size": 100_000}], ids=str
)
def test_float32_data_is_not_copied(settings):
    features, labels = RANDOM.random((100_000, 200), np.float32), np.arange(100_000) % 50
    model = MLPClassifier(32, max_iter=1, **settings).fit(features, labels)
    tracemalloc.start()
    model.fit(features, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < features.nbytes / 10


def test_many_rows_are_predicted_in_bounded_memory():
    model = MLPClassifier(300, max_iter=1).fit(X, np.arange(120) // 3)
    many = np.tile(X.astype(np.float64), (10_000, 1))
    expected = np.tile(model.predict(X), 10_000)
    tracemalloc.start()
    predicted = model.predict(many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (predicted == expected).all()
    assert peak < predicted.nbytes + 16e6  # the outputs of all the rows would take 192 MB
    many[1_000_001, 4] = -np.inf
    with pytest.raises(BrisknetError, match=r"infinity.*row 1000001, column 4"):
        model.predict(many)


def test_a_call_that_diverges_leaves_the_record_as_it_was():
    model = MLPRegressor(solver="sgd", max_iter=5, warm_start=True, random_state=0).fit(X, X[:, 0])
    before = model.history_, model.t_, model.n_iter_
    with pytest.raises(DivergenceError):
        model.set_params(learning_rate_init=2.0, max_iter=100).fit(X, X[:, 0])
    assert (model.history_, model.t_, model.n_iter_) == before


@pytest.mark.parametrize("hidden", [1, 500], ids=["more data than weights", "more weights"])
@pytest.mark.parametrize("row", [0, 57, -1])
def test_a_bad_row_in_partial_fit_loses_nothing(hidden, row):
    spoilt = X.copy()
    spoilt[row, 2] = np.inf
    hurt, spared = (
        MLPRegressor(hidden_layer_sizes=hidden, activation="tanh", random_state=0, batch_size=8)
        for _ in range(2)
    )
    hurt.partial_fit(X, X[:, 0])
    with pytest.raises(BrisknetError, match=f"infinity.*row {row % len(X)}, column 2"):
        hurt.partial_fit(spoilt, X[:, 0])
    spared.partial_fit(X, X[:, 0])
    after = [each.partial_fit(X, X[:, 0]).predict(X) for each in (hurt, spared)]
    np.testing.assert_array_equal(*after)
