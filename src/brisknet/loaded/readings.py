"""Running a loaded network forwards: its errors, and the values of its units."""

import math

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.cpu.team import allowed_threads
from brisknet.config.settings import MLPSettings
from brisknet.data.arrays import is_finite
from brisknet.data.dataset import OUTPUTS, Dataset
from brisknet.data.decoding import Regression, worst_error
from brisknet.errors import BrisknetError
from brisknet.loaded.blueprint import Blueprint
from brisknet.loaded.choices import Plain
from brisknet.memory import require_room
from brisknet.model.batches import Batches
from brisknet.model.network import INPUT, Arrays, Dense, Topology
from brisknet.model.propagation import Objective, evaluation_step

_OVERFLOW = "The network's values are too large for float32. Scale the data or the weights down."


def errors(blueprint: Blueprint, weights: Arrays, data: Dataset) -> Plain:
    decoding = blueprint.decoding
    loss, outputs = _loss_and_outputs(blueprint, weights, data)
    if not (math.isfinite(loss) and is_finite(outputs)):
        raise BrisknetError(_OVERFLOW)
    misses = np.subtract(outputs, data.dense_targets(decoding.width), dtype=float)
    score = "r2" if isinstance(decoding, Regression) else "accuracy"
    return {
        "rows": len(data),
        "loss": loss,
        "rmse": math.sqrt(np.square(misses).mean()),
        "worst_error": worst_error(decoding, outputs, data),
        score: decoding.score(outputs, data.targets, None),
    }


def unit_values(blueprint: Blueprint, weights: Arrays, features: NDArray[np.float32]) -> Arrays:
    """A back end gives only outputs, so each layer is run as a network of its own."""
    layers, threads = blueprint.topology.layers, allowed_threads(blueprint.settings.n_jobs)
    require_room(len(features) * sum(each.units for each in layers), "the units' values")
    values = {INPUT: features}
    for layer in layers:
        below = np.hstack([values[each] for each in layer.sources])
        alone = Topology(
            below.shape[1], (Dense(layer.name, (INPUT,), layer.units, layer.activation),)
        )
        backend = CpuBackend(alone, threads=threads)
        backend.load({name: weights[name] for name in alone.shapes()})
        values[layer.name] = np.empty((len(features), layer.units), np.float32)
        backend.predict(below, values[layer.name])
        if not is_finite(values[layer.name]):
            raise BrisknetError(_OVERFLOW)
    return {layer.name: values[layer.name] for layer in layers}


def _loss_and_outputs(
    blueprint: Blueprint, weights: Arrays, data: Dataset
) -> tuple[float, NDArray[np.float32]]:
    settings, topology = blueprint.settings, blueprint.topology
    loss = settings.loss if isinstance(settings, MLPSettings) else "squared_error"
    step = evaluation_step(topology, Objective(loss, data.targets.dtype == np.int32))
    backend = CpuBackend(topology, threads=allowed_threads(settings.n_jobs))
    backend.load(weights)
    require_room(len(data) * topology.output.units, "the outputs")
    outputs = np.empty((len(data), topology.output.units), np.float32)
    total = backend.run(step, data.arrays() | {OUTPUTS: outputs}, Batches(data.samples, len(data)))
    return total / len(data), outputs
