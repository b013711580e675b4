"""How a network's products are tiled, blocked and divided among threads."""

from dataclasses import dataclass
from enum import StrEnum

from brisknet.kernels.cpus import Tile


class Split(StrEnum):
    """How threads divide a layer in training."""

    SAMPLES = "cases"
    """Each takes some rows and makes a gradient of its own. Weights and gradients cross between
    cores, and activations do not: best for a small layer."""
    UNITS = "units"
    """Each group of threads owns some units; within a group, threads divide rows. Activations
    cross, and with one thread a group no weight does in the forward pass."""
    INPUTS = "inputs"
    """Each keeps the weights that leave its own units of the layer below. Only partial sums and
    errors cross: best for a narrow layer above a wide one whose groups are single threads."""


@dataclass(frozen=True)
class Tactics:
    """For one layer, or for one of the products in `ops`."""

    tile: Tile
    split: Split = Split.UNITS
    groups: int = 1
    """Of threads, when they split units. It divides the number of shares."""
    depth_block: int = 1024
    """The longest sum taken in one go."""
    block_floats: int = 48 * 1024
    """How much of the right-hand matrix stays in the second-level cache while rows pass by."""
    packs: bool = False
    """Copy a row-major right-hand matrix, such as the errors of a gradient, into panels first."""
    winograd: int = 0
    """For a convolution: the outputs along a side of Winograd's patches, or 0 to do it directly.
    With patches, `depth_block` is how many are taken at a time."""


@dataclass(frozen=True)
class Strategy:
    """For one network and batch size."""

    shares: int
    layers: tuple[Tactics, ...]
    slice_rows: int = 512
    """A larger batch is taken in slices, whose gradients add up."""
    convolutions: tuple[Tactics, ...] = ()
