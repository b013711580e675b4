"""Windows of frames, as the X of an estimator."""

import os
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from itertools import chain
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from brisknet.allowed import one_of
from brisknet.backends.hardware import Hardware
from brisknet.backends.predictor import Finish, Predictor
from brisknet.config.models import Normalisation
from brisknet.data.arrays import Norms
from brisknet.data.encoding import ByColumn, Windowed
from brisknet.data.frames import column_names, has_columns
from brisknet.data.primitives import Standardised
from brisknet.data.sequences.defaults import framing_of_clips, window_for
from brisknet.data.sequences.framing import Framing, LogMel, Per
from brisknet.data.sequences.listing import CLASS_FROM_NAME
from brisknet.data.sequences.reading import open_sequences
from brisknet.data.sequences.source import (
    Sequence,
    SequenceSource,
    rows_source,
    table_source,
    times_in_order,
    without_clocks,
)
from brisknet.data.sequences.wav import common_rate
from brisknet.data.sequences.windows import (
    Framed,
    in_batches,
    learn_windows,
    pooled,
    require_same_kind,
    windows_for,
)
from brisknet.data.timing.timeline import Timing
from brisknet.errors import BrisknetError
from brisknet.estimators import inputs
from brisknet.events import remark

_MOST_REMARKS = 5
"""A long list of paths may have the same to say of each."""


@dataclass(frozen=True, eq=False, repr=False)
class Windows:
    """Sequences, given as X, which a network sees a few frames at a time. No window is copied.

    y then has a label for each sequence, or an array with one for each frame of each sequence, or
    is left out if the files have labels. A fitted model also takes bare sequences.

    Parameters
    ----------
    sequences : array, list of arrays, path or list of paths
        Arrays of (frames, features) or (frames,); or sound, HTK, pfile or .ts files or a folder.
        A data frame's column of time is no input.
    window : int, default=9
        The frames in a window; for .ts files, 80% of a series; for a convolutional network, enough
        for nearly every sequence. A fitted model has its own.
    label_offset : int, default=None
        Which frame, from 0, gives a window its label; by default the middle one.
    normalise : "file", "utterance" or "none", default="file"
        Standardise each feature over all the frames, within each sequence, or not at all.
    pad : bool, default=False
        Repeat each sequence's first and last frames, so that every frame has a window.
    bands : int, default=17
        The bands in the log-mel frames that are made of sound.
    labels : path, default=None
        A file of labels, for sequences that come from a path.
    target : str, default=None
        The column of labels, if that file is a table with several that could be.
    per : "frame" or "sequence", default=None
        Predict a list with an array for each sequence, or one value for each. The default is as
        the labels were in training.

    Examples
    --------
    >>> import numpy as np
    >>> from brisknet import MLPClassifier, Windows
    >>> slow, fast = np.sin(np.arange(200) / 8), np.sin(np.arange(200))
    >>> model = MLPClassifier(solver="lbfgs", random_state=0)
    >>> model.fit(Windows([slow, fast]), ["slow", "fast"]).predict([fast[50:]]).tolist()
    ['fast']
    """

    sequences: Any
    window: int | None = None
    _: KW_ONLY
    label_offset: int | None = None
    normalise: Normalisation | None = None
    pad: bool | None = None
    bands: int | None = None
    labels: str | os.PathLike[str] | None = None
    target: str | None = None
    per: Per | None = None

    def __post_init__(self) -> None:
        one_of(None, *get_args(Per)).check("per", self.per)


@dataclass(frozen=True, eq=False)
class SeriesInRows:
    """A matrix or a data frame, given as `Windows.sequences`, with a whole series in each row."""

    rows: Any

    @property
    def steps(self) -> ByColumn:
        """The encoding that takes all of its columns, by their names if they have any."""
        columns = inputs.table(self.rows, "X").columns
        same = tuple(Standardised(name, 0, 1) for name in columns)
        return ByColumn.scaling(same, named=bool(column_names(self.rows)))

    def source(self, learnt: ByColumn | None) -> SequenceSource:
        steps = learnt if learnt and column_names(self.rows) else self.steps
        return rows_source(*inputs.matched(self.rows, steps, "X", "the model"), None)


class Use(NamedTuple):
    """What sequences are wanted for, which settles how a folder of them is read."""

    needs_labels: bool
    prefer_test: bool
    classes: tuple[str, ...] = ()
    as_clips: bool = False
    """A convolutional network is to see them."""


