"""Making a layer's product by its quickest method: swapped, skipping zeros, or in int16.

The methods other than plain tiles leave bare sums in scratch, and a second pass runs the epilogue.
They all add the same terms in the same order. So a step starts with tiles, which are compiled
already, and changes over once it has seen how many zeros its matrices have.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.layout import (
    FLOAT_BYTES,
    Panels,
    RowMajor,
    address_of,
    blocks,
    cut_panels,
    round_up,
)
from brisknet.backends.cpu.memory import ThreadScratch
from brisknet.backends.cpu.packing import copying_columns, joining
from brisknet.backends.cpu.products import Matrix, MatrixOperand, Product, Zeros
from brisknet.kernels.cpus import Cpu
from brisknet.kernels.epilogues import ActivationForward, add_up
from brisknet.kernels.microkernels import INT16
from brisknet.kernels.quantising import Rescaled, quantise_columns, quantise_rows
from brisknet.kernels.skipping import count_nonzeros, multiply_skipping
from brisknet.tuning import products as costs
from brisknet.tuning.products import TILES, Densities, Method, ProductShape

_SAMPLED_FLOATS = 512
_PRODUCTS, _PLANNING = 3, 1e6
"""The products of a layer, and the time to lower one, in vector multiply-adds."""
_ROWS_OF_SUMS = 256
"""So many rows of a strip's sums stay in the second-level cache."""


