from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from brisknet.backends.cpu.images import conv2d as planning
from brisknet.backends.cpu.layout import FLOAT_BYTES, address_of, round_up
from brisknet.backends.cpu.routine import Floats, Routine, plain
from brisknet.data.arrays import as_float32
from brisknet.errors import BrisknetError
from brisknet.kernels.cpus import LINE_FLOATS, host
from brisknet.layers import Conv2D, Padding, Size
from brisknet.memory import require_room
from brisknet.model.architecture import convolution_of
from brisknet.model.stages import Convolution, Extent, Window
from brisknet.ops._shared import Plans, real_array, shares_for
from brisknet.tuning import choice, convolutions
from brisknet.tuning.tactics import Tactics

_SLOWER_THAN_A_PRODUCT = 2
"""Where it matters, in small layers."""
_MOST_TAPS_AT_EDGES = 11 * 11
"""A larger filter meets the edges in so many ways that a padded copy is cheaper."""
_plans: Plans["_Call"] = Plans()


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
    key = images.shape, filters.shape, repr((padding, stride, algorithm, n_jobs))
    call = _plans.routines.get(key) or _plans.remember(
        key,
        _Call(_layer(images.shape, filters.shape, padding, stride), len(images), algorithm, n_jobs),
    )
    return call.run(images, filters)


class _Call:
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
        self._shares = shares_for(int(_SLOWER_THAN_A_PRODUCT * work), n_jobs)
        self._tactics = _tactics(layer, images, algorithm, self._shares)
        self._shape = images * layer.result.pixels, round_up(layer.filters, self._lanes)
        require_room(self._shape[0] * self._shape[1], "the result")
        self._routine: Routine | None = None

    def run(self, images: NDArray[Any], filters: NDArray[Any]) -> Floats:
        layer, output = self._layer, _aligned(*self._shape)
        images = np.pad(images, self._border) if self._border else images
        source = _rows(images, self._lanes if self._tactics.winograd else 1)
        arrays = source, _rows(filters, self._lanes), output
        if len(images):
            if self._routine is None:
                self._routine = planning.plan(host(), layer, arrays, self._tactics, self._shares)
            self._routine.run_on_fitting(*arrays)
        return _first_columns(output, layer.filters).reshape(len(images), *layer.result.shape)


def _layer(x: tuple[int, ...], w: tuple[int, ...], padding: Padding, stride: Size) -> Convolution:
    if x[3] != w[2] or not all(x[1:] + w):
        raise BrisknetError(
            f"x of the shape {x} and w of the shape {w} do not match: they must be (images, "
            "height, width, channels) and (height, width, channels, filters), and not empty"
        )
    wanted = Conv2D(w[3], (w[0], w[1]), stride, padding, activation="identity")
    return convolution_of(wanted, "w", Extent(*x[1:]))


def _padded(layer: Convolution) -> Convolution:
    """The same, for images that already have its padding."""
    window = layer.window
    height, width = map(sum, zip(layer.source.shape, window.before, window.after))
    source = Extent(height, width, layer.source.channels)
    return replace(layer, source=source, window=Window(window.size, window.stride))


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


def _first_columns(matrix: Floats, count: int) -> Floats:
    """As one item a row, since NumPy is slow to copy short rows."""
    if count == matrix.shape[1]:
        return matrix
    return matrix[:, :count].view(f"V{FLOAT_BYTES * count}").copy().view(np.float32)


def _aligned(rows: int, columns: int) -> Floats:
    """Unfilled. In NumPy's own arrays, every other vector would straddle two cache lines."""
    floats = np.empty(rows * columns + LINE_FLOATS, np.float32)
    skip = -address_of(floats) // FLOAT_BYTES % LINE_FLOATS
    return floats[skip : skip + rows * columns].reshape(rows, columns)
