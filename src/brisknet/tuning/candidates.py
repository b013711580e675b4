"""The tuner's moves: the tilings and schedules that are one change away from a given one.

A tiling is the register tile and cache blocks of one matrix product. A schedule is a tiling for
each layer, with the number of partitions among threads. Moves that compile nothing come first.
"""

from collections.abc import Iterator
from dataclasses import replace

from brisknet.kernels.cpus import Cpu, Tile
from brisknet.model.network import Topology
from brisknet.model.stages import Convolution
from brisknet.tuning import convolutions
from brisknet.tuning.schedules import KernelSchedule, LayerSplit, Tiling

_DEPTH_BLOCKS = (128, 256, 512, 1024)
_BLOCK_FLOATS = tuple(1024 * each for each in (6, 24, 48, 96, 192))
_SLICE_ROWS = (128, 256, 512, 1024)
_PATCH_BLOCKS, _FILTER_BLOCKS = (24, 48, 102, 204), (16, 32, 64, 128)
_UNROLLS = (1, 2, 4, 8)
_TALLEST_TILE = 12


def for_products(cpu: Cpu, tiling: Tiling) -> Iterator[Tiling]:
    """Yield the neighbours of a matrix product's tiling."""
    yield from _blockings(tiling)
    yield from (replace(tiling, tile=tile) for tile in _tiles(cpu, tiling.tile))


def for_vectors(cpu: Cpu, tiling: Tiling, unrolls: bool) -> Iterator[Tiling]:
    """Yield the neighbours for a kernel whose tile is a single row."""
    tile = tiling.tile
    tiles = [replace(tile, vectors=each) for each in (2, 4, 8, 12) if each < cpu.family.registers]
    tiles += [replace(tile, unroll=each) for each in _UNROLLS if unrolls]
    return (replace(tiling, tile=each) for each in tiles)


def for_convolution(cpu: Cpu, layer: Convolution, tiling: Tiling) -> Iterator[Tiling]:
    """Yield the neighbours for a convolution. Another method can gain most, so it comes first."""
    others = (variant for variant in convolutions.variants(layer) if variant != tiling.winograd)
    yield from (convolutions.tiling_of(cpu, layer, variant) for variant in others)
    depths, floats = _DEPTH_BLOCKS, _BLOCK_FLOATS
    if tiling.winograd:
        per_filter = convolutions.positions(layer, tiling.winograd) * layer.source.channels
        filters = (*(each for each in _FILTER_BLOCKS if each < layer.filters), 2 * layer.filters)
        depths, floats = _PATCH_BLOCKS, tuple(per_filter * each for each in filters)
    yield from (replace(tiling, depth_block=each) for each in depths)
    yield from (replace(tiling, block_floats=each) for each in floats)
    yield from (replace(tiling, tile=tile) for tile in _tiles(cpu, tiling.tile))


def for_network(
    cpu: Cpu, schedule: KernelSchedule, topology: Topology, batch: int, threads: int
) -> Iterator[KernelSchedule]:
    """Yield the neighbours of a network's schedule: its threads, slices, blocks and tiles."""
    yield from _divisions(cpu, schedule, topology, threads)
    for rows in _SLICE_ROWS:
        if min(rows, schedule.slice_rows) < batch:
            yield replace(schedule, slice_rows=rows)
    for number, tiling in enumerate(schedule.layers):
        yield from (_with_layer(schedule, number, each) for each in _blockings(tiling))
    for tile in _tiles(cpu, schedule.layers[0].tile):
        yield replace(schedule, layers=tuple(replace(each, tile=tile) for each in schedule.layers))
        for number, tiling in enumerate(schedule.layers):
            yield _with_layer(schedule, number, replace(tiling, tile=tile))


def _blockings(tiling: Tiling) -> Iterator[Tiling]:
    """Yield the same tile with packing switched, and with other cache blocks."""
    yield replace(tiling, packs=not tiling.packs)
    yield from (replace(tiling, depth_block=each) for each in _DEPTH_BLOCKS)
    yield from (replace(tiling, block_floats=each) for each in _BLOCK_FLOATS)


def _tiles(cpu: Cpu, tile: Tile) -> Iterator[Tile]:
    """Yield the tallest tile of each width, and other unrollings of this one.

    A tile must leave registers for a row of the right matrix and an element of the left.
    """
    for vectors in range(2, 7):
        rows = min(_TALLEST_TILE, (cpu.family.registers - vectors - 1) // vectors)
        if rows >= 3:
            yield Tile(rows, vectors, tile.unroll)
    yield from (replace(tile, unroll=each) for each in _UNROLLS)


def _divisions(
    cpu: Cpu, schedule: KernelSchedule, topology: Topology, threads: int
) -> Iterator[KernelSchedule]:
    """Yield other numbers of partitions, and other splits of each layer."""
    for partitions in sorted(
        {1, threads, max(1, schedule.partitions // 2), 2 * schedule.partitions}
    ):
        for split in (LayerSplit.SAMPLES, LayerSplit.UNITS) if 1 < partitions <= threads else []:
            yield _divided_alike(schedule, partitions, split)
    yield _divided_alike(schedule, 1, LayerSplit.UNITS)
    for number, layer in enumerate(topology.layers if schedule.partitions > 1 else []):
        vectors = -(-layer.units // cpu.family.lanes)
        choices = [(LayerSplit.SAMPLES, 1), (LayerSplit.INPUTS, 1)]
        choices += [
            (LayerSplit.UNITS, each) for each in range(1, min(schedule.partitions, vectors) + 1)
        ]
        for split, groups in choices:
            tiling = replace(schedule.layers[number], split=split, groups=groups)
            if _is_sound(candidate := _with_layer(schedule, number, tiling)):
                yield candidate


def _divided_alike(schedule: KernelSchedule, partitions: int, split: LayerSplit) -> KernelSchedule:
    layers = tuple(replace(each, split=split, groups=1) for each in schedule.layers)
    return replace(schedule, partitions=partitions, layers=layers)


def _is_sound(schedule: KernelSchedule) -> bool:
    """Say whether the groups divide the partitions, and each split suits the layer below."""
    groups_below = [0, *(each.groups for each in schedule.layers)]
    return all(
        schedule.partitions % tiling.groups == 0
        and (tiling.split is not LayerSplit.INPUTS or below == schedule.partitions)
        for tiling, below in zip(schedule.layers, groups_below)
    )


def _with_layer(schedule: KernelSchedule, number: int, tiling: Tiling) -> KernelSchedule:
    layers = (*schedule.layers[:number], tiling, *schedule.layers[number + 1 :])
    return replace(schedule, layers=layers)
