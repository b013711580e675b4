"""Distilling a tabular model into one small network, which learns the model's own outputs.

Those can be had for any row. So the student also learns from made-up rows near the real ones, and
ends closer to the ensemble than a network that saw only the true targets.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.config.settings import TabularSettings
from brisknet.data.dataset import Dataset
from brisknet.data.encoding import ByColumn, Encoding, Unchanged
from brisknet.data.primitives import Categories
from brisknet.data.typical import inputs_by_column
from brisknet.errors import BrisknetError
from brisknet.model.model import Model
from brisknet.model.network import Topology, layered
from brisknet.training.job import TrainingJob
from brisknet.training.tabular.recipe import MemberRecipe, recipe_for, topology_for

STUDENT = MemberRecipe(
    (96, 64), "silu", True, 24, 96, 0.008, weight_decay=0.02, depth=2, waves=4, ramp_height=1.0
)
_UNTAUGHT = replace(STUDENT, epochs=16, weight_decay=0.15, smoothing=0.02)
"""For rows of which no others can be made up, it learns the true targets alone."""
_WIDTHS = (1, 0.75, 0.5, 0.35, 0.25, 0.17, 0.1)
_CURVES = ((2, 4, 64), (2, 4, 32), (2, 2, 16), (1, 2, 8), (1, 1, 2))
"""Their depth, waves and ramps."""
_COPIES, _FEWEST_ROWS, _MOST_ROWS, _MOST_FLOATS = 3, 12_000, 100_000, 1 << 25
_SWAPPED = 0.15
"""The share of a made-up row's columns that come from other rows."""
_CODE, _MEMBER_CODE, _COLUMN_CODE, _CATEGORIES_CODE, _CATEGORY = 4500, 1500, 100, 300, 17
"""Bytes beside the weights, as `gcc -O2` makes them of a C export for a 64-bit processor."""


def kilobytes(encoding: Encoding, topologies: list[Topology]) -> float:
    """Estimate what a model takes as compiled C, erring on the high side."""
    size = _CODE + sum(4 * each.connections() + _MEMBER_CODE for each in topologies)
    if not isinstance(encoding, ByColumn):
        return (size + 16 * encoding.width) / 1000
    for each in encoding.primitives:
        names = each.categories if isinstance(each, Categories) else ()
        size += _CATEGORIES_CODE if names else _COLUMN_CODE
        size += sum(len(it.encode(errors="replace")) + _CATEGORY for it in names)
    return size / 1000


def is_wanted(settings: TabularSettings, model: Model) -> bool:
    """Tell whether the settings ask for a smaller model than this."""
    size = kilobytes(model.encoding, [layered(each.topology) for each in model.members])
    return settings.n_members == 1 or bool(settings.max_size and size > settings.max_size)


def can_distil(job: TrainingJob) -> bool:
    """Tell whether the rows are a matrix in memory, of which others can be made up."""
    data = job.data
    return not (data.is_sparse or data.mapped or data.spans) and len(data) > 1


def student_for(settings: TabularSettings, job: TrainingJob) -> MemberRecipe:
    """Give the largest student that the settings allow, or refuse a size that none can keep to."""
    for recipe in _students(settings, job):
        size = kilobytes(job.encoding, [topology_for(recipe, job)])
        if size <= (settings.max_size or np.inf):
            return recipe
    raise BrisknetError(
        f"max_size must be at least {np.ceil(size):,.0f} kB for this table, not "
        f"{settings.max_size:g}. Fewer columns or categories, or smaller layers, need less."
    )


def lessons(teacher: Model, data: Dataset, hardware: Hardware) -> Dataset:
    """Give the rows of some data and made-up ones, with the teacher's outputs as their targets."""
    width, random = teacher.encoding.width, np.random.default_rng(0)
    wanted = min(max(_COPIES * len(data), _FEWEST_ROWS), _MOST_ROWS, _MOST_FLOATS // width)
    rows = np.append(data.samples, random.choice(data.samples, max(0, wanted - len(data))))
    features = data.matrix(rows)
    made_up = features[len(data) :]
    for inputs in (inputs_by_column(teacher.encoding) or {}).values():
        swapped = np.flatnonzero(random.random(len(made_up)) < _SWAPPED)[:, None]
        made_up[swapped, inputs] = features[random.integers(len(data), size=swapped.shape), inputs]
    without_trends = replace(teacher, encoding=Unchanged(width))
    outputs: NDArray[np.float32] = Predictor(without_trends).outputs(features, hardware)
    weights = None if data.sample_weights is None else data.sample_weights[rows]
    return Dataset.whole(features, outputs, weights)


def _students(settings: TabularSettings, job: TrainingJob) -> Iterator[MemberRecipe]:
    """Yield students from the largest down. Layers and curves shrink together."""
    sizes = sorted(product(enumerate(_WIDTHS), enumerate(_CURVES)), key=_rank)
    for (_, width), (_, (depth, waves, ramps)) in sizes:
        style = replace(
            STUDENT if can_distil(job) else _UNTAUGHT, depth=depth, waves=waves, ramps=ramps
        )
        yield recipe_for(style, settings, job, width=width, units=8)


def _rank(size: tuple[tuple[int, float], tuple[int, object]]) -> tuple[int, int]:
    (narrower, _), (plainer, _) = size
    return narrower + plainer, abs(narrower - plainer)
