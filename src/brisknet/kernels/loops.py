"""The kernel of a fused loop: any formulas, over rows of one width, with their reductions.

The rows lie on a grid of some axes. Each operand is an address, `x0` or `y0` and so on, with a
stride for each axis, as `x0_1`. A narrow row is unrolled and stays in registers from one reduction
to the next. A wide one takes a sweep for each.
"""

from collections.abc import Callable, Iterator
from math import inf
from operator import add
from typing import Literal, NamedTuple

from brisknet.expressions import OPERATIONS, REDUCTIONS, Expression, terms_of
from brisknet.kernels.builder import Builder, LocalVariable
from brisknet.kernels.compiler import kernel
from brisknet.kernels.elementary import VectorArithmetic, across_lanes
from brisknet.kernels.values import BITS, DOUBLE, FLOAT, INDEX, Index, Pointer, Value
from brisknet.model.randomness import is_kept, sample_key

Layout = Literal["padded", "tight", "strided", "repeated", "constant", "dropout"]
"""How a row of an operand is read. Vectors may run on into the padding of a `padded` one. A
`repeated` one has one value for the row. For `dropout`, the address is the row of the batch in its
upper half, and the number of the unit in its lower half."""

UNROLLED_VECTORS = 4
NEUTRAL = {"sum": 0.0, "max": -inf}
_COMBINE: dict[str, Callable[[Value, Value], Value]] = {"sum": add, "max": Value.at_least}
_MATH = VectorArithmetic()


class Source(NamedTuple):
    """How a loop reads one of its variables."""

    layout: Layout
    stays: bool
    """It is the same along the innermost axis."""


class Sink(NamedTuple):
    """A formula, and how a loop writes it."""

    formula: Expression
    is_padded: bool
    """Its padding is made zero. Otherwise what lies past a row's end is left alone."""
    is_narrow: bool
    """It has one value for a row."""
    combines: str | None
    stays: bool


class _Columns(NamedTuple):
    """One vector of a row: its first column, how many lanes are inside, and its values so far."""

    first: Index
    inside: int
    known: dict[Expression, Value]


@kernel
def loop(
    code: Builder, width: int, axes: int, sources: tuple[Source, ...], sinks: tuple[Sink, ...]
) -> None:
    """Compute the sinks' formulas for every row of the grid."""
    for outer in nested_loops(code, axes - 1):
        _Line(code, width, outer, sources, sinks).emit()


def nested_loops(code: Builder, axes: int) -> Iterator[list[Value]]:
    """Loop over a grid whose lengths are the arguments `count0` and so on."""
    if not axes:
        yield []
        return
    for outer in nested_loops(code, axes - 1):
        for index in code.range(0, code.integer(f"count{axes - 1}")):
            yield [*outer, index]


def offset_of(code: Builder, operand: str, indices: list[Value]) -> Index:
    offset: Index = 0
    for axis, index in enumerate(indices):
        offset = index * code.integer(f"{operand}_{axis}") + offset
    return offset


