"""Fits that take turns, epoch by epoch, each in a process of its own.

Keras has one back end for each process, and a process's peak memory is only its own fit's.
"""

import multiprocessing
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import timing


class Run(NamedTuple):
    seconds: list[float]
    """Of each epoch. The first also has all that comes before it."""
    result: Any
    peak_megabytes: float


def take_turns(fits, epochs):
    """Each fit is given a function to call after every epoch."""
    context, pipes, processes = multiprocessing.get_context("spawn"), {}, []
    for name, fit in fits.items():
        pipes[name], theirs = context.Pipe()
        processes.append(context.Process(target=_serve, args=(fit, theirs), daemon=True))
        processes[-1].start()
        theirs.close()
        pipes[name].recv()
    seconds = {name: [] for name in fits}
    for _ in range(epochs):
        for name, pipe in pipes.items():
            seconds[name].append(timing.seconds(lambda pipe=pipe: _turn(pipe), settle=True))
    runs = {name: Run(seconds[name], *_turn(pipe)) for name, pipe in pipes.items()}
    for process in processes:
        process.join()
    return runs


def _turn(pipe):
    pipe.send(None)
    return pipe.recv()


def _serve(fit, pipe):
    def wait(*_):
        _turn(pipe)

    wait()
    result = fit(wait)
    pipe.send((result, _peak_megabytes()))


def _peak_megabytes():
    """`getrusage` would count the parent's, from before this program replaced it."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6
