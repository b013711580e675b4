import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1
from sklearn.exceptions import NotFittedError

import brisknet
from brisknet import BrisknetError
from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.backends.reference import ReferenceBackend
from brisknet.layers import BatchNorm, Conv2D, Dense, MaxPool2D
from brisknet.model.network import Net, folded, perceptron
from brisknet.training import pruning
from brisknet.training.driver import Driver

pytestmark = [
    pytest.mark.filterwarnings("ignore:Every density loses"),
    pytest.mark.sampled(every=3),
]

LAYERS = [
    Conv2D(8, padding=1),
    Conv2D(16, padding=1, activation="identity"),
    BatchNorm(activation="relu"),
    MaxPool2D(),
    Dense(64),
]


@pytest.fixture(scope="module")
def images(digits):
    X, y = digits
    X = X.reshape(-1, 8, 8)
    return {"X": X[:1400], "y": y[:1400], "X_val": X[1400:], "y_val": y[1400:]}


@pytest.fixture(scope="module")
def convnet(images):
    return brisknet.ConvNetClassifier(LAYERS, max_iter=10, random_state=0).fit(**images)


@pytest.fixture(scope="module", params=["spatial", "winograd"])
def result(request, convnet, images):
    return brisknet.prune(convnet, **images, densities=(0.2, 0.5), domain=request.param, max_iter=8)


def network_of(estimator):
    return estimator._trainer.model.members[0]


def outputs_in_float64(network, X):
    reference, outputs = ReferenceBackend(network.topology), np.empty((len(X), 10), np.float32)
    reference.load(network.parameters)
    reference.predict(X.reshape(len(X), -1), outputs)
    return outputs


def test_the_largest_weights_of_each_layer_are_kept():
    topology, random = perceptron([10, 20, 10], "relu", "softmax"), np.random.default_rng(0)
    dense = {name: random.standard_normal(shape, "f") for name, shape in topology.shapes().items()}
    sparse = pruning.pruned(Net(topology, dense), 0.25).parameters
    for name, values in dense.items():
        smallest = np.sort(np.abs(values), axis=None)[-50] if name.endswith("weights") else 0
        np.testing.assert_array_equal(sparse[name], np.where(np.abs(values) >= smallest, values, 0))


@pytest.mark.parametrize("change", [pruning.in_winograd_domain, folded])
def test_a_change_of_form_keeps_the_function(convnet, images, change):
    before, X = network_of(convnet), images["X_val"]
    after = change(before)
    assert after.topology != before.topology
    np.testing.assert_allclose(
        outputs_in_float64(after, X), outputs_in_float64(before, X), atol=1e-5
    )


def test_the_table_tells_the_truth(result, images):
    assert [row["density"] for row in result.table] == pytest.approx([1, 0.5, 0.2], abs=1e-3)
    for row, model in zip(result.table, result.models, strict=True):
        parameters = network_of(model).parameters
        assert row["accuracy"] == pytest.approx(model.score(images["X_val"], images["y_val"]))
        assert row["weights"] == sum(map(np.count_nonzero, parameters.values()))
        assert row["speedup"] == row["rows_per_second"] / result.table[0]["rows_per_second"]


def test_retraining_keeps_the_zeros_and_wins_accuracy_back(result, images):
    half, fifth = map(network_of, result.models[1:])
    cut = pruning.pruned(half, 0.2)
    for name in ("conv2.weights", "dense1.weights"):
        np.testing.assert_array_equal(fifth.parameters[name] != 0, cut.parameters[name] != 0)
    assert fifth.parameters["conv1.weights"].all()
    unretrained = np.mean(outputs_in_float64(cut, images["X_val"]).argmax(1) == images["y_val"])
    assert result.table[-1]["accuracy"] > max(0.9, unretrained)


def test_the_domain_decides_what_is_pruned(result):
    side = {"spatial": 3, "winograd": 4}[result._outcome.domain]
    assert network_of(result.models[-1]).parameters["conv2.weights"].shape == (side, side, 8, 16)


def test_a_pruned_model_predicts_as_its_weights_say(result, images):
    model, X = result.models[-1], images["X_val"]
    expected = outputs_in_float64(network_of(model), X)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(X[:1]), expected[:1], atol=1e-5)


