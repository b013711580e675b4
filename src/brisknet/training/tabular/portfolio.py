"""The styles of member that are tried, in their order, and how much of them each effort trains.

No one style is best on most tables, and their mistakes differ, so a mean of several beats any one
of them trained for as long. `python -m benchmarks.portfolio` searches for such styles, and writes
portfolio.json: each in its turn is the one that adds most, for its time, to those before it. The
search leaves `forgetting` alone. That, and the list for few rows, were set by hand from trials on
the same tuning tables.
"""

import json
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from brisknet.config.choices import Preset
from brisknet.config.settings import TabularSettings
from brisknet.data.decoding import Regression
from brisknet.training.job import TrainingJob
from brisknet.training.perceptron import check_size
from brisknet.training.tabular.recipe import MemberRecipe, recipe_for, topology_for


class Stage(NamedTuple):
    """A part of a race: so many more members, of at most so many of the leading styles."""

    styles: int
    members: int


class Effort(NamedTuple):
    """A race of styles, whose first stage trains each of them once."""

    stages: tuple[Stage, ...]
    epochs: float = 1
    width: float = 1
    """This and `epochs` multiply those of the styles."""

    @property
    def members(self) -> int:
        return sum(each.members for each in self.stages)


PRESETS: dict[Preset, Effort] = {
    "fast": Effort((Stage(4, 4), Stage(2, 2))),
    "best": Effort((Stage(8, 8), Stage(4, 4), Stage(4, 8)), 1.25, 1.5),
}
LADDER = (
    PRESETS["fast"],
    Effort((Stage(8, 8), Stage(4, 8))),
    PRESETS["best"],
    Effort((Stage(12, 12), Stage(6, 6), Stage(4, 12)), 1.7, 2),
    Effort((Stage(12, 12), Stage(8, 8), Stage(4, 16)), 2.5, 2.7),
)
"""The efforts among which a time limit chooses."""
FEW_ROWS = 300
_VARIED = ("rate", "weight_decay", "spread", "frequency", "ramp_height", "factor_rate", "mix_rate")


def styles_for(job: TrainingJob) -> list[MemberRecipe]:
    """Give the styles for a job's kind of target. For few rows, some cautious ones come first."""
    own = _portfolio()["quantities" if isinstance(job.decoding, Regression) else "classes"]
    first = _portfolio()["few_rows"] if len(job.data) < FEW_ROWS else []
    return list(dict.fromkeys(first + own))


def member_count(settings: TabularSettings) -> int:
    """Count the members that a fit trains for its model, unless a time limit decides."""
    count = settings.n_members
    return PRESETS[settings.preset].members if count == "auto" else int(count)


def recipes_for(
    settings: TabularSettings,
    job: TrainingJob,
    effort: Effort,
    random: np.random.Generator | None = None,
) -> list[MemberRecipe]:
    """Give the recipes that start a race, after checking that a model of any one would fit.

    With `random`, they are variations on the styles, for a race that has been run before.
    """
    styles = styles_for(job)[: effort.stages[0].styles]
    styles = [_varied(each, random) for each in styles] if random else styles
    recipes = [recipe_for(each, settings, job, effort.epochs, effort.width) for each in styles]
    for each in recipes:
        check_size(topology_for(each, job), member_count(settings))
    return recipes


def _varied(style: MemberRecipe, random: np.random.Generator) -> MemberRecipe:
    factors = random.lognormal(0, 0.4, len(_VARIED)).tolist()
    return replace(style, **{it: getattr(style, it) * by for it, by in zip(_VARIED, factors)})


@cache
def _portfolio() -> dict[str, list[MemberRecipe]]:
    stored = json.loads(files(__package__).joinpath("portfolio.json").read_bytes())
    return {task: [MemberRecipe.of(each) for each in styles] for task, styles in stored.items()}
