"""Images as a network takes them, and their conversion from arrays of any type, order and size.

Every reader gives an `ImageSet`. Its `PixelSource` makes the pixels a batch at a time, so that
they never have to be held all at once.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.util import find_spec
from math import prod
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data.arrays import as_float32, is_finite
from brisknet.data.messages import counted
from brisknet.data.readers.opening import first_line
from brisknet.data.scales import Depth
from brisknet.data.scratch import Spool, in_pieces
from brisknet.errors import BrisknetError, missing_extra
from brisknet.memory import most_bytes_held, require_room

PixelBatch: TypeAlias = NDArray[Any]
"""C-ordered (images, height, width, channels), as uint8 or as finite float32."""

_BATCHES_HELD = 16
_MOST_IMAGES = 1024
Size: TypeAlias = tuple[int, int]
"""Height and width."""
_SHAPES = "(images, height, width) or (images, height, width, channels)"
_MOST_USUAL_CHANNELS = 4
_SMALLEST_PHOTO_SIDE, _SMALLEST_GREY_SIDE = 16, 24
_LUMA = np.array([19595, 38470, 7471]) / 2**16
"""Pillow's weights of red, green and blue, which are exact in float64."""


@dataclass(frozen=True, eq=False)
class PixelSource:
    """Pixels of a known shape and dtype, which are made on demand for a slice of the images."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[slice], PixelBatch]
    is_ready: bool = False
    """Reading gives views of one array, so all the images can be asked for at once."""
    working_bytes: int = 0
    """The most that an image takes on its way here."""

    @classmethod
    def of(cls, pixels: PixelBatch) -> "PixelSource":
        return cls(pixels.shape, pixels.dtype, pixels.__getitem__, is_ready=True)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def bytes_made(self) -> int:
        """The bytes that `gathered` allocates."""
        return 0 if self.is_ready else prod(self.shape) * self.dtype.itemsize

    def changed(
        self, change: Callable[[PixelBatch], PixelBatch], image: tuple[int, ...]
    ) -> "PixelSource":
        """Apply a change to each batch. `image` is the shape that it gives an image."""
        return PixelSource(
            (len(self), *image),
            self.dtype,
            lambda images: change(self.read(images)),
            working_bytes=self._image_bytes,
        )

    def batches(self) -> Iterator[PixelBatch]:
        step = most_bytes_held() // _BATCHES_HELD // self._image_bytes
        return map(self.read, in_pieces(len(self), min(max(step, 1), _MOST_IMAGES)))

    def gathered(
        self, watch: Callable[[Iterator[PixelBatch]], Iterable[PixelBatch]] = iter
    ) -> PixelBatch:
        """Make all the pixels, in memory or else in a scratch file."""
        if self.is_ready:
            return self.read(slice(None))
        spool = Spool.for_features(self.bytes_made)
        for batch in watch(self.batches()):
            spool.add(batch)
        return spool.array()

    @property
    def _image_bytes(self) -> int:
        return max(self.working_bytes, prod(self.shape[1:]) * self.dtype.itemsize)


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Images, with whatever labels, file names and remarks their source has."""

    source: PixelSource
    labels: NDArray[Any] | None = None
    """A number or a str for each image."""
    files: tuple[str, ...] = ()
    """Each image's name within its folder, if it was a file of its own."""
    remarks: tuple[str, ...] = ()
    label_numbers: NDArray[Any] | None = None
    """What the file holds, where the labels are names that were looked up by them."""
    problems: tuple[str, ...] = ()
    """What the files' headers already show to be wrong. Making the pixels raises it."""
    depth: Depth | None = None
    """How they are read, if they are pictures."""

    def __len__(self) -> int:
        return len(self.source)

    @cached_property
    def pixels(self) -> PixelBatch:
        return self.source.gathered()

    def remarking(self, *remarks: str) -> Self:
        return replace(self, remarks=self.remarks + remarks)


