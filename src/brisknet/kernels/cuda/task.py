"""A task: what each of many threads does, and the arrays and numbers that it is given.

Sizes and constants are arguments, so one kernel serves all layers that are worked the same way.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from brisknet.errors import BrisknetError
from brisknet.kernels.cuda.arrays import Array
from brisknet.kernels.cuda.values import Code, Operand, Value, text_of

WARP = 32
MOST_THREADS = 2**32 - 2**12
"""They are numbered in 32 bits, with room to fill the last block."""
Argument: TypeAlias = Array | np.uint32 | np.float32

_TYPES = {"float32": "float", "float64": "double", "uint32": "unsigned", "uint8": "unsigned char"}


class Task(Code):
    """A thread for every element of `shape`, whose `indices` it knows.

    With `lanes`, a team of so many threads for each: a power of two, up to a warp.
    """

    def __init__(self, shape: tuple[int, ...], lanes: int | None = None) -> None:
        super().__init__()
        self.parameters: list[tuple[str, Argument]] = []
        """The C type and the value of each."""
        self.reads: set[Array] = set()
        self.writes: set[Array] = set()
        self._pointers: dict[Array, tuple[Value, list[Operand]]] = {}
        self.threads = math.prod(shape) * (lanes or 1)
        if self.threads > MOST_THREADS:
            raise BrisknetError(
                f"on the GPU a layer may make {MOST_THREADS:,} values from one batch, and one "
                f"would make {self.threads:,}. Use a smaller batch size, or the device cpu."
            )
        self.sizes = [self.whole(each) for each in shape]
        self.indices = self._unravelled(self._item_of_team(lanes) if lanes else self._item())

    def whole(self, number: int) -> Value:
        return self._parameter("unsigned", np.uint32(number))

    def real(self, number: float) -> Value:
        return self._parameter("float", np.float32(number))

    def of_batch(self, field: str) -> Value:
        return Value(self, f"batch.{field}")

    def case(self, row: Value) -> Value:
        return self.value(f"batch.samples[{row.text}]")

    def datum(self, array: str, dtype: DTypeLike, width: int, row: Value, column: Operand) -> Value:
        """Of the data set, in the row that the batch has at that place."""
        start = f"size_t(batch.rows[{row.text}]) * {self.whole(width).text}"
        return self.value(f"(({_type_of(dtype)}*)batch.{array})[{start} + {text_of(column)}]")

    def emit(self, array: str, width: int, row: Value, column: Value, value: Value) -> None:
        place = f"size_t({row.text}) * {self.whole(width).text} + {column.text}"
        self.write(f"((float*)batch.{array})[{place}] = {value.text};")

    def __getitem__(self, place: tuple[Any, ...]) -> Value:
        self.reads.add(place[0])
        return self.value(self._element(*place))

    def __setitem__(self, place: tuple[Any, ...], value: Operand) -> None:
        self.writes.add(place[0])
        self.write(f"{self._element(*place)} = {text_of(value)};")

    def if_inside(self, condition: Value, array: Array, *indices: Operand) -> Value:
        """Or else zero, and then the element is not read."""
        self.reads.add(array)
        return self.value(f"{condition.text} ? {self._element(array, *indices)} : 0.0f")

    def across_team(self, variable: Value, combine: Callable[[Value, Value], Value]) -> None:
        """Gives every lane what all have, combined. Every thread of the warp must come here."""
        with self.block(f"for (unsigned apart = {self.lanes.text} / 2; apart; apart /= 2)"):
            other = self.value(f"__shfl_xor_sync(0xffffffffu, {variable.text}, apart)")
            self.assign(variable, combine(variable, other))

    def _item(self) -> Value:
        self.write(f"if (thread >= {self.whole(self.threads).text}) return;")
        return Value(self, "thread")

    def _item_of_team(self, lanes: int) -> Value:
        """Spare threads stay for the shuffles, with a lane that is beyond the end of any loop."""
        thread, self.lanes = Value(self, "thread"), self.whole(lanes)
        is_needed = thread < self.whole(self.threads)
        self.lane = self.choose(is_needed, thread & (self.lanes - 1), 2**32 - 1)
        return self.choose(is_needed, thread // self.lanes, 0)

    def _unravelled(self, item: Value) -> tuple[Value, ...]:
        indices = []
        for size in reversed(self.sizes[1:]):
            indices.append(item % size)
            item //= size
        return item, *reversed(indices)

    def _parameter(self, kind: str, argument: Argument) -> Value:
        self.parameters.append((kind, argument))
        return Value(self, f"p{len(self.parameters) - 1}")

    def _element(self, array: Array, *indices: Operand) -> str:
        if array not in self._pointers:
            *outer, last = array.strides
            strides: list[Operand] = [*map(self.whole, outer), 1 if last == 1 else self.whole(last)]
            self._pointers[array] = self._parameter(f"{_type_of(array.dtype)}*", array), strides
        pointer, strides = self._pointers[array]
        pairs = zip(indices, strides, strict=True)
        terms = (f"size_t({text_of(index)}) * {text_of(stride)}" for index, stride in pairs)
        return f"{pointer.text}[{' + '.join(terms)}]"


def _type_of(dtype: DTypeLike) -> str:
    return _TYPES[np.dtype(dtype).name]


def lanes_for(terms: float) -> int:
    """The most that have one each."""
    return 1 << int(math.log2(min(max(terms, 1), WARP)))
