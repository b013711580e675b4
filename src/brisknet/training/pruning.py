"""Pruning by magnitude, in space or in Winograd's domain, and the retraining that follows it."""

import math
from copy import deepcopy
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from brisknet.config.choices import AUTO_BATCH, Domain
from brisknet.config.settings import AnySettings, alone
from brisknet.model.network import DenseLayer, Net, Topology
from brisknet.model.stages import Convolution
from brisknet.model.winograd import Winograd
from brisknet.training import families
from brisknet.training.driver import Observer, StopReason
from brisknet.training.job import Trained, TrainingJob

_SMALL_SHARE = 0.05
_STEPS, _MOST_EPOCHS = 1500, 100
_OUTPUTS = 2
"""The outputs along a side of each patch, for a layer in Winograd's domain."""
_LARGEST_FILTER = 5


def retrained(
    settings: AnySettings, job: TrainingJob, density: float, domain: Domain, observer: Observer
) -> tuple[Trained, StopReason]:
    """Prune and retrain a copy of the job's earlier model."""
    earlier = job.earlier
    assert earlier
    members = earlier.model.members
    if domain == "winograd":
        members = tuple(map(in_winograd_domain, members))
    model = replace(earlier.model, members=tuple(pruned(each, density) for each in members))
    start = type(earlier)(model, earlier.state.without_solver(), deepcopy(earlier.history))
    trained, stop_reason = families.train(settings, replace(job, earlier=start), observer)
    # Without the solver's moments, which would be many times the size of what is left.
    state = trained.state.without_solver()
    return type(trained)(trained.model, state, trained.history), stop_reason


def for_retraining(
    settings: AnySettings, samples: int, epochs: int | Literal["auto"]
) -> AnySettings:
    """Put a model's own settings on a short schedule that ends at a rate of zero."""
    own = families.family_of(settings).for_retraining(settings)
    if epochs == "auto":
        batch = AUTO_BATCH if own.batch_size == "auto" else int(own.batch_size)
        epochs = min(_MOST_EPOCHS, math.ceil(_STEPS / math.ceil(samples / batch)))
    return alone(own, max_iter=epochs)


def prunable(topology: Topology) -> list[Convolution | DenseLayer]:
    """List the layers to prune. The first and last are spared if small, as each weight counts."""
    layers, shapes = topology.weighted, topology.unpruned().shapes()
    sizes = {layer.name: math.prod(shapes[layer.weights]) for layer in layers}
    small = _SMALL_SHARE * sum(sizes.values())
    spared = [each for each in (layers[0], layers[-1]) if sizes[each.name] < small]
    return [each for each in layers if each.pruned or each not in spared]


def density_of(network: Net) -> float:
    """Give the share of the prunable layers' weights that are not zero."""
    weights = [network.parameters[layer.weights] for layer in prunable(network.layered)]
    return sum(map(np.count_nonzero, weights)) / sum(each.size for each in weights)


def pruned(network: Net, density: float) -> Net:
    """Keep only the largest weights of each prunable layer, as many as `density` says."""
    parameters, layers = dict(network.parameters), prunable(network.layered)
    for layer in layers:
        weights = parameters[layer.weights]
        parameters[layer.weights] = _largest(weights, _importance(layer, weights), density)
    return Net(_with(network.layered, [replace(each, pruned=True) for each in layers]), parameters)


def in_winograd_domain(network: Net) -> Net:
    """Move the convolutions' weights into Winograd's domain, which changes no output.

    Zeros in a filter vanish when it is transformed, so from here on it is the transformed weights
    that are trained and pruned.
    """
    parameters, layers = dict(network.parameters), []
    for layer in filter(can_be_transformed, prunable(network.layered)):
        if isinstance(layer, Convolution) and not layer.domain:
            domain = Winograd.of(_OUTPUTS, layer.window.size[0])
            parameters[layer.weights] = domain.transformed(parameters[layer.weights]).astype(
                np.float32
            )
            layers.append(replace(layer, domain=domain))
    return Net(_with(network.layered, layers), parameters)


def can_be_transformed(layer: Convolution | DenseLayer) -> bool:
    """Tell whether a layer can be moved into Winograd's domain."""
    if isinstance(layer, DenseLayer) or layer.result.pixels == 1:
        return False
    return layer.suits_winograd and layer.window.size[0] <= _LARGEST_FILTER


def _importance(
    layer: Convolution | DenseLayer, weights: NDArray[np.float32]
) -> NDArray[np.floating]:
    """Weigh each magnitude, since the transforms magnify some positions of a patch more."""
    if isinstance(layer, Convolution) and layer.domain:
        return np.abs(weights) * layer.domain.influence()[:, :, None, None]
    return np.abs(weights)


def _largest(
    weights: NDArray[np.float32], importance: NDArray[np.floating], share: float
) -> NDArray[np.float32]:
    count, result = max(1, int(share * weights.size)), np.zeros_like(weights)
    kept = np.argpartition(importance, -count, axis=None)[-count:]
    result.flat[kept] = weights.flat[kept]
    return result


def _with(topology: Topology, layers: list[Any]) -> Topology:
    """Put these layers in place of those of the same names."""
    new = {layer.name: layer for layer in layers}
    stages = tuple(new.get(each.name, each) for each in topology.stages)
    return replace(
        topology, stages=stages, layers=tuple(new.get(each.name, each) for each in topology.layers)
    )
