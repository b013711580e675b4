"""Assembling tasks into the program that the native loop replays, with the fewest barriers.

A task may also be a call from the loop back into Python, in the middle of a step.
"""

import ctypes
import struct
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.model.step import Exchange

_END_OF_CALLS = bytes(8)

_Callback = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64), ctypes.c_void_p)
"""To the loop a callback is one more kernel, whose one argument is the number of the call."""


@dataclass
class CpuTask:
    """One operation, divided among threads.

    `partitions` has each thread's kernel calls. Each buffer or parameter that they touch comes with
    a key for how they divide it. Equal keys mean that every partition touches its own part, and the
    same part. None promises nothing.
    """

    partitions: list[list[bytes]]
    reads: dict[str, Hashable] = field(default_factory=dict)
    writes: dict[str, Hashable] = field(default_factory=dict)
    is_fence: bool = False
    """It has a phase to itself, after all the tasks before it and before all the others."""


def assemble(tasks: Iterable[CpuTask], partitions: int) -> NDArray[np.int64]:
    """Return the words of a program, as `kernels.replay` describes them."""
    phases = _into_phases(tasks) if partitions > 1 else [list(tasks)]
    lists = [
        b"".join(call for task in phase for call in task.partitions[partition]) + _END_OF_CALLS
        for phase in phases
        for partition in range(partitions)
    ]
    offsets = accumulate((len(calls) // 8 for calls in lists[:-1]), initial=1 + len(lists))
    head = np.array([len(phases), *offsets], np.int64)
    return np.concatenate([head, np.frombuffer(b"".join(lists), np.int64)])


class HostCalls:
    """A plan's calls back into Python.

    Any thread of the team may make one, but never two at a time.
    """

    def __init__(self) -> None:
        self._calls: list[Callable[[], None]] = []
        self._failures: list[BaseException] = []
        self._callback: Any = None

    def task(self, partitions: int, exchange: Exchange, arrays: list[NDArray[Any]]) -> CpuTask:
        """Return the task that calls `exchange` with the arrays, while the other threads wait."""
        self._callback = self._callback or _Callback(partial(_call, self._calls, self._failures))
        address = ctypes.cast(self._callback, ctypes.c_void_p).value
        words = struct.pack("=qqq", address, 1, len(self._calls))
        self._calls.append(partial(exchange, *arrays))
        return CpuTask([[words], *([] for _ in range(partitions - 1))], is_fence=True)

    def raise_failure(self) -> None:
        """Raise what a call raised.

        The loop cannot be left part of the way, so it has run on without the later calls.
        """
        if self._failures:
            raise self._failures.pop()


def _into_phases(tasks: Iterable[CpuTask]) -> list[list[CpuTask]]:
    """Put each task in the earliest phase that keeps every read and write in its order."""
    phases: list[list[CpuTask]] = []
    touched: defaultdict[str, list[_Access]] = defaultdict(list)
    opening = 0
    for task in tasks:
        if task.is_fence:
            phases.append([task])
            opening = len(phases)
            touched.clear()
            continue
        uses = [(name, key, False) for name, key in task.reads.items()]
        uses += [(name, key, True) for name, key in task.writes.items()]
        phase = max(
            (
                earlier.phase + (key is None or key != earlier.key)
                for name, key, writes in uses
                for earlier in touched[name]
                if writes or earlier.writes
            ),
            default=opening,
        )
        for name, key, writes in uses:
            touched[name].append(_Access(phase, key, writes))
        if phase == len(phases):
            phases.append([])
        phases[phase].append(task)
    return phases


class _Access(NamedTuple):
    phase: int
    key: Hashable
    writes: bool


def _call(
    calls: list[Callable[[], None]], failures: list[BaseException], words: Any, batch: int
) -> None:
    try:
        if not failures:
            calls[words[0]]()
    except BaseException as error:
        failures.append(error)
