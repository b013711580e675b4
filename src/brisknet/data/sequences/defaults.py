"""The window and the schedule that suit a set of sequences, where the user has named none."""

from pathlib import Path

import numpy as np

from brisknet.data.sequences.framing import LONGEST
from brisknet.data.sequences.reading import series_lengths

_SERIES_SHARE = 0.8
"""A window sees most of a series, and the rest shifts it about as augmentation would."""
_FEWEST_STEPS, _MOST_EPOCHS = 1500, 200
_SMALLEST_BATCH, _BATCHES_AN_EPOCH = 32, 64


def window_for(path: Path) -> int | None:
    """Choose the window for .ts files, whose classes lie in the shape of a whole series."""
    if (lengths := series_lengths(path)) is None:
        return None
    return int(np.clip(round(_SERIES_SHARE * np.median(lengths)), 1, LONGEST))


def schedule_for(windows: int, batch_size: int, epochs: int) -> tuple[int, int]:
    """Give smaller batches and more epochs, if these would make too few steps to learn from."""
    if epochs * windows >= _FEWEST_STEPS * batch_size:
        return batch_size, epochs
    batch_size = min(batch_size, max(_SMALLEST_BATCH, windows // _BATCHES_AN_EPOCH))
    return batch_size, max(epochs, min(_MOST_EPOCHS, _FEWEST_STEPS * batch_size // windows))
