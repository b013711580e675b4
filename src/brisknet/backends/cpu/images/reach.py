"""Which taps of a window reach which pixels.

Pixels that the same taps reach form a *group*: the inside of an image, and strips along its edges.
Each group is a product of its own, so that no image is ever padded, and no zero multiplied.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.model.stages import Extent, Window

Numbers: TypeAlias = NDArray[np.int64]


class Group(NamedTuple):
    """Tap `taps[j]` joins the pixel `pixels[i]` with the one `origins[i] + offsets[j]` of the image
    on the other side."""

    pixels: Numbers
    origins: Numbers
    taps: Numbers
    offsets: Numbers

    def over(self, images: int, own: Extent, other: Extent) -> "Group":
        """The same in each of several images."""
        pixels, origins = (
            np.add.outer(np.arange(images) * extent.pixels, numbers).ravel()
            for extent, numbers in ((own, self.pixels), (other, self.origins))
        )
        return self._replace(pixels=pixels, origins=origins)

    def by_channel(self, channels: int, stride: int, tap_rows: int) -> tuple[Numbers, Numbers]:
        """For each tap and channel: its offset in floats, and its row of the weights."""
        numbers = np.arange(channels)
        offsets, rows = self.offsets * stride, self.taps * tap_rows
        return np.add.outer(offsets, numbers).ravel(), np.add.outer(rows, numbers).ravel()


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
    return map(
        _Axis, source.shape, window.places(source), window.size, window.stride, window.before
    )


def _forwards(axis: _Axis) -> Iterator[Group]:
    for taps, places in _alike(
        axis.outputs, axis.size, lambda place, tap: _feeds(axis, place, tap)
    ):
        yield Group(places, places * axis.stride - axis.before, taps, taps)


def _backwards(axis: _Axis) -> Iterator[Group]:
    for taps, places in _alike(axis.inputs, axis.size, lambda place, tap: _fed(axis, place, tap)):
        yield Group(places, (places + axis.before) // axis.stride, taps, -(taps // axis.stride))


def _feeds(axis: _Axis, output: int, tap: int) -> bool:
    return 0 <= output * axis.stride - axis.before + tap < axis.inputs


def _fed(axis: _Axis, place: int, tap: int) -> bool:
    output, rest = divmod(place + axis.before - tap, axis.stride)
    return not rest and 0 <= output < axis.outputs


def _alike(
    length: int, size: int, reaches: Callable[[int, int], bool]
) -> Iterator[tuple[Numbers, Numbers]]:
    """Sets of taps, each with the places that just those reach."""
    places = defaultdict(list)
    for place in range(length):
        places[tuple(tap for tap in range(size) if reaches(place, tap))].append(place)
    for taps, own in places.items():
        yield np.array(taps, np.int64), np.array(own, np.int64)


def _crossed(
    along: Callable[[_Axis], Iterator[Group]], down: _Axis, across: _Axis, width: int, other: int
) -> list[Group]:
    widths = width, other, across.size, other
    return [
        Group(*(np.add.outer(y * each, x).ravel() for y, x, each in zip(rows, columns, widths)))
        for rows, columns in product(along(down), along(across))
    ]