def test_the_file_shrinks_and_opens_whole(result, convnet, images, tmp_path):
    model, X = result.models[-1], images["X_val"]
    model.save(tmp_path / "pruned")
    stored = (tmp_path / "pruned").stat().st_size
    assert result.table[-1]["bytes"] < stored < result.table[-1]["bytes"] + 12_000
    assert result.table[-1]["bytes"] < 0.35 * result.table[0]["bytes"]
    for again in (brisknet.load(tmp_path / "pruned"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(again.predict_proba(X), model.predict_proba(X))


def test_more_training_leaves_it_pruned(result, images):
    model = pickle.loads(pickle.dumps(result.models[-1]))
    before = network_of(model).parameters["conv2.weights"]
    after = network_of(model.partial_fit(images["X"], images["y"])).parameters["conv2.weights"]
    np.testing.assert_array_equal(after == before, before == 0)


def test_it_can_be_pruned_further_but_not_back(result, images):
    model, domain = result.models[-1], result._outcome.domain
    further = brisknet.prune(model, **images, domain=domain, densities=(0.5, 0.1), max_iter=1)
    assert [row["density"] for row in further.table] == pytest.approx([0.2, 0.1], abs=1e-3)
    with pytest.raises(BrisknetError, match=r"already 0\.2"):
        brisknet.prune(model, **images, domain=domain, densities=0.3)


def test_the_given_model_is_unchanged(convnet, images):
    before = pickle.dumps(convnet)
    brisknet.prune(convnet, images["X"], images["y"], densities=0.5, max_iter=1)
    assert pickle.dumps(convnet) == before


@pytest.mark.parametrize(("tolerance", "chosen"), [(1, 2), (0.1, 1)])
def test_the_sparsest_within_the_tolerance_is_chosen(convnet, images, tolerance, chosen):
    found = brisknet.prune(
        convnet, **images, densities=(0.6, 0.001), max_iter=2, tolerance=tolerance
    )
    assert found.model is found.models[chosen]


def test_if_every_density_loses_too_much_the_best_comes_with_a_warning(convnet, images):
    with pytest.warns(UserWarning, match=r"Every density loses more .* The best, 0\.0[45]"):
        found = brisknet.prune(convnet, **images, densities=(0.05, 0.001), max_iter=1)
    assert found.model is found.models[1]
    assert {each for each in dir(found) if each[0] != "_"} == {"model", "models", "table", "plot"}


@pytest.mark.parametrize(
    ("owner", "name", "error", "message"),
    [
        (Driver, "goes_on", KeyboardInterrupt(), "was interrupted"),
        (pruning, "pruned", KeyboardInterrupt(), "was interrupted"),
        (Driver, "goes_on", brisknet.DivergenceError("It diverged."), "It diverged"),
    ],
)
def test_a_mishap_keeps_the_densities_that_are_done(
    convnet, images, monkeypatch, owner, name, error, message
):
    original, calls = getattr(owner, name), iter([True, False])

    def failing(*arguments):
        if not next(calls):
            raise error
        return original(*arguments)

    monkeypatch.setattr(owner, name, failing)
    with pytest.warns(UserWarning, match=message):
        found = brisknet.prune(convnet, **images, max_iter=1)
    assert [row["density"] for row in found.table] == [1, 0.5]
    assert found.table[1]["speedup"] > 0


def test_the_plot(result, tmp_path):
    result.plot(tmp_path / "plot.svg")
    assert "lowest that is accepted" in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize(
    "model",
    [
        brisknet.MLPRegressor(hidden_layer_sizes=64, learning_rate_init=0.01, max_iter=100),
        brisknet.MLPRegressor(hidden_layer_sizes=64, solver="lbfgs"),
        brisknet.TabularRegressor(n_members=2, max_iter=30),
    ],
    ids=["adam", "lbfgs", "tabular"],
)
def test_dense_layers_of_other_models(model):
    X, y = make_friedman1(1500, random_state=0)
    X, y = X - 0.5, y / 5
    model.set_params(random_state=0).fit(X[:1000], y[:1000])
    found = brisknet.prune(model, X[:1000], y[:1000], densities=0.3, X_val=X[1000:], y_val=y[1000:])
    sparse = found.models[-1]
    assert found.table[-1]["r2"] == pytest.approx(sparse.score(X[1000:], y[1000:]), abs=1e-5)
    assert found.table[-1]["r2"] > 0.85
    sparse.set_params(warm_start=True, max_iter=3).fit(X, y)
    for member in sparse._trainer.model.members:
        assert np.mean(member.parameters["hidden1.weights"] != 0) == pytest.approx(0.3, abs=0.002)


def test_weights_that_a_user_changes_reach_the_sparse_kernel(digits):
    X, y = digits
    dense = brisknet.MLPClassifier(200, max_iter=5, random_state=0).fit(X, y)
    model = brisknet.prune(dense, X, y, densities=0.05, max_iter=1).models[-1]
    before = model.predict_proba(X)
    model.coefs_[0][...] *= -1
    after, fresh = model.predict_proba(X), Predictor(model._trainer.model)
    np.testing.assert_array_equal(after, fresh.outputs(X, Hardware()))
    assert np.abs(after - before).max() > 0.01


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"densities": 20}, "densities must be above 0 and below 1"),
        ({"densities": []}, "from 1 to 50 densities"),
        ({"domain": "fourier"}, "domain must be 'spatial' or 'winograd'"),
        ({"max_iter": 0}, "max_iter must be"),
        ({"tolerance": -1}, "tolerance must be"),
        ({"y_val": None}, "must be given together"),
        ({"X": np.zeros((1400, 9, 9))}, r"takes images of \(8, 8, 1\)"),
    ],
)
def test_mistakes(convnet, images, given, message):
    with pytest.raises(BrisknetError, match=message):
        brisknet.prune(convnet, **images | given)


