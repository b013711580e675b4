"""How a network's products are tiled, blocked and divided among threads, and the defaults for that.

A `Tiling` covers one product, and a `KernelSchedule` a whole network. A *partition* is one thread's
part of the work, and `threads` chooses those. Defaults run until `brisknet tune` finds better.
"""

from dataclasses import dataclass
from enum import StrEnum

from brisknet.kernels.cpus import Cpu, Tile
from brisknet.model.network import Structure

_WORK_PER_THREAD = 500_000
"""Multiply-adds between barriers, about 10 microseconds. A thread with less costs more in waiting,
and in cache lines that cross between cores, than it saves."""
UPDATE_ROWS = 5
"""Updating a weight costs about as much as this many more rows in the batch."""
_ROWS_IN_A_SLICE = 96
"""For each partition, so that more of them have no less to do between barriers."""
_PREDICTION_ROWS, _PREDICTION_IMAGES = 192, 64
_PREDICTION_FLOATS, _TRAINING_FLOATS = 1 << 23, 1 << 26
"""The most floats in the images of all stages: of one partition, and of all."""
_CACHED_FLOATS = 1 << 20
"""So many floats of a partition's sequences, not all of which are stored, stay in its cache."""


class LayerSplit(StrEnum):
    """How threads divide a layer in training."""

    SAMPLES = "cases"
    """Each takes some rows and makes a gradient of its own. Weights and gradients cross between
    cores, and activations do not: best for a small layer."""
    UNITS = "units"
    """Each group of threads owns some units; within a group, threads divide rows. Activations
    cross, and with one thread a group no weight does in the forward pass."""
    INPUTS = "inputs"
    """Each keeps the weights that leave its own units of the layer below. Only partial sums and
    gradients cross: best for a narrow layer above a wide one whose groups are single threads."""


@dataclass(frozen=True)
class Tiling:
    """The tile, cache blocks and split among threads for one layer, or for a product in `ops`."""

    tile: Tile
    split: LayerSplit = LayerSplit.UNITS
    groups: int = 1
    """The groups of threads, when they split units. It divides the number of partitions."""
    depth_block: int = 1024
    """The longest sum taken in one go."""
    block_floats: int = 48 * 1024
    """How much of the right-hand matrix stays in the second-level cache while rows pass by."""
    packs: bool = False
    """Copy a row-major right-hand matrix, such as a buffer's gradient, into panels first."""
    winograd: int = 0
    """For a convolution: the outputs along a side of Winograd's patches, or 0 to do it directly.
    With patches, `depth_block` is how many are taken at a time."""


@dataclass(frozen=True)
class KernelSchedule:
    """The threads, and each layer's tiling, for one network and batch size."""

    partitions: int
    layers: tuple[Tiling, ...]
    slice_rows: int = 512
    """A larger batch is taken in slices, whose gradients add up."""
    convolutions: tuple[Tiling, ...] = ()
    whole_sums: bool = False
    """Threads divide an embedding's gradient by its terms, so that none has a part of a sum."""


def useful_threads(multiply_adds: int) -> int:
    """Return how many threads so much work keeps busy."""
    return max(1, multiply_adds // _WORK_PER_THREAD)


def prediction_rows(topology: Structure) -> int:
    """Return how many rows a partition predicts at a time."""
    if not topology.image_floats():
        return _PREDICTION_ROWS
    fitting = max(1, _PREDICTION_FLOATS // topology.image_floats())
    return min(_PREDICTION_IMAGES, 1 << (fitting.bit_length() - 1))


def slice_rows(topology: Structure, partitions: int) -> int:
    """Return how many rows of a batch are trained on at a time.

    Batch normalisation needs the whole batch at once, also one that is larger than was planned.
    """
    graph, floats = topology.graph, _TRAINING_FLOATS
    if graph.couples_samples:
        return 1 << 31
    # Filters are laid out anew for each slice, and a recurrence needs many rows in each step.
    if graph.image_floats() and not (graph.filters or graph.is_recurrent):
        floats = min(floats, partitions * max(_CACHED_FLOATS, 8 * graph.connections()))
    fitting = floats // max(1, topology.image_floats()) // partitions * partitions
    most = max(KernelSchedule.slice_rows, _ROWS_IN_A_SLICE * partitions)
    return min(most, max(partitions, fitting))


def dense_tiling(cpu: Cpu) -> Tiling:
    return Tiling(cpu.family.tile)


def matmul_tiling(cpu: Cpu, shape_class: str) -> Tiling:
    """Return the default tiling of `ops.matmul`.

    Packing pays once many rows pass by the same panels, and they are too large to be cached.
    """
    if shape_class in ("dot", "axpy"):
        return Tiling(Tile(1, 4))
    if shape_class == "matmul-large":
        return Tiling(cpu.family.tile, depth_block=512, block_floats=96 * 1024, packs=True)
    return Tiling(cpu.family.tile, depth_block=256)


def convolve_tiling() -> Tiling:
    """Return the default tiling of `ops.convolve`.

    The panels overlap in memory, so a block of them is far smaller than it seems.
    """
    return Tiling(Tile(1, 8, unroll=2), block_floats=1 << 26)
