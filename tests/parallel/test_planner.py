import json
from pathlib import Path

import launching
import numpy as np
import pytest

from brisknet.backends.cpu.methods import Methods

WIDE = "--net 1000,4000,10 --rows 100000 --epochs 10 --batch-size 1000 --mcups 10000"
WEIGHTS = 1001 * 4000 + 4001 * 10


def plan(cli, options):
    report = json.loads(cli(f"plan {options} --json").out)
    return report, {each["plan"]: each for each in report["plans"]}


def test_a_worker_is_timed_on_about_as_many_zeros_as_a_fit_meets(cli, monkeypatch):
    shares, revise = [], Methods.revise

    def watched(methods, *given):
        shares.extend(found / of for (found, of), _ in methods._counts.values() if of)
        return revise(methods, *given)

    monkeypatch.setattr(Methods, "revise", watched)
    plan(cli, "--net 200,400,400,10 --rows 2000 --workers 2 --latency 100 --bandwidth 8")
    assert 0.3 < min(shares) < 0.7


def test_a_worked_example(cli):
    report, plans = plan(cli, f"{WIDE} --workers 4 --latency 100 --bandwidth 8")
    alone = 10 * 100_000 * WEIGHTS / 1e10
    assert report["one_worker_seconds"] == pytest.approx(alone)
    # In each of 1,000 steps: two hops, and three quarters of the floats out and back at 1 GB/s.
    assert plans["replicas"]["communication_seconds"] == pytest.approx(
        0.2 + 1.5 * 4 * WEIGHTS / 1e6
    )
    assert plans["split"]["communication_seconds"] == pytest.approx(0.2 + 1.5 * 4 * 10_000 / 1e6)
    assert plans["split"]["compute_seconds"] == pytest.approx(alone / 4, rel=1e-3)
    assert plans["split"]["rate_ip"] == pytest.approx(0.25 + 0.26 / alone, rel=1e-3)
    assert plans["split"]["megabytes"] == pytest.approx(400 + 12 * WEIGHTS / 4e6, rel=1e-3)
    assert plans["ring"]["megabytes"] < plans["replicas"]["megabytes"]
    assert plans["trials"]["compute_seconds"] == pytest.approx(alone)
    assert report["choice"] == "split"


def test_it_says_when_one_machine_is_faster(cli):
    run = cli("plan --net 20,30,2 --rows 1000 --mcups 5000 --latency 500 --bandwidth 1")
    assert "One machine is faster" in run.out and "Predicted for" in run.out
    assert Path("net-plan.png").read_bytes().startswith(b"\x89PNG")


def test_memory_decides_first(cli):
    slow = f"plan {WIDE} --workers 4 --latency 1000000 --bandwidth 0.001"
    assert "One machine is faster" in cli(slow).out
    assert "fit in 200 MB a worker, --parallel replicas" in cli(f"{slow} --memory 200").out
    assert "Nothing fits in 10 MB" in cli(f"{slow} --memory 10").out


@pytest.mark.slow
def test_one_figure_of_a_link_is_given_and_the_text_is_ascii(cli):
    """MPICH's launcher for one machine drops all that follows another letter."""
    printed = cli("plan --net 20,30,2 --rows 1000 --workers 31 --latency 1").out
    assert "MPI: 1.0 microseconds" in printed and "too few units for split" in printed
    assert printed.isascii()


def test_the_plot_is_marked_as_predicted_and_goes_out_to_1024(cli):
    cli(f"plan {WIDE} --latency 2 --bandwidth 100 --plot p.svg")
    assert all(each in Path("p.svg").read_text() for each in ("Predicted, not measured", "1,024"))


@pytest.mark.parametrize(
    ("options", "plans"),
    [
        ("x.npy --labels y.npy", "replicas ring split trials ensemble chips"),
        ("x.npy --labels y.npy --hidden 1 --solver quickprop", "replicas ring trials ensemble"),
        ("x.npy --labels y.npy --model cascade", "replicas ring trials ensemble"),
        ("x.npy --labels y.npy --model tabular --members 3", "replicas trials ensemble"),
        ("images.npy --labels y.npy", "replicas trials ensemble chips"),
    ],
)
def test_only_plans_that_suit_the_model_are_listed(cli, digits, options, plans, monkeypatch):
    monkeypatch.setattr("brisknet.parallel.planner._WORK_IN_A_RUN", 1e7)
    np.save("x.npy", digits[0])
    np.save("images.npy", np.resize(digits[0], (1797, 28, 28)))
    np.save("y.npy", digits[1])
    report, found = plan(cli, f"{options} --latency 5 --bandwidth 10")
    assert list(found) == plans.split() and report["mcups"] > 0


@pytest.mark.slow
@launching.needs_mpi
def test_links_are_measured_here_or_in_the_job(cli):
    report, _ = plan(cli, "--net 20,30,2 --rows 1000")
    assert set(report["sources"].values()) == {"measured within this machine"}
    job = launching.run(2, "-m", "brisknet", "plan", *WIDE.split(), "--json")
    report = json.loads(job.stdout)
    assert (report["workers"], report["sources"]["mpi"]) == (2, "measured in this job")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "give either DATA"),
        ("--net 3,2", "give either DATA"),
        ("--net 3 --rows 5", "a whole perceptron"),
        ("--net 3,2 --rows 5 --mcups 0", "--mcups must be a number above 0"),
        ("--net 3,2 --rows 5 --latency nan", "--latency must be"),
        ("--net 3,2 --rows 5 --parallel ring", "leave out --parallel"),
    ],
)
def test_mistakes(cli, options, message):
    assert message in cli(f"plan {options}", 2).err
