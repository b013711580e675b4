"""Pruned weights as a model file holds them: a bit for each, and the values that are left."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.model.network import Net, Topology


def packed(network: Net) -> dict[str, NDArray[Any]]:
    tensors: dict[str, NDArray[Any]] = dict(network.parameters)
    for name in _pruned(network.topology):
        kept = tensors[name] != 0
        tensors |= {name: tensors[name][kept], _mask_of(name): np.packbits(kept)}
    return tensors


def unpacked(topology: Topology, tensors: dict[str, NDArray[Any]]) -> Net:
    parameters, shapes = dict(tensors), topology.shapes()
    for name in _pruned(topology):
        bits = np.unpackbits(parameters.pop(_mask_of(name)))
        kept = bits[: math.prod(shapes[name])].reshape(shapes[name]).view(bool)
        parameters[name] = np.zeros(kept.shape, np.float32)
        parameters[name][kept] = tensors[name].reshape(np.count_nonzero(kept))
    return Net(topology, parameters)


def _pruned(topology: Topology) -> list[str]:
    return [layer.weights for layer in topology.weighted if layer.pruned]


def _mask_of(name: str) -> str:
    return f"{name}.kept"
