"""The tables of a direct convolution's products: the pixels and the taps of a group, in runs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from brisknet.backends.cpu.images.layout import Images
from brisknet.backends.cpu.images.reach import Group, Numbers
from brisknet.backends.cpu.memory import Desk, Table
from brisknet.memory import require_room

_SLIDING_TAPS = range(2, 8)
_FLOATS_FOR_AN_ENTRY = 16


class Runs(NamedTuple):
    """One side of a product. Runs longer than one are for `kernels.sliding`."""

    offsets: Numbers
    """In the left matrix, as (runs, their length)."""
    numbers: Numbers
    """Of rows in the right matrix or in the result."""

    @property
    def length(self) -> int:
        return int(self.offsets.shape[1])

    @property
    def spacing(self) -> int:
        return (
            int(self.numbers[0, 1] - self.numbers[0, 0])
            if self.length > 1 and len(self.numbers)
            else 0
        )

    def whole(self, desk: Desk) -> Table:
        return desk.table(self.offsets.ravel(), self.numbers.ravel())

    def firsts(self, desk: Desk) -> Table:
        return desk.table(self.offsets[:, 0], self.numbers[:, 0])


class Piece(NamedTuple):
    pixels: Runs
    """Of several images, one after another."""
    taps: Runs
    """An entry for each tap and channel."""
    runs_in_an_image: int


class Pieces(NamedTuple):
    """For so many images at a time, and weights with so many rows for each tap."""

    read: Images
    written: Images
    images: int
    tap_rows: int

    def of(self, groups: list[Group], lengths: range) -> Iterator[Piece]:
        """Pixels go in runs of the one of the lengths that leaves fewest over, if any fits."""
        entries = sum(group.taps.size for group in groups) * self.read.extent.channels
        require_room(_FLOATS_FOR_AN_ENTRY * entries, "the tables of so large a filter")
        widest = max(group.pixels.shape[1] for group in groups)
        length = min(reversed(lengths), key=lambda each: widest % each, default=widest + 1)
        taps = max(group.taps.shape[1] for group in groups)
        for group in groups:
            across = group.pixels.shape[1]
            slides = group.taps.size > 0 and group.taps.shape[1] == taps and taps in _SLIDING_TAPS
            in_runs = across // length * length if slides else 0
            if in_runs:
                yield self._piece(group.across(slice(in_runs)), length, taps)
            if in_runs < across:
                yield self._piece(group.across(slice(in_runs, None)), 1, 1)

    def _piece(self, group: Group, pixel_run: int, tap_run: int) -> Piece:
        stride, channels = self.read.matrix.stride, np.arange(self.read.extent.channels)
        origins, pixels = (
            np.add.outer(np.arange(self.images) * each.extent.pixels, numbers).reshape(
                -1, pixel_run
            )
            for each, numbers in ((self.read, group.origins), (self.written, group.pixels))
        )
        offsets, rows = (
            (numbers.reshape(-1, 1, tap_run) + channels[:, None]).reshape(-1, tap_run)
            for numbers in (group.offsets * stride, group.taps * self.tap_rows)
        )
        runs = group.pixels.size // pixel_run
        return Piece(Runs(origins * stride, pixels), Runs(offsets, rows), runs)
