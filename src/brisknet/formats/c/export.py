"""A model's C header as a whole: the functions that users call, and its opening comment.

`predict` encodes the caller's numbers and texts into `inputs`, has the members make `outputs`, and
decodes those. All of its scratch lies in `work`, which is part of the header's one static `memory`.
"""

import textwrap
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from brisknet.data.decoding import Classes, Decoding
from brisknet.data.encoding import Windowed
from brisknet.data.notation import PERCENT
from brisknet.errors import BrisknetError
from brisknet.formats.c import columns
from brisknet.formats.c.categories import key_bytes
from brisknet.formats.c.footprint import Footprint, footprint_of
from brisknet.formats.c.members import Members, define_members, define_term
from brisknet.formats.c.sliding import SlidingWindow
from brisknet.formats.c.source import (
    CHeader,
    Field,
    Lines,
    RealType,
    Signature,
    elementwise,
    integer_literal,
    lines_of,
    listed,
    loop,
    offset,
    real_literal,
    string_literal,
)
from brisknet.formats.c.streams import Streams
from brisknet.formats.destinations import C_MARK
from brisknet.formats.portable import (
    ExportInputs,
    Symbol,
    has_digits_for_dates,
    inputs_for,
    plain_labels,
    quantiles,
    utf8,
)
from brisknet.model.integers import Rounded
from brisknet.model.model import Model
from brisknet.model.network import Topology

_MOST_WEIGHTS = 50_000_000
"""Their text is some 700 MB, and a compiler takes many times that."""
_AS_GIVEN = "const float *const inputs = numbers;"
_STORAGE = """
    #if defined(_MSC_VER)
    #define {0} static __declspec(thread)
    #elif defined(__unix__) || defined(__APPLE__) || defined(_WIN32)
    #define {0} static __thread
    #else
    #define {0} static
    #endif
"""


def to_bytes(
    model: Model,
    stem: str,
    levels: Sequence[float] = (),
    rounded: Sequence[Rounded] = (),
    windows: Windowed | None = None,
) -> tuple[bytes, Footprint]:
    """Write the header. Its public names start with `stem`, made into a C name.

    With any `levels`, a further function gives their quantiles. Any networks that are `rounded` to
    int8 take the members' places. A model that was unrolled from `windows` also takes signals.
    """
    weights = sum(member.topology.connections() for member in model.members)
    if weights > _MOST_WEIGHTS:
        raise BrisknetError(
            f"the model has {weights:,} weights, more than the {_MOST_WEIGHTS:,} allowed in a C "
            "header. Export it to ONNX, or train it with smaller layers or fewer members."
        )
    return _Export(CHeader(stem), model, levels, rounded, windows).written()


