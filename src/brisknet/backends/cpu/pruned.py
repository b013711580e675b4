"""Planning the product of rows and pruned weights. `kernels.pruned` has the method."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.layout import RowMajor, blocks, round_up, row_stride
from brisknet.backends.cpu.memory import Desk
from brisknet.backends.cpu.program import Task
from brisknet.backends.cpu.site import BY_ROWS, Site
from brisknet.kernels.cpus import Cpu
from brisknet.kernels.pruned import multiply_pruned
from brisknet.model import step as steps
from brisknet.tuning.convolutions import PRUNED_VECTORS

NO_SHIFT = np.zeros(1, np.int64)
_CACHED_FLOATS = 8 * 1024


class Positions(NamedTuple):
    """Where a matrix's rows go in the vectors."""

    matrix: RowMajor
    first_rows: NDArray[np.int64]
    last_lanes: NDArray[np.int64]
    rows_between_lanes: int

    @classmethod
    def in_order(cls, matrix: RowMajor, rows: range, lanes: int) -> "Positions":
        firsts = np.arange(rows.start, rows.stop, lanes)
        return cls(matrix, firsts, np.minimum(rows.stop - firsts, lanes) - 1, 1)

    def arguments(self, name: str, desk: Desk) -> dict[str, int]:
        return {
            name: self.matrix.address,
            f"{name}_row_stride": self.matrix.stride,
            f"{name}_lane_stride": self.matrix.stride * self.rows_between_lanes,
            f"{name}_table": desk.table(self.first_rows, self.last_lanes).address,
        }


@dataclass(frozen=True)
class PrunedProduct:
    cpu: Cpu
    desk: Desk
    weights: NDArray[np.float32]
    """(batches, taps, inputs, units)"""
    shifts: NDArray[np.int64]
    """How many positions on each tap reads."""
    block: int = PRUNED_VECTORS

    def prepared(self, activation: str, bias: int | None) -> "PrunedCalls":
        lanes, (batches, _, inputs, units) = self.cpu.family.lanes, self.weights.shape
        halo = int(self.shifts.max())
        strides = [row_stride(lanes * length) for length in (self.block + halo, self.block)]
        rows = [round_up(each, lanes) for each in (inputs, units)]
        room = self.desk.transposing_room(rows[0] * strides[0] + rows[1] * strides[1])
        scratch = RowMajor(room, strides[0])
        arguments = {
            "weights": self.desk.constant(self._compressed(strides[0], rows[1])),
            "bias": self.desk.zeros(rows[1]) if bias is None else bias,
            "zeros": self.desk.zeros(PRUNED_VECTORS * lanes),
            "inputs": scratch.address,
            "inputs_row_stride": strides[0],
            "sums": scratch.at(rows[0]),
            "sums_row_stride": strides[1],
        }
        sizes = {"batches": batches, "depth": inputs, "units": rows[1], "passes": len(self._passes)}
        return PrunedCalls(
            self, activation, arguments | sizes | {"block": self.block, "halo": halo}
        )

    @property
    def _passes(self) -> list[range]:
        reached = np.unique(np.add.outer(self.shifts, np.arange(PRUNED_VECTORS)))
        fitting = _CACHED_FLOATS // (len(reached) * self.cpu.family.lanes)
        return blocks(range(self.weights.shape[2]), max(1, fitting))

    def _compressed(self, stride: int, units: int) -> NDArray[np.int32]:
        taps, inputs = self.shifts * self.cpu.family.lanes, np.arange(self.weights.shape[2])
        offsets = np.add.outer(taps, inputs * stride)
        parts = [slice(each.start, each.stop) for each in self._passes]
        pairs = [
            _pairs(each[:, part], offsets[:, part], units)
            for each in self.weights
            for part in parts
        ]
        return np.concatenate(pairs, dtype=np.int32)


class PrunedCalls(NamedTuple):
    product: PrunedProduct
    activation: str
    arguments: Mapping[str, int]

    def call(self, source: Positions, output: Positions, batch_rows: int = 0) -> bytes:
        cpu, desk = self.product.cpu, self.product.desk
        return multiply_pruned(cpu, PRUNED_VECTORS, self.activation).bind(
            {
                **self.arguments,
                **source.arguments("source", desk),
                **output.arguments("output", desk),
                "positions": len(output.first_rows),
                "batch_rows": batch_rows,
            }
        )


def forward(site: Site, layer: steps.Forward) -> Task:
    cpu, weights, shares = site.memory.cpu, site.memory.pruned[layer.weights], []
    bias = site.bias(layer.bias).address if layer.bias else None
    for share, rows in enumerate(site.own_rows()):
        product = PrunedProduct(cpu, site.memory.desk(share), weights[None, None], NO_SHIFT)
        source, output = (
            Positions.in_order(site.buffer(name, share), rows, cpu.family.lanes)
            for name in (layer.input, layer.output)
        )
        shares.append([product.prepared(layer.activation, bias).call(source, output)])
    return Task(shares, {layer.input: BY_ROWS}, {layer.output: BY_ROWS})


def _pairs(
    weights: NDArray[np.float32], offsets: NDArray[np.int64], units: int
) -> NDArray[np.int64]:
    """Units go in the order of their counts, so that the end of each loop can be predicted."""
    by_unit = weights.reshape(offsets.size, -1).T
    padded = np.pad(by_unit, [(0, units - len(by_unit)), (0, 0)])
    counts = np.count_nonzero(padded, axis=1)
    order = np.argsort(counts, kind="stable")
    places, terms = np.nonzero(padded[order])
    pairs = np.column_stack([offsets.flat[terms], padded[order[places], terms].view(np.int32)])
    heads = np.column_stack([order, counts[order]])
    return np.insert(pairs, np.cumsum(counts[order]) - counts[order], heads, axis=0)
