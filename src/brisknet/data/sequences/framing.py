"""What a user chooses about windows of frames."""

from dataclasses import dataclass
from numbers import Integral
from typing import get_args

from brisknet.allowed import SWITCH, number, one_of
from brisknet.config.models import Normalisation

USUAL_LENGTH, LONGEST = 9, 100_000


@dataclass(frozen=True)
class Framing:
    length: int
    label_offset: int
    """The frame of a window, from 0, that it stands for."""
    normalisation: Normalisation = "file"
    pad: bool = False
    """A sequence's first and last frames are repeated, so that every frame has a window."""

    @classmethod
    def checked(
        cls,
        length: int | None,
        label_offset: int | None = None,
        normalisation: Normalisation | None = None,
        pad: bool | None = None,
    ) -> "Framing":
        """What is None takes its default."""
        length = USUAL_LENGTH if length is None else length
        require_between(1, LONGEST, "the window", length)
        label_offset = length // 2 if label_offset is None else label_offset
        require_between(0, length - 1, "the label's offset", label_offset)
        one_of(None, *get_args(Normalisation)).check("normalise", normalisation)
        (one_of(None) | SWITCH).check("pad", pad)
        return cls(int(length), int(label_offset), normalisation or "file", bool(pad))

    @property
    def first_frame(self) -> int:
        """The one that a sequence's first window stands for."""
        return 0 if self.pad else self.label_offset


def require_between(least: int, most: int, name: str, value: int) -> None:
    text = f"a whole number from {least} to {most:,}"
    number(text, lambda given: least <= given <= most, Integral).check(name, value)
