"""Finding a text's category in an ONNX graph, in any spelling that `predict` takes.

ONNX cannot strip a text, and folds its case only by a locale that a machine may lack. So each
category becomes a regular expression. They are laid out in a square, and the graph matches a text
against each whole row and each whole column, which together give its code.

The expressions keep to the syntax that RE2 shares with Python, which ONNX's reference runtime uses.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import accumulate, groupby, zip_longest
from typing import TypeAlias

import numpy as np

from brisknet.data.primitives import DECIMAL
from brisknet.formats.onnx_graph import OnnxGraph
from brisknet.formats.portable import CategoricalInput, writings

_SPACES = r"[\t-\r\x1c- \x85\xa0" + "\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]*"
_ZEROS = f"(?:0{_SPACES})*"
_PART_OF_A_KEY = re.compile("s+|i\u0307|.", re.DOTALL)
_MOST_LETTERS = 400
"""In one expression. With about a thousand, RE2 falls back on a far slower way to match."""

_Pattern: TypeAlias = tuple[str, ...]
"""A regular expression, in a part for each letter."""


def category_codes(graph: OnnxGraph, texts: str, categories: CategoricalInput) -> str:
    """Add the nodes that give each text's code, which is 0 for a missing or unseen one."""
    patterns = defaultdict(list)
    for key, code in categories.by_key().items():
        patterns[code].append(_any_spelling(key))
    for spelling, code in categories.by_spelling().items():
        patterns[code].append((_literal(spelling) + _SPACES,))

    def matches(options: list[_Pattern]) -> str:
        return graph.cast(graph.matches(texts, _SPACES + _any_of(options)), np.float32)

    marks, side = patterns.pop(0, []), math.isqrt(max(patterns)) + 1
    lines: dict[int, list[_Pattern]] = defaultdict(list)
    for code, options in patterns.items():
        for worth in filter(None, (code % side, code - code % side)):
            lines[worth] += options
    tests = [(worth, part) for worth, options in lines.items() for part in _in_parts(options)]
    found = graph.side_by_side([matches(part) for _, part in tests])
    codes = graph.node("MatMul", found, graph.constant([[each] for each, _ in tests], np.float32))
    if marks:
        codes = graph.node("Sub", codes, graph.node("Mul", codes, matches(marks)))
    return graph.cast(codes, np.int64)


def _in_parts(options: list[_Pattern]) -> Iterator[list[_Pattern]]:
    """Divide some patterns so that no expression grows too large."""
    ends = accumulate(map(len, ordered := sorted(options)))
    for _, part in groupby(zip(ordered, ends), key=lambda pair: pair[1] // _MOST_LETTERS):
        yield [pattern for pattern, _ in part]


def _any_of(options: list[_Pattern]) -> str:
    """Join patterns into one, with their common beginnings written once."""
    first, last = min(options), max(options)
    if first == last:
        return "".join(first)
    shared = next(at for at, (a, b) in enumerate(zip_longest(first, last)) if a != b)
    branches = groupby(sorted(each[shared:] for each in options), key=lambda rest: rest[:1])
    return f"{''.join(first[:shared])}(?:{'|'.join(_any_of(list(it)) for _, it in branches)})"


def _any_spelling(key: str) -> _Pattern:
    """Make the pattern of the texts that have this `category_key`, but for leading spaces."""
    pattern = tuple(map(_part, _PART_OF_A_KEY.findall(key)))
    if DECIMAL.fullmatch(key):
        pattern += (_ZEROS,)
    elif DECIMAL.fullmatch(f"{key}."):
        pattern += (rf"(?:\.{_SPACES}{_ZEROS})?",)
    return (_ZEROS, *pattern) if "0" <= key[0] <= "9" else pattern


@cache
def _part(letters: str) -> str:
    """Make the pattern of some letters of a key. One character may stand for two, as for ss."""
    if len(letters) > 2:
        split = f"{_part(letters[:2])}{_part(letters[2:])}"
        return (
            f"(?:{split}|{_part(letters[0])}{_part(letters[1:])})" if len(letters) == 3 else split
        )
    forms = "|".join(map(_literal, [letters, *writings().get(letters, [])]))
    whole = f"(?:{forms}){_SPACES}"
    return whole if len(letters) == 1 else f"(?:{whole}|{_part(letters[0])}{_part(letters[1])})"


def _literal(text: str) -> str:
    return "".join(
        each if each.isalnum() or not each.isascii() else f"\\x{ord(each):02x}" for each in text
    )
