"""Turning a product of floats into products of int16, which any method can then make."""

from collections.abc import Iterator
from dataclasses import replace

from brisknet.backends.cpu.layout import (
    FLOAT_BYTES,
    Panels,
    in_strips,
    one_by_one,
    round_up,
    span_of,
)
from brisknet.backends.cpu.memory import ThreadScratch
from brisknet.backends.cpu.products import Matrix, Product
from brisknet.kernels.cpus import Cpu
from brisknet.kernels.microkernels import INT16
from brisknet.kernels.quantising import Rescaled, quantise_columns, quantise_rows

_LEAST_STRIP = 256
"""Columns."""


def in_int16(
    cpu: Cpu, scratch: ThreadScratch, product: Product
) -> Iterator[tuple[list[bytes], Product]]:
    """Cut a product into blocks. Yield the calls that round each, and its product of words."""
    for depth in product.depth_blocks():
        block = product.part(product.rows, product.columns, depth)
        yield from _strips_in_int16(cpu, scratch, block)


def _strips_in_int16(
    cpu: Cpu, scratch: ThreadScratch, product: Product
) -> Iterator[tuple[list[bytes], Product]]:
    """Round the left matrix once, and the right one a strip at a time, to stay in the cache."""
    lanes, rows, terms = cpu.family.lanes, product.rows, len(product.depth)
    words, whole_rows = range(-(-terms // INT16.terms)), round_up(len(rows), lanes)
    row_scales = scratch.room("row scales", whole_rows)
    arguments = product.left_arguments("source") | {"scales": row_scales}
    if product.transposed:
        left = scratch.matrix("left words", words, range(rows.start, rows.start + whole_rows))
        panel = Panels(rows.start, whole_rows, 1)
        calls = [_rounding_columns(cpu, scratch, arguments, terms, panel, left)]
    else:
        left = scratch.matrix("left words", rows, range(round_up(len(words) + 1, lanes)))
        arguments |= {"output": left.at(rows.start), "output_row_stride": left.stride}
        calls = [quantise_rows(cpu).bind(arguments | {"rows": len(rows), "columns": terms})]
    span = span_of(product.columns)
    longest = max(2 * product.tiling.block_floats // len(words), _LEAST_STRIP)
    for columns in in_strips(product.columns, -(-len(span) // longest)):
        own = span_of(columns)
        right: Matrix = (
            scratch.matrix("right words", words, own)
            if product.transposed
            else scratch.panels("right words", len(words), own)
        )
        scales = scratch.room("column scales", len(own)) - FLOAT_BYTES * own.start
        for panels in one_by_one(columns):
            packing, source = product.right_arguments(cpu, scratch, panels, "source")
            source["scales"] = scales + FLOAT_BYTES * panels.first
            calls += [*packing, _rounding_columns(cpu, scratch, source, terms, panels, right)]
        scalars = {"row_scales": row_scales - FLOAT_BYTES * rows.start, "column_scales": scales}
        narrow = replace(product, left=left, right=right, columns=columns, depth=words, micro=INT16)
        epilogue = Rescaled(product.epilogue)
        yield calls, replace(narrow, epilogue=epilogue, scalars={**product.scalars, **scalars})
        calls = []


def _rounding_columns(
    cpu: Cpu,
    scratch: ThreadScratch,
    source: dict[str, int],
    terms: int,
    panel: Panels,
    output: Matrix,
) -> bytes:
    own = {"rows": terms, "width": panel.width, "factors": scratch.room("factors", panel.width)}
    return quantise_columns(cpu).bind(source | own | output.arguments("output", 0, panel))
