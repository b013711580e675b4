"""The problems of the Quickprop and Cascade papers."""

from functools import cache
from itertools import product

import numpy as np


def exclusive_or():
    x = np.array(list(product([-1.0, 1.0], repeat=2)))
    return x, (x[:, 0] != x[:, 1]).astype(int)


def two_spirals():
    step = np.arange(97)
    angle, radius = step * np.pi / 16, 6.5 * (104 - step) / 104
    arm = np.column_stack([radius * np.sin(angle), radius * np.cos(angle)])
    return np.vstack([arm, -arm]), np.repeat([1, 0], 97)


def parity(bits, known, seed):
    """`known` patterns to train on, and the rest to test."""
    x = np.random.default_rng(seed).permutation(np.array(list(product([0, 1], repeat=bits))))
    y = x.sum(axis=1) % 2
    return x[:known], y[:known], x[known:], y[known:]


@cache
def mackey_glass():
    """x(t + 6) from x(t - 18), x(t - 12), x(t - 6) and x(t): 500 cases to train on, 500 to test."""
    step, delay, series = 0.1, 170, [0.0] * 170 + [1.2]

    def slope(now, delayed):
        return 0.2 * delayed / (1 + delayed**10) - 0.1 * now

    for _ in range(11_300):  # Runge and Kutta's fourth-order method
        now, (early, late) = series[-1], series[-delay - 1 : -delay + 1]
        first = slope(now, early)
        second = slope(now + step / 2 * first, (early + late) / 2)
        third = slope(now + step / 2 * second, (early + late) / 2)
        fourth = slope(now + step * third, late)
        series.append(now + step / 6 * (first + 2 * second + 2 * third + fourth))
    whole, times = np.array(series[delay::10]), np.arange(118, 1118)
    x, y = np.column_stack([whole[times - lag] for lag in (18, 12, 6, 0)]), whole[times + 6]
    return x[:500], y[:500], x[500:], y[500:]
