"""Direct convolution and its gradients, as products read straight from the images."""

from collections.abc import Iterator

from brisknet.backends.cpu.images import reach
from brisknet.backends.cpu.images.base import Errors, Method
from brisknet.backends.cpu.images.layout import Filters, Images, Portion
from brisknet.backends.cpu.layout import RowMajor, blocks, cut_panels, round_up
from brisknet.backends.cpu.memory import Table
from brisknet.backends.cpu.products import Operand, Zeros
from brisknet.kernels.endings import Activate, Differentiate, Ending

_TALLEST_TILE = 8


class Direct(Method):
    def forward(self, portion: Portion, bias: int, output: Images) -> Iterator[bytes]:
        groups = reach.of_outputs(self.layer.window, self.layer.source)
        ending, addend = Activate(self.layer.activation), RowMajor(bias, 0)
        yield from self._sweep(
            portion, groups, self.source, self.weights, ending, addend, {"output": output}
        )

    def backward(self, images: range, errors: Errors) -> Iterator[bytes]:
        yield from self._gradient(images, errors)
        if not errors.at_input:
            return
        filters = self._scratch_for_transposed()
        yield from self.weights.transposing_into(self.cpu, filters, self.layer.window.taps)
        groups = reach.of_inputs(self.layer.window, self.layer.source)
        ending = Differentiate(errors.activation)
        results = {"output": errors.at_input, "values": self.source}
        yield from self._sweep(
            Portion(images), groups, errors.at_sums, filters, ending, Zeros(), results
        )

    def _sweep(
        self,
        portion: Portion,
        groups: list[reach.Group],
        left: Images,
        right: Filters,
        ending: Ending,
        addend: Operand,
        results: dict[str, Images],
    ) -> Iterator[bytes]:
        for images, pixels, taps in self._pieces(portion, groups, left, results["output"], right):
            arguments = pixels.as_rows() | taps.as_levels() | left.arguments("left", images.start)
            for whole in right.panels:
                most = self.tactics.block_floats // max(1, taps.entries * whole.width)
                for panels in whole.in_groups(most):
                    arguments |= right.arguments("right", panels)
                    arguments |= addend.arguments("addend", 0, panels)
                    for name, each in results.items():
                        arguments |= each.starting_at(images.start).arguments(name, 0, panels)
                    yield self._multiply(ending, panels, arguments)

    def _gradient(self, images: range, errors: Errors) -> Iterator[bytes]:
        """The forward product with its tables swapped."""
        groups, total = reach.of_outputs(self.layer.window, self.layer.source), errors.gradient
        pieces = self._pieces(Portion(images), groups, self.source, errors.at_sums, total)
        for chunk, pixels, taps in pieces:
            right = errors.at_sums.starting_at(chunk.start)
            arguments = taps.as_rows() | self.source.arguments("left", chunk.start)
            for block in blocks(range(pixels.entries), self.tactics.depth_block):
                for panels in total.panels:
                    arguments |= pixels.part(block).as_levels() | right.arguments(
                        "right", 0, panels
                    )
                    for name in ("addend", "output"):
                        arguments |= total.arguments(name, panels)
                    yield self._multiply(Activate(), panels, arguments)

    def _pieces(
        self,
        portion: Portion,
        groups: list[reach.Group],
        read: Images,
        written: Images,
        filters: Filters,
    ) -> Iterator[tuple[range, Table, Table]]:
        """Some images, and the tables of one group's pixels and taps in them."""
        stride = read.matrix.stride
        chunks = self._chunks(portion.images, read, written)
        tables = [
            (
                self.desk.table(every.origins * stride, every.pixels),
                self.desk.table(*every.by_channel(read.extent.channels, stride, filters.tap_rows)),
            )
            for every in (each.over(len(chunks[0]), written.extent, read.extent) for each in groups)
        ]
        for images in chunks:
            for group, (pixels, taps) in zip(groups, tables):
                yield images, pixels.part(portion.of(len(images) * len(group.pixels))), taps

    def _chunks(self, images: range, *buffers: Images) -> list[range]:
        """Few enough to stay in cache from group to group, and enough to fill a corner's tile."""
        floats = sum(each.extent.pixels * each.matrix.stride for each in buffers)
        most = round_up(max(1, self.tactics.block_floats // floats), _TALLEST_TILE)
        return blocks(images, most, _TALLEST_TILE)

    def _scratch_for_transposed(self) -> Filters:
        lanes, tap_rows = self.cpu.family.lanes, self.weights.panels[-1].stop
        (panels,) = cut_panels(self.layer.source.channels, lanes, self.tactics.tile.vectors)
        taps = self.layer.window.taps
        address = self.desk.scratch(taps * tap_rows * panels[-1].stop)
        return Filters.in_scratch(address, taps, tap_rows, panels)
