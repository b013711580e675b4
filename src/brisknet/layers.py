"""The layers that `NetClassifier`, `NetRegressor` and `ConvNetClassifier` take a list of.

A sample is a row, a sequence of (steps, channels) or an image of (height, width, channels). The
estimator adds the output layer. An `activation` is a name, such as "relu", "gelu" or "identity", or
a function written with `brisknet.math`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral
from typing import Any, ClassVar, Literal, TypeAlias

from brisknet.activations import A_FUNCTION, FUNCTIONS, Function, with_function_traced
from brisknet.allowed import (
    COUNT,
    FRACTION,
    POSITIVE,
    SWITCH,
    Allowed,
    listed,
    number,
    one_of,
    whole,
)

__all__ = [
    "GRU",
    "LSTM",
    "Activation",
    "AvgPool1D",
    "AvgPool2D",
    "BatchNorm",
    "Concat",
    "Conv1D",
    "Conv2D",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "Frozen",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "LayerNorm",
    "MaxPool1D",
    "MaxPool2D",
    "Positions",
    "RMSNorm",
    "Reshape",
    "Residual",
    "SelfAttention",
    "Shared",
    "Upsample",
]

Size: TypeAlias = int | tuple[int, int]
Padding: TypeAlias = Size | Literal["same", "valid"]
Layers: TypeAlias = "Layer | Sequence[Layer]"


def _length_from(least: int) -> Allowed:
    description = f"a whole number of at least {least}, and 2**30 at most"
    return number(description, lambda value: least <= value <= 2**30, Integral)


def _are_layers(value: Any) -> bool:
    return all(isinstance(each, Layer) for each in listed(value))


def _are_branches(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(map(_are_layers, value))


def _is_shape(value: Any) -> bool:
    lengths = listed(value)
    are_known = [_length_from(1).accepts(each) for each in lengths if each != -1]
    return bool(lengths) and all(are_known) and len(lengths) - len(are_known) <= 1


_ALLOWED = {
    **dict.fromkeys(("filters", "units", "groups", "heads", "factor"), COUNT),
    **dict.fromkeys(("size", "stride", "dilation"), _length_from(1).or_pair()),
    **dict.fromkeys(("sequences", "bidirectional", "causal"), SWITCH),
    **dict.fromkeys(("rate", "dropout"), FRACTION),
    **dict.fromkeys(("layers", "shortcut"), Allowed("a layer or a list of layers", _are_layers)),
    "branches": Allowed("a list of layers, or of lists of layers", _are_branches),
    "padding": one_of("same", "valid") | _length_from(0).or_pair(),
    "activation": one_of(*FUNCTIONS) | A_FUNCTION,
    "momentum": number("above 0 and at most 1", lambda value: 0 < value <= 1),
    "epsilon": POSITIVE,
    "tokens": whole(1, 2**24),  # float32 holds no greater whole numbers exactly
    "shape": Allowed("whole numbers above 0, of which one may be -1", _is_shape),
    "name": Allowed("one word", lambda value: isinstance(value, str) and value.isidentifier()),
}
"""The rule for each argument, by its name."""
_ALONG_STEPS = {
    **_ALLOWED,
    **dict.fromkeys(("size", "stride", "dilation"), _length_from(1)),
    "padding": one_of("same", "valid", "causal") | _length_from(0),
}
_NORMAL_FORMS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("layers", "shortcut", "shape"), lambda value: tuple(listed(value))),
    "branches": lambda value: tuple(tuple(listed(each)) for each in value),
    "activation": lambda value: with_function_traced("activation", value),
}
_UNSAID = {"dilation": 1, "groups": 1, "shortcut": ()}
"""The arguments that are neither shown nor stored while they have these values."""


@dataclass(frozen=True, repr=False)
class Layer:
    """The base of all layers, which checks their arguments as they are made.

    `model.assembly` has the function that builds each.
    """

    _rules: ClassVar[Mapping[str, Allowed]] = _ALLOWED

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            self._rules[name].check(f"{type(self).__name__}'s {name}", value)
            if name in _NORMAL_FORMS:
                object.__setattr__(self, name, _NORMAL_FORMS[name](value))
            elif len(several := listed(value)) > 1:
                object.__setattr__(self, name, tuple(several))

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in arguments_of(self).items())
        return f"{type(self).__name__}({given})"


def arguments_of(layer: Layer) -> dict[str, Any]:
    """Give the keywords that make such a layer again."""
    given = ((each.name, getattr(layer, each.name)) for each in fields(layer))
    return {name: value for name, value in given if value != _UNSAID.get(name)}


@dataclass(frozen=True, repr=False)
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
    activation : str or function, default="relu"
        The function applied to each result.
    dilation : int or pair of int, default=1
        The pixels from one of a filter's taps to the next.
    groups : int, default=1
        The groups that the channels and the filters are divided into. A filter sees only its own
        group. With as many groups as channels, the convolution is depthwise.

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
    activation: str | Function = "relu"
    dilation: Size = 1
    groups: int = 1


@dataclass(frozen=True, repr=False)
class Conv1D(Layer):
    """A convolution along the steps of a sequence.

    Parameters
    ----------
    filters : int
        The number of filters, and so of the result's channels.
    size : int, default=3
        The steps that a filter covers.
    stride : int, default=1
        The steps between windows.
    padding : int, "same", "valid" or "causal", default=0
        The zeros at each end. "same" gives a step for each stride, and "valid" is no padding.
        "causal" puts all the zeros first, so that no step sees a later one.
    activation : str or function, default="relu"
        The function applied to each result.
    dilation : int, default=1
        The steps from one of a filter's taps to the next.
    groups : int, default=1
        As in `Conv2D`. With as many groups as channels, the convolution is depthwise.

    Examples
    --------
    >>> from brisknet import NetClassifier
    >>> from brisknet.layers import Conv1D
    >>> model = NetClassifier([Conv1D(16, 5), Conv1D(16, dilation=2, groups=16)])
    """

    _rules = _ALONG_STEPS

    filters: int
    size: int = 3
    stride: int = 1
    padding: int | Literal["same", "valid", "causal"] = 0
    _: KW_ONLY
    activation: str | Function = "relu"
    dilation: int = 1
    groups: int = 1


@dataclass(frozen=True, repr=False)
class _Pool(Layer):
    size: Size = 2
    stride: Size | None = None
    padding: Padding = 0

    def __post_init__(self) -> None:
        if self.stride is None:
            object.__setattr__(self, "stride", self.size)
        super().__post_init__()


class MaxPool2D(_Pool):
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


class AvgPool2D(_Pool):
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


@dataclass(frozen=True, repr=False, kw_only=True)
class BatchNorm(Layer):
    """Batch normalisation: it standardises each channel, and learns a scale and a shift for it.

    Training uses the batch's mean and variance, and prediction uses running ones.

    Parameters
    ----------
    activation : str or function, default="identity"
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

    activation: str | Function = "identity"
    momentum: float = 0.1
    epsilon: float = 1e-5


