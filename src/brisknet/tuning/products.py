"""Choosing how to multiply two matrices, from an estimate of the costs.

Costs are in vector multiply-adds. The constants are rough, from timings on Zen 5 with 512-bit and
256-bit vectors.
"""

from functools import lru_cache
from typing import NamedTuple

from brisknet.kernels.cpus import Cpu
from brisknet.kernels.microkernels import FLOAT32, INT16, Microkernel
from brisknet.kernels.skipping import MOST_TERMS, rows_together

_SUMS_IN_FLIGHT = 8
"""With fewer, a multiply-add waits for the one before."""
_CACHED_FLOATS_PER_LANE = 512
"""The block that skipping reads: 32 kB with 512-bit vectors, and else 16 kB or less."""
ONE_VECTOR = 1.2
"""A panel of one vector loads more than it multiplies."""
_TERM, _BLOCK, _COLUMN_MASK, _CARRYING = 1.8, 40, 20, 3
"""In skipping: the cost of finding a term, of a row's block, of its mask if the row is stored as a
column, and of carrying a vector of sums to the next block."""
_COPYING, TRANSPOSING, _QUANTISING, _RESCALING = 3, 8, 6, 3
"""For each vector."""
_CALLS, _ENDING = 300, 8
"""For all the further calls of a method, and for each row that a pass of its own ends."""
CACHED_FLOATS, _WAITING = 1 << 17, 12
"""A larger matrix comes from beyond the second-level cache. Tiles hide that wait for each vector
behind their arithmetic, and the other methods do not."""
_CROWDED = 1.1
"""Skipping is bound by its loads, and so loses more than tiles do if it must share a core."""
_WORTH_COUNTING = 16_000
_WORTH_ROUNDING = 0.85


class Method(NamedTuple):
    """A way to multiply. All give the same bits."""

    skips: bool = False
    """It skips the zeros of the matrix whose elements it broadcasts."""
    swaps: bool = False
    """It makes the result's transpose. Then the lanes are rows, so that few columns need no
    padding, and it is the right matrix that is broadcast."""


TILES = Method()


class Densities(NamedTuple):
    """The share of each matrix that is not zero."""

    left: float = 1.0
    right: float = 1.0


class ProductShape(NamedTuple):
    """All that the cost of a product depends on, apart from its zeros."""

    cpu: Cpu
    rows: int
    depth: int
    """In words."""
    columns: int
    transposed: bool
    can_swap: bool
    micro: Microkernel = FLOAT32


@lru_cache(maxsize=1024)
def best_method(shape: ProductShape, densities: Densities) -> Method:
    methods = [TILES, Method(skips=True)]
    methods += [Method(swaps=True)] if shape.can_swap else []
    methods += [Method(skips=True, swaps=True)] if shape.can_swap and shape.transposed else []
    return min(methods, key=lambda method: cost(shape, method, densities))


def may_skip(shape: ProductShape) -> bool:
    """Say whether a product is large enough for its zeros to be worth counting."""
    is_large = cost(shape, TILES, Densities()) > _WORTH_COUNTING
    return is_large and best_method(shape, Densities(0.1, 0.1)).skips


def int16_pays(shape: ProductShape) -> bool:
    """Say whether a product gains enough by int16 to be rounded to it.

    That changes its result, so it depends on the shape alone.
    """
    if INT16.cost(shape.cpu) is None:
        return False
    lanes, dense = shape.cpu.family.lanes, Densities()
    narrow = shape._replace(depth=-(-shape.depth // INT16.terms), micro=INT16)
    rounding = _QUANTISING * shape.depth * (shape.rows + shape.columns) / lanes + _CALLS
    rounding += _RESCALING * shape.rows * shape.columns / lanes
    wide_cost, narrow_cost = (cost(it, best_method(it, dense), dense) for it in (shape, narrow))
    return narrow_cost + rounding < _WORTH_ROUNDING * wide_cost


def cost(shape: ProductShape, method: Method, densities: Densities) -> float:
    """Estimate the time of a product, without its epilogue."""
    cpu, depth, lanes = shape.cpu, shape.depth, shape.cpu.family.lanes
    rows, columns, density = shape.rows, shape.columns, densities.left
    if method.swaps:
        rows, columns, density = columns, rows, densities.right
    vectors, each = -(-columns // lanes), shape.micro.cost(cpu) or 1
    results = shape.rows * -(-shape.columns // lanes)
    moving = 0.0
    if method != TILES:
        sizes = shape.rows * depth, depth * shape.columns, shape.rows * shape.columns
        moving += _WAITING * sum(each for each in sizes if each > CACHED_FLOATS) / lanes
        moving += _CALLS + _COPYING * results + _ENDING * shape.rows
    if method.swaps:
        moving += TRANSPOSING * (results + (0 if shape.transposed else depth * vectors))
    if not method.skips:
        return moving + rows * depth * max(vectors * each, ONE_VECTOR)
    strips = strip_count(vectors)
    width, density = vectors / strips, 1 - (1 - density) ** shape.micro.terms
    widest = -(-vectors // strips)
    terms = (
        depth * density * max(width * each + _TERM, _SUMS_IN_FLIGHT / rows_together(cpu, widest))
    )
    block = _BLOCK + _CARRYING * width + (_COLUMN_MASK if shape.transposed else 0)
    ends = -(-depth // block_depth(widest)) * block
    packing = 0 if shape.transposed else _COPYING * depth * vectors
    return moving + packing + _CROWDED * rows * strips * (terms + ends)


def strip_count(vectors: int) -> int:
    """Count the strips that skipping takes so many vectors in: a row of one fills its sums."""
    return -(-vectors // _SUMS_IN_FLIGHT)


def block_depth(vectors: int) -> int:
    """Give the terms that skipping takes at a time, in a strip that is so wide."""
    return max(16, min(MOST_TERMS, _CACHED_FLOATS_PER_LANE // vectors // 16 * 16))
