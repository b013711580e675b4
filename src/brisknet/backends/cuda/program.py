"""A step's launches for one size of batch, and the graphs that replay them."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from brisknet.backends.cuda.gpu import Gpu
from brisknet.backends.cuda.memory import Memory
from brisknet.backends.cuda.products import LibraryProduct, Work
from brisknet.backends.cuda.schedule import scheduled
from brisknet.kernels.cuda.arrays import Array
from brisknet.kernels.cuda.launch import BATCH_RECORD, BLOCK_THREADS, KERNEL_NAME, Launch

BATCHES_IN_A_GRAPH = 16
_RECORD = BATCH_RECORD.itemsize


class Program:
    def __init__(self, gpu: Gpu, memory: Memory, work: Iterable[Work]) -> None:
        self._gpu, self._memory, work = gpu, memory, list(work)
        self.calls = list(scheduled(work))
        self._rooms = {"records": BATCHES_IN_A_GRAPH * _RECORD}
        for array in (array for each in work for array in each.reads | each.writes):
            self._rooms[array.name] = max(array.room, self._rooms.get(array.name, 0))
        self._addresses: list[int] = []
        self._graphs: dict[int, Callable[[], None]] = {}

    def take(self, records: int, count: int) -> None:
        """So many batches, whose records are at that address. It does not wait for them."""
        addresses = [self._memory.reserve(*each) for each in self._rooms.items()]
        done = 0
        if addresses != self._addresses:
            # Outside a graph, since this is what compiles kernels and starts cuBLAS.
            self._launch(records, 1)
            self._addresses, self._graphs, done = addresses, {}, 1
        while done < count:
            several = BATCHES_IN_A_GRAPH if count - done >= BATCHES_IN_A_GRAPH else 1
            self._replay(records + done * _RECORD, several)
            done += several

    def _replay(self, records: int, count: int) -> None:
        """A graph's arguments are fixed, so the records are brought to where it reads them."""
        place = self._addresses[0]
        if count not in self._graphs:
            self._graphs[count] = self._gpu.captured(partial(self._launch, place, count))
        self._gpu.copy(place, records, count * _RECORD)
        self._graphs[count]()

    def _launch(self, records: int, count: int) -> None:
        for number in range(count):
            for call in self.calls:
                self._call(call, records + number * _RECORD)

    def _call(self, call: Launch | LibraryProduct, record: int) -> None:
        address = self._memory.address
        if isinstance(call, LibraryProduct):
            left, right, output = call.operands(address)
            self._gpu.cublas.multiply(left, right, output, call.sizes)
            return
        values = (np.uint64(address(v)) if isinstance(v, Array) else v for v in call.arguments)
        arguments = np.uint64(record), *values
        self._gpu.launch(call.source, KERNEL_NAME, call.blocks, BLOCK_THREADS, arguments)
