"""What `brisknet tune` searches: training steps, convolutions and the products of `brisknet.ops`.

Each is a `TuningProblem`: it has a default schedule, neighbours to try, and probes that check a
candidate's results before it is timed. `tune` shares a budget of time among them.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

import numpy as np

from brisknet.backends.base import Backend, DataArrays
from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.cpu.routines import Floats, Operands, Routine, plan_convolve, plan_matmul
from brisknet.backends.reference import ReferenceBackend
from brisknet.config.settings import ConvNetSettings, MLPSettings
from brisknet.data.dataset import FEATURES, TARGETS
from brisknet.errors import BrisknetError
from brisknet.kernels.cpus import Cpu
from brisknet.memory import require_room
from brisknet.model import step as steps
from brisknet.model.assembly import assembled
from brisknet.model.network import (
    INPUT,
    Arrays,
    DenseLayer,
    Structure,
    Topology,
    TopologyBuilder,
    is_chain,
    perceptron,
)
from brisknet.model.propagation import Objective, gradient_step, training_step
from brisknet.model.stages import (
    Convolution,
    Extent,
    InputNormalisation,
    Normalisation,
    Pooling,
    Window,
)
from brisknet.model.step import Batches, moment_of
from brisknet.training.architectures import layers_for
from brisknet.training.convnet import IMAGE_BATCH
from brisknet.tuning import candidates, choice, convolutions
from brisknet.tuning.schedules import (
    KernelSchedule,
    Tiling,
    convolve_tiling,
    dense_tiling,
    matmul_tiling,
)
from brisknet.tuning.search import (
    BenchmarkProcess,
    Probe,
    RejectedError,
    ScheduleSearch,
    TuningProblem,
)
from brisknet.tuning.threads import network_schedule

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
"""Layer sizes and batch: few outputs, a small batch, and layers that outgrow the cache."""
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
    claims: Mapping[TuningProblem, float], budget: float, report: Callable[[ScheduleSearch], None]
) -> list[ScheduleSearch]:
    """Search each problem for its share of the budget's seconds. Each search stores its winner.

    Time that one leaves over goes to the later ones.
    """
    end, unspent, searches = time.monotonic() + budget, sum(claims.values()), []
    with closing(BenchmarkProcess()) as benchmark:
        for problem, claim in claims.items():
            now, search = time.monotonic(), ScheduleSearch(problem, benchmark)
            if now >= end:
                break
            report(search)
            deadline = now + _CLIMBING_SHARE * (end - now) * claim / unspent
            search.run(deadline, partial(report, search))
            searches.append(search)
            unspent -= claim
    return searches


def general_problems(cpu: Cpu, threads: int) -> dict[TuningProblem, float]:
    """List the problems that serve any network, each with its claim on the budget.

    Only large products are ever shared among threads.
    """
    claims: dict[TuningProblem, float] = {AnyNetwork(cpu, threads): 12}
    for kind in _MATMUL_SHAPES:
        claims[_MatmulProblem(cpu, 1, kind)] = 2 if kind.startswith("matmul") else 0.3
    claims[_MatmulProblem(cpu, threads, "matmul-large")] = 2
    return claims | {_ConvolveProblem(cpu, 1): 1}


def problems_in(
    cpu: Cpu, threads: int, settings: ConvNetSettings, image: Extent
) -> dict[TuningProblem, float]:
    """List a problem for each kind of convolution in a network. Its claim follows its work."""
    topology: Structure
    if is_chain(wanted := layers_for(settings, image)):
        topology = TopologyBuilder.of(wanted, image).topology(1, "logistic")
    else:
        topology = assembled(tuple(wanted), image.shape, 1, (), "logistic").graph
    batch = IMAGE_BATCH if settings.batch_size == "auto" else settings.batch_size
    images = choice.images_in_a_partition(cpu, topology, batch, threads)
    require_room(8 * images * threads * topology.image_floats(), f"tuning for images of {image}")
    claims: dict[TuningProblem, float] = {}
    for place, layer in enumerate(topology.graph.filters.values()):
        plain = replace(layer, name="layer", activation="relu")
        problem = _OneConvolution(cpu, threads, plain, images, not place)
        claims[problem] = claims.get(problem, 0) + layer.multiply_adds() ** 0.5
    return claims


@dataclass(frozen=True)
class OneNetwork(TuningProblem):
    """Tunes the training step of a perceptron of these sizes, at this batch size."""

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

    def default(self) -> KernelSchedule:
        return choice.untuned_schedule(self.cpu, self._training.topology, self.batch, self.threads)

    def neighbours(self, schedule: KernelSchedule) -> Iterator[KernelSchedule]:
        topology = self._training.topology
        return candidates.for_network(self.cpu, schedule, topology, self.batch, self.threads)

    def probes(self, schedule: KernelSchedule) -> list[Probe]:
        return [self._training.probe(self.cpu, schedule)]

    @property
    def _training(self) -> "_TrainingProbe":
        return _TrainingProbe(self.sizes, self.batch)


@dataclass(frozen=True)
class AnyNetwork(TuningProblem):
    """Tunes the tile and blocks that a network starts from, unless it has had its own search."""

    @property
    def shape_class(self) -> str:
        return choice.ANY_NETWORK

    def default(self) -> KernelSchedule:
        return KernelSchedule(self.threads, (dense_tiling(self.cpu),))

    def neighbours(self, schedule: KernelSchedule) -> Iterator[KernelSchedule]:
        for tiling in candidates.for_products(self.cpu, schedule.layers[0]):
            yield KernelSchedule(self.threads, (tiling,))

    def probes(self, schedule: KernelSchedule) -> list[Probe]:
        divide = partial(network_schedule, self.cpu, schedule.layers[0])
        trainings = [_TrainingProbe(*each) for each in _TYPICAL_NETWORKS]
        return [
            training.probe(self.cpu, divide(training.topology, training.batch, self.threads))
            for training in trainings
        ]


@dataclass(frozen=True)
class _TrainingProbe:
    """Steps of Adam on random data. ReLU is the usual activation, and the cheapest epilogue."""

    sizes: tuple[int, ...]
    batch: int

    @property
    def topology(self) -> Topology:
        return perceptron(list(self.sizes), "relu", "identity")

    def probe(self, cpu: Cpu, schedule: KernelSchedule) -> Probe:
        backend = CpuBackend(self.topology, self.batch, schedule.partitions, cpu, schedule)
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
        step = training_step(self.topology, _OBJECTIVE, "adam", _ADAM)
        return partial(backend.run, step)

    def batches(self, count: int) -> Batches:
        """Give batches with a rate of zero, so that every timing sees the same weights."""
        samples = np.random.default_rng(1).permutation(self.steps * self.batch)
        return Batches(samples[: count * self.batch], self.batch, scale=1 / self.batch)


@lru_cache(maxsize=len(_TYPICAL_NETWORKS))
def _oracle(training: _TrainingProbe) -> tuple[DataArrays, Arrays]:
    """Make data, and Adam's float64 means after one step, which every product has a hand in."""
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
class _MatmulProblem(TuningProblem):
    """Tunes one class of shapes of `ops.matmul`."""

    kind: str

    @property
    def shape_class(self) -> str:
        return self.kind

    def default(self) -> KernelSchedule:
        return KernelSchedule(self.threads, (matmul_tiling(self.cpu, self.kind),))

    def neighbours(self, schedule: KernelSchedule) -> Iterator[KernelSchedule]:
        moves = candidates.for_products(self.cpu, schedule.layers[0])
        if self.kind in ("dot", "axpy"):
            moves = candidates.for_vectors(self.cpu, schedule.layers[0], unrolls=False)
        return (KernelSchedule(self.threads, (each,)) for each in moves)

    def probes(self, schedule: KernelSchedule) -> list[Probe]:
        return [self._probe(schedule, *shape) for shape in _MATMUL_SHAPES[self.kind]]

    def _probe(self, schedule: KernelSchedule, rows: int, depth: int, columns: int) -> Probe:
        left, right, expected = _product(rows, depth, columns, transposed=self.kind == "axpy")
        arrays = left, right, np.full_like(expected, np.nan)
        routine = plan_matmul(self.cpu, arrays, False, schedule.layers[0], self.threads)
        return _checked(routine, arrays, expected)