class Methods:
    """Chooses the method of each of a step's products, and counts their zeros as it runs."""

    def __init__(self, cpu: Cpu, is_mixed: bool) -> None:
        self._cpu, self._is_mixed = cpu, is_mixed
        self._counts: dict[Hashable, NDArray[np.int64]] = {}
        self._densities: dict[Hashable, Densities] | None = None
        self._chosen: dict[tuple[Hashable, ProductShape], Method] = {}

    def calls(
        self, name: Hashable, products: list[Product], scratches: Iterable[ThreadScratch]
    ) -> list[list[bytes]]:
        """Return each partition's calls, given its part of a product."""
        parts = [each for each in products if _is_ordinary(each)]
        rounds = self._is_mixed and bool(parts) and costs.int16_pays(self._whole_shape(parts))
        return [
            list(self._calls(name, each, scratch, rounds, counts=each is parts[0]))
            if _is_ordinary(each)
            else list(each.calls(self._cpu, scratch))
            for each, scratch in zip(products, scratches)
        ]

    def revise(self, multiply_adds: int) -> bool:
        """Take in the latest counts, and say whether to plan again with other methods.

        That is when they would have saved, in the work done so far, what planning costs.
        """
        densities = dict(self._densities or {})
        for name, counts in self._counts.items():
            shares = (round(found / of, 2) if of else 1.0 for found, of in counts.tolist())
            densities[name] = Densities(*shares)
            counts[:] = 0
        now = best = 0.0
        for (name, shape), method in self._chosen.items():
            own = densities.get(name, Densities())
            now += costs.cost(shape, method, own)
            best += costs.cost(shape, costs.best_method(shape, own), own)
        saving = (now - best) / max(now, 1) * _PRODUCTS * multiply_adds / self._cpu.family.lanes
        if changes := saving > _PLANNING * len(self._chosen):
            self._densities, self._chosen = densities, {}
        return changes

    def _calls(
        self, name: Hashable, product: Product, scratch: ThreadScratch, rounds: bool, counts: bool
    ) -> Iterator[bytes]:
        if counts and costs.may_skip(self._shape(product)):
            yield from self._counting(name, product)
        for rounding, each in _in_int16(self._cpu, scratch, product) if rounds else [([], product)]:
            yield from rounding
            yield from self._by_method(name, each, scratch)

    def _by_method(
        self, name: Hashable, product: Product, scratch: ThreadScratch
    ) -> Iterator[bytes]:
        shape, method = self._shape(product), TILES
        if self._densities is not None:
            method = costs.best_method(shape, self._densities.get(name, Densities()))
        self._chosen[name, shape] = method
        return calls_by(method, self._cpu, scratch, product)

    def _shape(self, product: Product) -> ProductShape:
        is_narrow = sum(panels.number for panels in product.columns) == 1
        can_swap = isinstance(product.right, RowMajor) if product.transposed else is_narrow
        sizes = len(product.rows), len(product.depth), len(product.real_columns)
        can_swap &= not callable(product.right)
        return ProductShape(self._cpu, *sizes, product.transposed, can_swap, product.micro)

    def _whole_shape(self, parts: list[Product]) -> ProductShape:
        """Give the shape of the partitions' products together, which no division changes."""
        first, last, depths = parts[0], parts[-1], {each.depth for each in parts}
        rows = max(each.rows.stop for each in parts) - first.rows.start
        columns = last.real_columns.stop - first.real_columns.start
        return self._shape(first)._replace(rows=rows, depth=sum(map(len, depths)), columns=columns)

    def _counting(self, name: Hashable, product: Product) -> Iterator[bytes]:
        """Yield calls that count the zeros in the first few samples of each matrix."""
        counts = self._counts.setdefault(name, np.zeros((2, 2), np.int64))
        sides = product.rows, product.depth
        matrices = [(product.left, *(sides[::-1] if product.transposed else sides))]
        if product.transposed and isinstance(product.right, RowMajor):
            matrices.append((product.right, product.depth, product.real_columns))
        for own, (matrix, rows, columns) in zip(counts, matrices):
            yield count_nonzeros(self._cpu).bind(
                {
                    "source": matrix.at(rows.start, columns.start),
                    "source_row_stride": matrix.stride,
                    "rows": min(len(rows), -(-_SAMPLED_FLOATS // len(columns))),
                    "columns": len(columns),
                    "counts": address_of(own),
                }
            )


def _is_ordinary(product: Product) -> bool:
    """Say whether a product is not empty, and reads no kept buffer, which only tiles can."""
    return bool(product.rows and product.depth and product.columns) and not product.left.advance


def calls_by(method: Method, cpu: Cpu, scratch: ThreadScratch, product: Product) -> Iterator[bytes]:
    """Yield the calls that make a product by this method."""
    if method == TILES:
        return (yield from product.calls(cpu, scratch))
    lanes = cpu.family.lanes
    if method.swaps:
        vectors = -(-len(product.rows) // lanes)
        longest = lanes * -(-vectors // costs.strip_count(vectors))
        row_blocks = blocks(product.rows, longest, lanes)
        strips = _strips(product.columns, -(-len(product.real_columns) // _ROWS_OF_SUMS))
    else:
        row_blocks = blocks(product.rows, _ROWS_OF_SUMS, lanes)
        vectors = -(-len(product.real_columns) // lanes)
        strips = _strips(product.columns, costs.strip_count(vectors))
    # The matrix that is broadcast stays in the cache, while the other's strips pass by.
    pairs = [(rows, columns) for rows in row_blocks for columns in strips]
    for rows, columns in sorted(pairs, key=lambda pair: pair[1]) if method.swaps else pairs:
        for depth in product.depth_blocks():
            block = product.part(rows, columns, depth)
            if method.swaps:
                yield from _swapped(cpu, scratch, block, method.skips)
            else:
                sums = scratch.matrix("sums", rows, _span(columns))
                yield from _skipping(cpu, scratch, block, sums)
                yield from (_ending(cpu, scratch, block, sums, each) for each in columns)


def _skipping(
    cpu: Cpu, scratch: ThreadScratch, product: Product, sums: RowMajor
) -> Iterator[bytes]:
    """Yield the calls that make one strip's sums, a cached block of the right matrix at a time."""
    columns = _span(product.columns)
    wide, vectors = Panels(columns.start, len(columns), 1), len(columns) // cpu.family.lanes
    pack = product.right if callable(product.right) else joining(product.right, product.columns)
    kernel = multiply_skipping(cpu, vectors, product.transposed, product.micro)
    arguments = sums.arguments("output", product.rows.start, wide) | scratch.arguments
    for depth in blocks(product.depth, costs.block_depth(vectors), cpu.family.lanes):
        if isinstance(product.right, RowMajor):
            arguments |= product.right.arguments("right", depth.start, wide)
        else:
            right = scratch.panels("scratch", len(depth), columns)
            yield from pack(cpu, depth, wide, right)
            arguments |= right.arguments("right", 0, wide)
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
    sums = scratch.matrix("sums", units, _span(panels))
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
    for each in _one_by_one(product.columns):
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


def _in_int16(
    cpu: Cpu, scratch: ThreadScratch, product: Product
) -> Iterator[tuple[list[bytes], Product]]:
    """Cut a product into blocks. Yield the calls that round each, and its product of words."""
    for depth in product.depth_blocks():
        yield from _strips_in_int16(
            cpu, scratch, product.part(product.rows, product.columns, depth)
        )


def _strips_in_int16(
    cpu: Cpu, scratch: ThreadScratch, product: Product
) -> Iterator[tuple[list[bytes], Product]]:
    lanes, rows, terms = cpu.family.lanes, product.rows, len(product.depth)
    words, whole_rows = range(-(-terms // INT16.terms)), round_up(len(rows), lanes)
    row_scales = scratch.room("row scales", whole_rows)
    arguments = product.left_arguments("source") | {"scales": row_scales}
    if product.transposed:
        left = scratch.matrix("left words", words, range(rows.start, rows.start + whole_rows))
        arguments |= {"source_panel_stride": 0}
        panel = Panels(rows.start, whole_rows, 1)
        calls = [_rounding_columns(cpu, scratch, arguments, terms, panel, left)]
    else:
        left = scratch.matrix("left words", rows, range(round_up(len(words) + 1, lanes)))
        arguments |= {"output": left.at(rows.start), "output_row_stride": left.stride}
        calls = [quantise_rows(cpu).bind(arguments | {"rows": len(rows), "columns": terms})]
    span = _span(product.columns)
    longest = max(2 * product.tiling.block_floats // len(words), _ROWS_OF_SUMS)
    for columns in _strips(product.columns, -(-len(span) // longest)):
        own = _span(columns)
        right: Matrix = (
            scratch.matrix("right words", words, own)
            if product.transposed
            else scratch.panels("right words", len(words), own)
        )
        scales = scratch.room("column scales", len(own)) - FLOAT_BYTES * own.start
        for panels in _one_by_one(columns):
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
    sizes = {"rows": terms, "width": panel.width, "panels": panel.number}
    factors = {"factors": scratch.room("factors", panel.width)}
    return quantise_columns(cpu).bind(
        source | sizes | factors | output.arguments("output", 0, panel)
    )


def _strips(columns: list[Panels], count: int) -> list[list[Panels]]:
    """Divide panels into so many strips of like width, or as near as whole panels allow."""
    span = _span(columns)

    def strip_of(panel: Panels) -> int:
        return (panel.first + panel.width // 2 - span.start) * count // len(span)

    return [
        [
            Panels(alike[0].first, width, len(alike))
            for width, group in groupby(strip, lambda panel: panel.width)
            if (alike := list(group))
        ]
        for _, strip in groupby(_one_by_one(columns), strip_of)
    ]


def _one_by_one(columns: list[Panels]) -> Iterator[Panels]:
    return (panel for panels in columns for panel in panels.in_groups(1))


def _span(columns: list[Panels]) -> range:
    return range(columns[0].first, columns[-1].stop)
