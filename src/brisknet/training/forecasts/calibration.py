"""A forecaster's held-out origins, and the members' shares and intervals that follow."""

from dataclasses import replace

import numpy as np

from brisknet.backends.hardware import Hardware
from brisknet.backends.series_predictor import forecast
from brisknet.data.forecasts.encoding import PanelEncoding
from brisknet.data.forecasts.panel import Counts, Panel
from brisknet.data.sequences.lagged import Values
from brisknet.model.bands import FORECAST, LEVELS, Calibration
from brisknet.model.forecasting import TAIL
from brisknet.model.model import Model

_MOST_ORIGINS, _MOST_OUTCOMES = 10_000, 1_000_000
_MOST_COMPARED, _BY_CHANCE, _SHARPNESS, _SHARPEST = 2000, 0.3, 6, 30
_OWN = 100 * (1 - 2 * TAIL)
_USUAL = np.array([0, 0.09, 0.18, 0.28, 0.38, 0.49, 0.62, 0.78, 0.88, 1])
_USUAL = np.append(_USUAL, [1.15, 1.37, 1.56, 1.74, 2.03, 2.28, 2.73, 3.23, 4.65])
"""The widths at each of the `LEVELS` by Student's t with 5 degrees of freedom, where 80% has 1."""
_WIDEST, _UNTRIED = 30, 1.15
"""The most that an error counts, in widths; and the stretch to expect, since the networks have
seen the errors that their own widths are of."""
_WORTH_OF_THE_NETWORKS, _WORTH_OF_ALL_STEPS, _WORTH_OF_THE_USUAL = 8, 100, 100
"""In independent errors: the evidence that each is given against what was held out."""


def held_out_steps(panel: Panel, horizon: int) -> Counts:
    """Count each series' latest steps to hold out: an eighth or a horizon, and at most a third."""
    return np.asarray(np.minimum(np.maximum(panel.lengths // 8, horizon), panel.lengths // 3))


def held_out_origins(panel: Panel, horizon: int) -> Panel:
    """Give the series again for some origins, from which only held-out steps are forecast."""
    held = held_out_steps(panel, horizon)
    counts = np.where(held > 0, (held - horizon + 1).clip(1), 0)
    most = max(min(_MOST_ORIGINS, _MOST_OUTCOMES // horizon), 1)
    every = int(counts.sum() // (8 * most)) + 1  # a long series' origins are thinned out first
    origins = panel.moved(-held).rolling(-(-counts // every), every)
    origins = origins.select(np.sort(np.random.default_rng(0).permutation(len(origins))[:most]))
    has_history = ~np.isnan(origins.at(np.arange(len(origins)), np.zeros(1, np.int64))[:, 0])
    return origins.select(has_history & ~np.isnan(origins.outcomes(horizon)).all(axis=1))


def weighted(model: Model, origins: Panel, hardware: Hardware) -> Model:
    """Give each member a share by how far its held-out error is behind the least.

    A lead that chance could explain counts for nothing.
    """
    encoding = _encoding_of(model)
    origins = origins.select(slice(None, None, len(origins) // _MOST_COMPARED + 1))
    if not len(origins):
        return model
    plain, outcomes = _plain(encoding, ()), origins.outcomes(encoding.horizon)
    alone = (replace(model, members=(each,), calibration=plain) for each in model.members)
    forecasts = (forecast(each, origins, hardware)[FORECAST] for each in alone)
    errors = np.array([np.nansum(np.abs(each - outcomes), axis=1) for each in forecasts])
    series = np.unique(origins.starts, return_inverse=True)[1]
    errors = np.array([np.bincount(series, each) for each in errors])
    errors = (errors / np.maximum(errors.mean(axis=0), 1e-300)).mean(axis=1)
    evidence = _independent(origins, encoding.horizon) ** 0.5
    behind = (errors - errors.min() - _BY_CHANCE / evidence).clip(0)
    shares = np.exp(-min(_SHARPNESS * evidence, _SHARPEST) * behind)
    return replace(model, shares=tuple((shares / shares.sum()).tolist()))


def calibrated(
    model: Model, origins: Panel, hardware: Hardware, levels: tuple[float, ...]
) -> Calibration:
    """Find by how much each step's interval must be stretched to hold each share of the outcomes.

    This is conformal prediction. With few outcomes, it leans on the networks' own widths.
    """
    plain = _plain(encoding := _encoding_of(model), levels)
    if not len(origins):
        return plain
    own = forecast(replace(model, calibration=plain), origins, hardware, [_OWN])
    middle, low, high = own.values()
    errors = origins.outcomes(encoding.horizon) - middle
    widths = np.where(errors > 0, high - middle, middle - low)
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.where(high > low, np.abs(errors) / widths, np.nan).clip(max=_WIDEST)
    scores[(low == 0) & (errors <= 0)] *= 0.8  # an end that is at zero stays there a while
    if not (is_scored := ~np.isnan(scores)).any():
        return plain
    independent = _independent(origins, encoding.horizon)
    everywhere = _stretch(scores[is_scored], _UNTRIED, independent, _WORTH_OF_THE_NETWORKS)
    by_step = np.array(
        [
            _stretch(each[kept], everywhere, independent * kept.mean(), _WORTH_OF_ALL_STEPS)
            for each, kept in zip(scores.T, is_scored.T)
        ]
    )
    seen = np.quantile((scores / by_step)[is_scored], LEVELS / 100)
    beyond = independent * encoding.horizon**0.5 * (1 - LEVELS / 100) / (2 * TAIL)
    trust = beyond / (beyond + _WORTH_OF_THE_USUAL)
    shape = trust * seen / (seen[LEVELS == _OWN] + 1e-6) + (1 - trust) * _USUAL
    return Calibration(
        levels, by_step.round(6), np.maximum.accumulate(shape * (LEVELS > 0)).round(6)
    )


def _encoding_of(model: Model) -> PanelEncoding:
    assert isinstance(model.encoding, PanelEncoding)
    return model.encoding


def _plain(encoding: PanelEncoding, levels: tuple[float, ...]) -> Calibration:
    return Calibration(levels, np.ones(encoding.horizon), _USUAL)


def _independent(origins: Panel, horizon: int) -> float:
    """Guess how many independent errors a step has. The origins of one series share outcomes."""
    series = len(set(origins.starts.tolist()))
    return float(series + (len(origins) - series) / horizon**0.5 / 2)


def _stretch(scores: Values, usual: float, evidence: float, worth: float) -> float:
    """Give the factor that holds the networks' own share of some scores, shrunk towards `usual`."""
    if not len(scores):
        return usual
    trust = evidence / (evidence + worth)
    return float(max(np.quantile(scores, _OWN / 100), 0.05) ** trust * usual ** (1 - trust))
