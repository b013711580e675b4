"""The other processes that take part in a fit. Learners ask these, and know of no engine."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from brisknet.backends.base import Backend
from brisknet.backends.hardware import Chooser, Hardware
from brisknet.kernels.cpus import Cpu
from brisknet.model.network import Topology
from brisknet.tuning.choice import strategy_for

if TYPE_CHECKING:
    from brisknet.training.solver import Solver


class Peers:
    """These are none."""

    def backend(
        self,
        topology: Topology,
        batch: int,
        hardware: Hardware,
        learnt: Collection[str] | None = None,
        cpu: Cpu | None = None,
        choose: Chooser = strategy_for,
    ) -> Backend:
        """`learnt` names the parameters that its steps update, if not all are."""
        return hardware.backend(topology, batch, cpu, choose)

    def solver(self, kind: type["Solver"]) -> Callable[..., "Solver"]:
        return kind

    def own(self, rows: int) -> range | None:
        """The rows that this process reads, if not all."""
        return None

    def total(self, part: NDArray[Any]) -> NDArray[Any]:
        """Of what each has summed over its own rows."""
        return part

    def joined(self, own: NDArray[Any], rows: int) -> NDArray[Any]:
        """Of what each has made of its own rows."""
        return own


ALONE = Peers()
