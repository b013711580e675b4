"""The function of one member, which adds its outputs to those of the members before it."""

from typing import NamedTuple

from brisknet.formats.c.embedding import embed
from brisknet.formats.c.formulas import elementwise
from brisknet.formats.c.header import Header, Lines, loop, offset
from brisknet.formats.portable.tracing import Variable, activated
from brisknet.model.network import INPUT, Dense, Net, Topology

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


class _Stretch(NamedTuple):
    array: str
    first: int
    width: int

    @property
    def start(self) -> str:
        return offset(self.array, self.first)


def work_needed(topology: Topology) -> int:
    last = _layout(topology)[topology.output.name]
    return last.first + last.width


def define(header: Header, network: Net) -> str:
    topology, body = network.topology, embed(header, network)
    layout = _layout(topology)
    for layer in topology.layers:
        body += _layer(header, network, layer, layout)
    output = layout[topology.output.name]
    body += loop(output.width, [f"outputs[i] += work[{offset('i', output.first)}];"])
    parameters = "const float *inputs, float *work, float *outputs"
    return header.function("member", "void", parameters, body)


def _layout(topology: Topology) -> dict[str, _Stretch]:
    """Layers lie side by side, so that all of a cascade's units are one stretch."""
    layout, used = {INPUT: _Stretch("inputs", 0, topology.inputs)}, 0
    for name, width in topology.widths().items():
        if name != INPUT or topology.embedding:
            layout[name] = _Stretch("work", used, width)
            used += width
    return layout


def _layer(header: Header, network: Net, layer: Dense, layout: dict[str, _Stretch]) -> Lines:
    weights = header.reals("weights", network.parameters[layer.weights])
    bias = header.reals("bias", network.parameters[layer.bias])
    product = header.function("product", "void", _PRODUCT_PARAMETERS, _PRODUCT)
    sums, row = layout[layer.name].start, 0
    lines = [f"memcpy({sums}, {bias}, sizeof {bias});"]
    for source in _merged([layout[each] for each in layer.sources]):
        own = offset(weights, row * layer.units)
        lines.append(f"{product}({source.start}, {source.width}, {own}, {sums}, {layer.units});")
        row += source.width
    value = Variable("sums[i]")
    if (output := activated(layer, value)) is not value:
        body = elementwise("units", "sums[i] = {};", output)
        activate = header.function("activate", "void", "float *sums, size_t units", body)
        lines.append(f"{activate}({sums}, {layer.units});")
    return lines


def _merged(stretches: list[_Stretch]) -> list[_Stretch]:
    merged = stretches[:1]
    for each in stretches[1:]:
        last = merged[-1]
        if (each.array, each.first) == (last.array, last.first + last.width):
            merged[-1] = _Stretch(last.array, last.first, last.width + each.width)
        else:
            merged.append(each)
    return merged
