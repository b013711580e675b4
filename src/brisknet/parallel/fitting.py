"""The one way in to a fit, wherever it is to run. MPI and Dask are only imported when used."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from brisknet.config.choices import ON_DASK, ON_MPI
from brisknet.config.settings import AnySettings, alone
from brisknet.parallel.mpi.session import is_launched, launched_ranks, mpi_session
from brisknet.parallel.on_dask.cluster import connected
from brisknet.training import families
from brisknet.training.checkpoint import NO_CHECKPOINT, Checkpoint
from brisknet.training.driver import Observer, StopReason
from brisknet.training.job import Trained, TrainingJob

if TYPE_CHECKING:
    from brisknet.parallel.mpi.world import World


def mpi_context(plan: object, cluster: object) -> AbstractContextManager["World | None"]:
    """Join the other ranks if the plan is for MPI. It gives their `World`, or else None.

    Put it around all that leads to a fit, so that a rank which fails on the way ends the job.
    """
    is_mpi = plan in ON_MPI or (plan == "auto" and not cluster and is_launched())
    return mpi_session() if is_mpi else nullcontext()


def train(
    settings: AnySettings,
    job: TrainingJob,
    observer: Observer,
    checkpoint: Checkpoint = NO_CHECKPOINT,
    announce: Callable[[str], object] = lambda text: None,
) -> tuple[Trained, StopReason]:
    """Train on MPI's ranks, on a Dask cluster or in this process, as the settings say.

    `announce` hears what the planner chose, and of ranks that are of no use.
    """
    with mpi_context(settings.parallel, settings.cluster) as world:
        if world:
            from brisknet.parallel.mpi import ranks

            return ranks.train(settings, job, observer, checkpoint, world, announce)
    if launched_ranks() > 1:
        announce("No plan for MPI is named, so each rank trains a whole model. See --parallel.")
    if settings.parallel in ON_DASK or settings.cluster:
        with connected(settings.cluster) as cluster:
            from brisknet.parallel.on_dask import chips, multistart
            from brisknet.parallel.planner import choice_for_cluster

            if (plan := settings.parallel) == "auto":
                plan, reason = choice_for_cluster(settings, job, cluster)
                announce(reason)
            if plan:
                if job.held_out:  # the workers get their rows once, so these are never learnt
                    job = replace(job, data=job.held_out.training, held_out=None)
                on_workers = chips.train if plan == "chips" else multistart.train
                return on_workers(
                    alone(settings, parallel=plan), job, observer, checkpoint, cluster
                )
    elif settings.parallel:
        announce("There are no ranks and no cluster, so no parallel plan is used.")
    return families.train(settings, job, observer, checkpoint)
