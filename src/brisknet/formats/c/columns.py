"""The C around a model's networks: what encodes the caller's columns, and decodes the outputs."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from brisknet.data.decoding import Classes, Decoding, MultiLabel, Regression
from brisknet.data.primitives import Coded
from brisknet.data.sequences.lagged import Lagged
from brisknet.expressions import Traced
from brisknet.formats.c.categories import category_code
from brisknet.formats.c.source import (
    CHeader,
    Lines,
    RealType,
    elementwise,
    loop,
    offset,
    reduced,
    statements,
)
from brisknet.formats.portable import (
    THRESHOLD,
    CategoricalInput,
    ExportInputs,
    FormulaBlock,
    Symbol,
    fits_float32,
    predictions,
    probabilities_of,
    shares_one_output,
)
from brisknet.formats.portable_series import Measures, SeriesFormulas, series_of

_OUTPUT = Symbol("outputs[i]")


class Results(NamedTuple):
    """The C array that the caller gets, and the statements that fill it and return."""

    kind: RealType
    name: str
    width: int
    explanation: str
    body: Lines


def narrowest_type(inputs: ExportInputs, decoding: Decoding) -> RealType:
    """Give `float`, unless that would blur a column or a target.

    A series may come to any level, and a date has ten digits.
    """
    has_dates = any(each.holds == "date" for each in inputs.columns)
    fits = not (inputs.lagged or has_dates) and all(each.fits_float32 for each in inputs.blocks)
    if isinstance(decoding, Regression) and inputs.are_encoded:
        fits &= fits_float32(decoding.mean, decoding.scale)
    return "float" if fits else "double"


def parameters_of(inputs: ExportInputs, kind: RealType) -> dict[str, str]:
    """Give the C type of each array that holds the caller's row, by name."""
    numbers = {"numbers": f"const {kind} *"} if inputs.number_count else {}
    return numbers | ({"texts": "const char *const *"} if inputs.texts else {})


def encode(header: CHeader, inputs: ExportInputs, kind: RealType) -> Lines:
    """Give the statements that turn `numbers` and `texts` into `inputs`, or else return -1.

    The start of `work` holds a category's key meanwhile.
    """
    lines = [line for block in inputs.blocks for line in _numbers(header, block, kind)]
    lines += [_of_series(header, it) for it in series_of(inputs.lagged)] if inputs.lagged else []
    lines += [line for each in inputs.categories for line in _categories(header, each)]
    return [*lines, *loop(inputs.width, ["if (!isfinite(inputs[i])) return -1;"])]


def _numbers(header: CHeader, block: FormulaBlock, kind: RealType) -> Lines:
    value = Symbol(f"numbers[{header.index('columns', block.columns)}]")
    statement = f"inputs[{header.index('positions', block.positions)}] = (float){{}};"
    traced = block.traced(value, partial(header.stored, kind=kind))
    return elementwise(len(block.columns), statement, traced, kind)


def _step(series: SeriesFormulas, step: str | int) -> Symbol:
    return Symbol(f"numbers[{offset(f'({step}) * {series.lagged.columns}', series.column)}]")


def _measured(series: SeriesFormulas, roles: Sequence[str]) -> tuple[Lines, Measures]:
    """Give the statements that find some measures of a series' window, and the measures' names."""
    lags = series.lagged.lags
    measures = series.measures(_step(series, "i"), _step(series, lags - 1))._asdict()
    own = {role: measures[role] for role in roles if isinstance(measures[role], Traced)}
    formulas = {f"const double {role} = {{}};": traced for role, traced in own.items()}
    return reduced(lags, formulas, "double"), Measures(**measures | {it: Symbol(it) for it in own})


