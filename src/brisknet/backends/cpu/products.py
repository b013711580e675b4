"""One thread's part of a matrix product, as kernel calls over blocks that fit in cache."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import numpy as np

from brisknet.backends.cpu.layout import (
    FLOAT_BYTES,
    LINE_FLOATS,
    Panelled,
    Panels,
    RowMajor,
    address_of,
    blocks,
    round_up,
)
from brisknet.kernels import packing
from brisknet.kernels.cpus import Cpu
from brisknet.kernels.endings import Activate, Ending
from brisknet.kernels.multiply import multipliers
from brisknet.tuning.tactics import Tactics

Matrix: TypeAlias = RowMajor | Panelled
Packer: TypeAlias = Callable[[Cpu, range, Panels, Panelled], Iterator[bytes]]
"""Gives the calls that put a block of the right-hand matrix, by depth and columns, in scratch."""

_ZEROS = np.zeros(1024, np.float32)


class Operand(Protocol):
    def arguments(self, name: str, row: int, panels: Panels) -> Mapping[str, int]: ...


class Zeros:
    """An addend that adds nothing: every row of every panel is the same few zeros."""

    def arguments(self, name: str, row: int, panels: Panels) -> dict[str, int]:
        return {name: address_of(_ZEROS), f"{name}_row_stride": 0, f"{name}_panel_stride": 0}


@dataclass(frozen=True)
class Product:
    cpu: Cpu
    tactics: Tactics
    left: RowMajor
    transposed: bool
    right: Matrix | Packer
    depth: int
    ending: Ending
    operands: Mapping[str, Operand]
    """The ending's matrices. A long sum is blocked if there is an `addend` to carry it in."""
    scalars: Mapping[str, float] = field(default_factory=dict)

    def scratch_floats(self) -> int:
        tile_floats = self.tactics.tile.vectors * self.cpu.family.lanes
        longest = round_up(len(self._depth_blocks()[0]), LINE_FLOATS)
        return max(self.tactics.block_floats, longest * tile_floats) if callable(self.right) else 0

    def calls(self, rows: range, columns: list[Panels], scratch: int) -> Iterator[bytes]:
        depths = self._depth_blocks()
        longest = round_up(len(depths[0]), LINE_FLOATS)
        for panels in columns if rows else []:
            for group in panels.in_groups(self.tactics.block_floats // (longest * panels.width)):
                for depth in depths:
                    yield from self._block_calls(rows, group, depth, scratch)

    def _depth_blocks(self) -> list[range]:
        longest = self.tactics.depth_block if "addend" in self.operands else self.depth
        return blocks(self.depth, longest, LINE_FLOATS)

    def _block_calls(
        self, rows: range, panels: Panels, depth: range, scratch: int
    ) -> Iterator[bytes]:
        if callable(self.right):
            packed = scratch_matrix(scratch, depth, panels)
            yield from self.right(self.cpu, depth, panels, packed)
            right = packed.arguments("right", 0, panels)
        else:
            right = self.right.arguments("right", depth.start, panels)
        corner = (depth.start, rows.start) if self.transposed else (rows.start, depth.start)
        arguments = {
            **self.scalars,
            **right,
            "left": self.left.at(*corner),
            "left_row_stride": self.left.stride,
            "rows": len(rows),
            "first_row": rows.start,
            "panels": panels.number,
            "first_column": panels.first,
            "depth": len(depth),
        }
        for name, operand in self.operands.items():
            source = self.operands["output"] if name == "addend" and depth.start else operand
            arguments |= source.arguments(name, rows.start, panels)
        ending = self.ending if depth.stop == self.depth else Activate()
        family = multipliers(self.cpu, self.tactics.tile, ending, self.transposed)
        yield family[panels.width].bind(arguments)


def scratch_matrix(scratch: int, depth: range, panels: Panels) -> Panelled:
    """Placed so that `panels` start where the scratch does."""
    rows = round_up(len(depth), LINE_FLOATS)
    return Panelled(scratch - panels.first * rows * FLOAT_BYTES, rows)


def copying(source: RowMajor, columns: int) -> Packer:
    """The right-hand matrix is `source`, copied so that its panels are contiguous."""

    def calls(cpu: Cpu, depth: range, panels: Panels, scratch: Panelled) -> Iterator[bytes]:
        yield packing.pack(cpu).bind(
            {
                **source.arguments("source", depth.start, panels),
                **scratch.arguments("output", 0, panels),
                "rows": len(depth),
                "columns": columns - panels.first,
                "panels": panels.number,
            }
        )

    return calls


def transposing(source: Panelled, source_columns: list[Panels]) -> Packer:
    """The right-hand matrix is the transpose of `source`."""

    def calls(cpu: Cpu, depth: range, panels: Panels, scratch: Panelled) -> Iterator[bytes]:
        stop = round_up(depth.stop, cpu.family.lanes)
        for whole in source_columns:
            for part, skip, width in _overlap(whole, depth.start, stop):
                arguments = source.arguments("source", panels.first, part)
                arguments["source"] += skip * FLOAT_BYTES
                yield packing.pack_transposed(cpu).bind(
                    {
                        **arguments,
                        **scratch.arguments("output", part.first + skip - depth.start, panels),
                        "source_width": width,
                        "source_panels": part.number,
                        "panels": panels.number,
                    }
                )

    return calls


def _overlap(panels: Panels, start: int, stop: int) -> Iterator[tuple[Panels, int, int]]:
    """The columns from start to stop as (panels, columns skipped in each, columns taken)."""
    start, stop = max(start, panels.first), min(stop, panels.stop)
    while start < stop:
        skip = (start - panels.first) % panels.width
        taken = min(panels.width - skip, stop - start)
        number = (stop - start) // taken if taken == panels.width else 1
        yield Panels(start - skip, panels.width, number), skip, taken
        start += taken * number
