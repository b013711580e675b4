import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import joblib
import numpy as np
import pytest
from helpers import python_command, run_python
from sklearn.model_selection import GridSearchCV

from brisknet import MLPClassifier
from brisknet.backends.cpu import team

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork and affinity")

FIT = """
import os, numpy as np
from brisknet import MLPRegressor
from brisknet.backends import hardware
hardware.allowed_threads = lambda n_jobs: 2  # a team, however few cores there are
X = np.random.default_rng(0).random((2000, 64), np.float32)
def fit(epochs=3, **more):
    return MLPRegressor(hidden_layer_sizes=(128, 128), max_iter=epochs, n_iter_no_change=np.inf,
                        random_state=0).fit(X, X[:, 0], **more)
"""


@linux_only
def test_fit_fork_fit():
    script = """
import threading
before = fit().loss_
child = os.fork()
if not child:
    os._exit(0 if fit().loss_ == before and threading.active_count() == 2 else 1)
print(os.waitpid(child, 0)[1], fit().loss_ == before)
"""
    assert run_python(FIT + script) == "0 True"


@cache
def bits_after(preamble):
    return run_python(f"{preamble}{FIT}print(fit().loss_.hex())")


@pytest.mark.slow
@linux_only
def test_a_team_on_one_core_gives_the_same_bits():
    pinned = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert bits_after(pinned) == bits_after("")


@pytest.mark.slow
def test_a_job_finishes_with_no_helper_at_all():
    absent = "from brisknet.backends.cpu import team; team._team.wake = lambda helpers: None"
    assert bits_after(absent) == bits_after("")


def test_fits_and_predictions_from_several_python_threads(digits):
    def fit(seed):
        return MLPClassifier((128, 64), max_iter=8, random_state=seed).fit(*digits)

    alone = [fit(seed) for seed in range(4)]
    parts = np.array_split(digits[0], 40)
    with ThreadPoolExecutor(4) as pool:
        assert [each.loss_ for each in pool.map(fit, range(4))] == [each.loss_ for each in alone]
        together = np.vstack(list(pool.map(alone[0].predict_proba, parts)))
    assert (together == alone[0].predict_proba(digits[0])).all()


def test_grid_search_on_all_cores(digits):
    grid = {"hidden_layer_sizes": [(2,), (64, 64)]}
    search = GridSearchCV(MLPClassifier(max_iter=30, random_state=0), grid, cv=2, n_jobs=-1)
    assert search.fit(*digits).best_params_ == {"hidden_layer_sizes": (64, 64)}


def test_joblibs_workers_divide_the_cores():
    counts = joblib.Parallel(-1)(joblib.delayed(team.allowed_threads)(None) for _ in range(2))
    assert counts == [1, 1]


@pytest.mark.parametrize(
    ("n_jobs", "limit", "threads"),
    [
        (None, "", 4),
        (None, "3", 3),
        (None, "6", 4),
        (None, "x", 4),
        (6, "", 6),
        (-1, "", 8),
        (2, "1", 2),
        (99, "", 8),
        (-2, "", 7),
        (-99, "", 1),
    ],
)
def test_thread_limits(monkeypatch, n_jobs, limit, threads):
    monkeypatch.setattr(team, "usable_cpus", lambda: 8)
    monkeypatch.setattr(team.cgroups, "most_cpus", lambda: None)
    monkeypatch.setattr(team, "performance_cores", lambda: 4)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert team.allowed_threads(n_jobs) == threads


@pytest.mark.parametrize("n_jobs", [None, -1, 6])
def test_the_quota_of_the_own_cgroup_is_obeyed(monkeypatch, n_jobs):
    monkeypatch.setattr(team, "usable_cpus", lambda: 8)
    monkeypatch.setattr(team.cgroups, "most_cpus", lambda: 3)
    monkeypatch.setattr(team, "performance_cores", lambda: 4)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert team.allowed_threads(n_jobs) == 3


@linux_only
def test_affinity_is_obeyed():
    script = """
        import os
        from brisknet.backends.cpu.team import allowed_threads
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(allowed_threads(None), allowed_threads(4))
    """
    assert run_python(script) == "1 1"


def test_subnormals_are_flushed_inside_and_kept_outside():
    from brisknet import ops

    tiny = np.full((2, 2), 1e-20, np.float32)
    assert not ops.matmul(tiny, tiny).any()
    assert (tiny * tiny > 0).all()


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_ctrl_c_keeps_the_model_so_far_and_the_team_usable():
    script = """
import signal, warnings
signal.signal(signal.SIGINT, signal.default_int_handler)
before = fit().loss_
def announce(report):
    if report["epoch"] == 2:
        print("ready", flush=True)
with warnings.catch_warnings(record=True, action="always") as caught:
    model = fit(10**9, callbacks=announce)
print(caught[0].message, np.isfinite(model.predict(X)).all(), fit().loss_ == before)
"""
    with subprocess.Popen(python_command(FIT + script), stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout.readline() == "ready\n"
        child.send_signal(signal.SIGINT)
        try:
            assert child.communicate(timeout=60)[0] == "Training interrupted by user. True True\n"
        finally:
            child.kill()


def test_a_second_thread_that_trains_the_same_model_is_refused(digits, monkeypatch):
    model = MLPClassifier(max_iter=1).fit(*digits)
    refusals = []

    def intrude(*_):
        with ThreadPoolExecutor(1) as pool:
            refusals.append(pool.submit(model.partial_fit, *digits).exception())

    monkeypatch.setattr("brisknet.training.driver.Observer.advanced", intrude)
    model.partial_fit(*digits)
    assert "another thread" in str(refusals[0])
    assert len(model.loss_curve_) == 2


@linux_only
def test_a_fork_while_another_thread_predicts():
    script = """
        import os, signal, numpy as np, brisknet
        X = np.eye(4)
        model = brisknet.MLPRegressor(max_iter=1).fit(X, X[0])
        expected = model.predict(X)
        model._trainer.predictor._lock.acquire()
        if not os.fork():
            signal.alarm(20)
            os._exit(int((model.predict(X) != expected).any()))
        print(os.wait()[1])
    """
    assert run_python(script) == "0"
