"""A network: an acyclic graph of layers, and its parameters in the canonical layout."""

import math
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.model.embedding import Part, parameter
from brisknet.model.stages import Convolution, Stage

Arrays: TypeAlias = dict[str, NDArray[np.float32]]

INPUT = "input"
"""What the first layer reads: the inputs, or what an embedding or stages make of them."""


@dataclass(frozen=True)
class Dense:
    """activation(sources @ weights + bias), with the sources set side by side."""

    name: str
    sources: tuple[str, ...]
    units: int
    activation: str
    limit: float | None = None
    """The sums are clipped to within this of zero, as FANN's are."""
    pruned: bool = False
    """Weights that are zero stay so."""

    @property
    def weights(self) -> str:
        return f"{self.name}.weights"

    @property
    def bias(self) -> str:
        return f"{self.name}.bias"


@dataclass(frozen=True)
class Topology:
    """Layers in an order that puts each after its sources. The last one is the output."""

    inputs: int
    layers: tuple[Dense, ...]
    embedding: tuple[Part, ...] = ()
    stages: tuple[Stage, ...] = ()
    """If there are any, the inputs are an image, and the layers read what the last makes of it."""

    @property
    def output(self) -> Dense:
        return self.layers[-1]

    @property
    def is_chain(self) -> bool:
        names = [INPUT, *(layer.name for layer in self.layers)]
        return all(layer.sources == (below,) for below, layer in zip(names, self.layers))

    @property
    def takes_sparse(self) -> bool:
        return self.is_chain and not self.embedding and not self.stages

    @property
    def convolutions(self) -> list[Convolution]:
        return [stage for stage in self.stages if isinstance(stage, Convolution)]

    @property
    def weighted(self) -> list[Convolution | Dense]:
        return [*self.convolutions, *self.layers]

    @property
    def is_cascade(self) -> bool:
        """Every layer is fed by the input and by all the layers before it."""
        names = (INPUT, *(layer.name for layer in self.layers))
        return all(layer.sources == names[: place + 1] for place, layer in enumerate(self.layers))

    def widths(self) -> dict[str, int]:
        made = sum(part.units for part in self.embedding)
        made += self.stages[-1].result.size if self.stages else 0
        return {INPUT: made or self.inputs} | {layer.name: layer.units for layer in self.layers}

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of every parameter: weights are (inputs, units), a bias is (units,)."""
        widths = self.widths()
        shapes = {
            parameter(part, role): shape
            for part in self.embedding
            for role, shape in part.shapes().items()
        }
        for stage in self.stages:
            shapes |= {stage.parameter(role): shape for role, shape in stage.shapes().items()}
        for layer in self.layers:
            shapes[layer.weights] = (sum(widths[source] for source in layer.sources), layer.units)
            shapes[layer.bias] = (layer.units,)
        return shapes

    def learnt(self) -> list[str]:
        """The parameters that training moves."""
        names = [parameter(part, role) for part in self.embedding for role in part.learnt()]
        names += [stage.parameter(role) for stage in self.stages for role in stage.learnt()]
        return names + [name for layer in self.layers for name in (layer.weights, layer.bias)]

    def unpruned(self) -> "Topology":
        stages = tuple(
            replace(each, pruned=False, domain=None) if isinstance(each, Convolution) else each
            for each in self.stages
        )
        layers = tuple(replace(each, pruned=False) for each in self.layers)
        return replace(self, layers=layers, stages=stages)

    def hidden_units(self) -> int:
        return sum(layer.units for layer in self.layers[:-1])

    def connections(self) -> int:
        """Weights and biases together, as MCUPS counts them."""
        return sum(map(math.prod, self.shapes().values()))

    def image_floats(self) -> int:
        """What the stages make of one sample."""
        return sum(stage.result.size for stage in self.stages)

    def multiply_adds(self) -> int:
        """For one sample, forwards. Only a filter's weights are used more than once."""
        return self.connections() + sum(stage.multiply_adds() for stage in self.stages)


@dataclass(frozen=True)
class Net:
    topology: Topology
    parameters: Arrays

    def depth(self) -> int:
        """The hidden layers on the longest path whose weights are not zero."""
        widths, depths = self.topology.widths(), {INPUT: 0}
        for layer in self.topology.layers:
            by_row = np.repeat(
                [depths[each] for each in layer.sources], [widths[each] for each in layer.sources]
            )
            used = self.parameters[layer.weights].any(axis=1)
            depths[layer.name] = 1 + int(by_row[used].max(initial=0))
        return depths[self.topology.output.name] - 1


def perceptron(sizes: list[int], activation: str, output_activation: str) -> Topology:
    """A chain of dense layers; `sizes` runs from the inputs to the outputs."""
    names = [INPUT, *(f"hidden{number}" for number in range(1, len(sizes) - 1)), "output"]
    activations = [activation] * (len(sizes) - 2) + [output_activation]
    layers = [
        Dense(name, (source,), units, function)
        for source, name, units, function in zip(names, names[1:], sizes[1:], activations)
    ]
    return Topology(sizes[0], tuple(layers))
