"""brisknet's kernels, for use on their own. They compute in float32 and flush subnormals.

The first call for a shape plans its kernels, and later calls with that shape reuse the plan.
"""

import threading
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Generic, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from brisknet.backends.cpu.layout import FLOAT_BYTES, address_of, round_up
from brisknet.backends.cpu.routines import (
    Floats,
    Matmul,
    Operands,
    Routine,
    plain,
    plan_conv2d,
    plan_convolve,
    plan_matmul,
)
from brisknet.backends.cpu.team import allowed_threads
from brisknet.config.settings import check_one
from brisknet.data.arrays import as_float32
from brisknet.errors import BrisknetError
from brisknet.kernels.cpus import LINE_FLOATS, host
from brisknet.layers import Conv2D, Padding, Size
from brisknet.memory import require_room
from brisknet.model.network import convolution_of
from brisknet.model.stages import Convolution, Extent, Window
from brisknet.tuning import choice, convolutions
from brisknet.tuning.choice import tiling_for_convolve, tiling_for_matmul
from brisknet.tuning.schedules import Tiling, useful_threads

__all__ = ["conv2d", "convolve", "matmul"]

_FLOAT32 = np.dtype(np.float32)

_SLOWER_THAN_A_PRODUCT = 2
"""A convolution's time over that of a product with as many multiply-adds, in small layers."""
_MOST_TAPS_AT_EDGES = 11 * 11
"""A larger filter meets the edges in so many ways that a padded copy is cheaper."""

_Planned = TypeVar("_Planned")

_MOST_PLANS = 64
_WAKING_COST = 16
"""Helpers may be asleep, so a single call needs this much more work than a training step."""


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    out: Floats | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    n_jobs: int | None = None,
) -> Floats:
    """Compute `alpha * a @ b + beta * out` in float32.

    Parameters
    ----------
    a : array-like of shape (m, k)
        The left matrix. A float32 one with contiguous rows or columns is used where it lies, and
        any other is copied.
    b : array-like of shape (k, n)
        The right matrix, taken in the same way.
    out : float32 ndarray of shape (m, n), default=None
        Where to put the result. It may overlap `a` or `b`, and is not read when `beta` is zero.
    alpha : float, default=1.0
        Multiplies the product.
    beta : float, default=0.0
        Multiplies what `out` holds, so any other value needs an `out`.
    n_jobs : int, default=None
        The most threads to use, counted as in joblib. None means the performance cores.

    Returns
    -------
    float32 ndarray of shape (m, n)
        `out`, or else a new array.

    Examples
    --------
    >>> from brisknet import ops
    >>> ops.matmul([[1, 2], [3, 4]], [[1, 0], [1, 1]], alpha=2).tolist()
    [[6.0, 4.0], [14.0, 8.0]]
    """
    routine = _matmul_plans.routines.get(_matmul_key(a, b, out, beta, n_jobs))
    if routine and (out is not None or not beta):  # a call like an earlier one needs no checks here
        result = np.empty(routine.output_shape, _FLOAT32) if out is None else out
        if routine.run(a, b, result, float(alpha), float(beta)):
            return result
    return _checked_product(_operand(a, "a"), _operand(b, "b"), out, alpha, beta, n_jobs)


