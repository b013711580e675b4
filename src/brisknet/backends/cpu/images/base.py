"""What all ways to convolve have in common: images and filters in memory, and their interface."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from brisknet.backends.cpu.layout import FLOAT_BYTES, Panelled, Panels, RowMajor, divide, round_up
from brisknet.backends.cpu.memory import ThreadScratch
from brisknet.backends.cpu.packing import transposing
from brisknet.expressions import Expression
from brisknet.kernels.cpus import Cpu
from brisknet.kernels.epilogues import Epilogue
from brisknet.kernels.images import fill
from brisknet.kernels.indirect import multiply_indirect
from brisknet.model.stages import Convolution, Extent
from brisknet.tuning.schedules import Tiling

_EVEN_ENOUGH = 8
"""With so many images for each partition, one more or less hardly matters."""


class Images(NamedTuple):
    """A buffer of images: a row for each pixel, image after image, with no padding at the edges."""

    matrix: RowMajor
    extent: Extent

    def starting_at(self, image: int) -> RowMajor:
        return RowMajor(self.matrix.at(image * self.extent.pixels), self.matrix.stride)

    def arguments(self, name: str, image: int, channel: int = 0) -> dict[str, int]:
        matrix = self.starting_at(image)
        return {name: matrix.at(0, channel), f"{name}_row_stride": matrix.stride}

    def clearing(self, cpu: Cpu, images: range) -> bytes:
        """Return the call that fills these images with zeros."""
        floats = len(images) * self.extent.pixels * self.matrix.stride
        return clearing(cpu, self.starting_at(images.start).address, floats)


class Filters(NamedTuple):
    """A convolution's weights: for each tap a matrix of channels by filters, all stacked in one."""

    matrix: RowMajor | Panelled
    tap_rows: int
    panels: list[Panels]

    @classmethod
    def in_scratch(cls, address: int, taps: int, tap_rows: int, panels: list[Panels]) -> "Filters":
        """Describe scratch that holds only these panels, the first starting at the address."""
        skipped = panels[0].first * taps * tap_rows
        return cls(Panelled(address - skipped * FLOAT_BYTES, taps * tap_rows), tap_rows, panels)

    def arguments(self, name: str, panels: Panels) -> dict[str, int]:
        arguments = self.matrix.arguments(name, 0, panels)
        between_taps = self.tap_rows * arguments[f"{name}_row_stride"]
        strides = dict.fromkeys([f"{name}_position_stride", f"{name}_batch_stride"], between_taps)
        return arguments | strides

    def of_tap(self, tap: int, panels: Panels) -> RowMajor | Panelled:
        """Return one tap's matrix, as far as these panels go."""
        address = self.matrix.arguments("tap", tap * self.tap_rows, panels)["tap"]
        skipped = address - self.matrix.arguments("tap", 0, panels)["tap"]
        return self.matrix._replace(address=self.matrix.address + skipped)

    def in_blocks(self, columns: int) -> list[Panels]:
        """Group the panels in blocks of up to so many columns, and of at least one panel."""
        return [part for each in self.panels for part in each.in_groups(columns // each.width)]

    def transposing_into(self, cpu: Cpu, output: "Filters", taps: int) -> Iterator[bytes]:
        """Yield calls that transpose each tap, for the channels that the output has panels for."""
        assert isinstance(self.matrix, Panelled) and isinstance(output.matrix, Panelled)
        pack, filters = transposing(self.matrix, self.panels), range(self.panels[-1].stop)
        for panels in output.panels:
            for tap in range(taps):
                skipped = tap * self.tap_rows
                floats = tap * output.tap_rows * panels.width - skipped * output.matrix.depth
                matrix = Panelled(output.matrix.address + floats * FLOAT_BYTES, output.matrix.depth)
                yield from pack(cpu, filters, panels._replace(first=panels.first + skipped), matrix)


class Portion(NamedTuple):
    """One partition's work in a convolution: one of so many parts of the work on some images."""

    images: range
    part: int = 0
    parts: int = 1
    is_of_filters: bool = False
    """The parts are of the filters, if there are enough. Otherwise they are of the pixels."""

    def of(self, count: int) -> range:
        """Return this part of `count` things."""
        return divide(count, self.parts)[self.part]


def portions(images: int, partitions: int, of_filters: bool = False) -> list[Portion]:
    """Divide a convolution among partitions.

    They get whole images if those divide well, since a core then keeps to its own from stage to
    stage.
    """
    if of_filters:
        return [
            Portion(range(images), partition, partitions, True) for partition in range(partitions)
        ]
    if images % partitions == 0 or images >= _EVEN_ENOUGH * partitions:
        return [Portion(own) for own in divide(images, partitions)]
    return [Portion(range(images), partition, partitions) for partition in range(partitions)]


def clearing(cpu: Cpu, address: int, floats: int) -> bytes:
    """Return the call that fills so many floats with zeros."""
    return fill(cpu, 0).bind({"output": address, "floats": floats})


def padded(cpu: Cpu, channels: int) -> int:
    return round_up(channels, cpu.family.lanes)


class ConvGradients(NamedTuple):
    """The buffers of a convolution's backward pass."""

    at_output: Images
    """The gradient at the layer's pre-activations, which is given."""
    gradient: Filters | None
    """The weights' gradient, which is added to."""
    at_input: Images | None
    derivative: Expression
    """Makes `at_input` of the input and the gradient that reaches it."""


@dataclass(frozen=True)
class ConvMethod(ABC):
    """A way to convolve, which yields one partition's kernel calls for one layer."""

    cpu: Cpu
    scratch: ThreadScratch
    layer: Convolution
    tiling: Tiling
    source: Images
    weights: Filters

    @abstractmethod
    def forward(self, portion: Portion, bias: int, output: Images) -> Iterator[bytes]:
        """Yield the calls of the forward pass. `bias` is an address."""

    @abstractmethod
    def backward(self, images: range, grads: ConvGradients) -> Iterator[bytes]: ...

    def _multiply(
        self,
        epilogue: Epilogue,
        panels: Panels,
        arguments: Mapping[str, int],
        streams: bool = False,
    ) -> bytes:
        vectors = panels.width // self.cpu.family.lanes
        single = {"batches": 1, "batch_rows": 0, "left_batch_stride": 0, "right_batch_stride": 0}
        kernel = multiply_indirect(self.cpu, self.tiling.tile, vectors, epilogue, streams)
        return kernel.bind({**single, **arguments, "panels": panels.number})
