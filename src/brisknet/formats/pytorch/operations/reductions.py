"""Operations along whole dims: sums, extremes, moments, norms and softmax."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from brisknet import math as bm
from brisknet.errors import BrisknetError
from brisknet.formats.pytorch.operations.pointwise import FORMULAS
from brisknet.formats.pytorch.operations.table import operation
from brisknet.formats.pytorch.tracing import Call
from brisknet.formats.pytorch.values import Value, mapped, shared_axes
from brisknet.model import blocks
from brisknet.model.tensors import Tensor

Dims: TypeAlias = int | Sequence[int] | None


@operation("sum")
def total(x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return _reduced(x, dim, keepdim, Tensor.sum)


@operation("mean")
def mean(x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return _reduced(x, dim, keepdim, Tensor.mean)


@operation("amax", "any")
def greatest(x: Value, dim: Dims = None, keepdim: bool = False, call: Call | None = None) -> Value:
    x = mapped(lambda x: x != 0, x) if call and call.name == "any" else x
    return _reduced(x, dim, keepdim, Tensor.max)


@operation("amin", "all")
def least(x: Value, dim: Dims = None, keepdim: bool = False, call: Call | None = None) -> Value:
    x = mapped(lambda x: x != 0, x) if call and call.name == "all" else x
    return negated(greatest(negated(x), dim, keepdim))


@operation("max", "min", "argmax", "argmin")
def extreme(x: Value, call: Call, dim: Any = None, keepdim: bool = False, other: Any = None) -> Any:
    if other is not None:
        return mapped(FORMULAS[f"{call.name}imum"], x, other)
    is_least = call.name.endswith("min")
    top = (least if is_least else greatest)(x, dim, keepdim=True)
    if dim is None:
        if call.name.startswith("arg"):
            raise BrisknetError("it needs a dim")
        return top.reshaped(())
    size, places = x.shape[dim], places_along(x, dim)
    first = least(
        mapped(lambda x, top, at: bm.where(x == top, at, size), x, top, places), dim, keepdim
    )
    return first if call.name.startswith("arg") else [top.reshaped(first.shape), first]


@operation("var", "std", "var_mean", "std_mean")
def spread(
    x: Value,
    call: Call,
    dim: Dims = None,
    unbiased: bool = True,
    correction: float | None = None,
    keepdim: bool = False,
) -> Any:
    count, centre = math.prod(x.shape[each] for each in _dims(x, dim)), mean(x, dim, keepdim=True)
    freedom = count - (unbiased if correction is None else correction)
    if freedom <= 0:
        raise BrisknetError("it has too few values")
    squares = total(mapped(lambda x, centre: bm.square(x - centre), x, centre), dim, keepdim)
    root = _root if call.name.startswith("std") else lambda it: it
    result = mapped(lambda it: root(it / freedom), squares)
    return [result, centre.reshaped(result.shape)] if call.name.endswith("mean") else result


@operation("linalg_vector_norm", "norm", "linalg_norm", "frobenius_norm")
def norm(
    x: Value,
    ord: Any = None,
    p: Any = None,
    dim: Dims = None,
    keepdim: bool = False,
    call: Call | None = None,
) -> Value:
    if call and call.name == "linalg_norm" and len(_dims(x, dim)) > 1 and ord not in (None, "fro"):
        raise BrisknetError("the only norm of a matrix that it has is Frobenius's")
    power = next((each for each in (ord, p) if each not in (None, "fro")), 2)
    if power <= 0:
        raise BrisknetError("its order must be above zero")
    if power == math.inf:
        return greatest(mapped(abs, x), dim, keepdim)
    powers = total(mapped(lambda x: (x if power == 2 else abs(x)) ** power, x), dim, keepdim)
    return mapped(lambda it: _root(it) if power == 2 else it ** (1 / power), powers)


@operation("norm_except_dim")
def norm_except_dim(x: Value, pow: int, dim: int) -> Value:
    others = [each for each in range(x.rank) if each != dim]
    return norm(x, pow, dim=others, keepdim=dim >= 0) if others else mapped(abs, x)


@operation("_weight_norm")
def weight_norm(v: Value, g: Value, dim: int) -> Value:
    return mapped(lambda v, g, size: v * (g / size), v, g, norm_except_dim(v, 2, dim))


@operation("cosine_similarity")
def cosine_similarity(x: Value, x2: Value, dim: int, eps: float) -> Value:
    first, second = (
        mapped(lambda it, size: it / bm.maximum(size, eps), it, norm(it, dim=dim, keepdim=True))
        for it in (x, x2)
    )
    return total(first * second, dim)


@operation("cdist")
def distances(x: Value, x2: Value, p: float, **_: Any) -> Value:
    return norm(x.unsqueezed(-2) - x2.unsqueezed(-3), p, dim=-1)


@operation("softmax", "_softmax")
def softmax(x: Value, dim: int) -> Value:
    x.require_apart(dim)
    axes = shared_axes([x], x.shape, x.batch, apart=[dim := dim % x.rank])
    own = [at for at, axis in enumerate(axes) if axis and axis[0].dim == dim]
    if len(own) == 1:
        return x.holding(blocks.softmax(x.laid(axes), own[0]), axes)
    return mapped(bm.exp, log_softmax(x, dim))


@operation("log_softmax", "_log_softmax")
def log_softmax(x: Value, dim: int) -> Value:
    shifted = mapped(lambda x, top: x - bm.stop_gradient(top), x, greatest(x, dim, keepdim=True))
    return mapped(lambda a, b: a - b, shifted, bm.log(total(bm.exp(shifted), dim, keepdim=True)))


@operation("logsumexp")
def logsumexp(x: Value, dim: Dims, keepdim: bool) -> Value:
    top = bm.stop_gradient(greatest(x, dim, keepdim=True))
    powers = total(mapped(lambda x, top: bm.exp(x - top), x, top), dim, keepdim)
    return mapped(lambda powers, top: bm.log(powers) + top, powers, top.reshaped(powers.shape))


def places_along(x: Value, dim: int) -> Value:
    """Give 0, 1, 2, ... along one of a value's dims."""
    return x.known(np.arange(x.shape[dim]).reshape(-1, *[1] * (x.rank - 1 - dim % x.rank)))


def negated(x: Value) -> Value:
    return mapped(lambda x: -x, x)


def _root(x: Any) -> Any:
    """Take a square root whose gradient at zero is zero."""
    return bm.where(x > 0, bm.sqrt(bm.where(x > 0, x, 1)), x * 0)


def _dims(x: Value, dim: Dims) -> list[int]:
    given = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return [each % x.rank for each in given] if x.rank else []


def _reduced(x: Value, dim: Dims, keepdim: bool, method: Any) -> Value:
    x.require_apart(*(dims := _dims(x, dim)))
    axes = shared_axes([x], x.shape, x.batch, apart=dims)
    own = [at for at, axis in enumerate(axes) if axis and axis[0].dim in dims]
    tensor = x.laid(axes)
    for some in (
        [at for at in own if at < len(axes) - 1],
        [at for at in own if at == len(axes) - 1],
    ):
        tensor = method(tensor, *some) if some else tensor
    rest = [axis for at, axis in enumerate(axes) if at not in own]
    kept = x.holding(tensor, rest, [1 if at in dims else size for at, size in enumerate(x.shape)])
    return (
        kept if keepdim else kept.reshaped([it for at, it in enumerate(x.shape) if at not in dims])
    )
