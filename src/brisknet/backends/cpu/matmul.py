"""A product of arrays in the caller's memory, which has no padding."""

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.layout import (
    FLOAT_BYTES,
    RowMajor,
    address_of,
    aligned_zeros,
    blocks,
    cut_panels,
    divide,
)
from brisknet.backends.cpu.products import Product, copying
from brisknet.backends.cpu.program import Task, assemble
from brisknet.backends.cpu.team import Job
from brisknet.kernels.builder import BUNCH_RECORD
from brisknet.kernels.cpus import Cpu
from brisknet.kernels.endings import Scale
from brisknet.tuning.tactics import Tactics, useful_threads

Floats = NDArray[np.float32]


def multiply_into(cpu: Cpu, left: Floats, right: Floats, output: Floats, threads: int) -> None:
    """All three are C-ordered, none is empty, and the output overlaps neither of the others."""
    (rows, depth), columns = left.shape, right.shape[1]
    tactics = Tactics(cpu.family.tile)
    shares = min(threads, rows, useful_threads(cpu, depth * columns, rows, learns=False) // 8 or 1)
    (panels,) = cut_panels(columns, cpu.family.lanes, tactics.tile.vectors)
    products = [
        Product(
            cpu,
            tactics,
            left=RowMajor(address_of(left) + part.start * FLOAT_BYTES, depth),
            transposed=False,
            right=copying(RowMajor(address_of(right[part.start :]), columns), columns),
            depth=len(part),
            ending=Scale(accumulates=part.start > 0),
            operands={"output": RowMajor(address_of(output), columns)},
            scalars={"alpha": 1.0, "beta": 1.0, "columns": columns},
        )
        for part in blocks(depth, tactics.depth_block)
    ]
    scratches = [aligned_zeros(products[0].scratch_floats()) for _ in range(shares)]
    calls = [
        [call for product in products for call in product.calls(part, panels, address_of(scratch))]
        for part, scratch in zip(divide(rows, shares), scratches)
    ]
    program = assemble([Task(calls)], shares)
    record = np.zeros(1, BUNCH_RECORD)
    record["program"] = address_of(program)
    Job(record, shares).run()
