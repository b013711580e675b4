"""Lowering dense layers: their forward and backward products, their gradients and their updates.

Each function gives a task, divided among threads as the layer's `LayerSplit` says. Where it can,
a gradient's product ends in the optimiser's update, and the gradient is never stored. A first layer
whose inputs are compressed rows has kernels of its own.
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
from brisknet.backends.cpu.memory import SPARSE_PIECES
from brisknet.backends.cpu.packing import Packer, copying, transposing
from brisknet.backends.cpu.products import Matrix, MatrixOperand, Product, Zeros
from brisknet.backends.cpu.program import CpuTask
from brisknet.kernels.epilogues import (
    ActivationBackward,
    ActivationForward,
    Epilogue,
    OptimiserUpdate,
    add_penalty,
    add_squares,
    add_up,
    clip_gradient,
)
from brisknet.kernels.sparse import sparse_forward, sparse_gradient
from brisknet.model import step as steps
from brisknet.model.randomness import DropoutSpec, dropout_threshold
from brisknet.model.solvers import RULES
from brisknet.model.step import gradient_of, moment_of
from brisknet.tuning.schedules import LayerSplit

_NORM_FLOATS = 32
_LONGEST_PENALTY = 4096
"""The squares that are summed in float32, before they join the loss in doubles."""
_ONE = np.ones(1, np.float32)
_BIAS_INPUT = RowMajor(address_of(_ONE), 0)


def lower_forward(context: CpuContext, layer: steps.Forward) -> list[CpuTask]:
    """Lower a layer's forward product. Split by inputs, it is partial sums and then their total."""
    layout = context.memory.layouts[layer.weights]
    if context.split(layer.weights) is LayerSplit.INPUTS:
        return [_partial_sums(context, layer), _add_partial_sums(context, layer)]
    products = [
        Product(
            layout.tiling,
            left=context.buffer(layer.input, partition),
            right=context.memory.state(layer.weights).matrix,
            rows=context.rows_of(layer.output, rows),
            columns=columns,
            depth=range(layout.rows),
            epilogue=_forward_epilogue(layer),
            operands=_forward_operands(context, layer, partition),
            scalars=dropout_arguments(layer.dropout),
            units=layout.shape[1],
        )
        for partition, (rows, columns) in enumerate(context.grid(context.rows, layout))
    ]
    groups = context.groups(layout)
    reads = dict.fromkeys(filter(None, [layer.weights, layer.bias]), context.weights_key(layout))
    reads[layer.input] = _left_key(context, layer.input, groups)
    return [CpuTask(context.calls(layer.output, products), reads, {layer.output: groups})]


def lower_backward(context: CpuContext, layer: steps.Backward) -> CpuTask:
    """Lower the product that takes the gradient to the layer below.

    It is divided as that layer divides its units, so that each thread meets its own.
    """
    layout, below = context.memory.layouts[layer.weights], context.makers[layer.output]
    packer = transposing(context.memory.state(layer.weights).matrix, layout.panels)
    products = [
        Product(
            below.tiling,
            left=context.buffer(layer.grad, partition),
            right=packer if context.time is None else _transposed(context, layer, partition),
            rows=context.rows_of(layer.output, rows),
            columns=columns,
            depth=range(layout.shape[1]),
            epilogue=ActivationBackward(layer.derivative, layer.dropout is not None),
            operands={
                "addend": context.buffer(layer.output, partition) if layer.adds else Zeros(),
                "values": context.buffer(layer.values, partition),
                "output": context.buffer(layer.output, partition),
            },
            scalars=dropout_arguments(layer.dropout),
        )
        for partition, (rows, columns) in enumerate(context.grid(context.rows, below))
    ]
    groups = context.groups(below)
    reads = {
        layer.grad: _left_key(context, layer.grad, groups),
        **({layer.values: groups} if layer.values != layer.output else {}),
        layer.weights: LayerSplit.INPUTS
        if context.split(layer.weights) is LayerSplit.INPUTS
        else None,
    }
    return CpuTask(
        context.calls((layer.grad, layer.output), products), reads, {layer.output: groups}
    )


