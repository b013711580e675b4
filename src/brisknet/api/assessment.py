"""The headline of a training report: scores on rows that the scored model never learnt from.

The saved model should still learn from every row, and the score should not double a long fit. So a
long fit keeps the held-out rows back until it is nearly done, and the model as it then stands is
scored. A quick fit is simply made twice, once without those rows.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from brisknet.api.inputs.examples import Examples
from brisknet.api.problems.hold_out import HoldOut, copy_of
from brisknet.api.problems.tables import TrainingProblem
from brisknet.api.progress import step_progress
from brisknet.backends.predictor import Predictor
from brisknet.config.settings import AnySettings, validation_share
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Decoding, Regression
from brisknet.data.scratch import in_pieces
from brisknet.errors import BrisknetError
from brisknet.events import inform, progress, remark
from brisknet.training import families
from brisknet.training.driver import Observer
from brisknet.training.holdout import Split
from brisknet.training.job import Trained, TrainingJob

Refit: TypeAlias = Callable[[TrainingJob, Observer], Trained]
"""Makes a further fit with the settings of the run."""

_QUICK = 1e10
"""The multiply-adds in all the forward passes of a fit that takes about a second."""
_COST_OF_A_SAMPLE = 5000
"""In multiply-adds: what even the smallest network spends on fetching a sample."""


@dataclass(frozen=True)
class Assessment:
    """The rows that a fit is scored on, and how they are kept from the model that is scored."""

    split: Split
    examples: Examples
    """The held-out rows."""
    is_within_fit: bool
    """Whether the fit itself keeps them back. If not, a second one is made without them."""

    @classmethod
    def of(cls, problem: TrainingProblem, hold_out: HoldOut) -> "Assessment | None":
        """Plan the assessment. It is None if the data is too little to hold any out."""
        settings, job, examples, _ = problem
        family = families.family_of(settings)
        size = family.size(settings, job)
        work = (size.topology.multiply_adds() + _COST_OF_A_SAMPLE) * size.epochs * size.networks
        is_forecast = bool(job.data.spans and job.data.spans.in_time)
        is_long = work * len(job.data) > _QUICK or bool(getattr(settings, "time_limit", None))
        validates = family.leaves_out_validation(settings) and (is_long or is_forecast)
        if validates and not hold_out.share:  # the rows that it leaves out anyway then serve
            hold_out = replace(hold_out, share=validation_share(settings))
        try:
            split = Split(*hold_out.split(job.data, job.decoding))
        except BrisknetError:
            if hold_out.share and not validates:
                raise
            inform("There is too little data to hold any out. Training scores flatter a model.")
            return None
        is_within_fit = validates or (is_long and family.can_keep_back(settings, job, split))
        return cls(split, examples.only(split.held.samples), is_within_fit)

    def predictor(
        self, settings: AnySettings, job: TrainingJob, trained: Trained, refit: Refit
    ) -> Predictor | None:
        """Give a model that has not learnt from the held-out rows, or None if none can be had."""
        if job.held_out:
            return Predictor(trained.interim) if trained.interim else trained.predictor
        job = replace(job, data=copy_of(self.split.training))
        try:
            with progress("scoring", 1) as bar:
                return refit(job, step_progress(bar, 0, "scoring", settings)).predictor
        except BrisknetError as error:
            remark(f"There is no held-out score, since a fit without those rows failed: {error}")
            return None


def identity_of(data: Dataset, decoding: Decoding) -> str:
    """Name some scored rows by their targets, however a model encodes them.

    Two runs' scores can be compared if they have the same name.
    """
    digest = hashlib.sha256(repr((len(data), decoding.names)).encode())
    for piece in in_pieces(len(data)):
        targets = data.targets[data.samples[piece]]
        if isinstance(decoding, Regression):  # their order is all that scaling leaves alone
            targets = np.diff(targets, axis=0) > 0
        digest.update(data.samples[piece].tobytes() + targets.astype(np.int32).tobytes())
    return digest.hexdigest()[:16]
