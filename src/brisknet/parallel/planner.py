"""The planner: it measures a worker and the links, and picks the plan that trains soonest.

Run as a script under `mpiexec`, it prints the job's latency and bandwidth as JSON.
"""

import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Container, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.cpu.team import allowed_threads
from brisknet.config.choices import ON_DASK, ON_MPI
from brisknet.config.settings import AnySettings
from brisknet.data.dataset import FEATURES, TARGETS
from brisknet.memory import total_bytes
from brisknet.model.network import Structure, Topology
from brisknet.model.propagation import Objective, training_step
from brisknet.model.step import Batches
from brisknet.parallel.costs import (
    Cost,
    Interconnect,
    Machine,
    Throughput,
    Workload,
    alone_cost,
    cost_of,
)
from brisknet.parallel.mpi.session import mpi_session
from brisknet.training.job import TrainingJob

if TYPE_CHECKING:
    from brisknet.parallel.mpi.world import World
    from brisknet.parallel.on_dask.workers import Cluster

_MOST_CONNECTIONS, _MOST_FLOATS = 1 << 23, 1 << 24
_WORK_IN_A_RUN, _WORK_OF_ANY_ROW, _ROUNDS = 1e9, 5000, 7
_CONSTANTS = dict.fromkeys(
    ("alpha", "weight_decay", "beta_1", "beta_2", "epsilon", "momentum"), 0.5
)
ETHERNET = Interconnect(30e-6, 1.1e9)
"""A link of 10 Gbit/s, which stands for any that is neither measured nor given."""
DASK_LATENCY = 0.005
"""The seconds that a scheduler adds, each way."""
_FLOATS = 1 << 19
_A_SMALL_NET = 4, 1024
"""The shape of the message that measures latency: four arrays, as of a small network's gradients.
MPI sends a single number by a short cut that no gradient takes."""
_SHARED_MEMORY = {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}


def choice_for_ranks(
    settings: AnySettings, job: TrainingJob, world: "World", threads: int
) -> tuple[Any, str]:
    """Choose a plan for MPI's ranks, or None, and give the reason too."""
    work = Workload.of(settings, job)
    link = between_ranks(world) if world.size > 1 else ETHERNET
    machine = Machine(measured_throughput(work, threads), link, link)
    here, room = alone_cost(work, machine.throughput), total_bytes() / world.neighbours()
    plan, cost = quickest(work, machine, world.size, ON_MPI, here, room)
    return world.broadcast((plan, _reason(plan, cost, here, world.size)))


def choice_for_cluster(
    settings: AnySettings, job: TrainingJob, cluster: "Cluster"
) -> tuple[Any, str]:
    """Choose a plan for a Dask cluster, or None, and give the reason too.

    Each of the workers' threads is taken to be as fast as one here.
    """
    work, link = Workload.of(settings, job), to_workers(cluster)
    machine, workers = (
        Machine(measured_throughput(work, 1), link, link),
        sum(cluster.workers().values()),
    )
    here = alone_cost(work, measured_throughput(work, allowed_threads(settings.n_jobs)))
    plan, cost = quickest(work, machine, workers, ON_DASK, here, total_bytes())
    return plan, _reason(plan, cost, here, workers)


def quickest(
    work: Workload, machine: Machine, workers: int, engine: Container[str], here: Cost, room: float
) -> tuple[Any, Cost]:
    """Pick the quickest of the plans named in `engine`, or None for one process, costing `here`.

    Plans that need more than `room` bytes for a worker come last. Those that train more networks
    than were asked for are left out: they make a better model, not a sooner one.
    """
    extra = ("trials",) if work.networks > 1 else ("trials", "ensemble")
    plans = [each for each in work.plans if each in engine and each not in extra and workers > 1]
    costs: Iterable[tuple[str | None, Cost | None]] = [
        (None, here),
        *((each, cost_of(each, work, machine, workers)) for each in plans),
    ]
    possible = [(plan, cost) for plan, cost in costs if cost]
    return min(possible, key=lambda each: (max(each[1].memory, room), each[1].seconds))


def _reason(plan: str | None, cost: Cost, here: Cost, workers: int) -> str:
    if not plan:
        return f"One process is predicted to be faster than any plan on {workers}, so none is used."
    times = f"{cost.seconds:,.1f} s on {workers}, against {here.seconds:,.1f} s in one process"
    return f"The plan is {plan}: a predicted {times}."


