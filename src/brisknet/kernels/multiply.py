"""The register-tiled matrix product, which ends each tile with work of the caller's choice.

The left matrix is read one element at a time and broadcast, so it may be transposed for free.
The right one is read as vectors, a panel at a time. Back-propagation's three products are:

    forward     left = values             right = weights
    backward    left = errors             right = weights, transposed into scratch first
    gradient    left = values transposed  right = errors

Sizes are arguments. Rows at the edge go to ever shorter tiles; columns at the edge go to another
call, with narrower panels.
"""

from functools import cache

from brisknet.kernels.builder import Builder, Variable
from brisknet.kernels.compiler import Kernel, kernel
from brisknet.kernels.cpus import Cpu, Tile
from brisknet.kernels.endings import Ending, Patch
from brisknet.kernels.matrices import panel_row
from brisknet.kernels.values import FLOAT, INDEX, Index, Value

_MOST_ROWS = 8  # each takes an address register, and x86-64 has few


@cache
def multipliers(cpu: Cpu, tile: Tile, ending: Ending, transposed: bool) -> dict[int, Kernel]:
    """A kernel for every panel width, all made at once so that no new shape has to wait."""
    return {
        vectors * cpu.family.lanes: multiply(cpu, _narrowed(tile, vectors), ending, transposed)
        for vectors in range(1, tile.vectors + 1)
    }


@kernel
def multiply(code: Builder, tile: Tile, ending: Ending, transposed: bool) -> None:
    rows, next_row = code.integer("rows"), code.variable(0, INDEX)
    for height in _heights(tile.rows):
        shape = Tile(height, tile.vectors, tile.unroll if height == tile.rows else 1)
        for row in code.range(next_row.value, rows - (height - 1), height):
            for panel in code.range(0, code.integer("panels")):
                patch = Patch(code, row, panel, shape)
                ending.finish(patch, _sum_tile(patch, transposed))
            next_row.value = row + height


def _narrowed(tile: Tile, vectors: int) -> Tile:
    """A narrower tile is taller, to keep as many sums in flight."""
    rows = max(tile.rows, min(_MOST_ROWS, tile.rows * tile.vectors // vectors))
    return Tile(rows, vectors, tile.unroll)


def _heights(rows: int) -> list[int]:
    return [rows, *(height for height in (8, 4, 2, 1) if height < rows)]


def _sum_tile(patch: Patch, transposed: bool) -> list[list[Value]]:
    code, tile, depth = patch.code, patch.tile, patch.code.integer("depth")
    sums = [[code.variable(0, code.vector) for _ in range(tile.vectors)] for _ in range(tile.rows)]
    done: Index = 0
    if tile.unroll > 1:
        done = depth // tile.unroll * tile.unroll
        for level in code.range(0, done, tile.unroll):
            for offset in range(tile.unroll):
                _add_outer_product(patch, sums, level + offset, transposed)
    for level in code.range(done, depth):
        _add_outer_product(patch, sums, level, transposed)
    return [[each.value for each in row] for row in sums]


def _add_outer_product(
    patch: Patch, sums: list[list[Variable]], level: Value, transposed: bool
) -> None:
    code = patch.code
    left, stride = code.pointer("left", FLOAT), code.integer("left_row_stride")
    right = panel_row(code, "right", patch.panel, level)
    vectors = [right[column] for column in patch.columns]
    for offset, row_sums in enumerate(sums):
        if transposed:
            element = (left + patch.row + level * stride)[offset]
        else:
            element = (left + (patch.row + offset) * stride)[level]
        repeated = element.splat(code.lanes)
        for vector, total in zip(vectors, row_sums):
            total.value = repeated.intrinsic("fmuladd", vector, total.value)
