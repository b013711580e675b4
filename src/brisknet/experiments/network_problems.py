"""Tuning the training step: of one network, or of any."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from brisknet.backends.base import Backend, DataArrays
from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.reference import ReferenceBackend
from brisknet.config.settings import MLPSettings
from brisknet.data.dataset import FEATURES, TARGETS
from brisknet.errors import BrisknetError
from brisknet.kernels.cpus import Cpu
from brisknet.model.batches import Batches
from brisknet.model.network import Arrays, Topology, perceptron
from brisknet.model.propagation import Objective, training_step
from brisknet.model.step import moment_of
from brisknet.tuning import candidates, choice, defaults
from brisknet.tuning.problem import Probe, Problem, RejectedError
from brisknet.tuning.tactics import Strategy

_MOST_FLOATS = 50_000_000  # two candidates and the float64 reference are in memory together
_WORK_IN_A_PROBE = 5e7  # connections times rows: a few milliseconds
_ADAM = {
    name: getattr(MLPSettings, name)
    for name in ("alpha", "weight_decay", "beta_1", "beta_2", "epsilon")
}
_TYPICAL_JOBS = (
    ((24, 100, 3), 200),
    ((90, 128, 128, 12), 16),
    ((300, 512, 300, 40), 192),
)
"""Sizes and batch: few outputs, a small batch, and layers that outgrow the cache."""


@dataclass(frozen=True)
class OneNetwork(Problem):
    sizes: tuple[int, ...]
    batch: int

    def __post_init__(self) -> None:
        if max(self._job.topology.connections(), self.batch * sum(self.sizes)) > _MOST_FLOATS:
            raise BrisknetError(
                f"tuning takes up to {_MOST_FLOATS:,} connections, and as many values in a batch"
            )

    @property
    def shape_class(self) -> str:
        return choice.network_class(self.cpu, self._job.topology, self.batch)

    def default(self) -> Strategy:
        return choice.untuned_strategy(self.cpu, self._job.topology, self.batch, self.threads)

    def neighbours(self, strategy: Strategy) -> Iterator[Strategy]:
        topology = self._job.topology
        return candidates.for_network(self.cpu, strategy, topology, self.batch, self.threads)

    def probes(self, strategy: Strategy) -> list[Probe]:
        return [self._job.probe(self.cpu, strategy)]

    @property
    def _job(self) -> "_Job":
        return _Job(self.sizes, self.batch)


@dataclass(frozen=True)
class AnyNetwork(Problem):
    """The tile and blocks that a network starts from, unless it has had a search of its own."""

    @property
    def shape_class(self) -> str:
        return choice.ANY_NETWORK

    def default(self) -> Strategy:
        return Strategy(self.threads, (defaults.dense_tactics(self.cpu),))

    def neighbours(self, strategy: Strategy) -> Iterator[Strategy]:
        for tactics in candidates.for_products(self.cpu, strategy.layers[0]):
            yield Strategy(self.threads, (tactics,))

    def probes(self, strategy: Strategy) -> list[Probe]:
        divide = partial(defaults.network_strategy, self.cpu, strategy.layers[0])
        jobs = [_Job(*each) for each in _TYPICAL_JOBS]
        return [job.probe(self.cpu, divide(job.topology, job.batch, self.threads)) for job in jobs]


@dataclass(frozen=True)
class _Job:
    """Adam on random data. ReLU is the usual activation, and the cheapest to finish a tile with."""

    sizes: tuple[int, ...]
    batch: int

    @property
    def topology(self) -> Topology:
        return perceptron(list(self.sizes), "relu", "identity")

    def probe(self, cpu: Cpu, strategy: Strategy) -> Probe:
        backend = CpuBackend(self.topology, self.batch, strategy.shares, cpu, strategy)
        run, (arrays, expected) = self.start(backend), _oracle(self)
        run(arrays, self.batches(1))
        for name, right in expected.items():
            # By the norm, since rounding can put a single ReLU on the other side of its corner.
            if not np.linalg.norm(backend.read(name) - right) <= 1e-2 * np.linalg.norm(right):
                raise RejectedError(f"it gave a wrong {name}")
        return partial(run, arrays, self.batches(self.steps))

    @property
    def steps(self) -> int:
        return max(1, int(_WORK_IN_A_PROBE / (self.topology.connections() * (self.batch + 8))))

    def start(self, backend: Backend) -> "partial[float]":
        random = np.random.default_rng(0)
        for name, shape in self.topology.shapes().items():
            backend.write(name, random.standard_normal(shape, np.float32) / shape[0] ** 0.5)
        step = training_step(self.topology, Objective("squared_error"), "adam", _ADAM)
        return partial(backend.run, step)

    def batches(self, count: int) -> Batches:
        """The rate is zero, so that every timing sees the same weights."""
        samples = np.random.default_rng(1).permutation(self.steps * self.batch)
        return Batches(samples[: count * self.batch], self.batch, scale=1 / self.batch)


@lru_cache(maxsize=len(_TYPICAL_JOBS))
def _oracle(job: _Job) -> tuple[DataArrays, Arrays]:
    """Data, and after one step on it Adam's means, which every product has had a hand in."""
    random, rows = np.random.default_rng(2), job.steps * job.batch
    arrays = {
        FEATURES: random.standard_normal((rows, job.sizes[0]), np.float32),
        TARGETS: random.standard_normal((rows, job.sizes[-1]), np.float32),
    }
    reference = ReferenceBackend(job.topology)
    job.start(reference)(arrays, job.batches(1))
    names = [moment_of(name, "mean") for name in job.topology.shapes()]
    return arrays, {name: reference.read(name) for name in names}
