"""From a traced formula to C statements. Its variables are elements `i` of arrays."""

from collections import Counter
from itertools import count

from brisknet.formats.c import literals
from brisknet.formats.c.header import Lines, loop
from brisknet.formats.portable.tracing import Expression, Traced, Variable

_TEMPLATES = {
    "add": "({} + {})",
    "subtract": "({} - {})",
    "multiply": "({} * {})",
    "divide": "({} / {})",
    "negate": "(- {})",
    "less": "({} < {})",
    "greater": "({} > {})",
    "equal": "({} == {})",
    "where": "({} ? {} : {})",
    "is_nan": "isnan({})",
    "abs": "fabs{f}({})",
    "exp": "exp{f}({})",
    "log": "log{f}({})",
    "tanh": "tanh{f}({})",
    "sin": "sin{f}({})",
    "cos": "cos{f}({})",
    "sqrt": "sqrt{f}({})",
    "round": "rint{f}({})",
    "remainder": "fmod{f}({}, {})",
}
_CONDITIONS = ("less", "greater", "equal", "is_nan")
_REDUCTIONS = {
    "row_max": ("-INFINITY", "{total} = fmax{f}({total}, {});"),
    "row_sum": ("0", "{total} += {};"),
}


def statements(statement: str, traced: Traced, kind: literals.Real = "float") -> Lines:
    """The statement with the formula's value in place of {}, after what it needs."""
    return _Translation(kind, "").of(statement, traced)


def elementwise(
    width: int | str, statement: str, traced: Traced, kind: literals.Real = "float"
) -> Lines:
    """The same for every `i`. Sums and maxima over the row come first, so it may work in place."""
    translation = _Translation(kind, width)
    body = translation.of(statement, traced)
    return [*translation.reductions, *loop(width, body)]


class _Translation:
    def __init__(self, kind: literals.Real, width: int | str) -> None:
        self.reductions: Lines = []
        self._kind, self._width = kind, width
        self._suffix = "f" if kind == "float" else ""
        self._totals: dict[Expression, str] = {}
        self._numbers = count(1)

    def of(self, statement: str, traced: Traced) -> Lines:
        """A part that is used more than once gets a name."""
        lines, named, uses = Lines(), dict[Expression, str](), _uses(traced)

        def code(part: Traced) -> str:
            if not isinstance(part, Expression):
                return part.name if isinstance(part, Variable) else literals.real(part, self._kind)
            if part.operation in _REDUCTIONS:
                return self._total(part)
            if part in named:
                return named[part]
            text = _TEMPLATES[part.operation].format(*map(code, part.operands), f=self._suffix)
            if uses[part] == 1:
                return text
            named[part] = f"value{next(self._numbers)}"
            kind = "int" if part.operation in _CONDITIONS else self._kind
            lines.append(f"const {kind} {named[part]} = {text};")
            return named[part]

        result = code(traced)
        return [*lines, statement.format(result)]

    def _total(self, reduction: Expression) -> str:
        if reduction not in self._totals:
            self._totals[reduction] = name = f"total{next(self._numbers)}"
            start, step = _REDUCTIONS[reduction.operation]
            body = self.of(step.format("{}", total=name, f=self._suffix), *reduction.operands)
            self.reductions += [f"{self._kind} {name} = {start};", *loop(self._width, body)]
        return self._totals[reduction]


def _uses(traced: Traced) -> Counter[Expression]:
    """Within one loop: a reduction has a loop of its own."""
    uses, waiting = Counter[Expression](), [traced]
    while waiting:
        part = waiting.pop()
        if isinstance(part, Expression) and part.operation not in _REDUCTIONS:
            uses[part] += 1
            waiting += part.operands if uses[part] == 1 else ()
    return uses
