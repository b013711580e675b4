"""Prediction with pruned weights: dense layers, and filters in space or in Winograd's domain.

This builds the tables and the compressed weights. `kernels.sparse` explains the method.
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.context import BY_ROWS, CpuContext
from brisknet.backends.cpu.images.base import Images, Portion
from brisknet.backends.cpu.images.direct import DirectConv
from brisknet.backends.cpu.images.winograd import WinogradConv
from brisknet.backends.cpu.layout import RowMajor, blocks, round_up, row_stride
from brisknet.backends.cpu.memory import ThreadScratch
from brisknet.backends.cpu.program import CpuTask
from brisknet.kernels.cpus import Cpu
from brisknet.kernels.sparse import convolve_pruned, multiply_pruned
from brisknet.model import step as steps
from brisknet.model.formulas import Formula
from brisknet.model.stages import Pair
from brisknet.tuning.convolutions import PRUNED_VECTORS

_ABSENT = np.iinfo(np.int32).max
_CACHED_FLOATS = 8 * 1024

_SCRATCH_FLOATS = 96 * 1024

_Numbers = NDArray[np.int64]


def lower_pruned_forward(context: CpuContext, layer: steps.Forward) -> CpuTask:
    """Lower a dense layer's forward pass with pruned weights."""
    cpu, weights, partitions = context.memory.cpu, context.memory.pruned[layer.weights], []
    bias, lanes = context.bias(layer.bias).address if layer.bias else None, cpu.family.lanes
    for partition, rows in enumerate(context.own_rows()):
        product = _PrunedProduct(cpu, context.memory.scratch(partition), weights[None, None], bias)
        in_lanes = np.add.outer(np.arange(rows.start, rows.stop, lanes), np.arange(lanes))
        source, output = (
            _Positions(context.buffer(name, partition), in_lanes, rows.stop)
            for name in (layer.input, layer.output)
        )
        partitions.append([product.call(source, layer.activation, output)])
    return CpuTask(partitions, {layer.input: BY_ROWS}, {layer.output: BY_ROWS})


