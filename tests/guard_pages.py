"""Arrays next to pages that may not be touched, so that a stray read or write is a crash."""

import ctypes
import itertools
import mmap
import sys
import weakref
from ctypes import c_size_t, c_void_p

import numpy as np
import pytest

EDGES = "end", "start"

if sys.platform == "win32":
    _kernel32 = ctypes.WinDLL("kernel32")
    _kernel32.VirtualAlloc.restype = c_void_p
    _COMMIT_AND_RESERVE, _RELEASE, _NO_ACCESS, _READ_AND_WRITE = 0x3000, 0x8000, 1, 4

    def _pages(size):
        """Under Wine, mmap is far slower."""
        address = _kernel32.VirtualAlloc(None, c_size_t(size), _COMMIT_AND_RESERVE, _READ_AND_WRITE)
        pages = (ctypes.c_char * size).from_address(address)
        release = _kernel32.VirtualFree, c_void_p(address), c_size_t(0), _RELEASE
        weakref.finalize(pages, *release).atexit = False
        return pages

    def _forbid(address, size):
        assert _kernel32.VirtualProtect(address, size, _NO_ACCESS, ctypes.byref(ctypes.c_uint32()))

else:
    _mprotect = ctypes.CDLL(None).mprotect

    def _pages(size):
        return mmap.mmap(-1, size)

    def _forbid(address, size):
        assert _mprotect(address, size, 0) == 0


def guarded_zeros(count, dtype, edge):
    size, page = count * np.dtype(dtype).itemsize, mmap.PAGESIZE
    room = -(-size // page) * page
    memory = np.frombuffer(_pages(room + 2 * page), np.uint8)
    for guard in (0, page + room):
        _forbid(c_void_p(memory.ctypes.data + guard), c_size_t(page))
    first = page + (room - size if edge == "end" else 0)
    return memory[first : first + size].view(dtype)


def at_alternate_edges(indirect=(), **axes):
    """Parametrizes a test that is `guarded` with every combination, at one edge each.

    Edges alternate like the squares of a chessboard, so that every value meets both. An axis is a
    sequence, or a mapping from ids to values.
    """
    named = [
        axis if isinstance(axis, dict) else {str(n): n for n in axis} for axis in axes.values()
    ]
    cells = []
    for cell in itertools.product(*map(enumerate, named)):
        places, ids = zip(*cell)
        values, edge = (axis[each] for axis, each in zip(named, ids)), EDGES[sum(places) % 2]
        cells.append(pytest.param(*values, edge, id="-".join([*ids, edge])))
    return pytest.mark.parametrize([*axes, "guarded"], cells, indirect=[*indirect, "guarded"])
