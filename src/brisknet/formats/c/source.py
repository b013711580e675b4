"""Writing C source: a header's definitions, traced formulas as statements, and literals.

This module knows nothing of models. Whatever it writes reads the same in C99 and in C++.
"""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any, Literal, NamedTuple, TypeAlias
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from brisknet.errors import BrisknetError
from brisknet.expressions import Expression, Traced, terms_of
from brisknet.formats.portable import Symbol, spelt_out

Lines: TypeAlias = list[str]

BYTES = {
    "char": 1,
    "int8_t": 1,
    "int16_t": 2,
    "uint16_t": 2,
    "double": 8,
    "int64_t": 8,
    "long long": 8,
}
"""The sizes of the types that do not take four."""
_ITEMS_IN_A_LINE = {"int8_t": 20, "uint16_t": 12}
_LONGEST_PART = 200
"""Compilers limit how deeply brackets may nest."""
_TEMPLATES = {
    "add": "({} + {})",
    "subtract": "({} - {})",
    "multiply": "({} * {})",
    "divide": "({} / {})",
    "negate": "(- {})",
    "less": "({} < {})",
    "less_equal": "({} <= {})",
    "where": "({} ? {} : {})",
    "abs": "fabs{f}({})",
    "exp": "exp{f}({})",
    "log": "log{f}({})",
    "tanh": "tanh{f}({})",
    "erf": "erf{f}({})",
    "sin": "sin{f}({})",
    "cos": "cos{f}({})",
    "sqrt": "sqrt{f}({})",
    "round": "rint{f}({})",
    "remainder": "fmod{f}({}, {})",
}
_CONDITIONS = ("less", "less_equal")
_REDUCTIONS = {
    "row_max": ("-INFINITY", "{total} = fmax{f}({total}, {});"),
    "row_sum": ("0", "{total} += {};"),
}
RealType: TypeAlias = Literal["float", "double"]
_LONGEST_STRING = 4095
"""The most bytes that C99 promises a string literal may have."""
_ESCAPES = {byte: f"\\{byte:03o}" for byte in (*range(32), *range(127, 256), ord("*"))}
# Two question marks may start a trigraph, and a star may open or close a comment. An octal escape
# ends after three digits, whereas a hexadecimal one would swallow the letters that follow it.
_ESCAPES |= {ord(each): f"\\{each}" for each in '"\\?'}
_LARGEST_FLOAT = float(np.finfo(np.float32).max)


class Definition(NamedTuple):
    """An array, a function or a type."""

    text: str
    data_bytes: int | None = None
    """What it takes on a 32-bit processor, if it is no function."""


class Field(NamedTuple):
    """A member of a struct, with about the bytes that it takes."""

    declaration: str
    size: int

    @classmethod
    def of(cls, kind: str, name: str, count: int | None = None) -> "Field":
        length = "" if count is None else f"[{count}]"
        return cls(f"{kind} {name}{length};", BYTES.get(kind, 4) * (count or 1))


class Signature(NamedTuple):
    """A function that users call, and what the header's opening comment says of it."""

    result: str
    name: str
    parameters: str
    explanation: str = ""

    def explained(self, text: str) -> "Signature":
        return self._replace(explanation=text)


