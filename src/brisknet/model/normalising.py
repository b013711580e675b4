"""The formulas of batch normalisation, for one value and the figures of its channel."""

from dataclasses import dataclass

from brisknet.model.activations import ACTIVATIONS
from brisknet.model.arithmetic import Arithmetic, Tensor


def sharpness(math: Arithmetic, variance: Tensor, epsilon: Tensor) -> Tensor:
    return 1 / math.sqrt(variance + epsilon)


def running(old: Tensor, new: Tensor, momentum: Tensor, step: Tensor, math: Arithmetic) -> Tensor:
    """A plain mean over the first steps, so that a short run owes nothing to the first guess."""
    share = 1 / (step + 1)
    return old + (new - old) * math.where(share > momentum, share, momentum)


@dataclass(frozen=True)
class Normalise:
    activation: str

    def __call__(self, math: Arithmetic, value: Tensor, *channel: Tensor) -> tuple[Tensor]:
        mean, sharpness, scale, shift = channel
        sums = (value - mean) * (sharpness * scale) + shift
        return (ACTIVATIONS[self.activation].forward(math, sums),)


def slopes(math: Arithmetic, value: Tensor, error: Tensor, *channel: Tensor) -> tuple[Tensor, ...]:
    """Summed over the batch, they are the gradients of the scale and of the shift."""
    mean, sharpness = channel
    return error * (value - mean) * sharpness, error


@dataclass(frozen=True)
class Denormalise:
    """The error at the input, through the activation that made it. It takes the slopes' means."""

    activation: str

    def __call__(
        self, math: Arithmetic, value: Tensor, error: Tensor, *channel: Tensor
    ) -> tuple[Tensor]:
        mean, sharpness, scale, scale_slope, shift_slope = channel
        error = error - shift_slope - (value - mean) * sharpness * scale_slope
        return (ACTIVATIONS[self.activation].backward(math, value, error * (sharpness * scale)),)
