"""A model file whose checksum is right, but whose fields are not, is refused or else works."""

import json
import random
import warnings
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
import safetensors.numpy
from stored.common import examples

import brisknet
from brisknet import BrisknetError, ModelFileError
from brisknet.api import description
from brisknet.events import Listener
from brisknet.formats import sealed

STORED = Path(__file__).parents[1] / "stored" / "1"
NEWER = ("net-of-images", "net-of-sequences", "net-of-tokens", "formulas")
NAMES = [*sorted(each.stem for each in STORED.glob("models/*.model")), *NEWER]
GONE = object()
STRANGERS = [GONE, None, True, -1, 0, 1.5, 2**31 - 1, 2**70, float("nan"), 1e300, "x", [], [1], {}]


def opened(name):
    folder = STORED.with_name("2") if name in NEWER else STORED
    path = folder / f"models/{name}.model"
    with safetensors.safe_open(path, "numpy") as file:
        description = json.loads(file.metadata()["description"])
    X, y = examples(folder / "data" / json.loads(path.with_suffix(".json").read_text())["data"])
    return description, safetensors.numpy.load_file(path), X, y


def fields_in(value, place=()):
    """Of a list of plain values, only the first and the last."""
    if isinstance(value, list):
        is_plain = not any(isinstance(each, dict) for each in value)
        keys = [at for at in range(len(value)) if not is_plain or at in (0, len(value) - 1)]
    else:
        keys = value if isinstance(value, dict) else ()
    for key in keys:
        yield (*place, key), value[key]
        yield from fields_in(value[key], (*place, key))


def replacements(place, value, fields):
    """Values of other types, values a little off, and those of like fields elsewhere."""
    near = []
    if type(value) in (int, float):
        near = [value + 1, value - 1, float(value), value * 1000]
    elif isinstance(value, list):
        near = [value[1:], value + value[-1:], value[::-1], [value]]
    alike = {json.dumps(each) for at, each in fields if at[-1] == place[-1] and each != value}
    return [*STRANGERS, *near, *map(json.loads, sorted(alike)[:6])]


def write_altered(path, description, tensors, place, value):
    description = deepcopy(description)
    holder = reduce(getitem, place[:-1], description)
    if value is GONE:
        del holder[place[-1]]
    else:
        holder[place[-1]] = value
    write(path, description, tensors)


def write(path, description, tensors):
    text = json.dumps(description)
    metadata = {"format": "brisknet", "version": "1", "description": text}
    metadata["sha256"] = sealed._checksum(text, tensors)
    path.write_bytes(safetensors.numpy.save(tensors, metadata))


def use(path, X, y):
    """Whatever a command cannot do with a sound model, it says in a `BrisknetError`."""
    try:
        model = brisknet.load(path)
    except ModelFileError:
        return
    uses = [
        lambda: model.predict(X),
        lambda: hasattr(model, "predict_proba") and model.predict_proba(X),
        lambda: description.inspect(path, None, False, None, Listener()),
        *(lambda s=s: model.export(path.with_suffix(s)) for s in (".onnx", ".h", ".net")),
        lambda: model.partial_fit(X, y),
    ]
    for each in uses:
        with suppress(BrisknetError), warnings.catch_warnings(action="ignore"):
            each()


@pytest.mark.sampled(every=11)
@pytest.mark.parametrize("name", NAMES)
def test_every_field_altered(tmp_path, name):
    """Each field gets one other value. Of the many settings, only a few do."""
    (description, tensors, X, y), chance = opened(name), random.Random(name)
    fields = list(fields_in(description))
    chance.shuffle(fields)
    by_path = {
        (*(key for key in at if isinstance(key, str)), len(at)): (at, value) for at, value in fields
    }
    for place, value in by_path.values():
        if place[0] in ("settings", "history", "state") and chance.random() > 0.1:
            continue
        other = chance.choice(replacements(place, value, fields))
        print(place, other)
        write_altered(tmp_path / "a.model", description, tensors, place, other)
        use(tmp_path / "a.model", X, y)


LAYER = ("members", 0, "layers", 0)


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("mlp-classifier", ("decoding", "labels", "values"), []),
        ("mlp-classifier", ("decoding", "labels", "values"), [0, 0, 1]),
        ("mlp-classifier", ("decoding", "labels", "values"), [[0], [1], [2]]),
        ("mlp-classifier", ("estimator",), "MLPRegressor"),
        ("mlp-classifier", ("estimator",), "ConvNetClassifier"),
        ("mlp-classifier", ("settings", "n_jobs"), "x"),
        ("mlp-classifier", ("settings", "class_weight"), 1),
        ("mlp-classifier", ("settings", "cluster"), "local:1"),
        ("mlp-classifier", (*LAYER, "activation"), "softmax"),
        ("mlp-classifier", (*LAYER, "units"), 2**31 - 1),
        ("mlp-classifier", (*LAYER, "limit"), -1),
        ("mlp-classifier", ("history", "loss"), ["x"]),
        ("mlp-classifier", ("state", "seed"), -1),
        ("mlp-regressor", ("decoding", "mean"), [1] * 7),
        ("mlp-regressor", ("encoding", "names"), ["only"]),
        ("cascade-classifier", ("history",), {}),
        ("cascade-classifier", ("history", "validated"), [99]),
        ("tabular-regressor", ("encoding", "primitives", 0, "name"), "absent"),
        ("tabular-regressor", ("encoding", "primitives", 0, "scale"), 0),
        ("tabular-regressor", ("members", 0, "layers", -1, "activation"), "relu"),
        ("tabular-regressor", (*LAYER, "activation"), "step"),
        ("tabular-regressor", ("state", "folds"), []),
        ("sparse", ("encoding", "columns"), 1),
        ("sparse", ("encoding", "scales", "values"), [1]),
        ("pruned-winograd", ("members", 0, "stages", 1, "domain", "points", 0), "1e999999999"),
        ("net-of-tokens", ("encoding", "shape"), [2, 3]),
        ("net-of-tokens", ("decoding", "shape"), [3]),
        ("net-of-tokens", ("estimator",), "MLPRegressor"),
        ("net-of-tokens", ("members", 0, "logits"), "absent"),
        ("net-of-tokens", ("members", 0, "nodes", 2, "shape"), [2**30, 2**30]),
        ("net-of-tokens", ("settings", "loss", "terms"), [["add", 0, 0]]),
        ("formulas", (*LAYER, "activation", "terms"), [["variable", 1]]),
    ],
)
def test_what_would_fail_later_is_refused_at_once(tmp_path, name, place, value):
    write_altered(tmp_path / "a.model", *opened(name)[:2], place, value)
    with pytest.raises(ModelFileError, match="is damaged") as refusal:
        brisknet.load(tmp_path / "a.model")
    assert "checksum" not in str(refusal.value)


def test_a_moment_must_fit_a_parameter(tmp_path):
    description, tensors, _, _ = opened("mlp-classifier")
    name = next(name for name in tensors if name.startswith("moments/"))
    for other in ({name: tensors[name][:1]}, {"moments/absent.mean": tensors[name]}):
        write(tmp_path / "a.model", description, tensors | other)
        with pytest.raises(ModelFileError, match="fits no parameter"):
            brisknet.load(tmp_path / "a.model")