def _of_series(header: CHeader, series: SeriesFormulas) -> str:
    """Define the function that makes one series' inputs, and give its call."""
    lagged, (lines, measures) = series.lagged, _measured(series, ["origin", "unit", "level"])
    value = _step(series, offset("i", int(lagged.differenced)))
    statement = f"inputs[{offset(f'i * {lagged.columns}', series.column)}] = (float){{}};"
    traced = series.input(value, _step(series, "i"), measures)
    lines += elementwise(lagged.lags - lagged.differenced, statement, traced, "double")
    function = header.function("series", "void", "const double *numbers, float *inputs", lines)
    return f"{function}(numbers, inputs);"


def _forecasts(header: CHeader, lagged: Lagged, decoding: Regression) -> Results:
    parameters, calls = "const double *numbers, const float *outputs, double *prediction", []
    for series in series_of(lagged)[: lagged.forecast]:
        lines, measures = _measured(series, Measures._fields)
        place = offset(f"i * {lagged.forecast}", series.column)
        outputs, latest = Symbol(f"(double)outputs[{place}]"), _step(series, lagged.lags - 1)
        traced = series.forecast(outputs, latest, measures, decoding, header.stored)
        lines += elementwise(lagged.horizon, f"prediction[{place}] = {{}};", traced, "double")
        function = header.function("forecast", "void", parameters, ["(void)numbers;", *lines])
        calls.append(f"{function}(numbers, outputs, prediction);")
    return Results("double", "prediction", decoding.width, "0", [*calls, "return 0;"])


def _categories(header: CHeader, categories: CategoricalInput) -> Lines:
    code = category_code(header, categories, f"texts[{categories.column}]", "(char *)work")
    if isinstance(categories.primitive, Coded):
        return [f"inputs[{categories.position}] = (float){code};"]
    body = loop("count", ["inputs[i] = i + 1 == code ? 1.0f : 0.0f;"])
    indicate = header.function("indicate", "void", "float *inputs, size_t count, size_t code", body)
    start = offset("inputs", categories.position)
    return [f"{indicate}({start}, {categories.primitive.width}, {code});"]


def decode(header: CHeader, inputs: ExportInputs, decoding: Decoding, kind: RealType) -> Results:
    """Give the statements that turn the mean `outputs` into the caller's results."""
    if isinstance(decoding, Regression):
        if inputs.lagged:
            return _forecasts(header, inputs.lagged, decoding)
        outputs = Symbol(f"({kind})outputs[i]")
        traced = predictions(decoding, outputs, partial(header.stored, kind=kind))
        body = elementwise(decoding.width, "prediction[i] = {};", traced, kind)
        return Results(kind, "prediction", decoding.width, "0", [*body, "return 0;"])
    if isinstance(decoding, MultiLabel):
        explanation = f"0 (a label is on if its probability is above {THRESHOLD})"
        width, body = decoding.width, _probabilities(decoding)
    else:
        explanation = f"the number of the class, which {header.prefix}_label takes"
        width = len(decoding.labels)
        body = _one_of_two(decoding) if shares_one_output(decoding) else _probabilities(decoding)
    return Results("float", "probabilities", width, explanation, [*body, *verdict(decoding)])


def verdict(decoding: Decoding, scores: str = "outputs") -> Lines:
    """Give the statements that return the number of the class, or 0 if there are no classes."""
    if not isinstance(decoding, Classes):
        return ["return 0;"]
    if shares_one_output(decoding):
        return statements("return {};", decoding.is_second(Symbol(f"{scores}[0]")))
    search = loop(decoding.width, [f"if ({scores}[i] > {scores}[winner]) winner = i;"])
    return ["size_t winner = 0;", *search, "return (int)winner;"]


def _probabilities(decoding: Classes | MultiLabel) -> Lines:
    traced = probabilities_of(decoding, _OUTPUT)
    return elementwise(decoding.width, "probabilities[i] = {};", traced)


def _one_of_two(decoding: Classes) -> Lines:
    second = statements("probabilities[1] = {};", probabilities_of(decoding, Symbol("outputs[0]")))
    return [*second, "probabilities[0] = 1 - probabilities[1];"]
