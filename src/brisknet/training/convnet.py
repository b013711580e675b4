"""Convolutional networks: the named architectures, their first weights, and their training.

They train as perceptrons do. `recipe_for` turns their settings into a perceptron's, with a topology
and with each "auto" decided.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet import layers
from brisknet.allowed import listed
from brisknet.config.settings import BatchSolver, ConvNetSettings, MLPSettings
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes
from brisknet.data.encoding import Pixels
from brisknet.errors import BrisknetError
from brisknet.memory import require_room
from brisknet.model.model import Model
from brisknet.model.network import Arrays, Net, Topology, TopologyBuilder
from brisknet.model.propagation import Objective
from brisknet.model.randomness import Augmentation, DropoutSpec
from brisknet.model.stages import Extent, Normalisation
from brisknet.training.checkpoint import Checkpoint
from brisknet.training.descent import Descent
from brisknet.training.driver import Observer, StopReason
from brisknet.training.job import Trained, TrainingJob, first_state, generator
from brisknet.training.perceptron import check_size
from brisknet.training.solvers import Solver
from brisknet.training.trainer import Trainer
from brisknet.tuning.schedules import slice_rows

_PASS_RATE = 0.5
"""The share of a schedule's highest rate at which `partial_fit` trains."""
_EPOCHS, _MOST_EPOCHS, _FEWEST_STEPS = 15, 100, 1500
_SAMPLE_PIXELS = 1 << 21
_DEEP = 8
"""From so many convolutions on, a network without normalisation needs a gentler rate."""
_LENET_SIDE = 32
_ADJUSTMENTS = ("filters", "filter_sizes", "hidden_layer_sizes", "dropout")


@dataclass(eq=False, repr=False, kw_only=True)
class ConvNetRecipe(MLPSettings):
    """A convolutional network's settings, in the form that a perceptron's trainer takes."""

    topology: Topology
    dropout_rates: dict[str, float] = field(default_factory=dict)
    """The rate of dropout after each stage or layer, by its name."""
    flip: bool = False
    crop: int = 0
    more_to_come: bool = False
    """Whether the solver will serve further calls."""


def train(
    settings: ConvNetSettings, job: TrainingJob, observer: Observer, checkpoint: Checkpoint
) -> tuple[Trained, StopReason]:
    """Fit a convolutional network through its whole schedule."""
    recipe = recipe_for(settings, job)
    observer.expects(recipe.max_iter)
    trainer = _trainer_for(recipe, job)
    with trainer.distributed_over(job.processes):
        stop_reason = trainer.fit(recipe, job, observer, checkpoint)
    trainer.restart_solver()  # its schedule is over, and it holds the weights two or three times
    return trainer, stop_reason


def one_pass(
    settings: ConvNetSettings, job: TrainingJob, observer: Observer
) -> tuple[Trained, StopReason]:
    """Train for one epoch at a constant rate, as `partial_fit` does."""
    recipe = replace(
        recipe_for(settings, job), learning_rate="constant", max_iter=1, more_to_come=True
    )
    if settings.learning_rate_init == "auto":
        recipe.learning_rate_init *= _PASS_RATE
    trainer = _trainer_for(recipe, job)
    return trainer, trainer.one_more_epoch(recipe, job.data, observer)


def start(settings: ConvNetSettings, job: TrainingJob) -> Trained:
    """Give the network from which a fit starts: the job's earlier one, or else a new one."""
    return _trainer_for(recipe_for(settings, job), job)


