"""The C that runs a model of windows over a signal of any length, in fixed memory.

A stream holds the latest window. Each new frame pushes the oldest out, and the network looks at the
window every `hop` frames, and once more at the end. It pools the results as `windows.pooled` does.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from brisknet import math as bm
from brisknet.data.decoding import Classes
from brisknet.data.encoding import Windowed
from brisknet.data.sequences.windows import LEAST_PROBABILITY
from brisknet.expressions import Traced
from brisknet.formats.c import columns, integers, sound
from brisknet.formats.c.members import Members
from brisknet.formats.c.source import (
    CHeader,
    Field,
    Lines,
    RealType,
    block,
    braced,
    elementwise,
    lines_of,
    listed,
    loop,
)
from brisknet.formats.portable import (
    ExportInputs,
    Symbol,
    frame_of,
    inputs_for,
    probabilities_of,
    shares_one_output,
)
from brisknet.model.formulas import ACTIVATIONS
from brisknet.model.integers import Grid, Rescaling, Rounded
from brisknet.model.model import Model

_WAITING = -2
_PUSH_SOUND = """
    int latest = {waiting};
    for (size_t i = 0; i < count; i++) {{
        stream->samples[++stream->sampled] = samples[i];
        if (stream->sampled == {length}) {{
            const int found = {heard}(stream);
            latest = found < 0 ? latest : found;
            stream->sampled -= {hop};
            memmove(stream->samples, stream->samples + {hop}, 2 * (stream->sampled + 1));
        }}
    }}
    return latest;
"""
_MEASURE = """
    if (!stream->is_measured) {{
        stream->measured += 1;
        for (size_t i = 0; i < {width}; i++) {{
            const float change = inputs[i] - stream->mean[i];
            stream->mean[i] += change / stream->measured;
            stream->squares[i] += change * (inputs[i] - stream->mean[i]);
        }}
        return {waiting};
    }}
    for (size_t i = 0; i < {width}; i++) {{
        const float spread = sqrtf(stream->squares[i] / stream->measured);
        inputs[i] -= stream->mean[i];
        if (spread > 1e-7f * fabsf(stream->mean[i])) inputs[i] /= spread;
    }}
"""


class Signature(NamedTuple):
    """A function that users call, and what the header's opening comment says of it."""

    declaration: str
    explanation: str

    @property
    def name(self) -> str:
        return self.declaration.partition("(")[0].split()[-1]


