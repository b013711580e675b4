"""Models of images in ONNX Runtime, and pruned ones in every format."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import (
    image_parameters,
    image_topology,
    predictions,
    random_images,
    random_parameters,
    randomly_pruned,
)

from brisknet import BrisknetError, ConvNetClassifier
from brisknet.backends.reference import ReferenceBackend
from brisknet.data.decoding import Classes, Regression
from brisknet.data.encoding import Pixels, Unchanged
from brisknet.formats.exporting import write
from brisknet.layers import AvgPool2D, BatchNorm, Conv2D, Dense, Dropout, MaxPool2D
from brisknet.model.model import Model
from brisknet.model.network import Net, perceptron
from brisknet.model.stages import Window

IMAGES = np.random.default_rng(0).integers(0, 256, (60, 12, 14, 3), np.uint8)
THIRDS = np.arange(60) % 3
IMAGES[np.arange(60), :, :, THIRDS] //= 2
LEVELS = onnxruntime.GraphOptimizationLevel


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def session(level=LEVELS.ORT_ENABLE_ALL):
    onnx.checker.check_model("a.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 1, level
    return onnxruntime.InferenceSession("a.onnx", options)


def export(*networks):
    pixels = Pixels(*networks[0].topology.stages[0].source.shape)
    write(Path("a.onnx"), Model(pixels, networks, Classes(np.arange(3), 3)))


def by_reference(network, rows):
    reference = ReferenceBackend(network.topology)
    reference.load(network.parameters)
    return predictions(reference, rows)


def assert_runs_like_reference(*networks):
    """With and without the runtime's rewriting, which changes layouts and merges nodes."""
    export(*networks)
    topology = networks[0].topology
    rows = random_images(topology, 5)
    images = rows.reshape(5, *topology.stages[0].source.shape).astype(np.float32)
    expected = np.mean([by_reference(each, rows) for each in networks], axis=0)
    assert np.ptp(expected, axis=0).max() > 0.003  # or the images would hardly matter
    for runtime in map(session, [LEVELS.ORT_DISABLE_ALL, LEVELS.ORT_ENABLE_ALL]):
        for count in (5, 1):
            labels, probabilities = runtime.run(None, {"X": images[:count]})
            np.testing.assert_allclose(probabilities, expected[:count], atol=1e-5)
            assert labels.tolist() == expected[:count].argmax(axis=1).tolist()


def network(layers, shape=(9, 12, 3), domain=0, seed=0):
    topology = image_topology(layers, shape, domain)
    return Net(topology, image_parameters(topology, seed))


@pytest.mark.parametrize(
    "layers",
    [
        [],
        [Conv2D(5, (2, 4), padding="same")],
        [Conv2D(16, (4, 3), (2, 3), "same", activation="tanh")],
        [Conv2D(5, 2, (1, 3), (3, 4), activation="logistic"), Conv2D(4, 1, activation="identity")],
        [MaxPool2D()],
        [MaxPool2D((4, 3), (3, 2), "same")],
        [Conv2D(16, activation="identity"), MaxPool2D(3, 2, (2, 1))],
        [AvgPool2D((2, 5))],
        [AvgPool2D((4, 3), (3, 2), "same")],
        [Conv2D(16), AvgPool2D(3, 2, (1, 2))],
        [AvgPool2D((9, 12))],
        [BatchNorm(epsilon=0.5), Conv2D(16, padding=1), BatchNorm(activation="tanh")],
        [Conv2D(4, activation="identity"), BatchNorm(activation="relu"), Dropout()],
        [Dense(6, activation="tanh"), BatchNorm(), Dense(9)],
    ],
    ids=lambda layers: "-".join(type(each).__name__ for each in layers),
)
def test_every_stage_and_window(layers):
    assert_runs_like_reference(network(layers))


@pytest.mark.parametrize(("outputs", "size"), [(2, 3), (4, 3), (2, 5), (3, 4), (4, 2)])
@pytest.mark.parametrize("padding", [0, "same", (1, 6)], ids=str)
@pytest.mark.parametrize("shape", [(9, 12, 1), (6, 5, 16)], ids=str)
def test_weights_in_winograds_domain(outputs, size, padding, shape):
    layers = [Conv2D(16, size, padding=padding), Conv2D(3, size, padding="same"), BatchNorm()]
    assert_runs_like_reference(network(layers, shape, domain=outputs))


