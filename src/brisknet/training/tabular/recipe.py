"""How a tabular model's members are shaped and started: a few styles, each scaled to the data.

No one style is best on most tables, and their mistakes differ, so a mean of several beats any one
of them trained for as long. The values come from random searches over 25 public tables.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.config.settings import LossName, Precision, Preset, TabularSettings, hidden_sizes
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Regression
from brisknet.data.encoding import ByColumn
from brisknet.data.primitives import Coded, Cycle, Squashed, Trend, subsample
from brisknet.data.sparse import SparseRows
from brisknet.model.embedding import Curves, Lookup, Part, Rescaling, parameter
from brisknet.model.network import Arrays, Net, Topology, perceptron
from brisknet.training.job import TrainingJob
from brisknet.training.losses import loss_for, output_activation
from brisknet.training.perceptron import check_size

_USUAL_ROWS = 10_000
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 400
_LARGEST_BATCH = 512
_MANY_INPUTS, _VERY_MANY_INPUTS = 64, 4096
"""Beyond them the curves, and then the layers, are cut down to bound the first layer's cost."""
_MOST_CURVES = 160
"""Beyond so many numbers, such as pixels, their curves would cost more than all the layers."""
_CATEGORY_UNITS = 8
_TABLE_SPREAD, _OUTPUT_SPREAD = 0.2, 0.3


@dataclass(frozen=True)
class MemberRecipe:
    """The shape and hyperparameters of one member. A style is a recipe for `_USUAL_ROWS` rows.

    The fields from `depth` on describe the `Curves` that embed each numeric column.
    """

    hidden: tuple[int, ...] = (192, 96)
    epochs: int = 16
    batch: int = 96
    rate: float = 0.006
    dropout: float = 0.0
    weight_decay: float = 0.15
    loss: LossName | None = None
    precision: Precision = "float32"
    smoothing: float = 0.0
    """Label smoothing lowers the error, but leaves a doubt that calibration cannot all undo."""
    spread: float = 1.5
    """The size of the first weights, in units of one over the root of the fan-in."""
    depth: int = 4
    waves: int = 8
    frequency: float = 0.2
    ramps: int = 64
    ramp_height: float = 0.3


_BALANCED = MemberRecipe()


_STEPPED = MemberRecipe(
    hidden=(192,),
    epochs=13,
    batch=64,
    rate=0.012,
    dropout=0.1,
    smoothing=0.02,
    spread=0.75,
    waves=4,
    ramp_height=0.6,
)


_SMOOTH = MemberRecipe(
    hidden=(128, 96),
    batch=64,
    rate=0.008,
    weight_decay=0.05,
    smoothing=0.04,
    spread=2.5,
    depth=2,
    ramps=24,
    ramp_height=0.05,
)


_PLAIN = MemberRecipe(
    hidden=(128,),
    epochs=13,
    rate=0.004,
    dropout=0.1,
    weight_decay=0.5,
    spread=0.3,
    depth=1,
    waves=2,
    frequency=0.05,
    ramps=4,
    ramp_height=0.02,
)


_CAUTIOUS = MemberRecipe(
    hidden=(192,),
    epochs=13,
    rate=0.002,
    dropout=0.25,
    weight_decay=0.5,
    spread=0.3,
    frequency=0.05,
    ramp_height=0.05,
)


_DEEP = MemberRecipe(
    hidden=(128, 96, 64), batch=128, rate=0.004, weight_decay=0.4, smoothing=0.05, spread=0.7
)


_WIDE = MemberRecipe(
    hidden=(384,), batch=128, rate=0.012, weight_decay=0.03, smoothing=0.04, depth=2, waves=4
)


class _Effort(NamedTuple):
    """What a preset spends: its styles, its number of members, and their epochs and width."""

    styles: tuple[MemberRecipe, ...]
    members: int
    epochs: float
    width: float
    """This and `epochs` multiply those of the styles."""


