"""Images in NumPy's .npy and .npz files. Only what is used is loaded, and nothing is unpickled."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, TypeAlias
from zipfile import ZipFile

from numpy.lib import format as npy
from numpy.typing import NDArray

from brisknet.data.images.image_set import ImageSet
from brisknet.data.images.label_arrays import labels_in
from brisknet.data.images.messages import first_few, left_out
from brisknet.data.images.stored_arrays import images_in
from brisknet.data.readers.npy_headers import (
    HEADER_FAILURES,
    check_claim,
    mapped_array,
    open_member,
    read_header,
    unreadable,
)
from brisknet.data.readers.opening import first_line
from brisknet.errors import BrisknetError
from brisknet.memory import most_bytes_held

Shapes: TypeAlias = dict[str, tuple[int, ...]]

_IMAGE_WORDS = ("x", "images", "image", "imgs", "data")
_LABEL_WORDS = ("y", "labels", "label", "targets", "target")
_TRAINING_FORMS = ("{}", "{}_train", "train_{}", "{}train", "train{}")
_TEST_FORMS = ("{}_test", "test_{}", "{}test", "test{}")


def is_numpy(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


def has_image_array(path: Path) -> bool:
    """From the headers alone. Where X is a matrix, the file is a table whatever else it holds."""
    shapes = _shapes(path)
    inputs = _find(shapes, "{}", ("x",))
    return any(len(shapes[key]) in (3, 4) for key in ([inputs] if inputs else shapes))


def read_numpy_images(path: Path, with_labels: bool, prefer_test: bool) -> ImageSet:
    shapes = _shapes(path)
    image_key, label_key = _keys(path, shapes, prefer_test)
    mapped = mapped_array(path) if path.stat().st_size > most_bytes_held() else None
    images = images_in(_load(path, image_key) if mapped is None else mapped, path)
    if with_labels and label_key:
        source = f"{path}, array {label_key!r},"
        labels = labels_in(_load(path, label_key), source, len(images), path)
        images = replace(images, labels=labels)
    unused = [key for key in shapes if key not in (image_key, label_key)]
    return images.remarking(*left_out(unused, "array", f"other than {image_key}"))


def read_label_array(path: Path) -> NDArray[Any]:
    shapes = _shapes(path)
    key = next(iter(shapes)) if len(shapes) == 1 else _find(shapes, "{}", _LABEL_WORDS)
    if key is None:
        raise _unclear(path, shapes, "labels")
    return _load(path, key)


def _keys(path: Path, shapes: Shapes, prefer_test: bool) -> tuple[str, str | None]:
    """Of the images and of their labels: by the usual names, or else by their shapes."""
    stacks = [key for key, shape in shapes.items() if len(shape) > 2]
    for form in _TEST_FORMS + _TRAINING_FORMS if prefer_test else _TRAINING_FORMS + _TEST_FORMS:
        if image_key := _find({key: shapes[key] for key in stacks or shapes}, form, _IMAGE_WORDS):
            label_key = _find(shapes, form, _LABEL_WORDS)
            return image_key, label_key or _unnamed_labels(shapes, image_key)
    if len(candidates := stacks or list(shapes)) != 1:
        raise _unclear(path, shapes, "images")
    return candidates[0], _find(shapes, "{}", _LABEL_WORDS) or _unnamed_labels(
        shapes, candidates[0]
    )


def _find(shapes: Shapes, form: str, words: tuple[str, ...]) -> str | None:
    keys = {key.lower(): key for key in shapes}
    return next((keys[name] for name in map(form.format, words) if name in keys), None)


def _unnamed_labels(shapes: Shapes, image_key: str) -> str | None:
    """What numpy.savez(path, images, labels) wrote. Under another name it may be ids or weights."""
    return "arr_1" if image_key == "arr_0" and len(shapes) == 2 and "arr_1" in shapes else None


def _unclear(path: Path, shapes: Shapes, wanted: str) -> BrisknetError:
    listing = first_few([f"{key} {shape}" for key, shape in shapes.items()]) or "no arrays"
    return BrisknetError(
        f"{path} holds {listing}, and it is unclear which are the {wanted}. "
        "Save them as numpy.savez(path, X=images, y=labels)."
    )


def _shapes(path: Path) -> Shapes:
    keys = ["X"]
    if path.suffix.lower() == ".npz":
        with ZipFile(path) as archive:
            keys = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
    shapes = {}
    for key in keys:
        with _opened(path, key) as (file, _):
            shapes[key] = read_header(file)[0]
    return shapes


def _load(path: Path, key: str) -> NDArray[Any]:
    with _opened(path, key) as (file, size):
        shape, dtype = read_header(file)
        if dtype.hasobject:
            raise BrisknetError(
                f"{path} holds Python objects. Loading those can run code, so save the images "
                "as one array of numbers, and the labels as numbers or str."
            )
        check_claim(path, shape, dtype, size - file.tell())
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


@contextmanager
def _opened(path: Path, key: str) -> Iterator[tuple[IO[bytes], int]]:
    """One array's bytes, and their number."""
    try:
        if path.suffix.lower() == ".npz":
            with ZipFile(path) as archive, open_member(archive, f"{key}.npy") as member:
                yield member, archive.getinfo(f"{key}.npy").file_size
        else:
            with path.open("rb") as file:
                yield file, path.stat().st_size
    except BrisknetError:
        raise
    except HEADER_FAILURES as error:
        raise unreadable(path, first_line(error)) from None
