"""Tasks for pooling."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial

from brisknet.backends.cpu.images import reach
from brisknet.backends.cpu.program import Task
from brisknet.backends.cpu.site import BY_ROWS, Site
from brisknet.kernels import pooling
from brisknet.kernels.compiler import Kernel
from brisknet.model import step as steps
from brisknet.model.stages import Pooling

_MOST_UNROLLED = 9


def forward(site: Site, stage: Pooling, source: str) -> Task:
    kernel = partial(pooling.pool, site.memory.cpu, stage.takes)
    buffers = {"source": source, "pooled": stage.name}
    shares = [list(_calls(site, stage, share, kernel, buffers)) for share in range(site.shares)]
    return Task(shares, {source: BY_ROWS}, {stage.name: BY_ROWS})


def retrace(site: Site, stage: Pooling, operation: steps.Retrace) -> Task:
    """Where no window reaches, nothing is ever written, and the errors stay zero."""
    assert operation.output
    cpu, output, window = site.memory.cpu, site.images(operation.output), stage.window
    overlaps = any(size > stride for size, stride in zip(window.size, window.stride))
    kernel = partial(
        pooling.unpool, cpu, stage.takes, activation=operation.activation, adds=overlaps
    )
    buffers = {"source": operation.input, "pooled": stage.name, "error": operation.error}
    shares = [
        [
            *([output.clearing(cpu, images)] if overlaps else []),
            *_calls(site, stage, share, kernel, buffers | {"output": operation.output}),
        ]
        for share, images in enumerate(site.own_rows())
    ]
    reads: dict[str, Hashable] = dict.fromkeys(buffers.values(), BY_ROWS)
    return Task(shares, reads, {operation.output: BY_ROWS})


def _calls(
    site: Site,
    stage: Pooling,
    share: int,
    kernel: Callable[[int | None], Kernel],
    buffers: Mapping[str, str],
) -> Iterator[bytes]:
    desk, stride = site.memory.desk(share), site.images(buffers["source"]).matrix.stride
    pieces = [
        (
            kernel(
                group.taps.size if group.taps.size == stage.window.taps <= _MOST_UNROLLED else None
            ),
            desk.table(group.origins.ravel() * stride, group.pixels.ravel()).as_rows()
            | desk.table(group.offsets.ravel() * stride, group.taps.ravel()).as_levels(),
        )
        for group in reach.of_outputs(stage.window, stage.source)
    ]
    for image in site.own_rows()[share]:
        arguments: dict[str, float] = {"channels": stage.source.channels}
        for role, name in buffers.items():
            arguments |= site.images(name).arguments(role, image)
        for each, tables in pieces:
            yield each.bind(arguments | tables | {"share": 1 / tables["depth"]})
