"""What the generator knows about processors. A family is one row of data."""

from dataclasses import dataclass, replace
from functools import cache

import llvmlite.binding as llvm

LINE_FLOATS = 16
"""In a cache line."""


@dataclass(frozen=True)
class Tile:
    """The block of a product that is held in registers."""

    rows: int
    vectors: int
    unroll: int = 1
    """A power of two, 16 at most."""


@dataclass(frozen=True)
class Family:
    name: str
    feature: str
    """LLVM's name for the feature that marks the family."""
    lanes: int
    registers: int
    tile: Tile
    masks_loads: bool = False
    """In one instruction. Otherwise it takes a branch for each lane, and padding is quicker."""


FAMILIES = {
    family.name: family
    for family in (
        Family(
            "avx512",
            "+avx512f",
            lanes=16,
            registers=32,
            tile=Tile(6, 4, unroll=2),
            masks_loads=True,
        ),
        Family("avx2", "+avx2", lanes=8, registers=16, tile=Tile(6, 2, unroll=4), masks_loads=True),
        Family("sse", "+sse2", lanes=4, registers=16, tile=Tile(4, 2, unroll=2)),
        Family("neon", "+neon", lanes=4, registers=32, tile=Tile(5, 4)),
    )
}
"""Best first."""


@dataclass(frozen=True)
class Cpu:
    """What to compile for. LLVM splits vectors that are too wide, so any family runs anywhere."""

    family: Family
    triple: str
    name: str
    features: str

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def narrowed_to(self, columns: int) -> "Cpu":
        """Half of a 512-bit vector is never slower than the whole, and may be twice as fast."""
        halves = self.family.name == "avx512" and columns <= self.family.lanes // 2
        return replace(self, family=FAMILIES["avx2"]) if halves else self

    def __hash__(self) -> int:
        return hash((self.family.name, self.name))  # every kernel look-up hashes a Cpu


@cache
def host() -> Cpu:
    features = llvm.get_host_cpu_features().flatten()
    present = set(features.split(","))
    # LLVM lists no features on some ARM systems, where NEON is a given.
    family = next((each for each in FAMILIES.values() if each.feature in present), FAMILIES["neon"])
    return Cpu(family, llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
