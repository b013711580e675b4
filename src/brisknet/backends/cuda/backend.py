"""The CUDA back end itself: it keeps a program for each step, and brings the data to it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.base import Backend, DataArrays
from brisknet.backends.cuda import data
from brisknet.backends.cuda.convolutions import working_floats
from brisknet.backends.cuda.gpu import the_gpu
from brisknet.backends.cuda.job import Job
from brisknet.backends.cuda.lowering import lowered
from brisknet.backends.cuda.memory import Memory
from brisknet.backends.cuda.program import Program
from brisknet.backends.cuda.site import Site, learns, tally_of
from brisknet.backends.demands import Demands
from brisknet.data.dataset import FEATURES, OUTPUTS
from brisknet.data.features import Features
from brisknet.kernels.cuda.arrays import Array
from brisknet.model.batches import Batches
from brisknet.model.network import Topology
from brisknet.model.step import Step, parameter_of

MOST_FLOATS_TO_PREDICT = 1 << 28
"""Of buffers. A step that learns nothing takes a larger batch in parts."""
MOST_IDLE_BYTES = 1 << 26
_MOST_PROGRAMS = 64
"""Each count of rows has its own, and callers of predict vary it at will."""


class CudaBackend(Backend):
    work_between_pauses = 100 * Backend.work_between_pauses

    def __init__(self, topology: Topology) -> None:
        super().__init__(topology)
        self._gpu = the_gpu()
        self._memory, self._data = Memory(self._gpu), data.Residents(self._gpu)
        self._programs: WeakKeyDictionary[Step, dict[Any, Program]] = WeakKeyDictionary()
        self._is_training = False
        """From a step that learns or keeps buffers, until `forget_data`."""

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
        if len(batches) > 1 or not learns(step):
            return super().prepared(step, arrays, batches)
        with self._gpu.turn():
            (take,) = self._parts(step, arrays, batches)
        return take

    def predict(self, features: Features, outputs: NDArray[np.float32]) -> bool:
        """These features are not kept: the next may be others in the same place.

        Nor are large buffers, unless a fit is under way, which will want them again.
        """
        lasting, self._data = self._data, data.Residents(self._gpu)
        try:
            return super().predict(features, outputs)
        finally:
            self._data = lasting
            if not self._is_training:
                self._drop_buffers()

    def forget_data(self) -> None:
        self._data, self._is_training = data.Residents(self._gpu), False
        self._drop_buffers()

    def _drop_buffers(self) -> None:
        self._memory.drop(self._is_buffer, MOST_IDLE_BYTES)

    def _is_buffer(self, name: str) -> bool:
        """A gradient's partial sums are named after it, but with spaces, and are no state."""
        return " " in name or parameter_of(name, self._shapes) not in self._shapes

    def _parts(
        self, step: Step, arrays: DataArrays, batches: Batches
    ) -> Iterator[Callable[[], float]]:
        """One, if the device can hold the data. Or else each sends the rows that it needs."""
        (demands := Demands(step)).check(arrays, batches)
        self._is_training |= learns(step) or bool(step.kept)
        batches, outputs = self._fitted(step, batches), None
        inputs = {name: arrays[name] for name in demands.arrays}
        if OUTPUTS in inputs:
            outputs = inputs.pop(OUTPUTS)
        if self._data.have_room_for(list(inputs.values())):
            blocks = {name: self._data.copy_of(each) for name, each in inputs.items()}
            job = Job(self._gpu, batches, batches.samples, blocks, outputs)
            yield self._taking(step, inputs, batches, job)
            return
        batch_bytes = batches.size * sum(map(data.row_bytes, inputs.values()))
        count = max(1, data.PIECE_BYTES // batch_bytes)
        for first in range(0, len(batches), count):
            part = batches.some(first, count)
            blocks = {name: data.uploaded(self._gpu, v, part.samples) for name, v in inputs.items()}
            own = None if outputs is None else outputs[first * batches.size :][: len(part.samples)]
            job = Job(self._gpu, part, np.arange(len(part.samples)), blocks, own)
            yield self._taking(step, inputs, part, job)

    def _fitted(self, step: Step, batches: Batches) -> Batches:
        if step.kept and {batches.size, len(batches.samples), *step.kept.values()} != {
            batches.size
        }:
            raise ValueError("on the GPU, a step that keeps buffers takes all its samples at once")
        if step.kept or learns(step) or len(batches) > 1:
            return batches
        floats = sum(step.widths.values()) + self.topology.image_floats()
        floats += sum(map(working_floats, self.topology.convolutions))
        return replace(batches, size=min(batches.size, max(1, MOST_FLOATS_TO_PREDICT // floats)))

    def _taking(
        self, step: Step, inputs: DataArrays, batches: Batches, job: Job
    ) -> Callable[[], float]:
        kind = data.type_of(inputs.get(FEATURES))
        full, rest = divmod(len(batches.samples), batches.size)
        counts = [
            (rows, count) for rows, count in ((batches.size, full), (rest, 1)) if rows * count
        ]
        programs = [(self._program(step, rows, kind), count) for rows, count in counts]
        tally, updates = tally_of(step), learns(step) * self.multiply_adds * len(batches.samples)

        def take() -> float:
            with self._gpu.turn():
                self._gpu.zero(self._memory.address(tally), tally.room)
                job.run(programs)
                Backend.updates_made += updates
                return float(self._downloaded(tally).sum())

        return take

    def _program(self, step: Step, rows: int, kind: np.dtype[Any]) -> Program:
        programs = self._programs.setdefault(step, {})
        if (rows, kind) not in programs:
            if len(programs) >= _MOST_PROGRAMS:
                programs.clear()
            work = lowered(Site(step, self._shapes, rows, kind))
            programs[rows, kind] = Program(self._gpu, self._memory, work)
        return programs[rows, kind]

    def _state(self, name: str) -> Array:
        return Array.of(name, self._shapes[parameter_of(name, self._shapes)])

    def _downloaded(self, array: Array) -> NDArray[Any]:
        values = np.empty(array.shape, array.dtype)
        self._gpu.download(self._memory.address(array), values)
        return values
