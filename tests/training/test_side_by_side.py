"""A tabular model's members train side by side, and no result depends on the threads."""

import threading

import numpy as np
import pandas as pd
import pytest
from helpers import run_python, use_every_thread

from brisknet import DivergenceError, TabularClassifier, TabularRegressor
from brisknet.backends import hardware
from brisknet.backends.cpu import plan
from brisknet.training.checkpoint import CheckpointFile, SharedCheckpoint, Snapshot
from brisknet.training.tabular import runs
from brisknet.training.tabular.members import MemberSolver


@pytest.fixture(autouse=True)
def any_threads(monkeypatch):
    monkeypatch.setattr(hardware, "allowed_threads", lambda n_jobs: n_jobs)
    monkeypatch.setattr(runs, "_WORTH_THREADS", 0)
    use_every_thread(monkeypatch.setattr)


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(700, 19))).add_prefix("x")
    X["town"] = random.choice([f"town {each}" for each in range(40)], len(X))
    return X, X["x0"] * X["x1"] + X["town"].str.len()


def results(model, X):
    history = {name: each for name, each in model.history_.items() if name != "seconds"}
    return getattr(model, "predict_proba", model.predict)(X), history


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("precision", ["float32", "mixed"])
def test_any_threads_give_the_same_model_and_tell_of_it_alike(table, precision, monkeypatch):
    X, y = table
    divided, records = set(), plan.Plan.records

    def noting(self, batches, partitions, rows):
        divided.add(partitions * self.learns)
        return records(self, batches, partitions, rows)

    def fit(threads):
        heard = []
        model = TabularClassifier(max_iter=3, precision=precision, random_state=0, n_jobs=threads)
        model.fit(X, y > 7, callbacks=lambda it: heard.append((it, threading.get_ident())))
        first = results(model, X)
        model.set_params(warm_start=True, max_iter=2).fit(X, y > 7).partial_fit(X, y > 7)
        return first, heard, results(model, X)

    monkeypatch.setattr(plan.Plan, "records", noting)
    expected = fit(1)
    for threads in (2, 9):
        np.testing.assert_equal(fit(threads), expected)
    assert divided >= {1, 2, 9}


def test_members_do_run_at_once(table, monkeypatch):
    meeting, train = threading.Barrier(3, timeout=20), MemberSolver.train

    def after_meeting(*arguments):
        meeting.wait()
        train(*arguments)

    monkeypatch.setattr(MemberSolver, "train", after_meeting)
    model = TabularClassifier(n_members=3, max_iter=1, early_stopping=False, n_jobs=3)
    model.fit(table[0], table[1] > 7)
    assert model.n_iter_ == 3


@pytest.mark.parametrize("last", [2, 4, 6, 17])
def test_a_callback_stops_them_at_the_same_place(table, last):
    def stopped(threads):
        model = TabularRegressor(max_iter=4, random_state=0, n_jobs=threads)
        model.fit(*table, callbacks=lambda report: report["epoch"] == last)
        assert model.n_iter_ == last
        return results(model, table[0])

    np.testing.assert_equal(stopped(3), stopped(1))
    assert not [each for each in threading.enumerate() if each.name.startswith("brisknet-fit")]


def test_ctrl_c_keeps_the_members_that_finished_out_of_turn(table, monkeypatch):
    finished, finish = threading.Semaphore(0), SharedCheckpoint.finish

    def interrupt(report):
        assert finished.acquire(timeout=30) and finished.acquire(timeout=30)
        raise KeyboardInterrupt

    given = {"n_members": 3, "max_iter": 4, "early_stopping": False, "random_state": 0, "n_jobs": 3}
    whole = TabularRegressor(**given).fit(*table)
    monkeypatch.setattr(SharedCheckpoint, "finish", lambda *it: finish(*it) or finished.release())
    with pytest.warns(UserWarning, match="interrupted"):
        model = TabularRegressor(**given).fit(*table, callbacks=interrupt)
    assert (model.n_members_, model.n_iter_) == (2, 9)
    kept, expected = (
        [it.parameters for it in each._fitted.model.members] for each in (model, whole)
    )
    np.testing.assert_equal(kept, expected[1:])


def test_a_fit_may_outlast_the_main_thread():
    script = """
import threading, numpy as np, brisknet
from brisknet.backends import hardware
hardware.allowed_threads = lambda n_jobs: 2
model, X = brisknet.TabularRegressor(max_iter=1), np.random.default_rng(0).random((200, 3))
model.fit(X, X[:, 0])
def fit():
    threading.main_thread().join()
    print(model.fit(X, X[:, 0]).n_iter_)
threading.Thread(target=fit).start()
"""
    assert run_python(script) == "6"


def test_a_checkpoint_has_the_latest_epoch_of_every_member_in_training(tmp_path):
    whole, lock = CheckpointFile(path := tmp_path / "checkpoint"), threading.Lock()
    parts = [SharedCheckpoint(whole, name, lock, False, True) for name in "abc"]
    for number, each in enumerate(parts):  # only the first finds a save due
        each.offer("epoch", lambda number=number: Snapshot(number, {}))
    whole._due = 0
    parts[0].offer("epoch", lambda: Snapshot(7, {}))
    saved = CheckpointFile.open(path)
    assert [saved.recall(f"{name} epoch").facts for name in "abc"] == [7, 1, 2]


def test_a_failure_on_another_thread_reaches_the_caller(table, monkeypatch):
    run = runs.MemberRuns.run

    def failing(self, place, *arguments):
        if place == 2:
            raise DivergenceError("the third member diverged")
        return run(self, place, *arguments)

    monkeypatch.setattr(runs.MemberRuns, "run", failing)
    with pytest.raises(DivergenceError, match="third member"):
        TabularRegressor(max_iter=2, n_jobs=2).fit(*table)
