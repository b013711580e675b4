"""The stages that take an image to the features that a network's dense layers read.

Images are (height, width, channels). They are flattened in that order.
"""

import math
from dataclasses import dataclass
from operator import lt
from typing import Literal, TypeAlias

from brisknet.model.embedding import Shapes
from brisknet.model.formulas import ACTIVATIONS
from brisknet.model.winograd import Winograd

Pair: TypeAlias = tuple[int, int]
"""Down, then across."""


@dataclass(frozen=True)
class Extent:
    height: int
    width: int
    channels: int

    def __str__(self) -> str:
        return "x".join(map(str, self.shape))

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def pixels(self) -> int:
        return self.height * self.width

    @property
    def size(self) -> int:
        return self.pixels * self.channels


@dataclass(frozen=True)
class Window:
    size: Pair
    stride: Pair = (1, 1)
    before: Pair = (0, 0)
    """With `after`, how far it may pass the edges of the image."""
    after: Pair = (0, 0)

    @property
    def taps(self) -> int:
        return math.prod(self.size)

    def is_sound(self) -> bool:
        return min(self.size + self.stride) > 0 and min(self.before + self.after) >= 0

    def places(self, source: Extent) -> Pair:
        """How many it can take along each axis. Less than one means that it does not fit."""
        axes = zip(source.shape, self.size, self.stride, self.before, self.after)
        down, across = (
            (before + length + after - size) // stride + 1
            for length, size, stride, before, after in axes
        )
        return down, across


@dataclass(frozen=True)
class _Stage:
    name: str
    source: Extent

    @property
    def result(self) -> Extent:
        return self.source

    def shapes(self) -> Shapes:
        """By role."""
        return {}

    def learnt(self) -> tuple[str, ...]:
        return ()

    def multiply_adds(self) -> int:
        return self.source.size

    def is_sound(self) -> bool:
        return min(self.result.shape) > 0

    def parameter(self, role: str) -> str:
        return f"{self.name}.{role}"


@dataclass(frozen=True)
class InputNormalisation(_Stage):
    """The first stage: (pixel - mean) / scale, channel by channel."""

    activation = "identity"

    def shapes(self) -> Shapes:
        return dict.fromkeys(("mean", "scale"), (self.source.channels,))


@dataclass(frozen=True)
class Convolution(_Stage):
    """activation(correlation with each filter + bias), with zeros beyond the edges."""

    window: Window
    filters: int
    activation: str = "identity"
    domain: Winograd | None = None
    """The weights are transformed filters, which need have no equivalent in space."""
    pruned: bool = False
    """Weights that are zero stay so."""

    @property
    def result(self) -> Extent:
        return Extent(*self.window.places(self.source), self.filters)

    @property
    def weights(self) -> str:
        return self.parameter("weights")

    @property
    def bias(self) -> str:
        return self.parameter("bias")

    @property
    def suits_winograd(self) -> bool:
        height, width = self.window.size
        return self.window.stride == (1, 1) and height == width > 1

    @property
    def patches(self) -> Window:
        """Of a layer in Winograd's domain: enough of them to cover the result."""
        assert self.domain
        side, step, (bottom, right) = self.domain.side, self.domain.outputs, self.window.after
        return Window(
            (side, side), (step, step), self.window.before, (bottom + step - 1, right + step - 1)
        )

    def shapes(self) -> Shapes:
        size = (self.domain.side,) * 2 if self.domain else self.window.size
        return {"weights": (*size, self.source.channels, self.filters), "bias": (self.filters,)}

    def learnt(self) -> tuple[str, ...]:
        return ("weights", "bias")

    def is_sound(self) -> bool:
        domain, fits = self.domain, self.window.is_sound() and self.activation in ACTIVATIONS
        if fits and domain:
            fits = self.suits_winograd and domain.taps == self.window.size[0] and domain.is_sound()
        return fits and super().is_sound()

    def multiply_adds(self) -> int:
        """By the direct method."""
        return self.result.size * self.window.taps * self.source.channels


@dataclass(frozen=True)
class Pooling(_Stage):
    """Over the part of each window that lies inside the image."""

    window: Window
    takes: Literal["max", "mean"]
    activation = "identity"

    @property
    def result(self) -> Extent:
        return Extent(*self.window.places(self.source), self.source.channels)

    def is_sound(self) -> bool:
        window = self.window
        always_inside = all(map(lt, window.before + window.after, window.size * 2))
        return window.is_sound() and always_inside and super().is_sound()


@dataclass(frozen=True)
class Normalisation(_Stage):
    """activation((value - mean) / sqrt(variance + epsilon) * scale + shift), channel by channel.

    Training takes the mean and variance of the batch, and keeps running ones for prediction.
    """

    activation: str = "identity"
    momentum: float = 0.1
    epsilon: float = 1e-5

    def shapes(self) -> Shapes:
        return dict.fromkeys(("scale", "shift", "mean", "variance"), (self.source.channels,))

    def learnt(self) -> tuple[str, ...]:
        return ("scale", "shift")


Stage: TypeAlias = InputNormalisation | Convolution | Pooling | Normalisation


def is_sound(stages: tuple[Stage, ...], image: tuple[int, ...] | None) -> bool:
    """Whether stages that came from a file follow on from such images, and from each other."""
    if not stages or image is None:
        return not stages and image is None
    sources = [Extent(*image), *(stage.result for stage in stages)]
    return len({stage.name for stage in stages}) == len(stages) and all(
        stage.source == source
        and isinstance(stage, InputNormalisation) == (not place)
        and stage.is_sound()
        for place, (stage, source) in enumerate(zip(stages, sources))
    )
