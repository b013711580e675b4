"""A builder of one header: it gathers definitions, and gives each a name of its own."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, TypeAlias
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from brisknet.formats.c import literals
from brisknet.formats.portable.tracing import Variable

Lines: TypeAlias = list[str]

_ITEMS_IN_A_LINE = 6


class Header:
    def __init__(self, stem: str) -> None:
        self.prefix = _identifier(stem)
        self.definitions: list[str] = []
        self._uses: Counter[str] = Counter()
        self._functions: dict[tuple[str, ...], str] = {}

    def macro(self, role: str) -> str:
        return f"{self.prefix}_{role}".upper()

    def array(self, role: str, kind: str, items: Iterable[str]) -> str:
        name, remaining = self._name(role), iter(items)
        rows = iter(lambda: ", ".join(islice(remaining, _ITEMS_IN_A_LINE)), "")
        body = ",\n    ".join(rows)
        self.definitions.append(f"static {kind} {name}[] = {{\n    {body}\n}};")
        return name

    def reals(self, role: str, values: NDArray[Any], kind: literals.Real = "float") -> str:
        items = (literals.real(each, kind) for each in map(float, values.flat))
        return self.array(role, f"const {kind}", items)

    def strings(self, role: str, texts: Sequence[bytes]) -> str:
        return self.array(role, "const char *const", [self._string(each) for each in texts])

    def stored(self, values: NDArray[np.float64]) -> Variable:
        """Element `i` of a new array."""
        return Variable(f"{self.reals('constants', values, 'double')}[i]")

    def index(self, role: str, places: NDArray[np.int64]) -> str:
        """The expression for `places[i]`, which needs no array if they are consecutive."""
        if (np.diff(places) == 1).all():
            return offset("i", int(places[0]))
        return f"{self.array(role, 'const size_t', map(str, places))}[i]"

    def function(self, role: str, result: str, parameters: str, body: Lines) -> str:
        """A private one. The same is defined only once."""
        key = (result, parameters, *body)
        if key not in self._functions:
            self._functions[key] = self._name(role)
            self._define(self._functions[key], result, parameters, body)
        return self._functions[key]

    def public(self, role: str, result: str, parameters: str, body: Lines) -> str:
        self._define(f"{self.prefix}_{role}", result, parameters, body)
        return f"{self.prefix}_{role}"

    def _define(self, name: str, result: str, parameters: str, body: Lines) -> None:
        """Being inline, a function draws no warning where it is not used."""
        opening = f"static inline {declaration(result, name)}({parameters})"
        self.definitions.append("\n".join(braced(opening, body)))

    def _name(self, role: str) -> str:
        """One word and a number, so that no other prefix can lead to the same name."""
        self._uses[role] += 1
        return f"{self.prefix}_{role}{self._uses[role]}"

    def _string(self, text: bytes) -> str:
        literals.require_no_nul(text)
        if len(text) > literals.LONGEST_STRING:
            return self.array("text", "const char", literals.characters(text))
        return literals.string(text)


def braced(opening: str, body: Lines) -> Lines:
    return [f"{opening} {{", *(f"    {line}" for line in body), "}"]


def loop(count: int | str, body: Lines, index: str = "i") -> Lines:
    return braced(f"for (size_t {index} = 0; {index} < {count}; {index}++)", body)


def offset(start: str, distance: int) -> str:
    return f"{start} + {distance}" if distance else start


def declaration(kind: str, name: str) -> str:
    return kind + name if kind.endswith("*") else f"{kind} {name}"


def _identifier(stem: str) -> str:
    """Names that start with an underscore, or have two in a row, are reserved."""
    unaccented = normalize("NFKD", stem).encode("ascii", "ignore").decode()
    name = "_".join(re.findall(r"[a-z0-9]+", unaccented.lower()))
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")