def lower_transposing(context: CpuContext, layer: steps.Backward) -> CpuTask:
    """Let each partition transpose the weights once, for all the steps of a scan."""
    layout, cpu = context.memory.layouts[layer.weights], context.memory.cpu
    pack = transposing(context.memory.state(layer.weights).matrix, layout.panels)
    partitions = [
        [
            call
            for panels in context.makers[layer.output].panels
            for call in pack(
                cpu, range(layout.shape[1]), panels, _transposed(context, layer, partition)
            )
        ]
        for partition in range(context.partitions)
    ]
    return CpuTask(partitions, {layer.weights: None})


def _transposed(context: CpuContext, layer: steps.Backward, partition: int) -> Panelled:
    depth = context.memory.layouts[layer.weights].panels[-1].stop
    floats = depth * context.makers[layer.output].panels[-1].stop
    return Panelled(context.workspace.block(f"{layer.output} by {partition}", floats), depth)


def lower_activate(context: CpuContext, layer: steps.Forward) -> CpuTask:
    """Lower a layer's epilogue alone, for a product that is already in its output."""
    return _finishing(
        context, layer, context.buffer(layer.output, 0), {"parts": 1, "part_stride": 0}
    )


def dropout_arguments(drop: DropoutSpec | None) -> dict[str, float]:
    """Return the arguments that a kernel needs for dropout, or none without it."""
    if not drop:
        return {}
    keys = {"seed": drop.seed, "first_unit": drop.first_unit}
    return {
        **keys,
        "dropout_rate": drop.rate,
        "dropout_threshold": dropout_threshold(drop.rate),
    }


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


def lower_sparse_forward(context: CpuContext, layer: steps.SparseForward) -> CpuTask:
    memory, layout, partitions = context.memory, context.memory.layouts[layer.weights], []
    for partition, (rows, columns) in enumerate(context.grid(context.rows, layout)):
        operands = _forward_operands(context, layer, partition)
        calls = []
        for panels in columns:
            kernel = sparse_forward(memory.cpu, _vectors(context, panels), _forward_epilogue(layer))
            weights = memory.state(layer.weights).matrix.arguments("weights", 0, panels)
            arguments = _sparse_arguments(context, layer.input, rows, panels, operands)
            calls.append(kernel.bind(dropout_arguments(layer.dropout) | weights | arguments))
        partitions.append(calls)
    reads: dict[str, Hashable] = dict.fromkeys(filter(None, [layer.weights, layer.bias]))
    return CpuTask(partitions, reads, {layer.output: context.groups(layout)})


def lower_sparse_gradient(
    context: CpuContext, operation: steps.SparseGradient, adds: bool
) -> CpuTask:
    """Lower the gradient of weights whose inputs are compressed rows.

    Rows may meet in any weight, so one partition of each group takes all the rows of its panels.
    """
    memory, name = context.memory, gradient_of(operation.parameter)
    layout, total, partitions = memory.layouts[operation.parameter], memory.state(name).matrix, []
    for partition, (is_chosen, columns) in enumerate(context.grid(1, layout)):
        grads, calls = {"grad": context.buffer(operation.grad, partition)}, []
        for panels in columns if is_chosen else []:
            arguments = _sparse_arguments(
                context, str(operation.input), range(context.rows), panels, grads
            )
            arguments |= total.arguments("gradient", 0, panels)
            arguments["cleared"] = 0 if adds else panels.number * panels.width * total.depth
            calls.append(sparse_gradient(memory.cpu, _vectors(context, panels)).bind(arguments))
        partitions.append(calls)
    return CpuTask(partitions, {operation.grad: None}, {name: None})


