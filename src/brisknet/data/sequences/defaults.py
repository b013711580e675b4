"""The window and the schedule that suit a set of sequences, where the user has named none."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from brisknet.data.sequences.framing import LONGEST, Framing
from brisknet.data.sequences.reading import series_lengths
from brisknet.data.sequences.source import SequenceSource

_SERIES_SHARE = 0.8
"""A window sees most of a series, and the rest shifts it about as augmentation would."""
_WHOLE_SHARE, _MOST_FRAMES_OF_SOUND, _MOST_STEPS = 0.95, 100, 2048
_FEWEST_STEPS, _MOST_EPOCHS = 1500, 200
_SMALLEST_BATCH, _BATCHES_AN_EPOCH = 32, 64


def window_for(path: Path) -> int | None:
    """Choose the window for .ts files, whose classes lie in the shape of a whole series."""
    if (lengths := series_lengths(path)) is None:
        return None
    return int(np.clip(round(_SERIES_SHARE * np.median(lengths)), 1, LONGEST))


def framing_of_clips(framing: Framing, source: SequenceSource) -> Framing:
    """Lengthen a window until it holds most of the sequences whole, for a convolutional network."""
    lengths = (
        [len(each.frames) for each in source.read()] if source.lengths is None else source.lengths
    )
    most = _MOST_FRAMES_OF_SOUND if source.sound else _MOST_STEPS
    length = int(np.clip(np.quantile(lengths if len(lengths) else [1], _WHOLE_SHARE), 1, most))
    return replace(framing, length=length, label_offset=length // 2)


def schedule_for(windows: int, batch_size: int, epochs: int) -> tuple[int, int]:
    """Give smaller batches and more epochs, if these would make too few steps to learn from."""
    if epochs * windows >= _FEWEST_STEPS * batch_size:
        return batch_size, epochs
    batch_size = min(batch_size, max(_SMALLEST_BATCH, windows // _BATCHES_AN_EPOCH))
    return batch_size, max(epochs, min(_MOST_EPOCHS, _FEWEST_STEPS * batch_size // windows))
