"""A tabular model: each style is tried, and more members follow of the styles that did well."""

from itertools import cycle, islice

import numpy as np

from brisknet.config.settings import TabularSettings
from brisknet.data.dataset import Dataset
from brisknet.model.model import BagHistory, Model
from brisknet.training.checkpoint import Checkpoint
from brisknet.training.driver import Observer, StopReason
from brisknet.training.tabular.folds import can_compare_styles
from brisknet.training.tabular.network import checked_recipes
from brisknet.training.tabular.recipe import Recipe, member_count
from brisknet.training.tabular.runs import Outcome, Runs
from brisknet.training.trained import Trained, TrainingJob, first_state, generator

_CLEARLY_WORSE = 1.5
"""Standard errors."""


def train(
    settings: TabularSettings, job: TrainingJob, observer: Observer, checkpoint: Checkpoint
) -> tuple[Trained, StopReason]:
    state = first_state(generator(settings.random_state))
    return bag(Runs(settings, job, state, BagHistory(), observer, checkpoint))


def bag(runs: Runs) -> tuple[Trained, StopReason]:
    members = tuple(each.network for each in _members(runs))
    model = Model(runs.job.encoding, members, runs.job.decoding)
    return Trained(model, runs.state, runs.history), runs.ending


def _members(runs: Runs) -> list[Outcome]:
    """The trials share their held-out rows, to be compared. Other members each have their own."""
    recipes, count = checked_recipes(runs.settings, runs.job), member_count(runs.settings)
    runs.expects(sum(each.epochs for each in islice(cycle(recipes), count)))
    good = _good_trials(runs, recipes) if can_compare_styles(runs.settings, runs.job) else []
    more = list(islice(cycle([each.recipe for each in good] or recipes), count - len(good)))
    runs.expects(sum(each.epochs for each in more))
    others = list(runs.train_all([(each, fold) for fold, each in enumerate(more, 1)]))
    runs.state.folds = [0] * len(good) + list(range(1, len(others) + 1))
    return good + others


def _good_trials(runs: Runs, recipes: list[Recipe]) -> list[Outcome]:
    trials = list(runs.train_all([(recipe, 0) for recipe in recipes]))
    validation = runs.split(0).validation
    return _not_clearly_worse(trials, validation) if validation else trials


def _not_clearly_worse(trials: list[Outcome], validation: Dataset) -> list[Outcome]:
    """The best comes first. Comparing row by row cancels the luck of which rows were held out."""
    weights = validation.chosen_weights()
    errors = np.array([each.errors for each in trials], float) * (1 if weights is None else weights)
    order = np.argsort(errors.mean(axis=1), kind="stable")
    excess = errors - errors[order[0]]
    allowed = _CLEARLY_WORSE * excess.std(axis=1) / np.sqrt(len(validation))
    return [trials[place] for place in order if excess[place].mean() <= allowed[place]]
