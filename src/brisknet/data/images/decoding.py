"""Many pictures, decoded a batch at a time by a pool of threads."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path

import joblib
import numpy as np
from numpy.typing import NDArray
from PIL import UnidentifiedImageError

from brisknet.data.images.folders import Listing
from brisknet.data.images.image_set import ImageSet, Size
from brisknet.data.images.messages import counted, first_few, in_words
from brisknet.data.images.pictures import FAILURES, Header, TooLargeError, decode, read_header
from brisknet.data.images.pixel_source import PixelSource
from brisknet.data.images.sizes import default_size
from brisknet.data.readers.opening import first_line
from brisknet.data.scratch import in_pieces
from brisknet.errors import BrisknetError
from brisknet.memory import require_room

_PICTURES_IN_A_TASK = 16
_MOST_THREADS = 16
_MOST_HEADERS = 10_000
_SMALLEST_SHARED_AREA = 96 * 96
"""Smaller pictures take mostly Python's time, so threads would only fight over its lock."""


def open_pictures(listing: Listing, size: Size | None, channels: int | None) -> ImageSet:
    if channels not in (None, 1, 3):
        raise BrisknetError(f"pictures have 1 or 3 channels, and {channels} are needed")
    reader, count = _Reader(listing), len(listing.files)
    sizes = [each.size for each in reader.headers.values()]
    chosen = size or default_size(sizes)
    require_room(3 * prod(chosen) // 4, f"a picture of {in_words(chosen)}")
    channels = channels or (1 if reader.are_all_grey(chosen) else 3)
    read = partial(reader.pixels, chosen, channels)
    source = PixelSource((count, *chosen, channels), np.dtype(np.uint8), read)
    labels = np.array(listing.classes, object) if listing.classes else None
    images = ImageSet(source, labels, listing.files, listing.remarks)
    if not (resized := len(sizes) - sizes.count(chosen)):
        return images
    some = f"{resized:,}" if count <= _MOST_HEADERS else f"about {100 * resized / len(sizes):.3g}%"
    advice = "" if size else "; --image-size sets another size"
    return images.remarking(
        f"resized {some} of {counted(count, 'picture')} to {in_words(chosen)}{advice}"
    )


class _Reader:
    """Goes on past a failure, so that one error can name all the files to mend."""

    def __init__(self, listing: Listing) -> None:
        self._listing, self._places = listing, range(len(listing.files))
        self._failures: dict[int, str] = {}
        self._has_too_large = False
        self.headers: dict[int, Header] = {}
        """Of all, or of a sample of very many."""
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

    def are_all_grey(self, size: Size) -> bool:
        """It stops at the first colour, and looks first where the headers allow for one."""
        likely = [place for place, each in self.headers.items() if not each.is_grey]
        unseen = (place for place in self._places if place not in self.headers)
        with _quietly():
            return all(self._is_grey(place, size) for each in (likely, unseen) for place in each)

    def pixels(self, size: Size, channels: int, pictures: slice) -> NDArray[np.uint8]:
        places = self._places[pictures]
        pixels = np.empty((len(places), *size, channels), np.uint8)

        def fill(place: int) -> None:
            pixels[places.index(place)] = decode(self._path(place), size, channels)

        self._share(fill, places)
        if self._failures:
            rest = self._places[places.stop :]
            self._share(lambda place: decode(self._path(place), size, channels), rest)
            raise self._error()
        return pixels

    def _path(self, place: int) -> Path:
        return self._listing.folder / self._listing.files[place]

    def _read_header(self, place: int) -> None:
        self.headers[place] = read_header(self._path(place))

    def _is_grey(self, place: int, size: Size) -> bool:
        try:
            if (self.headers.get(place) or read_header(self._path(place))).is_grey:
                return True
            pixels = decode(self._path(place), size, 3)
        except FAILURES:
            return True  # decoding will report it
        return bool((pixels == pixels[..., :1]).all())

    def _share(self, work: Callable[[int], object], places: Sequence[int]) -> None:
        tasks = [places[each] for each in in_pieces(len(places), _PICTURES_IN_A_TASK)]
        with _quietly(), ThreadPoolExecutor(self._threads) as pool:
            list(pool.map(partial(self._attempt, work), tasks))

    def _attempt(self, work: Callable[[int], object], places: Iterable[int]) -> None:
        for place in places:
            try:
                work(place)
            except FAILURES as error:
                self._failures[place] = _cause(error)
                self._has_too_large |= isinstance(error, TooLargeError)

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
