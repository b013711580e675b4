"""Random graphs on the CPU's kernels, against the reference, with buffers against guard pages."""

from dataclasses import replace

import numpy as np
import pytest
from guard_pages import at_alternate_edges
from helpers import use_every_thread
from random_graphs import SAMPLES, random_problem

from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.reference import ReferenceBackend
from brisknet.data.dataset import FEATURES
from brisknet.kernels.cpus import FAMILIES, host
from brisknet.model.propagation import training_step
from brisknet.model.step import moment_of
from brisknet.tuning.choice import schedule_for

CONSTANTS = {"momentum": 0.9, "alpha": 0.01, "weight_decay": 0.0}


def assert_close(actual, expected, size, name):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-4 * size + 1e-7, err_msg=name)


@pytest.mark.sampled(every=9)
@at_alternate_edges(seed=range(40))
def test_a_random_graph_trains_as_the_reference_does(seed, guarded, monkeypatch):
    use_every_thread(monkeypatch.setattr)
    problem, threads = random_problem(seed), 1 + seed % 3
    graph, family = problem.graph, FAMILIES[("avx512", "avx2", "avx512", "avx512", "sse")[seed % 5]]
    cpu = replace(host(), family=family)
    schedule = schedule_for(cpu, graph, SAMPLES, threads)
    if seed % 4 == 3 and not graph.couples_samples:
        schedule = replace(schedule, slice_rows=3)
    objective = replace(problem.objective, clip_norm=0.5 if seed % 7 == 0 else None)
    step = training_step(graph, objective, "momentum", CONSTANTS)
    batches = replace(
        problem.batches, samples=np.arange(2 * SAMPLES - 2), scale=0.1, solver_rate=1e-4
    )
    backends = CpuBackend(graph, SAMPLES, threads, cpu, schedule), ReferenceBackend(graph)
    arrays = {name: guarded(each) for name, each in problem.arrays.items()}
    losses, outputs = [], np.zeros((2, 2 * SAMPLES, 3), np.float32)
    for backend, own in zip(backends, outputs):
        backend.load(problem.parameters)
        losses.append(backend.run(step, arrays, batches))
        assert backend.predict(arrays[FEATURES], own)
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert_close(*outputs, abs(outputs[1]).max(), "outputs")
    moments = [moment_of(name, "velocity") for name in graph.learnt()]
    size = max(abs(backends[1].read(name)).max() for name in moments)
    for name in moments:
        assert_close(*(each.read(name) for each in backends), size, name)
    for name in graph.shapes():
        assert_close(*(each.read(name) for each in backends), 0.1, name)
