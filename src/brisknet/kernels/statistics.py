"""Sums over every pixel of a batch, channel by channel: for biases and batch normalisation.

A share's totals are rows of doubles, `width` long, one for each of the sums.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import add

from brisknet.kernels.builder import Builder
from brisknet.kernels.compiler import kernel
from brisknet.kernels.elementary import VectorArithmetic
from brisknet.kernels.matrices import row_of
from brisknet.kernels.values import DOUBLE, FLOAT, INDEX, Pointer, Value
from brisknet.model import normalising

_ROWS_IN_FLOATS = 8
"""So many are added before their sum is widened."""
_MATH = VectorArithmetic()


@kernel
def sum_rows(
    code: Builder, formula: Callable[..., tuple[Value, ...]], inputs: int, sums: int
) -> None:
    """Of each of the formula's results. An input whose row stride is zero is the channels' own."""
    rows = code.integer("rows")
    for column in _columns(code):
        for number in range(sums):
            _total(code, number, column)[0] = 0
    whole = rows & -_ROWS_IN_FLOATS
    for start, stop, together in ((0, whole, _ROWS_IN_FLOATS), (whole, rows, 1)):
        for first in code.range(start, stop, together):
            for column in _columns(code):
                terms = [
                    formula(_MATH, *(each[column] for each in _inputs(code, inputs, first + row)))
                    for row in range(together)
                ]
                for number, parts in enumerate(zip(*terms)):
                    _total(code, number, column)[0] += reduce(add, parts).convert(DOUBLE)


@kernel
def add_totals(code: Builder, sums: int) -> None:
    """To as many gradients."""
    for column in _columns(code):
        for number in range(sums):
            total = _total(code, number, column)[0].convert(FLOAT)
            code.pointer(f"gradient{number}")[column] += total


@kernel
def mean_slopes(code: Builder) -> None:
    for column in _columns(code):
        for number, name in enumerate(("scale_slope", "shift_slope")):
            code.pointer(name)[column] = _mean(code, number, column).convert(FLOAT)


@kernel
def standards(code: Builder, training: bool) -> None:
    """The `centre` and `sharpness` to normalise by: the batch's, or else the running ones.

    A call whose `momentum` is above zero moves those towards the batch's.
    """
    means, variances = code.pointer("mean"), code.pointer("variance")
    for column in _columns(code):
        mean, variance = _moments(code, column) if training else (means[column], variances[column])
        code.pointer("centre")[column] = mean
        sharpness = normalising.sharpness(_MATH, variance, code.real("epsilon"))
        code.pointer("sharpness")[column] = sharpness
        if training:
            momentum, count = code.real("momentum"), _count(code)
            step = code.batch("step", INDEX).convert(DOUBLE)
            with code.when((momentum > 0) & (count > 1)):
                for place, new in ((means, mean), (variances, variance * (count / (count - 1)))):
                    place[column] = normalising.running(place[column], new, momentum, step, _MATH)


def _moments(code: Builder, column: Value) -> tuple[Value, Value]:
    mean, square = _mean(code, 0, column), _mean(code, 1, column)
    return mean.convert(FLOAT), (square - mean * mean).convert(FLOAT).at_least(0)


def _mean(code: Builder, number: int, column: Value) -> Value:
    """Over all the shares, whose totals lie `share_stride` apart."""
    first = _total(code, number, column)
    total = code.variable(0, first.type)
    for share in code.range(0, code.integer("shares")):
        total.value += first[share * code.integer("share_stride")]
    mean: Value = total.value / _count(code)
    return mean


def _count(code: Builder) -> Value:
    count: Value = code.batch("size") * code.real("pixels")
    return count


def _inputs(code: Builder, count: int, row: Value) -> list[Pointer]:
    return [row_of(code, f"input{number}", row) for number in range(count)]


def _columns(code: Builder) -> Iterator[Value]:
    return code.range(0, code.integer("width"), code.lanes)


def _total(code: Builder, number: int, column: Value) -> Pointer:
    totals = code.pointer("totals", DOUBLE.times(code.lanes))
    return totals + code.integer("width") * number + column
