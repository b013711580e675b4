"""Dot products and axpy: the two ways to multiply a matrix by one column without padding it."""

from collections.abc import Iterator
from functools import reduce
from operator import add

from brisknet.kernels.builder import Builder
from brisknet.kernels.compiler import kernel
from brisknet.kernels.elementary import across_lanes
from brisknet.kernels.epilogues import Scale
from brisknet.kernels.matrices import row_of
from brisknet.kernels.values import FLOAT, Pointer, Value


@kernel
def dot(code: Builder, vectors: int, accumulates: bool) -> None:
    """output[row] = alpha * (left[row] . right) + beta * output[row], with `vectors` sums going."""
    right, ending = code.pointer("right"), Scale(accumulates, ragged=False)
    for row in code.range(0, code.integer("rows")):
        left, output = row_of(code, "left", row), row_of(code, "output", row).to(FLOAT)
        totals = [code.variable(0, code.vector) for _ in range(vectors)]
        for number, at, inside in _sweep(code, code.integer("depth"), vectors):
            totals[number].value += _load(left + at, inside) * _load(right + at, inside)
        total = across_lanes(reduce(add, (each.value for each in totals)), add).lane(0)
        output[0] = ending.scaled(code, total, output[0])


@kernel
def axpy(code: Builder, vectors: int, accumulates: bool) -> None:
    """output = alpha * sum(right[level] * left[level]) + beta * output, over `vectors` levels at a
    time so that the output is read and written less often."""
    output, length, depth = code.pointer("output"), code.integer("rows"), code.integer("depth")
    for _, at, inside in _sweep(code, length, 1):
        old = _load(output + at, inside)
        _store(
            output + at,
            inside,
            old * code.real("beta") if accumulates else code.constant(code.vector, 0),
        )
    whole = depth // vectors * vectors
    for start, stop, together in ((0, whole, vectors), (whole, depth, 1)):
        for first in code.range(start, stop, together):
            levels = [first + number for number in range(together)]
            factors = [
                row_of(code, "right", level).to(FLOAT)[0] * code.real("alpha") for level in levels
            ]
            lefts = [row_of(code, "left", level) for level in levels]
            for _, at, inside in _sweep(code, length, 1):
                terms = (_load(left + at, inside) * factor for left, factor in zip(lefts, factors))
                _store(output + at, inside, reduce(add, terms, _load(output + at, inside)))


def _sweep(code: Builder, length: Value, vectors: int) -> Iterator[tuple[int, Value, Value | None]]:
    """Loops giving (which vector of a group, its offset, a mask if it may pass the end)."""
    step = vectors * code.lanes
    whole = length // step * step
    for first in code.range(0, whole, step):
        for number in range(vectors):
            yield number, first + number * code.lanes, None
    for at in code.range(whole, length, code.lanes):
        yield 0, at, code.first_lanes(length - at)


def _load(place: Pointer, inside: Value | None) -> Value:
    return place[0] if inside is None else place.load_where(inside)


def _store(place: Pointer, inside: Value | None, value: Value) -> None:
    if inside is None:
        place[0] = value
    else:
        place.store_where(inside, value)
