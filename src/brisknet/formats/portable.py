"""An arithmetic that computes nothing, and records a formula for an exporter to translate."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias, assert_never
from unicodedata import normalize

import numpy as np
from numpy.typing import ArrayLike, NDArray

from brisknet.data.cells import number_in, word_for
from brisknet.data.decoding import Classes, MultiLabel, Regression
from brisknet.data.encoding import ByColumn, Encoding, Pixels, Selected, Source, Unchanged
from brisknet.data.primitives import (
    FAR,
    SQUASHED_RANGE,
    Coded,
    Cycle,
    Missing,
    OfNumbers,
    OneHot,
    Squashed,
    Standardised,
    Words,
)
from brisknet.errors import BrisknetError
from brisknet.model.activations import ACTIVATIONS
from brisknet.model.arithmetic import Tensor, clip
from brisknet.model.network import Dense

Formula: TypeAlias = Callable[..., Tensor]
THRESHOLD = 0.5
"""Above it a flag is on, and an output that two classes share stands for the second."""


def _recording(operation: str) -> Callable[..., Any]:
    return lambda *operands: Expression(operation, operands)


def _reflected(operation: str) -> Callable[..., Any]:
    return lambda right, left: Expression(operation, (left, right))


class _Operators:
    __add__, __radd__ = _recording("add"), _reflected("add")
    __sub__, __rsub__ = _recording("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _recording("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _recording("divide"), _reflected("divide")
    __lt__, __gt__ = _recording("less"), _recording("greater")
    __neg__, __abs__ = _recording("negate"), _recording("abs")


@dataclass(frozen=True, eq=False)
class Symbol(_Operators):
    """A value that the target already has: the name of a tensor, or an element of a C array."""

    name: str


@dataclass(frozen=True, eq=False)
class Expression(_Operators):
    operation: str
    operands: tuple["Traced", ...]


Traced: TypeAlias = Symbol | Expression | float
Store: TypeAlias = Callable[[NDArray[np.float64]], Symbol]
"""Puts an array of constants into the exported file."""


class _Tracing:
    """An `Arithmetic`, with the three more functions that encoding needs."""

    where = staticmethod(_recording("where"))
    exp = staticmethod(_recording("exp"))
    log = staticmethod(_recording("log"))
    tanh = staticmethod(_recording("tanh"))
    sin = staticmethod(_recording("sin"))
    cos = staticmethod(_recording("cos"))
    sqrt = staticmethod(_recording("sqrt"))
    round = staticmethod(_recording("round"))
    row_max = staticmethod(_recording("row_max"))
    row_sum = staticmethod(_recording("row_sum"))
    equal = staticmethod(_recording("equal"))
    is_nan = staticmethod(_recording("is_nan"))
    remainder = staticmethod(_recording("remainder"))


TRACING = _Tracing()


def activated(layer: Dense, sums: Tensor) -> Tensor:
    limited = sums if layer.limit is None else clip(TRACING, sums, layer.limit)
    return ACTIVATIONS[layer.activation].forward(TRACING, limited)


def between(low: float, value: Tensor, high: float) -> Tensor:
    return TRACING.where(value < low, low, TRACING.where(value > high, high, value))


@dataclass(frozen=True, eq=False)
class FormulaBlock:
    """Input `positions[i]` is the formula of number `columns[i]`, with each _constant's `[i]`."""

    formula: Formula
    columns: NDArray[np.int64]
    positions: NDArray[np.int64]
    constants: tuple[ArrayLike, ...]
    marks: tuple[float, ...] = ()

    def traced(self, values: Tensor, store: Store) -> Tensor:
        for mark in self.marks:
            values = TRACING.where(TRACING.equal(values, mark), math.nan, values)
        return self.formula(values, *(_constant(each, store) for each in self.constants))


