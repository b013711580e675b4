"""`NetClassifier` and `NetRegressor`, from their inputs to their files and commands."""

import json
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from stored.common import counting_work

import brisknet
from brisknet import BrisknetError, NetClassifier, NetRegressor
from brisknet import math as bm
from brisknet.estimators.inputs import FitArguments
from brisknet.layers import (
    GRU,
    BatchNorm,
    Conv1D,
    Conv2D,
    Dense,
    Dropout,
    Embedding,
    Flatten,
    Frozen,
    GlobalAvgPool,
    Residual,
    Shared,
)
from brisknet.training import families
from brisknet.training.checkpoint import CheckpointFile
from brisknet.training.driver import Observer

RANDOM = np.random.default_rng(0)
SEQUENCES = RANDOM.standard_normal((48, 6, 3), np.float32)
IMAGES = RANDOM.integers(256, size=(48, 6, 5, 3), dtype=np.uint8)
KINDS = np.array(["a", "b", "c"])[SEQUENCES.sum(axis=1).argmax(axis=1)]
FEW = {"max_iter": 3, "batch_size": 16, "random_state": 0, "learning_rate_init": 0.01}
STEP = Shared("step", Residual(Dense(4, activation=lambda x: bm.sin(x))))
MANY_KINDS = [Conv1D(4), BatchNorm(), STEP, Dropout(0.2), STEP, GRU(5)]


@parametrize_with_checks(
    [
        each([Dense(16)], max_iter=15, learning_rate_init=0.02)
        for each in (NetClassifier, NetRegressor)
    ],
    expected_failed_checks=lambda estimator: {
        "check_sample_weight_equivalence_on_dense_data": "rows are never reordered or repeated"
    },
)
@pytest.mark.filterwarnings("ignore")
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_recurrence_learns_what_needs_memory():
    tokens = RANDOM.integers(4, size=(600, 8))
    y = tokens[:, 0] == tokens[:, -1]
    model = NetClassifier([Embedding(4, 4), GRU(16)], learning_rate_init=0.03, batch_size=20)
    model.set_params(random_state=0, max_iter=40, class_weight="balanced")
    assert model.fit(tokens[:500], y[:500]).score(tokens[500:], y[500:]) > 0.95


@pytest.mark.parametrize("token", [4, -1, 0.5, np.nan])
def test_a_token_that_the_table_lacks_is_refused(token):
    model, y = NetRegressor([Embedding(4, 2)], max_iter=1), np.zeros(9)
    good = RANDOM.integers(4, size=(9, 3))
    (bad := good.astype(float))[7, 1] = token
    for use in (
        lambda: model.fit(bad, y),
        lambda: model.fit(good, y, X_val=bad, y_val=y),
        lambda: model.fit(good, y).predict(bad),
        lambda: model.transform(bad),
    ):
        with pytest.raises(BrisknetError, match="row 7"):
            use()


