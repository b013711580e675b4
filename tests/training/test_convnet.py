"""`ConvNetClassifier`, as a user has it."""

import json
import math
import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import safetensors
from helpers import image_parameters, image_topology, randomly_pruned
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score

import brisknet
from brisknet import BrisknetError, ConvNetClassifier, DivergenceError, ModelFileError
from brisknet.formats import model_file
from brisknet.layers import AvgPool2D, BatchNorm, Conv2D, Dense, Dropout, MaxPool2D
from brisknet.model.network import Net
from brisknet.model.stages import Extent
from brisknet.training.architectures import layers_for

SMALL = [Conv2D(8, 4), MaxPool2D(9)]
EVERY_KIND = [
    Conv2D(6, (3, 3), padding="same", activation="identity"),
    BatchNorm(activation="relu", momentum=0.2),
    MaxPool2D(),
    Dropout(0.1),
    Conv2D(8, (2, 3), (1, 2), 1),
    AvgPool2D(),
    Dense(16),
    Dropout(0.1),
]


def strokes(count, seed):
    """A short line, level, upright or slanting, at any place in noise: no one pixel tells which."""
    random, along = np.random.default_rng(seed), np.arange(4)
    images, kinds = random.integers(0, 90, (count, 12, 12), np.uint8), np.arange(count) % 3
    for image, kind, (top, left) in zip(images, kinds, random.integers(0, 9, (count, 2))):
        image[top + along * (kind > 0), left + along * (kind != 1)] = 255
    return images, kinds


X, Y = strokes(300, seed=0)
X_TEST, Y_TEST = strokes(150, seed=1)


def classifier(architecture=SMALL, **settings):
    usual = {"max_iter": 12, "batch_size": 16, "learning_rate_init": 0.02, "random_state": 0}
    return ConvNetClassifier(architecture, **usual | settings)


def varied(**settings):
    """With everything that is drawn at random or kept between steps."""
    return classifier(EVERY_KIND, **{"max_iter": 2, "flip": True, "crop": 1} | settings)


def assert_same_bits(first, second):
    np.testing.assert_array_equal(first.predict_proba(X_TEST), second.predict_proba(X_TEST))


@pytest.fixture
def saved(tmp_path):
    varied(max_iter=1).fit(X[:30], Y[:30]).save(tmp_path / "a.model")
    return tmp_path / "a.model"


@pytest.mark.parametrize(
    "model",
    [
        ConvNetClassifier(max_iter=40, random_state=0),
        ConvNetClassifier("small_vgg", filters=(8, 8), batch_size=16, max_iter=15, random_state=0),
        classifier(),
        classifier(solver="sgd", crop=1),
    ],
    ids=["lenet5", "small_vgg", "own layers", "sgd"],
)
def test_it_finds_a_stroke_wherever_it_is(model):
    assert clone(model).fit(X, Y).score(X_TEST, Y_TEST) > 0.8


def test_dense_layers_alone_do_not():
    assert classifier([]).fit(X, Y).score(X_TEST, Y_TEST) < 0.6


def described(model, shape, outputs):
    topology = image_topology(layers_for(model, Extent(*shape)), shape, outputs=outputs)
    count = sum(math.prod(topology.shapes()[name]) for name in topology.learnt())
    return topology, count


@pytest.mark.parametrize("side", [28, 32])
def test_lenet5_has_its_usual_shapes_and_count(side):
    topology, count = described(ConvNetClassifier(), (side, side, 1), 10)
    shapes = [str(each.result) for each in topology.stages[1:]]
    assert shapes == ["28x28x6", "14x14x6", "10x10x16", "5x5x16"]
    assert [each.units for each in topology.layers] == [120, 84, 10]
    assert count == 61_706


def test_vgg16_has_its_published_count():
    topology, count = described(ConvNetClassifier("vgg16"), (224, 224, 3), 1000)
    assert (len(topology.convolutions), len(topology.layers)) == (13, 3)
    assert topology.stages[-1].result.shape == (7, 7, 512)
    assert count == 138_357_544


def test_a_named_architecture_is_adjusted():
    model = ConvNetClassifier(
        "small_vgg", filters=(4, 6), filter_sizes=(5, 3), hidden_layer_sizes=7
    )
    topology, _ = described(model, (12, 10, 3), 2)
    assert [topology.shapes()[each.weights] for each in topology.weighted] == [
        *[(5, 5, 3, 4), (5, 5, 4, 4), (3, 3, 4, 6), (3, 3, 6, 6)],
        *[(3 * 2 * 6, 7), (7, 2)],
    ]


