"""Starting MPI, and making sure that no failure of one rank leaves the others waiting."""

import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from brisknet.errors import BrisknetError, how_to_install
from brisknet.terminal import printable

if TYPE_CHECKING:
    from brisknet.parallel.mpi.world import World

_WAIT_FOR_OTHERS = 2.0
"""The seconds that a rank which has failed waits for the others to fail as well."""
_open: list["World"] = []
"""The ranks of the outermost session, while one is open."""
_RANK_VARIABLES = "PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"
_SIZE_VARIABLES = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"
"""Slurm's comes last, since `mpiexec` may use `srun` to start one helper on each node. A batch
script has SLURM_NTASKS though it runs only once, so that says nothing."""
LAUNCHER_VARIABLES = *_RANK_VARIABLES, *_SIZE_VARIABLES


def is_launched() -> bool:
    """Tell whether `mpiexec` or `srun` has started this process. Asking MPI would start MPI."""
    return not os.environ.keys().isdisjoint(_RANK_VARIABLES) or launched_ranks() > 1


def launched_ranks() -> int:
    """Count the processes that the launcher has started, or the fewest that this rank implies."""
    size, rank = _first_of(_SIZE_VARIABLES), _first_of(_RANK_VARIABLES)
    return max(size, rank + 1)


def _first_of(variables: tuple[str, ...]) -> int:
    values = (os.environ.get(each, "") for each in variables)
    return next((int(each) for each in values if each.isdecimal()), 0)


@contextmanager
def mpi_session() -> Iterator["World"]:
    """Give the job's ranks, for work that all of them do. Sessions may be nested.

    An error that every rank meets is raised as usual. Any other ends the job.
    """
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
    """Start MPI once, check that it has joined all the processes, and give its communicator."""
    try:
        from mpi4py import MPI, run
    except (ImportError, RuntimeError) as error:
        advice = how_to_install("mpi")
        if sys.platform == "win32":  # where the extra brings no MPI library
            advice = f"install Microsoft MPI or Intel MPI, and {advice}"
        raise BrisknetError(
            f"this plan needs MPI: {advice} ({str(error).splitlines()[0]})"
        ) from None
    if (size := MPI.COMM_WORLD.size) < launched_ranks():
        raise BrisknetError(
            f"{launched_ranks()} processes were started, but MPI has joined only {size}, so they "
            "would train apart. Use the mpiexec of the MPI that mpi4py uses, or give srun the "
            "--mpi= that suits it: pmi2 for MPICH, or pmix for Open MPI."
        )
    usual_hook = sys.excepthook

    def abort_at_exit(*failure: Any) -> None:
        """A script that fails between two fits would otherwise wait for the others to end."""
        usual_hook(*failure)
        run.set_abort_status(1)

    if MPI.COMM_WORLD.size > 1:
        sys.excepthook = abort_at_exit
    return MPI.COMM_WORLD


def _all_arrive(ranks: Any) -> bool:
    """Wait briefly at a barrier, and tell whether every rank has reached it."""
    meeting, deadline = ranks.Ibarrier(), time.monotonic() + _WAIT_FOR_OTHERS
    while not meeting.Test():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def _end_job(everyone: Any, error: BaseException) -> None:
    """Print this rank's error, and abort all the ranks."""
    is_mistake = isinstance(error, BrisknetError | OSError)
    cause = printable(str(error)) if is_mistake else "".join(traceback.format_exception(error))
    print(f"brisknet: rank {everyone.rank}: {cause}", file=sys.__stderr__, flush=True)
    time.sleep(0.2)  # for the launcher to pass that on
    everyone.Abort(2 if is_mistake else 1)
