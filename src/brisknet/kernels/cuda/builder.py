"""The builder of CUDA C: arrays on the device, values in a kernel, and the tasks that use them.

Python's operators on a `CudaValue` write lines of C. A value is a float, an unsigned integer of
32 bits or a condition, and C's rules say which.

A `CudaTask` is what each of many threads does, with the arrays and numbers that it is given. Sizes
and constants are arguments, so one kernel serves all layers that are worked the same way. An
`Array` is only a name and a layout: its address is found at the launch.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import mul
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from brisknet.errors import BrisknetError
from brisknet.expressions import Tensor

Operand: TypeAlias = "CudaValue | int | float"

WARP = 32
MOST_THREADS = 2**32 - 2**12
"""Threads are numbered in 32 bits, with room to fill the last block."""

_TYPES = {"float32": "float", "float64": "double", "uint32": "unsigned", "uint8": "unsigned char"}


@dataclass(frozen=True)
class Array:
    """A view of a named block of device memory. Strides and the offset count elements."""

    name: str
    room: int
    """The bytes of the whole block."""
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    part: tuple[int | None, range] | None = None
    """If not all of the block: the length of its rows and some columns, or None and some rows."""

    @classmethod
    def of(cls, name: str, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> "Array":
        kind = np.dtype(dtype)
        return cls(name, math.prod(shape) * kind.itemsize, kind, shape, _strides_of(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def reshaped(self, *shape: int) -> "Array":
        """Reshape an array that is contiguous. One length may be -1."""
        shape = tuple(self.size // -math.prod(shape) if each < 0 else each for each in shape)
        assert self.strides == _strides_of(self.shape) and math.prod(shape) == self.size
        return replace(self, shape=shape, strides=_strides_of(shape))

    def transposed(self) -> "Array":
        """Swap the last two axes."""
        return replace(self, shape=_swapped(self.shape), strides=_swapped(self.strides))

    def with_axes(self, axes: Sequence[int]) -> "Array":
        """Keep only these axes, and the first place along each of the others."""
        shape, strides = (tuple(each[it] for it in axes) for each in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def can_join(self, axis: int) -> bool:
        """Say whether its values are evenly spaced through this axis and the next."""
        outer, inner = self.shape[axis : axis + 2]
        return 1 in (outer, inner) or self.strides[axis] == inner * self.strides[axis + 1]

    def joined(self, axis: int) -> "Array":
        """Make one axis of this and the next."""
        (outer, inner), rest = self.shape[axis : axis + 2], slice(axis + 2, None)
        shape = *self.shape[:axis], outer * inner, *self.shape[rest]
        strides = *self.strides[:axis], self.strides[axis + (inner > 1)], *self.strides[rest]
        return replace(self, shape=shape, strides=strides)

    def moved(self, distance: int) -> "Array":
        return replace(self, offset=self.offset + distance)

    def rows(self, first: int, count: int) -> "Array":
        shape, part = (count, *self.shape[1:]), (None, range(first, first + count))
        return replace(self, shape=shape, offset=self.offset + first * self.strides[0], part=part)

    def columns(self, first: int, count: int) -> "Array":
        start = self.offset + first
        part = self.strides[0], range(start, start + count)
        return replace(self, shape=(self.shape[0], count), offset=start, part=part)

    def overlaps(self, other: "Array") -> bool:
        """Say whether two views of the same block may have elements in common."""
        if not (self.part and other.part and self.part[0] == other.part[0]):
            return True
        own, others = self.part[1], other.part[1]
        return own.start < others.stop and others.start < own.stop


def text_of(operand: Operand) -> str:
    """Spell a value or a number in C."""
    if isinstance(operand, CudaValue):
        return operand.text
    if isinstance(operand, int):
        return f"{operand}u" if operand >= 2**31 else f"{operand:d}"
    with np.errstate(over="ignore"):
        number = np.float32(operand)
    if not np.isfinite(number):  # NVRTC has no math.h to name it
        return f"__int_as_float({number.view(np.int32)})"
    return f"{number!s}f"


def _operator(sign: str, swapped: bool = False) -> Callable[["CudaValue", Operand], "CudaValue"]:
    def apply(self: "CudaValue", other: Operand) -> "CudaValue":
        left, right = (other, self) if swapped else (self, other)
        return self.code.value(f"{text_of(left)} {sign} {text_of(right)}")

    return apply


class CudaValue:
    """A C expression, usually the name of a constant, in the function being written."""

    def __init__(self, code: "CudaCode", text: str) -> None:
        self.code, self.text = code, text

    __add__, __radd__ = _operator("+"), _operator("+", swapped=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", swapped=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", swapped=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", swapped=True)
    __floordiv__, __mod__ = _operator("/"), _operator("%")
    __and__, __xor__, __rshift__ = _operator("&"), _operator("^"), _operator(">>")
    __lt__, __le__ = _operator("<"), _operator("<=")
    __gt__, __ge__ = _operator(">"), _operator(">=")
    equals = _operator("==")

    def __neg__(self) -> "CudaValue":
        return self.code.value(f"-{self.text}")

    def __abs__(self) -> "CudaValue":
        return self.code.call("fabsf", self)

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known until it runs")


class CudaCode:
    """The body of a function, as it is being written."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth, self._names = 1, 0
        self.math = CudaArithmetic(self)

    def write(self, line: str) -> None:
        self.lines.append("    " * self._depth + line)

    def value(self, expression: str, kind: str = "const auto") -> CudaValue:
        value = self._new_value()
        self.write(f"{kind} {value.text} = {expression};")
        return value

    def variable(self, first: float) -> CudaValue:
        return self.value(text_of(first), "float")

    def assign(self, variable: CudaValue, value: Operand) -> None:
        self.write(f"{variable.text} = {text_of(value)};")

    def call(self, function: str, *arguments: Operand) -> CudaValue:
        return self.value(f"{function}({', '.join(map(text_of, arguments))})")

    def choose(self, condition: CudaValue, chosen: Operand, otherwise: Operand) -> CudaValue:
        return self.value(f"{condition.text} ? {text_of(chosen)} : {text_of(otherwise)}")

    @contextmanager
    def block(self, heading: str) -> Iterator[None]:
        self.write(f"{heading} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.write("}")

    @contextmanager
    def when(self, condition: CudaValue) -> Iterator[None]:
        with self.block(f"if ({condition.text})"):
            yield

    @contextmanager
    def loop(
        self, start: Operand, stop: Operand, step: Operand = 1, unrolled: int = 1
    ) -> Iterator[CudaValue]:
        index = self._new_value()
        name, first, last, stride = map(text_of, (index, start, stop, step))
        self.write(f"#pragma unroll {unrolled}")
        with self.block(f"for (unsigned {name} = {first}; {name} < {last}; {name} += {stride})"):
            yield index

    def _new_value(self) -> CudaValue:
        self._names += 1
        return CudaValue(self, f"v{self._names}")


