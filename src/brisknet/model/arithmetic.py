"""The namespace that formulas are written in, so that each is written once.

A formula uses Python's operators and the functions of an `Arithmetic`. Given `NUMPY` it computes
on arrays; given the kernel generator's namespace it emits vector code.
"""

from typing import Any, Protocol, TypeAlias

import numpy as np

Tensor: TypeAlias = Any
"""A NumPy array of (samples, units), a value in a kernel, or a plain number."""


class Arithmetic(Protocol):
    def where(self, condition: Tensor, chosen: Tensor, otherwise: Tensor, /) -> Tensor: ...
    def exp(self, value: Tensor, /) -> Tensor: ...
    def log(self, value: Tensor, /) -> Tensor: ...
    def tanh(self, value: Tensor, /) -> Tensor: ...
    def sin(self, value: Tensor, /) -> Tensor: ...
    def cos(self, value: Tensor, /) -> Tensor: ...
    def sqrt(self, value: Tensor, /) -> Tensor: ...
    def round(self, value: Tensor, /) -> Tensor: ...
    def row_max(self, value: Tensor, /) -> Tensor: ...
    def row_sum(self, value: Tensor, /) -> Tensor: ...


class _NumpyArithmetic:
    where = staticmethod(np.where)
    exp = np.exp
    log = np.log
    tanh = np.tanh
    sin = np.sin
    cos = np.cos
    sqrt = np.sqrt
    round = np.rint

    def row_max(self, value: Tensor) -> Tensor:
        return value.max(axis=-1, keepdims=True)

    def row_sum(self, value: Tensor) -> Tensor:
        return value.sum(axis=-1, keepdims=True)


NUMPY: Arithmetic = _NumpyArithmetic()


def clip(math: Arithmetic, value: Tensor, limit: Tensor) -> Tensor:
    """To between -limit and limit. NaN stays NaN."""
    return math.where(value > limit, limit, math.where(value < -limit, -limit, value))


def with_sign_of(math: Arithmetic, size: Tensor, other: Tensor) -> Tensor:
    """Zero where the other is."""
    return math.where(other > 0, size, math.where(other < 0, -size, 0))
