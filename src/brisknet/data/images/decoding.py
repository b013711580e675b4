"""Many pictures, decoded by a pool of threads into one array."""

import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from math import prod

import joblib
import numpy as np
from numpy.typing import NDArray
from PIL import UnidentifiedImageError

from brisknet.data.images.folders import Listing
from brisknet.data.images.image_set import ImageSet, Size
from brisknet.data.images.messages import counted, first_few, in_words
from brisknet.data.images.pictures import FAILURES, Header, decode, read_header
from brisknet.data.images.sizes import default_size
from brisknet.data.readers.opening import first_line
from brisknet.errors import BrisknetError
from brisknet.memory import require_room

_PICTURES_IN_A_TASK = 16
_MOST_THREADS = 16
_SMALLEST_SHARED_AREA = 96 * 96
"""Smaller pictures take mostly Python's time, so threads would only fight over its lock."""


def decode_all(listing: Listing, size: Size | None, channels: int | None) -> ImageSet:
    if channels not in (None, 1, 3):
        raise BrisknetError(f"pictures have 1 or 3 channels, and {channels} are needed")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")  # on odd metadata, naming no file
        reader = _Reader(listing)
        sizes = [each.size for each in reader.headers.values()]
        chosen = size or default_size(sizes)
        is_grey = all(each.is_grey for each in reader.headers.values())
        pixels = reader.pixels(chosen, channels or (1 if is_grey else 3))
    if channels is None and all((each == each[..., :1]).all() for each in pixels):
        pixels = np.ascontiguousarray(pixels[..., :1])
    labels = np.array(listing.classes) if listing.classes else None
    images = ImageSet(pixels, labels, listing.files, listing.remarks)
    if resized := len(sizes) - sizes.count(chosen):
        advice = "" if size else "; --image-size sets another size"
        return images.remarking(
            f"resized {resized:,} of {counted(len(sizes), 'picture')} to {in_words(chosen)}{advice}"
        )
    return images


class _Reader:
    """Goes on past a failure, so that one error can name all the files to mend."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._paths = [listing.folder / name for name in listing.files]
        self._failures: dict[int, str] = {}
        self.headers: dict[int, Header] = {}
        self._attempt(self._read_header, range(len(self._paths)))
        if not self.headers:
            raise self._error()

    def pixels(self, size: Size, channels: int) -> NDArray[np.uint8]:
        shape = (len(self._paths), *size, channels)
        require_room(prod(shape) // 4, f"{counted(shape[0], 'picture')} of {in_words(size)}")
        pixels = np.empty(shape, np.uint8)

        def fill(place: int) -> None:
            pixels[place] = decode(self._paths[place], size, channels)

        places, step = list(self.headers), _PICTURES_IN_A_TASK
        tasks = [places[first : first + step] for first in range(0, len(places), step)]
        with ThreadPoolExecutor(self._threads()) as pool:
            list(pool.map(lambda task: self._attempt(fill, task), tasks))
        if self._failures:
            raise self._error()
        return pixels

    def _read_header(self, place: int) -> None:
        self.headers[place] = read_header(self._paths[place])

    def _threads(self) -> int:
        area = sum(prod(each.size) for each in self.headers.values()) / len(self.headers)
        return min(int(joblib.cpu_count()), _MOST_THREADS) if area >= _SMALLEST_SHARED_AREA else 1

    def _attempt(self, work: Callable[[int], None], places: Iterable[int]) -> None:
        for place in places:
            try:
                work(place)
            except FAILURES as error:
                self._failures[place] = _cause(error)

    def _error(self) -> BrisknetError:
        failures = sorted(self._failures.items())
        if len(self._paths) == 1:
            return BrisknetError(f"{self._paths[0]} cannot be read: {failures[0][1]}")
        named = [f"{self._listing.files[place]} ({cause})" for place, cause in failures]
        return BrisknetError(
            f"{self._listing.folder}: {len(named):,} of {len(self._paths):,} pictures cannot be "
            f"read. Remove or replace {first_few(named)}."
        )


def _cause(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "not a picture, or damaged"
    return getattr(error, "strerror", None) or first_line(error)
