"""Tasks for an embedding. Each share takes its own rows, and makes a gradient of its own."""

from collections.abc import Hashable
from dataclasses import asdict
from typing import Any

from brisknet.backends.cpu.program import Task
from brisknet.backends.cpu.site import BY_ROWS, OWN_COPY, Site, partials_of
from brisknet.kernels import embedding as kernels
from brisknet.kernels.compiler import Kernel
from brisknet.model import step as steps
from brisknet.model.embedding import Curves, Lookup, Part, parameter


def embed(site: Site, operation: steps.Embed) -> Task:
    kernel, _, sizes = _kernels(site, operation.part)
    calls = [[kernel.bind(sizes | each)] for each in _arguments(site, operation)]
    return Task(calls, _reads(operation), {operation.units: BY_ROWS})


def partial_gradients(site: Site, operation: steps.EmbeddingGradient, adds: bool) -> Task:
    part, memory, calls = operation.part, site.memory, []
    _, kernel, sizes = _kernels(site, part)
    names = {role: parameter(part, role) for role in part.learnt()}
    scratch = site.rows * (sizes.get("depth", -1) + 1) * memory.cpu.family.lanes
    for share, arguments in enumerate(_arguments(site, operation)):
        arguments |= sizes | {"adds": adds, "scratch": memory.desk(share).scratch(scratch)}
        for role, name in names.items():
            arguments[f"{role}.gradient"] = site.partial_gradient(name, share)
        calls.append([kernel.bind(arguments)])
    writes: dict[str, Hashable] = {partials_of(name): OWN_COPY for name in names.values()}
    return Task(calls, _reads(operation) | {operation.units: BY_ROWS}, writes)


def _kernels(site: Site, part: Part) -> tuple[Kernel, Kernel, dict[str, Any]]:
    """For the units and for the gradients, and the sizes that both take."""
    cpu = site.memory.cpu
    if isinstance(part, Curves):
        sizes = asdict(part)
        return kernels.curves(cpu, part.depth), kernels.curves_gradient(cpu, part.depth), sizes
    if isinstance(part, Lookup):
        sizes = {"entries": part.rows, "width": part.units}
        return kernels.look_up(cpu), kernels.look_up_gradient(cpu), sizes
    return kernels.rescale(cpu), kernels.rescale_gradient(cpu), {"inputs": part.inputs}


def _arguments(
    site: Site, operation: steps.Embed | steps.EmbeddingGradient
) -> list[dict[str, int]]:
    part, shared = operation.part, {}
    for role in part.shapes():
        shared[role], shared[f"{role}_depth"] = site.memory.state(parameter(part, role)).matrix
    inputs, units = site.buffer(operation.input, 0), site.buffer(operation.units, 0)
    shared |= {"input_row_stride": inputs.stride, "units_row_stride": units.stride}
    return [
        shared
        | {"input": inputs.at(rows.start, part.first_input), "rows": len(rows)}
        | {"units": units.at(rows.start, operation.first_unit)}
        for rows in site.own_rows()
    ]


def _reads(operation: steps.Embed | steps.EmbeddingGradient) -> dict[str, Hashable]:
    part = operation.part
    return {parameter(part, role): None for role in part.shapes()} | {operation.input: BY_ROWS}
