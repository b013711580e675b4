"""Networks: their structure, their parameters, and how one is built from a user's layers.

A structure is a `Graph`, or a `Topology`, which is the short description of one that the built-in
models have: optional image stages or an embedding, then dense layers. Back ends see only its graph.
A `Net` adds the parameters, by name and in the canonical layout that `shapes` gives.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet import layers
from brisknet.allowed import listed
from brisknet.errors import BrisknetError
from brisknet.expressions import Expression
from brisknet.layers import arguments_of
from brisknet.model.embedding import Part, parameter
from brisknet.model.formulas import Formula
from brisknet.model.graph import Graph
from brisknet.model.layered import graph_of
from brisknet.model.stages import (
    Convolution,
    Extent,
    InputNormalisation,
    Normalisation,
    Pair,
    Pooling,
    Stage,
    Window,
)

Arrays: TypeAlias = dict[str, NDArray[np.float32]]

INPUT = "input"
"""What the first layer reads: the inputs, or what an embedding or stages make of them."""

_MOST_TAPS = 1 << 20
_MOST_PIXELS = 1 << 30
_STAGED = (
    *(layers.Conv2D, layers.MaxPool2D, layers.AvgPool2D),
    *(layers.BatchNorm, layers.Dropout, layers.Dense),
)


@dataclass(frozen=True)
class DenseLayer:
    """A layer that computes activation(sources @ weights + bias), its sources concatenated."""

    name: str
    sources: tuple[str, ...]
    units: int
    activation: Formula
    limit: float | None = None
    """The pre-activations are clipped to within this of zero, as FANN's are."""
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
    """A network's structure: layers in an order that puts each after its sources.

    The last one is the output.
    """

    inputs: int
    layers: tuple[DenseLayer, ...]
    embedding: tuple[Part, ...] = ()
    stages: tuple[Stage, ...] = ()
    """If there are any, the inputs are an image, and the layers read what the last makes of it."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "graph"}

    @cached_property
    def graph(self) -> Graph:
        return graph_of(self)

    @property
    def output(self) -> DenseLayer:
        return self.layers[-1]

    @property
    def outputs(self) -> int:
        return self.output.units

    @property
    def output_activation(self) -> str:
        assert isinstance(self.output.activation, str)
        return self.output.activation

    @property
    def takes_pixels(self) -> bool:
        return bool(self.stages)

    @property
    def is_chain(self) -> bool:
        """Whether each layer reads only the one before it."""
        names = [INPUT, *(layer.name for layer in self.layers)]
        return all(layer.sources == (below,) for below, layer in zip(names, self.layers))

    @property
    def takes_sparse(self) -> bool:
        """Whether the first layer can read sparse rows as they are."""
        return self.is_chain and not self.embedding and not self.stages

    @property
    def convolutions(self) -> list[Convolution]:
        return [stage for stage in self.stages if isinstance(stage, Convolution)]

    @property
    def weighted(self) -> list[Convolution | DenseLayer]:
        return [*self.convolutions, *self.layers]

    @property
    def is_cascade(self) -> bool:
        """Whether every layer is fed by the input and by all the layers before it."""
        names = (INPUT, *(layer.name for layer in self.layers))
        return all(layer.sources == names[: place + 1] for place, layer in enumerate(self.layers))

    def widths(self) -> dict[str, int]:
        """Return the number of units of each layer, and of `INPUT`."""
        made = sum(part.units for part in self.embedding)
        made += self.stages[-1].result.size if self.stages else 0
        return {INPUT: made or self.inputs} | {layer.name: layer.units for layer in self.layers}

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Return every parameter's shape: weights are (inputs, units), and a bias is (units,)."""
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
        """Name the parameters that training updates."""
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
        """Count the weights and biases together, as MCUPS does."""
        return self._connections

    @cached_property
    def _connections(self) -> int:
        return sum(map(math.prod, self.shapes().values()))

    def image_floats(self) -> int:
        """Count the values that the stages make of one sample."""
        return sum(stage.result.size for stage in self.stages)

    def multiply_adds(self) -> int:
        """Count the multiply-adds of one sample's forward pass.

        Only a filter's weights are used more than once.
        """
        return self.connections() + sum(stage.multiply_adds() for stage in self.stages)


