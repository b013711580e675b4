"""A convolution's backward pass that visits only the gradients that are not zero.

Each of those, at one pixel and for one filter, meets a whole window of the input, which is a few
vectors. `row_table` has (the window's start, the gradient's start) for each pixel. `term_table` has
(the offset in the window, the offset in the filter, the lanes that exist) for each vector.
"""

from collections.abc import Iterator

from brisknet.kernels.builder import Builder, row_of
from brisknet.kernels.compiler import kernel
from brisknet.kernels.indirect import ENTRY_WORDS
from brisknet.kernels.skipping import MOST_TERMS, column_masks
from brisknet.kernels.values import FLOAT, INDEX, Pointer, Value

_VECTOR_WORDS = 3


@kernel
def mask_gradients(code: Builder) -> None:
    """Write a row of `masks` for each 64 pixels, with every filter's mask of those not zero."""
    rows = code.integer("rows")
    for first in code.range(0, rows, MOST_TERMS):
        for column in code.range(0, code.integer("units"), code.lanes):
            grads, starts = code.pointer("grad") + column, _entry(code, first) + 1
            count = (rows - first).at_most(MOST_TERMS)
            masks = column_masks(code, count, lambda at: grads[starts[at * ENTRY_WORDS]])  # noqa: B023
            whole = INDEX.times(code.lanes)
            _masks(code, first).to(whole)[column] = masks.to(whole)[0]


@kernel
def add_to_filters(code: Builder, vectors: int) -> None:
    """Add to each filter's gradient, a row of `filters`, its gradients times their windows."""
    for unit in code.range(0, code.integer("units")):
        totals = [code.variable(0, code.vector) for _ in range(vectors)]
        for grad, window in _not_zero(code, unit):
            for number, total in enumerate(totals):
                total.value += grad * window[_vector(code, number)[0]]
        for number, total in enumerate(totals):
            place = row_of(code, "filters", unit) + _vector(code, number)[1]
            place[0] += code.first_lanes(_vector(code, number)[2]).choose(total.value, 0)


@kernel
def add_to_windows(code: Builder, vectors: int) -> None:
    """Add to each window its gradients times their filters."""
    for unit in code.range(0, code.integer("units")):
        own = row_of(code, "filters", unit)
        weights = [own[_vector(code, number)[1]] for number in range(vectors)]
        for grad, window in _not_zero(code, unit):
            for number, vector in enumerate(weights):
                place = window + _vector(code, number)[0]
                place[0] += grad * vector


def _not_zero(code: Builder, unit: Value) -> Iterator[tuple[Value, Pointer]]:
    """Loop over one filter's gradients that are not zero, giving each with its window."""
    for first in code.range(0, code.integer("rows"), MOST_TERMS):
        mask = code.variable(_masks(code, first)[unit], INDEX)
        with code.repeat_while(lambda: mask.value.differs(0)):  # noqa: B023
            entry = _entry(code, first + code.take_lowest_bit(mask))
            grad = (code.pointer("grad", FLOAT) + unit)[entry[1]].splat(code.lanes)
            yield grad, (code.pointer("images") + entry[0]).opaque()


def _entry(code: Builder, row: Value) -> Pointer:
    return code.pointer("row_table", INDEX) + row * ENTRY_WORDS


def _vector(code: Builder, number: int) -> Pointer:
    return code.pointer("term_table", INDEX) + number * _VECTOR_WORDS


def _masks(code: Builder, first: Value) -> Pointer:
    return code.pointer("masks", INDEX) + first // MOST_TERMS * code.integer("masks_row_stride")
