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
    limit: float | None = None
    """The sums are clipped to within this of zero, as FANN's are."""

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

    @property
    def is_chain(self) -> bool:
        names = [INPUT, *(layer.name for layer in self.layers)]
        return all(layer.sources == (below,) for below, layer in zip(names, self.layers))

    @property
    def is_cascade(self) -> bool:
        """Every layer is fed by the input and by all the layers before it."""
        names = (INPUT, *(layer.name for layer in self.layers))
        return all(layer.sources == names[: place + 1] for place, layer in enumerate(self.layers))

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

    def hidden_units(self) -> int:
        return sum(layer.units for layer in self.layers[:-1])

    def connections(self) -> int:
        """Weights and biases together, as MCUPS counts them."""
        shapes = self.shapes()
        return sum((shapes[layer.weights][0] + 1) * layer.units for layer in self.layers)


@dataclass(frozen=True)
class Network:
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
