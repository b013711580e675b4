"""Reading ICSI's pfiles as QuickNet does: sentences of frames with features, labels or both.

A pfile starts with a header of text, which is checked against itself and the file's size. Rows of
big-endian words follow, and maybe a table of where each sentence starts.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from brisknet.data.messages import counted
from brisknet.data.sequences.source import (
    FramesAndLabels,
    SequenceFile,
    next_array,
    opened,
    require_bytes,
    size_of,
)
from brisknet.errors import BrisknetError

_WORDS_AT_ONCE = 1 << 20
_MAGIC = b"-pfile_header"
_WORD = 4
"""Bytes of every value, and the unit of the header's offsets."""
_NUMBERING = 2
"""Each row starts with the numbers of its sentence and of its frame."""
_USUAL_SIZE = 32768
_RUN = re.compile(r"([0-9]{0,9})(.)")


@dataclass(frozen=True)
class _PfileHeader:
    sentences: int
    frames: int
    features: int
    labels: int
    rows_at: int
    table_at: int | None

    @property
    def columns(self) -> int:
        return _NUMBERING + self.features + self.labels


def is_pfile(path: Path) -> bool:
    with opened(path) as file:
        return file.read(len(_MAGIC)) == _MAGIC


def open_pfile(path: Path) -> SequenceFile:
    with opened(path) as file:
        header = _read_header(file)
        if header.table_at is None:
            lengths = _lengths_in_rows(file, header)
        else:
            lengths = _lengths_in_table(file, header, header.table_at)
    remark = f"took the first of the {header.labels} columns of labels in {path}"
    return SequenceFile(
        path,
        lengths,
        header.features,
        partial(_sentences, path, header, lengths),
        "sentence",
        has_labels=header.labels > 0,
        remarks=(remark,) if header.labels > 1 else (),
    )


def _lengths_in_table(file: BinaryIO, header: _PfileHeader, table_at: int) -> NDArray[np.int64]:
    file.seek(table_at)
    starts = next_array(file, (header.sentences + 1,), ">u4").astype(np.int64)
    lengths = np.diff(starts)
    if starts[0] != 0 or starts[-1] != header.frames or (lengths < 0).any():
        raise _damaged(file, f"its table of sentences does not rise from 0 to {header.frames:,}")
    return lengths


