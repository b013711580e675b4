"""Filtering a signal, as a product with a matrix that is never built.

Row n of the right-hand matrix is the signal from sample n on: a row stride of one. The left-hand
matrix is the filter, reversed, as a single row.
"""

from collections.abc import Iterator

from brisknet.backends.cpu.layout import RowMajor, cut_panels
from brisknet.backends.cpu.memory import Desk
from brisknet.backends.cpu.products import Product, Zeros
from brisknet.backends.cpu.routine import LEFT, OUTPUT, RIGHT, Operands, Routine
from brisknet.kernels.cpus import Cpu
from brisknet.kernels.epilogues import Activate
from brisknet.tuning.tactics import Tactics


def plan(cpu: Cpu, arrays: Operands, tactics: Tactics, shares: int) -> Routine:
    """For the filter, the signal and the output as single rows. The output must be whole vectors
    long, and the signal long enough for all of it."""
    taps, outputs = arrays[0].size, arrays[2].size
    groups = cut_panels(outputs, cpu.family.lanes, tactics.tile.vectors, shares)

    def calls(share: int, desk: Desk) -> Iterator[bytes]:
        return Product(
            tactics,
            left=RowMajor(LEFT, taps),
            right=RowMajor(RIGHT, 1),
            rows=range(1),
            columns=groups[share],
            depth=range(taps),
            ending=Activate(),
            operands={"addend": Zeros(), "output": RowMajor(OUTPUT, 0)},
        ).calls(cpu, desk)

    return Routine(cpu, shares, calls, arrays)