@dataclass(frozen=True)
class Streams:
    """Defines a header's stream and its functions, which work in the header's `memory`."""

    header: CHeader
    model: Model
    windows: Windowed
    members: Members
    rounded: Sequence[Rounded]

    @cached_property
    def grid(self) -> Grid | None:
        """That of the window, if everything from there to the class can be in integers."""
        if len(self.rounded) != 1 or self.rounded[0].is_embedded or self._is_measured:
            return None
        activation = "logistic" if self.model.decoding.width == 1 else "softmax"
        is_plain = self.model.members[0].topology.output_activation == activation
        is_fit = is_plain and isinstance(self.model.decoding, Classes)
        return self.rounded[0].grids[self.rounded[0].entry.name] if is_fit else None

    def fields(self) -> list[Field]:
        """Define the stream's type, and give what it adds to the header's `memory`."""
        width, mel = self.model.decoding.width, self.windows.sound
        kinds = ("int64_t", "int32_t", "int8_t") if self.grid else ("float",) * 3
        own = [
            Field.of(kinds[0], "sums", max(width, 2)),
            Field.of(kinds[1], self._latest, width),
            *(Field.of("uint32_t", name) for name in ("windows", "held", "fresh")),
            Field.of(kinds[2], "window", self.windows.width),
        ]
        if mel:
            own += [
                Field.of("size_t", "sampled"),
                Field.of("int16_t", "samples", mel.frame_samples + 1),
            ]
        if self._is_measured:
            own += [Field.of("int", "is_measured"), Field.of("float", "measured")]
            own += [Field.of("float", name, self._features) for name in ("mean", "squares")]
        spectrum = [Field.of("int32_t", "spectrum", 2 * mel.points)] if mel else []
        return [self.header.structure("stream", own), *spectrum]

    def define(self) -> list[Signature]:
        """Define the functions. The first takes a whole signal."""
        stream, mel = self._stream, self.windows.sound
        start = self._public("start", "void", stream, ["memset(stream, 0, sizeof *stream);"])
        push, pushed = self._define_push_pcm() if mel else self._define_push_frame()
        finish = self._public("finish", "int", stream, self._finishing())
        results = columns.decode(self.header, self._frame, self.model.decoding, self._kind)
        given = stream | {results.name: f"{results.kind} *"}
        of_results = self._public("results", "int", given, self._as_outputs() + results.body)
        whole = self._define_whole(start, push, finish, pushed)
        if self._is_measured:
            return [whole]
        self.header.macros["waiting"] = f"({_WAITING})"
        taken = "the next samples" if mel else "the next frame"
        return [
            whole,
            Signature(f"void {start}({listed(stream)})", "It readies a stream of your own."),
            Signature(
                f"int {push}({listed(stream | pushed)})",
                f"It takes {taken}. If that brings a new window, it returns {results.explanation}, "
                f"for that window alone. Otherwise it returns {self.header.macro('waiting')}.",
            ),
            Signature(
                f"int {finish}({listed(stream)})",
                "It ends the signal, and returns the same for all of it, or -1 if it was empty.",
            ),
            Signature(
                f"int {of_results}({listed(given)})",
                f"It writes the {results.name} of the latest window, or of all the signal once "
                "that is finished. It returns -1 before the first window.",
            ),
        ]

    @property
    def _is_measured(self) -> bool:
        """Whether a signal is standardised by itself, and so must be gone through twice."""
        return self.windows.framing.normalisation == "utterance"

    @property
    def _features(self) -> int:
        return len(self.windows.mean)

    @property
    def _latest(self) -> str:
        return "logits" if self.grid else "outputs"

    @property
    def _stream(self) -> dict[str, str]:
        return {"stream": f"{self.header.prefix}_stream *"}

    @property
    def _memory(self) -> str:
        return f"{self.header.prefix}_memory"

    @cached_property
    def _frame(self) -> ExportInputs:
        return inputs_for(frame_of(self.windows))

    @property
    def _kind(self) -> RealType:
        return columns.narrowest_type(self._frame, self.model.decoding)

    def _public(self, role: str, result: str, parameters: dict[str, str], body: Lines) -> str:
        define = self.header.function if self._is_measured else self.header.public
        return define(role, result, listed(parameters), body)

    def _private(self, role: str, body: Lines, **more: str) -> str:
        return self.header.function(role, "int", listed(self._stream | more), body)

    def _define_whole(
        self, start: str, push: str, finish: str, pushed: dict[str, str]
    ) -> Signature:
        if mel := self.windows.sound:
            name, given, pushing = "classify_pcm", pushed, [f"{push}(stream, samples, count);"]
            taken = f"`count` samples of one channel at {mel.rate:,} Hz"
            self.header.macros["rate"] = mel.rate
        else:
            counts = {"numbers": self._frame.number_count, "texts": len(self._frame.texts)}
            name, given = "classify_frames", pushed | {"count": "size_t"}
            frame = ", ".join(f"{each} + i * {counts[each]}" for each in pushed)
            pushing = loop("count", [f"if ({push}(stream, {frame}) == -1) return -1;"])
            taken = "`count` frames, one after another"
            self.header.macros |= {f"frame_{each}": count for each, count in counts.items()}
        body = [f"{listed(self._stream)} = &{self._memory}.stream;", f"{start}(stream);", *pushing]
        if self._is_measured:
            again = ["stream->sampled = 0;", "stream->samples[0] = 0;"] if mel else []
            body += [f"{finish}(stream);", "stream->is_measured = 1;", *again, *pushing]
        results = columns.decode(self.header, self._frame, self.model.decoding, self._kind)
        if isinstance(self.model.decoding, Classes):
            body.append(f"return {finish}(stream);")
        else:
            name, given = (
                name.replace("classify", "predict"),
                given | {results.name: f"{results.kind} *"},
            )
            ending = self._private(
                "results", self._as_outputs() + results.body, **{results.name: given[results.name]}
            )
            body += [f"{finish}(stream);", f"return {ending}(stream, {results.name});"]
        function = self.header.public(name, "int", listed(given), body)
        return Signature(
            f"int {function}({listed(given)})",
            f"It takes {taken}, and returns {results.explanation}. It returns -1 for none"
            f"{'' if mel else ', or for a number that the model cannot take'}.",
        )

    def _define_push_pcm(self) -> tuple[str, dict[str, str]]:
        mel = self.windows.sound
        assert mel
        sizes = {"length": mel.frame_samples, "hop": mel.hop_samples, "waiting": _WAITING}
        body = lines_of(_PUSH_SOUND.format(heard=self._heard, **sizes))
        given = {"samples": "const int16_t *", "count": "size_t"}
        return self._public("push_pcm", "int", self._stream | given, body), given

    def _define_push_frame(self) -> tuple[str, dict[str, str]]:
        given, width = columns.parameters_of(self._frame, self._kind), self._features
        body = [f"float inputs[{width}], *const work = {self._memory}.work;", "(void)work;"]
        if not self.windows.table:  # only a table's columns may have gaps
            body += loop(width, ["if (!isfinite(numbers[i])) return -1;"])
        body += columns.encode(self.header, self._frame, self._kind) + self._taking_inputs()
        return self._public("push_frame", "int", self._stream | given, body), given

    @cached_property
    def _heard(self) -> str:
        """The function that takes a frame from the stream's samples."""
        assert self.windows.sound
        header, width, frame = (
            self.header,
            self._features,
            sound.define_frames(self.header, self.windows.sound),
        )
        body = [
            f"int32_t frame[{width}];",
            f"{frame}(stream->samples, {self._memory}.spectrum, frame);",
        ]
        slopes, offsets = sound.UNIT / self.windows.scale, -self.windows.mean / self.windows.scale
        if not self.grid:
            inputs = Symbol("(float)frame[i]") * header.stored(slopes, "float") + header.stored(
                offsets, "float"
            )
            body += [f"float inputs[{width}];", *elementwise(width, "inputs[i] = {};", inputs)]
            return self._private("heard", body + self._taking_inputs())
        multipliers, shift, zero = Rescaling.of([slopes, offsets / sound.ONE], self.grid)
        factors, narrow = (
            header.integers("factors", multipliers),
            integers.define_narrowing(header, "int8_t"),
        )
        total = f"(int64_t)frame[i] * {factors}[i] + (int64_t){sound.ONE} * {factors}[i + {width}]"
        body += [
            f"int8_t codes[{width}];",
            *loop(width, [f"codes[i] = {narrow}({total}, {shift}, {zero});"]),
        ]
        return self._private("heard", [*body, f"return {self._take}(stream, codes);"])

    def _taking_inputs(self) -> Lines:
        """Give the statements that put the floats `inputs` into the window, and return."""
        width = self._features
        if self.grid:
            rounding = (
                f"{integers.define_rounding(self.header, self.grid)}(inputs, {width}, codes);"
            )
            return [f"int8_t codes[{width}];", rounding, f"return {self._take}(stream, codes);"]
        measuring = lines_of(_MEASURE.format(width=width, waiting=_WAITING)) * self._is_measured
        return [*measuring, f"return {self._take}(stream, inputs);"]

    @cached_property
    def _take(self) -> str:
        """The function that takes a frame, after any copies of the first that pad the signal."""
        framing, kind = self.windows.framing, "int8_t" if self.grid else "float"
        if not (framing.pad and framing.margins[0]):
            return self._append
        padding = braced(
            "if (!stream->held)", loop(framing.margins[0], [f"{self._append}(stream, frame);"])
        )
        return self._private(
            "take", [*padding, f"return {self._append}(stream, frame);"], frame=f"const {kind} *"
        )

    @cached_property
    def _append(self) -> str:
        framing, width, kept = (
            self.windows.framing,
            self._features,
            self.windows.width - self._features,
        )
        body = [
            f"memmove(stream->window, stream->window + {width}, {kept} * sizeof *frame);",
            f"memmove(stream->window + {kept}, frame, {width} * sizeof *frame);",
            f"if (stream->held < {framing.length}) stream->held++;",
            "stream->fresh++;",
            f"if (stream->held < {framing.length}) return {_WAITING};",
            f"if (stream->windows && stream->fresh < {framing.hop}) return {_WAITING};",
            f"return {self._look}(stream);",
        ]
        return self._private("append", body, frame=f"const {'int8_t' if self.grid else 'float'} *")

    @cached_property
    def _look(self) -> str:
        """The function that runs the networks on the window, and adds their results to the sums."""
        decoding, work = self.model.decoding, f"{self._memory}.work"
        if self.grid:
            body = [f"{self.members.logits}(stream->window, stream->logits, {work});"]
            body += loop(decoding.width, ["stream->sums[i] += stream->logits[i];"])
        else:
            body = [f"{self.members.outputs}(stream->window, {work}, stream->outputs);"]
            body += self._pooling()
        return self._private(
            "look", [*body, "stream->windows++;", "stream->fresh = 0;", *self._verdict()]
        )

    def _pooling(self) -> Lines:
        """Give the statements that add the latest outputs to the sums, or their logarithms."""
        decoding = self.model.decoding
        if not isinstance(decoding, Classes):
            return loop(decoding.width, ["stream->sums[i] += stream->outputs[i];"])
        if shares_one_output(decoding):
            second = probabilities_of(decoding, Symbol("stream->outputs[0]"))
            shares = bm.where(Symbol("i") > 0, second, 1 - second)
        else:
            shares = probabilities_of(decoding, Symbol("stream->outputs[i]"))
        terms = bm.log(bm.maximum(shares, LEAST_PROBABILITY))
        return elementwise(len(decoding.labels), "stream->sums[i] += {};", terms)

    def _finishing(self) -> Lines:
        framing, mel, decoding = self.windows.framing, self.windows.sound, self.model.decoding
        again = f"{self._append}(stream, stream->window + {self.windows.width - self._features});"
        lines = Lines()
        if mel:
            is_first = (
                "!stream->held"
                + " && (stream->is_measured || !stream->measured)" * self._is_measured
            )
            silence = f"while (stream->sampled < {mel.frame_samples}) "
            silence += "stream->samples[++stream->sampled] = 0;"
            lines += braced(
                f"if (stream->sampled && {is_first})", [silence, f"{self._heard}(stream);"]
            )
        lines.append("if (!stream->held) return -1;")
        lines += loop(framing.margins[1], [again]) if framing.pad and framing.margins[1] else []
        lines.append(f"while (!stream->windows) {again}")
        lines.append(f"if (stream->fresh) {self._look}(stream);")
        if self.grid:
            mean = "stream->logits[i] = (int32_t)(stream->sums[i] / (int64_t)stream->windows);"
            return [*lines, *loop(decoding.width, [mean]), *self._verdict()]
        means, count, place = (
            Symbol("stream->sums[i]") / Symbol("(float)stream->windows"),
            decoding.width,
            "i",
        )
        if isinstance(decoding, Classes):
            means, count = bm.exp(means) / bm.sum(bm.exp(means)), len(decoding.labels)
            place = "0" if shares_one_output(decoding) else "i"  # the second is written last
        return [
            *lines,
            *elementwise(count, f"stream->outputs[{place}] = {{}};", means),
            *self._verdict(),
        ]

    def _verdict(self) -> Lines:
        decoding = self.model.decoding
        if not (self.grid and isinstance(decoding, Classes) and shares_one_output(decoding)):
            return columns.verdict(decoding, f"stream->{self._latest}")
        threshold, sign = decoding.threshold or 0.5, 1 if decoding.positive(np.ones(2)) else -1
        border = sign * math.log(threshold / (1 - threshold)) / self.rounded[0].unit
        return [f"return stream->logits[0] > {math.floor(np.clip(border, -2e9, 2e9))}L;"]

    def _as_outputs(self) -> Lines:
        """Give the statements that make `outputs` of what the stream holds."""
        lines, width = ["if (!stream->windows) return -1;"], self.model.decoding.width
        if not self.grid:
            return [*lines, "const float *const outputs = stream->outputs;"]
        activation = ACTIVATIONS[self.model.members[0].topology.output_activation]
        logits = Symbol("(float)stream->logits[i]") * self.rounded[0].unit
        outputs = elementwise(width, "outputs[i] = {};", Traced(activation.of(logits.expression)))
        return [*lines, f"float outputs[{width}];", *block(outputs)]
