"""brisknet's kernels, for use on their own."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from brisknet.backends.cpu.matmul import multiply_into
from brisknet.backends.cpu.team import allowed_threads
from brisknet.data.arrays import as_float32
from brisknet.errors import BrisknetError
from brisknet.kernels.cpus import host

__all__ = ["matmul"]


def matmul(
    a: ArrayLike, b: ArrayLike, out: NDArray[np.float32] | None = None
) -> NDArray[np.float32]:
    """The product of two matrices, in float32. `out` may have any strides, and may be `a` or `b`."""
    left, right = _matrix(a, "a"), _matrix(b, "b")
    if left.shape[1] != right.shape[0]:
        raise BrisknetError(f"cannot multiply the shapes {left.shape} and {right.shape}")
    shape = (left.shape[0], right.shape[1])
    result = np.empty(shape, np.float32) if out is None else _destination(out, shape, left, right)
    if left.size and right.size:
        multiply_into(host(), left, right, result, allowed_threads(None))
    else:
        result[...] = 0
    if out is None or out is result:
        return result
    out[...] = result
    return out


def _matrix(values: ArrayLike, name: str) -> NDArray[np.float32]:
    array = np.asarray(values)
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise BrisknetError(
            f"{name} must be a matrix of real numbers, not {array.dtype} of {array.shape}"
        )
    return as_float32(array)


def _destination(
    out: NDArray[np.float32], shape: tuple[int, ...], *inputs: NDArray[np.float32]
) -> NDArray[np.float32]:
    """`out` itself if kernels can write to it, or else a stand-in."""
    if not isinstance(out, np.ndarray) or out.dtype != np.float32 or out.shape != shape:
        raise BrisknetError(f"out must be a float32 array of the shape {shape}")
    if not out.flags.writeable:
        raise BrisknetError("out is read-only")
    overlaps = any(np.may_share_memory(out, each) for each in inputs)
    direct = out.flags.c_contiguous and out.flags.aligned and not overlaps
    return out if direct else np.empty(shape, np.float32)
