"""Training a tabular model, which is a bag of small networks: afresh, or on from an earlier one.

A new fit tries each style once. More members follow, of the styles that did well.
"""

from dataclasses import replace
from itertools import cycle, islice

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.hardware import Hardware
from brisknet.config.settings import TabularSettings, hidden_sizes
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Regression
from brisknet.errors import BrisknetError
from brisknet.formats.sealed import prefixed, under
from brisknet.formats.stored_keys import to_record
from brisknet.model.model import BagHistory, History, Model, TrainingState
from brisknet.model.network import Net
from brisknet.training.checkpoint import Checkpoint
from brisknet.training.driver import Driver, Observer, Stopping, StopReason
from brisknet.training.job import Trained, TrainingJob, first_state, generator
from brisknet.training.side_by_side import Cores
from brisknet.training.tabular.members import MemberSolver, with_scaled_logits
from brisknet.training.tabular.recipe import (
    MemberRecipe,
    checked_recipes,
    member_count,
    new_network,
    recipes_for,
)
from brisknet.training.tabular.runs import MemberRuns, MemberTask, TrainedMember, can_compare_styles
from brisknet.training.tabular.trends import with_scaled_slopes

_CLEARLY_WORSE = 1.5
"""A style is dropped if its error is above the best by so many standard errors."""
_GENTLE_RATE = 0.002
_PASS_BATCH = 32
_FAR_TARGETS = 5
"""The targets' scale is widened if their root mean square is so many times as large."""


def train(
    settings: TabularSettings, job: TrainingJob, observer: Observer, checkpoint: Checkpoint
) -> tuple[Trained, StopReason]:
    """Fit a new tabular model in this process."""
    state = first_state(generator(settings.random_state))
    return bag(MemberRuns(settings, job, state, BagHistory(), observer, checkpoint))


def bag(runs: MemberRuns) -> tuple[Trained, StopReason]:
    """Train all the members through `runs`, and put them together as one model."""
    members = tuple(each.network for each in _members(runs))
    model = Model(runs.job.encoding, members, runs.job.decoding)
    trained = Trained(model, runs.state, runs.history)
    if runs.job.held_out:
        trained.interim = replace(model, members=members[: runs.state.folds.count(0)])
    return trained, runs.stop_reason


def more_epochs(
    settings: TabularSettings, job: TrainingJob, observer: Observer
) -> tuple[Trained, StopReason]:
    """Train each member on through a whole schedule, with a fresh solver.

    Of the same table, each member holds out the rows that it did before.
    """
    runs, members = _resumed(settings, job, observer)
    runs.state, recipe = runs.state.without_solver(), _recipe(settings, job)
    runs.expects(recipe.epochs * len(members))
    tasks = [MemberTask(recipe, *each) for each in zip(runs.state.folds, members)]
    trained = {id(each.task.start): each.network for each in runs.train_all(tasks)}
    return _result(runs, [trained.get(id(each), each) for each in members])


