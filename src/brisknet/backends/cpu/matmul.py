"""Products of arrays in the caller's memory, which has no padding and may be transposed."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from brisknet.backends.cpu.layout import FLOAT_BYTES, Panels, RowMajor, blocks, cut_panels, divide
from brisknet.backends.cpu.memory import Desk
from brisknet.backends.cpu.packers import Packer, copying, copying_columns
from brisknet.backends.cpu.products import Product
from brisknet.backends.cpu.routine import (
    ALPHA,
    BETA,
    LEFT,
    OUTPUT,
    RIGHT,
    Floats,
    Operands,
    Routine,
)
from brisknet.kernels import vectors
from brisknet.kernels.cpus import Cpu
from brisknet.kernels.epilogues import Scale
from brisknet.tuning.tactics import Tactics

_VECTOR_DEPTH = 1 << 14  # sums are blocked, so that a long one stays accurate


class Storage(NamedTuple):
    stride: int
    """In floats: between rows, or between columns if transposed."""
    transposed: bool = False

    @classmethod
    def of(cls, matrix: Floats) -> "Storage":
        """The stride along an axis of length one means nothing."""
        between_rows, between_columns = (stride // FLOAT_BYTES for stride in matrix.strides)
        if matrix.strides[1] == FLOAT_BYTES or matrix.shape[1] == 1:
            return cls(between_rows)
        return cls(between_columns, transposed=True)


class Matmul(NamedTuple):
    """output[rows, columns] = alpha * left[rows, depth] @ right[depth, columns] + beta * output"""

    rows: int
    depth: int
    columns: int
    left: Storage
    right: Storage
    output_stride: int
    accumulates: bool

    @classmethod
    def of(cls, arrays: Operands, accumulates: bool) -> "Matmul":
        left, right, output = arrays
        sizes = len(left), len(right), right.shape[1]
        storages = Storage.of(left), Storage.of(right)
        return cls(*sizes, *storages, output.strides[0] // FLOAT_BYTES, accumulates)

    @property
    def method(self) -> str:
        """With a single column, a tile would be nearly all padding."""
        if self.columns > 1:
            return "tiles"
        if self.left.transposed:
            return "axpy" if self.output_stride == 1 else "tiles"
        return "dot" if self.right_step == 1 else "tiles"

    @property
    def right_step(self) -> int:
        return 1 if self.right.transposed else self.right.stride


def plan(cpu: Cpu, arrays: Operands, accumulates: bool, tactics: Tactics, shares: int) -> Routine:
    shape = Matmul.of(arrays, accumulates)
    calls = _tile_calls if shape.method == "tiles" else _vector_calls
    return Routine(cpu, shares, partial(calls, cpu, shape, tactics, shares), arrays)


def _tile_calls(
    cpu: Cpu, shape: Matmul, tactics: Tactics, shares: int, share: int, desk: Desk
) -> Iterator[bytes]:
    """Threads divide the longer side of the result."""
    lanes = cpu.family.lanes
    groups = shares if shape.columns >= shape.rows else 1
    rows = divide(shape.rows, shares // groups)[share // groups]
    columns = cut_panels(shape.columns, lanes, tactics.tile.vectors, groups)[share % groups]
    for depth in blocks(range(shape.depth), tactics.depth_block, lanes):
        for panels, ragged in _edge_apart(columns, shape.columns):
            yield from Product(
                tactics,
                left=RowMajor(LEFT, shape.left.stride),
                right=_right(shape, tactics.packs or (ragged and not cpu.family.masks_loads)),
                rows=rows,
                columns=[panels],
                depth=depth,
                ending=Scale(shape.accumulates or depth.start > 0, ragged),
                operands={"output": RowMajor(OUTPUT, shape.output_stride)},
                scalars=_factors(depth) | {"last_lanes": shape.columns % lanes},
                transposed=shape.left.transposed,
            ).calls(cpu, desk)


def _vector_calls(
    cpu: Cpu, shape: Matmul, tactics: Tactics, shares: int, share: int, desk: Desk
) -> Iterator[bytes]:
    rows = divide(shape.rows, shares)[share]
    kernel = vectors.axpy if shape.left.transposed else vectors.dot
    left = RowMajor(LEFT, shape.left.stride)
    for depth in blocks(range(shape.depth), _VECTOR_DEPTH):
        corner = (depth.start, rows.start) if shape.left.transposed else (rows.start, depth.start)
        yield kernel(cpu, tactics.tile.vectors, shape.accumulates or depth.start > 0).bind(
            {
                "left": left.at(*corner),
                "left_row_stride": left.stride,
                "right": RowMajor(RIGHT, shape.right_step).at(depth.start),
                "right_row_stride": shape.right_step,
                "output": RowMajor(OUTPUT, shape.output_stride).at(rows.start),
                "output_row_stride": shape.output_stride,
                "rows": len(rows),
                "depth": len(depth),
                **_factors(depth),
            }
        )


def _factors(depth: range) -> dict[str, float]:
    return {"alpha": ALPHA, "beta": 1.0 if depth.start else BETA}


def _right(shape: Matmul, packs: bool) -> RowMajor | Packer:
    source = RowMajor(RIGHT, shape.right.stride)
    if shape.right.transposed:
        return copying_columns(source, shape.columns)
    return copying(source, shape.columns) if packs else source


def _edge_apart(columns: list[Panels], stop: int) -> Iterator[tuple[Panels, bool]]:
    """The panels, and whether they pass the array's edge, which at most one does."""
    for first, width, number in columns:
        ragged = first + width * number > stop
        if number > ragged:
            yield Panels(first, width, number - ragged), False
        if ragged:
            yield Panels(first + width * (number - 1), width, 1), True