_EFFORTS: dict[Preset, _Effort] = {
    "fast": _Effort((_BALANCED, _STEPPED, _SMOOTH, _PLAIN), 6, 1, 1),
    "best": _Effort((_BALANCED, _STEPPED, _SMOOTH, _PLAIN, _CAUTIOUS, _DEEP, _WIDE), 18, 1.8, 1.4),
}


def member_count(settings: TabularSettings) -> int:
    count = settings.n_members
    return _EFFORTS[settings.preset].members if count == "auto" else int(count)


def recipes_for(settings: TabularSettings, data: Dataset) -> list[MemberRecipe]:
    """Give a recipe for each style that will be tried, scaled to the data."""
    effort = _EFFORTS[settings.preset]
    styles = effort.styles[: member_count(settings)]
    recipes = [replace(_scaled(style, effort, data), **_choices(settings)) for style in styles]
    return [replace(each, batch=min(each.batch, len(data))) for each in recipes]


def _scaled(style: MemberRecipe, effort: _Effort, data: Dataset) -> MemberRecipe:
    """Scale a style to the table: more rows get wider layers, larger batches and fewer epochs."""
    size, inputs = len(data) / _USUAL_ROWS, data.features.shape[1]
    width = effort.width * min(max(size, 1) ** 0.125, _VERY_MANY_INPUTS / inputs)
    epochs = effort.epochs * min(max(style.epochs / size**0.4, _FEWEST_EPOCHS), _MOST_EPOCHS)
    batch = max(style.batch * math.sqrt(size), _least_batch(data))
    return replace(
        style,
        hidden=tuple(_multiple(32, units * width) for units in style.hidden),
        epochs=round(epochs),
        batch=min(_multiple(8, batch), _LARGEST_BATCH),
        depth=style.depth if inputs <= _MANY_INPUTS else 2,
    )


def _least_batch(data: Dataset) -> float:
    """Give a sparse table's smallest batch, since each update costs as much as a dense one's."""
    if not isinstance(data.features, SparseRows):
        return 0
    rows, inputs = data.features.shape
    return min(rows * inputs / max(data.features.size, 1), len(data) / 16)


def _multiple(step: int, value: float) -> int:
    return step * max(1, round(value / step))


def _choices(settings: TabularSettings) -> dict[str, Any]:
    """Gather the settings that the user has not left at "auto"."""
    given = {
        "epochs": settings.max_iter,
        "batch": settings.batch_size,
        "rate": settings.learning_rate_init,
        "dropout": settings.dropout,
        "weight_decay": settings.weight_decay,
    }
    chosen: dict[str, Any] = {
        name: each for name, each in given.items() if not isinstance(each, str)
    }
    chosen |= {"loss": settings.loss, "precision": settings.precision}
    if isinstance(settings.hidden_layer_sizes, str):
        return chosen
    return chosen | {"hidden": tuple(hidden_sizes(settings))}


def checked_recipes(settings: TabularSettings, job: TrainingJob) -> list[MemberRecipe]:
    """Give the recipes, after checking that a whole model of any one style would fit."""
    recipes = recipes_for(settings, job.data)
    for each in recipes:
        check_size(topology_for(each, job), member_count(settings))
    return recipes


def topology_for(recipe: MemberRecipe, job: TrainingJob) -> Topology:
    encoding, decoding = job.encoding, job.decoding
    sizes = [encoding.width, *recipe.hidden, decoding.width]
    chain = perceptron(sizes, "relu", output_activation(loss_for(recipe.loss, decoding), decoding))
    embedding = _embedding(recipe, encoding) if isinstance(encoding, ByColumn) else ()
    return Topology(chain.inputs, chain.layers, embedding)