class CHeader:
    """Gathers the definitions of one header, and gives each a name of its own."""

    def __init__(self, stem: str) -> None:
        self.prefix = _identifier(stem)
        self.definitions: dict[str, Definition] = {}
        self.macros: dict[str, int | str] = {}
        """Their values, by role."""
        self._uses: Counter[str] = Counter()
        self._functions: dict[tuple[str, ...], str] = {}

    def macro(self, role: str) -> str:
        return f"{self.prefix}_{role}".upper()

    def array(self, role: str, kind: str, items: Iterable[str], text_bytes: int = 0) -> str:
        """Define a constant array, and return its name."""
        name, every, step = self._name(role), list(items), _ITEMS_IN_A_LINE.get(kind, 6)
        body = ",\n    ".join(", ".join(every[at : at + step]) for at in range(0, len(every), step))
        text = f"static const {kind} {name}[] = {{\n    {body}\n}};"
        self.definitions[name] = Definition(text, BYTES.get(kind, 4) * len(every) + text_bytes)
        return name

    def integers(self, role: str, values: NDArray[Any], kind: str = "int32_t") -> str:
        return self.array(role, kind, map(str, values.ravel().tolist()))

    def reals(self, role: str, values: NDArray[Any], kind: RealType = "float") -> str:
        items = (real_literal(each, kind) for each in map(float, values.flat))
        return self.array(role, kind, items)

    def strings(self, role: str, texts: Sequence[bytes]) -> str:
        items = [self._string(each) for each in texts]
        return self.array(role, "char *const", items, sum(len(each) + 1 for each in texts))

    def stored(self, values: NDArray[np.float64], kind: RealType = "double") -> Symbol:
        """Define an array of constants, and return a symbol for its element `i`."""
        return Symbol(f"{self.reals('constants', values, kind)}[i]")

    def index(self, role: str, places: NDArray[np.int64]) -> str:
        """Spell `places[i]`, which needs no array if the places are consecutive."""
        if (np.diff(places) == 1).all():
            return offset("i", int(places[0]))
        return f"{self.integers(role, places, 'size_t')}[i]"

    def function(self, role: str, result: str, parameters: str, body: Lines) -> str:
        """Define a private function, unless the same exists, and return its name."""
        key = (result, parameters, *body)
        if key not in self._functions:
            self._functions[key] = self._name(role)
            self._define(self._functions[key], result, parameters, body)
        return self._functions[key]

    def public(self, role: str, result: str, parameters: str, body: Lines) -> Signature:
        """Define a function that the user calls."""
        self._define(name := f"{self.prefix}_{role}", result, parameters, body)
        return Signature(result, name, parameters)

    def structure(self, role: str, fields: Sequence[Field], storage: str = "typedef") -> Field:
        """Define a struct as a type or as a variable, and give it as a field of another."""
        name, size = f"{self.prefix}_{role}", sum(each.size for each in fields)
        *lines, end = braced(f"{storage} struct", [each.declaration for each in fields])
        self.definitions[name] = Definition("\n".join([*lines, f"{end} {name};"]), 0)
        return Field(f"{name} {role};", size)

    def _define(self, name: str, result: str, parameters: str, body: Lines) -> None:
        """Add a function. It is inline, so that it draws no warning where it is not used."""
        opening = f"static inline {declaration(result, name)}({parameters})"
        self.definitions[name] = Definition("\n".join(braced(opening, body)))

    def _name(self, role: str) -> str:
        """Make a name of one word and a number, which no other prefix can lead to."""
        self._uses[role] += 1
        return f"{self.prefix}_{role}{self._uses[role]}"

    def _string(self, text: bytes) -> str:
        _require_no_nul(text)
        if len(text) > _LONGEST_STRING:
            return self.array("text", "char", _characters(text))
        return string_literal(text)


def braced(opening: str, body: Lines) -> Lines:
    return [f"{opening} {{", *(f"    {line}" for line in body), "}"]


def block(body: Lines) -> Lines:
    """Give some statements a scope of their own."""
    return ["{", *braced("", body)[1:]]


def loop(count: int | str, body: Lines, index: str = "i") -> Lines:
    return braced(f"for (size_t {index} = 0; {index} < {count}; {index}++)", body)


def lines_of(text: str) -> Lines:
    return textwrap.dedent(text).strip().splitlines()


def offset(start: str, distance: int) -> str:
    return f"{start} + {distance}" if distance else start


def listed(parameters: Mapping[str, str]) -> str:
    return ", ".join(declaration(kind, name) for name, kind in parameters.items())


def declaration(kind: str, name: str) -> str:
    return kind + name if kind.endswith("*") else f"{kind} {name}"


def _identifier(stem: str) -> str:
    """Make a C name of a file's stem. A leading or doubled underscore would be reserved."""
    unaccented = normalize("NFKD", stem).encode("ascii", "ignore").decode()
    name = "_".join(re.findall(r"[a-z0-9]+", unaccented.lower()))
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def statements(statement: str, traced: Traced) -> Lines:
    """Fill `{}` in a statement with a formula, after any statements that this needs."""
    return _FormulaTranslator("float", "").of(statement, traced)


