"""Rules for the values that a setting or a layer may be given, each with its words for people."""

import math
from collections.abc import Callable, Hashable, Iterable
from numbers import Integral, Real
from typing import Any, NamedTuple

from brisknet.errors import BrisknetError


class Allowed(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Allowed") -> "Allowed":
        return Allowed(
            f"{self.description} or {other.description}",
            lambda value: self.accepts(value) or other.accepts(value),
        )

    def check(self, name: str, value: Any) -> None:
        if not self.accepts(value):
            raise BrisknetError(f"{name} must be {self.description}, not {value!r}")

    def or_pair(self) -> "Allowed":
        return Allowed(
            f"{self.description}, or a pair of such",
            lambda value: (
                self.accepts(value)
                or (len(listed(value)) == 2 and all(map(self.accepts, listed(value))))
            ),
        )

    def or_several(self) -> "Allowed":
        return Allowed(
            f"{self.description}, or a sequence of such",
            lambda value: all(map(self.accepts, listed(value))),
        )


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def one_of(*options: Any) -> Allowed:
    return Allowed(
        " or ".join(map(repr, options)),
        lambda value: isinstance(value, Hashable) and value in options,
    )


def number(description: str, test: Callable[[Any], bool], kind: type = Real) -> Allowed:
    return Allowed(description, lambda value: isinstance(value, kind) and bool(test(value)))


COUNT = number("a whole number of at least 1", lambda value: value >= 1, Integral)
WHOLE = number("a whole number of at least 0", lambda value: value >= 0, Integral)
POSITIVE = number("a number above 0", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = number("a number of at least 0", lambda value: 0 <= value < math.inf)
FRACTION = number("at least 0 and below 1", lambda value: 0 <= value < 1)
SWITCH = one_of(True, False)
