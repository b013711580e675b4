"""Training a tabular model, which is a bag of small networks: afresh, or on from an earlier one.

A new fit races styles for its members. What they predict for their held-out rows then gives the
model its threshold or its intervals.
"""

import time
from dataclasses import replace
from itertools import cycle, islice

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.hardware import Hardware
from brisknet.config.settings import TabularSettings, hidden_sizes
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Regression
from brisknet.data.typical import typical_rows
from brisknet.errors import BrisknetError
from brisknet.formats.sealed import prefixed, under
from brisknet.formats.stored_keys import to_record
from brisknet.model.model import BagHistory, History, Model, TrainingState
from brisknet.model.network import Net
from brisknet.training.checkpoint import Checkpoint
from brisknet.training.driver import Driver, Observer, Stopping, StopReason
from brisknet.training.job import Trained, TrainingJob, first_state, generator
from brisknet.training.perceptron import check_size
from brisknet.training.side_by_side import Cores
from brisknet.training.tabular import distilling
from brisknet.training.tabular.calibration import calibrated
from brisknet.training.tabular.members import MemberSolver, with_scaled_logits
from brisknet.training.tabular.objective import Objective, activation_for
from brisknet.training.tabular.pool import Weighted
from brisknet.training.tabular.portfolio import PRESETS, member_count
from brisknet.training.tabular.racing import race
from brisknet.training.tabular.recipe import MemberRecipe, new_network, recipe_for, topology_for
from brisknet.training.tabular.runs import (
    Fold,
    MemberRuns,
    MemberTask,
    can_compare_styles,
    prepared,
)
from brisknet.training.tabular.thresholds import needs_held_out_rows
from brisknet.training.tabular.trends import with_scaled_slopes

_GENTLE = MemberRecipe(rate=0.002)
"""For training on, with a rate that does not undo what the members have learnt."""
_STREAMED = _GENTLE, MemberRecipe((128,), spread=0.75, waves=4, ramp_height=0.6)
"""The styles of a model that `partial_fit` begins. The portfolio's need their own rates."""
_PASS_BATCH = 32
_FAR_TARGETS = 5
"""The targets' scale is widened if their root mean square is so many times as large."""
_FOR_THE_STUDENT = 0.3
"""Of a time limit."""


def train(
    settings: TabularSettings, job: TrainingJob, observer: Observer, checkpoint: Checkpoint
) -> tuple[Trained, StopReason]:
    """Fit a new tabular model in this process."""
    state = first_state(generator(settings.random_state))
    return bag(
        MemberRuns(settings, *prepared(settings, job), state, BagHistory(), observer, checkpoint)
    )


def bag(runs: MemberRuns) -> tuple[Trained, StopReason]:
    """Train all the members through `runs`, and put them together as one model."""
    settings, job, deadline = runs.settings, runs.job, runs.deadline
    student = distilling.student_for(settings, job) if _may_be_small(settings) else None
    if student and not distilling.can_distil(job):
        runs.expects(student.epochs)
        members = [Weighted(each, 1.0) for each in runs.train_all([MemberTask(student, 0)])]
    else:
        if student and settings.time_limit:
            runs.deadline -= _FOR_THE_STUDENT * (deadline - time.monotonic())
        members = race(runs, None if settings.n_members in ("auto", 1) else int(settings.n_members))
        runs.deadline = deadline
        if student and distilling.is_wanted(settings, _model_of(runs, members)):
            members = _distilled(runs, members)
    runs.state.folds = [each.member.task.fold for each in members]
    model = replace(_model_of(runs, members), typical=typical_rows(job.encoding, job.data))
    trained = Trained(calibrated(model, members, runs), runs.state, runs.history)
    if job.held_out:
        unseen = [each for each in members if not each.member.task.fold] or members[:1]
        trained.interim = _model_of(runs, unseen)
    return trained, runs.stop_reason


def can_keep_back(settings: TabularSettings, job: TrainingJob) -> bool:
    """Tell whether the members of the first fold can stand for the model, to score it."""
    is_changed_later = _may_be_small(settings) or needs_held_out_rows(settings)
    return can_compare_styles(settings, job) and not is_changed_later


