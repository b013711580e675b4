"""The device and threads that work is done on, and the one place where they become a back end."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

from brisknet.backends.base import Backend
from brisknet.backends.cpu.backend import CpuBackend
from brisknet.backends.cpu.team import allowed_threads
from brisknet.config.choices import Device
from brisknet.config.settings import check_one
from brisknet.kernels.cpus import Cpu, host
from brisknet.model.network import Structure
from brisknet.tuning.choice import schedule_for
from brisknet.tuning.schedules import KernelSchedule

if TYPE_CHECKING:
    from brisknet.backends.cuda.gpu import Gpu

Chooser: TypeAlias = Callable[[Cpu, Structure, int, int], KernelSchedule]
"""Gives the schedule for a processor, a topology, a batch size and a number of threads."""


class _Choices(Protocol):
    n_jobs: int | None
    device: Device


class Hardware(NamedTuple):
    """The user's `n_jobs` and `device`.

    It is a tuple, since every prediction makes one and compares it with the last.
    """

    n_jobs: int | None = None
    device: Device = "cpu"

    @classmethod
    def of(cls, settings: _Choices) -> "Hardware":
        return cls(settings.n_jobs, settings.device)

    @property
    def threads(self) -> int:
        return allowed_threads(self.n_jobs)

    def require(self) -> None:
        """Raise an error if this process cannot use the device."""
        if self.device == "cuda":
            _gpu()

    def backend(
        self,
        topology: Structure,
        batch: int | None = None,
        cpu: Cpu | None = None,
        choose: Chooser = schedule_for,
    ) -> Backend:
        """Make a back end for training with this `batch` size, or without one for prediction.

        `cpu` and `choose` mean nothing to a GPU.
        """
        check_one("device", self.device)  # before a prediction, nothing else has checked it
        if self.device == "cuda":
            from brisknet.backends.cuda.backend import CudaBackend

            return CudaBackend(topology)
        cpu, threads = cpu or host(), self.threads
        schedule = choose(cpu, topology, batch, threads) if batch else None
        return CpuBackend(topology, batch, threads, cpu, schedule)


def _gpu() -> "Gpu":
    from brisknet.backends.cuda.gpu import the_gpu

    return the_gpu()