def as_pixels(array: Any, name: str) -> NDArray[Any]:
    """Convert an array or a list of pictures to a `PixelBatch`, copying only if needed."""
    source = source_of(values := _as_array(array, name), name)
    if has_channels_first(values.shape):
        raise BrisknetError(
            f"{name} has the shape {values.shape}, which seems to have the channels first. "
            "Put them last, with array.transpose(0, 2, 3, 1)."
        )
    return source.gathered() if isinstance(array, np.memmap) else source.read(slice(None))


def source_of(values: NDArray[Any], name: str) -> PixelSource:
    """Check an array of images, and serve it as uint8 if it fits and otherwise as float32."""
    _check_shape(values.shape, name)
    if values.dtype.kind not in "biuf":
        raise BrisknetError(f"{name} must hold real numbers, not values of the type {values.dtype}")
    if values.ndim == 3:
        values = values[..., None]
    kind = np.dtype(np.uint8 if values.dtype == np.uint8 or _are_bytes(values) else np.float32)

    def read(images: slice) -> NDArray[Any]:
        if kind == np.uint8:
            return np.ascontiguousarray(values[images], kind)
        return _finite(as_float32(values[images]), name, images.start or 0)

    is_ready = values.dtype == kind and values.flags.c_contiguous and values.flags.aligned
    return PixelSource(values.shape, kind, read, is_ready)


def has_channels_first(shape: tuple[int, ...]) -> bool:
    """Tell (images, channels, height, width) from signals that are only a few rows high.

    Its last two sizes must be like a picture's sides. A single row is the commonest of signals, so
    there they must be nearly square.
    """
    if len(shape) != 4 or not shape[1] <= _MOST_USUAL_CHANNELS < min(shape[2:]):
        return False
    short, long = sorted(shape[2:])
    if shape[1] == 1:
        return short == long or (short >= _SMALLEST_GREY_SIDE and long <= 1.5 * short)
    return long <= 2 * short or (shape[1] == 3 and short >= _SMALLEST_PHOTO_SIDE)


def _as_array(array: Any, name: str) -> NDArray[Any]:
    if hasattr(array, "toarray"):
        raise BrisknetError(f"{name} is sparse, and images must be a dense array of {_SHAPES}")
    if np.ma.is_masked(array):
        raise BrisknetError(f"{name} has masked pixels. Fill them, as in {name}.filled(0).")
    if _is_picture(array):
        raise BrisknetError(f"{name} is one image. Put it in a list.")
    if isinstance(array, list | tuple):
        return _stacked(array, name)
    values = np.asarray(array)
    return _stacked(values.tolist(), name) if values.dtype == object and values.ndim else values


def _stacked(images: Sequence[Any], name: str) -> NDArray[Any]:
    if images and all(map(_is_picture, images)):
        from brisknet.data.images.pictures import as_arrays

        images = as_arrays(images, name)
    try:
        arrays = [np.asarray(each) for each in images]
    except ValueError as error:
        raise BrisknetError(f"{name} holds an uneven image: {first_line(error)}") from None
    for place, each in enumerate(arrays):
        if each.shape != arrays[0].shape:
            raise BrisknetError(
                f"{name}: image {place} (counting from 0) has the shape {each.shape}, and the "
                f"first has {arrays[0].shape}. Bring them all to one size."
            )
    return np.array(arrays)


def _is_picture(candidate: object) -> bool:
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(candidate, pillow.Image)


def _check_shape(shape: tuple[int, ...], name: str) -> None:
    start = f"{name} has the shape {shape}"
    if 0 in shape:
        raise BrisknetError(f"{start}, so it is empty")
    if len(shape) == 2:
        raise BrisknetError(
            f"{start}, and images need {_SHAPES}. If each row is an image, reshape it, as in "
            "array.reshape(-1, 28, 28). If it is one image, use array[None]."
        )
    if len(shape) not in (3, 4):
        raise BrisknetError(f"{start}, and images need {_SHAPES}")
    if shape[2:] == (3,) and min(shape[:2]) >= _SMALLEST_PHOTO_SIDE:
        raise BrisknetError(
            f"{start}, which seems to be one colour image. If so, use array[None]. "
            "For grey images that are 3 pixels wide, use array[..., None]."
        )


