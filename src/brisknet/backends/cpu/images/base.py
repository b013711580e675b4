"""What the ways to convolve have in common: each plans one share's calls for one layer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from brisknet.backends.cpu.images.layout import Filters, Images, Portion
from brisknet.backends.cpu.layout import Panels
from brisknet.backends.cpu.memory import Desk
from brisknet.kernels.cpus import Cpu
from brisknet.kernels.epilogues import Epilogue
from brisknet.kernels.gathered import multiply_gathered
from brisknet.model.stages import Convolution
from brisknet.tuning.tactics import Tactics


class Errors(NamedTuple):
    """At a layer's sums, and where its gradient and the errors at its input go."""

    at_sums: Images
    gradient: Filters
    """It is added to."""
    at_input: Images | None
    activation: str
    """That made the input."""


@dataclass(frozen=True)
class Method(ABC):
    cpu: Cpu
    desk: Desk
    layer: Convolution
    tactics: Tactics
    source: Images
    weights: Filters

    @abstractmethod
    def forward(self, portion: Portion, bias: int, output: Images) -> Iterator[bytes]:
        """`bias` is an address."""

    @abstractmethod
    def backward(self, images: range, errors: Errors) -> Iterator[bytes]: ...

    def _multiply(
        self, ending: Epilogue, panels: Panels, arguments: Mapping[str, int], streams: bool = False
    ) -> bytes:
        vectors = panels.width // self.cpu.family.lanes
        single = {"batches": 1, "batch_rows": 0, "left_batch_stride": 0, "right_batch_stride": 0}
        kernel = multiply_gathered(self.cpu, self.tactics.tile, vectors, ending, streams)
        return kernel.bind({**single, **arguments, "panels": panels.number})
