"""The samples that a step is taken with, and the numbers that change from batch to batch."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.model.arithmetic import Tensor

BATCH_SCALARS = ("scale", "credit", "rate", "solver_rate")


@dataclass(frozen=True)
class Batches:
    """Consecutive batches of `size` samples, the last maybe short, and what varies between them.

    Each scalar is one number for all the batches or an array with one for each.
    """

    samples: NDArray[np.int64]
    size: int
    first_step: int = 0
    """The first batch's number in the whole run. It keys dropout."""
    scale: Tensor = 1.0
    """Multiplies errors and the L2 penalty: one over the batch's total weight gives a mean."""
    credit: Tensor = 1.0
    """Multiplies the batch's loss and penalty in the tally."""
    rate: Tensor = 0.0
    solver_rate: Tensor = 0.0
    """The learning rate times the solver's own factor."""
    owned: range | None = None
    """If other processes take all the samples that are not in it."""

    @cached_property
    def is_own(self) -> NDArray[Any]:
        assert self.owned is not None
        return (self.samples >= self.owned.start) & (self.samples < self.owned.stop)

    @cached_property
    def own_samples(self) -> NDArray[np.int64]:
        return self.samples if self.owned is None else self.samples[self.is_own]

    def __len__(self) -> int:
        return -(-len(self.samples) // self.size)

    def some(self, first: int, count: int) -> "Batches":
        own = slice(first, first + count)
        scalars = {
            name: np.broadcast_to(getattr(self, name), len(self))[own] for name in BATCH_SCALARS
        }
        samples = self.samples[own.start * self.size : own.stop * self.size]
        return Batches(samples, self.size, self.first_step + first, **scalars, owned=self.owned)

    def __getitem__(self, index: int) -> "Batches":
        if index >= len(self):
            raise IndexError(index)
        samples = self.samples[index * self.size : (index + 1) * self.size]
        scalars = {
            name: float(np.broadcast_to(getattr(self, name), len(self))[index])
            for name in BATCH_SCALARS
        }
        return Batches(samples, self.size, self.first_step + index, **scalars, owned=None)
