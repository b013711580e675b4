"""The values that a sweep may try, and its two ways through them: a grid, and random draws."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product, repeat
from random import Random
from typing import Any, TypeAlias

Point: TypeAlias = dict[str, Any]
"""A value for each name."""

_DIGITS = 3
_MOST_REPEATS = 2000
"""In a row, after which there is taken to be nothing new to draw."""


@dataclass(frozen=True)
class Choices:
    values: Sequence[Any]

    @property
    def size(self) -> float:
        return len(self.values)

    @property
    def landmarks(self) -> Sequence[Any]:
        """The values that the user wrote."""
        return self.values

    def draw(self, random: Random) -> Any:
        return random.choice(self.values)


@dataclass(frozen=True)
class WholeRange:
    """With both its ends."""

    low: int
    high: int
    kind: Callable[[int], Any] = int

    @property
    def size(self) -> float:
        return self.high - self.low + 1

    @property
    def values(self) -> Sequence[Any]:
        return [self.kind(each) for each in range(self.low, self.high + 1)]

    @property
    def landmarks(self) -> Sequence[Any]:
        return self.kind(self.low), self.kind(self.high)

    def draw(self, random: Random) -> Any:
        value = _between(self.low, self.high + 1, _spans_a_decade(self.low, self.high), random)
        return self.kind(min(max(math.floor(value), self.low), self.high))


@dataclass(frozen=True)
class RealRange:
    low: float
    high: float
    size = math.inf

    @property
    def values(self) -> Sequence[Any]:
        raise TypeError("a range of real numbers can only be drawn from")

    @property
    def landmarks(self) -> Sequence[Any]:
        return self.low, self.high

    def draw(self, random: Random) -> Any:
        """Rounded, so that it can be read and typed again."""
        value = _between(self.low, self.high, _spans_a_decade(self.low, self.high), random)
        narrowness = max(abs(self.low), abs(self.high)) / (self.high - self.low)
        digits = _DIGITS + max(0, int(math.log10(narrowness)))
        return min(max(float(f"{value:.{digits}g}"), self.low), self.high)


Axis: TypeAlias = Choices | WholeRange | RealRange


@dataclass(frozen=True)
class Space:
    axes: Mapping[str, Axis]
    essence: Callable[[Point], Point] = dict
    """A point without the values that do not bear on it. Points of one essence are tried once."""

    @property
    def size(self) -> float:
        sizes = [each.size for each in self.axes.values()]
        return math.inf if math.inf in sizes else math.prod(sizes)

    def holding(self, name: str, value: Any) -> "Space":
        return replace(self, axes={**self.axes, name: Choices([value])})

    def grid(self) -> Iterator[Point]:
        """The last axis changes fastest."""
        return self._distinct(product(*(each.values for each in self.axes.values())))

    def sample(self, count: int, seed: int) -> Iterator[Point]:
        """Without repeats, so there are fewer if the space holds fewer."""
        if self.size <= count:
            return self.grid()
        draws = ([each.draw(own) for each in self.axes.values()] for own in repeat(Random(seed)))
        return islice(self._distinct(draws), count)

    def _distinct(self, rows: Iterable[Sequence[Any]]) -> Iterator[Point]:
        seen, repeats = set(), 0
        for row in rows:
            point = self.essence(dict(zip(self.axes, row)))
            if (key := tuple(point.items())) not in seen:
                seen.add(key)
                repeats = 0
                yield point
            elif (repeats := repeats + 1) > _MOST_REPEATS:
                return


def _spans_a_decade(low: float, high: float) -> bool:
    return low > 0 and round(high / low, 9) >= 10


def _between(low: float, high: float, logarithmic: bool, random: Random) -> float:
    if logarithmic:
        return math.exp(random.uniform(math.log(low), math.log(high)))
    return random.uniform(low, high)
