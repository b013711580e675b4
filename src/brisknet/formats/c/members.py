"""A model's networks together in C: from encoded inputs to the mean of their outputs."""

from collections.abc import Sequence
from typing import NamedTuple

from brisknet.data.encoding import line_of
from brisknet.expressions import Traced
from brisknet.formats.c import floats, integers
from brisknet.formats.c.source import CHeader, Lines, block, elementwise, loop, offset
from brisknet.formats.portable import Symbol
from brisknet.model.formulas import ACTIVATIONS
from brisknet.model.frozen import Frozen
from brisknet.model.integers import Rounded
from brisknet.model.model import Model
from brisknet.model.network import Net

_PARAMETERS = "const float *inputs, float *work, float *outputs"


class Members(NamedTuple):
    """The functions that run a model's networks."""

    outputs: str
    """Of (inputs, work, outputs)."""
    work: int
    multiply_adds: int
    codes: str = ""
    """With int8, of (inputs, work, codes): it gives what enters each network in turn."""
    logits: str = ""
    """With int8, of (codes, logits, work)."""
    spares_inputs: bool = True
    """If not, the inputs may lie at the start of `work`, as they are read before it is used."""


def define_members(
    header: CHeader, model: Model, rounded: Sequence[Rounded], may_share: bool
) -> Members:
    """Define the functions of the networks, or of their forms in int8 if there are any."""
    if rounded:
        return _of_integers(header, model, rounded, may_share)
    lines, work, multiply_adds = Lines(), 0, 0
    for network, share in model.terms()[0]:
        own = define_term(header, network, share)
        lines.append(f"{own.outputs}(inputs, work, outputs);")
        work, multiply_adds = max(work, own.work), multiply_adds + own.multiply_adds
    return Members(_define_mean(header, model, lines), work, multiply_adds)


def define_term(header: CHeader, network: Net, share: float) -> Members:
    """Define the function of one network, which adds its share of the outputs to those so far."""
    own = floats.define_network(header, frozen := Frozen.of(network))
    body = [f"const float *const logits = {own.function}(inputs, work);"]
    body += _added(network, Symbol("logits[i]"), share)
    function = header.function("member", "void", _PARAMETERS, body)
    return Members(function, own.work, frozen.multiply_adds())


def _of_integers(
    header: CHeader, model: Model, rounded: Sequence[Rounded], may_share: bool
) -> Members:
    width, rounding, running, adding = model.decoding.width, ["(void)work;"], Lines(), Lines()
    is_shared = may_share and not any(each.is_embedded for each in rounded)
    work, count = model.encoding.width * is_shared, 0
    for place, ((network, share), own) in enumerate(zip(model.terms()[0], rounded)):
        front = floats.define_network(header, own.frozen.up_to(own.entry.name))
        rest, codes = integers.define_network(header, own), offset("codes", count)
        function = integers.define_rounding(header, own.grids[own.entry.name])
        rounding.append(f"{function}({front.function}(inputs, work), {own.entry.size}, {codes});")
        running.append(f"{rest.function}({codes}, {offset('logits', place * width)}, work);")
        logits = Symbol(f"(float)logits[{offset('i', place * width)}]") * own.unit
        adding += block(_added(network, logits, share))
        work, count = max(work, front.work, rest.work), count + own.entry.size
    to_codes = header.function(
        "codes", "void", "const float *inputs, float *work, int8_t *codes", rounding
    )
    to_logits = header.function(
        "logits", "void", "const int8_t *codes, int32_t *logits, float *work", running
    )
    header.macros |= {"codes": count, "logits": len(rounded) * width}
    lines = [
        f"int8_t *const codes = (int8_t *)({offset('work', work)});",
        f"int32_t logits[{len(rounded) * width}];",
        f"{to_codes}(inputs, work, codes);",
        f"{to_logits}(codes, logits, work);",
    ]
    outputs = _define_mean(header, model, lines + adding)
    multiply_adds = sum(each.frozen.multiply_adds() for each in rounded)
    return Members(
        outputs, work + -(-count // 4), multiply_adds, to_codes, to_logits, not is_shared
    )


def _added(network: Net, logits: Traced, share: float) -> Lines:
    own = Traced(ACTIVATIONS[network.topology.output_activation].of(logits.expression))
    return elementwise(
        network.topology.outputs, "outputs[i] += {};", own if share == 1 else own * share
    )


def _define_mean(header: CHeader, model: Model, terms: Lines) -> str:
    width, activation = model.decoding.width, model.terms()[1]
    lines = [*loop(width, ["outputs[i] = 0;"]), *terms]
    if activation != "identity":
        traced = Traced(ACTIVATIONS[activation].of(Symbol("outputs[i]").expression))
        lines += elementwise(width, "outputs[i] = {};", traced)
    if line := line_of(model.encoding):
        value = f"inputs[{header.index('trends', line.inputs)}]"
        slope = f"{header.reals('slopes', line.slopes)}[i * {width} + output]"
        trends = loop(len(line.inputs), [f"outputs[output] += {value} * {slope};"])
        lines += loop(width, trends, "output")
    return header.function("outputs", "void", _PARAMETERS, lines)