Structure: TypeAlias = Topology | Graph


def layered(structure: Structure) -> Topology:
    """Give a structure that is known to be a topology as one."""
    assert isinstance(structure, Topology)
    return structure


@dataclass(frozen=True)
class Net:
    """A structure and the values of its parameters."""

    topology: Structure
    parameters: Arrays

    @property
    def layered(self) -> Topology:
        """Its topology, for the code that a network of any other structure never reaches."""
        return layered(self.topology)

    def depth(self) -> int:
        """Count the hidden layers on the longest path whose weights are not zero."""
        widths, depths = self.layered.widths(), {INPUT: 0}
        for layer in self.layered.layers:
            by_row = np.repeat(
                [depths[each] for each in layer.sources], [widths[each] for each in layer.sources]
            )
            used = self.parameters[layer.weights].any(axis=1)
            depths[layer.name] = 1 + int(by_row[used].max(initial=0))
        return depths[self.layered.output.name] - 1


def perceptron(sizes: list[int], activation: Formula, output_activation: str) -> Topology:
    """Build a chain of dense layers. `sizes` runs from the inputs to the outputs."""
    names = [INPUT, *(f"hidden{number}" for number in range(1, len(sizes) - 1)), "output"]
    activations = [activation] * (len(sizes) - 2) + [output_activation]
    layers = [
        DenseLayer(name, (source,), units, function)
        for source, name, units, function in zip(names, names[1:], sizes[1:], activations)
    ]
    return Topology(sizes[0], tuple(layers))


def folded(network: Net) -> Net:
    """Fold batch normalisation into the convolutions below it, for prediction.

    There it is only a scale and a shift, so the function stays the same. Zero weights stay zero.
    """
    topology, parameters = network.topology, dict(network.parameters)
    if not isinstance(topology, Topology):
        return network
    stages = {stage.name: stage for stage in topology.stages}
    for layer, above in pairwise(topology.stages):
        is_linear = layer.activation == "identity"
        if isinstance(layer, Convolution) and isinstance(above, Normalisation) and is_linear:
            own = {role: parameters.pop(above.parameter(role)) for role in above.shapes()}
            factor = own["scale"] * (1 / np.sqrt(own["variance"] + above.epsilon))
            parameters[layer.weights] = parameters[layer.weights] * factor
            parameters[layer.bias] = (parameters[layer.bias] - own["mean"]) * factor + own["shift"]
            stages[layer.name] = replace(layer, activation=above.activation)
            del stages[above.name]
    return Net(replace(topology, stages=tuple(stages.values())), parameters)


def is_chain(wanted: Sequence[layers.Layer]) -> bool:
    """Tell whether some layers are all of the kinds that a `Topology` has."""
    return all(
        isinstance(each, _STAGED) and {"dilation", "groups"}.isdisjoint(arguments_of(each))
        for each in wanted
    )


