"""Reading and writing HTK's feature files: plain or compressed, of one record or several."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from brisknet.data.messages import counted
from brisknet.data.sequences.source import (
    USUAL_PERIOD,
    FramesAndLabels,
    SequenceFile,
    next_array,
    opened,
    require_bytes,
    size_of,
)
from brisknet.errors import BrisknetError

_HEADER, _HEADER_BYTES = "iihH", 12
_TICKS_A_SECOND = 10_000_000
_MOST_WIDTH = (2**15 - 1) // 4
_BASE_KIND, _COMPRESSED, _CHECKSUM = 0x3F, 0x400, 0x1000
_USER, _LAST_KIND = 9, 11
_INTEGER_KINDS = {0: "WAVEFORM", 5: "IREFC", 10: "DISCRETE"}
_SCALE_FRAMES = 4
"""A compressed record's two vectors of float32 are counted as so many of its frames."""


@dataclass(frozen=True)
class _HtkRecord:
    """Where one sequence lies in the file, and how it is stored."""

    order: str
    start: int
    frames: int
    width: int
    period: float
    is_compressed: bool


def is_plainly_htk(path: Path) -> bool:
    """Recognise a file whose headers account for every byte. HTK has no magic number."""
    with suppress(BrisknetError):
        contents = open_htk(path)
        return bool(contents.lengths.all()) and contents.period <= 1
    return False


def open_htk(path: Path) -> SequenceFile:
    with opened(path) as file:
        records = _records_in_either_order(file)
    first = records[0]
    for number, each in enumerate(records):
        if (each.width, each.period) != (first.width, first.period):
            raise BrisknetError(
                f"{path}: its first sequence has {counted(first.width, 'feature')} every "
                f"{first.period:g} s, and sequence {number} has {each.width:,} every "
                f"{each.period:g} s"
            )
    lengths = np.array([each.frames for each in records], np.int64)
    unit = "sequence" if len(records) > 1 else None
    return SequenceFile(
        path, lengths, first.width, partial(_read, path, records), unit, first.period
    )


def htk_bytes(frames: NDArray[Any], period: float) -> bytes:
    """Encode frames as one record of the kind USER. `period` is in seconds."""
    count, width = frames.shape
    if not 0 < width <= _MOST_WIDTH:
        raise BrisknetError(
            f"an HTK file holds 1 to {_MOST_WIDTH:,} values a frame, not {width:,}. Write .npy."
        )
    header = struct.pack(f">{_HEADER}", count, round(period * _TICKS_A_SECOND), 4 * width, _USER)
    return header + frames.astype(">f4").tobytes()


def _records_in_either_order(file: BinaryIO) -> list[_HtkRecord]:
    """Try both byte orders: HTK does not mark its little-endian files."""
    try:
        return _records(file, ">")
    except BrisknetError:
        with suppress(BrisknetError):
            return _records(file, "<")
        raise


def _records(file: BinaryIO, order: str) -> list[_HtkRecord]:
    file.seek(0)
    records, size = [_next_record(file, order)], size_of(file)
    while file.tell() < size:
        records.append(_next_record(file, order))
    return records


def _next_record(file: BinaryIO, order: str) -> _HtkRecord:
    at = file.tell()
    if len(header := file.read(_HEADER_BYTES)) < _HEADER_BYTES:
        raise BrisknetError(f"{file.name} is cut short or damaged: no whole header at byte {at:,}")
    count, ticks, frame_bytes, kind = struct.unpack(order + _HEADER, header)
    is_compressed = bool(kind & _COMPRESSED)
    frames = count - _SCALE_FRAMES * is_compressed
    width, rest = divmod(frame_bytes, 2 if is_compressed else 4)
    if not at and frame_bytes > 0 and (name := _INTEGER_KINDS.get(kind & _BASE_KIND)):
        raise BrisknetError(
            f"{file.name} is of HTK's kind {name}, or no HTK file. Only features are read, such "
            "as MFCC, FBANK, PLP and USER. Give sound as WAV."
        )
    if min(frames, ticks) < 0 or width < 1 or rest or kind & _BASE_KIND > _LAST_KIND:
        raise BrisknetError(f"{file.name} is damaged, or no HTK file: no header at byte {at:,}")
    end = file.tell() + count * frame_bytes + 2 * bool(kind & _CHECKSUM)
    require_bytes(file, end, f"{counted(frames, 'frame')} of {counted(width, 'feature')}")
    file.seek(end)
    period = ticks / _TICKS_A_SECOND or USUAL_PERIOD
    return _HtkRecord(order, at + _HEADER_BYTES, frames, width, period, is_compressed)


def _read(path: Path, records: list[_HtkRecord]) -> Iterator[FramesAndLabels]:
    with opened(path) as file:
        for each in records:
            file.seek(each.start)
            yield _frames(file, each).astype(np.float32, copy=False), None


def _frames(file: BinaryIO, record: _HtkRecord) -> NDArray[Any]:
    shape = (record.frames, record.width)
    if not record.is_compressed:
        return next_array(file, shape, f"{record.order}f4")
    scale, offset = next_array(file, (2, record.width), f"{record.order}f4")
    with np.errstate(all="ignore"):  # whoever takes the frames checks that they are finite
        return np.asarray((next_array(file, shape, f"{record.order}i2") + offset) / scale)
