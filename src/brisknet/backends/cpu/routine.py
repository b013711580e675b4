"""A program that is planned once for some shapes, then run on any arrays of those shapes."""

import struct
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.backends.cpu.layout import address_of
from brisknet.backends.cpu.memory import Desk
from brisknet.backends.cpu.program import Task, assemble
from brisknet.backends.cpu.team import Job
from brisknet.kernels.builder import BATCH_RECORD
from brisknet.kernels.cpus import Cpu
from brisknet.kernels.relocation import Likeness, identities, relocate

Floats: TypeAlias = NDArray[np.float32]
Operands: TypeAlias = tuple[Floats, Floats, Floats]
"""Matrices: left, right and output."""

# While planning, each operand is a stand-in: a word that no size, stride or real address comes
# near. The program is then searched for those words, and for addresses derived from them.
_SLOT_BITS, _FIRST_SLOT = 56, 0x50
_SLOTS = struct.Struct("=qqqdd")
_STAND_INS = np.arange(_FIRST_SLOT, _FIRST_SLOT + 5, dtype=np.int64) << _SLOT_BITS
LEFT, RIGHT, OUTPUT, ALPHA, BETA = _SLOTS.unpack(_STAND_INS.tobytes())


class Routine:
    """For matrices like `arrays`. It serves one caller at a time: each run rewrites the program."""

    def __init__(
        self,
        cpu: Cpu,
        shares: int,
        plan: Callable[[int, Desk], Iterable[bytes]],
        arrays: Operands,
    ) -> None:
        self.output_shape = arrays[-1].shape
        self._desks = [Desk() for _ in range(shares)]
        work = Task([list(plan(share, desk)) for share, desk in enumerate(self._desks)])
        self._work = assemble([work], shares)
        self._inputs = {
            "program": self._work,
            "table": _uses_of_stand_ins(self._work),
            "slots": np.zeros(len(_STAND_INS), np.int64),
            "likenesses": np.array([Likeness.of(each) for each in arrays], np.int64),
        }
        arguments = {name: address_of(array) for name, array in self._inputs.items()}
        call = relocate(cpu).bind(
            arguments | identities() | {"entries": len(self._inputs["table"])}
        )
        self._relocation = assemble([Task([[call], *[[]] * (shares - 1)])], shares)
        records = np.zeros(2, BATCH_RECORD)
        records["program"] = address_of(self._relocation), address_of(self._work)
        self._job = Job(records, shares)
        self._slots, self._phases = self._inputs["slots"].data, self._work.data

    def run(self, left: object, right: object, output: object, alpha: float, beta: float) -> bool:
        """False, with nothing done, if the arrays are unlike the first or the output overlaps."""
        _SLOTS.pack_into(self._slots, 0, id(left), id(right), id(output), alpha, beta)
        self._job.run()
        return self._phases[0] == 1

    def run_on_fitting(
        self, left: Floats, right: Floats, output: Floats, alpha: float = 1.0, beta: float = 0.0
    ) -> None:
        if not self.run(left, right, output, alpha, beta):
            raise ValueError("these arrays are not like those that the routine was planned for")


def plain(array: Floats) -> Floats:
    """A view that a routine takes: of no subclass, and with NumPy's own float32 object."""
    return np.asarray(array).view(np.float32)


def _uses_of_stand_ins(program: NDArray[np.int64]) -> NDArray[np.int64]:
    """Rows of (word, slot, offset)."""
    slots = ((program + (1 << _SLOT_BITS - 1)) >> _SLOT_BITS) - _FIRST_SLOT
    (words,) = np.nonzero((slots >= 0) & (slots < len(_STAND_INS)))
    return np.column_stack([words, slots[words], program[words] - _STAND_INS[slots[words]]])