@dataclass
class TopologyBuilder:
    """Turns a chain of `brisknet.layers` into image stages and a head of dense layers."""

    stages: list[Stage]
    head: list[DenseLayer] = field(default_factory=list)
    dropout: dict[str, float] = field(default_factory=dict)
    """The rates, by the stage or layer that each follows."""
    _counts: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, wanted: Sequence[layers.Layer], image: Extent) -> "TopologyBuilder":
        """Take in the layers for such images. The error names a layer that does not fit."""
        builder = cls([InputNormalisation("pixels", image)])
        for place, layer in enumerate(wanted):
            ends = all(isinstance(each, layers.Dense | layers.Dropout) for each in wanted[place:])
            try:
                builder._add(layer, ends)
            except BrisknetError as error:
                raise BrisknetError(
                    f"Layer {place + 1}, {layer!r}, does not fit images of {image}: {error}."
                ) from None
        return builder

    def topology(self, outputs: int, activation: str) -> Topology:
        """Finish the network with an output layer."""
        head = (*self.head, DenseLayer("output", (self._last_of_head,), outputs, activation))
        return Topology(self.stages[0].source.size, head, stages=tuple(self.stages))

    def _add(self, layer: layers.Layer, in_the_head: bool) -> None:
        if isinstance(layer, layers.Dropout):
            name = (self.head or self.stages)[-1].name
            self.dropout[name] = 1 - (1 - self.dropout.get(name, 0)) * (1 - float(layer.rate))
        elif isinstance(layer, layers.Dense) and in_the_head:
            source = (self._last_of_head,)
            self.head.append(
                DenseLayer(self._name("dense"), source, int(layer.units), formula_in(layer))
            )
        else:
            self.stages.append(self._stage(layer, self.stages[-1].result))

    def _stage(self, layer: layers.Layer, source: Extent) -> Stage:
        match layer:
            case layers.Conv2D():
                return convolution_of(layer, self._name("conv"), source)
            case layers.Dense(units):  # other stages follow: it is a filter as large as the image
                whole = Window((source.height, source.width))
                return Convolution(
                    self._name("dense"), source, whole, int(units), formula_in(layer)
                )
            case layers.BatchNorm():
                constants = float(layer.momentum), float(layer.epsilon)
                return Normalisation(self._name("norm"), source, formula_in(layer), *constants)
        assert isinstance(layer, layers.MaxPool2D | layers.AvgPool2D)
        window = window_of(layer.size, layer.stride, layer.padding, source)
        if any(pad >= size for pad, size in zip(window.after, window.size)):
            raise BrisknetError("its padding must be less than its size")
        takes_max = isinstance(layer, layers.MaxPool2D)
        return Pooling(self._name("pool"), source, window, "max" if takes_max else "mean")

    def _name(self, kind: str) -> str:
        self._counts[kind] += 1
        return f"{kind}{self._counts[kind]}"

    @property
    def _last_of_head(self) -> str:
        return self.head[-1].name if self.head else INPUT


def convolution_of(layer: layers.Conv2D, name: str, source: Extent) -> Convolution:
    """Build the stage for a `Conv2D` whose input has the extent `source`."""
    window = window_of(layer.size, layer.stride, layer.padding, source)
    return Convolution(name, source, window, int(layer.filters), formula_in(layer))


def formula_in(layer: Any) -> Formula:
    """Give a layer's activation, which was traced as the layer was made if it was a function."""
    assert isinstance(layer.activation, str | Expression)
    return layer.activation


def window_of(size: Any, stride: Any, padding: Any, source: Extent, dilation: Any = 1) -> Window:
    """Resolve a layer's size, stride and padding, and check that they fit its input."""
    size, stride, dilation = _pair(size), _pair(stride), _pair(dilation)
    span = Window(size, dilation=dilation).span
    if padding == "causal":
        before, after = (0, span[1] - 1), (0, 0)
    elif padding == "same":
        axes = zip(source.shape, span, stride)
        down, across = (max(0, taps - 1 - (length - 1) % step) for length, taps, step in axes)
        before, after = (down // 2, across // 2), (down - down // 2, across - across // 2)
    else:
        before = after = _pair(0 if padding == "valid" else padding)
    window = Window(size, stride, before, after, dilation)
    down, across = window.places(source)
    if min(down, across) < 1:
        raise BrisknetError(
            f"a window of {span[0]}x{span[1]} is larger than its input of "
            f"{source.height}x{source.width} with its padding"
        )
    if window.taps > _MOST_TAPS or down * across > _MOST_PIXELS:
        raise BrisknetError(
            f"a window may cover {_MOST_TAPS:,} pixels, and its result have {_MOST_PIXELS:,}"
        )
    return window


def _pair(value: Any) -> Pair:
    numbers = listed(value)
    return int(numbers[0]), int(numbers[-1])
