"""The values that --vary names, and the two ways through them: a grid, and random draws."""

import difflib
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product, repeat
from random import Random
from typing import Any, TypeAlias

from brisknet.config.declaring import Option, dashed
from brisknet.config.models import MODEL_OPTIONS, option_for
from brisknet.errors import BrisknetError

Point: TypeAlias = dict[str, Any]
"""A value for each name."""

_DIGITS = 3
_MOST_REPEATS = 2000
"""In a row, after which there is taken to be nothing new to draw."""


@dataclass(frozen=True)
class Choices:
    """A list of values to try."""

    values: Sequence[Any]

    @property
    def size(self) -> float:
        return len(self.values)

    @property
    def landmarks(self) -> Sequence[Any]:
        """The values that the user wrote."""
        return self.values

    def draw(self, random: Random) -> Any:
        return random.choice(self.values)


@dataclass(frozen=True)
class WholeRange:
    """The whole numbers between two ends, both included."""

    low: int
    high: int
    kind: Callable[[int], Any] = int

    @property
    def size(self) -> float:
        return self.high - self.low + 1

    @property
    def values(self) -> Sequence[Any]:
        return [self.kind(each) for each in range(self.low, self.high + 1)]

    @property
    def landmarks(self) -> Sequence[Any]:
        return self.kind(self.low), self.kind(self.high)

    def draw(self, random: Random) -> Any:
        value = _between(self.low, self.high + 1, _spans_a_decade(self.low, self.high), random)
        return self.kind(min(max(math.floor(value), self.low), self.high))


@dataclass(frozen=True)
class RealRange:
    """The real numbers between two ends, which can only be drawn from."""

    low: float
    high: float
    size = math.inf

    @property
    def values(self) -> Sequence[Any]:
        raise TypeError("a range of real numbers can only be drawn from")

    @property
    def landmarks(self) -> Sequence[Any]:
        return self.low, self.high

    def draw(self, random: Random) -> Any:
        """Draw a value, rounded so that it can be read and typed again."""
        value = _between(self.low, self.high, _spans_a_decade(self.low, self.high), random)
        narrowness = max(abs(self.low), abs(self.high)) / (self.high - self.low)
        digits = _DIGITS + max(0, int(math.log10(narrowness)))
        return min(max(float(f"{value:.{digits}g}"), self.low), self.high)


Axis: TypeAlias = Choices | WholeRange | RealRange


@dataclass(frozen=True)
class Space:
    """All the combinations of the varied values."""

    axes: Mapping[str, Axis]
    essence: Callable[[Point], Point] = dict
    """A point without the values that do not bear on it. Points of one essence are tried once."""

    @property
    def size(self) -> float:
        sizes = [each.size for each in self.axes.values()]
        return math.inf if math.inf in sizes else math.prod(sizes)

    def holding(self, name: str, value: Any) -> "Space":
        return replace(self, axes={**self.axes, name: Choices([value])})

    def grid(self) -> Iterator[Point]:
        """List every combination. The last axis changes fastest."""
        return self._distinct(product(*(each.values for each in self.axes.values())))

    def sample(self, count: int, seed: int) -> Iterator[Point]:
        """Draw different combinations: fewer than asked for, if the space holds fewer."""
        if self.size <= count:
            return self.grid()
        draws = ([each.draw(own) for each in self.axes.values()] for own in repeat(Random(seed)))
        return islice(self._distinct(draws), count)

    def _distinct(self, rows: Iterable[Sequence[Any]]) -> Iterator[Point]:
        seen, repeats = set(), 0
        for row in rows:
            point = self.essence(dict(zip(self.axes, row)))
            if (key := tuple(point.items())) not in seen:
                seen.add(key)
                repeats = 0
                yield point
            elif (repeats := repeats + 1) > _MOST_REPEATS:
                return


def _spans_a_decade(low: float, high: float) -> bool:
    return low > 0 and round(high / low, 9) >= 10


def _between(low: float, high: float, logarithmic: bool, random: Random) -> float:
    if logarithmic:
        return math.exp(random.uniform(math.log(low), math.log(high)))
    return random.uniform(low, high)


DEFAULT = "default"
"""Among the values, it leaves the option out."""


def axes_in(texts: list[str]) -> dict[str, Axis]:
    if not texts:
        raise BrisknetError("say what to compare, as in: --vary learning-rate=0.001/0.01")
    axes: dict[str, Axis] = {}
    for text in texts:
        spelling, _, values = text.partition("=")
        try:
            if (name := _name(spelling)) in axes:
                raise BrisknetError("it is varied twice. Give all its values at once, as in a/b/c.")
            axes[name] = _AxisReader(MODEL_OPTIONS[name]).axis(values.strip())
        except BrisknetError as error:
            raise BrisknetError(f"--vary {text}: {error}") from error
    return axes


def value_text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return DEFAULT if value is None else str(value)


def _name(spelling: str) -> str:
    name = spelling.strip().lstrip("-").replace("-", "_").lower()
    if name in MODEL_OPTIONS:
        return name
    near = option_for(name) or next(iter(difflib.get_close_matches(name, MODEL_OPTIONS)), None)
    hint = f"Did you mean {dashed(near)}=...? " if near else ""
    names = ", ".join(sorted(map(dashed, MODEL_OPTIONS)))
    raise BrisknetError(f"that is not an option of a model. {hint}These can be varied: {names}.")


@dataclass(frozen=True)
class _AxisReader:
    """Reads the values of one option from the text of --vary."""

    option: Option

    def axis(self, text: str) -> Axis:
        if not text and self.option.type is bool:
            return Choices([False, True])
        if ".." in text:
            return self._range(text)
        return Choices(list(dict.fromkeys(map(self._value, self._words(text)))))

    def _words(self, text: str) -> list[str]:
        """Split the text into values.

        A comma parts values too, unless the option takes text, in which it may be meant.
        """
        name, takes_text = dashed(self.option.name), self.option.type is str
        words = [each.strip() for each in re.split("/" if takes_text else "[/,]", text)]
        if not all(words):
            raise BrisknetError(f"a value is missing. Write {name}=a/b/c.")
        if len(words) == 1 and "," in text:
            raise BrisknetError(
                f"that is a single value. To try each part, write {name}={text.replace(',', '/')}; "
                f"to use it in every trial, --{name} {text}."
            )
        return words

    def _range(self, text: str) -> Axis:
        whole = re.fullmatch(r"(-?\d{1,18})\s*\.\.\s*(-?\d{1,18})", text)
        if self.option.type not in (int, float, str):
            raise BrisknetError("only numbers have ranges. List the values, as in a/b/c.")
        if re.search(r"[/,]|\.\..*\.\.|\.\.\.|^\.\.|\.\.$", text) or DEFAULT in text:
            raise BrisknetError("a range is two numbers and nothing else, as in 16..256")
        if self.option.type is not float and not whole:
            raise BrisknetError("its range takes whole numbers, as in 16..256")
        number = float if self.option.type is float else int
        low, high = (number(self._value(each.strip())) for each in text.split(".."))
        if not 0 < high - low < math.inf:
            raise BrisknetError("a range goes from a lower number to a higher one")
        if self.option.type is float:
            return RealRange(low, high)
        return WholeRange(int(low), int(high), self.option.type)

    def _value(self, word: str) -> Any:
        return None if word == DEFAULT else self.option.checked(word)
