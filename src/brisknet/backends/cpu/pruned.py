"""Planning the product of rows and pruned weights. `kernels.pruned` has the method."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.layout import RowMajor, round_up, row_stride
from brisknet.backends.cpu.memory import Desk
from brisknet.backends.cpu.program import Task
from brisknet.backends.cpu.site import BY_ROWS, Site
from brisknet.kernels.cpus import Cpu
from brisknet.kernels.pruned import multiply_pruned
from brisknet.model import step as steps
from brisknet.tuning.convolutions import PRUNED_VECTORS

NO_SHIFT = np.zeros(1, np.int64)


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
        room = self.desk.transposing_room(sum(map(int.__mul__, rows, strides)))
        scratch = RowMajor(room, strides[0])
        arguments = {
            "weights": self.desk.constant(self._compressed(strides[0], rows[1])),
            "bias": self.desk.zeros(rows[1]) if bias is None else bias,
            "inputs": scratch.address,
            "inputs_row_stride": strides[0],
            "sums": scratch.at(rows[0]),
            "sums_row_stride": strides[1],
        }
        sizes = {"batches": batches, "depth": inputs, "units": rows[1]}
        return PrunedCalls(
            self, activation, arguments | sizes | {"block": self.block, "halo": halo}
        )

    def _compressed(self, stride: int, units: int) -> NDArray[np.int32]:
        """Units go in the order of their counts, so that the end of each loop can be predicted."""
        batches, _, inputs, _ = self.weights.shape
        offsets = np.add.outer(self.shifts * self.cpu.family.lanes, np.arange(inputs) * stride)
        by_unit = self.weights.reshape(batches, offsets.size, -1).swapaxes(1, 2)
        counts = np.zeros((batches, units), np.int64)
        counts[:, : by_unit.shape[1]] = np.count_nonzero(by_unit, axis=2)
        order = np.argsort(counts, axis=1, kind="stable")
        lengths = np.take_along_axis(counts, order, axis=1).ravel() + 1
        heads = np.empty_like(counts)
        np.put_along_axis(heads, order, (np.cumsum(lengths) - lengths).reshape(order.shape), axis=1)
        pairs = np.empty((lengths.sum(), 2), np.int32)
        pairs[heads, 0], pairs[heads, 1] = np.arange(units), counts
        batch, unit, term = np.nonzero(by_unit)
        earlier = (np.cumsum(counts) - counts.ravel()).reshape(counts.shape)
        places = (heads + 1 - earlier)[batch, unit] + np.arange(len(term))
        pairs[places, 0] = offsets.ravel()[term]
        pairs[places, 1] = by_unit[batch, unit, term].view(np.int32)
        return pairs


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
