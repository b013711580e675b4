"""Telling pixels and signals that are on another scale than a model's from dark or quiet ones.

A network that learnt from bytes takes pixels / 255 without complaint, and is then wrong. One image
may be as dark as it likes, so it is refused only for what no light could cause: fractions of one in
place of bytes, a sign that training never had, or values far above all of training's.
"""

from dataclasses import dataclass
from math import hypot
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brisknet.errors import BrisknetError

MANY = 16
"""So many images or sequences are not all dark or quiet by chance."""

_MOST_LEARNT, _MOST_CHECKED = 1 << 20, 1 << 18
"""The values that are sampled in training, and later."""
_FEWEST_SAMPLED, _MOST_PEAKS = 2 * MANY, 4096
_BYTE, _LEAST_BYTE_PEAK = 255, 8
_TOO_BRIGHT, _TOO_DIM = 3, 4
_MOST_BELOW_ZERO = 0.4
"""How far pixels may lie below zero on average, in training's spreads. Added noise stays within."""
_MOST_NEGATIVE = 0.6
"""Noise takes only half of a black background below zero."""
_FAR_SIGNAL, _FAR_QUIET_SIGNAL, _LEAST_WHOLE_LEVEL = 50, 1000, 16
_BEYOND_FULL_SCALE, _FAR_SOUND = 5, 12
"""Log-mel frames of samples within 1 average below the first. 16-bit integers add 20.8 to them."""


class Depth(NamedTuple):
    """How pictures of more than 8 bits are read."""

    white: float | None = None
    """The value that stands for white in them, if there were any."""
    is_kept: bool = False
    """They keep their values, and are not brought to bytes."""


