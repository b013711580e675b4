"""Training convolutional networks, of images or of signals, from their first weights.

They train as perceptrons do. `recipe_for` turns their settings into a perceptron's, with a
structure and with each "auto" decided. A plain chain of layers over images is a `Topology`, which
can be pruned, and any other network is a `Graph`.
"""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.config.settings import ConvNetSettings, MLPSettings
from brisknet.data.dataset import Dataset
from brisknet.data.encoding import Pixels, Windowed
from brisknet.memory import require_room
from brisknet.model.assembly import Assembled, assembled
from brisknet.model.model import Model
from brisknet.model.network import Arrays, Net, Structure, Topology, TopologyBuilder, is_chain
from brisknet.model.propagation import Objective
from brisknet.model.randomness import Augmentation, DropoutSpec
from brisknet.model.stages import Extent
from brisknet.model.step import Batches
from brisknet.model.surgery import reading_bytes
from brisknet.training.architectures import layers_for
from brisknet.training.checkpoint import Checkpoint
from brisknet.training.descent import Descent
from brisknet.training.driver import Observer, StopReason
from brisknet.training.job import Trained, TrainingJob, first_state, generator
from brisknet.training.losses import default_activation
from brisknet.training.net import require_trainable
from brisknet.training.perceptron import check_size
from brisknet.training.signals import Variation
from brisknet.training.solvers import Solver
from brisknet.training.trainer import Trainer
from brisknet.tuning.schedules import slice_rows

_PASS_RATE = 0.5
"""The share of a schedule's highest rate at which `partial_fit` trains."""
_EPOCHS, _MOST_EPOCHS, _FEWEST_STEPS = 15, 100, 1500
_SAMPLE_PIXELS = 1 << 21
_DEEP = 8
"""From so many convolutions on, a network without normalisation needs a gentler rate."""
IMAGE_BATCH, _SIGNAL_BATCH = 64, 32
_SIGNAL_EPOCHS, _SIGNAL_STEPS = 30, (1000, 10_000)
_GRAPH_RATE = 0.01
_VARIED_FLOATS = 1 << 18


@dataclass(eq=False, repr=False, kw_only=True)
class ConvNetRecipe(MLPSettings):
    """A convolutional network's settings, in the form that a perceptron's trainer takes."""

    topology: Structure
    dropout_rates: dict[str, float] = field(default_factory=dict)
    """The rate of dropout after each stage or layer, by its name."""
    flip: bool = False
    crop: int = 0
    variation: Variation | None = None
    more_to_come: bool = False
    """Whether the solver will serve further calls."""


def train(
    settings: ConvNetSettings, job: TrainingJob, observer: Observer, checkpoint: Checkpoint
) -> tuple[Trained, StopReason]:
    """Fit a convolutional network through its whole schedule."""
    recipe = recipe_for(settings, job)
    observer.expects(recipe.max_iter)
    trainer = _trainer_for(settings, recipe, job)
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
    trainer = _trainer_for(settings, recipe, job)
    return trainer, trainer.one_more_epoch(recipe, job.data, observer)


def start(settings: ConvNetSettings, job: TrainingJob) -> Trained:
    """Give the network from which a fit starts: the job's earlier one, or else a new one."""
    return _trainer_for(settings, recipe_for(settings, job), job)


def recipe_for(settings: ConvNetSettings, job: TrainingJob) -> ConvNetRecipe:
    """Lay out the network for the job's samples, check its size, and decide each "auto"."""
    structure, dropout = _laid_out(settings, job)
    check_size(structure)
    signals = job.encoding if isinstance(job.encoding, Windowed) else None
    given = {each.name: getattr(settings, each.name) for each in fields(ConvNetSettings)}
    for name, value in _automatic(settings, structure, len(job.data), signals).items():
        given[name] = value if given[name] == "auto" else given[name]
    require_trainable(structure.graph, batch := min(given["batch_size"], len(job.data)))
    at_once, what = min(batch, slice_rows(structure, 1)), "windows" if signals else "images"
    require_room(
        3 * at_once * structure.image_floats(), f"a batch of {at_once} {what} of {_extent_of(job)}"
    )
    shared = {each.name for each in fields(ConvNetRecipe)} - {"hidden_layer_sizes", "dropout"}
    chosen = {name: value for name, value in given.items() if name in shared}
    chosen["n_iter_no_change"] = settings.n_iter_no_change if settings.early_stopping else math.inf
    variation = Variation(signals, given["shift"], given["noise"]) if signals else None
    return ConvNetRecipe(
        topology=structure,
        dropout_rates=dropout,
        variation=variation,
        alpha=0,
        nesterovs_momentum=False,
        **chosen,
    )


def _extent_of(job: TrainingJob) -> Extent:
    if isinstance(encoding := job.encoding, Windowed):
        return Extent(1, encoding.framing.length, len(encoding.mean))
    assert isinstance(encoding, Pixels)
    return Extent(*encoding.shape)


