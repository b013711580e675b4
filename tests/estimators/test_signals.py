"""The convolutional networks that are graphs: conv1d, dscnn and resnet8."""

import json

import numpy as np
import pandas as pd
import pytest
from c_programs import HAS_GCC, ROWS, Program
from sklearn.datasets import load_digits

import brisknet
from brisknet import BrisknetError, ConvNetClassifier, Windows
from brisknet.data.decoding import Classes
from brisknet.data.sequences.framing import Framing
from brisknet.data.sequences.source import Sequence, SequenceSource
from brisknet.data.sequences.windows import learn_windows
from brisknet.layers import Conv1D, GlobalMaxPool
from brisknet.training.signals import Variation

SMALL = {"filters": (8, 8), "max_iter": 40, "random_state": 0}


def bumps(lengths, seed=0):
    """Noise with a bump anywhere, which points up or down."""
    random, classes = np.random.default_rng(seed), np.arange(len(lengths)) % 2
    series = [random.normal(0, 0.3, length) for length in lengths]
    for each, is_up in zip(series, classes):
        each[(at := random.integers(3, len(each) - 8)) : at + 5] += 4 * is_up - 2
    return series, np.array(["down", "up"])[classes]


@pytest.fixture(scope="module")
def fitted():
    return ConvNetClassifier("conv1d", **SMALL).fit(*bumps([40] * 60))


def test_whole_series_in_each_of_their_forms(fitted):
    series, y = bumps([40] * 50, 1)
    expected = fitted.predict_proba(matrix := np.array(series))
    assert fitted.score(matrix, y) > 0.95
    for form in series, matrix[..., None], pd.DataFrame(matrix), Windows(series), matrix.tolist():
        np.testing.assert_array_equal(fitted.predict_proba(form), expected)


def test_a_data_frames_steps_are_found_by_name_and_may_end_in_blanks():
    series, y = bumps(np.arange(20) % 3 + 20)
    frame = pd.DataFrame(map(pd.Series, series)).add_prefix("t")
    model = ConvNetClassifier("conv1d", **SMALL | {"max_iter": 3}).fit(frame, y)
    for form in frame, frame.iloc[:, ::-1].assign(id=7), frame.to_numpy():
        np.testing.assert_array_equal(model.predict_proba(form), model.predict_proba(series))
    with pytest.raises(BrisknetError, match="t2"):
        model.predict(frame[["t0", "t1"]])


def test_clips_of_unequal_length_are_trained_saved_and_trained_on(tmp_path):
    lengths = np.random.default_rng(0).integers(15, 42, 60)
    model = ConvNetClassifier("conv1d", **SMALL).fit(*bumps(lengths))
    model.save(tmp_path / "a.model")
    loaded, (series, y) = brisknet.load(tmp_path / "a.model"), bumps(lengths, 1)
    np.testing.assert_array_equal(loaded.predict_proba(series), model.predict_proba(series))
    assert loaded.score(series, y) > 0.9 and loaded.partial_fit(series, y).score(series, y) > 0.9


def test_a_long_clip_is_seen_to_its_end(fitted):
    (series,), length = bumps([133])[0], 40
    starts = [*range(0, 133 - length, 10), 133 - length]
    logarithms = fitted.predict_log_proba([series[at : at + length] for at in starts]).mean(0)
    np.testing.assert_allclose(
        fitted.predict_proba([series])[0], np.exp(logarithms) / np.exp(logarithms).sum(), atol=1e-4
    )
    assert len(fitted.predict(Windows([series], per="frame"))[0]) == 133 - length + 1


def test_shifts_stay_within_a_sequence_and_noise_can_be_turned_off():
    clips = [
        Sequence(str(it), "", 100.0 * it + np.arange(size)[:, None], it)
        for it, size in enumerate([6, 20, 30])
    ]
    framed = learn_windows(
        SequenceSource("", clips.__iter__, 0, "sequence"),
        Framing(20, 10, "none"),
        expects_short=True,
    )
    data = framed.dataset(Classes(np.arange(3), 3))
    samples = np.tile(data.samples, 20)
    plain, shifted, noisy = (
        Variation(framed.encoding, *it).of(data, samples, 0, 0)
        for it in [(0, 0), (0.3, 0), (0, 0.1)]
    )
    np.testing.assert_array_equal(plain.features, data.matrix(samples))
    assert (shifted.features // 100 == shifted.targets[:, None]).all() and (
        np.diff(shifted.features) >= 0
    ).all()
    assert (
        len(np.unique(shifted.features, axis=0)) > 100
        and (noisy.features != plain.features).mean() > 0.9
    )


