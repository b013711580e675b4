"""Tasks for the operations that take whole rows."""

from collections.abc import Hashable, Mapping

from brisknet.backends.cpu.program import Task
from brisknet.backends.cpu.site import BY_ROWS, OWN_COPY, Site
from brisknet.data.dataset import FEATURES
from brisknet.kernels import elementwise, gather, outputs
from brisknet.kernels.compiler import Kernel
from brisknet.model import step as steps


def fetch(site: Site, operation: steps.Gather | steps.OneHot) -> Task:
    kernel = gather.gather if isinstance(operation, steps.Gather) else gather.one_hot
    scalars = {
        "array": site.memory.array_word(operation.array),
        "starts_queue": operation.array == FEATURES,
    }
    return _by_rows(site, kernel(site.memory.cpu), {}, {"output": operation.output}, scalars)


def join(site: Site, operation: steps.Join) -> list[Task]:
    kernel, first, tasks = gather.copy_columns(site.memory.cpu), operation.first_column, []
    for name in operation.inputs:
        writes = {"output": operation.output}
        tasks.append(_by_rows(site, kernel, {"source": name}, writes, {"first_column": first}))
        first += site.workspace.widths[name]
    return tasks


def apply(site: Site, operation: steps.Apply) -> Task:
    widths = site.workspace.widths
    repeated = tuple(widths.get(name) == 1 for name in operation.inputs)
    kernel = elementwise.apply(site.memory.cpu, operation.formula, repeated)
    reads = {f"input{number}": name for number, name in enumerate(operation.inputs)}
    writes = {f"output{number}": name for number, name in enumerate(operation.outputs)}
    task = _by_rows(site, kernel, reads, writes, {"width": widths[operation.outputs[0]]})
    task.reads |= {name: None for name in operation.inputs if name not in widths}
    return task


def compare(site: Site, operation: steps.Compare) -> Task:
    reads = {"sums": operation.sums, "targets": operation.targets}
    if operation.sample_weights:
        reads["sample_weights"] = operation.sample_weights
    weighted = operation.sample_weights is not None
    kernel = outputs.compare(site.memory.cpu, operation.loss, operation.activation, weighted)
    scalars = dict(zip(("target_factor", "target_floor"), operation.smoothing))
    scalars["tally_factor"] = operation.tally_factor
    return _by_rows(site, kernel, reads, {"error": operation.error}, scalars)


def emit(site: Site, operation: steps.Emit) -> Task:
    kernel = outputs.emit(site.memory.cpu, operation.activation)
    scalars = {"array": site.memory.array_word(operation.array)}
    return _by_rows(site, kernel, {"sums": operation.sums}, {}, scalars)


def _by_rows(
    site: Site,
    kernel: Kernel,
    reads: Mapping[str, str],
    writes: Mapping[str, str],
    scalars: Mapping[str, float],
) -> Task:
    """`reads` and `writes` map the kernel's names to the step's. The first sets the width."""
    names = {**reads, **writes}
    first = next(iter(names.values()))
    copied, shares = first in site.copied, []
    for share, rows in enumerate([range(site.rows)] * site.shares if copied else site.own_rows()):
        arguments = {"width": site.workspace.widths[first], **scalars}
        arguments |= {"rows": len(rows), "first_row": rows.start}
        arguments |= site.memory.desk(share).arguments
        for role, name in names.items():
            buffer = site.bias(name) if name in site.memory.layouts else site.buffer(name, share)
            arguments |= {role: buffer.at(rows.start), f"{role}_row_stride": buffer.stride}
            arguments[f"{role}_advance"] = buffer.advance
        shares.append([kernel.bind(arguments)])
    key: Hashable = OWN_COPY if copied else BY_ROWS
    return Task(shares, dict.fromkeys(reads.values(), key), dict.fromkeys(writes.values(), key))
