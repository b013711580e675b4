"""Tasks for a convolution. In training each share takes whole images, and has its own gradient."""

from collections.abc import Hashable

from brisknet.backends.cpu.images import totals
from brisknet.backends.cpu.images.base import Errors, Method
from brisknet.backends.cpu.images.direct import Direct
from brisknet.backends.cpu.images.layout import Filters, Portion, clearing, portions
from brisknet.backends.cpu.images.pruned import PrunedDirect, PrunedTransforming
from brisknet.backends.cpu.images.winograd import Transforming
from brisknet.backends.cpu.layout import Panelled
from brisknet.backends.cpu.program import Task
from brisknet.backends.cpu.site import BY_ROWS, OWN_COPY, Site, partials_of
from brisknet.model import step as steps
from brisknet.model.stages import Convolution
from brisknet.model.winograd import Winograd
from brisknet.tuning.convolutions import divides_filters


def forward(site: Site, layer: Convolution, source: str) -> Task:
    way = site.memory.layouts[layer.weights].tactics.winograd
    parts = portions(site.rows, site.shares, divides_filters(layer, way, site.rows))
    if site.skips_zeros(layer.weights, layer) and not layer.domain:
        parts = list(map(Portion, site.own_rows()))
    bias, output = site.bias(layer.bias).address, site.images(layer.name)
    shares = [
        list(_method(site, layer, source, share).forward(portion, bias, output))
        for share, portion in enumerate(parts)
    ]
    key = BY_ROWS if parts[0].parts == 1 else None
    return Task(shares, {source: key, layer.weights: None, layer.bias: None}, {layer.name: key})


def retrace(site: Site, layer: Convolution, operation: steps.Retrace, adds: bool) -> Task:
    layout, shares = site.memory.layouts[layer.weights], []
    at_sums = site.images(operation.error)
    at_input = site.images(operation.output) if operation.output else None
    for share, images in enumerate(site.own_rows()):
        address = site.partial_gradient(layer.weights, share)
        gradient = _filters(site, layer, Panelled(address, layout.depth))
        errors = Errors(at_sums, gradient, at_input, operation.activation)
        shares.append(
            [
                *([] if adds else [clearing(site.memory.cpu, address, layout.size)]),
                *_method(site, layer, operation.input, share).backward(images, errors),
                totals.summing(site, layer.bias, share, _unchanged, [at_sums]),
                *totals.adding_to(site, layer.bias, share, [layer.bias], adds),
            ]
        )
    reads: dict[str, Hashable] = dict.fromkeys([operation.input, operation.error], BY_ROWS)
    writes: dict[str, Hashable] = {
        partials_of(each): OWN_COPY for each in (layer.weights, layer.bias)
    }
    writes |= {operation.output: BY_ROWS} if operation.output else {}
    return Task(shares, reads | {layer.weights: None}, writes)


def _method(site: Site, layer: Convolution, source: str, share: int) -> Method:
    memory, tactics = site.memory, site.memory.layouts[layer.weights].tactics
    weights = _filters(site, layer, memory.state(layer.weights).matrix)
    given = memory.cpu, memory.desk(share), layer, tactics, site.images(source), weights
    if site.skips_zeros(layer.weights, layer):
        values = memory.pruned[layer.weights]
        if layer.domain:
            return PrunedTransforming(*given, layer.domain, values)
        return PrunedDirect(*given, values)
    if not tactics.winograd:
        return Direct(*given)
    return Transforming(*given, layer.domain or Winograd.of(tactics.winograd, layer.window.size[0]))


def _filters(site: Site, layer: Convolution, matrix: Panelled) -> Filters:
    layout = site.memory.layouts[layer.weights]
    return Filters(matrix, layout.depth // layout.taps, layout.panels)


def _unchanged(math: object, error: object) -> tuple[object]:
    return (error,)
