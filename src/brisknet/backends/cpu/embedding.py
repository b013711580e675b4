"""Lowering an embedding's parts and their gradients to tasks."""

from collections.abc import Hashable
from dataclasses import asdict
from typing import Any

from brisknet.backends.cpu.context import BY_ROWS, OWN_COPY, CpuContext, partials_of
from brisknet.backends.cpu.layout import round_up
from brisknet.backends.cpu.program import CpuTask
from brisknet.kernels import embedding as kernels
from brisknet.kernels.compiler import Kernel
from brisknet.model import step as steps
from brisknet.model.embedding import Curves, Lookup, Part, parameter


def lower_embed(context: CpuContext, operation: steps.Embed) -> CpuTask:
    kernel, _, sizes = _kernels(context, operation.part)
    arguments = _arguments(context, operation, context.own_rows())
    calls = [[kernel.bind(sizes | each)] for each in arguments]
    return CpuTask(calls, _reads(operation), {operation.units: BY_ROWS})


def lower_embedding_gradient(
    context: CpuContext, operation: steps.EmbeddingGradient, adds: bool
) -> CpuTask:
    """Lower the gradients of a part, of which each partition has a copy.

    For whole sums, a partition takes all the rows of some terms, and the rest of its copy is zero.
    """
    part, memory, calls = operation.part, context.memory, []
    _, kernel, sizes = _kernels(context, part)
    names = {role: parameter(part, role) for role in part.learnt()}
    floats = context.rows * (sizes.get("depth", -1) + 1) * memory.cpu.family.lanes
    samples, by_terms = context.own_rows(), memory.whole_sums
    if by_terms:
        owners = [
            isinstance(part, Curves) or each == part.first_input % len(samples)
            for each in range(len(samples))
        ]
        samples = [range(context.rows if is_owner else 0) for is_owner in owners]
    for partition, arguments in enumerate(_arguments(context, operation, samples)):
        arguments |= sizes | {"adds": adds, "scratch": memory.scratch(partition).temporary(floats)}
        arguments |= zip(
            ("first_term", "term_step"), (partition, len(samples)) if by_terms else (0, 1)
        )
        for role, name in names.items():
            arguments[f"{role}.gradient"] = context.partial_gradient(name, partition)
        calls.append([kernel.bind(arguments)])
    writes: dict[str, Hashable] = {partials_of(name): OWN_COPY for name in names.values()}
    key = None if by_terms else BY_ROWS
    return CpuTask(calls, _reads(operation) | {operation.input: key, operation.units: key}, writes)


def _kernels(context: CpuContext, part: Part) -> tuple[Kernel, Kernel, dict[str, Any]]:
    """Return a part's kernels for its units and for its gradients, and the sizes that both take."""
    cpu = context.memory.cpu
    if isinstance(part, Curves):
        sizes = asdict(part)
        return kernels.curves(cpu, part.depth), kernels.curves_gradient(cpu, part.depth), sizes
    if isinstance(part, Lookup):
        sizes = {"entries": part.rows, "width": part.units}
        sizes["table_row_stride"] = round_up(part.units, cpu.family.lanes)
        return kernels.look_up(cpu), kernels.look_up_gradient(cpu), sizes
    return kernels.rescale(cpu), kernels.rescale_gradient(cpu), {"inputs": part.inputs}


def _arguments(
    context: CpuContext, operation: steps.Embed | steps.EmbeddingGradient, samples: list[range]
) -> list[dict[str, int]]:
    part, shared = operation.part, {}
    for role in part.shapes():
        shared[role], shared[f"{role}_depth"] = context.memory.state(parameter(part, role)).matrix
    inputs, units = context.buffer(operation.input, 0), context.buffer(operation.units, 0)
    shared |= {"input_row_stride": inputs.stride, "units_row_stride": units.stride}
    return [
        shared
        | {"input": inputs.at(rows.start, part.first_input), "rows": len(rows)}
        | {"units": units.at(rows.start, operation.first_unit)}
        for rows in (context.rows_of(operation.units, each) for each in samples)
    ]


def _reads(operation: steps.Embed | steps.EmbeddingGradient) -> dict[str, Hashable]:
    part = operation.part
    return {parameter(part, role): None for role in part.shapes()} | {operation.input: BY_ROWS}
