"""Pointing a planned program at other arrays, which is far quicker than planning it again."""

from brisknet.kernels.builder import Builder
from brisknet.kernels.compiler import kernel
from brisknet.kernels.values import INDEX


@kernel
def relocate(code: Builder) -> None:
    """For each (word, slot, offset) in `table`: program[word] = slots[slot] + offset."""
    table, slots, program = (code.pointer(name, INDEX) for name in ("table", "slots", "program"))
    for entry in code.range(0, code.integer("entries") * 3, 3):
        program[table[entry]] = slots[table[entry + 1]] + table[entry + 2]
