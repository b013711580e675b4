"""An arithmetic that computes nothing, and records a formula for an exporter to translate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from brisknet.model.activations import ACTIVATIONS
from brisknet.model.arithmetic import Tensor, clip
from brisknet.model.network import Dense


def _recording(operation: str) -> Callable[..., Any]:
    return lambda *operands: Expression(operation, operands)


def _reflected(operation: str) -> Callable[..., Any]:
    return lambda right, left: Expression(operation, (left, right))


class _Operators:
    __add__, __radd__ = _recording("add"), _reflected("add")
    __sub__, __rsub__ = _recording("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _recording("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _recording("divide"), _reflected("divide")
    __lt__, __gt__ = _recording("less"), _recording("greater")
    __neg__, __abs__ = _recording("negate"), _recording("abs")


@dataclass(frozen=True, eq=False)
class Variable(_Operators):
    """A value that the target already has: the name of a tensor, or an element of a C array."""

    name: str


@dataclass(frozen=True, eq=False)
class Expression(_Operators):
    operation: str
    operands: tuple["Traced", ...]


Traced: TypeAlias = Variable | Expression | float


class _Tracing:
    """An `Arithmetic`, with the three more functions that encoding needs."""

    where = staticmethod(_recording("where"))
    exp = staticmethod(_recording("exp"))
    log = staticmethod(_recording("log"))
    tanh = staticmethod(_recording("tanh"))
    sin = staticmethod(_recording("sin"))
    cos = staticmethod(_recording("cos"))
    sqrt = staticmethod(_recording("sqrt"))
    round = staticmethod(_recording("round"))
    row_max = staticmethod(_recording("row_max"))
    row_sum = staticmethod(_recording("row_sum"))
    equal = staticmethod(_recording("equal"))
    is_nan = staticmethod(_recording("is_nan"))
    remainder = staticmethod(_recording("remainder"))


TRACING = _Tracing()


def activated(layer: Dense, sums: Tensor) -> Tensor:
    limited = sums if layer.limit is None else clip(TRACING, sums, layer.limit)
    return ACTIVATIONS[layer.activation].forward(TRACING, limited)


def between(low: float, value: Tensor, high: float) -> Tensor:
    return TRACING.where(value < low, low, TRACING.where(value > high, high, value))
