"""Reading sound files as sequences of log-mel frames, all made in the same way and at one rate.

soundfile decodes the samples, but does not notice when some of a WAV file's are missing, so its
chunks are checked here first.
"""

import re
from bisect import bisect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache, partial
from io import BytesIO
from math import ceil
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
_SLOWER_SHARE = 0.05
"""So many of training's files may have a lower rate than the one that is chosen."""
_MOST_PHASES, _ZERO_CROSSINGS, _KAISER_BETA = 1000, 48, 10.0
"""The filter is flat to 93% of the lower Nyquist frequency, and stops aliases by about 100 dB."""


@dataclass(frozen=True)
class Recording:
    """What the header of one sound file says."""

    path: Path
    rate: int
    samples: int
    blank_at: int | None
    """Where a recorder left 0 for the length of the sound, which soundfile would believe."""


def open_recordings(
    paths: list[Path], sound: LogMel | None, bands: int | None
) -> tuple[list[SequenceFile], LogMel]:
    """Open sound files, to be resampled to the rate of `sound` if a model already has one."""
    recordings = [open_recording(path) for path in paths]
    if sound is None:
        rate = common_rate([each.rate for each in recordings])
        example = next(each for each in recordings if each.rate == rate)
        sound = _log_mel(example, DEFAULT_BANDS if bands is None else bands)
    elif bands not in (None, sound.bands):
        raise BrisknetError(f"--bands is {bands}, and the model takes {sound.bands} bands")
    first, *others = (_as_sequence_file(each, sound) for each in recordings)
    return [replace(first, remarks=_remarks_on_rates(recordings, sound.rate)), *others], sound


def common_rate(rates: list[int]) -> int:
    """Choose the lowest rate but for a few strays, since no file then lacks the upper bands."""
    return sorted(rates)[int(_SLOWER_SHARE * len(rates))]


def _remarks_on_rates(recordings: list[Recording], rate: int) -> tuple[str, ...]:
    if not (others := [each for each in recordings if each.rate != rate]):
        return ()
    example = min(others, key=lambda each: each.rate)
    remark = (
        f"resampled {len(others):,} of {counted(len(recordings), 'file')} to {rate:,} Hz, such as "
        f"{example.path.name} from {example.rate:,} Hz"
    )
    if example.rate < rate:
        remark += f". It has no sound above {example.rate // 2:,} Hz, so those bands are estimated"
    return (remark,)


def _log_mel(example: Recording, bands: int) -> LogMel:
    path, rate = example.path, example.rate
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
    samples = ceil(recording.samples * _ratio(recording.rate, sound.rate))
    require_room(samples, f"the sound in {recording.path}")
    lengths = np.array([max(sound.frame_count(samples), samples > 0)], np.int64)
    read = partial(_read, recording, sound)
    period = sound.hop_samples / sound.rate
    return SequenceFile(recording.path, lengths, sound.bands, read, period=period)


def _read(recording: Recording, sound: LogMel) -> Iterator[FramesAndLabels]:
    with np.errstate(all="ignore"):  # whoever takes the frames checks that they are finite
        samples = _resampled(_samples_of(recording), _ratio(recording.rate, sound.rate))
        if 0 < len(samples) < sound.frame_samples:
            samples = np.pad(samples, (0, sound.frame_samples - len(samples)))
        frames = sound.frames(samples)
    if recording.rate < sound.rate:  # silence there would be far from anything in training
        heard = sound.bands_below(recording.rate / 2)
        frames[:, heard:] = frames[:, heard - 1 : heard]
    yield frames, None


def _ratio(rate: int, wanted: int) -> Fraction:
    return Fraction(wanted, rate).limit_denominator(_MOST_PHASES)


def _resampled(samples: NDArray[np.float32], ratio: Fraction) -> NDArray[np.float32]:
    if ratio == 1 or not len(samples):
        return samples
    from scipy.signal import resample_poly

    up, down = ratio.as_integer_ratio()
    return np.asarray(resample_poly(samples, up, down, window=_low_pass(max(up, down))), np.float32)


@lru_cache(maxsize=8)
def _low_pass(factor: int) -> NDArray[np.float64]:
    """Design a sharper filter than SciPy's own, whose aliases a logarithm would bring out."""
    from scipy.signal import firwin

    taps = 2 * _ZERO_CROSSINGS * factor + 1
    return np.asarray(firwin(taps, 1 / factor, window=("kaiser", _KAISER_BETA)))


def open_recording(path: Path) -> Recording:
    with opened(path) as file:
        start = file.read(_SPHERE_HEADER_BYTES)
        is_sphere = start.startswith(_SPHERE)  # as are the .WAV files of TIMIT
        is_wav = path.suffix.lower() == ".wav" and not is_sphere
        blank_at = _check_chunks(file, start) if is_wav else None
    with _decoder(path, blank_at) as decoder:
        require_room(decoder.frames * decoder.channels, f"the sound in {path}")
        recording = Recording(path, decoder.samplerate, decoder.frames, blank_at)
    if recording.rate not in _RATES:
        raise BrisknetError(
            f"{path} has a sample rate of {recording.rate:,} Hz, and sound must have "
            f"{_RATES[0]:,} to {_RATES[-1]:,}"
        )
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
