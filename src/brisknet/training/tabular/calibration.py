"""Giving a tabular model its threshold or its intervals, from rows that members held out.

Where those are too few, further members are trained for their held-out rows alone.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from brisknet.config.settings import AnySettings, TabularSettings, alone
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Regression
from brisknet.data.typical import inputs_by_column
from brisknet.errors import BrisknetError
from brisknet.model.model import BagHistory, Model, TrainingState
from brisknet.model.network import Net
from brisknet.training.driver import Observer, StopReason
from brisknet.training.holdout import can_hold_out
from brisknet.training.job import TrainingJob
from brisknet.training.tabular import thresholds
from brisknet.training.tabular.intervals import intervals_from
from brisknet.training.tabular.objective import Objective
from brisknet.training.tabular.pool import Weighted, out_of_fold
from brisknet.training.tabular.recipe import MemberRecipe, recipe_for
from brisknet.training.tabular.runs import MemberRuns, MemberTask, fold_number

_SPREADS = MemberRecipe(
    (16,), "relu", True, 6, 128, 0.008, spread=0.5, depth=1, waves=1, ramps=6, ramp_height=0.1,
    factor_rate=10, lengthening=0.25,
)  # fmt: skip
_ENOUGH_OF_A_CLASS, _ENOUGH_ERRORS = 400, 400
_FEWEST_GIVEN = 100
"""Fewer rows of the user's own for validation are too few to go by."""
_FEWEST_ROWS, _FRACTION, _OF_SPREADS = 10, 0.25, 0.3
"""The rows from which some can be spared, and the shares that further networks hold out."""


def calibrated(model: Model, members: list[Weighted], runs: MemberRuns) -> Model:
    """Give the model with what the held-out rows of its members say."""
    settings, job = runs.settings, runs.job
    if job.validation and len(job.validation) < min(_FEWEST_GIVEN, len(job.data) // 2):
        members = [each._replace(member=each.member._replace(held=None)) for each in members]
        job = replace(job, validation=None)
    if isinstance(job.decoding, Regression) and inputs_by_column(job.encoding):
        held = out_of_fold(members, runs.objective) or _further(members, runs, job, _ENOUGH_ERRORS)
        intervals = held and intervals_from(job, *held, lambda data: _spreads(runs, data))
        return replace(model, intervals=intervals)
    if not thresholds.needs_held_out_rows(settings):
        return model
    rare = max(1, thresholds.class_sizes(job.data).min()) / len(job.data)
    if held := _further(members, runs, job, _ENOUGH_OF_A_CLASS / rare):
        return replace(model, decoding=thresholds.chosen(settings, job, *held))
    if runs.stop_reason.is_forced:
        return model
    raise BrisknetError("there are too few rows to choose a threshold by: give it as a number")


def _further(
    members: list[Weighted], runs: MemberRuns, job: TrainingJob, rows: float
) -> tuple[Dataset, NDArray[np.float32]] | None:
    """Train the leading style on more folds, until so many rows have been held out, or all."""
    can_spare = len(job.data) >= _FEWEST_ROWS and can_hold_out(job.data, _FRACTION, False, 2)
    if runs.stop_reason.is_forced or job.validation or not (members and can_spare):
        return out_of_fold(members, runs.objective)
    as_members = alone(
        runs.settings,
        early_stopping=runs.settings.early_stopping and bool(runs.fraction or runs.job.validation),
    )
    aside = _aside(as_members, job, runs.objective, runs.state.seed)
    aside.fraction, aside.deadline = runs.fraction or _FRACTION, runs.deadline
    turns = math.ceil(min(1, rows / len(job.data)) / aside.fraction - 0.01)
    folds = {fold_number(each, aside.fraction): None for each in range(turns)}
    known = {each.member.task.fold for each in members if each.member.held}
    tasks = [MemberTask(members[0].member.task.recipe, it) for it in folds if it not in known]
    more = [Weighted(each, members[0].share) for each in aside.train_all(tasks)] if tasks else []
    if aside.stop_reason is StopReason.INTERRUPTED:
        runs.stop_reason = aside.stop_reason
    return out_of_fold(members + more, runs.objective)


def _spreads(runs: MemberRuns, data: Dataset) -> Net:
    """Train the network that gives the size of each row's error."""
    settings = TabularSettings(loss="poisson", validation_fraction=_OF_SPREADS, n_jobs=1)
    job = TrainingJob(runs.job.encoding, Regression(data.targets.shape[1]), data)
    aside = _aside(settings, job, Objective("poisson", "exp"), runs.state.seed)
    trained = list(aside.train_all([MemberTask(recipe_for(_SPREADS, settings, job), 0)]))
    if aside.stop_reason is StopReason.INTERRUPTED:
        runs.stop_reason = aside.stop_reason
    return trained[0].network


def _aside(settings: AnySettings, job: TrainingJob, objective: Objective, seed: int) -> MemberRuns:
    """Give runs in this process that no history or checkpoint hears of."""
    here = alone(settings, device="cpu" if settings.parallel else settings.device)
    assert isinstance(here, TabularSettings)
    return MemberRuns(here, job, objective, TrainingState(seed), BagHistory(), Observer())