def more_epochs(
    settings: TabularSettings, job: TrainingJob, observer: Observer
) -> tuple[Trained, StopReason]:
    """Train each member on through a whole schedule, with a fresh solver.

    Of the same table, each member holds out the rows that it did before.
    """
    runs, model = _resumed(settings, job, observer)
    runs.state, recipe = runs.state.without_solver(), recipe_for(_GENTLE, settings, runs.job)
    tasks = [MemberTask(recipe, *each) for each in zip(runs.state.folds, model.members)]
    runs.expects(recipe.epochs * len(tasks))
    trained = {id(each.task.start): each for each in runs.train_all(tasks)}
    members = [Weighted(trained[id(it)], by) for it, by in model.weighted() if id(it) in trained]
    networks = (trained[id(it)].network if id(it) in trained else it for it in model.members)
    typical = typical_rows(model.encoding, runs.job.data)
    model = calibrated(replace(model, members=tuple(networks), typical=typical), members, runs)
    return Trained(model, runs.state, runs.history), runs.stop_reason


def one_pass(
    settings: TabularSettings, job: TrainingJob, observer: Observer
) -> tuple[Trained, StopReason]:
    """Train each member for one epoch at a constant rate, as `partial_fit` does.

    No rows are held out, so a threshold that was chosen stays, and so do the intervals.
    """
    runs, model = _resumed(settings, job, observer)
    if needs_held_out_rows(settings) and not job.earlier:
        raise BrisknetError(
            "partial_fit holds out no rows to choose a threshold by: give it as a number, or fit"
        )
    recipe, members = recipe_for(_GENTLE, settings, runs.job), list(model.members)
    if settings.batch_size == "auto":
        recipe = replace(recipe, batch=min(_PASS_BATCH, len(job.data)))
    for place, member in enumerate(members):
        if not runs.stop_reason.is_forced:
            members[place] = _after_a_pass(runs, recipe, member, place)
    runs.state.solver_steps += -(-len(job.data) // recipe.batch)
    typical = typical_rows(model.encoding, job.data) if model.typical is None else model.typical
    model = replace(model, members=tuple(members), typical=typical)
    return Trained(model, runs.state, runs.history), runs.stop_reason


def _may_be_small(settings: TabularSettings) -> bool:
    return settings.n_members == 1 or bool(settings.max_size)


def _model_of(runs: MemberRuns, members: list[Weighted]) -> Model:
    networks, total = (each.member.network for each in members), sum(it.share for it in members)
    mean = runs.objective.combination, tuple(each.share / total for each in members)
    return Model(runs.job.encoding, tuple(networks), runs.job.decoding, *mean)


def _distilled(runs: MemberRuns, members: list[Weighted]) -> list[Weighted]:
    """Train the student, unless the user has ended the fit. It holds out the first fold's rows."""
    if runs.stop_reason in (StopReason.STOPPED, StopReason.INTERRUPTED):
        return [members[0]._replace(share=1.0)]
    training, validation = runs.split(0)
    data = distilling.lessons(_model_of(runs, members), training, Hardware(runs.settings.n_jobs))
    student = distilling.student_for(runs.settings, runs.job)
    paced = recipe_for(distilling.STUDENT, runs.settings, replace(runs.job, data=data))
    student = replace(student, epochs=paced.epochs, passes=paced.passes, batch=paced.batch)
    runs.stop_reason = StopReason.EPOCH_LIMIT
    task = MemberTask(student, 0, taught=Fold(data, validation))
    taught = [Weighted(each, 1.0) for each in runs.train_all([task], needs_one=True)]
    return taught or [members[0]._replace(share=1.0)]


def _after_a_pass(runs: MemberRuns, recipe: MemberRecipe, network: Net, place: int) -> Net:
    data, hardware, prefix = runs.job.data, Hardware.of(runs.settings), f"{place}/"
    moments, cores = under(prefix, runs.state.moments), Cores(hardware.threads)
    state = TrainingState(
        runs.seed_of(place), solver_steps=runs.state.solver_steps, moments=moments
    )
    member = MemberSolver(
        recipe, network, state, runs.job, runs.objective, hardware, cores, "constant"
    )
    driver = Driver(member, Stopping(1, np.inf, 0, False), state, History(), runs)
    if (stop_reason := driver.run(data, None)).is_forced:
        runs.stop_reason = stop_reason
    runs.record(to_record(driver.history), len(data))
    runs.state.moments = runs.state.moments | prefixed(prefix, member.moments())
    return member.checked_network(data)


def _resumed(
    settings: TabularSettings, job: TrainingJob, observer: Observer
) -> tuple[MemberRuns, Model]:
    """Prepare to train on, with copies, so that a call that fails leaves the model as it was."""
    earlier = job.earlier or _untrained(settings, job)
    _check_compatible(settings, earlier.model)
    state = replace(earlier.state, latest_epochs=0)
    history = BagHistory(**{name: each.copy() for name, each in vars(earlier.history).items()})
    job = replace(job, encoding=earlier.model.encoding)  # which has the trends' slopes
    scales_before = getattr(job.decoding, "scale", None)  # errors on another scale say nothing
    job, members = _with_room_for_targets(job, list(earlier.model.members))
    runs = MemberRuns(settings, *prepared(settings, job), state, history, observer)
    model = replace(earlier.model, encoding=runs.job.encoding, decoding=runs.job.decoding)
    intervals = model.intervals if scales_before == getattr(job.decoding, "scale", None) else None
    return runs, replace(model, members=tuple(members), intervals=intervals)


def _with_room_for_targets(job: TrainingJob, members: list[Net]) -> tuple[TrainingJob, list[Net]]:
    """Widen a scale that the first rows set far too narrow. No prediction changes by it."""
    if members[0].topology.output_activation != "identity":
        return job, members
    assert isinstance(job.decoding, Regression)
    sizes = np.sqrt(np.square(job.data.targets, dtype=float).mean(axis=0))
    factors = np.where(sizes > _FAR_TARGETS, 1 / sizes.clip(1), 1).astype(np.float32)
    if (factors == 1).all():
        return job, members
    scale = tuple((np.asarray(job.decoding.scale, float) / factors).tolist())
    job = replace(job, decoding=replace(job.decoding, scale=scale), data=_times(job.data, factors))
    job = replace(job, encoding=with_scaled_slopes(job.encoding, factors))
    if job.validation:
        job = replace(job, validation=_times(job.validation, factors))
    return job, [with_scaled_logits(each, factors) for each in members]


def _times(data: Dataset, factors: NDArray[np.float32]) -> Dataset:
    return replace(data, targets=data.targets * factors)


def _untrained(settings: TabularSettings, job: TrainingJob) -> Trained:
    state = first_state(generator(settings.random_state))
    width, count = PRESETS[settings.preset].width, member_count(settings)
    recipes = [
        recipe_for(each, settings, job, width=width) for each in islice(cycle(_STREAMED), count)
    ]
    if settings.max_size:
        recipes = [distilling.student_for(settings, job)]
    check_size(topology_for(recipes[0], job), len(recipes))
    members = tuple(
        new_network(each, job, job.data, seed) for seed, each in enumerate(recipes, state.seed)
    )
    state.folds = list(range(len(members)))
    model = Model(job.encoding, members, job.decoding, Objective.of(settings, job).combination)
    return Trained(model, state, BagHistory())


def _check_compatible(settings: TabularSettings, model: Model) -> None:
    hidden = [layer.units for layer in model.members[0].layered.layers[:-1]]
    if settings.n_members not in ("auto", len(model.members)) or not (
        isinstance(settings.hidden_layer_sizes, str) or hidden_sizes(settings) == hidden
    ):
        raise BrisknetError(
            "The layers or the number of networks differ from those of the fitted model, so "
            "training cannot continue from it. Call fit with warm_start=False to start again."
        )
    if activation_for(settings, model.decoding) != model.members[0].topology.output_activation:
        raise BrisknetError(
            "The loss needs other outputs than the fitted model's, so training cannot continue "
            "from it. Call fit with warm_start=False to start again."
        )
