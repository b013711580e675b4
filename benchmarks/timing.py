"""Timing jobs against each other on a machine whose speed drifts."""

import os
import subprocess
import sys
import time
from functools import partial

import numpy as np

_SETTLING = 0.15  # seconds, for the previous library's threads to stop spinning


def interleaved(jobs, rounds, settle=True, timed=()):
    """Median seconds by name. Each round runs every job once, and a first round warms up.

    The jobs that are `timed` give their own seconds.
    """
    timers = {name: partial(seconds, job, settle) for name, job in jobs.items()} | dict(timed)
    times = [[timer() for timer in timers.values()] for _ in range(rounds + 1)]
    return dict(zip(timers, np.median(times[1:], axis=0)))


def seconds(job, settle=False):
    time.sleep(_SETTLING if settle else 0)
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def repeated(count, function, *arguments):
    def job():
        for _ in range(count):
            function(*arguments)

    return job


def geometric_mean(ratios):
    return float(np.exp(np.mean(np.log(list(ratios)))))


def run_on_cores(cores, module, *arguments):
    """A process that sees only so many cores, which is a limit that every library obeys."""
    allowed = sorted(os.sched_getaffinity(0))
    if cores > len(allowed):
        sys.exit(f"{cores} threads need as many cores, and there are {len(allowed)}")
    command = [sys.executable, "-W", "ignore", "-m", module, *map(str, arguments)]
    subprocess.run(command, check=True, preexec_fn=lambda: os.sched_setaffinity(0, allowed[:cores]))


def print_header(*names):
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
