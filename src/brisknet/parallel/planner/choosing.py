"""Picking the plan that gives the model soonest."""

from collections.abc import Container, Iterable
from typing import TYPE_CHECKING, Any

from brisknet.backends.cpu.team import allowed_threads
from brisknet.config.settings import ON_DASK, ON_MPI, AnySettings
from brisknet.memory import total_bytes
from brisknet.parallel.planner import links
from brisknet.parallel.planner.costs import Cost, Machine, alone_cost, cost_of
from brisknet.parallel.planner.pace import measured_pace
from brisknet.parallel.planner.workload import Workload
from brisknet.training.trained import TrainingJob

if TYPE_CHECKING:
    from brisknet.parallel.grid.workers import Cluster
    from brisknet.parallel.mpi.world import World


def quickest(
    work: Workload, machine: Machine, workers: int, engine: Container[str], here: Cost, room: float
) -> tuple[Any, Cost]:
    """A plan, or None for `here`. Those that need more memory than there is `room` come last.

    Plans that train more networks than were asked for make a better model, not a sooner one.
    """
    extra = ("trials",) if work.networks > 1 else ("trials", "ensemble")
    plans = [each for each in work.plans if each in engine and each not in extra and workers > 1]
    costs: Iterable[tuple[str | None, Cost | None]] = [
        (None, here),
        *((each, cost_of(each, work, machine, workers)) for each in plans),
    ]
    possible = [(plan, cost) for plan, cost in costs if cost]
    return min(possible, key=lambda each: (max(each[1].memory, room), each[1].seconds))


def choice_for_ranks(
    settings: AnySettings, job: TrainingJob, world: "World", threads: int
) -> tuple[Any, str]:
    """And the reason."""
    work = Workload.of(settings, job)
    link = links.between_ranks(world) if world.size > 1 else links.ETHERNET
    machine = Machine(measured_pace(work, threads), link, link)
    here, room = alone_cost(work, machine.pace), total_bytes() / world.neighbours()
    plan, cost = quickest(work, machine, world.size, ON_MPI, here, room)
    return world.told((plan, _reason(plan, cost, here, world.size)))


def choice_for_cluster(
    settings: AnySettings, job: TrainingJob, cluster: "Cluster"
) -> tuple[Any, str]:
    """Each of the workers' threads is taken to be as fast as one here."""
    work, link = Workload.of(settings, job), links.to_workers(cluster)
    machine, workers = Machine(measured_pace(work, 1), link, link), sum(cluster.workers().values())
    here = alone_cost(work, measured_pace(work, allowed_threads(settings.n_jobs)))
    plan, cost = quickest(work, machine, workers, ON_DASK, here, total_bytes())
    return plan, _reason(plan, cost, here, workers)


def _reason(plan: str | None, cost: Cost, here: Cost, workers: int) -> str:
    if not plan:
        return f"One process is predicted to be faster than any plan on {workers}, so none is used."
    times = f"{cost.seconds:,.1f} s on {workers}, against {here.seconds:,.1f} s in one process"
    return f"The plan is {plan}: a predicted {times}."
