"""Some batches that are ready on the device: their data, their order and a record for each."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cuda.gpu import Block, Gpu
from brisknet.backends.cuda.program import Program
from brisknet.data.dataset import OUTPUTS
from brisknet.kernels.cuda.launch import BATCH_RECORD
from brisknet.model.batches import BATCH_SCALARS, Batches


class Job:
    """`rows` are where the samples lie in `data`. Any `outputs` have a row for each sample."""

    def __init__(
        self,
        gpu: Gpu,
        batches: Batches,
        rows: NDArray[np.int64],
        data: Mapping[str, Block],
        outputs: NDArray[np.float32] | None,
    ) -> None:
        self._gpu, self._batches, self._outputs = gpu, batches, outputs
        self._blocks = dict(data)
        for name, numbers in (("samples", batches.samples), ("rows", rows)):
            self._blocks[name] = self._uploaded(numbers.astype(np.uint32))
        if outputs is not None:
            self._blocks[OUTPUTS] = gpu.allocate(outputs.nbytes)
        self._records = self._uploaded(self._made_records())

    def run(self, programs: list[tuple[Program, int]]) -> None:
        """Each program takes so many batches."""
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

    def _uploaded(self, array: NDArray[Any]) -> Block:
        block = self._gpu.allocate(array.nbytes)
        self._gpu.upload(block.ptr, array)
        return block
