"""Plans for more threads than a test's machine has, judged by the work that they are lowered to."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
from helpers import CONSTANTS, CPUS, EVERYTHING, PLAIN, assert_trains_like_reference, image_topology

from brisknet import layers
from brisknet.backends.cpu import methods
from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.cpu.plan import Plan
from brisknet.kernels.cpus import Tile, host
from brisknet.model.network import perceptron
from brisknet.model.propagation import training_step
from brisknet.model.step import Batches
from brisknet.tuning import store
from brisknet.tuning.choice import ANY_NETWORK, schedule_with_same_bits, untuned_schedule
from brisknet.tuning.schedules import KernelSchedule, Tiling

THREADS = (4, 6, 16, 23, 64, 128)
NETS = {
    "small": ([100, 192, 96, 2], 96),
    "wide": ([512, 1024, 1024, 10], 4096),
    "pixels": ([784, 256, 10], 128),
    "one layer": ([250, 8000, 54], 256),
}


class Work(NamedTuple):
    multiply_adds: list[int]
    """Of each partition in one slice, with the padding."""
    written: int
    """The floats that all its products write."""
    touched: int
    """The most floats that a partition's products read and write. No more can cross to it."""
    phases: int


def lowered(topology, schedule, batch, monkeypatch):
    """Counts what the products of a first slice compute and write, without making their calls."""
    done, touched, written = Counter(), Counter(), []

    def counting(self, name, parts, scratches):
        for partition, each in enumerate(parts):
            floats = len(each.rows) * sum(len(panels.columns) for panels in each.columns)
            done[partition] += floats * len(each.depth)
            columns = floats // max(1, len(each.rows))
            touched[partition] += floats + len(each.depth) * (len(each.rows) + columns)
            written.append(floats)
        return [[] for _ in parts]

    monkeypatch.setattr(methods.Methods, "calls", counting)
    backend = CpuBackend(topology, batch, schedule.partitions, CPUS["avx2"], schedule)
    plan = Plan(backend._memory, training_step(topology, PLAIN, "momentum", CONSTANTS))
    rows = min(batch, schedule.slice_rows)
    plan.records(Batches(np.arange(rows), rows), schedule.partitions, rows)
    ((_, words),) = plan._programs.values()
    return Work(list(done.values()), sum(written), max(touched.values()), int(words[0]))


@pytest.mark.parametrize(("sizes", "batch"), NETS.values(), ids=NETS)
def test_more_threads_divide_the_work_evenly_and_write_little_more(sizes, batch, monkeypatch):
    topology, longest = perceptron(sizes, "relu", "identity"), []
    for threads in THREADS:
        schedule = untuned_schedule(CPUS["avx2"], topology, batch, threads)
        work, rows = (
            lowered(topology, schedule, batch, monkeypatch),
            min(batch, schedule.slice_rows),
        )
        assert schedule.partitions <= threads
        assert max(work.multiply_adds) < 1.35 * np.mean(work.multiply_adds)
        assert work.phases <= 2 * len(sizes)
        assert max(work.multiply_adds) / work.phases > 30_000
        assert max(work.multiply_adds) > 6 * work.touched
        assert work.written < sum(work.multiply_adds) / 24
        longest.append(max(work.multiply_adds) / rows)
    assert longest == sorted(longest, reverse=True)


def test_a_wide_net_takes_many_threads_without_copies_of_its_sums(monkeypatch):
    sizes, batch = NETS["wide"]
    topology = perceptron(sizes, "relu", "identity")
    schedule = untuned_schedule(CPUS["avx2"], topology, batch, 64)
    assert (schedule.partitions, schedule.slice_rows >= batch) == (64, True)
    once = 2 * batch * sum(sizes[1:]) + topology.connections()
    assert lowered(topology, schedule, batch, monkeypatch).written < 1.1 * once


def test_a_small_net_leaves_most_of_many_threads_alone():
    sizes, batch = NETS["small"]
    topology = perceptron(sizes, "relu", "identity")
    plans = [untuned_schedule(CPUS["avx2"], topology, batch, each) for each in (23, 64, 128)]
    assert {each.partitions for each in plans} <= {8, 12, 16}
    assert (
        untuned_schedule(host(), perceptron([4, 8, 3], "relu", "softmax"), 32, 128).partitions == 1
    )


@pytest.mark.parametrize("threads", [6, 64])
def test_such_plans_learn_what_the_reference_does(threads):
    topology = perceptron([100, 400, 330, 7], "tanh", "softmax")
    backend = CpuBackend(topology, 300, threads)
    assert backend.schedule.partitions >= min(threads, 12)
    assert_trains_like_reference(backend, 310, 300, EVERYTHING)


def test_many_threads_hold_the_partial_gradients_of_one_large_filter_at_a_time():
    topology = image_topology([layers.Conv2D(128, 3, padding="same")] * 7, (8, 8, 128))
    backend = CpuBackend(topology, 256, 64, CPUS["avx2"])
    assert backend.schedule.partitions == 64
    plan = Plan(backend._memory, training_step(topology, PLAIN, "momentum", CONSTANTS))
    plan.records(Batches(np.arange(64), 64), 64, 64)
    held = sum(map(len, backend._memory._partial_gradients.values()))
    assert held < 64 * topology.connections() / 4


def test_a_tuned_tile_serves_members_on_any_threads(untuned):
    tuned = Tiling(Tile(3, 2), depth_block=128)
    store.write(host(), ANY_NETWORK, 6, KernelSchedule(6, (tuned,)))
    topology = perceptron([20, 64, 3], "relu", "softmax")
    for threads in (1, 2, 6):
        assert set(schedule_with_same_bits(host(), topology, 64, threads).layers) == {tuned}
