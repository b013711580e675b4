"""What the ONNX and C exports share: a model's formulas, inputs and outputs in a neutral form.

A formula of `Symbol`s computes nothing and records an `Expression`, which each exporter translates.
`inputs_for` describes what the caller of an export passes, and the formulas that encode it. The
last functions decode the outputs.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias, assert_never
from unicodedata import normalize

import numpy as np
from numpy.typing import ArrayLike, NDArray

from brisknet import math as bm
from brisknet.data.cells import MISSING_MARKS, number_in, word_for
from brisknet.data.column_source import NUMBERS, Source
from brisknet.data.date_spellings import DAY, SERIALS
from brisknet.data.decoding import Classes, MultiLabel, Regression
from brisknet.data.encoding import ByColumn, Encoding, Pixels, Selected, Shaped, Unchanged, Windowed
from brisknet.data.primitives import (
    SQUASHED_RANGE,
    Coded,
    Cycle,
    Missing,
    OfNumbers,
    OneHot,
    Squashed,
    Standardised,
    Trend,
    Words,
    caseless,
    category_key,
)
from brisknet.data.sequences.lagged import Lagged
from brisknet.errors import BrisknetError
from brisknet.expressions import (
    OPERATIONS,
    SYMBOLIC,
    Expression,
    Tensor,
    Traced,
    constant,
    terms_of,
    traced,
)
from brisknet.model.formulas import clip
from brisknet.model.model import Model

Formula: TypeAlias = Callable[..., Tensor]
_LAST_LETTER = 0x1F000
"""No character beyond this has a capital or an accent."""
_DAYS_TO_1970, _SERIAL_OF_1970 = 719_469, 25_569
THRESHOLD = 0.5
"""Above this, one of several labels is on."""


class Symbol(Traced):
    """A value that the export already has: the name of a tensor, or an element of a C array."""

    def __init__(self, name: str) -> None:
        super().__init__(Expression("symbol", (), name))
        self.name = name


Store: TypeAlias = Callable[[NDArray[np.float64]], Symbol]
"""Puts an array of constants into the exported file."""


def spelt_out(formula: Traced | float, known: Container[str]) -> Expression:
    """Give a formula's expression, with each operation that a format lacks made of simpler ones."""
    whole = formula.expression if isinstance(formula, Traced) else constant(formula)
    made: dict[Expression, Expression] = {}
    for term in terms_of(whole):
        operands = tuple(made[each] for each in term.operands)
        if not operands or term.operation in known:
            made[term] = Expression(term.operation, operands, term.value)
        else:
            given = (it.value if it.operation == "constant" else Traced(it) for it in operands)
            made[term] = traced(partial(OPERATIONS[term.operation].compute, SYMBOLIC, *given), 0)
    return made[whole]


def unless_marked(value: Tensor, marks: Iterable[float]) -> Tensor:
    """Trace a number, with NaN for any of the marks that mean a missing one."""
    for mark in marks:
        value = bm.where(value <= mark, bm.where(value < mark, value, math.nan), value)
    return value


def fits_float32(centres: ArrayLike, scales: ArrayLike) -> bool:
    """Tell whether float32 gives numbers to within 1e-4 of their spread."""
    sizes = np.abs(scales)
    return bool(np.all((np.abs(centres) <= 1000 * sizes) & (sizes > 1e-30) & (sizes < 1e30)))


@dataclass(frozen=True, eq=False)
class FormulaBlock:
    """Many numeric inputs that one formula encodes.

    Input `positions[i]` is the formula of number `columns[i]`, with element `i` of each constant.
    Numbers among `marks` count as missing, and those with a `date_order` are dates in digits.
    """

    formula: Formula
    columns: NDArray[np.int64]
    positions: NDArray[np.int64]
    constants: tuple[ArrayLike, ...]
    marks: tuple[float, ...] = ()
    date_order: str | None = None

    @property
    def fits_float32(self) -> bool:
        """Whether float32 holds its columns and its marks well enough."""
        is_scaled = self.formula in (_scaled, _clipped, _stretch, _squashed)
        fits = fits_float32(*self.constants[:2]) if is_scaled else self.formula is _missing
        return fits and all(abs(each) < 2**24 for each in self.marks)

    def traced(self, values: Tensor, store: Store) -> Tensor:
        values = unless_marked(values, self.marks)
        values = _seconds(values, self.date_order) if self.date_order else values
        return self.formula(values, *(_constant(each, store) for each in self.constants))


