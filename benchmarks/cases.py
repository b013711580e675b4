"""The shapes that are measured, and data for them."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    sizes: tuple
    batch: int
    rows: int

    @property
    def name(self):
        return "-".join(map(str, self.sizes))

    @property
    def connections(self):
        return sum((inputs + 1) * units for inputs, units in pairwise(self.sizes))

    @property
    def useful_flops(self):
        """In an epoch: 6 a connection, 4 in the first layer, and nothing for padding or Adam."""
        first = (self.sizes[0] + 1) * self.sizes[1]
        return (6 * self.connections - 2 * first) * self.rows

    def data(self):
        """Targets that can be learnt, so that the libraries' errors can be compared."""
        random, inputs = np.random.default_rng(0), self.sizes[0]
        x = random.standard_normal((self.rows, inputs), np.float32)
        mixing = random.standard_normal((inputs, self.sizes[-1]), np.float32) / inputs**0.5
        return x, np.tanh(x @ mixing)


STANDARD = [
    Case((16, 64, 64, 26), 32, 16384),
    Case((54, 256, 256, 7), 256, 32768),
    Case((128, 20, 1), 256, 65536),
    Case((153, 200, 61), 4, 4096),
    Case((153, 200, 61), 32, 16384),
    Case((153, 200, 61), 256, 32768),
    Case((784, 256, 10), 128, 16384),
    Case((250, 8000, 54), 256, 2048),
]


def drawn_at_random(seed, count=8):
    """1 to 4 hidden layers; widths of 10 to 1,000 and batches of 8 to 512, both log-uniform."""
    random, cases = np.random.default_rng(seed), []
    for _ in range(count):
        sizes = tuple(round(10 ** random.uniform(1, 3)) for _ in range(2 + random.integers(1, 5)))
        case = Case(sizes, round(2 ** random.uniform(3, 9)), 0)
        batches = np.clip(2e9 / (case.connections * (case.batch + 8)), 16, 512)
        cases.append(case._replace(rows=int(batches) * case.batch))
    return cases