def _laid_out(settings: ConvNetSettings, job: TrainingJob) -> tuple[Structure, dict[str, float]]:
    """Give the network's structure, and the rates of dropout by the nodes that they follow."""
    wanted, image = layers_for(settings, _extent_of(job)), _extent_of(job)
    if isinstance(job.encoding, Pixels) and is_chain(wanted):
        builder = TopologyBuilder.of(wanted, image)
        rates = {name: rate for name, rate in builder.dropout.items() if rate}
        return builder.topology(job.decoding.width, default_activation(job.decoding)), rates
    graph = _assembled(settings, job).graph
    graph = reading_bytes(graph, image.shape) if isinstance(job.encoding, Pixels) else graph
    return graph, dict(graph.dropout)


def _assembled(settings: ConvNetSettings, job: TrainingJob) -> Assembled:
    extent = _extent_of(job)
    shape = extent.shape[isinstance(job.encoding, Windowed) :]
    wanted = tuple(layers_for(settings, extent))
    return assembled(wanted, shape, job.decoding.width, (), default_activation(job.decoding))


def _trainer_for(settings: ConvNetSettings, recipe: ConvNetRecipe, job: TrainingJob) -> Trainer:
    if job.earlier:
        assert isinstance(job.earlier, ConvNetTrainer)
        return job.earlier
    state = first_state(generator(recipe.random_state))
    if isinstance(structure := recipe.topology, Topology):
        weights = _first_weights(structure, state.seed)
    else:
        weights = _assembled(settings, job).first_weights(state.seed)
    if structure.takes_pixels:
        weights |= dict(
            zip(structure.graph.input.inputs, _mean_and_scale(job.data, _extent_of(job)))
        )
    return ConvNetTrainer.new(Model(job.encoding, (Net(structure, weights),), job.decoding), state)


class ConvNetTrainer(Trainer):
    """A trainer whose topology comes from a recipe."""

    _settings_class = ConvNetRecipe

    def _wanted_topology(self, settings: MLPSettings) -> Structure:
        assert isinstance(settings, ConvNetRecipe)
        return settings.topology

    def _solver_class(self, settings: MLPSettings) -> type[Solver]:
        return _VaryingDescent


class _VaryingDescent(Descent):
    """Gradient descent with the recipe's dropout, on images or signals that it varies."""

    def checked_network(self, data: Dataset) -> Net:
        if not self._recipe.more_to_come:
            self._steps.clear()  # a CPU's buffers go with them, before the weights are copied
        return super().checked_network(data)

    @property
    def _recipe(self) -> ConvNetRecipe:
        assert isinstance(self._settings, ConvNetRecipe)
        return self._settings

    def _run(self, data: Dataset, batches: Batches) -> float:
        if not (variation := self._recipe.variation):
            return super()._run(data, batches)
        total, count = 0.0, max(1, _VARIED_FLOATS // (batches.size * variation.encoding.width))
        for some in (batches.some(first, count) for first in range(0, len(batches), count)):
            varied = variation.of(data, some.samples, self._state.seed, some.first_step)
            total += super()._run(varied, replace(some, samples=varied.samples))
            self._backend.forget_arrays(varied.arrays())
        return total

    def _objective(self, data: Dataset) -> Objective:
        recipe, seed = self._recipe, self._state.seed
        dropout = {
            name: DropoutSpec(rate, (seed + number) % 2**32)
            for number, (name, rate) in enumerate(recipe.dropout_rates.items(), 1)
        }
        augmentation = Augmentation(bool(recipe.flip), int(recipe.crop), seed)
        return replace(super()._objective(data), dropout=dropout, augmentation=augmentation)


def _automatic(
    settings: ConvNetSettings, structure: Structure, samples: int, signals: Windowed | None
) -> dict[str, Any]:
    """Give the values of "auto"."""
    graph, is_adam = structure.graph, settings.solver == "adam"
    is_sound = bool(signals and signals.sound)
    is_unstable = len(graph.filters) >= _DEEP and not graph.couples_samples
    rate = 0.0001 if is_unstable else 0.002 if isinstance(structure, Topology) else _GRAPH_RATE
    # A few signals make batches of one size, since a short last one would normalise badly.
    batch = -(-samples // -(-samples // _SIGNAL_BATCH)) if signals else IMAGE_BATCH
    steps = -(-samples // (batch if settings.batch_size == "auto" else settings.batch_size))
    epochs = max(_EPOCHS, min(_MOST_EPOCHS, _FEWEST_STEPS // steps))
    if signals:
        epochs = math.ceil(np.clip(_SIGNAL_EPOCHS * steps, *_SIGNAL_STEPS) / steps)
    return {
        "batch_size": batch,
        "max_iter": epochs,
        "learning_rate_init": rate if is_adam else 0.01,
        "weight_decay": is_adam * (0.5 if signals and not is_sound else 0.1),
        "shift": 0.25 if is_sound else 0.1,
        "noise": 0.1 if is_sound else 0.5,
    }


def _first_weights(topology: Topology, seed: int) -> Arrays:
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
    return parameters


def _mean_and_scale(data: Dataset, image: Extent) -> NDArray[np.float32]:
    """Measure each channel in images from all over the data. The scale of a constant is one."""
    sample = data.matrix(data.samples[:: max(1, len(data) * image.size // _SAMPLE_PIXELS)])
    values = sample.reshape(-1, image.channels).astype(np.float64)
    spread = values.std(axis=0)
    return np.array([values.mean(axis=0), np.where(spread > 1e-30, spread, 1)], np.float32)
