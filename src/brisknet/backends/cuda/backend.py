"""The CUDA back end itself: it keeps a program for each step, and brings the data to it.

A data set stays on the device if there is room, and otherwise goes there in pieces. Sparse and
raw rows become plain ones on their way.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.base import ArrayRequirements, Backend, DataArrays
from brisknet.backends.cuda.context import CudaContext, loss_accumulator_of
from brisknet.backends.cuda.gpu import DeviceBlock, Gpu, the_gpu
from brisknet.backends.cuda.images import working_floats
from brisknet.backends.cuda.lowering import lowered
from brisknet.backends.cuda.program import CudaProgram, DeviceMemory
from brisknet.data.dataset import FEATURES, OUTPUTS
from brisknet.data.features import Features, dense
from brisknet.data.scratch import in_pieces
from brisknet.kernels.cuda.builder import Array
from brisknet.kernels.cuda.launch import BATCH_RECORD
from brisknet.model.network import Structure
from brisknet.model.step import BATCH_SCALARS, Batches, Convolve, Step, Total, parameter_of

MOST_FLOATS_TO_PREDICT = 1 << 28
"""The most floats in buffers. A step that learns nothing takes a larger batch in parts."""
MOST_IDLE_BYTES = 1 << 26
_MOST_PROGRAMS = 64
"""The programs kept for a step. Each count of rows has one, and callers of predict vary it."""

PIECE_BYTES = 1 << 26
"""What the host converts at a time."""


class CudaBackend(Backend):
    """Runs steps on the GPU, where it holds the parameters in the canonical layout."""

    work_between_pauses = 100 * Backend.work_between_pauses

    def __init__(self, topology: Structure) -> None:
        super().__init__(topology)
        self._gpu = the_gpu()
        self._memory, self._data = DeviceMemory(self._gpu), ResidentArrays(self._gpu)
        self._programs: WeakKeyDictionary[Step, dict[Any, CudaProgram]] = WeakKeyDictionary()
        self._is_training = False
        """True from a step that learns or keeps buffers, until `forget_data`."""

    def read(self, name: str) -> NDArray[np.float32]:
        with self._gpu.turn():
            return self._downloaded(self._state(name))

    def write(self, name: str, values: NDArray[np.float32]) -> None:
        array = self._state(name)
        values = np.ascontiguousarray(values, np.float32).reshape(array.shape)
        with self._gpu.turn():
            self._gpu.upload(self._memory.address(array), values)

    def run(self, step: Step, arrays: DataArrays, batches: Batches) -> float:
        with self._gpu.turn():
            return sum(take() for take in self._parts(step, arrays, batches))

    def prepared(self, step: Step, arrays: DataArrays, batches: Batches) -> Callable[[], float]:
        if len(batches) > 1 or not step.learns:
            return super().prepared(step, arrays, batches)
        with self._gpu.turn():
            (take,) = self._parts(step, arrays, batches)
        return take

    def predict(self, features: Features, outputs: NDArray[np.float32]) -> bool:
        """Predict without keeping the features: the next may be others in the same place.

        Nor are large buffers kept, unless a fit is under way, which will want them again.
        """
        lasting, self._data = self._data, ResidentArrays(self._gpu)
        try:
            return super().predict(features, outputs)
        finally:
            self._data = lasting
            if not self._is_training:
                self._drop_buffers()

    def forget_data(self) -> None:
        self._data, self._is_training = ResidentArrays(self._gpu), False
        self._drop_buffers()

    def forget_arrays(self, arrays: DataArrays) -> None:
        self._data.forget(arrays.values())

    def _drop_buffers(self) -> None:
        self._memory.drop(self._is_buffer, MOST_IDLE_BYTES)

    def _is_buffer(self, name: str) -> bool:
        """Say whether a block is no parameter, gradient or moment.

        A gradient's partial sums are named after it, but with spaces.
        """
        owner = parameter_of(name, self._shapes)
        return owner not in self._shapes or " " in name.removeprefix(owner)

    def _parts(
        self, step: Step, arrays: DataArrays, batches: Batches
    ) -> Iterator[Callable[[], float]]:
        """Yield functions that each run some of the batches, and return their loss.

        There is one if the device can hold the data. Otherwise each has uploaded just its own rows.
        """
        (requirements := ArrayRequirements(step)).check(arrays, batches)
        self._is_training |= step.learns or bool(step.kept)
        batches, outputs = self._fitted(step, batches), None
        inputs = {name: arrays[name] for name in requirements.arrays}
        if OUTPUTS in inputs:
            outputs = inputs.pop(OUTPUTS)
        if self._data.have_room_for(list(inputs.values())):
            blocks = {name: self._data.copy_of(each) for name, each in inputs.items()}
            job = _DeviceJob(self._gpu, batches, batches.samples, blocks, outputs)
            yield self._taking(step, inputs, batches, job)
            return
        batch_bytes = batches.size * sum(map(_row_bytes, inputs.values()))
        count = max(1, PIECE_BYTES // batch_bytes)
        for first in range(0, len(batches), count):
            part = batches.some(first, count)
            blocks = {name: _uploaded(self._gpu, v, part.samples) for name, v in inputs.items()}
            own = None if outputs is None else outputs[first * batches.size :][: len(part.samples)]
            job = _DeviceJob(self._gpu, part, np.arange(len(part.samples)), blocks, own)
            yield self._taking(step, inputs, part, job)

    def _fitted(self, step: Step, batches: Batches) -> Batches:
        """Shrink the batches of a prediction until their buffers are not too large."""
        if step.kept and {batches.size, len(batches.samples), *step.kept.values()} != {
            batches.size
        }:
            raise ValueError("on the GPU, a step that keeps buffers takes all its samples at once")
        couples_samples = any(isinstance(each, Total) for each in step.operations)
        if step.kept or step.learns or couples_samples or len(batches) > 1:
            return batches
        batched = step.widths.keys() - step.unbatched
        floats = sum(step.widths[name] * step.positions.get(name, 1) for name in batched)
        floats += sum(
            working_floats(it.layer) for it in step.operations if isinstance(it, Convolve)
        )
        return replace(batches, size=min(batches.size, max(1, MOST_FLOATS_TO_PREDICT // floats)))

    def _taking(
        self, step: Step, inputs: DataArrays, batches: Batches, job: "_DeviceJob"
    ) -> Callable[[], float]:
        """Return a function that runs a job and gives its loss."""
        kind = _type_of(inputs.get(FEATURES))
        full, rest = divmod(len(batches.samples), batches.size)
        counts = [
            (rows, count) for rows, count in ((batches.size, full), (rest, 1)) if rows * count
        ]
        programs = [(self._program(step, rows, kind), count) for rows, count in counts]
        loss_accumulator = loss_accumulator_of(step)
        updates = step.learns * self.multiply_adds * len(batches.samples)

        def take() -> float:
            with self._gpu.turn():
                self._gpu.zero(self._memory.address(loss_accumulator), loss_accumulator.room)
                job.run(programs)
                Backend.updates_made += updates
                return float(self._downloaded(loss_accumulator).sum())

        return take

    def _program(self, step: Step, rows: int, kind: np.dtype[Any]) -> CudaProgram:
        programs = self._programs.setdefault(step, {})
        if (rows, kind) not in programs:
            if len(programs) >= _MOST_PROGRAMS:
                programs.clear()
            work = lowered(CudaContext(step, self._shapes, rows, kind))
            programs[rows, kind] = CudaProgram(self._gpu, self._memory, work)
        return programs[rows, kind]

    def _state(self, name: str) -> Array:
        return Array.of(name, self._shapes[parameter_of(name, self._shapes)])

    def _downloaded(self, array: Array) -> NDArray[Any]:
        values = np.empty(array.shape, array.dtype)
        self._gpu.download(self._memory.address(array), values)
        return values


class ResidentArrays:
    """Device copies of the data set's arrays, which stay for as long as this object does."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._copies: dict[Hashable, tuple[Any, DeviceBlock]] = {}

    def have_room_for(self, arrays: list[Any]) -> bool:
        """Say whether the arrays fit, with half of the free memory left for the network."""
        new = (each for each in arrays if _identity(each) not in self._copies)
        count = sum(len(each) * _row_bytes(each) for each in new)
        return count <= PIECE_BYTES or count <= self._gpu.free_bytes() // 2

    def copy_of(self, array: Any) -> DeviceBlock:
        if (key := _identity(array)) not in self._copies:
            self._copies[key] = array, _uploaded(self._gpu, array)  # so no other takes its identity
        return self._copies[key][1]

    def forget(self, arrays: Iterable[Any]) -> None:
        for each in arrays:
            self._copies.pop(_identity(each), None)


