"""Series as rows of lags with the steps ahead as their targets, and outputs back as forecasts.

The series are laid end to end with a place for every step, and each row is the steps that one
forecast starts from. `series_tables` makes them from a table.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from brisknet.data.arrays import as_float32, mean_and_scale
from brisknet.data.dataset import Dataset, Spans
from brisknet.data.decoding import Decoding, Regression
from brisknet.data.features import Features, RawRows
from brisknet.data.scratch import Spool, in_pieces
from brisknet.data.sequences.lagged import Lagged, Rescaling, Traits, Values, levels_and_spreads
from brisknet.errors import BrisknetError
from brisknet.memory import require_room

Samples = NDArray[np.int64]

_FLOATS_AT_ONCE, _MOST_COMPARED = 1 << 20, 1 << 24
_UNLIKE_SPREADS, _UNLIKE_LEVELS = 3, 3
"""Series are unlike beyond this ratio of their spreads, or so many spreads between their levels."""
_UNLIKE_LEVELS_OF_ONE_LAG = 30
"""Rescaling leaves nothing of a single step, so the network should see it for as long as it can."""
_FLATTEST, _HEAVIEST = 1e-3, 25
"""Of its series' usual spread, what a window needs to be learnt from; and its greatest weight."""
_MOST_PRECISE = 10
"""A series' weight is within this factor of the usual one's."""
_ROOM_ALONE, _ROOM_AMONG_OTHERS = 8, 2
"""How many times calmer or wilder than any in training a usual window may be. After one series,
such a window is more likely of that same series than of a new one."""
_DICKEY_FULLER, _WEAK_PULL = 14, 0.25
"""A random walk's steps times its pull to the mean are under the first, 19 times in 20."""
_SELDOM_NEGATIVE = 0.02
_ANY = float(np.finfo(np.float32).max)


