"""One thread's part of a matrix product, as kernel calls over blocks that fit in cache.

The right-hand matrix is read where it lies, or a `Packer` first puts each block of it into
scratch, panel by panel.
"""

from collections.abc import Callable, Iterator, Mapping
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
from brisknet.backends.cpu.memory import ThreadScratch
from brisknet.kernels.cpus import LINE_FLOATS, Cpu
from brisknet.kernels.epilogues import ActivationForward, Epilogue
from brisknet.kernels.multiply import multipliers, pack, pack_columns, pack_transposed
from brisknet.tuning.schedules import Tiling

Packer: TypeAlias = Callable[[Cpu, range, Panels, Panelled], Iterator[bytes]]
"""Yields the calls that pack a block, given its rows, its columns and the scratch."""

Matrix: TypeAlias = RowMajor | Panelled

_WHOLE_TILES = 48  # rows: a multiple of a cache line and of the usual tile heights
_ZEROS = np.zeros(1024, np.float32)


def copying(source: RowMajor, columns: int) -> Packer:
    """Return the packer that copies `source`, so that its panels are contiguous."""

    def calls(cpu: Cpu, depth: range, panels: Panels, scratch: Panelled) -> Iterator[bytes]:
        yield pack(cpu).bind(
            {
                **source.arguments("source", depth.start, panels),
                **scratch.arguments("output", 0, panels),
                "rows": len(depth),
                "columns": columns - panels.first,
                "panels": panels.number,
            }
        )

    return calls


def copying_columns(source: RowMajor, columns: int) -> Packer:
    """Return the packer that transposes a row-major `source`, which has `columns` rows."""

    def calls(cpu: Cpu, depth: range, panels: Panels, scratch: Panelled) -> Iterator[bytes]:
        yield pack_columns(cpu).bind(
            {
                "source": source.at(panels.first, depth.start),
                "source_row_stride": source.stride,
                **scratch.arguments("output", 0, panels),
                "rows": len(depth),
                "columns": columns - panels.first,
                "panels": panels.number,
            }
        )

    return calls


def transposing(source: Panelled, source_columns: list[Panels]) -> Packer:
    """Return the packer that transposes a `source` that is stored in panels."""

    def calls(cpu: Cpu, depth: range, panels: Panels, scratch: Panelled) -> Iterator[bytes]:
        stop = round_up(depth.stop, cpu.family.lanes)
        for whole in source_columns:
            for part, skip, width in _overlap(whole, depth.start, stop):
                arguments = source.arguments("source", panels.first, part)
                arguments["source"] += skip * FLOAT_BYTES
                yield pack_transposed(cpu).bind(
                    {
                        **arguments,
                        **scratch.arguments("output", part.first + skip - depth.start, panels),
                        "source_width": width,
                        "source_panels": part.number,
                        "panels": panels.number,
                    }
                )

    return calls


class MatrixOperand(Protocol):
    """A matrix that an epilogue reads or writes."""

    def arguments(self, name: str, row: int, panels: Panels) -> Mapping[str, int]: ...


class Zeros:
    """An addend that adds nothing: every row of every panel is the same few zeros."""

    def arguments(self, name: str, row: int, panels: Panels) -> dict[str, int]:
        return {name: address_of(_ZEROS), f"{name}_row_stride": 0, f"{name}_panel_stride": 0}


@dataclass(frozen=True)
class Product:
    """The product result[rows, columns] = epilogue(left[rows, depth] @ right[depth, columns])."""

    tiling: Tiling
    left: RowMajor
    right: Matrix | Packer
    rows: range
    columns: list[Panels]
    depth: range
    epilogue: Epilogue
    operands: Mapping[str, MatrixOperand]
    """The epilogue's matrices. A long sum is blocked if there is an `addend` to carry it in."""
    scalars: Mapping[str, float] = field(default_factory=dict)
    transposed: bool = False
    """The left matrix is stored as [depth, rows]."""

    def calls(self, cpu: Cpu, scratch: ThreadScratch) -> Iterator[bytes]:
        """Yield the bound kernel calls, block by block."""
        longest = self.tiling.depth_block if "addend" in self.operands else len(self.depth)
        depths = blocks(self.depth, longest, LINE_FLOATS)
        panel_rows = round_up(max(1, len(depths[0])), LINE_FLOATS)
        for rows in self._row_blocks(panel_rows):
            for panels in self.columns:
                for group in panels.in_groups(
                    self.tiling.block_floats // (panel_rows * panels.width)
                ):
                    for depth in depths:
                        yield from self._block_calls(cpu, scratch, rows, group, depth)

    def _row_blocks(self, depth: int) -> list[range]:
        """Block the rows.

        A transposed left matrix is read once for each panel, so it too must fit.
        """
        if not self.transposed:
            return [self.rows] if self.rows else []
        return blocks(self.rows, max(1, 2 * self.tiling.block_floats // depth), _WHOLE_TILES)

    def _block_calls(
        self, cpu: Cpu, scratch: ThreadScratch, rows: range, panels: Panels, depth: range
    ) -> Iterator[bytes]:
        if callable(self.right):
            packed = _scratch_matrix(scratch, depth, panels)
            yield from self.right(cpu, depth, panels, packed)
            right = packed.arguments("right", 0, panels)
        else:
            right = self.right.arguments("right", depth.start, panels)
        first_row = rows.start
        corner = (depth.start, first_row) if self.transposed else (first_row, depth.start)
        arguments = {
            **self.scalars,
            **scratch.arguments,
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
        epilogue = self.epilogue if depth.stop == self.depth.stop else ActivationForward()
        family = multipliers(cpu, self.tiling.tile, epilogue, self.transposed)
        yield family[panels.width].bind(arguments)


def _overlap(panels: Panels, start: int, stop: int) -> Iterator[tuple[Panels, int, int]]:
    """Yield the columns from start to stop as (panels, columns skipped in each, columns taken)."""
    start, stop = max(start, panels.first), min(stop, panels.stop)
    while start < stop:
        skip = (start - panels.first) % panels.width
        taken = min(panels.width - skip, stop - start)
        number = (stop - start) // taken if taken == panels.width else 1
        yield Panels(start - skip, panels.width, number), skip, taken
        start += taken * number


def _scratch_matrix(scratch: ThreadScratch, depth: range, panels: Panels) -> Panelled:
    """Place a matrix so that its `panels` start where the scratch does."""
    rows = round_up(len(depth), LINE_FLOATS)
    address = scratch.temporary(rows * panels.width * panels.number)
    return Panelled(address - panels.first * rows * FLOAT_BYTES, rows)
