"""The process's threads: how many to use, the helpers themselves, and the way into the native loop.

By default there is one for each physical performance core. Threads get equal work and wait for
each other, so one on an efficiency core holds up the rest. Two threads on one core share its
multiply-add units, which one of them already keeps busy.
"""

import ctypes
import os
import struct
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from queue import SimpleQueue

import joblib
import numpy as np
import psutil
from numpy.typing import NDArray

from brisknet import cgroups
from brisknet.backends.cpu.layout import address_of, aligned_zeros
from brisknet.kernels import replay
from brisknet.kernels.compiler import Kernel
from brisknet.kernels.cpus import host

_KernelFunction = ctypes.CFUNCTYPE(None)
"""A call through it releases the GIL. Bytes and None pass as pointers, and sooner for not being
declared."""

if sys.platform == "win32":
    _yield_core = ctypes.windll.kernel32.SwitchToThread
else:
    _yield_core = ctypes.CDLL(None).sched_yield

_yield_address = ctypes.cast(_yield_core, ctypes.c_void_p).value or 0

_DEVICES = Path("/sys/devices")
_MOST_THREADS_OF_A_CORE = 4
"""A virtual machine that claims more has made its topology up."""
_LEAST_RELATIVE_SPEED = 2 / 3


def allowed_threads(n_jobs: int | None) -> int:
    """Turn `n_jobs` into a number of threads.

    A number counts as in joblib, up to the CPUs allowed; None means the performance cores.
    """
    cpus = min(usable_cpus(), cgroups.most_cpus() or sys.maxsize)
    if n_jobs is not None:
        return min(cpus, n_jobs) if n_jobs > 0 else max(1, cpus + 1 + n_jobs)
    cores = min(cpus, performance_cores() or cpus)
    limit = os.environ.get("OMP_NUM_THREADS", "")  # joblib and Dask set it in their workers
    return min(cores, int(limit)) if limit.isdecimal() and int(limit) > 0 else cores


