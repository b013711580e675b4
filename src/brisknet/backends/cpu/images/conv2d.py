"""One convolution of arrays in the caller's memory."""

from collections.abc import Iterator

from brisknet.backends.cpu.images.base import Method
from brisknet.backends.cpu.images.direct import Direct
from brisknet.backends.cpu.images.layout import Filters, Images, portions
from brisknet.backends.cpu.images.winograd import Transforming
from brisknet.backends.cpu.layout import Panelled, RowMajor, cut_panels
from brisknet.backends.cpu.memory import Desk
from brisknet.backends.cpu.packers import copying
from brisknet.backends.cpu.routine import LEFT, OUTPUT, RIGHT, Operands, Routine
from brisknet.kernels.cpus import Cpu
from brisknet.model.stages import Convolution
from brisknet.model.winograd import Winograd
from brisknet.tuning.convolutions import divides_filters
from brisknet.tuning.tactics import Tactics


def plan(cpu: Cpu, layer: Convolution, arrays: Operands, tactics: Tactics, shares: int) -> Routine:
    """The arrays have a row for each pixel, for each tap and channel, and for each pixel of the
    result. All but the images of a direct convolution must be whole vectors wide."""
    source, weights, output = (
        RowMajor(address, array.shape[1]) for address, array in zip((LEFT, RIGHT, OUTPUT), arrays)
    )
    (panels,) = cut_panels(layer.filters, cpu.family.lanes, tactics.tile.vectors)
    filters = Filters(weights, layer.source.channels, panels)
    count = len(arrays[0]) // layer.source.pixels
    parts = portions(count, shares, divides_filters(layer, tactics.winograd, count))

    def calls(share: int, desk: Desk) -> Iterator[bytes]:
        images, bias = Images(source, layer.source), desk.zeros(output.stride)
        method: Method
        if tactics.winograd:
            scheme = Winograd.of(tactics.winograd, layer.window.size[0])
            method = Transforming(cpu, desk, layer, tactics, images, filters, scheme)
        else:  # it passes over the filters again and again, so they go into panels first
            packed = Panelled(desk.scratch(arrays[1].size), len(arrays[1]))
            for each in panels:
                yield from copying(weights, weights.stride)(cpu, range(packed.depth), each, packed)
            method = Direct(cpu, desk, layer, tactics, images, filters._replace(matrix=packed))
        yield from method.forward(parts[share], bias, Images(output, layer.result))

    return Routine(cpu, shares, calls, arrays)
