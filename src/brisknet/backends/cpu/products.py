"""One thread's part of a matrix product, as kernel calls over blocks that fit in cache."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import numpy as np

from brisknet.backends.cpu.layout import (
    FLOAT_BYTES,
    Panelled,
    Panels,
    RowMajor,
    address_of,
    blocks,
    round_up,
)
from brisknet.backends.cpu.memory import Desk
from brisknet.backends.cpu.packers import Packer
from brisknet.kernels.cpus import LINE_FLOATS, Cpu
from brisknet.kernels.epilogues import Activate, Epilogue
from brisknet.kernels.multiply import multipliers
from brisknet.tuning.tactics import Tactics

Matrix: TypeAlias = RowMajor | Panelled

_WHOLE_TILES = 48  # rows: a multiple of a cache line and of the usual tile heights
_ZEROS = np.zeros(1024, np.float32)


class Operand(Protocol):
    def arguments(self, name: str, row: int, panels: Panels) -> Mapping[str, int]: ...


class Zeros:
    """An addend that adds nothing: every row of every panel is the same few zeros."""

    def arguments(self, name: str, row: int, panels: Panels) -> dict[str, int]:
        return {name: address_of(_ZEROS), f"{name}_row_stride": 0, f"{name}_panel_stride": 0}


@dataclass(frozen=True)
class Product:
    """result[rows, columns] = ending(left[rows, depth] @ right[depth, columns])"""

    tactics: Tactics
    left: RowMajor
    right: Matrix | Packer
    rows: range
    columns: list[Panels]
    depth: range
    ending: Epilogue
    operands: Mapping[str, Operand]
    """The ending's matrices. A long sum is blocked if there is an `addend` to carry it in."""
    scalars: Mapping[str, float] = field(default_factory=dict)
    transposed: bool = False
    """The left matrix is stored as [depth, rows]."""

    def calls(self, cpu: Cpu, desk: Desk) -> Iterator[bytes]:
        longest = self.tactics.depth_block if "addend" in self.operands else len(self.depth)
        depths = blocks(self.depth, longest, LINE_FLOATS)
        panel_rows = round_up(max(1, len(depths[0])), LINE_FLOATS)
        for rows in self._row_blocks(panel_rows):
            for panels in self.columns:
                for group in panels.in_groups(
                    self.tactics.block_floats // (panel_rows * panels.width)
                ):
                    for depth in depths:
                        yield from self._block_calls(cpu, desk, rows, group, depth)

    def _row_blocks(self, depth: int) -> list[range]:
        """A transposed left matrix is passed over once for each panel, so it too must fit."""
        if not self.transposed:
            return [self.rows] if self.rows else []
        return blocks(self.rows, max(1, 2 * self.tactics.block_floats // depth), _WHOLE_TILES)

    def _block_calls(
        self, cpu: Cpu, desk: Desk, rows: range, panels: Panels, depth: range
    ) -> Iterator[bytes]:
        if callable(self.right):
            packed = _scratch_matrix(desk, depth, panels)
            yield from self.right(cpu, depth, panels, packed)
            right = packed.arguments("right", 0, panels)
        else:
            right = self.right.arguments("right", depth.start, panels)
        first_row = rows.start
        corner = (depth.start, first_row) if self.transposed else (first_row, depth.start)
        arguments = {
            **self.scalars,
            **desk.arguments,
            **right,
            "left": self.left.at(*corner),
            "left_row_stride": self.left.stride,
            "left_advance": self.left.advance,
            "rows": len(rows),
            "first_row": first_row,
            "panels": panels.number,
            "first_column": panels.first,
            "depth": len(depth),
        }
        carried = depth.start > self.depth.start
        for name, operand in self.operands.items():
            source = self.operands["output"] if name == "addend" and carried else operand
            arguments |= source.arguments(name, first_row, panels)
        ending = self.ending if depth.stop == self.depth.stop else Activate()
        family = multipliers(cpu, self.tactics.tile, ending, self.transposed)
        yield family[panels.width].bind(arguments)


def _scratch_matrix(desk: Desk, depth: range, panels: Panels) -> Panelled:
    """Placed so that `panels` start where the scratch does."""
    rows = round_up(len(depth), LINE_FLOATS)
    scratch = desk.scratch(rows * panels.width * panels.number)
    return Panelled(scratch - panels.first * rows * FLOAT_BYTES, rows)