def new_network(recipe: MemberRecipe, job: TrainingJob, data: Dataset, seed: int) -> Net:
    """Make a member with its first weights."""
    topology = topology_for(recipe, job)
    random, shapes = np.random.default_rng(seed), topology.shapes()
    parameters: Arrays = {}
    for part in topology.embedding:
        own = _first_values(recipe, part, data, random)
        parameters |= {parameter(part, role): values for role, values in own.items()}
    for layer in topology.layers:
        inputs = float(shapes[layer.weights][0])
        if isinstance(data.features, SparseRows) and layer is topology.layers[0]:
            inputs = max(inputs**0.5, data.features.size / len(data.features))
        spread = _OUTPUT_SPREAD if layer is topology.output else recipe.spread
        for name in (layer.weights, layer.bias):
            evenly = 2 * random.random(shapes[name], np.float32) - 1
            parameters[name] = evenly * (spread / math.sqrt(inputs))
    for each, place in job.encoding.places if isinstance(job.encoding, ByColumn) else ():
        if isinstance(each, Trend):  # what lies beyond the training rows is the trend's alone
            parameters[topology.layers[0].weights][place] = 0
    if isinstance(job.decoding, Regression):  # a constant target is then met exactly, for good
        for name in (topology.output.weights, topology.output.bias):
            parameters[name] *= job.data.targets.any(axis=0)
    return Net(topology, {name: each.astype(np.float32) for name, each in parameters.items()})


def _embedding(recipe: MemberRecipe, encoding: ByColumn) -> tuple[Part, ...]:
    """Lay out the embedding, for inputs in the encoding's order: numbers, indicators, codes."""
    numbers = sum(each.width for each in encoding.primitives if isinstance(each, Squashed | Cycle))
    coded = [each for each in encoding.primitives if isinstance(each, Coded)]
    uncoded = encoding.width - len(coded)
    parts: list[Part] = [Rescaling("rescaling", 0, uncoded)] if uncoded else []
    if 0 < numbers <= _MOST_CURVES:
        terms = recipe.depth, recipe.waves, recipe.ramps, recipe.ramp_height
        parts.append(Curves("curves", 0, numbers, *terms))
    for number, each in enumerate(coded):
        rows = len(each.categories) + 1
        parts.append(Lookup(f"lookup{number}", uncoded + number, rows, _CATEGORY_UNITS))
    return tuple(parts)


def _first_values(
    recipe: MemberRecipe, part: Part, data: Dataset, random: np.random.Generator
) -> Arrays:
    """Draw the first parameters of one part of the embedding."""
    shapes = part.shapes()
    if isinstance(part, Rescaling):
        return {"factor": np.ones(shapes["factor"], np.float32)}
    if isinstance(part, Lookup):
        table = _TABLE_SPREAD * random.standard_normal(shapes["table"], np.float32)
        table[0] = 0  # a category that training never meets says nothing
        return {"table": table}
    mix = np.zeros(shapes["mix"], np.float32)
    mix[: part.waves * part.depth] = random.uniform(-1, 1, (part.waves * part.depth, part.inputs))
    middle, steepness = _ramps(part, data.matrix(subsample(data.samples, 20_000))[:, : part.inputs])
    return {
        "frequency": recipe.frequency * random.standard_normal(shapes["frequency"], np.float32),
        "phase": random.random(shapes["phase"], np.float32),
        "middle": middle,
        "steepness": steepness,
        "mix": mix / math.sqrt(part.waves),
    }


def _ramps(part: Curves, numbers: NDArray[np.float32]) -> NDArray[np.float32]:
    """Place each ramp from one knot to the next. Any that a column has no use for stay flat."""
    middle, steepness = ramps = np.zeros((2, part.ramps, part.inputs), np.float32)
    for number, column in enumerate(numbers.T):
        knots = _knots(column, part.ramps + 1).astype(float)
        middle[: len(knots) - 1, number] = (knots[1:] + knots[:-1]) / 2
        steepness[: len(knots) - 1, number] = 2 * part.height / np.diff(knots).clip(1e-30)
    return ramps


def _knots(column: NDArray[np.float32], most: int) -> NDArray[np.float32]:
    """Find quantiles of the rows and the distinct values alike, so a heap of zeros takes few."""
    values, counts = np.unique(column, return_counts=True)
    if len(values) <= most:
        return values
    shares = np.cumsum(np.minimum(counts / len(column), 1 / most) + 1 / len(values))
    return np.unique(values[np.searchsorted(shares, np.linspace(0, shares[-1], most))])
