"""Epilogues: what a product does with a tile of sums while that is still in registers.

The bias and activation, the activation's backward pass and the optimiser's update are each fused
into a product this way, so that none takes a pass of its own through memory.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from brisknet.expressions import IDENTITY, Expression
from brisknet.kernels.builder import Builder, panel_of, panel_row
from brisknet.kernels.compiler import kernel
from brisknet.kernels.cpus import Tile
from brisknet.kernels.elementary import VectorArithmetic
from brisknet.kernels.values import BITS, DOUBLE, INDEX, Pointer, Value
from brisknet.model import solvers
from brisknet.model.randomness import dropout_forward, is_kept, sample_key
from brisknet.model.step import BATCH_SCALARS, moment_of

_MATH = VectorArithmetic()


@dataclass(frozen=True)
class TilePosition:
    """Where in a product's result a tile lies."""

    code: Builder
    row: Value
    panel: Value
    tile: Tile

    @property
    def width(self) -> int:
        return self.tile.vectors * self.code.lanes

    @property
    def columns(self) -> range:
        return range(0, self.width, self.code.lanes)

    def rows_of(self, matrix: str) -> list[Pointer]:
        """Point at each of the tile's rows in a matrix that is shaped like the result."""
        first = panel_row(self.code, matrix, self.panel, self.row)
        stride = self.code.integer(f"{matrix}_row_stride")
        return [first + stride * offset for offset in range(self.tile.rows)]

    def along(self, row: str) -> Pointer:
        """Point at the tile's columns in a row that has a value for every column of the result."""
        first = self.code.integer("first_column") + self.panel * self.width
        return self.code.pointer(row) + first

    def packed(self, matrix: str) -> Pointer:
        """Point at the tile in a matrix that is stored panel by panel, where it is contiguous."""
        return panel_of(self.code, matrix, self.panel) + self.row * self.width

    def with_addend(self, sums: list[list[Value]]) -> Iterator[tuple[int, int, Value]]:
        """Yield (row, column, sum) after adding `addend`: a bias, earlier partial sums or zeros."""
        for offset, (addend, row) in enumerate(zip(self.rows_of("addend"), sums)):
            for column, total in zip(self.columns, row):
                yield offset, column, total + addend[column]


@dataclass(frozen=True)
class Epilogue(ABC):
    """The work that ends each tile of a product.

    It is part of a kernel's identity, so whatever varies from call to call is an argument instead.
    """

    @abstractmethod
    def finish(self, position: TilePosition, sums: list[list[Value]]) -> None: ...

    def packed_matrices(self) -> list[str]:
        """Name the matrices that it reads by `TilePosition.packed`, so that they are prefetched."""
        return []

    def row_matrices(self) -> list[str]:
        """Name the others, which are prefetched if the result is too large to be cached."""
        return []

    def edge(self, code: Builder) -> Value | None:
        """Mask the lanes of the last vector that exist, if the matrices have no padding."""
        return None


@dataclass(frozen=True)
class ActivationForward(Epilogue):
    """Stores output = dropout(activation(sum + addend)). By default it only adds and stores."""

    activation: Expression = IDENTITY
    drops: bool = False

    def row_matrices(self) -> list[str]:
        return ["output"]

    def finish(self, position: TilePosition, sums: list[list[Value]]) -> None:
        output = position.rows_of("output")
        mask = _DropoutMask(position) if self.drops else None
        for row, column, total in position.with_addend(sums):
            value = self.activation(_MATH, total)
            if mask:
                value = dropout_forward(_MATH, value, mask.at(row, column), mask.rate)
            output[row][column] = value


@dataclass(frozen=True)
class ActivationBackward(Epilogue):
    """Stores output = dropout(derivative(values, sum + addend))."""

    derivative: Expression
    drops: bool = False

    def row_matrices(self) -> list[str]:
        return ["output", "values"]

    def finish(self, position: TilePosition, sums: list[list[Value]]) -> None:
        output, values = position.rows_of("output"), position.rows_of("values")
        mask = _DropoutMask(position) if self.drops else None
        keep = 1 - mask.rate if mask else 1
        for row, column, grad in position.with_addend(sums):
            grad = self.derivative(_MATH, values[row][column], grad, keep=keep)
            if mask:
                grad = dropout_forward(_MATH, grad, mask.at(row, column), mask.rate)
            output[row][column] = grad


@dataclass(frozen=True)
class OptimiserUpdate(Epilogue):
    """Takes the sums as a gradient and updates `parameter`, without storing the gradient.

    If it `penalises`, it adds the old weights' squares to their panel's vector in `squares`, for
    `add_penalty`. That sum is the same whatever the tiles are, and in whatever order panels come.
    """

    rule: str
    penalises: bool = True

    def packed_matrices(self) -> list[str]:
        moments = solvers.RULES[self.rule].moments
        return ["parameter", *(moment_of("parameter", moment) for moment in moments)]

    def finish(self, position: TilePosition, sums: list[list[Value]]) -> None:
        code, rule = position.code, solvers.RULES[self.rule]
        names = (*["alpha"] * self.penalises, "weight_decay", "rate_multiplier", *rule.constants)
        constants = {name: code.real(name) for name in names}
        batch = {name: code.batch(name) for name in BATCH_SCALARS}
        states = [position.packed(name) for name in self.packed_matrices()]
        squares = position.along("squares")[0] if self.penalises else 0
        for number, gradient in enumerate(total for row in sums for total in row):
            places = [state + number * code.lanes for state in states]
            weight, *moments = (place[0] for place in places)
            squares = weight * weight + squares
            new, after = solvers.update(_MATH, rule, weight, gradient, moments, constants, batch)
            for place, value in zip(places, [new, *after]):
                place[0] = value
        if self.penalises:
            position.along("squares")[0] = squares


