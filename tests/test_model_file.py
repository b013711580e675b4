import errno
import os
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy

import brisknet
from brisknet import MLPClassifier, MLPRegressor, ModelFileError
from brisknet.formats import model_file

X = np.random.default_rng(0).standard_normal((60, 4), np.float32)
NUMBERS = X[:, :3].argmax(axis=1)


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
    model_file.write(saved, content)
    with pytest.raises(ModelFileError, match="do not match"):
        brisknet.load(saved)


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
