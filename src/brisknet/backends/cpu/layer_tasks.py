"""Tasks for a layer's forward and backward products."""

from collections.abc import Hashable

from brisknet.backends.cpu.layout import FLOAT_BYTES, Panels, RowMajor
from brisknet.backends.cpu.packers import transposing
from brisknet.backends.cpu.products import Operand, Product, Zeros
from brisknet.backends.cpu.program import Task
from brisknet.backends.cpu.site import BY_ROWS, OWN_COPY, Site, partials_of
from brisknet.kernels.adding import add_up
from brisknet.kernels.epilogues import Activate, Differentiate
from brisknet.model import dropout
from brisknet.model import step as steps
from brisknet.tuning.tactics import Split


def forward(site: Site, layer: steps.Forward) -> list[Task]:
    layout = site.memory.layouts[layer.weights]
    if site.split(layout) is Split.INPUTS:
        return [_partial_sums(site, layer), _add_partial_sums(site, layer)]
    products = [
        Product(
            layout.tactics,
            left=site.buffer(layer.input, share),
            right=site.memory.state(layer.weights).matrix,
            rows=rows,
            columns=columns,
            depth=range(layout.rows),
            ending=forward_ending(layer),
            operands=forward_operands(site, layer, share),
            scalars=forward_scalars(layer),
        )
        for share, (rows, columns) in enumerate(site.grid(site.rows, layout))
    ]
    groups = site.groups(layout)
    reads = dict.fromkeys(filter(None, [layer.weights, layer.bias]), site.weights_key(layout))
    reads[layer.input] = _left_key(site, layer.input, groups)
    return [Task(site.calls(products), reads, {layer.output: groups})]


def backward(site: Site, layer: steps.Backward) -> Task:
    """Divided as the layer below divides its units, so that each thread meets its own."""
    layout, below = site.memory.layouts[layer.weights], site.makers[layer.values]
    products = [
        Product(
            below.tactics,
            left=site.buffer(layer.error, share),
            right=transposing(site.memory.state(layer.weights).matrix, layout.panels),
            rows=rows,
            columns=columns,
            depth=range(layout.shape[1]),
            ending=Differentiate(layer.activation, layer.dropout is not None),
            operands={
                "addend": site.buffer(layer.output, share) if layer.adds else Zeros(),
                "values": site.buffer(layer.values, share),
                "output": site.buffer(layer.output, share),
            },
            scalars=dropout_arguments(layer.dropout),
        )
        for share, (rows, columns) in enumerate(site.grid(site.rows, below))
    ]
    groups = site.groups(below)
    reads = {
        layer.error: _left_key(site, layer.error, groups),
        layer.values: groups,
        layer.weights: Split.INPUTS if site.split(layout) is Split.INPUTS else None,
    }
    return Task(site.calls(products), reads, {layer.output: groups})


def _partial_sums(site: Site, layer: steps.Forward) -> Task:
    layout, sums = (
        site.memory.layouts[layer.weights],
        site.workspace.copies(layer.output, site.shares),
    )
    products = [
        Product(
            layout.tactics,
            left=site.buffer(layer.input, share),
            right=site.memory.state(layer.weights).matrix,
            rows=range(site.rows),
            columns=layout.panels,
            depth=inputs,
            ending=Activate(),
            operands={"addend": Zeros(), "output": sums[share]},
        )
        for share, inputs in enumerate(site.own_units(layer.input))
    ]
    reads: dict[str, Hashable] = {layer.input: site.shares, layer.weights: Split.INPUTS}
    return Task(site.calls(products), reads, {partials_of(layer.output): OWN_COPY})


def _add_partial_sums(site: Site, layer: steps.Forward) -> Task:
    first, second, *_ = site.workspace.copies(layer.output, site.shares)
    part_stride = (second.address - first.address) // FLOAT_BYTES
    task = _finishing(site, layer, first, {"parts": site.shares, "part_stride": part_stride})
    task.reads[partials_of(layer.output)] = None
    return task


def activate(site: Site, layer: steps.Forward) -> Task:
    return _finishing(site, layer, site.buffer(layer.output, 0), {"parts": 1, "part_stride": 0})


def _finishing(site: Site, layer: steps.Forward, sums: RowMajor, parts: dict[str, int]) -> Task:
    cpu = site.memory.cpu
    kernel = add_up(cpu, forward_ending(layer))
    vectors = Panels(
        0, cpu.family.lanes, -(-site.workspace.widths[layer.output] // cpu.family.lanes)
    )
    operands: dict[str, Operand] = {
        "source": sums,
        "addend": _bias(site, layer),
        "output": site.buffer(layer.output, 0),
    }
    scalars = forward_scalars(layer) | {"panels": vectors.number, "first_column": 0} | parts
    shares = []
    for rows in site.own_rows():
        arguments = scalars | {"rows": len(rows), "first_row": rows.start}
        for role, operand in operands.items():
            arguments |= operand.arguments(role, rows.start, vectors)
        shares.append([kernel.bind(arguments)])
    return Task(shares, {layer.bias: None} if layer.bias else {}, {layer.output: BY_ROWS})


def forward_operands(site: Site, layer: steps.Forward, share: int) -> dict[str, Operand]:
    return {"addend": _bias(site, layer), "output": site.buffer(layer.output, share)}


def _bias(site: Site, layer: steps.Forward) -> Operand:
    return site.bias(layer.bias) if layer.bias else Zeros()


def forward_ending(layer: steps.Forward) -> Activate:
    return Activate(layer.activation, layer.dropout is not None, layer.limit is not None)


def forward_scalars(layer: steps.Forward) -> dict[str, float]:
    return dropout_arguments(layer.dropout) | {"limit": layer.limit or 0.0}


def _left_key(site: Site, buffer: str, groups: int) -> Hashable:
    """Every group reads all the columns of a product's left matrix."""
    return OWN_COPY if buffer in site.copied else BY_ROWS if groups == 1 else None


def dropout_arguments(drop: steps.Dropout | None) -> dict[str, float]:
    if not drop:
        return {}
    keys = {"seed": drop.seed, "first_unit": drop.first_unit}
    return {**keys, "dropout_rate": drop.rate, "dropout_threshold": dropout.threshold(drop.rate)}
