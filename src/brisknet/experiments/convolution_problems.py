"""Tuning a convolution: direct or by Winograd's patches, and its tile and blocks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from brisknet.backends.cpu.backend import CpuBackend
from brisknet.config.settings import ConvNetSettings
from brisknet.data.dataset import FEATURES, TARGETS
from brisknet.kernels.cpus import Cpu
from brisknet.memory import require_room
from brisknet.model import step as steps
from brisknet.model.architecture import Blueprint
from brisknet.model.batches import Batches
from brisknet.model.network import INPUT, Arrays, Dense, Topology
from brisknet.model.propagation import Objective, gradient_step
from brisknet.model.stages import Convolution, Extent, Intake, Normalisation, Pooling, Window
from brisknet.training.convnet.architectures import layers_for
from brisknet.tuning import candidates, choice, convolutions, defaults
from brisknet.tuning.problem import Probe, Problem, RejectedError
from brisknet.tuning.tactics import Strategy, Tactics

_OBJECTIVE = Objective("squared_error")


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
        problem = OneConvolution(cpu, threads, plain, images, layer is topology.convolutions[0])
        claims[problem] = claims.get(problem, 0) + layer.multiply_adds() ** 0.5
    return claims


@dataclass(frozen=True)
class OneConvolution(Problem):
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
def _expected_gradients(problem: OneConvolution) -> Arrays:
    """By the direct method. The float64 reference would take minutes over a large layer."""
    direct = convolutions.tactics_of(problem.cpu, problem.layer, 0)
    return problem._gradients(problem._backend(direct))
