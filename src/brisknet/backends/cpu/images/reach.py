"""Which taps of a window reach which pixels.

Pixels that the same taps reach form a *group*: the inside of an image, and strips along its edges.
Each group is a product of its own, so that no image is ever padded, and no zero multiplied.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.errors import BrisknetError
from brisknet.model.stages import Extent, Window

Numbers: TypeAlias = NDArray[np.int64]

_MOST_TAPS = 1 << 23
"""In all groups together. They grow as the fourth power of a window's side."""


class Group(NamedTuple):
    """Tap `taps[j]` joins the pixel `pixels[i]` with the one `origins[i] + offsets[j]` of the image
    on the other side. Each array is a rectangle, down and across, and the offsets ascend."""

    pixels: Numbers
    origins: Numbers
    taps: Numbers
    offsets: Numbers

    def across(self, columns: slice) -> "Group":
        return self._replace(pixels=self.pixels[:, columns], origins=self.origins[:, columns])


class _Axis(NamedTuple):
    inputs: int
    outputs: int
    size: int
    stride: int
    before: int


@lru_cache(maxsize=256)
def of_outputs(window: Window, source: Extent) -> list[Group]:
    down, across = _axes(window, source)
    return _crossed(_forwards, down, across, across.outputs, across.inputs)


@lru_cache(maxsize=256)
def of_inputs(window: Window, source: Extent) -> list[Group]:
    down, across = _axes(window, source)
    return _crossed(_backwards, down, across, across.inputs, across.outputs)


def _axes(window: Window, source: Extent) -> Iterator[_Axis]:
    outputs = window.places(source)
    return map(_Axis, source.shape, outputs, window.size, window.stride, window.before)


def _forwards(axis: _Axis) -> Iterator[Group]:
    for taps, places in _alike(axis.outputs, range(axis.size), partial(_feeds, axis)):
        yield Group(places, places * axis.stride - axis.before, taps, taps)


def _backwards(axis: _Axis) -> Iterator[Group]:
    for taps, places in _alike(axis.inputs, range(axis.size)[::-1], partial(_is_fed, axis)):
        yield Group(places, (places + axis.before) // axis.stride, taps, -(taps // axis.stride))


def _feeds(axis: _Axis, output: int, tap: int) -> bool:
    return 0 <= output * axis.stride - axis.before + tap < axis.inputs


def _is_fed(axis: _Axis, place: int, tap: int) -> bool:
    output, rest = divmod(place + axis.before - tap, axis.stride)
    return not rest and 0 <= output < axis.outputs


def _alike(
    length: int, taps: range, reaches: Callable[[int, int], bool]
) -> Iterator[tuple[Numbers, Numbers]]:
    """Sets of taps, each with the places that just those reach."""
    places = defaultdict(list)
    for place in range(length):
        places[tuple(tap for tap in taps if reaches(place, tap))].append(place)
    for reaching, own in places.items():
        yield np.array(reaching, np.int64), np.array(own, np.int64)


def _crossed(
    along: Callable[[_Axis], Iterator[Group]], down: _Axis, across: _Axis, width: int, other: int
) -> list[Group]:
    widths, strips = (width, other, across.size, other), [list(along(down)), list(along(across))]
    if math.prod(sum(each.taps.size for each in axis) for axis in strips) > _MOST_TAPS:
        raise BrisknetError(
            f"A window of {down.size}x{across.size} meets the edges of its image in too many ways. "
            "Up to about 50x50 is always possible; or use a stride."
        )
    return [
        Group(*(np.add.outer(y * each, x) for y, x, each in zip(rows, columns, widths)))
        for rows, columns in product(*strips)
    ]
