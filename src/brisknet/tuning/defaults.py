"""Strategies from rules of thumb: what runs until `brisknet tune` finds better."""

from dataclasses import replace

from brisknet.kernels.cpus import Cpu, Tile
from brisknet.model.network import Topology
from brisknet.model.stages import Normalisation
from brisknet.tuning.tactics import Split, Strategy, Tactics

_WORK_PER_THREAD = 500_000
"""Multiply-adds between barriers, about 10 microseconds. A thread with less costs more in waiting,
and in cache lines that cross between cores, than it saves."""
UPDATE_ROWS = 5
"""Updating a weight costs about as much as this many more rows in the batch."""
_MOST_IMBALANCE = 1.15
_PREDICTION_ROWS, _PREDICTION_IMAGES = 192, 64
_PREDICTION_FLOATS, _TRAINING_FLOATS = 1 << 23, 1 << 26
"""For the images of all stages: of one share, and of all."""


def useful_threads(multiply_adds: int) -> int:
    return max(1, multiply_adds // _WORK_PER_THREAD)


def prediction_rows(topology: Topology) -> int:
    """How many a share takes at a time."""
    if not topology.stages:
        return _PREDICTION_ROWS
    fitting = max(1, _PREDICTION_FLOATS // topology.image_floats())
    return min(_PREDICTION_IMAGES, 1 << (fitting.bit_length() - 1))


def slice_rows(topology: Topology, batch: int, shares: int) -> int:
    """Batch normalisation needs the whole batch at once."""
    if any(isinstance(stage, Normalisation) for stage in topology.stages):
        return batch
    fitting = _TRAINING_FLOATS // max(1, topology.image_floats()) // shares * shares
    return min(Strategy.slice_rows, max(shares, fitting))


def dense_tactics(cpu: Cpu) -> Tactics:
    return Tactics(cpu.family.tile)


def matmul_tactics(cpu: Cpu, shape_class: str) -> Tactics:
    """Packing pays once many rows pass by the same panels, and they are too large to be cached."""
    if shape_class in ("dot", "axpy"):
        return Tactics(Tile(1, 4))
    if shape_class == "matmul-large":
        return Tactics(cpu.family.tile, depth_block=512, block_floats=96 * 1024, packs=True)
    return Tactics(cpu.family.tile, depth_block=256)


def convolve_tactics() -> Tactics:
    """The panels overlap in memory, so a block of them is far smaller than it seems."""
    return Tactics(Tile(1, 8, unroll=2), block_floats=1 << 26)


def network_strategy(
    cpu: Cpu, base: Tactics, topology: Topology, batch: int, threads: int
) -> Strategy:
    rows = min(batch, Strategy.slice_rows)
    shares = min(threads, useful_threads(3 * topology.multiply_adds() * (rows + UPDATE_ROWS)))
    shapes, shares = topology.shapes(), min(shares, batch) if topology.stages else shares
    layers: list[Tactics] = []
    for layer in topology.layers:
        inputs, units = shapes[layer.weights]
        owned_below = bool(layers) and layers[-1].groups == shares > 1
        groups = unit_groups(cpu, units, shares)
        # What would cross between cores: splitting samples moves weights, splitting units, rows.
        weights, activations = inputs * units * shares, batch * (inputs + units)
        if owned_below and units <= inputs:
            layers.append(replace(base, split=Split.INPUTS))
        elif weights * (4 if groups == shares else 1) <= activations:
            layers.append(replace(base, split=Split.SAMPLES))
        else:
            layers.append(replace(base, groups=groups))
    return Strategy(shares, tuple(layers), slice_rows(topology, batch, shares))


def unit_groups(cpu: Cpu, units: int, shares: int) -> int:
    """The most groups that get nearly equal parts, each wide enough for an efficient tile."""
    vectors = -(-units // cpu.family.lanes)
    return max(
        (
            groups
            for groups in range(2, min(shares, vectors // 2) + 1)
            if shares % groups == 0 and -(-vectors // groups) * groups <= _MOST_IMBALANCE * vectors
        ),
        default=1,
    )
