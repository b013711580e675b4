"""The window of a stream in C: it slides over the frames, and the networks look at it.

Each new frame pushes the oldest out. The networks look every `hop` frames, and once more at the
end. Their results are pooled as `windows.pooled` does.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from brisknet import math as bm
from brisknet.data.decoding import Classes
from brisknet.data.encoding import Windowed
from brisknet.data.sequences.windows import LEAST_PROBABILITY
from brisknet.expressions import Traced
from brisknet.formats.c import columns
from brisknet.formats.c.members import Members
from brisknet.formats.c.source import (
    CHeader,
    Field,
    Lines,
    block,
    braced,
    elementwise,
    listed,
    loop,
)
from brisknet.formats.portable import Symbol, probabilities_of, shares_one_output
from brisknet.model.formulas import ACTIVATIONS
from brisknet.model.integers import Grid, Rounded
from brisknet.model.model import Model

WAITING = -2
"""What a function returns in place of a class, if there is no new window."""


@dataclass(frozen=True)
class SlidingWindow:
    """Writes the functions and statements that act on the window of a `stream`."""

    header: CHeader
    model: Model
    encoding: Windowed
    members: Members
    rounded: Sequence[Rounded]

    @cached_property
    def grid(self) -> Grid | None:
        """That of the window, if everything from there to the class can be in integers.

        A single network's logits can be pooled in place of its probabilities' logarithms.
        """
        decoding = self.model.decoding
        activation = "logistic" if decoding.width == 1 else "softmax"
        if len(self.rounded) != 1 or not isinstance(decoding, Classes):
            return None
        (own,), is_plain = self.rounded, self._activation == activation
        return own.grids[own.entry.name] if is_plain and not own.is_embedded else None

    @property
    def stream(self) -> dict[str, str]:
        """The first parameter of every function."""
        return {"stream": f"{self.header.prefix}_stream *"}

    def fields(self) -> list[Field]:
        width = self.model.decoding.width
        return [
            Field.of("int64_t" if self.grid else "float", "sums", max(width, 2)),
            Field.of("int32_t" if self.grid else "float", self._latest, width),
            *(Field.of("uint32_t", name) for name in ("windows", "held", "fresh")),
            Field.of(self._kind, "window", self.encoding.width),
        ]

    def function(self, role: str, body: Lines, **parameters: str) -> str:
        return self.header.function(role, "int", listed(self.stream | parameters), body)

    @cached_property
    def take(self) -> str:
        """The function that takes a frame, after any copies of the first that pad the signal."""
        framing, append = self.encoding.framing, f"{self._append}(stream, frame);"
        if not (framing.pad and framing.margins[0]):
            return self._append
        padding = braced("if (!stream->held)", loop(framing.margins[0], [append]))
        return self.function("take", [*padding, f"return {append}"], frame=f"const {self._kind} *")

    def finishing(self) -> Lines:
        """Give the statements that look at the signal's end, pool all its windows, and return."""
        framing = self.encoding.framing
        again = f"{self._append}(stream, stream->window + {self._last_frame});"
        return [
            "if (!stream->held) return -1;",
            *(loop(framing.margins[1], [again]) if framing.pad and framing.margins[1] else []),
            f"while (!stream->windows) {again}",
            f"if (stream->fresh) {self._look}(stream);",
            *self._means(),
            *self._verdict(),
        ]

    def as_outputs(self) -> Lines:
        """Give the statements that make `outputs` of what the stream holds."""
        lines, width = ["if (!stream->windows) return -1;"], self.model.decoding.width
        if not self.grid:
            return [*lines, "const float *const outputs = stream->outputs;"]
        logits = Symbol("(float)stream->logits[i]") * self.rounded[0].unit
        outputs = Traced(ACTIVATIONS[self._activation].of(logits.expression))
        filling = elementwise(width, "outputs[i] = {};", outputs)
        return [*lines, f"float outputs[{width}];", *block(filling)]

    @property
    def _activation(self) -> str:
        return self.model.members[0].topology.output_activation

    @property
    def _kind(self) -> str:
        return "int8_t" if self.grid else "float"

    @property
    def _latest(self) -> str:
        return "logits" if self.grid else "outputs"

    @property
    def _last_frame(self) -> int:
        return self.encoding.width - len(self.encoding.mean)

    @cached_property
    def _append(self) -> str:
        framing, width, last = self.encoding.framing, len(self.encoding.mean), self._last_frame
        body = [
            f"memmove(stream->window, stream->window + {width}, {last} * sizeof *frame);",
            f"memmove(stream->window + {last}, frame, {width} * sizeof *frame);",
            f"if (stream->held < {framing.length}) stream->held++;",
            "stream->fresh++;",
            f"if (stream->held < {framing.length}) return {WAITING};",
            f"if (stream->windows && stream->fresh < {framing.hop}) return {WAITING};",
            f"return {self._look}(stream);",
        ]
        return self.function("append", body, frame=f"const {self._kind} *")

    @cached_property
    def _look(self) -> str:
        """The function that runs the networks on the window, and adds their results to the sums."""
        work = f"{self.header.prefix}_memory.work"
        if self.grid:
            call = f"{self.members.logits}(stream->window, stream->logits, {work});"
        else:
            call = f"{self.members.outputs}(stream->window, {work}, stream->outputs);"
        counting = ["stream->windows++;", "stream->fresh = 0;"]
        return self.function("look", [call, *self._adding(), *counting, *self._verdict()])

    def _adding(self) -> Lines:
        decoding = self.model.decoding
        if self.grid or not isinstance(decoding, Classes):
            return loop(decoding.width, [f"stream->sums[i] += stream->{self._latest}[i];"])
        if shares_one_output(decoding):
            second = probabilities_of(decoding, Symbol("stream->outputs[0]"))
            shares = bm.where(Symbol("i") > 0, second, 1 - second)
        else:
            shares = probabilities_of(decoding, Symbol("stream->outputs[i]"))
        terms = bm.log(bm.maximum(shares, LEAST_PROBABILITY))
        return elementwise(len(decoding.labels), "stream->sums[i] += {};", terms)

    def _means(self) -> Lines:
        """Give the statements that put the whole signal's results in the latest window's place."""
        decoding = self.model.decoding
        if self.grid:
            mean = "stream->logits[i] = (int32_t)(stream->sums[i] / (int64_t)stream->windows);"
            return loop(decoding.width, [mean])
        means = Symbol("stream->sums[i]") / Symbol("(float)stream->windows")
        if not isinstance(decoding, Classes):
            return elementwise(decoding.width, "stream->outputs[i] = {};", means)
        place = "0" if shares_one_output(decoding) else "i"  # the second of two is written last
        shares = bm.exp(means) / bm.sum(bm.exp(means))
        return elementwise(len(decoding.labels), f"stream->outputs[{place}] = {{}};", shares)

    def _verdict(self) -> Lines:
        decoding = self.model.decoding
        if not (self.grid and isinstance(decoding, Classes) and shares_one_output(decoding)):
            return columns.verdict(decoding, f"stream->{self._latest}")
        threshold, sign = decoding.threshold or 0.5, 1 if decoding.positive(np.ones(2)) else -1
        border = sign * math.log(threshold / (1 - threshold)) / self.rounded[0].unit
        return [f"return stream->logits[0] > {math.floor(np.clip(border, -2e9, 2e9))}L;"]