@dataclass(frozen=True)
class Scale(Epilogue):
    """Stores output = alpha * sum + beta * output, in a caller's array that has no padding."""

    accumulates: bool
    """If false, beta is zero and the output is not read."""
    ragged: bool
    """The call is for one panel, of whose last vector only `last_lanes` are in the array."""

    def finish(self, position: TilePosition, sums: list[list[Value]]) -> None:
        code, edge = position.code, self.edge(position.code)
        for output, row in zip(position.rows_of("output"), sums):
            for column, total in zip(position.columns, row):
                place = output + column
                if edge is not None and column == position.columns[-1]:
                    place.store_where(edge, self.scaled(code, total, place.load_where(edge)))
                else:
                    place[0] = self.scaled(code, total, place[0])

    def edge(self, code: Builder) -> Value | None:
        return code.first_lanes(code.integer("last_lanes")) if self.ragged else None

    def scaled(self, code: Builder, total: Value, old: Value) -> Value:
        scaled = code.real("alpha") * total
        return scaled + code.real("beta") * old if self.accumulates else scaled


def accumulate_loss(code: Builder, amounts: Value, factor: Value | float) -> None:
    """Add to the thread's loss accumulator, a vector of doubles in which long sums lose nothing."""
    loss_accumulator = code.pointer("loss_accumulator", DOUBLE.times(code.lanes))
    loss_accumulator[0] += amounts.convert(DOUBLE) * (code.batch("loss_weight") * factor)


@kernel
def add_penalty(code: Builder) -> None:
    """Add to the loss the L2 penalty of the `squares` that updates have left, and clear those."""
    for column in code.range(code.integer("first_column"), code.integer("columns"), code.lanes):
        factor = 0.5 * code.real("alpha") * code.real("loss_factor")
        accumulate_loss(code, code.pointer("squares")[column], factor)
        code.pointer("squares")[column] = 0


@kernel
def add_up(code: Builder, epilogue: Epilogue, vectors: int = 1) -> None:
    """Add up matrices of sums, such as several threads made, and end as a product would.

    `parts` matrices lie `part_stride` apart from `source` on. A panel is so many `vectors` wide.
    """
    stride = code.integer("part_stride")
    for row in code.range(0, code.integer("rows")):
        for panel in code.range(0, code.integer("panels")):
            position = TilePosition(code, row, panel, Tile(1, vectors))
            (source,) = position.rows_of("source")
            totals = [code.variable(source[column], code.vector) for column in position.columns]
            for part in code.range(1, code.integer("parts")):
                for column, total in zip(position.columns, totals):
                    total.value += (source + part * stride)[column]
            epilogue.finish(position, [[total.value for total in totals]])


@kernel
def add_squares(code: Builder) -> None:
    """Add the squares of some floats to a vector of doubles, `total`."""
    total = code.variable(
        code.pointer("total", DOUBLE.times(code.lanes))[0], DOUBLE.times(code.lanes)
    )
    for place in code.range(0, code.integer("floats"), code.lanes):
        value = code.pointer("source")[place].convert(DOUBLE)
        total.value += value * value
    code.pointer("total", DOUBLE.times(code.lanes))[0] = total.value


@kernel
def clip_gradient(code: Builder) -> None:
    """Scale some floats down, if the root of the sum of so many `totals` is above the limit."""
    squares = code.variable(0, DOUBLE)
    for place in code.range(0, code.integer("doubles")):
        squares.value += code.pointer("totals", DOUBLE)[place]
    factor = solvers.clipping_factor(_MATH, _MATH.sqrt(squares.value), code.real("limit"))
    with code.when(factor < 1):
        for place in code.range(0, code.integer("floats"), code.lanes):
            code.pointer("source")[place] *= factor


class _DropoutMask:
    """Says which of a tile's values dropout keeps."""

    def __init__(self, position: TilePosition) -> None:
        code = position.code
        seed, step = code.integer("seed").convert(BITS), code.batch("step", INDEX).convert(BITS)
        samples = code.batch_samples() + position.row
        self._keys = [
            sample_key(seed, step, samples[row].convert(BITS)) for row in range(position.tile.rows)
        ]
        first = code.integer("first_unit") + code.integer("first_column")
        self._units = code.lane_numbers(first + position.panel * position.width)
        self._limit = code.integer("dropout_threshold").convert(BITS)
        self.rate = code.real("dropout_rate")

    def at(self, row: int, column: int) -> Value:
        kept: Value = is_kept(self._keys[row], self._units + column, self._limit)
        return kept
