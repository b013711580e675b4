"""The calls that put a block of a product's right-hand matrix into scratch, panel by panel."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from brisknet.backends.cpu.layout import FLOAT_BYTES, Panelled, Panels, RowMajor, round_up
from brisknet.kernels import packing
from brisknet.kernels.cpus import Cpu

Packer: TypeAlias = Callable[[Cpu, range, Panels, Panelled], Iterator[bytes]]
"""Takes the block's rows and columns, and the scratch."""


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


def copying_columns(source: RowMajor, columns: int) -> Packer:
    """The right-hand matrix is the transpose of `source`, which has `columns` rows."""

    def calls(cpu: Cpu, depth: range, panels: Panels, scratch: Panelled) -> Iterator[bytes]:
        yield packing.pack_columns(cpu).bind(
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
