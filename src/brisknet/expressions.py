"""Formulas as data: expressions that can be run on any back end, differentiated and stored.

A function that is written with Python's operators and `brisknet.math` is traced once, and gives an
`Expression`. Called with an `Arithmetic`, that computes on NumPy arrays, emits a kernel's code or
writes an exported file.
"""

import math as scalar_math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from brisknet.errors import BrisknetError

Tensor: TypeAlias = Any
"""A NumPy array of (samples, units), a value in a kernel, or a plain number."""

SCALARS = ("size", "step", "keep")
"""What a formula may know of its batch: its samples, its number, and what dropout keeps."""
_MOST_TERMS = 2000


class Arithmetic(Protocol):
    """The functions that a back end supplies. `row_max` and `row_sum` reduce along the units."""

    def where(self, condition: Tensor, chosen: Tensor, otherwise: Tensor, /) -> Tensor: ...
    def exp(self, value: Tensor, /) -> Tensor: ...
    def log(self, value: Tensor, /) -> Tensor: ...
    def tanh(self, value: Tensor, /) -> Tensor: ...
    def sin(self, value: Tensor, /) -> Tensor: ...
    def cos(self, value: Tensor, /) -> Tensor: ...
    def sqrt(self, value: Tensor, /) -> Tensor: ...
    def round(self, value: Tensor, /) -> Tensor: ...
    def row_max(self, value: Tensor, /) -> Tensor: ...
    def row_sum(self, value: Tensor, /) -> Tensor: ...


class NumpyArithmetic:
    """The `Arithmetic` of arrays, whose last axis is the units."""

    where = staticmethod(np.where)
    exp, log, tanh, sin, cos = np.exp, np.log, np.tanh, np.sin, np.cos
    sqrt, round = np.sqrt, np.rint

    def row_max(self, value: Tensor) -> Tensor:
        return np.max(value, axis=-1, keepdims=True)

    def row_sum(self, value: Tensor) -> Tensor:
        return np.sum(value, axis=-1, keepdims=True)


NUMPY: Arithmetic = NumpyArithmetic()


class Expression:
    """An operation and its operands, or a leaf: a "variable", a "constant" or a "scalar".

    Equal expressions are one object, so common parts are computed once, and share a kernel.
    """

    __slots__ = ("__weakref__", "operands", "operation", "value")
    operation: str
    operands: tuple["Expression", ...]
    value: Any
    """A variable's number, a constant, or the name of one of the `SCALARS`."""
    _made: ClassVar["WeakValueDictionary[Any, Expression]"] = WeakValueDictionary()

    def __new__(
        cls, operation: str, operands: tuple["Expression", ...] = (), value: Any = None
    ) -> "Expression":
        if (made := cls._made.get(key := (operation, operands, value))) is None:
            made = super().__new__(cls)
            made.operation, made.operands, made.value = key
            made = cls._made.setdefault(key, made)
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression.from_rows, (self.rows(),)

    def __call__(self, math: Arithmetic, *inputs: Tensor, **scalars: Tensor) -> Tensor:
        return evaluated((self,), math, *inputs, **scalars)[0]

    def __repr__(self) -> str:
        texts: dict[Expression, str] = {}
        for term in terms_of(self):
            given = ", ".join(texts[each] for each in term.operands)
            text = f"{term.operation}({given})" if given else str(term.value)
            text = f"x{text}" if term.operation == "variable" else text
            texts[term] = text if len(text) < 120 else f"{term.operation}(...)"
        return texts[self]

    @property
    def cost(self) -> int:
        """Roughly how many instructions it takes."""
        return sum(OPERATIONS[each.operation].cost for each in terms_of(self) if each.operands)

    @property
    def looks_along_rows(self) -> bool:
        return any(each.operation in (*REDUCTIONS, "softmax") for each in terms_of(self))

    def leaves(self, kind: str) -> list[Any]:
        """List the values of its leaves of one kind, such as the numbers of its variables."""
        return [each.value for each in terms_of(self) if each.operation == kind]

    def replacing(self, parts: Mapping["Expression", "Expression"]) -> "Expression":
        made: dict[Expression, Expression] = {}
        for term in terms_of(self):
            if term in parts or not term.operands:
                made[term] = parts.get(term, term)
            else:
                made[term] = applied(term.operation, *(made[each] for each in term.operands))
        return made[self]

    def of(self, *inputs: "Expression") -> "Expression":
        """Put these expressions in the place of its variables."""
        return self.replacing({variable(number): each for number, each in enumerate(inputs)})

    def rows(self) -> list[list[Any]]:
        """Give it as plain lists: an operation, then a leaf's value or its operands' rows."""
        places = {term: place for place, term in enumerate(terms_of(self))}
        return [
            [term.operation, *([places[each] for each in term.operands] or [term.value])]
            for term in places
        ]

    @staticmethod
    def from_rows(rows: Sequence[Sequence[Any]]) -> "Expression":
        """Rebuild what `rows` gave, and raise `ValueError` if it is no expression."""
        if not 0 < len(rows) <= _MOST_TERMS:
            raise ValueError(f"a formula has {len(rows):,} terms")
        terms: list[Expression] = []
        for name, *given in rows:
            match name, given:
                case "constant", [int() | float() as number] if scalar_math.isfinite(number):
                    terms.append(constant(number))
                case "variable", [int() as number] if number >= 0:
                    terms.append(variable(number))
                case "scalar", [str() as word] if word in SCALARS:
                    terms.append(scalar(word))
                case str(), _ if name in OPERATIONS and len(given) == OPERATIONS[name].arity:
                    if not all(type(each) is int and 0 <= each < len(terms) for each in given):
                        raise ValueError("a formula's term reads a later one")
                    terms.append(applied(name, *(terms[each] for each in given)))
                case _:
                    raise ValueError(f"a formula has the term {[name, *given]!r:.60}")
        return as_number(terms[-1])


