"""A new member: its embedding of the encoded columns, and its first weights."""

import math

import numpy as np
from numpy.typing import NDArray

from brisknet.config.settings import TabularSettings
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Regression
from brisknet.data.encoding import ByColumn
from brisknet.data.primitives import Coded, Cycle, Squashed
from brisknet.data.scaling import sample
from brisknet.data.sparse import SparseRows
from brisknet.model.embedding import Curves, Lookup, Part, Rescaling, parameter
from brisknet.model.network import Arrays, Net, Topology, perceptron
from brisknet.training.perceptron import check_size
from brisknet.training.tabular.recipe import Recipe, member_count, recipes_for
from brisknet.training.trained import TrainingJob

_MOST_CURVES = 160
"""Beyond so many numbers, such as pixels, their curves would cost more than all the layers."""
_CATEGORY_UNITS = 8
_TABLE_SPREAD, _OUTPUT_SPREAD = 0.2, 0.3


def checked_recipes(settings: TabularSettings, job: TrainingJob) -> list[Recipe]:
    """Any one of the styles may come to fill the whole model."""
    recipes = recipes_for(settings, job.data)
    for each in recipes:
        check_size(topology_for(each, job), member_count(settings))
    return recipes


def topology_for(recipe: Recipe, job: TrainingJob) -> Topology:
    encoding, decoding = job.encoding, job.decoding
    exclusive = isinstance(decoding, Classes) and decoding.width == len(decoding.labels)
    output = "softmax" if exclusive else "logistic"
    sizes = [encoding.width, *recipe.hidden, decoding.width]
    chain = perceptron(sizes, "relu", "identity" if isinstance(decoding, Regression) else output)
    embedding = _embedding(recipe, encoding) if isinstance(encoding, ByColumn) else ()
    return Topology(chain.inputs, chain.layers, embedding)


def new_network(recipe: Recipe, job: TrainingJob, data: Dataset, seed: int) -> Net:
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
    if isinstance(job.decoding, Regression):  # a constant target is then met exactly, for good
        for name in (topology.output.weights, topology.output.bias):
            parameters[name] *= job.data.targets.any(axis=0)
    return Net(topology, {name: each.astype(np.float32) for name, each in parameters.items()})


def _embedding(recipe: Recipe, encoding: ByColumn) -> tuple[Part, ...]:
    """The encoding has put its inputs in this order: numbers, indicators, codes."""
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


def _first_values(recipe: Recipe, part: Part, data: Dataset, random: np.random.Generator) -> Arrays:
    shapes = part.shapes()
    if isinstance(part, Rescaling):
        return {"factor": np.ones(shapes["factor"], np.float32)}
    if isinstance(part, Lookup):
        table = _TABLE_SPREAD * random.standard_normal(shapes["table"], np.float32)
        table[0] = 0  # a category that training never meets says nothing
        return {"table": table}
    mix = np.zeros(shapes["mix"], np.float32)
    mix[: part.waves * part.depth] = random.uniform(-1, 1, (part.waves * part.depth, part.inputs))
    middle, steepness = _ramps(part, data.matrix(sample(data.samples, 20_000))[:, : part.inputs])
    return {
        "frequency": recipe.frequency * random.standard_normal(shapes["frequency"], np.float32),
        "phase": random.random(shapes["phase"], np.float32),
        "middle": middle,
        "steepness": steepness,
        "mix": mix / math.sqrt(part.waves),
    }


def _ramps(part: Curves, numbers: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each rises from one knot to the next. Any that a column has no use for stay flat."""
    middle, steepness = ramps = np.zeros((2, part.ramps, part.inputs), np.float32)
    for number, column in enumerate(numbers.T):
        knots = _knots(column, part.ramps + 1).astype(float)
        middle[: len(knots) - 1, number] = (knots[1:] + knots[:-1]) / 2
        steepness[: len(knots) - 1, number] = 2 * part.height / np.diff(knots).clip(1e-30)
    return ramps


def _knots(column: NDArray[np.float32], most: int) -> NDArray[np.float32]:
    """Quantiles, of the rows and the distinct values alike: a heap of zeros takes few of them."""
    values, counts = np.unique(column, return_counts=True)
    if len(values) <= most:
        return values
    shares = np.cumsum(np.minimum(counts / len(column), 1 / most) + 1 / len(values))
    return np.unique(values[np.searchsorted(shares, np.linspace(0, shares[-1], most))])
