"""The gradients of random graphs, after fusion, against finite differences."""

import numpy as np
import pytest
from random_graphs import Grower, random_problem

from brisknet.backends.reference import ReferenceBackend
from brisknet.model.propagation import gradient_step
from brisknet.model.step import gradient_of

SEEDS = range(120)


@pytest.mark.sampled(every=7)
@pytest.mark.parametrize("seed", SEEDS)
def test_gradients_match_finite_differences(seed):
    problem, random = random_problem(seed), np.random.default_rng(seed)
    backend, step = ReferenceBackend(problem.graph), gradient_step(problem.graph, problem.objective)

    def loss(name=None, change=0):
        backend.load(problem.parameters)
        if name:
            backend.exact(name)[...] += change
        return backend.run(step, problem.arrays, problem.batches) * problem.graph.outputs

    size = loss()
    gradients = {name: backend.exact(gradient_of(name)).copy() for name in problem.graph.learnt()}
    for name, gradient in gradients.items():
        direction = random.normal(size=gradient.shape)
        measured = (loss(name, 1e-7 * direction) - loss(name, -1e-7 * direction)) / 2e-7
        # The error function is an approximation, and its derivative is exact.
        slack = 1e-7 * size + 3e-5 * np.linalg.norm(gradient)
        assert (gradient * direction).sum() == pytest.approx(measured, rel=1e-5, abs=slack), name


def test_those_graphs_hold_every_block():
    blocks = {each for each in dir(Grower) if each.startswith(("any", "row", "long", "seq", "ima"))}
    assert set().union(*(random_problem(seed).blocks for seed in SEEDS)) == blocks
