"""A tabular model: each style is tried, and more members follow of the styles that did well."""

from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np

from brisknet.data.dataset import Dataset
from brisknet.model.model import BagHistory, Model
from brisknet.settings import TabularSettings
from brisknet.training.checkpoint import Checkpoint
from brisknet.training.driver import Ending, Observer
from brisknet.training.tabular.network import checked_recipes
from brisknet.training.tabular.recipe import Recipe, member_count
from brisknet.training.tabular.runs import Outcome, Runs, Split
from brisknet.training.trained import Job, Trained, first_state, generator

_CLEARLY_WORSE = 1.5
"""Standard errors."""


def train(
    settings: TabularSettings, job: Job, observer: Observer, checkpoint: Checkpoint
) -> tuple[Trained, Ending]:
    state = first_state(generator(settings.random_state))
    runs = Runs(settings, job, state, BagHistory(), observer, checkpoint)
    members = tuple(each.network for each in _members(runs))
    return Trained(Model(job.encoding, members, job.decoding), state, runs.history), runs.ending


def _members(runs: Runs) -> list[Outcome]:
    """The trials share their held-out rows, to be compared. Later members each have their own."""
    recipes, count = checked_recipes(runs.settings, runs.job), member_count(runs.settings)
    shared = runs.split(0)
    runs.expects(sum(each.epochs for each in islice(cycle(recipes), count)))
    good = list(_finished(runs, ((recipe, shared) for recipe in recipes)))
    if shared.validation and runs.settings.early_stopping:
        good = _not_clearly_worse(good, shared.validation)
    if runs.ending.is_forced:
        return good
    more = [each.recipe for each in islice(cycle(good), count - len(good))]
    runs.expects(sum(each.epochs for each in more))
    folds = ((recipe, runs.split(fold)) for fold, recipe in enumerate(more, 1))
    return [*good, *_finished(runs, folds)]


def _finished(runs: Runs, work: Iterator[tuple[Recipe, Split]]) -> Iterator[Outcome]:
    """A network that was cut short would spoil the mean, so it only counts if it is the first."""
    try:
        for recipe, split in work:
            outcome = runs.train(recipe, split)
            if not runs.ending.is_forced or runs.count == 1:
                yield outcome
            if runs.ending.is_forced:
                return
    except KeyboardInterrupt:
        if not runs.count:
            raise
        runs.ending = Ending.INTERRUPTED


def _not_clearly_worse(trials: list[Outcome], validation: Dataset) -> list[Outcome]:
    """The best comes first. Comparing row by row cancels the luck of which rows were held out."""
    weights = validation.chosen_weights()
    errors = np.array([each.errors for each in trials], float) * (1 if weights is None else weights)
    order = np.argsort(errors.mean(axis=1), kind="stable")
    excess = errors - errors[order[0]]
    allowed = _CLEARLY_WORSE * excess.std(axis=1) / np.sqrt(len(validation))
    return [trials[place] for place in order if excess[place].mean() <= allowed[place]]
