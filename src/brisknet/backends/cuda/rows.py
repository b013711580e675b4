"""The operations that bring rows in, work on them one by one, and send them out."""

from collections.abc import Iterator

import numpy as np

from brisknet.backends.cuda.site import Site
from brisknet.backends.cuda.updates import tallying
from brisknet.kernels.cuda.arrays import Array
from brisknet.kernels.cuda.rows import along_row, team_for_rows
from brisknet.kernels.cuda.sums import summed
from brisknet.kernels.cuda.task import Task
from brisknet.kernels.cuda.values import Value
from brisknet.model import step as steps
from brisknet.model.activations import ACTIVATIONS
from brisknet.model.arithmetic import Arithmetic
from brisknet.model.losses import LOSSES


def gather(site: Site, array: str, buffer: str, operation: steps.Operation) -> Task:
    output = site.buffer(buffer)
    code = Task(output.shape)
    row, column = code.indices
    code[output, row, column] = value = code.datum(array, np.float32, output.shape[1], row, column)
    site.flag_if_not_finite(code, value, operation)
    return code


def one_hot(site: Site, operation: steps.OneHot) -> Task:
    output = site.buffer(operation.output)
    code = Task(output.shape)
    row, column = code.indices
    number = code.datum(operation.array, np.uint32, 1, row, 0)
    code[output, row, column] = code.math.where(number.equals(column), 1, 0)
    return code


def join(site: Site, operation: steps.Join) -> Iterator[Task]:
    first = operation.first_column
    for source in map(site.buffer, operation.inputs):
        code, output = Task(source.shape), site.buffer(operation.output)
        code[output.columns(first, source.shape[1]), *code.indices] = code[source, *code.indices]
        first += source.shape[1]
        yield code


def apply(site: Site, operation: steps.Apply) -> Task:
    outputs = [site.buffer(each) for each in operation.outputs]
    code = Task(outputs[0].shape)
    row, column = code.indices

    def read(name: str) -> Value:
        if name in site.shapes:
            return code[site.state(name), column]
        return code[site.buffer(name), row, column if site.step.widths[name] > 1 else 0]

    for output, value in zip(outputs, operation.formula(code.math, *map(read, operation.inputs))):
        code[output, row, column] = value
    return code


def compare(site: Site, operation: steps.Compare) -> Iterator[Task]:
    sums, targets = site.buffer(operation.sums), site.buffer(operation.targets)
    formula, code = LOSSES[operation.loss][operation.activation], team_for_rows(*sums.shape)
    (row,), (factor, floor) = code.indices, map(code.real, operation.smoothing)
    weight = (
        code[site.buffer(operation.sample_weights), row, 0] if operation.sample_weights else 1.0
    )
    loss, losses = code.variable(0.0), Array.of("losses", (site.rows,))

    def compare_one(math: Arithmetic, unit: Value) -> None:
        own, slope = formula(math, code[sums, row, unit], code[targets, row, unit] * factor + floor)
        code[site.buffer(operation.error), row, unit] = slope * weight * code.of_batch("scale")
        code.assign(loss, loss + own)

    along_row(code, sums.shape[1], compare_one)
    code.across_team(loss, Value.__add__)
    with code.when(code.lane.equals(0)):
        code[losses, row] = loss * weight
    yield code
    ending = tallying(site.tally(operation), operation.tally_factor)
    total = Array.of("loss", (1,))
    yield from summed(total, site.rows, lambda code, row, _: code[losses, row], ending)


def emit(site: Site, operation: steps.Emit) -> Task:
    sums, activation = site.buffer(operation.sums), ACTIVATIONS[operation.activation]
    code = team_for_rows(*sums.shape)
    (row,) = code.indices

    def emit_one(math: Arithmetic, unit: Value) -> None:
        output = activation.forward(math, code[sums, row, unit])
        code.emit(operation.array, sums.shape[1], row, unit, output)

    along_row(code, sums.shape[1], emit_one)
    return code