def _function(name: str) -> Callable[["CudaArithmetic", Tensor], Tensor]:
    return lambda self, value: self.code.call(name, _as_float(value))


class CudaArithmetic:
    """The `Arithmetic` of a thread that sees one element."""

    def __init__(self, code: CudaCode) -> None:
        self.code = code

    exp, log, tanh = _function("expf"), _function("logf"), _function("tanhf")
    sin, cos = _function("sinf"), _function("cosf")
    sqrt, round = _function("sqrtf"), _function("rintf")

    def where(self, condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
        return self.code.choose(condition, _as_float(chosen), _as_float(otherwise))

    def row_max(self, value: Tensor) -> Tensor:
        raise TypeError("this kernel does not see whole rows")

    row_sum = row_max


Argument: TypeAlias = Array | np.uint32 | np.float32


class CudaTask(CudaCode):
    """The code that a thread runs for each element of `shape`, whose `indices` it knows.

    With `lanes`, a team of so many threads takes each element: a power of two, up to a warp.
    `task[array, *indices]` reads or writes an element, and records the dependence.
    """

    def __init__(self, shape: tuple[int, ...], lanes: int | None = None) -> None:
        super().__init__()
        self.parameters: list[tuple[str, Argument]] = []
        """The C type and the value of each."""
        self.reads: set[Array] = set()
        self.writes: set[Array] = set()
        self._pointers: dict[Array, tuple[CudaValue, list[Operand]]] = {}
        self.threads = math.prod(shape) * (lanes or 1)
        if self.threads > MOST_THREADS:
            raise BrisknetError(
                f"on the GPU a layer may make {MOST_THREADS:,} values from one batch, and one "
                f"would make {self.threads:,}. Use a smaller batch size, or the device cpu."
            )
        self.sizes = [self.whole(each) for each in shape]
        item = self._item_of_team(lanes) if lanes else self._item()
        self.indices = self.unravelled(item, self.sizes[1:])

    def whole(self, number: int) -> CudaValue:
        """Pass an unsigned integer as an argument."""
        return self._parameter("unsigned", np.uint32(number))

    def real(self, number: float) -> CudaValue:
        """Pass a float as an argument."""
        return self._parameter("float", np.float32(number))

    def of_batch(self, field: str) -> CudaValue:
        return CudaValue(self, f"batch.{field}")

    def sample(self, row: CudaValue) -> CudaValue:
        """Read the number of the sample in a row of the batch."""
        return self.value(f"batch.samples[{row.text}]")

    def datum(
        self, array: str, dtype: DTypeLike, width: int, row: CudaValue, column: Operand
    ) -> CudaValue:
        """Read a value of the data set, for a row of the batch."""
        start = f"size_t(batch.rows[{row.text}]) * {self.whole(width).text}"
        return self.value(f"(({_type_of(dtype)}*)batch.{array})[{start} + {text_of(column)}]")

    def emit(
        self, array: str, width: int, row: CudaValue, column: CudaValue, value: CudaValue
    ) -> None:
        """Write a value to an array of outputs."""
        place = f"size_t({row.text}) * {self.whole(width).text} + {column.text}"
        self.write(f"((float*)batch.{array})[{place}] = {value.text};")

    def __getitem__(self, place: tuple[Any, ...]) -> CudaValue:
        self.reads.add(place[0])
        return self.value(self._element(*place))

    def __setitem__(self, place: tuple[Any, ...], value: Operand) -> None:
        self.writes.add(place[0])
        self.write(f"{self._element(*place)} = {text_of(value)};")

    def if_inside(self, condition: CudaValue, array: Array, *indices: Operand) -> CudaValue:
        """Read an element if the condition holds, and otherwise give zero without reading."""
        self.reads.add(array)
        return self.value(f"{condition.text} ? {self._element(array, *indices)} : 0.0f")

    def across_team(
        self, variable: CudaValue, combine: Callable[[CudaValue, CudaValue], CudaValue]
    ) -> None:
        """Combine a variable over the team, in every lane. The whole warp must come here."""
        with self.block(f"for (unsigned apart = {self.lanes.text} / 2; apart; apart /= 2)"):
            other = self.value(f"__shfl_xor_sync(0xffffffffu, {variable.text}, apart)")
            self.assign(variable, combine(variable, other))

    def unravelled(self, item: CudaValue, sizes: Sequence[Operand]) -> tuple[CudaValue, ...]:
        """Turn an element's number into indices, given the sizes of all axes but the first."""
        indices = []
        for size in reversed(sizes):
            indices.append(item % size)
            item //= size
        return item, *reversed(indices)

    def _item(self) -> CudaValue:
        self.write(f"if (thread >= {self.whole(self.threads).text}) return;")
        return CudaValue(self, "thread")

    def _item_of_team(self, lanes: int) -> CudaValue:
        """Return the element that this thread's team takes, and set its `lane`.

        Spare threads stay for the shuffles, with a lane that is beyond the end of any loop.
        """
        thread, self.lanes = CudaValue(self, "thread"), self.whole(lanes)
        is_needed = thread < self.whole(self.threads)
        self.lane = self.choose(is_needed, thread & (self.lanes - 1), 2**32 - 1)
        return self.choose(is_needed, thread // self.lanes, 0)

    def _parameter(self, kind: str, argument: Argument) -> CudaValue:
        self.parameters.append((kind, argument))
        return CudaValue(self, f"p{len(self.parameters) - 1}")

    def _element(self, array: Array, *indices: Operand) -> str:
        if array not in self._pointers:
            *outer, last = array.strides
            strides: list[Operand] = [each and self.whole(each) for each in outer]
            strides.append(last if last in (0, 1) else self.whole(last))
            self._pointers[array] = self._parameter(f"{_type_of(array.dtype)}*", array), strides
        pointer, strides = self._pointers[array]
        pairs = zip(indices, strides, strict=True)
        terms = (f"size_t({text_of(index)}) * {text_of(stride)}" for index, stride in pairs)
        return f"{pointer.text}[{' + '.join(terms)}]"


def lanes_for(terms: float) -> int:
    """Return the size of the largest team in which every lane has a term."""
    return 1 << int(math.log2(min(max(terms, 1), WARP)))


def _strides_of(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(accumulate(reversed(shape[1:]), mul, initial=1))[::-1]


def _swapped(numbers: tuple[int, ...]) -> tuple[int, ...]:
    return *numbers[:-2], numbers[-1], numbers[-2]


def _as_float(operand: Operand) -> Operand:
    return operand if isinstance(operand, CudaValue) else float(operand)


def _type_of(dtype: DTypeLike) -> str:
    return _TYPES[np.dtype(dtype).name]
