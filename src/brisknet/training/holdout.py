"""Setting cases aside for validation."""

import math

import numpy as np
from numpy.typing import NDArray

from brisknet.data.dataset import Dataset
from brisknet.errors import BrisknetError


def hold_out(data: Dataset, fraction: float, seed: int, stratify: bool) -> tuple[Dataset, Dataset]:
    """(training, validation). Stratified, it leaves every class at least one case to train on."""
    candidates, count = _candidates(data, fraction, seed, stratify)
    if count < 2:
        raise BrisknetError(
            f"The validation set is too small: {fraction:g} of {len(data)} rows gives {count}. "
            "Raise validation_fraction, or turn early stopping off."
        )
    held = np.sort(candidates[(2 * np.arange(count) + 1) * len(candidates) // (2 * count)])
    return data.select(np.setdiff1d(data.cases, held, assume_unique=True)), data.select(held)


def can_hold_out(data: Dataset, fraction: float, stratify: bool, least: int) -> bool:
    return _candidates(data, fraction, 0, stratify)[1] >= least


def _candidates(
    data: Dataset, fraction: float, seed: int, stratify: bool
) -> tuple[NDArray[np.int64], int]:
    """The cases that may be held out, and how many to take at even steps through them."""
    candidates = np.random.default_rng(seed).permutation(data.cases)
    if data.case_weights is not None:
        candidates = candidates[data.case_weights[candidates] > 0]
    count = min(math.ceil(fraction * len(candidates)), len(candidates) - 1)
    if stratify:
        candidates = candidates[np.argsort(data.targets[candidates].ravel(), kind="stable")]
        _, firsts = np.unique(data.targets[candidates].ravel(), return_index=True)
        candidates = np.delete(candidates, firsts)
    return candidates, min(count, len(candidates))