@dataclass(frozen=True)
class _ConvolveProblem(TuningProblem):
    """Tunes the convolution of a signal with a filter."""

    @property
    def shape_class(self) -> str:
        return choice.CONVOLVE

    def default(self) -> KernelSchedule:
        return KernelSchedule(self.threads, (convolve_tiling(),))

    def neighbours(self, schedule: KernelSchedule) -> Iterator[KernelSchedule]:
        moves = candidates.for_vectors(self.cpu, schedule.layers[0], unrolls=True)
        return (KernelSchedule(self.threads, (each,)) for each in moves)

    def probes(self, schedule: KernelSchedule) -> list[Probe]:
        return [self._probe(schedule, *shape) for shape in _CONVOLUTIONS]

    def _probe(self, schedule: KernelSchedule, outputs: int, length: int) -> Probe:
        taps, signal = _random(1, length), _random(1, outputs + length - 1)
        arrays = taps, signal, np.full((1, outputs), np.nan, np.float32)
        routine = plan_convolve(self.cpu, arrays, schedule.layers[0], self.threads)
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
class _OneConvolution(TuningProblem):
    """Tunes one layer: direct or by Winograd's patches, and its tile and blocks.

    It is timed alone, forwards and in training, and checked inside a small network.
    """

    layer: Convolution
    images: int
    """How many images each thread has."""
    is_lowest: bool = False
    """Whether it is a network's first, so that training takes no gradient back through it."""

    @property
    def shape_class(self) -> str:
        return choice.convolution_class(self.layer, self.images)

    def default(self) -> KernelSchedule:
        return self._alone(convolutions.default_tiling(self.cpu, self.layer, self.images))

    def neighbours(self, schedule: KernelSchedule) -> Iterator[KernelSchedule]:
        return map(
            self._alone, candidates.for_convolution(self.cpu, self.layer, schedule.layers[0])
        )

    def probes(self, schedule: KernelSchedule) -> list[Probe]:
        backend, expected = self._backend(schedule.layers[0]), _expected_gradients(self)
        for name, gradient in self._gradients(backend).items():
            if not np.linalg.norm(gradient - expected[name]) <= 1e-2 * np.linalg.norm(
                expected[name]
            ):
                raise RejectedError(f"it gave a wrong {name}")
        step = gradient_step(self._topology, _OBJECTIVE)
        own = steps.Convolve | steps.ConvolveBackward
        forward, backward = (each for each in step.operations if isinstance(each, own))
        assert isinstance(backward, steps.ConvolveBackward)
        backward = replace(backward, output=None) if self.is_lowest else backward
        parts = [replace(step, operations=each) for each in [(forward,), (forward, backward)]]
        return [backend.prepared(each, {}, self._batch) for each in parts]

    def _backend(self, tiling: Tiling) -> CpuBackend:
        rows, random = self._batch.size, np.random.default_rng(0)
        schedule = KernelSchedule(self.threads, (dense_tiling(self.cpu),), rows, (tiling,))
        backend = CpuBackend(self._topology, rows, self.threads, self.cpu, schedule)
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

    def _alone(self, tiling: Tiling) -> KernelSchedule:
        return KernelSchedule(self.threads, (tiling,))

    @property
    def _batch(self) -> Batches:
        rows = self.images * self.threads
        return Batches(np.arange(rows, dtype=np.int64), rows)

    @property
    def _topology(self) -> Topology:
        """A network with a stage below that learns, so that gradients go through the layer."""
        source, result = self.layer.source, self.layer.result
        line = Window((1, result.width))
        stages = (
            InputNormalisation("pixels", source),
            Normalisation("below", source),
            self.layer,
            Pooling("above", result, line, "mean"),
        )
        return Topology(
            source.size, (DenseLayer("output", (INPUT,), 1, "identity"),), stages=stages
        )


@lru_cache(maxsize=1)
def _expected_gradients(problem: _OneConvolution) -> Arrays:
    """Compute them by the direct method, as the float64 reference would take minutes."""
    direct = convolutions.tiling_of(problem.cpu, problem.layer, 0)
    return problem._gradients(problem._backend(direct))