def _forward_operands(
    context: CpuContext, layer: steps.Forward, partition: int
) -> dict[str, MatrixOperand]:
    return {"addend": _bias(context, layer), "output": context.buffer(layer.output, partition)}


def _forward_epilogue(layer: steps.Forward) -> ActivationForward:
    return ActivationForward(layer.activation, layer.dropout is not None)


def _partial_sums(context: CpuContext, layer: steps.Forward) -> CpuTask:
    """Multiply each partition's own inputs by their weights, into a copy of the output."""
    layout = context.memory.layouts[layer.weights]
    sums = context.workspace.copies(layer.output, context.partitions)
    products = [
        Product(
            layout.tiling,
            left=context.buffer(layer.input, partition),
            right=context.memory.state(layer.weights).matrix,
            rows=range(context.rows),
            columns=layout.panels,
            depth=inputs,
            epilogue=ActivationForward(),
            operands={"addend": Zeros(), "output": sums[partition]},
            units=layout.shape[1],
        )
        for partition, inputs in enumerate(context.own_units(layer.input))
    ]
    reads: dict[str, Hashable] = {layer.input: context.partitions, layer.weights: LayerSplit.INPUTS}
    return CpuTask(
        context.calls(layer.output, products), reads, {partials_of(layer.output): OWN_COPY}
    )


def _add_partial_sums(context: CpuContext, layer: steps.Forward) -> CpuTask:
    first, second, *_ = context.workspace.copies(layer.output, context.partitions)
    part_stride = (second.address - first.address) // FLOAT_BYTES
    task = _finishing(
        context, layer, first, {"parts": context.partitions, "part_stride": part_stride}
    )
    task.reads[partials_of(layer.output)] = None
    return task


def _finishing(
    context: CpuContext, layer: steps.Forward, sums: RowMajor, parts: dict[str, int]
) -> CpuTask:
    """Add up one or more matrices of sums, and run the layer's epilogue on the total."""
    cpu = context.memory.cpu
    kernel = add_up(cpu, _forward_epilogue(layer))
    vectors = Panels(
        0, cpu.family.lanes, -(-context.workspace.widths[layer.output] // cpu.family.lanes)
    )
    operands: dict[str, MatrixOperand] = {
        "source": sums,
        "addend": _bias(context, layer),
        "output": context.buffer(layer.output, 0),
    }
    scalars = (
        dropout_arguments(layer.dropout) | {"panels": vectors.number, "first_column": 0} | parts
    )
    partitions = []
    for rows in context.own_rows():
        arguments = scalars | {"rows": len(rows), "first_row": rows.start}
        for role, operand in operands.items():
            arguments |= operand.arguments(role, rows.start, vectors)
        partitions.append([kernel.bind(arguments)])
    return CpuTask(partitions, {layer.bias: None} if layer.bias else {}, {layer.output: BY_ROWS})


def _bias(context: CpuContext, layer: steps.Forward) -> MatrixOperand:
    return context.bias(layer.bias) if layer.bias else Zeros()


def _left_key(context: CpuContext, buffer: str, groups: int) -> Hashable:
    """Return the task's key for a left matrix, all of whose columns every group reads."""
    return OWN_COPY if buffer in context.copied else BY_ROWS if groups == 1 else None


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


def _vectors(context: CpuContext, panels: Panels) -> int:
    return panels.width // context.memory.cpu.family.lanes


def _sparse_arguments(
    context: CpuContext,
    array: str,
    rows: range,
    panels: Panels,
    operands: Mapping[str, MatrixOperand],
) -> dict[str, float]:
    arguments: dict[str, float] = {
        piece: context.memory.array_word(f"{array}.{piece}") for piece in SPARSE_PIECES
    }
    arguments |= {"rows": len(rows), "first_row": rows.start}
    arguments |= {"panels": panels.number, "first_column": panels.first}
    for role, operand in operands.items():
        arguments |= operand.arguments(role, rows.start, panels)
    return arguments
