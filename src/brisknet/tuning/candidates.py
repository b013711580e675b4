"""The strategies one move away from a given one. Moves that compile nothing come first."""

from collections.abc import Iterator
from dataclasses import replace

from brisknet.kernels.cpus import Cpu, Tile
from brisknet.model.network import Topology
from brisknet.model.stages import Convolution
from brisknet.tuning import convolutions
from brisknet.tuning.tactics import Split, Strategy, Tactics

_DEPTH_BLOCKS = (128, 256, 512, 1024)
_BLOCK_FLOATS = tuple(1024 * each for each in (6, 24, 48, 96, 192))
_SLICE_ROWS = (128, 256, 512, 1024)
_PATCH_BLOCKS, _FILTER_BLOCKS = (24, 48, 102, 204), (16, 32, 64, 128)
_UNROLLS = (1, 2, 4, 8)
_TALLEST_TILE = 12


def for_products(cpu: Cpu, tactics: Tactics) -> Iterator[Tactics]:
    yield from _blockings(tactics)
    yield from (replace(tactics, tile=tile) for tile in _tiles(cpu, tactics.tile))


def for_vectors(cpu: Cpu, tactics: Tactics, unrolls: bool) -> Iterator[Tactics]:
    """For kernels whose tile is a single row."""
    tile = tactics.tile
    tiles = [replace(tile, vectors=each) for each in (2, 4, 8, 12) if each < cpu.family.registers]
    tiles += [replace(tile, unroll=each) for each in _UNROLLS if unrolls]
    return (replace(tactics, tile=each) for each in tiles)


def for_convolution(cpu: Cpu, layer: Convolution, tactics: Tactics) -> Iterator[Tactics]:
    """Another method is the move that can gain most, so it comes first here."""
    others = (way for way in convolutions.ways(layer) if way != tactics.winograd)
    yield from (convolutions.tactics_of(cpu, layer, way) for way in others)
    depths, floats = _DEPTH_BLOCKS, _BLOCK_FLOATS
    if tactics.winograd:
        per_filter = convolutions.positions(layer, tactics.winograd) * layer.source.channels
        filters = (*(each for each in _FILTER_BLOCKS if each < layer.filters), 2 * layer.filters)
        depths, floats = _PATCH_BLOCKS, tuple(per_filter * each for each in filters)
    yield from (replace(tactics, depth_block=each) for each in depths)
    yield from (replace(tactics, block_floats=each) for each in floats)
    yield from (replace(tactics, tile=tile) for tile in _tiles(cpu, tactics.tile))


def for_network(
    cpu: Cpu, strategy: Strategy, topology: Topology, batch: int, threads: int
) -> Iterator[Strategy]:
    yield from _divisions(cpu, strategy, topology, threads)
    for rows in _SLICE_ROWS:
        if min(rows, strategy.slice_rows) < batch:
            yield replace(strategy, slice_rows=rows)
    for number, tactics in enumerate(strategy.layers):
        yield from (_with_layer(strategy, number, each) for each in _blockings(tactics))
    for tile in _tiles(cpu, strategy.layers[0].tile):
        yield replace(strategy, layers=tuple(replace(each, tile=tile) for each in strategy.layers))
        for number, tactics in enumerate(strategy.layers):
            yield _with_layer(strategy, number, replace(tactics, tile=tile))


def _blockings(tactics: Tactics) -> Iterator[Tactics]:
    yield replace(tactics, packs=not tactics.packs)
    yield from (replace(tactics, depth_block=each) for each in _DEPTH_BLOCKS)
    yield from (replace(tactics, block_floats=each) for each in _BLOCK_FLOATS)


def _tiles(cpu: Cpu, tile: Tile) -> Iterator[Tile]:
    """The tallest of each width that leaves registers for a row of the right and an element."""
    for vectors in range(2, 7):
        rows = min(_TALLEST_TILE, (cpu.family.registers - vectors - 1) // vectors)
        if rows >= 3:
            yield Tile(rows, vectors, tile.unroll)
    yield from (replace(tile, unroll=each) for each in _UNROLLS)


def _divisions(
    cpu: Cpu, strategy: Strategy, topology: Topology, threads: int
) -> Iterator[Strategy]:
    for shares in sorted({1, threads, max(1, strategy.shares // 2), 2 * strategy.shares}):
        for split in (Split.SAMPLES, Split.UNITS) if 1 < shares <= threads else []:
            yield _divided_alike(strategy, shares, split)
    yield _divided_alike(strategy, 1, Split.UNITS)
    for number, layer in enumerate(topology.layers if strategy.shares > 1 else []):
        vectors = -(-layer.units // cpu.family.lanes)
        choices = [(Split.SAMPLES, 1), (Split.INPUTS, 1)]
        choices += [(Split.UNITS, each) for each in range(1, min(strategy.shares, vectors) + 1)]
        for split, groups in choices:
            tactics = replace(strategy.layers[number], split=split, groups=groups)
            if _is_sound(candidate := _with_layer(strategy, number, tactics)):
                yield candidate


def _divided_alike(strategy: Strategy, shares: int, split: Split) -> Strategy:
    layers = tuple(replace(each, split=split, groups=1) for each in strategy.layers)
    return replace(strategy, shares=shares, layers=layers)


def _is_sound(strategy: Strategy) -> bool:
    groups_below = [0, *(each.groups for each in strategy.layers)]
    return all(
        strategy.shares % tactics.groups == 0
        and (tactics.split is not Split.INPUTS or below == strategy.shares)
        for tactics, below in zip(strategy.layers, groups_below)
    )


def _with_layer(strategy: Strategy, number: int, tactics: Tactics) -> Strategy:
    layers = (*strategy.layers[:number], tactics, *strategy.layers[number + 1 :])
    return replace(strategy, layers=layers)
