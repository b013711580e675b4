"""A fit on MPI: the ranks agree on what they are to do, and then each runs all of it."""

import hashlib
import os
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.base import Backend
from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.cpu.team import allowed_threads
from brisknet.backends.hardware import Chooser, Hardware
from brisknet.config.settings import AnySettings, alone
from brisknet.data.dataset import Dataset
from brisknet.errors import BrisknetError
from brisknet.formats import stored_settings
from brisknet.kernels.cpus import Cpu, host
from brisknet.model.network import Topology
from brisknet.parallel.mpi.agreeing import common_checkpoint, common_observer
from brisknet.parallel.mpi.replicas import Replicas
from brisknet.parallel.mpi.ring import Ring
from brisknet.parallel.mpi.split import Split, local_topology
from brisknet.parallel.mpi.world import World
from brisknet.parallel.planner.choosing import choice_for_ranks
from brisknet.training import families
from brisknet.training.checkpoint import Checkpoint
from brisknet.training.driver import Observer, StopReason
from brisknet.training.peers import Peers
from brisknet.training.trained import Trained, TrainingJob, generator
from brisknet.tuning.choice import strategy_for

_SAMPLED_FLOATS = 1 << 14
_FREE_TO_DIFFER = ("random_state", "n_jobs", "verbose")


def train(
    settings: AnySettings,
    job: TrainingJob,
    observer: Observer,
    checkpoint: Checkpoint,
    world: World,
    announce: Callable[[str], object],
) -> tuple[Trained, StopReason]:
    _require_agreement(settings, job, world)
    seed = settings.random_state
    seed = world.told(seed if isinstance(seed, Integral) else generator(seed))
    threads = _threads_for(settings.n_jobs, world)
    settings = alone(settings, random_state=seed, n_jobs=threads)
    if settings.parallel == "auto":
        settings.parallel, reason = choice_for_ranks(settings, job, world, threads)
        announce(reason)
    elif world.size == 1:
        announce(f"There is only one rank. For {settings.parallel} to pay, start it with mpiexec.")
    job = replace(job, peers=Ranks(world, settings.parallel)) if settings.parallel else job
    with common_observer(observer, world) as observer:
        return families.train(settings, job, observer, common_checkpoint(checkpoint, world))


@dataclass(frozen=True)
class Ranks(Peers):
    world: World
    plan: str

    def backend(
        self,
        topology: Topology,
        batch: int,
        hardware: Hardware,
        learnt: Collection[str] | None = None,
        cpu: Cpu | None = None,
        choose: Chooser = strategy_for,
    ) -> Backend:
        """All take the first rank's strategy, since they exchange floats in its layout."""
        world, cpu, threads = self.world, cpu or host(), hardware.threads
        own = local_topology(topology, world) if self.plan == "split" else topology
        sharers = 1 if self.plan == "split" else world.size
        strategy = world.told(choose(cpu, own, -(-batch // sharers), threads))
        strategy = replace(strategy, slice_rows=strategy.slice_rows * sharers)
        local = CpuBackend(own, batch, threads, cpu, strategy)
        if self.plan == "ring":
            return Ring(topology, local, world, learnt)
        return (Split if self.plan == "split" else Replicas)(topology, local, world)

    def own(self, rows: int) -> range:
        return self.world.own(rows)

    def total(self, part: NDArray[Any]) -> NDArray[Any]:
        self.world.add_up(total := np.array(part, order="C"))
        return total

    def joined(self, own: NDArray[Any], rows: int) -> NDArray[Any]:
        return np.concatenate(self.world.everyones(own))


def _threads_for(n_jobs: int | None, world: World) -> int:
    """Unless told otherwise, ranks that may run on the same cores divide them."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    neighbours = world.neighbours(cores)
    threads = allowed_threads(n_jobs) // (1 if n_jobs else neighbours)
    return min(world.everyones(max(1, threads)))


def _require_agreement(settings: AnySettings, job: TrainingJob, world: World) -> None:
    """Ranks that differed would make different calls, and wait for each other for ever."""
    own: dict[str, Any] = stored_settings.to_plain(asdict(alone(settings)))
    own = {name: each for name, each in own.items() if name not in _FREE_TO_DIFFER}
    own |= {"plan": settings.parallel, "processor": host(), "data": _digest(job.data)}
    own["validation data"] = job.validation and _digest(job.validation)
    own["model to go on from"] = job.earlier and job.earlier.state.without_solver()
    first, *others = world.everyones(own)
    for rank, theirs in enumerate(others, 1):
        if name := next((name for name in first if theirs.get(name) != first[name]), None):
            raise BrisknetError(
                f"ranks 0 and {rank} differ in their {name}. Every rank needs the same settings, "
                "the same kind of processor, and all of the data, of which it takes its own share."
            )


def _digest(data: Dataset) -> str:
    rows = data.samples[:: max(1, len(data) * data.features.shape[1] // _SAMPLED_FLOATS)]
    weights = None if data.sample_weights is None else data.sample_weights[rows]
    digest = hashlib.sha256(repr((len(data), data.features.shape)).encode())
    for each in (data.matrix(rows), data.targets[rows], weights):
        digest.update(b"" if each is None else each.tobytes())
    return digest.hexdigest()
