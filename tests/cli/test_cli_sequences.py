"""Sequences from files to a model, and from that to posteriors."""

import io
import json
import struct
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sequence_files import pfile_bytes, write_htk, write_pfile, write_wav

import brisknet
from brisknet import Windows

RANDOM = np.random.default_rng(0)
FRAMES = [RANDOM.normal(3, 2, (length, 4)).astype("f") for length in RANDOM.integers(30, 80, 30)]
PHONES = [2 * (np.roll(each[:, 0], -1) > np.roll(each[:, 0], 1)) for each in FRAMES]
QUICK = "--window 3 --hidden 16 --batch-size 16 --seed 0"


def figures(cli, command):
    return json.loads(cli(f"{command} --json").out)


def complaint(cli, command):
    return " ".join(cli(command, 2).err.split())


def tone(hertz, seconds=0.3, rate=8000):
    times = np.arange(int(seconds * rate)) / rate
    return 0.3 * np.sin(2 * np.pi * hertz * times) + RANDOM.normal(0, 0.02, len(times))


@pytest.fixture
def pfile(cli):
    write_pfile("a.pfile", FRAMES, PHONES)


@pytest.fixture
def model(cli, pfile):
    cli(f"train a.pfile {QUICK}")
    return brisknet.load("a.model")


@pytest.fixture
def sounds(cli):
    for take in range(6):
        write_wav(f"sounds/low/{take}.wav", tone(300 + 10 * take), 8000)
        write_wav(f"sounds/high/{take}.wav", tone(2000 + 10 * take), 8000)


def test_a_pfile_teaches_a_label_for_each_frame(cli, model):
    scores = figures(cli, "evaluate a.model a.pfile")
    assert scores["rows"] == sum(len(each) - 2 for each in FRAMES)
    assert scores["accuracy"] == pytest.approx(model.score(FRAMES, PHONES))
    assert scores["accuracy"] > 0.95
    assert model.classes_.tolist() == [0, 1, 2]  # a decoder finds a phone by its number
    table = pd.read_csv(io.StringIO(cli("predict a.model a.pfile").out))
    assert table.prediction.tolist() == np.concatenate(model.predict(FRAMES)).tolist()
    assert table[table.sequence == 1].frame.tolist() == list(range(1, len(FRAMES[1]) - 1))


def test_labels_may_be_in_a_second_pfile(cli, model):
    write_pfile("bare.pfile", FRAMES)
    write_pfile("phones.pfile", None, PHONES)
    assert "--labels" in complaint(cli, "train bare.pfile")
    cli(f"train bare.pfile --labels phones.pfile {QUICK}")
    assert brisknet.load("bare.model").loss_curve_ == model.loss_curve_


def test_posteriors_as_npy(cli, model):
    cli("predict a.model a.pfile -o all.npy")
    np.testing.assert_array_equal(np.load("all.npy"), np.concatenate(model.predict_proba(FRAMES)))
    cli("predict a.model a.pfile --pad -o *.npy")
    padded = model.predict_proba(Windows(FRAMES, pad=True))[7]
    assert np.load("7.npy").shape == (len(FRAMES[7]), 3)
    np.testing.assert_allclose(np.load("7.npy"), padded, 1e-5)
    cli("predict a.model a.pfile --per sequence -o each.npy")
    assert np.load("each.npy").shape == (30, 3)


def test_posteriors_as_htk(cli, model):
    write_htk("in/one.mfc", FRAMES[0], period=0.02)
    cli("predict a.model in -o out/*.htk")
    content = Path("out/one.htk").read_bytes()
    assert struct.unpack(">iihh", content[:12]) == (len(FRAMES[0]) - 2, 200_000, 12, 9)
    posteriors = np.frombuffer(content[12:], ">f4").reshape(-1, 3)
    np.testing.assert_allclose(posteriors, model.predict_proba(FRAMES[0])[0], 1e-5)


def test_frames_on_disk_teach_as_well_as_those_in_memory(cli, pfile, monkeypatch, tmp_path):
    monkeypatch.setenv("BRISKNET_HOLD_MB", "0.01")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    assert figures(cli, f"train a.pfile {QUICK} --validation 0.2")["validation_score"] > 0.93
    assert list((tmp_path / "scratch").iterdir()) == []


def test_normalising_by_utterance_ignores_each_ones_level_and_gain(cli, pfile):
    cli(f"train a.pfile {QUICK} --normalise utterance")
    write_pfile("b.pfile", [each * (at + 1) - 9 * at for at, each in enumerate(FRAMES)])
    for name in "ab":
        cli(f"predict a.model {name}.pfile -o {name}.npy")
    np.testing.assert_allclose(np.load("a.npy"), np.load("b.npy"), atol=1e-4)


def test_newbob_brings_quicknets_defaults(cli, pfile):
    cli("train a.pfile --schedule newbob --seed 0")
    model = brisknet.load("a.model")
    assert (model.solver, model.activation, model.momentum, model.alpha) == (
        "sgd",
        "logistic",
        0,
        0,
    )
    assert [each.shape for each in model.coefs_] == [(36, 200), (200, 3)]
    assert model.history_["learning_rate"][0] / model.batch_size == pytest.approx(0.008)


