"""From a step's operations to tasks: which kernels run, on what, and on which thread."""

from collections.abc import Iterator
from dataclasses import replace
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu import (
    embedding_tasks,
    gradient_tasks,
    layer_tasks,
    pruned,
    row_tasks,
    sparse_tasks,
)
from brisknet.backends.cpu.images import lowering as images
from brisknet.backends.cpu.layout import array_at
from brisknet.backends.cpu.parameters import ParameterLayout
from brisknet.backends.cpu.program import Task
from brisknet.backends.cpu.site import Site
from brisknet.model import step as steps
from brisknet.model.embedding import parameter
from brisknet.model.stages import Convolution
from brisknet.model.step import Operation, gradient_of
from brisknet.tuning.tactics import Split


class Part(Enum):
    """A batch too large for the cache is taken in slices, whose gradients add up."""

    WHOLE = "the whole step"
    FIRST_SLICE = "as far as the gradients"
    LATER_SLICE = "as far as the gradients, adding to them"
    FINISH = "what follows the last slice"


_PARTS_OF = {
    "first": (Part.WHOLE, Part.FIRST_SLICE),
    "each": (Part.WHOLE, Part.FIRST_SLICE, Part.LATER_SLICE),
    "last": (Part.WHOLE, Part.FINISH),
}


def lower(site: Site, part: Part) -> Iterator[Task]:
    views = site.step.views
    for task in _tasks(site, part):
        for uses in (task.reads, task.writes):
            uses |= {views[name].buffer: None for name in uses if name in views}
        yield task


def _tasks(site: Site, part: Part) -> Iterator[Task]:
    """An update moves up to its gradient, unless the host is to have that first. So a step must
    have every Backward before both."""
    _survey(site, operations := site.step.operations)
    collectives = [each for each in operations if isinstance(each, steps.Collective)]
    handed = {name: each.when for each in collectives for name in each.names}
    updates = {each.parameter: each for each in operations if isinstance(each, steps.Update)}
    held = [updates.pop(name) for name in list(updates) if gradient_of(name) in handed]
    for each in operations:
        if isinstance(each, steps.Collective):
            yield from [_exchange(site, each)] if part in _PARTS_OF[each.when] else []
        elif isinstance(each, steps.EmbeddingGradient | steps.Retrace):
            yield from _learn_by_rows(site, each, updates, part)
        elif isinstance(each, steps.Gradient):
            by_slice = handed.get(gradient_of(each.parameter)) == "each"
            if not (by_slice and part is Part.FINISH):
                yield from _learn(site, each, updates, Part.WHOLE if by_slice else part)
        elif not isinstance(each, steps.Update) and part is not Part.FINISH:
            yield from _propagate(site, each)
    if part in (Part.WHOLE, Part.FINISH):
        yield from (gradient_tasks.apply_stored(site, each) for each in [*updates.values(), *held])


def _exchange(site: Site, collective: steps.Collective) -> Task:
    def floats(name: str) -> NDArray[np.float32]:
        if name not in site.workspace.widths:
            return site.memory.state(name).floats
        buffer = site.workspace.buffer(name)
        return array_at(buffer.address, site.rows * buffer.stride)

    return site.host.task(site.shares, collective.exchange, list(map(floats, collective.names)))


def _survey(site: Site, operations: tuple[Operation, ...]) -> None:
    """Find who makes each buffer, and which buffers need never cross between cores."""
    gathered = {each.output for each in operations if isinstance(each, steps.Gather)}
    embedded = {each.units for each in operations if isinstance(each, steps.Embed)}
    embedded |= {each.rows for each in operations if isinstance(each, steps.Flatten)}
    site.tight.update(_read_one_by_one(site, operations))
    for each in operations:
        if isinstance(each, steps.Forward):
            layout = site.makers[each.output] = site.memory.layouts[each.weights]
            if view := site.step.views.get(each.output):
                shape = layout.rows, site.workspace.widths[view.buffer]
                lanes = site.memory.cpu.family.lanes
                site.makers[view.buffer] = ParameterLayout.of(shape, lanes, layout.tactics)
            if each.input in gathered and site.shares_own_units(each.output):
                site.copied.add(each.input)
            if site.split(layout) is Split.INPUTS:
                site.parted[each.input] = site.own_units(each.input)
            if each.input in embedded:
                site.makers[each.input] = _by_rows(site, each.input, layout)
    backwards = [each for each in operations if isinstance(each, steps.Backward)]
    passed_on = {each.error for each in backwards}
    for last in (each for each in backwards if each.output not in passed_on):
        if site.shares_own_units(last.values):
            site.parted[last.output] = site.own_units(last.values)
    if site.step.views or any(isinstance(each, steps.Activate) for each in operations):
        site.parted.clear()  # such steps hand whole buffers about


