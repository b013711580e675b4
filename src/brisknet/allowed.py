"""Rules for the values that a setting or a layer may be given, each with its words for people."""

import math
from collections.abc import Callable, Hashable, Iterable
from numbers import Integral, Real
from typing import Any, NamedTuple

from brisknet.errors import BrisknetError


class Allowed(NamedTuple):
    """A rule for a value, and the words that finish "It must be ..."."""

    description: str
    accepts: Callable[[Any], bool]
    least: float | None = None
    most: float | None = None
    """The bounds of a number, for forms and schemas."""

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


def whole(least: int, most: int | None = None) -> Allowed:
    """Allow the whole numbers from `least`, up to and with `most`."""
    extent = f"of at least {least}" if most is None else f"from {least} to {most}"
    top = math.inf if most is None else most
    rule = number(f"a whole number {extent}", lambda value: least <= value <= top, Integral)
    return rule._replace(least=least, most=most)


COUNT, WHOLE = whole(1), whole(0)
POSITIVE = number("a number above 0", lambda value: 0 < value < math.inf)._replace(least=0)
NOT_NEGATIVE = number("a number of at least 0", lambda value: 0 <= value < math.inf)._replace(
    least=0
)
FRACTION = number("at least 0 and below 1", lambda value: 0 <= value < 1)._replace(least=0, most=1)
SWITCH = one_of(True, False)
TEXT = Allowed("text", lambda value: isinstance(value, str))
