"""Reductions on the GPU: sums of many terms, and formulas that reduce along a row as softmax does.

A *team* of threads within a warp takes each sum or row. The order of the terms is fixed and no
atomic is used, so a run repeats to the bit.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from math import inf
from typing import Literal, TypeAlias

from brisknet.expressions import Arithmetic, Tensor
from brisknet.kernels.cuda.builder import Array, CudaArithmetic, CudaTask, CudaValue, lanes_for

Term: TypeAlias = Callable[..., Tensor]
"""Gives a term of a sum, from the task, the term's number and the sum's indices."""
CudaEpilogue: TypeAlias = Callable[..., None]
"""Does something with a finished sum, given the task, the sum and its indices."""
Takes: TypeAlias = Literal["sum", "max"]

MOST_TERMS = 1024
"""A longer sum is first made in parts, unless there are enough sums to keep the GPU busy."""
_TERMS_OF_A_PART = 16, 64
_TERMS_OF_A_LANE, _UNROLLED = 4, 4
_BUSY_THREADS = 1 << 17
"""About what a large GPU runs at once. Teams are only there to bring the count up to it."""

_Combine = Callable[[CudaValue, CudaValue], CudaValue]
_WAYS: dict[Takes, tuple[float, _Combine]] = {
    "sum": (0.0, CudaValue.__add__),
    "max": (-inf, lambda greatest, value: greatest.code.call("fmaxf", greatest, value)),
}
"""What each kind of reduction starts from, and how it takes in a value."""


def storing(array: Array) -> CudaEpilogue:
    """Return the epilogue that only stores each sum."""

    def store(code: CudaTask, value: CudaValue, *place: CudaValue) -> None:
        code[array, *place] = value

    return store


def summed(
    like: Array, count: int, term: Term, epilogue: CudaEpilogue, takes: Takes = "sum"
) -> Iterator[CudaTask]:
    """Yield tasks that sum `count` terms for each element of an array, and run the epilogue.

    They may take the maximum instead. The array lends only its shape, and its name for partial
    sums.
    """
    if count > MOST_TERMS and like.size * _TERMS_OF_A_LANE < _BUSY_THREADS:
        yield from _in_parts(like, count, term, epilogue, takes)
        return
    lanes = lanes_for(min(count / _TERMS_OF_A_LANE, _BUSY_THREADS / max(1, like.size)))
    code, (first, combine) = CudaTask(like.shape, lanes), _WAYS[takes]
    total = code.variable(first)
    with code.loop(code.lane, code.whole(count), code.lanes, _UNROLLED) as number:
        code.assign(total, combine(total, term(code, number, *code.indices)))
    code.across_team(total, combine)
    with code.when(code.lane.equals(0)):
        epilogue(code, total, *code.indices)
    yield code


def team_for_rows(rows: int, width: int) -> CudaTask:
    """Start a task in which a team takes each row."""
    return CudaTask((rows,), lanes_for(width))


def along_row(code: CudaTask, width: int, body: Callable[[Arithmetic, CudaValue], None]) -> None:
    """Run `body` on each column of the team's row.

    The body is written out once for each reduction in it, as far as that one, and at last in full.
    So it must store nothing before its last reduction.
    """
    known: list[CudaValue] = []
    while True:
        math = _RowPass(code, known)
        with code.loop(code.lane, code.whole(width), code.lanes) as column, suppress(_Unknown):
            body(math, column)
        if not math.reduction:
            return
        code.across_team(*math.reduction)
        known.append(math.reduction[0])


def _in_parts(
    like: Array, count: int, term: Term, epilogue: CudaEpilogue, takes: Takes
) -> Iterator[CudaTask]:
    """Sum in two levels.

    Parts are interleaved, so that neighbouring threads read neighbouring terms.
    """
    fewest, most = _TERMS_OF_A_PART
    terms = min(max(fewest, -(-count // MOST_TERMS)), most)
    parts = Array.of(
        f"{like.name} {like.offset} parts of {count}", (-(-count // terms), *like.shape)
    )
    code, (first, combine) = CudaTask(parts.shape), _WAYS[takes]
    (part, *place), total = code.indices, code.variable(first)
    with code.loop(part, code.whole(count), code.sizes[0], _UNROLLED) as number:
        code.assign(total, combine(total, term(code, number, *place)))
    code[parts, *code.indices] = total
    yield code
    yield from summed(
        like, parts.shape[0], lambda code, *place: code[parts, *place], epilogue, takes
    )


class _Unknown(Exception):
    """Raised when a formula comes to the reduction that this pass is to find."""


class _RowPass(CudaArithmetic):
    """The arithmetic of one pass along a row, in which the earlier reductions are known."""

    def __init__(self, code: CudaTask, known: list[CudaValue]) -> None:
        super().__init__(code)
        self._known = list(known)
        self._variables = {takes: code.variable(first) for takes, (first, _) in _WAYS.items()}
        self.reduction: tuple[CudaValue, _Combine] | None = None

    def row_max(self, value: Tensor) -> Tensor:
        return self._reduced(value, "max")

    def row_sum(self, value: Tensor) -> Tensor:
        return self._reduced(value, "sum")

    def _reduced(self, value: CudaValue, takes: Takes) -> CudaValue:
        if self._known:
            return self._known.pop(0)
        variable, (_, combine) = self._variables[takes], _WAYS[takes]
        self.code.assign(variable, combine(variable, value))
        self.reduction = variable, combine
        raise _Unknown
