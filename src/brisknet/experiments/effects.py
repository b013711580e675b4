"""What a column does to predictions at each of its values, and whether it gives the target away."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.encoding import ByColumn, Encoding, Selected
from brisknet.data.primitives import (
    SQUASHED_RANGE,
    Coded,
    Missing,
    OneHot,
    Squashed,
    Standardised,
    Words,
)

Floats = NDArray[np.float64]

LEAK = 0.95
"""A column that alone explains this share of the target's variance may be a leak."""
_MOST_BINS, _MOST_CATEGORIES, _FEWEST_TO_JUDGE = 10, 12, 30


def effect_of(
    encoding: Encoding, column: int, features: NDArray[np.float32], contributions: Floats
) -> list[dict[str, Any]]:
    """Give a column's mean contribution at each of some values, with the rows that have it.

    Numbers rise, in groups of like size, and a date is its seconds. Categories and words are the
    commonest, from the highest effect down.
    """
    numbers, named = _values(encoding, column, features)

    def point(value: float | str, rows: NDArray[np.bool_]) -> dict[str, Any]:
        return {
            "value": value,
            "rows": int(rows.sum()),
            "effect": float(contributions[rows].mean()),
        }

    commonest = sorted(named, key=lambda name: -named[name].sum())[:_MOST_CATEGORIES]
    points = [point(name, named[name]) for name in commonest if named[name].any()]
    points.sort(key=lambda each: -each["effect"])
    if not len(present := numbers[~np.isnan(numbers)]):
        return points
    if len(edges := np.unique(present)) > _MOST_BINS:
        shares = np.arange(1, _MOST_BINS + 1) / _MOST_BINS
        edges = np.unique(np.quantile(present, shares, method="inverted_cdf"))
    bins = edges.searchsorted(numbers)  # a gap comes after them all
    groups = (bins == each for each in range(len(edges)))
    return [point(float(np.median(numbers[rows])), rows) for rows in groups] + points


def _values(
    encoding: Encoding, column: int, features: NDArray[np.float32]
) -> tuple[Floats, dict[str, NDArray[np.bool_]]]:
    """Undo a column's encoding, into its numbers and the rows of each value that has a name."""
    if isinstance(encoding, Selected):
        kept = int(encoding.kept.searchsorted(column))
        return features[:, kept] * encoding.scales[kept], {}
    if not isinstance(encoding, ByColumn):
        return features[:, column].astype(float), {}
    numbers, named, name = np.full(len(features), np.nan), {}, encoding.sources[column].name
    for primitive, place in (each for each in encoding.places if each[0].name == name):
        own = features[:, place].astype(float)
        match primitive:
            case Standardised():
                numbers = _unscaled(own[:, 0], primitive.mean, primitive.scale)
            case Squashed():
                room = (1 - np.square(own[:, 0] / SQUASHED_RANGE)).clip(1e-12)
                numbers = _unscaled(own[:, 0] / np.sqrt(room), primitive.centre, primitive.scale)
            case Missing():
                numbers[own[:, 0] > 0], named["(missing)"] = np.nan, own[:, 0] > 0
            case Words():
                named = dict(zip(primitive.words, own.T > 0))
            case OneHot() | Coded():
                codes = own @ np.arange(1, primitive.width + 1)
                labels = ("(missing or new)", *primitive.categories)
                named = {labels[int(each)]: codes == each for each in np.unique(codes)}
    return numbers, named


def _unscaled(values: Floats, centre: float, scale: float) -> Floats:
    """Undo a scaling, and round off what float32 has added."""
    return np.round(values * scale + centre, 5 - int(np.ceil(np.log10(abs(scale)))))


def explained_alone(column: NDArray[np.float32], targets: NDArray[Any]) -> float:
    """Give the share of the targets' variance that one column's inputs explain, in any way.

    Sorted by the column, neighbours then have like targets (as in Chatterjee's coefficient). Equal
    values come in a random order, since the file may be sorted by its target.
    """
    rows = np.random.default_rng(0).permutation(len(column))
    if len(rows) < _FEWEST_TO_JUDGE:
        return 0.0
    targets = targets[rows[np.lexsort(column[rows].T[::-1])]]
    if targets.ndim == 1:
        by_chance = 1 - np.square(np.bincount(targets + 1) / len(rows)).sum()
        unavoidable = len(np.unique(targets)) - 1
        changes = (np.count_nonzero(np.diff(targets)) - unavoidable) / len(rows)
        return float(1 - changes / by_chance) if by_chance > 0 else 0.0
    shares = [_of_quantity(each.astype(float)) for each in targets.T if np.ptp(each)]
    return max(shares, default=0.0)


def _of_quantity(values: Floats) -> float:
    """Judge by ranks, so that a long tail neither hides a leak nor feigns one."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - counts / 2)[places]
    steps = np.square(np.diff(ranks))
    return float(1 - (steps.sum() - steps.max()) / len(steps) / (2 * ranks.var()))