def one_pass(
    settings: TabularSettings, job: TrainingJob, observer: Observer
) -> tuple[Trained, StopReason]:
    """Train each member for one epoch at a constant rate, as `partial_fit` does.

    Labels are not smoothed, since no rows are held out to calibrate by.
    """
    runs, members = _resumed(settings, job, observer)
    recipe = replace(_recipe(settings, job), smoothing=0)
    if settings.batch_size == "auto":
        recipe = replace(recipe, batch=min(_PASS_BATCH, len(job.data)))
    for place, member in enumerate(members):
        if not runs.stop_reason.is_forced:
            members[place] = _after_a_pass(runs, recipe, member, place)
    runs.state.solver_steps += -(-len(job.data) // recipe.batch)
    return _result(runs, members)


def _members(runs: MemberRuns) -> list[TrainedMember]:
    """Try each style on the same held-out rows, then add members that each hold out their own."""
    recipes, count = checked_recipes(runs.settings, runs.job), member_count(runs.settings)
    runs.expects(sum(each.epochs for each in islice(cycle(recipes), count)))
    good = _good_trials(runs, recipes) if can_compare_styles(runs.settings, runs.job) else []
    more = list(islice(cycle([each.task.recipe for each in good] or recipes), count - len(good)))
    runs.expects(sum(each.epochs for each in more))
    others = list(runs.train_all([MemberTask(each, fold) for fold, each in enumerate(more, 1)]))
    runs.state.folds = [each.task.fold for each in good + others]
    return good + others


def _good_trials(runs: MemberRuns, recipes: list[MemberRecipe]) -> list[TrainedMember]:
    trials = list(runs.train_all([MemberTask(recipe, 0) for recipe in recipes]))
    validation = runs.split(0).validation
    return _not_clearly_worse(trials, validation) if validation else trials


def _not_clearly_worse(trials: list[TrainedMember], validation: Dataset) -> list[TrainedMember]:
    """Keep the trials that may be as good as the best, which comes first.

    Comparing row by row cancels the luck of which rows were held out.
    """
    weights = validation.chosen_weights()
    errors = np.array([each.errors for each in trials], float) * (1 if weights is None else weights)
    order = np.argsort(errors.mean(axis=1), kind="stable")
    excess = errors - errors[order[0]]
    allowed = _CLEARLY_WORSE * excess.std(axis=1) / np.sqrt(len(validation))
    return [trials[place] for place in order if excess[place].mean() <= allowed[place]]


def _after_a_pass(runs: MemberRuns, recipe: MemberRecipe, network: Net, place: int) -> Net:
    data, hardware, prefix = runs.job.data, Hardware.of(runs.settings), f"{place}/"
    moments, cores = under(prefix, runs.state.moments), Cores(hardware.threads)
    state = TrainingState(
        runs.seed_of(place), solver_steps=runs.state.solver_steps, moments=moments
    )
    member = MemberSolver(recipe, network, state, runs.job.decoding, hardware, cores, "constant")
    driver = Driver(member, Stopping(1, np.inf, 0, False), state, History(), runs)
    if (stop_reason := driver.run(data, None)).is_forced:
        runs.stop_reason = stop_reason
    runs.record(to_record(driver.history), len(data))
    runs.state.moments = runs.state.moments | prefixed(prefix, member.moments())
    return member.checked_network(data)


def _resumed(
    settings: TabularSettings, job: TrainingJob, observer: Observer
) -> tuple[MemberRuns, list[Net]]:
    """Prepare to train on, with copies, so that a call that fails leaves the model as it was."""
    earlier = job.earlier or _untrained(settings, job)
    _check_compatible(settings, earlier.model)
    state = replace(earlier.state, latest_epochs=0)
    history = BagHistory(**{name: each.copy() for name, each in vars(earlier.history).items()})
    job = replace(job, encoding=earlier.model.encoding)  # which has the trends' slopes
    job, members = _with_room_for_targets(job, list(earlier.model.members))
    return MemberRuns(settings, job, state, history, observer), members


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
    recipes = islice(cycle(checked_recipes(settings, job)), member_count(settings))
    members = tuple(
        new_network(each, job, job.data, seed) for seed, each in enumerate(recipes, state.seed)
    )
    state.folds = list(range(len(members)))
    return Trained(Model(job.encoding, members, job.decoding), state, BagHistory())


def _check_compatible(settings: TabularSettings, model: Model) -> None:
    hidden = [layer.units for layer in model.members[0].layered.layers[:-1]]
    if settings.n_members not in ("auto", len(model.members)) or not (
        isinstance(settings.hidden_layer_sizes, str) or hidden_sizes(settings) == hidden
    ):
        raise BrisknetError(
            "The layers or the number of networks differ from those of the fitted model, so "
            "training cannot continue from it. Call fit with warm_start=False to start again."
        )


def _recipe(settings: TabularSettings, job: TrainingJob) -> MemberRecipe:
    """Give one recipe for all the members, with a rate that does not undo what they have learnt."""
    recipe = recipes_for(settings, job.data)[0]
    return replace(recipe, rate=_GENTLE_RATE) if settings.learning_rate_init == "auto" else recipe


def _result(runs: MemberRuns, members: list[Net]) -> tuple[Trained, StopReason]:
    model = Model(runs.job.encoding, tuple(members), runs.job.decoding)
    return Trained(model, runs.state, runs.history), runs.stop_reason
