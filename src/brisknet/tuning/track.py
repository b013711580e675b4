"""Where candidates race: a process of its own, since LLVM may abort and a kernel may fault."""

import multiprocessing
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from brisknet.tuning.problem import Probe, Problem, RejectedError
from brisknet.tuning.tactics import Strategy

_LAP_SECONDS = 0.004
"""Short, so that both sides of a pair meet the same clock speed and the same neighbours."""


class Track:
    def __init__(self) -> None:
        self._process: ProcessPoolExecutor | None = None

    def speedups(
        self, problem: Problem, challenger: Strategy, champion: Strategy, pairs: int
    ) -> NDArray[np.float64]:
        """The champion's time over the challenger's, as (pairs, probes)."""
        self._process = self._process or ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), signal.signal, (signal.SIGINT, signal.SIG_IGN)
        )
        try:
            return self._process.submit(_race, problem, challenger, champion, pairs).result()
        except BrokenProcessPool:
            self.close()
            raise RejectedError("it ended the process that ran it") from None

    def close(self) -> None:
        if self._process:
            self._process.shutdown(cancel_futures=True)
        self._process = None


def _race(
    problem: Problem, challenger: Strategy, champion: Strategy, pairs: int
) -> NDArray[np.float64]:
    rivals = zip(_probes(problem, champion), _probes(problem, challenger))
    return np.column_stack([_pairs(old, new, pairs) for old, new in rivals])


def _pairs(old: Probe, new: Probe, pairs: int) -> list[float]:
    """The two take turns to go first, which cancels a steady drift."""
    repeats, speedups = max(1, round(_LAP_SECONDS / _lap(old, 1))), []
    for number in range(pairs):
        seconds = {each: _lap(each, repeats) for each in ((old, new) if number % 2 else (new, old))}
        speedups.append(seconds[old] / seconds[new])
    return speedups


def _lap(probe: Probe, repeats: int) -> float:
    probe()  # brings its own data back into the cache
    started = time.perf_counter()
    for _ in range(repeats):
        probe()
    return time.perf_counter() - started


@lru_cache(maxsize=2)
def _probes(problem: Problem, strategy: Strategy) -> list[Probe]:
    return problem.probes(strategy)
