"""A table in a .npy or Parquet file, from which any run of rows can be read."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from brisknet.data.dialect import Dialect
from brisknet.data.label_files import add_answers
from brisknet.data.readers import format_of
from brisknet.data.readers.delimited import open_delimited
from brisknet.data.readers.numpy_files import columns_of, mapped_array
from brisknet.data.readers.opening import unpacked_size
from brisknet.data.readers.parquet import PARQUET_SUFFIXES, ParquetFile
from brisknet.data.scratch import in_pieces
from brisknet.data.table import Table
from brisknet.errors import BrisknetError
from brisknet.events import inform
from brisknet.memory import most_bytes_held

_PIECES_HELD = 16
_FEWEST_ROWS, _MOST_ROWS = 256, 1 << 18
_INPUT_BYTES, _TEXT_BYTES = 4, 32


@dataclass(frozen=True)
class PiecedTable:
    """A table that stays on disk, and of which any run of rows can be read as a `Table`."""

    source: str
    length: int
    read: Callable[[slice], Table]
    is_mapped: bool = False
    """Reading gives views of the file, so all the rows can be asked for at once."""

    stored_row_bytes: int = 0
    """What an average row takes unpacked, if that is known. Long texts make it large."""

    @classmethod
    def if_large(
        cls, path: Path, as_text: Collection[str], dialect: Dialect
    ) -> "PiecedTable | None":
        """Open a table's file if it is too large to hold, and of a format that need not be."""
        if format_of(path, dialect) != "delimited":
            table = cls.of_file(path, dialect)
            return table if table is not None and table.is_large else None
        if unpacked_size(path) <= most_bytes_held():
            return None
        inform(f"{path} is large, so it is parsed once, into a scratch file.")
        columns, remarks = open_delimited(path, dialect).spool(as_text)
        if not (length := max(map(len, columns.values()), default=0)):
            raise BrisknetError(f"{path} has no data rows")

        def read(rows: slice) -> Table:
            cells = {name: each[rows] for name, each in columns.items()}
            return Table(str(path), cells, dialect=dialect, remarks=remarks)

        stored = sum(each.stored_bytes for each in columns.values())
        return cls(str(path), length, read, stored_row_bytes=stored // length)

    @classmethod
    def of_file(cls, path: Path, dialect: Dialect) -> "PiecedTable | None":
        """Open a Parquet or .npy file, whose rows can be read where they lie, or give None."""
        if path.suffix.lower() in PARQUET_SUFFIXES and path.is_file():
            file = ParquetFile(path, dialect)
            return cls(str(path), len(file), file.read)
        if (array := mapped_array(path)) is None:
            return None
        columns = columns_of(path, array)

        def read(rows: slice) -> Table:
            cells = {name: each[rows] for name, each in columns.items()}
            return Table(str(path), cells, dialect=dialect)

        return cls(str(path), len(array), read, is_mapped=not dialect.missing)

    def __len__(self) -> int:
        return self.length

    @cached_property
    def row_bytes(self) -> int:
        """In memory, where a cell takes no less than the input that it becomes."""
        kinds = [each.cells.dtype for each in self.read(slice(0, 0)).columns.values()]
        sizes = (_TEXT_BYTES if each.hasobject else each.itemsize for each in kinds)
        return max(sum(max(each, _INPUT_BYTES) for each in sizes), self.stored_row_bytes)

    @property
    def is_large(self) -> bool:
        return len(self) * self.row_bytes > most_bytes_held()

    def with_answers(self, labels: "PiecedTable") -> "PiecedTable":
        def read(rows: slice) -> Table:
            table = self.piece(rows)
            add_answers(table, labels.piece(rows))
            return table

        return replace(self, read=read)

    def piece(self, rows: slice) -> Table:
        table, places = self.read(rows), range(len(self))[rows]
        table.columns = {name: replace(each, places=places) for name, each in table.columns.items()}
        return table

    def pieces(self, floats_made: int = 0) -> Iterator[Table]:
        """They are the smaller, the more floats will be made of each row."""
        step = rows_in_a_piece(floats_made * _INPUT_BYTES)
        for rows in in_pieces(len(self), rows_in_a_piece(self.row_bytes)):
            table = self.piece(rows)
            if step >= len(table):
                yield table
            else:
                yield from map(table.part, in_pieces(len(table), step))


def rows_in_a_piece(row_bytes: int) -> int:
    return min(
        max(most_bytes_held() // _PIECES_HELD // max(row_bytes, 1), _FEWEST_ROWS), _MOST_ROWS
    )
