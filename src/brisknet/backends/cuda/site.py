"""Where a step's operations find their arrays, for one size of batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from brisknet.kernels.cuda.arrays import Array
from brisknet.kernels.cuda.task import Task
from brisknet.kernels.cuda.values import Value
from brisknet.model import dropout
from brisknet.model.step import Dropout, Gradient, Step, Update, parameter_of


def learns(step: Step) -> bool:
    return any(isinstance(each, Gradient | Update) for each in step.operations)


def tally_of(step: Step) -> Array:
    """Each operation adds to a place of its own, so that no sum depends on which ran first."""
    return Array.of("tally", (len(step.operations), 1), np.float64)


class Site:
    def __init__(
        self, step: Step, shapes: Mapping[str, tuple[int, ...]], rows: int, pixels: np.dtype[Any]
    ) -> None:
        self.step, self.rows, self.pixels = step, rows, pixels
        self.shapes, self.learns = shapes, learns(step)
        self.aliases: dict[str, Array] = {}
        """Buffers that are another in a new shape."""
        self.updates = {
            each.parameter: each for each in step.operations if isinstance(each, Update)
        }
        """Those that are still to be made."""

    def buffer(self, name: str) -> Array:
        if name in self.aliases:
            return self.aliases[name]
        extent = self.step.extents.get(name)
        return Array.of(name, (self.rows, *(extent.shape if extent else [self.step.widths[name]])))

    def state(self, name: str) -> Array:
        """A parameter, gradient or moment."""
        return Array.of(name, self.shapes[parameter_of(name, self.shapes)])

    def tally(self, operation: object) -> Array:
        place = next(place for place, each in enumerate(self.step.operations) if each is operation)
        return tally_of(self.step).reshaped(1, -1).columns(place, 1)

    def flag_if_not_finite(self, code: Task, value: Value, operation: object) -> None:
        with code.when(code.call("!isfinite", value)):
            code[self.tally(operation), 0, 0] = value * 0


def sample_key(code: Task, seed: int, row: Value) -> Value:
    key: Value = dropout.sample_key(code.whole(seed), code.of_batch("step"), code.case(row))
    return key


def is_kept(code: Task, drop: Dropout, row: Value, unit: Value) -> Value:
    limit = code.whole(dropout.threshold(drop.rate))
    kept: Value = dropout.is_kept(sample_key(code, drop.seed, row), unit, limit)
    return kept
