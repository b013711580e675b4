"""Kernels for the output layer, whose formulas may look along a whole row."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from math import inf
from typing import Generic, TypeVar

from brisknet.kernels.builder import Builder, Variable
from brisknet.kernels.compiler import kernel
from brisknet.kernels.elementary import VectorArithmetic, across_lanes
from brisknet.kernels.epilogues import add_to_tally
from brisknet.kernels.gather import array_argument
from brisknet.kernels.matrices import row_of
from brisknet.kernels.values import BITS, FLOAT, INDEX, Pointer, Value
from brisknet.model.activations import ACTIVATIONS
from brisknet.model.arithmetic import Arithmetic
from brisknet.model.losses import LOSSES, Loss

Result = TypeVar("Result")


@kernel
def compare(code: Builder, loss: str, activation: str, weighted: bool) -> None:
    """Tally the loss and store its slope, which is zero in the padding."""
    formula, total = LOSSES[loss][activation], code.variable(0, code.vector)
    for row in code.range(0, code.integer("rows")):
        sums, targets, error = (row_of(code, name, row) for name in ("sums", "targets", "error"))
        weight = row_of(code, "sample_weights", row).to(FLOAT)[0] if weighted else 1.0
        along = _RowFormula(code, partial(_smoothly, code, formula, sums, targets))
        for column, inside, (losses, slopes) in along.results():
            total.value += inside.choose(losses * weight, 0)
            error[column] = inside.choose(slopes * (code.batch("scale") * weight), 0)
    add_to_tally(code, total.value, code.real("tally_factor"))


def _smoothly(
    code: Builder, formula: Loss, sums: Pointer, targets: Pointer, math: Arithmetic, column: Value
) -> tuple[Value, Value]:
    smoothed = targets[column] * code.real("target_factor") + code.real("target_floor")
    return formula(math, sums[column], smoothed)


@kernel
def emit(code: Builder, activation: str) -> None:
    function, width = ACTIVATIONS[activation].forward, code.integer("width")
    first = code.batch("position", INDEX) + code.integer("first_row")
    for row in code.range(0, code.integer("rows")):
        sums = row_of(code, "sums", row)
        output = array_argument(code, code.vector) + (first + row) * width
        along = _RowFormula(code, lambda math, at: function(math, sums[at]))  # noqa: B023
        for column, inside, values in along.results():
            (output + column).store_where(inside, values)


class _RowFormula(VectorArithmetic, Generic[Result]):
    """Runs a formula along a row of any width, with one sweep for each reduction in it.

    Every sweep emits the whole formula. Reductions finished by earlier sweeps give their result,
    the next one accumulates, and LLVM drops whatever follows it as dead code.
    """

    def __init__(self, code: Builder, formula: Callable[[Arithmetic, Value], Result]) -> None:
        self._code, self._formula = code, formula
        self._finished: list[Value] = []

    def results(self) -> Iterator[tuple[Value, Value, Result]]:
        """A loop over the row: the column, the mask of lanes inside the row, and the result."""
        code, width = self._code, self._code.integer("width")
        while True:
            self._combine: Callable[[Value, Value], Value] | None = None
            self._reductions = count()
            self._partials: dict[float, Variable] = {
                neutral: code.variable(neutral, code.vector) for neutral in (0, -inf)
            }
            for column in code.range(0, width, code.lanes):
                self._inside = code.lane_numbers(column) < width.convert(BITS)
                result = self._formula(self, column)
                if self._combine is None:
                    yield column, self._inside, result
            if self._combine is None:
                return
            self._finished.append(across_lanes(self._partial.value, self._combine))

    def row_max(self, value: Value) -> Value:
        return self._reduce(value, Value.at_least, -inf)

    def row_sum(self, value: Value) -> Value:
        return self._reduce(value, lambda left, right: left + right, 0)

    def _reduce(
        self, value: Value, combine: Callable[[Value, Value], Value], neutral: float
    ) -> Value:
        number = next(self._reductions)
        if number < len(self._finished):
            return self._finished[number]
        if number == len(self._finished):
            self._combine, self._partial = combine, self._partials[neutral]
            self._partial.value = combine(self._partial.value, self._inside.choose(value, neutral))
        return value
