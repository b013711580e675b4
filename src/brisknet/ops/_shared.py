"""What the operations have in common: their arguments, and a memory of their plans."""

import threading
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from brisknet.backends.cpu.team import allowed_threads
from brisknet.config.settings import check_one
from brisknet.errors import BrisknetError
from brisknet.tuning.defaults import useful_threads

_Planned = TypeVar("_Planned")

_MOST_PLANS = 64
_WAKING_COST = 16
"""Helpers may be asleep, so a single call needs this much more work than a training step."""


class Plans(threading.local, Generic[_Planned]):
    """Each Python thread has its own, as a routine serves one caller at a time."""

    def __init__(self) -> None:
        self.routines: dict[Hashable, _Planned] = {}

    def remember(self, key: Hashable, routine: _Planned) -> _Planned:
        if len(self.routines) >= _MOST_PLANS:
            del self.routines[next(iter(self.routines))]
        self.routines[key] = routine
        return routine


def shares_for(multiply_adds: int, n_jobs: int | None) -> int:
    check_one("n_jobs", n_jobs)
    return min(allowed_threads(n_jobs), useful_threads(multiply_adds // _WAKING_COST))


def real_array(values: ArrayLike, name: str, dimensions: int) -> NDArray[Any]:
    array = np.asarray(values)
    if array.ndim != dimensions or array.dtype.kind not in "biuf":
        raise BrisknetError(
            f"{name} must be a {dimensions}-D array of real numbers, "
            f"not {array.dtype} of the shape {array.shape}"
        )
    return array
