"""One convolution of arrays in the caller's memory."""

from collections.abc import Iterator

from brisknet.backends.cpu.images.direct import Direct
from brisknet.backends.cpu.images.layout import Filters, Images, portions
from brisknet.backends.cpu.images.winograd import Transforming
from brisknet.backends.cpu.layout import RowMajor, cut_panels
from brisknet.backends.cpu.memory import Desk
from brisknet.backends.cpu.routine import LEFT, OUTPUT, RIGHT, Operands, Routine
from brisknet.kernels.cpus import Cpu
from brisknet.model.stages import Convolution
from brisknet.model.winograd import Winograd
from brisknet.tuning.tactics import Tactics


def plan(cpu: Cpu, layer: Convolution, arrays: Operands, tactics: Tactics, shares: int) -> Routine:
    """The arrays have a row for each pixel, for each tap and channel, and for each pixel of the
    result. All but the images of a direct convolution must be whole vectors wide."""
    source, weights, output = (
        RowMajor(address, array.shape[1]) for address, array in zip((LEFT, RIGHT, OUTPUT), arrays)
    )
    (panels,) = cut_panels(layer.filters, cpu.family.lanes, tactics.tile.vectors)
    filters = Filters(weights, layer.source.channels, panels)
    parts = portions(len(arrays[0]) // layer.source.pixels, shares)

    def calls(share: int, desk: Desk) -> Iterator[bytes]:
        given = cpu, desk, layer, tactics, Images(source, layer.source), filters
        scheme = Winograd.of(tactics.winograd, layer.window.size[0]) if tactics.winograd else None
        method = Transforming(*given, scheme) if scheme else Direct(*given)
        return method.forward(parts[share], desk.zeros(output.stride), Images(output, layer.result))

    return Routine(cpu, shares, calls, arrays)
