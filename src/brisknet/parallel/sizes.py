"""How the plans cut up their work. The planner needs to know too, and has neither MPI nor Dask."""

from brisknet.backends.cpu.layout import blocks
from brisknet.config.settings import AnySettings
from brisknet.model.network import DenseLayer, Topology

JUDGING_ROWS = 512
_FEWEST_STARTS = 4
_ROUND_WORK = 1e10
"""Each worker's multiply-adds in a round of `chips`: about half a second's worth."""
_FEWEST_ROWS = 8192
"""The fewest rows in a chip. Sending a network costs as much as training it on a few hundred."""
MOST_SLAB_FLOATS = 1 << 20
_WHOLE_PANELS = 64


def start_count(settings: AnySettings, threads: int) -> int:
    """Count the starts of `trials` or `ensemble`, on a cluster with so many threads in all."""
    count = settings.n_trials if settings.parallel == "trials" else settings.n_members
    return max(_FEWEST_STARTS, threads) if count == "auto" else int(count)


def rounds_in_an_epoch(multiply_adds: int, rows: int, workers: int) -> int:
    """Count how often `chips` merges the workers' copies in an epoch."""
    return max(1, round(rows / workers / max(_ROUND_WORK / multiply_adds, _FEWEST_ROWS)))


def slab_units(inputs: int, units: int) -> list[range]:
    """Cut a layer's units into the slabs that go round the `ring`."""
    most = max(1, MOST_SLAB_FLOATS // inputs // _WHOLE_PANELS) * _WHOLE_PANELS
    return blocks(range(units), most, _WHOLE_PANELS)


def pairs_in(topology: Topology) -> list[tuple[DenseLayer, DenseLayer]]:
    """List the pairs of layers whose hidden units `split` divides."""
    return list(zip(topology.layers[::2], topology.layers[1::2]))
