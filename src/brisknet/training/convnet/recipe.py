"""From a convolutional network's settings and data to what its solver and first weights are."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.config.settings import BatchSolver, ConvNetSettings, MLPSettings
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes
from brisknet.data.encoding import Pixels
from brisknet.errors import BrisknetError
from brisknet.memory import require_room
from brisknet.model.architecture import Blueprint
from brisknet.model.network import Arrays, Net, Topology
from brisknet.model.stages import Extent, Normalisation
from brisknet.training.convnet.architectures import layers_for
from brisknet.training.perceptron import check_size
from brisknet.training.trained import TrainingJob
from brisknet.tuning.defaults import slice_rows

_EPOCHS, _MOST_EPOCHS, _FEWEST_STEPS = 15, 100, 1500
_SAMPLE_PIXELS = 1 << 21
_DEEP = 8
"""Convolutions. So many without normalisation need a gentler rate."""


@dataclass(eq=False, repr=False, kw_only=True)
class Recipe(MLPSettings):
    topology: Topology
    rates: dict[str, float] = field(default_factory=dict)
    """Of dropout, by the stage or layer that it follows."""
    flip: bool = False
    crop: int = 0
    more_to_come: bool = False
    """The solver will serve further calls."""


def recipe_for(settings: ConvNetSettings, job: TrainingJob) -> Recipe:
    assert isinstance(job.encoding, Pixels)
    image, batch = Extent(*job.encoding.shape), min(settings.batch_size, len(job.data))
    blueprint = Blueprint.of(layers_for(settings, image), image)
    exclusive = isinstance(job.decoding, Classes) and job.decoding.width == len(job.decoding.labels)
    topology = check_size(
        blueprint.topology(job.decoding.width, "softmax" if exclusive else "logistic")
    )
    _require_several_values(topology, batch)
    at_once = min(batch, slice_rows(topology, batch, 1))
    require_room(3 * at_once * topology.image_floats(), f"a batch of {at_once} images of {image}")
    shared = {each.name for each in fields(Recipe)} - {"hidden_layer_sizes", "dropout"}
    given = {each.name: getattr(settings, each.name) for each in fields(ConvNetSettings)}
    chosen = {name: value for name, value in given.items() if name in shared}
    for name, value in _automatic(settings.solver, topology, -(-len(job.data) // batch)).items():
        chosen[name] = value if chosen[name] == "auto" else chosen[name]
    chosen["n_iter_no_change"] = settings.n_iter_no_change if settings.early_stopping else math.inf
    rates = {name: rate for name, rate in blueprint.dropout.items() if rate}
    return Recipe(topology=topology, rates=rates, alpha=0, nesterovs_momentum=False, **chosen)


def _require_several_values(topology: Topology, batch: int) -> None:
    for stage in topology.stages:
        if isinstance(stage, Normalisation) and batch * stage.source.pixels == 1:
            raise BrisknetError(
                f"The BatchNorm layer {stage.name} would see one value of each channel in a batch, "
                "and so lose it. Raise batch_size, or leave the layer out."
            )


def _automatic(solver: BatchSolver, topology: Topology, steps: int) -> dict[str, Any]:
    """For so many steps an epoch."""
    normalises = any(isinstance(stage, Normalisation) for stage in topology.stages)
    is_touchy = len(topology.convolutions) >= _DEEP and not normalises
    rate = 0.01 if solver == "sgd" else 0.0001 if is_touchy else 0.002
    return {
        "max_iter": max(_EPOCHS, min(_MOST_EPOCHS, _FEWEST_STEPS // steps)),
        "learning_rate_init": rate,
        "weight_decay": 0.1 if solver == "adam" else 0.0,
    }


def new_network(topology: Topology, data: Dataset, seed: int) -> Net:
    """He's weights, which keep the size of the signal through ReLUs."""
    random, shapes = np.random.default_rng(seed), topology.shapes()
    parameters: Arrays = {
        name: np.full(shape, name.endswith((".scale", ".variance")), np.float32)
        for name, shape in shapes.items()
        if len(shape) == 1
    }
    for layer in topology.weighted:
        gain, shape = 2 if layer.activation == "relu" else 1, shapes[layer.weights]
        weights = parameters[layer.weights] = random.random(shape, np.float32)
        weights -= 0.5
        weights *= math.sqrt(12 * gain / math.prod(shape[:-1]))
    intake = topology.stages[0]
    mean, scale = _mean_and_scale(data, intake.source)
    parameters |= {intake.parameter("mean"): mean, intake.parameter("scale"): scale}
    return Net(topology, parameters)


def _mean_and_scale(data: Dataset, image: Extent) -> NDArray[np.float32]:
    """Of each channel, in images from all over the data. The scale of a constant is one."""
    sample = data.matrix(data.samples[:: max(1, len(data) * image.size // _SAMPLE_PIXELS)])
    values = sample.reshape(-1, image.channels).astype(np.float64)
    spread = values.std(axis=0)
    return np.array([values.mean(axis=0), np.where(spread > 1e-30, spread, 1)], np.float32)
