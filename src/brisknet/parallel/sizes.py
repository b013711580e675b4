"""How many starts and rounds there are. The planner needs to know too, and has no Dask."""

from brisknet.backends.cpu.layout import blocks
from brisknet.config.settings import AnySettings
from brisknet.model.network import Dense, Topology

JUDGING_ROWS = 512
_FEWEST_STARTS = 4
_ROUND_WORK = 1e10
"""Multiply-adds times rows, for each worker: about half a second."""
_FEWEST_ROWS = 8192
"""In a chip. Sending a network costs as much as training it on a few hundred."""
MOST_SLAB_FLOATS = 1 << 20
_WHOLE_PANELS = 64


def start_count(settings: AnySettings, threads: int) -> int:
    """For a cluster with so many in all."""
    count = settings.n_trials if settings.parallel == "trials" else settings.n_members
    return max(_FEWEST_STARTS, threads) if count == "auto" else int(count)


def rounds_in_an_epoch(multiply_adds: int, rows: int, workers: int) -> int:
    return max(1, round(rows / workers / max(_ROUND_WORK / multiply_adds, _FEWEST_ROWS)))


def slab_units(inputs: int, units: int) -> list[range]:
    most = max(1, MOST_SLAB_FLOATS // inputs // _WHOLE_PANELS) * _WHOLE_PANELS
    return blocks(range(units), most, _WHOLE_PANELS)


def pairs_in(topology: Topology) -> list[tuple[Dense, Dense]]:
    return list(zip(topology.layers[::2], topology.layers[1::2]))