def elementwise(
    width: int | str, statement: str, traced: Traced, kind: RealType = "float"
) -> Lines:
    """Loop a statement over `i`. Row sums and maxima come first, so it may work in place."""
    translation = _FormulaTranslator(kind, width)
    body = translation.of(statement, traced)
    return [*translation.reductions, *loop(width, body)]


def reduced(width: int, formulas: Mapping[str, Traced], kind: RealType) -> Lines:
    """Fill in some statements whose formulas only read element `i` within sums or maxima."""
    translation = _FormulaTranslator(kind, width)
    body = [line for each, traced in formulas.items() for line in translation.of(each, traced)]
    return [*translation.reductions, *body]


class _FormulaTranslator:
    """Turns traced formulas into C, gathering their row reductions on the way."""

    def __init__(self, kind: RealType, width: int | str) -> None:
        self.reductions: Lines = []
        self._kind, self._width = kind, width
        self._suffix = "f" if kind == "float" else ""
        self._totals: dict[Expression, Expression] = {}
        self._numbers = count(1)

    def of(self, statement: str, traced: Traced) -> Lines:
        """Translate one statement, after a loop for each reduction that is new."""
        formula = spelt_out(traced, _TEMPLATES.keys() | _REDUCTIONS.keys())
        for term in terms_of(formula):
            if term.operation in _REDUCTIONS and term not in self._totals:
                name, (start, step) = f"total{next(self._numbers)}", _REDUCTIONS[term.operation]
                body = self._lines(step.format("{}", total=name, f=self._suffix), *term.operands)
                self.reductions += [f"{self._kind} {name} = {start};", *loop(self._width, body)]
                self._totals[term] = Symbol(name).expression
        return self._lines(statement, formula)

    def _lines(self, statement: str, formula: Expression) -> Lines:
        """Fill in a statement. A part that is long, or used more than once, gets a name."""
        terms = terms_of(formula.replacing(self._totals))
        uses = Counter(operand for term in terms for operand in term.operands)
        lines, code = Lines(), dict[Expression, str]()
        for term in terms:
            if not term.operands:
                is_symbol = term.operation == "symbol"
                code[term] = term.value if is_symbol else real_literal(term.value, self._kind)
                continue
            operands = (code[each] for each in term.operands)
            code[term] = text = _TEMPLATES[term.operation].format(*operands, f=self._suffix)
            if uses[term] > 1 or len(text) > _LONGEST_PART:
                code[term] = f"value{next(self._numbers)}"
                kind = "int" if term.operation in _CONDITIONS else self._kind
                lines.append(f"const {kind} {code[term]} = {text};")
        return [*lines, statement.format(code[terms[-1]])]


def real_literal(value: float, kind: RealType) -> str:
    """Spell a number so that C reads back exactly the same."""
    if math.isnan(value):
        return "NAN"
    if math.isinf(value) or (kind == "float" and abs(value) > _LARGEST_FLOAT):
        return "INFINITY" if value > 0 else "-INFINITY"
    if kind == "double":
        return repr(float(value))
    digits = f"{np.float32(value):.9g}"
    return f"{digits}.0f" if digits.lstrip("-").isdigit() else f"{digits}f"


def integer_literal(value: int) -> str:
    """Spell a 64-bit integer. The lowest has no literal, since the minus is an operator."""
    return f"({value + 1}LL - 1)" if value == -(2**63) else f"{value}LL"


def string_literal(text: bytes) -> str:
    """Spell a string, in a way that is also safe inside a comment."""
    return f'"{text.decode("latin-1").translate(_ESCAPES)}"'


def _characters(text: bytes) -> list[str]:
    return [f"'\\{byte:03o}'" for byte in text + b"\0"]


def _require_no_nul(text: bytes) -> None:
    if b"\0" in text:
        raise BrisknetError(
            f"{text.decode()[:60]!r} holds a NUL character, which would end a string in C. "
            "Take it out of the data and train again, or export to ONNX."
        )
