"""Reading WAV files as sequences of log-mel frames, all made in the same way.

soundfile decodes the samples, but does not notice when some are missing, so each file's chunks are
checked here first.
"""

import re
from bisect import bisect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data.messages import counted, naming_failures
from brisknet.data.sequences.framing import LogMel
from brisknet.data.sequences.source import (
    FramesAndLabels,
    SequenceFile,
    opened,
    require_bytes,
    size_of,
)
from brisknet.errors import BrisknetError, missing_extra
from brisknet.memory import require_room

DEFAULT_BANDS = 17

_MOST_BANDS = 256
_RATES = range(1_000, 768_001)
ByteOrder: TypeAlias = Literal["little", "big"]
_ORDERS: dict[bytes, ByteOrder] = {b"RIFF": "little", b"RF64": "little", b"RIFX": "big"}
_UNKNOWN_LENGTH = b"\xff" * 4
_PLACEHOLDERS = (range(2**31 - 2**16, 2**31 + 1), range(2**32 - 2**16, 2**32))
"""A program that writes to a pipe states about the most that it can, often in whole blocks."""
_SPHERE, _SPHERE_HEADER_BYTES = b"NIST", 1024
_MOST_CHUNKS = 1000


@dataclass(frozen=True)
class Recording:
    """What the header of one WAV file says."""

    path: Path
    rate: int
    samples: int
    blank_at: int | None
    """Where a recorder left 0 for the length of the sound, which soundfile would believe."""


def open_recordings(
    paths: list[Path], sound: LogMel | None, bands: int | None
) -> tuple[list[SequenceFile], LogMel]:
    """Open WAV files, which must all suit `sound` if a model already has one."""
    recordings = [open_recording(path) for path in paths]
    if sound is None:
        _require_one_rate(recordings)
        sound = _log_mel(recordings[0], DEFAULT_BANDS if bands is None else bands)
    elif bands not in (None, sound.bands):
        raise BrisknetError(f"--bands is {bands}, and the model takes {sound.bands} bands")
    return [_as_sequence_file(each, sound) for each in recordings], sound


def _require_one_rate(recordings: list[Recording]) -> None:
    examples: dict[int, Path] = {}
    for each in recordings:
        examples.setdefault(each.rate, each.path)
    if len(examples) > 1:
        rates = ", ".join(f"{path} has {rate:,} Hz" for rate, path in examples.items())
        raise BrisknetError(f"the sample rates differ: {rates}. Resample the files to one rate.")


def _log_mel(example: Recording, bands: int) -> LogMel:
    path, rate = example.path, example.rate
    if rate not in _RATES:
        raise BrisknetError(
            f"{path} has a sample rate of {rate:,} Hz, and sound must have {_RATES[0]:,} to "
            f"{_RATES[-1]:,}"
        )
    if not 0 < bands <= _MOST_BANDS or _has_empty_band(rate, bands):
        most = bisect(range(1, _MOST_BANDS + 1), False, key=partial(_has_empty_band, rate))
        raise BrisknetError(
            f"--bands must be from 1 to {most} for the {rate:,} Hz of {path}, not {bands}"
        )
    return LogMel(rate, bands)