@dataclass(frozen=True, repr=False)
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


@dataclass(frozen=True, repr=False)
class Dense(Layer):
    """A fully connected layer.

    In a `NetClassifier` or a `NetRegressor` it acts on the last axis, and so on each step or pixel
    alone: put `Flatten` first to join them. A `ConvNetClassifier` flattens by itself.

    Parameters
    ----------
    units : int
        The number of units.
    activation : str or function, default="relu"
        The function applied to each unit's pre-activation.

    Examples
    --------
    >>> from brisknet import ConvNetClassifier
    >>> from brisknet.layers import Conv2D, Dense
    >>> model = ConvNetClassifier([Conv2D(16), Dense(64, activation="tanh")])
    """

    units: int
    _: KW_ONLY
    activation: str | Function = "relu"


class MaxPool1D(_Pool):
    """A pooling that takes the largest value in each window of steps, channel by channel.

    Parameters
    ----------
    size : int, default=2
        The steps in a window.
    stride : int, default=None
        The steps between windows. None means the size.
    padding : int, "same", "valid" or "causal", default=0
        How far a window may pass each end, which must be less than its size.

    Examples
    --------
    >>> from brisknet import NetClassifier
    >>> from brisknet.layers import Conv1D, MaxPool1D
    >>> model = NetClassifier([Conv1D(16), MaxPool1D(4)])
    """

    _rules = _ALONG_STEPS


class AvgPool1D(_Pool):
    """A pooling that takes the mean of each window of steps, in which padding does not count.

    Parameters
    ----------
    size : int, default=2
        The steps in a window.
    stride : int, default=None
        The steps between windows. None means the size.
    padding : int, "same", "valid" or "causal", default=0
        How far a window may pass each end, which must be less than its size.

    Examples
    --------
    >>> from brisknet import NetClassifier
    >>> from brisknet.layers import AvgPool1D, Conv1D
    >>> model = NetClassifier([Conv1D(16), AvgPool1D(4)])
    """

    _rules = _ALONG_STEPS


