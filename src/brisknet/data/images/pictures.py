"""Decoding picture files with Pillow, a batch at a time and on a pool of threads.

Each picture is made upright, opaque and of the size that is asked for. Its pixels depend on nothing
but the picture, the size, the channels and the depth, so that prediction sees what training saw.
"""

import struct
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import compress
from math import prod, sqrt
from pathlib import Path
from statistics import median_low
from threading import Condition
from typing import Any

import joblib
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from brisknet.data.folders import Listing
from brisknet.data.images.depth import (
    BYTE,
    Deep,
    Reach,
    as_bytes,
    deep_values,
    depth_for,
    is_deep,
    opaque_planes,
)
from brisknet.data.images.pixels import ImageSet, PixelSource, Size, in_channels, in_words
from brisknet.data.messages import counted, first_few
from brisknet.data.readers.opening import first_line
from brisknet.data.scales import MANY, Depth, PixelScale
from brisknet.data.scratch import in_pieces
from brisknet.errors import BrisknetError
from brisknet.memory import require_room

_PICTURES_IN_A_TASK = 16
_MOST_THREADS = 16
_MOST_HEADERS = 10_000
_MOST_MEASURED, _MOST_MEASURED_PIXELS = 256, 1 << 26
"""The deep pictures that are decoded beforehand, to find their depth."""
_DEEP_COST = 4
"""A deep picture takes so many times the memory while it is decoded."""
_AS_BYTES = Depth()
_SMALLEST_SHARED_AREA = 96 * 96
"""Smaller pictures take mostly Python's time, so threads would only fight over its lock."""
_LARGEST_KEPT_AREA = 128 * 128
_MODEST_AREA = 64 * 64
_SIDE_STEP = 8
"""A side that is a multiple of this can be halved three times."""
_FAILURES = (OSError, ValueError, SyntaxError, EOFError, struct.error, Image.DecompressionBombError)
_FORMATS = ["JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "JPEG2000", "DIB", "TGA"]
_FORMATS += ["AVIF"] if find_spec("PIL._avif") else []
"""Any of these is read under any suffix, as is common in pictures from the web."""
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


class _TooLargeError(BrisknetError):
    """A picture would take too much memory to decode."""


@dataclass(frozen=True)
class _PictureHeader:
    size: Size
    """Its size once it is upright."""
    is_grey: bool
    is_deep: bool


def open_pictures(
    listing: Listing,
    size: Size | None,
    channels: int | None,
    scale: PixelScale | None,
    is_survey: bool,
) -> ImageSet:
    """Read the pictures' headers, choose a size, channels and a depth, and decode on demand.

    `scale` is a model's. A survey decodes nothing, and takes the pictures for bytes in colour.
    """
    if channels not in (None, 1, 3):
        raise BrisknetError(f"pictures have 1 or 3 channels, and {channels} are needed")
    reader, count = _PictureReader(listing), len(listing.files)
    sizes = [each.size for each in reader.headers.values()]
    chosen = size or _default_size(sizes)
    require_room(3 * prod(chosen) // 4, f"a picture of {in_words(chosen)}")
    depth = _AS_BYTES if is_survey else reader.depth(scale)
    channels = channels or (1 if not is_survey and reader.are_all_grey(chosen) else 3)
    read = partial(reader.pixels, chosen, channels, depth)
    source = PixelSource((count, *chosen, channels), _type_for(depth), read)
    labels = np.array(listing.classes, object) if listing.classes else None
    images = ImageSet(
        source, labels, listing.files, listing.remarks, problems=reader.problems(), depth=depth
    )
    if not (resized := len(sizes) - sizes.count(chosen)):
        return images
    some = f"{resized:,}" if count <= _MOST_HEADERS else f"about {100 * resized / len(sizes):.3g}%"
    advice = "" if size else "; --image-size sets another size"
    return images.remarking(
        f"resized {some} of {counted(count, 'picture')} to {in_words(chosen)}{advice}"
    )


def resize_plane(plane: NDArray[np.uint8], size: Size) -> NDArray[np.uint8]:
    return np.asarray(Image.fromarray(plane).resize(size[::-1], _FILTER))


def as_arrays(pictures: Sequence[Image.Image], name: str) -> list[NDArray[Any]]:
    """Convert Pillow's images, all to colour if any has it.

    Those of more than 8 bits keep their values if all are so, as their arrays would.
    """
    mode = "L" if all(map(_is_grey, pictures)) else "RGB"
    deep = [each.mode.startswith(("I", "F")) for each in pictures]
    arrays, white = [], None
    for place, each in enumerate(pictures):
        try:
            orientation = _orientation(each)
            if deep[place] and not all(deep):
                white = white or max(_in_memory(it).white for it in compress(pictures, deep))
                each = as_bytes(_in_memory(each), white)
            shown = each if all(deep) else _opaque(each).convert(mode)
            arrays.append(np.asarray(_upright(shown, orientation)))
        except _FAILURES as error:
            raise BrisknetError(
                f"{name}: image {place} (counting from 0) cannot be read: {error}"
            ) from None
    return arrays


def _in_memory(picture: Image.Image) -> Deep:
    return deep_values(picture, picture.copy)


class _PictureReader:
    """Decodes a listing. It goes on past a failure, so that one error names all the files."""

    def __init__(self, listing: Listing) -> None:
        self._listing, self._places = listing, range(len(listing.files))
        self._failures: dict[int, str] = {}
        self._has_too_large = False
        self.headers: dict[int, _PictureHeader] = {}
        """The headers of all the pictures, or of a sample if they are very many."""
        count = len(self._places)
        sample = np.random.default_rng(0).choice(count, min(count, _MOST_HEADERS), replace=False)
        with _quietly():
            self._attempt(self._read_header, np.sort(sample).tolist())
            if not self.headers:
                self._attempt(self._read_header, self._places)
        if not self.headers or self._has_too_large:
            raise self._error()
        area = sum(prod(each.size) for each in self.headers.values()) / len(self.headers)
        is_shared = area >= _SMALLEST_SHARED_AREA
        self._threads = min(int(joblib.cpu_count()), _MOST_THREADS) if is_shared else 1

    def problems(self) -> tuple[str, ...]:
        return (str(self._error()),) if self._failures else ()

    def depth(self, scale: PixelScale | None) -> Depth:
        """Choose the depth from a sample of the deep pictures, unless a model has settled it."""
        deep = [place for place, each in self.headers.items() if each.is_deep]
        sample: list[Reach] = []
        if deep and not (scale and scale.keeps_depth):
            area = max(prod(self.headers[place].size) for place in deep)
            count = min(_MOST_MEASURED, max(MANY, _MOST_MEASURED_PIXELS // area), len(deep))
            places = np.random.default_rng(0).choice(deep, count, replace=False).tolist()
            self._in_threads(lambda place: sample.append(_reach_of(self._path(place))), places)
        return depth_for(sample, len(deep) < len(self.headers), scale)

    def are_all_grey(self, size: Size) -> bool:
        """Look for any colour, first in the pictures whose headers allow for it."""
        likely = [place for place, each in self.headers.items() if not each.is_grey]
        unseen = (place for place in self._places if place not in self.headers)
        with _quietly():
            return all(self._is_grey(place, size) for each in (likely, unseen) for place in each)

    def pixels(self, size: Size, channels: int, depth: Depth, pictures: slice) -> NDArray[Any]:
        places = self._places[pictures]
        pixels = np.empty((len(places), *size, channels), _type_for(depth))

        def fill(place: int) -> None:
            pixels[places.index(place)] = _decode(self._path(place), size, channels, depth)

        self._in_threads(fill, places)
        if self._failures:
            rest = self._places[places.stop :]
            self._in_threads(lambda place: _decode(self._path(place), size, channels), rest)
            raise self._error()
        return pixels

    def _path(self, place: int) -> Path:
        return self._listing.folder / self._listing.files[place]

    def _read_header(self, place: int) -> None:
        self.headers[place] = _read_picture_header(self._path(place))

    def _is_grey(self, place: int, size: Size) -> bool:
        try:
            if (self.headers.get(place) or _read_picture_header(self._path(place))).is_grey:
                return True
            pixels = _decode(self._path(place), size, 3)
        except _FAILURES:
            return True  # decoding will report it
        return bool((pixels == pixels[..., :1]).all())

    def _in_threads(self, work: Callable[[int], object], places: Sequence[int]) -> None:
        tasks = [places[each] for each in in_pieces(len(places), _PICTURES_IN_A_TASK)]
        with _quietly(), ThreadPoolExecutor(self._threads) as pool:
            list(pool.map(partial(self._attempt, work), tasks))

    def _attempt(self, work: Callable[[int], object], places: Iterable[int]) -> None:
        for place in places:
            try:
                work(place)
            except _FAILURES as error:
                self._failures[place] = _cause(error)
                self._has_too_large |= isinstance(error, _TooLargeError)

    def _error(self) -> BrisknetError:
        failures = sorted(self._failures.items())
        if len(self._places) == 1:
            return BrisknetError(f"{self._path(0)} cannot be read: {failures[0][1]}")
        named = [f"{self._listing.files[place]} ({cause})" for place, cause in failures]
        return BrisknetError(
            f"{self._listing.folder}: {len(named):,} of {len(self._places):,} pictures cannot be "
            f"read. Remove or replace {first_few(named)}."
        )


@contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")  # on odd metadata, naming no file
        yield


def _cause(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "not a picture, or damaged"
    return getattr(error, "strerror", None) or first_line(error)


def _default_size(sizes: Sequence[Size]) -> Size:
    """Choose the size for pictures when the user names none."""
    if len(set(sizes)) == 1 and prod(sizes[0]) <= _LARGEST_KEPT_AREA:
        return sizes[0]
    height, width = map(median_low, zip(*sizes))
    scale = sqrt(_MODEST_AREA / (height * width))
    return (height, width) if scale >= 1 else (_shrunk(height, scale), _shrunk(width, scale))


def _shrunk(side: int, scale: float) -> int:
    return min(side, _SIDE_STEP * max(1, round(side * scale / _SIDE_STEP)))


# glibc keeps Pillow's usual blocks of 16 MB for the thread that freed them, but not larger ones.
Image.core.set_block_size(1 << 26)  # type: ignore[attr-defined]


class _PixelBudget:
    """Limits the pixels that all the threads together have decoded at one time."""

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


_DECODING = _PixelBudget(_MOST_PIXELS)


def _read_picture_header(path: Path) -> _PictureHeader:
    with _opened(path) as picture:
        width, height = picture.size
        size = (width, height) if _orientation(picture) in _SIDEWAYS else (height, width)
        _drafted(picture, (1, 1))  # which refuses one that is too large at any scale
        return _PictureHeader(size, _is_grey(picture), is_deep(picture))


def _type_for(depth: Depth) -> np.dtype[Any]:
    return np.dtype(np.float32 if depth.is_kept else np.uint8)


def _reach_of(path: Path) -> Reach:
    with closing(_opened(path)) as picture, _DECODING.spent(_DEEP_COST * prod(picture.size)):
        return Reach.of(deep_values(picture, partial(_opened, path)))


def _decode(path: Path, size: Size, channels: int, depth: Depth = _AS_BYTES) -> NDArray[Any]:
    with closing(_opened(path)) as picture:  # Pillow 11.0's own exit fails after `close`
        orientation, has_depth = _orientation(picture), is_deep(picture)
        stored_size = size if orientation in _SIDEWAYS else size[::-1]
        box, pixels = _drafted(picture, stored_size)
        cost = _DEEP_COST if has_depth else 1
        with _DECODING.spent(cost * pixels), closing(picture):  # closing frees the pixels
            deep = deep_values(picture, partial(_opened, path)) if has_depth else None
            if deep and depth.is_kept:
                planes = (
                    it.resize(stored_size, _FILTER) for it in opaque_planes(deep, depth.white)
                )
                values = np.dstack([np.asarray(_upright(each, orientation)) for each in planes])
                return in_channels(values[None], channels)[0]  # type: ignore[no-any-return]
            small = _resized(as_bytes(deep, depth.white) if deep else picture, stored_size, box)
    upright = _upright(small, orientation).convert("L" if channels == 1 else "RGB")
    values = np.asarray(upright).reshape(*size, channels)
    return values * ((depth.white or BYTE) / BYTE) if depth.is_kept else values


def _opened(path: Path) -> Image.Image:
    try:
        picture = Image.open(path, formats=_FORMATS)
    except Image.DecompressionBombError:
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0) // 10**6
        raise _TooLargeError(f"it has over {most} megapixels; {_LIMITS}") from None
    if picture.format == "TIFF":  # Pillow would map a sideways one by name, at its upright size
        picture.filename = ""
    return picture


def _drafted(picture: Image.Image, size: Size) -> tuple[Any, int]:
    """Have a JPEG decode at a half, a quarter or an eighth of its size, if `size` allows.

    Gives the box that the picture then fills, and how many pixels decoding it will hold.
    """
    width, height = picture.size
    draft = picture.draft(None, size)
    pixels = width * height if picture.info.get("progressive") else prod(picture.size)
    if pixels > _MOST_PIXELS or max(width, height) > _LONGEST_SIDE:
        raise _TooLargeError(f"it is {width:,} by {height:,} pixels; {_LIMITS}")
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
    """Read the EXIF orientation. As in a viewer, damaged data does not spoil the picture."""
    if picture.format == "TIFF":  # Pillow turns those itself
        return None
    with suppress(SyntaxError, ValueError, struct.error):
        # PNG's own method would decode all the pixels, to look for EXIF data behind them.
        return Image.Image.getexif(picture).get(ExifTags.Base.Orientation)
    return None


def _upright(picture: Image.Image, orientation: Any) -> Image.Image:
    return picture.transpose(_TURNS[orientation]) if orientation in _TURNS else picture


def _is_grey(picture: Image.Image) -> bool:
    return picture.mode != "P" and Image.getmodebase(picture.mode) == "L"


def _opaque(picture: Image.Image) -> Image.Image:
    """Lay a picture over white, in the mode L or RGB."""
    mode = "L" if _is_grey(picture) else "RGB"
    if not picture.has_transparency_data:
        return picture if picture.mode == mode else picture.convert(mode)
    background = Image.new("RGBA", picture.size, _BACKGROUND)
    return Image.alpha_composite(background, picture.convert("RGBA")).convert(mode)