def _has_empty_band(rate: int, bands: int) -> bool:
    """Tell whether a band is too narrow for the FFT: it hears a click as it does silence."""
    sound = LogMel(rate, bands)
    silence, click = np.zeros((2, sound.frame_samples), np.float32)
    click[len(click) // 2] = 1
    return bool((sound.frames(click) == sound.frames(silence)).any())


def _as_sequence_file(recording: Recording, sound: LogMel) -> SequenceFile:
    if recording.rate != sound.rate:
        raise BrisknetError(
            f"{recording.path} has a sample rate of {recording.rate:,} Hz, and the model takes "
            f"{sound.rate:,} Hz. Resample the file."
        )
    lengths = np.array([sound.frame_count(recording.samples)], np.int64)
    read = partial(_read, recording, sound)
    period = sound.hop_samples / sound.rate
    return SequenceFile(recording.path, lengths, sound.bands, read, period=period)


def _read(recording: Recording, sound: LogMel) -> Iterator[FramesAndLabels]:
    with np.errstate(all="ignore"):  # whoever takes the frames checks that they are finite
        frames = sound.frames(_samples_of(recording))
    yield frames, None


def open_recording(path: Path) -> Recording:
    with opened(path) as file:
        start = file.read(_SPHERE_HEADER_BYTES)
        is_sphere = start.startswith(_SPHERE)  # as are the .WAV files of TIMIT
        blank_at = None if is_sphere else _check_chunks(file, start)
    with _decoder(path, blank_at) as decoder:
        require_room(decoder.frames * decoder.channels, f"the sound in {path}")
        recording = Recording(path, decoder.samplerate, decoder.frames, blank_at)
    if is_sphere and (promised := re.search(rb"sample_count -i (\d+)", start)):
        _require_samples(path, int(promised[1]), recording.samples)
    return recording


def _samples_of(recording: Recording) -> NDArray[np.float32]:
    """Decode a recording, as the mean of its channels."""
    with _decoder(recording.path, recording.blank_at) as decoder:
        samples = decoder.read(recording.samples, "float32")
    _require_samples(recording.path, recording.samples, len(samples))
    return np.asarray(samples if samples.ndim == 1 else samples.mean(axis=1))


def _check_chunks(file: BinaryIO, start: bytes) -> int | None:
    """Check that the sound is whole, and give the offset of its length if it is blank."""
    if (order := _ORDERS.get(start[:4])) is None or start[8:12] != b"WAVE":
        raise BrisknetError(f"{file.name} is cut short, or is no WAV file: it has no WAV header")
    file.seek(12)
    passed = 0
    while (chunk := file.read(8))[:4] != b"data" or len(chunk) < 8:
        if (passed := passed + 1) > _MOST_CHUNKS:
            raise BrisknetError(
                f"{file.name} is damaged: over {_MOST_CHUNKS:,} chunks come before its sound"
            )
        if len(chunk) < 8:
            raise BrisknetError(f"{file.name} is cut short or damaged: it ends before its sound")
        length = int.from_bytes(chunk[4:], order)
        file.seek(length + length % 2, 1)
    stated = start[28:36] if start.startswith(b"RF64") else chunk[4:]
    length = int.from_bytes(stated, order)
    if len(stated) > 4 or not any(length in each for each in _PLACEHOLDERS):
        require_bytes(file, file.tell() + length, f"{counted(length, 'byte')} of sound")
    length_at = file.tell() - 4
    return None if length or _is_at_a_chunk(file, order) else length_at


def _is_at_a_chunk(file: BinaryIO, order: ByteOrder) -> bool:
    """Tell whether another chunk starts here, so that the sound before it is truly empty."""
    chunk = file.read(8)
    fits = file.tell() + int.from_bytes(chunk[4:], order) <= size_of(file)
    return fits and chunk[:4].rstrip().isalnum()


def _require_samples(path: Path, promised: int, found: int) -> None:
    if found < promised:
        raise BrisknetError(
            f"{path} is cut short or damaged: its header promises {counted(promised, 'sample')}, "
            f"and it has {found:,}"
        )


@contextmanager
def _decoder(path: Path, blank_at: int | None) -> Iterator[Any]:
    try:
        import soundfile
    except ImportError:
        raise missing_extra(f"reading {path}", "audio") from None
    try:
        with soundfile.SoundFile(path if blank_at is None else _mended(path, blank_at)) as decoder:
            yield decoder
    except soundfile.LibsndfileError as error:
        raise BrisknetError(f"{path} cannot be read as sound: {error.error_string}") from None


def _mended(path: Path, blank_at: int) -> BytesIO:
    with naming_failures(path):
        content = BytesIO(path.read_bytes())
    content.seek(blank_at)
    content.write(_UNKNOWN_LENGTH)
    content.seek(0)
    return content
