"""One picture's pixels: upright, opaque, of 8 bits, and of the size that is asked for.

They depend on nothing but the picture, the size and the channels, so that prediction sees what
training saw.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path
from threading import Condition
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from brisknet.data.images.image_set import Size
from brisknet.errors import BrisknetError

FAILURES = (OSError, ValueError, SyntaxError, EOFError, struct.error, Image.DecompressionBombError)

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP")
"""Any of them under any suffix, as is common in pictures from the web."""
_BACKGROUND = "white"
_FILTER = Image.Resampling.BILINEAR
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
_MOST_PIXELS, _LONGEST_SIDE = 64_000_000, 65_535
_LIMITS = f"the limit is {_MOST_PIXELS // 10**6} megapixels, and {_LONGEST_SIDE:,} pixels a side"
_STRIP_PIXELS = 1 << 20

# glibc keeps Pillow's usual blocks of 16 MB for the thread that freed them, but not larger ones.
Image.core.set_block_size(1 << 26)  # type: ignore[attr-defined]


class TooLargeError(BrisknetError):
    """A picture would take too much memory to decode."""


class _Budget:
    """The pixels that all the threads together may have decoded at one time."""

    def __init__(self, pixels: int) -> None:
        self._whole = self._left = pixels
        self._changed = Condition()

    @contextmanager
    def spent(self, pixels: int) -> Iterator[None]:
        pixels = min(pixels, self._whole)
        with self._changed:
            self._changed.wait_for(lambda: self._left >= pixels)
            self._left -= pixels
        try:
            yield
        finally:
            with self._changed:
                self._left += pixels
                self._changed.notify_all()


_DECODING = _Budget(_MOST_PIXELS)


@dataclass(frozen=True)
class Header:
    size: Size
    """When it is upright."""
    is_grey: bool


def read_header(path: Path) -> Header:
    with _opened(path) as picture:
        width, height = picture.size
        size = (width, height) if _orientation(picture) in _SIDEWAYS else (height, width)
        _drafted(picture, (1, 1))  # which refuses one that is too large at any scale
        return Header(size, _is_grey(picture))


def decode(path: Path, size: Size, channels: int) -> NDArray[np.uint8]:
    with closing(_opened(path)) as picture:  # Pillow 11.0's own exit fails after `close`
        orientation = _orientation(picture)
        stored_size = size if orientation in _SIDEWAYS else size[::-1]
        box, pixels = _drafted(picture, stored_size)
        with _DECODING.spent(pixels), closing(picture):  # closing frees the pixels
            small = _resized(picture, stored_size, box)
    upright = _upright(small, orientation).convert("L" if channels == 1 else "RGB")
    return np.asarray(upright).reshape(*size, channels)


def resize_plane(plane: NDArray[np.uint8], size: Size) -> NDArray[np.uint8]:
    return np.asarray(Image.fromarray(plane).resize(size[::-1], _FILTER))


def as_arrays(pictures: Sequence[Image.Image], name: str) -> list[NDArray[Any]]:
    """In colour if any is. Floats and 32-bit integers have no known range, so they stay."""
    if any(each.mode in ("F", "I") for each in pictures):
        return [np.asarray(each) for each in pictures]
    mode = "L" if all(map(_is_grey, pictures)) else "RGB"
    arrays = []
    for place, each in enumerate(pictures):
        try:
            arrays.append(np.asarray(_upright(_opaque(each), _orientation(each)).convert(mode)))
        except FAILURES as error:
            raise BrisknetError(
                f"{name}: image {place} (counting from 0) cannot be read: {error}"
            ) from None
    return arrays


def _opened(path: Path) -> Image.Image:
    try:
        return Image.open(path, formats=_FORMATS)
    except Image.DecompressionBombError:
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0) // 10**6
        raise TooLargeError(f"it has over {most} megapixels; {_LIMITS}") from None


def _drafted(picture: Image.Image, size: Size) -> tuple[Any, int]:
    """Have a JPEG decode at a half, a quarter or an eighth of its size, if `size` allows.

    Gives the box that the picture then fills, and how many pixels decoding it will hold.
    """
    width, height = picture.size
    draft = picture.draft(None, size)
    pixels = width * height if picture.info.get("progressive") else prod(picture.size)
    if pixels > _MOST_PIXELS or max(width, height) > _LONGEST_SIDE:
        raise TooLargeError(f"it is {width:,} by {height:,} pixels; {_LIMITS}")
    return draft[1] if draft else None, pixels


def _resized(picture: Image.Image, size: Size, box: Any) -> Image.Image:
    """Make a large picture opaque and narrow a strip at a time, since each step makes a copy.

    Pillow also resizes across before it resizes down, so the pixels are the same.
    """
    (width, height), rows = picture.size, _STRIP_PIXELS // picture.width
    if box or rows >= height or size[0] >= width:
        return _opaque(picture).resize(size, _FILTER, box)
    narrow = Image.new("L" if _is_grey(picture) else "RGB", (size[0], height))
    for top in range(0, height, rows):
        strip = _opaque(picture.crop((0, top, width, min(top + rows, height))))
        narrow.paste(strip.resize((size[0], strip.height), _FILTER), (0, top))
    return narrow.resize(size, _FILTER)


def _orientation(picture: Image.Image) -> object:
    """As in a viewer, damaged EXIF data does not spoil the picture."""
    with suppress(SyntaxError, ValueError, struct.error):
        # PNG's own method would decode all the pixels, to look for EXIF data behind them.
        return Image.Image.getexif(picture).get(ExifTags.Base.Orientation)
    return None


def _upright(picture: Image.Image, orientation: Any) -> Image.Image:
    return picture.transpose(_TURNS[orientation]) if orientation in _TURNS else picture


def _is_grey(picture: Image.Image) -> bool:
    return picture.mode != "P" and Image.getmodebase(picture.mode) == "L"


def _opaque(picture: Image.Image) -> Image.Image:
    """In the mode L or RGB."""
    if picture.mode.startswith("I;16"):
        picture = _eight_bits(picture)
    mode = "L" if _is_grey(picture) else "RGB"
    if not picture.has_transparency_data:
        return picture if picture.mode == mode else picture.convert(mode)
    background = Image.new("RGBA", picture.size, _BACKGROUND)
    return Image.alpha_composite(background, picture.convert("RGBA")).convert(mode)


def _eight_bits(picture: Image.Image) -> Image.Image:
    """Pillow's conversion would clip all but the darkest values to white."""
    values = np.asarray(picture)
    grey = Image.fromarray((values >> 8).astype(np.uint8))
    if "transparency" in picture.info:
        grey.putalpha(Image.fromarray(values != picture.info["transparency"]))
    return grey
