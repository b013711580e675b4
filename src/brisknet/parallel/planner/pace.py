"""Measuring how fast one worker trains a network, on rows that are made up."""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from brisknet.backends.cpu.backend import CpuBackend
from brisknet.data.dataset import FEATURES, TARGETS
from brisknet.model.batches import Batches
from brisknet.model.network import Topology
from brisknet.model.propagation import Objective, training_step
from brisknet.parallel.planner.costs import Pace
from brisknet.parallel.planner.workload import Workload

_MOST_CONNECTIONS, _MOST_FLOATS = 1 << 23, 1 << 24
_WORK_IN_A_RUN, _WORK_OF_ANY_ROW, _ROUNDS = 1e9, 5000, 7
_CONSTANTS = dict.fromkeys(
    ("alpha", "weight_decay", "beta_1", "beta_2", "epsilon", "momentum"), 0.5
)


def measured_pace(work: Workload, threads: int) -> Pace:
    """From steps at its own batch and at a quarter of that."""
    topology = _affordable(work.topology)
    rows = min(work.rows, max(_MOST_FLOATS // topology.inputs, 1))
    batch = min(work.batch, rows, max(512, _rows_in_a_run(topology)))
    sizes = [batch, max(1, batch // 4)]
    timers = _timers(work, topology, rows, sizes, threads)
    rounds = [[timer() for timer in timers] for _ in range(1 + _ROUNDS)]
    large, small = map(statistics.median, zip(*rounds[1:]))  # the first compiles
    slope = (large - small) / max(1, sizes[0] - sizes[1])
    row = float(np.clip(slope, large / batch / 10, large / batch))
    row = large / batch if batch < work.batch else row
    scale = work.topology.multiply_adds() / topology.multiply_adds()
    return Pace(scale * (large - batch * row), scale * row)


def _rows_in_a_run(topology: Topology) -> int:
    return int(_WORK_IN_A_RUN / (topology.multiply_adds() + _WORK_OF_ANY_ROW))


def _affordable(topology: Topology) -> Topology:
    """The real one may be too large for one worker."""
    while topology.connections() > _MOST_CONNECTIONS and topology.hidden_units() > 64:
        hidden = (replace(each, units=-(-each.units // 2)) for each in topology.layers[:-1])
        topology = replace(topology, layers=(*hidden, topology.output))
    return topology


def _timers(
    work: Workload, topology: Topology, rows: int, sizes: list[int], threads: int
) -> list[Callable[[], float]]:
    """Each gives the seconds of a step."""
    random, backend = np.random.default_rng(0), CpuBackend(topology, sizes[0], threads)
    widths = {FEATURES: topology.inputs, TARGETS: topology.output.units}
    arrays = {name: random.random((rows, each), np.float32) for name, each in widths.items()}
    loss = "log_loss" if topology.output.activation == "softmax" else "squared_error"
    loss = "poisson" if topology.output.activation == "exp" else loss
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
