"""What follows from a panel's histories: its seasons, horizon and lags, and which inputs help."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from brisknet.config.choices import MOST_LAGS
from brisknet.data.forecasts.calendar import find_cycles
from brisknet.data.forecasts.encoding import PanelEncoding
from brisknet.data.forecasts.panel import Counts, Panel, Variable
from brisknet.data.forecasts.units import row_means, shares_of
from brisknet.data.sequences.lagged import Values
from brisknet.data.timing.steps import DAY, YEAR

_LONGEST_SEASON, _LONGEST_SECOND_SEASON, _LONGEST_SOUGHT = 1440, 700, 400
_USUAL_HORIZON, _LONGEST_USUAL_HORIZON = 6, 60
_MOST_STEPS, _MOST_VALUES = 10_000, 400_000
"""Of each series, and of them all, to judge by."""
_MOST_PAST_INPUTS, _LONGEST_LEAD, _MOST_TESTED = 8, 64, 20_000
_BEYOND_CHANCE = 4.0
"""In standard errors."""
_UNLIKE_LEVELS = 3


def usual_horizon(panel: Panel) -> int:
    """Give one season, if that is not very long."""
    seasons = panel.timetable.step.seasons or _seasons(panel, _sample(panel)[..., 0], None)
    return min(seasons[0], _LONGEST_USUAL_HORIZON) if seasons else _USUAL_HORIZON


def encoding_for(panel: Panel, horizon: int | None, lags: int | None) -> PanelEncoding:
    """Choose all that the user has not."""
    windows, horizon = _sample(panel), horizon or usual_horizon(panel)
    seasons = _seasons(panel, windows[..., 0], lags)
    cycle = seasons[-1] if seasons else 1
    lags = -(-max(lags or _lags(panel, horizon, seasons), 2) // cycle) * cycle
    inputs = _inputs(panel, windows, lead_of(horizon, lags, seasons), seasons)
    return PanelEncoding(
        *(panel.timing, (panel.variables[0], *inputs), horizon, lags, seasons),
        find_cycles(panel, seasons),
        float(np.clip(np.median(_deviation(shares_of(windows[..., 0]))), 0.01, 1)),
    )


def lead_of(horizon: int, lags: int, seasons: tuple[int, ...]) -> int:
    """Count the latest steps of a past input that a network reads."""
    return min(lags, max(2 * horizon, *seasons[:1], 12), _LONGEST_LEAD)


def _sample(panel: Panel) -> Values:
    """Give the latest steps of enough series to judge by."""
    back = min(int(panel.lengths.max()), _MOST_STEPS)
    floats = len(panel) * back * -(-len(panel.variables) // 16)
    return panel.select(slice(None, None, floats // _MOST_VALUES + 1)).windows(back)


def _lags(panel: Panel, horizon: int, seasons: tuple[int, ...]) -> int:
    """Look back over several horizons and seasons, and for days over a year if there are two."""
    step, season = panel.timetable.step, seasons[0] if seasons else 1
    wanted = [5 * horizon, 32, min(8 * season, max(4 * season, 200)), *(4 * it for it in seasons)]
    if step.seasons and step.size <= DAY:
        wanted.append(100)
    year = step.seasons[-1] if step.seasons and step.size == DAY else 0
    if year and np.median(panel.lengths) >= 1.5 * year:
        wanted.append(round(year * (1 + 28 * DAY / YEAR)))
    useful = max(int(panel.lengths.max()), 3 * horizon, 2 * max(seasons, default=1), 16)
    return min(max(wanted), useful, MOST_LAGS)


def _seasons(panel: Panel, targets: Values, lags: int | None) -> tuple[int, ...]:
    """Take the calendar's seasons, or where it has none that shows, the series' own."""
    longest = min(np.quantile(panel.lengths, 0.9) - 1, _LONGEST_SEASON, (lags or np.inf) / 2)
    seasons, step = panel.timetable.step.seasons, panel.timetable.step
    if seasons or not step.dated:
        own = _strongest_period(targets)
        if own and not any(each % own == 0 or own % each == 0 for each in seasons):
            seasons = (own,)
    first, *others = [each for each in seasons if each <= longest] or [0]
    limit = min(np.median(panel.lengths) / 3, _LONGEST_SECOND_SEASON)
    return (first, *(it for it in others if it % first == 0 and it <= limit)) if first else ()


def _strongest_period(targets: Values) -> int | None:
    """Find the shortest period at which the series resemble themselves nearly the most.

    Changes show a rough pattern amid a trend, and levels show a smooth one amid noise.
    """
    changes = np.diff(targets, axis=1)
    longest = min(_LONGEST_SOUGHT, int(np.quantile((~np.isnan(targets)).sum(axis=1), 0.9) / 2.4))
    if longest < 2:
        return None
    steps, count = np.arange(2, longest + 1), max((~np.isnan(changes)).sum(), 1)
    straight = targets - row_means(changes)[:, None] * np.arange(targets.shape[1])
    for values, least in (changes, 0.06), (straight, 0.3):
        alike = _autocorrelation(values, longest + 2)
        dips = np.minimum.accumulate(alike)[steps - 1]
        is_peak = (alike[steps] > alike[steps - 1]) & (alike[steps] >= alike[steps + 1])
        heights = alike[steps] * (is_peak & (alike[steps] - dips > 1.5 * least))
        if (best := heights.max()) > max(least, 1.2 * _BEYOND_CHANCE / count**0.5) and (
            values is straight or best > 0.25 or _autocorrelation(straight, longest).min() > -0.3
        ):
            return int(steps[np.argmax(heights >= 0.7 * best)])
    return None


def _autocorrelation(values: Values, count: int) -> Values:
    """Give the mean autocorrelation of some series, at each lag from 0."""
    scaled, size = _standardised(values).clip(-3, 3), 2 * (values.shape[1] + count)
    sums = np.fft.irfft((np.abs(np.fft.rfft(np.nan_to_num(scaled), size)) ** 2).sum(axis=0))
    return np.asarray(sums[:count] / (sums[0] or 1))


def _inputs(
    panel: Panel, windows: Values, lead: int, seasons: tuple[int, ...]
) -> Iterator[Variable]:
    """Yield the inputs that are worth having, each with its scale."""
    if len(panel.variables) == 1:
        return
    lows, own = panel.ranges()[0], list(enumerate(panel.variables))
    past = [at for at, it in own if it.role == "past" and not it.categories]
    evidence = dict(zip(past, _leads(windows[..., [0, *past]], lead, seasons))) if past else {}
    best = sorted(evidence, key=evidence.__getitem__, reverse=True)[:_MOST_PAST_INPUTS]
    for at, variable in own[1:]:
        firsts, is_named = lows[~np.isnan(lows[:, at]), at], variable.is_asked_for
        if variable.role == "known":
            yield _scaled(variable, windows[..., at], firsts.min(initial=1) > 0)
        elif variable.role == "static":
            kinds = len(np.unique(firsts))
            if kinds > 1 and (is_named or not variable.categories or 2 * kinds <= len(panel)):
                yield _scaled(variable, firsts[None], firsts.min() > 0)
        elif at in past and (is_named or (at in best and evidence[at] > _BEYOND_CHANCE)):
            yield variable


def _scaled(variable: Variable, values: Values, is_positive: bool) -> Variable:
    """Standardise a number by how it varies within a row, after a logarithm if levels differ."""
    if variable.categories or not len(values := values[~np.isnan(values).all(axis=1)]):
        return variable
    levels = row_means(values) if variable.role == "known" else values
    is_logged = bool(is_positive and np.nanmax(levels) > _UNLIKE_LEVELS * np.nanmin(levels))
    values = np.log(values) if is_logged else values
    scale = float(np.sqrt(np.mean(_deviation(values) ** 2)) or np.nanstd(values) or 1)
    return replace(variable, centre=float(np.nanmean(values)), scale=scale, is_logged=is_logged)


def _leads(windows: Values, lead: int, seasons: tuple[int, ...]) -> list[float]:
    """Give for each input the best evidence that it tells of the target's next changes.

    As in Granger's test, only what the target's own past leaves unexplained counts.
    """
    changes = np.diff(np.moveaxis(windows, 2, 0), axis=2)
    changes = np.array([_standardised(each).clip(-4, 4) for each in changes])
    series, steps = np.nonzero(~np.isnan(changes[0]))
    series, steps = (each[:: len(series) // _MOST_TESTED + 1, None] for each in (series, steps))
    own = np.unique(
        [*range(1, 9), *(it * turn + by for it in seasons for turn in (1, 2) for by in (-1, 0, 1))]
    )
    own = own[own <= len(steps) // 4]
    if (freedom := len(steps) - len(own) - 2) < 5:
        return [0.0] * (len(changes) - 1)

    def earlier(values: Values, lags: Counts) -> Values:
        return np.nan_to_num(np.where(steps >= lags, values[series, (steps - lags).clip(0)], 0))

    past = earlier(changes[0], own)
    inverse = np.linalg.pinv(np.einsum("si,sj->ij", past, past))

    def unexplained(values: Values) -> Values:
        left = values - np.einsum("si,ij->sj", past, inverse @ np.einsum("si,sj->ij", past, values))
        return np.asarray(left / np.linalg.norm(left, axis=0).clip(1e-6))

    target = unexplained(changes[0][series, steps])
    inputs = (unexplained(earlier(each, np.arange(1, lead + 1))) for each in changes[1:])
    best = (min(np.abs((each * target).sum(axis=0)).max(), 1 - 1e-9) for each in inputs)
    return [float(each * np.sqrt(freedom / (1 - each**2))) for each in best]


def _deviation(values: Values) -> Values:
    centred = values - row_means(values)[:, None]
    size = np.maximum(row_means(np.abs(centred)), 1e-300)
    return np.asarray(size * np.sqrt(row_means((centred / size[:, None]) ** 2)))


def _standardised(values: Values) -> Values:
    deviations = _deviation(values)[:, None]
    is_flat = deviations <= 1e-9 * row_means(np.abs(values))[:, None]
    return np.asarray((values - row_means(values)[:, None]) / np.where(is_flat, np.inf, deviations))
