"""Sharing a budget of time among searches."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

import numpy as np

from brisknet.backends.base import Backend, DataArrays
from brisknet.backends.cpu import convolve, matmul
from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.cpu.routine import Floats, Operands, Routine
from brisknet.backends.reference import ReferenceBackend
from brisknet.config.settings import ConvNetSettings, MLPSettings
from brisknet.data.dataset import FEATURES, TARGETS
from brisknet.errors import BrisknetError
from brisknet.kernels.cpus import Cpu
from brisknet.memory import require_room
from brisknet.model import step as steps
from brisknet.model.architecture import Blueprint
from brisknet.model.batches import Batches
from brisknet.model.network import INPUT, Arrays, Dense, Topology, perceptron
from brisknet.model.propagation import Objective, gradient_step, training_step
from brisknet.model.stages import Convolution, Extent, Intake, Normalisation, Pooling, Window
from brisknet.model.step import moment_of
from brisknet.training.convnet import layers_for
from brisknet.tuning import candidates, choice, convolutions, defaults
from brisknet.tuning.problem import Probe, Problem, RejectedError
from brisknet.tuning.search import Search
from brisknet.tuning.tactics import Strategy, Tactics
from brisknet.tuning.track import Track

_CLIMBING_SHARE = 0.85  # of a search's time; its final race takes the rest
_MOST_FLOATS = 50_000_000  # two candidates and the float64 reference are in memory together
_WORK_IN_A_PROBE = 5e7  # connections times rows: a few milliseconds
_ADAM = {
    name: getattr(MLPSettings, name)
    for name in ("alpha", "weight_decay", "beta_1", "beta_2", "epsilon")
}
_TYPICAL_NETWORKS = (
    ((24, 100, 3), 200),
    ((90, 128, 128, 12), 16),
    ((300, 512, 300, 40), 192),
)
"""Sizes and batch: few outputs, a small batch, and layers that outgrow the cache."""
_MATMUL_SHAPES = {
    "matmul-large": [(200, 300, 160), (640, 1024, 1024)],
    "matmul-small": [(1000, 50, 100), (100, 120, 24)],
    "matmul-few-rows": [(8, 200, 300), (40, 600, 70)],
    "dot": [(500, 60, 1), (40, 4000, 1)],
    "axpy": [(60, 500, 1), (4000, 40, 1)],
}
"""Rows, depth and columns, from both ends of each class."""
_CONVOLUTIONS = [(40_000, 7), (8_000, 200)]  # outputs and taps
_OBJECTIVE = Objective("squared_error")


def tune(
    claims: Mapping[Problem, float], budget: float, report: Callable[[Search], None]
) -> list[Search]:
    """Time that one search leaves over goes to the later ones. Each stores its own winner."""
    end, unspent, searches = time.monotonic() + budget, sum(claims.values()), []
    with closing(Track()) as track:
        for problem, claim in claims.items():
            now, search = time.monotonic(), Search(problem, track)
            if now >= end:
                break
            report(search)
            deadline = now + _CLIMBING_SHARE * (end - now) * claim / unspent
            search.run(deadline, partial(report, search))
            searches.append(search)
            unspent -= claim
    return searches


def general_problems(cpu: Cpu, threads: int) -> dict[Problem, float]:
    """Each with its claim on the budget. Only large products are ever shared among threads."""
    claims: dict[Problem, float] = {AnyNetwork(cpu, threads): 12}
    for kind in _MATMUL_SHAPES:
        claims[_MatmulProblem(cpu, 1, kind)] = 2 if kind.startswith("matmul") else 0.3
    claims[_MatmulProblem(cpu, threads, "matmul-large")] = 2
    return claims | {_ConvolveProblem(cpu, 1): 1}


def problems_in(
    cpu: Cpu, threads: int, settings: ConvNetSettings, image: Extent
) -> dict[Problem, float]:
    """One for each kind of layer, whose claim on the budget goes with its work."""
    topology = Blueprint.of(layers_for(settings, image), image).topology(1, "logistic")
    images = choice.images_in_a_share(cpu, topology, settings.batch_size, threads)
    require_room(8 * images * threads * topology.image_floats(), f"tuning for images of {image}")
    claims: dict[Problem, float] = {}
    for layer in topology.convolutions:
        plain = replace(layer, name="layer", activation="relu")
        problem = _OneConvolution(cpu, threads, plain, images, layer is topology.convolutions[0])
        claims[problem] = claims.get(problem, 0) + layer.multiply_adds() ** 0.5
    return claims


@dataclass(frozen=True)
class OneNetwork(Problem):
    sizes: tuple[int, ...]
    batch: int

    def __post_init__(self) -> None:
        if max(self._training.topology.connections(), self.batch * sum(self.sizes)) > _MOST_FLOATS:
            raise BrisknetError(
                f"tuning takes up to {_MOST_FLOATS:,} connections, and as many values in a batch"
            )

    @property
    def shape_class(self) -> str:
        return choice.network_class(self.cpu, self._training.topology, self.batch)

    def default(self) -> Strategy:
        return choice.untuned_strategy(self.cpu, self._training.topology, self.batch, self.threads)

    def neighbours(self, strategy: Strategy) -> Iterator[Strategy]:
        topology = self._training.topology
        return candidates.for_network(self.cpu, strategy, topology, self.batch, self.threads)

    def probes(self, strategy: Strategy) -> list[Probe]:
        return [self._training.probe(self.cpu, strategy)]

    @property
    def _training(self) -> "_Job":
        return _TrainingProbe(self.sizes, self.batch)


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
        trainings = [_TrainingProbe(*each) for each in _TYPICAL_NETWORKS]
        return [
            training.probe(self.cpu, divide(training.topology, training.batch, self.threads))
            for training in trainings
        ]


@dataclass(frozen=True)
class _TrainingProbe:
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


@lru_cache(maxsize=len(_TYPICAL_NETWORKS))
def _oracle(training: _TrainingProbe) -> tuple[DataArrays, Arrays]:
    """Data, and after one step on it Adam's means, which every product has had a hand in."""
    random, rows = np.random.default_rng(2), training.steps * training.batch
    arrays = {
        FEATURES: random.standard_normal((rows, training.sizes[0]), np.float32),
        TARGETS: random.standard_normal((rows, training.sizes[-1]), np.float32),
    }
    reference = ReferenceBackend(training.topology)
    training.start(reference)(arrays, training.batches(1))
    names = [moment_of(name, "mean") for name in training.topology.shapes()]
    return arrays, {name: reference.read(name) for name in names}


