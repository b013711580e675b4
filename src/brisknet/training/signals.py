"""Varying the windows of signals at random as they are trained on: their shifts and their noise.

Every draw follows from the seed and the step, so replicas and a resumed run draw the same.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from brisknet.data.dataset import Dataset
from brisknet.data.encoding import Windowed
from brisknet.data.features import RawRows

_ROUGH_FRAMES = 64
"""A rough signal is moved as if its window were no longer, since it has no likely continuation."""
_CHANGES_MEASURED = 32
_WARP, _LEVEL, _COLOUR = 0.6, 10.0, 4.0
"""For a noise of 1, the spreads of the bands' places and of the logarithm of the power."""
_HISS = 4, 20
"""How far below a window's loudest band the hiss may lie, in natural logarithms."""


@dataclass(frozen=True)
class Variation:
    """How far windows are varied. Both are zero for windows as they are."""

    encoding: Windowed
    shift: float
    """A window moves by up to this share of its length, and is stretched by up to as much."""
    noise: float

    def of(self, data: Dataset, samples: NDArray[np.int64], seed: int, step: int) -> Dataset:
        """Give a data set of just these samples, in their order, each varied anew."""
        random = np.random.default_rng([seed, step])
        frames = self._shifted(data, samples, random)
        if self.noise and self.encoding.sound:
            frames = self._in_another_voice(frames, random)
            if self.encoding.framing.normalisation != "utterance":  # that would undo it
                frames = self._as_recorded_otherwise(frames, random)
        frames = (frames - self.encoding.mean.astype("f")) / self.encoding.scale.astype("f")
        if self.noise:
            frames = self._with_white_noise(frames, random)
        weights = None if data.sample_weights is None else data.sample_weights[samples]
        return Dataset.whole(frames.reshape(len(samples), -1), data.targets[samples], weights)

    def _with_white_noise(
        self, frames: NDArray[np.float32], random: np.random.Generator
    ) -> NDArray[np.float32]:
        """Add noise to standardised windows. Those of sound are first scaled a little."""
        for_each = len(frames), 1, 1
        if self.encoding.sound:
            frames = frames * np.exp(self.noise * random.standard_normal(for_each, np.float32))
        unit = 1 if self.encoding.sound else _usual_change(frames)
        spread = self.noise * unit * random.random(for_each, np.float32)
        return np.asarray(frames + spread * random.standard_normal(frames.shape, np.float32))

    def _shifted(
        self, data: Dataset, samples: NDArray[np.int64], random: np.random.Generator
    ) -> NDArray[np.float32]:
        """Cut each window anew from its sequence, whose first and last frames go on for ever."""
        assert isinstance(data.features, RawRows) and data.spans
        length, spans = self.encoding.framing.length, data.spans
        windows = data.features.raw.reshape(len(data.features), length, -1)
        plain = np.asarray(windows[samples])
        if not self.shift or self.encoding.labelled == "frame":
            return plain
        owners = spans.owners(samples)[:, None]
        first, last = spans.starts[owners], spans.starts[owners] + spans.counts[owners] - 1
        moved, stretched = random.uniform(-self.shift, self.shift, (2, len(samples), 1))
        is_smooth = _is_smooth(plain)[:, None]
        stretched *= is_smooth
        moved *= np.where(is_smooth, length, min(length, _ROUGH_FRAMES))
        steps = (np.arange(length) - length // 2) * np.exp(stretched) + length // 2
        places = samples[:, None] + np.rint(moved) + steps

        def frames_at(places: NDArray[np.float64]) -> NDArray[np.float32]:
            within = places.astype(int).clip(first, last + length - 1)
            rows = np.minimum(within, last)
            return np.asarray(windows[rows, within - rows])

        before, share = frames_at(np.floor(places)), (places % 1).astype(np.float32)[..., None]
        return np.asarray(before + share * (frames_at(np.ceil(places)) - before))

    def _in_another_voice(
        self, frames: NDArray[np.float32], random: np.random.Generator
    ) -> NDArray[np.float32]:
        """Stretch log-mel frames along their bands."""
        count, _, bands = frames.shape
        places = np.arange(bands) * np.exp(
            _WARP * self.noise * random.standard_normal((count, 1, 1))
        )
        mixes = (1 - np.abs(places.clip(0, bands - 1) - np.arange(bands)[:, None])).clip(0)
        return np.asarray(frames @ mixes.astype(np.float32))

    def _as_recorded_otherwise(
        self, frames: NDArray[np.float32], random: np.random.Generator
    ) -> NDArray[np.float32]:
        """Give log-mel frames some hiss, another microphone and another level."""
        count, _, bands = frames.shape
        top = frames.max(axis=(1, 2), keepdims=True)
        hiss = top - random.uniform(*_HISS, (count, 1, 1)) + np.linspace(-2, 0, bands)
        grain = random.standard_normal(frames.shape, np.float32) / 2
        frames = np.logaddexp(frames, hiss.astype(np.float32) + grain)
        waves = np.cos(np.outer(range(5), np.linspace(0, np.pi, bands)))
        spreads = self.noise * np.array([_LEVEL, *[_COLOUR] * 4])
        return np.asarray(frames + random.normal(0, spreads, (count, 1, 5)) @ waves, np.float32)


def _is_smooth(windows: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Tell which windows change slowly enough to be read between their frames."""
    changes = np.square(np.diff(windows, axis=1)).sum(axis=(1, 2))
    return np.asarray(changes < windows.var(axis=1).sum(axis=1) * windows.shape[1])


def _usual_change(windows: NDArray[np.float32]) -> NDArray[np.float32]:
    """Give the median change of each window's features, over a few frames or one if that is less.

    Noise on this scale spares the fine detail of a signal that has spikes, or a short period.
    """
    every, length = max(1, windows.shape[1] // _CHANGES_MEASURED), windows.shape[1]
    pairs = ((windows[:, by::every], windows[:, :-by:every]) for by in range(1, min(5, length)))
    medians = [
        np.median(np.abs(later - earlier), axis=1, keepdims=True) for later, earlier in pairs
    ]
    return np.asarray(np.min(medians or [0], axis=0), np.float32)
