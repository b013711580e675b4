"""What a command may write over, and what it leaves alone."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import brisknet
from brisknet import BrisknetError

TRAIN = "train people.csv --model mlp --hidden 4 --epochs 2 --threads 1"
SWEEP = "sweep people.csv --target y --model mlp --vary hidden=2/3 --epochs 1 --threads 1"
PRUNE = "prune people.model people.csv --densities 0.5 --epochs 1 --threads 1"
WRITERS = {
    "a.model": f"{TRAIN} --target y -o",
    "a.csv": "predict people.model new.csv -o",
    "a.npy": "predict people.model new.csv -o",
    "a.h": "export people.model",
    "a.onnx": "export people.model",
    "a.net": "export people.model",
    "a.png": "inspect people.model --plot",
    "a.svg": "inspect people.model --plot",
    "a.pdf": "inspect people.model --plot",
    "a.jpg": "inspect people.model --plot",
    "table.csv": f"{SWEEP} -o",
    "best.model": f"{SWEEP} --best",
    "pruned.model": f"{PRUNE} -o",
    "plan.png": "plan --net 4,4,2 --rows 100 --mcups 100 --latency 1 --bandwidth 1 --plot",
    "sizes.png": "tune people.csv --target y --batch-sizes 8 --epochs 2 --threads 1 --plot",
}
posix_only = pytest.mark.skipif(os.name != "posix", reason="uses file modes")


def mode_of(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.fixture(autouse=True)
def people(cli):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=list("aby"))
    table.to_csv("people.csv", index=False)
    table[:5].to_csv("new.csv", index=False)
    cli(f"{TRAIN} --target y")
    return table


@pytest.mark.sampled(every=7)
@pytest.mark.parametrize("name", WRITERS)
def test_a_users_file_needs_force_and_an_earlier_result_does_not(cli, name):
    path, command = Path(name), f"{WRITERS[name]} {name}"
    path.write_text("mine")
    assert "--force" in cli(command, status=2).err
    assert path.read_text() == "mine"
    cli(f"{command} --force")
    cli(f"{TRAIN} --target y")  # other weights, so that the next result differs
    os.utime(path, (0, 0))
    cli(command)
    assert path.stat().st_mtime > 0 and path.read_bytes() != b"mine"
    path.chmod(0o400)
    assert "read-only" in cli(f"{command} --force", status=2).err
    assert not list(Path().glob(".*"))


def test_an_empty_file_is_replaced_but_no_result_of_another_kind(cli):
    Path("out").touch()
    cli("predict people.model new.csv -o out")
    assert "not a brisknet model" in cli(f"{TRAIN} --target y -o out", status=2).err
    shutil.copy("people.model", "other.model")
    cli("predict people.model new.csv -o other.model", status=2)
    assert Path("other.model").read_bytes() == Path("people.model").read_bytes()


def test_true_labels_are_not_taken_for_predictions(cli, people):
    people[["y"]][:5].to_csv("labels.csv", index=False)
    np.save("labels.npy", people[["y"]][:5])
    for path in Path("labels.csv"), Path("labels.npy"):
        before = path.read_bytes()
        cli(f"predict people.model new.csv -o {path}", status=2)
        assert path.read_bytes() == before


def test_predictions_that_were_edited_are_the_users(cli):
    cli(command := "predict people.model new.csv -o out.csv")
    pd.read_csv("out.csv").assign(checked="yes").to_csv("out.csv", index=False)
    cli(command, status=2)


def test_the_same_predictions_are_written_again_without_a_cache(cli, empty_cache):
    empty_cache.write_text("a file is in the way")
    for _ in range(2):
        assert "Wrote 5" in cli("predict people.model new.csv -o out.csv").err


def test_a_network_that_fann_wrote_is_the_users(cli):
    shutil.copy(Path(__file__).parents[1] / "stored/1/data/fann.net", "fann.net")
    text = Path("fann.net").read_text().replace("learning_rate=0.7\n", "learning_rate=0.700000\n")
    Path("fann.net").write_text(text)
    cli("export people.model fann.net", status=2)


def test_not_even_force_replaces_an_input(cli):
    os.link("new.csv", "same.csv")
    for name in "new.csv", "same.csv":
        assert "an input" in cli(f"predict people.model new.csv -o {name} --force", status=2).err


def test_the_default_name_keeps_a_model_of_another_target(cli):
    before = Path("people.model").read_bytes()
    assert "another target, 'y'" in cli(f"{TRAIN} --target a", status=2).err
    assert Path("people.model").read_bytes() == before
    assert {each.name for each in Path().iterdir()} == {"people.csv", "new.csv", "people.model"}
    cli(f"{TRAIN} --target Y --drop b")
    cli(PRUNE)
    cli(f"{TRAIN} --target a -o people.model")
    assert "another target, 'y'" in cli(PRUNE, status=2).err
    cli(f"{TRAIN} --target b --force")
    assert '"target": "b"' in cli("inspect people.model --json").out


def test_targets_without_names_are_told_apart_by_their_classes(cli):
    np.save("images.npy", np.zeros((12, 8, 8), np.uint8))
    np.save("digit.npy", np.arange(12) % 4)
    np.save("parity.npy", np.arange(12) % 2)
    train = "train images.npy --model small_vgg --filters 2 --epochs 1 --threads 1 --labels"
    cli(f"{train} digit.npy")
    cli(f"{train} digit.npy")
    assert "another target" in cli(f"{train} parity.npy", status=2).err


def test_a_plot_that_was_not_asked_for_gives_way_to_the_users_picture(cli):
    Path("people-sweep.png").write_text("mine")
    assert "No figures will be drawn" in cli(SWEEP).err
    assert Path("people-sweep.png").read_text() == "mine"


@posix_only
def test_the_mode_is_kept(cli):
    model = brisknet.load("people.model")
    writers = {
        "people.model": lambda: cli(f"{TRAIN} --target y"),
        "out.csv": lambda: cli("predict people.model new.csv -o out.csv"),
        "saved.model": lambda: model.save("saved.model"),
        "saved.h": lambda: model.export("saved.h"),
    }
    for name, write in writers.items():
        write()
        for mode in 0o600, 0o664:
            Path(name).chmod(mode)
            write()
            assert mode_of(name) == mode


def test_python_replaces_neither_data_nor_a_read_only_file():
    model, before = brisknet.load("people.model"), Path("people.csv").read_bytes()
    with pytest.raises(BrisknetError, match="not a brisknet model"):
        model.save("people.csv")
    assert Path("people.csv").read_bytes() == before
    Path("config.h").write_text("mine")
    with pytest.raises(BrisknetError, match="delete that one"):
        model.export("config.h")
    Path("people.model").chmod(0o400)
    with pytest.raises(PermissionError, match="read-only"):
        model.save("people.model")


@posix_only
def test_standard_output_by_its_name_is_added_to():
    command = [sys.executable, "-m", "brisknet", "predict", "people.model", "new.csv"]
    Path("log").write_text("before\n")
    with Path("log").open("a") as log:
        subprocess.run([*command, "-o", "/dev/stdout"], stdout=log, check=True)
    assert Path("log").read_text().splitlines()[:2] == ["before", "y"]
