"""What the readers of sequences give, and the checked reading of bytes that they share.

The reader of a format gives a `SequenceFile`. Several of those with their labels, or the rows of
a table, make a `SequenceSource`, which is what training and prediction read.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from brisknet.data.arrays import mean_and_scale
from brisknet.data.column_source import Source
from brisknet.data.encoding import ByColumn
from brisknet.data.messages import naming_failures
from brisknet.data.primitives import Standardised
from brisknet.data.sequences.framing import LogMel, Per
from brisknet.data.table import Table
from brisknet.data.timing.finding import timeline_for, timeline_of
from brisknet.data.timing.steps import Times
from brisknet.data.timing.timeline import Rows, Timing
from brisknet.errors import BrisknetError
from brisknet.events import remark
from brisknet.memory import require_room

USUAL_PERIOD = 0.01
IS_A_CLOCK = "it tells the time"
FramesAndLabels: TypeAlias = tuple[NDArray[np.float32], NDArray[np.int32] | None]
"""A sequence's frames, and their labels if the file has them."""


@dataclass(frozen=True, eq=False)
class Sequence:
    """One sequence of frames, such as an utterance, with its labels if it has any."""

    name: str
    """Its name in output: a file's path from the folder, or a sentence's number."""
    place: str
    """Its name in messages: the file, and the sentence if the file has several."""
    frames: NDArray[np.float32]
    """(frames, features), of any strides. Whether they are finite is not yet known."""
    labels: Any = None
    """One label, or an array with one for each frame, as the source's `labelled` says."""
    group: str | None = None
    """Sequences that share one, such as a speaker's, are held out together."""
    times: Times | None = None
    """Those of its frames, if they are the rows of a table with a clock."""


@dataclass(frozen=True, eq=False)
class SequenceSource:
    """Sequences that are read one at a time, as often as they are asked for."""

    name: str
    read: Callable[[], Iterator[Sequence]]
    floats: int
    """About how many values all the frames have."""
    labelled: Per | None = None
    sound: LogMel | None = None
    """How the frames were made, if they are of sound."""
    period: float = USUAL_PERIOD
    """Seconds from one frame to the next."""
    files: tuple[Path, ...] = ()
    remarks: tuple[str, ...] = ()
    states_period: bool = False
    """Whether files of features gave the period themselves, as HTK's do."""
    table_rows: Rows | None = None
    """The row that each frame in turn came from, if the source is a table."""
    lengths: NDArray[np.int64] | None = None
    """The frames of each sequence, if that is known without reading them."""


@dataclass(frozen=True, eq=False)
class SequenceFile:
    """What one file holds, as far as its headers tell, and a way to read its sequences."""

    path: Path
    lengths: NDArray[np.int64]
    """The frames of each sequence."""
    width: int
    read: Callable[[], Iterator[FramesAndLabels]]
    unit: str | None = None
    """What the file's sequences are called, if they go by number."""
    period: float = USUAL_PERIOD
    has_labels: bool = False
    remarks: tuple[str, ...] = ()

    def place(self, number: int) -> str:
        """Name one of its sequences, for a message."""
        return f"{self.path}, {self.unit} {number}" if self.unit else str(self.path)


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    with naming_failures(path):
        if path.exists() and not path.is_file():
            raise BrisknetError(f"{path} is a folder or a pipe, where a file is needed")
        with path.open("rb") as file:
            yield file


def size_of(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def require_bytes(file: BinaryIO, needed: int, promise: str) -> None:
    """Refuse a file that is shorter than its header promises."""
    if needed > (size := size_of(file)):
        raise BrisknetError(
            f"{file.name} is cut short or damaged: its header promises {promise}, "
            f"which would make {needed:,} bytes, and it has {size:,}"
        )


def next_array(file: BinaryIO, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Read an array from a file. It is not mapped, as mapped pages count as memory in use."""
    require_room(prod(shape), f"a sequence in {file.name}")
    array = np.empty(shape, dtype)
    if file.readinto(array) != array.nbytes:  # type: ignore[attr-defined]
        raise BrisknetError(f"{file.name} became shorter while it was read")
    return array


def table_source(
    table: Table, frames: NDArray[np.float32], timing: Timing, labels: NDArray[Any] | None
) -> SequenceSource:
    """Make sequences of a table whose rows are frames, such as a log of sensors.

    Labels that never change within a sequence are taken to be the sequences' own.
    """
    timeline = timeline_for(table, timing, table.targets)
    groups, remarks = timeline.as_recorded()
    for each in remarks:
        remark(f"{table.source}: {each}")
    group = "/".join(timing.group)
    is_steady = labels is not None and len(groups) > 1
    is_steady = is_steady and all(_is_constant(labels, rows) for rows in groups.values())

    def read() -> Iterator[Sequence]:
        for name, rows in groups.items():
            place = f"{table.source}, {group} {name!r}," if group else table.source
            own = None if labels is None else labels[rows[0] if is_steady else rows]
            times = timeline.clock.times[rows] if timeline.clock else None
            yield Sequence(name, place, frames[rows], own, times=times)

    labelled: Per | None = None if labels is None else "sequence" if is_steady else "frame"
    table_rows = np.concatenate(list(groups.values()))
    return SequenceSource(table.source, read, frames.size, labelled, table_rows=table_rows)


def rows_source(table: Table, steps: ByColumn, labels: NDArray[Any] | None) -> SequenceSource:
    """Make a sequence of each row of a table. A short one is left blank at its end."""
    rows = np.column_stack([source.numbers(column) for source, column in steps.find(table)])
    lengths = (~np.isnan(rows) * np.arange(1, rows.shape[1] + 1)).max(axis=1, initial=0)

    def read() -> Iterator[Sequence]:
        for number, (row, length) in enumerate(zip(rows, lengths)):
            place, own = (
                f"{table.source}, series {number + 1}",
                None if labels is None else labels[number],
            )
            yield Sequence("", place, row[:length, None], own)

    labelled: Per | None = None if labels is None else "sequence"
    return SequenceSource(table.source, read, rows.size, labelled, lengths=lengths)


def times_in_order(table: Table, timing: Timing) -> Times | None:
    """Give the times of a table that is one sequence, unless it has no clock.

    Its labels are given apart from it, so rows that are out of order are refused.
    """
    timeline = timeline_for(table, replace(timing, group=()), ())
    (rows,) = timeline.as_recorded()[0].values()
    if (np.diff(rows) < 0).any():
        raise BrisknetError(
            f"{table.source} is not in the order of {timeline.clock}. Sort its rows, and any "
            "labels of theirs, with the oldest first."
        )
    return timeline.clock.times if timeline.clock and len(rows) == len(table) else None


def without_clocks(tables: list[Table]) -> tuple[ByColumn, Timing] | None:
    """Encode tables of one sequence each without their clocks, or give None if they have none."""
    if len((longest := max(tables, key=len)).columns) < 2:
        return None
    timeline = timeline_of(longest)
    clocks = timeline.clock_columns()
    if not 0 < len(clocks) < len(longest.columns):
        return None
    inputs = [name for name in longest.columns if name not in clocks]
    numbers = (np.concatenate([each[name].numbers() for each in tables]) for name in inputs)
    primitives = (Standardised(name, *mean_and_scale(each)) for name, each in zip(inputs, numbers))
    sources = (
        Source(name, "ignored", IS_A_CLOCK) if name in clocks else Source(name)
        for name in longest.columns
    )
    return ByColumn(tuple(sources), tuple(primitives), named=True), timeline.timing


def _is_constant(labels: Any, rows: NDArray[np.intp]) -> bool:
    return bool((labels[rows] == labels[rows[0]]).all())
