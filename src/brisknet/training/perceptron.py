"""A new multi-layer perceptron: its output layer, its size limit and its first weights."""

import math
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from brisknet.activations import with_function_traced
from brisknet.config.choices import SHARDED
from brisknet.config.settings import AnySettings, MLPSettings, hidden_sizes
from brisknet.data.decoding import Classes, Decoding
from brisknet.data.encoding import Encoding
from brisknet.data.targets import MOST_CLASSES
from brisknet.errors import BrisknetError
from brisknet.memory import require_room
from brisknet.model.model import Model
from brisknet.model.network import Arrays, Net, Structure, Topology, perceptron
from brisknet.training.losses import output_activation

SomeStructure = TypeVar("SomeStructure", bound=Structure)
MOST_CONNECTIONS = 1_000_000_000
_COPIES_IN_TRAINING = 5
"""Copies of the weights: before, during and after training, and two moments."""


def classes_for(
    settings: AnySettings, labels: NDArray[Any], names: tuple[str, ...] = ()
) -> Classes:
    """Give each class an output. Two share one, as in scikit-learn, unless softmax is asked for.

    A user's loss has an output for each, so that it need not be written for two classes apart.
    """
    if len(labels) > MOST_CLASSES:
        raise BrisknetError(f"{len(labels):,} classes are more than the {MOST_CLASSES:,} allowed")
    activation = getattr(settings, "output_activation", None)
    is_own = activation == "auto" and callable(getattr(settings, "loss", None))
    shared = len(labels) == 2 and activation != "softmax" and not is_own
    return Classes(labels, 1 if shared else len(labels), names)


def topology_for(
    settings: MLPSettings, encoding: Encoding, decoding: Decoding, copies: int = _COPIES_IN_TRAINING
) -> Topology:
    """Lay out a perceptron, and check that memory has room for so many copies of its weights.

    One copy is enough if MPI's ranks divide the others.
    """
    sizes = [encoding.width, *hidden_sizes(settings), decoding.width]
    topology = perceptron(
        sizes,
        with_function_traced("activation", settings.activation),
        output_activation(settings.loss, decoding, settings.output_activation),
    )
    return check_size(topology, copies=1 if settings.parallel in SHARDED else copies)


def check_size(
    topology: SomeStructure, members: int = 1, copies: int = _COPIES_IN_TRAINING
) -> SomeStructure:
    """Return the topology, or refuse it if it is beyond the limit or too large for memory."""
    connections = members * topology.connections()
    network = "the network"
    if isinstance(topology, Topology):
        network = f"a {'-'.join(map(str, topology.widths().values()))} network"
    if members > 1:
        network = f"a model of {members} members, each {network},"
    if connections > MOST_CONNECTIONS:
        raise BrisknetError(
            f"{network} has {connections:,} connections, and the limit is {MOST_CONNECTIONS:,}"
        )
    require_room(copies * connections, f"training {network.rstrip(',')}")
    return topology


def new_model(
    settings: MLPSettings, encoding: Encoding, decoding: Decoding, random: np.random.RandomState
) -> Model:
    topology = topology_for(settings, encoding, decoding)
    network = Net(topology, first_weights(settings, topology, random))
    return Model(encoding, (network,), decoding)


def first_weights(
    settings: MLPSettings, topology: Topology, random: np.random.RandomState
) -> Arrays:
    """Draw Glorot's uniform weights as scikit-learn does, so that one seed gives the same start."""
    shapes, spread = topology.shapes(), 2 if settings.activation == "logistic" else 6
    return {
        name: _uniform(random, math.sqrt(spread / sum(shapes[layer.weights])), shapes[name])
        for layer in topology.layers
        for name in (layer.weights, layer.bias)
    }


def _uniform(
    random: np.random.RandomState, bound: float, shape: tuple[int, ...]
) -> NDArray[np.float32]:
    """Draw float32 values a part at a time, since the generator gives doubles."""
    values = np.empty(shape, np.float32)
    for part in np.array_split(values.reshape(-1), values.size // 2**16 + 1):
        part[:] = random.uniform(-bound, bound, len(part))
    return values