@dataclass(frozen=True)
class PixelScale:
    """What the pixels were like in training."""

    mean: float
    spread: float
    low: float
    high: float
    dimmest: float
    """The peak of a dark image: all but a fiftieth of those that were not blank reached it."""
    white: float | None = None
    keeps_depth: bool = False
    is_measured: bool = True
    """Otherwise the range is the usual one for that mean and spread."""

    @classmethod
    def of(cls, pixels: NDArray[Any], depth: Depth | None = None) -> "PixelScale":
        """Measure training's images. `depth` is how they were read, if they were pictures."""
        some, axes = pixels[:: -(-len(pixels) // _MOST_PEAKS)], (1, 2, 3)
        lows, highs = some.min(axes).astype(float), some.max(axes).astype(float)
        low, high, peaks = lows.min(), highs.max(), np.maximum(-lows, highs)[lows < highs]
        dimmest = np.quantile(peaks, 0.02, method="lower") if len(peaks) else 0
        sample = _sample(pixels, _MOST_LEARNT)
        mean, spread = float(sample.mean(dtype=float)), float(sample.std(dtype=float))
        depth = depth or Depth(None, not (low >= 0 and _LEAST_BYTE_PEAK <= high <= _BYTE))
        return cls(mean, spread, float(low), float(high), float(dimmest), *depth)

    @classmethod
    def inferred(cls, means: NDArray[Any], spreads: NDArray[Any]) -> "PixelScale":
        """Infer the scale of a model that holds only each channel's mean and spread."""
        means, spreads = means.astype(float), spreads.astype(float)
        mean, spread = float(means.mean()), float(np.sqrt(means.var() + np.square(spreads).mean()))
        level, low, high = hypot(mean, spread), mean - 4 * spread, mean + 4 * spread
        if _fits_below(1.05, mean, spread):
            low, high = 0, 1
        elif _fits_below(_BYTE, mean, spread) and level >= 2:
            low, high = 0, _BYTE if level >= 2 * _LEAST_BYTE_PEAK else high
        depth = Depth(None, True) if level > _BYTE else Depth(65535)
        return cls(mean, spread, low, high, level / 2, *depth, is_measured=False)

    @property
    def level(self) -> float:
        """The root of the mean square."""
        return hypot(self.mean, self.spread)

    def require(self, pixels: NDArray[Any], name: str) -> None:
        """Refuse images that are on another scale."""
        if not self.high > self.low or (pixels.dtype == np.uint8 and self._has_all_bytes(pixels)):
            return
        sample = _sample(pixels, _MOST_CHECKED)
        sample = sample[sample.min(axis=1) < sample.max(axis=1)].astype(np.float32, copy=False)
        if len(sample) and (cause := self._cause(sample)):
            learnt = f"ran from {self.low:.4g} to {self.high:.4g}"
            if not self.is_measured:
                learnt = f"had a mean of {self.mean:.3g} and a spread of {self.spread:.3g}"
            raise BrisknetError(
                f"the pixels of {name} are on another scale than training's: they run from "
                f"{sample.min():.4g} to {sample.max():.4g}, and those {learnt}. {cause}"
            )

    def _has_all_bytes(self, pixels: NDArray[Any]) -> bool:
        """Pass bytes for a model of bytes at once, unless they may be a mask of ones."""
        is_of_bytes = self.low >= 0 and _BYTE / _TOO_BRIGHT <= self.high <= _BYTE
        return is_of_bytes and (len(pixels) < MANY or pixels[0].max() > 1)

    @np.errstate(over="ignore")
    def _cause(self, sample: NDArray[np.float32]) -> str | None:
        low, high, are_many = float(sample.min()), float(sample.max()), len(sample) >= MANY
        peak, reach = max(-low, high), max(-self.low, self.high)
        are_whole, are_shares = bool((sample == sample.round()).all()), low >= 0 and high <= 1
        advice = "Scale them as training's were."
        if peak > _TOO_BRIGHT * reach and _level(sample) > _TOO_BRIGHT * self.level:
            is_of_shares = self.low >= 0 and self.high <= 1 and low >= 0 and high <= _BYTE
            cause = "Training's seem to have been divided by 255: divide these too."
            return cause if is_of_shares else advice
        if are_shares and reach >= _LEAST_BYTE_PEAK and self.dimmest >= 1 + are_whole:
            divisor = "255" if _LEAST_BYTE_PEAK**2 < self.high <= _BYTE else "their greatest value"
            cause = f"They seem to have been divided by {divisor}: give them undivided."
            return cause if are_many or not are_whole else None
        if low < 0 <= self.low and (self.is_measured or are_many or max(peak, reach) > 1.5):
            is_tiny = peak < min(self.dimmest, reach / _LEAST_BYTE_PEAK)
            is_far = -np.minimum(sample, 0).mean() > _MOST_BELOW_ZERO * self.spread
            if is_tiny or is_far or (are_many and (sample < 0).mean() > _MOST_NEGATIVE):
                return "They seem to have been standardised or centred: give them as they were."
        if low >= 0 and self._is_centred:
            fills_shares = low < 0.02 and 0.9 < high <= 1 and not are_whole
            fills_more = are_many and low < 0.1 * high and (are_shares or high > 1.1 * self.high)
            if fills_shares or fills_more:
                return "Training's seem to have been standardised or centred: do just the same."
        if are_many and self.is_measured and self._is_centred and low < 0:
            differ = _is_from_minus_one(self.low, self.high) != _is_from_minus_one(low, high)
            if differ and max(peak, reach) > 1.5:
                return f"Only one of the two seems to be scaled from -1 to 1. {advice}"
        are_dark_bytes = are_whole and reach <= _BYTE
        is_a_byte = are_whole and high == _BYTE
        if _TOO_DIM * peak < self.dimmest and (are_many or is_a_byte) and not are_dark_bytes:
            return advice
        return None

    @property
    def _is_centred(self) -> bool:
        """Whether training's pixels lay round zero, and were not just shares of one with noise."""
        is_wide = self.low < 0 and not _fits_below(2, self.mean, self.spread)
        return is_wide or _is_from_minus_one(self.low, self.high)


def _is_from_minus_one(low: float, high: float) -> bool:
    return -1.001 < low < -0.95 and 0.95 < high < 1.001


def _fits_below(top: float, mean: float, spread: float) -> bool:
    """Tell whether values from 0 to `top` can have these moments, by Bhatia and Davis's bound."""
    return spread * spread <= mean * (top - mean)


def _sample(pixels: NDArray[Any], values: int) -> NDArray[Any]:
    """Take images from all over a set, as rows."""
    count = max(_FEWEST_SAMPLED, values // pixels[0].size)
    return (some := pixels[:: max(1, len(pixels) // count)]).reshape(len(some), -1)


def _level(values: NDArray[Any]) -> float:
    return float(np.sqrt(np.square(values, dtype=float).mean()))


class SignalLevels:
    """Gathers the levels of sequences, to compare them with a model's means and scales."""

    def __init__(self, mean: NDArray[Any], scale: NDArray[Any], of_sound: bool) -> None:
        self._mean, self._of_sound = mean, of_sound
        self._varies = scale != 1  # that is the scale of a constant, and of what is not normalised
        self._learnt = np.hypot(mean, scale)[self._varies]
        self._levels: list[float] = []
        self._peak = 0.0

    def add(self, frames: NDArray[np.float32]) -> None:
        if not self._varies.any() or (frames == frames[0]).all():
            return
        some = frames[:: 1 + frames.size // _MOST_CHECKED].astype(float)
        if self._of_sound:
            self._levels.append(float(some.mean()))
            return
        levels = np.sqrt(np.square(some).mean(axis=0))[self._varies]
        self._levels.append(float(np.median(levels / self._learnt)))
        self._peak = max(self._peak, float(np.abs(some).max()))

    def require_alike(self, name: str) -> None:
        """Refuse integer samples for a model of fractions, and the reverse."""
        if self._levels and (cause := self._of_recordings() if self._of_sound else self._cause()):
            raise BrisknetError(
                f"the samples of {name} are on another scale than training's: {cause} "
                "Integer samples must be divided, as 16-bit ones by 32768, in both or in neither."
            )

    def _cause(self) -> str | None:
        ratio = float(np.median(self._levels))
        if ratio > _FAR_SIGNAL and np.min(self._levels) > np.sqrt(_FAR_SIGNAL):
            return f"they are about {ratio:,.0f} times as large."
        far = _FAR_SIGNAL if len(self._levels) >= MANY else _FAR_QUIET_SIGNAL
        were_whole = np.median(self._learnt) >= _LEAST_WHOLE_LEVEL and self._peak <= 1
        is_small = 0 < ratio < 1 / far and np.max(self._levels) < 1 / np.sqrt(far)
        if is_small and (were_whole or len(self._levels) >= MANY):
            return f"training's were about {1 / ratio:,.0f} times as large."
        return None

    def _of_recordings(self) -> str | None:
        learnt, found = float(self._mean.mean()), float(np.median(self._levels))
        if abs(found - learnt) < _FAR_SOUND or max(found, learnt) < _BEYOND_FULL_SCALE:
            return None
        return f"{'they' if found > learnt else 'those'} are floats that go far beyond 1."