def _are_bytes(values: NDArray[Any]) -> bool:
    return bool(values.dtype.kind in "iu" and values.min() >= 0 and values.max() <= 255)


def _finite(pixels: NDArray[np.float32], name: str, first: int) -> NDArray[np.float32]:
    if is_finite(pixels):
        return pixels
    place = next(place for place, image in enumerate(pixels) if not is_finite(image))
    is_nan = np.isnan(pixels[place]).any()
    problem = "NaN" if is_nan else "infinity or a value too large for float32"
    where = f"image {first + place} (counting from 0)"
    raise BrisknetError(f"{name} contains {problem}, first in {where}")


def conformed(images: ImageSet, name: str, size: Size | None, channels: int | None) -> ImageSet:
    """Bring arrays of images to a size and a number of channels, just as pictures are."""
    if size is not None and size != images.source.shape[1:3]:
        remark = f"resized {counted(len(images), 'image')} to {in_words(size)}"
        images = replace(images, source=_resizing(images.source, name, size)).remarking(remark)
    if channels is not None and channels != images.source.shape[3]:
        remark = f"turned the images {'grey' if channels == 1 else 'from grey to colour'}"
        source = _converting(images.source, name, channels)
        images = replace(images, source=source).remarking(remark)
    return images


def _resizing(source: PixelSource, name: str, size: Size) -> PixelSource:
    _, height, width, channels = source.shape
    if source.dtype != np.uint8:
        raise BrisknetError(
            f"{name} has images of {height}x{width}, and {in_words(size)} are needed. "
            "Only integers from 0 to 255 are resized, so resize these beforehand."
        )
    require_pillow(f"resizing the images in {name}")
    require_room(prod(size) * channels // 4, f"an image of {name} at {in_words(size)}")
    return source.changed(partial(_resized, size), (*size, channels))


def _resized(size: Size, pixels: NDArray[Any]) -> NDArray[np.uint8]:
    from brisknet.data.images.pictures import resize_plane

    count, channels = len(pixels), pixels.shape[3]
    resized = np.empty((count, *size, channels), np.uint8)
    for place, channel in np.ndindex(count, channels):
        resized[place, ..., channel] = resize_plane(pixels[place, ..., channel], size)
    return resized


def _converting(source: PixelSource, name: str, channels: int) -> PixelSource:
    if {source.shape[3], channels} != {1, 3}:
        raise BrisknetError(
            f"{name} has images of {counted(source.shape[3], 'channel')}, not of {channels}. "
            "Only grey (1) and colour (3) are turned into each other."
        )
    change = partial(in_channels, channels=channels)
    return source.changed(change, (*source.shape[1:3], channels))


def in_channels(pixels: NDArray[Any], channels: int) -> NDArray[Any]:
    """Turn grey images to colour, or the reverse, unless they have these channels already."""
    if pixels.shape[3] == channels:
        return pixels
    return _in_grey(pixels) if channels == 1 else pixels.repeat(3, axis=3)


def _in_grey(pixels: NDArray[Any]) -> NDArray[Any]:
    grey = np.empty((*pixels.shape[:3], 1), pixels.dtype)
    rounding = 0.5 if pixels.dtype == np.uint8 else 0.0
    for place, image in enumerate(pixels):
        grey[place, ..., 0] = image @ _LUMA + rounding
    return grey


def in_words(size: Size) -> str:
    return f"{size[0]}x{size[1]} pixels (height x width)"


def require_pillow(work: str) -> None:
    if not find_spec("PIL"):
        raise missing_extra(work, "images")