@pytest.mark.parametrize(
    "targets",
    [
        lambda kinds: kinds == 1,
        lambda kinds: np.array(["level", "upright", "slanting"])[kinds],
        lambda kinds: np.column_stack([kinds > 0, kinds != 1]).astype(int),
    ],
    ids=["binary", "strings", "multi-label"],
)
def test_kinds_of_target(targets):
    model, expected = classifier().fit(X, targets(Y)), targets(Y_TEST)
    predicted, probabilities = model.predict(X_TEST), model.predict_proba(X_TEST)
    assert (predicted.shape, predicted.dtype) == (expected.shape, expected.dtype)
    assert (predicted == expected).mean() > 0.9
    if expected.ndim == 2:
        assert ((probabilities > 0.5) == predicted).all()
    else:
        assert (model.classes_[probabilities.argmax(axis=1)] == predicted).all()
        np.testing.assert_allclose(probabilities.sum(axis=1), 1, 1e-5)


def test_images_without_weight_teach_nothing():
    images, labels = np.concatenate([X, X, X]), np.concatenate([Y, (Y + 1) % 3, (Y + 1) % 3])
    model = classifier().fit(images, labels, sample_weight=np.arange(900) < 300)
    assert model.score(X_TEST, Y_TEST) > 0.9


def test_class_weights_move_the_odds():
    blank = np.zeros((40, 12, 12), np.uint8)
    model = classifier(class_weight={0: 1, 1: 3}, batch_size=40, max_iter=200)
    model.fit(blank, np.arange(40) % 2)
    np.testing.assert_allclose(model.predict_proba(blank[:1]), [[0.25, 0.75]], atol=0.02)


def test_validation_scores_what_predict_gives_and_does_not_disturb_training():
    model = varied(max_iter=3).fit(X, Y, X_val=X_TEST, y_val=Y_TEST)
    history = model.history_
    assert len(history["validation_loss"]) == len(history["loss"]) == model.n_iter_ == 3
    assert history["validation_score"][-1] == pytest.approx(model.score(X_TEST, Y_TEST))
    expected = log_loss(Y_TEST, model.predict_proba(X_TEST))
    assert history["validation_loss"][-1] == pytest.approx(expected, rel=1e-4)
    assert_same_bits(model, varied(max_iter=3).fit(X, Y))


def test_early_stopping_keeps_the_best_epoch_with_its_running_figures():
    model, wrong = varied(early_stopping=True, n_iter_no_change=3, max_iter=50), (Y_TEST + 1) % 3
    history = model.fit(X, Y, X_val=X_TEST, y_val=wrong).history_
    best = np.argmax(history["validation_score"])
    assert best + 3 < model.n_iter_ < 50
    expected = log_loss(wrong, model.predict_proba(X_TEST))
    assert history["validation_loss"][best] == pytest.approx(expected, rel=1e-4)


def test_early_stopping_holds_images_out():
    model = classifier(early_stopping=True, n_iter_no_change=2, max_iter=200).fit(X, Y)
    assert len(model.history_["validation_score"]) == model.n_iter_ < 200


def test_warm_start_goes_on_with_the_same_layers_only():
    model = classifier(warm_start=True).fit(X, Y)
    losses = model.set_params(max_iter=1).fit(X, Y).history_["loss"]
    assert len(losses) == 13 and losses[-1] < losses[0] / 3
    with pytest.raises(BrisknetError, match="warm_start=False"):
        model.set_params(architecture=[Conv2D(9, 4), MaxPool2D(9)]).fit(X, Y)


def test_partial_fit_learns_from_pieces():
    model = classifier()
    with pytest.raises(BrisknetError, match="classes must be passed"):
        model.partial_fit(X, Y)
    for piece in np.split(np.arange(300), 3) * 10:
        model.partial_fit(X[piece], Y[piece], classes=[0, 1, 2])
    assert model.score(X_TEST, Y_TEST) > 0.9


def test_scikit_learn_clones_and_cross_validates_it():
    model = classifier().fit(X, Y)
    assert clone(model).get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        clone(model).predict(X)
    assert cross_val_score(model, X, Y, cv=3).min() > 0.85


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_the_same_seed_gives_the_same_bits(n_jobs):
    first, second, other = (
        varied(random_state=each, n_jobs=n_jobs).fit(X, Y) for each in (0, 0, 1)
    )
    assert_same_bits(first, second)
    assert first.history_["loss"] != other.history_["loss"]


