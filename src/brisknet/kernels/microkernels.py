"""The microkernels: how a product multiplies two vectors of 32-bit words and adds to its sums.

Each is one row of data, and the products' kernels only move its words about. A narrow type also
needs kernels that convert matrices to it, as `quantising` has for int16.
"""

from collections.abc import Callable
from typing import NamedTuple

from brisknet.kernels.cpus import Cpu
from brisknet.kernels.values import BITS, FLOAT, SHORT, Type, Value, multiply_add

_PAIRWISE = {
    4: ("sse2", "sse2.pmadd.wd"),
    8: ("avx2", "avx2.pmadd.wd"),
    16: ("avx512bw", "avx512.pmaddw.d.512"),
}
"""By the lanes: the feature that multiplies pairs of int16, and LLVM's name for doing so."""


class Microkernel(NamedTuple):
    """One type of operand, with the instruction that multiplies it."""

    word: Type
    """The type of a word of either matrix, and of a sum."""
    terms: int
    """The neighbouring terms of the sum that one word holds."""
    multiply_add: Callable[[Value, Value, Value], Value]
    cost: Callable[[Cpu], float | None]
    """Gives the time of one `multiply_add` over float32's, or None if the processor has none."""


def _multiply_add_pairs(left: Value, right: Value, sums: Value) -> Value:
    """Multiply pairs of int16 and add both products. With VNNI, LLVM makes it one instruction."""
    halves = (each.reinterpret(SHORT, 2 * sums.type.lanes) for each in (left, right))
    _, name = _PAIRWISE[sums.type.lanes]
    return sums + sums.listing.call(sums.type, f"@llvm.x86.{name}", *halves)


def _cost_of_floats(cpu: Cpu) -> float:
    return 1


def _cost_of_pairs(cpu: Cpu) -> float | None:
    feature, _ = _PAIRWISE[cpu.family.lanes]
    if not cpu.has(feature):
        return None
    return 1 if cpu.has("avx512vnni") or cpu.has("avxvnni") else 1.3


FLOAT32 = Microkernel(FLOAT, 1, multiply_add, _cost_of_floats)
INT16 = Microkernel(BITS, 2, _multiply_add_pairs, _cost_of_pairs)
