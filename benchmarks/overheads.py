"""What brisknet costs apart from its arithmetic: start-up, compiling, waiting and memory."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import brisknet
from benchmarks import cases, timing

CASCADES = ((100_000, 50, 20, 16), (1_000_000, 50, 20, 16), (100_000, 50, 100, 256))


def help_time():
    command = [sys.executable, "-m", "brisknet", "--help"]
    times = timing.interleaved(
        {"help": lambda: subprocess.run(command, capture_output=True, check=True)}, 5
    )
    return [("`brisknet --help`", f"{times['help']:.2f} s")]


def compiling():
    from sklearn.datasets import load_digits, load_iris

    classifier, digits, iris = (
        brisknet.MLPClassifier,
        load_digits(return_X_y=True),
        load_iris(return_X_y=True),
    )

    def fit_digits():
        classifier((256, 256), max_iter=1).fit(*digits).predict(digits[0])

    def fit_shapes():
        for number in range(20):
            classifier((5 + 7 * number,) * (1 + number % 2)).fit(*iris)

    with tempfile.TemporaryDirectory() as os.environ["BRISKNET_CACHE_DIR"]:
        first, second, shapes = map(timing.seconds, (fit_digits, fit_digits, fit_shapes))
    return [
        ("Compiling in the first fit, with an empty cache", f"{first - second:.2f} s"),
        ("Then 20 default fits of different shapes on iris", f"{shapes:.2f} s"),
    ]


def compiling_for_a_table():
    from benchmarks.pinned import table

    fit = partial(brisknet.TabularClassifier(random_state=0).fit, *table(1000))
    with tempfile.TemporaryDirectory() as os.environ["BRISKNET_CACHE_DIR"]:
        first, second = timing.seconds(fit), timing.seconds(fit)
    return [("Compiling in the first tabular fit", f"{first - second:.2f} s")]


def waiting():
    """A team of two on one core, as when other work crowds a running job."""
    from brisknet.backends import hardware

    hardware.allowed_threads = lambda n_jobs: n_jobs  # or brisknet would notice, and use one thread
    core, ratios = min(os.sched_getaffinity(0)), []
    os.sched_setaffinity(0, [core])
    for case in cases.STANDARD:
        x, y = case.data()
        jobs = {}
        for threads in (1, 2):
            model = brisknet.MLPRegressor(
                hidden_layer_sizes=case.sizes[1:-1], batch_size=case.batch, n_jobs=threads
            )
            jobs[threads] = timing.repeated(1, model.partial_fit, x, y.squeeze())
        times = timing.interleaved(jobs, 5, settle=False)
        ratios.append(times[2] / times[1])
    time.sleep(0.2)
    before = time.process_time()
    time.sleep(2)
    return [
        (
            "Two threads pinned to one core against one thread, worst standard case",
            f"{max(ratios):.2f}x the time",
        ),
        ("CPU time of an idle team in 2 s", f"{1000 * (time.process_time() - before):.1f} ms"),
    ]


def peak_megabytes(job, *arguments):
    """What it adds to the process's memory, at the highest."""

    def megabytes(field):
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6

    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = megabytes("VmRSS")
    job(*arguments)
    return megabytes("VmHWM") - before


def memory():
    rows = []
    for case in (cases.Case((100, 256, 256, 10), 200, 1_000_000), cases.STANDARD[-1]):
        x, y = case.data()
        brisknet.MLPRegressor(hidden_layer_sizes=(256, 256), max_iter=1).fit(x[:500], y[:500])
        model = brisknet.MLPRegressor(
            hidden_layer_sizes=case.sizes[1:-1], batch_size=case.batch, max_iter=2
        )
        data, peak = (x.nbytes + y.nbytes) / 1e6, peak_megabytes(model.fit, x, y)
        assert np.isfinite(model.loss_)
        needed = 4e-6 * (3 * case.connections + 2 * case.batch * sum(case.sizes))
        cost = f"Peak memory beyond {data:,.0f} MB of data: {case.name}, {case.rows:,} rows"
        rows.append((cost, f"{peak:.0f} MB; weights, moments and one batch are {needed:.0f} MB"))
    return rows


def cascade_memory(rows, inputs, units, pool):
    x = np.random.default_rng(0).standard_normal((rows, inputs), np.float32)
    y = np.sin(3 * x).sum(axis=1)
    settings = {"max_units": units, "pool_size": pool, "max_iter": 5, "early_stopping": False}
    brisknet.CascadeRegressor(**settings).fit(x[:500], y[:500])
    model = brisknet.CascadeRegressor(n_iter_no_change=np.inf, **settings)
    peak = peak_megabytes(model.fit, x, y)
    assert model.history_["units"][-1] == units
    cost = f"Peak memory of a cascade: {rows:,} rows, {inputs} inputs, {units} units, pool {pool}"
    each = 1e6 * peak / (rows * (inputs + units + pool))
    return [(cost, f"{peak:.0f} MB, or {each:.0f} bytes a row for each of those")]


def main():
    timing.print_header("cost", "measured")
    cascades = (partial(cascade_memory, *each) for each in CASCADES)
    for probe in (help_time, compiling, compiling_for_a_table, waiting, memory, *cascades):
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, context, warnings.simplefilter, ("ignore",)) as fresh:
            for row in fresh.submit(probe).result():
                timing.print_row(*row)


if __name__ == "__main__":
    main()
