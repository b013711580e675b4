"""Opening images and their labels from a path: a folder, a picture, NumPy, IDX or CIFAR."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.cells import PLAIN
from brisknet.data.folder_layout import Layout, by_subfolder
from brisknet.data.folders import Listing, files_below, natural_order
from brisknet.data.images.idx_and_cifar import (
    has_whole_records,
    is_cifar,
    is_idx,
    read_cifar,
    read_cifar_folder,
    read_idx,
    training_batches,
)
from brisknet.data.images.pixels import (
    ImageSet,
    PixelSource,
    Size,
    conformed,
    has_channels_first,
    in_words,
    require_pillow,
    source_of,
)
from brisknet.data.label_files import (
    FileNames,
    InputCount,
    label_array_table,
    label_column_of,
    read_keyed_labels,
    read_labels,
    remarks_on_order,
    values_of,
)
from brisknet.data.messages import counted, first_few, left_out, naming_failures
from brisknet.data.readers.numpy_files import NumpyFile, is_numpy, mapped_array
from brisknet.data.readers.opening import format_suffix
from brisknet.data.scales import PixelScale
from brisknet.data.sequences.listing import kind_by_name
from brisknet.data.table import Column, Table
from brisknet.errors import BrisknetError
from brisknet.events import inform
from brisknet.memory import most_bytes_held

_SWAP_ADVICE = "If the two files are swapped, name the images first and the labels after --labels."
_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".dib", ".gif", ".webp", ".avif"),
    *(".tif", ".tiff", ".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".j2k", ".tga"),
)
_TABLES = ".csv .tsv .xlsx .xlsm .parquet .pq .arff .libsvm .jsonl .ndjson .json .data"
_CLEAR_LEAD = 1000
"""A folder is of pictures once so many more of those have been seen than of sounds."""


def read_images(
    path: Path,
    labels: Path | None = None,
    size: Size | None = None,
    channels: int | None = None,
    prefer_test: bool = False,
) -> ImageSet:
    """Open images as `open_images` does, and make all their pixels at once."""
    images = open_images(path, labels, size, channels, prefer_test)
    return replace(images, source=PixelSource.of(images.pixels))


def open_images(
    path: Path,
    labels: Path | None,
    size: Size | None,
    channels: int | None,
    prefer_test: bool,
    *,
    needs_labels: bool = True,
    classes: Collection[str] = (),
    scale: PixelScale | None = None,
    is_survey: bool = False,
) -> ImageSet:
    """Open images, bringing them to `size` (height, width) and `channels` where given.

    Of a source with a training part and a test part, `prefer_test` says which is read. `classes`
    and `scale` are a model's. A survey decodes no picture, so its channels and depth mean nothing.
    """
    if size is not None and min(size) < 1:
        raise BrisknetError(f"an image cannot have {in_words(size)}")
    if labels is not None:
        _check_label_path(labels)
    with naming_failures(path):
        if not path.is_dir():
            _require_file(path)
        if holds_pictures(path):
            listing = _list_pictures(path, labels, prefer_test, needs_labels, classes)
            require_pillow(f"reading {path}")
            from brisknet.data.images.pictures import open_pictures

            images = open_pictures(listing, size, channels, scale, is_survey)
        else:
            images = _read_arrays(path, labels is None, prefer_test)
            images = _with_channels_last(images, size, channels)
            images = conformed(images, str(path), size, channels)
    if labels is None:
        return images
    with naming_failures(labels):
        return _labelled(images, path, labels)


def holds_images(path: Path) -> bool:
    """Tell whether a path should be read as images.

    Any IDX file is, since no other reader could say what is wrong with one of labels.
    """
    try:
        with naming_failures(path):
            if path.is_dir():
                return bool(training_batches(path)) or _has_pictures(path)
            return path.is_file() and _is_image_file(path)
    except BrisknetError:
        return False  # whichever reader is tried next will say why


def holds_pictures(path: Path) -> bool:
    """Tell picture files, whose sizes may differ, from arrays of images."""
    if not path.is_dir():
        return is_picture(path.name)
    return not training_batches(path) and any(map(is_picture, files_below(path)))


def is_picture(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def _is_image_file(path: Path) -> bool:
    if is_numpy(path):
        return NumpyFile(path).holds_images()
    return is_picture(path.name) or is_cifar(path) or is_idx(path)


def _check_label_path(path: Path) -> None:
    """Refuse a wrong path of labels before reading the images, which may take a while."""
    with naming_failures(path):
        if path.is_dir() or is_picture(path.name):
            raise BrisknetError(f"{path} is not a file of labels. {_SWAP_ADVICE}")
        _require_file(path)


def _require_file(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise BrisknetError(f"{path} is not a file. A pipe cannot be read as images or labels.")
    path.open("rb").close()  # the system's reason for not opening a file is the plainest


def _read_arrays(path: Path, with_labels: bool, prefer_test: bool) -> ImageSet:
    if path.is_dir():
        if not training_batches(path):
            raise nothing_to_read(path)
        return read_cifar_folder(path, prefer_test)
    if is_numpy(path):
        return _read_numpy(path, with_labels, prefer_test)
    # A dark image of class 0 can start just as an IDX file does.
    if is_cifar(path) and (has_whole_records(path) or not is_idx(path)):
        return read_cifar([path])
    if is_idx(path):
        return _images_in(read_idx(path), path)
    raise BrisknetError(
        f"{path} cannot be read as images. They come as IDX, CIFAR's binary version (.bin), .npy, "
        ".npz, a PNG or JPEG picture, or a folder of those pictures. Unpack any archive first."
        + ("" if with_labels else f" {_SWAP_ADVICE}")
    )


def _read_numpy(path: Path, with_labels: bool, prefer_test: bool) -> ImageSet:
    file = NumpyFile(path)
    image_key, label_key = file.image_keys(prefer_test)
    mapped = mapped_array(path) if path.stat().st_size > most_bytes_held() else None
    images = _images_in(file.load(image_key)[image_key] if mapped is None else mapped, path)
    if with_labels and label_key:
        array, source = file.load(label_key)[label_key], f"{path}, array {label_key!r},"
        images = replace(images, labels=_labels_in_array(array, source, _count_of(images, path)))
    unused = [key for key in file.headers if key not in (image_key, label_key)]
    return images.remarking(*left_out(unused, "array", f"other than {image_key}"))


def _images_in(array: NDArray[Any], path: Path) -> ImageSet:
    if array.ndim == 1 or array.shape[1:] == (1,):
        raise BrisknetError(f"{path} holds {len(array):,} labels, and no images. {_SWAP_ADVICE}")
    return ImageSet(source_of(array, str(path)))


def _with_channels_last(images: ImageSet, size: Size | None, channels: int | None) -> ImageSet:
    """Move the channels of an array that has them first, or that only so fits a model."""
    _, first, second, third = shape = images.source.shape
    wanted = (*size, channels) if size else None
    is_first = has_channels_first(shape) or (third > 1 and wanted == (second, third, first))
    if wanted == shape[1:] or not is_first:
        return images
    source = images.source.changed(
        lambda pixels: np.ascontiguousarray(pixels.transpose(0, 2, 3, 1)), (second, third, first)
    )
    remark = f"took the shape {shape} for (images, channels, height, width)"
    return replace(images, source=source).remarking(remark)


def _labelled(images: ImageSet, source: Path, path: Path) -> ImageSet:
    """Give the images from `source` the labels in `path`, in place of any that they came with."""
    count, images = _count_of(images, source), replace(images, label_numbers=None)
    if is_numpy(path) or is_idx(path):
        array = NumpyFile(path).labels() if is_numpy(path) else read_idx(path)
        images = replace(images, labels=_labels_in_array(array, str(path), count))
    elif images.files and (matched := _matched_by_name(images, source, path)) is not None:
        return matched
    else:
        table = read_labels(path, count, (), PLAIN)
        images = replace(images, labels=_labels_in(table)).remarking(*table.remarks)
    return images.remarking(*remarks_on_order(images.files, "pictures"))


def _matched_by_name(images: ImageSet, source: Path, path: Path) -> ImageSet | None:
    """Label pictures from a table with a column of their names. Gives None if it has none."""
    folder = source if source.is_dir() else source.parent
    names = FileNames([folder / each for each in images.files], is_picture)
    table, key = read_keyed_labels(path, PLAIN, names, [])
    if key is None:
        return None
    try:
        rows = names.rows_in(key)
    except BrisknetError:
        if names.has_suffixes(key):
            raise
        return None  # a counter or a label only looked like the names of some numbered files
    return replace(images, labels=_labels_in(table, key, rows)).remarking(*table.remarks)


def _count_of(images: ImageSet, source: Path) -> InputCount:
    return InputCount(str(source), len(images), "image", "label")


def _labels_in_array(array: NDArray[Any], source: str, count: InputCount) -> NDArray[Any]:
    is_one_row = array.shape == (1, count.rows)
    table = label_array_table(array[0] if is_one_row else array, source, "image", _SWAP_ADVICE)
    count.require(source, len(table))
    return _labels_in(table)


def _labels_in(
    table: Table, key: Column | None = None, rows: list[int] | None = None
) -> NDArray[Any]:
    taken = [] if key is None else [key]
    if (column := label_column_of(table, taken)) is None:
        raise BrisknetError(
            f"{table.source} has {counted(len(table.columns) - len(taken), 'value')} for each "
            "image. Give one label, or a one-hot row, or the name of a picture's file and its "
            "label."
        )
    found = values_of(column, rows, "label")
    return found.astype({"O": np.str_, "f": np.float64}.get(found.dtype.kind, np.int64))


def _has_pictures(folder: Path) -> bool:
    """Tell whether a folder has pictures, and not just a cover for its sounds."""
    lead, has_any = 0, False
    for name in files_below(folder):
        has_any |= (is_one := is_picture(name))
        lead += is_one - (kind_by_name(name) not in (None, ".npy"))
        if lead == _CLEAR_LEAD:
            break
    return has_any and lead >= 0


def nothing_to_read(folder: Path) -> BrisknetError:
    """Make the error for a folder of neither pictures nor sequences, which says what it holds."""
    names = sorted(files_below(folder), key=natural_order)
    suffixes = {name: format_suffix(Path(name)) for name in names}
    if not names:
        return BrisknetError(f"{folder} holds no files")
    if tables := [name for name in names if suffixes[name] in _TABLES.split()]:
        return BrisknetError(
            f"{folder} holds {counted(len(tables), 'table')} ({first_few(tables)}), and no "
            "pictures or sounds. A table is read from one file: give that by itself"
            + (", and any other as the test data." if len(tables) > 1 else ".")
        )
    if arrays := [name for name in names[:_CLEAR_LEAD] if holds_images(folder / name)]:
        advice = f"Of its files, name the one with images: {first_few(arrays)}"
    else:
        kinds = Counter(each or "no suffix" for each in suffixes.values()).most_common()
        found = first_few([f"{count:,} with {suffix}" for suffix, count in kinds])
        advice = f"It has {counted(len(names), 'file')}, such as {names[0]}: {found}."
    return BrisknetError(f"{folder} holds no pictures or sounds that can be read. {advice}")


def picture_layout(folder: Path, by_folder: bool, classes: Collection[str] = ()) -> Layout:
    """List a folder's pictures. They take their labels `by_folder`, or else from elsewhere."""
    names = sorted(files_below(folder), key=natural_order)
    others = [name for name in names if not is_picture(name)]
    remarks = left_out(others, "file", "of other kinds than the pictures that can be read")
    listing = Listing(folder, tuple(filter(is_picture, names)), remarks=remarks)
    return Layout(listing, partial(by_subfolder, noun="picture") if by_folder else None, classes)


def _list_pictures(
    path: Path, labels: Path | None, prefer_test: bool, needs_labels: bool, classes: Collection[str]
) -> Listing:
    if not path.is_dir():
        return Listing(path.parent, (path.name,))
    listing = picture_layout(path, needs_labels and not labels, classes).chosen(prefer_test)
    if listing.part:
        inform(f"{path}: reading its part {listing.part}.")
    are_loose = 2 * sum("/" in each for each in listing.ends) < len(listing.files)
    if not needs_labels or (labels and are_loose):
        return listing
    return by_subfolder(listing, "picture")
