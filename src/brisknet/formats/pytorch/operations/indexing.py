"""Looking values up by numbers: embeddings, indexing and gathering."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from brisknet import math as bm
from brisknet.errors import BrisknetError
from brisknet.formats.pytorch.operations.products import linear
from brisknet.formats.pytorch.operations.reductions import places_along, total
from brisknet.formats.pytorch.operations.shapes import expanded, sliced, taken
from brisknet.formats.pytorch.operations.table import operation
from brisknet.formats.pytorch.tracing import Call
from brisknet.formats.pytorch.values import MixingError, Value, mapped, moved
from brisknet.model import blocks


@operation("embedding")
def embedding(weight: Value, indices: Value, padding_idx: int) -> Value:
    if indices.constant is not None:
        found = _at_known_places(weight, 0, indices)
    elif (table := weight.laid([weight.whole(0), weight.whole(1)])).name.endswith(".table"):
        axes, shape = [axis for axis in indices.axes() if axis], (*indices.shape, weight.shape[1])
        weight.builder.penalise(table)
        rows = blocks.embedding(indices.for_each_sample(axes), table)
        found = indices.holding(rows, [*axes, moved(weight.whole(1), indices.rank)], shape)
    else:
        found = linear(one_hot(indices, weight.shape[0]), weight.swapped())
    if padding_idx < 0:
        return found
    numbers = indices.unsqueezed(-1)
    return mapped(lambda x, it: bm.where(it == padding_idx, bm.stop_gradient(x), x), found, numbers)


@operation("one_hot")
def one_hot(x: Value, num_classes: int) -> Value:
    if num_classes < 1:
        raise BrisknetError("it needs num_classes")
    x = _in_range(x, num_classes)
    return mapped(lambda x, each: x == each, x.unsqueezed(-1), x.known(np.arange(num_classes)))


@operation("index_select")
def index_select(x: Value, dim: int, index: Value) -> Value:
    return _indexed(x, dim % x.rank, index if index.rank else index.unsqueezed(0))


@operation("index")
def index(x: Value, indices: Sequence[Value | None], call: Call) -> Value:
    """Index one dim, or each sample at a place of its own as `x[arange(len(x)), places]` does."""
    if any(it and str(it.result.dtype) == "torch.bool" for it in call.arguments["indices"]):
        raise BrisknetError("it takes numbers, and no mask. Use torch.where or masked_fill")
    given = {dim: each for dim, each in enumerate(indices) if each is not None}
    if len(given) == 1:
        return _indexed(x, *given.popitem())
    first: Any = given[min(given)].constant
    is_by_sample = list(given) == [0, 1] and given[1].rank == 1
    if is_by_sample and np.array_equal(first, range(x.shape[0])):
        places = given[1].reshaped((given[1].shape[0], *[1] * (x.rank - 1)))
        return _chosen(x, 1, places).reshaped(call.result.shape)
    if list(given) in ([dim, dim + 1] for dim in range(x.rank)):
        dim, (rows, columns) = min(given), (each.constant for each in given.values())
        if rows is not None and columns is not None and not any(it.batch for it in given.values()):
            height, width = x.shape[dim : dim + 2]
            flat = x.reshaped((*x.shape[:dim], height * width, *x.shape[dim + 2 :]))
            return _indexed(flat, dim, x.known(rows % height * width + columns % width))
    raise BrisknetError("it indexes these dims together")


@operation("index_put")
def index_put(x: Value, indices: Sequence[Value], values: Value, call: Call) -> Value:
    """Put one number wherever a mask holds, as `x[x < 0] = 0` does."""
    mask, *others = call.arguments["indices"]
    if others or str(mask.result.dtype) != "torch.bool" or values.rank:
        raise BrisknetError("it takes only one mask and one number")
    wide = indices[0].reshaped((*indices[0].shape, *[1] * (x.rank - indices[0].rank)))
    return mapped(bm.where, wide, values, x)


@operation("gather")
def gather(x: Value, dim: int, index: Value) -> Value:
    dim %= x.rank
    for other in (each for each in range(x.rank) if each != dim):
        x = sliced(x, other, 0, index.shape[other])
    return _chosen(x.unsqueezed(dim), dim + 1, index.unsqueezed(dim + 1))


@operation("tril", "triu")
def triangle(x: Value, diagonal: int, call: Call) -> Value:
    kept = getattr(np, call.pure_name)(np.ones(x.shape[-2:]), diagonal)
    return mapped(lambda x, kept: bm.where(kept, x, 0), x, x.known(kept))


def _indexed(x: Value, dim: int, places: Value) -> Value:
    """Put the dims of some places in the place of one dim."""
    if places.constant is not None:
        return _at_known_places(x, dim, places)
    if x.batch:
        raise MixingError
    spread = x.with_dim(dim, *[1] * places.rank, x.shape[dim])
    return _chosen(
        spread, dim + places.rank, places.reshaped((*places.shape, *[1] * (x.rank - dim)))
    )


def _at_known_places(x: Value, dim: int, places: Value) -> Value:
    known: Any = places.constant
    found = taken(x, dim, (known.ravel() % x.shape[dim]).tolist()).with_dim(dim, *known.shape)
    return expanded(found, (*x.shape[:dim], *places.shape, *x.shape[dim + 1 :]))


def _chosen(x: Value, dim: int, places: Value) -> Value:
    """Keep along a dim only the value at each place, by a sum in which the others are zero."""
    size = x.shape[dim]
    places = _in_range(mapped(lambda it: bm.where(it < 0, it + size, it), places), size)
    kept = mapped(
        lambda x, place, each: bm.where(place == each, x, 0), x, places, places_along(x, dim)
    )
    return total(kept, dim)


def _in_range(places: Value, size: int) -> Value:
    """Look places up in a table of themselves, so that they are checked as tokens are."""
    if places.constant is not None or not places.batch:
        return places
    store, name, axes = (
        places.builder,
        f"places below {size}.table",
        [it for it in places.axes() if it],
    )
    store.arrays[name] = np.arange(size, dtype=np.float32)[:, None]
    numbers = places.for_each_sample(axes)
    found = blocks.embedding(numbers, store.parameter(name, (size, 1), learnt=False))
    return places.holding(found.reshape(*numbers.shape), axes)
