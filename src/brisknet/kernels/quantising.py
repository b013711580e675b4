"""Rounding a product's matrices to int16, and scaling its sums back.

Each row of the left matrix and each column of the right one gets a scale of its own, which brings
its Euclidean norm just under 2**15. By the Cauchy-Schwarz inequality no sum of their products, nor
any part of one, can then overflow an int32. Two neighbouring terms of the sum share a word.
"""

from dataclasses import dataclass
from operator import add

from brisknet.kernels.builder import Builder, row_of, sweep
from brisknet.kernels.compiler import kernel
from brisknet.kernels.elementary import ROUNDER, across_lanes
from brisknet.kernels.epilogues import Epilogue, TilePosition
from brisknet.kernels.values import BITS, FLOAT, SHORT, Pointer, Value

_NORM = 32_000
"""It leaves room for the rounding of the squares' sum."""
_LEAST_NORM = 1e-16
"""More than the norm of all the values whose squares underflow. It also keeps zeros zero."""
_ROWS_TOGETHER = 4


@kernel
def quantise_rows(code: Builder) -> None:
    """Round each of `rows` by `columns` floats to int16, and write its scale."""
    lanes, columns = code.lanes, code.integer("columns")
    scales = code.pointer("scales", FLOAT)
    for row in code.range(0, code.integer("rows")):
        source, totals = (
            row_of(code, "source", row),
            [code.variable(0, code.vector) for _ in (0, 1)],
        )
        for number, at, inside in sweep(code, columns, len(totals)):
            values = (source + at).load_where(inside)
            totals[number].value += values * values
        scales[row] = across_lanes(totals[0].value + totals[1].value, add).lane(0)
    for first in code.range(0, code.integer("rows"), lanes):
        scales.to(code.vector)[first] = _scale(scales.to(code.vector)[first])
    for row in code.range(0, code.integer("rows")):
        source, factor = row_of(code, "source", row), 1 / scales[row]
        output = row_of(code, "output", row).to(SHORT.times(lanes))
        for _, at, inside in sweep(code, columns + 1, 2, limit=columns):
            output[at] = _rounded((source + at).load_where(inside), factor).convert(SHORT)


@kernel
def quantise_columns(code: Builder) -> None:
    """Round each column of a panel to int16, so that two rows become one, and write its scale.

    `factors` is room for the scales' reciprocals.
    """
    rows, width = code.integer("rows"), code.integer("width")
    scales, factors = code.pointer("scales"), code.pointer("factors")
    _add_squares(code, scales)
    for column in code.range(0, width, code.lanes):
        scale = scales[column] = _scale(scales[column])
        factors[column] = 1 / scale
    for start, stop, count in ((0, rows & -2, 2), (rows & -2, rows, 1)):
        for row in code.range(start, stop, 2):
            sources = [row_of(code, "source", row + each) for each in range(count)]
            output = row_of(code, "output", row >> 1).to(BITS.times(code.lanes))
            for column in code.range(0, width, code.lanes):
                low, *high = (_rounded(each[column], factors[column]) for each in sources)
                output[column] = low & 0xFFFF | (high[0] << 16 if high else 0)


@dataclass(frozen=True)
class Rescaled(Epilogue):
    """Multiplies each sum by the scales of its row and column, and ends as `inner` does."""

    inner: Epilogue

    def packed_matrices(self) -> list[str]:
        return self.inner.packed_matrices()

    def row_matrices(self) -> list[str]:
        return self.inner.row_matrices()

    def finish(self, position: TilePosition, sums: list[list[Value]]) -> None:
        code = position.code
        rows = code.pointer("row_scales", FLOAT) + (code.integer("first_row") + position.row)
        columns = position.along("column_scales")
        scaled = [
            [total * rows[row] * columns[column] for column, total in zip(position.columns, own)]
            for row, own in enumerate(sums)
        ]
        self.inner.finish(position, scaled)


def _add_squares(code: Builder, totals: Pointer) -> None:
    """Sum the squares down each column of a panel, reading it in the order that it is stored."""
    rows, width = code.integer("rows"), code.integer("width")
    for column in code.range(0, width, code.lanes):
        totals[column] = 0
    whole = rows & -_ROWS_TOGETHER
    for start, stop, count in ((0, whole, _ROWS_TOGETHER), (whole, rows, 1)):
        for row in code.range(start, stop, count):
            sources = [row_of(code, "source", row + each) for each in range(count)]
            for column in code.range(0, width, code.lanes):
                first, *others = (each[column] for each in sources)
                totals[column] += sum((each * each for each in others), first * first)


def _scale(squares: Value) -> Value:
    """Give what one unit of an int16 stands for. If a value is not finite, neither is that."""
    scale: Value = (squares.intrinsic("sqrt") + _LEAST_NORM) * (1 / _NORM)
    return scale


def _rounded(values: Value, factor: Value) -> Value:
    """Give words whose low halves are the nearest integers."""
    rounded: Value = values * factor + ROUNDER
    return rounded.reinterpret(BITS)