def _read_one_by_one(site: Site, operations: tuple[Operation, ...]) -> Iterator[str]:
    """The gathered images, if a direct convolution is next."""
    match operations:
        case [steps.GatherImages(), steps.Advance(Convolution() as layer, source), *_]:
            if not site.memory.layouts[layer.weights].tactics.winograd:
                yield source


def _by_rows(site: Site, buffer: str, reader: ParameterLayout) -> ParameterLayout:
    """As if a layer like its reader had made the buffer, with no division of its units."""
    shape, lanes = (site.workspace.widths[buffer],), site.memory.cpu.family.lanes
    return ParameterLayout.of(shape, lanes, replace(reader.tactics, groups=1))


def _propagate(site: Site, each: Operation) -> list[Task]:
    if isinstance(each, steps.ImageOperation):
        return list(images.propagate(site, each))
    match each:
        case steps.Gather() | steps.OneHot():
            return [row_tasks.fetch(site, each)]
        case steps.Join():
            return row_tasks.join(site, each)
        case steps.Apply():
            return [row_tasks.apply(site, each)]
        case steps.Embed():
            return [embedding_tasks.embed(site, each)]
        case steps.SparseForward():
            return [sparse_tasks.forward(site, each)]
        case steps.Forward() if each.limit is None and site.skips_zeros(each.weights):
            return [pruned.forward(site, each)]
        case steps.Forward():
            return layer_tasks.forward(site, each)
        case steps.Activate():
            return [layer_tasks.activate(site, each.layer)]
        case steps.Compare():
            return [row_tasks.compare(site, each)]
        case steps.Backward():
            return [layer_tasks.backward(site, each)]
        case steps.Emit():
            return [row_tasks.emit(site, each)]
    raise NotImplementedError(f"the CPU back end has no kernel for {each}")


def _learn(
    site: Site, gradient: steps.Gradient, updates: dict[str, steps.Update], part: Part
) -> Iterator[Task]:
    adds, finishes = part is Part.LATER_SLICE, part in (Part.WHOLE, Part.FINISH)
    if isinstance(gradient, steps.SparseGradient):  # its update is left to the end
        yield from [sparse_tasks.gradient(site, gradient, adds)] if part is not Part.FINISH else []
        return
    update = updates.pop(gradient.parameter, None)
    if site.split(site.memory.layouts[gradient.parameter]) is Split.SAMPLES:
        if part is not Part.FINISH:
            yield gradient_tasks.partial(site, gradient, adds)
        if finishes:
            yield gradient_tasks.combine_partials(site, gradient.parameter, update)
    elif part is not Part.FINISH:
        yield gradient_tasks.whole(site, gradient, update if finishes else None, adds)
    elif update:
        yield gradient_tasks.apply_stored(site, update)


def _learn_by_rows(
    site: Site,
    each: steps.EmbeddingGradient | steps.Retrace,
    updates: dict[str, steps.Update],
    part: Part,
) -> Iterator[Task]:
    """Every share makes gradients of its own."""
    adds = part is Part.LATER_SLICE
    if isinstance(each, steps.Retrace):
        names = [each.stage.parameter(role) for role in each.stage.learnt()]
        yield from images.retrace(site, each, adds) if part is not Part.FINISH else []
    else:
        names = [parameter(each.part, role) for role in each.part.learnt()]
        if part is not Part.FINISH:
            yield embedding_tasks.partial_gradients(site, each, adds)
    if part in (Part.WHOLE, Part.FINISH):
        for name in names:
            yield gradient_tasks.combine_partials(site, name, updates.pop(name, None))
