"""Reading the .ts files of the UEA and UCR archives, as sktime and aeon write them.

A header of `@tags` ends at `@data`. Each line after it is one series: its dimensions, and then its
label, are parted by colons. A dimension is numbers parted by commas, or pairs of (time,value).
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.messages import counted, naming_failures
from brisknet.data.readers.opening import open_lines
from brisknet.data.sequences.source import FramesAndLabels, SequenceFile
from brisknet.errors import BrisknetError

_COMMENTS = ("#", "%")
_OUTSIDE_PAIRS = re.compile(r"(?:\([^()]*\)|[^:])*")
_PAIR = re.compile(r"\(([^()]*),([^(),]*)\)")
_PLAIN_INTEGER = re.compile("0|-?[1-9][0-9]{0,17}")
_MOST_STEPS_A_TIME = 100


@dataclass(frozen=True, eq=False)
class SeriesFile(SequenceFile):
    """A file whose sequences may each have a label."""

    labels: tuple[Any, ...] = ()


def open_ts(path: Path) -> SeriesFile:
    """Read every series. Values that are missing are interpolated."""
    with naming_failures(path), open_lines(path, "utf-8-sig") as file:
        numbered = ((number, line.strip()) for number, line in enumerate(file, 1))
        lines = (each for each in numbered if each[1] and not each[1].startswith(_COMMENTS))
        header = _header(path, lines)
        series, labels = list[NDArray[np.float32]](), list[Any]()
        for number, line in lines:
            try:
                frames, label = header.parse(line)
                if series and frames.shape[1] != series[0].shape[1]:
                    has, first = counted(frames.shape[1], "dimension"), series[0].shape[1]
                    raise ValueError(f"the series has {has}, and the first has {first:,}")
            except ValueError as error:
                raise BrisknetError(f"{path}, line {number}: {str(error)[:200]}") from None
            series.append(frames)
            labels += [] if label is None else [label]
    if not series:
        raise BrisknetError(f"{path} has no series after its @data")
    remarks = _fill_gaps(path, series)
    if header.classes is not None and all(map(_PLAIN_INTEGER.fullmatch, labels)):
        labels = list(map(int, labels))

    def read() -> Iterator[FramesAndLabels]:
        return ((each, None) for each in series)

    lengths, width = np.array(list(map(len, series)), np.int64), series[0].shape[1]
    return SeriesFile(path, lengths, width, read, "series", remarks=remarks, labels=tuple(labels))


@dataclass(frozen=True)
class _Header:
    """What the tags say about the form of a line."""

    has_times: bool
    classes: dict[str, str] | None
    """Those that are declared, by their lower case, in which sktime reads them."""
    has_target: bool

    def parse(self, line: str) -> tuple[NDArray[np.float32], Any]:
        """Give a line's frames, with NaN for what is missing, and its label if it has one."""
        if self.has_times:
            fields = [each for each in _OUTSIDE_PAIRS.findall(line) if each]
        else:
            fields = line.removesuffix(":").split(":")
        label = None
        if self.classes is not None or self.has_target:
            if len(fields) < 2:
                raise ValueError("the series has no label after a colon, so it may be cut short")
            label = self._label(fields.pop().strip())
        frames = _timed(fields) if self.has_times else _side_by_side(fields)
        if np.isinf(frames).any():
            raise ValueError("a value is infinite, or too large for float32")
        if not len(present := np.flatnonzero(~np.isnan(frames).all(axis=1))):
            raise ValueError("the series has no values")
        return frames[: present[-1] + 1], label  # shorter series are often filled up with NaN

    def _label(self, word: str) -> str | float:
        if self.classes is None:
            if not np.isfinite(target := float(word.replace("?", "nan"))):
                raise ValueError("the target is missing or infinite")
            return target
        if not self.classes or word in self.classes.values():
            return word
        if word.lower() not in self.classes:
            raise ValueError(f"the label {word[:40]!r} is not among those of @classLabel")
        return self.classes[word.lower()]