class _DeviceJob:
    """Batches that are ready on the device: their data, their order and a record for each.

    `rows` are where the samples lie in `data`. Any `outputs` have a row for each sample.
    """

    def __init__(
        self,
        gpu: Gpu,
        batches: Batches,
        rows: NDArray[np.int64],
        data: Mapping[str, DeviceBlock],
        outputs: NDArray[np.float32] | None,
    ) -> None:
        self._gpu, self._batches, self._outputs = gpu, batches, outputs
        self._blocks = dict(data)
        for name, numbers in (("samples", batches.samples), ("rows", rows)):
            self._blocks[name] = self._uploaded(numbers.astype(np.uint32))
        if outputs is not None:
            self._blocks[OUTPUTS] = gpu.allocate(outputs.nbytes)
        self._records = self._uploaded(self._made_records())

    def run(self, programs: list[tuple[CudaProgram, int]]) -> None:
        """Run each program on its count of the batches, and fetch any outputs."""
        records = self._records.ptr
        for program, count in programs:
            program.take(records, count)
            records += count * BATCH_RECORD.itemsize
        if self._outputs is not None:
            self._gpu.download(self._blocks[OUTPUTS].ptr, self._outputs)

    def _made_records(self) -> NDArray[np.void]:
        batches, numbers = self._batches, np.arange(len(self._batches))
        records = np.zeros(len(batches), BATCH_RECORD)
        sample_bytes = {"samples": 4, "rows": 4}
        if self._outputs is not None:
            sample_bytes[OUTPUTS] = self._outputs[0].nbytes
        for name, block in self._blocks.items():
            records[name] = block.ptr + numbers * (batches.size * sample_bytes.get(name, 0))
        records["step"] = batches.first_step + numbers
        for name in BATCH_SCALARS:
            records[name] = getattr(batches, name)
        return records

    def _uploaded(self, array: NDArray[Any]) -> DeviceBlock:
        block = self._gpu.allocate(array.nbytes)
        self._gpu.upload(block.ptr, array)
        return block


def _uploaded(gpu: Gpu, array: Any, rows: NDArray[np.int64] | None = None) -> DeviceBlock:
    """Copy an array to the device, or only some of its rows."""
    count, width = len(array if rows is None else rows), _row_bytes(array)
    block = gpu.allocate(count * width)
    for piece in in_pieces(count, max(1, PIECE_BYTES // width)):
        values = dense(array[piece if rows is None else rows[piece]])
        gpu.upload(block.ptr + piece.start * width, np.ascontiguousarray(values))
    return block


def _type_of(array: Any) -> np.dtype[Any]:
    return array.dtype if isinstance(array, np.ndarray) else np.dtype(np.float32)


def _row_bytes(array: Any) -> int:
    return int(math.prod(array.shape[1:])) * _type_of(array).itemsize


def _identity(array: Any) -> Hashable:
    """Return a key under which two views of the same rows are one array."""
    if isinstance(array, np.ndarray):
        return array.ctypes.data, array.shape, array.strides, array.dtype
    return id(array)
