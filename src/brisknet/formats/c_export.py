"""Exporting a model as a self-contained C99 header that predicts one row from raw columns.

The generated function encodes the caller's numbers and texts into `inputs`, calls a function for
each member that adds to `outputs`, and decodes their mean. All of its scratch lies in `work`.
"""

import textwrap
import zlib
from collections.abc import Sequence
from typing import NamedTuple, assert_never

from brisknet import math as bm
from brisknet.data.decoding import Classes, Decoding, MultiLabel, Regression
from brisknet.data.encoding import line_of
from brisknet.data.notation import PERCENT
from brisknet.data.primitives import Coded
from brisknet.data.sequences.lagged import Lagged
from brisknet.errors import BrisknetError
from brisknet.expressions import SYMBOLIC, Tensor, Traced
from brisknet.formats.c_categories import category_code, key_bytes
from brisknet.formats.c_source import (
    CHeader,
    Lines,
    RealType,
    declaration,
    elementwise,
    integer_literal,
    loop,
    offset,
    reduced,
    statements,
    string_literal,
)
from brisknet.formats.destinations import C_MARK
from brisknet.formats.portable import (
    THRESHOLD,
    CategoricalInput,
    ExportInputs,
    FormulaBlock,
    Symbol,
    activated,
    has_digits_for_dates,
    inputs_for,
    plain_labels,
    predictions,
    probabilities_of,
    quantiles,
    shares_one_output,
    utf8,
)
from brisknet.formats.portable_series import Measures, SeriesFormulas, series_of
from brisknet.model.embedding import Curves, Lookup, Part, Rescaling, parameter, ramp, wave
from brisknet.model.formulas import ACTIVATIONS
from brisknet.model.model import Model
from brisknet.model.network import INPUT, DenseLayer, Net, Topology

_MOST_WEIGHTS = 50_000_000
"""Their text is some 700 MB, and a compiler takes many times that."""
_PRODUCT_PARAMETERS = (
    "const float *values, size_t count, const float *weights, float *sums, size_t units"
)
_PRODUCT = loop(
    "count",
    [
        "const float value = values[row], *const own = weights + row * units;",
        *loop("units", ["sums[i] += value * own[i];"]),
    ],
    "row",
)
_OUTPUT = Symbol("outputs[i]")


def to_bytes(model: Model, stem: str, levels: Sequence[float] = ()) -> bytes:
    """Write the header. Its public names start with `stem`, made into a C name.

    With any `levels`, a further function gives their quantiles.
    """
    _check_size(model)
    inputs, header = inputs_for(model.encoding), CHeader(stem)
    if inputs.lagged and isinstance(model.decoding, Regression):
        results = _forecasts(header, inputs.lagged, model.decoding)
    else:
        results = _decode(header, model.decoding, _number_type(inputs))
    parameters = _parameters(inputs, results)
    spread = model.known_intervals().spread if levels else None
    body, work = _outputs(header, model, inputs, spread)
    _define_predict(header, parameters, body + results.body)
    notes = _define_quantiles(header, model, inputs, levels, work) if levels else []
    _define_names(header, inputs, model.decoding)
    sizes = {
        "numbers": inputs.number_count,
        "texts": len(inputs.texts),
        "outputs": results.width,
        "work": work.size,
    } | ({"levels": len(levels)} if levels else {})
    macros = "\n".join(f"#define {header.macro(role)} {size}" for role, size in sizes.items())
    manual = _manual(header, inputs, results, parameters, work.size) + notes
    return _guarded(header, manual, "\n\n".join([macros, *header.definitions]).encode())


class _Results(NamedTuple):
    """The C array that the caller gets, and the statements that fill it and return."""

    kind: RealType
    name: str
    width: int
    explanation: str
    body: Lines


def _check_size(model: Model) -> None:
    weights = sum(member.topology.connections() for member in model.members)
    if weights > _MOST_WEIGHTS:
        raise BrisknetError(
            f"the model has {weights:,} weights, more than the {_MOST_WEIGHTS:,} allowed in a C "
            "header. Export it to ONNX, or train it with smaller layers or fewer members."
        )


def _number_type(inputs: ExportInputs) -> RealType:
    return "double" if inputs.are_encoded else "float"


