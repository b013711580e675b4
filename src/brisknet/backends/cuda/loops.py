"""Lowering the operations on views for the GPU: loops of formulas, and stacks of matrix products.

A loop's plain results share one task. Each sum or maximum across rows has tasks of its own, which
share their launches.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from brisknet.backends.cuda.context import CudaContext, keeps_unit
from brisknet.backends.cuda.dense import LibraryProduct, Work, deposit, epilogue_task, is_large
from brisknet.expressions import (
    REDUCTIONS,
    Arithmetic,
    Expression,
    Tensor,
    evaluated,
    terms_of,
    variable,
)
from brisknet.kernels.cuda.builder import Array, CudaTask, CudaValue, Operand, lanes_for
from brisknet.kernels.cuda.reductions import Takes, along_row, storing, summed
from brisknet.model.randomness import DropoutSpec
from brisknet.model.step import Loop, MatrixProducts
from brisknet.model.views import View

_MOST_ARRAYS = 48
"""The arrays of one task, unless a single formula has more. Each takes a few arguments."""


class _Store(NamedTuple):
    """A formula, and the array that takes its values."""

    formula: Expression
    target: Array
    combines: Takes | None = None


class LoopTasks:
    """Makes the tasks of a loop. Its arrays have a first axis for the samples."""

    def __init__(self, context: CudaContext, loop: Loop) -> None:
        self._context, samples = context, context.rows if loop.batched else 1
        views = [each for each in loop.inputs if isinstance(each, View)]
        arrays = [context.view(it, samples) for it in (*views, *(it.view for it in loop.results))]
        self._shape = (samples, *loop.shape)
        if len(views) == len(loop.inputs):  # dropout's mask needs the samples' axis as it is
            arrays = _with_fewer_axes(arrays, 1)
            self._shape = (*arrays[0].shape[:-1], loop.shape[-1])
        given = iter(arrays)
        self._inputs = [next(given) if isinstance(each, View) else each for each in loop.inputs]
        self._stores = [_Store(it.formula, next(given), it.combines) for it in loop.results]

    def work(self) -> Iterator[Work]:
        yield from self._copies()
        plain = []
        for each in (each for each in self._stores if not each.combines):
            if source := self._same_memory(each):
                self._context.aliases[each.target.name] = source
            else:
                plain.append(each)
        combined = [self._setting_rows_aside(it, plain) for it in self._stores if it.combines]
        yield from map(self._task, _in_groups(plain))
        for each in combined:
            yield from self._combining(each)

    def _copies(self) -> Iterator[CudaTask]:
        """Copy each input that another thread or task might overwrite before it is read."""
        for number, source in enumerate(self._inputs):
            readers = [it for it in self._stores if number in it.formula.leaves("variable")]
            if isinstance(source, Array) and any(
                each.target.name == source.name
                and each.target.overlaps(source)
                and (each.target != source or readers != [each])
                for each in self._stores
            ):
                self._inputs[number] = copy = Array.of(f"spare input {number}", source.shape)
                yield epilogue_task(source, storing(copy))

    def _same_memory(self, store: _Store) -> str | None:
        """Name the buffer that a result would copy whole and in order, as flattening does."""
        formula, target, _ = store
        source = self._inputs[formula.value] if formula.operation == "variable" else None
        if not isinstance(source, Array) or self._context.time is not None:
            return None
        are_buffers = {source.name, target.name} <= self._context.step.widths.keys()
        is_whole = target.size * target.dtype.itemsize == target.room
        is_alike = replace(source, name=target.name, part=target.part) == target
        return source.name if are_buffers and is_whole and is_alike else None

    def _setting_rows_aside(self, store: _Store, plain: list[_Store]) -> _Store:
        """Leave a formula's reductions along rows to plain results, and read those instead."""
        while found := [each for each in terms_of(store.formula) if each.operation in REDUCTIONS]:
            term, number = found[-1], len(self._inputs)
            aside = Array.of(f"{store.target.name} aside {number}", (*self._shape[:-1], 1))
            plain.append(_Store(term, aside))
            self._inputs.append(replace(aside, strides=(*aside.strides[:-1], 0)))
            store = store._replace(formula=store.formula.replacing({term: variable(number)}))
        return store

    def _task(self, stores: list[_Store]) -> CudaTask:
        *rows, width = self._shape
        by_rows = any(each.formula.looks_along_rows for each in stores)
        code = CudaTask(tuple(rows), lanes_for(width)) if by_rows else CudaTask(self._shape)

        def compute(math: Arithmetic, column: CudaValue) -> None:
            place = (*code.indices[: len(rows)], column)
            values = self._values(code, math, [each.formula for each in stores], place)
            for (_, target, _), value in zip(stores, values):
                if target.shape[-1] == width:
                    code[target, *place] = value
                else:
                    with code.when(column.equals(0)):
                        code[target, *place] = value

        if by_rows:
            along_row(code, width, compute)
        else:
            compute(code.math, code.indices[-1])
        return code

    def _combining(self, store: _Store) -> Iterator[Work]:
        assert store.combines
        axes = _Meeting(store.target, 1)
        sums, epilogue = axes.places, None
        if sums.name not in self._context.step.widths:
            parameter = sums.name.rpartition(".")[0]
            sums, epilogue = yield from deposit(self._context, parameter, sums.shape)

        def term(code: CudaTask, number: CudaValue, *place: CudaValue) -> Tensor:
            indices = axes.indices(code, number, place)
            return self._values(code, code.math, [store.formula], indices)[0]

        yield from summed(sums, axes.count, term, epilogue or storing(sums), store.combines)

    def _values(
        self,
        code: CudaTask,
        arithmetic: Arithmetic,
        formulas: list[Expression],
        place: Sequence[CudaValue],
    ) -> list[Tensor]:
        def read(source: Array | DropoutSpec) -> Tensor:
            if isinstance(source, Array):
                return code[source, *place]
            sample, unit, *inner = place
            for index, size in zip(inner, self._shape[2:]):
                unit = unit * code.whole(size) + index
            return arithmetic.where(keeps_unit(code, source, sample, unit), 1, 0)

        used = {number for each in formulas for number in each.leaves("variable")}
        inputs = (read(it) if number in used else None for number, it in enumerate(self._inputs))
        size, step = code.real(self._context.rows), code.call("float", code.of_batch("step"))
        return evaluated(formulas, arithmetic, *inputs, size=size, step=step)


