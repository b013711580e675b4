"""Calls from the native loop back into Python, in the middle of a step."""

import ctypes
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

from numpy.typing import NDArray

from brisknet.backends.cpu.program import Task
from brisknet.model.step import Exchange

_Callback = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64), ctypes.c_void_p)
"""To the loop it is one more kernel, whose one argument is the number of the call."""


class HostCalls:
    """Any thread of the team may make one, but never two at a time."""

    def __init__(self) -> None:
        self._calls: list[Callable[[], None]] = []
        self._failures: list[BaseException] = []
        self._callback: Any = None

    def task(self, shares: int, exchange: Exchange, arrays: list[NDArray[Any]]) -> Task:
        self._callback = self._callback or _Callback(partial(_call, self._calls, self._failures))
        address = ctypes.cast(self._callback, ctypes.c_void_p).value
        words = struct.pack("=qqq", address, 1, len(self._calls))
        self._calls.append(partial(exchange, *arrays))
        return Task([[words], *([] for _ in range(shares - 1))], is_fence=True)

    def raise_failure(self) -> None:
        """The loop cannot be left part of the way, so it runs on without the later calls."""
        if self._failures:
            raise self._failures.pop()


def _call(
    calls: list[Callable[[], None]], failures: list[BaseException], words: Any, batch: int
) -> None:
    try:
        if not failures:
            calls[words[0]]()
    except BaseException as error:
        failures.append(error)
