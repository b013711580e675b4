"""The ranks of an MPI job, and the few collective operations that the plans need."""

import socket
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from brisknet.backends.cpu.layout import divide

Value = TypeVar("Value")

_FEW_FLOATS = 1 << 14
"""Copying so many takes less time than one more message."""


class World:
    """All the ranks, as one of them sees them. Every rank must make the same calls."""

    def __init__(self, communicator: MPI.Intracomm) -> None:
        self._ranks = communicator
        self.rank, self.size = communicator.rank, communicator.size

    def own(self, count: int) -> range:
        """Give this rank's part of so many things."""
        return divide(count, self.size)[self.rank]

    def neighbours(self, *place: object) -> int:
        """Count the ranks on this machine that give the same `place`, such as a set of cores."""
        own = socket.gethostname(), *place
        return self.all_gather(own).count(own)

    def all_reduce(self, *arrays: NDArray[Any]) -> None:
        """Sum each array over the ranks, in place, and to the same bits on every rank."""
        small = [each for each in arrays if each.size < _FEW_FLOATS]
        if len(small) > 1:
            self._ranks.Allreduce(MPI.IN_PLACE, joined := np.concatenate(small))
            first = 0
            for each in small:
                each[:] = joined[first : (first := first + len(each))]
        for each in arrays:
            if len(small) == 1 or each.size >= _FEW_FLOATS:
                self._ranks.Allreduce(MPI.IN_PLACE, each)

    def total(self, number: float) -> float:
        """Sum a number over the ranks."""
        self._ranks.Allreduce(MPI.IN_PLACE, sums := np.array([number], float))
        return float(sums[0])

    def broadcast(self, value: Value, root: int = 0) -> Value:
        """Give the root's value. The others' are not looked at."""
        received: Value = self._ranks.bcast(value, root)
        return received

    def broadcast_array(self, array: NDArray[Any]) -> None:
        """Overwrite the array with the first rank's."""
        self._ranks.Bcast(array)

    def all_gather(self, value: Value) -> list[Value]:
        return self._ranks.allgather(value)

    def send_and_receive(
        self, outgoing: NDArray[Any], incoming: NDArray[Any], direction: int
    ) -> None:
        """Send to one neighbour in the ring, and receive from the other."""
        ahead, behind = (self.rank + direction) % self.size, (self.rank - direction) % self.size
        self._ranks.Sendrecv(outgoing, ahead, recvbuf=incoming, source=behind)
