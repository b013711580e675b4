"""From the operations on images to tasks."""

from collections.abc import Hashable, Iterator

from brisknet.backends.cpu.images import convolution_tasks, normalising_tasks, pooling_tasks
from brisknet.backends.cpu.layer_tasks import dropout_arguments
from brisknet.backends.cpu.program import Task
from brisknet.backends.cpu.site import BY_ROWS, Site
from brisknet.kernels import gather, pixels
from brisknet.model import step as steps
from brisknet.model.stages import Convolution, Normalisation, Pooling


def propagate(site: Site, each: steps.ImageOperation) -> Iterator[Task]:
    match each:
        case steps.GatherImages():
            yield _gather(site, each)
        case steps.Advance(Convolution() as layer):
            yield convolution_tasks.forward(site, layer, each.input)
        case steps.Advance(Pooling() as stage):
            yield pooling_tasks.forward(site, stage, each.input)
        case steps.Advance(Normalisation() as stage):
            yield from normalising_tasks.forward(site, stage, each)
        case steps.Drop():
            yield _drop(site, each)
        case steps.Flatten() | steps.Unflatten():
            yield _reshape(site, each)


def retrace(site: Site, each: steps.Retrace, adds: bool) -> Iterator[Task]:
    """It leaves a gradient for each share."""
    match each.stage:
        case Convolution():
            yield convolution_tasks.retrace(site, each.stage, each, adds)
        case Pooling():
            yield pooling_tasks.retrace(site, each.stage, each)
        case Normalisation():
            yield from normalising_tasks.retrace(site, each.stage, each, adds)


def _gather(site: Site, operation: steps.GatherImages) -> Task:
    stage, memory, output = operation.stage, site.memory, site.images(operation.stage.name)
    arguments = {
        **vars(stage.source),
        **vars(operation.augmentation),
        **{role: site.bias(stage.parameter(role)).address for role in stage.shapes()},
        "array": memory.array_word(operation.array),
    }
    line, shares = stage.source.width * stage.source.channels, []
    for share, rows in enumerate(site.own_rows()):
        arguments |= zip(("means", "factors"), memory.desk(share).scratches([line, line]))
        arguments |= output.arguments("output", rows.start) | _samples(rows)
        shares.append([pixels.gather_images(memory.cpu).bind(arguments)])
    return Task(shares, {}, {stage.name: BY_ROWS})


def _drop(site: Site, operation: steps.Drop) -> Task:
    reads, activation = {"input": operation.input}, None
    if isinstance(operation, steps.DropBackward):
        reads["values"], activation = operation.values, operation.activation
    extent, shares = site.images(operation.input).extent, []
    for rows in site.own_rows():
        arguments = dropout_arguments(operation.dropout) | _samples(rows)
        arguments |= {"pixels": extent.pixels, "channels": extent.channels}
        for role, name in (reads | {"output": operation.output}).items():
            arguments |= site.images(name).arguments(role, rows.start)
        shares.append([pixels.drop(site.memory.cpu, activation).bind(arguments)])
    return Task(shares, dict.fromkeys(reads.values(), BY_ROWS), {operation.output: BY_ROWS})


def _reshape(site: Site, operation: steps.Flatten | steps.Unflatten) -> Task:
    """A row has no padding between its pixels' channels."""
    flattens, images = isinstance(operation, steps.Flatten), site.images(operation.images)
    image_role, row_role = ("source", "output") if flattens else ("output", "source")
    kernel, channels = gather.copy_columns(site.memory.cpu), images.extent.channels
    sizes = {"rows": images.extent.pixels, "width": channels, f"{row_role}_row_stride": channels}
    shares = [
        [
            kernel.bind(
                sizes
                | images.arguments(image_role, row)
                | {row_role: site.buffer(operation.rows, share).at(row), "first_column": 0}
            )
            for row in rows
        ]
        for share, rows in enumerate(site.own_rows())
    ]
    keys: list[dict[str, Hashable]] = [{operation.images: BY_ROWS}, {operation.rows: BY_ROWS}]
    return Task(shares, *(keys if flattens else reversed(keys)))


def _samples(rows: range) -> dict[str, int]:
    return {"rows": len(rows), "first_row": rows.start}