@dataclass(frozen=True, eq=False)
class Series:
    """One or more series laid end to end. Row i starts at step i."""

    encoding: Lagged
    source: str
    values: Values
    """(steps, columns), with an estimate wherever there was no reading."""
    known: NDArray[np.bool_]
    """Which of the values are readings."""
    table_rows: NDArray[np.intp]
    """Where each step came from, or -1 if the table skips it."""
    starts: NDArray[np.int64]
    names: list[str]
    remarks: list[str]

    @cached_property
    def rows(self) -> Features:
        """The network's inputs, which are a view of the series unless some are rescaled."""
        encoding = self.encoding
        if not self._rescales:
            length = encoding.lags - encoding.differenced
            return RawRows.windows(self._frames(), length, encoding.mean, encoding.scale)
        spool = Spool.for_features(4 * len(self._windows) * encoding.width)
        for piece in self._pieces():
            inputs = (self._inputs(piece) - encoding.mean) / encoding.scale
            spool.add(as_float32(inputs.reshape(len(inputs), -1)))
        return spool.array()

    @cached_property
    def spans(self) -> Spans:
        counts = np.diff(self.starts, append=len(self.values)) - self.encoding.lags + 1
        return Spans(self.starts, counts, self.encoding.horizon - 1, in_time=True)

    def samples(self, with_targets: bool) -> Samples:
        """List the rows that end at a row of the table, or only those that can be learnt from.

        For that, at least half of its steps must have a reading, and half of those ahead.
        """
        lags, ahead = self.encoding.lags, self.encoding.horizon * with_targets
        samples = replace(self.spans, counts=self.spans.counts - ahead).samples()
        samples = samples[self.table_rows[samples + lags - 1] >= 0]
        if with_targets:
            known = np.append(0, self.known[:, : self.encoding.forecast].mean(axis=1).cumsum())
            before, after = np.diff(known[np.add.outer(samples, [0, lags, lags + ahead])]).T
            samples = samples[(before >= lags / 2) & (after >= ahead / 2)]
        if not len(samples):
            raise BrisknetError(
                f"{self.source} has no run of {lags + ahead:,} steps in which at least half have a "
                "value. Choose fewer lags, or a shorter horizon."
            )
        return samples

    def targets(self, samples: Samples) -> Values:
        """Give the readings that follow each sample up to the horizon, or NaN where none was."""
        ahead = np.where(
            self._ahead(self.known, samples), self._ahead(self.values, samples), np.nan
        )
        return ahead.reshape(len(samples), -1)

    def naive(self, samples: Samples, season: int = 1) -> Values:
        """Forecast each step as it was a season earlier, or else as the latest step."""
        steps = self.earlier(samples + self.encoding.lags - 1, season)
        return self.values[steps, : self.encoding.forecast].reshape(len(samples), -1)

    def earlier(self, latest: Samples, season: int) -> Samples:
        """Find the steps that the seasonal naive forecasts after some steps repeat."""
        steps = latest[:, None] + 1 - season + np.arange(self.encoding.horizon) % season
        is_there = steps >= self.starts[self.spans.owners(latest), None]
        return np.where(is_there, steps, latest[:, None])

    def forecasts(self, outputs: NDArray[Any], decoding: Decoding, samples: Samples) -> Values:
        """Turn the network's outputs for some samples into the series' own units."""
        encoding = self.encoding
        ahead = decoding.decode(outputs.astype(np.float64))
        ahead = ahead.reshape(len(samples), encoding.horizon, -1) + self._base(samples)
        ahead = self._rescaling(samples).outward(ahead)
        for column, traits in enumerate(encoding.traits[: encoding.forecast]):
            if traits.floored:
                is_floored = self._negatives(column, samples, 0, encoding.lags) == 0
                ahead[is_floored, :, column] = ahead[is_floored, :, column].clip(0)
        return ahead.reshape(len(samples), -1)

    def decoding(self, are_rates: bool = False) -> Regression:
        """Scale the outputs. A loss for counts takes rates, which must not be negative.

        Changes and rescaled steps can be, so their rates are what they have above the least.
        """
        encoding, samples = self.encoding, self.samples(with_targets=True)
        own, steps = encoding.sources[: encoding.forecast], range(1, encoding.horizon + 1)
        names = tuple(f"{each.name}+{step}" for step in steps for each in own)
        wanted, weights = self._wanted(samples)
        if are_rates:
            if self.values[:, : encoding.forecast].min() < 0:
                raise BrisknetError(f"{self.source}: this loss needs values of at least 0")
            means = tuple(wanted.min(axis=0).clip(max=0).tolist())
            scales = tuple(it or 1.0 for it in np.average(wanted - means, 0, weights).tolist())
        elif weights is None:
            means, scales = zip(*map(mean_and_scale, wanted.T))
        else:
            means = tuple(np.average(wanted, 0, weights).tolist())
            squares = np.average((wanted - means) ** 2, 0, weights)
            scales = tuple(np.where(squares > 0, np.sqrt(squares), 1.0).tolist())
        return Regression(wanted.shape[1], means, scales, names if encoding.named else ())

    def dataset(self, decoding: Decoding) -> Dataset:
        samples, weights = self.samples(with_targets=True), None
        wanted, own = self._wanted(samples)
        targets = np.zeros((len(self.rows), decoding.width), np.float32)
        targets[samples] = decoding.encode(wanted)
        if own is not None:
            weights = np.zeros(len(self.rows), np.float32)
            weights[samples] = own
        return Dataset(self.rows, targets, weights, samples, spans=self.spans)

    def scaled_to_fit(self) -> "Series":
        """Learn which windows are usual, which columns are floored, and the inputs' norms."""
        columns = range(self.encoding.columns)
        traits = tuple(map(self._traits, columns))
        series = replace(self, encoding=replace(self.encoding, traits=traits))
        mean, scale = np.transpose([mean_and_scale(each) for each in self._frames(True).T])
        if series.encoding.always_rescales:
            samples = self.spans.samples()
            inputs = series._inputs(
                samples[:: len(samples) * self.encoding.width // _FLOATS_AT_ONCE + 1]
            )
            for column in (each for each in columns if traits[each].usual is None):
                mean[column], scale[column] = mean_and_scale(inputs[:, :, column].ravel())
        return replace(self, encoding=replace(series.encoding, mean=mean, scale=scale))

    def drifts(self) -> bool:
        """Tell whether most series wander or have a trend, and so leave their past levels."""
        readings = np.where(self.known, self.values, np.nan)[:, : self.encoding.forecast]
        parts = np.split(readings, self.starts[1:])
        return bool(np.mean([_drifts(column) for each in parts for column in each.T]) >= 0.5)

    @cached_property
    def _windows(self) -> Values:
        """(rows, lags, columns)"""
        return sliding_window_view(self.values, self.encoding.lags, axis=0).transpose(0, 2, 1)

    @cached_property
    def _measures(self) -> tuple[Values, Values]:
        """Each row's levels and spreads."""
        levels, spreads = zip(*(levels_and_spreads(self._windows[each]) for each in self._pieces()))
        return np.concatenate(levels), np.concatenate(spreads)

    @cached_property
    def _rescales(self) -> bool:
        origin, unit, level = self._rescaling(self.spans.samples())
        return bool((origin != level).any() or (unit != 1).any())

    def _pieces(self) -> Iterator[slice]:
        return in_pieces(len(self._windows), _FLOATS_AT_ONCE // self._windows[0].size + 1)

    def _rescaling(self, rows: Samples | slice) -> Rescaling:
        return self.encoding.rescaling(*(each[rows] for each in self._measures))

    def _inputs(self, rows: Samples | slice) -> Values:
        windows = self._rescaling(rows).inward(self._windows[rows])
        return np.diff(windows, axis=1) if self.encoding.differenced else windows

    def _frames(self, within_series: bool = False) -> Values:
        if not self.encoding.differenced:
            return self.values
        changes = np.diff(self.values, axis=0)
        return np.delete(changes, self.starts[1:] - 1, axis=0) if within_series else changes

    def _ahead(self, steps: NDArray[Any], samples: Samples) -> NDArray[Any]:
        """Give the steps that follow each sample, as (samples, horizon, forecast columns)."""
        encoding = self.encoding
        require_room(
            6 * len(samples) * encoding.horizon * encoding.forecast, "forecasts so far ahead"
        )
        ahead = sliding_window_view(steps[:, : encoding.forecast], encoding.horizon, axis=0)
        return np.asarray(ahead[samples + encoding.lags].transpose(0, 2, 1))

    def _base(self, samples: Samples) -> Any:
        """Give what the outputs are added to, on the network's scale."""
        if not self.encoding.differenced:
            return 0.0
        latest = self.values[samples + self.encoding.lags - 1, None, : self.encoding.forecast]
        return self._rescaling(samples).inward(latest)

    def _wanted(self, samples: Samples) -> tuple[Values, Values | None]:
        """Give the outputs that the network should have, and if they are rescaled their weights.

        Rescaling magnifies the errors of a calm window. The weights undo that within each series,
        so that only the differences between the series are evened out.
        """
        rescaling = self._rescaling(samples)
        wanted = rescaling.inward(self._ahead(self.values, samples)) - self._base(samples)
        units, owners = rescaling.unit[:, : self.encoding.forecast], self.spans.owners(samples)
        if (units == 1).all() or not units.any():
            return wanted.reshape(len(samples), -1), None
        usual = np.column_stack([_means(each**2, owners)[owners] for each in units.T])
        shares = units**2 / np.where(usual > 0, usual, 1)
        wanted *= shares[:, None] > _FLATTEST**2
        wanted = wanted.reshape(len(samples), -1)
        weights = shares.min(axis=1).clip(_FLATTEST**2, _HEAVIEST)
        if self.encoding.always_rescales:
            weights *= self._precisions(samples, usual)[owners]
        return wanted, weights / weights.mean()

    def _precisions(self, samples: Samples, squared_units: Values) -> Values:
        """Weight each series by how little noise it has on the network's scale.

        Small series are often the noisiest, and would otherwise blur the pattern of the large.
        The noise is the error of repeating whichever lag suits the series best.
        """
        lags, values = self.encoding.lags, self.values[:, : self.encoding.forecast]
        some = slice(None, None, len(samples) * lags // _MOST_COMPARED + 1)
        steps, owners = samples[some] + lags, self.spans.owners(samples[some])
        scales = np.where(squared_units > 0, squared_units, np.inf)[some]
        noise = np.zeros(len(self.starts))
        errors = (np.square(values[steps] - values[steps - lag - 1]) for lag in range(lags))
        least = reduce(np.minimum, (_means((it / scales).mean(axis=1), owners) for it in errors))
        noise[: len(least)] = least
        usual = np.median(noise[noise > 0]) if noise.any() else 1.0
        ratios = usual / np.where(noise > 0, noise, usual)
        # With one lag the unit is a series' size, beside which its noise may be anything.
        return np.asarray(ratios if lags == 1 else ratios.clip(1 / _MOST_PRECISE, _MOST_PRECISE))

    def _negatives(self, column: int, samples: Samples, first: int, stop: int) -> Samples:
        """Count a column's negative values in some of the steps from each sample on."""
        before = np.append(0, np.cumsum(self.values[:, column] < 0))
        return np.asarray(before[samples + stop] - before[samples + first])

    def _traits(self, column: int) -> Traits:
        encoding, samples = self.encoding, self.spans.samples()
        levels, spreads = (each[samples, column] for each in self._measures)
        traits = replace(encoding.traits[column], floored=self._is_floored(column))
        if self._are_unlike(levels, spreads, self.spans.owners(samples)):
            return traits
        spread = float(spreads.mean())
        margin = np.ptp(levels) / 4 + spread / 2 + 2 * (spreads.max() - spread)
        if column >= encoding.forecast:  # an input's level may be the very thing that it tells
            margin *= 8
        room = _ROOM_ALONE if len(self.starts) == 1 else _ROOM_AMONG_OTHERS
        usual = (
            levels.min() - margin,
            levels.max() + margin,
            spreads.min() / room,
            spreads.max() * room,
        )
        if not spread:
            usual = -_ANY, _ANY, 0, _ANY
        low, high, least, most = map(float, usual)
        level = float(np.median(levels))
        return replace(traits, level=level, spread=spread or 1.0, usual=(low, high, least, most))

    def _are_unlike(self, levels: Values, spreads: Values, owners: Any) -> bool:
        """Tell whether the series differ too much in size to share one scale."""
        centres, most_apart = _means(levels, owners), _UNLIKE_LEVELS
        if self.encoding.lags == 1:
            spreads, most_apart = np.abs(levels - centres[owners]), _UNLIKE_LEVELS_OF_ONE_LAG
        sizes = _means(spreads, owners)
        if len(self.starts) == 1 or not sizes.any():
            return False
        sizes = sizes[sizes > 0]
        is_apart = np.ptp(centres) > most_apart * sizes.mean() and not self.encoding.differenced
        return bool(is_apart or sizes.max() > _UNLIKE_SPREADS * sizes.min())

    def _is_floored(self, column: int) -> bool:
        """Tell whether some series is never negative, and the others seldom turn so unannounced."""
        lags, samples = self.encoding.lags, self.samples(with_targets=True)
        if np.minimum.reduceat(self.values[:, column], self.starts).max() < 0:
            return False
        samples = samples[self._negatives(column, samples, 0, lags) == 0]
        turns = self._negatives(column, samples, lags, lags + 1)
        return bool(turns.sum() <= _SELDOM_NEGATIVE * len(samples))


def _means(values: Values, owners: NDArray[np.intp]) -> Values:
    return np.asarray(np.bincount(owners, values) / np.bincount(owners).clip(1))


def _drifts(values: Values) -> bool:
    """Tell whether a series wanders as a random walk does, or has a trend.

    A trend puts its first third and its last further apart than either is wide.
    """
    known = values[~np.isnan(values)]
    if len(known) < 6:
        return False
    pull = np.square(np.diff(known)).mean() / (2 * known.var() or 1)  # 1 - its autocorrelation
    if 0 < pull < min(_WEAK_PULL, _DICKEY_FULLER / len(known)):
        return True
    first, _, last = np.array_split(known, 3)
    return bool(abs(last.mean() - first.mean()) > (first.std() + last.std()) / 2)
