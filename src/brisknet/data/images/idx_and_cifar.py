"""Reading the binary formats of the classic image sets.

IDX files, gzipped or not, hold MNIST and its kin. The files of CIFAR-10 and CIFAR-100 have no
header, only records of label bytes and three colour planes.
"""

import re
import struct
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from brisknet.data.images.pixels import ImageSet, PixelSource
from brisknet.data.messages import left_out
from brisknet.data.readers.numpy_files import check_claim
from brisknet.data.readers.opening import open_bytes, open_lines
from brisknet.errors import BrisknetError
from brisknet.memory import require_room

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_USUAL_NAME = re.compile(r"(ubyte|\.idx\d?)(\.gz)?$", re.IGNORECASE)
_MOST_DIMENSIONS = 4
_BLOCK_BYTES = 1 << 20
_PLANES = (3, 32, 32)
_IMAGE_BYTES = 3 * 32 * 32
_MOST_NAMES = 1000
"""The most class names that are read."""


def is_idx(path: Path) -> bool:
    """Recognise an IDX file by its start, or by its name so that damage is reported as such."""
    if _USUAL_NAME.search(path.name):
        return True
    with open_bytes(path) as file:
        return _is_magic(file.read(4))


def read_idx(path: Path) -> NDArray[Any]:
    with open_bytes(path) as file:
        shape, dtype = _idx_header(path, file)
        is_packed = path.suffix.lower() == ".gz"
        check_claim(path, shape, dtype, None if is_packed else path.stat().st_size - file.tell())
        array = np.empty(shape, dtype)
        check_claim(path, shape, dtype, _fill(array.reshape(-1).view(np.uint8), file))
        if file.read(1):  # reaching the end also makes gzip compare its checksum
            raise BrisknetError(f"{path} holds more than the shape {shape} that its header gives")
    return array


def _is_magic(start: bytes) -> bool:
    if len(start) < 4:
        return False
    return start[:2] == b"\0\0" and start[2] in _IDX_TYPES and 1 <= start[3] <= _MOST_DIMENSIONS


def _idx_header(path: Path, file: BinaryIO) -> tuple[tuple[int, ...], np.dtype[Any]]:
    if not _is_magic(magic := file.read(4)):
        raise BrisknetError(
            f"{path} does not start as an IDX file does. If it is gzipped, end its name in .gz."
        )
    sizes = file.read(4 * magic[3])
    if len(sizes) < 4 * magic[3]:
        raise BrisknetError(f"{path} is cut short within its header")
    shape = struct.unpack(f">{magic[3]}I", sizes)
    if 0 in shape:
        raise BrisknetError(f"{path} has the shape {shape}, so it is empty")
    return shape, np.dtype(_IDX_TYPES[magic[2]])


def _fill(target: NDArray[np.uint8], file: BinaryIO) -> int:
    """Read a file into an array in blocks, since gzip would otherwise hold a second copy."""
    filled = 0
    while block := file.read(min(_BLOCK_BYTES, len(target) - filled)):
        target[filled : filled + len(block)] = np.frombuffer(block, np.uint8)
        filled += len(block)
    return filled


@dataclass(frozen=True)
class _CifarLayout:
    """The label bytes of a record, and the file that names the classes."""

    classes: tuple[int, ...]
    """How many there are for each label byte. The last byte is the finest, and is learnt."""
    names_file: str

    @property
    def record_bytes(self) -> int:
        return len(self.classes) + _IMAGE_BYTES


_LAYOUTS = (
    _CifarLayout((10,), "batches.meta.txt"),
    _CifarLayout((20, 100), "fine_label_names.txt"),
)


def is_cifar(path: Path) -> bool:
    """Recognise a CIFAR file by its first byte: a label, lower than any letter or digit."""
    if path.suffix.lower() != ".bin":
        return False
    with path.open("rb") as file:
        return file.read(1) < b" "


def has_whole_records(path: Path) -> bool:
    return any(path.stat().st_size % each.record_bytes == 0 for each in _LAYOUTS)


def training_batches(folder: Path) -> list[Path]:
    return [each for each in _batches(folder) if each.name.startswith(("data_batch", "train"))]


def read_cifar_folder(folder: Path, prefer_test: bool) -> ImageSet:
    tests = [each for each in _batches(folder) if prefer_test and each.name.startswith("test")]
    used, part = tests or training_batches(folder), "test" if tests else "training"
    others = [each.name for each in _batches(folder) if each not in used]
    return read_cifar(used).remarking(*left_out(others, "file", f"not named as {part} batches"))


def read_cifar(paths: list[Path]) -> ImageSet:
    total = sum(each.stat().st_size for each in paths)
    require_room(2 * total // 4, f"reading {paths[0]}")  # the records, and then the pixels
    layouts, batches = zip(*map(_records, paths))
    if len(set(layouts)) > 1:
        raise BrisknetError(f"{paths[0].parent} mixes files of CIFAR-10 and of CIFAR-100")
    planes = [each[:, -_IMAGE_BYTES:].reshape(-1, *_PLANES) for each in batches]
    pixels = np.empty((sum(map(len, planes)), 32, 32, 3), np.uint8)
    np.concatenate(planes, out=pixels.transpose(0, 3, 1, 2))
    numbers = np.concatenate([each[:, -_IMAGE_BYTES - 1] for each in batches], dtype=np.int64)
    names_path = paths[0].with_name(layouts[0].names_file)
    if not names_path.is_file():
        remark = f"the classes are numbers, since there is no {names_path.name} to name them"
        return ImageSet(PixelSource.of(pixels), numbers, remarks=(remark,))
    names = _class_names(names_path, layouts[0].classes[-1])
    return ImageSet(PixelSource.of(pixels), names[numbers], label_numbers=numbers)


def _batches(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.bin"))


def _records(path: Path) -> tuple[_CifarLayout, NDArray[np.uint8]]:
    content = np.fromfile(path, np.uint8)
    if not len(content) or not has_whole_records(path):
        raise BrisknetError(
            f"{path} is cut short, or is not a CIFAR file: its {len(content):,} bytes are not "
            "whole records of 3,073 bytes (CIFAR-10) or 3,074 (CIFAR-100)"
        )
    for layout in _LAYOUTS:
        if len(content) % layout.record_bytes == 0:
            records = content.reshape(-1, layout.record_bytes)
            if (records[:, : len(layout.classes)] < layout.classes).all():
                return layout, records
    raise BrisknetError(f"{path} is damaged, or is not a CIFAR file: its labels are out of range")


def _class_names(path: Path, classes: int) -> NDArray[Any]:
    with open_lines(path, "utf-8-sig", "replace") as lines:
        names = list(islice(filter(None, map(str.strip, lines)), _MOST_NAMES))
    if "\ufffd" in "".join(names):
        raise BrisknetError(f"{path} is not UTF-8 text")
    if len(names) != classes:
        raise BrisknetError(f"{path} must name {classes} classes, one on a line, not {len(names)}")
    return np.array(names)
