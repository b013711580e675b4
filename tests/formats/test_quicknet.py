"""QuickNet's weights and norms, from writers that share no code with the readers."""

import json
import struct
import tracemalloc
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.lib.stride_tricks import sliding_window_view
from scipy.io import loadmat, savemat
from scipy.special import expit, softmax
from sequence_files import write_bytes, write_pfile

import brisknet
from brisknet import BrisknetError, ModelFileError
from brisknet.formats.quicknet import read_norms

pytestmark = pytest.mark.usefixtures("cli")  # for its empty folder
in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])

ACTIVATIONS = {"softmax": lambda sums: softmax(sums, 1), "logistic": expit, "identity": np.array}
MEANS, RECIPROCALS = np.array([5, -300, 0.25, 0]), np.array([0.5, 0.01, 4, 1])
FLOATS = st.floats(allow_nan=False, allow_infinity=False, width=32)
LAYOUTS = st.tuples(
    st.sampled_from(["\n", "\r\n", "\n\n", " \n"]), st.sampled_from(["", "\ufeff\n"])
)


def random_layers(*sizes):
    """Weights are (units, inputs), as QuickNet has them."""
    random = np.random.default_rng(0)
    return [
        (random.standard_normal((units, inputs), "f4"), random.standard_normal(units, "f4"))
        for inputs, units in pairwise(sizes)
    ]


@st.composite
def any_layers(draw, most):
    sizes = draw(st.lists(st.integers(1, 4), min_size=3, max_size=most))
    return [
        tuple(draw(arrays("f4", shape, elements=FLOATS)) for shape in ((units, inputs), units))
        for inputs, units in pairwise(sizes)
    ]


def text_of(vectors, ending="\n", start=""):
    lines = [
        line
        for word, values in vectors
        for line in (f"{word} {np.size(values)}", *(f"{each:.9g}" for each in np.ravel(values)))
    ]
    return (start + ending.join([*lines, ""])).encode()


def rap3(layers, *layout):
    weights, biases = zip(*layers)
    return text_of(zip(["weigvec"] * 2 + ["biasvec"] * 2, weights + biases), *layout)


def norms(means=MEANS, reciprocals=RECIPROCALS, *layout):
    return text_of([("vec", means), ("vec", reciprocals)], *layout)


def matrices_of(layers):
    matrices = {}
    for number, (weights, bias) in enumerate(layers, 2):
        matrices |= {f"weights{number - 1}{number}": weights, f"bias{number}": bias[None]}
    return matrices


def matlab(matrices, order="<", letter="f"):
    code = 1000 * (order == ">") + 10 * (letter == "f")
    return b"".join(
        struct.pack(f"{order}5i", code, *values.shape, 0, len(name) + 1)
        + name.encode()
        + struct.pack(f"{order}x{values.size}{letter}", *values.T.ravel())
        for name, values in matrices.items()
    )


def forward(layers, rows, activation="softmax"):
    for weights, bias in layers[:-1]:
        rows = expit(rows @ weights.T + bias)
    return ACTIVATIONS[activation](rows @ layers[-1][0].T + layers[-1][1])


def assert_holds(path, layers):
    model = brisknet.load(path)
    for ours, theirs, (weights, bias) in zip(model.coefs_, model.intercepts_, layers, strict=True):
        np.testing.assert_array_equal(ours, weights.T, strict=True)
        np.testing.assert_array_equal(theirs, bias, strict=True)


LAYERS = random_layers(12, 5, 3)
SMALL = random_layers(2, 3, 2)
MATRICES = matrices_of(SMALL)
FILES = {
    "rap3": (rap3(SMALL), brisknet.load),
    "little-endian": (matlab(MATRICES), brisknet.load),
    "big-endian": (matlab(MATRICES, ">", "d"), brisknet.load),
    "norms": (norms(), read_norms),
}


@in_one_folder
@given(any_layers(3), LAYOUTS)
def test_rap3_round_trip(layers, layout):
    assert_holds(write_bytes("net", rap3(layers, *layout)), layers)


@in_one_folder
@given(any_layers(5), st.sampled_from("<>"), st.sampled_from("fd"))
def test_matlab_round_trip(layers, order, letter):
    path = write_bytes("net.mat", matlab(matrices_of(layers), order, letter))
    np.testing.assert_array_equal(loadmat(path)["weights12"], layers[0][0])
    assert_holds(path, layers)


