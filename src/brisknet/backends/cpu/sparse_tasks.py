"""Tasks for a first layer whose inputs are compressed rows."""

from collections.abc import Hashable, Mapping

from brisknet.backends.cpu.layer_tasks import forward_ending, forward_operands, forward_scalars
from brisknet.backends.cpu.layout import Panels
from brisknet.backends.cpu.memory import SPARSE_PIECES
from brisknet.backends.cpu.products import Operand
from brisknet.backends.cpu.program import Task
from brisknet.backends.cpu.site import Site
from brisknet.kernels.sparse import sparse_forward, sparse_gradient
from brisknet.model import step as steps
from brisknet.model.step import gradient_of


def forward(site: Site, layer: steps.SparseForward) -> Task:
    memory, layout, shares = site.memory, site.memory.layouts[layer.weights], []
    for share, (rows, columns) in enumerate(site.grid(site.rows, layout)):
        operands = forward_operands(site, layer, share)
        calls = []
        for panels in columns:
            kernel = sparse_forward(memory.cpu, _vectors(site, panels), forward_ending(layer))
            weights = memory.state(layer.weights).matrix.arguments("weights", 0, panels)
            arguments = _arguments(site, layer.input, rows, panels, operands)
            calls.append(kernel.bind(forward_scalars(layer) | weights | arguments))
        shares.append(calls)
    reads: dict[str, Hashable] = dict.fromkeys(filter(None, [layer.weights, layer.bias]))
    return Task(shares, reads, {layer.output: site.groups(layout)})


def gradient(site: Site, operation: steps.SparseGradient, adds: bool) -> Task:
    """Rows may meet in any weight, so one share of each group takes all the rows of its panels."""
    memory, name = site.memory, gradient_of(operation.parameter)
    layout, total, shares = memory.layouts[operation.parameter], memory.state(name).matrix, []
    for share, (is_chosen, columns) in enumerate(site.grid(1, layout)):
        errors, calls = {"error": site.buffer(operation.error, share)}, []
        for panels in columns if is_chosen else []:
            arguments = _arguments(site, str(operation.input), range(site.rows), panels, errors)
            arguments |= total.arguments("gradient", 0, panels)
            arguments["cleared"] = 0 if adds else panels.number * panels.width * total.depth
            calls.append(sparse_gradient(memory.cpu, _vectors(site, panels)).bind(arguments))
        shares.append(calls)
    return Task(shares, {operation.error: None}, {name: None})


def _vectors(site: Site, panels: Panels) -> int:
    return panels.width // site.memory.cpu.family.lanes


def _arguments(
    site: Site, array: str, rows: range, panels: Panels, operands: Mapping[str, Operand]
) -> dict[str, float]:
    arguments: dict[str, float] = {
        piece: site.memory.array_word(f"{array}.{piece}") for piece in SPARSE_PIECES
    }
    arguments |= {"rows": len(rows), "first_row": rows.start}
    arguments |= {"panels": panels.number, "first_column": panels.first}
    for role, operand in operands.items():
        arguments |= operand.arguments(role, rows.start, panels)
    return arguments
