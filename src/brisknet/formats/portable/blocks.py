"""The encoding of numbers as a few blocks, each of which is one formula over many columns."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, assert_never

import numpy as np
from numpy.typing import ArrayLike, NDArray

from brisknet.data.encoding import Selected
from brisknet.data.primitives import (
    FAR,
    SQUASHED_RANGE,
    Cycle,
    Missing,
    OfNumbers,
    Squashed,
    Standardised,
)
from brisknet.formats.portable.tracing import TRACING, Variable
from brisknet.model.arithmetic import Tensor, clip

Formula: TypeAlias = Callable[..., Tensor]
Store: TypeAlias = Callable[[NDArray[np.float64]], Variable]
"""Puts an array of constants into the exported file."""


class Placed(NamedTuple):
    primitive: OfNumbers
    column: int
    """Among the caller's numbers."""
    position: int
    """Of its first input, among the network's."""
    marks: tuple[float, ...]
    """The numbers that stand for a missing value."""


@dataclass(frozen=True, eq=False)
class Block:
    """Input `positions[i]` is the formula of number `columns[i]`, with each constant's `[i]`."""

    formula: Formula
    columns: NDArray[np.int64]
    positions: NDArray[np.int64]
    constants: tuple[ArrayLike, ...]
    marks: tuple[float, ...] = ()

    def traced(self, values: Tensor, store: Store) -> Tensor:
        for mark in self.marks:
            values = TRACING.where(TRACING.equal(values, mark), math.nan, values)
        return self.formula(values, *(constant(each, store) for each in self.constants))


def constant(values: ArrayLike, store: Store) -> Variable | float:
    """A single number, if they are all the same."""
    array = np.atleast_1d(np.asarray(values, np.float64))
    return float(array[0]) if (array == array[0]).all() else store(array)


def blocks_of(primitives: Iterable[Placed]) -> tuple[Block, ...]:
    groups = defaultdict(list)
    for primitive, column, first, marks in primitives:
        for position, (formula, constants) in enumerate(_terms(primitive), first):
            groups[formula, marks].append((column, position, *constants))
    blocks = []
    for (formula, marks), rows in groups.items():
        columns, positions, *arrays = map(np.array, zip(*rows))
        blocks.append(Block(formula, columns, positions, tuple(arrays), marks))
    return tuple(blocks)


def selection(encoding: Selected) -> Block:
    return Block(_scaled, encoding.kept, np.arange(encoding.width), (0, encoding.scales))


def _terms(primitive: OfNumbers) -> Iterator[tuple[Formula, tuple[float, ...]]]:
    """The formula and the constants of each of its inputs."""
    match primitive:
        case Standardised(limit=limit) if limit:
            yield _clipped, (primitive.mean, primitive.scale, limit)
        case Standardised():
            yield _scaled, (primitive.mean, primitive.scale)
        case Squashed():
            yield _squashed, (primitive.centre, primitive.scale)
        case Missing():
            yield _missing, ()
        case Cycle():  # few releases of ONNX Runtime have a cosine of float64
            yield _cycle, (primitive.period, 0)
            yield _cycle, (primitive.period, math.pi / 2)
        case _:
            assert_never(primitive)


def _scaled(value: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
    return _or_zero((value - centre) / scale)


def _clipped(value: Tensor, centre: Tensor, scale: Tensor, limit: Tensor) -> Tensor:
    return clip(TRACING, _scaled(value, centre, scale), limit)


def _squashed(value: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
    scaled = _clipped(value, centre, scale, FAR)
    share = scaled / SQUASHED_RANGE
    return scaled / TRACING.sqrt(1 + share * share)


def _missing(value: Tensor) -> Tensor:
    return TRACING.where(TRACING.is_nan(value), 1, 0)


def _cycle(value: Tensor, period: Tensor, phase: Tensor) -> Tensor:
    angle = TRACING.remainder(value, period) * (2 * math.pi / period)
    return _or_zero(TRACING.sin(angle + phase))


def _or_zero(value: Tensor) -> Tensor:
    return TRACING.where(TRACING.is_nan(value), 0, value)
