"""Setting cases aside for validation."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.dataset import Dataset
from brisknet.errors import BrisknetError


def hold_out(data: Dataset, fraction: float, seed: int, stratify: bool) -> tuple[Dataset, Dataset]:
    """(training, validation). Stratified, it leaves every class at least one case to train on."""
    if data.groups is not None:
        return _by_groups(data, data.groups[data.cases], fraction, seed, stratify)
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


def _by_groups(
    data: Dataset, groups: NDArray[np.intp], fraction: float, seed: int, stratify: bool
) -> tuple[Dataset, Dataset]:
    """Whole groups in a random order, up to the nearest to the fraction, and never all or none."""
    weights = data.chosen_weights()
    sizes = np.bincount(groups if weights is None else groups[weights > 0])
    order = np.random.default_rng(seed).permutation(np.flatnonzero(sizes))
    if len(order) < 2:
        raise BrisknetError("validation by groups needs at least two of them, and there is one")
    order = _spare(order, groups, data.targets[data.cases].ravel()) if stratify else order[:-1]
    last = np.abs(np.cumsum(sizes[order]) - fraction * sizes.sum()).argmin()
    held = np.isin(groups, order[: last + 1])
    return data.select(data.cases[~held]), data.select(data.cases[held])


def _spare(
    order: NDArray[np.intp], groups: NDArray[np.intp], labels: NDArray[Any]
) -> NDArray[np.intp]:
    """All but the last group of each class."""
    places = np.full(groups.max() + 1, -1)
    places[order] = np.arange(len(order))
    lasts = np.full(int(labels.max()) + 1, -1)
    np.maximum.at(lasts, labels.astype(np.intp), places[groups])
    if not len(spare := np.delete(order, lasts[lasts >= 0])):
        raise BrisknetError(
            "No group can be held out for validation, as each is the only one with some class. "
            "Choose other groups, or turn early stopping off."
        )
    return spare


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
