"""The linear trends that a tabular regression carries beside its networks.

A network levels off beyond the values that it has seen, and later rows always lie beyond in time.
So a line is fitted along each date or running number, with the other inputs as controls. The
networks learn what is left, and prediction adds the line. It only goes on past an end of the
training rows if it still holds at that end.
"""

from dataclasses import replace
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data.dataset import Dataset
from brisknet.data.encoding import ByColumn, Encoding
from brisknet.data.primitives import Coded, Cycle, Squashed, Trend
from brisknet.training.holdout import Split
from brisknet.training.job import TrainingJob

Matrix: TypeAlias = NDArray[np.float64]

_MOST_ROWS, _MOST_CONTROLS = 20_000, 200
_STRETCHES, _SEASONS = 4, 12
_SAME_CLOCK = 0.95
"""A column that is correlated so closely with a trend's tells the same time."""
_CLEAR, _DOUBTFUL = 4.0, 2.5
"""In standard errors: a slope that is no chance, and one that speaks against another."""


def with_trends(job: TrainingJob, are_rates: bool, needs_levels: bool = False) -> TrainingJob:
    """Fit any slopes that the job's encoding lacks, and take its trends out of the targets.

    Rates must stay positive, so their trend only begins where the training rows end. So does that
    of a loss that `needs_levels`, and not only errors.
    """
    encoding = job.encoding
    if not isinstance(encoding, ByColumn):
        return job
    if any(isinstance(each, Trend) and not each.slopes for each in encoding.primitives):
        from brisknet.training.blas import one_blas_thread  # it needs SciPy, a slow import

        with one_blas_thread():
            data = job.held_out.training if job.held_out else job.data
            encoding = _with_slopes(encoding, data, are_rates, are_rates or needs_levels)
    if (line := encoding.line) is None:
        return replace(job, encoding=encoding)

    def rest(data: Dataset) -> Dataset:
        targets = data.targets - line.at(data.features)
        return replace(data, targets=targets.clip(0) if are_rates else targets)

    return replace(
        job,
        encoding=encoding,
        data=rest(job.data),
        validation=job.validation and rest(job.validation),
        held_out=job.held_out and Split(*map(rest, job.held_out)),
    )


def with_scaled_slopes(encoding: Encoding, factors: NDArray[np.float32]) -> Encoding:
    """Multiply each output's slopes by its factor."""
    if not isinstance(encoding, ByColumn):
        return encoding
    primitives = (
        _sloped(each, np.reshape(each.slopes, (each.width, -1)) * factors)
        if isinstance(each, Trend)
        else each
        for each in encoding.primitives
    )
    return replace(encoding, primitives=tuple(primitives))


def _sloped(trend: Trend, slopes: Matrix) -> Trend:
    return replace(trend, slopes=tuple(slopes.ravel().tolist()))


