"""Sequences as a model's inputs, and as examples to score it on."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.api.inputs.examples import Examples
from brisknet.api.inputs.images import as_classes
from brisknet.api.inputs.sources import DataFile
from brisknet.api.inputs.targets import TargetColumns, targets_in
from brisknet.api.scores import Scores
from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Predictor
from brisknet.data.dataset import Dataset
from brisknet.data.decoding import Classes, Decoding, Regression
from brisknet.data.encoding import Windowed
from brisknet.data.sequences.source import SequenceSource, rows_source, table_source
from brisknet.data.sequences.windows import Framed, pooled, windows_for
from brisknet.errors import BrisknetError

_WINDOWS_AT_ONCE = 1 << 15
_OF_FRAMES = {"rows": "frames", "accuracy": "frame_accuracy", "rmse": "frame_rmse"}


@dataclass(frozen=True, eq=False)
class WindowExamples(Examples):
    """Windows of sequences with their labels. A sequence that has one label counts as one row."""

    framed: Framed
    samples: NDArray[np.int64]

    def __len__(self) -> int:
        if self.framed.labelled == "frame":
            return len(self.samples)
        return int(np.count_nonzero(np.diff(self.framed.spans.bounds(self.samples))))

    def scores(self, predictor: Predictor, hardware: Hardware) -> dict[str, Any]:
        framed, decoding = self.framed, predictor.model.decoding
        assert framed.labels is not None and framed.labelled
        by_frame, by_sequence = Scores(decoding), Scores(decoding)
        for samples in self._whole_sequences():
            answers = framed.spread(framed.labels, framed.labelled, samples)
            parts = by_frame.adding(predictor.parts_at(framed.rows, samples, hardware), answers)
            if framed.labelled == "sequence":
                owners, counts = np.unique(framed.spans.owners(samples), return_counts=True)
                parts = by_sequence.adding(pooled(decoding, parts, counts), framed.labels[owners])
            deque(parts, maxlen=0)
        if framed.labelled == "frame":
            return by_frame.figures()
        figures = by_frame.figures()
        return by_sequence.figures() | {
            new: figures[old] for old, new in _OF_FRAMES.items() if old in figures
        }

    def dataset(self, decoding: Decoding) -> Dataset:
        return self.framed.dataset(decoding).select(self.samples)

    def only(self, samples: NDArray[np.int64]) -> "WindowExamples":
        return replace(self, samples=samples)

    def sample(self, count: int) -> "WindowExamples":
        if count >= len(self.samples):
            return self
        bounds = np.unique(self.framed.spans.bounds(self.samples))
        order = np.random.default_rng(0).permutation(len(bounds) - 1)
        chosen = np.sort(order[: np.cumsum(np.diff(bounds)[order]).searchsorted(count) + 1])
        return self.only(
            np.concatenate([self.samples[bounds[at] : bounds[at + 1]] for at in chosen])
        )

    def _whole_sequences(self) -> Iterator[NDArray[np.int64]]:
        bounds = self.framed.spans.bounds(self.samples)
        cuts = bounds[bounds.searchsorted(np.arange(0, len(self.samples), _WINDOWS_AT_ONCE))]
        return (self.samples[first:stop] for first, stop in pairwise(np.union1d(cuts, bounds[-1:])))


def source_for(file: DataFile, encoding: Windowed, decoding: Decoding) -> SequenceSource:
    """Open the sequences that a model is to predict from."""
    if encoding.steps and not file.holds_sequences(stacked=True):
        return rows_source(file.read_for(encoding.steps, decoding), encoding.steps, None)
    if not encoding.table:
        return file.sequences_for(encoding)
    table = file.read_for(encoding.table, decoding, encoding.timing.group)
    return table_source(table, encoding.table.encode(table), encoding.timing, None)


def examples_for(
    file: DataFile, encoding: Windowed, decoding: Decoding, names: Sequence[str]
) -> WindowExamples:
    if encoding.table:
        table = file.read_for(encoding.table, decoding, encoding.timing.group)
        labels = every_label(targets_in(file, table, decoding, names), decoding)
        source = table_source(table, encoding.table.encode(table), encoding.timing, labels)
        framed = windows_for(source, encoding)
    elif encoding.steps and not file.holds_sequences(stacked=True):
        table = file.read_for(encoding.steps, decoding)
        labels = every_label(targets_in(file, table, decoding, names), decoding)
        framed = windows_for(rows_source(table, encoding.steps, labels), encoding)
    else:
        framed = windows_for(file.sequences_for(encoding, names or decoding.names), encoding)
        framed = replace(framed, labels=_labels_like(framed, decoding, file))
    return WindowExamples(framed, framed.samples)


def every_label(answers: TargetColumns, decoding: Decoding) -> NDArray[Any]:
    if not isinstance(answers.rows, slice):
        raise BrisknetError(
            f"{answers.columns[0].source}: leaving out rows would join frames that lie apart, so "
            "windows need a target in every row"
        )
    return answers.values(decoding)


def _labels_like(framed: Framed, decoding: Decoding, file: DataFile) -> NDArray[Any]:
    labels, source = framed.labels, str(file.labels or file.path)
    assert labels is not None
    if isinstance(decoding, Regression):
        return as_quantities(labels, source)
    if not isinstance(decoding, Classes):
        raise BrisknetError(f"the model gives several labels at once, and {source} has one")
    are_alike = (labels.dtype.kind in "OU") == (decoding.labels.dtype.kind in "OU")
    if are_alike and np.isin(framed.distinct_labels().tolist(), decoding.labels).all():
        return labels
    return as_classes(labels, decoding, partial(_error, framed, file))


def as_quantities(labels: NDArray[Any], source: str) -> NDArray[np.float64]:
    try:
        return labels.astype(np.float64, copy=False)
    except ValueError as error:
        raise BrisknetError(f"{source}: a quantity's labels must be numbers: {error}") from None


def _error(framed: Framed, file: DataFile, where: NDArray[np.bool_], problem: str) -> BrisknetError:
    first = int(where.argmax())
    if framed.labelled == "frame":
        first = int(np.cumsum(framed.lengths).searchsorted(first, side="right"))
    if not file.labels and framed.labelled == "sequence":  # so they were taken from names
        problem += f". If its labels are in another file, give that with {file.labels_flag}."
    return BrisknetError(f"{file.labels or file.path}, sequence {framed.names[first]}: {problem}")
