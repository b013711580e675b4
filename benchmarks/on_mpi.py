"""Two single-threaded MPI ranks against one process, beside the planner's prediction.

It starts its own jobs, with MPICH's launcher for one machine.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import psutil
from sklearn.base import clone

from benchmarks import timing
from brisknet import MLPRegressor
from brisknet.model.network import perceptron
from brisknet.parallel import costs, planner
from brisknet.parallel.costs import Workload
from brisknet.parallel.mpi.session import mpi_session

CASES = [
    # plan, net, rows, batch (None: all, by Quickprop), epochs
    ("replicas", (384, 40, 1), 64_000, None, 12),
    ("replicas", (784, 256, 10), 512 * 60, 512, 4),
    ("split", (250, 8000, 54), 256 * 12, 256, 4),
    ("ring", (250, 8000, 54), 1024 * 4, 1024, 4),
    ("replicas", (250, 8000, 54), 1024 * 4, 1024, 4),
    ("ring", (384, 40, 1), 64_000, None, 12),
    ("split", (300, 1500, 1500, 1500, 20), 256 * 6, 256, 4),
    ("replicas", (54, 128, 7), 64 * 1000, 64, 4),
]
AGAINST_DDP, LARGE, ROUNDS = CASES[1], (9000, 5000, 1), 7


def launch(ranks, *arguments):
    command = [Path(sys.executable).with_name("mpiexec.gforker"), "-n", str(ranks), sys.executable]
    local = {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm", "GLOO_SOCKET_IFNAME": "lo"}
    command += ["-m", "benchmarks.on_mpi", *arguments]
    options = {"stdout": subprocess.PIPE, "text": True, "env": os.environ | local}
    return subprocess.run(command, check=True, **options).stdout


def problem(net, rows, batch, epochs):
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, net[0]), np.float32)
    y = np.tanh(X @ random.standard_normal((net[0], net[-1]), np.float32) / net[0] ** 0.5)
    solver = {"batch_size": batch} if batch else {"solver": "quickprop", "learning_rate_init": 1e-4}
    model = MLPRegressor("squared_error", net[1:-1], random_state=0, n_jobs=1, **solver)
    return model.set_params(max_iter=epochs, n_iter_no_change=epochs), X, y.squeeze()


def by_first_rank(work):
    """The other sleeps meanwhile."""
    from mpi4py import MPI

    result = None if MPI.COMM_WORLD.rank else work()
    meeting = MPI.COMM_WORLD.Ibarrier()
    while not meeting.Test():
        time.sleep(0.02)
    return MPI.COMM_WORLD.bcast(result)


def epoch_of(model, X, y):
    """The median seconds of one, less the first; and the last loss."""
    history = clone(model).fit(X, y).history_
    return np.median(history["seconds"][1:]), history["loss"][-1]


def ddp_epoch(net, X, y, batch, epochs, rank):
    import torch

    layers = torch.nn.Linear(*net[:2]), torch.nn.ReLU(True), torch.nn.Linear(*net[1:])
    model = torch.nn.parallel.DistributedDataParallel(
        torch.nn.Sequential(*layers), gradient_as_bucket_view=True, static_graph=True
    )
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    X, y = torch.tensor(X[rank::2]), torch.tensor(y[rank::2])

    def epoch():
        for rows in torch.randperm(len(X)).split(batch // 2):
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(model(X[rows]), y[rows]).backward()
            optimiser.step()

    return np.median([timing.seconds(epoch) for _ in range(epochs)][1:])


def compare(case, world):
    plan, net, rows, batch, epochs = case
    model, X, y = problem(*case[1:])
    work = Workload.of_net(model, perceptron(list(net), "relu", "identity"), rows)
    rounds = []
    for _ in range(ROUNDS):
        one, expected = by_first_rank(lambda: epoch_of(model, X, y))
        two, loss = epoch_of(clone(model).set_params(parallel=plan), X, y)
        np.testing.assert_allclose(loss, expected, rtol=0.05)
        speed, link = (
            by_first_rank(lambda: planner.measured_throughput(work, 1)),
            planner.between_ranks(world),
        )
        predicted = costs.cost_of(plan, work, costs.Machine(speed, link, link), 2).seconds / epochs
        rival = ddp_epoch(net, X, y, batch, epochs, world.rank) if case == AGAINST_DDP else np.nan
        rounds.append([one, two, one / two, predicted / two - 1, rival / two])
    one, two, speedup, error, lead = np.median(rounds, axis=0)
    times = f"{1000 * one:,.0f} ms", f"{1000 * two:,.0f} ms", f"{speedup:.2f}x", f"{error:+.0%}"
    name = "-".join(map(str, net))
    return plan, name, batch or f"all {rows:,}", *times, "" if np.isnan(lead) else f"{lead:.2f}x"


def speeds(folder):
    import torch

    torch.set_num_threads(1)
    with mpi_session() as world:
        store = f"file://{folder}/store"
        torch.distributed.init_process_group("gloo", store, rank=world.rank, world_size=2)
        rows = [compare(case, world) for case in CASES]
        torch.distributed.destroy_process_group()
    if not world.rank:
        epochs = "an epoch, alone", "on two", "speed-up"
        timing.print_header("plan", "net", "batch", *epochs, "planner's error", "over DDP")
        for row in rows:
            timing.print_row(*row)


def memory(plan):
    """The most that any rank's peak is above what it held after a tiny fit."""
    plan = None if plan == "alone" else plan
    model, X, y = problem(LARGE, 512, 256, 2)
    clone(model).set_params(hidden_layer_sizes=8, parallel=plan).fit(X[:, :8], y)
    idle = psutil.Process().memory_info().rss
    model.set_params(parallel=plan).fit(X, y)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - idle
    with mpi_session() as world:
        peaks = world.all_gather(peak)
        print(max(peaks)) if not world.rank else None


def main():
    with tempfile.TemporaryDirectory() as folder:
        print(launch(2, "speeds", folder))
    alone = int(launch(1, "memory", "alone"))
    timing.print_header("-".join(map(str, LARGE)), "peak of a rank", "of one process")
    timing.print_row("one process", f"{alone / 1e6:,.0f} MB", "")
    for plan in ("split", "ring", "replicas"):
        peak = int(launch(2, "memory", plan))
        timing.print_row(plan, f"{peak / 1e6:,.0f} MB", f"{peak / alone:.0%}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"speeds": speeds, "memory": memory}[sys.argv[1]](sys.argv[2]) if sys.argv[1:] else main()
