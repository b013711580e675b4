"""The process's helper threads, and the way into the native loop."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

import joblib
import numpy as np
from numpy.typing import NDArray

from brisknet import cgroups
from brisknet.backends.cpu.cores import performance_cores
from brisknet.backends.cpu.layout import address_of, aligned_zeros
from brisknet.kernels import replay
from brisknet.kernels.compiler import Kernel
from brisknet.kernels.cpus import host

_KernelFunction = ctypes.CFUNCTYPE(None)
"""It releases the GIL. Bytes and None pass as pointers, and sooner for not being declared."""

if sys.platform == "win32":
    _yield_core = ctypes.windll.kernel32.SwitchToThread
else:
    _yield_core = ctypes.CDLL(None).sched_yield


def allowed_threads(n_jobs: int | None) -> int:
    """A number counts as in joblib, up to the CPUs allowed; None means the performance cores."""
    cpus: int = joblib.cpu_count()  # obeys affinity, and the quota of the topmost cgroup
    cpus = min(cpus, cgroups.most_cpus() or cpus)
    if n_jobs is not None:
        return min(cpus, n_jobs) if n_jobs > 0 else max(1, cpus + 1 + n_jobs)
    cores = min(cpus, performance_cores() or cpus)
    limit = os.environ.get("OMP_NUM_THREADS", "")  # joblib and Dask set it in their workers
    return min(cores, int(limit)) if limit.isdecimal() and int(limit) > 0 else cores


class Job:
    """A run of the native loop over `records`. It can be started again and again."""

    def __init__(self, records: NDArray[np.void], shares: int) -> None:
        self._records, self.shares = records, shares
        self._progress = aligned_zeros(shares * replay.PROGRESS_WORDS, np.int64)
        self._words = np.array(
            [address_of(records), len(records), shares, address_of(self._progress)], np.int64
        )
        self._lead = native_call(replay.lead(host()), job=address_of(self._words))

    def run(self) -> None:
        if self.shares > 1:
            _team.wake(self.shares - 1)
        self._lead()


def native_call(kernel: Kernel, **arguments: int) -> Callable[[], None]:
    words = kernel.words(arguments | {"board": _board_address, "yield": _yield_address})
    return partial(_KernelFunction(kernel.address), words, None)


class _Team:
    """Helpers linger in native code for about a millisecond after a job, then sleep on a queue.

    They serve one job at a time. A second job that starts meanwhile runs on its own thread alone.
    """

    def __init__(self) -> None:
        self.disband()

    def disband(self) -> None:
        """Threads do not survive a fork, so the child starts afresh."""
        self._alarms: list[SimpleQueue[None]] = []
        self._hiring = threading.Lock()
        _board[:] = 0

    def wake(self, helpers: int) -> None:
        with self._hiring:
            while len(self._alarms) < helpers:
                self._hire(thread=len(self._alarms) + 1)
        for alarm in self._alarms[:helpers]:
            if alarm.empty():
                alarm.put(None)

    def _hire(self, thread: int) -> None:
        alarm: SimpleQueue[None] = SimpleQueue()
        assist = native_call(replay.assist(host()), thread=thread)
        arguments = (alarm, assist, _board)
        threading.Thread(
            target=_help, args=arguments, name=f"brisknet-{thread}", daemon=True
        ).start()
        self._alarms.append(alarm)


def _help(alarm: "SimpleQueue[None]", assist: Callable[[], None], board: NDArray[np.int64]) -> None:
    """Holds `board` so that it outlives this module while the interpreter shuts down."""
    while True:
        alarm.get()
        assist()


_board = aligned_zeros(replay.PROGRESS_WORDS, np.int64)[: replay.BOARD_WORDS]
_board_address = address_of(_board)
_yield_address = ctypes.cast(_yield_core, ctypes.c_void_p).value or 0
_team = _Team()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_team.disband)
