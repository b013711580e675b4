"""Choosing the schedule that a job runs with: its shape class's stored winner, or the default.

A *shape class* names the problems that are alike enough to share one result of tuning.
"""

from dataclasses import replace

from brisknet.kernels.cpus import Cpu
from brisknet.model.network import Structure, Topology
from brisknet.model.stages import Convolution
from brisknet.tuning import convolutions, store
from brisknet.tuning.schedules import (
    KernelSchedule,
    LayerSplit,
    Tiling,
    convolve_tiling,
    dense_tiling,
    matmul_tiling,
    prediction_rows,
    useful_threads,
)
from brisknet.tuning.threads import network_schedule

ANY_NETWORK = "dense"
"""The class of the tile and blocks that every layer starts from."""
CONVOLVE = "convolve"
_ROWS_IN_A_PARTITION = 256
_MANY_IMAGES = 8


def schedule_for(cpu: Cpu, topology: Structure, batch: int | None, threads: int) -> KernelSchedule:
    """Choose the schedule for training with this `batch` size, or without one for prediction."""
    if not isinstance(topology, Topology) or topology.stages:
        return _for_images(cpu, topology, batch, threads)
    if batch is None:  # for prediction, which a network's own winner was never timed on
        return untuned_schedule(cpu, topology, 1, threads)
    own = store.read(cpu, network_class(cpu, topology, batch), threads)
    return own or untuned_schedule(cpu, topology, batch, threads)


def untuned_schedule(cpu: Cpu, topology: Structure, batch: int, threads: int) -> KernelSchedule:
    """Choose the schedule for a network that has had no search of its own."""
    base = _tiling(cpu, ANY_NETWORK, threads) or dense_tiling(cpu)
    return network_schedule(cpu, base, topology, batch, threads)


def schedule_with_same_bits(
    cpu: Cpu, topology: Structure, batch: int, threads: int
) -> KernelSchedule:
    """Choose a dense network's schedule, whose results do not depend on the threads."""
    base = _tiling(cpu, ANY_NETWORK, store.most_threads(cpu, ANY_NETWORK)) or dense_tiling(cpu)
    return network_schedule(cpu, base, topology, batch, threads, same_bits=True)


def schedule_by_samples(cpu: Cpu, topology: Structure, batch: int, threads: int) -> KernelSchedule:
    """Choose a schedule for steps over kept buffers, where a thread's rows stay in its cache."""
    default = untuned_schedule(cpu, topology, batch, threads)
    partitions = min(threads, useful_threads(4 * topology.connections() * batch))
    layers = tuple(replace(each, split=LayerSplit.SAMPLES, groups=1) for each in default.layers)
    return KernelSchedule(partitions, layers, slice_rows=partitions * _ROWS_IN_A_PARTITION)


def tiling_for_matmul(
    cpu: Cpu, method: str, rows: int, depth: int, columns: int, threads: int
) -> Tiling:
    shape_class = matmul_class(method, rows, depth, columns)
    return _tiling(cpu, shape_class, threads) or matmul_tiling(cpu, shape_class)


def tiling_for_convolve(cpu: Cpu, threads: int) -> Tiling:
    return _tiling(cpu, CONVOLVE, threads) or convolve_tiling()


def tiling_for_convolution(cpu: Cpu, layer: Convolution, images: int, threads: int) -> Tiling:
    """Choose a convolution's tiling, for so many images in each partition."""
    winner = _tiling(cpu, convolution_class(layer, images), threads)
    return winner or convolutions.default_tiling(cpu, layer, images)


def images_in_a_partition(cpu: Cpu, topology: Structure, batch: int | None, threads: int) -> int:
    """Count the images that one thread takes at a time."""
    if batch is None:
        return prediction_rows(topology)
    schedule = untuned_schedule(cpu, topology, batch, threads)
    return -(-min(batch, schedule.slice_rows) // schedule.partitions)


def convolution_class(layer: Convolution, images: int) -> str:
    pairs = list(vars(layer.window).values())[: 4 if layer.window.dilation == (1, 1) else 5]
    window = "-".join("x".join(map(str, pair)) for pair in pairs)
    domain = f"-domain{layer.domain.outputs}" if layer.domain else ""
    few = "few" if images < _MANY_IMAGES else "many"
    return f"conv-{layer.source}-{window}-{layer.filters}{domain}-{few}"


def network_class(cpu: Cpu, topology: Topology, batch: int) -> str:
    """Name a network's shape class.

    Its members are alike in whole vectors, so whatever divides one of them divides them all.
    """
    vectors = (str(-(-width // cpu.family.lanes)) for width in topology.widths().values())
    return f"net-{'x'.join(vectors)}-batch{1 << (batch - 1).bit_length()}"


def matmul_class(method: str, rows: int, depth: int, columns: int) -> str:
    if method != "tiles":
        return method
    if rows < 64:
        return "matmul-few-rows"
    return "matmul-small" if depth * columns <= 128 * 128 else "matmul-large"


def _for_images(cpu: Cpu, topology: Structure, batch: int | None, threads: int) -> KernelSchedule:
    schedule = untuned_schedule(cpu, topology, batch or 1, threads)
    images = images_in_a_partition(cpu, topology, batch, threads)
    own = (
        tiling_for_convolution(cpu, each, images, threads)
        for each in topology.graph.filters.values()
    )
    return replace(schedule, convolutions=tuple(own))


def _tiling(cpu: Cpu, shape_class: str, threads: int) -> Tiling | None:
    winner = store.read(cpu, shape_class, threads)
    return winner.layers[0] if winner else None
