"""From a user's list of layers to a topology. A layer that does not fit its input is named."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from brisknet import layers
from brisknet.allowed import listed
from brisknet.errors import BrisknetError
from brisknet.model.network import INPUT, Dense, Topology
from brisknet.model.stages import (
    Convolution,
    Extent,
    Intake,
    Normalisation,
    Pair,
    Pooling,
    Stage,
    Window,
)

_MOST_TAPS = 1 << 20
_MOST_PIXELS = 1 << 30


@dataclass
class Blueprint:
    stages: list[Stage]
    head: list[Dense] = field(default_factory=list)
    dropout: dict[str, float] = field(default_factory=dict)
    """By the stage or layer that it follows."""
    _counts: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, wanted: Sequence[layers.Layer], image: Extent) -> "Blueprint":
        blueprint = cls([Intake("pixels", image)])
        for place, layer in enumerate(wanted):
            ends = all(isinstance(each, layers.Dense | layers.Dropout) for each in wanted[place:])
            try:
                blueprint._add(layer, ends)
            except BrisknetError as error:
                raise BrisknetError(
                    f"Layer {place + 1}, {layer!r}, does not fit images of {image}: {error}."
                ) from None
        return blueprint

    def topology(self, outputs: int, activation: str) -> Topology:
        head = (*self.head, Dense("output", (self._last_of_head,), outputs, activation))
        return Topology(self.stages[0].source.size, head, stages=tuple(self.stages))

    def _add(self, layer: layers.Layer, in_the_head: bool) -> None:
        if isinstance(layer, layers.Dropout):
            name = (self.head or self.stages)[-1].name
            self.dropout[name] = 1 - (1 - self.dropout.get(name, 0)) * (1 - float(layer.rate))
        elif isinstance(layer, layers.Dense) and in_the_head:
            source = (self._last_of_head,)
            self.head.append(Dense(self._name("dense"), source, int(layer.units), layer.activation))
        else:
            self.stages.append(self._stage(layer, self.stages[-1].result))

    def _stage(self, layer: layers.Layer, source: Extent) -> Stage:
        match layer:
            case layers.Conv2D():
                return convolution_of(layer, self._name("conv"), source)
            case layers.Dense(units):  # other stages follow: it is a filter as large as the image
                whole = Window((source.height, source.width))
                return Convolution(self._name("dense"), source, whole, int(units), layer.activation)
            case layers.BatchNorm():
                constants = float(layer.momentum), float(layer.epsilon)
                return Normalisation(self._name("norm"), source, layer.activation, *constants)
        assert isinstance(layer, layers.MaxPool2D | layers.AvgPool2D)
        window = _window(layer.size, layer.stride, layer.padding, source)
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
    window = _window(layer.size, layer.stride, layer.padding, source)
    return Convolution(name, source, window, int(layer.filters), layer.activation)


def _window(size: Any, stride: Any, padding: Any, source: Extent) -> Window:
    size, stride = _pair(size), _pair(stride)
    if padding == "same":
        axes = zip(source.shape, size, stride)
        down, across = (max(0, taps - 1 - (length - 1) % step) for length, taps, step in axes)
        before, after = (down // 2, across // 2), (down - down // 2, across - across // 2)
    else:
        before = after = _pair(0 if padding == "valid" else padding)
    window = Window(size, stride, before, after)
    down, across = window.places(source)
    if min(down, across) < 1:
        raise BrisknetError(
            f"a window of {size[0]}x{size[1]} is larger than its input of "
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
