"""Replicas, ring and split on real ranks, against one process."""

import json
import textwrap
from functools import cache

import fits_on_ranks
import launching
import pytest

import brisknet
from brisknet.config.settings import check

pytestmark = [launching.needs_mpi, pytest.mark.slow]


@cache
def differences(ranks, threads):
    job = launching.run(ranks, fits_on_ranks.__file__, threads)
    assert job.returncode == 0, job.stderr
    return json.loads(job.stdout)


@pytest.mark.parametrize("case", fits_on_ranks.PAIRS)
@pytest.mark.parametrize(("ranks", "threads"), [(1, 1), (3, 1), (2, 2)])
def test_the_first_steps_are_those_of_one_process(ranks, threads, case):
    difference, is_same_on_all_ranks = differences(ranks, threads)[case]
    assert difference < (2e-3 if case.startswith(("casc", "tabular")) else 2e-5)
    assert is_same_on_all_ranks


def script(ranks, body):
    preamble = """
        import os, signal, brisknet, numpy as np
        from mpi4py import MPI
        from sklearn.datasets import load_digits
        rank, (X, y) = MPI.COMM_WORLD.rank, load_digits(return_X_y=True)
        X /= 16
    """
    return launching.run(ranks, "-c", textwrap.dedent(preamble) + textwrap.dedent(body))


def test_whole_fits_end_with_a_like_error():
    job = script(
        2,
        """
        mlp = brisknet.MLPClassifier(45, max_iter=40, learning_rate_init=0.005)
        cascade = brisknet.CascadeClassifier(max_units=4)
        for model, plans in (mlp, "replicas ring split"), (cascade, "replicas ring"):
            for plan in [None, *plans.split()]:
                model.set_params(parallel=plan, random_state=0 if rank == 0 or not plan else None)
                score = model.fit(X[::2], y[::2]).score(X[1::2], y[1::2])
                rank or print(score)
    """,
    )
    scores = list(map(float, job.stdout.split()))
    assert min(scores) > 0.92, job.stderr
    assert scores == pytest.approx([scores[0]] * 4 + [scores[4]] * 3, abs=0.015)


def test_ranks_start_a_module_from_the_first_ranks_weights():
    pytest.importorskip("torch")
    job = script(
        2,
        """
        import torch
        def fit(seed, **more):
            torch.manual_seed(seed)
            module = torch.nn.Linear(64, 10)
            model = brisknet.NetClassifier(module, solver="sgd", max_iter=2, random_state=0, **more)
            return model.fit(X, y).predict_proba(X)
        print(np.allclose(fit(rank, parallel="replicas"), fit(0), atol=1e-5))
    """,
    )
    assert job.stdout.count("True") == 2, job.stderr


FIT = "brisknet.MLPClassifier(20, max_iter=500, n_iter_no_change=500, parallel='{}').fit"
FAILURES = {
    "X[5, 5] = np.nan if rank else 0; FIT(X[:9], y[:9])": "rank 1: Input X contains NaN",
    "FIT(X[rank::2], y[rank::2])": "ranks 0 and 1 differ in their data",
    "FIT(X, y, callbacks=lambda report: 1 / (report['epoch'] - 3 * rank) > 2)": "ZeroDivisionError",
    "FIT(X, y, callbacks=bool); assert rank, 'between fits'; FIT(X, y)": "between fits",
}


@pytest.mark.parametrize("code", FAILURES)
def test_a_failure_on_one_rank_ends_the_job(code):
    sooner = "from brisknet.parallel.mpi import session; session._WAIT_FOR_OTHERS /= 10; "
    job = script(2, sooner + code.replace("FIT", FIT.format("ring")))
    assert job.returncode != 0 and FAILURES[code] in job.stderr


def test_with_mpi4pys_runner_a_rank_may_leave_before_the_first_fit():
    code = "from mpi4py import MPI; import sys, brisknet; MPI.COMM_WORLD.rank and sys.exit('gone')"
    job = launching.run(
        2, "-m", "mpi4py", "-c", f"{code}; {FIT.format('ring')}([[0], [1]], [0, 1])"
    )
    assert job.returncode != 0 and "gone" in job.stderr


def test_what_all_ranks_meet_is_an_ordinary_error_and_they_can_go_on():
    job = script(
        2,
        f"""
        for plan in "replicas", "ring", "split":
            try:
                brisknet.MLPRegressor(solver="sgd", learning_rate_init=1e6, parallel=plan).fit(X, y)
            except brisknet.DivergenceError:
                rank or print("diverged")
        try:
            brisknet.MLPClassifier(1, parallel="split").fit(X, y)
        except brisknet.BrisknetError as error:
            rank or print(error)
        stop = lambda report: rank and report["epoch"] == 3
        stopped = {FIT.format("split")}(X, y, callbacks=stop)
        interrupt = lambda at: rank and at["epoch"] == 2 and signal.raise_signal(signal.SIGINT)
        interrupted = {FIT.format("ring")}(X, y, callbacks=interrupt)
        rank or print(stopped.n_iter_, interrupted.n_iter_)
        stopped.set_params(parallel=None).partial_fit(X, y)
    """,
    )
    assert job.returncode == 0, job.stderr
    refusal = "a layer of 1 units cannot be split among 2 ranks"
    assert job.stdout.splitlines() == ["diverged"] * 3 + [refusal, "3 2"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (brisknet.TabularClassifier(parallel="ring"), "ring is for perceptrons and cascades"),
        (brisknet.CascadeClassifier(parallel="split"), "split is for perceptrons with hidden"),
        (brisknet.MLPClassifier((), parallel="split"), "split is for perceptrons with hidden"),
        (brisknet.MLPClassifier(solver="lbfgs", parallel="ring"), "cannot divide the state"),
        (brisknet.MLPClassifier(parallel="ring", cluster="local:2"), "a cluster is for"),
    ],
)
def test_plans_that_do_not_suit_the_model(model, message):
    with pytest.raises(brisknet.BrisknetError, match=message):
        check(model)
