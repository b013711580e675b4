from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from brisknet.backends.cpu.layout import FLOAT_BYTES, address_of
from brisknet.backends.cpu.matmul import Matmul, Storage, plan
from brisknet.backends.cpu.routine import Routine
from brisknet.data.arrays import as_float32
from brisknet.errors import BrisknetError
from brisknet.kernels.cpus import host
from brisknet.ops._shared import Plans, real_array, shares_for
from brisknet.tuning.choice import tactics_for_matmul

Floats = NDArray[np.float32]

_FLOAT32 = np.dtype(np.float32)
_plans = Plans()


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    out: Floats | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    n_jobs: int | None = None,
) -> Floats:
    """alpha * a @ b + beta * out, in float32.

    Transposes and slices of float32 matrices are used where they lie; other inputs are copied.
    `out` may overlap `a` or `b`, and is not read when `beta` is zero. `n_jobs` limits the threads.
    """
    left, right = _operand(a, "a"), _operand(b, "b")
    shape = (left.shape[0], right.shape[1])
    if left.shape[1] != right.shape[0]:
        raise BrisknetError(f"cannot multiply the shapes {left.shape} and {right.shape}")
    if out is None and beta:
        raise BrisknetError("beta scales out, so it needs an out")
    result = np.empty(shape, _FLOAT32) if out is None else _destination(out, shape, left, right)
    if left.size and right.size:
        key = (left.shape, shape, left.strides, right.strides, result.strides, beta == 0, n_jobs)
        routine = _plans.routines.get(key)
        if routine is None:
            routine = _plans.remember(key, _plan(left, right, result, beta != 0, n_jobs))
        routine.run(
            address_of(left), address_of(right), address_of(result), float(alpha), float(beta)
        )
    else:
        result[...] = beta * result if beta else 0
    if out is None or out is result:
        return result
    out[...] = result
    return out


def _operand(values: Any, name: str) -> Floats:
    """A float32 matrix in which neighbours along one axis are neighbours in memory."""
    plain = type(values) is np.ndarray and values.dtype is _FLOAT32 and values.ndim == 2
    array = values if plain else real_array(values, name, 2)
    usable = (
        (plain or array.dtype == _FLOAT32) and FLOAT_BYTES in array.strides and array.flags.aligned
    )
    return array if usable else as_float32(array)


def _destination(out: Floats, shape: tuple[int, int], *inputs: Floats) -> Floats:
    """`out` itself if kernels can write to it, and otherwise a copy."""
    if not isinstance(out, np.ndarray) or out.dtype != _FLOAT32 or out.shape != shape:
        raise BrisknetError(f"out must be a float32 array of the shape {shape}")
    if not out.flags.writeable:
        raise BrisknetError("out is read-only")
    in_rows = out.strides[1] == FLOAT_BYTES and abs(out.strides[0]) >= FLOAT_BYTES * shape[1]
    overlaps = any(np.may_share_memory(out, each) for each in inputs)
    return out if in_rows and out.flags.aligned and not overlaps else np.array(out, order="C")


def _plan(
    left: Floats, right: Floats, result: Floats, accumulates: bool, n_jobs: int | None
) -> Routine:
    (rows, depth), columns = left.shape, right.shape[1]
    output_stride = result.strides[0] // FLOAT_BYTES
    shape = Matmul(
        rows, depth, columns, _storage(left), _storage(right), output_stride, accumulates
    )
    shares = shares_for(rows * depth * columns, n_jobs)
    tactics = tactics_for_matmul(host(), shape.method, rows, depth, columns, shares)
    return plan(host(), shape, tactics, shares)


def _storage(matrix: Floats) -> Storage:
    """The stride along an axis of length one means nothing."""
    between_rows, between_columns = (stride // FLOAT_BYTES for stride in matrix.strides)
    if matrix.strides[1] == FLOAT_BYTES or matrix.shape[1] == 1:
        return Storage(between_rows)
    return Storage(between_columns, transposed=True)
