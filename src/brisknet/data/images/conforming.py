"""Arrays of images, brought to another size or number of channels just as pictures are."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.images.image_set import ImageSet, Size
from brisknet.data.images.messages import counted, in_words, require_pillow
from brisknet.errors import BrisknetError
from brisknet.memory import require_room

_LUMA = np.array([19595, 38470, 7471]) / 2**16
"""Pillow's weights of red, green and blue, which are exact in float64."""


def conformed(images: ImageSet, name: str, size: Size | None, channels: int | None) -> ImageSet:
    if size is not None and size != images.pixels.shape[1:3]:
        remark = f"resized {counted(len(images.pixels), 'image')} to {in_words(size)}"
        images = replace(images, pixels=_resized(images.pixels, name, size)).remarking(remark)
    if channels is not None and channels != images.pixels.shape[3]:
        remark = f"turned the images {'grey' if channels == 1 else 'from grey to colour'}"
        images = replace(images, pixels=_converted(images.pixels, name, channels)).remarking(remark)
    return images


def _resized(pixels: NDArray[Any], name: str, size: Size) -> NDArray[np.uint8]:
    count, height, width, channels = pixels.shape
    if pixels.dtype != np.uint8:
        raise BrisknetError(
            f"{name} has images of {height}x{width}, and {in_words(size)} are needed. "
            "Only integers from 0 to 255 are resized, so resize these beforehand."
        )
    require_pillow(f"resizing the images in {name}")
    from brisknet.data.images.pictures import resize_plane

    require_room(count * prod(size) * channels // 4, f"{name} at {in_words(size)}")
    resized = np.empty((count, *size, channels), np.uint8)
    for place, channel in np.ndindex(count, channels):
        resized[place, ..., channel] = resize_plane(pixels[place, ..., channel], size)
    return resized


def _converted(pixels: NDArray[Any], name: str, channels: int) -> NDArray[Any]:
    if {pixels.shape[3], channels} != {1, 3}:
        raise BrisknetError(
            f"{name} has images of {counted(pixels.shape[3], 'channel')}, not of {channels}. "
            "Only grey (1) and colour (3) are turned into each other."
        )
    if channels == 3:
        require_room(3 * pixels.nbytes // 4, f"{name} in colour")
        return pixels.repeat(3, axis=3)
    grey = np.empty((*pixels.shape[:3], 1), pixels.dtype)
    rounding = 0.5 if pixels.dtype == np.uint8 else 0.0
    for place, image in enumerate(pixels):
        grey[place, ..., 0] = image @ _LUMA + rounding
    return grey