@dataclass(frozen=True)
class _Export:
    """One header in the making. `work` has the networks' tensors, the outputs, then the inputs."""

    header: CHeader
    model: Model
    levels: Sequence[float]
    rounded: Sequence[Rounded]
    windows: Windowed | None

    def written(self) -> tuple[bytes, Footprint]:
        header, members, streams = self.header, self._members, None
        if self.windows:
            window = SlidingWindow(header, self.model, self.windows, members, self.rounded)
            streams = Streams(header, self.windows, window)
        fields = [Field.of("float", "work", self._work), *(streams.fields() if streams else [])]
        memory = header.structure("memory", fields, header.macro("static"))
        signatures = (streams.define() if streams else []) + self._define_predictions()
        signatures += [self._define_quantiles()] if self.levels else []
        signatures += [self._define_quantise(), self._define_logits()] if self.rounded else []
        _define_names(header, self._inputs, self.model.decoding)
        manual = [f"{C_MARK}, for C99 or C++. Link with -lm, and avoid -ffast-math."]
        for result, name, parameters, explanation in signatures:
            manual += [
                "",
                f"    {result} {name}({parameters});",
                "",
                *textwrap.wrap(explanation, 96),
            ]
        manual += ["", *textwrap.wrap(self._on_memory(memory.size), 96)]
        footprint = footprint_of(header, signatures[0].name, memory.size, members.multiply_adds)
        return _guarded(header, manual + _column_notes(self._inputs)), footprint

    @cached_property
    def _inputs(self) -> ExportInputs:
        return inputs_for(self.model.encoding)

    @cached_property
    def _kind(self) -> RealType:
        return columns.narrowest_type(self._inputs, self.model.decoding)

    @cached_property
    def _members(self) -> Members:
        may_share = bool(self.windows and not self.windows.table)
        return define_members(self.header, self.model, self.rounded, may_share)

    @cached_property
    def _spread(self) -> Members | None:
        network = self.model.known_intervals().spread if self.levels else None
        return define_term(self.header, network, 1) if network else None

    @cached_property
    def _outputs_at(self) -> int:
        keys = (key_bytes(each) // 4 + 1 for each in self._inputs.categories)
        return max([self._members.work, self._spread.work if self._spread else 0, *keys])

    @property
    def _inputs_at(self) -> int:
        return (self._outputs_at + self.model.decoding.width) * self._members.spares_inputs

    @property
    def _work(self) -> int:
        inputs_end = self._inputs_at + self._inputs.width * self._inputs.are_encoded
        return max(self._outputs_at + self.model.decoding.width, inputs_end)

    @property
    def _own_work(self) -> str:
        return f"{self.header.prefix}_memory.work"

    def _encoding(self, kind: RealType) -> Lines:
        place = offset("work", self._inputs_at)
        first = f"float *const inputs = {place};" if self._inputs.are_encoded else _AS_GIVEN
        return [first, *columns.encode(self.header, self._inputs, kind)]

    def _define_predictions(self) -> list[Signature]:
        """Define `predict`. One of a table takes doubles, so it has a twin if floats will do."""
        is_layered = isinstance(self.model.members[0].topology, Topology)
        if self._kind == "double" or not (is_layered and self._inputs.are_encoded):
            return [self._define_predict("predict", self._kind)]
        twin = self._define_predict("predict", "double")
        explanation = "It does the same with doubles, which cost nothing unless you call it."
        return [self._define_predict("predictf", "float"), twin.explained(explanation)]

    def _define_predict(self, role: str, kind: RealType) -> Signature:
        header, inputs = self.header, self._inputs
        results = columns.decode(header, inputs, self.model.decoding, kind)
        given = columns.parameters_of(inputs, kind) | {results.name: f"{results.kind} *"}
        body = [
            f"float *const outputs = {offset('work', self._outputs_at)};",
            *self._encoding(kind),
        ]
        body += [f"{self._members.outputs}(inputs, work, outputs);", *results.body]
        inner = header.public(f"{role}_in", "int", listed(given | {"work": "float *"}), body)
        call = f"return {inner.name}({', '.join(given)}, {self._own_work});"
        sizes = inputs.number_count, len(inputs.texts), results.width, self._work
        header.macros |= dict(zip(("numbers", "texts", "outputs", "work"), sizes))
        return header.public(role, "int", listed(given), [call]).explained(
            f"It takes one {'window' if self.windows else 'row'}, writes {header.macro('outputs')} "
            f"values to `{results.name}`, and returns {results.explanation}. "
            "It returns -1 for a number that the model cannot take."
            + " NAN is a missing number." * bool(inputs.blocks)
            + " A text is UTF-8, and NULL if it is missing." * bool(inputs.texts),
        )

    def _define_quantiles(self) -> Signature:
        header, levels, width = self.header, self.levels, self.model.decoding.width
        given = columns.parameters_of(self._inputs, "double")
        body = [
            f"float *const work = {self._own_work};",
            f"float *const spreads = {offset('work', self._outputs_at)};",
            f"double prediction[{width}];",
            f"if ({header.prefix}_predict_in({', '.join(given)}, prediction, work)) return -1;",
            *loop(width, [f"spreads[i] = {int(not self._spread)};"]),
        ]
        if self._spread:
            body.append(
                f"{self._spread.outputs}({offset('work', self._inputs_at)}, work, spreads);"
            )
        for at in range(width):
            own = Symbol(f"prediction[{at}]"), Symbol(f"(double)spreads[{at}]")
            traced = quantiles(self.model, levels, at, own, header.stored)
            statement = f"quantiles[{offset('i', at * len(levels))}] = {{}};"
            body += elementwise(len(levels), statement, traced, "double")
        parameters, shown = listed(given | {"quantiles": "double *"}), ", ".join(map(str, levels))
        header.macros["levels"] = len(levels)
        return header.public("quantiles", "int", parameters, [*body, "return 0;"]).explained(
            f"It writes the quantiles at {shown} of each output in turn, and returns 0 or -1.",
        )

    def _define_quantise(self) -> Signature:
        header, first = self.header, self.rounded[0]
        given = listed(columns.parameters_of(self._inputs, self._kind) | {"codes": "int8_t *"})
        body = [f"float *const work = {self._own_work};", *self._encoding(self._kind)]
        body += [f"{self._members.codes}(inputs, work, codes);", "return 0;"]
        text = f"It writes the network's {header.macro('codes')} inputs in int8, or returns -1."
        if len(self.rounded) == 1 and not (self._inputs.are_encoded or first.is_embedded):
            scale, zero = first.grids[first.entry.name]
            header.macros |= {"scale": real_literal(scale, "float"), "zero": f"({zero})"}
            text += f" Each is round(x / {header.macro('scale')}) + {header.macro('zero')}."
        return header.public("quantise", "int", given, body).explained(text)

    def _define_logits(self) -> Signature:
        (first, *others), call = (
            self.rounded,
            f"{self._members.logits}(codes, logits, {self._own_work});",
        )
        logits = self.header.public(
            "logits", "void", "const int8_t *codes, int32_t *logits", [call]
        )
        text = f"It runs in integers alone, and writes {self.header.macro('logits')} logits, "
        text += "those of each member in turn." if others else f"in units of {first.unit:.9g}."
        if isinstance(self.model.decoding, Classes) and self.model.decoding.width == 1:
            text += " Two classes share one logit, which is above 0 where the second is likelier."
        return logits.explained(text)

    def _on_memory(self, size: int) -> str:
        return (
            f"All of them work in one static buffer of {size:,} bytes. Under Linux, macOS and "
            f"Windows each thread has its own. {self.header.prefix}_predict_in works in the "
            f"caller's {self.header.macro('work')} floats instead, which are its last argument."
        )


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
        array = header.array("labels", "long long", map(integer_literal, map(int, labels)))
        _define_lookup(header, "label", "long long", array, len(labels))


def _define_texts(header: CHeader, role: str, texts: Sequence[str]) -> None:
    if texts:
        array = header.strings("names", [utf8(each) for each in texts])
        _define_lookup(header, role, "const char *", array, len(texts))


def _define_lookup(header: CHeader, role: str, kind: str, array: str, count: int) -> None:
    body = f"return number >= 0 && number < {count} ? {array}[number] : 0;"
    header.public(role, kind, "int number", [body])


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


def _guarded(header: CHeader, manual: Lines) -> bytes:
    """Wrap the code in an include guard that holds its checksum.

    Another model of the same name is then a compiler error, and is not silently skipped.
    """
    macros = [f"#define {header.macro(role)} {value}" for role, value in header.macros.items()]
    macros += lines_of(_STORAGE.format(header.macro("static")))
    code = "\n\n".join(
        ["\n".join(macros), *(each.text for each in header.definitions.values())]
    ).encode()
    guard = header.macro(f"h_{zlib.crc32(code):08x}")
    comment = ["/*", *(f" * {line}".rstrip() for line in manual), " */"]
    includes = [f"#include <{name}.h>" for name in ("math", "stddef", "stdint", "string")]
    opening = [*comment, f"#ifndef {guard}", f"#define {guard}", "", *includes, "", ""]
    return b"".join(["\n".join(opening).encode(), code, b"\n\n#endif\n"])
