"""FANN's files in both directions, with libfann itself as the judge."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import brisknet
from benchmarks import libfann
from brisknet import BrisknetError, CascadeClassifier, CascadeRegressor, MLPClassifier, MLPRegressor

needs_libfann = pytest.mark.skipif(
    not libfann.LIBRARY, reason="needs libfann (Debian: libfann-dev)"
)
X = np.random.default_rng(0).normal(size=(200, 4))
Y = np.column_stack([np.sin(2 * X[:, 0]) * X[:, 1], np.abs(X[:, 2])])
XOR = "4 2 1\n-1 -1\n-1\n-1 1\n1\n1 -1\n1\n1 1\n-1\n"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def created(kind, *sizes, spread=1.0):
    rate = [0.6] if kind == "sparse" else []
    network = libfann.call(f"create_{kind}_array", *rate, len(sizes), np.uint32(sizes))
    libfann.call("randomize_weights", network, -spread, spread)
    return network


def assert_reads_like_libfann(network, rows=X, scaled=False, tolerance=1e-4):
    libfann.call("save", network, Path("a.net"))
    expected, model = libfann.run(network, rows, scaled), brisknet.load("a.net")
    np.testing.assert_allclose(
        model.predict(rows).reshape(expected.shape), expected, tolerance, tolerance
    )
    model.export("b.net")
    np.testing.assert_allclose(judged("b.net", rows), expected, tolerance, tolerance)
    return model


def judged(path, rows):
    return libfann.run(libfann.call("create_from_file", Path(path)), rows)


@pytest.mark.sampled(every=3)
@needs_libfann
@pytest.mark.parametrize("kind", ["standard", "shortcut", "sparse"])
@pytest.mark.parametrize("function", range(18))
def test_every_activation_in_every_kind_of_network(kind, function):
    network = created(kind, 4, 6, 5, 3)
    for place in ("hidden", "output"):
        libfann.call(f"set_activation_function_{place}", network, function)
    libfann.call("set_activation_steepness_hidden", network, 0.8)
    assert_reads_like_libfann(network)


@needs_libfann
@pytest.mark.parametrize("kind", ["standard", "shortcut", "sparse"])
def test_neurons_that_all_differ(kind):
    network, functions = created(kind, 4, 9, 5, 4), iter(range(18))
    for layer, size in enumerate([9, 5, 4], 1):
        for neuron in range(size):
            libfann.call("set_activation_function", network, next(functions), layer, neuron)
            libfann.call("set_activation_steepness", network, 0.3 + neuron / 7, layer, neuron)
    assert_reads_like_libfann(network)


@needs_libfann
@pytest.mark.parametrize(
    ("function", "steepness"), [(0, 1.0), (0, 4.0), (11, 2.0), (14, 9.0), (5, 200.0)]
)
def test_sums_are_clipped_as_fann_clips_them(function, steepness):
    network = created("standard", 4, 3)
    libfann.call("set_activation_function_output", network, function)
    libfann.call("set_activation_steepness_output", network, steepness)
    assert_reads_like_libfann(network, 200 * X, tolerance=5e-4)


@needs_libfann
def test_scaling():
    rows = X * [1, 50, 1e-3, 7] + [0, 900, 0, -3]
    lines = [" ".join(map(str, each)) for each in np.hstack([rows, 40 * Y + 100])]
    Path("a.train").write_text("\n".join(["200 4 2", *lines, ""]))
    network, data = (
        created("standard", 4, 5, 2),
        libfann.call("read_train_from_file", Path("a.train")),
    )
    libfann.call("set_scaling_params", network, data, -2.0, 1.0, 0.1, 0.8)
    assert_reads_like_libfann(network, rows, scaled=True)


@needs_libfann
@pytest.mark.parametrize("name", ["xor_float", "pathfinder_float", "cascade_train"])
def test_real_files(shared_data, name):
    path = shared_data / "formats" / f"{name}.net"
    model = brisknet.load(path)
    if name == "cascade_train":  # it lacks two keys that this libfann insists on
        keys = "cascade_min_out_epochs=50\ncascade_max_cand_epochs=150\ncascade_min_cand_epochs=50"
        text = path.read_text().replace("cascade_max_cand_epochs=150", keys)
        (path := Path("whole.net")).write_text(text)
    rows = np.random.default_rng(0).choice([0.0, 1.0], (200, model.n_features_in_))
    gaps = np.abs(model.predict(rows).reshape(200, -1) - judged(path, rows))
    # Through its 100 layers and weights of 1,500, libfann is itself 2e-4 from float64's answer.
    assert gaps.max() < (2e-3 if name == "cascade_train" else 1e-4)
    assert np.quantile(gaps, 0.98) < 1e-4


@needs_libfann
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (MLPRegressor(hidden_layer_sizes=(9, 7)), 1e4 * Y),
        (MLPRegressor(hidden_layer_sizes=5, activation="identity"), Y),
        (MLPClassifier(6, "tanh"), Y[:, 0] > 0),
        (MLPClassifier(6, "logistic", output_activation="logistic"), np.arange(200) % 3),
        (
            CascadeRegressor(activation=("tanh", "gaussian", "sin", "relu", "logistic")),
            1e4 * Y + 1e5,
        ),
        (CascadeRegressor(activation="relu", max_units=5), Y),
        (CascadeRegressor(max_units=0), Y),
        (CascadeClassifier(max_units=5), Y[:, 0] > 0),
    ],
    ids=lambda each: type(each).__name__,
)
def test_libfann_runs_our_exports(model, y):
    rows = X * [1, 50, 1e-3, 7] + [0, 200, 0, -3] if "Cascade" in type(model).__name__ else X
    model.set_params(random_state=0).fit(rows, y).export("a.NET")
    theirs = judged("a.NET", rows)
    if hasattr(model, "classes_"):
        theirs = theirs / theirs.sum(axis=1, keepdims=True) if theirs.shape[1] > 1 else theirs
        np.testing.assert_allclose(
            theirs, model.predict_proba(rows)[:, -theirs.shape[1] :], atol=1e-4
        )
    else:
        np.testing.assert_allclose(theirs, ours := model.predict(rows), atol=1e-4 * ours.std())
        np.testing.assert_allclose(
            brisknet.load("a.NET").predict(rows), ours, atol=1e-4 * ours.std()
        )


@pytest.mark.parametrize(
    ("model", "x", "y", "message"),
    [
        (MLPClassifier(2, max_iter=1), X, np.arange(200) % 3, "no softmax.*logistic"),
        (MLPRegressor(loss="poisson", max_iter=1), X, Y[:, 1], "no exp activation"),
        (
            CascadeRegressor(max_units=0),
            pd.DataFrame({"hue": ["a", "b"] * 100}),
            Y,
            "'hue' holds text",
        ),
    ],
)
def test_what_does_not_fit_is_named(model, x, y, message):
    with pytest.raises(BrisknetError, match=message):
        model.fit(x, y).export("a.net")
    assert not Path("a.net").exists()


@pytest.fixture
def exported():
    model = MLPRegressor(
        hidden_layer_sizes=3, activation="tanh", output_activation="tanh", max_iter=2
    )
    model.fit(X, Y).export("a.net")
    return model, Path("a.net").read_text()


def only_essentials_reversed(text):
    first, *lines = text.splitlines()
    return "\n".join(
        [first, *(each for each in lines[::-1] if re.match("layer|neur|connections", each))]
    )


@pytest.mark.parametrize(
    "rewrite",
    [
        only_essentials_reversed,
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: re.sub(r"(?<!_2)\.", ",", text),
        lambda text: text.replace("=", " = ").replace("2.1", "2.0", 1),
    ],
    ids=["keys missing and reordered", "Windows", "decimal commas", "spaces, older"],
)
def test_files_as_they_are_found(exported, rewrite):
    model, text = exported
    Path("b.net").write_bytes(rewrite(text).encode())
    np.testing.assert_allclose(brisknet.load("b.net").predict(X), model.predict(X), atol=1e-6)


@pytest.mark.parametrize(("function", "slope"), [(18, 0), (19, 0.01)])
def test_the_rectifiers_of_newer_fanns(exported, function, slope):
    model, text = exported
    Path("b.net").write_text(text.replace("(5, 5,", f"(5, {function},"))
    sums = X @ model.coefs_[0] + model.intercepts_[0]
    expected = np.tanh(np.maximum(sums, slope * sums) @ model.coefs_[1] + model.intercepts_[1])
    np.testing.assert_allclose(brisknet.load("b.net").predict(X), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        (lambda text: text.replace("FANN_FLO_2.1", "FANN_FIX_2.0"), "fixed-point"),
        (lambda text: text.replace("FANN_FLO_2.1", "FANN_FLO_1.1"), "FANN_FLO_1.1"),
        (lambda text: text[:-200], r"line 36 \(connections\)"),
        (lambda text: text[:-8], r"line 36 \(connections\)"),
        (lambda text: text[:600], "cut short"),
        (lambda text: text.replace("(5, 5,", "(5, 77,"), "activation is unknown"),
        (lambda text: text.replace("=(0, ", "=(x, "), "line 35.*'x'"),
        (lambda text: text.replace("sizes=5 4 3", "sizes=5 999999999 3"), "are needed"),
        (lambda text: text.replace("weight)=(0,", "weight)=(11,"), "fed from outside"),
    ],
)
def test_damaged_files_name_the_cause(exported, rewrite, message):
    Path("b.net").write_text(rewrite(exported[1]))
    with pytest.raises(brisknet.ModelFileError, match=message):
        brisknet.load("b.net")


def test_loaded_networks_are_saved_and_train_on(exported):
    layered = brisknet.load("a.net")
    assert layered.score(X, Y) < layered.set_params(warm_start=True).fit(X, Y).score(X, Y)
    CascadeRegressor(max_units=2, activation="sin", random_state=0).fit(X, Y).export("b.net")
    brisknet.load("b.net").save("b.model")
    cascade = brisknet.load("b.model")
    before = cascade.score(X, Y)
    assert cascade.partial_fit(X, Y).score(X, Y) > before
    assert cascade.n_units_ > 2


def test_a_shortcut_network_with_sigmoid_outputs_can_be_trained_further():
    labels = (np.sin(3 * X[:, 0]) > X[:, 1]).astype(int)
    CascadeClassifier(max_units=1, random_state=0).fit(X, labels).export("a.net")
    cascade = brisknet.load("a.net")
    before = cascade.score(X, labels)
    assert cascade.partial_fit(X, labels).score(X, labels) > before
    cascade.export("b.net")
    np.testing.assert_allclose(brisknet.load("b.net").predict(X), cascade.predict(X), atol=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        XOR,
        "\ufeff" + XOR.replace("\n", " \r\n\r\n"),
        "4 2 1\n" + XOR[6:].replace("1", "1,0").replace("\n", "\t"),
    ],
)
def test_training_files(text):
    Path("xor.data").write_bytes(text.encode())
    x, y = brisknet.read_fann_data("xor.data")
    assert (x.tolist(), y.tolist()) == (
        [[-1, -1], [-1, 1], [1, -1], [1, 1]],
        [[-1], [1], [1], [-1]],
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (XOR[:-3], "promises 4 samples.*12 numbers, but 11"),
        (XOR + "1 1\n1\n", "but 15"),
        (XOR.replace("-1 1", "-1 one"), "line 4.*one"),
        ("a,b\n1,2\n", "not a FANN training file"),
    ],
)
def test_bad_training_files(text, message):
    Path("xor.data").write_text(text)
    with pytest.raises(BrisknetError, match=message):
        brisknet.read_fann_data("xor.data")


def test_the_command_line_from_fann_data_to_fann_and_back(cli):
    Path("xor.data").write_text(XOR)
    cli("train xor.data --model cascade --seed 0")
    assert cli("predict xor.model xor.data").out.split() == ["output_0", "-1", "1", "1", "-1"]
    cli("export xor.model xor.net")
    chances = np.array(cli("predict xor.net xor.data").out.split()[1:], float)
    assert chances.round().tolist() == [0, 1, 1, 0]
    assert json.loads(cli("inspect xor.net --json --plot a.png --data xor.data").out)["units"] >= 1
    assert "must end in .net" in cli("export xor.model xor.txt", status=2).err
    Path("wide.data").write_text("1 3 1\n1 1 1\n1\n")
    assert "3 inputs, and the model uses only 2" in cli("predict xor.model wide.data").err


@pytest.mark.parametrize(
    ("name", "figure", "limit"), [("thyroid", "error", 0.02), ("building", "rmse", 0.08)]
)
def test_real_training_files(cli, shared_data, name, figure, limit):
    stem = shared_data / "fann" / name
    cli(f"train {stem}.train --model cascade --max-units 8 --seed 0")
    assert json.loads(cli(f"evaluate {name}.model {stem}.test --json").out)[figure] < limit
