"""Where candidates race: a process of its own, since LLVM may abort and a kernel may fault."""

import multiprocessing
import signal
import time
from contextlib import suppress
from functools import lru_cache
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import numpy as np
from numpy.typing import NDArray

from brisknet.tuning.problem import Probe, Problem, RejectedError
from brisknet.tuning.tactics import Strategy

_LAP_SECONDS = 0.004
"""Short, so that both sides of a pair meet the same clock speed and the same neighbours."""


class Track:
    def __init__(self) -> None:
        self._runner: tuple[BaseProcess, Connection] | None = None

    def speedups(
        self, problem: Problem, challenger: Strategy, champion: Strategy, pairs: int
    ) -> NDArray[np.float64]:
        """The champion's time over the challenger's, as (pairs, probes)."""
        _, pipe = self._runner = self._runner or _start_runner()
        try:
            pipe.send((problem, challenger, champion, pairs))
            result: NDArray[np.float64] | Exception = pipe.recv()
        except (EOFError, OSError):
            self.close()
            raise RejectedError("it ended the process that ran it") from None
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        if self._runner:
            (process, pipe), self._runner = self._runner, None
            process.kill()
            process.join()
            pipe.close()


def _start_runner() -> tuple[BaseProcess, Connection]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    with theirs:
        process = context.Process(target=_serve, args=(theirs,), daemon=True)
        process.start()
    return process, ours


def _serve(pipe: Connection) -> None:
    """Until the other end closes, which it does however the parent ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):
        while race := pipe.recv():
            try:
                pipe.send(_race(*race))
            except (RejectedError, MemoryError) as error:
                pipe.send(error)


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