def _lengths_in_rows(file: BinaryIO, header: _PfileHeader) -> NDArray[np.int64]:
    """Count each sentence's frames in a pass over a file that has no table of them."""
    file.seek(header.rows_at)
    lengths, latest = np.zeros(header.sentences, np.int64), 0
    step = max(1, _WORDS_AT_ONCE // header.columns)
    for first in range(0, header.frames, step):
        rows = next_array(file, (min(step, header.frames - first), header.columns), ">i4")
        numbers = rows[:, 0].astype(np.int64)
        if (np.diff(numbers, prepend=latest) < 0).any() or numbers[-1] >= header.sentences:
            break
        lengths[latest : numbers[-1] + 1] += np.bincount(numbers - latest)
        latest = int(numbers[-1])
    if lengths.sum() != header.frames or not lengths[-1]:
        sentences = counted(header.sentences, "sentence")
        raise _damaged(
            file, f"its rows do not run through the {sentences} that its header promises"
        )
    return lengths


def _sentences(
    path: Path, header: _PfileHeader, lengths: NDArray[np.int64]
) -> Iterator[FramesAndLabels]:
    first_label = _NUMBERING + header.features
    with opened(path) as file:
        file.seek(header.rows_at)
        for number, length in enumerate(map(int, lengths)):
            rows = next_array(file, (length, header.columns), ">i4")
            if (rows[:, 0] != number).any() or (rows[:, 1] != np.arange(length)).any():
                raise _damaged(
                    file, f"the rows of sentence {number} are not numbered as its frames"
                )
            frames = rows.view(">f4")[:, _NUMBERING:first_label].astype(np.float32)
            yield frames, rows[:, first_label].astype(np.int32) if header.labels else None


def _read_header(file: BinaryIO) -> _PfileHeader:
    fields = _HeaderFields(file)
    size = fields.number("pfile_header", "size")
    has_table = "sent_table_data" in fields.words
    header = _PfileHeader(
        fields.number("num_sentences"),
        fields.number("num_frames"),
        fields.number("num_features", usual=0),
        fields.number("num_labels", usual=0),
        size + _WORD * fields.number("data", "offset", usual=0),
        size + _WORD * fields.number("sent_table_data", "offset") if has_table else None,
    )
    _check_size(file, header)
    _check_agreement(fields, header)
    _check_format(fields, header)
    return header


def _damaged(file: BinaryIO, problem: str) -> BrisknetError:
    return BrisknetError(f"{file.name} is a damaged pfile: {problem}")


class _HeaderFields:
    """The lines of a pfile's header, by their first word."""

    def __init__(self, file: BinaryIO) -> None:
        text, end, _ = file.read(_USUAL_SIZE).partition(b"\n-end")
        if not text.startswith(_MAGIC):
            raise BrisknetError(f"{file.name} is no pfile: it does not start with -pfile_header")
        if not end:
            raise BrisknetError(f"{file.name} is cut short or damaged: its header has no -end")
        lines = filter(None, map(str.split, text.decode("ascii", "replace").split("\n")))
        self.file, self.words = file, {words[0].removeprefix("-"): words for words in lines}

    def number(self, key: str, part: str | None = None, usual: int | None = None) -> int:
        """Read the number after the word `part` in a key's line, or after the key."""
        words = self.words.get(key, [])
        found = dict(pairwise(words)).get(part or f"-{key}")
        if found is None and usual is not None:
            return usual
        if found is None or not re.fullmatch("[0-9]{1,18}", found):
            raise _damaged(self.file, f"its header has no count for -{key} {part or ''}".strip())
        return int(found)


def _check_size(file: BinaryIO, header: _PfileHeader) -> None:
    if not header.frames:
        raise BrisknetError(f"{file.name} holds no frames")
    sentences = counted(header.sentences, "sentence")
    promise = f"{counted(header.frames, 'frame')} of {header.columns:,} columns in {sentences}"
    require_bytes(file, header.rows_at + _WORD * header.frames * header.columns, promise)
    if header.table_at is not None:
        require_bytes(file, header.table_at + _WORD * (header.sentences + 1), promise)
    elif _WORD * header.sentences > size_of(file):
        raise _damaged(file, f"its header promises {promise}")


def _check_agreement(fields: _HeaderFields, header: _PfileHeader) -> None:
    expected: dict[tuple[str, str | None], int] = {
        ("pfile_header", "version"): 0,
        ("data", "nrow"): header.frames,
        ("data", "ncol"): header.columns,
        ("sent_table_data", "size"): header.sentences + 1,
    }
    if header.features:
        expected["first_feature_column", None] = _NUMBERING
    if header.labels:
        expected["first_label_column", None] = _NUMBERING + header.features
    for (key, part), number in expected.items():
        if (found := fields.number(key, part, usual=number)) != number:
            name = f"-{key} {part or ''}".strip()
            raise _damaged(fields.file, f"its header has {name} {found}, where {number} is due")


def _check_format(fields: _HeaderFields, header: _PfileHeader) -> None:
    """Check the columns' types. Runs are never spelled out, since their counts may lie."""
    due = f"{_NUMBERING}d{header.features}f{header.labels}d"
    found = "".join(fields.words.get("format", [])[1:]) or due
    if _runs(found) != _runs(due):
        raise _damaged(fields.file, f"its header has -format {found[:40]!r}, where {due} is due")


def _runs(letters: str) -> list[tuple[str, int]]:
    runs = [(letter, int(count or 1)) for count, letter in _RUN.findall(letters)]
    merged = groupby(filter(itemgetter(1), runs), itemgetter(0))
    return [(letter, sum(count for _, count in alike)) for letter, alike in merged]
