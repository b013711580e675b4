"""From tasks to the program that the native loop replays, with no more barriers than needed."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

_END_OF_CALLS = bytes(8)


@dataclass
class Task:
    """One operation, divided among threads.

    Each buffer or parameter that it touches comes with a key for how the shares divide it. Equal
    keys mean that every share touches its own part, and the same part. None promises nothing.
    """

    shares: list[list[bytes]]
    reads: dict[str, Hashable] = field(default_factory=dict)
    writes: dict[str, Hashable] = field(default_factory=dict)

    def must_wait_for(self, earlier: "Task") -> bool:
        return (
            _collide(earlier.writes, self.reads)
            or _collide(earlier.writes, self.writes)
            or _collide(earlier.reads, self.writes)
        )


def assemble(tasks: Iterable[Task], shares: int) -> NDArray[np.int64]:
    """The words of a program, as `kernels.replay` describes them."""
    phases: list[list[Task]] = [[]]
    for task in tasks:
        if shares > 1 and any(task.must_wait_for(earlier) for earlier in phases[-1]):
            phases.append([])
        phases[-1].append(task)
    lists = [
        b"".join(call for task in phase for call in task.shares[share]) + _END_OF_CALLS
        for phase in phases
        for share in range(shares)
    ]
    offsets = accumulate((len(calls) // 8 for calls in lists[:-1]), initial=1 + len(lists))
    head = np.array([len(phases), *offsets], np.int64)
    return np.concatenate([head, np.frombuffer(b"".join(lists), np.int64)])


def _collide(first: dict[str, Hashable], second: dict[str, Hashable]) -> bool:
    return any(key is None or key != second[name] for name, key in first.items() if name in second)
