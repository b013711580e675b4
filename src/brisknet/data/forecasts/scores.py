"""The errors of a panel's forecasts, series by series, beside those of seasonal naive."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.forecasts.encoding import PanelEncoding
from brisknet.data.forecasts.panel import STEPS_AT_ONCE, Panel
from brisknet.data.scratch import in_pieces
from brisknet.data.sequences.lagged import Values

_MOST_LISTED = 100


@dataclass(frozen=True, eq=False)
class PanelScores:
    """Scores forecasts from some origins on the readings that followed.

    A series may have several origins, which stand together and start with its earliest.
    """

    encoding: PanelEncoding
    origins: Panel
    bands: Mapping[str, Values]
    """The forecasts, and then the two ends of each interval."""

    @cached_property
    def series(self) -> Panel:
        """Each series at its earliest origin."""
        return self.origins.select(np.flatnonzero(np.diff(self._owners, prepend=-1)))

    def by_series(self) -> dict[str, NDArray[Any]]:
        """Give a column for each score. One that a series cannot have is NaN."""
        (_, forecasts), *ends = self.bands.items()
        naive = {f"naive_{name}": it for name, it in self._relative(self._naive).items()}
        columns = {"steps": self._counts.astype(np.int64), **self._relative(forecasts), **naive}
        for (name, low), (_, high) in zip(ends[::2], ends[1::2]):
            is_inside = (low <= self._actual) & (self._actual <= high)
            columns[name.replace("lo", "coverage")] = 100 * self._means(is_inside)
        return columns

    def figures(self) -> dict[str, Any]:
        """Give the means over the series, and those that do worst beside their baseline."""
        own, forecasts = self.by_series(), next(iter(self.bands.values()))
        means = {name: _mean(each) for name, each in own.items() if name != "steps"}
        theirs = {name: means.pop(f"naive_{name}") for name in ("mase", "smape")}
        errors = {name: means.pop(name) for name in theirs} | self._absolute(forecasts)
        judge = "mase" if errors["mase"] is not None else "smape"
        baseline = {"name": "seasonal naive", "season": self.encoding.season}
        figures = {
            "rows": int(self._counts.sum()),
            **errors,
            **means,
            "baseline": baseline | theirs | self._absolute(self._naive),
            "beats_baseline": (errors[judge] or 0) < (theirs[judge] or 0) or not errors[judge],
        }
        return figures | self._listing(own) if len(self.series) > 1 else figures

    @cached_property
    def _owners(self) -> NDArray[np.intp]:
        return np.asarray(np.cumsum(np.diff(self.origins.starts, prepend=-1) != 0) - 1)

    @cached_property
    def _actual(self) -> Values:
        return self.origins.outcomes(self.encoding.horizon)

    @cached_property
    def _counts(self) -> Values:
        return np.bincount(self._owners, (~np.isnan(self._actual)).sum(axis=1)).astype(float)

    @cached_property
    def _scales(self) -> Values:
        changes = self.series.mean_changes(self.encoding.season)
        return np.where(changes > 0, changes, np.nan)

    @cached_property
    def _naive(self) -> Values:
        """Repeat the latest reading at the same place in the season, or else the very latest."""
        lags, season, parts = self.encoding.lags, self.encoding.season, []
        for piece in in_pieces(len(self.origins), STEPS_AT_ONCE // lags + 1):
            readings = self.origins.select(piece).windows(lags)[..., 0]
            same = _last_of(readings.reshape(len(readings), -1, season))
            same = np.where(np.isnan(same), _last_of(readings[..., None]), same)
            parts.append(same[:, np.arange(self.encoding.horizon) % season])
        return np.nan_to_num(np.concatenate(parts))

    def _means(self, terms: NDArray[Any]) -> Values:
        sums = np.bincount(self._owners, np.where(np.isnan(self._actual), 0, terms).sum(axis=1))
        return np.asarray(sums / np.where(self._counts > 0, self._counts, np.nan))

    def _relative(self, forecasts: Values) -> dict[str, Values]:
        errors, sizes = np.abs(forecasts - self._actual), np.abs(forecasts) + np.abs(self._actual)
        smape = 200 * self._means(errors / np.where(sizes > 0, sizes, 1))
        return {"mase": self._means(errors) / self._scales, "smape": smape}

    def _absolute(self, forecasts: Values) -> dict[str, float | None]:
        errors = np.abs(forecasts - self._actual)
        unit = float(np.nanmax(errors)) or 1.0
        return {
            "rmse": unit * float(np.sqrt(np.nanmean((errors / unit) ** 2))),
            "mae": _mean(errors),
        }

    def _listing(self, own: Mapping[str, Values]) -> dict[str, Any]:
        ours, theirs = own["mase"], own["naive_mase"]
        scored = np.flatnonzero(~np.isnan(ours))
        worst = scored[np.argsort(-(ours / (ours + theirs + 1e-300))[scored], kind="stable")]
        listed = [
            {"series": self.series.name_of(each)}
            | {
                name: float(own[name][each])
                for name in ("mase", "naive_mase", "smape", "naive_smape")
            }
            for each in worst[:_MOST_LISTED]
        ]
        counts = {"series": len(self.series), "series_beating_baseline": int((ours < theirs).sum())}
        return counts | {"by_series": listed}


def _last_of(values: Values) -> Values:
    """Give the last reading along the second of three axes."""
    places = np.isnan(values[:, ::-1]).argmin(axis=1, keepdims=True)
    return np.take_along_axis(values[:, ::-1], places, axis=1)[:, 0]


def _mean(values: Values) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else None
