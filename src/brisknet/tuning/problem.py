"""What the search needs to know about the thing that it tunes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from brisknet.kernels.cpus import Cpu
from brisknet.tuning.tactics import Strategy

Probe: TypeAlias = Callable[[], object]
"""A piece of typical work, ready to be run again and again."""


class RejectedError(Exception):
    """A candidate gave a wrong result, or ended the process that tried it."""


@dataclass(frozen=True)
class Problem(ABC):
    """Plain data, since it is sent to the process that tries candidates."""

    cpu: Cpu
    threads: int

    @property
    @abstractmethod
    def shape_class(self) -> str:
        """Its name in the store."""

    @abstractmethod
    def default(self) -> Strategy:
        """What runs while the store has no winner."""

    @abstractmethod
    def neighbours(self, strategy: Strategy) -> Iterable[Strategy]: ...

    @abstractmethod
    def probes(self, strategy: Strategy) -> list[Probe]:
        """Compile them, and raise `RejectedError` unless their results are right."""
