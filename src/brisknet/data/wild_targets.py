"""Telling a slip or a mark such as 9999 among a regression's targets from a true long tail.

One wild target can rule a squared error, so its row is left out. A long tail must stay, or the mean
would be biased. In a tail, the steps between the largest values grow steadily; a wild value lies
beyond a gap that those steps cannot explain.
"""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.primitives import subsample

_FEWEST_JUDGED, _TAIL = 20, 30
_UNLIKELY_GAP = 12
"""In units of the tail's index. A true tail has such a gap in about one set of 25,000."""
_LEAST_RATIO = 3
_SHARE_OF_SLIPS, _SHARE_OF_MARKS = 0.005, 0.2
_MARK = re.compile(r"-?9{2,}(\.9+)?")
_BY_CHANCE = 1e-3


def plausible_range(values: NDArray[Any]) -> tuple[float, float]:
    """Give the bounds outside which a target is wild."""
    values = np.sort(subsample(values).astype(float))
    return -_upper_bound(-values[::-1]), _upper_bound(values)


def are_explained(wild: NDArray[np.float32], others: NDArray[np.float32]) -> bool:
    """Tell whether some rows are so alike in one input that they must be a group of their own.

    Their targets are then no slips, however far they lie from those of the `others`.
    """
    between = ((others >= wild.min(axis=0)) & (others <= wild.max(axis=0))).sum(axis=0)
    share, count = (between.min() + 1) / (len(others) + 1), len(wild)
    return bool(wild.shape[1] * count * share ** (count - 1) < _BY_CHANCE)


def _upper_bound(ascending: NDArray[np.float64]) -> float:
    """Find the lowest unlikely gap among the highest values, or else where one would begin."""
    rows = len(ascending)
    origin = ascending[rows // 4]
    excess = (ascending[ascending > origin] - origin)[::-1]
    if len(excess) < _FEWEST_JUDGED:
        return math.inf
    logs, most = np.log(excess), max(2, _SHARE_OF_SLIPS * rows)
    for beyond in (np.flatnonzero(-np.diff(logs) > math.log(_LEAST_RATIO))[::-1] + 1).tolist():
        are_few = beyond - _marks_atop(ascending) <= most and len(logs) - beyond >= _FEWEST_JUDGED
        if are_few and logs[beyond - 1] > (bound := _reach(logs[beyond:], beyond)):
            return float(origin + math.exp(bound))
    return float(origin + np.exp(min(_reach(logs, 1), 700)))


def _reach(logs: NDArray[np.float64], beyond: int) -> float:
    """Give the logarithm up to which a tail may have so many more values, by Hill's estimate."""
    tail = logs[: min(_TAIL, len(logs) // 2) + 1]
    index = float(np.mean(tail[:-1] - tail[-1]))
    return float(tail[0]) + max(math.log(_LEAST_RATIO), _UNLIKELY_GAP * index / beyond)


def _marks_atop(ascending: NDArray[np.float64]) -> int:
    """Count the rows of the highest value, if it is a row of nines, which may mean "unknown".

    Among prices such as 49 and 4.99 it is one more price.
    """
    top, count = ascending[-1], int(np.count_nonzero(ascending == ascending[-1]))
    is_mark = _MARK.fullmatch(f"{top:.6g}") and count <= _SHARE_OF_MARKS * len(ascending)
    if not is_mark:
        return 0
    others = np.unique(ascending[:-count][ascending[:-count] != 0])[-_TAIL:]
    return 0 if 2 * sum(f"{each:.6g}".endswith("9") for each in others) > len(others) else count
