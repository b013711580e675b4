"""A kernel for any formula that takes buffers element by element."""

from collections.abc import Callable

from brisknet.kernels.builder import Builder
from brisknet.kernels.compiler import kernel
from brisknet.kernels.elementary import VectorArithmetic
from brisknet.kernels.matrices import batch_row
from brisknet.kernels.values import FLOAT, Value


@kernel
def apply(
    code: Builder, formula: Callable[..., tuple[Value, ...]], repeated: tuple[bool, ...]
) -> None:
    """`repeated` says of each input whether its one column stands for all."""
    for row in code.range(0, code.integer("rows")):
        sources = [batch_row(code, f"input{number}", row) for number in range(len(repeated))]
        for column in code.range(0, code.integer("width"), code.lanes):
            inputs = [
                source.to(FLOAT)[0].splat(code.lanes) if repeats else source[column]
                for source, repeats in zip(sources, repeated)
            ]
            for number, value in enumerate(formula(VectorArithmetic(), *inputs)):
                batch_row(code, f"output{number}", row)[column] = value
