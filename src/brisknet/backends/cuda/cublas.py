"""cuBLAS's products, through ctypes, since CuPy refuses its own while a graph is captured."""

from ctypes import CDLL, byref, c_float, c_int, c_longlong, c_size_t, c_void_p
from typing import Any, NamedTuple

from brisknet.errors import BrisknetError, how_to_install

INSTALL = how_to_install("cuda")
WORKSPACE_BYTES = 32 << 20
"""What NVIDIA advises for Hopper, and more than earlier GPUs want."""
_OUT_OF_MEMORY = 3


class Operand(NamedTuple):
    """A stack of matrices that are stored row by row. Distances are in floats."""

    address: int
    row_step: int
    matrix_step: int
    is_transposed: bool = False


def library() -> Any:
    from cuda import pathfinder  # it comes with CuPy, which finds its own libraries by it

    try:
        return CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    except pathfinder.DynamicLibNotFoundError:
        raise BrisknetError(f"the device cuda needs cuBLAS: {INSTALL}") from None


class Cublas:
    """It keeps its default arithmetic, which is true float32 and not TF32."""

    def __init__(self, functions: Any, stream: int, workspace: int) -> None:
        self._library, self._handle = functions, c_void_p()
        self._call("cublasCreate_v2", byref(self._handle))
        self._call("cublasSetStream_v2", self._handle, c_void_p(stream))
        # Only now, since setting the stream resets it. With its own, a product allocates nothing.
        room = c_void_p(workspace), c_size_t(WORKSPACE_BYTES)
        self._call("cublasSetWorkspace_v2", self._handle, *room)

    def multiply(
        self, left: Operand, right: Operand, output: Operand, sizes: tuple[int, int, int, int]
    ) -> None:
        """cuBLAS stores column by column, so it is asked for output.T = right.T @ left.T"""
        count, rows, columns, depth = sizes

        def matrix(each: Operand) -> list[Any]:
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
