"""Telling codes from measurements and from gaps, by a column's name and the look of its cells."""

import re
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from brisknet.data.cells import TRUTHS, is_placeholder, looks_numeric
from brisknet.data.notation import is_word, numeral_in

_MOST_LEVELS, _FEW_LEVELS = 30, 12
_FEWEST_MIXED_CODES = 5
_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*")


def words_of(name: str) -> list[str]:
    """Split a column's name, such as OrderDate or order_date, into words in lower case."""
    return [word.casefold() for word in _WORD.findall(name)]


_OF_CODES = frozenset(
    words_of(
        "id code no nr number ref reference key sku zip zipcode postcode postal ticket serial "
        "invoice version"
    )
)
_OF_PLACES = frozenset(words_of("region country continent market territory geo iso zone"))
_PROSE = re.compile(r"[A-Za-z][a-z]+\.? |[<>~=]")
_MIXED = re.compile(r"[^\W\d_].*\d|\d.*[^\W\d_]|\d{3}[-/]\d{4}|\d{4}[-/]\d|^\d+\.\d\d?\.\d+$")
_ABBREVIATION = re.compile(r"[A-Z][A-Z&/]{1,4}")
_SUFFIXES = frozenset("ABCDEFGHIJKLMNOPQRSTUVWXYZabcef")
"""Letters that end a code or a house number. The other small ones are more often units."""
_ANSWERS = re.compile("YES|NO|OK|LOW|HIGH|PASS|FAIL|GOOD|BAD|POS|NEG|MALE|ON|OFF")


def are_codes(
    name: str, counts: NDArray[np.intp], words: Collection[str], rows: int, unit: str
) -> bool:
    """Tell whether a column that is mostly numbers holds codes, and not measurements.

    `counts` say how often each number occurs, `words` are the other cells, and `rows` have a value.
    Codes are a few levels, as 4, 6, 8 and rotary are, or mix digits with letters, as tickets do.
    """
    recur, has_many_words = 2 * len(counts) <= counts.sum(), counts.sum() < 0.9 * rows
    are_levels = len(counts) <= 2 or (recur and len(counts) <= _MOST_LEVELS)
    if are_levels and (is_word(unit) or has_many_words):
        return True
    if is_word(unit) and has_many_words:  # as 12A and 12B, or 90 min and 2 seasons
        return True
    if words and recur and len(counts) <= _FEW_LEVELS:
        return True
    words = [word for word in words if not is_placeholder(word)]
    mixed = sum(map(_is_mixed_code, words))
    is_called_so = not _OF_CODES.isdisjoint(words_of(name)[-1:])
    fewest = 1 if is_called_so else min(_FEWEST_MIXED_CODES, max(2, rows // 10))
    return not unit and mixed >= max(fewest, len(words) / 2)


def has_code_na(name: str, others: Collection[str], is_categorical: bool) -> bool:
    """Tell whether NA is a value, such as North America or Namibia, among these other words."""
    if 2 * sum(looks_numeric(word) or word in TRUTHS for word in others) >= len(others):
        return False
    if is_categorical or not _OF_PLACES.isdisjoint(words_of(name)):
        return True
    abbreviations = sum(bool(_ABBREVIATION.fullmatch(word)) for word in others)
    return 2 * abbreviations > len(others) and not any(map(_ANSWERS.fullmatch, others))


def _is_mixed_code(word: str) -> bool:
    """Recognise PC 17599 and 85123A, but not `about 12` or `12 kg`."""
    numeral = numeral_in(word)
    is_measurement = numeral and not (numeral.unit in _SUFFIXES and " " not in word)
    return bool(not is_measurement and _MIXED.search(word[:60]) and not _PROSE.match(word))
