"""Making a member's probabilities as sure as its held-out rows show that they should be."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from brisknet.data.dataset import Dataset
from brisknet.model.network import Net

_MOST_VALUES = 1 << 20
_RANGE = (0.2, 5.0)


def sharpness(outputs: NDArray[np.float32], data: Dataset, exclusive: bool) -> float:
    """The factor on the output sums that gives the lowest log-loss. It changes no prediction.

    As in Platt's method, one more row is taken to be wrong: a few that are all right would
    otherwise call for certainty.
    """
    rows = slice(None, None, outputs.size // _MOST_VALUES + 1)
    given, targets = outputs[rows].astype(float), data.targets[data.samples[rows]]
    if targets.ndim == 1:
        targets = targets[:, None] == np.arange(given.shape[1])
    if not exclusive:
        given, targets = (np.stack([each, 1 - each], axis=-1) for each in (given, targets))
    sums, doubt = np.log(given.clip(1e-7)), 1 / (len(given) + 2)
    targets = targets * (1 - doubt) + doubt / given.shape[-1]
    weights = None if data.sample_weights is None else data.sample_weights[data.samples[rows]]
    low, high = _RANGE
    for _ in range(12):  # the loss is convex, so its slope has one zero
        middle = (low * high) ** 0.5
        powers = np.exp(middle * sums)
        slopes = (powers / powers.sum(axis=-1, keepdims=True) - targets) * sums
        rises = np.average(slopes, axis=0, weights=weights).sum() > 0
        low, high = (low, middle) if rises else (middle, high)
    return float((low * high) ** 0.5)


def sharpened(network: Net, factor: float | NDArray[np.float32]) -> Net:
    """With its output sums multiplied."""
    output = network.topology.output
    scaled = {name: network.parameters[name] * factor for name in (output.weights, output.bias)}
    return replace(network, parameters=network.parameters | scaled)
