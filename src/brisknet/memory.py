"""Refusing work that cannot fit, before the system has to kill it."""

import psutil

from brisknet.errors import BrisknetError

_SURELY_FITS = 1 << 26


def require_room(floats: int, what: str) -> None:
    if floats > _SURELY_FITS and 4 * floats > (total := psutil.virtual_memory().total):
        raise BrisknetError(
            f"{what} would take {4 * floats / 1e9:,.1f} GB of memory, "
            f"and this machine has {total / 1e9:,.1f} GB"
        )
