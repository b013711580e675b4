"""Operations on each value alone: arithmetic, comparisons, activations and dropout.

Whole numbers are floats too, and truth is 1 or 0. At a corner, the gradient is PyTorch's.
"""

import inspect
import math
from collections.abc import Callable
from typing import Any

from brisknet import math as bm
from brisknet.errors import BrisknetError
from brisknet.expressions import SYMBOLIC
from brisknet.formats.pytorch.operations.table import operation
from brisknet.formats.pytorch.tracing import Call
from brisknet.formats.pytorch.values import Value, length, mapped
from brisknet.model import blocks
from brisknet.model.formulas import ACTIVATIONS

_SELU = 1.6732632423543772, 1.0507009873554805


def _floor(x: Any) -> Any:
    return bm.round(x) - (bm.round(x) > x)


def _trunc(x: Any) -> Any:
    return bm.where(x < 0, -_floor(-x), _floor(x))


def _between(x: Any, low: Any, high: Any) -> Any:
    return bm.where(x <= low, low, bm.where(x >= high, high, x))


def _expm1(x: Any) -> Any:
    return bm.where(abs(x) < 0.01, x * (1 + x * (1 / 2 + x * (1 / 6))), bm.exp(x) - 1)


def _elu(x: Any, alpha: Any, scale: Any, input_scale: Any) -> Any:
    return scale * bm.where(x > 0, x, alpha * (bm.exp(bm.minimum(x, 0) * input_scale) - 1))


def _power(x: Any, exponent: Any) -> Any:
    if isinstance(exponent, float):
        return x**exponent
    parity = abs(exponent - 2 * bm.round(exponent / 2))  # a whole power may be of a negative base
    size = bm.where((parity == 0) | (parity == 1), abs(x), x) ** exponent
    return bm.where(exponent == 0, 1, bm.where((parity == 1) & (x < 0), -size, size))


def _either(first_if: Any, second_if: Any, first: Any, second: Any) -> Any:
    return bm.where(first_if, first, bm.where(second_if, second, 0.5 * (first + second)))


FORMULAS: dict[str, Callable[..., Any]] = {
    "add": lambda x, other, alpha=1: x + alpha * other,
    "sub subtract": lambda x, other, alpha=1: x - alpha * other,
    "rsub": lambda x, other, alpha=1: other - alpha * x,
    "mul multiply": lambda x, other: x * other,
    "floor_divide __floordiv__": lambda x, other: _floor(x / other),
    "remainder": lambda x, other: x - other * _floor(x / other),
    "fmod": lambda x, other: x - other * _trunc(x / other),
    "addcmul": lambda x, tensor1, tensor2, value: x + value * tensor1 * tensor2,
    "addcdiv": lambda x, tensor1, tensor2, value: x + value * tensor1 / tensor2,
    "lerp": lambda x, end, weight: x + weight * (end - x),
    "pow": _power,
    "neg negative": lambda x: -x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / bm.sqrt(x),
    "abs absolute": lambda x: abs(x),
    "sign sgn": lambda x: bm.sign(x),
    "square": lambda x: bm.square(x),
    "sqrt": lambda x: bm.sqrt(x),
    "exp": lambda x: bm.exp(x),
    "exp2": lambda x: bm.exp(x * math.log(2)),
    "expm1": _expm1,
    "log": lambda x: bm.log(x),
    "log2": lambda x: bm.log(x) * (1 / math.log(2)),
    "log10": lambda x: bm.log(x) * (1 / math.log(10)),
    "log1p": lambda x: bm.log1p(x),
    "sin": lambda x: bm.sin(x),
    "cos": lambda x: bm.cos(x),
    "tan": lambda x: bm.sin(x) / bm.cos(x),
    "sinh": lambda x: 0.5 * (_expm1(x) - _expm1(-x)),
    "cosh": lambda x: 0.5 * (bm.exp(x) + bm.exp(-x)),
    "erf": lambda x: bm.erf(x),
    "round": lambda x: bm.round(x),
    "floor": _floor,
    "ceil": lambda x: -_floor(-x),
    "trunc": _trunc,
    "detach": lambda x: bm.stop_gradient(x),
    "maximum": lambda x, other: _either(x > other, x < other, x, other),
    "minimum": lambda x, other: _either(x < other, x > other, x, other),
    "clamp clip clamp_min clamp_max": lambda x, min=None, max=None: bm.clip(x, min, max),
    "masked_fill": lambda x, mask, value: bm.where(mask, value, x),
    "eq": lambda x, other: x == other,
    "ne not_equal": lambda x, other: x != other,
    "lt less": lambda x, other: x < other,
    "le less_equal": lambda x, other: x <= other,
    "gt greater": lambda x, other: x > other,
    "ge greater_equal": lambda x, other: x >= other,
    "logical_and": lambda x, other: x & other,
    "logical_or": lambda x, other: x | other,
    "logical_xor": lambda x, other: (x != 0) != (other != 0),
    "logical_not": lambda x: ~x,
    "relu": lambda x: bm.relu(x),
    "relu6": lambda x: _between(x, 0, 6),
    "leaky_relu": lambda x, negative_slope: bm.where(x > 0, x, negative_slope * x),
    "threshold": lambda x, threshold, value: bm.where(x <= threshold, value, x),
    "elu": _elu,
    "selu": lambda x: _elu(x, *_SELU, 1),
    "celu": lambda x, alpha: _elu(x, alpha, 1, 1 / alpha),
    "sigmoid": lambda x: bm.sigmoid(x),
    "log_sigmoid": lambda x: -bm.softplus(-x),
    "tanh": lambda x: bm.tanh(x),
    "silu": lambda x: x * bm.sigmoid(x),
    "mish": lambda x: x * bm.tanh(bm.softplus(x)),
    "softplus": lambda x, beta, threshold: bm.where(
        x * beta > threshold, x, bm.softplus(x * beta) / beta
    ),
    "hardtanh": lambda x, min_val, max_val: _between(x, min_val, max_val),
    "hardsigmoid": lambda x: _between(x * (1 / 6) + 0.5, 0, 1),
    "hardswish": lambda x: x * _between(x * (1 / 6) + 0.5, 0, 1),
    "hardshrink": lambda x, lambd: bm.where(abs(x) > lambd, x, 0),
    "softshrink": lambda x, lambd: bm.where(abs(x) > lambd, x - lambd * bm.sign(x), 0),
}
"""Formulas of an operation's arguments, by the names of the operations that they serve."""


