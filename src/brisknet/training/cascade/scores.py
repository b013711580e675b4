"""What a candidate is worth, and which way its value should move. `model.candidates` has the terms.

The sums come with a column for each candidate. The residual errors have a mean square of one.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.training.cascade.units import Doubles, Floats


class Verdict(NamedTuple):
    scores: NDArray[Any]
    pull: NDArray[Any]
    gain: NDArray[Any]


def covariance(sums: Floats, squares: Floats) -> Verdict:
    """Cascade-Correlation: the size of the covariance with each output's error, summed."""
    return Verdict(np.abs(sums).sum(axis=0), -np.sign(sums), np.zeros_like(squares))


@dataclass(frozen=True)
class ErrorRemoved:
    """Cascade 2: the share of the squared error that the candidate would remove.

    The published algorithm trains each candidate's output weights, and holds the others still.
    Here all are solved for, so a candidate earns nothing for what the network can already say.
    """

    projector: Doubles
    """From a candidate's sums with the frozen columns, its best imitation by them."""
    ridge: float

    def __call__(self, sums: Floats, squares: Floats) -> Verdict:
        pull = sums.astype(float)
        frozen, output_weights = pull[: len(self.projector)], pull[len(self.projector) :]
        imitation = self.projector @ frozen
        novelty = np.abs(squares - np.vecdot(imitation.T, frozen.T)) + self.ridge
        output_weights /= -novelty
        gain = np.vecdot(output_weights.T, output_weights.T)
        np.multiply(imitation, -gain, out=frozen)
        return Verdict(gain * novelty, pull, gain)