@pytest.mark.parametrize("change", [{"flip": False}, {"crop": 0}, {"shuffle": False}], ids=str)
def test_each_source_of_variety_reaches_training(change):
    assert varied(**change).fit(X, Y).history_["loss"] != varied().fit(X, Y).history_["loss"]


def test_the_type_and_layout_of_pixels_do_not_matter_and_their_scale_hardly_does():
    expected = varied().fit(X, Y)
    for images in (X[..., None], X.astype(float), X.astype(int).tolist(), np.asfortranarray(X)):
        assert_same_bits(varied().fit(images, Y), expected)
    assert classifier().fit(X / 1e4 - 3, Y).score(X_TEST / 1e4 - 3, Y_TEST) > 0.9


def test_bytes_are_not_copied():
    images, labels = np.zeros((16_000, 64, 64), np.uint8), np.arange(16_000) % 2
    images.flags.writeable = False
    model = classifier([Conv2D(1, 1, 64)], max_iter=1, batch_size=64)
    tracemalloc.start()
    try:
        model.fit(images, labels).predict(images)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.75 * images.nbytes


def reloaded(model, path):
    model.save(path)
    return brisknet.load(path)


@pytest.mark.parametrize("copy", [reloaded, lambda model, path: pickle.loads(pickle.dumps(model))])
def test_a_copy_predicts_and_trains_on_as_the_original_does(copy, tmp_path):
    model = varied().partial_fit(X, Y, classes=[0, 1, 2])
    other = copy(model, tmp_path / "a.model")
    assert type(other) is ConvNetClassifier
    assert list(other.architecture) == EVERY_KIND
    assert other.history_ == model.history_
    assert_same_bits(other, model)
    assert_same_bits(other.partial_fit(X, Y), model.partial_fit(X, Y))


def write_pruned(path, density):
    content, topology = model_file.read(path), image_topology(EVERY_KIND, (12, 12, 1), domain=4)
    network = Net(*randomly_pruned(topology, image_parameters(topology), density))
    model = replace(content.model, members=(network,))
    model_file.write(path, replace(content, model=model, state=content.state.without_solver()))
    return network


def stored(path):
    with safetensors.safe_open(path, "numpy") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return file.metadata()["description"], tensors


@pytest.mark.parametrize("density", [0, 0.2, 1])
def test_pruned_weights_are_stored_as_bits_and_the_values_that_are_left(saved, density):
    network, (_, tensors) = write_pruned(saved, density), stored(saved)
    weights = network.parameters["conv1.weights"].ravel()
    assert tensors["members/0/conv1.weights"].tolist() == weights[weights != 0].tolist()
    bits = "".join(f"{each:08b}" for each in tensors["members/0/conv1.weights.kept"])
    assert bits == "".join("01"[bool(each)] for each in weights)
    (loaded,) = model_file.read(saved).model.members
    assert loaded.topology == network.topology
    np.testing.assert_equal(loaded.parameters, network.parameters)


def assert_refused(path, description, tensors):
    """The checksum is right, so that it is the content that is judged."""
    model_file._FORMAT.write(path, description, tensors)
    with pytest.raises(ModelFileError, match="is damaged") as refusal:
        brisknet.load(path)
    assert "checksum" not in str(refusal.value)


