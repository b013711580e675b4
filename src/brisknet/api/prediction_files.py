"""Writing predictions a piece at a time: CSV or Parquet tables, and .npy or HTK arrays."""

import csv
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, TextIO
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from brisknet.api.reports import inert
from brisknet.data.decoding import Classes, Decoding, Regression
from brisknet.data.readers.parquet import PARQUET_SUFFIXES
from brisknet.data.scratch import in_pieces
from brisknet.data.sequences.htk import htk_bytes
from brisknet.data.sequences.listing import kind_by_name
from brisknet.data.sequences.source import USUAL_PERIOD
from brisknet.errors import BrisknetError
from brisknet.files import is_standard_output
from brisknet.formats.destinations import (
    check_csv_name,
    check_writable,
    replacing_predictions,
)
from brisknet.formats.parquet import Columns, Written, as_text, write_parquet
from brisknet.terminal import printable

_EACH = "*"


@dataclass(frozen=True, eq=False)
class Predictions:
    """The network's outputs for some rows, with what says which rows they are."""

    outputs: NDArray[Any]
    places: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Columns that say what each row is of."""
    sequences: Sequence[tuple[str, int]] = ()
    """The name and the count of rows of each that begins here. The last may go on in the next."""
    period: float = USUAL_PERIOD
    sources: tuple[Path, ...] = ()
    kept: Mapping[str, Written] = field(default_factory=dict)
    """A table's own columns, which stand first."""
    further: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Columns of numbers, which stand last."""


@dataclass(frozen=True)
class PredictionWriter:
    """Where predictions go: a file, a file for each sequence, or standard output."""

    path: Path | None
    force: bool

    @classmethod
    def checked(cls, path: Path | None, force: bool, *sources: Path) -> "PredictionWriter":
        path = None if path and is_standard_output(path) else path
        destination = cls(path, force)
        if path and _EACH not in path.name:
            check_writable(path, *sources)
        elif path and not destination.holds_outputs:
            raise BrisknetError(f"{path}: a file for each sequence must end in .npy or .htk")
        if path and not (destination.holds_outputs or destination._suffix in PARQUET_SUFFIXES):
            check_csv_name(path)
        return destination

    @property
    def holds_outputs(self) -> bool:
        """Whether the file gets all the probabilities or quantities, and no labels."""
        return self._suffix in (".npy", ".htk")

    @property
    def is_by_sequence(self) -> bool:
        return self._suffix == ".htk" or bool(self.path and _EACH in self.path.name)

    def write(self, pieces: Iterable[Predictions], decoding: Decoding, probabilities: bool) -> int:
        """Write all the pieces, and give the number of rows."""
        if self.path and _EACH in self.path.name:
            return self._write_each(self.path, pieces, decoding)
        if self.path and self.holds_outputs:
            return self._write_outputs(self.path, pieces, decoding)
        return self._write_tables(_tables(pieces, decoding, probabilities))

    def require_table(self) -> None:
        if self.holds_outputs:
            raise BrisknetError(f"{self.path}: this is a table, so name a CSV or Parquet file")

    def write_table(self, columns: Mapping[str, NDArray[Any]]) -> int:
        """Write columns as they are, and give the number of rows. The last must have no gap."""
        *first, (name, last) = columns.items()
        return self._write_tables(
            [*((title, Written(cells[rows])) for title, cells in first), (name, last[rows])]
            for rows in in_pieces(len(last))
        )

    def _write_tables(self, tables: Iterable[Columns]) -> int:
        if self.path is None:
            return _write_csv(sys.stdout, tables)
        with replacing_predictions(self.path, self.force) as draft:
            if self._suffix in PARQUET_SUFFIXES:
                return write_parquet(draft, tables)
            with draft.open("w", newline="", encoding="utf-8") as file:
                return _write_csv(file, tables)

    @property
    def _suffix(self) -> str:
        return self.path.suffix.lower() if self.path else ""

    def _write_outputs(self, path: Path, pieces: Iterable[Predictions], decoding: Decoding) -> int:
        with replacing_predictions(path, self.force) as draft, draft.open("wb") as file:
            return (_write_htk if self._suffix == ".htk" else _write_npy)(file, pieces, decoding)

    def _write_each(self, pattern: Path, pieces: Iterable[Predictions], decoding: Decoding) -> int:
        count, taken = 0, set[Path]()
        for sequence in _by_sequence(pieces):
            taken, [(name, _)] = taken or set(sequence.sources), sequence.sequences
            if (path := _filled(pattern, name)).resolve() in taken:
                raise BrisknetError(
                    f"{path} is an input of this command, or holds another sequence's "
                    "predictions. Write to another folder, or to a single file."
                )
            taken.add(path.resolve())
            path.parent.mkdir(parents=True, exist_ok=True)
            count += self._write_outputs(path, [sequence], decoding)
        return count


def _by_sequence(pieces: Iterable[Predictions]) -> Iterator[Predictions]:
    """Cut and join the pieces so that each is one whole sequence."""
    begun, held = deque[tuple[str, int]](), list[NDArray[Any]]()
    for piece in pieces:
        begun += piece.sequences
        held.append(piece.outputs)
        while begun and begun[0][1] <= sum(map(len, held)):
            name, count = begun.popleft()
            outputs = np.concatenate(held) if len(held) > 1 else held[0]
            yield replace(piece, outputs=outputs[:count], places={}, sequences=[(name, count)])
            held = [outputs[count:]]


def _filled(pattern: Path, name: str) -> Path:
    """Put a sequence's name in place of the pattern's star.

    A name may come from a table's cell, and must not lead out of the folder.
    """
    stem = name.rpartition(".")[0] if kind_by_name(name) else name
    *folders, last = (_harmless(part) for part in stem.split("/"))
    return pattern.parent.joinpath(*folders, pattern.name.replace(_EACH, last))


def _harmless(part: str) -> str:
    letters = (each if each.isalnum() else quote(each, " +,()", errors="replace") for each in part)
    return "".join(letters) if part.strip(".") else "_" * (len(part) + 1)


def _values(piece: Predictions, decoding: Decoding) -> NDArray[Any]:
    if isinstance(decoding, Regression):
        return decoding.decode(piece.outputs).reshape(len(piece.outputs), -1)
    return decoding.probabilities(piece.outputs)


def _write_npy(file: BinaryIO, pieces: Iterable[Predictions], decoding: Decoding) -> int:
    """Write the pieces as one array.

    NumPy leaves room in the header for the count of rows to grow.
    """
    count, header = 0, dict[str, Any]()
    for piece in pieces:
        values = np.ascontiguousarray(_values(piece, decoding))
        if not count:
            header = np.lib.format.header_data_from_array_1_0(values)
            np.lib.format.write_array_header_1_0(file, header)
        file.write(values.data)
        count += len(values)
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, header | {"shape": (count, header["shape"][1])})
    return count


def _write_htk(file: BinaryIO, pieces: Iterable[Predictions], decoding: Decoding) -> int:
    count = 0
    for own in _by_sequence(pieces):
        file.write(htk_bytes(_values(own, decoding), own.period))
        count += len(own.outputs)
    return count


def _write_csv(file: TextIO, tables: Iterable[Columns]) -> int:
    writer, count = csv.writer(file, lineterminator="\n"), 0
    text = (lambda cell: printable(inert(cell))) if file.isatty() else inert

    def cells_of(column: NDArray[Any] | Written) -> Iterable[Any]:
        if isinstance(column, Written) or column.dtype.kind in "OU":
            return ("" if cell is None else text(cell) for cell in as_text(column))
        return column

    for columns in tables:
        if not count:
            writer.writerow(text(name) for name, _ in columns)
        writer.writerows(zip(*(cells_of(column) for _, column in columns)))
        count += len(columns[-1][1])
    return count


def _tables(
    pieces: Iterable[Predictions], decoding: Decoding, probabilities: bool
) -> Iterator[Columns]:
    """Lay out the columns. One that has a kept column's name is called predicted_NAME."""
    for piece, rows in ((each, rows) for each in pieces for rows in in_pieces(len(each.outputs))):
        outputs = piece.outputs[rows]
        predicted = decoding.decode(outputs).reshape(len(outputs), -1).T
        own = list(zip(prediction_names(decoding), predicted))
        own += [(name, cells[rows]) for name, cells in piece.places.items()]
        own += _probabilities(decoding, outputs) if probabilities else []
        own += [(name, cells[rows]) for name, cells in piece.further.items()]
        columns = [(name, it._replace(cells=it.cells[rows])) for name, it in piece.kept.items()]
        taken = set(map(str.casefold, piece.kept))
        yield [*columns, *((f"{'predicted_' * (it.casefold() in taken)}{it}", x) for it, x in own)]


def prediction_names(decoding: Decoding) -> Sequence[str]:
    """Name the columns of predictions."""
    count = 1 if isinstance(decoding, Classes) else decoding.width
    if len(decoding.names) == count:
        return decoding.names
    return ["prediction"] if count == 1 else [f"prediction_{number}" for number in range(count)]


def _probabilities(decoding: Decoding, outputs: NDArray[Any]) -> list[tuple[str, NDArray[Any]]]:
    assert not isinstance(decoding, Regression)
    names = decoding.names or range(decoding.width)
    labels = decoding.labels if isinstance(decoding, Classes) else names
    return list(zip((f"probability_{each}" for each in labels), decoding.probabilities(outputs).T))