def usable_cpus() -> int:
    """Count the CPUs that the affinity allows. On Linux, joblib would read files in every call."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else int(joblib.cpu_count())


class NativeJob:
    """A run of the native loop over `records`. It can be started again and again."""

    def __init__(self, records: NDArray[np.void], partitions: int) -> None:
        self._records, self.partitions = records, partitions
        self._progress = aligned_zeros(partitions * replay.PROGRESS_WORDS, np.int64)
        self._words = np.array(
            [address_of(records), len(records), partitions, address_of(self._progress)], np.int64
        )
        self._team: _Team = getattr(_own, "team", _team)
        places = {"job": address_of(self._words), "board": address_of(self._team.board)}
        self._lead = native_call(replay.lead(host()), **places)

    def run(self) -> None:
        if self.partitions > 1:
            self._team.wake(self.partitions - 1)
        self._lead()


@contextmanager
def own_team() -> Iterator[None]:
    """Give this thread's jobs helpers of their own within the block, beside other threads' jobs."""
    try:
        _own.team = _spare_teams.pop()
    except IndexError:
        _own.team = _Team()
    try:
        yield
    finally:
        _spare_teams.append(vars(_own).pop("team"))


def native_call(kernel: Kernel, **arguments: int) -> Callable[[], None]:
    """Return a function that calls a kernel from Python with these arguments."""
    words = kernel.words(arguments | {"yield": _yield_address})
    return partial(_KernelFunction(kernel.address), words, None)


def performance_cores() -> int | None:
    """Count the performance cores that this process may use; None if the system does not say."""
    if sys.platform == "linux":
        return on_linux(_DEVICES, frozenset(os.sched_getaffinity(0)))
    if sys.platform == "darwin":
        return on_macos(_sysctl)
    if sys.platform == "win32":
        return on_windows(_core_records(), psutil.Process().cpu_affinity())
    return None


@cache
def on_linux(devices: Path, allowed: frozenset[int]) -> int | None:
    """Count the performance cores from sysfs.

    Intel's hybrid processors list their performance cores, and others state capacities.
    """
    intels_fast = _cpu_list(devices / "cpu_core/cpus")
    speeds: dict[int, float] = {}
    for cpu in allowed:
        folder = devices / f"system/cpu/cpu{cpu}"
        siblings = _cpu_list(folder / "topology/thread_siblings_list")
        is_plausible = cpu in siblings and len(siblings) <= _MOST_THREADS_OF_A_CORE
        core = min(siblings) if is_plausible else cpu
        if intels_fast:
            speeds[core] = 2 if cpu in intels_fast else 1
        else:
            speeds[core] = int(_text(folder / "cpu_capacity") or 1024)
    return _count_fast(speeds.values())


@cache
def on_macos(sysctl: Callable[[str], bytes]) -> int | None:
    """Count the performance cores from sysctl.

    Level 0 is the fastest, and a level below it may still be one of performance cores.
    """

    def number(name: str) -> int:
        return int.from_bytes(sysctl(name), "little")

    levels = [f"hw.perflevel{level}" for level in range(number("hw.nperflevels"))]
    lower = [each for each in levels[1:] if sysctl(f"{each}.name").startswith(b"Performance")]
    fast = sum(number(f"{each}.physicalcpu") for each in levels[:1] + lower)
    return fast or number("hw.physicalcpu") or None


def on_windows(records: bytes, affinity: Collection[int]) -> int | None:
    """Count the performance cores from the kernel's records.

    Each record is a core's SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX.
    """
    cores, offset = [], 0
    while offset < len(records):
        size, efficiency_class, mask, group = struct.unpack_from("<4xIxB22xQH", records, offset)
        cores.append((2**efficiency_class, mask, group))  # a higher class is faster
        offset += size
    allowed = sum(1 << cpu for cpu in affinity)
    if allowed and not any(group for _, _, group in cores):  # an affinity covers only one group
        cores = [(speed, mask, group) for speed, mask, group in cores if mask & allowed]
    return _count_fast([speed for speed, _, _ in cores])


class _Team:
    """The helper threads, which are started as jobs need them.

    Helpers linger in native code for about a millisecond after a job, then sleep on a queue.

    They serve one job at a time. A second job that starts meanwhile runs on its own thread alone.
    """

    def __init__(self) -> None:
        self.board = aligned_zeros(replay.PROGRESS_WORDS, np.int64)[: replay.BOARD_WORDS]
        self.disband()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.disband)

    def disband(self) -> None:
        """Forget the helpers. Threads do not survive a fork, so the child starts afresh."""
        self._alarms: list[SimpleQueue[None]] = []
        self._hiring = threading.Lock()
        self.board[:] = 0

    def wake(self, helpers: int) -> None:
        with self._hiring:
            while len(self._alarms) < helpers:
                self._hire(thread=len(self._alarms) + 1)
        for alarm in self._alarms[:helpers]:
            if alarm.empty():
                alarm.put(None)

    def _hire(self, thread: int) -> None:
        alarm: SimpleQueue[None] = SimpleQueue()
        assist = native_call(replay.assist(host()), thread=thread, board=address_of(self.board))
        arguments = (alarm, assist, self.board)
        threading.Thread(
            target=_help, args=arguments, name=f"brisknet-{thread}", daemon=True
        ).start()
        self._alarms.append(alarm)


def _help(alarm: "SimpleQueue[None]", assist: Callable[[], None], board: NDArray[np.int64]) -> None:
    """Be a helper thread. It holds `board`, which must outlive this module at shutdown."""
    while True:
        alarm.get()
        assist()


def _count_fast(speeds: Collection[float]) -> int | None:
    """Count the cores that are nearly as fast as the best.

    Cores are compared with the second fastest, so that a single prime core is not left alone.
    """
    if not speeds:
        return None
    standard = min(sorted(speeds)[-2:])
    return sum(each >= _LEAST_RELATIVE_SPEED * standard for each in speeds)


def _cpu_list(path: Path) -> set[int]:
    """Read a file of numbers and ranges, such as 0-3,8."""
    ranges = [each.split("-") for each in _text(path).split(",") if each]
    return {cpu for each in ranges for cpu in range(int(each[0]), int(each[-1]) + 1)}


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _sysctl(name: str) -> bytes:
    """Read a value, which is empty for a name that this version of macOS lacks."""
    value, size = ctypes.create_string_buffer(64), ctypes.c_size_t(64)
    call = ctypes.CDLL(None).sysctlbyname
    failed = call(name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0))
    return b"" if failed else value.raw[: size.value]


_team, _own = _Team(), threading.local()
_spare_teams: list[_Team] = []

if sys.platform == "win32":

    @cache
    def _core_records() -> bytes:
        describe = ctypes.windll.kernel32.GetLogicalProcessorInformationEx
        relation_of_cores, size = 0, ctypes.c_uint32()
        describe(relation_of_cores, None, ctypes.byref(size))
        records = ctypes.create_string_buffer(size.value)
        return records.raw if describe(relation_of_cores, records, ctypes.byref(size)) else b""