@pytest.mark.parametrize("name", ["conv1.weights", "conv1.weights.kept"])
@pytest.mark.parametrize("stop", [1, -1])
def test_pruned_weights_that_do_not_match_their_bits_are_refused(saved, name, stop):
    write_pruned(saved, 0.2)
    (description, tensors), name = stored(saved), f"members/0/{name}"
    tensors[name] = tensors[name][:stop]
    assert_refused(saved, description, tensors)


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("pixels.source.height", 13),
        ("pixels.source.height", 12.0),
        ("pixels.kind", "normalisation"),
        ("conv1.filters", 7),
        ("conv1.activation", "swish"),
        ("conv1.activation", "softmax"),
        ("conv1.window", None),
        ("conv1.window.stride", [0, 1]),
        ("conv1.window.stride", [1, 1, 1]),
        ("conv1.window.before", [1.5, 1]),
        ("conv1.window.after", [9, 9]),
        ("conv1.domain", None),
        ("conv1.domain.taps", 5),
        ("conv1.domain.points", ["0", "1", "-1", "2", "2"]),
        ("conv1.domain.points", ["0", "1", "-1", "2", "1/0"]),
        ("conv1.domain.points", ["0", "1", "-1", "2", "two"]),
        ("norm1.activation", "swish"),
        ("norm1.epsilon", -1),
        ("norm1.momentum", "fast"),
        ("pool1.name", "norm1"),
        ("pool1.takes", "median"),
        ("pool1.kind", "unpooling"),
        ("pool2.window.size", [0, 2]),
        ("pool1.window", {"kind": "window", "size": [1, 1], "stride": [3, 3], "before": [4, 4]}),
        ("encoding.breadth", 11),
        ("topology.stages", []),
        ("first layer.layer", "Conv3D"),
        ("first layer.filters", 0),
    ],
    ids=str,
)
def test_a_damaged_description_of_stages_is_refused(saved, place, value):
    write_pruned(saved, 0.5)
    brisknet.load(saved)
    text, tensors = stored(saved)
    description, (*path, last) = json.loads(text), place.split(".")
    (topology,) = description["members"]
    part = description | {each["name"]: each for each in topology["stages"]}
    part |= {"topology": topology, "first layer": description["settings"]["architecture"][0]}
    for key in path:
        part = part[key]
    assert last in part
    part[last] = value
    assert_refused(saved, json.dumps(description), tensors)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"architecture": [Conv2D(4, 5), MaxPool2D(), Conv2D(4, 5)]},
            r"Layer 3, Conv2D\(filters=4.* 12x12x1: .*5x5 is larger than its input of 4x4",
        ),
        ({"architecture": [MaxPool2D(2, padding=2)]}, "Layer 1, MaxPool2D.*padding must be less"),
        ({"architecture": "vgg16"}, "Layer 14, MaxPool2D"),
        ({"architecture": "resnet"}, "architecture must be .*'lenet5'"),
        ({"architecture": [Conv2D]}, "list of brisknet.layers"),
        ({"architecture": SMALL, "filters": 4}, "filters adjusts an architecture that has a name"),
        ({"filter_sizes": (3, 3, 3)}, "they have 2 and 3"),
        ({"crop": -1}, "crop must be"),
    ],
)
def test_settings_that_cannot_work_are_named(settings, message):
    with pytest.raises(BrisknetError, match=message):
        ConvNetClassifier(**settings).fit(X, Y)


def test_images_that_cannot_be_used_are_named():
    model, spoilt = classifier(max_iter=1).fit(X, Y), X.astype(float)
    spoilt[7, 3, 3] = np.nan
    for call in (model.predict, lambda images: clone(model).fit(images, Y)):
        with pytest.raises(BrisknetError, match="NaN, first in image 7"):
            call(spoilt)
        with pytest.raises(BrisknetError, match="reshape"):
            call(X.reshape(300, -1))
    with pytest.raises(BrisknetError, match=r"\(12, 12, 1\).*of X are \(12, 11, 1\)"):
        model.predict(X[:, :, 1:])
    with pytest.raises(BrisknetError, match=r"of X_val are \(12, 11, 1\)"):
        model.fit(X, Y, X_val=X[:, :, 1:], y_val=Y)


@pytest.mark.parametrize("architecture", [SMALL, EVERY_KIND], ids=["plain", "normalised"])
def test_divergence_is_reported_and_leaves_the_model_as_it_was(architecture):
    wild = {"solver": "sgd", "learning_rate_init": 1e30}
    fresh = classifier(architecture, **wild)
    with pytest.raises(DivergenceError, match="learning_rate_init"):
        fresh.fit(X, Y)
    with pytest.raises(NotFittedError):
        fresh.predict(X)
    model = classifier(architecture, max_iter=1, warm_start=True).fit(X, Y)
    before = pickle.loads(pickle.dumps(model))
    with pytest.raises(DivergenceError):
        model.set_params(**wild).fit(X, Y)
    assert_same_bits(model, before)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([Dense(4), BatchNorm()], "normalisation would see one value"),
        ([Conv2D(1, 101, padding="same")], "in too many ways"),
    ],
)
def test_layers_that_could_not_be_trained_are_refused(layers, message):
    with pytest.raises(BrisknetError, match=message):
        ConvNetClassifier(layers, batch_size=1).fit(np.zeros((2, 128, 128)), [0, 1])
