"""Arrays next to pages that may not be touched, so that a stray read or write is a crash."""

import ctypes
import mmap

import numpy as np

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def guarded_zeros(count, dtype, edge):
    size, page = count * np.dtype(dtype).itemsize, mmap.PAGESIZE
    room = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for guard in (0, page + room):
        assert _mprotect(memory.ctypes.data + guard, page, 0) == 0
    first = page + (room - size if edge == "end" else 0)
    return memory[first : first + size].view(dtype)
