"""`kernels.gathered` for so few filters that they fit in one vector.

There every multiply-add needs a load of its own. But along a line of an image, pixel i at tap j
reads what pixel i + 1 does at tap j - 1. So here both come in *runs*, and one load serves all the
pairs that share it. A run of rows has an entry for each in `row_table`. A run of terms has one in
`level_table`, and its rows of the right matrix lie `term_rows` apart.
"""

from typing import NamedTuple

from brisknet.kernels.builder import Builder
from brisknet.kernels.compiler import kernel
from brisknet.kernels.cpus import Tile
from brisknet.kernels.epilogues import Epilogue
from brisknet.kernels.gathered import ENTRY_WORDS, ListedPatch
from brisknet.kernels.values import FLOAT, INDEX, Value

_MOST_SUMS = 10


class Slide(NamedTuple):
    rows: int
    """With `terms`, the lengths of the runs."""
    terms: int
    step: int
    """Floats from one pixel to the next."""


@kernel
def multiply_sliding(code: Builder, slide: Slide, ending: Epilogue) -> None:
    next_row, zero = code.variable(0, INDEX), code.constant(INDEX, 0)
    for runs in sorted({max(1, _MOST_SUMS // slide.rows), 1}, reverse=True):
        height = runs * slide.rows
        for row in code.range(next_row.value, code.integer("rows") - (height - 1), height):
            patch = ListedPatch(code, row, zero, Tile(height, 1), zero)
            ending.finish(patch, _sums(patch, slide))
            next_row.value = row + height


def _sums(patch: ListedPatch, slide: Slide) -> list[list[Value]]:
    code, firsts = patch.code, range(0, patch.tile.rows, slide.rows)
    lefts = [(code.pointer("left", FLOAT) + patch.entry(first)[0]).opaque() for first in firsts]
    totals = [code.variable(0, code.vector) for _ in range(patch.tile.rows)]
    stride = code.integer("right_row_stride")
    rights = [
        (code.pointer("right") + code.integer("term_rows") * stride * term).opaque()
        for term in range(slide.terms)
    ]
    for word in code.range(0, code.integer("depth") * ENTRY_WORDS, ENTRY_WORDS):
        entry = code.pointer("level_table", INDEX) + word
        vectors = [right[entry[1] * stride] for right in rights]
        starts = [(left + entry[0]).opaque() for left in lefts]
        for place in range(slide.rows + slide.terms - 1):
            for first, start in zip(firsts, starts):
                element = start[place * slide.step].splat(code.lanes)
                for term in range(max(0, place - slide.rows + 1), min(place + 1, slide.terms)):
                    total = totals[first + place - term]
                    total.value = element.intrinsic("fmuladd", vectors[term], total.value)
            code.settle(total.value for total in totals)
    return [[total.value] for total in totals]