def variable(number: int) -> Expression:
    return Expression("variable", (), number)


def constant(number: float) -> Expression:
    return Expression("constant", (), float(number))


def scalar(name: str) -> Expression:
    return Expression("scalar", (), name)


IDENTITY, ZERO, ONE = variable(0), constant(0), constant(1)
REDUCTIONS = ("row_sum", "row_max")
_CONDITIONS = ("less", "less_equal")


def terms_of(*roots: Expression) -> list[Expression]:
    """List every part of some expressions once, each after its operands."""
    done: dict[Expression, None] = {}
    waiting = [(each, False) for each in reversed(roots)]
    while waiting:
        term, is_ready = waiting.pop()
        if is_ready or not term.operands:
            done[term] = None
        elif term not in done:
            waiting += [(term, True), *((each, False) for each in reversed(term.operands))]
    return list(done)


def evaluated(
    formulas: Sequence[Expression], math: Arithmetic, *inputs: Tensor, **scalars: Tensor
) -> list[Tensor]:
    """Compute several formulas of the same inputs, and their common parts once.

    On symbolic values an operation stays whole, so that it keeps its own derivative.
    """
    known: dict[Expression, Tensor] = {}
    for term in terms_of(*formulas):
        if term.operands and math is SYMBOLIC and term.operation != "softmax":  # a graph has none
            known[term] = apply(term.operation, *(known[each] for each in term.operands))
        elif term.operands:
            compute = OPERATIONS[term.operation].compute
            known[term] = compute(math, *(known[each] for each in term.operands))
        elif term.operation == "constant":
            known[term] = term.value
        else:
            known[term] = scalars[term.value] if isinstance(term.value, str) else inputs[term.value]
    return [known[each] for each in formulas]