def _enter(names: str, formula: Callable[..., Any]) -> None:
    def lowered(x: Any, **given: Any) -> Value:
        return mapped(lambda x, *rest: formula(x, **dict(zip(given, rest))), x, *given.values())

    lowered.__signature__ = inspect.signature(formula)  # type: ignore[attr-defined]
    operation(*names.split())(lowered)


for _names, _formula in FORMULAS.items():
    _enter(_names, _formula)


@operation("div", "divide", "true_divide")
def divide(x: Any, other: Any, rounding_mode: str | None = None) -> Value:
    rounded = {None: lambda it: it, "floor": _floor, "trunc": _trunc}[rounding_mode]
    return mapped(lambda x, other: rounded(x / other), x, other)


@operation("where")
def where(condition: Value, self: Any = None, other: Any = None) -> Value:
    if self is None:
        raise BrisknetError("the shape of its result depends on the data")
    return mapped(bm.where, condition, self, other)


@operation("__and__", "__or__", "__xor__", *(f"bitwise_{it}" for it in ("and", "or", "xor", "not")))
def bitwise(x: Value, call: Call, other: Any = None) -> Value:
    if str(call.result.dtype) != "torch.bool":
        raise BrisknetError("it takes only truth values")
    name = call.pure_name.strip("_").removeprefix("bitwise_")
    return mapped(FORMULAS[f"logical_{name}"], x, *([] if other is None else [other]))


@operation("to", "_to_copy", "type_as")
def converted(x: Value, call: Call, **_: Any) -> Value:
    old, new = call.first.result.dtype, call.result.dtype
    if str(new) == "torch.bool":
        return x if old == new else mapped(lambda x: x != 0, x)
    if old != new and (new.itemsize < 4 or new.is_complex):
        raise BrisknetError(f"it has no type {new}")
    return mapped(_trunc, x) if old.is_floating_point and not new.is_floating_point else x


@operation("gelu")
def gelu(x: Value, approximate: str) -> Value:
    if approximate == "none":
        return mapped(lambda x: ACTIVATIONS["gelu"](SYMBOLIC, x), x)
    slope = 2 * math.sqrt(2 / math.pi)  # since (1 + tanh(u)) / 2 is sigmoid(2 u)
    return mapped(lambda x: x * bm.sigmoid(x * (slope + slope * 0.044715 * x * x)), x)


@operation("prelu")
def prelu(x: Value, weight: Value) -> Value:
    slopes = weight.reshaped((*weight.shape, *[1] * (x.rank - 2))) if x.rank > 1 else weight
    return mapped(lambda x, slope: bm.where(x > 0, x, slope * x), x, slopes)


@operation("dropout")
def dropout(x: Value, p: float, train: bool = True) -> Value:
    if not (train and p):
        return x
    if not x.batch:
        raise BrisknetError("it drops out values that all samples share")
    if p >= 1:
        raise BrisknetError("its rate must be below 1")
    return x.holding(blocks.dropout(x.for_each_sample(x.axes()), p), x.axes())


@operation("feature_dropout")
def channel_dropout(x: Value, p: float, train: bool) -> Value:
    if not (train and p):
        return x
    x.require_apart(*range(2, x.rank))
    axis = x.lying(0, 1)
    ones = x.builder.full((length(axis),), 1, batched=True)
    kept = dropout(x.holding(ones, [axis], (*x.shape[:2], *[1] * (x.rank - 2))), p)
    return mapped(lambda x, factor: x * factor, x, kept)


@operation("bernoulli")
def bernoulli(x: Value, p: Any = None) -> Value:
    """Draw ones and zeros, as stochastic depth does, by dropping out some ones."""
    if not isinstance(p, float):
        raise BrisknetError("it needs one fixed probability")
    ones = x.builder.full(tuple(map(length, x.axes())), 1)
    return mapped(lambda kept: kept > 0, dropout(x.holding(ones, x.axes()), 1 - p))
