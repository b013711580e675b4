"""Products that are too small or too thin for the tiled one: of stacked matrices, and depthwise."""

from brisknet.kernels.builder import Builder, panel_of
from brisknet.kernels.compiler import kernel
from brisknet.kernels.cpus import Tile
from brisknet.kernels.epilogues import Epilogue, TilePosition
from brisknet.kernels.loops import nested_loops, offset_of
from brisknet.kernels.multiply import narrowed, row_tiles
from brisknet.kernels.values import BITS, FLOAT, INDEX


@kernel
def multiply_stacks(code: Builder, axes: int, columns: int, adds: bool) -> None:
    """Multiply matrices that lie on a grid of some axes, into so many columns of the output.

    The left one may have any strides. The output's rows are padded, and that padding becomes zero.
    """
    firsts, zero = range(0, columns, code.lanes), code.constant(code.vector, 0)
    for indices in nested_loops(code, axes):
        left, right, output = (
            code.pointer(name) + offset_of(code, name, indices)
            for name in ("left", "right", "output")
        )
        for row, tile in row_tiles(code, narrowed(code.cpu.family.tile, len(firsts))):
            rows = [row + number for number in range(tile.rows)]
            lefts = [
                (left.to(FLOAT) + it * code.integer("left_row_stride")).opaque() for it in rows
            ]
            totals = [[code.variable(zero, code.vector) for _ in firsts] for _ in rows]
            for term in code.range(0, code.integer("depth")):
                start = right + term * code.integer("right_row_stride")
                vectors = [
                    start[first]
                    if first + code.lanes <= columns
                    else (start + first).load_where(code.lane_numbers(first) < columns)
                    for first in firsts
                ]
                along = term * code.integer("left_column_stride")
                for own, sums in zip(lefts, totals):
                    element = own[along].splat(code.lanes)
                    for vector, total in zip(vectors, sums):
                        total.value = element.intrinsic("fmuladd", vector, total.value)
            for number, sums in zip(rows, totals):
                place = output + number * code.integer("output_row_stride")
                for first, total in zip(firsts, sums):
                    place[first] = total.value + place[first] if adds else total.value


@kernel
def multiply_depthwise(code: Builder, vectors: int, epilogue: Epilogue) -> None:
    """Sum products of pairs of rows, channel by channel, for each of some images.

    `term_table` has each pair's two offsets, and `row_table` says where each result's pairs end.
    With an image and the weights that is a depthwise convolution, or its transpose. With an image
    and a gradient it is the weights' gradient.
    """
    ends, terms = code.pointer("row_table", BITS), code.pointer("term_table", BITS)
    for image in code.range(0, code.integer("images")):
        for panel in code.range(0, code.integer("panels")):
            left, right = (
                (
                    panel_of(code, name, panel) + image * code.integer(f"{name}_image_stride")
                ).opaque()
                for name in ("left", "right")
            )
            start = code.variable(0, INDEX)
            for row in code.range(0, code.integer("rows")):
                number = row + image * code.integer("image_rows")
                position = TilePosition(code, number, panel, Tile(1, vectors))
                totals = [code.variable(0, code.vector) for _ in position.columns]
                stop = ends[row].convert(INDEX)
                for word in code.range(start.value, stop, 2):
                    first, second = (
                        left + terms[word].convert(INDEX),
                        right + terms[word + 1].convert(INDEX),
                    )
                    for column, total in zip(position.columns, totals):
                        total.value = first[column].intrinsic(
                            "fmuladd", second[column], total.value
                        )
                start.value = stop
                epilogue.finish(position, [[total.value for total in totals]])
