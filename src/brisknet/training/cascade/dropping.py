"""Dropping the connections that do not matter, before a unit is frozen.

This is Hassibi and Stork's optimal brain surgeon: the cheapest weight goes, the others move to make
up for it, and so on while that costs less than a weight's worth of noise.
"""

import numpy as np

from brisknet.training.cascade.outputs import whitening
from brisknet.training.cascade.units import Doubles

COST_OF_A_WEIGHT = 2.0
"""Akaike's price for a parameter, in units of one sample's mean squared error."""


def without_idle_weights(weights: Doubles, curvature: Doubles) -> Doubles:
    """`change @ curvature @ change` is what a change costs. The bias, which is first, stays."""
    (kept,) = np.nonzero((weights != 0) | (np.arange(len(weights)) == 0))
    curvature = curvature[np.ix_(kept, kept)]
    root = whitening(curvature + (1 + 1e-9 * curvature.trace()) * np.eye(len(kept)))
    inverse, rest, alive = root @ root.T, weights[kept], np.arange(len(kept)) > 0
    while alive.any():
        costs = rest[alive] ** 2 / inverse.diagonal()[alive]
        if costs.min() >= COST_OF_A_WEIGHT:
            break
        cheapest = np.flatnonzero(alive)[costs.argmin()]
        amends = inverse[cheapest] / inverse[cheapest, cheapest]
        rest -= rest[cheapest] * amends
        inverse -= np.outer(inverse[cheapest], amends)
        alive[cheapest] = False
    result, alive[0] = np.zeros_like(weights), True
    result[kept[alive]] = rest[alive]
    return result
