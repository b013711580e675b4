"""What brisknet costs apart from its arithmetic: start-up, compiling, waiting and memory."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import brisknet
from benchmarks import cases, timing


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


def waiting():
    """A team of two on one core, as when other work crowds a running job."""
    from brisknet.training import trainer

    trainer.allowed_threads = lambda n_jobs: n_jobs  # or brisknet would notice, and use one thread
    core, ratios = min(os.sched_getaffinity(0)), []
    os.sched_setaffinity(0, [core])
    for case in cases.STANDARD:
        x, y = case.data()
        jobs = {}
        for threads in (1, 2):
            model = brisknet.MLPRegressor(
                hidden_layer_sizes=case.sizes[1:-1], batch_size=case.bunch, n_jobs=threads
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


def memory():
    def megabytes(field):
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6

    rows = []
    for case in (cases.Case((100, 256, 256, 10), 200, 1_000_000), cases.STANDARD[-1]):
        x, y = case.data()
        brisknet.MLPRegressor(hidden_layer_sizes=(256, 256), max_iter=1).fit(x[:500], y[:500])
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        before = megabytes("VmRSS")
        model = brisknet.MLPRegressor(
            hidden_layer_sizes=case.sizes[1:-1], batch_size=case.bunch, max_iter=2
        )
        assert np.isfinite(model.fit(x, y).loss_)
        needed = 4e-6 * (3 * case.connections + 2 * case.bunch * sum(case.sizes))
        data, peak = (x.nbytes + y.nbytes) / 1e6, megabytes("VmHWM") - before
        cost = f"Peak memory beyond {data:,.0f} MB of data: {case.name}, {case.rows:,} rows"
        rows.append((cost, f"{peak:.0f} MB; weights, moments and one bunch are {needed:.0f} MB"))
    return rows


def main():
    timing.print_header("cost", "measured")
    for probe in (help_time, compiling, waiting, memory):
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, context, warnings.simplefilter, ("ignore",)) as fresh:
            for row in fresh.submit(probe).result():
                timing.print_row(*row)


if __name__ == "__main__":
    main()
