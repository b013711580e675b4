"""Kernels that lay a matrix out as the right-hand side of a product: panel by panel."""

from brisknet.kernels.builder import Builder
from brisknet.kernels.compiler import kernel
from brisknet.kernels.matrices import panel_row, row_of
from brisknet.kernels.values import Value


@kernel
def pack(code: Builder) -> None:
    """Copy `rows` by `columns` of a row-major source. Lanes past its edge become zero."""
    width, columns = code.integer("output_row_stride"), code.integer("columns")
    for row in code.range(0, code.integer("rows")):
        source = row_of(code, "source", row)
        for panel in code.range(0, code.integer("panels")):
            output, first = panel_row(code, "output", panel, row), panel * width
            whole = (columns - first).at_most(width) // code.lanes * code.lanes
            for column in code.range(0, whole, code.lanes):
                output[column] = source[first + column]
            with code.when(whole < width):
                edge = code.first_lanes(columns - first - whole)
                output[whole] = (source + (first + whole)).load_where(edge)


@kernel
def pack_transposed(code: Builder) -> None:
    """Transpose whole squares of lanes by lanes, from panels into panels."""
    source_width, output_width = code.integer("source_width"), code.integer("output_row_stride")
    stride = code.integer("source_row_stride")
    for panel in code.range(0, code.integer("panels")):
        for source_panel in code.range(0, code.integer("source_panels")):
            for column in code.range(0, output_width, code.lanes):
                source = panel_row(code, "source", source_panel, panel * output_width + column)
                output = panel_row(code, "output", panel, source_panel * source_width) + column
                for row in code.range(0, source_width, code.lanes):
                    square = [(source + row)[stride * lane] for lane in range(code.lanes)]
                    for lane, vector in enumerate(transposed(square)):
                        (output + row * output_width)[output_width * lane] = vector


@kernel
def pack_columns(code: Builder) -> None:
    """`pack`, from a source that is stored column by column. Its last column fills the padding."""
    width, rows = code.integer("output_row_stride"), code.integer("rows")
    for panel in code.range(0, code.integer("panels")):
        for column in code.range(0, width, code.lanes):
            numbers = (panel * width + column + lane for lane in range(code.lanes))
            sources = [
                row_of(code, "source", each.at_most(code.integer("columns") - 1))
                for each in numbers
            ]
            for row in code.range(0, rows, code.lanes):
                inside = code.first_lanes(rows - row)
                square = [(source + row).load_where(inside) for source in sources]
                output = panel_row(code, "output", panel, row) + column
                for lane, vector in enumerate(transposed(square)):
                    output[width * lane] = vector


def transposed(square: list[Value]) -> list[Value]:
    """Swap the off-diagonal blocks of size 1, then of size 2, 4 and so on."""
    lanes = len(square)
    for size in (1 << level for level in range(lanes.bit_length() - 1)):
        upper = [lane - size + lanes if lane & size else lane for lane in range(lanes)]
        lower = [lane + lanes if lane & size else lane + size for lane in range(lanes)]
        square = [
            square[row & ~size].shuffle(square[row | size], lower if row & size else upper)
            for row in range(lanes)
        ]
    return square
