"""Kernels that run a formula over the rows of buffers: any elementwise one, losses and outputs.

The output layer's formulas may reduce along a whole row, as softmax does, so they cannot be the
epilogue of a tile.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from math import inf
from typing import Generic, TypeVar

from brisknet.expressions import Arithmetic, Expression
from brisknet.kernels.builder import Builder, LocalVariable, batch_row, row_of
from brisknet.kernels.compiler import kernel
from brisknet.kernels.elementary import VectorArithmetic, across_lanes
from brisknet.kernels.epilogues import accumulate_loss
from brisknet.kernels.gather import array_argument
from brisknet.kernels.values import BITS, DOUBLE, FLOAT, INDEX, Pointer, Value
from brisknet.model.formulas import Loss

Result = TypeVar("Result")


@kernel
def apply_formula(
    code: Builder, formula: Callable[..., tuple[Value, ...]], repeated: tuple[bool, ...]
) -> None:
    """Run a formula element by element.

    `repeated` says of each input whether its one column stands for all.
    """
    for row in code.range(0, code.integer("rows")):
        sources = [batch_row(code, f"input{number}", row) for number in range(len(repeated))]
        for column in code.range(0, code.integer("width"), code.lanes):
            inputs = [
                source.to(FLOAT)[0].splat(code.lanes) if repeats else source[column]
                for source, repeats in zip(sources, repeated)
            ]
            for number, value in enumerate(formula(VectorArithmetic(), *inputs)):
                batch_row(code, f"output{number}", row)[column] = value


@kernel
def compute_loss(code: Builder, formula: Loss, weighted: bool) -> None:
    """Accumulate the loss and store its gradient, which is zero in the padding.

    The sum is in doubles, so that it hardly depends on how threads divide the rows.
    """
    total = code.variable(0, DOUBLE.times(code.lanes))
    for row in code.range(0, code.integer("rows")):
        logits, targets, grad = (row_of(code, name, row) for name in ("logits", "targets", "grad"))
        weight = row_of(code, "sample_weights", row).to(FLOAT)[0] if weighted else 1.0
        along = _RowFormula(code, partial(_smoothed_loss, code, formula, logits, targets))
        for column, inside, (losses, grads) in along.results():
            total.value += inside.choose(losses * weight, 0).convert(DOUBLE)
            grad[column] = inside.choose(grads * (code.batch("scale") * weight), 0)
    accumulate_loss(code, total.value, code.real("loss_factor"))


@kernel
def write_outputs(code: Builder, activation: Expression) -> None:
    """Apply the output activation to the logits, and write the result to the caller's array."""
    width = code.integer("width")
    first = code.batch("position", INDEX) + code.integer("first_row")
    for row in code.range(0, code.integer("rows")):
        logits = row_of(code, "logits", row)
        output = array_argument(code, code.vector) + (first + row) * width
        along = _RowFormula(code, lambda math, at: activation(math, logits[at]))  # noqa: B023
        for column, inside, values in along.results():
            (output + column).store_where(inside, values)


def _smoothed_loss(
    code: Builder, formula: Loss, logits: Pointer, targets: Pointer, math: Arithmetic, column: Value
) -> tuple[Value, Value]:
    smoothed = targets[column] * code.real("target_factor") + code.real("target_floor")
    return formula(math, logits[column], smoothed)


class _RowFormula(VectorArithmetic, Generic[Result]):
    """Runs a formula along a row of any width, with one sweep for each reduction in it.

    Every sweep emits the whole formula. Reductions finished by earlier sweeps give their result,
    the next one accumulates, and LLVM drops whatever follows it as dead code.
    """

    def __init__(self, code: Builder, formula: Callable[[Arithmetic, Value], Result]) -> None:
        self._code, self._formula = code, formula
        self._finished: list[Value] = []

    def results(self) -> Iterator[tuple[Value, Value, Result]]:
        """Loop over the row, giving the column, the mask of lanes inside the row and the result."""
        code, width = self._code, self._code.integer("width")
        while True:
            self._combine: Callable[[Value, Value], Value] | None = None
            self._reductions = count()
            self._partials: dict[float, LocalVariable] = {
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
