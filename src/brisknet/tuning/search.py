"""PHiPAC's search: climb from the default, one move at a time, believing only repeated wins.

A `TuningProblem` says what is tuned. Each *challenger* is timed against the *champion*, the best
schedule so far, in a process of its own, since LLVM may abort and a kernel may fault.
"""

import multiprocessing
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.errors import BrisknetError
from brisknet.kernels.cpus import Cpu
from brisknet.tuning import store
from brisknet.tuning.schedules import KernelSchedule

Probe: TypeAlias = Callable[[], object]
"""A piece of typical work, ready to be run again and again."""

_TIMING_SECONDS = 0.004
"""One timing is short, so that both of a pair meet the same clock speed and the same neighbours."""

_ROUNDS = (3, 6, 12)
"""The pairs of timings in each round. Most candidates are dropped after the first few."""
_FINAL = 30
_LEAST_STEP, _LEAST_GAIN = 1.015, 1.03
_FRACTION_OF_WINS = 0.75  # chance alone gives that in under 1 final in 100


class RejectedError(Exception):
    """A candidate gave a wrong result, or ended the process that tried it."""


@dataclass(frozen=True)
class TuningProblem(ABC):
    """Something to tune. It is plain data, since it is sent to the benchmark process."""

    cpu: Cpu
    threads: int

    @property
    @abstractmethod
    def shape_class(self) -> str:
        """The name under which its winner is stored."""

    @abstractmethod
    def default(self) -> KernelSchedule:
        """Return the schedule that runs while the store has no winner."""

    @abstractmethod
    def neighbours(self, schedule: KernelSchedule) -> Iterable[KernelSchedule]: ...

    @abstractmethod
    def probes(self, schedule: KernelSchedule) -> list[Probe]:
        """Compile the work to time, and raise `RejectedError` unless its results are right."""


class BenchmarkProcess:
    """The subprocess that times candidates. It is started again if one of them ends it."""

    def __init__(self) -> None:
        self._runner: tuple[BaseProcess, Connection] | None = None

    def speedups(
        self,
        problem: TuningProblem,
        challenger: KernelSchedule,
        champion: KernelSchedule,
        pairs: int,
    ) -> NDArray[np.float64]:
        """Measure the champion's time over the challenger's, as (pairs, probes)."""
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


@dataclass
class ScheduleSearch:
    """The hill climb for one problem, and its outcome."""

    problem: TuningProblem
    benchmark: BenchmarkProcess
    tried: int = 0
    rejections: list[str] = field(default_factory=list)
    speedup: float | None = None
    """The stored winner's speed over the default's; None if the default stays."""

    def run(self, deadline: float, after_each: Callable[[], None]) -> None:
        """Go on from the stored winner, if there is one, and leave the store up to date."""
        problem, default = self.problem, self.problem.default()
        key = (problem.cpu, problem.shape_class, problem.threads)
        stored = store.read(*key) or default
        self._require_running(default)
        champion = self._climb(stored, deadline, after_each)
        finals = {each: self._final(each, default) for each in {champion, stored} - {default}}
        winners = {each: speedup for each, speedup in finals.items() if speedup}
        if winners:
            winner = max(winners, key=winners.__getitem__)
            store.write(*key, winner)
            self.speedup = winners[winner]
        else:
            store.forget(*key)

    def _require_running(self, default: KernelSchedule) -> None:
        """Stop if even the default fails: the fault is then not the candidates'."""
        try:
            self.benchmark.speedups(self.problem, default, default, 1)
        except RejectedError as reason:
            raise BrisknetError(
                f"tuning stopped at {self.problem.shape_class}: the default kernels could not be "
                f"timed, because {reason}. Is memory short?"
            ) from None

    def _climb(
        self, champion: KernelSchedule, deadline: float, after_each: Callable[[], None]
    ) -> KernelSchedule:
        seen = {champion}
        while not self.tried or time.monotonic() < deadline:
            fresh = (each for each in self.problem.neighbours(champion) if each not in seen)
            if (challenger := next(fresh, None)) is None:
                break
            seen.add(challenger)
            if self._beats(challenger, champion):
                champion = challenger
            self.tried += 1
            after_each()
        return champion

    def _beats(self, challenger: KernelSchedule, champion: KernelSchedule) -> bool:
        rounds = []
        for pairs in _ROUNDS:
            rounds.append(self._speedups(challenger, champion, pairs))
            if _typical(np.vstack(rounds)) < _LEAST_STEP:
                return False
        return _is_clear_win(np.vstack(rounds))

    def _final(self, champion: KernelSchedule, default: KernelSchedule) -> float | None:
        """Return the champion's speedup if it stands on fresh timings.

        The best of many noisy ones flatters the candidate.
        """
        speedups = self._speedups(champion, default, _FINAL)
        stands = _typical(speedups) >= _LEAST_GAIN and _is_clear_win(speedups)
        return _typical(speedups) if stands else None

    def _speedups(
        self, new: KernelSchedule, old: KernelSchedule, pairs: int
    ) -> NDArray[np.float64]:
        try:
            return self.benchmark.speedups(self.problem, new, old, pairs)
        except RejectedError as reason:
            self.rejections.append(str(reason))
            return np.full((1, 1), 0.5)  # a plain loss


def _start_runner() -> tuple[BaseProcess, Connection]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    with theirs:
        process = context.Process(target=_serve, args=(theirs,), daemon=True)
        process.start()
    return process, ours


def _serve(pipe: Connection) -> None:
    """Answer requests until the other end closes, which it does however the parent ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):
        while request := pipe.recv():
            try:
                pipe.send(_time_both(*request))
            except (RejectedError, MemoryError) as error:
                pipe.send(error)


def _time_both(
    problem: TuningProblem, challenger: KernelSchedule, champion: KernelSchedule, pairs: int
) -> NDArray[np.float64]:
    rivals = zip(_probes(problem, champion), _probes(problem, challenger))
    return np.column_stack([_pairs(old, new, pairs) for old, new in rivals])


def _pairs(old: Probe, new: Probe, pairs: int) -> list[float]:
    """Time two probes in pairs. They take turns to go first, which cancels a steady drift."""
    repeats, speedups = max(1, round(_TIMING_SECONDS / _seconds(old, 1))), []
    for number in range(pairs):
        seconds = {
            each: _seconds(each, repeats) for each in ((old, new) if number % 2 else (new, old))
        }
        speedups.append(seconds[old] / seconds[new])
    return speedups


def _seconds(probe: Probe, repeats: int) -> float:
    probe()  # brings its own data back into the cache
    started = time.perf_counter()
    for _ in range(repeats):
        probe()
    return time.perf_counter() - started


@lru_cache(maxsize=2)
def _probes(problem: TuningProblem, schedule: KernelSchedule) -> list[Probe]:
    return problem.probes(schedule)


def _typical(speedups: NDArray[np.float64]) -> float:
    """Take the geometric mean over the probes of the median over the pairs."""
    return float(np.exp(np.log(np.median(speedups, axis=0)).mean()))


def _is_clear_win(speedups: NDArray[np.float64]) -> bool:
    """Say whether most pairs agree, and no probe pays for the others' gain."""
    wins = np.log(speedups).mean(axis=1) > 0
    return bool(wins.mean() >= _FRACTION_OF_WINS and np.median(speedups, axis=0).min() >= 1)
