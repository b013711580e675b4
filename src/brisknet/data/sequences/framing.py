"""How a model of sequences sees its input: frames made of sound, and windows cut from frames.

Both classes are stored in the model, as parts of its `Windowed` encoding.
"""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Literal, TypeAlias, get_args

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from brisknet.allowed import SWITCH, number, one_of
from brisknet.config.models import Normalisation

Per: TypeAlias = Literal["frame", "sequence"]
"""What has a label, or gets a prediction."""

USUAL_LENGTH, LONGEST = 9, 100_000
FLOOR = 1e-10
"""Added to a band's power, so that digital silence has a logarithm."""
_FRAMES_AT_ONCE = 2048


@dataclass(frozen=True)
class Framing:
    """How sequences are cut into windows of `length` frames, and how they are normalised."""

    length: int
    label_offset: int
    """The frame of a window, from 0, that it stands for."""
    normalisation: Normalisation = "file"
    pad: bool = False
    """A sequence's first and last frames are repeated, so that every frame has a window."""
    period: float | None = None
    """Seconds from one frame to the next, if training's files of features stated that."""
    hop: int = 1
    """The frames from one window to the next. A sequence's last window always counts."""

    @classmethod
    def checked(
        cls,
        length: int | None,
        label_offset: int | None = None,
        normalisation: Normalisation | None = None,
        pad: bool | None = None,
    ) -> "Framing":
        """Validate a user's choices. One that is None takes its default."""
        length = USUAL_LENGTH if length is None else length
        require_between(1, LONGEST, "the window", length)
        label_offset = length // 2 if label_offset is None else label_offset
        require_between(0, length - 1, "the label's offset", label_offset)
        one_of(None, *get_args(Normalisation)).check("normalise", normalisation)
        (one_of(None) | SWITCH).check("pad", pad)
        return cls(int(length), int(label_offset), normalisation or "file", bool(pad))

    @property
    def first_frame(self) -> int:
        """The frame that a sequence's first window stands for."""
        return 0 if self.pad else self.label_offset

    @property
    def margins(self) -> tuple[int, int]:
        """The frames of a window before the one that it stands for, and after it."""
        return self.label_offset, self.length - 1 - self.label_offset


def require_between(least: int, most: int, name: str, value: int) -> None:
    text = f"a whole number from {least} to {most:,}"
    number(text, lambda given: least <= given <= most, Integral).check(name, value)


@dataclass(frozen=True)
class LogMel:
    """Turns sound into frames: the logarithm of its power in bands of the mel scale.

    Frames lie wholly within the sound, whose samples run from -1 to 1.
    """

    rate: int
    bands: int
    frame_seconds: float = 0.025
    hop_seconds: float = 0.01
    pre_emphasis: float = 0.97

    @property
    def frame_samples(self) -> int:
        return round(self.frame_seconds * self.rate)

    @property
    def hop_samples(self) -> int:
        return round(self.hop_seconds * self.rate)

    def frame_count(self, samples: int) -> int:
        return max(0, 1 + (samples - self.frame_samples) // self.hop_samples)

    def bands_below(self, hertz: float) -> int:
        """Count the bands whose peaks lie below a frequency, or give one if none does."""
        return max(1, int((self.edges[1:-1] < hertz).sum()))

    def frames(self, samples: NDArray[np.float32]) -> NDArray[np.float32]:
        frames = np.empty((self.frame_count(len(samples)), self.bands), np.float32)
        if not len(frames):
            return frames
        emphasised = np.append(samples[:1], samples[1:] - self.pre_emphasis * samples[:-1])
        pieces = sliding_window_view(emphasised, self.frame_samples)[:: self.hop_samples]
        for first in range(0, len(frames), _FRAMES_AT_ONCE):
            some = slice(first, first + _FRAMES_AT_ONCE)
            spectra = np.fft.rfft(pieces[some] * self.taper, self.points)
            frames[some] = np.log((spectra.real**2 + spectra.imag**2) @ self._filters + FLOOR)
        return frames

    @property
    def points(self) -> int:
        return 1 << (self.frame_samples - 1).bit_length()

    @cached_property
    def taper(self) -> NDArray[np.float32]:
        return np.hamming(self.frame_samples).astype(np.float32)

    @property
    def edges(self) -> NDArray[np.float64]:
        """The bands' corners in hertz, evenly spaced in HTK's mels up to half the rate."""
        return 700 * np.expm1(np.linspace(0, np.log1p(self.rate / 2 / 700), self.bands + 2))

    @cached_property
    def _filters(self) -> NDArray[np.float32]:
        """Triangles of height one."""
        edges, hertz = self.edges, np.fft.rfftfreq(self.points, 1 / self.rate)
        triangles = [np.interp(hertz, edges[at : at + 3], [0, 1, 0]) for at in range(self.bands)]
        return np.array(triangles, np.float32).T
