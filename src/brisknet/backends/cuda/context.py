"""What every part of lowering for the GPU needs: where a step's operations find their arrays."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from brisknet.kernels.cuda.builder import Array, CudaTask, CudaValue
from brisknet.model.randomness import DropoutSpec, dropout_threshold, is_kept, sample_key
from brisknet.model.stages import Extent
from brisknet.model.step import (
    EmbeddingGradient,
    Loop,
    Step,
    Update,
    gradient_of,
    gradients_made_by,
    names_in,
    parameter_of,
)
from brisknet.model.views import View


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
        self.shapes, self.learns = shapes, step.learns
        self.time: int | None = None
        """The step that a scan has come to."""
        self.aliases: dict[str, str] = {}
        """Buffers that are the memory of another, perhaps in a new shape."""
        self.updates = {
            each.parameter: each for each in step.operations if isinstance(each, Update)
        }
        """The updates that are still to be lowered, by parameter."""
        self.fusable = _updated_as_soon_as_summed(step)
        self.begun: set[str] = set()
        """The parameters whose gradients hold something of this batch."""

    def is_batched(self, name: str) -> bool:
        return name in self.step.widths and name not in self.step.unbatched

    def buffer(self, name: str) -> Array:
        """Return a buffer or a parameter as a matrix: within a scan, its rows at that time."""
        whole = self._whole(name)
        if self.time is None:
            return whole
        width, positions = whole.shape[1], self.step.positions.get(name, 1)
        return whole.reshaped(-1, positions, width).with_axes([0, 2]).moved(self.time * width)

    def images(self, name: str, extent: Extent) -> Array:
        return self.buffer(name).reshaped(-1, *extent.shape)

    def view(self, view: View, samples: int) -> Array:
        """Return a view's values, with a first axis for the samples."""
        whole, view = self._whole(view.buffer), view.sliced(0, self.time or 0, view.shape[0])
        (offset, strides), (first, steps) = view.resolved(whole.shape[1]), view.resolved(0)
        last = first + sum((size - 1) * step for size, step in zip(view.shape, steps))
        return replace(
            whole,
            shape=(samples, *view.shape),
            strides=(whole.size // self.rows if self.is_batched(view.buffer) else 0, *strides),
            offset=offset,
            part=(whole.shape[1], range(first, last + 1)),
        )

    def _whole(self, name: str) -> Array:
        if name not in self.step.widths:
            state = self.state(name)
            return state.reshaped(-1, state.shape[-1])
        rows = (self.rows if self.is_batched(name) else 1) * self.step.positions.get(name, 1)
        return Array.of(self.aliases.get(name, name), (rows, self.step.widths[name]))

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


def _updated_as_soon_as_summed(step: Step) -> set[str]:
    """Name the parameters whose gradient is one sum, after which only their update needs either."""
    others = [each for each in step.operations if not isinstance(each, Update)]
    last_use = {name: place for place, each in enumerate(others) for name in names_in(each)}
    sums = [
        (name, place, each)
        for place, each in enumerate(others)
        for name in gradients_made_by(each, step)
    ]
    counts = Counter(name for name, _, _ in sums)
    return {
        name
        for name, place, each in sums
        if counts[name] == 1 and last_use.get(gradient_of(name), 0) <= place
        # The other tasks of a loop or of an embedding's part may yet read the parameter.
        if last_use.get(name, -1) + isinstance(each, Loop) <= place
        if not isinstance(each, EmbeddingGradient)
    }


def key_of_row(code: CudaTask, seed: int, row: CudaValue) -> CudaValue:
    """Emit the random key of the sample in a row of the batch."""
    key: CudaValue = sample_key(code.whole(seed), code.of_batch("step"), code.sample(row))
    return key


def keeps_unit(code: CudaTask, drop: DropoutSpec, row: CudaValue, unit: CudaValue) -> CudaValue:
    """Emit the test of whether dropout keeps a unit."""
    limit = code.whole(dropout_threshold(drop.rate))
    kept: CudaValue = is_kept(key_of_row(code, drop.seed, row), unit, limit)
    return kept