@dataclass(frozen=True)
class CategoricalInput:
    """A column of text, and where its code or indicators go among the inputs."""

    primitive: OneHot | Coded
    column: int
    """Its place among the caller's texts."""
    position: int
    """The place of its first input among the network's."""
    marks: tuple[str, ...] = ()
    """The texts that the user gave for a missing value."""

    def by_key(self) -> dict[str, int]:
        """Give the code, from 1, of each `category_key` that stands for one category."""
        return {key: place + 1 for key, place in self.primitive.by_key.items()}

    def by_spelling(self) -> dict[str, int]:
        """Give the codes that keys would get wrong, by the text without the spaces around it.

        These are categories that share a key, and with the code 0, marks that have a category's.
        """
        keys, numbered = self.primitive.by_key, enumerate(self.primitive.categories, 1)
        twins = {each: code for code, each in numbered if category_key(each) not in keys}
        others = {other: code for each, code in twins.items() for other in _other_spellings(each)}
        marks = sorted({*MISSING_MARKS, *self.marks} - {"", *self.primitive.categories})
        return others | twins | {each: 0 for each in marks if category_key(each) in keys}


@dataclass(frozen=True)
class ExportInputs:
    """What the caller of an export passes: numbers and texts, in the table's order."""

    width: int
    """The number of the network's inputs."""
    number_count: int
    columns: tuple[Source, ...] = ()
    """Empty if they are all numbers, and are found by their places."""
    blocks: tuple[FormulaBlock, ...] = ()
    categories: tuple[CategoricalInput, ...] = ()
    shape: tuple[int, ...] | None = None
    """The shape that a sample's numbers come in, if that need not be a row."""
    lagged: Lagged | None = None
    """What makes the inputs, if the numbers are the latest steps of some series."""

    @property
    def numbers(self) -> list[Source]:
        return [each for each in self.columns if each.holds != "categorical"]

    @property
    def texts(self) -> list[Source]:
        return [each for each in self.columns if each.holds == "categorical"]

    @property
    def are_encoded(self) -> bool:
        """Whether numbers are float64 to be encoded, or the network's own float32."""
        return bool(self.blocks or self.categories or self.lagged)


def inputs_for(encoding: Encoding) -> ExportInputs:
    """Describe the inputs of an export that has this encoding."""
    if isinstance(encoding, Unchanged):
        columns = tuple(map(Source, encoding.names or ()))
        shape = encoding.shape if isinstance(encoding, Shaped) else None
        return ExportInputs(encoding.width, encoding.width, columns, shape=shape)
    if isinstance(encoding, Pixels):
        return ExportInputs(encoding.width, encoding.width, shape=encoding.shape)
    if isinstance(encoding, Selected):
        return ExportInputs(encoding.width, encoding.columns, blocks=(_selection(encoding),))
    if isinstance(encoding, Lagged):
        steps = range(1 - encoding.lags, 1)
        named = tuple(
            Source(at_step(name, step)) for step in steps for name in encoding.names or ()
        )
        return ExportInputs(encoding.width, len(steps) * encoding.columns, named, lagged=encoding)
    assert isinstance(encoding, ByColumn), "windows are unrolled first"
    used = tuple(each for each in encoding.sources if each.holds != "ignored")
    by_place = not encoding.named and all(each.holds == "numeric" for each in used)
    passed = ExportInputs(encoding.width, 0, encoding.sources if by_place else used)
    numbers, texts = passed.numbers, passed.texts
    blocks, categories = _steps(encoding, numbers, texts)
    return ExportInputs(encoding.width, len(numbers), () if by_place else used, blocks, categories)


def frame_of(encoding: Windowed) -> ByColumn:
    """Give the encoding of one frame of a window."""
    if not encoding.table:
        sources = tuple(Source(str(place)) for place in range(encoding.columns))
        names = (each.name for each in sources)
        primitives = map(Standardised, names, encoding.mean.tolist(), encoding.scale.tolist())
        return ByColumn(sources, tuple(primitives), named=False)
    is_neutral = not encoding.mean.any() and (encoding.scale == 1).all()
    if encoding.framing.normalisation == "utterance" or not is_neutral:
        raise BrisknetError(
            "this model normalises each sequence after it has encoded the table's columns, and "
            "an export sees only one window. Train it without --normalise utterance."
        )
    return encoding.table


def at_step(name: str, step: int) -> str:
    """Name a column at some step from the present, as in `x[t-1]`."""
    return f"{name}[t{step:+}]" if step else f"{name}[t]"


