"""QuickNet's text files: vectors, each a word and a count and then that many numbers."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data.readers.opening import Lines
from brisknet.errors import ModelFileError
from brisknet.formats.text_files import model_lines

_LONGEST_COUNT = 15
_LARGEST = float(np.finfo(np.float32).max) * (1 + 2**-26)
"""With room for the rounding of its digits."""

_Words: TypeAlias = Iterator[tuple[int, str]]
"""Each with the number of its line."""


def read_vectors(path: Path, headings: Sequence[str]) -> list[NDArray[np.float64]]:
    with model_lines(path) as file:
        words = _words(path, file)
        vectors = [_vector(path, words, heading) for heading in headings]
        if surplus := next(words, None):
            raise _unexpected(path, *surplus, "the end of the file")
    return vectors


def _words(path: Path, file: Lines) -> _Words:
    for number, line in enumerate(file, 1):
        for word in line.split():
            yield number, word
        if not line[-1].isspace():  # the start of a number is a number too
            raise ModelFileError(
                f"{path} seems to be cut short in line {number}. "
                "If it is whole, end that line with a line break."
            )


def _vector(path: Path, words: _Words, heading: str) -> NDArray[np.float64]:
    """It grows with the numbers that are there, whatever the count says."""
    count = _count(path, words, heading)
    values = np.fromiter((_number(path, *each) for each in islice(words, count)), np.float64)
    if len(values) < count:
        raise ModelFileError(
            f"{path} is cut short: '{heading} {count}' is followed by {len(values):,} numbers"
        )
    return values


def _count(path: Path, words: _Words, heading: str) -> int:
    found = list(islice(words, 2))
    if found and found[0][1] != heading:
        raise _unexpected(path, *found[0], repr(heading))
    if len(found) < 2:
        raise ModelFileError(f"{path} is cut short: it ends where '{heading} COUNT' should be")
    line, word = found[1]
    if not (word.isdecimal() and len(word) <= _LONGEST_COUNT and int(word)):
        raise _unexpected(path, line, word, "a count of at least 1")
    return int(word)


def _number(path: Path, line: int, word: str) -> float:
    try:
        value = float(word)
    except ValueError:
        raise _unexpected(path, line, word, "a number") from None
    if not abs(value) <= _LARGEST:
        raise _unexpected(path, line, word, "a finite number within float32's range")
    return value


def _unexpected(path: Path, line: int, word: str, wanted: str) -> ModelFileError:
    return ModelFileError(f"{path}, line {line}: found {word[:20]!r} where {wanted} should be")
