"""What every part of lowering for the GPU needs: where a step's operations find their arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from brisknet.kernels.cuda.builder import Array, CudaTask, CudaValue
from brisknet.model.randomness import DropoutSpec, dropout_threshold, is_kept, sample_key
from brisknet.model.step import Gradient, Step, Update, parameter_of


def learns(step: Step) -> bool:
    return any(isinstance(each, Gradient | Update) for each in step.operations)


def loss_accumulator_of(step: Step) -> Array:
    """Return the array that a step's loss is accumulated in.

    Each operation adds to a place of its own, so that no sum depends on which ran first.
    """
    return Array.of("loss_accumulator", (len(step.operations), 1), np.float64)


class CudaContext:
    """The state of lowering one step for one size of batch."""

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
        """The updates that are still to be lowered, by parameter."""

    def buffer(self, name: str) -> Array:
        if name in self.aliases:
            return self.aliases[name]
        extent = self.step.extents.get(name)
        return Array.of(name, (self.rows, *(extent.shape if extent else [self.step.widths[name]])))

    def state(self, name: str) -> Array:
        """Return a parameter, gradient or moment."""
        return Array.of(name, self.shapes[parameter_of(name, self.shapes)])

    def loss_accumulator(self, operation: object) -> Array:
        """Return an operation's own place in the loss accumulator."""
        place = next(place for place, each in enumerate(self.step.operations) if each is operation)
        return loss_accumulator_of(self.step).reshaped(1, -1).columns(place, 1)

    def flag_if_not_finite(self, code: CudaTask, value: CudaValue, operation: object) -> None:
        """Emit a check that makes the loss NaN if a value is not finite."""
        with code.when(code.call("!isfinite", value)):
            code[self.loss_accumulator(operation), 0, 0] = value * 0


def key_of_row(code: CudaTask, seed: int, row: CudaValue) -> CudaValue:
    """Emit the random key of the sample in a row of the batch."""
    key: CudaValue = sample_key(code.whole(seed), code.of_batch("step"), code.sample(row))
    return key


def keeps_unit(code: CudaTask, drop: DropoutSpec, row: CudaValue, unit: CudaValue) -> CudaValue:
    """Emit the test of whether dropout keeps a unit."""
    limit = code.whole(dropout_threshold(drop.rate))
    kept: CudaValue = is_kept(key_of_row(code, drop.seed, row), unit, limit)
    return kept