def test_layers_of_ones_own_take_windows():
    model = ConvNetClassifier([Conv1D(4, 5), GlobalMaxPool()], max_iter=60, random_state=0)
    series, y = bumps([30] * 60)
    assert model.fit(Windows(series), y).score(*bumps([30] * 40, 1)) > 0.9


def test_the_command_takes_series_files_and_sensor_logs(cli, tmp_path):
    series, y = bumps(np.arange(60) % 9 + 32)
    lines = [f"{','.join(map(str, each))}:{label}" for each, label in zip(series, y)]
    (tmp_path / "bumps.ts").write_text("@classLabel true down up\n@data\n" + "\n".join(lines))
    report = json.loads(
        cli("train bumps.ts --model conv1d --filters 8,8 --epochs 40 --seed 0 --json").out
    )
    assert report["training"]["accuracy"] > 0.95 and "conv2" in cli("inspect bumps.model").out
    assert len(cli("predict bumps.model bumps.ts").out.splitlines()) == 61
    assert "plain chains" in cli("prune bumps.model bumps.ts", status=2).err
    state = np.arange(1200) // 100 % 2
    log = pd.DataFrame(
        {"x": np.sin(np.arange(1200) * (0.2 + state)), "state": np.where(state, "run", "walk")}
    )
    log.to_csv("log.csv", index=False)
    command = "train log.csv --target state --model conv1d --filters 8,8 --epochs 3 --seed 0 --json"
    assert "--window 64" in cli(command, status=2).err
    assert json.loads(cli(f"{command} --window 16").out)["training"]["accuracy"] > 0.9
    assert "--flip is for --model lenet5" in cli(f"{command} --flip", status=2).err


def test_each_row_of_a_wide_table_is_a_series(cli):
    series, y = bumps(np.arange(60) % 9 + 32)
    table = (
        pd.DataFrame(map(pd.Series, series))
        .add_prefix("t")
        .assign(kind=y, site=["north", "south"] * 30)
    )
    table.insert(0, "id", range(60))
    table.to_csv("wide.csv", index=False)
    said = cli("train wide.csv --target kind --model conv1d --filters 8,8 --epochs 40 --seed 0").err
    assert "from 't0' to 't39', without 'id'" in said
    model = brisknet.load("wide.model")
    table[table.columns[::-1]].to_csv("turned.csv", index=False)
    np.testing.assert_allclose(model.predict_proba(table), model.predict_proba(series), atol=1e-6)
    assert cli("predict wide.model turned.csv").out.split()[1:] == model.predict(series).tolist()
    assert json.loads(cli("evaluate wide.model turned.csv --json").out)["accuracy"] > 0.95


def test_settings_of_the_other_kind_are_refused():
    with pytest.raises(BrisknetError, match="flip and crop are for images"):
        ConvNetClassifier("conv1d", flip=True).fit(*bumps([20] * 4))
    with pytest.raises(BrisknetError, match="shift and noise are for signals"):
        ConvNetClassifier(noise=0.2).fit(np.zeros((4, 28, 28)), [0, 1] * 2)


def test_resnet8_learns_saves_and_exports(tmp_path):
    digits = load_digits()
    images = digits.images.astype(np.uint8)
    model = ConvNetClassifier("resnet8", filters=(8, 16), crop=1, max_iter=8, random_state=0)
    model.fit(images[::2], digits.target[::2]).save(tmp_path / "a.model")
    loaded = brisknet.load(tmp_path / "a.model")
    assert loaded.score(images[1::2], digits.target[1::2]) > 0.85
    report = loaded.export(tmp_path / "net.h")
    assert report["multiply_adds"] == 64 * 9 * 8 * 17 + 16 * 16 * (9 * 8 + 9 * 16 + 8) + 160
    assert report["ram"] <= 4 * (3 * 64 * 8 + 40)  # a block's input, and two layers' values
    if HAS_GCC:
        actual = Program(tmp_path, ROWS)(images[:30]).reshape(30, 10)
        np.testing.assert_allclose(actual, model.predict_proba(images[:30]), atol=1e-4)
