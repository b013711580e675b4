"""`mpiexec brisknet train`."""

import json
import signal
from pathlib import Path

import launching
import numpy as np
import pytest

import brisknet

pytestmark = [launching.needs_mpi, pytest.mark.sampled(every=3)]
TRAIN = "train x.npy --labels y.npy --seed 0 -o m.model --json"
LONG = "--hidden 67 --activation tanh --solver sgd --learning-rate 0.01 "
LONG += "--schedule cosine --epochs 8 --batch-size 800"
BROKEN = """
import itertools, os, sys
from brisknet.cli.app import main
from brisknet.training import checkpoint, driver

checkpoint._LEAST_SECONDS_APART = checkpoint._TRAINING_PER_SAVING = 0
goes_on, epochs, sent = driver.Driver.goes_on, itertools.count(1), int(sys.argv.pop(1))

def goes_on_until_signalled(*given):
    if next(epochs) == 4 and os.environ["PMI_RANK"] == "1":
        os.kill(os.getpid(), sent)
    return goes_on(*given)

driver.Driver.goes_on = goes_on_until_signalled
main()
"""
"""The command, whose last rank gets a signal in its fourth epoch. Every chance to save is taken."""


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    features = np.random.default_rng(0).standard_normal((8_000, 40), np.float32)
    np.save("x.npy", features)
    np.save("y.npy", features[:, :3].argmax(axis=1))
    return features


def start(ranks, command):
    return launching.start(ranks, "-m", "brisknet", *command.split())


def run(ranks, command, status=0):
    job = launching.finish(start(ranks, command))
    assert job.returncode == status, job.stderr
    return job


@pytest.mark.parametrize(
    "options",
    [
        "--parallel replicas --epochs 5",
        "--parallel auto --epochs 5",
        "--parallel ring --model cascade --max-units 1",
    ],
)
def test_one_rank_speaks_and_writes(options, rows):
    job = run(2, f"{TRAIN} {options} --test x.npy --test-labels y.npy")
    assert json.loads(job.stdout)["test"]["accuracy"] > 0.9
    lines = job.stderr.splitlines()
    assert len(lines) == len(set(lines))
    assert ("predicted" in job.stderr) == ("auto" in options)
    assert brisknet.load("m.model").parallel is None
    assert {each.name for each in Path().iterdir()} == {"x.npy", "y.npy", "m.model"}


@pytest.mark.slow
def test_a_file_too_large_to_hold(monkeypatch):
    monkeypatch.setenv("BRISKNET_HOLD_MB", "1")
    summary = json.loads(run(2, f"{TRAIN} --parallel ring --epochs 5").stdout)
    assert summary["training"]["accuracy"] > 0.9


def test_a_mistake_is_said_once():
    job = run(3, "train x.npy --target nothing --parallel split", 2)
    assert job.stderr.count("nothing") == 1 and "Traceback" not in job.stderr


def test_a_mistake_that_only_the_first_rank_sees():
    job = launching.finish(start(2, f"{TRAIN} --parallel ring -o nowhere/m.model"))
    assert job.returncode and "rank 0: cannot write nowhere/m.model" in job.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "sent", "ranks", "second"),
    [
        ("ring", "SIGKILL", 3, "--parallel split"),
        ("split", "SIGINT", 1, "--parallel replicas"),
        ("replicas", "SIGKILL", 2, "--parallel ring"),
    ],
)
def test_a_broken_run_resumes_with_other_ranks_and_plans(cli, first, sent, ranks, second):
    sent = signal.Signals[sent]  # by name, since Windows has no SIGKILL
    job = launching.start(
        2, "-c", BROKEN, sent.value, *f"{TRAIN} {LONG} --parallel {first}".split()
    )
    assert ("Killed" if sent == signal.SIGKILL else "Interrupted") in launching.finish(job).stderr
    assert not Path("m.model").exists()
    resumed = run(ranks, f"{TRAIN} {LONG} {second} --resume")
    assert "Resuming" in resumed.stderr and "\nepoch 1/" not in resumed.stderr
    ours = brisknet.load("m.model")
    cli(f"{TRAIN} {LONG} --model mlp")
    unbroken = brisknet.load("m.model")
    np.testing.assert_allclose(ours.loss_curve_, unbroken.loss_curve_, rtol=1e-4)
    np.testing.assert_allclose(ours.coefs_[0], unbroken.coefs_[0], atol=1e-4)


def test_ranks_keep_rows_back_as_one_process_does(cli, monkeypatch):
    as_long = "from brisknet.api import assessment; from brisknet.cli.app import main; "
    as_long += "assessment._QUICK = 0; main()"
    job = launching.run(2, "-c", as_long, *f"{TRAIN} {LONG} --model mlp --parallel split".split())
    monkeypatch.setattr("brisknet.api.assessment._QUICK", 0)
    ranks, alone = (
        json.loads(each) for each in (job.stdout, cli(f"{TRAIN} {LONG} --model mlp").out)
    )
    for part in ("validation", "training"):
        assert ranks[part]["log_loss"] == pytest.approx(alone[part]["log_loss"], rel=1e-4)
