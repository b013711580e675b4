"""Lowering a first layer whose inputs are compressed rows, which has kernels of its own."""

from collections.abc import Hashable, Mapping

from brisknet.backends.cpu.context import CpuContext
from brisknet.backends.cpu.dense import dropout_arguments, forward_epilogue, forward_operands
from brisknet.backends.cpu.layout import (
    Panels,
)
from brisknet.backends.cpu.memory import SPARSE_PIECES
from brisknet.backends.cpu.products import MatrixOperand
from brisknet.backends.cpu.program import CpuTask
from brisknet.kernels.sparse import sparse_forward, sparse_gradient
from brisknet.model import step as steps
from brisknet.model.step import gradient_of


def lower_sparse_forward(context: CpuContext, layer: steps.SparseForward) -> CpuTask:
    memory, layout, partitions = context.memory, context.memory.layouts[layer.weights], []
    for partition, (rows, columns) in enumerate(context.grid(context.rows, layout)):
        operands = forward_operands(context, layer, partition)
        calls = []
        for panels in columns:
            kernel = sparse_forward(memory.cpu, _vectors(context, panels), forward_epilogue(layer))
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