@pytest.mark.parametrize("images", [IMAGES, IMAGES[..., 0]])
def test_bytes_train_as_their_values_do(images):
    model = NetClassifier([Conv2D(3, activation="tanh")], solver="sgd", **FEW)
    model.set_params(learning_rate_init=1e-5)
    of_bytes, of_floats = (clone(model).fit(it, KINDS) for it in (images, images.astype(float)))
    assert of_bytes.parameters_.keys() == of_floats.parameters_.keys()
    for X in images, images.astype(float), images[::-1].astype(int)[::-1]:
        np.testing.assert_allclose(of_bytes.predict_proba(X), of_floats.predict_proba(X), atol=1e-3)
    (spoilt := images.astype(float))[3, 1, 1] = np.nan
    for use in of_bytes.predict, lambda X: of_bytes.partial_fit(X, KINDS):
        with pytest.raises(BrisknetError, match="NaN"):
            use(spoilt)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_x_is_not_copied(dtype):
    X, y = np.ones((4000, 16, 16, 4), dtype), np.arange(4000) % 2
    model = NetClassifier([GlobalAvgPool()], max_iter=1).fit(X, y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * X.size


@pytest.mark.parametrize(
    ("targets", "weights"),
    [((), (24, 1)), ((1,), (24, 1)), ((2, 5), (24, 10)), ((6,), (4, 1)), ((6, 3), (4, 3))],
)
def test_predictions_have_the_shape_of_y(targets, weights, tmp_path):
    """Targets that have the steps of the last layer are each made of their own step."""
    y = RANDOM.standard_normal((48, *targets))
    model = NetRegressor([Dense(4)], **FEW).fit(SEQUENCES, y, X_val=SEQUENCES, y_val=y)
    model.save(tmp_path / "a.model")
    assert model.parameters_["output.weights"].shape == weights
    predicted = brisknet.load(tmp_path / "a.model").predict(SEQUENCES)
    assert predicted.shape == y.shape
    expected = r2_score(y.reshape(48, -1), predicted.reshape(48, -1))
    assert model.score(SEQUENCES, y) == pytest.approx(expected)
    assert model.validation_scores_[-1] == pytest.approx(expected, abs=1e-5)


def test_other_shapes_of_the_same_size_are_refused():
    model = NetRegressor([Flatten()], **FEW).fit(SEQUENCES, SEQUENCES)
    turned = SEQUENCES.transpose(0, 2, 1)
    with pytest.raises(BrisknetError, match=r"samples of the shape \(6, 3\).*are \(3, 6\)"):
        model.predict(turned)
    with pytest.raises(BrisknetError, match=r"targets have the shape \(6, 3\)"):
        model.partial_fit(SEQUENCES, turned)


def test_transform_gives_a_layers_values():
    model = NetClassifier([Dense(4), Dropout(), Flatten(), Dense(5, activation="tanh")], **FEW)
    p = model.fit(SEQUENCES, KINDS).parameters_
    first = np.maximum(SEQUENCES @ p["dense1.weights"] + p["dense1.bias"], 0)
    last = np.tanh(first.reshape(48, -1) @ p["dense2.weights"] + p["dense2.bias"])
    assert model.layer_names_ == ["dense1", "dropout1", "flatten1", "dense2", "output"]
    np.testing.assert_allclose(model.transform(SEQUENCES, layer="dropout1"), first, atol=1e-5)
    np.testing.assert_allclose(model.transform(SEQUENCES), last, atol=1e-5)
    with pytest.raises(BrisknetError, match="no layer 'dense3', only dense1, dropout1"):
        model.transform(SEQUENCES, layer="dense3")
    pipeline = make_pipeline(clone(model), LogisticRegression()).fit(SEQUENCES, KINDS)
    np.testing.assert_allclose(pipeline[:-1].transform(SEQUENCES), last, atol=1e-5)


def test_dropout_acts_in_training_only():
    X, y = np.ones((4000, 1)), np.zeros(4000)
    model = NetRegressor([Dropout(0.75)], max_iter=1, learning_rate_init=1e-9).fit(X, y)
    weight = model.parameters_["output.weights"].item()
    assert model.predict(X) == pytest.approx(weight, abs=1e-6)
    assert model.loss_ == pytest.approx(0.5 * 4 * weight**2, rel=0.1)


def test_a_fitted_model_is_fine_tuned_with_some_layers_frozen():
    base = [Conv1D(4), BatchNorm()]
    model = NetClassifier([*base, GRU(5)], **FEW).fit(SEQUENCES, KINDS)
    before = {name: each.copy() for name, each in model.parameters_.items()}
    model.set_params(network=[Frozen(base), GRU(5)], warm_start=True).fit(SEQUENCES, KINDS)
    kept = {name for name, each in model.parameters_.items() if (each == before[name]).all()}
    assert kept == {name for name in before if name.startswith(("conv1", "batchnorm1"))}
    assert len(model.loss_curve_) == 6
    with pytest.raises(BrisknetError, match="differ from those of the fitted network"):
        model.set_params(network=[*base, GRU(6)]).fit(SEQUENCES, KINDS)


def test_copies_go_on_as_the_original_does(tmp_path):
    model = NetClassifier(MANY_KINDS, loss=lambda p, t: (p - t) ** 2, **FEW).fit(SEQUENCES, KINDS)
    model.save(tmp_path / "a.model")
    copies = [brisknet.load(tmp_path / "a.model"), pickle.loads(pickle.dumps(model))]
    copies += [clone(each).fit(SEQUENCES, KINDS) for each in (model, *copies)]
    expected = model.partial_fit(SEQUENCES, KINDS).predict_proba(SEQUENCES)
    assert sum(name.endswith("dense1.weights") for name in model.parameters_) == 1
    for each in copies:
        found = each.partial_fit(SEQUENCES, KINDS).predict_proba(SEQUENCES)
        np.testing.assert_array_equal(found, expected)


def test_a_checkpoint_resumes_to_the_bits_of_an_unbroken_fit(tmp_path):
    model, path = NetClassifier(MANY_KINDS, **FEW), tmp_path / "a.checkpoint"
    job = model._job(FitArguments(SEQUENCES, KINDS, None, None), continues=False)
    with counting_work(interrupted_after=2):
        families.train(model, job, Observer(), CheckpointFile(path))
    with counting_work() as work:
        resumed, _ = families.train(model, job, Observer(), CheckpointFile.open(path))
    assert len(work) == 1
    unbroken = dict(model.fit(SEQUENCES, KINDS).parameters_)
    np.testing.assert_equal(resumed.model.members[0].parameters, unbroken)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda model: clone(model).set_params(network=None).fit(SEQUENCES, KINDS), "is None"),
        (lambda model: model.set_params(network=Dense(3)).fit(SEQUENCES, KINDS), "a list of"),
        (lambda model: model.set_params(solver="lbfgs").fit(SEQUENCES, KINDS), "'adam' or 'sgd'"),
        (
            lambda model: model.set_params(parallel="ring").fit(SEQUENCES, KINDS),
            "is for perceptrons",
        ),
        (lambda model: model.set_params(batch_size=1).fit(SEQUENCES, KINDS), "one value of each"),
        (
            lambda model: model.fit(brisknet.Windows(SEQUENCES, 3), KINDS),
            "takes arrays, not Windows",
        ),
        (lambda model: model.export("a.net"), "export to FANN cannot hold the network"),
        (lambda model: brisknet.prune(model, SEQUENCES, KINDS), "not for a NetClassifier"),
        (lambda model: model.to_torch(), "trained from a torch.nn.Module"),
    ],
)
def test_refusals(use, message, cli):
    model = NetClassifier([Flatten(), BatchNorm()], **FEW).fit(SEQUENCES, KINDS)
    with pytest.raises(BrisknetError, match=message):
        use(model)


