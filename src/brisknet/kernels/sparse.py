"""The first layer's products when the inputs are compressed rows: only what is stored is read."""

from collections.abc import Iterator

from brisknet.kernels.builder import Builder
from brisknet.kernels.compiler import kernel
from brisknet.kernels.cpus import Tile
from brisknet.kernels.epilogues import Epilogue, Patch
from brisknet.kernels.matrices import panel_of
from brisknet.kernels.values import ADDRESS, BITS, FLOAT, INDEX, Pointer, Value


@kernel
def sparse_forward(code: Builder, vectors: int, ending: Epilogue) -> None:
    for patch in _patches(code, vectors):
        totals = [code.variable(0, code.vector) for _ in patch.columns]
        for value, weights in _entries(patch, "weights"):
            for total, column in zip(totals, patch.columns):
                total.value += weights[column] * value
        ending.finish(patch, [[total.value for total in totals]])


@kernel
def sparse_gradient(code: Builder, vectors: int) -> None:
    """`cleared` floats of the gradient are set to zero first: all of it, or none to add to it."""
    for place in code.range(0, code.integer("cleared"), code.lanes):
        code.pointer("gradient")[place] = 0
    for patch in _patches(code, vectors):
        errors = [patch.rows_of("error")[0][column] for column in patch.columns]
        for value, gradient in _entries(patch, "gradient"):
            for error, column in zip(errors, patch.columns):
                gradient[column] += error * value


def _patches(code: Builder, vectors: int) -> Iterator[Patch]:
    for panel in code.range(0, code.integer("panels")):
        for row in code.range(0, code.integer("rows")):
            yield Patch(code, row, panel, Tile(1, vectors))


def _entries(patch: Patch, matrix: str) -> Iterator[tuple[Value, Pointer]]:
    """A loop over what is stored of a sample: each value, and its input's row in the panel."""
    code = patch.code
    starts, columns, values = (
        Pointer(code.pointer(name, ADDRESS)[0], kind)
        for name, kind in (("starts", INDEX), ("columns", BITS), ("values", FLOAT))
    )
    case, panel = code.batch_samples()[patch.row], panel_of(code, matrix, patch.panel)
    for entry in code.range(starts[case], starts[case + 1]):
        yield values[entry], panel + columns[entry].convert(INDEX) * patch.width