def applied(name: str, *operands: Expression) -> Expression:
    """Apply an operation, and work out at once whatever needs no input."""
    if name == "where":
        condition, *choices = operands
        if condition.operation == "constant":
            return choices[not condition.value]
        if condition.operation == "where" and condition.operands[1:] == (ONE, ZERO):
            condition = condition.operands[0]
        elif condition.operation not in _CONDITIONS:
            condition = applied("less", ZERO, applied("abs", condition))
        return Expression(name, (condition, *map(as_number, choices)))
    operands = tuple(map(as_number, operands))
    if all(each.operation == "constant" for each in operands) and name not in REDUCTIONS:
        with np.errstate(all="ignore"):
            numbers = (np.array([each.value]) for each in operands)
            return constant(OPERATIONS[name].compute(NUMPY, *numbers)[0])
    neutral = {"add": ZERO, "subtract": ZERO, "multiply": ONE, "divide": ONE}.get(name)
    if operands[-1] is neutral or (operands[0] is neutral and name in ("add", "multiply")):
        return operands[0] if operands[-1] is neutral else operands[1]
    return Expression(name, operands)


def as_number(term: Expression) -> Expression:
    """Turn a comparison into 1 or 0."""
    return Expression("where", (term, ONE, ZERO)) if term.operation in _CONDITIONS else term


def _operator(name: str, swaps: bool = False) -> Callable[..., Any]:
    return lambda *operands: apply(name, *(operands[::-1] if swaps else operands))


