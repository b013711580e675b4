"""The stages that take an image to the features that a network's dense layers read.

Images are (height, width, channels). They are flattened in that order. A stage names its
parameters by *role*, such as "weights". `is_sound` checks a stage that came from a file.
"""

import math
from dataclasses import dataclass
from operator import lt
from typing import Literal, TypeAlias

from brisknet.model.embedding import Shapes
from brisknet.model.formulas import Formula, is_activation
from brisknet.model.winograd import Winograd

Pair: TypeAlias = tuple[int, int]
"""A number for the height, then one for the width."""


@dataclass(frozen=True)
class Extent:
    """The shape of one image."""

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
    """The size, stride and padding of a convolution's or a pooling's sliding window."""

    size: Pair
    stride: Pair = (1, 1)
    before: Pair = (0, 0)
    """The padding at the top and left, as `after` is that at the bottom and right."""
    after: Pair = (0, 0)
    dilation: Pair = (1, 1)
    """The pixels from one tap to the next."""

    @property
    def span(self) -> Pair:
        """The pixels from its first tap to its last, along each axis."""
        down, across = ((size - 1) * apart + 1 for size, apart in zip(self.size, self.dilation))
        return down, across

    @property
    def taps(self) -> int:
        """The number of pixels that it covers."""
        return math.prod(self.size)

    def is_sound(self) -> bool:
        lengths = self.size + self.stride + self.dilation
        return min(lengths) > 0 and min(self.before + self.after) >= 0

    def places(self, source: Extent) -> Pair:
        """Count the window's positions along each axis.

        Less than one means that it does not fit.
        """
        axes = zip(source.shape, self.span, self.stride, self.before, self.after)
        down, across = (
            (before + length + after - size) // stride + 1
            for length, size, stride, before, after in axes
        )
        return down, across


@dataclass(frozen=True)
class _Stage:
    """What all stages have: a name, and the extents of their input and their result."""

    name: str
    source: Extent

    @property
    def result(self) -> Extent:
        return self.source

    def shapes(self) -> Shapes:
        """Return the parameters' shapes, by role."""
        return {}

    def learnt(self) -> tuple[str, ...]:
        """Return the roles of the parameters that the optimiser updates."""
        return ()

    def multiply_adds(self) -> int:
        return self.source.size

    def is_sound(self) -> bool:
        return min(self.result.shape) > 0

    def parameter(self, role: str) -> str:
        return f"{self.name}.{role}"


@dataclass(frozen=True)
class InputNormalisation(_Stage):
    """The first stage, which computes (pixel - mean) / scale, channel by channel."""

    activation = "identity"

    def shapes(self) -> Shapes:
        return dict.fromkeys(("mean", "scale"), (self.source.channels,))


@dataclass(frozen=True)
class Convolution(_Stage):
    """A stage that computes activation(correlation with each filter + bias), padding with zeros."""

    window: Window
    filters: int
    activation: Formula = "identity"
    domain: Winograd | None = None
    """If set, the weights are Winograd-transformed filters, which need have no equivalent in
    space."""
    pruned: bool = False
    """Weights that are zero stay so."""
    depthwise: bool = False
    """Each channel has one filter, which sees no other channel."""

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
        is_plain = self.window.stride == self.window.dilation == (1, 1) and not self.depthwise
        return is_plain and height == width > 1

    @property
    def patches(self) -> Window:
        """The window of Winograd's input patches, padded so that they cover the result."""
        assert self.domain
        side, step, (bottom, right) = self.domain.side, self.domain.outputs, self.window.after
        return Window(
            (side, side), (step, step), self.window.before, (bottom + step - 1, right + step - 1)
        )

    def shapes(self) -> Shapes:
        size = (self.domain.side,) * 2 if self.domain else self.window.size
        channels = () if self.depthwise else (self.source.channels,)
        return {"weights": (*size, *channels, self.filters), "bias": (self.filters,)}

    def learnt(self) -> tuple[str, ...]:
        return ("weights", "bias")

    def is_sound(self) -> bool:
        domain, fits = self.domain, self.window.is_sound() and is_activation(self.activation)
        fits &= not self.depthwise or self.filters == self.source.channels
        if fits and domain:
            fits = self.suits_winograd and domain.taps == self.window.size[0] and domain.is_sound()
        return fits and super().is_sound()

    def multiply_adds(self) -> int:
        """Count them for the direct method."""
        return self.result.size * self.window.taps * (1 if self.depthwise else self.source.channels)


@dataclass(frozen=True)
class Pooling(_Stage):
    """A stage that takes the maximum or mean of the part of each window inside the image."""

    window: Window
    takes: Literal["max", "mean"]
    activation = "identity"

    @property
    def result(self) -> Extent:
        return Extent(*self.window.places(self.source), self.source.channels)

    def is_sound(self) -> bool:
        window = self.window
        always_inside = all(map(lt, window.before + window.after, window.size * 2))
        is_plain = window.dilation == (1, 1)
        return window.is_sound() and always_inside and is_plain and super().is_sound()


@dataclass(frozen=True)
class Normalisation(_Stage):
    """Batch normalisation, channel by channel.

    It computes activation((value - mean) / sqrt(variance + epsilon) * scale + shift). Training
    takes the mean and variance of the batch, and keeps running ones for prediction.
    """

    activation: Formula = "identity"
    momentum: float = 0.1
    epsilon: float = 1e-5

    def shapes(self) -> Shapes:
        return dict.fromkeys(("scale", "shift", "mean", "variance"), (self.source.channels,))

    def learnt(self) -> tuple[str, ...]:
        return ("scale", "shift")


Stage: TypeAlias = InputNormalisation | Convolution | Pooling | Normalisation


def is_sound(stages: tuple[Stage, ...], image: tuple[int, ...] | None) -> bool:
    """Say whether stages from a file follow on from such images, and from each other."""
    if not stages or image is None:
        return not stages and image is None
    sources = [Extent(*image), *(stage.result for stage in stages)]
    return len({stage.name for stage in stages}) == len(stages) and all(
        stage.source == source
        and isinstance(stage, InputNormalisation) == (not place)
        and stage.is_sound()
        for place, (stage, source) in enumerate(zip(stages, sources))
    )
