"""Exports in int8: near the float model, and the same integers in NumPy and on two processors."""

import json
import re

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from c_programs import (
    BOARD,
    CLIPS,
    CORTEX_M4,
    HAS_CORTEX_M4,
    HAS_GCC,
    LOGITS,
    QEMU,
    ROWS,
    STRICT,
    Program,
    clips_as_bytes,
    run,
)
from sklearn.datasets import load_digits
from test_export_predictions import C, messy_table
from test_export_signals import saved, tone

import brisknet
from brisknet import BrisknetError, ConvNetClassifier, MLPClassifier, NetClassifier, NetRegressor
from brisknet import layers as nn
from brisknet.api import int8
from brisknet.backends.hardware import Hardware
from brisknet.data.decoding import Classes
from brisknet.formats import exporting
from brisknet.training.rounding import calibrated, fine_tuned

pytestmark = pytest.mark.skipif(not HAS_GCC, reason="needs gcc")
needs_cortex_m4 = pytest.mark.skipif(
    not HAS_CORTEX_M4, reason="needs gcc-arm-none-eabi and qemu-system-arm"
)

DIGITS = load_digits()
IMAGES, Y = DIGITS.images.astype(np.float32), DIGITS.target
BRIEFLY = {"max_iter": 6, "batch_size": 32, "learning_rate_init": 0.005, "random_state": 0}
NETWORKS = {
    "images": [
        nn.Conv2D(8, 3, padding="same", activation="identity"),
        nn.BatchNorm(activation="relu"),
        nn.Residual(
            [nn.Conv2D(8, 3, padding="same", groups=8), nn.Conv2D(8, 1, activation="identity")]
        ),
        nn.Concat(
            [nn.MaxPool2D(3, 2, 1), nn.AvgPool2D(3, 2, 1), nn.Conv2D(4, 2, 2, activation="tanh")]
        ),
        nn.BatchNorm(),
        nn.Dropout(0.1),
    ],
    "sequences": [
        nn.Conv1D(16, 3, padding="causal", dilation=2, activation="gelu"),
        nn.Conv1D(16, 3, groups=2),
        nn.Upsample(),
        nn.Concat([nn.GlobalAvgPool(), nn.GlobalMaxPool()]),
    ],
}


def by_onnx(path, X):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options).run(None, {"X": X})[-1]


@pytest.mark.parametrize("name", NETWORKS)
def test_every_kind_of_layer_gives_the_same_integers_everywhere(name, tmp_path):
    estimator = NetClassifier(NETWORKS[name], **BRIEFLY).fit(IMAGES, Y)
    model, rows = estimator._fitted.model, IMAGES.reshape(-1, 64)
    rounded = calibrated(model.members[0], rows, Hardware())
    for suffix in "h", "onnx":
        exporting.write(tmp_path / f"net.{suffix}", model, (), [rounded])
    wild = np.vstack([rows[:100], rows[:5] * 1e30, rows[:5] * -1e30])
    for target in ["sanitised", "cortex-m4"][: 1 + HAS_CORTEX_M4]:
        logits = Program(tmp_path, LOGITS, target)(wild, np.int32).reshape(-1, 10)
        np.testing.assert_array_equal(logits, rounded.logits(wild))
    exact = estimator.predict_proba(IMAGES)
    for own in (
        Program(tmp_path, ROWS)(rows).reshape(-1, 10),
        by_onnx(tmp_path / "net.onnx", IMAGES),
    ):
        assert 0 < np.abs(own - exact).mean() < 0.004
        assert np.mean(own.argmax(1) == exact.argmax(1)) > 0.97
    stored = onnx.load(tmp_path / "net.onnx").graph.initializer
    assert all(
        each.data_type != onnx.TensorProto.FLOAT or len(each.dims) < 2 or np.prod(each.dims) <= 20
        for each in stored
    )


