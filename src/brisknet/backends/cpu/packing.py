"""Packers, which lay a block of a matrix out in scratch as a product reads it: panel by panel."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from brisknet.backends.cpu.layout import FLOAT_BYTES, Panelled, Panels, RowMajor, round_up
from brisknet.kernels.cpus import Cpu
from brisknet.kernels.multiply import pack, pack_columns, pack_transposed

Packer: TypeAlias = Callable[[Cpu, range, Panels, Panelled], Iterator[bytes]]
"""Yields the calls that pack a block, given its rows, its columns and the scratch."""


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
                "width": panels.width,
            }
        )

    return calls


def joining(source: Panelled, source_columns: list[Panels]) -> Packer:
    """Return the packer that copies these panels of `source` side by side, into one wide panel."""

    def calls(cpu: Cpu, depth: range, wide: Panels, scratch: Panelled) -> Iterator[bytes]:
        joined = RowMajor(scratch.arguments("output", 0, wide)["output"], wide.width)
        for panels in source_columns:
            yield pack(cpu).bind(
                {
                    **source.arguments("source", depth.start, panels),
                    **joined.arguments(
                        "output", 0, panels._replace(first=panels.first - wide.first)
                    ),
                    "rows": len(depth),
                    "columns": panels.width * panels.number,
                    "panels": panels.number,
                    "width": panels.width,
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


def _overlap(panels: Panels, start: int, stop: int) -> Iterator[tuple[Panels, int, int]]:
    """Yield the columns from start to stop as (panels, columns skipped in each, columns taken)."""
    start, stop = max(start, panels.first), min(stop, panels.stop)
    while start < stop:
        skip = (start - panels.first) % panels.width
        taken = min(panels.width - skip, stop - start)
        number = (stop - start) // taken if taken == panels.width else 1
        yield Panels(start - skip, panels.width, number), skip, taken
        start += taken * number