def lower_matrix_products(context: CudaContext, operation: MatrixProducts) -> Iterator[Work]:
    """Yield the work for stacks of products. cuBLAS takes large ones, unless they are added up."""
    views = operation.left, operation.right, operation.output
    samples = context.rows if any(context.is_batched(each.buffer) for each in views) else 1
    stacks = _with_fewer_axes([context.view(each, samples) for each in views], 2)
    left, right, output = arrays = _as_one_product(*stacks) or stacks
    axes, depth = _Meeting(output, 2), left.shape[-1]
    is_readable = all(map(LibraryProduct.can_read, arrays))
    if axes.count == 1 and is_readable and is_large(output.size * depth):
        yield from (LibraryProduct(*each) for each in zip(*map(_stacks, arrays)))
        return

    def term(code: CudaTask, number: CudaValue, *place: CudaValue) -> CudaValue:
        length = code.whole(depth)
        *stack, row, column = axes.indices(code, number // length, place)
        inner = number % length
        return code[left, *stack, row, inner] * code[right, *stack, inner, column]

    yield from summed(axes.places, axes.count * depth, term, storing(axes.places))


class _Meeting:
    """The axes of an array along which values meet in one place. The last few are never such."""

    def __init__(self, array: Array, last: int) -> None:
        self._shape = array.shape
        self._across = [axis for axis, stride in enumerate(array.strides[:-last]) if not stride]
        self._kept = [axis for axis in range(len(array.shape)) if axis not in self._across]
        self.places = array.with_axes(self._kept)
        self.count = math.prod(array.shape[axis] for axis in self._across)

    def indices(
        self, code: CudaTask, number: CudaValue, place: Sequence[CudaValue]
    ) -> list[CudaValue]:
        """Give the indices along all the axes of one of the values that meet in a place."""
        sizes: list[Operand] = [code.whole(self._shape[axis]) for axis in self._across[1:]]
        found = dict(zip(self._across, code.unravelled(number, sizes)))
        found |= zip(self._kept, place)
        return [found[axis] for axis in range(len(self._shape))]


def _in_groups(stores: list[_Store]) -> Iterator[list[_Store]]:
    """Divide results into as few groups as can pass their arrays to one task."""
    group: list[_Store] = []
    inputs: set[int] = set()
    for store in stores:
        own = set(store.formula.leaves("variable"))
        if group and len(group) + len(inputs | own) >= _MOST_ARRAYS:
            yield group
            group, inputs = [], set()
        group, inputs = [*group, store], inputs | own
    if group:
        yield group


def _with_fewer_axes(arrays: list[Array], last: int) -> list[Array]:
    """Join the neighbouring axes that all the arrays run through evenly, except the last few."""
    for axis in reversed(range(len(arrays[0].shape) - last - 1)):
        if all(each.can_join(axis) for each in arrays):
            arrays = [each.joined(axis) for each in arrays]
    return arrays


def _as_one_product(left: Array, right: Array, output: Array) -> list[Array] | None:
    """See products with one right factor, or a sum of products, as one product if they lie so."""
    if len(output.shape) > 3:
        return None
    if not output.strides[0]:
        if (turned := left.transposed()).can_join(0) and right.can_join(0):
            return [turned.joined(0).transposed(), right.joined(0), output.with_axes([1, 2])]
    elif not right.strides[0] and left.can_join(0) and output.can_join(0):
        return [left.joined(0), right.with_axes([1, 2]), output.joined(0)]
    return None


def _stacks(array: Array) -> Iterator[Array]:
    """Cut an array into stacks of matrices, each along its longest leading axis."""
    *leading, _, _ = array.shape
    if not leading:
        yield array
        return
    longest = leading.index(max(leading))
    stack = array.with_axes([longest, -2, -1])
    leading[longest] = 1
    for place in product(*map(range, leading)):
        distance = sum(index * stride for index, stride in zip(place, array.strides))
        yield stack.moved(distance)
