"""Which rows a member holds out."""

from typing import NamedTuple

import numpy as np

from brisknet.config.settings import TabularSettings
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes
from brisknet.training.holdout import can_hold_out, hold_out
from brisknet.training.trained import TrainingJob

_LEAST_HELD_OUT = 15
_LARGEST_SHARE = 1 / 3
"""Up to which a hold-out is enlarged, to have so many rows."""


class Split(NamedTuple):
    training: Dataset
    validation: Dataset | None


def split(settings: TabularSettings, job: TrainingJob, seed: int) -> Split:
    """Nothing is held out if the user gave rows for validation, or if too few can be spared."""
    wanted, stratify = settings.validation_fraction, isinstance(job.decoding, Classes)
    if job.validation or not (settings.early_stopping and wanted):
        return Split(job.data, job.validation)
    fraction = max(wanted, _least_share(job.data))
    if fraction > max(wanted, _LARGEST_SHARE) or not can_hold_out(job.data, fraction, stratify, 2):
        return Split(job.data, None)
    return Split(*hold_out(job.data, fraction, seed, stratify))


def can_compare_styles(settings: TabularSettings, job: TrainingJob) -> bool:
    """Trials all do without the same rows, which a table with an enlarged hold-out would miss."""
    has_rows = bool(job.validation) or _least_share(job.data) <= settings.validation_fraction
    return settings.early_stopping and has_rows


def _least_share(data: Dataset) -> float:
    """Where a few rows bear much of the weight, as a rare class may, the rest count for less."""
    if (weights := data.chosen_weights()) is None:
        return _LEAST_HELD_OUT / len(data)
    return _LEAST_HELD_OUT * float(np.square(weights / weights.sum(dtype=np.float64)).sum())
