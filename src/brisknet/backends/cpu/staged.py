"""Products that swap or skip zeros, in two stages: bare sums into scratch, then the epilogue."""

from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter

from brisknet.backends.cpu.layout import (
    FLOAT_BYTES,
    Panelled,
    Panels,
    RowMajor,
    blocks,
    cut_panels,
    in_strips,
    one_by_one,
    span_of,
)
from brisknet.backends.cpu.memory import ThreadScratch
from brisknet.backends.cpu.packing import copying_columns, joining
from brisknet.backends.cpu.products import Matrix, MatrixOperand, Product, Zeros
from brisknet.kernels.cpus import Cpu
from brisknet.kernels.epilogues import ActivationForward, add_up
from brisknet.kernels.skipping import multiply_skipping
from brisknet.tuning import products as costs
from brisknet.tuning.products import TILES, Method

_ROWS_OF_SUMS = 256
"""So many rows of a strip's sums stay in the second-level cache."""


def calls_by(method: Method, cpu: Cpu, scratch: ThreadScratch, product: Product) -> Iterator[bytes]:
    """Yield the calls that make a product by this method."""
    if method == TILES:
        return (yield from product.calls(cpu, scratch))
    lanes = cpu.family.lanes
    if method.swaps:
        vectors = -(-len(product.rows) // lanes)
        longest = lanes * -(-vectors // costs.strip_count(vectors))
        row_blocks = blocks(product.rows, longest, lanes)
        strips = in_strips(product.columns, -(-len(product.real_columns) // _ROWS_OF_SUMS))
    else:
        row_blocks = blocks(product.rows, _ROWS_OF_SUMS, lanes)
        vectors = -(-len(product.real_columns) // lanes)
        strips = in_strips(product.columns, costs.strip_count(vectors))
    # The matrix that is broadcast stays in the cache, while the other's strips pass by.
    pairs = [(rows, columns) for rows in row_blocks for columns in strips]
    for rows, columns in sorted(pairs, key=itemgetter(1)) if method.swaps else pairs:
        for depth in product.depth_blocks():
            block = product.part(rows, columns, depth)
            if method.swaps:
                yield from _swapped(cpu, scratch, block, method.skips)
            else:
                sums = scratch.matrix("sums", rows, span_of(columns))
                yield from _skipping(cpu, scratch, block, sums)
                yield from (_ending(cpu, scratch, block, sums, each) for each in columns)


def _skipping(
    cpu: Cpu, scratch: ThreadScratch, product: Product, sums: RowMajor
) -> Iterator[bytes]:
    """Yield the calls that make one strip's sums, a cached block of the right matrix at a time."""
    columns = span_of(product.columns)
    wide, vectors = Panels(columns.start, len(columns), 1), len(columns) // cpu.family.lanes
    given = product.right
    right = joining(given, product.columns) if isinstance(given, Panelled) else given
    kernel = multiply_skipping(cpu, vectors, product.transposed, product.micro)
    arguments = sums.arguments("output", product.rows.start, wide) | scratch.arguments
    for depth in blocks(product.depth, costs.block_depth(vectors), cpu.family.lanes):
        if isinstance(right, RowMajor):
            arguments |= right.arguments("right", depth.start, wide)
        else:
            packed = scratch.panels("scratch", len(depth), columns)
            yield from right(cpu, depth, wide, packed)
            arguments |= packed.arguments("right", 0, wide)
        addend: MatrixOperand = sums if depth.start > product.depth.start else Zeros()
        arguments |= addend.arguments("addend", product.rows.start, wide)
        arguments |= replace(product, depth=depth).left_arguments()
        arguments |= {"rows": len(product.rows), "depth": len(depth)}
        arguments["last"] = depth.stop == product.depth.stop
        yield kernel.bind(arguments)


def _swapped(cpu: Cpu, scratch: ThreadScratch, product: Product, skips: bool) -> Iterator[bytes]:
    """Yield the calls that make the transpose of a block's sums, turn them back, and end them."""
    rows, units, tiling = product.rows, product.real_columns, product.tiling
    assert not callable(product.right)
    (panels,) = cut_panels(len(rows), cpu.family.lanes, tiling.tile.vectors)
    sums = scratch.matrix("sums", units, span_of(panels))
    place = product.right.arguments("right", 0, product.columns[0])
    left, first = product.left, rows.start
    swapped = Product(
        replace(tiling, depth_block=len(product.depth)),
        left=RowMajor(place["right"] - FLOAT_BYTES * units.start, place["right_row_stride"]),
        right=left._replace(address=left.at(0, first))
        if product.transposed
        else copying_columns(left._replace(address=left.at(first)), len(rows)),
        rows=units,
        columns=panels,
        depth=product.depth,
        epilogue=ActivationForward(),
        operands={"addend": Zeros(), "output": sums},
        transposed=True,
        micro=product.micro,
    )
    yield from _skipping(cpu, scratch, swapped, sums) if skips else swapped.calls(cpu, scratch)
    turn = copying_columns(sums._replace(address=sums.at(0, -first)), units.stop)
    for each in one_by_one(product.columns):
        turned = scratch.panels("scratch", len(rows), each.columns)
        yield from turn(cpu, rows, each, turned)
        back = turned._replace(address=turned.address - FLOAT_BYTES * first * each.width)
        yield _ending(cpu, scratch, product, back, each)


def _ending(
    cpu: Cpu, scratch: ThreadScratch, product: Product, sums: Matrix, panels: Panels
) -> bytes:
    """Return the call that runs a product's epilogue on the sums of some panels."""
    arguments = product.result_arguments(scratch, panels) | {"parts": 1, "part_stride": 0}
    arguments |= sums.arguments("source", product.rows.start, panels)
    return add_up(cpu, product.epilogue, panels.width // cpu.family.lanes).bind(arguments)