@dataclass(frozen=True)
class CategoricalInput:
    primitive: OneHot | Coded
    column: int
    """Among the caller's texts."""
    position: int
    """Of its first input, among the network's."""

    def codes(self) -> dict[bytes, int]:
        """From 1. An export compares bytes, so it lists the usual spellings of each category."""
        numbered = list(enumerate(self.primitive.categories, 1))
        others = {other: code for code, each in numbered for other in _other_spellings(each)}
        codes = others | {each: code for code, each in numbered}
        return {utf8(spelling): code for spelling, code in codes.items()}


@dataclass(frozen=True)
class ExportInputs:
    """The caller passes numbers and texts, each in the order of the table's columns."""

    width: int
    """Of the network's inputs."""
    number_count: int
    columns: tuple[Source, ...] = ()
    """Empty if they are all numbers, and are found by their places."""
    blocks: tuple[FormulaBlock, ...] = ()
    categories: tuple[CategoricalInput, ...] = ()
    image: tuple[int, int, int] | None = None
    """The shape that the numbers come in, if they are pixels."""

    @property
    def numbers(self) -> list[Source]:
        return [each for each in self.columns if each.holds != "categorical"]

    @property
    def texts(self) -> list[Source]:
        return [each for each in self.columns if each.holds == "categorical"]

    @property
    def are_encoded(self) -> bool:
        """Numbers are then float64, as in `predict`. Otherwise they are the network's float32."""
        return bool(self.blocks or self.categories)


def inputs_for(encoding: Encoding) -> ExportInputs:
    if isinstance(encoding, Unchanged):
        return ExportInputs(
            encoding.width, encoding.width, tuple(map(Source, encoding.names or ()))
        )
    if isinstance(encoding, Pixels):
        return ExportInputs(encoding.width, encoding.width, image=encoding.shape)
    if isinstance(encoding, Selected):
        return ExportInputs(encoding.width, encoding.columns, blocks=(_selection(encoding),))
    assert isinstance(encoding, ByColumn), "windows and lags are unrolled first"
    refuse_free_text(encoding)
    used = tuple(each for each in encoding.sources if each.holds != "ignored")
    by_place = not encoding.named and all(each.holds == "numeric" for each in used)
    passed = ExportInputs(encoding.width, 0, encoding.sources if by_place else used)
    numbers, texts = passed.numbers, passed.texts
    blocks, categories = _steps(encoding, numbers, texts)
    return ExportInputs(encoding.width, len(numbers), () if by_place else used, blocks, categories)


def utf8(text: str) -> bytes:
    """A lone surrogate, which UTF-8 cannot hold, is spelt out."""
    return text.encode(errors="backslashreplace")


def _steps(
    encoding: ByColumn, numbers: list[Source], texts: list[Source]
) -> tuple[tuple[FormulaBlock, ...], tuple[CategoricalInput, ...]]:
    columns = {each.name: place for group in (numbers, texts) for place, each in enumerate(group)}
    positions = accumulate((each.width for each in encoding.primitives), initial=0)
    placed, categories = [], []
    for primitive, position in zip(encoding.primitives, positions):
        column = columns[primitive.name]
        if isinstance(primitive, OfNumbers):
            placed.append(_PlacedPrimitive(primitive, column, position, _marks(numbers[column])))
        else:
            assert not isinstance(primitive, Words)
            categories.append(CategoricalInput(primitive, column, position))
    return _blocks_of(placed), tuple(categories)


def _marks(source: Source) -> tuple[float, ...]:
    """A date has none: its marks stand in place of its spelling, and not among its seconds."""
    numbers = map(number_in, source.missing if source.holds == "numeric" else ())
    return tuple(each for each in numbers if each is not None)


def _other_spellings(category: str) -> list[str]:
    guesses = normalize("NFD", category), category.lower(), category.upper(), f"{category}.0"
    return [each for each in guesses if each != category and word_for(each) == category]


def refuse_free_text(encoding: ByColumn) -> None:
    if names := [each.name for each in encoding.primitives if isinstance(each, Words)]:
        raise BrisknetError(
            f"free text cannot be exported, and the model reads it from column "
            f"{' and '.join(map(repr, names))}. Train without it: name it in --drop, "
            f"or give drop={names!r}."
        )




