"""Planning the product of rows and pruned weights. `kernels.pruned` has the method."""

import operator
from dataclasses import dataclass
from functools import cached_property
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

ABSENT = np.iinfo(np.int32).max
_CACHED_FLOATS = 8 * 1024


class Positions(NamedTuple):
    """Where a matrix's rows go in the vectors."""

    matrix: RowMajor
    rows: NDArray[np.int64]
    """(positions, lanes)"""
    present: int
    """Later rows are read as zeros and not written, so one table can serve many counts of rows."""

    def arguments(self, name: str, desk: Desk, outside: int) -> dict[str, int]:
        return {
            name: self.matrix.address,
            f"{name}_row_stride": self.matrix.stride,
            f"{name}_table": desk.constant(self.rows.astype(np.int32)),
            f"{name}_rows": self.present,
            f"{name}_outside": outside,
        }


@dataclass(frozen=True)
class PrunedProduct:
    cpu: Cpu
    desk: Desk
    weights: NDArray[np.float32]
    """(matrices, taps, inputs, units)"""
    bias: int | None
    shifts: tuple[int, ...] = (0,)
    """How many positions on each tap reads."""
    block: int = PRUNED_VECTORS

    def call(self, source: Positions, activation: str, output: Positions) -> bytes:
        lengths = {"positions": len(output.rows), "block": self.block, "halo": max(self.shifts)}
        strides = self.stride, row_stride(self.cpu.family.lanes * self.block)
        inputs, sums = self.desk.scratches(list(map(operator.mul, self.padded_sizes, strides)))
        scratch = transposing(RowMajor(inputs, strides[0]), RowMajor(sums, strides[1]))
        kernel = multiply_pruned(self.cpu, PRUNED_VECTORS, activation)
        return kernel.bind(self.arguments(source, output) | scratch | lengths)

    def arguments(self, source: Positions, output: Positions) -> dict[str, int]:
        (depth, units), desk = self.padded_sizes, self.desk
        return {
            "weights": self._compressed,
            "bias": desk.zeros(units) if self.bias is None else self.bias,
            "zeros": desk.zeros(PRUNED_VECTORS * self.cpu.family.lanes),
            **source.arguments("source", desk, desk.zeros(depth)),
            **output.arguments("output", desk, desk.waste(units)),
            "depth": self.weights.shape[2],
            "units": units,
            "passes": len(self._passes),
        }

    @property
    def stride(self) -> int:
        """Between the transposed inputs that the weights multiply."""
        return row_stride(self.cpu.family.lanes * (self.block + max(self.shifts)))

    @property
    def padded_sizes(self) -> list[int]:
        """Of the inputs and the units."""
        return [round_up(each, self.cpu.family.lanes) for each in self.weights.shape[2:]]

    @cached_property
    def _passes(self) -> list[range]:
        reached = np.unique(np.add.outer(self.shifts, np.arange(PRUNED_VECTORS)))
        fitting = _CACHED_FLOATS // (len(reached) * self.cpu.family.lanes)
        return blocks(range(self.weights.shape[2]), max(1, fitting))

    @cached_property
    def _compressed(self) -> int:
        taps = np.multiply(self.shifts, self.cpu.family.lanes)
        offsets = np.add.outer(taps, np.arange(self.weights.shape[2]) * self.stride)
        parts = [slice(each.start, each.stop) for each in self._passes]
        pairs = [
            _pairs(each[:, part], offsets[:, part], self.padded_sizes[1])
            for each in self.weights
            for part in parts
        ]
        return self.desk.constant(np.concatenate(pairs, dtype=np.int32))


def transposing(inputs: RowMajor, sums: RowMajor) -> dict[str, int]:
    """The arguments that say where the positions go once transposed, and come back from."""
    strides = {"inputs_row_stride": inputs.stride, "sums_row_stride": sums.stride}
    return {"inputs": inputs.address, "sums": sums.address} | strides


def forward(site: Site, layer: steps.Forward) -> Task:
    cpu, weights, shares = site.memory.cpu, site.memory.pruned[layer.weights], []
    bias, lanes = site.bias(layer.bias).address if layer.bias else None, cpu.family.lanes
    for share, rows in enumerate(site.own_rows()):
        product = PrunedProduct(cpu, site.memory.desk(share), weights[None, None], bias)
        in_lanes = np.add.outer(np.arange(rows.start, rows.stop, lanes), np.arange(lanes))
        source, output = (
            Positions(site.buffer(name, share), in_lanes, rows.stop)
            for name in (layer.input, layer.output)
        )
        shares.append([product.call(source, layer.activation, output)])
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
