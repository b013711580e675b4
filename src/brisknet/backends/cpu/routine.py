"""A program that is planned once for some shapes, then run on any arrays of those shapes."""

import struct
from collections.abc import Callable, Iterable

import numpy as np

from brisknet.backends.cpu.layout import address_of
from brisknet.backends.cpu.memory import Desk
from brisknet.backends.cpu.program import Task, assemble
from brisknet.backends.cpu.team import Job
from brisknet.kernels.builder import BUNCH_RECORD
from brisknet.kernels.cpus import Cpu
from brisknet.kernels.relocation import relocate

# While planning, each operand is a stand-in: a word that no size, stride or real address comes
# near. The program is then searched for those words, and for addresses derived from them.
_SLOT_BITS, _FIRST_SLOT = 56, 0x50
_SLOTS = struct.Struct("=qqqdd")
_STAND_INS = np.arange(_FIRST_SLOT, _FIRST_SLOT + 5, dtype=np.int64) << _SLOT_BITS
LEFT, RIGHT, OUTPUT, ALPHA, BETA = _SLOTS.unpack(_STAND_INS.tobytes())


class Routine:
    """Not for two Python threads at once, since each run rewrites the program."""

    def __init__(self, cpu: Cpu, shares: int, plan: Callable[[int, Desk], Iterable[bytes]]) -> None:
        self._desks = [Desk() for _ in range(shares)]
        work = Task([list(plan(share, desk)) for share, desk in enumerate(self._desks)])
        self._work = assemble([work], shares)
        slots = ((self._work + (1 << _SLOT_BITS - 1)) >> _SLOT_BITS) - _FIRST_SLOT
        (words,) = np.nonzero((slots >= 0) & (slots < len(_STAND_INS)))
        self._table = np.column_stack(
            [words, slots[words], self._work[words] - _STAND_INS[slots[words]]]
        )
        self._slots = np.zeros(len(_STAND_INS), np.int64)
        arguments = {"table": self._table, "slots": self._slots, "program": self._work}
        addresses = {name: address_of(array) for name, array in arguments.items()}
        call = relocate(cpu).bind(addresses | {"entries": len(words)})
        self._relocation = assemble([Task([[call], *[[]] * (shares - 1)])], shares)
        records = np.zeros(2, BUNCH_RECORD)
        records["program"] = address_of(self._relocation), address_of(self._work)
        self._job = Job(records, shares)

    def run(self, left: int, right: int, output: int, alpha: float, beta: float) -> None:
        _SLOTS.pack_into(self._slots.data, 0, left, right, output, alpha, beta)
        self._job.run()
