"""Setting samples aside for validation: by rows, by groups, or by runs of a sequence or a file."""

import math
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.data.dataset import Dataset, Spans
from brisknet.data.scratch import joined
from brisknet.errors import BrisknetError

_MOST_MAPPED_ROWS, _MOST_MAPPED_OUTPUTS = 1 << 18, 1 << 23
_FEWEST_HELD_CHUNKS = 2000
"""How many chunks of a large file to hold out, since it may be sorted by class."""


class Split(NamedTuple):
    """Some data without its held-out rows, and those rows."""

    training: Dataset
    held: Dataset


def hold_out(
    data: Dataset, fraction: float, seed: int, stratify: bool, turn: int = 0
) -> tuple[Dataset, Dataset]:
    """Split the data into (training, validation).

    Stratified, it leaves every class at least one sample to train on. Each `turn` holds out other
    rows or groups, as the folds of cross-validation do, until all have been.
    """
    if data.groups is not None:
        return _by_groups(data, data.groups[data.samples], fraction, seed, stratify, turn)
    if data.spans or data.mapped:
        return _by_runs(data, _affordable(data, fraction), seed + turn)
    candidates, count = _candidates(data, fraction, seed, stratify)
    if count < 2:
        raise BrisknetError(
            f"The validation set is too small: {fraction:g} of {len(data)} rows gives {count}. "
            "Raise validation_fraction, or turn early stopping off."
        )
    places = (2 * np.arange(count) + 1) * len(candidates) // (2 * count) + turn
    held = np.sort(candidates[places % len(candidates)])
    return data.select(np.setdiff1d(data.samples, held, assume_unique=True)), data.select(held)


def can_hold_out(data: Dataset, fraction: float, stratify: bool, least: int) -> bool:
    """Tell whether `hold_out` would give at least `least` samples for validation."""
    if data.spans or data.mapped:
        return fraction * len(data) >= least
    return _candidates(data, fraction, 0, stratify)[1] >= least


def _affordable(data: Dataset, fraction: float) -> float:
    """Lower the fraction of a large file, since validation holds all its outputs at once."""
    if not data.mapped:
        return fraction
    targets = data.targets
    outputs = int(targets.max()) + 1 if targets.ndim == 1 else targets.shape[1]
    return min(fraction, min(_MOST_MAPPED_ROWS, _MOST_MAPPED_OUTPUTS / outputs) / len(data))


def _by_runs(data: Dataset, fraction: float, seed: int) -> tuple[Dataset, Dataset]:
    """Hold out runs of samples: sequences, or chunks of a file.

    Each run is cut in two. For a run that is held out whole or not at all, the cut is at an end.
    """
    spans, mapped, gap = data.spans, data.mapped, 0
    if spans:
        bounds = spans.bounds(data.samples)
    else:
        assert mapped
        step = max(1, min(mapped.chunk_rows, int(fraction * len(data) / _FEWEST_HELD_CHUNKS)))
        bounds = np.append(np.arange(0, len(data), step), len(data))
    firsts, stops = bounds[:-1], bounds[1:]
    if spans and (spans.in_time or np.count_nonzero(stops > firsts) == 1):
        cuts, gap = stops - np.ceil(fraction * (stops - firsts)).astype(int), spans.overlap
    else:
        cuts = np.where(_held_runs(spans, stops > firsts, fraction, seed), firsts, stops)
    training, held = _samples_in(data, firsts, cuts - gap), _samples_in(data, cuts, stops)
    if not (len(training) and len(held)):
        raise BrisknetError(
            f"{len(data):,} windows are too few to hold out {fraction:g} of them for validation. "
            "Give more data, or turn validation off."
        )
    return data.select(training), data.select(held)


def _held_runs(
    spans: Spans | None, has_samples: NDArray[np.bool_], fraction: float, seed: int
) -> NDArray[np.bool_]:
    """Pick the runs to hold out, just as rows would be picked."""
    numbers, labels = np.arange(len(has_samples)), spans.labels if spans else None
    no_features = np.empty((len(numbers), 0), np.float32)
    runs = Dataset(no_features, numbers if labels is None else labels, None, numbers[has_samples])
    stratify = labels is not None
    if spans and (spans.groups is not None or not can_hold_out(runs, fraction, stratify, 2)):
        runs = replace(runs, groups=numbers if spans.groups is None else spans.groups)
    return np.isin(numbers, hold_out(runs, fraction, seed, stratify)[1].samples)


def _samples_in(data: Dataset, firsts: NDArray[Any], stops: NDArray[Any]) -> NDArray[np.int64]:
    """Gather the samples from each of `firsts` up to its stop."""
    firsts, stops = firsts[firsts < stops], stops[firsts < stops]
    touching = np.flatnonzero(firsts[1:] == stops[:-1])
    pairs = zip(np.delete(firsts, touching + 1).tolist(), np.delete(stops, touching).tolist())
    return joined(chain([data.samples[:0]], (data.samples[first:stop] for first, stop in pairs)))


def _by_groups(
    data: Dataset, groups: NDArray[np.intp], fraction: float, seed: int, stratify: bool, turn: int
) -> tuple[Dataset, Dataset]:
    """Hold out whole groups at random, up to the nearest to the fraction, but not all or none."""
    weights = data.chosen_weights()
    sizes = np.bincount(groups if weights is None else groups[weights > 0])
    order = np.random.default_rng(seed).permutation(np.flatnonzero(sizes))
    if len(order) < 2:
        raise BrisknetError("validation by groups needs at least two of them, and there is one")
    order = _spare(order, groups, data.targets[data.samples].ravel()) if stratify else order[:-1]
    last = -1
    for _ in range(turn + 1):
        order = np.roll(order, -last - 1)
        last = int(np.abs(np.cumsum(sizes[order]) - fraction * sizes.sum()).argmin())
    held = np.isin(groups, order[: last + 1])
    return data.select(data.samples[~held]), data.select(data.samples[held])


def _spare(
    order: NDArray[np.intp], groups: NDArray[np.intp], labels: NDArray[Any]
) -> NDArray[np.intp]:
    """List the groups that may be held out: all but the last one of each class."""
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
    """List the samples that may be held out, and how many to take at even steps through them."""
    candidates = np.random.default_rng(seed).permutation(data.samples)
    if data.sample_weights is not None:
        candidates = candidates[data.sample_weights[candidates] > 0]
    count = min(math.ceil(fraction * len(candidates)), len(candidates) - 1)
    if stratify:
        candidates = candidates[np.argsort(data.targets[candidates].ravel(), kind="stable")]
        _, firsts = np.unique(data.targets[candidates].ravel(), return_index=True)
        candidates = np.delete(candidates, firsts)
    return candidates, min(count, len(candidates))