@dataclass(frozen=True)
class PrunedDirectConv(DirectConv):
    """Convolves directly with pruned filters, at a stride of one.

    Positions run through a padded image line after line, so a tap is the same shift everywhere. One
    line's padding on the right is the next one's on the left.
    """

    values: NDArray[np.float32]

    def forward(self, portion: Portion, bias: int, output: Images) -> Iterator[bytes]:
        window, (height, width, _) = self.layer.window, output.extent.shape
        shifts = tuple(y * self._line + x for y, x in np.ndindex(window.size))
        weights = self.values.reshape(1, window.taps, *self.values.shape[2:])
        length, halo = (height - 1) * self._line + width, max(shifts)
        block = self._block(length, halo)
        product = _PrunedProduct(self.cpu, self.scratch, weights, bias, shifts, block)
        source_rows = self._in_lines(self.source, length + halo, window.before)
        output_rows, lanes = self._in_lines(output, length, (0, 0)), self.cpu.family.lanes
        for first in range(0, len(portion.images), lanes):
            images = portion.images[first : first + lanes]
            yield product.call(
                _positions(self.source, images, source_rows),
                self.layer.activation,
                _positions(output, images, output_rows),
            )

    def _in_lines(self, buffer: Images, length: int, before: Pair) -> _Numbers:
        y, x = np.divmod(np.arange(length)[:, None], self._line)
        return _rows(buffer, np.arange(self.cpu.family.lanes), y - before[0], x - before[1])

    def _block(self, length: int, halo: int) -> int:
        """Choose a block of positions that fits the cache.

        Each transposes its halo again, so it is never short beside that.
        """
        floats = self.cpu.family.lanes * (self.layer.source.channels + self.layer.filters)
        longest = max(_SCRATCH_FLOATS // floats, 2 * halo, PRUNED_VECTORS)
        return round_up(len(blocks(range(length), longest)[0]), PRUNED_VECTORS)

    @property
    def _line(self) -> int:
        window, width = self.layer.window, self.layer.source.width
        return max(width + max(window.before[1], window.after[1]), self.layer.result.width)


class _Positions(NamedTuple):
    """A table of which row of a matrix goes in each lane of each vector."""

    matrix: RowMajor
    rows: NDArray[np.int64]
    """The rows' numbers, as (positions, lanes)."""
    present: int
    """Later rows are read as zeros and not written, so one table can serve many counts of rows."""

    def arguments(self, name: str, scratch: ThreadScratch, outside: int) -> dict[str, int]:
        return {
            name: self.matrix.address,
            f"{name}_row_stride": self.matrix.stride,
            f"{name}_table": scratch.constant(self.rows.astype(np.int32)),
            f"{name}_rows": self.present,
            f"{name}_outside": outside,
        }


@dataclass(frozen=True)
class _PrunedProduct:
    """Compresses pruned weights, and binds the calls that multiply by them."""

    cpu: Cpu
    scratch: ThreadScratch
    weights: NDArray[np.float32]
    """The weights with their zeros, as (matrices, taps, inputs, units)."""
    bias: int | None
    shifts: tuple[int, ...] = (0,)
    """How many positions further on each tap reads."""
    block: int = PRUNED_VECTORS

    def call(self, source: _Positions, activation: Formula, output: _Positions) -> bytes:
        lengths = {"positions": len(output.rows), "block": self.block, "halo": max(self.shifts)}
        strides = self.stride, row_stride(self.cpu.family.lanes * self.block)
        inputs, sums = self.scratch.temporaries(list(map(operator.mul, self.padded_sizes, strides)))
        places = _transposing_arguments(RowMajor(inputs, strides[0]), RowMajor(sums, strides[1]))
        kernel = multiply_pruned(self.cpu, PRUNED_VECTORS, activation)
        return kernel.bind(self.arguments(source, output) | places | lengths)

    def arguments(self, source: _Positions, output: _Positions) -> dict[str, int]:
        (depth, units), scratch = self.padded_sizes, self.scratch
        return {
            "weights": self._compressed,
            "bias": scratch.zeros(units) if self.bias is None else self.bias,
            "zeros": scratch.zeros(PRUNED_VECTORS * self.cpu.family.lanes),
            **source.arguments("source", scratch, scratch.zeros(depth)),
            **output.arguments("output", scratch, scratch.waste(units)),
            "depth": self.weights.shape[2],
            "units": units,
            "passes": len(self._passes),
        }

    @property
    def stride(self) -> int:
        """The floats between the transposed inputs that the weights multiply."""
        return row_stride(self.cpu.family.lanes * (self.block + max(self.shifts)))

    @property
    def padded_sizes(self) -> list[int]:
        """The inputs and the units, each rounded up to whole vectors."""
        return [round_up(each, self.cpu.family.lanes) for each in self.weights.shape[2:]]

    @cached_property
    def _passes(self) -> list[range]:
        reached = np.unique(np.add.outer(self.shifts, np.arange(PRUNED_VECTORS)))
        fitting = _CACHED_FLOATS // (len(reached) * self.cpu.family.lanes)
        return blocks(range(self.weights.shape[2]), max(1, fitting))

    @cached_property
    def _compressed(self) -> int:
        """The address of the weights that are left, in the kernel's format."""
        taps = np.multiply(self.shifts, self.cpu.family.lanes)
        offsets = np.add.outer(taps, np.arange(self.weights.shape[2]) * self.stride)
        parts = [slice(each.start, each.stop) for each in self._passes]
        pairs = [
            _pairs(each[:, part], offsets[:, part], self.padded_sizes[1])
            for each in self.weights
            for part in parts
        ]
        return self.scratch.constant(np.concatenate(pairs, dtype=np.int32))


@dataclass(frozen=True)
class PrunedWinogradConv(WinogradConv):
    """Convolves with filters that were pruned in Winograd's domain."""

    values: NDArray[np.float32]

    def forward(self, portion: Portion, bias: int, output: Images) -> Iterator[bytes]:
        own, scheme = portion.of(len(portion.images) * self.grid[0]), self.scheme
        if not own:
            return
        patches = round_up(-(-len(own) // self.cpu.family.lanes) * self.grid[1], PRUNED_VECTORS)
        weights = self.values.reshape(self.positions, 1, *self.values.shape[2:])
        product = _PrunedProduct(self.cpu, self.scratch, weights, bias)
        strips, starts = self._strips(own.start, patches), self._starts(patches)
        source_rows = self._in_columns(self.source, strips, scheme.side, self.layer.window.before)
        outputs = _positions(
            output, portion.images, self._in_columns(output, strips, scheme.outputs, (0, 0))
        )
        arguments = product.arguments(
            _positions(self.source, portion.images, source_rows),
            outputs._replace(present=self._first_pixel(own.stop)),
        )
        arguments |= self._scratch(product, starts)
        kernel = convolve_pruned(
            self.cpu, PRUNED_VECTORS, scheme.of_inputs, scheme.from_products, self.layer.activation
        )
        yield kernel.bind(arguments | {"patches": patches, "starts": self.scratch.constant(starts)})

    def _strips(self, first: int, patches: int) -> _Numbers:
        """Number the strips by lanes, in 2**n groups, so that their large tables are few."""
        lanes, groups = self.cpu.family.lanes, 1 << (patches // self.grid[1]).bit_length()
        return first + np.arange(groups * lanes).reshape(groups, lanes)

    def _first_pixel(self, strip: int) -> int:
        (image, line), result = divmod(strip, self.grid[0]), self.layer.result
        return image * result.pixels + line * self.scheme.outputs * result.width

    def _in_columns(self, buffer: Images, strips: _Numbers, side: int, before: Pair) -> _Numbers:
        """List the pixels of patches with that side, strip by strip and column by column."""
        images, lines = np.divmod(strips[:, None, None], self.grid[0])
        y = lines * self.scheme.outputs + np.arange(side)[:, None] - before[0]
        x = np.arange(self._strip_width(side))[:, None, None] - before[1]
        return _rows(buffer, images, y, x).reshape(-1, strips.shape[1])

    def _starts(self, patches: int) -> _Numbers:
        numbers, across, side = np.arange(patches), self.grid[1], self.scheme.side
        columns = (
            numbers // across * self._strip_width(side) + numbers % across * self.scheme.outputs
        )
        return columns * side

    def _strip_width(self, side: int) -> int:
        return (self.grid[1] - 1) * self.scheme.outputs + side

    def _scratch(self, product: _PrunedProduct, starts: _Numbers) -> dict[str, int]:
        """Lay out the scratch, in which the pixels of the results replace those of the source."""
        longest = int(np.ptp(starts.reshape(-1, PRUNED_VECTORS), axis=1).max()) + self.positions
        rows, stride = max(product.padded_sizes), row_stride(longest * self.cpu.family.lanes)
        between = (rows | 1) * product.stride
        pixels, stack = self.scratch.temporaries([rows * stride, (self.positions + 1) * between])
        return _transposing_arguments(RowMajor(pixels, stride), RowMajor(pixels, stride)) | {
            "stack": stack,
            "stack_row_stride": product.stride,
            "stack_place_stride": between,
        }


def _transposing_arguments(inputs: RowMajor, sums: RowMajor) -> dict[str, int]:
    """Return the arguments that say where positions go once transposed, and come back from."""
    strides = {"inputs_row_stride": inputs.stride, "sums_row_stride": sums.stride}
    return {"inputs": inputs.address, "sums": sums.address} | strides


def _pairs(
    weights: NDArray[np.float32], offsets: NDArray[np.int64], units: int
) -> NDArray[np.int64]:
    """Encode each unit's weights as (offset, weight) pairs.

    Units go in the order of their counts, so that the end of each loop can be predicted.
    """
    by_unit = weights.reshape(offsets.size, -1).T
    padded = np.pad(by_unit, [(0, units - len(by_unit)), (0, 0)])
    counts = np.count_nonzero(padded, axis=1)
    order = np.argsort(counts, kind="stable")
    places, terms = np.nonzero(padded[order])
    pairs = np.column_stack([offsets.flat[terms], padded[order[places], terms].view(np.int32)])
    heads = np.column_stack([order, counts[order]])
    return np.insert(pairs, np.cumsum(counts[order]) - counts[order], heads, axis=0)


def _positions(buffer: Images, images: range, rows: _Numbers) -> _Positions:
    return _Positions(buffer.starting_at(images.start), rows, len(images) * buffer.extent.pixels)


def _rows(buffer: Images, image: _Numbers, y: _Numbers, x: _Numbers) -> _Numbers:
    height, width, _ = buffer.extent.shape
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return np.where(inside, (image * height + y) * width + x, _ABSENT)
