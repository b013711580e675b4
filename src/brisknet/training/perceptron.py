"""A new multi-layer perceptron: its output layer, its size limit and its first weights."""

import math
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from brisknet.config.settings import (
    SHARDED,
    AnySettings,
    LossName,
    MLPSettings,
    OutputActivation,
    hidden_sizes,
)
from brisknet.data.decoding import Classes, Decoding, MultiLabel, Regression
from brisknet.data.encoding import Encoding
from brisknet.data.targets import MOST_CLASSES
from brisknet.errors import BrisknetError
from brisknet.memory import require_room
from brisknet.model.formulas import LOSSES
from brisknet.model.model import Model
from brisknet.model.network import Arrays, Net, Topology, perceptron

MOST_CONNECTIONS = 1_000_000_000
_COPIES_IN_TRAINING = 5
"""Copies of the weights: before, during and after training, and two moments."""


def classes_for(
    settings: AnySettings, labels: NDArray[Any], names: tuple[str, ...] = ()
) -> Classes:
    """Give each class an output. Two share one, as in scikit-learn, unless softmax is asked for."""
    if len(labels) > MOST_CLASSES:
        raise BrisknetError(f"{len(labels):,} classes are more than the {MOST_CLASSES:,} allowed")
    shared = len(labels) == 2 and getattr(settings, "output_activation", None) != "softmax"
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
        settings.activation,
        output_activation(settings.loss, decoding, settings.output_activation),
    )
    return check_size(topology, copies=1 if settings.parallel in SHARDED else copies)


def check_size(topology: Topology, members: int = 1, copies: int = _COPIES_IN_TRAINING) -> Topology:
    """Return the topology, or refuse it if it is beyond the limit or too large for memory."""
    connections = members * topology.connections()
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


def loss_for(loss: LossName | None, decoding: Decoding) -> LossName:
    """Give the loss that was asked for, or else the task's usual one."""
    return loss or ("squared_error" if isinstance(decoding, Regression) else "log_loss")


def output_activation(loss: LossName, decoding: Decoding, chosen: str = "auto") -> str:
    """Choose the output activation that suits the loss and the task, or check the user's."""
    regression = isinstance(decoding, Regression)
    if loss == ("log_loss" if regression else "poisson"):
        task = "regression" if regression else "classification"
        raise BrisknetError(f"the loss {loss!r} is not for {task}")
    if chosen == "auto":
        exclusive = isinstance(decoding, Classes) and decoding.width == len(decoding.labels)
        chosen = {
            "log_loss": "softmax" if exclusive else "logistic",
            "squared_error": "identity" if regression else "logistic",
            "atanh_error": "logistic",
            "poisson": "exp",
        }[loss]
    if chosen not in LOSSES[loss]:
        allowed = " or ".join(
            repr(each) for each in get_args(OutputActivation) if each in LOSSES[loss]
        )
        raise BrisknetError(
            f"the loss {loss!r} needs the output_activation {allowed}, not {chosen!r}"
        )
    if chosen == "softmax" and (
        isinstance(decoding, MultiLabel) or (regression and decoding.width == 1)
    ):
        raise BrisknetError("softmax makes the outputs sum to one, which these targets do not")
    return chosen
