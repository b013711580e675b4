"""Tasks for batch normalisation. Shares sum over their own images, wait for each other, and then
each works out the batch's figures for itself."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from brisknet.backends.cpu.images import totals
from brisknet.backends.cpu.images.layout import Images
from brisknet.backends.cpu.layout import row_stride
from brisknet.backends.cpu.program import Task
from brisknet.backends.cpu.site import BY_ROWS, OWN_COPY, Site, partials_of
from brisknet.kernels import elementwise, statistics
from brisknet.model import normalising
from brisknet.model import step as steps
from brisknet.model.stages import Normalisation


def forward(site: Site, stage: Normalisation, operation: steps.Advance) -> Iterator[Task]:
    source, key, shares = site.images(operation.input), stage.parameter("mean"), []
    if operation.training:
        sums = [
            totals.summing(site, key, each, _moments, [source], 2) for each in range(site.shares)
        ]
        yield Task([[each] for each in sums], {operation.input: BY_ROWS}, {_totals(key): OWN_COPY})
        yield from totals.pooling(site, key)
    learnt = _parameters(site, stage, "scale", "shift")
    for share in range(site.shares):
        own = _figures(site, stage, share, "centre", "sharpness")
        arguments = own | _parameters(site, stage, "mean", "variance") | _batch(site, stage, key)
        arguments |= {"epsilon": stage.epsilon, "momentum": 0 if share else stage.momentum}
        inputs: list[Images | int] = [source, *own.values(), *learnt.values()]
        shares.append(
            [
                statistics.standards(site.memory.cpu, operation.training).bind(arguments),
                _apply(site, share, normalising.Normalise(stage.activation), inputs, stage.name),
            ]
        )
    reads: dict[str, Hashable] = dict.fromkeys([_totals(key), *map(stage.parameter, learnt)])
    yield Task(shares, reads | {operation.input: BY_ROWS}, {stage.name: BY_ROWS})


def retrace(
    site: Site, stage: Normalisation, operation: steps.Retrace, adds: bool
) -> Iterator[Task]:
    key, learnt = stage.parameter("scale"), list(map(stage.parameter, stage.learnt()))
    buffers = [site.images(operation.input), site.images(operation.error)]
    reads: dict[str, Hashable] = dict.fromkeys([operation.input, operation.error], BY_ROWS)
    inputs: list[list[Images | int]] = [
        [*buffers, *_figures(site, stage, share, "centre", "sharpness").values()]
        for share in range(site.shares)
    ]
    shares = [
        [
            totals.summing(site, key, share, normalising.slopes, own, 2),
            *totals.adding_to(site, key, share, learnt, adds),
        ]
        for share, own in enumerate(inputs)
    ]
    yield Task(shares, reads, dict.fromkeys([_totals(key), *map(partials_of, learnt)], OWN_COPY))
    if operation.output:
        yield from totals.pooling(site, key)
        formula = normalising.Denormalise(operation.activation)
        shares = [
            list(_input_errors(site, stage, share, formula, own, operation.output))
            for share, own in enumerate(inputs)
        ]
        yield Task(shares, reads | {_totals(key): None, key: None}, {operation.output: BY_ROWS})


def _input_errors(
    site: Site,
    stage: Normalisation,
    share: int,
    formula: normalising.Denormalise,
    inputs: Sequence[Images | int],
    output: str,
) -> Iterator[bytes]:
    slopes = _figures(site, stage, share, "scale_slope", "shift_slope")
    batch = _batch(site, stage, stage.parameter("scale"))
    yield statistics.mean_slopes(site.memory.cpu).bind(slopes | batch)
    inputs = [*inputs, *_parameters(site, stage, "scale").values(), *slopes.values()]
    yield _apply(site, share, formula, inputs, output)


def _apply(
    site: Site, share: int, formula: Callable[..., Any], inputs: Sequence[Images | int], output: str
) -> bytes:
    arguments = totals.over_pixels(site, share, inputs)
    arguments |= totals.over_pixels(site, share, [site.images(output)], "output")
    return elementwise.apply(site.memory.cpu, formula, (False,) * len(inputs)).bind(arguments)


def _batch(site: Site, stage: Normalisation, key: str) -> dict[str, float]:
    return {**totals.of_share(site, key, 0), "pixels": stage.source.pixels}


def _figures(site: Site, stage: Normalisation, share: int, *names: str) -> dict[str, int]:
    floats = row_stride(stage.source.channels)
    return {name: site.workspace.block(f"{stage.name}.{name}{share}", floats) for name in names}


def _parameters(site: Site, stage: Normalisation, *roles: str) -> dict[str, int]:
    return {role: site.bias(stage.parameter(role)).address for role in roles}


def _totals(key: str) -> str:
    return f"{key}.totals"


def _moments(math: object, value: Any) -> tuple[Any, Any]:
    return value, value * value
