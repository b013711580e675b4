"""`train` is killed at a chosen step of its writing, and `--resume` must end as if it never was."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import python_command

from brisknet.training import checkpoint, driver

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(RANDOM.normal(size=(300, 3)), columns=list("abc"))
TABLE["kind"] = np.sin(3 * TABLE["a"]) + RANDOM.normal(0, 0.3, 300) > TABLE["b"]
TRAIN = "train data.csv --target kind --threads 1 -o data.model"
MODELS = {
    "adam": "--model mlp --epochs 12 --batch-size 32 --dropout 0.1 --validation 0.2",
    "quickprop": "--solver quickprop --epochs 20 --learning-rate 0.5 --restart-after 8",
    "lbfgs": "--solver lbfgs --epochs 12",
    "cascade": "--model cascade --max-units 6 --pool-size 4",
    "tabular": "--members 3 --epochs 4 --hidden 16",
}
OLD_MODEL = (Path(__file__).parents[1] / "stored/1/models/fann.model").read_bytes()


@pytest.fixture(autouse=True)
def files(tmp_path):
    TABLE.to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "data.model").write_bytes(OLD_MODEL)


def kill_while_writing(command, name, number):
    """Every chance to save is taken, and the process dies as it would replace a file."""
    script = f"""
        import itertools, pathlib, psutil, sys
        from brisknet.cli.app import main
        from brisknet.training import checkpoint

        checkpoint._LEAST_SECONDS_APART = checkpoint._TRAINING_PER_SAVING = 0
        replace, count = pathlib.Path.replace, itertools.count(1)

        def replace_or_die(draft, path):
            if pathlib.Path(path).name == {name!r} and next(count) == {number}:
                psutil.Process().kill()
            return replace(draft, path)

        pathlib.Path.replace, sys.argv[1:] = replace_or_die, {command.split()!r}
        main()
    """
    ended = subprocess.run(python_command(script), capture_output=True, text=True, timeout=120)
    killed = signal.SIGTERM if sys.platform == "win32" else -signal.SIGKILL
    assert ended.returncode == killed, ended.stderr
    assert Path("data.model").read_bytes() == OLD_MODEL


@pytest.fixture
def interrupt(cli, monkeypatch):
    """Runs a command that gets Ctrl-C after so many epochs, having saved after each."""
    goes_on = driver.Driver.goes_on

    def run(command, epochs):
        left = iter(range(epochs, -1, -1))

        def impatient(self, loss):
            if not next(left):
                raise KeyboardInterrupt
            return goes_on(self, loss)

        with monkeypatch.context() as patch:
            patch.setattr(checkpoint, "_LEAST_SECONDS_APART", 0)
            patch.setattr(checkpoint, "_TRAINING_PER_SAVING", 0)
            patch.setattr(driver.Driver, "goes_on", impatient)
            assert "--resume" in cli(command, status=130).err

    return run


def assert_ends_like_an_unbroken_run(cli, command, flag="--resume"):
    assert "Resuming from" in cli(f"{command} {flag}").err
    cli(f"{command} -o whole.model")
    assert Path("data.model").read_bytes() == Path("whole.model").read_bytes()
    assert {each.name for each in Path().iterdir()} == {"data.csv", "data.model", "whole.model"}


@pytest.mark.sampled(every=5)
@pytest.mark.parametrize("model", MODELS)
def test_killed_in_training_and_again_as_it_saves(cli, model):
    command = f"{TRAIN} --seed 0 {MODELS[model]}"
    if model != "lbfgs":  # SciPy's state cannot be saved, so its checkpoint holds only the seed
        kill_while_writing(command, "data.model.checkpoint", 6)
    kill_while_writing(f"{command} --resume", "data.model", 1)
    assert_ends_like_an_unbroken_run(cli, command)


@pytest.mark.sampled(every=5)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("epochs", [0, 1, 4, 6])
def test_ctrl_c_at_any_epoch(cli, interrupt, model, epochs):
    command = f"{TRAIN} --seed 0 {MODELS[model]}"
    interrupt(command, epochs)
    assert Path("data.model").read_bytes() == OLD_MODEL
    assert_ends_like_an_unbroken_run(cli, command)


@pytest.mark.parametrize("model", ["adam", "quickprop", "tabular"])
def test_finished_epochs_are_not_run_again(cli, interrupt, monkeypatch, model):
    command, epochs, goes_on = f"{TRAIN} --seed 0 {MODELS[model]}", [], driver.Driver.goes_on
    interrupt(command, 6)
    monkeypatch.setattr(
        driver.Driver, "goes_on", lambda *given: epochs.append(1) or goes_on(*given)
    )
    cli(f"{command} --resume")
    resumed = len(epochs)
    cli(command)
    assert len(epochs) - resumed == resumed + 6


def test_a_run_without_a_seed_keeps_the_one_that_it_drew(cli, interrupt):
    command = f"{TRAIN} {MODELS['adam']}"
    interrupt(command, 3)
    saved = Path("data.model.checkpoint").read_bytes()
    cli(f"{command} --resume")
    first = Path("data.model").read_bytes()
    Path("data.model.checkpoint").write_bytes(saved)
    cli(f"{command} --resume")
    assert Path("data.model").read_bytes() == first


def test_a_checkpoint_of_another_run_or_a_damaged_one_is_refused(cli, interrupt):
    command = f"{TRAIN} {MODELS['adam']}"
    interrupt(command, 3)
    assert "alpha 0.0001, not 1" in cli(f"{command} --alpha 1 --resume", status=2).err
    TABLE[1:].to_csv("data.csv", index=False)
    assert "other data" in cli(f"{command} --resume", status=2).err
    Path("data.model.checkpoint").write_bytes(Path("data.model.checkpoint").read_bytes()[:-4])
    assert "without --resume" in cli(f"{command} --resume", status=2).err
    assert "It is kept" in cli(command).err
    Path("data.model.checkpoint").unlink()
    assert "starts afresh" in cli(f"{command} --resume").err


def test_a_forgotten_flag_loses_nothing(cli, interrupt):
    command = f"{TRAIN} --seed 0 {MODELS['adam']}"
    interrupt(command, 3)
    assert_ends_like_an_unbroken_run(cli, command, flag="")


@pytest.mark.skipif(os.name != "posix", reason="uses file modes")
def test_a_private_models_checkpoint_is_private(interrupt):
    Path("data.model").chmod(0o600)
    interrupt(f"{TRAIN} {MODELS['adam']}", 2)
    assert Path("data.model.checkpoint").stat().st_mode & 0o777 == 0o600


def test_other_runs_leave_a_checkpoint_alone(cli, interrupt):
    command = f"{TRAIN} --seed 0 {MODELS['adam']}"
    interrupt(command, 3)
    saved = Path("data.model.checkpoint").read_bytes()
    assert "alpha 0.0001, not 1.0. It is kept" in cli(f"{command} --alpha 1 --force").err
    interrupt(f"{command} --alpha 2", 3)
    assert "Resuming from data.model.checkpoint.2." in cli(f"{command} --alpha 2 --resume").err
    assert Path("data.model.checkpoint").read_bytes() == saved
    assert_ends_like_an_unbroken_run(cli, command)
