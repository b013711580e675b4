"""A network: an acyclic graph of layers, and its parameters in the canonical layout."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Arrays: TypeAlias = dict[str, NDArray[np.float32]]

INPUT = "input"


@dataclass(frozen=True)
class Dense:
    """activation(sources @ weights + bias), with the sources set side by side."""

    name: str
    sources: tuple[str, ...]
    units: int
    activation: str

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

    @property
    def output(self) -> Dense:
        return self.layers[-1]

    def widths(self) -> dict[str, int]:
        return {INPUT: self.inputs} | {layer.name: layer.units for layer in self.layers}

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of every parameter: weights are (inputs, units), a bias is (units,)."""
        widths = self.widths()
        shapes: dict[str, tuple[int, ...]] = {}
        for layer in self.layers:
            shapes[layer.weights] = (sum(widths[source] for source in layer.sources), layer.units)
            shapes[layer.bias] = (layer.units,)
        return shapes

    def connections(self) -> int:
        """Weights and biases together, as MCUPS counts them."""
        shapes = self.shapes()
        return sum((shapes[layer.weights][0] + 1) * layer.units for layer in self.layers)


@dataclass(frozen=True)
class Network:
    topology: Topology
    parameters: Arrays


def perceptron(sizes: list[int], activation: str, output_activation: str) -> Topology:
    """A chain of dense layers; `sizes` runs from the inputs to the outputs."""
    names = [INPUT, *(f"hidden{number}" for number in range(1, len(sizes) - 1)), "output"]
    activations = [activation] * (len(sizes) - 2) + [output_activation]
    layers = [
        Dense(name, (source,), units, function)
        for source, name, units, function in zip(names, names[1:], sizes[1:], activations)
    ]
    return Topology(sizes[0], tuple(layers))