def recipe_for(settings: ConvNetSettings, job: TrainingJob) -> ConvNetRecipe:
    """Lay out the network for the job's images, check its size, and decide each "auto"."""
    assert isinstance(job.encoding, Pixels)
    image, batch = Extent(*job.encoding.shape), min(settings.batch_size, len(job.data))
    builder = TopologyBuilder.of(layers_for(settings, image), image)
    exclusive = isinstance(job.decoding, Classes) and job.decoding.width == len(job.decoding.labels)
    topology = check_size(
        builder.topology(job.decoding.width, "softmax" if exclusive else "logistic")
    )
    _require_several_values(topology, batch)
    at_once = min(batch, slice_rows(topology, 1))
    require_room(3 * at_once * topology.image_floats(), f"a batch of {at_once} images of {image}")
    shared = {each.name for each in fields(ConvNetRecipe)} - {"hidden_layer_sizes", "dropout"}
    given = {each.name: getattr(settings, each.name) for each in fields(ConvNetSettings)}
    chosen = {name: value for name, value in given.items() if name in shared}
    for name, value in _automatic(settings.solver, topology, -(-len(job.data) // batch)).items():
        chosen[name] = value if chosen[name] == "auto" else chosen[name]
    chosen["n_iter_no_change"] = settings.n_iter_no_change if settings.early_stopping else math.inf
    dropout_rates = {name: rate for name, rate in builder.dropout.items() if rate}
    return ConvNetRecipe(
        topology=topology, dropout_rates=dropout_rates, alpha=0, nesterovs_momentum=False, **chosen
    )


def _trainer_for(recipe: ConvNetRecipe, job: TrainingJob) -> Trainer:
    if job.earlier:
        assert isinstance(job.earlier, ConvNetTrainer)
        return job.earlier
    state = first_state(generator(recipe.random_state))
    network = _new_network(recipe.topology, job.data, state.seed)
    return ConvNetTrainer.new(Model(job.encoding, (network,), job.decoding), state)


class ConvNetTrainer(Trainer):
    """A trainer whose topology comes from a recipe."""

    _settings_class = ConvNetRecipe

    def _wanted_topology(self, settings: MLPSettings) -> Topology:
        assert isinstance(settings, ConvNetRecipe)
        return settings.topology

    def _solver_class(self, settings: MLPSettings) -> type[Solver]:
        return _ImageDescent


class _ImageDescent(Descent):
    """Gradient descent with the recipe's dropout, and with flips and crops of the images."""

    def checked_network(self, data: Dataset) -> Net:
        assert isinstance(self._settings, ConvNetRecipe)
        if not self._settings.more_to_come:
            self._steps.clear()  # a CPU's buffers go with them, before the weights are copied
        return super().checked_network(data)

    def _objective(self, data: Dataset) -> Objective:
        recipe, seed = self._settings, self._state.seed
        assert isinstance(recipe, ConvNetRecipe)
        dropout = {
            name: DropoutSpec(rate, (seed + number) % 2**32)
            for number, (name, rate) in enumerate(recipe.dropout_rates.items(), 1)
        }
        augmentation = Augmentation(bool(recipe.flip), int(recipe.crop), seed)
        return replace(super()._objective(data), dropout=dropout, augmentation=augmentation)


def _require_several_values(topology: Topology, batch: int) -> None:
    """Refuse a batch normalisation that would see just one value of a channel."""
    for stage in topology.stages:
        if isinstance(stage, Normalisation) and batch * stage.source.pixels == 1:
            raise BrisknetError(
                f"The BatchNorm layer {stage.name} would see one value of each channel in a batch, "
                "and so lose it. Raise batch_size, or leave the layer out."
            )


def _automatic(solver: BatchSolver, topology: Topology, steps: int) -> dict[str, Any]:
    """Give the values of "auto", for so many steps an epoch."""
    normalises = any(isinstance(stage, Normalisation) for stage in topology.stages)
    is_unstable = len(topology.convolutions) >= _DEEP and not normalises
    rate = 0.01 if solver == "sgd" else 0.0001 if is_unstable else 0.002
    return {
        "max_iter": max(_EPOCHS, min(_MOST_EPOCHS, _FEWEST_STEPS // steps)),
        "learning_rate_init": rate,
        "weight_decay": 0.1 if solver == "adam" else 0.0,
    }


def _new_network(topology: Topology, data: Dataset, seed: int) -> Net:
    """Draw He's weights, which keep the size of the signal through ReLUs."""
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
    input_stage = topology.stages[0]
    mean, scale = _mean_and_scale(data, input_stage.source)
    parameters |= {input_stage.parameter("mean"): mean, input_stage.parameter("scale"): scale}
    return Net(topology, parameters)


def _mean_and_scale(data: Dataset, image: Extent) -> NDArray[np.float32]:
    """Measure each channel in images from all over the data. The scale of a constant is one."""
    sample = data.matrix(data.samples[:: max(1, len(data) * image.size // _SAMPLE_PIXELS)])
    values = sample.reshape(-1, image.channels).astype(np.float64)
    spread = values.std(axis=0)
    return np.array([values.mean(axis=0), np.where(spread > 1e-30, spread, 1)], np.float32)


class _Architecture(NamedTuple):
    """A named architecture, with the defaults of the settings that adjust it."""

    blocks: Callable[[list[int], list[int], Extent], Iterator[layers.Layer]]
    """Makes layers from each block's filters and their size. A block ends by halving the image."""
    filters: tuple[int, ...]
    filter_sizes: int
    hidden_layer_sizes: tuple[int, ...]
    dropout: float


def _lenet(filters: list[int], sizes: list[int], image: Extent) -> Iterator[layers.Layer]:
    """Yield LeNet-5's blocks. It was made for 32x32, so smaller images are padded like MNIST's."""
    padding = sizes[0] // 2 if min(image.height, image.width) < _LENET_SIDE else 0
    for number, (count, size) in enumerate(zip(filters, sizes)):
        yield layers.Conv2D(count, size, padding=0 if number else padding)
        yield layers.MaxPool2D()


def _small_vgg(filters: list[int], sizes: list[int], image: Extent) -> Iterator[layers.Layer]:
    for count, size in zip(filters, sizes):
        convolution = layers.Conv2D(count, size, padding="same", activation="identity")
        yield from [convolution, layers.BatchNorm(activation="relu")] * 2
        yield layers.MaxPool2D()


def _vgg16(filters: list[int], sizes: list[int], image: Extent) -> Iterator[layers.Layer]:
    for number, (count, size) in enumerate(zip(filters, sizes)):
        yield from [layers.Conv2D(count, size, padding="same")] * (2 if number < 2 else 3)
        yield layers.MaxPool2D()


_ARCHITECTURES = {
    "lenet5": _Architecture(_lenet, (6, 16), 5, (120, 84), 0.0),
    "small_vgg": _Architecture(_small_vgg, (32, 64, 128), 3, (128,), 0.3),
    "vgg16": _Architecture(_vgg16, (64, 128, 256, 512, 512), 3, (4096, 4096), 0.5),
}


def layers_for(settings: ConvNetSettings, image: Extent) -> list[layers.Layer]:
    """List the layers of the named architecture as adjusted, or else the user's own."""
    given: dict[str, Any] = {name: getattr(settings, name) for name in _ADJUSTMENTS}
    given = {name: value for name, value in given.items() if not isinstance(value, str)}
    if isinstance(settings.architecture, str):
        return list(_layers(_ARCHITECTURES[settings.architecture]._replace(**given), image))
    if given:
        raise BrisknetError(
            f"{next(iter(given))} adjusts an architecture that has a name, not a list of layers"
        )
    return list(settings.architecture)


def _along_one_row(layer: layers.Layer) -> layers.Layer:
    """Make a square filter or pool one row high, for signals."""
    match layer:
        case layers.Conv2D(size=int(size), padding=padding):
            along = (0, padding) if isinstance(padding, int) else padding
            return replace(layer, size=(1, size), padding=along)
        case layers.MaxPool2D():
            return layers.MaxPool2D((1, 2))
    return layer


def _layers(architecture: _Architecture, image: Extent) -> Iterator[layers.Layer]:
    filters, sizes = listed(architecture.filters), listed(architecture.filter_sizes)
    if not filters or len(sizes) not in (1, len(filters)):
        raise BrisknetError(
            "filters needs a count for each block, and filter_sizes one size or as many: "
            f"they have {len(filters)} and {len(sizes)}"
        )
    blocks = architecture.blocks(filters, sizes * (len(filters) // len(sizes)), image)
    yield from map(_along_one_row, blocks) if image.height == 1 else blocks
    for units in listed(architecture.hidden_layer_sizes):
        yield layers.Dense(units)
        yield from [layers.Dropout(architecture.dropout)] if architecture.dropout else []
