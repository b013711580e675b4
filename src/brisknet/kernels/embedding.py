"""Kernels for the parts of an embedding, and for their gradients.

A lane is an input, so nothing is summed across lanes. Parameters lie in panels one vector wide,
except that a table lies row by row. A part's units need not start on a vector, and those beyond its
own belong to the next part.
"""

from collections.abc import Iterator

from brisknet.kernels.builder import Builder, row_of
from brisknet.kernels.compiler import kernel
from brisknet.kernels.elementary import VectorArithmetic
from brisknet.kernels.values import BITS, FLOAT, INDEX, Index, Pointer, Value
from brisknet.model.embedding import ramp, wave, wave_derivative

_MATH = VectorArithmetic()


@kernel
def rescale(code: Builder) -> None:
    """Compute the units of a `Rescaling`."""
    for column, inside in _vectors(code, "inputs"):
        factor = _parameter(code, "factor", column, 0)[0]
        for row in _rows(code):
            values = (row_of(code, "input", row) + column).load_where(inside)
            (row_of(code, "units", row) + column).store_where(inside, values * factor)


@kernel
def rescale_gradient(code: Builder) -> None:
    for column, inside in _vectors(code, "inputs"):
        total = code.variable(0, code.vector)
        for row in _rows(code):
            values, grads = (row_of(code, name, row) + column for name in ("input", "units"))
            total.value += values.load_where(inside) * grads.load_where(inside)
        _store_gradient(code, "factor", column, 0, total.value)


@kernel
def curves(code: Builder, depth: int) -> None:
    """Compute the units of `Curves`."""
    waves, ramps, last = code.integer("waves"), code.integer("ramps"), code.integer("rows") - 1
    together = _together(code, depth + 2, spare=4)
    for column, inside in _vectors(code, "inputs"):
        for row in code.range(0, last + 1, together):
            rows = [(row + each).at_most(last) for each in range(together)]
            inputs = [(row_of(code, "input", each) + column).load_where(inside) for each in rows]
            totals = [[code.variable(0, code.vector) for _ in range(depth)] for _ in rows]
            for count, first, response in ((waves, 0, _wave), (ramps, waves, _ramp)):
                for term in code.range(0, count):
                    mix = _parameter(code, "mix", column, (term + first) * depth)
                    for values, own in zip(inputs, totals):
                        height = response(code, column, term, values)
                        for level, total in enumerate(own):
                            total.value += height * mix[level * code.lanes]
            for each, own in zip(rows, totals):
                for level, total in enumerate(own):
                    _level(code, each, column, level).store_where(inside, total.value)


@kernel
def curves_gradient(code: Builder, depth: int) -> None:
    """Compute the gradients of `Curves`.

    Every term passes over all the rows, so those are first packed into `scratch`. It takes the
    terms from `first_term` on, `term_step` apart.
    """
    first, step = code.integer("first_term"), code.integer("term_step")
    waves, ramps, scratch = code.integer("waves"), code.integer("ramps"), code.pointer("scratch")

    def packed(row: Value) -> list[Pointer]:
        return [scratch + (row * (depth + 1) + place) * code.lanes for place in range(depth + 1)]

    for column, inside in _vectors(code, "inputs"):
        for row in _rows(code):
            grads = [_level(code, row, column, level) for level in range(depth)]
            for place, source in zip(packed(row), [row_of(code, "input", row) + column, *grads]):
                place[0] = source.load_where(inside)
        for term in code.range(first, waves, step):
            _wave_gradients(code, column, term, depth, (packed(row) for row in _rows(code)))
        next_term = code.variable(step - 1 - first, INDEX)
        for count in sorted({_together(code, depth + 2, spare=depth + 3), 1}, reverse=True):
            for start in code.range(next_term.value, ramps - step * (count - 1), step * count):
                terms = [start + step * each for each in range(count)]
                _ramp_gradients(code, column, terms, depth, map(packed, _rows(code)))
                next_term.value = start + step * count


@kernel
def look_up(code: Builder) -> None:
    """Compute the units of a `Lookup`."""
    for column, inside in _vectors(code, "width"):
        for row in _rows(code):
            values = _entry(code, "table", _table_row(code, row))[column]
            (row_of(code, "units", row) + column).store_where(inside, values)


@kernel
def look_up_gradient(code: Builder) -> None:
    floats = code.integer("entries") * code.integer("table_row_stride")
    with code.when(code.integer("adds").equals(0)):
        for place in code.range(0, floats, code.lanes):
            code.pointer("table.gradient")[place] = 0
    for column, inside in _vectors(code, "width"):
        for row in _rows(code):
            total = _entry(code, "table.gradient", _table_row(code, row)) + column
            total[0] += (row_of(code, "units", row) + column).load_where(inside)


