"""The order in which an epoch presents its samples, on any device."""

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.layout import address_of
from brisknet.backends.cpu.team import native_call
from brisknet.backends.demands import require
from brisknet.errors import BrisknetError
from brisknet.kernels.cpus import host
from brisknet.kernels.shuffle import shuffle


def shuffled(samples: NDArray[np.int64], seed: int, epoch: int) -> NDArray[np.int64]:
    if len(samples) >= 2**31:
        raise BrisknetError(f"{len(samples):,} rows are more than the {2**31 - 1:,} allowed")
    require(samples, np.int64, (len(samples),))
    order = np.empty_like(samples)
    places = {"samples": address_of(samples), "order": address_of(order)}
    native_call(shuffle(host()), **places, count=len(samples), seed=seed, epoch=epoch)()
    return order
