"""Adding up matrices that several threads or slices made, with the same endings as a product."""

from brisknet.kernels.builder import Builder
from brisknet.kernels.compiler import kernel
from brisknet.kernels.cpus import Tile
from brisknet.kernels.epilogues import Epilogue, Patch


@kernel
def add_up(code: Builder, ending: Epilogue) -> None:
    """`parts` matrices lie `part_stride` apart from `source` on. A panel is one vector wide."""
    stride = code.integer("part_stride")
    for row in code.range(0, code.integer("rows")):
        for panel in code.range(0, code.integer("panels")):
            patch = Patch(code, row, panel, Tile(1, 1))
            (source,) = patch.rows_of("source")
            total = code.variable(source[0], code.vector)
            for part in code.range(1, code.integer("parts")):
                total.value += source[part * stride]
            ending.finish(patch, [[total.value]])