@dataclass(frozen=True, repr=False)
class GlobalAvgPool(Layer):
    """A pooling that takes each channel's mean over all the steps or pixels, and gives a row.

    Examples
    --------
    >>> from brisknet import NetClassifier
    >>> from brisknet.layers import Conv1D, GlobalAvgPool
    >>> model = NetClassifier([Conv1D(16), GlobalAvgPool()])
    """


@dataclass(frozen=True, repr=False)
class GlobalMaxPool(Layer):
    """A pooling that takes each channel's maximum over all the steps or pixels, and gives a row.

    Examples
    --------
    >>> from brisknet import NetClassifier
    >>> from brisknet.layers import Conv1D, GlobalMaxPool
    >>> model = NetClassifier([Conv1D(16), GlobalMaxPool()])
    """


@dataclass(frozen=True, repr=False)
class Upsample(Layer):
    """A layer that repeats each step, or each pixel along both axes.

    Parameters
    ----------
    factor : int, default=2
        How many times longer each axis becomes.

    Examples
    --------
    >>> from brisknet import NetRegressor
    >>> from brisknet.layers import Conv2D, Upsample
    >>> model = NetRegressor([Conv2D(8, 2, stride=2), Upsample(2), Conv2D(8, padding="same")])
    """

    factor: int = 2


@dataclass(frozen=True, repr=False)
class Flatten(Layer):
    """A layer that makes one row of all of a sample's values.

    Examples
    --------
    >>> from brisknet import NetClassifier
    >>> from brisknet.layers import Conv1D, Dense, Flatten
    >>> model = NetClassifier([Conv1D(16), Flatten(), Dense(32)])
    """


@dataclass(frozen=True, repr=False)
class Reshape(Layer):
    """A layer that gives a sample's values another shape, in the same order.

    Parameters
    ----------
    shape : tuple of int
        The new shape. One length may be -1, which takes what is left.

    Examples
    --------
    >>> from brisknet import NetClassifier
    >>> from brisknet.layers import Conv2D, Reshape
    >>> model = NetClassifier([Reshape((8, 8, 1)), Conv2D(16)])
    """

    shape: Sequence[int]


@dataclass(frozen=True, repr=False)
class Activation(Layer):
    """A layer that only applies an activation.

    Parameters
    ----------
    activation : str or function
        The function applied to each value.

    Examples
    --------
    >>> from brisknet import NetClassifier
    >>> from brisknet.layers import Activation, Dense
    >>> model = NetClassifier([Dense(32, activation="identity"), Activation("gelu")])
    """

    activation: str | Function


@dataclass(frozen=True, repr=False, kw_only=True)
class LayerNorm(Layer):
    """Layer normalisation: it standardises the last axis, and learns a scale and a shift for it.

    Parameters
    ----------
    epsilon : float, default=1e-5
        What is added to the variance before its root is taken.

    Examples
    --------
    >>> from brisknet import NetClassifier
    >>> from brisknet.layers import Dense, LayerNorm
    >>> model = NetClassifier([Dense(32), LayerNorm()])
    """

    epsilon: float = 1e-5


@dataclass(frozen=True, repr=False, kw_only=True)
class RMSNorm(Layer):
    """A normalisation that divides the last axis by its root mean square, and learns a scale.

    Parameters
    ----------
    epsilon : float, default=1e-5
        What is added to the mean square before its root is taken.

    Examples
    --------
    >>> from brisknet import NetClassifier
    >>> from brisknet.layers import Dense, RMSNorm
    >>> model = NetClassifier([Dense(32), RMSNorm()])
    """

    epsilon: float = 1e-5


@dataclass(frozen=True, repr=False)
class Embedding(Layer):
    """A layer that looks up a learnt row for each token, and so adds a last axis.

    Parameters
    ----------
    tokens : int
        How many there are. Its inputs are whole numbers from 0 to one less than this.
    units : int
        The length of each row.

    Examples
    --------
    >>> from brisknet import NetClassifier
    >>> from brisknet.layers import Embedding, GlobalAvgPool
    >>> model = NetClassifier([Embedding(1000, 16), GlobalAvgPool()])
    """

    tokens: int
    units: int


@dataclass(frozen=True, repr=False)
class _Recurrent(Layer):
    units: int
    _: KW_ONLY
    sequences: bool = False
    bidirectional: bool = False


