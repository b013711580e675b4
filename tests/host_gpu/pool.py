"""The accounts of CuPy's memory pool, by its rules.

A request is cut out of the smallest cached chunk that is large enough, and the driver gets an
allocation back only when all its chunks are free again.
"""

from dataclasses import dataclass

_UNIT = 512


class OutOfMemoryError(MemoryError):
    pass


@dataclass(eq=False)
class _Chunk:
    size: int
    allocation: list
    """All the chunks that were cut from the same allocation, in order."""
    is_used: bool = False


class HostPool:
    def __init__(self, cupy):
        self._cupy, self._allocations, self.limit = cupy, [], 0
        self.calls_of_the_driver = 0

    def get_limit(self):
        return self.limit

    def total_bytes(self):
        return sum(each.size for each in self._chunks())

    def used_bytes(self):
        return sum(each.size for each in self._chunks() if each.is_used)

    def free_bytes(self):
        return self.total_bytes() - self.used_bytes()

    def free_all_blocks(self):
        self._cupy.finish()  # as cudaFree waits for the device
        self._allocations = [each for each in self._allocations if len(each) > 1 or each[0].is_used]

    def take(self, size):
        size = -(-size // _UNIT) * _UNIT
        cached = [each for each in self._chunks() if not each.is_used and each.size >= size]
        chunk = min(cached, key=lambda each: each.size) if cached else self._from_the_driver(size)
        chunk.is_used = True
        if rest := chunk.size - size:
            chunk.size, chunks = size, chunk.allocation
            chunks.insert(chunks.index(chunk) + 1, _Chunk(rest, chunks))
        return chunk

    def give_back(self, chunk):
        chunk.is_used, chunks = False, chunk.allocation
        for place in reversed(range(1, len(chunks))):
            if not chunks[place - 1].is_used and not chunks[place].is_used:
                chunks[place - 1].size += chunks.pop(place).size

    def _from_the_driver(self, size):
        room = min(self._cupy.memory, self.limit or self._cupy.memory)
        if self.total_bytes() + size > room:
            self.free_all_blocks()
        if self.total_bytes() + size > room:
            raise OutOfMemoryError
        self.calls_of_the_driver += 1
        self._allocations.append(allocation := [])
        allocation.append(_Chunk(size, allocation, is_used=True))
        return allocation[0]

    def _chunks(self):
        return [chunk for each in self._allocations for chunk in each]
