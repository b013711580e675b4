"""The statements that fill the start of `work` with the embedding of `inputs`."""

from typing import assert_never

from brisknet.formats.c.formulas import statements
from brisknet.formats.c.header import Header, Lines, loop, offset
from brisknet.formats.portable.tracing import TRACING, Variable, between
from brisknet.model.arithmetic import Tensor
from brisknet.model.embedding import Curves, Lookup, Part, Rescaling, parameter, ramp, wave
from brisknet.model.network import Net


def embed(header: Header, network: Net) -> Lines:
    calls, first = [], 0
    for part in network.topology.embedding:
        given = {role: network.parameters[parameter(part, role)] for role in part.shapes()}
        arrays = {role: header.reals(role, each) for role, each in given.items() if each.size}
        parameters = ", ".join(f"const float *{name}" for name in ("values", *arrays))
        function = header.function("embed", "void", f"{parameters}, float *units", _body(part))
        arguments = offset("inputs", part.first_input), *arrays.values(), offset("work", first)
        calls.append(f"{function}({', '.join(arguments)});")
        first += part.units
    return calls


def _body(part: Part) -> Lines:
    match part:
        case Rescaling():
            return loop(part.inputs, ["units[i] = values[i] * factor[i];"])
        case Curves():
            return _curves(part)
        case Lookup():
            row = between(0, Variable("values[0]"), part.rows - 1)
            copy = loop(part.units, [f"units[i] = table[row * {part.units} + i];"])
            return [*statements("const size_t row = (size_t){};", row), *copy]
        case _:
            assert_never(part)


def _curves(part: Curves) -> Lines:
    def own(role: str) -> Variable:
        return Variable(f"{role}[term * {part.inputs} + i]")

    value = Variable("values[i]")
    lines = loop(part.units, ["units[i] = 0;"])
    if part.waves:
        waves = wave(TRACING, value * own("frequency") + own("phase"))
        lines += _mixed_in(part, waves, 0, part.waves)
    if part.ramps:
        ramps = ramp(TRACING, value, own("middle"), own("steepness"), part.height)
        lines += _mixed_in(part, ramps, part.waves, part.ramps)
    return lines


def _mixed_in(part: Curves, height: Tensor, first_term: int, terms: int) -> Lines:
    unit = f"level * {part.inputs} + i"
    share = f"mix[{offset(f'term * {part.units} + {unit}', first_term * part.units)}]"
    add = loop(part.depth, [f"units[{unit}] += height * {share};"], "level")
    body = [*statements("const float height = {};", height), *add]
    return loop(terms, loop(part.inputs, body), "term")
