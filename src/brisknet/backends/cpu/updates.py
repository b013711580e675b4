"""Lowering what becomes of gradients: dense layers' products, the threads' totals, and updates.

Where it can, a gradient's product ends in the optimiser's update, and the gradient is never stored.
"""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from brisknet.backends.cpu.context import BY_ROWS, OWN_COPY, CpuContext, partials_of
from brisknet.backends.cpu.images.base import clearing
from brisknet.backends.cpu.layout import (
    FLOAT_BYTES,
    Panelled,
    Panels,
    RowMajor,
    address_of,
    blocks,
    divide,
)
from brisknet.backends.cpu.packing import Packer, copying
from brisknet.backends.cpu.products import Matrix, MatrixOperand, Product, Zeros
from brisknet.backends.cpu.program import CpuTask
from brisknet.kernels.epilogues import (
    ActivationForward,
    Epilogue,
    OptimiserUpdate,
    add_penalty,
    add_squares,
    add_up,
    clip_gradient,
)
from brisknet.model import step as steps
from brisknet.model.solvers import RULES
from brisknet.model.step import gradient_of, moment_of
from brisknet.tuning.schedules import LayerSplit

_NORM_FLOATS = 32
_LONGEST_PENALTY = 4096
"""The squares that are summed in float32, before they join the loss in doubles."""
_ONE = np.ones(1, np.float32)
_BIAS_INPUT = RowMajor(address_of(_ONE), 0)


def lower_gradient(
    context: CpuContext, gradient: steps.Gradient, update: steps.Update | None, adds: bool
) -> CpuTask:
    """Lower a gradient of which each partition sums its own part over all the samples."""
    layout = context.memory.layouts[gradient.parameter]
    destination = _destination(context, gradient.parameter, update, adds)
    pieces = context.grid(layout.rows, layout)
    owned = context.weights_key(layout)
    reads: dict[str, Hashable] = {gradient.grad: context.partitions if owned else None}
    if gradient.input and context.split(gradient.parameter) is LayerSplit.INPUTS:
        pieces = [(rows, layout.panels) for rows in context.own_units(gradient.input)]
        owned, reads[gradient.input] = LayerSplit.INPUTS, context.partitions
    elif gradient.input:
        reads[gradient.input] = OWN_COPY if gradient.input in context.copied else None
    products = [
        _gradient_product(
            context, gradient, partition, rows, columns, range(context.rows), destination
        )
        for partition, (rows, columns) in enumerate(pieces)
    ]
    partitions = context.calls(gradient, products)
    for partition, (calls, (_, columns)) in enumerate(zip(partitions, pieces)):
        for panels in columns:
            calls += _penalty(context, destination, gradient.parameter, partition, panels.columns)
    return CpuTask(partitions, reads, {destination.name: owned})


def lower_partial_gradient(context: CpuContext, gradient: steps.Gradient, adds: bool) -> CpuTask:
    """Lower a gradient of which each partition sums the whole over its own samples."""
    layout, name = context.memory.layouts[gradient.parameter], partials_of(gradient.parameter)
    products = []
    for partition, samples in enumerate(context.own_rows()):
        total = Panelled(context.partial_gradient(gradient.parameter, partition), layout.depth)
        destination = _storing(name, total, adds)
        products.append(
            _gradient_product(
                context,
                gradient,
                partition,
                range(layout.rows),
                layout.panels,
                context.rows_of(gradient.grad, samples),
                destination,
            )
        )
    reads: dict[str, Hashable] = {each: BY_ROWS for each in (gradient.input, gradient.grad) if each}
    return CpuTask(context.calls(gradient, products), reads, {name: OWN_COPY})


def combine_partials(
    context: CpuContext, parameter: str, update: steps.Update | None, adds: bool = False
) -> CpuTask:
    """Add up the partitions' gradients, and store the total or make the `update` with it."""
    source = context.partial_gradient(parameter, 0)
    destination = _destination(context, parameter, update, adds)
    calls = _flat_calls(context, parameter, source, context.partitions, destination)
    return CpuTask(calls, {context.partials_of(parameter): None}, {destination.name: None})


def lower_update(context: CpuContext, update: steps.Update) -> CpuTask:
    """Lower an update from a gradient that was stored."""
    name = gradient_of(update.parameter)
    source = context.memory.state(name).matrix.address
    destination = _destination(context, update.parameter, update)
    return CpuTask(
        _flat_calls(context, update.parameter, source, 1, destination),
        {name: None},
        {destination.name: None},
    )