@pytest.mark.parametrize("domain", [0, 4])
def test_each_edge_has_its_own_padding(domain):
    topology = image_topology([Conv2D(4, padding=2), AvgPool2D(5, 2, 2)], (9, 12, 3), domain)
    first_stage, convolution, pooling = topology.stages
    convolution = replace(convolution, window=Window((3, 3), (1, 1), (4, 1), (0, 3)))
    pooling = replace(pooling, window=Window((5, 5), (2, 2), (3, 0), (1, 4)))
    topology = replace(topology, stages=(first_stage, convolution, pooling))
    assert_runs_like_reference(Net(topology, image_parameters(topology)))


def test_members_are_averaged():
    assert_runs_like_reference(network([Conv2D(4)], domain=2), network([MaxPool2D()], seed=1))


def test_a_file_in_winograds_domain_is_hardly_larger_than_its_weights():
    wide = network([Conv2D(64), Conv2D(64), MaxPool2D(5)], domain=4)
    export(wide)
    assert Path("a.onnx").stat().st_size < 1.03 * 4 * wide.topology.connections()


@pytest.mark.parametrize(
    "y",
    [np.array(["ant", "bee", "é"])[THIRDS], THIRDS > 0, np.eye(3, dtype=int)[THIRDS]],
    ids=["strings", "binary", "multi-label"],
)
def test_a_fitted_classifier_from_raw_pixels(y):
    model = ConvNetClassifier("small_vgg", filters=[4], max_iter=5, random_state=0).fit(IMAGES, y)
    model.export("a.onnx")
    labels, probabilities = session().run(None, {"X": IMAGES.astype(np.float32)})
    np.testing.assert_allclose(probabilities, model.predict_proba(IMAGES), atol=1e-4)
    assert labels.tolist() == model.predict(IMAGES).tolist()


def test_the_file_describes_itself_and_lets_runtimes_merge_relu():
    export(network([Conv2D(4), Conv2D(2)], (9, 12, 1), domain=2))
    runtime, file = session(), onnx.load("a.onnx")
    ends = [*runtime.get_inputs(), *runtime.get_outputs()]
    assert [(each.name, each.type, each.shape) for each in ends] == [
        ("X", "tensor(float)", ["N", 9, 12, 1]),
        ("label", "tensor(int64)", ["N"]),
        ("probabilities", "tensor(float)", ["N", 3]),
    ]
    assert {each.key: json.loads(each.value) for each in file.metadata_props} == {
        "classes": [0, 1, 2]
    }
    assert [(each.domain, each.version) for each in file.opset_import] == [("", 17)]
    assert [each.op_type for each in file.graph.node].count("Relu") == 2


def test_fann_points_to_the_others_and_writes_nothing(cli):
    name, model = "a.NET", ConvNetClassifier([MaxPool2D()], max_iter=1).fit(IMAGES, THIRDS)
    with pytest.raises(BrisknetError, match=r"cannot hold convolutions.* \.h or \.onnx"):
        model.export(name)
    assert not list(Path().iterdir())
    model.save("a.model")
    assert ".onnx" in cli(f"export a.model {name}", status=2).err
    cli("export a.model a.onnx")
    assert sorted(each.name for each in Path().iterdir()) == ["a.model", "a.onnx"]


@pytest.mark.parametrize("domain", [0, 2])
def test_pruned_filters(domain):
    whole = network([Conv2D(8), MaxPool2D(), Dense(9)], domain=domain)
    assert_runs_like_reference(Net(*randomly_pruned(whole.topology, whole.parameters, 0.4)))


@pytest.mark.parametrize("suffix", [".onnx", ".h", ".net"])
def test_pruned_dense_layers_export_as_any_others_with_those_zeros_do(suffix):
    plain, files = perceptron([6, 9, 2], "tanh", "identity"), []
    pruned, parameters = randomly_pruned(plain, random_parameters(plain), 0.3)
    for topology in (plain, pruned):
        path = Path(f"a{suffix}")
        write(path, Model(Unchanged(6), (Net(topology, parameters),), Regression(2)))
        files.append(path.read_bytes())
    assert files[0] == files[1]
