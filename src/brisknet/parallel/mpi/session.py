"""Work that all ranks do together, and that no failure of one can leave the others waiting in."""

import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from brisknet.errors import BrisknetError, how_to_install

if TYPE_CHECKING:
    from brisknet.parallel.mpi.world import World

_WAIT_FOR_OTHERS = 2.0
"""Seconds, for them to fail as well."""
_open: list["World"] = []


def is_launched() -> bool:
    """By `mpiexec` or `srun`. Asking MPI itself would start it."""
    return not os.environ.keys().isdisjoint(("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"))


def launched_ranks() -> int:
    """1 if the launcher does not say."""
    return int(os.environ.get("PMI_SIZE") or os.environ.get("OMPI_COMM_WORLD_SIZE") or 1)


@contextmanager
def together() -> Iterator["World"]:
    """An error that every rank meets is raised as usual. Any other ends the job."""
    if _open:
        yield _open[0]
        return
    everyone = _started()
    from brisknet.parallel.mpi.world import World

    ranks, failed = everyone.Dup(), everyone.Dup()
    _open.append(World(ranks))
    try:
        yield _open[0]
        ranks.Barrier()
    except BaseException as error:
        if not _all_arrive(failed):
            _end_job(everyone, error)
        raise
    finally:
        _open.clear()
        ranks.Free()
        failed.Free()


@cache
def _started() -> Any:
    try:
        from mpi4py import MPI, run
    except (ImportError, RuntimeError) as error:
        raise BrisknetError(
            f"this plan needs MPI: {how_to_install('mpi')} ({str(error).splitlines()[0]})"
        ) from None
    usual_hook = sys.excepthook

    def abort_at_exit(*failure: Any) -> None:
        """A script that fails between two fits would otherwise wait for the others to end."""
        usual_hook(*failure)
        run.set_abort_status(1)

    if MPI.COMM_WORLD.size > 1:
        sys.excepthook = abort_at_exit
    return MPI.COMM_WORLD


def _all_arrive(ranks: Any) -> bool:
    meeting, deadline = ranks.Ibarrier(), time.monotonic() + _WAIT_FOR_OTHERS
    while not meeting.Test():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def _end_job(everyone: Any, error: BaseException) -> None:
    is_mistake = isinstance(error, BrisknetError | OSError)
    cause = str(error) if is_mistake else "".join(traceback.format_exception(error))
    print(f"brisknet: rank {everyone.rank}: {cause}", file=sys.__stderr__, flush=True)
    time.sleep(0.2)  # for the launcher to pass that on
    everyone.Abort(2 if is_mistake else 1)
