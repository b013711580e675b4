"""Refusing work that cannot fit, before the system has to kill it."""

from contextlib import suppress
from pathlib import Path

import psutil

from brisknet.errors import BrisknetError

_SURELY_FITS = 1 << 26
_CONTAINERS_LIMIT = Path("/sys/fs/cgroup/memory.max")


def require_room(floats: int, what: str) -> None:
    if floats > _SURELY_FITS and 4 * floats > (total := _memory()):
        raise BrisknetError(
            f"{what} would take {4 * floats / 1e9:,.1f} GB of memory, "
            f"and this machine has {total / 1e9:,.1f} GB"
        )


def _memory() -> int:
    total = int(psutil.virtual_memory().total)
    with suppress(OSError, ValueError):  # it is absent outside Linux, and "max" if there is none
        return min(total, int(_CONTAINERS_LIMIT.read_text()))
    return total
