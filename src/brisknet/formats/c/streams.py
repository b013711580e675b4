"""The C functions that take a signal of any length in fixed memory, whole or as it comes.

They make frames of samples or of columns, and hand those to the stream's `SlidingWindow`.
"""

from dataclasses import dataclass
from functools import cached_property

from brisknet.data.decoding import Classes
from brisknet.data.encoding import Windowed
from brisknet.data.sequences.framing import LogMel
from brisknet.formats.c import columns, integers, sound
from brisknet.formats.c.sliding import WAITING, SlidingWindow
from brisknet.formats.c.source import (
    CHeader,
    Field,
    Lines,
    RealType,
    Signature,
    braced,
    elementwise,
    lines_of,
    listed,
    loop,
)
from brisknet.formats.portable import ExportInputs, Symbol, frame_of, inputs_for
from brisknet.model.integers import Rescaling

_SAMPLES = {"samples": "const int16_t *", "count": "size_t"}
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


@dataclass(frozen=True)
class Streams:
    """Defines a header's stream and its functions, which work in the header's `memory`."""

    header: CHeader
    encoding: Windowed
    window: SlidingWindow

    def fields(self) -> list[Field]:
        """Define the stream's type, and give what it adds to the header's `memory`."""
        own, mel = self.window.fields(), self.encoding.sound
        if mel:
            own.append(Field.of("size_t", "sampled"))
            own.append(Field.of("int16_t", "samples", mel.frame_samples + 1))
        if self._is_measured:
            own += [Field.of("int", "is_measured"), Field.of("float", "measured")]
            own += [Field.of("float", name, self._features) for name in ("mean", "squares")]
        spectrum = [Field.of("int32_t", "spectrum", 2 * mel.points)] if mel else []
        return [self.header.structure("stream", own), *spectrum]

    def define(self) -> list[Signature]:
        """Define the functions. The first takes a whole signal."""
        mel, results = self.encoding.sound, self._results
        start = self._step("start", {}, ["memset(stream, 0, sizeof *stream);"], "void")
        push = self._push_pcm(mel) if mel else self._push_frame()
        finish = self._step("finish", {}, self._last_frame() + self.window.finishing())
        given = {results.name: f"{results.kind} *"}
        of_results = self._step("results", given, self.window.as_outputs() + results.body)
        whole = self._whole(start.name, push.name, finish.name, of_results.name)
        if self._is_measured:
            return [whole]
        self.header.macros["waiting"] = f"({WAITING})"
        return [
            whole,
            start.explained("It readies a stream of your own."),
            push.explained(
                f"It takes the next {'samples' if mel else 'frame'}. If that brings a new window, "
                f"it returns the same for that window alone, and otherwise "
                f"{self.header.macro('waiting')}."
            ),
            finish.explained("It ends the signal, and returns the same for all of it."),
            of_results.explained(
                f"It writes the {results.name} of the latest window, or of all the signal once "
                "that is finished. It returns -1 before the first window."
            ),
        ]

    @property
    def _is_measured(self) -> bool:
        """Whether a signal is standardised by itself, and so must be gone through twice."""
        return self.encoding.framing.normalisation == "utterance"

    @property
    def _features(self) -> int:
        return len(self.encoding.mean)

    @property
    def _memory(self) -> str:
        return f"{self.header.prefix}_memory"

    @cached_property
    def _frame(self) -> ExportInputs:
        return inputs_for(frame_of(self.encoding))

    @property
    def _kind(self) -> RealType:
        return columns.narrowest_type(self._frame, self.window.model.decoding)

    @cached_property
    def _results(self) -> columns.Results:
        return columns.decode(self.header, self._frame, self.window.model.decoding, self._kind)

    def _step(
        self, role: str, given: dict[str, str], body: Lines, result: str = "int"
    ) -> Signature:
        """Define a function of a stream, which is of no use to users if signals must be whole."""
        parameters = listed(self.window.stream | given)
        if not self._is_measured:
            return self.header.public(role, result, parameters, body)
        return Signature(result, self.header.function(role, result, parameters, body), parameters)

    def _whole(self, start: str, push: str, finish: str, of_results: str) -> Signature:
        if mel := self.encoding.sound:
            kind, given, pushing = "pcm", dict(_SAMPLES), [f"{push}(stream, samples, count);"]
            text = f"It takes `count` samples of one channel at {mel.rate:,} Hz"
            self.header.macros["rate"] = mel.rate
        else:
            kind, given = "frames", columns.parameters_of(self._frame, self._kind)
            counts = {"numbers": self._frame.number_count, "texts": len(self._frame.texts)}
            frame = ", ".join(f"{each} + i * {counts[each]}" for each in given)
            pushing = loop("count", [f"if ({push}(stream, {frame}) == -1) return -1;"])
            text, given["count"] = "It takes `count` frames, one after another", "size_t"
            self.header.macros |= {f"frame_{each}": count for each, count in counts.items()}
        body = [f"{listed(self.window.stream)} = &{self._memory}.stream;", f"{start}(stream);"]
        if self._is_measured:
            again = ["stream->sampled = 0;", "stream->samples[0] = 0;"] if mel else []
            body += [*pushing, f"{finish}(stream);", "stream->is_measured = 1;", *again]
        results, role, ending = self._results, "classify", [f"return {finish}(stream);"]
        if not isinstance(self.window.model.decoding, Classes):
            role, given[results.name] = "predict", f"{results.kind} *"
            ending = [f"{finish}(stream);", f"return {of_results}(stream, {results.name});"]
        whole = self.header.public(f"{role}_{kind}", "int", listed(given), body + pushing + ending)
        text += f", and returns {results.explanation}. It returns -1 if there are none"
        text += "." if mel else ", or for a number that the model cannot take."
        return whole.explained(text)

    def _push_pcm(self, mel: LogMel) -> Signature:
        sizes = {"length": mel.frame_samples, "hop": mel.hop_samples, "waiting": WAITING}
        body = lines_of(_PUSH_SOUND.format(heard=self._heard, **sizes))
        return self._step("push_pcm", _SAMPLES, body)

    def _push_frame(self) -> Signature:
        body = [
            f"float inputs[{self._features}], *const work = {self._memory}.work;",
            "(void)work;",
        ]
        if not self.encoding.table:  # only a table's columns may have gaps
            body += loop(self._features, ["if (!isfinite(numbers[i])) return -1;"])
        body += columns.encode(self.header, self._frame, self._kind) + self._taking_inputs()
        return self._step("push_frame", columns.parameters_of(self._frame, self._kind), body)

    @cached_property
    def _heard(self) -> str:
        """The function that makes a frame of the stream's samples, and takes it."""
        assert self.encoding.sound
        header, width, grid = self.header, self._features, self.window.grid
        framing = sound.define_frames(header, self.encoding.sound)
        body = [f"int32_t frame[{width}];"]
        body.append(f"{framing}(stream->samples, {self._memory}.spectrum, frame);")
        slopes, offsets = (
            sound.UNIT / self.encoding.scale,
            -self.encoding.mean / self.encoding.scale,
        )
        if self._is_measured or not grid:
            slope, offset = (header.stored(each, "float") for each in (slopes, offsets))
            scaling = elementwise(
                width, "inputs[i] = {};", Symbol("(float)frame[i]") * slope + offset
            )
            body += [f"float inputs[{width}];", *scaling, *self._taking_inputs()]
        else:
            multipliers, shift, zero = Rescaling.of([slopes, offsets / sound.ONE], grid)
            by, narrow = (
                header.integers("factors", multipliers),
                integers.define_narrowing(header, "int8_t"),
            )
            total = f"(int64_t)frame[i] * {by}[i] + (int64_t){sound.ONE} * {by}[i + {width}]"
            body += self._taking_codes(
                loop(width, [f"codes[i] = {narrow}({total}, {shift}, {zero});"])
            )
        return self.window.function("heard", body)

    def _taking_inputs(self) -> Lines:
        """Give the statements that put the floats `inputs` into the window, and return."""
        lines = lines_of(_MEASURE.format(width=self._features, waiting=WAITING)) * self._is_measured
        if not (grid := self.window.grid):
            return [*lines, f"return {self.window.take}(stream, inputs);"]
        rounding = integers.define_rounding(self.header, grid)
        return lines + self._taking_codes([f"{rounding}(inputs, {self._features}, codes);"])

    def _taking_codes(self, filling: Lines) -> Lines:
        taking = f"return {self.window.take}(stream, codes);"
        return [f"int8_t codes[{self._features}];", *filling, taking]

    def _last_frame(self) -> Lines:
        """Give the statements that fill up a sound with silence, if it is shorter than a frame."""
        if not (mel := self.encoding.sound):
            return []
        is_short = "stream->sampled && !stream->held"
        is_short += " && (stream->is_measured || !stream->measured)" * self._is_measured
        silence = ["stream->samples[++stream->sampled] = 0;"]
        filling = braced(f"while (stream->sampled < {mel.frame_samples})", silence)
        return braced(f"if ({is_short})", [*filling, f"{self._heard}(stream);"])
