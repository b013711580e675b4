"""Lowering dense layers' forward and backward products.

Each function gives a task, divided among threads as the layer's `LayerSplit` says.
"""

from collections.abc import Hashable

from brisknet.backends.cpu.context import BY_ROWS, OWN_COPY, CpuContext, partials_of
from brisknet.backends.cpu.layout import (
    FLOAT_BYTES,
    Panelled,
    Panels,
    RowMajor,
)
from brisknet.backends.cpu.packing import transposing
from brisknet.backends.cpu.products import MatrixOperand, Product, Zeros
from brisknet.backends.cpu.program import CpuTask
from brisknet.kernels.epilogues import (
    ActivationBackward,
    ActivationForward,
    add_up,
)
from brisknet.model import step as steps
from brisknet.model.randomness import DropoutSpec, dropout_threshold
from brisknet.tuning.schedules import LayerSplit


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
            epilogue=forward_epilogue(layer),
            operands=forward_operands(context, layer, partition),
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


def forward_operands(
    context: CpuContext, layer: steps.Forward, partition: int
) -> dict[str, MatrixOperand]:
    return {"addend": _bias(context, layer), "output": context.buffer(layer.output, partition)}


def forward_epilogue(layer: steps.Forward) -> ActivationForward:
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
    kernel = add_up(cpu, forward_epilogue(layer))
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
