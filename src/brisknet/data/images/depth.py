"""Pictures of more than 8 bits a value: their values, their white, and their narrowing to bytes.

A 16-bit file does not say how many of its bits are used. A camera may fill 10, 12 or 14, and a
program may have saved plain bytes in it. So white is found from the values of a whole set.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from brisknet.data.scales import MANY, Depth, PixelScale
from brisknet.data.scratch import in_pieces

BYTE, _WORD = 255, 65535
_WHITES = (BYTE, 1023, 4095, 16383, _WORD)
_OTHER_DEPTH = 8
"""A set whose white is so many times training's has another depth, and is not just brighter."""
_OF_WORDS = re.compile(r"(RGB[AX]?|LA);16([BLN])")
_STRIP_PIXELS = 1 << 20


class Deep(NamedTuple):
    """A picture's values as (height, width, 1 or 3), and its opacity as bytes if it has any."""

    values: NDArray[Any]
    alpha: NDArray[np.uint8] | None

    @property
    def peak(self) -> float:
        return float(self.values.max())

    @property
    def are_bytes(self) -> bool:
        values = self.values
        return bool(values.min() >= 0 and self.peak <= BYTE and (values == values.round()).all())

    @property
    def white(self) -> float:
        """The least of the usual whites that no value exceeds."""
        if self.values.dtype.kind == "f" and self.peak <= 1:
            return 1
        return next((each for each in _WHITES if self.peak <= each), self.peak)


class Reach(NamedTuple):
    """What the choice of a depth needs to know of a picture."""

    peak: float
    white: float
    are_bytes: bool

    @classmethod
    def of(cls, deep: Deep) -> "Reach":
        return cls(deep.peak, deep.white, deep.are_bytes)


def is_deep(picture: Image.Image) -> bool:
    return picture.mode.startswith(("I", "F")) or _raw_mode(picture) is not None


def deep_values(picture: Image.Image, reopen: Callable[[], Image.Image]) -> Deep:
    """Decode a deep picture whole.

    Pillow keeps only the upper bytes of 16-bit colour. Told that the bytes lie in the other order,
    it gives the lower ones, for which `reopen` opens the file again.
    """
    transparent, alpha = picture.info.get("transparency"), None
    if (raw := _raw_mode(picture)) is None:
        values = _array(picture)[..., None]
    elif raw[1] == "LA":
        both = _array(_unpacking(picture, "RGBA"))
        values, alpha = both.view(">u2")[..., :1], both[..., 2]
    else:
        upper = _array(picture)
        values = upper[..., :3].astype(np.uint16) << 8
        alpha = upper[..., 3] if picture.mode == "RGBA" else None
        with reopen() as again:
            other_order = "L" if raw[2] == "B" else "B"
            values |= _array(_unpacking(again, f"{raw[1]};16{other_order}"))[..., :3]
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError("some of its pixels are NaN or infinite")
    if transparent is not None:
        alpha = (values != transparent).any(axis=2) * np.uint8(BYTE)
    return Deep(values, alpha)


def depth_for(sample: Sequence[Reach], has_bytes: bool, scale: PixelScale | None) -> Depth:
    """Choose how to read a set, from a sample of its deep pictures and a model's scale if any.

    A set that is deep throughout keeps its values. One that `has_bytes` too is brought to bytes.
    """
    white = max((each.white for each in sample), default=None)
    if scale is None:
        peaks = np.array([each.peak for each in sample])
        has_saved_bytes = (peaks == BYTE).any() and not ((peaks > BYTE) & (peaks < 4096)).any()
        are_bytes = all(each.are_bytes for each in sample)
        if are_bytes or has_bytes or has_saved_bytes:
            return Depth(white)
        return Depth(white, is_kept=True)
    if scale.keeps_depth or white is None:
        return Depth(scale.white, scale.keeps_depth)
    if scale.white is None or white > _OTHER_DEPTH * scale.white:
        return Depth(white)
    would_be_dark = len(sample) >= MANY and BYTE * white / scale.white < scale.level / 2
    return Depth(white if would_be_dark else scale.white)


def as_bytes(deep: Deep, white: float | None) -> Image.Image:
    """Narrow a picture to 8 bits. One of which nothing would be left holds bytes already."""
    if white is None or (white >= _WORD and deep.peak <= BYTE):
        white = deep.white
    height, width, channels = deep.values.shape
    step = BYTE + 0.5 if white == 1 else 256 / (white + 1)
    narrow = np.empty((height, width, channels + (deep.alpha is not None)), np.uint8)
    for rows in in_pieces(height, 1 + _STRIP_PIXELS // width):
        narrow[rows, :, :channels] = (deep.values[rows] * np.float32(step)).clip(0, BYTE)
    if deep.alpha is not None:
        narrow[..., -1] = deep.alpha
    return Image.fromarray(narrow[..., 0] if narrow.shape[2] == 1 else narrow)


def opaque_planes(deep: Deep, white: float | None) -> Iterator[Image.Image]:
    """Lay a picture over white, and give each channel as a picture of floats."""
    for channel in np.moveaxis(deep.values, 2, 0):
        plane = channel.astype(np.float32)
        if deep.alpha is not None:
            plane += ((white or deep.white) - plane) * (1 - deep.alpha / np.float32(BYTE))
        yield Image.fromarray(plane)


def _raw_mode(picture: Image.Image) -> re.Match[str] | None:
    """Find the layout of 16-bit colour in a file that has not been decoded yet."""
    if picture.format not in ("PNG", "TIFF") or not (tiles := getattr(picture, "tile", None)):
        return None
    arguments = tiles[0].args
    return _OF_WORDS.fullmatch(arguments if isinstance(arguments, str) else arguments[0])


def _unpacking(picture: Any, raw_mode: str) -> Any:
    picture.tile = [
        each._replace(args=raw_mode if isinstance(each.args, str) else (raw_mode, *each.args[1:]))
        for each in picture.tile
    ]
    return picture


def _array(picture: Image.Image) -> NDArray[Any]:
    """Copy a picture's values a strip at a time, since Pillow's own copy is made twice."""
    picture.load()
    (width, height), first = picture.size, np.asarray(picture.crop((0, 0, 1, 1)))
    values = np.empty((height, width, *first.shape[2:]), first.dtype.newbyteorder("="))
    for rows in in_pieces(height, 1 + _STRIP_PIXELS // width):
        values[rows] = picture.crop((0, rows.start, width, rows.stop))
    return values
