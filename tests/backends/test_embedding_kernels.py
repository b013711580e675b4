"""Embeddings and sparse inputs: the kernels against the reference, and that against calculus."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from guard_pages import at_alternate_edges
from helpers import (
    CPUS,
    EVERYTHING,
    PLAIN,
    assert_trains_like_reference,
    predictions,
    random_arrays,
    random_parameters,
    schedules_for,
)

from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.reference import ReferenceBackend
from brisknet.data.dataset import FEATURES, TARGETS
from brisknet.data.sparse import SparseRows
from brisknet.expressions import NUMPY
from brisknet.kernels.cpus import host
from brisknet.model.embedding import Curves, Lookup, Rescaling, parameter, wave
from brisknet.model.network import perceptron
from brisknet.model.propagation import Objective, gradient_step
from brisknet.model.step import Batches, gradient_of

SMOOTHED = replace(EVERYTHING, smoothing=0.2)


def embedded(numbers, sizes=(70, 83, 65)):
    parts = (
        Curves("curves", 0, numbers, depth=3, waves=3, ramps=5, height=0.3),
        Rescaling("rescaling", 1, numbers + 1),
        Lookup("few", numbers + 2, rows=2, units=8),
        Lookup("many", numbers + 3, rows=19, units=numbers),
    )
    return replace(perceptron([numbers + 4, *sizes], "tanh", "softmax"), embedding=parts)


def by_first_layer(cpu, partitions):
    """Only the first layer meets the inputs, so one schedule for each of its ways will do."""
    return {each.layers[0]: each for each in schedules_for(cpu, partitions)}.values()


def thinned(features):
    return SparseRows(scipy.sparse.csr_array(features * (np.abs(features) > 1.3)))


@at_alternate_edges(cpu=CPUS, numbers=[1, 7, 16, 17, 35])
def test_embeddings_of_any_width(cpu, numbers, guarded):
    backend = CpuBackend(embedded(numbers, (9, 6, 3)), 10, cpu=cpu)
    assert_trains_like_reference(backend, 21, 10, SMOOTHED, place=guarded)


@at_alternate_edges(partitions=[2, 3], size={"whole": 23, "sliced": 97})
def test_embeddings_under_every_division_among_threads(partitions, size, guarded):
    for schedule in by_first_layer(host(), partitions):
        backend = CpuBackend(embedded(11), size, partitions, schedule=schedule)
        assert_trains_like_reference(backend, 2 * size + 1, size, SMOOTHED, place=guarded)


@at_alternate_edges(cpu=CPUS, size={"whole": 23, "sliced": 97})
def test_sparse_inputs_under_every_division_among_threads(cpu, size, guarded):
    topology = perceptron([21, 70, 83, 65], "tanh", "softmax")
    objective = replace(EVERYTHING, sparse=True)
    for schedule in [*by_first_layer(cpu, 2), *by_first_layer(cpu, 4)]:
        backend = CpuBackend(topology, size, schedule.partitions, cpu, schedule)
        assert_trains_like_reference(backend, 2 * size + 1, size, objective, recast=thinned)


def test_the_gradients_are_those_of_finite_differences():
    topology, objective = embedded(3, (5, 4)), Objective("log_loss", True, smoothing=0.1)
    arrays, batch = random_arrays(topology, 30, objective), Batches(np.arange(30), 30)
    step, backend = gradient_step(topology, objective), ReferenceBackend(topology)
    start = {name: each.astype(float) for name, each in random_parameters(topology).items()}

    def loss(name, change):
        backend.load(start | {name: start[name] + change})
        return backend.run(step, arrays, batch)

    for name in [parameter(part, role) for part in topology.embedding for role in part.learnt()]:
        direction = 1e-6 * np.random.default_rng(0).standard_normal(start[name].shape)
        expected = (loss(name, direction) - loss(name, -direction)) / 2
        loss(name, 0)
        assert (backend.read(gradient_of(name)) * direction).sum() == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize(
    ("activation", "smoothed"), [("softmax", [0.8, 0.1, 0.1]), ("logistic", [0.85, 0.15, 0.15])]
)
def test_smoothing_spreads_a_share_of_each_label(activation, smoothed):
    topology = perceptron([1, 3], "relu", activation)
    arrays = {FEATURES: np.zeros((1, 1), np.float32), TARGETS: np.float32([[1, 0, 0]])}
    backend = CpuBackend(topology)
    step = gradient_step(topology, Objective("log_loss", smoothing=0.3))
    backend.run(step, arrays, Batches(np.arange(1), 1))
    outputs = predictions(backend, arrays[FEATURES])[0]
    np.testing.assert_allclose(outputs - backend.read("output.bias.gradient"), smoothed, 1e-6)


def test_a_wave_is_nearly_a_sine():
    turns = np.linspace(-3, 3, 1001)
    assert np.abs(wave(NUMPY, turns) - np.sin(2 * np.pi * turns)).max() < 0.06


def test_no_code_reads_outside_its_table(guarded):
    topology = replace(perceptron([1, 1], "relu", "identity"), embedding=(Lookup("a", 0, 8, 1),))
    backend = CpuBackend(topology)
    backend.load({"a.table": np.arange(8, dtype=np.float32)[:, None]})
    backend.load({"output.weights": np.ones((1, 1), np.float32)})
    codes = np.float32([[-1e30], [3], [8], [1e30]])
    assert predictions(backend, codes).ravel().tolist() == [0, 3, 7, 7]
    assert not backend.predict(np.float32([[np.nan]]), np.empty((1, 1), np.float32))


def test_compressed_rows_that_kernels_would_misread_are_refused():
    matrix = scipy.sparse.csr_array(np.eye(3))
    topology = perceptron([2, 1], "relu", "identity")
    arrays = {FEATURES: SparseRows(matrix), TARGETS: np.zeros((3, 1), np.float32)}
    step = gradient_step(topology, replace(PLAIN, sparse=True))
    with pytest.raises(ValueError, match="kernels need"):
        CpuBackend(topology).run(step, arrays, Batches(np.arange(3), 3))
    matrix.indices[1] = 7
    with pytest.raises(ValueError, match="indices must be"):
        SparseRows(matrix)
