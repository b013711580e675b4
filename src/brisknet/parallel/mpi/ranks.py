"""A fit on MPI: the ranks agree on what they are to do, and then each runs all of it.

What each would decide by its own clock or signals, such as when to save or to stop, they decide
together.
"""

import hashlib
import os
import signal
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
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
from brisknet.model.network import Structure, layered
from brisknet.parallel.mpi.backends import ReplicasBackend, SplitBackend, local_topology
from brisknet.parallel.mpi.ring import RingBackend
from brisknet.parallel.mpi.world import World
from brisknet.parallel.planner import choice_for_ranks
from brisknet.training import families
from brisknet.training.checkpoint import NO_CHECKPOINT, Checkpoint, ShareOf, Snapshot
from brisknet.training.driver import Evaluation, Observer, StopReason
from brisknet.training.job import ProcessGroup, Trained, TrainingJob, generator
from brisknet.tuning.choice import schedule_for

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
    """Train on all the ranks, which must each call this with the same settings and data."""
    _require_agreement(settings, job, world)
    if world.broadcast(job.held_out is None):  # as the first rank's checkpoint may have decided
        job = replace(job, held_out=None)
    seed = settings.random_state
    seed = world.broadcast(seed if isinstance(seed, Integral) else generator(seed))
    if job.imported:  # each rank has drawn its module's weights for itself
        job = replace(job, imported=world.broadcast(job.imported))
    threads = _threads_for(settings.n_jobs, world)
    settings = alone(settings, random_state=seed, n_jobs=threads)
    if settings.parallel == "auto":
        settings.parallel, reason = choice_for_ranks(settings, job, world, threads)
        announce(reason)
    elif world.size == 1:
        announce(f"There is only one rank. For {settings.parallel} to pay, start it with mpiexec.")
    job = replace(job, processes=_RankGroup(world, settings.parallel)) if settings.parallel else job
    with _common_observer(observer, world) as observer:
        return families.train(settings, job, observer, _common_checkpoint(checkpoint, world))


