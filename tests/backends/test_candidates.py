"""The candidate pool's kernels and scores, against their definitions in float64."""

import numpy as np
import pytest
from helpers import CPUS, assert_same_parameters, predictions, random_parameters

from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.reference import ReferenceBackend
from brisknet.model.candidates import GAIN, KINDS, PULL, WEIGHTS, pool_steps, pool_topology
from brisknet.model.network import INPUT, DenseLayer, Topology
from brisknet.model.step import Batches, gradient_of
from brisknet.training.cascade.pool import ErrorRemoved, covariance
from brisknet.tuning.choice import schedule_by_samples

FUNCTIONS = {"tanh": np.tanh, "gaussian": lambda sums: np.exp(-(sums**2) / 2), "sin": np.sin}
CONSTANTS = {"alpha": 0, "weight_decay": 0, "momentum": 0}
RIDGE = 0.01


class Problem:
    def __init__(self, samples, columns, outputs, pool, cascor):
        random, self.cascor = np.random.default_rng(0), cascor
        self.frozen = np.column_stack(
            [np.ones(samples), random.normal(size=(samples, columns - 1))]
        )
        self.shares = random.dirichlet(np.ones(samples))
        self.targets = np.sin(2 * self.frozen[:, -1:] + random.normal(size=(samples, outputs)) / 3)
        self.errors = self.residuals(self.frozen)[0]
        self.weights = random.normal(size=(columns, pool)) / columns**0.5
        self.kinds = np.arange(pool) % 3

    def residuals(self, columns):
        """Of a ridge regression, and its penalised error."""
        weighted = columns.T * self.shares
        ridged = weighted @ columns + RIDGE * np.eye(len(weighted))
        weights = np.linalg.solve(ridged, weighted @ self.targets)
        errors = columns @ weights - self.targets
        return errors, (self.shares @ errors**2).sum() + RIDGE * (weights**2).sum()

    def score(self, weights, kind):
        value = list(FUNCTIONS.values())[kind](self.frozen @ weights)
        if self.cascor:
            return np.abs((self.shares * value) @ self.errors).sum()
        widened = np.column_stack([self.frozen, value])
        return self.residuals(self.frozen)[1] - self.residuals(widened)[1]

    def one_epoch(self, make_backend, place=lambda array: array):
        """The scores, and the step that a rate of one takes."""
        (samples, columns), (_, pool) = self.frozen.shape, self.weights.shape
        cache = self.frozen if self.cascor else np.hstack([self.frozen, self.errors])
        topology = pool_topology(cache.shape[1], pool, self.errors.shape[1] * self.cascor)
        backend, batch = (
            make_backend(topology),
            Batches(np.arange(samples), samples, solver_rate=1.0),
        )
        start = np.pad(self.weights, ((0, cache.shape[1] - columns), (0, 0))).astype("f")
        backend.load({WEIGHTS: start, KINDS: self.kinds.astype("f")})
        load, survey, climb = pool_steps(topology, samples, tuple(FUNCTIONS), "momentum", CONSTANTS)
        arrays = {"features": cache, "targets": self.errors, "sample_weights": self.shares[:, None]}
        backend.run(
            load, {name: place(each.astype("f", "C")) for name, each in arrays.items()}, batch
        )
        backend.prepared(survey, {}, batch)()
        means = (self.frozen.T * self.shares) @ self.frozen + RIDGE * np.eye(columns)
        judge = covariance if self.cascor else ErrorRemoved(np.linalg.inv(means), RIDGE)
        scores, pull, gain = judge(backend.read(gradient_of(PULL)), backend.read(gradient_of(GAIN)))
        backend.load({PULL: pull, GAIN: gain})
        backend.prepared(climb, {}, batch)()
        return {"scores": scores, "step": (backend.read(WEIGHTS) - start)[:columns]}


@pytest.mark.parametrize("cascor", [True, False], ids=["cascor", "cascade2"])
def test_scores_and_their_slopes_match_the_definitions(cascor):
    problem = Problem(60, 4, 2, 3, cascor)
    result = problem.one_epoch(CpuBackend)
    for kind, weights in enumerate(problem.weights.T):
        assert result["scores"][kind] == pytest.approx(problem.score(weights, kind), rel=1e-3)
        nudged = [
            [problem.score(weights + sign * each, kind) for sign in (1, -1)]
            for each in 1e-6 * np.eye(4)
        ]
        slopes = -np.diff(nudged).ravel() / 2e-6 / (1 if cascor else 2)
        np.testing.assert_allclose(result["step"][:, kind], slopes, rtol=2e-3, atol=1e-5)


@pytest.mark.parametrize("cpu", CPUS.values(), ids=CPUS)
@pytest.mark.parametrize("cascor", [True, False], ids=["cascor", "cascade2"])
@pytest.mark.parametrize(
    ("samples", "columns", "outputs", "pool", "threads"),
    [(5, 2, 1, 1, 1), (257, 16, 1, 8, 1), (1537, 17, 3, 19, 3), (600, 130, 20, 40, 2)],
)
def test_an_epoch_on_kernels_matches_the_reference(
    cpu, cascor, samples, columns, outputs, pool, threads, guarded
):
    def kernels(topology):
        schedule = schedule_by_samples(cpu, topology, samples, threads)
        assert schedule.partitions == threads
        return CpuBackend(topology, samples, threads, cpu, schedule)

    problem = Problem(samples, columns, outputs, pool, cascor)
    expected = problem.one_epoch(ReferenceBackend)
    assert_same_parameters(problem.one_epoch(kernels, guarded), expected, 1e-4)


@pytest.mark.parametrize("inputs", [1, 7, 12, 15, 16])
def test_a_cascade_predicts_like_the_reference_at_any_width(inputs, guarded):
    names = [INPUT, *(f"unit{number}" for number in range(4))]
    layers = [
        DenseLayer(name, tuple(names[:place]), 1, "tanh")
        for place, name in enumerate(names)
        if place
    ]
    topology = Topology(
        inputs, (*layers, DenseLayer("output", tuple(names), 3, "identity", limit=0.5))
    )
    features = guarded(np.random.default_rng(0).standard_normal((9, inputs), np.float32))
    results = []
    for backend in (CpuBackend(topology), ReferenceBackend(topology)):
        backend.load(random_parameters(topology))
        results.append(predictions(backend, features))
    np.testing.assert_allclose(*results, atol=1e-5)
    assert np.abs(results[0]).max() == 0.5
