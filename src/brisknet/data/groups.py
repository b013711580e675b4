"""The groups of a table's rows, which one or several columns tell apart."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data.table import Table

Key: TypeAlias = tuple[str | None, ...]


def group_numbers(table: Table, names: Sequence[str]) -> NDArray[np.intp]:
    """Number the rows so that those alike in all the named columns share a number.

    The numbers count from 0, in the order in which they first occur.
    """
    numbers = np.zeros(len(table), np.intp)
    for name in names:
        numbers = paired(numbers, table[name].words[1])
    return numbers


def groups_in(table: Table, names: Sequence[str]) -> tuple[list[Key], NDArray[np.intp]]:
    """Give each group's values in the named columns, and each row's group."""
    numbers, columns = group_numbers(table, names), [table[name].words for name in names]
    firsts = np.unique(numbers, return_index=True)[1]
    return [tuple(words[codes[row]] for words, codes in columns) for row in firsts], numbers


def paired(first: NDArray[np.intp], second: NDArray[np.intp]) -> NDArray[np.intp]:
    """Number the distinct pairs of two codes, in the order in which they first occur."""
    pairs = first.astype(np.int64) * (second.max(initial=0) + 1) + second
    _, firsts, places = np.unique(pairs, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[places]