def _parameters(inputs: ExportInputs, results: _Results) -> dict[str, str]:
    """Give the C type of each parameter of the predicting function, by name."""
    numbers = {"numbers": f"const {_number_type(inputs)} *"} if inputs.number_count else {}
    texts = {"texts": "const char *const *"} if inputs.texts else {}
    return numbers | texts | {results.name: f"{results.kind} *"}


def _listed(parameters: dict[str, str]) -> str:
    return ", ".join(declaration(kind, name) for name, kind in parameters.items())


class _Work(NamedTuple):
    """The size of `work`, and where the outputs and the encoded inputs lie."""

    size: int
    outputs: str
    inputs: str


def _outputs(
    header: CHeader, model: Model, inputs: ExportInputs, spread: Net | None
) -> tuple[Lines, _Work]:
    """Give the statements that leave the members' mean in `outputs`, and the layout of `work`.

    `work` holds one member's units, then the outputs, and then the encoded inputs. Before any
    member runs, the units' place holds a category's key.
    """
    units = max(_work_needed(each.layered) for each in (*model.members, spread) if each)
    units = max([units, *(key_bytes(each) // 4 + 1 for each in inputs.categories)])
    width, (terms, activation) = model.decoding.width, model.terms()
    work = _Work(units + width, offset("work", units), "numbers")
    lines = [f"float *const outputs = {work.outputs};"]
    if inputs.are_encoded:
        work = work._replace(size=work.size + inputs.width, inputs=offset("work", work.size))
        lines += [f"float *const inputs = {work.inputs};", *_encode(header, inputs)]
    else:
        lines.append("const float *const inputs = numbers;")
    lines += loop(inputs.width, ["if (!isfinite(inputs[i])) return -1;"])
    lines += loop(width, ["outputs[i] = 0;"])
    lines += [f"{_define_member(header, *each)}(inputs, work, outputs);" for each in terms]
    if activation != "identity":
        traced = Traced(ACTIVATIONS[activation].of(_OUTPUT.expression))
        body = elementwise(width, "outputs[i] = {};", traced)
        lines.append(f"{header.function('activate', 'void', 'float *outputs', body)}(outputs);")
    if line := line_of(model.encoding):
        value = f"inputs[{header.index('trends', line.inputs)}]"
        slope = f"{header.reals('slopes', line.slopes)}[i * {width} + output]"
        lines += loop(
            width, loop(len(line.inputs), [f"outputs[output] += {value} * {slope};"]), "output"
        )
    return lines, work


def _define_predict(header: CHeader, parameters: dict[str, str], body: Lines) -> None:
    inner = header.public("predict_in", "int", _listed(parameters | {"work": "float *"}), body)
    call = f"return {inner}({', '.join(parameters)}, work);"
    work = f"float work[{header.macro('work')}];"
    header.public("predict", "int", _listed(parameters), [work, call])


def _define_quantiles(
    header: CHeader, model: Model, inputs: ExportInputs, levels: Sequence[float], work: _Work
) -> Lines:
    """Define the function that gives quantiles, and return what the opening comment says of it."""
    width, network = model.decoding.width, model.known_intervals().spread
    parameters = _parameters(inputs, _Results("double", "quantiles", 0, "", []))
    given = ", ".join(list(parameters)[:-1])
    body = [
        f"float work[{header.macro('work')}], *const spreads = {work.outputs};",
        f"{_number_type(inputs)} prediction[{width}];",
        f"if ({header.prefix}_predict_in({given}, prediction, work)) return -1;",
        *loop(width, [f"spreads[i] = {int(not network)};"]),
    ]
    if network:
        body.append(f"{_define_member(header, network, 1)}({work.inputs}, work, spreads);")
    for at in range(width):
        own = Symbol(f"(double)prediction[{at}]"), Symbol(f"(double)spreads[{at}]")
        traced = quantiles(model, levels, at, own, header.stored)
        statement = f"quantiles[{offset('i', at * len(levels))}] = {{}};"
        body += elementwise(len(levels), statement, traced, "double")
    name = header.public("quantiles", "int", _listed(parameters), [*body, "return 0;"])
    shown = ", ".join(map(str, levels))
    paragraph = f"It writes the quantiles at {shown} of each output in turn, and returns 0 or -1."
    return ["", f"    int {name}({_listed(parameters)});", "", *textwrap.wrap(paragraph, 96)]


def _define_names(header: CHeader, inputs: ExportInputs, decoding: Decoding) -> None:
    """Define the functions that give the names of columns, outputs and labels."""
    _define_texts(header, "number_name", [each.name for each in inputs.numbers])
    _define_texts(header, "text_name", [each.name for each in inputs.texts])
    if not isinstance(decoding, Classes):
        _define_texts(header, "output_name", decoding.names)
        return
    labels = plain_labels(decoding)
    if labels.dtype == object:
        _define_texts(header, "label", labels.tolist())
    elif labels.dtype.kind == "f":
        array = header.reals("labels", labels, "double")
        _define_lookup(header, "label", "double", array, len(labels))
    else:
        array = header.array("labels", "const long long", map(integer_literal, map(int, labels)))
        _define_lookup(header, "label", "long long", array, len(labels))


def _define_texts(header: CHeader, role: str, texts: Sequence[str]) -> None:
    if texts:
        array = header.strings("names", [utf8(each) for each in texts])
        _define_lookup(header, role, "const char *", array, len(texts))


def _define_lookup(header: CHeader, role: str, kind: str, array: str, count: int) -> None:
    body = f"return number >= 0 && number < {count} ? {array}[number] : 0;"
    header.public(role, kind, "int number", [body])


def _manual(
    header: CHeader, inputs: ExportInputs, results: _Results, parameters: dict[str, str], work: int
) -> Lines:
    """Write the opening comment, which says how to call the header."""
    name = f"{header.prefix}_predict"
    paragraph = (
        f"It takes one row, writes {header.macro('outputs')} values to `{results.name}`, and "
        f"returns {results.explanation}. It returns -1 for a number that the model cannot take. "
        + ("NAN is a missing number. " if inputs.blocks else "")
        + ("A text is UTF-8, and NULL if it is missing. " if inputs.texts else "")
        + f"It keeps {4 * work:,} bytes of work on the stack; {name}_in takes them from the caller "
        f"instead, as a last argument of {header.macro('work')} floats."
    )
    return [
        f"{C_MARK}, for C99 or C++. Link with -lm, and avoid -ffast-math.",
        "",
        f"    int {name}({_listed(parameters)});",
        "",
        *textwrap.wrap(paragraph, 96),
        *_column_notes(inputs),
    ]


def _column_notes(inputs: ExportInputs) -> Lines:
    lines = [
        f"{array}[{place}] is {string_literal(utf8(each.name))}"
        + (", in seconds since 1970" if each.holds == "date" else "")
        + (" or in digits as in training" if has_digits_for_dates(each) else "")
        + (", as a fraction: 0.08 for 8%" if each.unit == PERCENT else "")
        for array, sources in (("numbers", inputs.numbers), ("texts", inputs.texts))
        for place, each in enumerate(sources)
    ]
    return ["", *(lines or [f"`numbers` holds all {inputs.number_count:,} columns, in order."])]


def _guarded(header: CHeader, manual: Lines, code: bytes) -> bytes:
    """Wrap the code in an include guard that holds its checksum.

    Another model of the same name is then a compiler error, and is not silently skipped.
    """
    guard = header.macro(f"h_{zlib.crc32(code):08x}")
    comment = ["/*", *(f" * {line}".rstrip() for line in manual), " */"]
    includes = [f"#include <{name}.h>" for name in ("math", "stddef", "string")]
    opening = [*comment, f"#ifndef {guard}", f"#define {guard}", "", *includes, "", ""]
    return b"".join(["\n".join(opening).encode(), code, b"\n\n#endif\n"])


def _encode(header: CHeader, inputs: ExportInputs) -> Lines:
    """Give the statements that turn `numbers` and `texts` into the network's `inputs`."""
    numbers = [line for block in inputs.blocks for line in _numbers(header, block)]
    numbers += [_of_series(header, it) for it in series_of(inputs.lagged)] if inputs.lagged else []
    return numbers + [line for each in inputs.categories for line in _categories(header, each)]


def _numbers(header: CHeader, block: FormulaBlock) -> Lines:
    value = Symbol(f"numbers[{header.index('columns', block.columns)}]")
    statement = f"inputs[{header.index('positions', block.positions)}] = (float){{}};"
    return elementwise(len(block.columns), statement, block.traced(value, header.stored), "double")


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


def _forecasts(header: CHeader, lagged: Lagged, decoding: Regression) -> _Results:
    parameters, calls = "const double *numbers, const float *outputs, double *prediction", []
    for series in series_of(lagged)[: lagged.forecast]:
        lines, measures = _measured(series, Measures._fields)
        place = offset(f"i * {lagged.forecast}", series.column)
        outputs, latest = Symbol(f"(double)outputs[{place}]"), _step(series, lagged.lags - 1)
        traced = series.forecast(outputs, latest, measures, decoding, header.stored)
        lines += elementwise(lagged.horizon, f"prediction[{place}] = {{}};", traced, "double")
        function = header.function("forecast", "void", parameters, ["(void)numbers;", *lines])
        calls.append(f"{function}(numbers, outputs, prediction);")
    return _Results("double", "prediction", decoding.width, "0", [*calls, "return 0;"])


def _categories(header: CHeader, categories: CategoricalInput) -> Lines:
    code = category_code(header, categories, f"texts[{categories.column}]", "(char *)work")
    if isinstance(categories.primitive, Coded):
        return [f"inputs[{categories.position}] = (float){code};"]
    body = loop("count", ["inputs[i] = i + 1 == code ? 1.0f : 0.0f;"])
    indicate = header.function("indicate", "void", "float *inputs, size_t count, size_t code", body)
    start = offset("inputs", categories.position)
    return [f"{indicate}({start}, {categories.primitive.width}, {code});"]


class _Region(NamedTuple):
    """A run of floats within a C array."""

    array: str
    first: int
    width: int

    @property
    def start(self) -> str:
        return offset(self.array, self.first)


def _work_needed(topology: Topology) -> int:
    last = _work_layout(topology)[topology.output.name]
    return last.first + last.width


def _define_member(header: CHeader, network: Net, share: float) -> str:
    """Define the function of one member, which adds its share of the outputs to those so far."""
    topology, body = network.layered, _embed(header, network)
    layout = _work_layout(topology)
    for layer in topology.layers:
        body += _layer(header, network, layer, layout)
    output = layout[topology.output.name]
    own = Symbol(f"work[{offset('i', output.first)}]")
    body += elementwise(output.width, "outputs[i] += {};", own if share == 1 else own * share)
    parameters = "const float *inputs, float *work, float *outputs"
    return header.function("member", "void", parameters, body)


def _work_layout(topology: Topology) -> dict[str, _Region]:
    """Place the layers side by side, so that all of a cascade's units are one region."""
    layout, used = {INPUT: _Region("inputs", 0, topology.inputs)}, 0
    for name, width in topology.widths().items():
        if name != INPUT or topology.embedding:
            layout[name] = _Region("work", used, width)
            used += width
    return layout


def _layer(header: CHeader, network: Net, layer: DenseLayer, layout: dict[str, _Region]) -> Lines:
    weights = header.reals("weights", network.parameters[layer.weights])
    bias = header.reals("bias", network.parameters[layer.bias])
    product = header.function("product", "void", _PRODUCT_PARAMETERS, _PRODUCT)
    sums, row = layout[layer.name].start, 0
    lines = [f"memcpy({sums}, {bias}, sizeof {bias});"]
    for source in _merged_regions([layout[each] for each in layer.sources]):
        own = offset(weights, row * layer.units)
        lines.append(f"{product}({source.start}, {source.width}, {own}, {sums}, {layer.units});")
        row += source.width
    value = Symbol("sums[i]")
    if (output := activated(layer, value)).expression is not value.expression:
        body = elementwise("units", "sums[i] = {};", output)
        activate = header.function("activate", "void", "float *sums, size_t units", body)
        lines.append(f"{activate}({sums}, {layer.units});")
    return lines


def _merged_regions(regions: list[_Region]) -> list[_Region]:
    """Join adjacent regions, so that one product serves them all."""
    merged = regions[:1]
    for each in regions[1:]:
        last = merged[-1]
        if (each.array, each.first) == (last.array, last.first + last.width):
            merged[-1] = _Region(last.array, last.first, last.width + each.width)
        else:
            merged.append(each)
    return merged


def _embed(header: CHeader, network: Net) -> Lines:
    """Give the statements that fill the start of `work` with the embedding of `inputs`."""
    calls, first = [], 0
    for part in network.layered.embedding:
        given = {role: network.parameters[parameter(part, role)] for role in part.shapes()}
        arrays = {role: header.reals(role, each) for role, each in given.items() if each.size}
        parameters = ", ".join(f"const float *{name}" for name in ("values", *arrays))
        function = header.function(
            "embed", "void", f"{parameters}, float *units", _embedding_body(part)
        )
        arguments = offset("inputs", part.first_input), *arrays.values(), offset("work", first)
        calls.append(f"{function}({', '.join(arguments)});")
        first += part.units
    return calls


def _embedding_body(part: Part) -> Lines:
    match part:
        case Rescaling():
            return loop(part.inputs, ["units[i] = values[i] * factor[i];"])
        case Curves():
            return _curves(part)
        case Lookup():
            row = bm.clip(Symbol("values[0]"), 0, part.rows - 1)
            copy = loop(part.units, [f"units[i] = table[row * {part.units} + i];"])
            return [*statements("const size_t row = (size_t){};", row), *copy]
        case _:
            assert_never(part)


def _curves(part: Curves) -> Lines:
    def own(role: str) -> Symbol:
        return Symbol(f"{role}[term * {part.inputs} + i]")

    value = Symbol("values[i]")
    lines = loop(part.units, ["units[i] = 0;"])
    if part.waves:
        waves = wave(SYMBOLIC, value * own("frequency") + own("phase"))
        lines += _mixed_in(part, waves, 0, part.waves)
    if part.ramps:
        ramps = ramp(SYMBOLIC, value, own("middle"), own("steepness"), part.height)
        lines += _mixed_in(part, ramps, part.waves, part.ramps)
    return lines


def _mixed_in(part: Curves, height: Tensor, first_term: int, terms: int) -> Lines:
    unit = f"level * {part.inputs} + i"
    share = f"mix[{offset(f'term * {part.units} + {unit}', first_term * part.units)}]"
    add = loop(part.depth, [f"units[{unit}] += height * {share};"], "level")
    body = [*statements("const float height = {};", height), *add]
    return loop(terms, loop(part.inputs, body), "term")


def _decode(header: CHeader, decoding: Decoding, number: RealType) -> _Results:
    """Give the statements that turn the mean `outputs` into the caller's results."""
    if isinstance(decoding, Regression):
        traced = predictions(decoding, Symbol("(double)outputs[i]"), header.stored)
        body = elementwise(decoding.width, f"prediction[i] = ({number}){{}};", traced, "double")
        return _Results(number, "prediction", decoding.width, "0", [*body, "return 0;"])
    if isinstance(decoding, MultiLabel):
        explanation = f"0 (a label is on if its probability is above {THRESHOLD})"
        width, body = decoding.width, [*_probabilities(decoding), "return 0;"]
    else:
        explanation = f"the number of the class, which {header.prefix}_label takes"
        width = len(decoding.labels)
        body = _one_of_two(decoding) if shares_one_output(decoding) else _highest(decoding)
    return _Results("float", "probabilities", width, explanation, body)


def _probabilities(decoding: Classes | MultiLabel) -> Lines:
    traced = probabilities_of(decoding, _OUTPUT)
    return elementwise(decoding.width, "probabilities[i] = {};", traced)


def _one_of_two(decoding: Classes) -> Lines:
    output = Symbol("outputs[0]")
    return [
        *statements("probabilities[1] = {};", probabilities_of(decoding, output)),
        "probabilities[0] = 1 - probabilities[1];",
        *statements("return {};", decoding.is_second(output)),
    ]


def _highest(decoding: Classes) -> Lines:
    search = loop(decoding.width, ["if (outputs[i] > outputs[winner]) winner = i;"])
    return [*_probabilities(decoding), "size_t winner = 0;", *search, "return (int)winner;"]
