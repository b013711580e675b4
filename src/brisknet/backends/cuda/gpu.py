"""Every call of CuPy and cuBLAS, which is all that only a real device can exercise.

cuBLAS is called through ctypes, since CuPy refuses its own products while a graph is captured.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import CDLL, byref, c_float, c_int, c_longlong, c_size_t, c_void_p
from functools import cache, cached_property
from sys import is_finalizing
from typing import Any, NamedTuple

from numpy.typing import NDArray

from brisknet.errors import BrisknetError, how_to_install

_NO_MEMORY, _NO_DRIVER, _NO_DEVICE = 2, (34, 35), 100
"""Values of cudaError_t. The driver's are for a stub in its place, and for none or an old one."""
_REMEDY = "Use a smaller batch size or network, or the device cpu."
MOST_CACHED_BYTES = 1 << 24
"""CuPy's pool may keep this much of what was dropped, so that small calls spare the driver."""

_INSTALL = how_to_install("cuda")
_WORKSPACE_BYTES = 32 << 20
"""What NVIDIA advises for Hopper, and more than earlier GPUs want."""
_OUT_OF_MEMORY = 3


@cache
def the_gpu() -> "Gpu":
    """Open CuPy's current device, which is the first that CUDA_VISIBLE_DEVICES allows."""
    try:
        import cupy
    except ImportError:
        raise BrisknetError(f"the device cuda needs CuPy: {_INSTALL}") from None
    try:
        cupy.cuda.runtime.getDeviceCount()
        return Gpu(cupy)
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise BrisknetError(f"the device cuda needs {_lack(error)}") from None


class DeviceBlock:
    """Device memory, which is given back with the last reference to it."""

    def __init__(self, pointer: Any, after_release: Callable[[], None]) -> None:
        self.ptr: int = pointer.ptr
        self._pointer, self._after_release = pointer, after_release

    def __del__(self) -> None:
        del self._pointer
        self._after_release()


class Gpu:
    """The device: its memory, its kernels and its graphs.

    All work goes down one stream, in order. Methods are for use within a `turn`.
    """

    def __init__(self, cupy: Any) -> None:
        self._cupy, self._runtime = cupy, cupy.cuda.runtime
        self._device, self._process = cupy.cuda.Device(), os.getpid()
        self._lock, self._open_turns = threading.RLock(), 0
        self._library, self._pool = library(), cupy.get_default_memory_pool()
        self._kernels: dict[str, Any] = {}
        self._stream = cupy.cuda.Stream(non_blocking=True)  # the default cannot be captured

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Hold the device for this thread.

        Another's work would otherwise be captured into this one's graph.
        """
        if os.getpid() != self._process:
            raise BrisknetError("CUDA does not survive a fork. Start processes by 'spawn'.")
        with self._lock, self._device, self._stream:
            self._open_turns += 1
            try:
                yield
            except (
                self._runtime.CUDARuntimeError,
                self._cupy.cuda.driver.CUDADriverError,
            ) as error:
                if error.status == _NO_MEMORY:  # for a kernel's code, or for a graph
                    raise BrisknetError(f"the GPU has too little memory. {_REMEDY}") from None
                raise
            finally:
                self._open_turns -= 1
                self._trim_between_turns()

    def allocate(self, count: int) -> DeviceBlock:
        # The pool would cut a small block out of a large cached one, and then hold all of that.
        self._trim()
        try:
            return DeviceBlock(self._cupy.cuda.alloc(max(1, count)), self._trim_between_turns)
        except self._cupy.cuda.memory.OutOfMemoryError:
            raise BrisknetError(
                f"the GPU has too little memory: {count / 1e6:,.0f} MB more are needed, and "
                f"{self.free_bytes() / 1e6:,.0f} MB are free. {_REMEDY}"
            ) from None

    def free_bytes(self) -> int:
        """Return what can still be allocated, which CUPY_GPU_MEMORY_LIMIT bounds too."""
        free = self._runtime.memGetInfo()[0] + self._pool.free_bytes()
        if limit := self._pool.get_limit():
            free = min(free, max(0, limit - self._pool.used_bytes()))
        return int(free)

    def _trim(self) -> None:
        """Return the pool's cached blocks to the driver, for other programs to use."""
        if self._pool.free_bytes() > MOST_CACHED_BYTES:
            self._pool.free_all_blocks()

    def _trim_between_turns(self) -> None:
        """Trim the pool now, or leave that to the end of the turn that is open.

        A block can be dropped in any thread at any time, even while a graph is captured, and
        freeing would spoil the capture.
        """
        is_usable = not is_finalizing() and os.getpid() == self._process
        if is_usable and self._lock.acquire(blocking=False):
            try:
                if not self._open_turns:
                    with self._device:
                        self._trim()
            finally:
                self._lock.release()

    def zero(self, address: int, count: int) -> None:
        if count:
            self._runtime.memsetAsync(address, 0, count, self._stream.ptr)

    def copy(self, address: int, source: int, count: int) -> None:
        self._move(address, source, count, self._runtime.memcpyDeviceToDevice)

    def upload(self, address: int, array: NDArray[Any]) -> None:
        assert array.flags.c_contiguous
        self._move(address, array.ctypes.data, array.nbytes, self._runtime.memcpyHostToDevice)
        self._stream.synchronize()  # the caller may now drop the array

    def download(self, address: int, array: NDArray[Any]) -> None:
        assert array.flags.c_contiguous
        self._move(array.ctypes.data, address, array.nbytes, self._runtime.memcpyDeviceToHost)
        self._stream.synchronize()

    def _move(self, address: int, source: int, count: int, direction: int) -> None:
        if count:
            self._runtime.memcpyAsync(address, source, count, direction, self._stream.ptr)

    def launch(
        self, source: str, name: str, blocks: int, threads: int, arguments: Sequence[Any]
    ) -> None:
        """Launch a kernel, compiled on first use. The arguments are NumPy scalars."""
        if source not in self._kernels:
            self._kernels[source] = self._compiled(source, name)
        self._kernels[source]((blocks,), (threads,), tuple(arguments))

    def _compiled(self, source: str, name: str) -> Any:
        """Compile a kernel with NVRTC. CuPy keeps the result on disk."""
        kernel = self._cupy.RawKernel(source, name)
        try:
            kernel.compile()
        except (self._cupy.cuda.compiler.CompileException, RuntimeError) as error:
            if getattr(error, "status", None) == _NO_MEMORY:
                raise
            raise BrisknetError(
                f"CuPy cannot compile for this GPU. It needs NVRTC ({_INSTALL}), and below a "
                f"compute capability of 7.5 the extra cuda12 in its place. It says: {error}"
            ) from error
        return kernel

    @cached_property
    def cublas(self) -> "Cublas":
        self._workspace = self.allocate(_WORKSPACE_BYTES)
        self._pool.free_all_blocks()  # it allocates outside the pool
        return Cublas(self._library, self._stream.ptr, self._workspace.ptr)

    def captured(self, work: Callable[[], None]) -> Callable[[], None]:
        """Capture the work as a graph, and return what launches that.

        The work may not allocate, compile or wait.
        """
        self._stream.begin_capture()
        try:
            work()
        finally:
            graph = self._stream.end_capture()
        return lambda: graph.launch(self._stream)


