"""How one layer's products are tiled, blocked and divided among threads."""

from dataclasses import dataclass

from brisknet.kernels.cpus import Cpu, Tile

_WORK_PER_THREAD = 30_000
"""Vector multiply-adds in a step, about 8 microseconds. A thread with less costs more in waiting
and in cache lines that cross between cores than it saves."""
_UPDATE_ROWS = 5
"""Updating a weight costs about as much as this many more rows in the bunch."""


@dataclass(frozen=True)
class Tactics:
    tile: Tile
    depth_block: int = 1024
    """The longest sum taken in one go."""
    block_floats: int = 48 * 1024
    """How much of the right-hand matrix stays in the second-level cache while rows pass by."""
    column_groups: int = 1
    """Threads form this many groups, each with its own units. Within a group they divide rows."""
    gradient_groups: int = 1
    """The same for the weight gradient, whose rows are the layer's inputs."""


def default_tactics(cpu: Cpu, inputs: int, units: int, rows: int, shares: int) -> Tactics:
    """Divide units among threads where weights outweigh activations: then no weight crosses
    between cores, though each layer has to wait for the one before."""
    vectors = -(-units // cpu.family.lanes)
    groups = max(
        count for count in range(1, shares + 1) if shares % count == 0 and _divides(vectors, count)
    )
    return Tactics(
        cpu.family.tile,
        column_groups=groups if units >= rows else 1,
        gradient_groups=groups if units >= min(rows, inputs) else 1,
    )


def useful_threads(cpu: Cpu, connections: int, rows: int, learns: bool) -> int:
    """How many threads a step of this size keeps busy."""
    passes = 3 * (rows + _UPDATE_ROWS) if learns else rows
    return max(1, connections * passes // cpu.family.lanes // _WORK_PER_THREAD)


def _divides(vectors: int, groups: int) -> bool:
    """Nearly evenly, and into panels wide enough to be efficient."""
    return groups == 1 or (
        vectors >= 2 * groups and -(-vectors // groups) * groups <= 1.1 * vectors
    )