def convolve(
    a: ArrayLike,
    v: ArrayLike,
    mode: Literal["full", "same", "valid"] = "full",
    *,
    n_jobs: int | None = None,
) -> NDArray[np.float32]:
    """Convolve two sequences, as `numpy.convolve` does, in float32.

    The longer one is padded with zeros, so NaN or infinity in the shorter reaches every output.

    Parameters
    ----------
    a : array-like of shape (n,)
        One sequence.
    v : array-like of shape (m,)
        The other. Neither may be empty, and their order does not matter.
    mode : {"full", "same", "valid"}, default="full"
        "full" gives an output wherever the two overlap, "same" as many as the longer has, and
        "valid" only those where they overlap wholly.
    n_jobs : int, default=None
        The most threads to use, counted as in joblib. None means the performance cores.

    Returns
    -------
    float32 ndarray
        The convolution, with `n + m - 1`, `max(n, m)` or `abs(n - m) + 1` values.

    Examples
    --------
    >>> from brisknet import ops
    >>> ops.convolve([1, 2, 3], [0, 1, 0.5]).tolist()
    [0.0, 1.0, 2.5, 4.0, 1.5]
    """
    taps, signal = sorted((_real_array(v, "v", 1), _real_array(a, "a", 1)), key=len)
    if not len(taps):
        raise BrisknetError("neither sequence may be empty")
    margins = {"full": len(taps) - 1, "same": len(taps) // 2, "valid": 0}
    if mode not in margins:
        raise BrisknetError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    margin = margins[mode]
    count = len(signal) if mode == "same" else len(signal) + 2 * margin - len(taps) + 1
    output = np.empty(round_up(count, LINE_FLOATS), np.float32)
    padded = np.zeros(len(output) + len(taps), np.float32)
    backwards = np.empty((1, len(taps)), np.float32)
    with np.errstate(over="ignore"):
        padded[margin : margin + len(signal)], backwards[0] = signal, taps[::-1]
    arrays = backwards, padded[None], output[None]
    key = (len(output), len(taps), n_jobs)
    routine = _convolve_plans.routines.get(key)
    if routine is None:
        partitions = _partitions_for(count * len(taps), n_jobs)
        tiling = tiling_for_convolve(host(), partitions)
        routine = _convolve_plans.remember(key, plan_convolve(host(), arrays, tiling, partitions))
    routine.run_on_fitting(*arrays)
    return output[:count]


def conv2d(
    x: ArrayLike,
    w: ArrayLike,
    padding: Padding = 0,
    stride: Size = 1,
    algorithm: Literal["auto", "direct", "winograd"] = "auto",
    *,
    n_jobs: int | None = None,
) -> NDArray[np.float32]:
    """Correlate images with filters in float32, as a network's convolutional layer does.

    Parameters
    ----------
    x : array-like of shape (images, height, width, channels)
        The images, with their channels last.
    w : array-like of shape (height, width, channels, filters)
        The filters. They are not flipped.
    padding : int, pair of int, "same" or "valid", default=0
        The zeros on each side. "same" gives a pixel for each stride, and "valid" is no padding.
    stride : int or pair of int, default=1
        The step between windows, down and across.
    algorithm : {"auto", "direct", "winograd"}, default="auto"
        "auto" takes the one that is expected to be quicker. "winograd" takes square filters from
        2x2 to 5x5 at a stride of one. With it, NaN or infinity in a pixel can reach outputs up to
        three pixels further than the filter does.
    n_jobs : int, default=None
        The most threads to use, counted as in joblib. None means the performance cores.

    Returns
    -------
    float32 ndarray of shape (images, height, width, filters)
        A pixel for each position of the window.

    Examples
    --------
    >>> import numpy as np
    >>> from brisknet import ops
    >>> images, filters = np.ones((2, 8, 8, 3)), np.ones((3, 3, 3, 16))
    >>> ops.conv2d(images, filters, padding="same", stride=2).shape
    (2, 4, 4, 16)
    """
    images, filters = _real_array(x, "x", 4), _real_array(w, "w", 4)
    key = images.shape, filters.shape, repr((padding, stride, algorithm, n_jobs))
    call = _conv2d_plans.routines.get(key) or _conv2d_plans.remember(
        key,
        _Conv2dPlan(
            _conv2d_layer(images.shape, filters.shape, padding, stride),
            len(images),
            algorithm,
            n_jobs,
        ),
    )
    return call.run(images, filters)


class _Plans(threading.local, Generic[_Planned]):
    """The latest plans of one operation.

    Each Python thread has its own, as a routine serves one caller at a time.
    """

    def __init__(self) -> None:
        self.routines: dict[Hashable, _Planned] = {}

    def remember(self, key: Hashable, routine: _Planned) -> _Planned:
        if len(self.routines) >= _MOST_PLANS:
            del self.routines[next(iter(self.routines))]
        self.routines[key] = routine
        return routine


def _partitions_for(multiply_adds: int, n_jobs: int | None) -> int:
    check_one("n_jobs", n_jobs)
    return min(allowed_threads(n_jobs), useful_threads(multiply_adds // _WAKING_COST))


def _real_array(values: ArrayLike, name: str, dimensions: int) -> NDArray[Any]:
    array = np.asarray(values)
    if array.ndim != dimensions or array.dtype.kind not in "biuf":
        raise BrisknetError(
            f"{name} must be a {dimensions}-D array of real numbers, "
            f"not {array.dtype} of the shape {array.shape}"
        )
    return array


def _checked_product(
    left: Floats, right: Floats, out: Floats | None, alpha: float, beta: float, n_jobs: int | None
) -> Floats:
    """Check the shapes, then plan the product if need be, and run it."""
    shape = (left.shape[0], right.shape[1])
    if left.shape[1] != right.shape[0]:
        raise BrisknetError(f"cannot multiply the shapes {left.shape} and {right.shape}")
    if out is None and beta:
        raise BrisknetError("beta scales out, so it needs an out")
    place = None if out is None else _destination(out, shape, left, right)
    result = np.empty(shape, _FLOAT32) if place is None else place
    if left.size and right.size:
        key, arrays = _matmul_key(left, right, place, beta, n_jobs), (left, right, result)
        routine = _matmul_plans.routines.get(key) or _matmul_plans.remember(
            key, _matmul_routine(arrays, beta != 0, n_jobs)
        )
        routine.run_on_fitting(*arrays, float(alpha), float(beta))
    else:
        result[...] = beta * result if beta else 0
    if out is None:
        return result
    if address_of(out) != address_of(result):
        out[...] = result
    return out


def _matmul_key(a: Any, b: Any, out: Any, beta: float, n_jobs: int | None) -> Hashable:
    """Return what calls must have in common to use one plan, or None if given no arrays."""
    try:
        return a.shape, b.shape, a.strides, b.strides, out is None or out.strides, not beta, n_jobs
    except AttributeError:
        return None


def _operand(values: Any, name: str) -> Floats:
    """Return a float32 matrix whose rows or columns are contiguous, copying only if need be."""
    array = _real_array(values, name, 2)
    usable = array.dtype == _FLOAT32 and FLOAT_BYTES in array.strides and array.flags.aligned
    return plain(array if usable else as_float32(array))


def _destination(out: Floats, shape: tuple[int, int], *inputs: Floats) -> Floats:
    """Return a view of `out` if kernels can write to it, and otherwise a copy."""
    if not isinstance(out, np.ndarray) or out.dtype != _FLOAT32 or out.shape != shape:
        raise BrisknetError(f"out must be a float32 array of the shape {shape}")
    if not out.flags.writeable:
        raise BrisknetError("out is read-only")
    in_rows = out.strides[1] == FLOAT_BYTES and abs(out.strides[0]) >= FLOAT_BYTES * shape[1]
    overlaps = any(np.may_share_memory(out, each) for each in inputs)
    usable = in_rows and out.flags.aligned and not overlaps
    return plain(out if usable else np.array(out, order="C"))


def _matmul_routine(arrays: Operands, accumulates: bool, n_jobs: int | None) -> Routine:
    shape = Matmul.of(arrays, accumulates)
    partitions = _partitions_for(shape.rows * shape.depth * shape.columns, n_jobs)
    cpu = host().narrowed_to(shape.columns) if shape.method == "tiles" else host()
    tiling = tiling_for_matmul(
        cpu, shape.method, shape.rows, shape.depth, shape.columns, partitions
    )
    return plan_matmul(cpu, arrays, accumulates, tiling, partitions)


class _Conv2dPlan:
    """The method, threads and routine for one shape of convolution."""

    def __init__(self, layer: Convolution, images: int, algorithm: str, n_jobs: int | None) -> None:
        self._border = None
        if layer.window.taps > _MOST_TAPS_AT_EDGES and any(layer.window.after):
            require_room(
                images * layer.source.channels * _padded(layer).source.pixels, "x with its padding"
            )
            self._border = [(0, 0), *zip(layer.window.before, layer.window.after), (0, 0)]
            layer = _padded(layer)
        self._layer, self._lanes = layer, host().family.lanes
        work = images * convolutions.cost(host(), layer, 0, 1) * self._lanes
        self._partitions = _partitions_for(int(_SLOWER_THAN_A_PRODUCT * work), n_jobs)
        self._tiling = _conv2d_tiling(layer, images, algorithm, self._partitions)
        self._shape = images * layer.result.pixels, round_up(layer.filters, self._lanes)
        require_room(self._shape[0] * self._shape[1], "the result")
        self._routine: Routine | None = None

    def run(self, images: NDArray[Any], filters: NDArray[Any]) -> Floats:
        layer, output = self._layer, _aligned(*self._shape)
        images = np.pad(images, self._border) if self._border else images
        source = _rows(images, self._lanes if self._tiling.winograd else 1)
        arrays = source, _rows(filters, self._lanes), output
        if len(images):
            if self._routine is None:
                self._routine = plan_conv2d(host(), layer, arrays, self._tiling, self._partitions)
            self._routine.run_on_fitting(*arrays)
        return _first_columns(output, layer.filters).reshape(len(images), *layer.result.shape)


def _conv2d_layer(
    x: tuple[int, ...], w: tuple[int, ...], padding: Padding, stride: Size
) -> Convolution:
    if x[3] != w[2] or not all(x[1:] + w):
        raise BrisknetError(
            f"x of the shape {x} and w of the shape {w} do not match: they must be (images, "
            "height, width, channels) and (height, width, channels, filters), and not empty"
        )
    wanted = Conv2D(w[3], (w[0], w[1]), stride, padding, activation="identity")
    return convolution_of(wanted, "w", Extent(*x[1:]))


def _padded(layer: Convolution) -> Convolution:
    """Return the same convolution for images that already have its padding."""
    window = layer.window
    height, width = map(sum, zip(layer.source.shape, window.before, window.after))
    source = Extent(height, width, layer.source.channels)
    return replace(layer, source=source, window=Window(window.size, window.stride))


def _conv2d_tiling(layer: Convolution, images: int, algorithm: str, partitions: int) -> Tiling:
    if algorithm not in ("auto", "direct", "winograd"):
        raise BrisknetError(f"algorithm must be 'auto', 'direct' or 'winograd', not {algorithm!r}")
    own = max(1, -(-images // partitions))
    best = choice.tiling_for_convolution(host(), layer, own, partitions)
    if algorithm in ("auto", "winograd" if best.winograd else "direct"):
        return best
    variants = [
        variant
        for variant in convolutions.variants(layer)
        if bool(variant) == (algorithm == "winograd")
    ]
    if not variants:
        raise BrisknetError(
            "algorithm='winograd' takes square filters from 2x2 to 5x5 at a stride of 1, "
            f"not {layer.window.size} at {layer.window.stride}"
        )
    variant = min(variants, key=lambda each: convolutions.cost(host(), layer, each, own))
    return convolutions.tiling_of(host(), layer, variant)


def _rows(array: NDArray[Any], multiple: int) -> Floats:
    """Reshape to a matrix whose columns are the last axis, padded with zeros to a multiple."""
    matrix = as_float32(array).reshape(-1, array.shape[-1])
    if missing := -matrix.shape[1] % multiple:
        matrix = np.pad(matrix, [(0, 0), (0, missing)])
    return plain(matrix)


def _first_columns(matrix: Floats, count: int) -> Floats:
    """Drop the padding. Each row is copied as one item, since NumPy is slow to copy short rows."""
    if count == matrix.shape[1]:
        return matrix
    return matrix[:, :count].view(f"V{FLOAT_BYTES * count}").copy().view(np.float32)


def _aligned(rows: int, columns: int) -> Floats:
    """Allocate an unfilled matrix on a cache line.

    In NumPy's own arrays, every other vector would straddle two.
    """
    floats = np.empty(rows * columns + LINE_FLOATS, np.float32)
    skip = -address_of(floats) // FLOAT_BYTES % LINE_FLOATS
    return floats[skip : skip + rows * columns].reshape(rows, columns)


_matmul_plans: _Plans[Routine] = _Plans()

_convolve_plans: _Plans[Routine] = _Plans()

_conv2d_plans: _Plans["_Conv2dPlan"] = _Plans()
