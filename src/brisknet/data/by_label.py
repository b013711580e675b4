"""A number for each of some classes, as options such as `--class-weight yes=5` give them."""

import math
from collections.abc import Iterable

from brisknet.data.cells import bare, number_in
from brisknet.data.decoding import Classes
from brisknet.errors import BrisknetError


def numbers_by_label(words: Iterable[str], classes: Classes, flag: str) -> dict[object, float]:
    """Read pairs such as yes=5. One word may have several, with commas between."""
    pairs = (each.rpartition("=") for word in words for each in _pairs_in(word, flag))
    return {_class_named(label, classes, flag): _number(text, flag) for label, _, text in pairs}


def _pairs_in(word: str, flag: str) -> list[str]:
    if "=" not in word:
        raise BrisknetError(f"{flag} takes pairs such as yes=5, not {word!r}")
    parts = word.split(",")
    return parts if all("=" in each for each in parts) else [word]


def _class_named(text: str, classes: Classes, flag: str) -> object:
    labels, number = classes.labels.tolist(), number_in(text.strip())
    exact = [each for each in labels if str(each) == text.strip() or each == number]
    alike = exact or [each for each in labels if bare(str(each)) == bare(text)]
    if len(alike) != 1:
        raise BrisknetError(f"{flag} names {text!r}, and the classes are {labels[:10]}")
    return alike[0]


def _number(text: str, flag: str) -> float:
    if (number := number_in(text.strip())) is None or not 0 <= number < math.inf:
        raise BrisknetError(f"{flag} takes numbers of at least 0, not {text!r}")
    return number