def test_models_that_cannot_be_pruned(digits):
    X, y = digits
    with pytest.raises(NotFittedError):
        brisknet.prune(brisknet.MLPClassifier(), X, y)
    with pytest.raises(BrisknetError, match="has none to prune"):
        brisknet.prune(brisknet.MLPClassifier(max_iter=1).fit(X, y), X, y, domain="winograd")
    with pytest.raises(BrisknetError, match="a cascade cannot"):
        brisknet.prune(brisknet.CascadeClassifier(max_units=0).fit(X, y), X, y)


@pytest.mark.parametrize("domain", ["spatial", "winograd"])
def test_the_command_on_images(cli, convnet, images, domain, tmp_path):
    convnet.save("net.model")
    parts = {"x_train": "X", "y_train": "y", "x_test": "X_val", "y_test": "y_val"}
    np.savez("digits.npz", **{key: images[name] for key, name in parts.items()})
    options = f"--test digits.npz --densities 50%,0.2 --domain {domain} --epochs 8 --tolerance 0.1"
    report = json.loads(cli(f"prune net.model digits.npz {options} --json").out)
    assert [row["saved"] for row in report["densities"]] == [False, False, True]
    scored = json.loads(cli("evaluate net-pruned.model digits.npz --json").out)
    assert scored["accuracy"] == report["densities"][-1]["accuracy"] > 0.9
    assert (tmp_path / report["plot"]).read_bytes().startswith(b"\x89PNG")


def test_the_command_on_a_table(cli, digits, tmp_path):
    pd.DataFrame(digits[0]).add_prefix("pixel").assign(digit=digits[1]).to_csv("d.csv", index=False)
    cli("train d.csv --target digit --model mlp --hidden 200 --epochs 30 --seed 0")
    done = cli("prune d.model d.csv --densities 0.2 -o small.model")
    assert "20.00%" in done.out
    assert "give other rows with --test" in done.err
    files = [(tmp_path / name).read_bytes() for name in ("small.model", "d.model")]
    weights = [len(each) - int.from_bytes(each[:8], "little") for each in files]  # less the header
    assert weights[0] < 0.3 * weights[1] and len(files[0]) < 0.6 * len(files[1])
    assert json.loads(cli("evaluate small.model d.csv --json").out)["accuracy"] > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--densities half", "--densities takes shares"),
        ("--densities 20", "above 0 and below 1"),
        ("-o net.model", "is an input of this command"),
        ("--plot plot.txt", "must end in"),
        ("--test-labels y.npy", "belongs with --test"),
    ],
)
def test_mistakes_in_the_command(cli, convnet, options, message):
    convnet.save("net.model")
    assert message in cli(f"prune net.model digits.npz {options}", status=2).err


def test_unknown_classes_count_as_wrong_in_a_test_and_are_refused_for_training(
    cli, convnet, images
):
    convnet.save("net.model")
    np.savez("known.npz", x=images["X"], y=images["y"])
    np.savez("odd.npz", x=images["X_val"], y=np.where(images["y_val"] == 3, 11, images["y_val"]))
    report = json.loads(
        cli("prune net.model known.npz --test odd.npz --densities 0.5 --epochs 1 --json").out
    )
    scored = json.loads(cli("evaluate net.model odd.npz --json").out)
    assert report["densities"][0]["accuracy"] == scored["accuracy"] < 0.92
    assert "classes that the model lacks" in cli("prune net.model odd.npz", status=2).err


def test_a_fann_network(cli, shared_data):
    network, data = shared_data / "formats/xor_float.net", shared_data / "fann/xor.data"
    done = cli(f"prune {network} {data} --test {data} --densities 0.9 -o xor.model --json")
    assert json.loads(done.out)["densities"][-1]["r2"] > 0.5
    assert "too few to hold some out" in cli(f"prune {network} {data} -o xor.model", status=2).err