def _header(path: Path, lines: Iterator[tuple[int, str]]) -> _Header:
    tags: dict[str, list[str]] = {}
    for number, line in lines:
        if not line.startswith("@"):
            raise BrisknetError(
                f"{path}, line {number}: a .ts file of time series has only lines that start with "
                "@ or # before its @data"
            )
        tag, *words = line.split()
        if tag.lower() == "@data":
            break
        tags[tag.lower()] = words

    def is_on(tag: str) -> bool:
        return [each.lower() for each in tags.get(tag, [])[:1]] == ["true"]

    declared = tags.get("@classlabel", [])[1:]
    are_distinct = len({each.lower() for each in declared}) == len(declared)
    classes = {each.lower() if are_distinct else each: each for each in declared}
    return _Header(
        is_on("@timestamps"), classes if is_on("@classlabel") else None, is_on("@targetlabel")
    )


@np.errstate(over="ignore")
def _numbers(words: list[str]) -> NDArray[np.float32]:
    return np.array([float("nan" if each.strip() in ("?", "") else each) for each in words], "f4")


def _side_by_side(fields: list[str]) -> NDArray[np.float32]:
    dimensions = [_numbers(each.split(",")) for each in fields]
    frames = np.full((max(map(len, dimensions)), len(dimensions)), np.nan, np.float32)
    for place, values in enumerate(dimensions):
        frames[: len(values), place] = values
    return frames


def _timed(fields: list[str]) -> NDArray[np.float32]:
    """Place pairs of (time,value) at even steps: the usual one between the series' times."""
    if not all(pairs := [_PAIR.findall(each) for each in fields]):
        raise ValueError("with @timeStamps true, every value is a pair such as (3,0.5)")
    times = [_moments([time.strip() for time, _ in each]) for each in pairs]
    grid = np.unique(np.concatenate(times))
    if len(grid) > 1:
        steps = round((grid[-1] - grid[0]) / np.quantile(np.diff(grid), 0.5, method="lower"))
        if steps > _MOST_STEPS_A_TIME * len(grid):
            raise ValueError("the series' times are too uneven to be placed at equal steps")
        grid = np.linspace(grid[0], grid[-1], steps + 1)
    frames = np.full((len(grid), len(fields)), np.nan, np.float32)
    for place, (own, each) in enumerate(zip(times, pairs)):
        values = _numbers([value for _, value in each])
        order = [at for at in own.argsort() if not np.isnan(values[at])]
        if order:
            frames[:, place] = np.interp(grid, own[order], values[order])
    return frames


def _moments(words: list[str]) -> NDArray[np.float64]:
    """Read times that are numbers, or else ISO dates, as seconds."""
    try:
        moments = np.array(words, np.float64)
    except ValueError:
        stamps = map(datetime.fromisoformat, words)
        moments = np.array([each.replace(tzinfo=each.tzinfo or UTC).timestamp() for each in stamps])
    if not np.isfinite(moments).all():
        raise ValueError("a time is missing")
    return moments


def _fill_gaps(path: Path, series: list[NDArray[np.float32]]) -> tuple[str, ...]:
    """Interpolate within each dimension. One that a series lacks gets its mean in the file."""
    if not (gapped := [each for each in series if np.isnan(each).any()]):
        return ()
    missing = sum(int(np.isnan(each).sum()) for each in gapped)
    counts = sum((~np.isnan(each)).sum(axis=0) for each in series)
    if not np.all(counts):
        raise BrisknetError(f"{path}: dimension {np.argmin(counts) + 1} has no value in any series")
    means = sum(np.nansum(each, axis=0, dtype=float) for each in series) / np.asarray(counts)
    for frames in gapped:
        for values, mean in zip(frames.T, means):
            known = np.flatnonzero(~np.isnan(values))
            values[:] = np.interp(range(len(values)), known, values[known]) if len(known) else mean
    return (f"interpolated {counted(missing, 'missing value')} in {len(gapped):,} series",)