@in_one_folder
@given(any_layers(5), st.sampled_from(["f4", "f8"]), st.randoms())
def test_scipys_files_in_any_order_and_among_other_variables(layers, dtype, random):
    items = [(name, each.astype(dtype)) for name, each in matrices_of(layers).items()]
    items += [("note", "trained on digits"), ("epochs", np.int16(7))]
    random.shuffle(items)
    savemat("net.mat", dict(items), format="4")
    assert_holds("net.mat", layers)


@in_one_folder
@given(st.lists(st.tuples(FLOATS, st.floats(2**-100, 2**100, width=32)), min_size=1), LAYOUTS)
def test_norms_round_trip(pairs, layout):
    means, reciprocals = np.array(pairs).T
    found = read_norms(write_bytes("norms", norms(means, reciprocals, *layout)))
    np.testing.assert_allclose([found.mean, 1 / found.scale], [means, reciprocals], rtol=1e-8)


@pytest.mark.parametrize("kind", FILES)
def test_every_truncation_is_refused(kind):
    content, read = FILES[kind]
    for length in range(len(content)):
        with pytest.raises(ModelFileError, match="given"):
            read(write_bytes("given", content[:length]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", FILES)
@settings(in_one_folder, max_examples=200)
@given(data=st.data())
def test_changed_bytes_give_a_sound_result_or_our_error(kind, data):
    content, read = bytearray(FILES[kind][0]), FILES[kind][1]
    changes = st.tuples(st.integers(0, len(content) - 1), st.binary(max_size=2))
    for place, other in data.draw(st.lists(changes, min_size=1, max_size=3)):
        content[place : place + 1] = other
    try:
        result = read(write_bytes("given", content))
    except ModelFileError as error:
        assert "given" in str(error)
        return
    if kind == "norms":
        assert np.isfinite(result).all() and (result.scale > 0).all()
    else:
        result.save("again.model")
        brisknet.load("again.model")


@pytest.mark.parametrize(
    ("content", "read"),
    [
        (b"weigvec 2000000000\n1\n2\n", brisknet.load),
        (b"vec 999999999999\n1\n", read_norms),
        (b"vec " + b"9" * 5000 + b"\n1\n", read_norms),
        (struct.pack("<5i", 10, 30_000, 30_000, 0, 10) + b"weights12\0" + bytes(8), brisknet.load),
        (matlab(MATRICES) + struct.pack("<5i", 10, -1, -1, 0, 2) + b"a\0", brisknet.load),
        (matlab(MATRICES) + struct.pack("<5i", 10, 1, 1, 0, 2**31 - 1), brisknet.load),
    ],
    ids=range(6),
)
def test_a_header_that_lies_allocates_little(content, read):
    path = write_bytes("given", content)
    tracemalloc.start()
    try:
        with pytest.raises(ModelFileError, match="given"):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 200_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (rap3([SMALL[0], LAYERS[1]]), "6 and 15 weights do not fit 3 hidden units and 3 outputs"),
        (rap3([(np.ones(7), SMALL[0][1]), SMALL[1]]), "7 and 6 weights do not fit"),
        (rap3([(np.full(6, np.nan), SMALL[0][1]), SMALL[1]]), "line 2: found 'nan'"),
        (rap3([(np.full(6, 1e39), SMALL[0][1]), SMALL[1]]), "float32's range"),
        (rap3(SMALL).replace(b"weigvec 6", b"weigvec 7", 1), "'weigvec' where a number"),
        (rap3(SMALL).replace(b"weigvec 6", b"weigvec 0", 1), "count of at least 1"),
        (rap3(SMALL) + b"1\n", "the end of the file"),
        (matlab(matrices_of([SMALL[0], LAYERS[1]])), "layer 2 has 3 units.*columns for 5"),
        (matlab(MATRICES | {"bias2": np.ones((1, 4))}), "rows for 3 units.*1 by 4"),
        (matlab(MATRICES | {"bias3": np.full((1, 2), np.inf)}), "bias3 holds NaN, infinity"),
        (matlab(MATRICES | {"bias3": np.full((1, 2), 1e300)}, "<", "d"), "too large"),
        (matlab(MATRICES | {"weights34": np.ones((2, 2))}), "no bias4"),
        (matlab(MATRICES | {"bias5": np.ones((1, 2))}), "no weights34"),
        (matlab(MATRICES) * 2, "two matrices named 'weights12'"),
        (b"MATLAB 5.0 MAT-file, Platform: posix", "-v4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_wrong_with_weights_is_named(content, message):
    with pytest.raises(ModelFileError, match=f"given.*{message}"):
        brisknet.load(write_bytes("given", content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (norms([1, 2], [1]), "2 means and 1 reciprocal"),
        (norms([1, 2], [1, 0]), "feature 1 .* is 0"),
        (norms([1], [-2]), "feature 0 .* is -2"),
        (norms([1], [np.inf]), "line 4: found 'inf'"),
        (rap3(SMALL), "'weigvec' where 'vec'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_wrong_with_norms_is_named(content, message):
    with pytest.raises(ModelFileError, match=f"given.*{message}"):
        read_norms(write_bytes("given", content))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"norms": "four", "window": 4}, "12 inputs, which are not 4 frames of the 4 .* four"),
        ({"norms": "five"}, "not whole frames of the 5 features"),
        ({"window": 5}, "do not divide into 5"),
        ({"window": 0}, "the window must be"),
        ({"normalise": "file"}, "needs the norms"),
        ({"normalise": "utterance"}, "needs the window"),
        ({"normalise": "utts"}, "normalise must be"),
        ({"norms": "four", "normalise": "utterance"}, "not by 'utterance'"),
        ({"output_activation": "sigmoid"}, "output_activation must be"),
    ],
)
def test_options_that_do_not_fit(options, message):
    write_bytes("four", norms())
    write_bytes("five", norms(np.ones(5), np.ones(5)))
    with pytest.raises(BrisknetError, match=message):
        brisknet.load(write_bytes("net", rap3(LAYERS)), **options)


def test_the_options_are_only_for_quicknet(cli):
    brisknet.load(write_bytes("net", rap3(LAYERS))).save("a.model")
    with pytest.raises(BrisknetError, match=r"a\.model.*only they take window"):
        brisknet.load("a.model", window=3)
    assert "a.model does not start as QuickNet's" in cli("import a.model -o b.model", 2).err
    assert "is an input" in cli("import net -o net", 2).err


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("outputs", [2, 3])
def test_rows_are_predicted_and_trained_on(activation, outputs):
    layers, rows = random_layers(4, 6, 5, outputs), np.random.default_rng(1).normal(size=(50, 4))
    path = write_bytes("net", matlab(matrices_of(layers)))
    model, expected = (
        brisknet.load(path, output_activation=activation),
        forward(layers, rows, activation),
    )
    if activation == "identity":
        predict, targets = model.predict, expected
    else:
        predict, targets = model.predict_proba, np.arange(50) % outputs
        expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(predict(rows), expected, atol=1e-5)
    model.set_params(warm_start=True, max_iter=1, learning_rate_init=1e-4).fit(rows, targets)
    assert 0 < np.abs(predict(rows) - expected).max() < 0.02


def test_one_output_stands_for_the_second_of_two_classes():
    layers, rows = random_layers(4, 3, 1), np.eye(4)
    model = brisknet.load(write_bytes("net", rap3(layers)))
    expected = forward(layers, rows, "logistic")
    np.testing.assert_allclose(model.predict_proba(rows)[:, 1:], expected, atol=1e-6)
    with pytest.raises(BrisknetError, match="one output"):
        brisknet.load("net", output_activation="softmax")


@pytest.mark.parametrize(
    ("options", "normalised", "activation"),
    [
        ("--norms a.norms", lambda frames: (frames - MEANS) * RECIPROCALS, "softmax"),
        ("--norms a.norms --window 3", lambda frames: (frames - MEANS) * RECIPROCALS, "identity"),
        ("--window 3 --normalise utterance", lambda x: (x - x.mean(0)) / x.std(0), "softmax"),
        ("--window 3", lambda frames: frames, "identity"),
    ],
)
def test_an_imported_network_predicts_a_pfile(cli, options, normalised, activation):
    random = np.random.default_rng(2)
    sequences = [random.normal(MEANS, 1 / RECIPROCALS, (length, 4)) for length in (3, 20, 7)]
    write_pfile("a.pfile", sequences)
    write_bytes("a.norms", norms())
    write_bytes("net.wts", rap3(LAYERS))
    said = cli(f"import net.wts {options} --output-activation {activation}").err
    assert "net.model: a 12-5-3 network" in said and "3 frames of 4 features" in said
    cli("predict net.model a.pfile -o posteriors.npy")
    windows = [sliding_window_view(normalised(each), (3, 4)).reshape(-1, 12) for each in sequences]
    expected = forward(LAYERS, np.vstack(windows), activation)
    np.testing.assert_allclose(np.load("posteriors.npy"), expected, atol=1e-4)


def test_other_commands_open_the_weights_themselves(cli):
    write_bytes("net.mat", matlab(matrices_of(LAYERS)))
    assert "whole rows of 12 numbers" in cli("import net.mat").err
    assert json.loads(cli("inspect net.mat --json").out)["network"] == "12-5-3"
    cli("export net.mat net.h")
    assert "net_predict" in Path("net.h").read_text()
