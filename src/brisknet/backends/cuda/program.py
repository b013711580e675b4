"""A step's launches for one size of batch, the graphs that replay them, and the memory they use.

A small network's time goes on launches, so the work is put into as few as its dependences allow.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from brisknet.backends.cuda.dense import LibraryProduct, Work
from brisknet.backends.cuda.gpu import DeviceBlock, Gpu
from brisknet.kernels.cuda.builder import Array, CudaTask
from brisknet.kernels.cuda.launch import BATCH_RECORD, BLOCK_THREADS, KERNEL_NAME, Launch, launches

BATCHES_IN_A_GRAPH = 16
_MOST_CALLS_IN_A_GRAPH = 4096
"""A step with more than its share of these, such as a long recurrence, has a graph to itself."""
_RECORD = BATCH_RECORD.itemsize


class DeviceMemory:
    """A back end's blocks of device memory.

    Every step finds a name in the same block, which begins as zeros.
    """

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._blocks: dict[str, tuple[DeviceBlock, int]] = {}

    def reserve(self, name: str, count: int) -> int:
        """Return the address of at least so many bytes. A block that must grow for them moves."""
        if name not in self._blocks or self._blocks[name][1] < count:
            self._blocks.pop(name, None)
            block = self._gpu.allocate(count)
            self._gpu.zero(block.ptr, count)
            self._blocks[name] = block, count
        return self._blocks[name][0].ptr

    def drop(self, is_spare: Callable[[str], bool], beyond: int) -> None:
        """Free the spare blocks if they take more than so many bytes.

        Smaller ones stay, since a later step would have to start afresh.
        """
        spare = [name for name in self._blocks if is_spare(name)]
        if sum(self._blocks[name][1] for name in spare) > beyond:
            for name in spare:
                del self._blocks[name]

    def address(self, array: Array) -> int:
        return self.reserve(array.name, array.room) + array.offset * array.dtype.itemsize


class CudaProgram:
    """The launches of one step, captured as CUDA graphs and replayed for each batch."""

    def __init__(self, gpu: Gpu, memory: DeviceMemory, work: Iterable[Work]) -> None:
        self._gpu, self._memory, work = gpu, memory, list(work)
        self.calls = list(scheduled(work))
        self._rooms = {"records": BATCHES_IN_A_GRAPH * _RECORD}
        for array in (array for each in work for array in each.reads | each.writes):
            self._rooms[array.name] = max(array.room, self._rooms.get(array.name, 0))
        self._addresses: list[int] = []
        self._graphs: dict[int, Callable[[], None]] = {}

    def take(self, records: int, count: int) -> None:
        """Queue so many batches, whose records are at that address. It does not wait for them."""
        addresses = [self._memory.reserve(*each) for each in self._rooms.items()]
        done = 0
        if addresses != self._addresses:
            # Outside a graph, since this is what compiles kernels and starts cuBLAS.
            self._launch(records, 1)
            self._addresses, self._graphs, done = addresses, {}, 1
        is_short = len(self.calls) * BATCHES_IN_A_GRAPH <= _MOST_CALLS_IN_A_GRAPH
        while done < count:
            several = BATCHES_IN_A_GRAPH if is_short and count - done >= BATCHES_IN_A_GRAPH else 1
            self._replay(records + done * _RECORD, several)
            done += several

    def _replay(self, records: int, count: int) -> None:
        """Launch a graph. Its arguments are fixed, so the records are copied to where it reads."""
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


def scheduled(work: Iterable[Work]) -> Iterator[Launch | LibraryProduct]:
    """Yield the launches and products for the work, with independent tasks fused."""
    for level in _levels(work):
        yield from launches([each for each in level if isinstance(each, CudaTask)])
        yield from (each for each in level if isinstance(each, LibraryProduct))


def _levels(work: Iterable[Work]) -> list[list[Work]]:
    """Sort work into levels whose pieces may run in any order, or at once.

    Each piece joins the first level after all that wrote what it touches, or read what it writes.
    """
    levels: dict[int, list[Work]] = defaultdict(list)
    read, written = _Uses(), _Uses()
    for each in work:
        level = max(written.after(each.reads | each.writes), read.after(each.writes))
        read.add(each.reads, level)
        written.add(each.writes, level)
        levels[level].append(each)
    return [levels[number] for number in sorted(levels)]


class _Uses:
    """The last level at which each part of an array is read, or at which it is written."""

    def __init__(self) -> None:
        self._by_name: dict[str, dict[object, tuple[Array, int]]] = defaultdict(dict)

    def add(self, arrays: set[Array], level: int) -> None:
        for array in arrays:
            parts = self._by_name[array.name]
            _, before = parts.get(array.part, (array, level))
            parts[array.part] = array, max(before, level)

    def after(self, arrays: set[Array]) -> int:
        return 1 + max(
            (
                level
                for array in arrays
                for other, level in self._by_name[array.name].values()
                if array.overlaps(other)
            ),
            default=-1,
        )
