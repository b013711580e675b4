"""Fetching the next batch's rows from memory while this batch is multiplied.

Shuffled rows defeat the hardware's prefetcher. So gathering lists the cache lines that it will
want next time, in a queue of its thread's own, and the products work that queue off.

A queue is 8-byte words: how many lines were taken, how many were listed, then their addresses.
"""

from brisknet.kernels.builder import Builder
from brisknet.kernels.cpus import LINE_FLOATS
from brisknet.kernels.values import ADDRESS, FLOAT, INDEX, Index, Pointer

_TAKEN, _LISTED, _FIRST = range(3)
_CAPACITY = 8000
QUEUE_WORDS = 8192


def list_next_rows(code: Builder, array: Pointer, stride: Index, width: Index) -> None:
    """Add the rows that this call will read in the next batch, as far as there is room."""
    queue, first_row = code.pointer("queue", INDEX), code.integer("first_row")
    with code.when(code.integer("starts_queue") > 0):
        queue[_TAKEN] = queue[_LISTED] = 0
    listed, addresses = code.variable(queue[_LISTED], INDEX), queue.to(ADDRESS) + _FIRST
    samples = Pointer(code.batch("next_samples", ADDRESS), INDEX) + first_row
    rows = (code.batch("next_rows", INDEX) - first_row).at_most(code.integer("rows"))
    last = code.lift(width, INDEX) - 1
    for row in code.range(0, rows):
        start = array.to(FLOAT) + samples[row] * stride
        # A row seldom starts on a line, so its last element gets an entry of its own.
        for column in code.range(0, last + LINE_FLOATS, LINE_FLOATS):
            addresses[listed.value] = (start + column.at_most(last)).address
            listed.value = (listed.value + 1).at_most(_CAPACITY)
    queue[_LISTED] = listed.value


def prefetch(code: Builder, lines: int) -> None:
    queue = code.pointer("queue", INDEX)
    stop = (queue[_TAKEN] + lines).at_most(queue[_LISTED])
    for place in code.range(queue[_TAKEN], stop):
        Pointer(queue.to(ADDRESS)[place + _FIRST], FLOAT).prefetch(into_level=2)
    queue[_TAKEN] = stop