class _Line:
    """Emits the rows along the innermost axis, with what they share held in registers."""

    def __init__(
        self,
        code: Builder,
        width: int,
        outer: list[Value],
        sources: tuple[Source, ...],
        sinks: tuple[Sink, ...],
    ) -> None:
        self._code, self._width, self._sources, self._sinks = code, width, sources, sinks
        self._axis, self._terms = len(outer), terms_of(*(each.formula for each in sinks))
        names = [f"x{n}" for n, each in enumerate(sources) if each.layout != "constant"]
        names += [f"y{number}" for number in range(len(sinks))]
        self._offsets = {name: offset_of(code, name, outer) for name in names}
        self._sweeps: dict[Expression, int] = {}
        """For each term, how many sweeps must be over before it can be computed."""
        self._by_row: set[Expression] = set()
        for term in self._terms:
            reduces = term.operation in REDUCTIONS
            self._sweeps[term] = (
                max((self._sweeps[it] for it in term.operands), default=0) + reduces
            )
            if term.operation == "variable":
                reduces = sources[term.value].layout in ("repeated", "constant")
            if reduces or (term.operation != "variable" and self._by_row.issuperset(term.operands)):
                self._by_row.add(term)
        most = UNROLLED_VECTORS * (2 if any(self._sweeps.values()) else 1)
        self._is_unrolled = width <= most * code.lanes
        self._row = _Columns(0, 1, {})
        firsts = range(0, width, code.lanes) if self._is_unrolled else ()
        self._vectors = [_Columns(first, min(code.lanes, width - first), {}) for first in firsts]
        self._totals: dict[tuple[int, int], LocalVariable] = {}

    def emit(self) -> None:
        code, starts = self._code, dict(self._offsets)
        self._hoist()
        for index in code.range(0, code.integer(f"count{self._axis}")):
            for name, start in starts.items():
                self._offsets[name] = index * code.integer(f"{name}_{self._axis}") + start
            for sweep in range(max(self._sweeps.values()) + 1):
                self._sweep(sweep)
            self._finish_row()
        self._offsets = starts
        for (number, first), total in self._totals.items():
            width = 1 if self._sinks[number].is_narrow else self._width
            self._store(number, first, min(code.lanes, width - first), total.value)

    def _hoist(self) -> None:
        """Load what stays the same, and start the sums that stay in one place."""
        for term in (each for each in self._terms if each.operation == "variable"):
            if self._sources[term.value].stays:
                for columns in [self._row] if term in self._by_row else self._vectors:
                    self._value(term, columns)
        for number, sink in enumerate(self._sinks):
            if sink.combines and sink.stays:
                for columns in [self._row] if sink.is_narrow else self._vectors:
                    assert isinstance(columns.first, int)
                    total = self._code.variable(NEUTRAL[sink.combines], self._code.vector)
                    self._totals[number, columns.first] = total

    def _sweep(self, sweep: int) -> None:
        """Compute a row's values that are now known, and then the next round of its reductions."""
        code = self._code
        for term in self._terms:
            if term in self._by_row and self._sweeps[term] == sweep:
                self._value(term, self._row)
        takes = {
            term: term.operation.removeprefix("row_")
            for term in self._terms
            if term.operation in REDUCTIONS and self._sweeps[term] == sweep + 1
        }
        totals = {term: code.variable(NEUTRAL[kind], code.vector) for term, kind in takes.items()}
        for columns in self._columns() if takes else ():
            for term, total in totals.items():
                value = self._inside(
                    columns.inside, self._value(term.operands[0], columns), NEUTRAL[takes[term]]
                )
                is_first = self._is_unrolled and columns.first == 0
                total.value = value if is_first else _COMBINE[takes[term]](total.value, value)
        for term, total in totals.items():
            self._row.known[term] = across_lanes(total.value, _COMBINE[takes[term]])

    def _finish_row(self) -> None:
        """Write the results. A vector's are computed first, as one may overwrite an input."""
        wide = [(number, it) for number, it in enumerate(self._sinks) if not it.is_narrow]
        for columns in self._columns() if wide else ():
            for number, value in [(n, self._value(sink.formula, columns)) for n, sink in wide]:
                self._give(number, columns, value)
        for number, sink in enumerate(self._sinks):
            if sink.is_narrow:
                self._give(number, self._row, self._value(sink.formula, self._row))

    def _columns(self) -> Iterator[_Columns]:
        yield from self._vectors
        if not self._is_unrolled:
            code, whole = self._code, self._width - self._width % self._code.lanes
            yield from (
                _Columns(first, code.lanes, {}) for first in code.range(0, whole, code.lanes)
            )
            yield from [_Columns(whole, self._width - whole, {})] if whole < self._width else []

    def _value(self, term: Expression, columns: _Columns) -> Value:
        known = (self._row if term in self._by_row else columns).known
        if term not in known:
            known[term] = self._computed(term, columns)
        return known[term]

    def _computed(self, term: Expression, columns: _Columns) -> Value:
        code = self._code
        match term.operation:
            case "variable":
                return self._load(term.value, columns)
            case "constant":
                return code.constant(code.vector, term.value)
            case "scalar":
                is_step = term.value == "step"
                number = (
                    code.batch("step", INDEX).convert(DOUBLE) if is_step else code.batch("size")
                )
                return code.lift(number, code.vector)
        operands = (self._value(each, columns) for each in term.operands)
        value: Value = OPERATIONS[term.operation].compute(_MATH, *operands)
        return value

    def _load(self, number: int, columns: _Columns) -> Value:
        code, name, layout = self._code, f"x{number}", self._sources[number].layout
        if layout == "constant":
            return code.lift(code.real(name), code.vector)
        if layout == "dropout":
            return self._mask(name, columns.first)
        start = code.pointer(name) + self._offsets[name]
        if layout == "repeated":
            return start.to(FLOAT)[0].splat(code.lanes)
        if layout == "strided":
            stride, vector = code.integer(f"{name}_column"), code.constant(code.vector, 0)
            for lane in range(columns.inside):
                vector = vector.with_lane(lane, start.to(FLOAT)[stride * (columns.first + lane)])
            return vector
        return self._read(start + columns.first, columns.inside, layout == "padded")

    def _mask(self, name: str, first: Index) -> Value:
        code, place = self._code, self._code.integer(name) + self._offsets[name]
        counters = (
            code.integer(f"{name}_seed"),
            code.batch("step", INDEX),
            code.batch_samples()[place >> 32],
        )
        key = sample_key(*(each.convert(BITS) for each in counters))
        limit = code.integer(f"{name}_threshold").convert(BITS)
        kept: Value = is_kept(key, code.lane_numbers(place + first), limit)
        return kept.choose(code.constant(code.vector, 1), 0)

    def _give(self, number: int, columns: _Columns, value: Value) -> None:
        combines = self._sinks[number].combines
        if combines and isinstance(columns.first, int) and (number, columns.first) in self._totals:
            total = self._totals[number, columns.first]
            total.value = _COMBINE[combines](total.value, value)
        else:
            self._store(number, columns.first, columns.inside, value)

    def _store(self, number: int, first: Index, count: int, value: Value) -> None:
        code, sink, name = self._code, self._sinks[number], f"y{number}"
        place = code.pointer(name) + self._offsets[name] + first
        if sink.combines:
            value = _COMBINE[sink.combines](self._read(place, count, sink.is_padded), value)
        if sink.is_padded or count == code.lanes:
            place[0] = self._inside(count, value, 0)
        elif code.cpu.family.masks_loads and count > 1:
            place.store_where(code.lane_numbers() < count, value)
        else:
            for lane in range(count):
                place.to(FLOAT)[lane] = value.lane(lane)

    def _read(self, place: Pointer, count: int, is_padded: bool) -> Value:
        if is_padded or count == self._code.lanes:
            return place[0]
        return place.load_where(self._code.lane_numbers() < count)

    def _inside(self, count: int, value: Value, otherwise: float) -> Value:
        is_whole = count == self._code.lanes
        return value if is_whole else (self._code.lane_numbers() < count).choose(value, otherwise)
