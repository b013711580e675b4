"""One thread's part of a matrix product, as kernel calls over blocks that fit in cache.

The right-hand matrix is read where it lies, or a `Packer` first puts each block of it into
scratch, panel by panel.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import numpy as np

from brisknet.backends.cpu.layout import (
    Panelled,
    Panels,
    RowMajor,
    address_of,
    blocks,
    round_up,
)
from brisknet.backends.cpu.memory import ThreadScratch
from brisknet.backends.cpu.packing import Packer
from brisknet.kernels.cpus import LINE_FLOATS, Cpu
from brisknet.kernels.epilogues import ActivationForward, Epilogue
from brisknet.kernels.microkernels import FLOAT32, Microkernel
from brisknet.kernels.multiply import multipliers
from brisknet.tuning.products import CACHED_FLOATS
from brisknet.tuning.schedules import Tiling

Matrix: TypeAlias = RowMajor | Panelled

_WHOLE_TILES = 48  # rows: a multiple of a cache line and of the usual tile heights
_ZEROS = np.zeros(1024, np.float32)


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
    micro: Microkernel = FLOAT32
    units: int = sys.maxsize
    """The columns of the whole result. Those after them are padding, where the right is zero."""

    @property
    def real_columns(self) -> range:
        return range(self.columns[0].first, min(self.units, self.columns[-1].stop))

    @property
    def streams(self) -> bool:
        """Whether the result is too large for the second-level cache."""
        floats = len(self.rows) * sum(each.width * each.number for each in self.columns)
        return floats > CACHED_FLOATS

    def calls(self, cpu: Cpu, scratch: ThreadScratch) -> Iterator[bytes]:
        """Yield the bound kernel calls that make it tile by tile, a block at a time."""
        depths = self.depth_blocks()
        panel_rows = round_up(max(1, len(depths[0])), LINE_FLOATS)
        for rows in self._row_blocks(panel_rows):
            for panels in self.columns:
                for group in panels.in_groups(
                    self.tiling.block_floats // (panel_rows * panels.width)
                ):
                    for depth in depths:
                        block = self.part(rows, [group], depth)
                        yield from block._block_calls(cpu, scratch, self.streams)

    def depth_blocks(self) -> list[range]:
        """Cut the sum into the blocks whose sums are made apart, and then added."""
        longest = self.tiling.depth_block if "addend" in self.operands else len(self.depth)
        return blocks(self.depth, longest, LINE_FLOATS)

    def part(self, rows: range, columns: list[Panels], depth: range) -> "Product":
        """Return a block of it. A block of the sum adds to the one before, and the last ends it."""
        operands, epilogue = self.operands, self.epilogue
        if depth.start > self.depth.start:
            operands = {**operands, "addend": operands["output"]}
        if depth.stop < self.depth.stop:
            epilogue = ActivationForward()
        own = self.tiling, self.left, self.right, rows, columns, depth, epilogue, operands
        return Product(*own, self.scalars, self.transposed, self.micro, self.units)

    def left_arguments(self, name: str = "left") -> dict[str, int]:
        corner = self.rows.start, self.depth.start
        return {
            name: self.left.at(*corner[:: -1 if self.transposed else 1]),
            f"{name}_row_stride": self.left.stride,
            f"{name}_advance": self.left.advance,
        }

    def right_arguments(
        self, cpu: Cpu, scratch: ThreadScratch, panels: Panels, name: str = "right"
    ) -> tuple[Iterable[bytes], dict[str, int]]:
        """Return any calls that pack some panels of the right matrix, and where they then lie."""
        if not callable(self.right):
            return (), self.right.arguments(name, self.depth.start, panels)
        packed = scratch.panels("scratch", len(self.depth), panels.columns)
        return self.right(cpu, self.depth, panels, packed), packed.arguments(name, 0, panels)

    def result_arguments(self, scratch: ThreadScratch, panels: Panels) -> dict[str, float]:
        """Return the arguments that say where some panels lie, and what their epilogue needs."""
        arguments = {
            **self.scalars,
            **scratch.arguments,
            "rows": len(self.rows),
            "first_row": self.rows.start,
            "panels": panels.number,
            "first_column": panels.first,
        }
        for name, operand in self.operands.items():
            arguments |= operand.arguments(name, self.rows.start, panels)
        return arguments

    def _row_blocks(self, depth: int) -> list[range]:
        """Block the rows.

        A transposed left matrix is read once for each panel, so it too must fit.
        """
        if not self.transposed:
            return [self.rows] if self.rows else []
        return blocks(self.rows, max(1, 2 * self.tiling.block_floats // depth), _WHOLE_TILES)

    def _block_calls(self, cpu: Cpu, scratch: ThreadScratch, streams: bool) -> Iterator[bytes]:
        (panels,) = self.columns
        packing, right = self.right_arguments(cpu, scratch, panels)
        yield from packing
        arguments = self.result_arguments(scratch, panels) | self.left_arguments() | right
        family = multipliers(cpu, self.tiling.tile, self.epilogue, self.transposed, self.micro)
        yield family[panels.width].bind(arguments | {"depth": len(self.depth), "streams": streams})
