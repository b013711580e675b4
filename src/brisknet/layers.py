"""The layers that a `ConvNetClassifier` takes a list of as its `architecture`.

The classifier adds the output layer, and flattens the images where a `Dense` layer needs it.
A size, stride or padding is one number, or a pair for height and width.
"""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Literal, TypeAlias, get_args

from brisknet.allowed import COUNT, FRACTION, POSITIVE, Allowed, listed, number, one_of

__all__ = ["AvgPool2D", "BatchNorm", "Conv2D", "Dense", "Dropout", "MaxPool2D"]

Activation = Literal["identity", "logistic", "tanh", "relu"]
Size: TypeAlias = int | tuple[int, int]
Padding: TypeAlias = Size | Literal["same", "valid"]


def _sides_from(least: int) -> Allowed:
    description = f"a whole number of at least {least}, and 2**30 at most"
    return number(description, lambda value: least <= value <= 2**30, Integral).or_pair()


_ALLOWED = {
    **dict.fromkeys(("filters", "units"), COUNT),
    **dict.fromkeys(("size", "stride"), _sides_from(1)),
    "padding": one_of("same", "valid") | _sides_from(0),
    "activation": one_of(*get_args(Activation)),
    "rate": FRACTION,
    "momentum": number("above 0 and at most 1", lambda value: 0 < value <= 1),
    "epsilon": POSITIVE,
}


@dataclass(frozen=True)
class Layer:
    """The base of all layers, which checks their arguments as they are made."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            _ALLOWED[name].check(f"{type(self).__name__}'s {name}", value)
            if len(several := listed(value)) > 1:
                object.__setattr__(self, name, tuple(several))


@dataclass(frozen=True)
class Conv2D(Layer):
    """A convolution, with a bias and an activation for each of its filters.

    Parameters
    ----------
    filters : int
        The number of filters, and so of the result's channels.
    size : int or pair of int, default=3
        The filters' height and width.
    stride : int or pair of int, default=1
        The step between windows.
    padding : int, pair of int, "same" or "valid", default=0
        The zeros on each side. "same" gives a pixel for each stride, and "valid" is no padding.
    activation : {"identity", "logistic", "tanh", "relu"}, default="relu"
        The function applied to each result.

    Examples
    --------
    >>> from brisknet import ConvNetClassifier
    >>> from brisknet.layers import Conv2D
    >>> model = ConvNetClassifier([Conv2D(16, 5, padding="same"), Conv2D(32, stride=2)])
    """

    filters: int
    size: Size = 3
    stride: Size = 1
    padding: Padding = 0
    _: KW_ONLY
    activation: Activation = "relu"


@dataclass(frozen=True)
class _Pool2D(Layer):
    size: Size = 2
    stride: Size | None = None
    padding: Padding = 0

    def __post_init__(self) -> None:
        if self.stride is None:
            object.__setattr__(self, "stride", self.size)
        super().__post_init__()


class MaxPool2D(_Pool2D):
    """A pooling that takes the largest value in each window, channel by channel.

    Parameters
    ----------
    size : int or pair of int, default=2
        The window's height and width.
    stride : int or pair of int, default=None
        The step between windows. None means the size, so that they do not overlap.
    padding : int, pair of int, "same" or "valid", default=0
        How far a window may pass each edge, which must be less than its size.

    Examples
    --------
    >>> from brisknet import ConvNetClassifier
    >>> from brisknet.layers import Conv2D, MaxPool2D
    >>> model = ConvNetClassifier([Conv2D(16), MaxPool2D(3, stride=2)])
    """


class AvgPool2D(_Pool2D):
    """A pooling that takes the mean of each window, in which padding does not count.

    Parameters
    ----------
    size : int or pair of int, default=2
        The window's height and width.
    stride : int or pair of int, default=None
        The step between windows. None means the size, so that they do not overlap.
    padding : int, pair of int, "same" or "valid", default=0
        How far a window may pass each edge, which must be less than its size.

    Examples
    --------
    >>> from brisknet import ConvNetClassifier
    >>> from brisknet.layers import AvgPool2D, Conv2D
    >>> model = ConvNetClassifier([Conv2D(16), AvgPool2D(2)])
    """


@dataclass(frozen=True, kw_only=True)
class BatchNorm(Layer):
    """Batch normalisation: it standardises each channel, and learns a scale and a shift for it.

    Training uses the batch's mean and variance, and prediction uses running ones.

    Parameters
    ----------
    activation : {"identity", "logistic", "tanh", "relu"}, default="identity"
        The function applied afterwards. To normalise before an activation, give that to this layer
        and "identity" to the one before.
    momentum : float, default=0.1
        How far each batch moves the running statistics, as in PyTorch: above 0 and at most 1.
    epsilon : float, default=1e-5
        What is added to the variance before its root is taken.

    Examples
    --------
    >>> from brisknet import ConvNetClassifier
    >>> from brisknet.layers import BatchNorm, Conv2D
    >>> model = ConvNetClassifier([Conv2D(16, activation="identity"), BatchNorm(activation="relu")])
    """

    activation: Activation = "identity"
    momentum: float = 0.1
    epsilon: float = 1e-5


@dataclass(frozen=True)
class Dropout(Layer):
    """Dropout: in training it zeroes some of the values that the layer before it gives.

    The others are scaled up to keep their mean, so prediction needs no correction.

    Parameters
    ----------
    rate : float, default=0.5
        The fraction of the values that is zeroed.

    Examples
    --------
    >>> from brisknet import ConvNetClassifier
    >>> from brisknet.layers import Conv2D, Dense, Dropout
    >>> model = ConvNetClassifier([Conv2D(16), Dense(64), Dropout(0.25)])
    """

    rate: float = 0.5


@dataclass(frozen=True)
class Dense(Layer):
    """A fully connected layer, whose units each see every value of the layer before.

    Parameters
    ----------
    units : int
        The number of units.
    activation : {"identity", "logistic", "tanh", "relu"}, default="relu"
        The function applied to each unit's pre-activation.

    Examples
    --------
    >>> from brisknet import ConvNetClassifier
    >>> from brisknet.layers import Conv2D, Dense
    >>> model = ConvNetClassifier([Conv2D(16), Dense(64, activation="tanh")])
    """

    units: int
    _: KW_ONLY
    activation: Activation = "relu"
