"""Learning a regression's intervals from its errors on rows that it was not trained on."""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import predictor_of
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Regression
from brisknet.data.encoding import line_of
from brisknet.model.intervals import SCORES, Errors, Intervals
from brisknet.model.network import Net
from brisknet.training.job import TrainingJob

Floats = NDArray[np.float64]

_MOST_ROWS, _MOST_FLOATS = 20_000, 1 << 24
_FEWEST_FOR_A_NETWORK = 100
_ROWS_FOR_A_KNOT, _MOST_KNOTS = 150, 10
_OPTIMISM = 15
"""Errors are widened by this over the rows, since those also chose the epochs and the spreads."""
_WILD = 0.995
"""Errors are cut to this quantile for the network, so that a few cannot rule it."""
_LEVELS = np.array([NormalDist().cdf(each) for each in SCORES])


def intervals_from(
    job: TrainingJob, held: Dataset, outputs: NDArray[np.float32], fit: Callable[[Dataset], Net]
) -> Intervals:
    """Learn the intervals from held-out rows and their outputs.

    `fit` trains the network of spreads, on sizes of errors whose mean is 1.
    """
    decoding = job.decoding
    assert isinstance(decoding, Regression)
    most = min(_MOST_ROWS, _MOST_FLOATS * len(held.features) // max(1, held.features.size))
    every = slice(None, None, len(held) // max(most, _FEWEST_FOR_A_NETWORK) + 1)
    held, outputs = held.select(held.samples[every]), outputs[every]
    features, weights = held.features[held.samples], held.chosen_weights()
    trend = line.at(features) if (line := line_of(job.encoding)) else 0
    predicted = decoding.decode((outputs + trend).astype(float)).reshape(outputs.shape)
    errors = decoding.unscaled(held.targets[held.samples] + trend) - predicted
    network, sizes = None, np.abs(errors).clip(max=np.quantile(np.abs(errors), _WILD, axis=0))
    if len(held) >= _FEWEST_FOR_A_NETWORK and sizes.any():
        relative = np.where(sizes.any(axis=0), sizes / sizes.mean(axis=0).clip(1e-300), 1)
        network = fit(Dataset.whole(features, relative.astype(np.float32), weights))
        errors = errors / predictor_of(network).outputs(features, Hardware(1)).clip(1e-30)
    errors = errors * (1 + _OPTIMISM / max(len(held), _FEWEST_FOR_A_NETWORK))
    weights = np.ones(len(held), np.float32) if weights is None else weights
    own = (_errors(*each, weights.astype(float)) for each in zip(predicted.T, errors.T))
    return Intervals(tuple(own), network)


def _errors(predicted: Floats, errors: Floats, weights: Floats) -> Errors:
    """Find the errors' quantiles at some knots, from the rows whose predictions are near each."""
    count = min(max(1, len(errors) // _ROWS_FOR_A_KNOT), _MOST_KNOTS)
    knots = np.unique(np.quantile(predicted, (np.arange(count) + 0.5) / count, method="nearest"))
    order = np.argsort(errors)
    nearness = (np.interp(predicted[order], knots, each) for each in np.eye(len(knots)))
    rows = (_quantiles(errors[order], weights[order] * each) for each in nearness)
    return Errors(tuple(knots.tolist()), tuple(tuple(each.tolist()) for each in rows))


def _quantiles(rising: Floats, weights: Floats) -> Floats:
    """Give weighted quantiles, with room for one more row as in conformal prediction.

    Beyond the least and the greatest value, they go on as a normal distribution's would.
    """
    rising, weights = rising[weights > 0], weights[weights > 0]
    if len(rising) < 2:
        return np.full(len(SCORES), rising.sum())
    another = np.square(weights).sum() / weights.sum()
    levels = (weights.cumsum() + (another - weights) / 2) / (weights.sum() + another)
    quantiles, median = np.interp(_LEVELS, levels, rising), np.interp(0.5, levels, rising)
    within = SCORES.clip(*np.interp(levels[[0, -1]], _LEVELS, SCORES))
    factors = np.divide(SCORES, within, out=np.ones(len(SCORES)), where=within != 0).clip(1)
    return np.maximum.accumulate(median + (quantiles - median) * factors)
