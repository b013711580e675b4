"""The order in which an epoch presents its samples."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.order import shuffled
from brisknet.data.dataset import Dataset
from brisknet.data.mapped import CHUNKS_IN_A_BLOCK, MappedRows


class Shuffle(NamedTuple):
    seed: int
    epoch: int


def presented(
    data: Dataset, shuffle: Shuffle | None, batch: int, stride: int, own: range | None = None
) -> Iterator[NDArray[np.int64]]:
    """Up to `stride` samples at a time. Only the last batch of the epoch may be short.

    Of a large file, only the rows that are this process's `own` are read.
    """
    if data.mapped:
        blocks = _read_ahead(data.samples, data.mapped, shuffle, own or range(len(data.features)))
    else:
        blocks = iter([shuffled(data.samples, *shuffle) if shuffle else data.samples])
    left = data.samples[:0]
    remaining = len(data)
    for block in blocks:
        remaining -= len(block)
        block = np.concatenate([left, block]) if len(left) else block
        whole = len(block) - len(block) % batch if remaining else len(block)
        yield from (block[first : min(first + stride, whole)] for first in range(0, whole, stride))
        left = block[whole:]


class _Block(NamedTuple):
    order: NDArray[np.int64]
    runs: NDArray[np.int64]
    """The first row and the last of each chunk."""


def _read_ahead(
    samples: NDArray[np.int64], rows: MappedRows, shuffle: Shuffle | None, own: range
) -> Iterator[NDArray[np.int64]]:
    """A second thread reads and shuffles the next block while this one trains."""
    step = rows.chunk_rows
    firsts = np.arange(0, len(samples), step)
    firsts = shuffled(firsts, *shuffle) if shuffle else firsts
    plans = np.array_split(firsts, -(-len(firsts) // CHUNKS_IN_A_BLOCK))

    def read(number: int, finished: _Block | None) -> _Block:
        if finished:
            rows.release(finished.runs)
        chunks = [samples[first : first + step] for first in np.sort(plans[number])]
        runs = np.array([(each[0], each[-1]) for each in chunks])
        if len(runs := runs[(runs[:, 1] >= own.start) & (runs[:, 0] < own.stop)]):
            rows.fetch(runs)
        order = np.concatenate(chunks)
        if shuffle:
            order = shuffled(order, (shuffle.seed + 1 + number) % 2**32, shuffle.epoch)
        return _Block(order, runs)

    rows.release()
    with ThreadPoolExecutor(1) as reader:
        finished, coming = None, reader.submit(read, 0, None)
        for number in range(1, len(plans) + 1):
            block = coming.result()
            if number < len(plans):
                coming = reader.submit(read, number, finished)
            yield block.order
            finished = block
