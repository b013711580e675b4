"""Views: a buffer's values in another shape or order, or some of them, without a copy.

A buffer is a matrix with some rows for each sample. How far apart rows lie is the back end's own
affair, so a view counts a row as `ROW` columns, and `resolved` puts the real figure in.
"""

import math
from dataclasses import dataclass, replace
from typing import TypeAlias

Shape: TypeAlias = tuple[int, ...]
"""The shape of one sample's values. The batch is not part of it."""

ROW = 1 << 40


def padded(shape: Shape, rank: int) -> Shape:
    """Put axes of length 1 before a shape until it has so many, as broadcasting does."""
    return (1,) * (rank - len(shape)) + shape


@dataclass(frozen=True)
class View:
    """Where the values of a tensor lie in a buffer, a parameter or a gradient."""

    buffer: str
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def of(cls, buffer: str, shape: Shape) -> "View":
        """View a whole buffer, whose columns are the last axis."""
        rows = (ROW * math.prod(shape[axis + 1 : -1]) for axis in range(len(shape) - 1))
        return cls(buffer, shape, (*rows, 1))

    def resolved(self, row_stride: int) -> tuple[int, list[int]]:
        """Give the offset and the strides in floats, if rows lie so many floats apart."""

        def floats(distance: int) -> int:
            rows = (distance + ROW // 2) // ROW
            return rows * row_stride + distance - rows * ROW

        return floats(self.offset), [floats(each) for each in self.strides]

    def is_whole(self, rows: int, width: int) -> bool:
        """Tell whether it is all of a buffer with so many rows a sample, in the same order."""
        if self.offset or self.shape[-1] != width or math.prod(self.shape[:-1]) != rows:
            return False
        plain = View.of(self.buffer, self.shape).strides
        return all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, plain))

    def broadcast_to(self, shape: Shape) -> "View":
        own = (0 if size == 1 else stride for size, stride in zip(self.shape, self.strides))
        return replace(self, shape=shape, strides=(*[0] * (len(shape) - len(self.shape)), *own))

    def sliced(self, axis: int, start: int, length: int) -> "View":
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return replace(self, shape=shape, offset=self.offset + start * self.strides[axis])

    def transposed(self, order: tuple[int, ...]) -> "View":
        shape, strides = (
            tuple(each[axis] for axis in order) for each in (self.shape, self.strides)
        )
        return replace(self, shape=shape, strides=strides)

    def reshaped(self, shape: Shape) -> "View | None":
        """Give the same values in a new shape, or None if that takes a copy."""
        runs: list[list[int]] = []  # the length and stride of each evenly spaced run of values
        for size, stride in zip(self.shape, self.strides):
            if runs and runs[-1][1] == size * stride:
                runs[-1] = [runs[-1][0] * size, stride]
            elif size > 1:
                runs.append([size, stride])
        strides = []
        for size in reversed(shape):
            if size > 1 and runs[-1][0] % size:
                return None
            strides.append(runs[-1][1] if size > 1 else 1)
            if size > 1:
                length, stride = runs.pop()
                runs += [[length // size, stride * size]] if length > size else []
        return replace(self, shape=shape, strides=tuple(reversed(strides)))