@dataclass(frozen=True)
class _RankGroup(ProcessGroup):
    """The ranks as a fit's process group, which gives each learner the plan's back end."""

    world: World
    plan: str

    def backend(
        self,
        topology: Structure,
        batch: int,
        hardware: Hardware,
        learnt: Collection[str] | None = None,
        cpu: Cpu | None = None,
        choose: Chooser = schedule_for,
    ) -> Backend:
        """Make a back end with the first rank's schedule, in whose layout all exchange floats."""
        world, cpu, threads = self.world, cpu or host(), hardware.threads
        own = local_topology(layered(topology), world) if self.plan == "split" else topology
        sharers = 1 if self.plan == "split" else world.size
        schedule = world.broadcast(choose(cpu, own, -(-batch // sharers), threads))
        schedule = replace(schedule, slice_rows=schedule.slice_rows * sharers)
        local = CpuBackend(own, batch, threads, cpu, schedule)
        if self.plan == "ring":
            return RingBackend(layered(topology), local, world, learnt)
        if self.plan == "split":
            return SplitBackend(layered(topology), local, world)
        return ReplicasBackend(topology, local, world)

    def own_rows(self, rows: int) -> range:
        return self.world.own(rows)

    def all_reduce(self, part: NDArray[Any]) -> NDArray[Any]:
        self.world.all_reduce(total := np.array(part, order="C"))
        return total

    def all_gather(self, own: NDArray[Any], rows: int) -> NDArray[Any]:
        return np.concatenate(self.world.all_gather(own))


def _threads_for(n_jobs: int | None, world: World) -> int:
    """Count each rank's threads. By default, ranks that may run on the same cores divide them."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    neighbours = world.neighbours(cores)
    threads = allowed_threads(n_jobs) // (1 if n_jobs else neighbours)
    return min(world.all_gather(max(1, threads)))


def _require_agreement(settings: AnySettings, job: TrainingJob, world: World) -> None:
    """Refuse ranks that differ: they would make different calls, and wait for ever."""
    own: dict[str, Any] = stored_settings.to_plain(asdict(alone(settings)))
    own = {name: each for name, each in own.items() if name not in _FREE_TO_DIFFER}
    own |= {"plan": settings.parallel, "processor": host(), "data": _digest(job.data)}
    own["module"] = job.imported and job.imported.topology
    own["validation data"] = job.validation and _digest(job.validation)
    own["model to go on from"] = job.earlier and job.earlier.state.without_solver()
    first, *others = world.all_gather(own)
    for rank, theirs in enumerate(others, 1):
        if name := next((name for name in first if theirs.get(name) != first[name]), None):
            raise BrisknetError(
                f"ranks 0 and {rank} differ in their {name}. Every rank needs the same settings, "
                "the same kind of processor, and all of the data, of which it takes its own share."
            )


def _digest(data: Dataset) -> str:
    """Hash the data's shape and a sample of its rows."""
    rows = data.samples[:: max(1, len(data) * data.features.shape[1] // _SAMPLED_FLOATS)]
    weights = None if data.sample_weights is None else data.sample_weights[rows]
    digest = hashlib.sha256(repr((len(data), data.features.shape)).encode())
    for each in (data.matrix(rows), data.targets[rows], weights):
        digest.update(b"" if each is None else each.tobytes())
    return digest.hexdigest()


@contextmanager
def _common_observer(own: Observer, world: World) -> Iterator[Observer]:
    """Make all ranks stop together. Ctrl-C takes effect at the next report of progress."""
    observer = _CommonObserver(own, world)
    if threading.current_thread() is not threading.main_thread():
        yield observer
        return
    usual = signal.signal(signal.SIGINT, lambda *_: setattr(observer, "is_interrupted", True))
    try:
        yield observer
    finally:
        signal.signal(signal.SIGINT, usual)


class _CommonObserver(Observer):
    """Passes progress on to this rank's observer, and stops when any rank wants to."""

    def __init__(self, own: Observer, world: World) -> None:
        self._own, self._world, self.is_interrupted = own, world, False

    def expects(self, epochs: int) -> None:
        self._own.expects(epochs)

    def advanced(self, epochs: float) -> None:
        self._own.advanced(epochs)
        if self._world.total(self.is_interrupted):
            self.is_interrupted = False
            raise KeyboardInterrupt

    def finished_epoch(self, epoch: int, loss: float, validation: Evaluation | None) -> None:
        self._own.finished_epoch(epoch, loss, validation)

    def wants_stop(self) -> bool:
        return bool(self._world.total(self._own.wants_stop()))


def _common_checkpoint(own: Checkpoint, world: World) -> Checkpoint:
    """Give every rank the first rank's checkpoint. No other needs to see its file."""
    return NO_CHECKPOINT if world.broadcast(own is NO_CHECKPOINT) else _CommonCheckpoint(own, world)


class _CommonCheckpoint(Checkpoint):
    """A checkpoint that the first rank reads and writes for all."""

    def __init__(self, own: Checkpoint, world: World) -> None:
        self._own, self._world = NO_CHECKPOINT if world.rank else own, world

    def recall(self, key: str) -> Snapshot | None:
        return self.recall_share(key, lambda name, whole: whole)

    def recall_share(self, key: str, share_of: ShareOf) -> Snapshot | None:
        snapshot, world, shares = self._own.recall(key), self._world, {}
        if not world.broadcast(snapshot is not None):
            return None
        facts, arrays = snapshot or (None, {})
        facts, shapes = world.broadcast(
            (facts, {name: each.shape for name, each in arrays.items()})
        )
        for name, shape in shapes.items():
            world.broadcast_array(
                whole := arrays[name] if snapshot else np.empty(shape, np.float32)
            )
            shares[name] = share_of(name, whole)
        return Snapshot(facts, shares)

    def keep(self, key: str, snapshot: Snapshot) -> None:
        self._own.keep(key, snapshot)

    def offer(self, key: str, make: Callable[[], Snapshot]) -> None:
        if not self._world.total(self._own.is_due()):
            return
        if self._world.rank:
            for _, array in sorted(make().arrays.items()):
                np.asarray(array)  # which gives the first rank this share, as it writes that array
        self._own.offer(key, make)
        self._own.forget(key)  # or a later save would ask for the shares again

    def forget(self, key: str) -> None:
        self._own.forget(key)
