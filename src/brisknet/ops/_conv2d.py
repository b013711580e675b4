from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from brisknet.backends.cpu.images import conv2d as planning
from brisknet.backends.cpu.layout import round_up
from brisknet.backends.cpu.routine import Floats, plain
from brisknet.data.arrays import as_float32
from brisknet.errors import BrisknetError
from brisknet.kernels.cpus import host
from brisknet.layers import Conv2D, Padding, Size
from brisknet.memory import require_room
from brisknet.model.architecture import convolution_of
from brisknet.model.stages import Convolution, Extent
from brisknet.ops._shared import Plans, real_array, shares_for
from brisknet.tuning import choice, convolutions
from brisknet.tuning.tactics import Tactics

_plans = Plans()


def conv2d(
    x: ArrayLike,
    w: ArrayLike,
    padding: Padding = 0,
    stride: Size = 1,
    algorithm: Literal["auto", "direct", "winograd"] = "auto",
    *,
    n_jobs: int | None = None,
) -> NDArray[np.float32]:
    """Images `x` (N, H, W, C) correlated with filters `w` (H, W, C, K), as a network's layer does.

    `padding` and `stride` are a number or a pair; `padding` may also be "same" or "valid".
    "winograd" takes square filters from 2x2 to 5x5 at a stride of one. With it, NaN or infinity in
    a pixel can reach outputs up to three pixels further than the filter does.
    """
    images, filters = real_array(x, "x", 4), real_array(w, "w", 4)
    layer = _layer(images.shape, filters.shape, padding, stride)
    shares = shares_for(len(images) * layer.multiply_adds(), n_jobs)
    key = layer, len(images), algorithm, shares
    routine, tactics = _plans.routines.get(key), _tactics(layer, len(images), algorithm, shares)
    lanes, rows = host().family.lanes, len(images) * layer.result.pixels
    require_room(rows * round_up(layer.filters, lanes), "the result")
    arrays = (
        _rows(images, lanes if tactics.winograd else 1),
        _rows(filters, lanes),
        np.empty((rows, round_up(layer.filters, lanes)), np.float32),
    )
    if rows:
        routine = routine or _plans.remember(
            key, planning.plan(host(), layer, arrays, tactics, shares)
        )
        routine.run_on_fitting(*arrays)
    result = np.ascontiguousarray(arrays[-1][:, : layer.filters])
    return result.reshape(len(images), *layer.result.shape)


def _layer(x: tuple[int, ...], w: tuple[int, ...], padding: Padding, stride: Size) -> Convolution:
    if x[3] != w[2] or not all(x[1:] + w):
        raise BrisknetError(
            f"x of the shape {x} and w of the shape {w} do not match: they must be (images, "
            "height, width, channels) and (height, width, channels, filters), and not empty"
        )
    wanted = Conv2D(w[3], (w[0], w[1]), stride, padding, activation="identity")
    return convolution_of(wanted, "w", Extent(*x[1:]))


def _tactics(layer: Convolution, images: int, algorithm: str, shares: int) -> Tactics:
    if algorithm not in ("auto", "direct", "winograd"):
        raise BrisknetError(f"algorithm must be 'auto', 'direct' or 'winograd', not {algorithm!r}")
    own = max(1, -(-images // shares))
    best = choice.tactics_for_convolution(host(), layer, own, shares)
    if algorithm in ("auto", "winograd" if best.winograd else "direct"):
        return best
    ways = [way for way in convolutions.ways(layer) if bool(way) == (algorithm == "winograd")]
    if not ways:
        raise BrisknetError(
            "algorithm='winograd' takes square filters from 2x2 to 5x5 at a stride of 1, "
            f"not {layer.window.size} at {layer.window.stride}"
        )
    way = min(ways, key=lambda each: convolutions.cost(host(), layer, each, own))
    return convolutions.tactics_of(host(), layer, way)


def _rows(array: NDArray[Any], multiple: int) -> Floats:
    """A matrix whose columns are the last axis, padded with zeros to a multiple."""
    matrix = as_float32(array).reshape(-1, array.shape[-1])
    if missing := -matrix.shape[1] % multiple:
        matrix = np.pad(matrix, [(0, 0), (0, missing)])
    return plain(matrix)