class Symbolic(ABC):
    """A value that is not known yet. Python's operators on it record what is to be computed."""

    __array_ufunc__ = None  # so that NumPy's numbers leave the operator to this class

    @abstractmethod
    def apply(self, name: str, operands: Sequence[Any]) -> Any:
        """Record an operation, of whose operands this is one."""

    __add__, __radd__ = _operator("add"), _operator("add", swaps=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swaps=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swaps=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swaps=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swaps=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swaps=True)
    __neg__, __abs__ = _operator("negate"), _operator("abs")

    def __eq__(self, other: object) -> Any:
        return abs(self - other) <= 0

    def __ne__(self, other: object) -> Any:
        return abs(self - other) > 0

    def __and__(self, other: Any) -> Any:
        return apply("where", self, other != 0, 0)

    def __or__(self, other: Any) -> Any:
        return apply("where", self, 1, other != 0)

    def __invert__(self) -> Any:
        return apply("where", self, 0, 1)

    def __pow__(self, power: Any) -> Any:
        number = float(power) if isinstance(power, Real) else scalar_math.nan
        if number.is_integer() and abs(number) <= 64:
            whole = int(number)
            if whole <= 1:
                return self if whole == 1 else 1 / self**-whole if whole else 0 * self + 1
            return apply("square", self ** (whole // 2)) * (self if whole % 2 else 1)
        if abs(number) == 0.5:
            return apply("sqrt", self) if number > 0 else 1 / apply("sqrt", self)
        return apply("power", self, power)

    def __rpow__(self, base: Any) -> Any:
        return apply("power", base, self)

    def __bool__(self) -> bool:
        raise TypeError("its values are not known yet, so `if` cannot choose by them")


class Traced(Symbolic):
    """What a function is given in the place of an array, so that it returns its expression."""

    def __init__(self, expression: Expression) -> None:
        self.expression = expression

    def apply(self, name: str, operands: Sequence[Any]) -> "Traced":
        return Traced(applied(name, *map(_expression_of, operands)))


def apply(name: str, *operands: Any) -> Any:
    """Apply an operation: record it if any operand is symbolic, and otherwise compute it."""
    for each in operands:
        if isinstance(each, Symbolic):
            return each.apply(name, operands)
    return OPERATIONS[name].compute(NUMPY, *map(np.asarray, operands))


class _SymbolicArithmetic:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        return _operator(name)


SYMBOLIC: Any = _SymbolicArithmetic()
"""The `Arithmetic` of symbolic values."""


def traced(function: Callable[..., Any], arguments: int = 1) -> Expression:
    """Give the expression that a function of so many values computes."""
    result = function(*(Traced(variable(number)) for number in range(arguments)))
    return as_number(_expression_of(result))


def users_formula(function: Callable[..., Any], arguments: Sequence[str], role: str) -> Expression:
    """Trace a user's function, or say why it cannot be their activation or loss."""
    try:
        formula = function if isinstance(function, Expression) else traced(function, len(arguments))
        Expression.from_rows(formula.rows())
        numbers = formula.leaves("variable")
        if 0 not in numbers or max(numbers) >= len(arguments) or formula.leaves("scalar"):
            raise ValueError(f"its result must depend on the {arguments[0]}")
    except (TypeError, ValueError, AttributeError) as error:
        name = getattr(function, "__name__", type(function).__name__)
        raise BrisknetError(
            f"The {role} {name} cannot be compiled: {error}. It must be a function of "
            f"({', '.join(arguments)}) that uses only Python's operators and brisknet.math."
        ) from error
    return formula


def _expression_of(value: Any) -> Expression:
    if isinstance(value, Traced):
        return value.expression
    if not isinstance(value, Real | np.bool_):
        raise TypeError(f"a formula takes single numbers, and no {type(value).__name__}")
    return constant(float(value))


@lru_cache(maxsize=1024)
def gradient(formula: Expression, number: int, grad: Expression = ONE) -> Expression:
    """Take the gradient `grad` at a formula's result back to one of its variables.

    The answer has the formula itself as a part wherever its result tells the derivative.
    """
    terms, wanted = terms_of(formula), variable(number)
    varying, by_row = {wanted}, set[Expression]()
    for term in terms:
        if not varying.isdisjoint(term.operands):
            varying.add(term)
        if term.operation in (*REDUCTIONS, "constant") or (
            term.operands and by_row.issuperset(term.operands)
        ):
            by_row.add(term)
    parts: dict[Expression, list[Any]] = {formula: [Traced(grad)]}
    for term in (each for each in reversed(terms) if each.operands and each in parts):
        given = reduce(operator.add, parts[term]), Traced(term), *map(Traced, term.operands)
        for operand, rule in zip(term.operands, OPERATIONS[term.operation].derivatives):
            if rule and operand in varying:
                part = rule(*given)
                if operand in by_row and term not in by_row:
                    part = apply("row_sum", apply("spread", part, Traced(wanted)))
                parts.setdefault(operand, []).append(part)
    return _expression_of(reduce(operator.add, parts.get(wanted, [0])))


class Operation(NamedTuple):
    """How to compute an operation, and how a gradient goes back to each of its operands."""

    compute: Callable[..., Tensor]
    """Takes an `Arithmetic` and the operands."""
    derivatives: tuple[Callable[..., Any] | None, ...]
    """Each takes the gradient at the result, the result and the operands. None passes nothing."""
    cost: int = 1

    @property
    def arity(self) -> int:
        return len(self.derivatives)


def _erf(math: Arithmetic, x: Tensor) -> Tensor:
    """Approximate the error function to 1.5e-7, by Abramowitz and Stegun's formula 7.1.26."""
    t, series = 1 / (1 + 0.3275911 * abs(x)), 1.061405429
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = series * t + coefficient
    size = 1 - series * t * math.exp(-(x * x))
    return math.where(x < 0, -size, size)


def _log(math: Arithmetic, x: Tensor) -> Tensor:
    """Take a logarithm that is NaN below zero on every back end."""
    return math.log(x) + 0 * math.sqrt(x)


def _power(math: Arithmetic, base: Tensor, exponent: Tensor) -> Tensor:
    if isinstance(base, float):
        return math.exp(exponent * (scalar_math.log(base) if base > 0 else scalar_math.nan))
    is_zero = abs(base) <= 0
    return math.where(is_zero, 0, math.exp(exponent * _log(math, math.where(is_zero, 1, base))))


def _softmax(math: Arithmetic, x: Tensor) -> Tensor:
    powers = math.exp(x - math.row_max(x))
    return powers / math.row_sum(powers)


def _to_the_greatest(grad: Any, greatest: Any, x: Any) -> Any:
    return (x >= greatest) * (grad / apply("row_sum", x >= greatest))


def _nonzero(x: Any) -> Any:
    return apply("where", x, x, 1)


def _logistic(offset: float) -> Operation:
    return Operation(
        lambda math, x: 1 / (1 + math.exp(-x)),
        (lambda grad, y, x: grad * y * (1 - y) + (offset * grad if offset else 0),),
        20,
    )


def _tanh(offset: float) -> Operation:
    return Operation(
        lambda math, x: math.tanh(x),
        (lambda grad, y, x: grad * (1 - y * y) + (offset * grad if offset else 0),),
        20,
    )


def _same(grad: Any, *_: Any) -> Any:
    return grad


def _negated(grad: Any, *_: Any) -> Any:
    return -grad


def _named(name: str, derivative: Callable[..., Any] | None, cost: int) -> dict[str, Operation]:
    return {name: Operation(lambda math, x: getattr(math, name)(x), (derivative,), cost)}


OPERATIONS: dict[str, Operation] = {
    "add": Operation(lambda math, a, b: a + b, (_same, _same)),
    "subtract": Operation(lambda math, a, b: a - b, (_same, _negated)),
    "multiply": Operation(
        lambda math, a, b: a * b, (lambda grad, y, a, b: grad * b, lambda grad, y, a, b: grad * a)
    ),
    "divide": Operation(
        lambda math, a, b: a / b,
        (lambda grad, y, a, b: grad / b, lambda grad, y, a, b: -(grad * y) / b),
        5,
    ),
    "negate": Operation(lambda math, x: -x, (_negated,)),
    "abs": Operation(lambda math, x: abs(x), (lambda grad, y, x: grad * ((x > 0) - (x < 0)),)),
    "square": Operation(lambda math, x: x * x, (lambda grad, y, x: 2 * grad * x,)),
    "power": Operation(
        _power,
        (
            lambda grad, y, base, exponent: grad * exponent * y / _nonzero(base),
            lambda grad, y, base, exponent: grad * y * apply("log", _nonzero(base)),
        ),
        40,
    ),
    "less": Operation(lambda math, a, b: a < b, (None, None)),
    "less_equal": Operation(lambda math, a, b: a <= b, (None, None)),
    "where": Operation(
        lambda math, *given: math.where(*given),
        (
            None,
            lambda grad, y, condition, *_: apply("where", condition, grad, 0),
            lambda grad, y, condition, *_: apply("where", condition, 0, grad),
        ),
    ),
    "stop_gradient": Operation(lambda math, x: x, (None,), 0),
    # A row's one value, repeated for each of its units.
    "spread": Operation(lambda math, value, like: value + 0 * like, (_same, None)),
    # This way round, NaN stays NaN.
    "relu": Operation(
        lambda math, x: math.where(x < 0, 0, x),
        (lambda grad, y, x: apply("where", y > 0, grad, 0),),
    ),
    "logistic": _logistic(0),
    "tanh": _tanh(0),
    # Fahlman's cure for flat spots: derivatives that never fall to zero.
    "offset_logistic": _logistic(0.1),
    "offset_tanh": _tanh(0.4),
    "log": Operation(_log, (lambda grad, y, x: grad / x,), 25),
    "erf": Operation(
        _erf, (lambda grad, y, x: grad * (2 / scalar_math.pi**0.5) * apply("exp", -(x * x)),), 32
    ),
    "softmax": Operation(
        _softmax, (lambda grad, y, x: y * (grad - apply("row_sum", grad * y)),), 40
    ),
    **_named("exp", lambda grad, y, x: grad * y, 15),
    **_named("sin", lambda grad, y, x: grad * apply("cos", x), 18),
    **_named("cos", lambda grad, y, x: -grad * apply("sin", x), 18),
    **_named("sqrt", lambda grad, y, x: 0.5 * grad / y, 8),
    **_named("round", None, 2),
    **_named("row_sum", _same, 8),
    **_named("row_max", _to_the_greatest, 8),
}
"""Every operation is made of the few functions of an `Arithmetic`, so back ends need no more."""


def sum_of(terms: Iterable[Expression]) -> Expression:
    return reduce(lambda total, term: applied("add", total, term), terms)
