"""Migrating a tabular fit's checkpoint of version 1, which holds members but not their recipes.

Its styles and its choice among them are repeated here, to write down the rounds that it ran.
"""

from dataclasses import asdict
from itertools import cycle, islice

import numpy as np

from brisknet.training.checkpoint import Snapshot
from brisknet.training.tabular.recipe import MemberRecipe, recipe_for
from brisknet.training.tabular.runs import MemberRuns, can_compare_styles

_FIELDS = (
    "hidden epochs batch rate dropout weight_decay smoothing spread "
    "depth waves frequency ramps ramp_height"
)
_STYLES = (
    ((192, 96), 16, 96, 0.006, 0.0, 0.15, 0.0, 1.5, 4, 8, 0.2, 64, 0.3),
    ((192,), 13, 64, 0.012, 0.1, 0.15, 0.02, 0.75, 4, 4, 0.2, 64, 0.6),
    ((128, 96), 16, 64, 0.008, 0.0, 0.05, 0.04, 2.5, 2, 8, 0.2, 24, 0.05),
    ((128,), 13, 96, 0.004, 0.1, 0.5, 0.0, 0.3, 1, 2, 0.05, 4, 0.02),
    ((192,), 13, 96, 0.002, 0.25, 0.5, 0.0, 0.3, 4, 8, 0.05, 64, 0.05),
    ((128, 96, 64), 16, 128, 0.004, 0.0, 0.4, 0.05, 0.7, 4, 8, 0.2, 64, 0.3),
    ((384,), 16, 128, 0.012, 0.0, 0.03, 0.04, 1.5, 2, 4, 0.2, 64, 0.3),
)
_PRESETS = {"fast": (4, 6, 1, 1), "best": (7, 18, 1.8, 1.4)}
"""The styles, the members, and the factors on epochs and width."""
_CLEARLY_WORSE, _UNITS = 1.5, 32


def add_rounds(runs: MemberRuns) -> None:
    """Give a checkpoint its rounds, if it has weights without any."""
    checkpoint, settings = runs.checkpoint, runs.settings
    if checkpoint.recall("round0") or not checkpoint.holds_weights():
        return
    styles, members, epochs, width = _PRESETS[settings.preset]
    members = members if settings.n_members == "auto" else int(settings.n_members)
    described = (
        MemberRecipe.of(dict(zip(_FIELDS.split(), each)))
        for each in _STYLES[: min(styles, members)]
    )
    recipes = [
        recipe_for(each, settings, runs.job, epochs, width, _UNITS, joins_passes=False)
        for each in described
    ]
    rounds = []
    if can_compare_styles(settings, runs.job):
        rounds.append([(each, 0) for each in recipes])
        recipes = _good(runs, recipes)
        members -= len(recipes)
    rounds.append([(each, fold) for fold, each in enumerate(islice(cycle(recipes), members), 1)])
    for number, tasks in enumerate(filter(None, rounds)):
        checkpoint.keep(f"round{number}", Snapshot([(asdict(it), at) for it, at in tasks], {}))


def _good(runs: MemberRuns, recipes: list[MemberRecipe]) -> list[MemberRecipe]:
    """Give the styles that went on, or none if the trials were not over."""
    trials = [runs.checkpoint.recall(f"member{place}") for place in range(len(recipes))]
    if not all(trials):
        return []
    if not (validation := runs.split(0).validation):
        return recipes
    weights = validation.chosen_weights()
    errors = np.array([each.arrays["errors"] for each in trials if each], float)
    errors *= 1 if weights is None else weights
    order = np.argsort(errors.mean(axis=1), kind="stable")
    excess = errors - errors[order[0]]
    allowed = _CLEARLY_WORSE * excess.std(axis=1) / np.sqrt(len(validation))
    return [recipes[place] for place in order if excess[place].mean() <= allowed[place]]