def framed(windows: Windows, encoding: Windowed | None, use: Use) -> Framed:
    """Cut the sequences into windows, for a first fit or as a fitted model's encoding says."""
    if encoding:
        source = _source(windows, encoding, use)
        return windows_for(source, _checked(windows, encoding))
    window = windows.window
    if window is None and _is_path(windows.sequences):
        window = window_for(Path(windows.sequences))
    framing = Framing.checked(window, windows.label_offset, windows.normalise, windows.pad)
    if found := _without_clocks(windows.sequences):
        columns, timing = found
        encoding = Windowed(framing, *Norms.neutral(columns.width), table=columns, timing=timing)
        return windows_for(_source(windows, encoding, use), encoding)
    source = _source(windows, None, use)
    if use.as_clips and windows.window is None:
        framing = framing_of_clips(framing, source)
    cut = learn_windows(source, framing, expects_short=use.as_clips)
    if isinstance(windows.sequences, SeriesInRows) and (steps := windows.sequences.steps).named:
        return replace(cut, encoding=replace(cut.encoding, steps=steps))
    return cut


def _without_clocks(given: Any) -> tuple[ByColumn, Timing] | None:
    """Give the encoding of data frames that have a column of time, which is no input."""
    listed = given if isinstance(given, list | tuple) else [given]
    if not (listed and all(has_columns(each) and column_names(each) for each in listed)):
        return None
    places = (f"sequence {number} of X" for number in range(len(listed)))
    return without_clocks(list(map(inputs.table, listed, places)))


def outputs(
    windows: Windows, encoding: Windowed, predictor: Predictor, hardware: Hardware, finish: Finish
) -> NDArray[Any] | list[NDArray[Any]]:
    """Give what `finish` makes of each sequence's outputs, or of those of each one's frames."""
    decoding, results = predictor.model.decoding, list[NDArray[Any]]()
    by_frame = (windows.per or encoding.labelled) == "frame"
    source = _source(windows, encoding, Use(needs_labels=False, prefer_test=True))
    encoding = _checked(windows, encoding)
    for batch in in_batches(source, encoding.at_every_frame() if by_frame else encoding):
        parts, counts = predictor.parts_at(batch.rows, batch.samples, hardware), batch.counts
        own = np.concatenate(
            list(map(finish, parts if by_frame else pooled(decoding, parts, counts)))
        )
        results += np.split(own, np.cumsum(counts)[:-1]) if by_frame else [own]
    return results if by_frame else np.concatenate(results)


def aligned(values: Any, framed: Framed, name: str) -> tuple[NDArray[Any], Per]:
    """Bring labels or weights to one for each sequence, or one for each frame in turn."""
    lengths = framed.lengths.tolist()
    if not hasattr(values, "__len__"):
        raise BrisknetError(f"{name} must have an entry for each sequence, not be {values!r}")
    rows = framed.table_rows
    if rows is not None and len(values) > max(rows.max(), len(lengths)):  # one for each row
        return np.asarray(values)[rows], "frame"
    if len(values) != len(lengths):
        if len(values) == sum(lengths):
            return np.asarray(values), "frame"
        raise BrisknetError(
            f"{name} has {len(values):,} entries, and X has {len(lengths):,} sequences "
            f"with {sum(lengths):,} frames"
        )
    own = list(np.asarray(values) if has_columns(values) else values)
    counts = [len(each) if np.ndim(each) else None for each in own]
    if counts == lengths:
        is_whole_table = rows is not None and len(own) == 1 and rows.max() < lengths[0]
        return np.concatenate(own)[rows if is_whole_table else slice(None)], "frame"
    if len(set(counts)) == 1 and (counts[0] is None or counts[0] not in lengths):
        return np.asarray(values), "sequence"
    odd = next(place for place, count in enumerate(counts) if count != lengths[place])
    raise BrisknetError(
        f"sequence {framed.names[odd]} of X has {lengths[odd]:,} frames, "
        f"and its entry in {name} has {counts[odd] or 1:,} values"
    )


def _checked(windows: Windows, encoding: Windowed) -> Windowed:
    framing, sound = encoding.framing, encoding.sound
    learnt = {
        "window": framing.length,
        "label_offset": framing.label_offset,
        "normalise": framing.normalisation,
        "bands": sound and sound.bands,
    }
    for name, value in learnt.items():
        if (given := getattr(windows, name)) not in (None, value):
            raise BrisknetError(f"the model was trained with {name}={value!r}, not {given!r}")
    return encoding if windows.pad is None else encoding.padded(windows.pad)


