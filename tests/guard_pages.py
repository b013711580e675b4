"""Arrays next to pages that may not be touched, so that a stray read or write is a crash."""

import ctypes
import itertools
import mmap
import sys

import numpy as np
import pytest

EDGES = "end", "start"

_libc = None if sys.platform == "win32" else ctypes.CDLL(None)


def _forbid_page(address):
    page = ctypes.c_void_p(address), ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        no_access, before = 1, ctypes.c_uint32()
        assert ctypes.windll.kernel32.VirtualProtect(*page, no_access, ctypes.byref(before))
    else:
        assert _libc.mprotect(*page, 0) == 0


def guarded_zeros(count, dtype, edge):
    size, page = count * np.dtype(dtype).itemsize, mmap.PAGESIZE
    room = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for guard in (0, page + room):
        _forbid_page(memory.ctypes.data + guard)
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