def test_a_modules_padding_and_several_filters_for_each_channel(tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    own = torch.nn
    convolutions = own.Conv2d(1, 2, 1), own.ConstantPad2d(1, 0.5), own.Conv2d(2, 4, 3, groups=2)
    module = own.Sequential(
        *convolutions, own.AvgPool2d(3, 2, 1), own.Flatten(), own.Linear(64, 10)
    )
    X, rows = IMAGES[:, None] / 16, IMAGES.reshape(-1, 64) / 16
    estimator = NetClassifier(module, **BRIEFLY).fit(X, Y)
    model, exact = estimator._fitted.model, estimator.predict_proba(X)
    rounded = fine_tuned(
        calibrated(model.members[0], rows, Hardware()), "softmax", rows, Hardware()
    )
    for suffix in "h", "onnx":
        exporting.write(tmp_path / f"net.{suffix}", model, (), [rounded])
    logits = Program(tmp_path, LOGITS, "sanitised")(rows, np.int32).reshape(-1, 10)
    np.testing.assert_array_equal(logits, rounded.logits(rows))
    for labels in logits.argmax(1), by_onnx(tmp_path / "net.onnx", X).argmax(1):
        assert np.mean(labels == exact.argmax(1)) > 0.97


def test_a_default_tabular_model_with_its_members_and_embeddings(tmp_path):
    table = messy_table(0)
    model = brisknet.TabularRegressor(n_members=2, random_state=0).fit(
        table, y := table["serial"] - 1e12
    )
    figures = model.export(tmp_path / "net.h", int8=table, y=y)["int8"]
    (own,), exact = C(tmp_path / "net.h").run(table), model.predict(table)
    assert 0 < np.std(own - exact) / exact.std() < 0.04
    assert figures["r2"] == pytest.approx(figures["float_r2"], abs=0.02)


def test_the_figures_are_those_of_the_header(cli, tmp_path, monkeypatch):
    table = pd.DataFrame(DIGITS.data).add_prefix("p").assign(digit=Y)
    table[::2].to_csv("train.csv", index=False), table[1::2].to_csv("test.csv", index=False)
    cli("train train.csv --target digit --task classification --model mlp --hidden 32 --seed 0")
    monkeypatch.setitem(int8._TOLERATED, Classes, 0.1)  # so that all the rows give the figures
    report = json.loads(cli("export train.model net.h --int8 test.csv --json").out)
    exact = brisknet.load("train.model").predict(table[1::2].drop(columns="digit")).astype(int)
    own = C(tmp_path / "net.h").run(table[1::2])[0].astype(int)
    assert report["int8"] == {
        "rows": 898,
        "difference": pytest.approx(np.mean(own != exact)),
        "accuracy": pytest.approx(np.mean(own == Y[1::2])),
        "float_accuracy": pytest.approx(np.mean(exact == Y[1::2])),
        "fine_tuned": False,
    }
    assert report["multiply_adds"] == 32 * (brisknet.load("train.model").coefs_[0].shape[0] + 10)
    table[1::2].drop(columns="digit").to_csv("bare.csv", index=False)
    said = cli("export train.model net.h --int8 bare.csv")
    assert (
        "agrees with float" in said.err and "Its accuracy" not in said.err and "flash" in said.out
    )


def test_fine_tuning_wins_back_what_rounding_lost(tmp_path):
    """A pixel that is always dark has such large weights that the others get few codes."""
    X = (DIGITS.data / 16).astype(np.float32)
    estimator = MLPClassifier((32,), max_iter=30, random_state=0).fit(X, Y)
    estimator.coefs_[0][0] = 30
    model = estimator._fitted.model
    plain = calibrated(model.members[0], X, Hardware())
    tuned = fine_tuned(plain, "softmax", X[::2], Hardware())
    exact = estimator.predict_proba(X[1::2])
    before, after = (
        np.square(int8.outputs_of(model, [it], X[1::2], Hardware()) - exact).mean()
        for it in (plain, tuned)
    )
    assert after < 0.3 * before
    figures = estimator.export(tmp_path / "a.h", int8=X, y=Y)["int8"]
    assert figures["fine_tuned"] and figures["rows"] == 450


def test_what_int8_cannot_take_is_refused_and_nothing_is_written(tmp_path):
    model = NetRegressor([nn.GRU(3)], max_iter=1).fit(IMAGES[:20], Y[:20])
    for name, data, message in [
        ("a.h", IMAGES, "recurrence"),
        ("a.net", IMAGES, "FANN"),
        ("a.h", IMAGES * 0, "10 different"),
        ("a.h", True, "int8=X"),
        ("a.h", IMAGES[:, :5], "shape"),
        ("a.h", IMAGES * np.nan, "NaN"),
    ]:
        with pytest.raises(BrisknetError, match=message):
            model.export(tmp_path / name, int8=data)
    assert not [*tmp_path.iterdir()]


@pytest.fixture(scope="module")
def keywords(tmp_path_factory):
    """A folder with a model of three pitches as net.h, its clips, their classes and the report."""
    folder, classes = tmp_path_factory.mktemp("keywords"), np.arange(45) % 3
    clips = [tone(0.3 + 0.7 * it, 1500 + 60 * number) for number, it in enumerate(classes)]
    model = ConvNetClassifier("dscnn", max_iter=25, random_state=0)
    model.fit(paths := saved(folder, clips), np.array(["high", "low", "middle"])[classes])
    model.export(folder / "digits.h", int8=paths)
    return folder, clips, classes, model.export(folder / "net.h", int8=paths)


@needs_cortex_m4
def test_raw_samples_on_a_cortex_m4(keywords):
    folder, clips, classes, report = keywords
    given = clips_as_bytes([*clips[:9], np.tile(clips[1], 10), clips[2][:7]])
    here, there = (Program(folder, CLIPS, target) for target in ("sanitised", "cortex-m4"))
    answers = there(given, np.int32)
    np.testing.assert_array_equal(answers, here(given, np.int32))
    assert answers.reshape(11, -1)[:10, 0].tolist() == [*classes[:9], 1]
    flash, ram = there.sizes_beyond_the_board()
    assert report["flash"] == pytest.approx(flash, rel=0.1) and report["ram"] == pytest.approx(
        ram, rel=0.1
    )
    code = run(["arm-none-eabi-objdump", "-d", there.path]).decode()
    assert "smull" in code and not re.search(r"\.f32|\.f64|__aeabi_[fd]", code)
    assert "double" not in (folder / "net.h").read_text()


@needs_cortex_m4
def test_the_example_names_a_wav_file(keywords):
    folder, program = keywords[0], keywords[0] / "example"
    sources = BOARD / "main.c", BOARD / "board.c"
    run(["arm-none-eabi-gcc", *CORTEX_M4, *STRICT, "-I", folder, *sources, "-o", program])
    said = [
        run([*QEMU, "-kernel", program, "-append", folder / f"{it}.wav"], b"") for it in range(3)
    ]
    assert said == [b"high\n", b"low\n", b"middle\n"]
