"""Direct convolution and its gradients, as products read straight from the images."""

from collections.abc import Iterator, Mapping

from brisknet.backends.cpu.images import reach
from brisknet.backends.cpu.images.base import Errors, Method
from brisknet.backends.cpu.images.layout import Filters, Images, Portion
from brisknet.backends.cpu.images.pieces import Piece, Pieces, Runs
from brisknet.backends.cpu.layout import Panels, RowMajor, blocks, cut_panels, round_up
from brisknet.backends.cpu.products import Operand, Zeros
from brisknet.kernels.epilogues import Activate, Differentiate, Epilogue
from brisknet.kernels.sliding import Slide, multiply_sliding

_TALLEST_TILE = 8
_RUNS_AS_ROWS, _RUNS_AS_TERMS = range(6, 9), range(3, 5)
"""The lengths of a run of pixels that leave enough sums in flight, and fit the registers."""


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
        ending: Epilogue,
        addend: Operand,
        results: dict[str, Images],
    ) -> Iterator[bytes]:
        chunks, pieces = self._cut(
            portion.images, groups, left, results["output"], right, _RUNS_AS_ROWS
        )
        tables = [(each.pixels.whole(self.desk), each.taps.firsts(self.desk)) for each in pieces]
        depth = self.layer.window.taps * left.extent.channels
        for images in chunks:
            for panels in right.in_blocks(self.tactics.block_floats // depth):
                arguments = left.arguments("left", images.start) | right.arguments("right", panels)
                arguments |= addend.arguments("addend", 0, panels)
                for name, each in results.items():
                    arguments |= each.starting_at(images.start).arguments(name, 0, panels)
                for (pixels, taps, runs), (rows, levels) in zip(pieces, tables):
                    own = portion.of(len(images) * runs)
                    own = range(own.start * pixels.length, own.stop * pixels.length)
                    arguments |= rows.part(own).as_rows() | levels.as_levels()
                    yield self._call(pixels, taps, ending, panels, arguments)

    def _gradient(self, images: range, errors: Errors) -> Iterator[bytes]:
        """The forward product with its tables swapped."""
        groups, total = reach.of_outputs(self.layer.window, self.layer.source), errors.gradient
        chunks, pieces = self._cut(
            images, groups, self.source, errors.at_sums, total, _RUNS_AS_TERMS
        )
        tables = [(each.taps.whole(self.desk), each.pixels.firsts(self.desk)) for each in pieces]
        for chunk in chunks:
            for panels in total.panels:
                arguments = self.source.arguments("left", chunk.start)
                arguments |= errors.at_sums.starting_at(chunk.start).arguments("right", 0, panels)
                arguments |= total.arguments("addend", panels) | total.arguments("output", panels)
                for (pixels, taps, runs), (rows, levels) in zip(pieces, tables):
                    longest = max(1, self.tactics.depth_block // pixels.length)
                    for block in blocks(range(len(chunk) * runs), longest):
                        arguments |= rows.as_rows() | levels.part(block).as_levels()
                        yield self._call(taps, pixels, Activate(), panels, arguments)

    def _cut(
        self,
        images: range,
        groups: list[reach.Group],
        read: Images,
        written: Images,
        filters: Filters,
        lengths: range,
    ) -> tuple[list[range], list[Piece]]:
        """Chunks of few enough images to stay in cache from piece to piece, yet enough to fill the
        tile of a corner."""
        floats = sum(each.extent.pixels * each.matrix.stride for each in (read, written))
        most = round_up(max(1, self.tactics.block_floats // floats), _TALLEST_TILE)
        chunks = blocks(images, most, _TALLEST_TILE)
        slides = (
            filters.panels[-1].stop == self.cpu.family.lanes and self.layer.window.stride[1] == 1
        )
        pieces = Pieces(read, written, len(chunks[0]), filters.tap_rows)
        return chunks, list(pieces.of(groups, lengths if slides else range(0)))

    def _call(
        self,
        rows: Runs,
        terms: Runs,
        ending: Epilogue,
        panels: Panels,
        arguments: Mapping[str, int],
    ) -> bytes:
        if rows.length == 1:
            return self._multiply(ending, panels, arguments)
        slide = Slide(rows.length, terms.length, arguments["left_row_stride"])
        kernel = multiply_sliding(self.cpu, slide, ending)
        return kernel.bind({**arguments, "term_rows": terms.spacing, "batch_rows": 0})

    def _scratch_for_transposed(self) -> Filters:
        lanes, tap_rows = self.cpu.family.lanes, self.weights.panels[-1].stop
        (panels,) = cut_panels(self.layer.source.channels, lanes, self.tactics.tile.vectors)
        taps = self.layer.window.taps
        address = self.desk.scratch(taps * tap_rows * panels[-1].stop)
        return Filters.in_scratch(address, taps, tap_rows, panels)
