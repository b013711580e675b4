"""Kernels that run outside a step, on the caller's own arrays: `brisknet.ops`, and shuffling.

A `Routine` is a program that is planned once for some shapes, then run on any arrays of those
shapes. Unlike a step's buffers, such arrays have no padding and may be transposed.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.base import require
from brisknet.backends.cpu.images.base import ConvMethod, Filters, Images, portions
from brisknet.backends.cpu.images.direct import DirectConv
from brisknet.backends.cpu.images.winograd import WinogradConv
from brisknet.backends.cpu.layout import (
    FLOAT_BYTES,
    Panelled,
    Panels,
    RowMajor,
    address_of,
    blocks,
    cut_panels,
    divide,
)
from brisknet.backends.cpu.memory import ThreadScratch
from brisknet.backends.cpu.packing import Packer, copying, copying_columns
from brisknet.backends.cpu.products import Product, Zeros
from brisknet.backends.cpu.program import CpuTask, assemble
from brisknet.backends.cpu.team import NativeJob, native_call
from brisknet.errors import BrisknetError
from brisknet.kernels.builder import BATCH_RECORD
from brisknet.kernels.cpus import Cpu, host
from brisknet.kernels.epilogues import ActivationForward, Scale
from brisknet.kernels.gather import shuffle
from brisknet.kernels.multiply import axpy, dot
from brisknet.kernels.replay import MatrixSignature, identities, relocate
from brisknet.model.stages import Convolution
from brisknet.model.winograd import Winograd
from brisknet.tuning.convolutions import divides_filters
from brisknet.tuning.schedules import Tiling

Floats: TypeAlias = NDArray[np.float32]
Operands: TypeAlias = tuple[Floats, Floats, Floats]
"""The left, right and output matrices."""

# While planning, each operand is a placeholder: a word that no size, stride or real address comes
# near. The program is then searched for those words, and for addresses derived from them.
_SLOT_BITS, _FIRST_SLOT = 56, 0x50
_SLOTS = struct.Struct("=qqqdd")
_PLACEHOLDERS = np.arange(_FIRST_SLOT, _FIRST_SLOT + 5, dtype=np.int64) << _SLOT_BITS
LEFT, RIGHT, OUTPUT, ALPHA, BETA = _SLOTS.unpack(_PLACEHOLDERS.tobytes())

_VECTOR_DEPTH = 1 << 14  # sums are blocked, so that a long one stays accurate


class Routine:
    """A program for any matrices that are laid out like `arrays`.

    `plan` gives each partition's calls. It serves one caller at a time, since each run rewrites the
    program.
    """

    def __init__(
        self,
        cpu: Cpu,
        partitions: int,
        plan: Callable[[int, ThreadScratch], Iterable[bytes]],
        arrays: Operands,
    ) -> None:
        self.output_shape = arrays[-1].shape
        self._scratches = [ThreadScratch() for _ in range(partitions)]
        work = CpuTask(
            [list(plan(partition, scratch)) for partition, scratch in enumerate(self._scratches)]
        )
        self._work = assemble([work], partitions)
        self._inputs = {
            "program": self._work,
            "table": _uses_of_placeholders(self._work),
            "slots": np.zeros(len(_PLACEHOLDERS), np.int64),
            "signatures": np.array([MatrixSignature.of(each) for each in arrays], np.int64),
        }
        arguments = {name: address_of(array) for name, array in self._inputs.items()}
        call = relocate(cpu).bind(
            arguments | identities() | {"entries": len(self._inputs["table"])}
        )
        self._relocation = assemble([CpuTask([[call], *[[]] * (partitions - 1)])], partitions)
        records = np.zeros(2, BATCH_RECORD)
        records["program"] = address_of(self._relocation), address_of(self._work)
        self._job = NativeJob(records, partitions)
        self._slots, self._phases = self._inputs["slots"].data, self._work.data

    def run(self, left: object, right: object, output: object, alpha: float, beta: float) -> bool:
        """Run on these arrays.

        If they are unlike the first, or the output overlaps an input, do nothing and return False.
        """
        _SLOTS.pack_into(self._slots, 0, id(left), id(right), id(output), alpha, beta)
        self._job.run()
        return self._phases[0] == 1

    def run_on_fitting(
        self, left: Floats, right: Floats, output: Floats, alpha: float = 1.0, beta: float = 0.0
    ) -> None:
        """Run on arrays that are known to fit."""
        if not self.run(left, right, output, alpha, beta):
            raise ValueError("these arrays are not like those that the routine was planned for")


def plain(array: Floats) -> Floats:
    """Return a view that a routine takes: of no subclass, and with NumPy's own float32 object."""
    return np.asarray(array).view(np.float32)


