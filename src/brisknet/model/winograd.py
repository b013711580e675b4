"""Winograd's minimal filtering F(m, r): m outputs of an r-tap filter from m + r - 1 products.

In two dimensions, for a patch d and a filter g:

    output = from_products . ((of_filters . g) * (of_inputs . d))

where `M . x` stands for M x M^T. The literature calls the three matrices A^T, G and B^T.

`transform_2d` emits M x M^T for a kernel in few instructions. The points come in pairs of opposite
sign, so two rows of a matrix may differ only in the sign of their odd terms, or two columns only in
sign. Either way a sum is written twice, and the compiler computes it once.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property
from itertools import count, islice

import numpy as np
from numpy.typing import NDArray

from brisknet.expressions import Tensor

_BEST_OF_FIVE = ("0", "5/8", "-5/8", "3/2", "-3/2")
"""In float32 these points leave about 40% less error than the usual 0, 1, -1, 2, -2."""

_Term = tuple[Fraction, Tensor]


class Exact(tuple[tuple[Fraction, ...], ...]):
    """A matrix of fractions. It keeps its hash, which is slow and needed for every call."""

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash


@dataclass(frozen=True)
class Winograd:
    """One scheme F(outputs, taps), and its three matrices as exact fractions."""

    outputs: int
    taps: int
    points: tuple[str, ...]
    """Where the polynomials are evaluated, as fractions. One more lies at infinity."""

    @classmethod
    @cache
    def of(cls, outputs: int, taps: int) -> "Winograd":
        """Build the scheme with the points that suit its size."""
        needed = outputs + taps - 2
        if needed == len(_BEST_OF_FIVE):
            return cls(outputs, taps, _BEST_OF_FIVE)
        pairs = ((f"{n}", f"-{n}", f"1/{n}", f"-1/{n}") for n in count(2))
        further = [point for four in islice(pairs, needed) for point in four]
        return cls(outputs, taps, ("0", "1", "-1", *further)[:needed])

    def __str__(self) -> str:
        return f"F({self.outputs}x{self.outputs},{self.taps}x{self.taps})"

    @property
    def side(self) -> int:
        """The side of a patch of the input, and of a transformed filter."""
        return self.outputs + self.taps - 1

    @cached_property
    def from_products(self) -> Exact:
        return transposed(self._powers(self.outputs))

    @cached_property
    def of_filters(self) -> Exact:
        divisors = [math.prod(point - each for each in rest) for point, rest in self._one_by_one]
        rows = zip(self._powers(self.taps), [*divisors, 1])
        return Exact(tuple(each / divisor for each in row) for row, divisor in rows)

    @cached_property
    def of_inputs(self) -> Exact:
        """Lagrange's polynomials, undivided: each is zero at all points but its own."""
        rows = [(*_with_roots(rest), Fraction(0)) for _, rest in self._one_by_one]
        return Exact([*rows, _with_roots([point for point, _ in self._one_by_one])])

    def is_sound(self) -> bool:
        return self.outputs > 0 and len(set(map(Fraction, self.points))) == self.side - 1 == len(
            self.points
        )

    def transformed(self, filters: NDArray[np.floating]) -> NDArray[np.float64]:
        """Transform (taps, taps, channels, filters) to (side, side, channels, filters)."""
        matrix = np.array(self.of_filters, float)
        result: NDArray[np.float64] = np.einsum(
            "ia,jb,abck->ijck", matrix, matrix, filters, optimize=True
        )
        return result

    def influence(self) -> NDArray[np.float64]:
        """Measure how far a unit change in each transformed weight moves white inputs' outputs."""
        inputs, outputs = np.array(self.of_inputs, float), np.array(self.from_products, float)
        along = np.linalg.norm(inputs, axis=1) * np.linalg.norm(outputs, axis=0)
        result: NDArray[np.float64] = np.outer(along, along) / self.outputs
        return result

    @property
    def _one_by_one(self) -> list[tuple[Fraction, list[Fraction]]]:
        """Each finite point, with the others."""
        points = list(map(Fraction, self.points))
        return [(point, [each for each in points if each != point]) for point in points]

    def _powers(self, columns: int) -> Exact:
        finite = (tuple(point**power for power in range(columns)) for point, _ in self._one_by_one)
        return Exact([*finite, (*[Fraction(0)] * (columns - 1), Fraction(1))])


@cache
def transposed(matrix: Exact) -> Exact:
    return Exact(zip(*matrix))


def transform_2d(matrix: Exact, values: Iterator[Tensor]) -> Iterator[Tensor]:
    """Yield M x M^T column by column, reading x row by row from `values`."""
    side = len(matrix[0])
    rows = [_times(matrix, list(islice(values, side))) for _ in range(side)]
    for column in zip(*rows):
        yield from _times(matrix, column)


def _with_roots(roots: list[Fraction]) -> tuple[Fraction, ...]:
    """Return the coefficients of the product of (x - root), from the constant up."""
    coefficients = [Fraction(1)]
    for root in roots:
        raised, kept = [Fraction(0), *coefficients], [*coefficients, Fraction(0)]
        coefficients = [high - root * low for high, low in zip(raised, kept)]
    return tuple(coefficients)


def _times(matrix: Exact, values: Sequence[Tensor]) -> list[Tensor]:
    """Multiply a vector of kernel values by the matrix."""
    sizes = [tuple(map(abs, column)) for column in transposed(matrix)]
    twins = {first for first in range(len(sizes) - 1) if sizes[first] == sizes[first + 1]}
    return [
        _by_parity(row, values) if _has_mirror(row, matrix) else _by_twins(row, values, twins)
        for row in matrix
    ]


def _has_mirror(row: tuple[Fraction, ...], matrix: Exact) -> bool:
    """Say whether another row differs from this one only in the sign of its odd terms."""
    mirror = tuple(-each if place % 2 else each for place, each in enumerate(row))
    return any(row[::2]) and any(row[1::2]) and mirror in matrix


def _by_parity(row: tuple[Fraction, ...], values: Sequence[Tensor]) -> Tensor:
    """Sum a row's even and odd terms apart, so that its mirror can reuse both sums."""
    sign = 1 if next(filter(None, row[1::2])) > 0 else -1
    even = _sum(zip(row[::2], values[::2]))
    odd = _sum(zip((sign * each for each in row[1::2]), values[1::2]))
    return _sum([(Fraction(1), even), (Fraction(sign), odd)])


def _by_twins(row: tuple[Fraction, ...], values: Sequence[Tensor], twins: set[int]) -> Tensor:
    """Sum a row's terms, first pairing the values whose columns differ only in sign."""
    terms, place = [], 0
    while place < len(row):
        factor, value = row[place], values[place]
        if place in twins and factor:
            place += 1
            value = value + values[place] if row[place] == factor else value - values[place]
        terms.append((factor, value))
        place += 1
    return _sum(terms)


def _sum(terms: Iterable[_Term]) -> Tensor:
    """Sum the terms.

    One whose factor is one goes first, so that the rest are fused multiply-adds.
    """
    (factor, total), *rest = sorted((each for each in terms if each[0]), key=lambda t: t[0] != 1)
    total = total if factor == 1 else total * float(factor)
    for factor, value in rest:
        if abs(factor) == 1:
            total = total + value if factor > 0 else total - value
        else:
            total = total + value * float(factor)
    return total
