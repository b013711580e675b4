"""How one member of a tabular model is shaped and started: its style, scaled to the data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.config.choices import Precision
from brisknet.config.settings import TabularSettings, hidden_sizes
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Regression
from brisknet.data.encoding import ByColumn
from brisknet.data.primitives import Coded, Cycle, Squashed, Trend, subsample
from brisknet.data.sparse import SparseRows
from brisknet.model.embedding import Curves, Lookup, Part, Rescaling, parameter
from brisknet.model.network import INPUT, Arrays, Net, Topology, perceptron
from brisknet.training.job import TrainingJob
from brisknet.training.tabular.objective import activation_for

_USUAL_ROWS = 10_000
_FOR_MORE_ROWS = 0.125, 0.4
"""The powers by which more rows than usual get wider layers and fewer epochs."""
_ROWS_OF_AN_UPDATE, _WORK_OF_A_ROW, _WORK_OF_AN_EPOCH = 16, 5000, 5e6
_EPOCHS_OF_PASSES, _ROWS_OF_PASSES = 13, 10_000
"""Passes are joined into about so many epochs, of at most so many rows."""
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

    Checkpoints hold its fields by their names.
    """

    hidden: tuple[int, ...] = (192, 96)
    activation: str = "relu"
    direct: bool = False
    """Whether the outputs also read the embedding, as a linear model would."""
    epochs: int = 16
    batch: int = 96
    rate: float = 0.006
    beta_2: float = 0.95
    dropout: float = 0.0
    weight_decay: float = 0.15
    smoothing: float = 0.0
    """Label smoothing lowers the error, but leaves a doubt that calibration cannot all undo."""
    spread: float = 1.5
    """The size of the first weights, in units of one over the root of the fan-in."""
    depth: int = 4
    waves: int = 8
    frequency: float = 0.2
    ramps: int = 64
    ramp_height: float = 0.3
    """The five up to here describe the `Curves` that embed each numeric column."""
    forgetting: float = 0.0
    """The decay of a category's code in one pass, which only those with many rows make up for."""
    factor_rate: float = 30
    mix_rate: float = 3
    frequency_rate: float = 2
    """These three multiply the learning rate of those parts of the embedding."""
    narrowing: float = 0.0
    lengthening: float = 0.4
    """The powers by which fewer rows than usual get narrower layers and more epochs."""
    passes: int = 1
    """Over the rows in each epoch. A small table's pass is quicker than the Python after it."""
    output: str = "identity"
    precision: Precision = "float32"

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "MemberRecipe":
        """Rebuild a recipe from its fields in JSON."""
        return cls(**{**stored, "hidden": tuple(stored["hidden"])})


def recipe_for(
    style: MemberRecipe,
    settings: TabularSettings,
    job: TrainingJob,
    epochs: float = 1,
    width: float = 1,
    units: int = 16,
    joins_passes: bool = True,
) -> MemberRecipe:
    """Scale a style to the table and by two more factors, and put in what the user has set.

    More rows get wider layers, larger batches and fewer epochs. Widths are multiples of `units`.
    """
    size, inputs = len(job.data) / _USUAL_ROWS, job.encoding.width
    widening, shortening = (style.narrowing, style.lengthening) if size < 1 else _FOR_MORE_ROWS
    width *= min(size**widening, _VERY_MANY_INPUTS / inputs)
    epochs *= min(max(style.epochs / size**shortening, _FEWEST_EPOCHS), _MOST_EPOCHS)
    batch = max(style.batch * math.sqrt(size), _least_batch(job.data))
    passes = 1
    if joins_passes and settings.max_iter == "auto":
        passes = max(1, min(round(epochs / _EPOCHS_OF_PASSES), _ROWS_OF_PASSES // len(job.data)))
    scaled = replace(
        style,
        hidden=tuple(_multiple(units, each * width) for each in style.hidden),
        epochs=round(epochs / passes),
        passes=passes,
        batch=min(_multiple(8, batch), _LARGEST_BATCH),
        depth=style.depth if inputs <= _MANY_INPUTS else 2,
        output=activation_for(settings, job.decoding),
    )
    recipe = replace(scaled, **_choices(settings))
    return replace(recipe, batch=min(recipe.batch, len(job.data)))


def rows_of_an_epoch(recipe: MemberRecipe, data: Dataset) -> Dataset:
    """Repeat the samples for each pass, less a last short batch, which would need its own plan."""
    if recipe.passes == 1:
        return data
    samples = np.tile(data.samples, recipe.passes)
    return data.select(samples[: max(len(data), len(samples) - len(samples) % recipe.batch)])


def work_of(recipe: MemberRecipe, job: TrainingJob) -> float:
    """Estimate the time of a member's training, in multiply-adds."""
    weights = topology_for(recipe, job).connections()
    of_a_row = weights * (1 + _ROWS_OF_AN_UPDATE / recipe.batch) + _WORK_OF_A_ROW
    return recipe.epochs * (recipe.passes * len(job.data) * of_a_row + _WORK_OF_AN_EPOCH)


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
    chosen = {name: np.asarray(each).item() for name, each in chosen.items()}  # for JSON
    chosen["precision"] = settings.precision
    if isinstance(settings.hidden_layer_sizes, str):
        return chosen
    return chosen | {"hidden": tuple(hidden_sizes(settings))}


def topology_for(recipe: MemberRecipe, job: TrainingJob) -> Topology:
    encoding, decoding = job.encoding, job.decoding
    sizes = [encoding.width, *recipe.hidden, decoding.width]
    chain = perceptron(sizes, recipe.activation, recipe.output)
    embedding = _embedding(recipe, encoding) if isinstance(encoding, ByColumn) else ()
    *hidden, output = chain.layers
    if recipe.direct and embedding and hidden:
        output = replace(output, sources=(INPUT, *output.sources))
    return Topology(chain.inputs, (*hidden, output), embedding)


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
            for layer in (it for it in topology.layers if it.sources[0] == INPUT):
                parameters[layer.weights][place] = 0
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
