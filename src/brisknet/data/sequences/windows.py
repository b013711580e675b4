"""Cutting sequences into windows of frames, and pooling the windows' outputs for each sequence.

The sequences are laid end to end in one array. A window is a view of it, and is never copied out.
At a long gap in a table's time both sides are padded, so that no window joins what lay far apart.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.arrays import Moments, Norms, as_float32, is_finite
from brisknet.data.dataset import Dataset, Spans
from brisknet.data.decoding import Classes, Decoding, lenient_targets
from brisknet.data.encoding import Windowed
from brisknet.data.features import RawRows
from brisknet.data.messages import counted, first_few
from brisknet.data.scales import SignalLevels
from brisknet.data.scratch import Spool, in_pieces, joined
from brisknet.data.sequences.framing import Framing, Per
from brisknet.data.sequences.source import Sequence, SequenceSource
from brisknet.data.table import distinct
from brisknet.data.targets import MOST_CLASSES
from brisknet.data.timing.steps import long_gaps
from brisknet.errors import BrisknetError
from brisknet.events import remark

_FRAMES_IN_A_BATCH = 1 << 15
_HOPS_IN_A_WINDOW = 4
LEAST_PROBABILITY = 1e-30
_SAME_PERIOD = 0.02
"""A period is a whole number of samples, so it differs a little between sample rates."""


@dataclass(frozen=True, eq=False)
class Framed:
    """Sequences cut into windows, each of which is one row of a network's inputs."""

    encoding: Windowed
    rows: RawRows
    spans: Spans
    names: list[str]
    lengths: NDArray[np.int64]
    """The number of frames in each sequence, before any padding."""
    labelled: Per | None = None
    labels: NDArray[Any] | None = None
    """One for each sequence, or for each frame in turn."""
    seams: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    """The rows that straddle a gap in time, and so are no samples."""
    table_rows: NDArray[np.intp] | None = None
    """The row that each frame in turn came from, if the source is a table."""

    @cached_property
    def samples(self) -> NDArray[np.int64]:
        samples, hop = self.spans.samples(), self.encoding.framing.hop
        if hop > 1:
            owners = self.spans.owners(samples)
            places = samples - self.spans.starts[owners]
            samples = samples[(places % hop == 0) | (places == self.spans.counts[owners] - 1)]
        return np.setdiff1d(samples, self.seams, True) if len(self.seams) else samples

    @property
    def counts(self) -> NDArray[np.intp]:
        """The samples in each sequence."""
        return np.diff(self.spans.bounds(self.samples))

    def frames_of(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Find the frame that each row stands for, counted within its sequence."""
        owners = self.spans.owners(rows)
        starts = self.spans.starts[owners]
        skipped = self.seams.searchsorted(rows) - self.seams.searchsorted(starts)
        frames = rows - starts - skipped + self.encoding.framing.first_frame
        return np.asarray(np.minimum(frames, self.lengths[owners] - 1))

    def spread(self, values: NDArray[Any], per: Per, rows: NDArray[np.int64]) -> NDArray[Any]:
        """Turn a value for each sequence or each frame into one for each of these rows."""
        owners = self.spans.owners(rows)
        if per == "sequence":
            return values[owners]
        return np.asarray(values[self._first_frames[owners] + self.frames_of(rows)])

    def dataset(self, decoding: Decoding) -> Dataset:
        assert self.labels is not None and self.labelled
        labels, spans = self.labels, self.spans
        encoded = joined(lenient_targets(decoding, labels[each]) for each in in_pieces(len(labels)))
        if self.labelled == "sequence" and isinstance(decoding, Classes):
            spans = replace(spans, labels=decoding.numbers(labels))
        targets = self.for_every_row(encoded, self.labelled)
        return Dataset(self.rows, targets, None, self.samples, spans=spans)

    def unlabelled(self) -> Dataset:
        return Dataset(self.rows, np.zeros(0), None, self.samples, spans=self.spans)

    def for_every_row(self, values: NDArray[Any], per: Per) -> NDArray[Any]:
        pieces = (np.arange(each.start, each.stop) for each in in_pieces(len(self.rows)))
        return joined(self.spread(values, per, each) for each in pieces)

    def as_clips(self, has_own_window: bool) -> "Framed":
        """Space the windows as suits a convolutional network, which pools within each itself."""
        framing = self.encoding.framing
        if self.labelled == "sequence":
            spaced = replace(framing, hop=-(-framing.length // _HOPS_IN_A_WINDOW))
            return replace(self, encoding=replace(self.encoding, framing=spaced))
        if not has_own_window:
            raise BrisknetError(
                "Each frame has a label, so say how many frames the network is to see at once: "
                "--window 64, or Windows(X, 64) in Python."
            )
        return self

    def distinct_labels(self) -> NDArray[Any]:
        assert self.labels is not None
        pieces = [np.unique(self.labels[each]) for each in in_pieces(len(self.labels))]
        return np.unique(np.concatenate(pieces))

    def classes(self) -> NDArray[Any]:
        """List the classes. Frames' class numbers that never occur count too.

        A speech decoder finds a phone's posterior by its number.
        """
        labels = self.distinct_labels()
        are_numbered = self.labelled == "frame" and labels.dtype.kind in "iu" and labels[0] >= 0
        if are_numbered and labels[-1] < min(MOST_CLASSES, 4 * len(labels)):
            return np.arange(labels[-1] + 1)
        return labels

    @cached_property
    def _first_frames(self) -> NDArray[np.int64]:
        return np.cumsum(self.lengths) - self.lengths


def learn_windows(
    source: SequenceSource,
    framing: Framing,
    norms: Norms | None = None,
    levels: SignalLevels | None = None,
    expects_short: bool = False,
) -> Framed:
    """Cut a source into windows in one pass, which also finds the norms unless given."""
    store = _FrameStore(framing, 4 * source.floats, None if norms is None else len(norms.mean))
    moments: Moments | None = None
    for sequence in source.read():
        store.add(sequence, source.labelled)
        if levels:
            levels.add(sequence.frames)
        if norms is None and framing.normalisation == "file":
            own = Moments.of(sequence.frames)
            moments = moments.merged(own) if moments else own
    if store.width is None or not store.names:
        raise BrisknetError(f"{source.name} holds no sequences")
    if store.short and not (expects_short or framing.hop > 1):
        remark(
            f"{source.name}: padded {counted(len(store.short), 'sequence')} to the window's "
            f"{framing.length:,} frames, by repeating the last: {first_few(store.short)}"
        )
    norms = norms or (moments.norms() if moments else Norms.neutral(store.width))
    framing = replace(framing, period=source.period if source.states_period else None)
    encoding = Windowed(framing, *norms, source.labelled or "frame", source.sound)
    return replace(store.framed(encoding, source.labelled), table_rows=source.table_rows)


def require_same_kind(source: SequenceSource, encoding: Windowed) -> None:
    """Refuse sound for a model of features, the reverse, and features of another frame period."""
    if source.sound and not encoding.sound:
        raise BrisknetError(f"{source.name} holds sound, and the model was trained on features")
    if encoding.sound and not source.sound:
        raise BrisknetError(f"the model takes sound files, and {source.name} holds features")
    period = encoding.framing.period
    if period and source.states_period and abs(source.period / period - 1) > _SAME_PERIOD:
        raise BrisknetError(
            f"{source.name} has a frame every {source.period:.3g} s, and the model was trained on "
            f"one every {period:.3g} s. Make the features as training's were made."
        )


def windows_for(source: SequenceSource, encoding: Windowed, checks_scale: bool = True) -> Framed:
    """Cut a source into windows as a trained model takes them."""
    norms = Norms(encoding.mean, encoding.scale)
    levels = SignalLevels(*norms, of_sound=bool(encoding.sound)) if checks_scale else None
    framed = learn_windows(source, encoding.framing, norms, levels)
    if levels:
        levels.require_alike(source.name)
    return replace(framed, encoding=encoding)


def in_batches(source: SequenceSource, encoding: Windowed) -> Iterator[Framed]:
    """Cut a source into a trained model's windows, a few sequences at a time.

    The first batch shows their scale. A later one may be a quiet class.
    """
    for number, batch in enumerate(_batched(source.read())):
        yield windows_for(replace(source, read=batch.__iter__, floats=0), encoding, number == 0)


def pooled(
    decoding: Decoding, parts: Iterable[NDArray[np.float32]], counts: NDArray[Any]
) -> Iterator[NDArray[np.float32]]:
    """Pool the windows' outputs, which come in parts, and give each sequence's once it has ended.

    `counts` has the windows of each sequence. The class is the one with the highest sum of
    log-probabilities. Its probability comes from their mean, since windows that overlap are far
    from independent. Other outputs are averaged.
    """
    ends, first, done = np.cumsum(counts), 0, 0
    carried: Any = 0.0  # the sum so far, of a sequence that goes on in the next part
    for outputs in parts:
        stop = first + len(outputs)
        ended = int(ends.searchsorted(stop, side="right"))
        starts = np.append(first, ends[done:ended]) - first
        sums = np.add.reduceat(
            _terms(decoding, outputs), starts[starts < len(outputs)], dtype=float
        )
        sums[0] += carried
        carried = sums[-1] if len(sums) > ended - done else 0.0
        if ended > done:
            yield _from_means(decoding, sums[: ended - done] / counts[done:ended, None])
        first, done = stop, ended


def _batched(sequences: Iterable[Sequence]) -> Iterator[list[Sequence]]:
    """Group sequences. There is always a first group, so that an empty source is noticed."""
    batch, frames = list[Sequence](), 0
    for sequence in sequences:
        if frames >= _FRAMES_IN_A_BATCH:
            yield batch
            batch, frames = [], 0
        batch.append(sequence)
        frames += len(sequence.frames)
    yield batch


class _FrameStore:
    """Checks, normalises and pads sequences, and appends them to one array."""

    def __init__(self, framing: Framing, expected_bytes: int, width: int | None) -> None:
        self._framing, self.width = framing, width
        self._frames, self._labels = Spool.for_features(expected_bytes), Spool.for_labels()
        self.names: list[str] = []
        self.short: list[str] = []
        """The sequences that were too short for a window."""
        self._stored: list[int] = []
        self._total = 0
        self._seams = [np.zeros(0, np.int64)]
        self._lengths: list[int] = []
        self._own_labels: list[Any] = []
        self._groups: list[str | None] = []

    def add(self, sequence: Sequence, labelled: Per | None) -> None:
        framing, frames = self._framing, self._checked(sequence)
        self._lengths.append(len(frames))
        if framing.normalisation == "utterance":
            mean, scale = Moments.of(frames).norms()
            frames = as_float32((frames - mean) / scale)
        if sequence.times is not None:
            frames = self._parted(frames, long_gaps(sequence.times, framing.length))
        if framing.pad:
            frames = np.pad(frames, (framing.margins, (0, 0)), mode="edge")
        elif len(frames) < framing.length:
            self.short.append(sequence.name or sequence.place)
            frames = np.pad(frames, ((0, framing.length - len(frames)), (0, 0)), mode="edge")
        self._frames.add(frames)
        self._stored.append(len(frames))
        self._total += len(frames)
        self.names.append(sequence.name)
        self._groups.append(sequence.group)
        if labelled == "frame":
            self._labels.add(sequence.labels)
        elif labelled:
            self._own_labels.append(sequence.labels)

    def framed(self, encoding: Windowed, labelled: Per | None) -> Framed:
        length, stored = self._framing.length, np.array(self._stored, np.int64)
        groups = None if self._groups[0] is None else distinct(self._groups)[1]
        spans = Spans(np.cumsum(stored) - stored, stored - length + 1, length - 1, groups)
        rows = RawRows.windows(self._frames.array(), length, encoding.mean, encoding.scale)
        labels = self._labels.array() if labelled == "frame" else np.array(self._own_labels)
        lengths = np.array(self._lengths, np.int64)
        own, seams = labels if labelled else None, np.concatenate(self._seams)
        return Framed(encoding, rows, spans, self.names, lengths, labelled, own, seams)

    def _parted(self, frames: NDArray[np.float32], gaps: NDArray[np.intp]) -> NDArray[np.float32]:
        """Repeat the frames beside each gap, so that a frame's window keeps to its own side."""
        framing, (before, after) = self._framing, self._framing.margins
        if not framing.pad:  # the frames at the ends have no windows of their own
            gaps = gaps[(gaps > before) & (gaps < len(frames) - after)]
        repeats = np.ones(len(frames), np.intp)
        repeats[gaps - 1] += after
        repeats[gaps] += before
        firsts = self._total + gaps - framing.first_frame + (before + after) * np.arange(len(gaps))
        self._seams.append(np.add.outer(firsts, np.arange(before + after)).ravel())
        return np.repeat(frames, repeats, axis=0)

    def _checked(self, sequence: Sequence) -> NDArray[np.float32]:
        frames, place = as_float32(sequence.frames), sequence.place
        if not len(frames):
            raise BrisknetError(f"{place} is empty. Leave it out.")
        self.width = frames.shape[1] if self.width is None else self.width
        if frames.shape[1] != self.width or not self.width:
            raise BrisknetError(
                f"{place} has {frames.shape[1]:,} features in a frame, "
                f"where {self.width or 'some'} {'is' if self.width == 1 else 'are'} needed"
            )
        if not is_finite(frames):
            frame, feature = np.argwhere(~np.isfinite(frames))[0]
            raise BrisknetError(
                f"{place}: frame {frame}, feature {feature} (counting from 0) is NaN or infinite"
            )
        return frames


def _terms(decoding: Decoding, outputs: NDArray[np.float32]) -> NDArray[Any]:
    if not isinstance(decoding, Classes):
        return outputs
    return np.asarray(np.log(decoding.probabilities(outputs).clip(LEAST_PROBABILITY)))


def _from_means(decoding: Decoding, means: NDArray[np.float64]) -> NDArray[np.float32]:
    if not isinstance(decoding, Classes):
        return means.astype(np.float32)
    probabilities = np.exp(means)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return np.ascontiguousarray(probabilities[:, -decoding.width :], np.float32)
