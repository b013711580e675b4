"""Counting the physical performance cores.

Threads get equal shares and wait for each other, so one on an efficiency core holds up the rest.
Two threads on one core share its multiply-add units, which one of them already keeps busy.
"""

import ctypes
import os
import struct
import sys
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path

import psutil

_DEVICES = Path("/sys/devices")
_MOST_THREADS_OF_A_CORE = 4
"""A virtual machine that claims more has made its topology up."""
_LEAST_RELATIVE_SPEED = 2 / 3


def performance_cores() -> int | None:
    """The count is among the CPUs that this process may use, or None if the system does not say."""
    if sys.platform == "linux":
        return on_linux(_DEVICES, frozenset(os.sched_getaffinity(0)))
    if sys.platform == "darwin":
        return on_macos(_sysctl)
    if sys.platform == "win32":
        return on_windows(_core_records(), psutil.Process().cpu_affinity())
    return None


def _count_fast(speeds: Collection[float]) -> int | None:
    """Cores are compared with the second fastest, so that a single prime core is not left alone."""
    if not speeds:
        return None
    standard = min(sorted(speeds)[-2:])
    return sum(each >= _LEAST_RELATIVE_SPEED * standard for each in speeds)


@cache
def on_linux(devices: Path, allowed: frozenset[int]) -> int | None:
    """Intel's hybrid processors list their performance cores, and others state capacities."""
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


def _cpu_list(path: Path) -> set[int]:
    """The file holds numbers and ranges, such as 0-3,8."""
    ranges = [each.split("-") for each in _text(path).split(",") if each]
    return {cpu for each in ranges for cpu in range(int(each[0]), int(each[-1]) + 1)}


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


@cache
def on_macos(sysctl: Callable[[str], bytes]) -> int | None:
    """Level 0 is the fastest, and a level below it may still be one of performance cores."""

    def number(name: str) -> int:
        return int.from_bytes(sysctl(name), "little")

    levels = [f"hw.perflevel{level}" for level in range(number("hw.nperflevels"))]
    lower = [each for each in levels[1:] if sysctl(f"{each}.name").startswith(b"Performance")]
    fast = sum(number(f"{each}.physicalcpu") for each in levels[:1] + lower)
    return fast or number("hw.physicalcpu") or None


def _sysctl(name: str) -> bytes:
    """The value is empty for a name that this version of macOS lacks."""
    value, size = ctypes.create_string_buffer(64), ctypes.c_size_t(64)
    call = ctypes.CDLL(None).sysctlbyname
    failed = call(name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0))
    return b"" if failed else value.raw[: size.value]


def on_windows(records: bytes, affinity: Collection[int]) -> int | None:
    """Each record is a core's SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX."""
    cores, offset = [], 0
    while offset < len(records):
        size, efficiency_class, mask, group = struct.unpack_from("<4xIxB22xQH", records, offset)
        cores.append((2**efficiency_class, mask, group))  # a higher class is faster
        offset += size
    allowed = sum(1 << cpu for cpu in affinity)
    if allowed and not any(group for _, _, group in cores):  # an affinity covers only one group
        cores = [(speed, mask, group) for speed, mask, group in cores if mask & allowed]
    return _count_fast([speed for speed, _, _ in cores])


if sys.platform == "win32":

    @cache
    def _core_records() -> bytes:
        describe = ctypes.windll.kernel32.GetLogicalProcessorInformationEx
        relation_of_cores, size = 0, ctypes.c_uint32()
        describe(relation_of_cores, None, ctypes.byref(size))
        records = ctypes.create_string_buffer(size.value)
        return records.raw if describe(relation_of_cores, records, ctypes.byref(size)) else b""