def _source(windows: Windows, encoding: Windowed | None, use: Use) -> SequenceSource:
    given = windows.sequences
    if encoding and encoding.table and has_columns(given):
        frames = inputs.encoded(given, encoding.table, "X", "the model")
        return table_source(inputs.table(given, "X"), np.asarray(frames), encoding.timing, None)
    if isinstance(given, SeriesInRows):
        return given.source(encoding.steps if encoding else None)
    listed = [given] if _is_path(given) else _listed(given)
    if listed and all(map(_is_path, listed)):
        sound = encoding.sound if encoding else None
        source = _from_paths(listed, windows, sound, use)
        if encoding:
            require_same_kind(source, encoding)
        return source
    if (
        windows.labels
        or windows.target
        or windows.bands is not None
        or (encoding and encoding.sound)
    ):
        raise BrisknetError("sound, and a file of labels, need X to be paths and not arrays")
    arrays = [_frames(each, number, encoding) for number, each in enumerate(listed)]
    return SequenceSource("X", arrays.__iter__, sum(each.frames.size for each in arrays))


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _listed(given: Any) -> list[Any]:
    """Give the sequences as a list.

    An array or a flat list of numbers is one sequence, unless it has three dimensions.
    """
    if has_columns(given):
        return [given]
    if not hasattr(given, "__iter__"):
        raise BrisknetError(f"X must be sequences or a path, not {type(given).__name__}")
    is_array = hasattr(given, "dtype") and np.asarray(given[:1]).dtype.kind in "biuf"
    if is_array and given.ndim < 3:
        return [given]
    listed = list(given)
    return [listed] if listed and isinstance(listed[0], Real) else listed


def _frames(given: Any, number: int, encoding: Windowed | None) -> Sequence:
    place, times = f"sequence {number} of X", None
    if encoding and encoding.table:
        if has_columns(given):
            times = times_in_order(inputs.table(given, place), encoding.timing)
        given = inputs.encoded(given, encoding.table, place, "the model")
    try:
        frames = np.asarray(given)
    except ValueError:
        raise BrisknetError(f"the frames in {place} are not all of one length") from None
    if frames.ndim not in (1, 2) or frames.dtype.kind not in "biuf":
        raise BrisknetError(
            f"{place} must be numbers of the shape (frames, features), "
            f"not {frames.dtype} of {frames.shape}"
        )
    frames = frames[:, None] if frames.ndim == 1 else frames
    return Sequence(str(number), place, frames, times=times)


def _from_paths(
    paths: list[Any], windows: Windows, sound: LogMel | None, use: Use
) -> SequenceSource:
    labels, bands = Path(windows.labels) if windows.labels else None, windows.bands
    if labels and len(paths) > 1:
        raise BrisknetError("a file of labels goes with one path; with a list of them, give y")
    opened = partial(
        open_sequences,
        sound=sound,
        bands=bands,
        needs_labels=use.needs_labels,
        prefer_test=use.prefer_test,
        classes=use.classes,
    )
    sources = [opened(Path(each), labels, target=windows.target) for each in paths]
    if all(sounds := [each.sound for each in sources]) and len(set(sounds)) > 1:
        rate = common_rate([it.rate for each in sources if (it := each.sound) for _ in each.files])
        sound = next(each for each in sounds if each and each.rate == rate)
        sources = [opened(Path(each), labels, target=windows.target, sound=sound) for each in paths]
    first, *others = sources
    for each in others:
        _require_alike(first, each)
    said = [f"{each.name}: {it}" for each in sources for it in each.remarks]
    for text in [each for each in said if CLASS_FROM_NAME not in each][:_MOST_REMARKS]:
        remark(text)

    def read() -> Iterator[Sequence]:
        return chain.from_iterable(each.read() for each in sources)

    agree = use.needs_labels and all(each.labelled == first.labelled for each in others)
    floats = sum(each.floats for each in sources)
    lengths = np.concatenate([each.lengths for each in sources if each.lengths is not None])
    labelled = first.labelled if agree else None
    return replace(first, read=read, floats=floats, labelled=labelled, lengths=lengths)


def _require_alike(first: SequenceSource, other: SequenceSource) -> None:
    if (ours := _timing(first)) != (theirs := _timing(other)):
        raise BrisknetError(f"{other.name} has {theirs}, and {first.name} has {ours}")


def _timing(source: SequenceSource) -> str:
    if source.sound:
        return "sound"
    return f"a frame of features every {source.period:.3g} s"
