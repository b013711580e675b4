"""The steps of a series that have no reading: the numbers that only mark one, and estimates.

Each function takes one column of several series end to end, and where each series starts.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from brisknet.data.column_source import Source
from brisknet.data.messages import counted
from brisknet.data.sequences.lagged import Values

_USUAL_MARK = re.compile(r"-?(9{2,}(\.9+)?|8{4,}|3276[78]|65535|214748364[78]|.*e\+[2-9]\d+)")
_FEWEST_READINGS = 5
"""Among fewer distinct values, only a usual mark that is wildly far away stands out."""
_PLAUSIBLE = 100
"""Below this, a number such as 99 is often a true reading."""
_WILD, _MOST_WILD = 50, 2
"""So many times the others' range away, one or two values are a fault whatever their digits."""
_LONGEST_FILL, _STEPS_PER_WEIGHT, _MOST_FITTED = 200, 8, 4000
_RIDGE = 1e-4


def remark_on_marks(found: Values, name: str, first: str) -> str:
    """Say that some of a column's values were marks, and where the first of them is."""
    distinct = np.unique(found)[:3]
    verbs = ("lie", "they count") if len(distinct) > 1 else ("lies", "it counts")
    return (
        f"{' and '.join(f'{each:g}' for each in distinct)} in {name!r} {verbs[0]} far from every "
        f"reading, so {verbs[1]} as missing ({counted(len(found), 'row')}, first at {first})"
    )


def marks_in(
    values: Values,
    starts: NDArray[np.int64],
    known: Collection[float] = (),
    learnt: Source | None = None,
) -> tuple[NDArray[np.bool_], tuple[float, ...]]:
    """Find the values that are no readings: where they are, and which numbers they are.

    A mark lies beyond all the readings of its series. Spikes differ in size, and so are none.
    `known` has training's marks, and `learnt` the range of its readings.
    """
    seen = None
    if learnt and learnt.low is not None and learnt.high is not None:
        seen = learnt.low, learnt.high
    parts, marks = np.split(values, starts[1:]), dict.fromkeys(known)
    for part in parts:
        while (mark := _mark_of(part, marks, seen)) is not None:
            marks[mark] = None
    found = [np.isin(part, list(marks)) for part in parts]
    for part, where in zip(parts, found) if marks else ():
        readings = part[~where & ~np.isnan(part)]
        where &= (part < readings.min(initial=np.inf)) | (part > readings.max(initial=-np.inf))
    return np.concatenate(found), tuple(marks)


def _mark_of(
    series: Values, known: Collection[float], seen: tuple[float, float] | None
) -> float | None:
    """Give the lowest or the highest value of a series, if that is a mark."""
    distinct = np.setdiff1d(series[~np.isnan(series)], list(known))
    if len(distinct) <= _FEWEST_READINGS:
        return _mark_among_few(distinct)
    width = distinct[-2] - distinct[1]
    for value, nearest, fifth in (distinct[[0, 1, 5]], distinct[[-1, -2, -6]]):
        places, gap = np.flatnonzero(series == value), abs(value - nearest)
        if not value or (seen and _is_near(value, *seen)):
            continue
        if 0 < value < _PLAUSIBLE and len(places) == 1:
            is_mark = gap > _WILD * width
        elif _USUAL_MARK.fullmatch(f"{value:.10g}"):
            widths = 3 if len(places) == 1 or 0 < value < _PLAUSIBLE else 1
            is_mark = gap > widths * width or value < 0 <= nearest < 2 * gap
        elif value < 0 and len(places) > 1 and not _recur_evenly(places):
            is_mark = gap > 2 * width or (nearest >= 0 and gap > 3 * abs(fifth - nearest))
        else:
            is_mark = gap > _WILD * width and len(places) <= _MOST_WILD
        if is_mark:
            return float(value)
    return None


def _mark_among_few(distinct: Values) -> float | None:
    if len(distinct) < 3:
        return None
    for value, others in ((distinct[0], distinct[1:]), (distinct[-1], distinct[:-1])):
        is_wild = np.abs(others - value).min() > _WILD * np.ptp(others)
        if is_wild and _USUAL_MARK.fullmatch(f"{value:.10g}"):
            return float(value)
    return None


def _is_near(value: float, low: float, high: float) -> bool:
    return low - (high - low) * (low < 0) <= value <= 2 * high - low


def _recur_evenly(places: NDArray[np.intp]) -> bool:
    """Tell whether steps come at an even interval, as a monthly payment does."""
    intervals = np.diff(places)
    usual = np.median(intervals)
    return bool(len(intervals) > 2 and usual > 1 and (abs(intervals - usual) <= 0.1 * usual).all())


def fill_weights(values: Values, starts: NDArray[np.int64], lags: int) -> tuple[float, ...]:
    """Fit the weights by which the latest steps best estimate the next.

    They add up to 1, and so suit a series of any level and size.
    """
    owners = starts.searchsorted(np.arange(len(values)), side="right") - 1
    ages = np.arange(len(values)) - starts[owners]
    length = min(lags, _LONGEST_FILL, len(values) // _STEPS_PER_WEIGHT)
    steps = np.flatnonzero((ages >= length) & ~np.isnan(values))
    if length < 2 or len(steps) < 4 * length:
        return ()
    steps, weights = steps[:: len(steps) // _MOST_FITTED + 1], np.zeros(0)
    for _ in range(3 if np.isnan(values).any() else 1):  # each fit fills the next one's gaps
        windows = filled(values, starts, weights.tolist())[steps[:, None] + np.arange(-length, 1)]
        offsets = windows - windows[:, -2:-1]
        own = owners[steps]
        sizes = np.bincount(own, np.abs(offsets).mean(axis=1))[own] / np.bincount(own)[own]
        offsets /= np.where(sizes > 0, sizes, 1)[:, None]
        products = np.einsum("si,sj->ij", offsets[:, :-2], offsets)
        ridge = _RIDGE * len(steps) * np.eye(length - 1)
        earlier = np.linalg.solve(products[:, :-2] + ridge, products[:, -1])
        weights = np.append(earlier, 1 - earlier.sum())
    return tuple(weights.round(9).tolist())


def filled(values: Values, starts: NDArray[np.int64], weights: Sequence[float]) -> Values:
    """Estimate each missing step from those before it alone, so that none gives the future away.

    With no weights, the latest value is repeated. Each series must start with a value.
    """
    if not len(gaps := np.flatnonzero(np.isnan(values))):
        return values
    values, own = values.copy(), np.array(weights or [1.0])
    firsts = starts[starts.searchsorted(gaps, side="right") - 1]
    turns = np.arange(len(gaps)) - gaps.searchsorted(firsts)
    by_turn = np.argsort(turns, kind="stable")
    for each in np.split(by_turn, np.cumsum(np.bincount(turns))[:-1]):  # a gap of every series
        before = values[np.maximum(gaps[each, None] + np.arange(-len(own), 0), firsts[each, None])]
        latest, low, high = before[:, -1], before.min(axis=1), before.max(axis=1)
        estimate, room = latest + (before - latest[:, None]) @ own, (high - low) / len(own) * 2
        values[gaps[each]] = estimate.clip(
            np.where(low < 0, low - room, (low - room).clip(0)), high + room
        )
    return values
