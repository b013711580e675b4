"""The strategy that a job runs with: its shape class's stored winner, or else the default."""

from dataclasses import replace

from brisknet.kernels.cpus import Cpu
from brisknet.model.network import Topology
from brisknet.model.stages import Convolution
from brisknet.tuning import convolutions, defaults, store
from brisknet.tuning.tactics import Split, Strategy, Tactics

ANY_NETWORK = "dense"
"""The class of the tile and blocks that every layer starts from."""
CONVOLVE = "convolve"
_ROWS_IN_A_SHARE = 256
_MANY_IMAGES = 8


def strategy_for(cpu: Cpu, topology: Topology, batch: int | None, threads: int) -> Strategy:
    if topology.stages:
        return _for_images(cpu, topology, batch, threads)
    if batch is None:  # for prediction, which a network's own winner was never timed on
        return untuned_strategy(cpu, topology, 1, threads)
    own = store.read(cpu, network_class(cpu, topology, batch), threads)
    return own or untuned_strategy(cpu, topology, batch, threads)


def untuned_strategy(cpu: Cpu, topology: Topology, batch: int, threads: int) -> Strategy:
    """For a network that has had no search of its own."""
    base = _tactics(cpu, ANY_NETWORK, threads) or defaults.dense_tactics(cpu)
    return defaults.network_strategy(cpu, base, topology, batch, threads)


def strategy_by_samples(cpu: Cpu, topology: Topology, batch: int, threads: int) -> Strategy:
    """For steps over kept buffers, where each thread's own rows stay in its own cache."""
    default = untuned_strategy(cpu, topology, batch, threads)
    shares = min(threads, defaults.useful_threads(4 * topology.connections() * batch))
    layers = tuple(replace(each, split=Split.SAMPLES, groups=1) for each in default.layers)
    return Strategy(shares, layers, slice_rows=shares * _ROWS_IN_A_SHARE)


def tactics_for_matmul(
    cpu: Cpu, method: str, rows: int, depth: int, columns: int, threads: int
) -> Tactics:
    shape_class = matmul_class(method, rows, depth, columns)
    return _tactics(cpu, shape_class, threads) or defaults.matmul_tactics(cpu, shape_class)


def tactics_for_convolve(cpu: Cpu, threads: int) -> Tactics:
    return _tactics(cpu, CONVOLVE, threads) or defaults.convolve_tactics()


def tactics_for_convolution(cpu: Cpu, layer: Convolution, images: int, threads: int) -> Tactics:
    """For so many images in each share."""
    winner = _tactics(cpu, convolution_class(layer, images), threads)
    return winner or convolutions.default_tactics(cpu, layer, images)


def images_in_a_share(cpu: Cpu, topology: Topology, batch: int | None, threads: int) -> int:
    if batch is None:
        return defaults.prediction_rows(topology)
    strategy = untuned_strategy(cpu, topology, batch, threads)
    return -(-min(batch, strategy.slice_rows) // strategy.shares)


def convolution_class(layer: Convolution, images: int) -> str:
    window = "-".join("x".join(map(str, pair)) for pair in vars(layer.window).values())
    domain = f"-domain{layer.domain.outputs}" if layer.domain else ""
    few = "few" if images < _MANY_IMAGES else "many"
    return f"conv-{layer.source}-{window}-{layer.filters}{domain}-{few}"


def network_class(cpu: Cpu, topology: Topology, batch: int) -> str:
    """Networks alike in whole vectors, so that whatever divides one of them divides them all."""
    vectors = (str(-(-width // cpu.family.lanes)) for width in topology.widths().values())
    return f"net-{'x'.join(vectors)}-batch{1 << (batch - 1).bit_length()}"


def matmul_class(method: str, rows: int, depth: int, columns: int) -> str:
    if method != "tiles":
        return method
    if rows < 64:
        return "matmul-few-rows"
    return "matmul-small" if depth * columns <= 128 * 128 else "matmul-large"


def _for_images(cpu: Cpu, topology: Topology, batch: int | None, threads: int) -> Strategy:
    strategy = untuned_strategy(cpu, topology, batch or 1, threads)
    images = images_in_a_share(cpu, topology, batch, threads)
    own = (tactics_for_convolution(cpu, each, images, threads) for each in topology.convolutions)
    return replace(strategy, convolutions=tuple(own))


def _tactics(cpu: Cpu, shape_class: str, threads: int) -> Tactics | None:
    winner = store.read(cpu, shape_class, threads)
    return winner.layers[0] if winner else None
