"""Two single-threaded Dask workers against one process, beside the planner's prediction.

FOLDER holds MNIST's four IDX files. The cluster is already running when the clock starts, and the
data is handed over on the clock. It runs on Linux.
"""

import os
import subprocess
import sys
import warnings
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import dask.config
import numpy as np
from joblib import Parallel, delayed
from sklearn.base import clone

from benchmarks import image_sets, timing
from brisknet import MLPClassifier
from brisknet.model.network import perceptron
from brisknet.parallel import costs, planner
from brisknet.parallel.costs import Workload
from brisknet.parallel.on_dask import chips
from brisknet.parallel.on_dask.cluster import connected, credentials_of
from brisknet.parallel.on_dask.workers import Cluster

NET, STARTS, EPOCHS_OF_A_START, EPOCHS, ROUNDS = (784, 256, 10), 4, 12, 24, 3
MODEL = MLPClassifier(NET[1], learning_rate="cosine", learning_rate_init=0.002, n_jobs=1)
COLUMNS = "one process", "test error", "two workers", "test error", "speed-up", "planner's error"
FORMATS = "{:.1f} s", "{:.2f}%", "{:.1f} s", "{:.2f}%", "{:.2f}x", "{:+.0%}"


def spread(model, plan, cluster, **more):
    return clone(model).set_params(parallel=plan, cluster=cluster.client.scheduler.address, **more)


def predicted(model, rows, cluster):
    work = Workload.of_net(model, perceptron(list(NET), "relu", "softmax"), rows)
    machine = costs.Machine(
        planner.measured_throughput(work, 1), planner.ETHERNET, planner.to_workers(cluster)
    )
    return costs.cost_of(model.parallel, work, machine, 2).seconds


def timed_fit(model, data, **held):
    """The seconds, and the test error in percent."""
    (X, y), test = data
    return timing.seconds(lambda: model.fit(X, y, **held)), 100 - 100 * model.score(*test)


def starts(data, cluster, plan, title):
    model = clone(MODEL).set_params(max_iter=EPOCHS_OF_A_START, n_trials=STARTS, n_members=STARTS)
    (X, y), test = data
    rows, held, rounds = len(X), {}, []
    if plan == "trials":  # they hold out a tenth, and score it after each epoch
        rows = len(X) * 9 // 10
        held = {"X_val": X[rows:], "y_val": y[rows:]}
    for seed in range(ROUNDS):
        apart = [clone(model).set_params(random_state=seed + each) for each in range(STARTS)]
        own = (X[:rows], y[:rows]), test
        times, errors = zip(*(timed_fit(each, own, **held) for each in apart))
        two, error = timed_fit(both := spread(model, plan, cluster, random_state=seed), data)
        miss = predicted(both, len(X), cluster) / two - 1
        rounds.append([sum(times), np.mean(errors), two, error, sum(times) / two, miss])
    timing.print_row(title, *map(str.format, FORMATS, np.median(rounds, axis=0)))


def without_dask(data):
    """What this machine's two cores give to fits that have nothing to do with each other."""
    model, ratios = clone(MODEL).set_params(max_iter=EPOCHS_OF_A_START), []
    with Parallel(2) as two:
        for _ in range(1 + ROUNDS):  # the first starts them, and maps the data
            one = timed_fit(model, data)[0]
            both = timing.seconds(lambda: two(delayed(model.fit)(*data[0]) for _ in range(2)))
            ratios.append(2 * one / both)
    print(f"Two fits in joblib's two processes: {np.median(ratios[1:]):.2f}x.\n")


def in_chips(data, cluster, title, **settings):
    """For the same epochs. Errors differ from seed to seed, so these are means."""
    rounds = []
    for seed in range(ROUNDS):
        model = clone(MODEL).set_params(max_iter=EPOCHS, random_state=seed).set_params(**settings)
        one = timed_fit(model, data)
        two = timed_fit(both := spread(model, "chips", cluster), data)
        miss = predicted(both, len(data[0][0]), cluster) / two[0] - 1
        rounds.append([*one, *two, one[0] / two[0], miss])
    timing.print_row(f"chips, {title}", *map(str.format, FORMATS, np.mean(rounds, axis=0)))


@contextmanager
def one_at_half_speed(cluster):
    """Each worker has a core, and one shares it with a process that never rests."""
    pids, cores = list(cluster.client.run(os.getpid).values()), sorted(os.sched_getaffinity(0))
    for pid, core in zip(pids, cores):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            os.sched_setaffinity(int(thread.name), [core])
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
        os.sched_setaffinity(rival.pid, cores[:1])
        try:
            yield
        finally:
            rival.kill()


def uneven_workers(data, cluster):
    timings, record = [], chips._WorkerSpeeds.record
    spy = patch.object(
        chips._WorkerSpeeds, "record", lambda *given: timings.append(given[1]) or record(*given)
    )
    with one_at_half_speed(cluster), spy:
        spread(MODEL, "chips", cluster, max_iter=EPOCHS, random_state=0).fit(*data[0])
    rounds = np.array([each[1:] for each in timings[4:]]).reshape(-1, 2, 2)  # after the opening
    rows, seconds = np.sort(rounds[..., 0]).mean(axis=0), rounds[..., 1]
    gaps = np.ptp(seconds, axis=1) / seconds.max(axis=1)
    print(f"\nWith one worker at half speed, it gets {rows[0] / rows.sum():.0%} of the rows.")
    print(f"Of {len(gaps)} rounds, the median ends {np.median(gaps):.0%} apart.")
    print(f"The worst ends {gaps.max():.0%} apart.")


def main(folder):
    images = image_sets.idx_set(folder)
    data = [(X.reshape(len(X), -1) / np.float32(255), y) for X, y in (images[:2], images[2:])]
    (X, y), test = data
    order = np.argsort(y, kind="stable")
    without_dask(data)
    with connected("local:2") as cluster, dask.config.set(credentials_of(cluster.client.security)):
        spread(MODEL, "ensemble", cluster, max_iter=1).fit(X[:1000], y[:1000])  # for the imports
        timing.print_header("plan", *COLUMNS)
        starts(data, cluster, "trials", "trials")
        starts(data, cluster, "ensemble", "ensemble")
        with patch.object(Cluster, "shares_memory", lambda self: False):
            starts(data, cluster, "ensemble", "ensemble, data sent as to other machines")
        in_chips(data, cluster, f"{EPOCHS // 2} epochs", max_iter=EPOCHS // 2)
        in_chips(data, cluster, f"{EPOCHS} epochs")
        in_chips([(X[order], y[order]), test], cluster, "sorted by class")
        in_chips(data, cluster, "constant rate", learning_rate="constant", learning_rate_init=0.001)
        uneven_workers(data, cluster)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]))
