"""What every part of lowering needs to know: the memory, the rows, and which thread takes which."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from brisknet.backends.cpu.images.base import Images, padded
from brisknet.backends.cpu.layout import (
    FLOAT_BYTES,
    Panels,
    ParameterLayout,
    RowMajor,
    divide,
    round_up,
)
from brisknet.backends.cpu.memory import CpuMemory, Workspace
from brisknet.backends.cpu.methods import Methods
from brisknet.backends.cpu.products import Product
from brisknet.backends.cpu.program import HostCalls
from brisknet.model.stages import Convolution, Extent, Pooling
from brisknet.model.step import Step, parameter_of
from brisknet.model.views import View
from brisknet.tuning import convolutions
from brisknet.tuning.schedules import LayerSplit

# Keys of `CpuTask`. A buffer's key is otherwise the number of groups that divide its columns.
BY_ROWS, OWN_COPY = 1, "own copy"

_APART = 32
"""Floats, so that no two partitions' copies meet in a pair of cache lines."""


class Strided(NamedTuple):
    """A view as one partition sees it, from its own first sample on. Strides count floats."""

    address: int
    sample_stride: int
    strides: list[int]
    is_padded: bool
    """Its rows are whole rows of a buffer that is padded to whole vectors."""


@dataclass
class CpuContext:
    """The state of lowering one step, for one count of rows and of thread partitions.

    `lowering._analyse` fills in the fields that have a default, before any task is made.
    """

    memory: CpuMemory
    workspace: Workspace
    rows: int
    partitions: int
    learns: bool
    kept: Mapping[str, RowMajor]
    step: Step
    host: HostCalls
    methods: Methods
    makers: dict[str, ParameterLayout] = field(default_factory=dict)
    """For each buffer that a layer fills, the layout of that layer's weights."""
    copied: set[str] = field(default_factory=set)
    """Buffers that every partition gathers whole for itself, rather than read from other cores."""
    parted: dict[str, list[range]] = field(default_factory=dict)
    """Buffers of which each partition only touches its own columns, and those columns. They are
    stored apart: side by side, each core's prefetcher would keep snatching the other's lines."""
    tight: set[str] = field(default_factory=set)
    """Images whose channels are not padded to whole vectors, as they are only read one by one."""
    unsplit: set[str] = field(default_factory=set)
    """Weights that cannot be split by inputs after all, as no partition owns those."""
    unpooled: dict[str, Pooling] = field(default_factory=dict)
    """Gradients that come straight from a max pooling, and are therefore mostly zeros."""
    transient: set[str] = field(default_factory=set)
    """Filters whose partial gradients are so large that they are added up at once. They then all
    use one room."""
    time: int | None = None
    """The step that a scan is being lowered for."""

    def split(self, parameter: str) -> LayerSplit:
        """Say how threads divide a layer.

        Where no weight changes every core keeps a copy, and dividing rows needs no waiting.
        """
        is_shared = self.learns and self.partitions > 1 and parameter not in self.unsplit
        return self.memory.layouts[parameter].tiling.split if is_shared else LayerSplit.UNITS

    def groups(self, layout: ParameterLayout) -> int:
        """Count the groups of threads that divide a layer's units."""
        return len(layout.groups) if self.learns else 1

    def weights_key(self, layout: ParameterLayout) -> Hashable:
        """Return the task's key for weights: their split, if each thread has its own units."""
        return LayerSplit.UNITS if self.groups(layout) == self.partitions else None

    def buffer(self, name: str, partition: int) -> RowMajor:
        """Return a buffer as one partition sees it."""
        if name in self.kept:
            return self.kept[name]
        if view := self.step.columns.get(name):
            whole = self.workspace.buffer(view.buffer)
            return RowMajor(whole.at(0, view.first_column), whole.stride)
        if name in self.step.positions or name in self.step.unbatched:
            matrix = self._matrix(name, partition)
            if self.time is None:
                return matrix
            return RowMajor(matrix.at(self.time), matrix.stride * self.step.positions.get(name, 1))
        if name in self.copied:
            return self.workspace.copies(name, self.partitions)[partition]
        if name in self.parted:
            return self.workspace.pieces(name, self.parted[name])[partition]
        return self.workspace.buffer(name)

    def images(self, name: str, extent: Extent) -> Images:
        return Images(self.buffer(name, 0), extent)

    def is_batched(self, name: str) -> bool:
        return name in self.step.widths and name not in self.step.unbatched

    def rows_of(self, name: str, samples: range) -> range:
        """Return the rows that some samples have in a buffer."""
        each = self.step.positions.get(name, 1) if self.time is None else 1
        return range(samples.start * each, samples.stop * each)

    def placed(self, view: View, partition: int) -> Strided:
        """Find a view of a buffer, a parameter or a partition's own gradient."""
        name, positions = view.buffer, self.step.positions.get(view.buffer, 1)
        if name in self.step.widths:
            time, self.time = self.time, None
            matrix, width, self.time = self.buffer(name, partition), self.step.widths[name], time
        else:
            layout = self.memory.layouts[parameter_of(name, self.memory.layouts)]
            is_parameter, width = name in self.memory.layouts, layout.shape[-1]
            address = (
                self.bias(name).address if is_parameter else self.own_floats(name, partition)[0]
            )
            matrix = RowMajor(address, layout.panels[-1].stop)
        offset, strides = view.resolved(matrix.stride)
        sample_stride = matrix.stride * positions if self.is_batched(name) else 0
        offset += self.own_rows()[partition].start * sample_stride + (self.time or 0) * strides[0]
        is_whole = view.shape[-1] == width and (width == 1 or strides[-1] == 1)
        is_padded = is_whole and name not in self.tight
        return Strided(matrix.address + FLOAT_BYTES * offset, sample_stride, strides, is_padded)

    def own_floats(self, name: str, partition: int) -> tuple[int, int]:
        """Return the address and length of a partition's part of a buffer, or of its gradient."""
        if name not in self.step.widths:
            owner = parameter_of(name, self.memory.layouts)
            return self.partial_gradient(owner, partition), self.memory.layouts[owner].size
        matrix = self.buffer(name, partition)
        rows = self.rows_of(name, self.own_rows()[partition] if self.is_batched(name) else range(1))
        return matrix.at(rows.start), len(rows) * matrix.stride

    def _matrix(self, name: str, partition: int) -> RowMajor:
        """Return a buffer that has several rows for a sample, or a partition's unbatched one."""
        width, rows = self.step.widths[name], self.step.positions.get(name, 1)
        stride = width if name in self.tight else padded(self.memory.cpu, width)
        if name not in self.step.unbatched:
            owner = self.step.reuses.get(name, name)
            return RowMajor(
                self.workspace.block(owner, self.workspace.rows * rows * stride), stride
            )
        apart = round_up(rows * stride, _APART)
        first = self.workspace.block(name, apart * self.partitions)
        return RowMajor(first + FLOAT_BYTES * apart * partition, stride)

    def partial_gradient(self, parameter: str, partition: int) -> int:
        """Return the address of one partition's own gradient of a parameter."""
        layouts, sharers = self.memory.layouts, self._sharers(parameter)
        floats = self.partitions * max(layouts[each].size for each in sharers)
        first = self.memory.partial_gradients(sharers[0], floats)
        return first + partition * layouts[parameter].size * FLOAT_BYTES

    def partials_of(self, parameter: str) -> str:
        """Name the room of a parameter's partial gradients, for a task's reads and writes."""
        return partials_of(self._sharers(parameter)[0])

    def _sharers(self, parameter: str) -> list[str]:
        return sorted(self.transient) if parameter in self.transient else [parameter]

    def skips_zeros(self, weights: str, layer: Convolution | None = None) -> bool:
        """Say whether these weights are pruned enough to go to the sparse kernel."""
        if (values := self.memory.pruned.get(weights)) is None:
            return False
        cpu, rows = self.memory.cpu, -(-self.rows // self.partitions)
        density = np.count_nonzero(values) / values.size
        if not layer:
            return convolutions.rows_pay(cpu, len(values), values.shape[1], density, rows)
        variant = self.memory.layouts[weights].tiling.winograd
        return convolutions.skipping_pays(cpu, layer, variant, density, rows)

    def bias(self, name: str) -> RowMajor:
        return RowMajor(self.memory.state(name).matrix.address, stride=0)

    def own_rows(self) -> list[range]:
        """Divide the batch's rows among the partitions."""
        return divide(self.rows, self.partitions)

    def grid(self, rows: int, layout: ParameterLayout) -> list[tuple[range, list[Panels]]]:
        """Give each partition its part of a result with `rows` rows and a column for each unit."""
        columns = layout.groups if self.learns else [layout.panels]
        parts = divide(rows, self.partitions // len(columns))
        return [(part, panels) for panels in columns for part in parts]

    def threads_own_units(self, buffer: str) -> bool:
        """Say whether each of several threads makes its own columns of a buffer."""
        return buffer in self.makers and self.groups(self.makers[buffer]) == self.partitions > 1

    def own_units(self, buffer: str) -> list[range]:
        """Return the columns that each partition made, of a buffer whose every group is one."""
        layout = self.makers[buffer]
        return [range(own[0].first, min(own[-1].stop, layout.shape[1])) for own in layout.groups]

    def calls(self, operation: Hashable, products: list[Product]) -> list[list[bytes]]:
        """Return each partition's kernel calls, given its product for an operation."""
        scratches = map(self.memory.scratch, range(self.partitions))
        if self.learns:
            return self.methods.calls(operation, products, scratches)
        return [list(each.calls(self.memory.cpu, own)) for each, own in zip(products, scratches)]


def partials_of(name: str) -> str:
    """Name the partitions' separate parts of a sum, for a task's reads and writes."""
    return f"{name}.partials"
