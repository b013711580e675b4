"""Choosing the method of each of a step's products, from the zeros that it meets as it runs.

Every method adds the same terms in the same order. So a step starts with tiles, which are compiled
already, and changes over in mid-run without a bit of difference. Whether a product is rounded to
int16 does make one, and is settled from the start.
"""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.layout import (
    RowMajor,
    address_of,
)
from brisknet.backends.cpu.memory import ThreadScratch
from brisknet.backends.cpu.products import Product
from brisknet.backends.cpu.quantised import in_int16
from brisknet.backends.cpu.staged import calls_by
from brisknet.kernels.cpus import Cpu
from brisknet.kernels.skipping import count_nonzeros
from brisknet.tuning import products as costs
from brisknet.tuning.products import TILES, Densities, Method, ProductShape

_SAMPLED_FLOATS = 512
_PRODUCTS = 3
"""Those of a layer."""
_PLANNING, _PLANNING_A_WEIGHT = 1e6, 100
"""The time to lower a product, in vector multiply-adds; and more for one that is lowered often."""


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

    def revise(self, multiply_adds: int, rows_vary: bool) -> bool:
        """Take in the latest counts, and say whether to plan again with other methods.

        That is when they would have saved, in the work done so far, what planning costs. If the
        `rows_vary`, as in a rank's share of a batch, each new count of them is planned again.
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
        weights = sum(_weights(shape) for _, shape in self._chosen) if rows_vary else 0
        if changes := saving > _PLANNING * len(self._chosen) + _PLANNING_A_WEIGHT * weights:
            self._densities, self._chosen = densities, {}
        return changes

    def _calls(
        self, name: Hashable, product: Product, scratch: ThreadScratch, rounds: bool, counts: bool
    ) -> Iterator[bytes]:
        if counts and costs.may_skip(self._shape(product)):
            yield from self._counting(name, product)
        for rounding, each in in_int16(self._cpu, scratch, product) if rounds else [([], product)]:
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


def _weights(shape: ProductShape) -> int:
    return (shape.rows if shape.transposed else shape.depth) * shape.columns


def _is_ordinary(product: Product) -> bool:
    """Say whether a product is not empty, and reads neither a bias's ones nor a kept buffer."""
    has_work = product.rows and product.depth and product.columns
    return bool(has_work and product.left.stride and not product.left.advance)
