"""A table's columns among a network's inputs, and made-up rows that are typical of them."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from brisknet.data.dataset import Dataset
from brisknet.data.encoding import ByColumn, Encoding, Selected, Shaped, Unchanged
from brisknet.data.primitives import Words, subsample

MOST_EXPLAINED = 2000
"""The most inputs of a model that is explained. The work grows with their square."""
TYPICAL_ROWS = 128
_SAMPLE = 16 * TYPICAL_ROWS


def inputs_by_column(encoding: Encoding) -> dict[int, NDArray[np.intp]] | None:
    """Give the inputs of each column that is used, by its place. None means that it is no table."""
    if isinstance(encoding, Selected):
        return {column: np.array([at]) for at, column in enumerate(encoding.kept.tolist())}
    if isinstance(encoding, Unchanged) and not isinstance(encoding, Shaped):
        return {at: np.array([at]) for at in range(encoding.width)}
    if not isinstance(encoding, ByColumn):
        return None
    inputs = defaultdict[str, list[int]](list)
    for primitive, place in encoding.places:
        inputs[primitive.name] += range(place.start, place.stop)
    names = enumerate(each.name for each in encoding.sources)
    return {column: np.array(inputs[name]) for column, name in names if name in inputs}


def can_be_explained(encoding: Encoding) -> bool:
    return encoding.width <= MOST_EXPLAINED and bool(inputs_by_column(encoding))


def typical_rows(encoding: Encoding, data: Dataset) -> NDArray[np.float32] | None:
    """Make encoded rows in which each column has evenly spaced quantiles of its values.

    Every column is shuffled by itself, and so is every word of a text. So no row of the data can be
    read from them, and a model's file may hold them.
    """
    if not can_be_explained(encoding) or not (columns := inputs_by_column(encoding)):
        return None
    sample = data.matrix(np.sort(subsample(data.samples, _SAMPLE)))
    places = encoding.places if isinstance(encoding, ByColumn) else ()
    words = [[at] for it, own in places if isinstance(it, Words) for at in range(own.stop)[own]]
    parts = map(np.array, (*columns.values(), *words))
    return shuffled_quantiles(sample, parts, TYPICAL_ROWS, np.random.default_rng(0))


def shuffled_quantiles(
    rows: NDArray[np.float32],
    columns: Iterable[NDArray[np.intp]],
    count: int,
    random: np.random.Generator,
) -> NDArray[np.float32]:
    """Make `count` rows in which each column's inputs have evenly spaced quantiles, shuffled."""
    middles = (2 * np.arange(count) + 1) * len(rows) // (2 * count)
    made = np.empty((count, rows.shape[1]), np.float32)
    for inputs in columns:
        own = rows[:, inputs]
        made[:, inputs] = own[random.permutation(np.lexsort(own.T[::-1])[middles])]
    return made