@dataclass(frozen=True)
class _MatmulProblem(Problem):
    kind: str

    @property
    def shape_class(self) -> str:
        return self.kind

    def default(self) -> Strategy:
        return Strategy(self.threads, (defaults.matmul_tactics(self.cpu, self.kind),))

    def neighbours(self, strategy: Strategy) -> Iterator[Strategy]:
        moves = candidates.for_products(self.cpu, strategy.layers[0])
        if self.kind in ("dot", "axpy"):
            moves = candidates.for_vectors(self.cpu, strategy.layers[0], unrolls=False)
        return (Strategy(self.threads, (each,)) for each in moves)

    def probes(self, strategy: Strategy) -> list[Probe]:
        return [self._probe(strategy, *shape) for shape in _MATMUL_SHAPES[self.kind]]

    def _probe(self, strategy: Strategy, rows: int, depth: int, columns: int) -> Probe:
        left, right, expected = _product(rows, depth, columns, transposed=self.kind == "axpy")
        arrays = left, right, np.full_like(expected, np.nan)
        routine = matmul.plan(self.cpu, arrays, False, strategy.layers[0], self.threads)
        return _checked(routine, arrays, expected)


@dataclass(frozen=True)
class _ConvolveProblem(Problem):
    @property
    def shape_class(self) -> str:
        return choice.CONVOLVE

    def default(self) -> Strategy:
        return Strategy(self.threads, (defaults.convolve_tactics(),))

    def neighbours(self, strategy: Strategy) -> Iterator[Strategy]:
        moves = candidates.for_vectors(self.cpu, strategy.layers[0], unrolls=True)
        return (Strategy(self.threads, (each,)) for each in moves)

    def probes(self, strategy: Strategy) -> list[Probe]:
        return [self._probe(strategy, *shape) for shape in _CONVOLUTIONS]

    def _probe(self, strategy: Strategy, outputs: int, length: int) -> Probe:
        taps, signal = _random(1, length), _random(1, outputs + length - 1)
        arrays = taps, signal, np.full((1, outputs), np.nan, np.float32)
        routine = convolve.plan(self.cpu, arrays, strategy.layers[0], self.threads)
        return _checked(routine, arrays, np.correlate(signal[0], taps[0]))


