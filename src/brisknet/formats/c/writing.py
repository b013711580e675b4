"""From a model to a C99 header that predicts one row from raw columns."""

import textwrap
import zlib
from collections.abc import Sequence

from brisknet.data.decoding import Classes, Decoding
from brisknet.errors import BrisknetError
from brisknet.formats.c import literals, network
from brisknet.formats.c.decoding import Results, decode
from brisknet.formats.c.encoding import encode
from brisknet.formats.c.header import Header, Lines, declaration, loop, offset
from brisknet.formats.destinations import C_MARK
from brisknet.formats.portable.inputs import Inputs, inputs_for, utf8
from brisknet.formats.portable.outputs import plain_labels
from brisknet.model.model import Model

_MOST_WEIGHTS = 50_000_000
"""Their text is some 700 MB, and a compiler takes many times that."""


def to_bytes(model: Model, stem: str) -> bytes:
    _check_size(model)
    inputs, header = inputs_for(model.encoding), Header(stem)
    results = decode(header, model.decoding, _number_type(inputs))
    parameters = _parameters(inputs, results)
    body, work = _outputs(header, model, inputs)
    _define_predict(header, parameters, body + results.body)
    _define_names(header, inputs, model.decoding)
    sizes = {
        "numbers": inputs.number_count,
        "texts": len(inputs.texts),
        "outputs": results.width,
        "work": work,
    }
    macros = "\n".join(f"#define {header.macro(role)} {size}" for role, size in sizes.items())
    manual = _manual(header, inputs, results, parameters, work)
    return _guarded(header, manual, "\n\n".join([macros, *header.definitions]).encode())


def _check_size(model: Model) -> None:
    weights = sum(member.topology.connections() for member in model.members)
    if weights > _MOST_WEIGHTS:
        raise BrisknetError(
            f"the model has {weights:,} weights, more than the {_MOST_WEIGHTS:,} allowed in a C "
            "header. Export it to ONNX, or train it with smaller layers or fewer members."
        )


def _number_type(inputs: Inputs) -> literals.Real:
    return "double" if inputs.are_encoded else "float"


def _parameters(inputs: Inputs, results: Results) -> dict[str, str]:
    """The type of each, by its name."""
    numbers = {"numbers": f"const {_number_type(inputs)} *"} if inputs.number_count else {}
    texts = {"texts": "const char *const *"} if inputs.texts else {}
    return numbers | texts | {results.name: f"{results.kind} *"}


def _listed(parameters: dict[str, str]) -> str:
    return ", ".join(declaration(kind, name) for name, kind in parameters.items())


def _outputs(header: Header, model: Model, inputs: Inputs) -> tuple[Lines, int]:
    """The statements that leave the members' mean in `outputs`, and the floats that they need.

    `work` holds one member's units, then the outputs, and then the encoded inputs.
    """
    units = max(network.work_needed(member.topology) for member in model.members)
    width, members = model.decoding.width, model.members
    lines, work = [f"float *const outputs = work + {units};"], units + width
    if inputs.are_encoded:
        lines += [f"float *const inputs = {offset('work', work)};", *encode(header, inputs)]
        work += inputs.width
    else:
        lines.append("const float *const inputs = numbers;")
    lines += loop(inputs.width, ["if (!isfinite(inputs[i])) return -1;"])
    lines += loop(width, ["outputs[i] = 0;"])
    lines += [f"{network.define(header, member)}(inputs, work, outputs);" for member in members]
    if len(members) > 1:
        lines += loop(width, [f"outputs[i] /= {len(members)};"])
    return lines, work


def _define_predict(header: Header, parameters: dict[str, str], body: Lines) -> None:
    inner = header.public("predict_in", "int", _listed(parameters | {"work": "float *"}), body)
    call = f"return {inner}({', '.join(parameters)}, work);"
    work = f"float work[{header.macro('work')}];"
    header.public("predict", "int", _listed(parameters), [work, call])


def _define_names(header: Header, inputs: Inputs, decoding: Decoding) -> None:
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
        array = header.array("labels", "const long long", map(literals.integer, map(int, labels)))
        _define_lookup(header, "label", "long long", array, len(labels))


def _define_texts(header: Header, role: str, texts: Sequence[str]) -> None:
    if texts:
        array = header.strings("names", [utf8(each) for each in texts])
        _define_lookup(header, role, "const char *", array, len(texts))


def _define_lookup(header: Header, role: str, kind: str, array: str, count: int) -> None:
    body = f"return number >= 0 && number < {count} ? {array}[number] : 0;"
    header.public(role, kind, "int number", [body])


def _manual(
    header: Header, inputs: Inputs, results: Results, parameters: dict[str, str], work: int
) -> Lines:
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
        *_columns(inputs),
    ]


def _columns(inputs: Inputs) -> Lines:
    lines = [
        f"{array}[{place}] is {literals.string(utf8(each.name))}"
        + (", in seconds since 1970" if each.holds == "date" else "")
        for array, sources in (("numbers", inputs.numbers), ("texts", inputs.texts))
        for place, each in enumerate(sources)
    ]
    return ["", *(lines or [f"`numbers` holds all {inputs.number_count:,} columns, in order."])]


def _guarded(header: Header, manual: Lines, code: bytes) -> bytes:
    """With the checksum, another model of the same name is a compiler error and is not skipped."""
    guard = header.macro(f"h_{zlib.crc32(code):08x}")
    comment = ["/*", *(f" * {line}".rstrip() for line in manual), " */"]
    includes = [f"#include <{name}.h>" for name in ("math", "stddef", "string")]
    opening = [*comment, f"#ifndef {guard}", f"#define {guard}", "", *includes, "", ""]
    return b"".join(["\n".join(opening).encode(), code, b"\n\n#endif\n"])