@cache
def writings() -> dict[str, list[str]]:
    """Map what a character becomes in a `category_key` to the other ways to write it.

    Those are its capital, and either with its accent as a character apart. A space becomes nothing.
    """
    found: dict[str, list[str]] = defaultdict(list)
    for character in map(chr, range(_LAST_LETTER)):
        if normalize("NFC", character) == character or character.isspace():
            key = caseless(character.strip())
            forms = {character, normalize("NFD", character)} - {key}
            if forms:
                found[key] += sorted(forms)
    return dict(found)


def utf8(text: str) -> bytes:
    """Encode text, spelling out any lone surrogate, which UTF-8 cannot hold."""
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
            placed.append(_PlacedPrimitive(primitive, column, position, numbers[column]))
        else:
            assert not isinstance(primitive, Words)
            categories.append(CategoricalInput(primitive, column, position, texts[column].missing))
    return _blocks_of(placed), tuple(categories)


def missing_numbers(source: Source) -> tuple[float, ...]:
    """List the numbers that mean a missing value. Most dates' marks are text."""
    are_numbers = source.holds == "numeric" or source.unit == NUMBERS
    numbers = map(number_in, source.missing if are_numbers else ())
    return tuple(each for each in numbers if each is not None)


def has_digits_for_dates(source: Source) -> bool:
    """Tell whether a column's dates were numbers in training, as 20240131 is."""
    return source.holds == "date" and source.unit == NUMBERS


def _other_spellings(category: str) -> list[str]:
    guesses: tuple[str, ...] = normalize("NFD", category), category.lower(), category.upper()
    guesses += tuple(f"{category}.{'0' * zeros}" for zeros in range(1, 7))
    return [each for each in guesses if each != category and word_for(each) == category]


def refuse_free_text(encoding: ByColumn) -> None:
    if names := [each.name for each in encoding.primitives if isinstance(each, Words)]:
        raise BrisknetError(
            f"free text cannot be exported, and the model reads it from column "
            f"{' and '.join(map(repr, names))}. Train without it: name it in --drop, "
            f"or give drop={names!r}."
        )


class _PlacedPrimitive(NamedTuple):
    """A numeric primitive, with its place among the caller's and the network's inputs."""

    primitive: OfNumbers
    column: int
    position: int
    source: Source


def _constant(values: ArrayLike, store: Store) -> Symbol | float:
    """Give one number if all the values are the same, and otherwise a stored array."""
    array = np.atleast_1d(np.asarray(values, np.float64))
    return float(array[0]) if (array == array[0]).all() else store(array)


def _blocks_of(primitives: Iterable[_PlacedPrimitive]) -> tuple[FormulaBlock, ...]:
    """Group the inputs that share a formula and marks, so that each group is one loop."""
    groups = defaultdict(list)
    for primitive, column, first, source in primitives:
        order = (source.date_order or "ymd") if has_digits_for_dates(source) else None
        for position, (formula, constants) in enumerate(_terms(primitive), first):
            groups[formula, missing_numbers(source), order].append((column, position, *constants))
    blocks = []
    for (formula, marks, order), rows in groups.items():
        columns, positions, *arrays = map(np.array, zip(*rows))
        blocks.append(FormulaBlock(formula, columns, positions, tuple(arrays), marks, order))
    return tuple(blocks)


def _selection(encoding: Selected) -> FormulaBlock:
    return FormulaBlock(_scaled, encoding.kept, np.arange(encoding.width), (0, encoding.scales))


def _terms(primitive: OfNumbers) -> Iterator[tuple[Formula, tuple[float, ...]]]:
    """Give the formula and the constants of each input that a primitive makes."""
    match primitive:
        case Standardised(limit=limit) if limit:
            yield _clipped, (primitive.mean, primitive.scale, limit)
        case Standardised():
            yield _scaled, (primitive.mean, primitive.scale)
        case Squashed():
            yield _squashed, (primitive.centre, primitive.scale, primitive.limit)
        case Trend():
            yield from ((_stretch, constants) for constants in primitive.stretches)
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
    return clip(SYMBOLIC, _scaled(value, centre, scale), limit)


def _stretch(value: Tensor, origin: Tensor, scale: Tensor, least: Tensor, most: Tensor) -> Tensor:
    return bm.clip(_scaled(value, origin, scale), least, most)


def _squashed(value: Tensor, centre: Tensor, scale: Tensor, limit: Tensor) -> Tensor:
    scaled = _clipped(value, centre, scale, limit)
    share = scaled / SQUASHED_RANGE
    return scaled / bm.sqrt(1 + share * share)


