import errno
import os
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy
from helpers import random_parameters

import brisknet
from brisknet import MLPClassifier, MLPRegressor, ModelFileError
from brisknet.data.column_source import Source
from brisknet.data.decoding import MultiLabel, Regression
from brisknet.data.encoding import ByColumn, Windowed
from brisknet.data.primitives import Standardised
from brisknet.data.sequences.framing import Framing, LogMel
from brisknet.data.sequences.lagged import Lagged, Traits
from brisknet.data.timing.steps import Step
from brisknet.data.timing.timeline import Timing
from brisknet.formats import model_file, sealed
from brisknet.model.model import History, Model, TrainingState
from brisknet.model.network import Net, perceptron

X = np.random.default_rng(0).standard_normal((60, 4), np.float32)
NUMBERS = X[:, :3].argmax(axis=1)

MEAN, SCALE, STEPS = np.array([1.5, -2]), np.array([0.1, 3]), Regression(2, (1, 2), (3, 4))
TABLE = ByColumn.scaling((Standardised("a", 0, 1), Standardised("b", 2, 3)), named=True)
WINDOWS = Windowed(Framing(3, 1), MEAN, SCALE, "sequence", LogMel(8000, 2))
TIMING = Timing((Source("day", "date"),), ("shop",), Step(86400.0, weekdays=(0, 1, 2, 3, 4)))
TRAITS = Traits(), Traits(5.0, 2.0, (0.0, 9.0, 1.0, 4.0), True, (-999.0,), (0.25, 0.75))
LAGS = Lagged(4, 2, TABLE.sources, 1, MEAN, SCALE, True, timing=TIMING, traits=TRAITS)


@pytest.fixture
def saved(tmp_path):
    MLPClassifier(5, max_iter=2).fit(X, NUMBERS).save(tmp_path / "a.model")
    return tmp_path / "a.model"


