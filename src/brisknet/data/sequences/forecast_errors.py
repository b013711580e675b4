"""The errors of forecasts, series by series, beside those of the seasonal naive forecast."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from brisknet.data.sequences.lagged import Values
from brisknet.data.sequences.series import Samples, Series

_FEWEST_TRIED, _MOST_TRIED, _LONGEST_TRIED = 200, 10_000, 400
_CLEARLY_BETTER = 0.95
_ROUNDING = 1e-9
_MOST_LISTED = 100
_BY_CHANCE = 2.5**2 / 2
"""A lead in log-likelihood that is smaller than this, as of 2.5 standard errors, may be chance."""


@dataclass(frozen=True, eq=False)
class ForecastErrors:
    """Scores forecasts of some samples in the series' own units, on the readings alone.

    Sums are kept for each series and output, so that a large series cannot hide a small one.
    """

    series: Series
    samples: Samples

    def figures(self, forecasts: Values) -> dict[str, Any]:
        """Give the scores, with the baseline's, and each series' own if there are several."""
        baseline, naive = (self.series.naive(self.samples, each) for each in (self.season, 1))
        ours, theirs, plain = (
            self._mean(self._rmse(each)) for each in (forecasts, baseline, naive)
        )
        margin = math.exp(-_BY_CHANCE / self._independent_errors(forecasts))
        figures = {
            "rows": len(self.samples),
            **self._measures(forecasts),
            "skill": 1 - ours / theirs if theirs > _ROUNDING else None,
            "naive_rmse": self._measures(naive)["rmse"],
            "baseline": {
                "name": "seasonal naive",
                "season": self.season,
                **self._measures(baseline),
            },
            "beats_baseline": ours < min(theirs, plain) * margin,
        }
        return (
            figures | self._by_series(forecasts, baseline)
            if len(self.series.names) > 1
            else figures
        )

    def standardised(self, forecasts: Values) -> tuple[Values, Values]:
        """Scale the targets and forecasts so that their plain R² is the mean of each series'."""
        centres, squares = (each[self._owners] for each in self._moments)
        scale = np.sqrt(np.where(squares > 0, squares, np.inf))
        actual, predicted = ((each - centres) / scale for each in (self._actual, forecasts))
        return np.nan_to_num(actual), np.where(np.isnan(actual), 0, predicted)

    @cached_property
    def season(self) -> int:
        """The steps after which the series best repeats itself, or 1 if it has no season.

        It is one that the calendar implies, or without a calendar any. The lags have no say in it,
        so that models of one series have one baseline.
        """
        series, count = self.series, len(self.series.values)
        step, horizon = series.encoding.timing.step, series.encoding.horizon
        lengths = np.diff(series.starts, append=count)
        seasons = range(2, min(int(lengths.max()) // 4, _LONGEST_TRIED) + 1)
        tried = min(count, max(_MOST_TRIED // horizon, _FEWEST_TRIED))
        latest = np.random.default_rng(0).choice(count, tried, replace=False)
        latest = latest[latest + horizon < (series.starts + lengths)[series.spans.owners(latest)]]
        values = series.values[:, : series.encoding.forecast]
        actual = values[latest[:, None] + np.arange(1, horizon + 1)]
        scales = self._changes(1)[series.spans.owners(latest), None]
        best, least = 1, np.inf
        for season in (1, *(step.seasons if step and step.dated else seasons)):
            errors = np.abs(values[series.earlier(latest, season)] - actual)
            error = (errors / np.where(scales > 0, scales, np.inf)).sum()
            if error < _CLEARLY_BETTER * least - _ROUNDING:
                best, least = season, error
        return best

    @cached_property
    def _actual(self) -> Values:
        return self.series.targets(self.samples)

    @cached_property
    def _owners(self) -> Any:
        return self.series.spans.owners(self.samples)

    @cached_property
    def _counts(self) -> Values:
        return self._sums(~np.isnan(self._actual))

    @cached_property
    def _moments(self) -> tuple[Values, Values]:
        """The mean of each series' and output's targets, and their squared distances from it."""
        centres = self._sums(self._actual) / self._counts.clip(1)
        squares = self._sums((self._actual - centres[self._owners]) ** 2)
        return centres, np.where(squares > self._counts * (1e-14 * centres) ** 2, squares, 0)

    @cached_property
    def _scales(self) -> Values:
        """What a series' errors are divided by: its mean change over a season, or else a step."""
        seasonal, plain = self._changes(self.season), self._changes(1)
        return np.where(seasonal > _ROUNDING * plain, seasonal, plain)

    def _independent_errors(self, forecasts: Values) -> float:
        """Estimate how many independent errors the scored readings amount to.

        Errors of one horizon, or of several series at one time, may move together. The variance of
        their sum shows how many of them are as good as one.
        """
        series, encoding = self.series, self.series.encoding
        errors = (forecasts - self._actual).reshape(len(self.samples), encoding.horizon, -1)
        sizes = self._rmse(forecasts)[self._owners, None]
        errors = np.nan_to_num(errors / np.where(sizes > 0, sizes, np.inf))
        ages = np.append(series.starts[1:], len(series.values))[self._owners] - self.samples
        together = np.square(np.bincount(ages, errors.sum(axis=(1, 2)))).sum()
        steps = np.unique(self.samples[:, None] + encoding.lags + np.arange(encoding.horizon))
        readings = series.known[steps, : encoding.forecast].sum()
        return float(readings / max(together / max(np.square(errors).sum(), _ROUNDING), 1))

    def _changes(self, season: int) -> Values:
        """Give the mean size of each series' and column's changes over so many steps."""
        series = self.series
        readings = np.where(series.known, series.values, np.nan)[:, : series.encoding.forecast]
        changes = np.full(readings.shape, np.nan)
        changes[season:] = np.abs(readings[season:] - readings[: max(len(readings) - season, 0)])
        steps = np.arange(len(readings))
        changes[steps - series.starts[series.spans.owners(steps)] < season] = np.nan
        counts = np.add.reduceat(~np.isnan(changes), series.starts, dtype=float)
        return np.asarray(np.add.reduceat(np.nan_to_num(changes), series.starts) / counts.clip(1))

    def _sums(self, terms: Any) -> Values:
        """Add up terms of (samples, outputs) for each series, leaving out NaN."""
        count = len(self.series.names)
        return np.column_stack(
            [np.bincount(self._owners, it, count) for it in np.nan_to_num(terms).T]
        )

    def _by_column(self, terms: Values) -> Values:
        """Average terms over each series' samples and horizon, or give NaN where it has none."""
        shape = len(self.series.names), self.series.encoding.horizon, -1
        sums, counts = (
            each.reshape(shape).sum(axis=1) for each in (self._sums(terms), self._counts)
        )
        return np.asarray(sums / np.where(counts > 0, counts, np.nan))

    def _rmse(self, forecasts: Values) -> Values:
        return np.sqrt(self._by_column((forecasts - self._actual) ** 2))

    def _mean(self, errors: Values) -> float:
        """Average scaled errors over the series. One that never changes has no scale, nor a say."""
        scales = self._scales
        counted = (scales > 0) & ~np.isnan(errors)
        return float((errors[counted] / scales[counted]).mean()) if counted.any() else 0.0

    def _measures(self, forecasts: Values) -> dict[str, float]:
        errors, squares = forecasts - self._actual, self._moments[1]
        unexplained = self._sums(errors**2)[squares > 0] / squares[squares > 0]
        return {
            "rmse": float(np.sqrt(np.nanmean(errors**2))),
            "mae": float(np.nanmean(np.abs(errors))),
            "r2": 1 - float(unexplained.mean()) if len(unexplained) else 0.0,
            "mase": self._mean(self._by_column(np.abs(errors))),
        }

    def _by_series(self, forecasts: Values, baseline: Values) -> dict[str, Any]:
        """Count the series that beat their baseline, and list those that do worst beside it."""
        scored = np.flatnonzero(self._counts.any(axis=1))
        ours, theirs = (
            np.nanmean(self._rmse(each)[scored], axis=1) for each in (forecasts, baseline)
        )
        worst = np.argsort(-ours / np.maximum(ours + theirs, np.finfo(float).tiny), kind="stable")
        names = [self.series.names[each] for each in scored]
        listed = [
            {"series": names[each], "rmse": float(ours[each]), "baseline_rmse": float(theirs[each])}
            for each in worst[:_MOST_LISTED]
        ]
        return {
            "series": len(scored),
            "series_beating_baseline": int((ours < theirs).sum()),
            "by_series": listed,
        }