def test_the_commands_take_a_classifier_of_sequences(cli):
    (model := NetClassifier(MANY_KINDS, **FEW).fit(SEQUENCES, KINDS)).save("a.model")
    np.savez("both.npz", X=SEQUENCES, y=KINDS)
    np.save("x.npy", SEQUENCES)
    np.save("turned.npy", SEQUENCES.transpose(0, 2, 1))
    Path("y.txt").write_text("\n".join(KINDS))
    report = json.loads(cli("inspect a.model --json --plot a.png").out)
    assert report["layers"][0] == {"layer": "conv1", "output": "4x4", "parameters": 40}
    assert sum(each["parameters"] for each in report["layers"]) == report["parameters"]
    assert cli("predict a.model x.npy").out.split()[1:] == model.predict(SEQUENCES).tolist()
    for data in "both.npz", "x.npy --labels y.txt":
        scores = json.loads(cli(f"evaluate a.model {data} --json").out)
        assert scores["accuracy"] == pytest.approx(model.score(SEQUENCES, KINDS))
    for command, reason in {
        "predict a.model turned.npy": "are (3, 6)",
        "predict a.model y.txt": "Give them as a .npy",
        "evaluate a.model x.npy": "has no answers",
        "evaluate a.model x.npy --labels x.npy": "needs 1 answer",
        "prune a.model both.npz": "not for a NetClassifier",
    }.items():
        assert reason in cli(command, status=2).err


def test_the_commands_take_an_autoencoder(cli):
    (model := NetRegressor([Flatten(), Dense(9)], **FEW).fit(SEQUENCES, SEQUENCES)).save("a.model")
    np.save("x.npy", SEQUENCES)
    cli("predict a.model x.npy -o out.csv")
    np.testing.assert_allclose(
        pd.read_csv("out.csv"), model.predict(SEQUENCES).reshape(48, -1), 1e-5
    )
    scores = json.loads(cli("evaluate a.model x.npy --labels x.npy --json").out)
    assert scores["r2"] == pytest.approx(model.score(SEQUENCES, SEQUENCES), abs=1e-5)


def test_the_commands_take_a_table_by_its_names(cli):
    table = pd.DataFrame(SEQUENCES[:, 0], columns=["p", "q", "r"]).assign(kind=KINDS)
    (model := NetClassifier([Dense(4)], **FEW).fit(table[["p", "q", "r"]], table.kind)).save(
        "a.model"
    )
    table[["kind", "r", "q", "p"]].to_csv("a.csv", index=False)
    scores = json.loads(cli("evaluate a.model a.csv --json").out)
    assert scores["accuracy"] == pytest.approx(model.score(table[["p", "q", "r"]], KINDS))
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[["r", "q", "p"]])


def test_pictures_are_only_for_a_model_that_learnt_from_bytes(cli):
    for number, (image, kind) in enumerate(zip(IMAGES, KINDS)):
        Path("pictures", kind).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"pictures/{kind}/{number}.png")
    model = NetClassifier([BatchNorm(), Conv2D(3)], **FEW)
    model.fit(IMAGES / 255, KINDS).save("scaled.model")
    model.fit(IMAGES, KINDS).save("a.model")
    scores = json.loads(cli("evaluate a.model pictures --json").out)
    assert scores["accuracy"] == pytest.approx(model.score(IMAGES, KINDS))
    assert f"{model.predict(IMAGES)[0]},{KINDS[0]}/0.png" in cli("predict a.model pictures").out
    assert "scaled as in its training" in cli("predict scaled.model pictures", status=2).err


def test_layers_need_no_pytorch():
    code = (
        "import brisknet, sys; brisknet.NetRegressor([], tol=9).fit([[0], [1]], [0, 1]); "
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
