"""Products: linear layers, matrices and stacks of them, einsum and attention."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from brisknet import math as bm
from brisknet.errors import BrisknetError
from brisknet.formats.pytorch.operations.reductions import greatest, total
from brisknet.formats.pytorch.operations.shapes import narrow, repeat_interleave
from brisknet.formats.pytorch.operations.table import operation
from brisknet.formats.pytorch.stored import HUGE
from brisknet.formats.pytorch.values import (
    Axis,
    Value,
    mapped,
    moved,
    shared_axes,
    shared_batch,
)
from brisknet.model import blocks, tensors
from brisknet.model.tensors import Tensor


@operation("linear")
def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    """Multiply by weights whose rows are put in the order that the values lie in."""
    if weight.rank != 2 or weight.batch or (bias is not None and bias.shape != weight.shape[:1]):
        product = matmul(x, weight.swapped() if weight.rank > 1 else weight)
        return product if bias is None else product + bias
    x.require_apart(-1)
    rows, depth, units = x.axes_without(-1), x.lying(-1), weight.whole(0)
    is_transposed = isinstance(weight.source, Tensor) and weight.axes() == [units, moved(depth, 1)]
    weights = weight.as_weights([moved(depth, 1), units][:: -1 if is_transposed else 1])
    shift = None if bias is None else bias.laid([units])
    result = tensors.linear(x.for_each_sample([*rows, depth]), weights, shift, is_transposed)
    return x.holding(result, [*rows, moved(units, x.rank - 1)], (*x.shape[:-1], weight.shape[0]))


@operation("matmul", "mm", "bmm", "mv", "dot")
def matmul(
    x: Value, other: Any = None, mat2: Any = None, vec: Any = None, tensor: Any = None
) -> Value:
    right: Value = next(each for each in (other, mat2, vec, tensor) if each is not None)
    if right.rank == 1:
        return matmul(x, right.unsqueezed(1)).with_dim(-1)
    if x.rank == 1:
        return matmul(x.unsqueezed(0), right).with_dim(-2)
    rank = max(x.rank, right.rank)
    x, right = x.ranked(rank), right.ranked(rank)
    if not right.batch and math.prod(right.shape[:-2]) == 1:
        return linear(x, right.reshaped(right.shape[-2:]).swapped())
    if not x.batch and math.prod(x.shape[:-2]) == 1 and not right.lying(-1):
        return matmul(right.swapped(), x.swapped()).swapped()
    x.require_apart(-1)
    right.require_apart(-2)
    stack, outer = _stack_of([x, right])
    rows, depth, columns = x.lying(-2), x.lying(-1), right.lying(-1)
    left, second = (
        x.laid([*stack, rows, depth]),
        right.laid([*stack, moved(depth, rank - 2), columns]),
    )
    for each in (left, second):
        x.builder.penalise(each)
    shape = (*outer, x.shape[-2], right.shape[-1])
    batch = shared_batch(
        [
            replace(x, shape=(*x.shape[:-1], 1)),
            replace(right, shape=(*right.shape[:-2], 1, right.shape[-1])),
        ]
    )
    return replace(x.holding(left @ second, [*stack, rows, columns], shape), batch=batch)


@operation("addmm", "baddbmm")
def add_product(
    x: Value,
    beta: float,
    alpha: float,
    mat1: Any = None,
    mat2: Any = None,
    batch1: Any = None,
    batch2: Any = None,
) -> Value:
    product = matmul(*((batch1, batch2) if mat1 is None else (mat1, mat2)))
    return mapped(lambda x, product: beta * x + alpha * product, x, product)


@operation("bilinear")
def bilinear(x: Value, input2: Value, weight: Value, bias: Value | None) -> Value:
    pairs = x.unsqueezed(-1) * input2.unsqueezed(-2)
    size = math.prod(weight.shape[1:])
    return linear(
        pairs.reshaped((*x.shape[:-1], size)), weight.reshaped((weight.shape[0], size)), bias
    )


@operation("einsum")
def einsum(equation: str, tensors: Sequence[Value], **_: Any) -> Value:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    if not arrow:
        wanted = "..." + "".join(
            sorted(it for it in given if it.isalpha() and given.count(it) == 1)
        )
    terms = [_spelt_out(letters, x.rank) for letters, x in zip(given.split(","), tensors)]
    unnamed = sorted({it for term in terms for it in term if it.isdigit()}, reverse=True)
    wanted = wanted.replace("...", "".join(unnamed))
    if any(len(set(term)) < len(term) for term in terms):
        raise BrisknetError("it takes a diagonal")

    def contracted(done: tuple[str, Value], place: int) -> tuple[str, Value]:
        kept = wanted + "".join(terms[place + 1 :])
        return _contracted(done, (terms[place], tensors[place]), kept)

    letters, x = _summed(*reduce(contracted, range(1, len(terms)), (terms[0], tensors[0])), wanted)
    return x.permuted([letters.index(each) for each in wanted])


@operation("scaled_dot_product_attention")
def attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
    call: Any,
) -> Value:
    if enable_gqa:
        key, value = (
            repeat_interleave(it, query.shape[-3] // it.shape[-3], -3) for it in (key, value)
        )
    mask = attn_mask
    if is_causal:
        mask = query.known(np.where(np.tri(query.shape[-2], key.shape[-2]), 0, -HUGE))
    elif mask is not None and not call.arguments["attn_mask"].result.is_floating_point():
        mask = mapped(lambda allowed: bm.where(allowed, 0, -HUGE), mask)
    if scale is not None:
        query = query * (scale * query.shape[-1] ** 0.5)
    rank = call.result.ndim
    given = [each.ranked(rank) for each in (query, key, value, mask) if each is not None]
    for each in given:
        each.require_apart(-2, -1)
    query, key, value, *masks = given
    batch, (stack, _) = shared_batch(given), _stack_of(given)
    if dropout_p and not batch:
        raise BrisknetError("it drops out values that all samples share")
    steps, width, others, units = query.lying(-2), query.lying(-1), key.lying(-2), value.lying(-1)
    added = masks[0].laid([*stack, steps, moved(others, rank - 1)]) if masks else None
    queries, keys = query.laid([*stack, steps, width]), key.laid([*stack, others, width])
    result = blocks.attention(queries, keys, value.laid([*stack, others, units]), added, dropout_p)
    attended = replace(
        query.holding(result, [*stack, steps, units], call.result.shape), batch=batch
    )
    if not masks or ((known := masks[0].constant) is not None and (known > -HUGE).any(-1).all()):
        return attended
    top = greatest(masks[0], -1, keepdim=True)  # a step that may attend to nothing gives zeros
    return mapped(lambda x, top: bm.where(top > -HUGE / 2, x, 0), attended, top)


@operation("cumsum")
def cumsum(x: Value, dim: int) -> Value:
    return along(x, dim, np.tri(x.shape[dim]))


@operation("glu")
def glu(x: Value, dim: int) -> Value:
    half = x.shape[dim] // 2
    return mapped(
        lambda x, gate: x * bm.sigmoid(gate), narrow(x, dim, 0, half), narrow(x, dim, half, half)
    )


def along(x: Value, dim: int, matrix: Any) -> Value:
    """Multiply one dim by a constant matrix of (outputs, inputs)."""
    if x.lying(dim) and x.parts[-1].dim != dim % x.rank:
        last = x.parts[-1].dim
        order = [
            *(it for it in range(x.rank) if it not in (dim % x.rank, last)),
            dim % x.rank,
            last,
        ]
        return matmul(x.known(matrix), x.permuted(order)).permuted(np.argsort(order).tolist())
    return linear(x.swapped(dim, -1), x.known(matrix)).swapped(dim, -1)


def _stack_of(values: Sequence[Value]) -> tuple[list[Axis], tuple[int, ...]]:
    """Choose the axes that some stacks of matrices share, and give the shape of their dims."""
    shape = np.broadcast_shapes(*(each.shape[:-2] for each in values))
    batch = next((each.batch for each in values if each.batch), None)
    parts = (part for axis in shared_axes(values, shape, batch) for part in axis)
    return [[part] for part in parts if part.dim < len(shape)], shape


def _spelt_out(letters: str, rank: int) -> str:
    """Put digits for the dims of an ellipsis, which count from its end."""
    return letters.replace("...", "".join(map(str, reversed(range(rank - len(letters) + 3)))))


def _summed(letters: str, x: Value, kept: str) -> tuple[str, Value]:
    dims = [dim for dim, each in enumerate(letters) if each not in kept]
    return "".join(it for it in letters if it in kept), total(x, dims) if dims else x


def _contracted(left: tuple[str, Value], right: tuple[str, Value], kept: str) -> tuple[str, Value]:
    """Multiply two terms of an einsum, and sum over the letters that are not kept."""
    if not left[1].batch:
        left, right = right, left
    (first, a), (second, b) = _summed(*left, kept + right[0]), _summed(*right, kept + left[0])
    stack = [it for it in first if it in second and it in kept]
    depth = [it for it in first if it not in kept]
    rows, columns = (
        [it for it in first if it not in second],
        [it for it in second if it not in first],
    )

    def matrices(letters: str, x: Value, *groups: list[str]) -> Value:
        x = x.permuted([letters.index(it) for group in (stack, *groups) for it in group])
        middle = len(stack) + len(groups[0])
        sizes = math.prod(x.shape[len(stack) : middle]), math.prod(x.shape[middle:])
        return x.reshaped((*x.shape[: len(stack)], *sizes))

    if any(a.shape[first.index(it)] != b.shape[second.index(it)] for it in depth):
        raise BrisknetError("it broadcasts a dim that it sums over")
    product = matmul(matrices(first, a, rows, depth), matrices(second, b, depth, columns))
    sizes = [a.shape[first.index(it)] for it in rows] + [
        b.shape[second.index(it)] for it in columns
    ]
    return "".join(stack + rows + columns), product.reshaped((*product.shape[:-2], *sizes))