def lower_clipping(context: CpuContext, operation: steps.ClipGradients) -> list[CpuTask]:
    """Let each partition square and then scale its own part of every stored gradient."""
    cpu, names = context.memory.cpu, list(map(gradient_of, operation.parameters))
    lanes, totals = (
        cpu.family.lanes,
        context.workspace.block("norm", _NORM_FLOATS * context.partitions),
    )
    whole = {
        "totals": totals,
        "doubles": _NORM_FLOATS // 2 * context.partitions,
        "limit": operation.limit,
    }
    squaring, scaling = [], []
    for partition in range(context.partitions):
        total, parts = totals + FLOAT_BYTES * _NORM_FLOATS * partition, []
        for floats in (context.memory.state(name).floats for name in names):
            own = divide(len(floats) // lanes, context.partitions)[partition]
            source = address_of(floats) + FLOAT_BYTES * lanes * own.start
            parts.append({"source": source, "floats": lanes * len(own), "total": total})
        squaring.append([clearing(cpu, total, _NORM_FLOATS), *map(add_squares(cpu).bind, parts)])
        scaling.append([clip_gradient(cpu).bind(whole | each) for each in parts])
    return [
        CpuTask(squaring, dict.fromkeys(names), {"norm": OWN_COPY}),
        CpuTask(scaling, {"norm": None}, dict.fromkeys(names)),
    ]


class _Destination(NamedTuple):
    """What becomes of a gradient: the epilogue that stores or applies it, and its arguments."""

    name: str
    epilogue: Epilogue
    operands: Mapping[str, Panelled | Zeros]
    scalars: Mapping[str, float]


def _gradient_product(
    context: CpuContext,
    gradient: steps.Gradient,
    partition: int,
    rows: range,
    columns: list[Panels],
    samples: range,
    destination: _Destination,
) -> Product:
    layout = context.memory.layouts[gradient.parameter]
    grads = context.buffer(gradient.grad, partition)
    left = context.buffer(gradient.input, partition) if gradient.input else _BIAS_INPUT
    packs = layout.tiling.packs and gradient.input and samples
    right: Matrix | Packer = copying(grads, layout.panels[-1].stop) if packs else grads
    _, epilogue, operands, scalars = destination
    scalars = {**scalars, **_squares(context, destination, gradient.parameter, partition)}
    return Product(
        layout.tiling,
        left,
        right,
        rows,
        columns,
        samples,
        epilogue,
        operands,
        scalars,
        transposed=True,
        units=layout.shape[-1],
    )


def _squares(
    context: CpuContext, destination: _Destination, parameter: str, partition: int
) -> dict[str, int]:
    """Give the row in which an update sums the weights' squares. Only a penalty needs them."""
    scratch, columns = context.memory.scratch(partition), context.memory.layouts[parameter].width
    if destination.scalars.get("alpha"):
        return {"squares": scratch.room(f"squares of {parameter}", columns)}
    return {"squares": scratch.waste(columns)}


def _penalty(
    context: CpuContext, destination: _Destination, parameter: str, partition: int, columns: range
) -> list[bytes]:
    """Return the call, if one is needed, that adds the penalty of these columns to the loss."""
    if not destination.scalars.get("alpha"):
        return []
    arguments = {**destination.scalars, **context.memory.scratch(partition).arguments}
    arguments |= _squares(context, destination, parameter, partition)
    arguments |= {"first_column": columns.start, "columns": columns.stop}
    return [add_penalty(context.memory.cpu).bind(arguments)]


def _flat_calls(
    context: CpuContext, parameter: str, source: int, parts: int, destination: _Destination
) -> list[list[bytes]]:
    """Add up `parts` gradients into their destination.

    Element by element the panels do not matter: the parameter is one long column of vectors.
    """
    lanes, size = context.memory.cpu.family.lanes, context.memory.layouts[parameter].size
    operands: dict[str, MatrixOperand] = {"source": RowMajor(source, lanes)}
    for role, each in destination.operands.items():
        operands[role] = each if isinstance(each, Zeros) else RowMajor(each.address, lanes)
    partitions: list[list[bytes]] = [[] for _ in range(context.partitions)]
    for partition, own in enumerate(divide(size // lanes, context.partitions)):
        arguments = {**destination.scalars, **context.memory.scratch(partition).arguments}
        arguments |= _squares(context, destination, parameter, partition) | {"first_column": 0}
        penalty = _penalty(context, destination, parameter, partition, range(lanes))
        for rows in blocks(own, _LONGEST_PENALTY if penalty else len(own)):
            arguments |= {"rows": len(rows), "panels": 1, "parts": parts, "part_stride": size}
            for role, operand in operands.items():
                arguments |= operand.arguments(role, rows.start, Panels(0, lanes, 1))
            kernel = add_up(context.memory.cpu, destination.epilogue)
            partitions[partition] += [kernel.bind(arguments), *penalty]
    return partitions


def _destination(
    context: CpuContext, parameter: str, update: steps.Update | None, adds: bool = False
) -> _Destination:
    state = context.memory.state
    if not update:
        return _storing(gradient_of(parameter), state(gradient_of(parameter)).matrix, adds)
    epilogue = OptimiserUpdate(update.rule, context.step.penalises)
    names = [parameter, *(moment_of(parameter, each) for each in RULES[update.rule].moments)]
    operands = {role: state(name).matrix for role, name in zip(epilogue.packed_matrices(), names)}
    return _Destination(parameter, epilogue, operands, update.scalars)


def _storing(name: str, total: Panelled, adds: bool) -> _Destination:
    return _Destination(
        name, ActivationForward(), {"output": total, "addend": total if adds else Zeros()}, {}
    )