class _PlacedPrimitive(NamedTuple):
    primitive: OfNumbers
    column: int
    """Among the caller's numbers."""
    position: int
    """Of its first input, among the network's."""
    marks: tuple[float, ...]
    """The numbers that stand for a missing value."""


def _constant(values: ArrayLike, store: Store) -> Symbol | float:
    """A single number, if they are all the same."""
    array = np.atleast_1d(np.asarray(values, np.float64))
    return float(array[0]) if (array == array[0]).all() else store(array)


def _blocks_of(primitives: Iterable[_PlacedPrimitive]) -> tuple[FormulaBlock, ...]:
    groups = defaultdict(list)
    for primitive, column, first, marks in primitives:
        for position, (formula, constants) in enumerate(_terms(primitive), first):
            groups[formula, marks].append((column, position, *constants))
    blocks = []
    for (formula, marks), rows in groups.items():
        columns, positions, *arrays = map(np.array, zip(*rows))
        blocks.append(FormulaBlock(formula, columns, positions, tuple(arrays), marks))
    return tuple(blocks)


def _selection(encoding: Selected) -> FormulaBlock:
    return FormulaBlock(_scaled, encoding.kept, np.arange(encoding.width), (0, encoding.scales))


def _terms(primitive: OfNumbers) -> Iterator[tuple[Formula, tuple[float, ...]]]:
    """The formula and the constants of each of its inputs."""
    match primitive:
        case Standardised(limit=limit) if limit:
            yield _clipped, (primitive.mean, primitive.scale, limit)
        case Standardised():
            yield _scaled, (primitive.mean, primitive.scale)
        case Squashed():
            yield _squashed, (primitive.centre, primitive.scale)
        case Missing():
            yield _missing, ()
        case Cycle():  # few releases of ONNX Runtime have a cosine of float64
            yield _cycle, (primitive.period, 0)
            yield _cycle, (primitive.period, math.pi / 2)
        case _:
            assert_never(primitive)


def _scaled(value: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
    return _or_zero((value - centre) / scale)


def _clipped(value: Tensor, centre: Tensor, scale: Tensor, limit: Tensor) -> Tensor:
    return clip(TRACING, _scaled(value, centre, scale), limit)


def _squashed(value: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
    scaled = _clipped(value, centre, scale, FAR)
    share = scaled / SQUASHED_RANGE
    return scaled / TRACING.sqrt(1 + share * share)


def _missing(value: Tensor) -> Tensor:
    return TRACING.where(TRACING.is_nan(value), 1, 0)


def _cycle(value: Tensor, period: Tensor, phase: Tensor) -> Tensor:
    angle = TRACING.remainder(value, period) * (2 * math.pi / period)
    return _or_zero(TRACING.sin(angle + phase))


def _or_zero(value: Tensor) -> Tensor:
    return TRACING.where(TRACING.is_nan(value), 0, value)


def shares_one_output(decoding: Classes) -> bool:
    return decoding.width < len(decoding.labels)


def probabilities_of(decoding: Classes | MultiLabel, outputs: Tensor) -> Tensor:
    """One for each output."""
    shares = between(0, outputs, 1)
    if isinstance(decoding, MultiLabel) or shares_one_output(decoding):
        return shares
    shares = TRACING.where(TRACING.equal(TRACING.row_sum(shares), 0), 1, shares)
    return shares / TRACING.row_sum(shares)


def predictions(decoding: Regression, outputs: Tensor, store: Store) -> Tensor:
    if not decoding.rescales:
        return outputs
    return outputs * _constant(decoding.scale, store) + _constant(decoding.mean, store)


def plain_labels(decoding: Classes) -> NDArray[Any]:
    """As bool, int64 or float64, or else as Python's strings."""
    labels = decoding.labels
    if labels.dtype.kind in "iu" and int(labels.max()) < 2**63:
        return labels.astype(np.int64)
    if labels.dtype.kind in "bf":
        return labels.astype(bool if labels.dtype.kind == "b" else np.float64)
    return np.array([str(each) for each in labels], object)
