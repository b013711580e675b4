"""What a regression knows of its errors on held-out rows, and the quantiles that follow from it.

A quantile is the prediction, plus the row's spread times a quantile of the errors in units of
their spread. Those are kept for a few predictions, since errors are skewed near a floor or a cap.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet import math as bm
from brisknet.allowed import listed
from brisknet.errors import BrisknetError
from brisknet.expressions import Tensor
from brisknet.model.network import Net

SCORES = np.linspace(-4, 4, 41)
"""The levels at which errors are kept, as the scores of a normal distribution."""
_MOST_LEVELS = 1000


@dataclass(frozen=True)
class Errors:
    """The quantiles of one target's errors around some predictions, in the target's units."""

    knots: tuple[float, ...]
    """The predictions, rising."""
    quantiles: tuple[tuple[float, ...], ...]
    """For each knot, a rising value for each of `SCORES`."""

    def around(
        self,
        prediction: Tensor,
        spread: Tensor,
        levels: Sequence[float],
        store: Callable[[NDArray[np.float64]], Tensor] = np.asarray,
    ) -> Tensor:
        """Compute or trace the quantiles at these levels, which lie along a last axis.

        They are sums of rising rows with weights of at least 0, so not even rounding crosses them.
        """
        scores, total = [NormalDist().inv_cdf(each) for each in levels], 0.0
        for place, (knot, row) in enumerate(zip(self.knots, self.quantiles)):
            weight: Tensor = 1.0
            for other in self.knots[max(0, place - 1) : place] + self.knots[place + 1 : place + 2]:
                weight = bm.clip((prediction - other) / (knot - other), 0, weight)
            total = total + weight * store(np.interp(scores, SCORES, row))
        return prediction + spread * total


@dataclass(frozen=True)
class Intervals:
    """All that turns a regression's predictions into quantiles."""

    errors: tuple[Errors, ...]
    """One for each target."""
    spread: Net | None
    """Gives each row's size of error from the inputs. Without it, that is 1."""


def checked_levels(given: Any) -> tuple[float, ...]:
    """Check the levels of some quantiles."""
    levels = listed(given.tolist() if hasattr(given, "tolist") else given)
    are_shares = all(isinstance(each, Real) and 0 < float(each) < 1 for each in levels)
    if not (are_shares and 0 < len(levels) <= _MOST_LEVELS):
        raise BrisknetError(
            f"quantiles must be 1 to {_MOST_LEVELS:,} numbers above 0 and below 1, such as "
            f"[0.05, 0.95], not {given!r:.60}"
        )
    return tuple(map(float, levels))


def ends_of(percent: float) -> tuple[float, float]:
    """Give the levels of the two ends of a central interval."""
    return round(0.5 - percent / 200, 12), round(0.5 + percent / 200, 12)