def _checked(routine: Routine, arrays: Operands, expected: Floats) -> Probe:
    probe = partial(routine.run_on_fitting, *arrays)
    probe()
    if not np.allclose(arrays[-1], expected, atol=1e-4 * np.abs(expected).max()):
        raise RejectedError("it gave a wrong result")
    return probe


@cache
def _product(
    rows: int, depth: int, columns: int, transposed: bool
) -> tuple[Floats, Floats, Floats]:
    left = _random(depth, rows).T if transposed else _random(rows, depth)
    right = _random(depth, columns)
    return left, right, np.ascontiguousarray(left @ right)


def _random(*shape: int) -> Floats:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@dataclass(frozen=True)
class _OneConvolution(Problem):
    """Timed alone, forwards and in training. It is checked inside a small network."""

    layer: Convolution
    images: int
    """For each thread."""
    is_lowest: bool = False
    """Then training takes no errors back through it."""

    @property
    def shape_class(self) -> str:
        return choice.convolution_class(self.layer, self.images)

    def default(self) -> Strategy:
        return self._alone(convolutions.default_tactics(self.cpu, self.layer, self.images))

    def neighbours(self, strategy: Strategy) -> Iterator[Strategy]:
        return map(
            self._alone, candidates.for_convolution(self.cpu, self.layer, strategy.layers[0])
        )

    def probes(self, strategy: Strategy) -> list[Probe]:
        backend, expected = self._backend(strategy.layers[0]), _expected_gradients(self)
        for name, gradient in self._gradients(backend).items():
            if not np.linalg.norm(gradient - expected[name]) <= 1e-2 * np.linalg.norm(
                expected[name]
            ):
                raise RejectedError(f"it gave a wrong {name}")
        step = gradient_step(self._topology, _OBJECTIVE)
        forward, backward = (
            each for each in step.operations if getattr(each, "stage", None) == self.layer
        )
        assert isinstance(backward, steps.Retrace)
        backward = replace(backward, output=None) if self.is_lowest else backward
        parts = [replace(step, operations=each) for each in [(forward,), (forward, backward)]]
        return [backend.prepared(each, {}, self._batch) for each in parts]

    def _backend(self, tactics: Tactics) -> CpuBackend:
        rows, random = self._batch.size, np.random.default_rng(0)
        strategy = Strategy(self.threads, (defaults.dense_tactics(self.cpu),), rows, (tactics,))
        backend = CpuBackend(self._topology, rows, self.threads, self.cpu, strategy)
        for name, shape in self._topology.shapes().items():
            values = (
                random.uniform(-1, 1, shape) / np.prod(shape[:-1]) ** 0.5
                + name.endswith("scale") * 2
            )
            backend.write(name, values.astype(np.float32))
        return backend

    def _gradients(self, backend: CpuBackend) -> Arrays:
        rows, random = self._batch.size, np.random.default_rng(1)
        arrays = {
            FEATURES: random.standard_normal((rows, self._topology.inputs), np.float32),
            TARGETS: random.standard_normal((rows, 1), np.float32),
        }
        backend.run(gradient_step(self._topology, _OBJECTIVE), arrays, self._batch)
        names = map(steps.gradient_of, [self.layer.weights, "below.scale"])
        return {name: backend.read(name) for name in names}

    def _alone(self, tactics: Tactics) -> Strategy:
        return Strategy(self.threads, (tactics,))

    @property
    def _batch(self) -> Batches:
        rows = self.images * self.threads
        return Batches(np.arange(rows, dtype=np.int64), rows)

    @property
    def _topology(self) -> Topology:
        """A stage below that learns, so that errors go all the way through the layer."""
        source, result = self.layer.source, self.layer.result
        line = Window((1, result.width))
        stages = (
            Intake("pixels", source),
            Normalisation("below", source),
            self.layer,
            Pooling("above", result, line, "mean"),
        )
        return Topology(source.size, (Dense("output", (INPUT,), 1, "identity"),), stages=stages)


@lru_cache(maxsize=1)
def _expected_gradients(problem: _OneConvolution) -> Arrays:
    """By the direct method. The float64 reference would take minutes over a large layer."""
    direct = convolutions.tactics_of(problem.cpu, problem.layer, 0)
    return problem._gradients(problem._backend(direct))
