"""Making a regression's targets safe for a recipe: no wild ones, and none below a floor."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.predictor import Predictor
from brisknet.data.decoding import Regression
from brisknet.data.messages import counted
from brisknet.data.primitives import subsample
from brisknet.data.scratch import in_pieces, joined
from brisknet.data.wild_targets import are_explained, plausible_range
from brisknet.events import remark
from brisknet.training.job import TrainingJob

_MOST_COMPARED = 1 << 22
_ROUNDING = 1e-4
"""In units of the targets' scale."""


def without_wild_targets(job: TrainingJob) -> TrainingJob:
    """Leave out the rows whose target is a slip or a mark, unless the inputs explain them.

    A network whose targets are not scaled for it takes them as they are, and a forecast's series
    has been cleaned already.
    """
    decoding, data = job.decoding, job.data
    is_forecast = data.spans and data.spans.in_time
    if not (isinstance(decoding, Regression) and decoding.rescales) or job.earlier or is_forecast:
        return job
    some = decoding.unscaled(data.targets[subsample(data.samples)])
    low, high = np.transpose([plausible_range(each) for each in some.T])

    def are_wild(rows: slice) -> NDArray[np.bool_]:
        values = decoding.unscaled(data.targets[data.samples[rows]])
        return np.asarray(((values < low) | (values > high)).any(axis=1))

    wild = np.concatenate([data.samples[each][are_wild(each)] for each in in_pieces(len(data))])
    if not len(wild):
        return job
    kept = joined(data.samples[each][~are_wild(each)] for each in in_pieces(len(data)))
    most = max(100, _MOST_COMPARED // data.features.shape[1])
    if are_explained(*(data.matrix(np.unique(subsample(each, most))) for each in (wild, kept))):
        return _scaled_by(job, decoding, some)
    values = decoding.unscaled(data.targets[wild[0]])
    output = int(((values < low) | (values > high)).argmax())
    name = f" {decoding.names[output]!r}" if len(decoding.names) == decoding.width else ""
    remark(
        f"The target{name} is {values[output]:.6g} in a row, far beyond all its other values. Such "
        f"targets are taken for slips or marks, and left out ({counted(len(wild), 'row')})."
    )
    return replace(job, data=data.select(kept))


def with_floor_lifted(job: TrainingJob) -> TrainingJob:
    """Let a model that trains on predict negative values, once it is given such targets."""
    decoding = job.decoding
    if not (job.earlier and isinstance(decoding, Regression) and decoding.non_negative):
        return job
    lowest = decoding.unscaled(job.data.targets[job.data.samples].min(axis=0)) / decoding.scale
    still = tuple(np.logical_and(decoding.non_negative, lowest > -_ROUNDING).tolist())
    if still == decoding.non_negative:
        return job
    decoding = replace(decoding, non_negative=still)
    job.earlier.predictor = Predictor(replace(job.earlier.model, decoding=decoding))
    return replace(job, decoding=decoding)


def _scaled_by(job: TrainingJob, old: Regression, values: NDArray[np.float64]) -> TrainingJob:
    """Scale the targets anew, by values that include the far ones."""
    new = old.rescaled_for(values)
    pieces = (job.data.targets[each] for each in in_pieces(len(job.data.targets)))
    targets = joined(new.encode(old.unscaled(each)) for each in pieces)
    return replace(job, decoding=new, data=replace(job.data, targets=targets))
