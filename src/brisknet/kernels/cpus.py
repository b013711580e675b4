"""What the generator knows about processors. A family is one row of data."""

from dataclasses import dataclass, replace
from functools import cache

import llvmlite.binding as llvm

from brisknet.errors import BrisknetError
from brisknet.kernels import cpu_overrides

LINE_FLOATS = 16
"""The floats in a cache line."""
_INCOMPLETE_MODELS = {"ampere1b", "oryon-1"}
"""LLVM aborts the process when it schedules instructions for one of these processors."""
_SSE = frozenset({"sse2"})
_AVX2 = _SSE | {"sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2"}
_AVX512 = _AVX2 | {"f16c", "fma", "avx512f"}


@dataclass(frozen=True)
class Tile:
    """The block of a product that is held in registers."""

    rows: int
    vectors: int
    unroll: int = 1
    """How often the inner loop is unrolled: a power of two, 16 at most."""


@dataclass(frozen=True)
class CpuFamily:
    """A vector instruction set: its width, its registers and the tile that suits them."""

    name: str
    features: frozenset[str]
    """LLVM's names for the features that the family needs."""
    lanes: int
    registers: int
    tile: Tile
    masks_loads: bool = False
    """Whether a masked load is one instruction. Otherwise it takes a branch for each lane, and
    padding is quicker."""


FAMILIES = {
    family.name: family
    for family in (
        CpuFamily(
            "avx512",
            _AVX512,
            lanes=16,
            registers=32,
            tile=Tile(6, 4, unroll=2),
            masks_loads=True,
        ),
        CpuFamily(
            "avx2", _AVX2, lanes=8, registers=16, tile=Tile(6, 2, unroll=4), masks_loads=True
        ),
        CpuFamily("sse", _SSE, lanes=4, registers=16, tile=Tile(4, 2, unroll=2)),
        CpuFamily("neon", frozenset({"neon"}), lanes=4, registers=32, tile=Tile(5, 4)),
    )
}
"""The families by name, best first."""


@dataclass(frozen=True)
class Cpu:
    """The processor to compile for.

    LLVM splits vectors that are too wide, so any family runs anywhere.
    """

    family: CpuFamily
    triple: str
    name: str
    features: str

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def has(self, feature: str) -> bool:
        return feature in _present(self.features)

    @property
    def instruction_set(self) -> str:
        """The processor whose instructions may be used, before `features` adds and removes some.

        On x86 the features settle every extension. On ARM they do not, and a name would bring in
        some that the system may not allow, such as SVE. There it only guides the scheduling.
        """
        return self.name if self.is_x86 else "generic"

    def narrowed_to(self, columns: int) -> "Cpu":
        """Use 256-bit vectors for a matrix with so few columns that they fit in one.

        Half of a 512-bit vector is never slower than the whole, and may be twice as fast.
        """
        halves = self.family.name == "avx512" and columns <= self.family.lanes // 2
        return replace(self, family=FAMILIES["avx2"]) if halves else self

    def __hash__(self) -> int:
        return hash((self.family.name, self.name))  # every kernel look-up hashes a Cpu


@cache
def host() -> Cpu:
    """Describe the processor that this process runs on, after the environment's overrides."""
    triple = llvm.get_process_triple()
    if not triple.startswith(("x86_64-", "aarch64-", "arm64-")):
        raise BrisknetError(
            "brisknet's kernels need a 64-bit Python on an x86-64 or ARM processor, "
            f"and this Python is for {triple}"
        )
    is_x86, features = triple.startswith("x86_64"), _detected_features()
    if not is_x86:
        features = ["+neon", "+lse"] if "+lse" in features else ["+neon"]
    features = cpu_overrides.features(triple, features)
    name = cpu_overrides.name(triple) or llvm.get_host_cpu_name()
    if name in _INCOMPLETE_MODELS:
        name = "generic"
    return Cpu(_best_family(features), triple, name, ",".join(features))


def _detected_features() -> list[str]:
    try:
        return str(llvm.get_host_cpu_features().flatten()).split(",")
    except RuntimeError:  # LLVM lists none on some ARM systems
        return []


def _best_family(features: list[str]) -> CpuFamily:
    """Choose the best family that the features allow."""
    present = _present(",".join(features))
    return next(each for each in FAMILIES.values() if each.features <= present)


@cache
def _present(features: str) -> frozenset[str]:
    """Name the features that are on. If one is named twice the last sign holds, as in LLVM."""
    signs = {each[1:]: each[:1] for each in features.split(",")}
    return frozenset(name for name, sign in signs.items() if sign == "+")