def _with_slopes(encoding: ByColumn, data: Dataset, are_rates: bool, only_beyond: bool) -> ByColumn:
    """Fit the trends, the finest first. Of several columns that tell one time, one has a slope."""
    count = min(_MOST_ROWS, _MOST_ROWS * _MOST_CONTROLS // encoding.width + 1)
    rows = data.samples
    if len(rows) > count:
        rows = np.sort(np.random.default_rng(0).choice(rows, count, replace=False))
    features, targets = data.matrix(rows).astype(float), data.targets[rows].astype(float)
    weights = np.ones(len(rows)) if data.sample_weights is None else data.sample_weights[rows]
    times = {it: features[:, at.start] for it, at in encoding.places if isinstance(it, Trend)}
    fitted, clocks = {}, list[Matrix]()
    for trend in sorted(times, key=lambda each: -len(np.unique(times[each]))):
        time, slopes = times[trend], np.zeros((trend.width, targets.shape[1]))
        if not any(_correlations(each[:, None], time)[0] > _SAME_CLOCK for each in clocks):
            clocks.append(time)
            controls, groups = _controls(encoding, trend, features, targets, time)
            slopes = _slopes(time, controls, groups, targets, np.sqrt(weights, dtype=float))
        slopes[0] *= not only_beyond
        if are_rates:
            slopes[1:] = slopes[1].clip(max=0), slopes[2].clip(min=0)
        fitted[trend.name] = _sloped(trend, slopes)
    primitives = (fitted[it.name] if isinstance(it, Trend) else it for it in encoding.primitives)
    return replace(encoding, primitives=tuple(primitives))


def _controls(
    encoding: ByColumn, trend: Trend, features: Matrix, targets: Matrix, time: Matrix
) -> tuple[Matrix, list[NDArray[np.intp]]]:
    """Give what else may explain the targets: some inputs, and the rows' codes and seasons."""
    is_control, groups = np.ones(encoding.width, bool), []
    for each, place in encoding.places:
        if isinstance(each, Coded):
            groups.append(features[:, place.start].astype(np.intp))
        is_own = each.name == trend.name
        if is_own and isinstance(each, Cycle) and trend.high - trend.low > 1.9 * each.period:
            turns = np.arctan2(*features[:, place].T) / (2 * np.pi) % 1
            groups.append((turns * _SEASONS).astype(np.intp))
        is_time = is_own and isinstance(each, Squashed | Trend)
        is_control[place] = not (is_time or isinstance(each, Coded))
    controls = features[:, is_control]
    controls = controls[:, _correlations(controls, time) <= _SAME_CLOCK]
    strongest = np.argsort(-_correlations(controls, targets[:, 0]), kind="stable")
    return controls[:, strongest[:_MOST_CONTROLS]], groups


def _slopes(
    time: Matrix, controls: Matrix, groups: list[NDArray[np.intp]], targets: Matrix, roots: Matrix
) -> Matrix:
    """Give each target's slope within the training rows, before them, and after them.

    One line is fitted through all the rows, and a bent one through a few stretches of time.
    `roots` are those of the rows' weights.
    """
    knots = np.unique(np.quantile(time, np.linspace(0, 1, _STRETCHES + 1), method="nearest"))
    if len(knots) < 3:
        return np.zeros((3, targets.shape[1]))
    stretches = np.column_stack([time.clip(*ends) for ends in pairwise(knots)])
    table = np.column_stack([stretches, targets, controls, np.ones(len(time))])
    for codes in groups * 2:  # twice, since centring within one grouping unsettles another
        sums = np.column_stack([np.bincount(codes, each * roots**2) for each in table.T])
        table = table - sums[codes] / np.bincount(codes, roots**2).clip(1e-30)[codes, None]
    own, others = np.hsplit(table * roots[:, None], [stretches.shape[1] + targets.shape[1]])
    own = own - others @ np.linalg.lstsq(others.T @ others, others.T @ own, rcond=1e-12)[0]
    stretches, targets = np.hsplit(own, [stretches.shape[1]])
    freedom = len(time) - others.shape[1] - sum(len(np.unique(each)) for each in groups)
    (slope,), (error,) = _regression(stretches.sum(axis=1, keepdims=True), targets, freedom)
    bent, errors = _regression(stretches, targets, freedom)
    before, after = (_beyond(slope, bent[::way], errors[::way]) for way in (-1, 1))
    is_clear = np.abs(slope) > _CLEAR * error
    return np.where(is_clear, [slope * (after != 0), before, after], 0)


def _beyond(slope: Matrix, bent: Matrix, errors: Matrix) -> Matrix:
    """Choose the slope beyond the last stretch: the whole line's if that fits there, or its own.

    It is 0 if the trend has died away, or if any stretch but the first runs against the line, as
    those of a random walk do.
    """
    along = bent * np.sign(slope)
    fits = np.abs(bent[-1] - slope) <= _DOUBTFUL * errors[-1] + np.abs(slope) / 10
    own = np.where(along[-1] > np.maximum(_DOUBTFUL * errors[-1], np.abs(slope) / 4), bent[-1], 0)
    holds = (along[1:] > -_DOUBTFUL * errors[1:] - np.abs(slope) / 4).all(axis=0)
    return np.asarray(np.where(fits, slope, own) * holds)


def _regression(inputs: Matrix, targets: Matrix, freedom: int) -> tuple[Matrix, Matrix]:
    """Give the coefficients of least squares, and their standard errors."""
    inverse = np.linalg.inv(inputs.T @ inputs + 1e-9 * len(inputs) * np.eye(inputs.shape[1]))
    coefficients = inverse @ inputs.T @ targets
    squares = np.square(targets - inputs @ coefficients).sum(axis=0)
    left = freedom - inputs.shape[1]
    variances = squares / left + 1e-12 if left > 2 else np.full_like(squares, np.inf)
    return coefficients, np.sqrt(np.outer(inverse.diagonal(), variances))


def _correlations(columns: Matrix, other: Matrix) -> Matrix:
    """Give the size of each column's correlation with another. A constant's is 0."""
    columns, other = columns - columns.mean(axis=0), other - other.mean()
    norms = np.linalg.norm(columns, axis=0) * np.linalg.norm(other)
    return np.asarray(np.abs(other @ columns) / norms.clip(1e-30))
