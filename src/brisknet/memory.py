"""How much is held in memory, and refusing what cannot fit before the system has to kill it."""

import os
from functools import cache

import psutil

from brisknet import cgroups
from brisknet.errors import BrisknetError

_SURELY_FITS = 1 << 26
_MOST_HELD, _PARTS_OF_MEMORY = 512_000_000, 8


def require_room(floats: int, what: str) -> None:
    if floats > _SURELY_FITS and 4 * floats > (total := total_bytes()):
        raise BrisknetError(
            f"{what} would take {4 * floats / 1e9:,.1f} GB of memory, "
            f"and this machine has {total / 1e9:,.1f} GB"
        )


def most_bytes_held() -> int:
    """Give the most bytes of data to hold in memory. More stays on disk, and is read as needed."""
    if not (given := os.environ.get("BRISKNET_HOLD_MB")):
        return _usual_bytes_held()
    try:
        return max(1, int(float(given) * 1e6))
    except (ValueError, OverflowError):
        raise BrisknetError(f"BRISKNET_HOLD_MB must be a number, not {given!r}") from None


@cache
def _usual_bytes_held() -> int:
    return min(_MOST_HELD, total_bytes() // _PARTS_OF_MEMORY)


def total_bytes() -> int:
    total = int(psutil.virtual_memory().total)
    return min(total, cgroups.most_bytes() or total)
