"""The generated kernels against the float64 reference, with memory against guard pages."""

import itertools
import weakref
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import get_args

import numpy as np
import pytest
import scipy.stats
from guard_pages import at_alternate_edges
from helpers import (
    CONSTANTS,
    CPUS,
    EVERYTHING,
    PLAIN,
    assert_trains_like_reference,
    predictions,
    random_arrays,
    random_parameters,
    schedules_for,
    shuffled_batches,
)
from hypothesis import given
from hypothesis import strategies as st

from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.cpu.routines import shuffled
from brisknet.backends.reference import ReferenceBackend
from brisknet.data.dataset import FEATURES, TARGETS
from brisknet.kernels.cpus import host
from brisknet.model.formulas import LOSSES
from brisknet.model.network import INPUT, DenseLayer, Topology, perceptron
from brisknet.model.propagation import Objective, gradient_step, training_step
from brisknet.model.step import Batches, Collective, Slices, gradient_of


def around(*sizes):
    return sorted({max(1, size + offset) for size in sizes for offset in (-1, 0, 1)})


@pytest.mark.sampled(every=7)
@pytest.mark.parametrize("cpu", CPUS.values(), ids=CPUS)
def test_sizes_below_at_and_above_every_tile(cpu, guarded):
    lanes, tile = cpu.family.lanes, cpu.family.tile
    widths = around(1, *(lanes * vectors for vectors in range(1, 2 * tile.vectors + 1)))
    heights = itertools.cycle(range(1, 20))
    for units in widths:
        for inputs, size, outputs in zip(heights, (next(heights), 15, 16, 17), widths[::-3]):
            topology = perceptron([inputs, units, outputs], "tanh", "identity")
            backend = CpuBackend(topology, size, cpu=cpu)
            assert_trains_like_reference(backend, 2 * size + 1, size, place=guarded)


@pytest.mark.sampled(every=6)
@at_alternate_edges(partitions=[2, 3, 4], size={"whole": 23, "sliced": 97})
def test_every_division_among_threads(partitions, size, guarded):
    topology = perceptron([21, 70, 83, 65], "tanh", "softmax")
    for schedule in schedules_for(host(), partitions):
        backend = CpuBackend(topology, size, partitions, schedule=schedule)
        # The last batch has fewer rows than there are threads.
        assert_trains_like_reference(backend, 2 * size + 1, size, EVERYTHING, place=guarded)


@pytest.mark.sampled(every=5)
@pytest.mark.parametrize("cpu", CPUS.values(), ids=CPUS)
def test_cache_blocks_and_packing(cpu, guarded):
    topology = perceptron([75, 150, 101, 53], "tanh", "softmax")
    details = {"depth_block": 16, "block_floats": 1024, "packs": True}
    for schedule in list(schedules_for(cpu, 2, **details))[::4]:
        backend = CpuBackend(topology, 50, 2, cpu, schedule)
        assert_trains_like_reference(backend, 85, 50, EVERYTHING, place=guarded)


@pytest.mark.parametrize("cpu", [CPUS["avx512"], CPUS["sse"]], ids=["16 lanes", "4 lanes"])
@pytest.mark.parametrize(("loss", "output"), [(a, b) for a in LOSSES for b in LOSSES[a]])
def test_every_loss(cpu, loss, output):
    topology = perceptron([5, 9, 19], "logistic", output)
    objective = Objective(loss, class_numbers=output == "softmax", weighted=True)
    assert_trains_like_reference(CpuBackend(topology, 8, cpu=cpu), 30, 8, objective)


@pytest.mark.parametrize("rule", ["momentum", "nesterov", "adam"])
@pytest.mark.parametrize("size", [1, 64, 700, 1500], ids=str)
def test_every_rule_from_on_line_to_the_whole_set(rule, size):
    topology = perceptron([7, 40, 20, 3], "tanh", "softmax")
    rows = 100 if size == 1 else 1500
    assert_trains_like_reference(CpuBackend(topology, size, 2), rows, size, EVERYTHING, rule)


@given(
    sizes=st.lists(st.integers(1, 300), min_size=2, max_size=5),
    size=st.integers(1, 600),
    threads=st.integers(1, 8),
    family=st.sampled_from(list(CPUS)),
)
def test_default_schedules_on_any_shape(sizes, size, threads, family):
    backend = CpuBackend(perceptron(sizes, "tanh", "identity"), size, threads, CPUS[family])
    assert_trains_like_reference(backend, size + 3, size, rule="momentum")