def test_newbob_learns_a_quantity_and_needs_held_out_rows(cli):
    np.save("x.npy", rows := RANDOM.normal(size=(4000, 3)))
    np.save("y.npy", rows.sum(axis=1))
    command = "train x.npy --labels y.npy --schedule newbob --seed 0"
    assert figures(cli, command)["training"]["r2"] > 0.9
    assert "--validation cannot be 0" in complaint(cli, f"{command} --validation 0")


def test_a_table_of_labels_also_serves_for_the_test_files(cli, sounds):
    names = {"low": "high", "high": "low"}
    lines = (f"{each},{names[each.parent.name]}" for each in Path("sounds").glob("*/*.wav"))
    Path("l.csv").write_text("\n".join(["file,label", *lines]))
    command = "train sounds --labels l.csv --test sounds/*/[01].wav --batch-size 16 --seed 0"
    assert figures(cli, command)["test"]["accuracy"] == 1


def test_a_model_of_sound_takes_a_wav(cli, sounds):
    cli("train sounds --batch-size 16 --seed 0")
    write_wav("new.wav", tone(2025), 8000)
    assert cli("predict sounds.model new.wav").out.split()[1] == "high,new.wav"
    assert brisknet.load("sounds.model").predict("new.wav").tolist() == ["high"]
    write_wav("fast.wav", tone(2025, rate=16000), 16000)
    assert cli("predict sounds.model fast.wav").out.split()[1] == "high,fast.wav"


def test_files_that_are_tested_on_are_not_trained_on(cli, sounds):
    scores = figures(cli, "train sounds --test sounds/*/[01].wav --batch-size 16 --seed 0")
    assert (scores["training"]["rows"], scores["test"]["rows"]) == (8, 4)
    assert scores["test"]["accuracy"] == 1


def test_a_tables_rows_are_frames(cli):
    walks = [
        pd.DataFrame({"walk": at, "x": each[:, 0], "state": np.where(phones, "up", "down")})
        for at, (each, phones) in enumerate(zip(FRAMES, PHONES))
    ]
    pd.concat(walks).to_csv("log.csv", index=False)
    scores = figures(cli, f"train log.csv --target state --group walk {QUICK}")["training"]
    assert scores["rows"] == sum(len(each) - 2 for each in FRAMES)
    assert scores["accuracy"] > 0.95
    table = pd.read_csv(io.StringIO(cli("predict log.model log.csv --pad").out))
    assert (table.state.to_numpy() == pd.concat(walks).state).mean() > 0.93


def test_a_clock_orders_a_tables_frames_and_is_no_input(cli):
    steps = np.arange(400)
    state = np.where(steps < 200, "slow", "fast")
    x = np.sin(steps * np.where(state == "slow", 0.3, 1.5))
    log = pd.DataFrame({"timestamp": 20 * steps, "n": steps + 7, "x": x, "state": state})
    log.sample(frac=1, random_state=0).to_csv("log.csv", index=False)
    inputs = figures(cli, f"train log.csv --target state {QUICK} --epochs 40")["inputs"]
    assert (inputs["numeric"], inputs["ignored"]) == (["x"], ["timestamp", "n"])
    later = log.assign(x=x[::-1], state=state[::-1])
    later.sample(frac=1, random_state=1).to_csv("later.csv", index=False)
    later[["x", "state"]].to_csv("bare.csv", index=False)
    for name in "later", "bare":
        assert figures(cli, f"evaluate log.model {name}.csv")["accuracy"] > 0.9


def test_the_other_commands_take_sequences(cli, pfile):
    cli("sweep a.pfile --hidden 16 --batch-size 16 --seed 0 --vary window=1,3 --best a.model")
    assert figures(cli, "inspect a.model")["network"] == "12-16-3"
    cli("inspect a.model --plot net.png")
    cli("prune a.model a.pfile --densities 0.5 -o small.model")
    assert figures(cli, "evaluate small.model a.pfile")["accuracy"] > 0.9
    cli("tune a.pfile --window 3 --hidden 16 --batch-sizes 1,16 --error 0.2 --epochs 10")


def test_faults_name_their_file(cli, sounds):
    whole = pfile_bytes(FRAMES, PHONES)
    Path("cut.pfile").write_bytes(whole[:-2000])
    write_pfile("bare.pfile", FRAMES)
    write_pfile("fewer.pfile", None, [each[1:] for each in PHONES])
    assert "cut.pfile" in complaint(cli, "train cut.pfile")
    assert "fewer.pfile" in complaint(cli, "train bare.pfile --labels fewer.pfile")
    assert not list(Path().glob("*.model"))


def test_spoken_digits(cli, shared_data):
    with tarfile.open(shared_data / "speech" / "fsdd_recordings.tar.gz") as archive:
        archive.extractall(filter="data")
    test = figures(cli, "train recordings --test recordings/*_[0-4].wav --seed 0")["test"]
    assert (test["rows"], test["accuracy"] >= 0.99) == (300, True)


def test_one_table_labels_training_and_test(cli):
    words = {f"{who}_{take}.wav": ("low", "high")[take % 2] for who in "ab" for take in range(4)}
    for name, word in words.items():
        write_wav(f"takes/{name}", tone(300 if word == "low" else 2000), 8000)
    pd.DataFrame({"file": list(words), "word": words.values()}).to_csv("words.csv", index=False)
    command = f"train takes --labels words.csv --test takes/b_*.wav {QUICK}"
    assert figures(cli, command)["test"]["accuracy"] == 1
    assert "give that with --labels" in complaint(cli, "evaluate takes.model takes")
