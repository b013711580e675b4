"""Choosing what a model remembers of a column of text: its categories, or its telling words.

`relevance` ranks the words by what they say about the targets. It ranks the columns of a sparse
matrix too.
"""

import math
from collections import Counter, defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.personal import without_identifiers
from brisknet.data.primitives import DECIMAL, category_key, words_in
from brisknet.data.table import Column

_FEW = 30
"""So few distinct texts are categories, however seldom each occurs."""
_MOST_WORDS, _MOST_ROWS_READ = 200, 100_000
_FEWEST_USES = 5
_SOME_EVIDENCE = 6.0
_BEYOND_CHANCE = 10.0


def category_counts(column: Column, targets: NDArray[Any]) -> dict[str, int]:
    """Count the rows of each category, commonest first.

    Spellings that share a `category_key` count as the commonest of them, unless they are distinct.
    """
    counts, spellings = _counts(column), defaultdict(list)
    for word in _commonest_first(counts):
        spellings[category_key(word)].append(word)
    if twins := [own for own in spellings.values() if len(own) > 1]:
        words, codes = column.words
        ends = np.cumsum(np.bincount(codes))[:-1]
        rows = dict(zip(words, np.split(np.argsort(codes, kind="stable"), ends)))
        for own in twins:
            if not _are_distinct(own, [rows[word] for word in own], targets):
                counts[own[0]] += sum(counts.pop(word) for word in own[1:])
    return {word: counts[word] for word in _commonest_first(counts)}


def recurring(counts: dict[str, int]) -> list[str]:
    """List the categories that are worth learning: among many, those that occur more than once."""
    return [word for word, count in counts.items() if count > 1 or len(counts) <= _FEW]


def _commonest_first(counts: dict[str, int]) -> list[str]:
    return sorted(counts, key=lambda word: (-counts[word], word))


def _are_distinct(words: list[str], rows: list[NDArray[np.intp]], targets: NDArray[Any]) -> bool:
    """Tell whether some spellings mean different things, given the rows that have each.

    Single letters do, and so do versions such as 1.1 and 1.10, and any that the targets tell apart,
    such as the genotypes AA, Aa and aa.
    """
    from scipy.sparse import csr_array

    if all(len(word) == 1 or DECIMAL.fullmatch(word) for word in words):
        return True
    if len(rows[1]) < _FEWEST_USES:
        return False
    spelling = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    matrix = csr_array((np.ones(len(spelling)), spelling, np.arange(len(spelling) + 1)))
    own = targets[np.concatenate(rows)]
    return bool(relevance(matrix, own).max() >= _beyond_chance(len(words), own))


def _beyond_chance(columns: int, targets: NDArray[Any]) -> float:
    """Give a `relevance` that the best of so many columns of noise would hardly reach."""
    outputs = targets.shape[1] if targets.ndim == 2 else targets.max() + 1
    return 2 * math.log(columns * outputs) + _BEYOND_CHANCE


def is_free_text(column: Column) -> bool:
    """Tell whether a column holds sentences or identifiers, rather than categories.

    Most cells must be unlike any other, but sentences need only be various.
    """
    counts = _counts(column)
    if len(counts) <= _FEW:
        return False
    unique = sum(count == 1 for count in counts.values()) / sum(counts.values())
    are_sentences = np.mean([text.count(" ") for text in counts]) >= 3
    return bool(unique > (0.1 if are_sentences else 0.6))


def telling_words(column: Column, targets: NDArray[Any]) -> tuple[str, ...]:
    """Choose the words that say most about the targets, or none if chance explains the best."""
    texts, codes = column.words
    rows = np.random.default_rng(0).permutation(len(codes))[:_MOST_ROWS_READ]
    bags = [words_in(without_identifiers(texts[code])) for code in codes[rows].tolist()]
    uses = Counter(word for bag in bags for word in bag)
    words = sorted(word for word, count in uses.items() if count >= _FEWEST_USES)
    if not words:
        return ()
    scores = relevance(_occurrences(bags, words), targets[rows])
    if scores.max() < _beyond_chance(len(words), targets):
        return ()
    return tuple(words[place] for place in strongest(scores, _MOST_WORDS, _SOME_EVIDENCE))


def relevance(matrix: Any, targets: NDArray[Any]) -> NDArray[np.float64]:
    """Score each column as the rows times its highest squared correlation with an output.

    For a column of noise and one output, that is distributed as chi-squared with one degree.
    """
    from scipy import sparse

    rows = matrix.shape[0]
    if targets.ndim == 1:
        outputs = sparse.csr_array((np.ones(rows), targets, np.arange(rows + 1)))
    else:  # centred, so that a column which only goes with zeros meets them too
        outputs = sparse.csr_array(targets - targets.mean(axis=0, dtype=float))
    (column_means, column_spreads), (means, spreads) = _moments(matrix), _moments(outputs)
    together = (matrix.T @ outputs).tocoo()  # pairs that never meet are left out, to stay sparse
    columns, classes = together.coords
    covariances = together.data / rows - column_means[columns] * means[classes]
    scores = np.zeros(matrix.shape[1])
    np.maximum.at(scores, columns, covariances**2 / (column_spreads[columns] * spreads[classes]))
    scores *= rows
    return scores


def strongest(scores: NDArray[np.float64], most: int, least: float) -> NDArray[np.int64]:
    """Give the places of the highest `most` scores that are at least `least`, in order."""
    best = np.argsort(-scores, kind="stable")[:most]
    return np.sort(best[scores[best] >= least])


def _occurrences(bags: list[set[str]], words: list[str]) -> Any:
    """Make a sparse matrix with a row for each bag, and a 1 for each of the words in it."""
    from scipy.sparse import csr_array

    known = {word: place for place, word in enumerate(words)}
    places = [sorted(known[word] for word in bag if word in known) for bag in bags]
    starts, columns = np.cumsum([0, *map(len, places)]), [each for own in places for each in own]
    return csr_array((np.ones(len(columns)), columns, starts), (len(bags), len(words)))


def _counts(column: Column) -> dict[str, int]:
    words, codes = column.words
    counts = np.bincount(codes, minlength=len(words)).tolist()
    return {word: count for word, count in zip(words, counts) if word is not None}


def _moments(matrix: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Give each column's mean and variance. A constant's is infinite, so that it scores zero."""
    means, squares = matrix.mean(axis=0), matrix.power(2).mean(axis=0)
    variances = squares - means**2
    return means, np.where(variances > 1e-9 * squares, variances, np.inf)