@pytest.mark.parametrize(
    "y",
    [
        NUMBERS.astype(np.int8),
        NUMBERS.astype(float),
        NUMBERS > 0,
        np.array(["é", "=b", "c\n"])[NUMBERS],
        np.array(["a", "b", "c"], object)[NUMBERS],
        np.datetime64("2020-01-01") + NUMBERS,
        NUMBERS.astype("timedelta64[h]"),
        (X > 0).astype(int),
    ],
    ids=lambda y: f"{y.dtype}-{y.ndim}",
)
def test_labels_come_back_as_they_were(tmp_path, y):
    model = MLPClassifier(max_iter=2).fit(X, y)
    model.save(tmp_path / "a.model")
    loaded = brisknet.load(str(tmp_path / "a.model"))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_settings_names_and_history_come_back(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = MLPClassifier(
        (np.int64(5), 4), class_weight={np.int64(0): 2.0}, n_iter_no_change=np.inf, max_iter=3
    ).fit(frame, NUMBERS)
    model.save(tmp_path / "a.model")
    loaded = brisknet.load(tmp_path / "a.model")
    assert loaded.get_params() == model.get_params()
    assert loaded.history_ == model.history_
    assert loaded.feature_names_in_.tolist() == list("abcd")


def test_save_load_and_continue_equals_an_unbroken_run(tmp_path):
    model = MLPRegressor(dropout=0.1, batch_size=7, random_state=np.random.RandomState(0))
    model.partial_fit(X, X[:, 0]).save(tmp_path / "a.model")
    loaded = brisknet.load(tmp_path / "a.model")
    assert (
        loaded.partial_fit(X, X[:, 1]).predict(X) == model.partial_fit(X, X[:, 1]).predict(X)
    ).all()


def test_the_members_of_a_model_are_averaged(tmp_path):
    models = [MLPRegressor(hidden_layer_sizes=size, max_iter=2).fit(X, X[:, 0]) for size in (3, 8)]
    models[0].save(tmp_path / "a.model")
    content = model_file.read(tmp_path / "a.model")
    members = tuple(each._trainer.model.members[0] for each in models)
    model_file.write(
        tmp_path / "a.model", replace(content, model=replace(content.model, members=members))
    )
    expected = (models[0].predict(X) + models[1].predict(X)) / 2
    np.testing.assert_allclose(brisknet.load(tmp_path / "a.model").predict(X), expected, atol=1e-6)


def test_every_truncation_and_flipped_bit_is_noticed(saved):
    whole, expected = saved.read_bytes(), brisknet.load(saved).predict_proba(X)
    header_end = 8 + int.from_bytes(whole[:8], "little")
    for place in range(0, len(whole), 3):
        saved.write_bytes(whole[:place])
        with pytest.raises(ModelFileError, match="damaged" if place else "is empty"):
            brisknet.load(saved)
        saved.write_bytes(
            whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        )
        try:
            loaded = brisknet.load(saved)
        except ModelFileError:
            continue
        assert place < header_end  # such as the white space that pads it
        assert (loaded.predict_proba(X) == expected).all()


def test_foreign_files_are_named_as_such(saved):
    for content in (pickle.dumps([1]), b"a,b\n1,2\n", safetensors.numpy.save({"x": X})):
        saved.write_bytes(content)
        with pytest.raises(ModelFileError, match="not a brisknet model"):
            brisknet.load(saved)
    with pytest.raises(FileNotFoundError):
        brisknet.load(saved.with_name("absent"))


def test_a_newer_format_asks_for_an_upgrade(saved, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(model_file, "_FORMAT", replace(model_file._FORMAT, version=99))
        brisknet.load(saved).save(saved)
    with pytest.raises(ModelFileError, match=r"newer brisknet.*upgrade"):
        brisknet.load(saved)


def test_arrays_that_do_not_fit_the_layers_are_refused(saved):
    content = model_file.read(saved)
    content.model.members[0].parameters["output.weights"] = np.zeros((1, 1), np.float32)
    model_file._FORMAT.write(saved, *model_file.taken_apart(content))
    with pytest.raises(ModelFileError, match="do not match"):
        brisknet.load(saved)


def test_a_model_that_could_not_be_opened_does_not_replace_one_that_can(saved):
    before, model = saved.read_bytes(), brisknet.load(saved)
    model.coefs_[0][0, 0] = np.nan
    with pytest.raises(ModelFileError, match=r"a\.model was not written.*NaN"):
        model.save(saved)
    assert saved.read_bytes() == before


def test_a_description_too_long_for_the_header_still_opens(saved, monkeypatch):
    model, most = brisknet.load(saved), 1000
    assert int.from_bytes(saved.read_bytes()[:8], "little") > most
    monkeypatch.setattr(sealed, "_MOST_HEADER_BYTES", 2 * most)
    model.set_params(class_weight={"x" * most: 1}).save(saved)
    assert int.from_bytes(saved.read_bytes()[:8], "little") <= 2 * most
    loaded, before = brisknet.load(saved), saved.read_bytes()
    assert loaded.class_weight == model.class_weight
    assert (loaded.predict_proba(X) == model.predict_proba(X)).all()
    monkeypatch.setattr(sealed, "_MOST_HEADER_BYTES", 100)
    with pytest.raises(ModelFileError, match="was not written"):
        model.save(saved)
    assert saved.read_bytes() == before


def test_a_subclass_with_a_parameter_of_its_own_saves_a_file_that_opens(tmp_path):
    class Tagged(MLPRegressor):
        def __init__(self, tag="mine", max_iter=2):
            super().__init__(max_iter=max_iter)
            self.tag = tag

    Tagged().fit(X, X[:, 0]).save(tmp_path / "a.model")
    assert brisknet.load(tmp_path / "a.model").max_iter == 2


def test_a_full_disk_leaves_the_old_file_whole(saved, monkeypatch):
    before = saved.read_bytes()

    def run_out_of_room(descriptor):
        os.ftruncate(descriptor, 100)
        raise OSError(errno.ENOSPC, "No space left on device")

    model = MLPRegressor(max_iter=1).fit(X, X[:, 0])
    monkeypatch.setattr(os, "fsync", run_out_of_room)
    with pytest.raises(OSError, match=r"No space.*a\.model"):
        model.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def write_with(path, encoding, decoding=STEPS):
    topology = perceptron([6, 2], "tanh", "identity")
    model = Model(encoding, (Net(topology, random_parameters(topology)),), decoding)
    content = model_file.ModelFile(model, "MLPRegressor", {}, History(), TrainingState(0))
    model_file._FORMAT.write(path, *model_file.taken_apart(content))
    return path


@pytest.mark.parametrize(
    "encoding", [WINDOWS, replace(WINDOWS, sound=None, table=TABLE, timing=TIMING), LAGS]
)
def test_windows_and_lags_come_back(tmp_path, encoding):
    loaded = model_file.read(write_with(tmp_path / "a.model", encoding)).model.encoding
    assert repr(loaded) == repr(encoding)


SCALINGS = [
    {"mean": MEAN[:, None]},
    {"mean": tuple(MEAN)},
    {"mean": MEAN.astype(str)},
    {"mean": MEAN * np.nan},
    {"scale": SCALE[:1]},
    {"scale": SCALE * 0},
    {"scale": -SCALE},
    {"scale": SCALE * np.inf},
    {"timing": replace(TIMING, group=3)},
]
FRAMINGS = [
    (3, 3),
    (3, -1),
    (3.0, 1),
    (3, 1.0),
    (3, None),
    (4, 1),
    (3, 1, "online"),
    (3, 1, "file", 2),
]
SOUNDS = [
    *((0, 2), (10**9, 2), (8000.5, 2), (8000, 3), (8000, 2, 1e6), (8000, 2, 0)),
    *((8000, 2, 0.025, 0), (8000, 2, 0.025, 0.01, np.nan)),
]


@pytest.mark.parametrize(
    "encoding",
    [
        *(replace(each, **changes) for each in (WINDOWS, LAGS) for changes in SCALINGS),
        *(replace(WINDOWS, framing=Framing(*each)) for each in FRAMINGS),
        *(replace(WINDOWS, sound=LogMel(*each)) for each in SOUNDS),
        replace(WINDOWS, scale=SCALE * 1e-320),
        replace(WINDOWS, mean=MEAN * 1e300),
        replace(WINDOWS, framing=3),
        replace(WINDOWS, labelled="word"),
        replace(WINDOWS, table=TABLE),
        replace(WINDOWS, sound=None, table=replace(TABLE, sources=TABLE.sources[:1])),
        replace(WINDOWS, sound=None, table=replace(TABLE, primitives=TABLE.primitives[:1])),
        replace(LAGS, lags=4.0),
        replace(LAGS, lags=5),
        replace(LAGS, lags=5, differenced=2),
        replace(LAGS, horizon=3),
        replace(LAGS, horizon=-2, forecast=-1),
        replace(LAGS, lags=7, horizon=1, forecast=2, sources=TABLE.sources[:1]),
        replace(LAGS, sources=("a", "b")),
        replace(LAGS, timing=replace(TIMING, clock="day")),
        replace(LAGS, timing=replace(TIMING, step=Step(0.0))),
        replace(LAGS, timing=replace(TIMING, step=Step(1e9, weekdays=(1,)))),
        replace(LAGS, traits=TRAITS[:1]),
        replace(LAGS, traits=(Traits(spread=0.0),) * 2),
    ],
)
def test_unsound_windows_and_lags_are_refused(tmp_path, encoding):
    with pytest.raises(ModelFileError, match=r"a\.model is damaged"):
        model_file.read(write_with(tmp_path / "a.model", encoding))


@pytest.mark.parametrize(
    "decoding", [MultiLabel(2), Regression(2, (1, 2, 3)), Regression(2, 0, np.nan)]
)
def test_lags_need_quantities_for_their_steps(tmp_path, decoding):
    with pytest.raises(ModelFileError, match="damaged"):
        model_file.read(write_with(tmp_path / "a.model", LAGS, decoding))


@pytest.mark.parametrize("dtype", ["<U400000000", "(200000000,)f8"])
def test_an_arrays_type_cannot_ask_for_gigabytes(tmp_path, dtype):
    path = write_with(tmp_path / "a.model", WINDOWS)
    description = safetensors.safe_open(path, "numpy").metadata()["description"]
    tensors = safetensors.numpy.load_file(path)
    model_file._FORMAT.write(path, description.replace("<f8", dtype), tensors)
    with pytest.raises(ModelFileError, match="an array has the type"):
        model_file.read(path)
