"""Extending a table's encoding to the rows that a model goes on to learn from.

New categories get inputs or codes, a column's first gaps get an indicator, and ranges widen. What
the encoding made of any earlier row stays as it was, so a network only needs room for the rest.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.column_source import Source
from brisknet.data.encoding import ByColumn
from brisknet.data.messages import counted
from brisknet.data.personal import has_identifier
from brisknet.data.primitives import Categories, Coded, Missing, Primitive
from brisknet.data.schema import MOST_CATEGORIES, MOST_INDICATORS
from brisknet.data.table import Column, Table
from brisknet.data.vocabulary import category_counts, recurring
from brisknet.events import remark

_MOST_ADDED_INDICATORS = 2000
"""Where a first fit would have chosen an embedding, had it seen so many categories."""


def extended(encoding: ByColumn, table: Table, targets: NDArray[Any], embeds: bool) -> ByColumn:
    """Give the encoding with room for what is new in the table.

    The primitives keep their order and their categories' places.
    """
    found = {source.name: (source, column) for source, column in encoding.find(table)}
    primitives: list[Primitive] = list(encoding.primitives)
    for place, each in enumerate(primitives):
        if isinstance(each, Categories):
            most = _MOST_ADDED_INDICATORS if embeds else MOST_INDICATORS
            most = MOST_CATEGORIES if isinstance(each, Coded) else most
            new = _new_categories(each, found[each.name][1], targets, most)
            primitives[place] = replace(each, categories=each.categories + new) if new else each
    sources = {name: _widened(*pair) for name, pair in found.items()}
    indicators = [
        Missing(name)
        for name, (before, _) in found.items()
        if before.holds in ("numeric", "date") and sources[name].had_gaps > before.had_gaps
    ]
    codes = next((at for at, each in enumerate(primitives) if isinstance(each, Coded)), None)
    place = len(primitives) if codes is None else codes  # an embedding takes the codes last
    primitives[place:place] = indicators
    return replace(
        encoding,
        sources=tuple(sources.get(each.name, each) for each in encoding.sources),
        primitives=tuple(primitives),
    )


def _new_categories(
    known: Categories, column: Column, targets: NDArray[Any], most: int
) -> tuple[str, ...]:
    """Choose the unseen categories to learn, as a first fit on these rows would."""
    if all(word is None or known.place_of(word) >= 0 for word in column.words[0]):
        return ()
    unseen = [
        each for each in recurring(category_counts(column, targets)) if known.place_of(each) < 0
    ]
    if any(map(has_identifier, unseen)) and not any(map(has_identifier, known.categories)):
        unseen = [each for each in unseen if not has_identifier(each)]
    room = max(0, most - len(known.categories))
    if unseen[room:]:
        remark(
            f"{column.source}, column {column.name!r}: the model has no room for "
            f"{counted(len(unseen[room:]), 'new value')}, such as {unseen[room][:40]!r}, which "
            "count as missing. To learn them, fit afresh."
        )
    return tuple(unseen[:room])


def _widened(source: Source, column: Column) -> Source:
    if source.holds not in ("numeric", "date"):
        return source if source.had_gaps else replace(source, had_gaps=bool(column.gaps().any()))
    numbers = source.numbers(column)
    if source.low is None or source.high is None:
        low, high = None, None
    else:
        finite = numbers[np.isfinite(numbers)]
        low, high = float(finite.min(initial=source.low)), float(finite.max(initial=source.high))
    had_gaps = source.had_gaps or bool(np.isnan(numbers).any())
    if (low, high, had_gaps) == (source.low, source.high, source.had_gaps):
        return source
    return replace(source, low=low, high=high, had_gaps=had_gaps)
