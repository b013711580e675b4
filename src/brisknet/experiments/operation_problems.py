"""Tuning the products behind `brisknet.ops`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from brisknet.backends.cpu import convolve, matmul
from brisknet.backends.cpu.routine import Floats, Operands, Routine
from brisknet.tuning import candidates, choice, defaults
from brisknet.tuning.problem import Probe, Problem, RejectedError
from brisknet.tuning.tactics import Strategy

MATMUL_SHAPES = {
    "matmul-large": [(200, 300, 160), (640, 1024, 1024)],
    "matmul-small": [(1000, 50, 100), (100, 120, 24)],
    "matmul-few-rows": [(8, 200, 300), (40, 600, 70)],
    "dot": [(500, 60, 1), (40, 4000, 1)],
    "axpy": [(60, 500, 1), (4000, 40, 1)],
}
"""Rows, depth and columns, from both ends of each class."""
_CONVOLUTIONS = [(40_000, 7), (8_000, 200)]  # outputs and taps


@dataclass(frozen=True)
class Products(Problem):
    kind: str

    @property
    def shape_class(self) -> str:
        return self.kind

    def default(self) -> Strategy:
        return Strategy(self.threads, (defaults.matmul_tactics(self.cpu, self.kind),))

    def neighbours(self, strategy: Strategy) -> Iterator[Strategy]:
        moves = candidates.for_products(self.cpu, strategy.layers[0])
        if self.kind in ("dot", "axpy"):
            moves = candidates.for_vectors(self.cpu, strategy.layers[0], unrolls=False)
        return (Strategy(self.threads, (each,)) for each in moves)

    def probes(self, strategy: Strategy) -> list[Probe]:
        return [self._probe(strategy, *shape) for shape in MATMUL_SHAPES[self.kind]]

    def _probe(self, strategy: Strategy, rows: int, depth: int, columns: int) -> Probe:
        left, right, expected = _product(rows, depth, columns, transposed=self.kind == "axpy")
        arrays = left, right, np.full_like(expected, np.nan)
        routine = matmul.plan(self.cpu, arrays, False, strategy.layers[0], self.threads)
        return _checked(routine, arrays, expected)


@dataclass(frozen=True)
class Convolutions(Problem):
    @property
    def shape_class(self) -> str:
        return choice.CONVOLVE

    def default(self) -> Strategy:
        return Strategy(self.threads, (defaults.convolve_tactics(),))

    def neighbours(self, strategy: Strategy) -> Iterator[Strategy]:
        moves = candidates.for_vectors(self.cpu, strategy.layers[0], unrolls=True)
        return (Strategy(self.threads, (each,)) for each in moves)

    def probes(self, strategy: Strategy) -> list[Probe]:
        return [self._probe(strategy, *shape) for shape in _CONVOLUTIONS]

    def _probe(self, strategy: Strategy, outputs: int, length: int) -> Probe:
        taps, signal = _random(1, length), _random(1, outputs + length - 1)
        arrays = taps, signal, np.full((1, outputs), np.nan, np.float32)
        routine = convolve.plan(self.cpu, arrays, strategy.layers[0], self.threads)
        return _checked(routine, arrays, np.correlate(signal[0], taps[0]))


def _checked(routine: Routine, arrays: Operands, expected: Floats) -> Probe:
    probe = partial(routine.run_on_fitting, *arrays)
    probe()
    if not np.allclose(arrays[-1], expected, atol=1e-4 * np.abs(expected).max()):
        raise RejectedError("it gave a wrong result")
    return probe


@cache
def _product(
    rows: int, depth: int, columns: int, transposed: bool
) -> tuple[Floats, Floats, Floats]:
    left = _random(depth, rows).T if transposed else _random(rows, depth)
    right = _random(depth, columns)
    return left, right, np.ascontiguousarray(left @ right)


def _random(*shape: int) -> Floats:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)
