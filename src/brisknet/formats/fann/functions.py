"""FANN's activation functions, in terms of ours."""

import math
from typing import NamedTuple

CLIP = 150.0
"""FANN clips z, which is steepness times the sum, to this over the steepness."""
SATURATING = ("logistic", "tanh", "gaussian", "step", "hard_tanh", "ramp", "stepwise_tanh")
SATURATED = 20.0
"""Past such a sum, those functions no longer change."""


class Function(NamedTuple):
    """output = scale * activation(stretch * z) + offset"""

    activation: str
    stretch: float = 1.0
    scale: float = 1.0
    offset: float = 0.0


FUNCTIONS = {
    0: Function("identity"),
    1: Function("step"),
    2: Function("step", scale=2, offset=-1),
    3: Function("logistic", 2),
    4: Function("stepwise_tanh", scale=0.5, offset=0.5),
    5: Function("tanh"),
    6: Function("stepwise_tanh"),
    7: Function("gaussian", math.sqrt(2)),
    8: Function("gaussian", math.sqrt(2), scale=2, offset=-1),
    9: Function("step", stretch=0, offset=-1),  # FANN never wrote this one, and gives zero
    10: Function("softsign", scale=0.5, offset=0.5),
    11: Function("softsign"),
    12: Function("ramp"),
    13: Function("hard_tanh"),
    14: Function("sin"),
    15: Function("cos"),
    16: Function("sin", scale=0.5, offset=0.5),
    17: Function("cos", scale=0.5, offset=0.5),
    18: Function("relu"),
    19: Function("leaky_relu"),
}
NUMBERS = {each.activation: number for number, each in FUNCTIONS.items() if not each.offset}
"""Of the function that is our activation as it stands."""
