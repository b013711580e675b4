"""One picture's pixels: upright, opaque, of 8 bits, and of the size that is asked for.

They depend on nothing but the picture, the size and the channels, so that prediction sees what
training saw.
"""

import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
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


@dataclass(frozen=True)
class Header:
    size: Size
    """When it is upright."""
    is_grey: bool


def read_header(path: Path) -> Header:
    with Image.open(path, formats=_FORMATS) as picture:
        width, height = picture.size
        size = (width, height) if _orientation(picture) in _SIDEWAYS else (height, width)
        return Header(size, _is_grey(picture))


def decode(path: Path, size: Size, channels: int) -> NDArray[np.uint8]:
    with Image.open(path, formats=_FORMATS) as picture:
        orientation = _orientation(picture)
        stored_size = size if orientation in _SIDEWAYS else size[::-1]
        # A JPEG decodes at a half, a quarter or an eighth of its size for a part of the work.
        draft = picture.draft(None, stored_size)
        small = _opaque(picture).resize(stored_size, _FILTER, draft[1] if draft else None)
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