class CublasOperand(NamedTuple):
    """A stack of matrices that are stored row by row. Distances are in floats."""

    address: int
    row_step: int
    matrix_step: int
    is_transposed: bool = False


class Cublas:
    """A cuBLAS handle. It keeps its default arithmetic, which is true float32 and not TF32."""

    def __init__(self, functions: Any, stream: int, workspace: int) -> None:
        self._library, self._handle = functions, c_void_p()
        self._call("cublasCreate_v2", byref(self._handle))
        self._call("cublasSetStream_v2", self._handle, c_void_p(stream))
        # Only now, since setting the stream resets it. With its own, a product allocates nothing.
        room = c_void_p(workspace), c_size_t(_WORKSPACE_BYTES)
        self._call("cublasSetWorkspace_v2", self._handle, *room)

    def multiply(
        self,
        left: CublasOperand,
        right: CublasOperand,
        output: CublasOperand,
        sizes: tuple[int, int, int, int],
    ) -> None:
        """Queue output = left @ right.

        cuBLAS stores column by column, so it is asked for output.T = right.T @ left.T.
        """
        count, rows, columns, depth = sizes

        def matrix(each: CublasOperand) -> list[Any]:
            steps = [c_longlong(each.matrix_step)] if count > 1 else []
            return [c_void_p(each.address), c_int(each.row_step), *steps]

        arguments = [
            *map(c_int, (right.is_transposed, left.is_transposed, columns, rows, depth)),
            *(byref(c_float(1)), *matrix(right), *matrix(left)),
            *(byref(c_float(0)), *matrix(output)),
        ]
        if count > 1:
            self._call("cublasSgemmStridedBatched", self._handle, *arguments, c_int(count))
        else:
            self._call("cublasSgemm_v2", self._handle, *arguments)

    def _call(self, name: str, *arguments: Any) -> None:
        status = getattr(self._library, name)(*arguments)
        if status == _OUT_OF_MEMORY:
            raise BrisknetError("the GPU has too little free memory for cuBLAS")
        if status:
            raise RuntimeError(f"{name} failed with cuBLAS's status {status}")


def library() -> Any:
    """Load cuBLAS."""
    from cuda import pathfinder  # it comes with CuPy, which finds its own libraries by it

    try:
        return CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    except pathfinder.DynamicLibNotFoundError:
        raise BrisknetError(f"the device cuda needs cuBLAS: {_INSTALL}") from None


def _lack(error: Any) -> str:
    """Say what the machine lacks, given CUDA's error."""
    if error.status in _NO_DRIVER:
        return (
            "NVIDIA's driver, which is missing here or too old. CUDA 13 needs version 580 or "
            "later. From version 525 on, uninstall cupy-cuda13x and use CUDA 12: "
            + how_to_install("cuda12")
        )
    if error.status == _NO_DEVICE:
        return "an NVIDIA GPU, and the driver finds none (CUDA_VISIBLE_DEVICES may hide it)"
    if error.status == _NO_MEMORY:
        return "some free memory on the GPU, and other programs hold it all"
    return f"a working NVIDIA GPU, and CUDA reports {error}"