class GRU(_Recurrent):
    """A gated recurrent unit, with PyTorch's equations. Its state starts at zero.

    Parameters
    ----------
    units : int
        The width of its state.
    sequences : bool, default=False
        Give the state at every step, and not only the last state.
    bidirectional : bool, default=False
        Run a second one backwards too, which doubles the channels.

    Examples
    --------
    >>> from brisknet import NetClassifier
    >>> from brisknet.layers import GRU
    >>> model = NetClassifier([GRU(32, sequences=True), GRU(32)])
    """


class LSTM(_Recurrent):
    """A long short-term memory, with PyTorch's equations. Its state starts at zero.

    Parameters
    ----------
    units : int
        The width of its state.
    sequences : bool, default=False
        Give the state at every step, and not only the last state.
    bidirectional : bool, default=False
        Run a second one backwards too, which doubles the channels.

    Examples
    --------
    >>> from brisknet import NetClassifier
    >>> from brisknet.layers import LSTM
    >>> model = NetClassifier([LSTM(32, bidirectional=True)])
    """


@dataclass(frozen=True, repr=False)
class SelfAttention(Layer):
    """Multi-head attention among the steps of a sequence, which keeps its shape.

    Parameters
    ----------
    heads : int, default=1
        The number of heads, which must divide the channels.
    causal : bool, default=False
        Let no step attend to a later one.
    dropout : float, default=0.0
        The share of the attention weights that training zeroes.

    Examples
    --------
    >>> from brisknet import NetClassifier
    >>> from brisknet.layers import Dense, Positions, SelfAttention
    >>> model = NetClassifier([Dense(32), Positions(), SelfAttention(4)])
    """

    heads: int = 1
    _: KW_ONLY
    causal: bool = False
    dropout: float = 0.0


@dataclass(frozen=True, repr=False)
class Positions(Layer):
    """A layer that adds a learnt row to each step or pixel, so that attention can tell them apart.

    Examples
    --------
    >>> from brisknet import NetClassifier
    >>> from brisknet.layers import Embedding, Positions, SelfAttention
    >>> model = NetClassifier([Embedding(1000, 32), Positions(), SelfAttention(4)])
    """


@dataclass(frozen=True, repr=False)
class Residual(Layer):
    """A residual block: the sum of its input and of what some layers make of it.

    Parameters
    ----------
    layers : list of layers
        The branch, which must give the shape of the shortcut.
    shortcut : list of layers, default=()
        What the input goes through before it is added, if its shape must change.

    Examples
    --------
    >>> from brisknet import NetClassifier
    >>> from brisknet.layers import Dense, Residual
    >>> model = NetClassifier([Dense(32), Residual([Dense(64), Dense(32, activation="identity")])])
    """

    layers: Layers
    _: KW_ONLY
    shortcut: Layers = ()


@dataclass(frozen=True, repr=False)
class Concat(Layer):
    """Several branches from one input, whose results are joined along the last axis.

    Parameters
    ----------
    branches : list of lists of layers
        The layers of each branch. An empty list passes the input on as it is.

    Examples
    --------
    >>> from brisknet import NetClassifier
    >>> from brisknet.layers import Concat, Dense
    >>> model = NetClassifier([Concat([[Dense(64), Dense(16)], []])])
    """

    branches: Sequence[Layers]


@dataclass(frozen=True, repr=False)
class Shared(Layer):
    """Layers whose weights are the same wherever a `Shared` of this name stands.

    Without it, a layer that stands in a list twice has two sets of weights.

    Parameters
    ----------
    name : str
        The name, with which those of its weights begin.
    layers : list of layers
        The layers, which must be the same at each use.

    Examples
    --------
    >>> from brisknet import NetClassifier
    >>> from brisknet.layers import Dense, Shared
    >>> model = NetClassifier([Dense(32), *[Shared("step", Dense(32))] * 3])
    """

    name: str
    layers: Layers


@dataclass(frozen=True, repr=False)
class Frozen(Layer):
    """Layers whose weights training leaves as they are.

    To fine-tune a fitted model, freeze some of its layers and fit it again with `warm_start`.

    Parameters
    ----------
    layers : list of layers
        The layers. A `BatchNorm` among them uses its running statistics, and keeps them.

    Examples
    --------
    >>> from brisknet import NetClassifier
    >>> from brisknet.layers import Dense, Frozen
    >>> model = NetClassifier([Frozen([Dense(64), Dense(64)]), Dense(16)])
    """

    layers: Layers