def test_a_graph_with_shortcuts_predicts(guarded):
    topology = Topology(
        19,
        (
            DenseLayer("first", (INPUT,), 1, "tanh"),
            DenseLayer("second", (INPUT, "first"), 13, "relu"),
            DenseLayer("output", ("second", INPUT, "first"), 2, "identity"),
        ),
    )
    backend, given = CpuBackend(topology), random_parameters(topology)
    backend.load(given)
    inputs = guarded(random_arrays(topology, 11, PLAIN)[FEATURES])
    first = np.tanh(inputs @ given["first.weights"] + given["first.bias"])
    second = (np.hstack([inputs, first]) @ given["second.weights"] + given["second.bias"]).clip(0)
    expected = np.hstack([second, inputs, first]) @ given["output.weights"] + given["output.bias"]
    np.testing.assert_allclose(predictions(backend, inputs), expected, 1e-5, 1e-5)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_collective_changes_a_gradient_before_its_update(threads):
    topology, size = perceptron([9, 330, 200, 5], "tanh", "identity"), 700
    step = training_step(topology, PLAIN, "momentum", CONSTANTS | {"alpha": 0, "weight_decay": 0})
    calls, first = Counter(), random_parameters(topology)
    counting = [Collective((), partial(calls.update, [when]), when) for when in get_args(Slices)]
    clearing = Collective((gradient_of("hidden2.weights"),), lambda floats: floats.fill(0), "last")
    backend = CpuBackend(topology, size, threads)
    backend.load(first)
    step = replace(step, operations=(*step.operations, *counting, clearing))
    backend.run(step, random_arrays(topology, 3 * size, PLAIN), shuffled_batches(3 * size, size))
    assert calls == {"first": 3, "each": 6, "last": 3}
    unmoved = [name for name in first if np.array_equal(backend.read(name), first[name])]
    assert unmoved == ["hidden2.weights"]


def test_an_error_in_a_collective_is_raised():
    topology = perceptron([3, 2], "tanh", "identity")
    step = gradient_step(topology, PLAIN)
    step = replace(step, operations=(*step.operations, Collective((), lambda: 1 / 0)))
    with pytest.raises(ZeroDivisionError):
        CpuBackend(topology, 4).run(step, random_arrays(topology, 8, PLAIN), shuffled_batches(8, 4))


@pytest.mark.parametrize("size", [3, 97, 1100])
def test_gradients_of_the_parts_of_a_batch_add_up_to_the_whole(size, guarded):
    topology = perceptron([9, 33, 20, 5], "tanh", "softmax")
    step, batch = gradient_step(topology, EVERYTHING), shuffled_batches(size, size)
    arrays = {
        name: guarded(each) for name, each in random_arrays(topology, size, EVERYTHING).items()
    }

    def outcome(backend, owned):
        backend.load(random_parameters(topology))
        loss = backend.run(step, arrays, replace(batch, owned=owned)) / size
        return np.concatenate(
            [[loss], *(backend.read(gradient_of(name)).ravel() for name in topology.shapes())]
        )

    backend = CpuBackend(topology, size, 2)
    parts = [outcome(backend, each) for each in (range(2), range(0), range(2, size))]
    np.testing.assert_allclose(sum(parts), outcome(ReferenceBackend(topology), None), 1e-5, 1e-6)


def test_a_long_gradient_sum_stays_accurate():
    topology, rows = perceptron([1, 1], "relu", "identity"), 3_000_000
    arrays = {
        FEATURES: np.ones((rows, 1), np.float32),
        TARGETS: np.full((rows, 1), -0.1, np.float32),
    }
    backend = CpuBackend(topology, rows, threads=2)
    loss = backend.run(gradient_step(topology, PLAIN), arrays, Batches(np.arange(rows), rows))
    # One running float32 sum would be 4% out.
    assert backend.read("output.weights.gradient").item() == pytest.approx(0.1 * rows, rel=1e-4)
    assert loss == pytest.approx(0.005 * rows, rel=1e-5)


def test_offsets_are_64_bit(tmp_path):
    topology, rows = perceptron([1024, 1], "relu", "identity"), 2**22 + 5
    features = np.memmap(tmp_path / "mostly holes", np.float32, "w+", shape=(rows, 1024))
    features[-1] = np.arange(1024)
    arrays = {FEATURES: features, TARGETS: np.full((rows, 1), -1, np.float32)}
    backend = CpuBackend(topology)
    backend.run(gradient_step(topology, PLAIN), arrays, Batches(np.array([rows - 1]), 1))
    assert backend.read("output.weights.gradient").ravel().tolist() == list(range(1024))


@pytest.mark.parametrize(
    ("features", "samples"),
    [
        (np.zeros((4, 3)), [0]),
        (np.zeros((4, 2), np.float32), [0]),
        (np.zeros((3, 4), np.float32).T, [0]),
        (np.zeros((4, 3), np.float32), [4]),
        (np.zeros((4, 3), np.float32), [-1]),
    ],
    ids=["float64", "narrow", "Fortran", "past the end", "negative"],
)
def test_arrays_that_kernels_would_misread_are_refused(features, samples):
    topology = perceptron([3, 1], "relu", "identity")
    arrays = {FEATURES: features, TARGETS: np.zeros((9, 1), np.float32)}
    with pytest.raises(ValueError, match="kernels need"):
        CpuBackend(topology).run(
            gradient_step(topology, PLAIN), arrays, Batches(np.array(samples), 1)
        )


def test_every_order_of_samples_is_as_likely():
    orders = Counter(tuple(shuffled(np.arange(4) + 5, 3, epoch)) for epoch in range(4800))
    assert set(orders) == set(itertools.permutations(range(5, 9)))
    assert scipy.stats.chisquare(list(orders.values())).pvalue > 0.001


def test_a_steps_buffers_go_with_it():
    topology = perceptron([3, 4, 2], "tanh", "identity")
    backend, step = CpuBackend(topology, 5), gradient_step(topology, Objective("squared_error"))
    arrays = {FEATURES: np.ones((5, 3), np.float32), TARGETS: np.ones((5, 2), np.float32)}
    backend.run(step, arrays, Batches(np.arange(5), 5))
    plan = weakref.ref(backend._plans[step])
    del step
    assert plan() is None