def _wave_gradients(
    code: Builder, column: Value, term: Value, depth: int, rows: Iterator[list[Pointer]]
) -> None:
    """Sum over the rows the gradients of one wave's frequency, phase and mix."""
    mix = [_parameter(code, "mix", column, term * depth + level)[0] for level in range(depth)]
    frequency, phase, *mix_grads = (code.variable(0, code.vector) for _ in range(depth + 2))
    for values, *grads in rows:
        turns, grad_at_turns = _turns(code, column, term, values[0]), code.constant(code.vector, 0)
        height = wave(_MATH, turns)
        for total, grad, coefficient in zip(mix_grads, grads, mix):
            total.value += height * grad[0]
            grad_at_turns += coefficient * grad[0]
        grad_at_turns *= wave_derivative(_MATH, turns)
        frequency.value += grad_at_turns * values[0]
        phase.value += grad_at_turns
    _store_gradient(code, "frequency", column, term, frequency.value)
    _store_gradient(code, "phase", column, term, phase.value)
    for level, total in enumerate(mix_grads):
        _store_gradient(code, "mix", column, term * depth + level, total.value)


def _ramp_gradients(
    code: Builder, column: Value, terms: list[Value], depth: int, rows: Iterator[list[Pointer]]
) -> None:
    """Sum over the rows the gradients of some ramps' mixes."""
    shapes = [_ramp_shape(code, column, term) for term in terms]
    totals = [[code.variable(0, code.vector) for _ in range(depth)] for _ in terms]
    for row in rows:
        values, *grads = (each[0] for each in row)
        for shape, own in zip(shapes, totals):
            height = ramp(_MATH, values, *shape)
            for total, grad in zip(own, grads):
                total.value += height * grad
    for term, own in zip(terms, totals):
        first = (code.integer("waves") + term) * depth
        for level, total in enumerate(own):
            _store_gradient(code, "mix", column, first + level, total.value)


def _together(code: Builder, registers: int, spare: int) -> int:
    """Count the rows or terms that share their loads, if each needs so many registers."""
    return min(4, max(1, (code.cpu.family.registers - spare) // registers))


def _turns(code: Builder, column: Value, term: Value, values: Value) -> Value:
    frequency, phase = (_parameter(code, role, column, term)[0] for role in ("frequency", "phase"))
    return values * frequency + phase


def _wave(code: Builder, column: Value, term: Value, values: Value) -> Value:
    height: Value = wave(_MATH, _turns(code, column, term, values))
    return height


def _ramp(code: Builder, column: Value, term: Value, values: Value) -> Value:
    height: Value = ramp(_MATH, values, *_ramp_shape(code, column, term))
    return height


def _ramp_shape(code: Builder, column: Value, term: Value) -> tuple[Value, Value, Value]:
    middle, steepness = (
        _parameter(code, role, column, term)[0] for role in ("middle", "steepness")
    )
    return middle, steepness, code.lift(code.real("height"), code.vector)


def _table_row(code: Builder, row: Value) -> Value:
    """Read an input as a row of the table, whatever it holds, NaN included."""
    number = row_of(code, "input", row).to(FLOAT)[0]
    number = (number > 0).choose(number, 0).at_most(2**30)
    return number.convert(BITS).convert(INDEX).at_most(code.integer("entries") - 1)


def _entry(code: Builder, table: str, row: Value) -> Pointer:
    return code.pointer(table) + row * code.integer("table_row_stride")


def _rows(code: Builder) -> Iterator[Value]:
    return code.range(0, code.integer("rows"))


def _vectors(code: Builder, count: str) -> Iterator[tuple[Value, Value]]:
    """Loop over the vectors, giving each one's first column and a mask of the lanes that exist."""
    for column in code.range(0, code.integer(count), code.lanes):
        yield column, code.first_lanes(code.integer(count) - column)


def _level(code: Builder, row: Value, column: Value, level: int) -> Pointer:
    """Point at the units for one of the `depth` functions of these inputs."""
    return row_of(code, "units", row) + (code.integer("inputs") * level + column)


def _parameter(code: Builder, role: str, column: Value, row: Index, suffix: str = "") -> Pointer:
    return code.pointer(role + suffix) + (column * code.integer(f"{role}_depth") + row * code.lanes)


def _store_gradient(code: Builder, role: str, column: Value, row: Index, total: Value) -> None:
    """Store a vector of a gradient, or add it to that of earlier slices."""
    place = _parameter(code, role, column, row, ".gradient")
    place[0] = (code.integer("adds") > 0).choose(place[0] + total, total)