def _missing(value: Tensor) -> Tensor:
    return bm.where(_is_number(value), 0, 1)


def _cycle(value: Tensor, period: Tensor, phase: Tensor) -> Tensor:
    angle = _remainder(value, period) * (2 * math.pi / period)
    return _or_zero(bm.sin(angle + phase))


def _seconds(value: Tensor, order: str) -> Tensor:
    """Trace the reading of a date's digits, or of a spreadsheet's count of days.

    Zero is no date, and any other number is seconds already.
    """
    where, remainder = bm.where, _remainder

    def over(number: Tensor, divisor: float) -> Tensor:
        return (number - remainder(number, divisor)) / divisor

    padding = where(value < 1e8, 1e6, where(value < 1e10, 1e4, where(value < 1e12, 100, 1)))
    digits = where(value < 1e6, value * 1e8 + 1e6, value * padding)
    year = over(digits, 1e10)
    month, day, hour, minute, second = (
        remainder(over(digits, 100**at), 100) for at in range(4, -1, -1)
    )
    if order != "ymd":
        first, then = over(value, 1e6), remainder(over(value, 1e4), 100)
        year, (day, month) = remainder(value, 1e4), (first, then)[:: 1 if order == "dmy" else -1]
    years = where(month < 3, year - 1, year)  # from March on, so that a leap day comes last
    days = 365 * years + over(years, 4) - over(years, 100) + over(years, 400) - _DAYS_TO_1970
    days = days + over(153 * remainder(month + 9, 12) + 2, 5) + day
    seconds = ((days * 24 + hour) * 60 + minute) * 60 + second
    is_unix_time = where(value < 1e8, 0, 1.95e9) > value
    for is_no_date in is_unix_time, abs(month - 6.5) > 6, abs(day - 16) > 15, hour > 23:
        seconds = where(is_no_date, value, seconds)
    is_serial = abs(value - sum(SERIALS) / 2) < (SERIALS[1] - SERIALS[0]) / 2
    seconds = where(is_serial, bm.round((value - _SERIAL_OF_1970) * DAY), seconds)
    return where(value == 0, math.nan, seconds)


def _or_zero(value: Tensor) -> Tensor:
    return bm.where(_is_number(value), value, 0)


def _is_number(value: Tensor) -> Tensor:
    """Trace the test that only NaN fails."""
    return value <= math.inf


def _remainder(value: Traced, divisor: Traced | float) -> Traced:
    """Trace C's `fmod`, which encodings need and no network does."""
    other = divisor.expression if isinstance(divisor, Traced) else constant(divisor)
    return Traced(Expression("remainder", (value.expression, other)))


def shares_one_output(decoding: Classes) -> bool:
    return decoding.width < len(decoding.labels)


def probabilities_of(decoding: Classes | MultiLabel, outputs: Tensor) -> Tensor:
    """Trace the probability that each output stands for."""
    clipped = bm.clip(outputs, 0, 1)
    if isinstance(decoding, MultiLabel) or shares_one_output(decoding):
        return clipped
    clipped = bm.where(bm.sum(clipped) <= 0, 1, clipped)
    return clipped / bm.sum(clipped)


def predictions(decoding: Regression, outputs: Tensor, store: Store) -> Tensor:
    """Trace the scaling of a regression's outputs back to the targets' units, and any floor."""
    if decoding.rescales:
        outputs = outputs * _constant(decoding.scale, store) + _constant(decoding.mean, store)
    if not any(decoding.non_negative):
        return outputs
    return bm.where(outputs * _constant(decoding.non_negative, store) < 0, 0, outputs)


def quantiles(
    model: Model, levels: Sequence[float], target: int, given: tuple[Tensor, Tensor], store: Store
) -> Tensor:
    """Trace one target's quantiles, from its prediction and its spread."""
    traced = model.known_intervals().errors[target].around(given[0], given[1], levels, store)
    return bm.maximum(traced, 0) if model.floors()[target] else traced


def plain_labels(decoding: Classes) -> NDArray[Any]:
    """Convert the labels to bool, int64 or float64, or else to Python's strings."""
    labels = decoding.labels
    if labels.dtype.kind in "iu" and int(labels.max()) < 2**63:
        return labels.astype(np.int64)
    if labels.dtype.kind in "bf":
        return labels.astype(bool if labels.dtype.kind == "b" else np.float64)
    return np.array([str(each) for each in labels], object)
