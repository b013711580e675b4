"""Choosing how to convolve from an estimate of the costs, until `brisknet tune` has timed them.

A *variant* is 0 for direct convolution, or else the outputs along a side of Winograd's patch.
Costs are in vector multiply-adds for one image. The constants are rough, from timings on Zen 3.
"""

import math

from brisknet.kernels.cpus import Cpu
from brisknet.model.stages import Convolution, Pair, Pooling
from brisknet.tuning.schedules import Tiling

_PATCHES = {2: (4,), 3: (2, 4), 4: (3,), 5: (2,)}
"""By the side of the filter, the outputs along a patch. None is over six inputs wide, beyond which
float32 loses too much."""
_EPILOGUE = 6
"""The cost of finishing a vector of sums."""
_INPUT_TRANSFORM, _OUTPUT_TRANSFORM, _FILTER_TRANSFORM = 9, 5, 10
"""The costs of transforming a vector at one position."""
_HELD_FLOATS = 1 << 20
"""Transformed filters up to this size are made once, and stay in the last-level cache."""
_FILTER_FLOAT_OUT_OF_CACHE = 2
"""The cost for each float of larger filters, which wait for memory however wide the vectors are."""
_PRUNED_WEIGHT, _TRANSPOSING = 2.5, 4
_STACKS_OUT_OF_CACHE = 1.4
"""How much longer than their estimate Winograd's methods take, beside the sparse kernel."""
_ACTIVE = 0.75
"""The share of pooled values that are taken to have a gradient."""
_FINDING, _READING, _ADDING = 16, 2, 4
"""For each of those: the cost of finding it, and of reading or adding to a vector of its window."""
PRUNED_VECTORS = 8
"""The sums that the sparse kernel keeps in registers."""


def variants(layer: Convolution) -> tuple[int, ...]:
    """List the variants that can compute the layer."""
    if layer.domain:
        return (layer.domain.outputs,)
    return (0, *(_PATCHES.get(layer.window.size[0], ()) if layer.suits_winograd else ()))


def default_tiling(cpu: Cpu, layer: Convolution, images: int) -> Tiling:
    """Tile the cheapest variant, for a partition that takes so many images at a time."""
    return tiling_of(
        cpu, layer, min(variants(layer), key=lambda variant: cost(cpu, layer, variant, images))
    )


def tiling_of(cpu: Cpu, layer: Convolution, variant: int) -> Tiling:
    """Return a variant's default tiling."""
    tile = cpu.family.tile
    if not variant:
        return Tiling(tile, depth_block=512, block_floats=64 * 1024)
    if _are_held(layer, variant):
        return Tiling(tile, depth_block=48, block_floats=2 * _HELD_FLOATS, winograd=variant)
    panel = positions(layer, variant) * layer.source.channels * tile.vectors * cpu.family.lanes
    return Tiling(tile, depth_block=204, block_floats=panel, winograd=variant)


def divides_filters(layer: Convolution, variant: int, images: int) -> bool:
    """Say whether partitions should each take all the patches and some of the filters.

    Each has to transform all of one or the other, so it should be those that are fewer.
    """
    if not variant or layer.domain or _are_held(layer, variant):
        return False
    return images * patch_count(layer, variant) <= layer.filters


def _are_held(layer: Convolution, variant: int) -> bool:
    """Say whether the transformed filters are small enough to be made once and kept."""
    return positions(layer, variant) * layer.source.channels * layer.filters <= _HELD_FLOATS


def cost(cpu: Cpu, layer: Convolution, variant: int, images: int) -> float:
    """Estimate a variant's cost for each image, when so many are taken at a time."""
    channels, (channel_vectors, vectors) = layer.source.channels, _vectors(cpu, layer)
    if not variant:
        return layer.result.pixels * vectors * (layer.window.taps * channels + _EPILOGUE)
    per_patch = vectors * (channels + _EPILOGUE + _OUTPUT_TRANSFORM)
    per_patch += channel_vectors * _INPUT_TRANSFORM
    from_memory = 0 if _are_held(layer, variant) else _FILTER_FLOAT_OUT_OF_CACHE * cpu.family.lanes
    per_vector = 0 if layer.domain else max(_FILTER_TRANSFORM, from_memory)
    filters = channels * vectors * per_vector / images
    return positions(layer, variant) * (patch_count(layer, variant) * per_patch + filters)


def skipping_pays(cpu: Cpu, layer: Convolution, variant: int, density: float, images: int) -> bool:
    """Say whether the sparse kernel beats the dense one.

    Its lanes are different images, or strips.
    """
    lanes, channels = cpu.family.lanes, layer.source.channels
    if layer.domain:
        down, across = patch_grid(layer, variant)
        vectors = -(-images * down // lanes) * across
        return _vectors_pay(cpu, channels, layer.filters, density, images * down * across, vectors)
    if layer.window.stride != (1, 1):
        return False
    per_pixel = pruned_cost(
        layer.window.taps * channels * layer.filters * density, channels + layer.filters
    )
    pixels = layer.result.height * (layer.result.width + layer.window.before[1])
    dense = images * cost(cpu, layer, variant, images) * (_STACKS_OUT_OF_CACHE if variant else 1)
    return -(-images // lanes) * pixels * per_pixel < dense


def unpooling_pays(
    cpu: Cpu, layer: Convolution, pooling: Pooling, stride: int, passes_back: bool
) -> bool:
    """Say whether the backward pass should skip the zeros that max pooling leaves in the gradient.

    `stride` is the floats from one pixel of the input to the next.
    """
    (down, across), (channel_vectors, _) = layer.window.size, _vectors(cpu, layer)
    vectors = down * -(-across * stride // cpu.family.lanes)
    each, dense = _FINDING + _READING * vectors, cost(cpu, layer, 0, 1)
    if passes_back:
        each += _FINDING + _ADDING * vectors
        dense += layer.result.pixels * layer.window.taps * layer.filters * channel_vectors
    return _ACTIVE * pooling.result.pixels * layer.filters * each < dense


def rows_pay(cpu: Cpu, inputs: int, units: int, density: float, rows: int) -> bool:
    """Say whether the sparse kernel beats the dense one for a dense layer and so many rows."""
    return _vectors_pay(cpu, inputs, units, density, rows, -(-rows // cpu.family.lanes))


def _vectors_pay(
    cpu: Cpu, inputs: int, units: int, density: float, rows: int, vectors: int
) -> bool:
    multiplied = -(-vectors // PRUNED_VECTORS) * PRUNED_VECTORS
    dense = rows * -(-units // cpu.family.lanes) * (inputs + _EPILOGUE)
    return multiplied * pruned_cost(inputs * units * density, inputs + units) < dense


def pruned_cost(weights: float, columns: int) -> float:
    """Estimate the sparse kernel's cost for one vector, given the weights that are left."""
    return weights * _PRUNED_WEIGHT + columns * _TRANSPOSING


def _vectors(cpu: Cpu, layer: Convolution) -> tuple[int, int]:
    lanes = cpu.family.lanes
    return -(-layer.source.channels // lanes), -(-layer.filters // lanes)


def positions(layer: Convolution, variant: int) -> int:
    """Count the positions in a transformed patch."""
    return (variant + layer.window.size[0] - 1) ** 2


def patch_grid(layer: Convolution, variant: int) -> Pair:
    """Count the patches down and across an image."""
    return -(-layer.result.height // variant), -(-layer.result.width // variant)


def patch_count(layer: Convolution, variant: int) -> int:
    return math.prod(patch_grid(layer, variant))
