"""What is worth remembering of a column of text: its categories, or its telling words."""

import math
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.personal import without_identifiers
from brisknet.data.primitives import words_in
from brisknet.data.relevance import relevance, strongest
from brisknet.data.table import Column

_FEW = 30
"""So few distinct texts are categories, however seldom each occurs."""
_MOST_WORDS, _MOST_ROWS_READ = 200, 100_000
_FEWEST_USES = 5
_SOME_EVIDENCE = 6.0
_BEYOND_CHANCE = 10.0


def recurring_categories(column: Column) -> tuple[list[str], int]:
    """The commonest first, and how many different values there are in all."""
    counts = _counts(column)
    least = 1 if len(counts) <= _FEW else 2
    ranked = sorted(counts, key=lambda word: (-counts[word], word))
    return [word for word in ranked if counts[word] >= least], len(counts)


def is_free_text(column: Column) -> bool:
    """Identifiers count too: most cells are unlike any other. Sentences need only be various."""
    counts = _counts(column)
    if len(counts) <= _FEW:
        return False
    unique = sum(count == 1 for count in counts.values()) / sum(counts.values())
    are_sentences = np.mean([text.count(" ") for text in counts]) >= 3
    return bool(unique > (0.1 if are_sentences else 0.6))


def telling_words(column: Column, targets: NDArray[Any]) -> tuple[str, ...]:
    """None at all unless the best of them goes with the targets more than chance would have it."""
    texts, codes = column.words
    rows = np.random.default_rng(0).permutation(len(codes))[:_MOST_ROWS_READ]
    bags = [words_in(without_identifiers(texts[code])) for code in codes[rows].tolist()]
    uses = Counter(word for bag in bags for word in bag)
    words = sorted(word for word, count in uses.items() if count >= _FEWEST_USES)
    if not words:
        return ()
    scores = relevance(_occurrences(bags, words), targets[rows])
    outputs = targets.shape[1] if targets.ndim == 2 else targets.max() + 1
    if scores.max() < 2 * math.log(len(words) * outputs) + _BEYOND_CHANCE:
        return ()
    return tuple(words[place] for place in strongest(scores, _MOST_WORDS, _SOME_EVIDENCE))


def _occurrences(bags: list[set[str]], words: list[str]) -> Any:
    from scipy.sparse import csr_array

    known = {word: place for place, word in enumerate(words)}
    places = [sorted(known[word] for word in bag if word in known) for bag in bags]
    starts, columns = np.cumsum([0, *map(len, places)]), [each for own in places for each in own]
    return csr_array((np.ones(len(columns)), columns, starts), (len(bags), len(words)))


def _counts(column: Column) -> dict[str, int]:
    words, codes = column.words
    counts = np.bincount(codes, minlength=len(words)).tolist()
    return {word: count for word, count in zip(words, counts) if word is not None}