class Storage(NamedTuple):
    """How a caller's matrix is stored."""

    stride: int
    """The floats between rows, or between columns if it is transposed."""
    transposed: bool = False

    @classmethod
    def of(cls, matrix: Floats) -> "Storage":
        """Describe a matrix. The stride along an axis of length one means nothing."""
        between_rows, between_columns = (stride // FLOAT_BYTES for stride in matrix.strides)
        if matrix.strides[1] == FLOAT_BYTES or matrix.shape[1] == 1:
            return cls(between_rows)
        return cls(between_columns, transposed=True)


class Matmul(NamedTuple):
    """The sizes and storage of output = alpha * left @ right + beta * output.

    The left matrix is (rows, depth), and the right one (depth, columns).
    """

    rows: int
    depth: int
    columns: int
    left: Storage
    right: Storage
    output_stride: int
    accumulates: bool

    @classmethod
    def of(cls, arrays: Operands, accumulates: bool) -> "Matmul":
        left, right, output = arrays
        sizes = len(left), len(right), right.shape[1]
        storages = Storage.of(left), Storage.of(right)
        return cls(*sizes, *storages, output.strides[0] // FLOAT_BYTES, accumulates)

    @property
    def method(self) -> str:
        """Which kernel serves: "tiles", "dot" or "axpy".

        With a single column, a tile would be nearly all padding.
        """
        if self.columns > 1:
            return "tiles"
        if self.left.transposed:
            return "axpy" if self.output_stride == 1 else "tiles"
        return "dot" if self.right_step == 1 else "tiles"

    @property
    def right_step(self) -> int:
        return 1 if self.right.transposed else self.right.stride


def plan_matmul(
    cpu: Cpu, arrays: Operands, accumulates: bool, tiling: Tiling, partitions: int
) -> Routine:
    shape = Matmul.of(arrays, accumulates)
    calls = _tile_calls if shape.method == "tiles" else _vector_calls
    return Routine(cpu, partitions, partial(calls, cpu, shape, tiling, partitions), arrays)


def plan_convolve(cpu: Cpu, arrays: Operands, tiling: Tiling, partitions: int) -> Routine:
    """Plan the filtering of a signal, as a product with a matrix that is never built.

    Row n of the right-hand matrix is the signal from sample n on: a row stride of one. The
    left-hand matrix is the filter, reversed. So the arrays are the filter, the signal and the
    output, as single rows. The output must be whole vectors long, and the signal long enough for
    all of it.
    """
    taps, outputs = arrays[0].size, arrays[2].size
    groups = cut_panels(outputs, cpu.family.lanes, tiling.tile.vectors, partitions)

    def calls(partition: int, scratch: ThreadScratch) -> Iterator[bytes]:
        return Product(
            tiling,
            left=RowMajor(LEFT, taps),
            right=RowMajor(RIGHT, 1),
            rows=range(1),
            columns=groups[partition],
            depth=range(taps),
            epilogue=ActivationForward(),
            operands={"addend": Zeros(), "output": RowMajor(OUTPUT, 0)},
        ).calls(cpu, scratch)

    return Routine(cpu, partitions, calls, arrays)


def plan_conv2d(
    cpu: Cpu, layer: Convolution, arrays: Operands, tiling: Tiling, partitions: int
) -> Routine:
    """Plan one convolution of images.

    The arrays have a row for each pixel, for each tap and channel, and for each pixel of the
    result. All but the images of a direct convolution must be whole vectors wide.
    """
    source, weights, output = (
        RowMajor(address, array.shape[1]) for address, array in zip((LEFT, RIGHT, OUTPUT), arrays)
    )
    (panels,) = cut_panels(layer.filters, cpu.family.lanes, tiling.tile.vectors)
    filters = Filters(weights, layer.source.channels, panels)
    count = len(arrays[0]) // layer.source.pixels
    parts = portions(count, partitions, divides_filters(layer, tiling.winograd, count))

    def calls(partition: int, scratch: ThreadScratch) -> Iterator[bytes]:
        images, bias = Images(source, layer.source), scratch.zeros(output.stride)
        method: ConvMethod
        if tiling.winograd:
            scheme = Winograd.of(tiling.winograd, layer.window.size[0])
            method = WinogradConv(cpu, scratch, layer, tiling, images, filters, scheme)
        else:  # it passes over the filters again and again, so they go into panels first
            packed = Panelled(scratch.temporary(arrays[1].size), len(arrays[1]))
            for each in panels:
                yield from copying(weights, weights.stride)(cpu, range(packed.depth), each, packed)
            method = DirectConv(
                cpu, scratch, layer, tiling, images, filters._replace(matrix=packed)
            )
        yield from method.forward(parts[partition], bias, Images(output, layer.result))

    return Routine(cpu, partitions, calls, arrays)


def shuffled(samples: NDArray[np.int64], seed: int, epoch: int) -> NDArray[np.int64]:
    """Return the order in which an epoch presents its samples, on any device."""
    if len(samples) >= 2**31:
        raise BrisknetError(f"{len(samples):,} rows are more than the {2**31 - 1:,} allowed")
    require(samples, np.int64, (len(samples),))
    order = np.empty_like(samples)
    places = {"samples": address_of(samples), "order": address_of(order)}
    native_call(shuffle(host()), **places, count=len(samples), seed=seed, epoch=epoch)()
    return order


def _uses_of_placeholders(program: NDArray[np.int64]) -> NDArray[np.int64]:
    """Find a program's words that derive from placeholders, as rows of (word, slot, offset)."""
    slots = ((program + (1 << _SLOT_BITS - 1)) >> _SLOT_BITS) - _FIRST_SLOT
    (words,) = np.nonzero((slots >= 0) & (slots < len(_PLACEHOLDERS)))
    return np.column_stack([words, slots[words], program[words] - _PLACEHOLDERS[slots[words]]])


def _tile_calls(
    cpu: Cpu, shape: Matmul, tiling: Tiling, partitions: int, partition: int, scratch: ThreadScratch
) -> Iterator[bytes]:
    """Yield one partition's tiled product. Threads divide the longer side of the result."""
    lanes = cpu.family.lanes
    groups = partitions if shape.columns >= shape.rows else 1
    rows = divide(shape.rows, partitions // groups)[partition // groups]
    columns = cut_panels(shape.columns, lanes, tiling.tile.vectors, groups)[partition % groups]
    for depth in blocks(range(shape.depth), tiling.depth_block, lanes):
        for panels, ragged in _edge_apart(columns, shape.columns):
            yield from Product(
                tiling,
                left=RowMajor(LEFT, shape.left.stride),
                right=_right(shape, tiling.packs or (ragged and not cpu.family.masks_loads)),
                rows=rows,
                columns=[panels],
                depth=depth,
                epilogue=Scale(shape.accumulates or depth.start > 0, ragged),
                operands={"output": RowMajor(OUTPUT, shape.output_stride)},
                scalars=_factors(depth) | {"last_lanes": shape.columns % lanes},
                transposed=shape.left.transposed,
            ).calls(cpu, scratch)


def _vector_calls(
    cpu: Cpu, shape: Matmul, tiling: Tiling, partitions: int, partition: int, scratch: ThreadScratch
) -> Iterator[bytes]:
    """Yield one partition's product of a matrix and a column."""
    rows = divide(shape.rows, partitions)[partition]
    kernel = axpy if shape.left.transposed else dot
    left = RowMajor(LEFT, shape.left.stride)
    for depth in blocks(range(shape.depth), _VECTOR_DEPTH):
        corner = (depth.start, rows.start) if shape.left.transposed else (rows.start, depth.start)
        yield kernel(cpu, tiling.tile.vectors, shape.accumulates or depth.start > 0).bind(
            {
                "left": left.at(*corner),
                "left_row_stride": left.stride,
                "right": RowMajor(RIGHT, shape.right_step).at(depth.start),
                "right_row_stride": shape.right_step,
                "output": RowMajor(OUTPUT, shape.output_stride).at(rows.start),
                "output_row_stride": shape.output_stride,
                "rows": len(rows),
                "depth": len(depth),
                **_factors(depth),
            }
        )


def _factors(depth: range) -> dict[str, float]:
    return {"alpha": ALPHA, "beta": 1.0 if depth.start else BETA}


def _right(shape: Matmul, packs: bool) -> RowMajor | Packer:
    source = RowMajor(RIGHT, shape.right.stride)
    if shape.right.transposed:
        return copying_columns(source, shape.columns)
    return copying(source, shape.columns) if packs else source


def _edge_apart(columns: list[Panels], stop: int) -> Iterator[tuple[Panels, bool]]:
    """Yield the panels, and whether they pass the array's edge, which at most one does."""
    for first, width, number in columns:
        ragged = first + width * number > stop
        if number > ragged:
            yield Panels(first, width, number - ragged), False
        if ragged:
            yield Panels(first + width * (number - 1), width, 1), True
