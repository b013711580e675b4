"""The part of CuPy that the back end calls, with the rules that CUDA documents for it.

Work is only queued, and is done when something waits for it, as on a device.
"""

import ctypes
import threading
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
from guard_pages import guarded_zeros

from host_gpu.pool import HostPool, OutOfMemoryError

TO_DEVICE, TO_HOST, WITHIN_DEVICE = 1, 2, 3


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


class HostCupy:
    def __init__(self, compiler, memory=1 << 34):
        self._compiler, self.memory, self._blocks = compiler, memory, weakref.WeakValueDictionary()
        self._queue, self._graph, self._current = [], None, threading.local()
        self.launches = self.graph_launches = self.bytes_uploaded = 0
        """The first counts the kernels and products that Python asked for, one by one."""
        self._turns, self.pool = 0, HostPool(self)
        runtime = SimpleNamespace(
            CUDARuntimeError=CUDARuntimeError,
            getDeviceCount=lambda: 1,
            memGetInfo=lambda: (self.memory - self.pool.total_bytes(), self.memory),
            memsetAsync=self._fill,
            memcpyAsync=self._copy,
            memcpyHostToDevice=TO_DEVICE,
            memcpyDeviceToHost=TO_HOST,
            memcpyDeviceToDevice=WITHIN_DEVICE,
        )
        self.cuda = SimpleNamespace(
            runtime=runtime,
            driver=SimpleNamespace(CUDADriverError=CUDARuntimeError),
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            compiler=SimpleNamespace(CompileException=SyntaxError),
            alloc=self._allocate,
            Device=nullcontext,
            Stream=lambda non_blocking: _Stream(self, non_blocking),
        )

    def get_default_memory_pool(self):
        return self.pool

    def RawKernel(self, code, name):
        return _RawKernel(self, code, name)

    def enqueue(self, stream, work):
        assert stream == _Stream.ptr, "work on another stream would race, and not be captured"
        (self._queue if self._graph is None else self._graph).append(work)

    def require(self, address, count):
        assert any(
            start <= address and address + count <= start + block.count
            for start, block in self._blocks.items()
        ), "this is not in a block of the device's memory"

    def forbid_in_capture(self, what):
        assert self._graph is None, f"a graph cannot capture {what}"

    def finish(self):
        self.forbid_in_capture("waiting")
        queue, self._queue = self._queue, []
        for work in queue:
            work()

    def _allocate(self, size):
        self.forbid_in_capture("an allocation")
        chunk, block = self.pool.take(size), _Block(self, size)
        weakref.finalize(block, self.pool.give_back, chunk)
        self._blocks[block.ptr] = block
        return block

    def _fill(self, ptr, value, size, stream):
        self.require(ptr, size)
        self.enqueue(stream, lambda: ctypes.memset(ptr, value, size))

    def _copy(self, dst, src, size, kind, stream):
        for address in {TO_DEVICE: [dst], TO_HOST: [src], WITHIN_DEVICE: [dst, src]}[kind]:
            self.require(address, size)
        self.bytes_uploaded += size * (kind == TO_DEVICE)
        self.enqueue(stream, lambda: ctypes.memmove(dst, src, size))


class _Block:
    """It starts as NaN, ends at a guard page, and outlasts only the work that is queued."""

    def __init__(self, cupy, count):
        floats = guarded_zeros(-(-count // 8) * 2, np.float32, "end")
        floats[:] = np.nan
        self.ptr, self.count = floats.ctypes.data, count
        weakref.finalize(self, lambda: cupy._queue.append(lambda: floats.fill(np.nan)))


class _Stream:
    ptr = 0x5712EA

    def __init__(self, cupy, non_blocking):
        self._cupy, self._can_capture = cupy, non_blocking

    def __enter__(self):
        current = self._cupy._current
        current.depth = getattr(current, "depth", 0) + 1

    def __exit__(self, *_):
        self._cupy._current.depth -= 1

    def synchronize(self):
        self._cupy.finish()

    def begin_capture(self):
        assert self._can_capture
        self._cupy.forbid_in_capture("another")
        self._cupy._graph = []

    def end_capture(self):
        cupy = self._cupy
        nodes, cupy._graph = cupy._graph, None

        def launch(stream):
            cupy.forbid_in_capture("another")
            cupy.graph_launches += 1
            for work in nodes:
                cupy.enqueue(stream.ptr, work)

        return SimpleNamespace(launch=launch)


class _RawKernel:
    def __init__(self, cupy, code, name):
        self._cupy, self._code, self._name = cupy, code, name

    def compile(self):
        self._cupy.forbid_in_capture("compiling")
        self._kernel = self._cupy._compiler.kernel(self._code, self._name)

    def __call__(self, grid, block, args):
        cupy, run = self._cupy, self._kernel.bound(*grid, *block, args)
        cupy.launches += 1

        def work():
            cupy._turns += 1
            run(backwards=cupy._turns.bit_count() % 2)

        cupy.enqueue(_Stream.ptr if getattr(cupy._current, "depth", 0) else 0, work)