def measured_throughput(work: Workload, threads: int) -> Throughput:
    """Time training steps on made-up rows, at the fit's own batch and at a quarter of that."""
    topology = _affordable(work.topology)
    rows = min(work.rows, max(_MOST_FLOATS // topology.inputs, 1))
    batch = min(work.batch, rows, max(512, _rows_in_a_run(topology)))
    sizes = [batch, max(1, batch // 4)]
    timers = _timers(work, topology, rows, sizes, threads)
    rounds = [[timer() for timer in timers] for _ in range(1 + _ROUNDS)]
    large, small = map(statistics.median, zip(*rounds[1:]))  # the first compiles
    per_row = (large - small) / max(1, sizes[0] - sizes[1])
    row = float(np.clip(per_row, large / batch / 10, large / batch))
    row = large / batch if batch < work.batch else row
    scale = work.topology.multiply_adds() / topology.multiply_adds()
    return Throughput(scale * (large - batch * row), scale * row)


def _rows_in_a_run(topology: Structure) -> int:
    return int(_WORK_IN_A_RUN / (topology.multiply_adds() + _WORK_OF_ANY_ROW))


def _affordable(topology: Structure) -> Structure:
    """Narrow a network that is too large to time on one worker, unless a user has laid it out."""
    if not isinstance(topology, Topology):
        return topology
    while topology.connections() > _MOST_CONNECTIONS and topology.hidden_units() > 64:
        hidden = (replace(each, units=-(-each.units // 2)) for each in topology.layers[:-1])
        topology = replace(topology, layers=(*hidden, topology.output))
    return topology


def _timers(
    work: Workload, topology: Structure, rows: int, sizes: list[int], threads: int
) -> list[Callable[[], float]]:
    """Make a function for each batch size that measures the seconds of a step."""
    random, backend = np.random.default_rng(0), CpuBackend(topology, sizes[0], threads)
    for name, shape in topology.shapes().items():  # left at zero, most products would be skipped
        backend.write(
            name, random.standard_normal(shape, np.float32) / math.prod(shape[:-1]) ** 0.5
        )
    widths = {FEATURES: topology.inputs, TARGETS: topology.outputs}
    arrays = {name: random.random((rows, each), np.float32) for name, each in widths.items()}
    loss = "log_loss" if topology.output_activation == "softmax" else "squared_error"
    loss = "poisson" if topology.output_activation == "exp" else loss
    rule = "momentum" if getattr(work.settings, "solver", None) == "sgd" else "adam"
    step = training_step(topology, Objective(loss), rule, _CONSTANTS)

    def timer(size: int) -> Callable[[], float]:
        count = max(1, _rows_in_a_run(topology) // (sizes[0] + 16))
        order = np.arange(rows) if work.batch == work.rows else random.permutation(rows)
        take_steps = backend.prepared(step, arrays, Batches(np.resize(order, count * size), size))

        def seconds() -> float:
            started = time.perf_counter()
            take_steps()
            return (time.perf_counter() - started) / count

        return seconds

    return list(map(timer, sizes))


def between_ranks(world: "World") -> Interconnect:
    """Time all-reduce, and give the link that explains the first rank's times."""
    few, many = np.zeros(_A_SMALL_NET, np.float32), np.zeros(_FLOATS, np.float32)
    # A link of unit latency or bandwidth counts an all-reduce's messages, or its bytes.
    hops, volume = (
        Interconnect(1, 1).adding_up(0, world.size),
        Interconnect(0, 1).adding_up(_FLOATS, world.size),
    )
    latency = _median_seconds(lambda: world.all_reduce(*few), 100) / hops
    return world.broadcast(
        Interconnect(latency, volume / _median_seconds(lambda: world.all_reduce(many), 15))
    )


def between_two_processes() -> Interconnect | None:
    """Measure the link between two new ranks on this machine.

    It gives None without MPICH's launcher for one machine, the only one that opens no port.
    """
    folders = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    if not (launcher := shutil.which("mpiexec.gforker", path=folders)):
        return None
    command = [launcher, "-n", "2", sys.executable, "-m", __name__]
    done = subprocess.run(command, env=os.environ | _SHARED_MEMORY, capture_output=True)
    return None if done.returncode else Interconnect(*json.loads(done.stdout.splitlines()[-1]))


def to_workers(cluster: "Cluster") -> Interconnect:
    """Measure the link to Dask's workers, with tasks that give back what they are sent."""

    def there_and_back(floats: int) -> float:
        sent = np.zeros(floats, np.float32)
        return _median_seconds(lambda: cluster.submit(_echo, sent).result(), 7)

    with cluster.broadcast(None):
        empty, full = there_and_back(1), there_and_back(_FLOATS)
    sharers = max(allowed_threads(None), len(cluster.workers())) if cluster.shares_memory() else 0
    return Interconnect(empty / 2, 2 * 4 * _FLOATS / max(full - empty, full / 10), sharers)


def _echo(context: object, sent: Any) -> Any:
    return sent


def _median_seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


if __name__ == "__main__":
    with mpi_session() as ranks:
        link = between_ranks(ranks)
        if not ranks.rank:
            print(json.dumps(link))
