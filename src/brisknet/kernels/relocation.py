"""Pointing a planned program at other arrays, which is far quicker than planning it again.

The arrays come as Python objects, and are compared here with those that the plan was made for:
in Python, reading their shapes and addresses would take longer than a small product does.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from brisknet.kernels.builder import Builder
from brisknet.kernels.compiler import kernel
from brisknet.kernels.values import ADDRESS, BITS, INDEX, Pointer, Value

ARRAYS = 3
"""Two inputs and the output, in the first slots."""

# Words of an array object, after Python's header, as NumPy's C interface has them.
_HEADER = object.__basicsize__ // 8
_TYPE = _HEADER - 1
_DATA, _RANK, _SHAPE, _STRIDES, _, _DTYPE, _FLAGS = range(_HEADER, _HEADER + 7)
_ALIGNED, _WRITEABLE = 0x100, 0x400
_FLOAT32 = np.dtype(np.float32)


class Likeness(NamedTuple):
    """What a float32 matrix must share with another to take its place."""

    rows: int
    columns: int
    row_stride: int
    column_stride: int
    lowest: int
    """With `highest`, the bounds of its bytes, counted from its first element."""
    highest: int

    @classmethod
    def of(cls, matrix: NDArray[Any]) -> "Likeness":
        bounds = (each - matrix.ctypes.data for each in byte_bounds(matrix))
        return cls(*matrix.shape, *matrix.strides, *bounds)


def identities() -> dict[str, int]:
    """The arguments of `relocate` that differ from process to process."""
    return {"ndarray": id(np.ndarray), "float32": id(_FLOAT32)}


@kernel
def relocate(code: Builder) -> None:
    """For each (word, slot, offset) in `table`: program[word] = slots[slot] + offset.

    Unless the arrays fit: then the program is left with no phases.
    """
    table, slots, program = (code.pointer(name, INDEX) for name in ("table", "slots", "program"))
    program[0] = _open_arrays(code, slots).choose(code.constant(INDEX, 1), 0)
    for entry in code.range(0, code.integer("entries") * 3, 3):
        program[table[entry]] = slots[table[entry + 1]] + table[entry + 2]


def _open_arrays(code: Builder, slots: Pointer) -> Value:
    """Replace each object by the address of its data. True if all fit and the output is apart."""
    fitting, bounds = code.variable(0, INDEX), []
    for slot in range(ARRAYS):
        array = Pointer(slots.to(ADDRESS)[slot], INDEX)
        likeness = code.pointer("likenesses", INDEX) + slot * len(Likeness._fields)
        flags = _ALIGNED | _WRITEABLE if slot == ARRAYS - 1 else _ALIGNED
        with (
            code.when(array[_TYPE].equals(code.integer("ndarray"))),
            code.when((array + _RANK).to(BITS)[0].equals(2)),
            code.when(_fits(code, array, likeness, flags)),
        ):
            slots[slot] = array[_DATA]
            fitting.value += 1
        bounds.append((slots[slot] + likeness[4], slots[slot] + likeness[5]))
    fits: Value = fitting.value.equals(ARRAYS)
    *inputs, (start, stop) = bounds
    for lowest, highest in inputs:
        fits &= (highest <= start) | (stop <= lowest)
    return fits


def _fits(code: Builder, array: Pointer, likeness: Pointer, flags: int) -> Value:
    fits: Value = array[_DTYPE].equals(code.integer("float32"))
    fits &= ((array + _FLAGS).to(BITS)[0] & flags).equals(flags)
    shape, strides = (Pointer(array.to(ADDRESS)[word], INDEX) for word in (_SHAPE, _STRIDES))
    for place, size in enumerate([shape[0], shape[1], strides[0], strides[1]]):
        fits &= size.equals(likeness[place])
    return fits
