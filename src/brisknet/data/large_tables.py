"""Tables that are too large to hold, and are read a piece at a time.

A `PiecedTable` reads any run of rows from a Parquet or .npy file, or from the scratch file into
which a large CSV or JSON file was parsed. Training then takes two passes over it. `survey` keeps
a sample, from which the encoding is learnt. Then `encoded` turns each piece into inputs, unless
`in_place` finds that kernels can read the file where it lies.
"""

import pickle
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from brisknet.data.arrays import is_finite
from brisknet.data.cells import Dialect
from brisknet.data.encoding import ByColumn, Encoding
from brisknet.data.features import Features, RawRows
from brisknet.data.groups import groups_in
from brisknet.data.label_files import add_targets
from brisknet.data.primitives import Squashed, Standardised
from brisknet.data.readers import format_of, open_grid
from brisknet.data.readers.numpy_files import columns_of, mapped_array
from brisknet.data.readers.opening import unpacked_size
from brisknet.data.readers.parquet import PARQUET_SUFFIXES, ParquetFile
from brisknet.data.scratch import SpooledColumns, in_pieces
from brisknet.data.table import Column, Table
from brisknet.data.targets import MOST_CLASSES
from brisknet.errors import BrisknetError
from brisknet.events import inform
from brisknet.memory import most_bytes_held

_PIECES_HELD = 16
_FEWEST_ROWS, _MOST_ROWS = 256, 1 << 18
_INPUT_BYTES, _TEXT_BYTES = 4, 32
_FEWEST_SAMPLED = 2000
_OVERVIEW_RUNS, _OVERVIEW_ROWS = 32, 64
_CELLS_IN_CACHE = 1 << 16
_WORTH_A_LOOP = 4096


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
        if format_of(path, dialect) not in ("delimited", "json"):
            table = cls.of_file(path, dialect)
            return table if table is not None and table.is_large else None
        if unpacked_size(path) <= most_bytes_held():
            return None
        inform(f"{path} is large, so it is parsed once, into a scratch file.")
        columns, written, remarks = open_grid(path, dialect).spool(as_text)
        if not (length := max(map(len, columns.values()), default=0)):
            raise BrisknetError(f"{path} has no data rows")

        def read(rows: slice) -> Table:
            cells = {name: each[rows] for name, each in columns.items()}
            return Table(str(path), cells, dialect=written, remarks=remarks)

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
        """What a row takes in memory, counting no cell as less than the input that it becomes."""
        kinds = [each.cells.dtype for each in self.read(slice(0, 0)).columns.values()]
        sizes = (_TEXT_BYTES if each.hasobject else each.itemsize for each in kinds)
        return max(sum(max(each, _INPUT_BYTES) for each in sizes), self.stored_row_bytes)

    @property
    def is_large(self) -> bool:
        return len(self) * self.row_bytes > most_bytes_held()

    def with_targets(self, labels: "PiecedTable") -> "PiecedTable":
        """Give a table that also has the columns of `labels`, as its targets."""

        def read(rows: slice) -> Table:
            table = self.piece(rows)
            add_targets(table, labels.piece(rows))
            return table

        return replace(self, read=read)

    def piece(self, rows: slice) -> Table:
        """Read some rows as a table whose messages name rows by their places in the file."""
        table, places = self.read(rows), range(len(self))[rows]
        table.columns = {
            name: replace(each, places=places, find_whole=partial(self._overview_of, name))
            for name, each in table.columns.items()
        }
        return table

    def _overview_of(self, name: str) -> Column:
        return self._overview[name]

    @cached_property
    def _overview(self) -> dict[str, Column]:
        """Runs of rows from all over the table, for what one piece's cells may leave open."""
        step = max(len(self) // _OVERVIEW_RUNS, _OVERVIEW_ROWS)
        starts = dict.fromkeys([*range(0, len(self), step), max(len(self) - _OVERVIEW_ROWS, 0)])
        runs = [self.piece(slice(start, start + _OVERVIEW_ROWS)).columns for start in starts]
        return {
            name: replace(_joined([run[name] for run in runs]), find_whole=None) for name in runs[0]
        }

    def pieces(self, floats_made: int = 0) -> Iterator[Table]:
        """Read all the rows, in smaller pieces the more floats will be made of each row."""
        step = rows_in_a_piece(floats_made * _INPUT_BYTES)
        for rows in in_pieces(len(self), rows_in_a_piece(self.row_bytes)):
            table = self.piece(rows)
            if step >= len(table):
                yield table
            else:
                yield from map(table.part, in_pieces(len(table), step))


def rows_in_a_piece(row_bytes: int) -> int:
    """Choose how many rows to read at once, so that several pieces can be held together."""
    return min(
        max(most_bytes_held() // _PIECES_HELD // max(row_bytes, 1), _FEWEST_ROWS), _MOST_ROWS
    )


def survey(
    table: PiecedTable, pieces: Iterable[Table], targets: Sequence[str]
) -> tuple[Table, list[Column]]:
    """Pass over a table, and give a uniform sample of its rows, and its target columns.

    Those have the sample's rows and then some more, so that no class is lacking.
    """
    sample, witnesses = _Sample(table), _Witnesses()
    for piece in pieces:
        sample.add(piece)
        witnesses.add([piece.columns[name] for name in targets])
    drawn = sample.table(untouched=targets)
    parts = zip([drawn.columns[name] for name in targets], *witnesses.found)
    return drawn, list(map(_joined, parts))


def sample_of(table: PiecedTable, pieces: Iterable[Table]) -> Table:
    """Pass over a table that has no targets, and give a uniform sample of its rows."""
    sample = _Sample(table)
    for piece in pieces:
        sample.add(piece)
    return sample.table(untouched=())


def in_whole_groups(table: PiecedTable, group: Sequence[str], rows: int) -> Iterator[Table]:
    """Yield a table in parts of about so many rows, none of which divides a group.

    The rows are dealt by a hash of their group, through a scratch file. So each part is a fair
    sample of the groups.
    """
    scratch, hands = SpooledColumns(), [list[tuple[int, int]]() for _ in range(0, len(table), rows)]
    for piece in table.pieces():
        keys, numbers = groups_in(piece, group)
        places = np.array([crc32(ascii(key).encode()) % len(hands) for key in keys])[numbers]
        for place in np.unique(places):
            own = piece.part(np.flatnonzero(places == place)).columns.values()
            content = pickle.dumps([(each.cells, each.places) for each in own])
            hands[place].append((scratch.write(content), len(content)))
    for hand in filter(None, hands):
        part, chunks = table.piece(slice(0, 0)), [pickle.loads(scratch.read(*it)) for it in hand]
        part.columns = {
            name: _joined([replace(column, cells=cells, places=places) for cells, places in own])
            for (name, column), own in zip(part.columns.items(), zip(*chunks))
        }
        yield part


def in_place(encoding: Encoding, table: Table) -> RawRows | None:
    """View a table as inputs without copying, if they are a matrix's columns, each only scaled."""
    if not isinstance(encoding, ByColumn):
        return None
    scaled = _Scaled(encoding, table)
    if len(scaled.columns) < encoding.width or (matrix := _view_of(scaled.columns)) is None:
        return None
    if matrix.dtype not in (np.float32, np.float64):
        return None
    rows = RawRows.columns(matrix, scaled.primitives)
    return rows if rows.is_readable else None


def require_encodable(encoding: Encoding, table: Table) -> None:
    """Raise the error that encoding would, for rows that are read in place instead."""
    assert isinstance(encoding, ByColumn)
    scaled = _Scaled(encoding, table)
    if not is_finite(RawRows.columns(_extremes(scaled.columns), scaled.primitives).dense()):
        encoding.encode(table)


def encoded(encoding: Encoding, table: Table) -> Features:
    """Encode a piece as `encoding.encode` would, but scale its plain numbers as one matrix."""
    if not isinstance(encoding, ByColumn) or not (scaled := _Scaled(encoding, table)).columns:
        return encoding.encode(table)
    features = np.empty((len(table), encoding.width), np.float32)
    if not scaled.fill(features):
        return encoding.encode(table)
    if scaled.others.primitives:
        features[:, _as_run(np.flatnonzero(~scaled.inputs))] = scaled.others.encode(table)
    return features


class _Sample:
    """Collects some rows drawn at random from a table's pieces, and each column's extremes."""

    def __init__(self, table: PiecedTable) -> None:
        count = min(len(table), max(rows_in_a_piece(table.row_bytes), _FEWEST_SAMPLED))
        self._places = np.sort(np.random.default_rng(0).choice(len(table), count, replace=False))
        self._places[0] = 0  # so that what is wrong with every row is said of the first
        self._table = table.piece(slice(0, 0))
        kinds = {name: each.cells.dtype for name, each in self._table.columns.items()}
        self._cells = {name: np.empty(count, each) for name, each in kinds.items()}
        self._masks: dict[str, NDArray[np.bool_]] = {}
        self._numeric = [name for name, each in kinds.items() if each.kind in "biuf"]
        self._numeric = [name for name in self._numeric if name not in self._table.targets]
        self._least = self._greatest = np.full(len(self._numeric), np.nan)
        self._rows_seen = 0

    def add(self, piece: Table) -> None:
        first, self._rows_seen = self._rows_seen, self._rows_seen + len(piece)
        own = slice(*self._places.searchsorted([first, self._rows_seen]))
        rows = self._places[own] - first
        for name, column in piece.columns.items():
            self._cells[name][own] = cells = column.cells[rows]
            if np.ma.is_masked(cells):
                mask = self._masks.setdefault(name, np.zeros(len(self._places), bool))
                mask[own] = np.ma.getmaskarray(cells)
        if self._numeric:
            least, greatest = _extremes([piece.columns[name] for name in self._numeric])
            self._least = np.fmin(self._least, least)
            self._greatest = np.fmax(self._greatest, greatest)

    def table(self, untouched: Sequence[str]) -> Table:
        """Give the sample, with far extremes planted in all its columns but the `untouched`."""
        columns = self._table.columns
        for name, cells in self._cells.items():
            masked = np.ma.array(cells, mask=self._masks[name]) if name in self._masks else cells
            columns[name] = replace(columns[name], cells=masked, places=self._places)
        for name, least, greatest in zip(self._numeric, self._least, self._greatest):
            if name not in untouched:
                _plant(columns[name], least, greatest)
        return self._table


@np.errstate(all="ignore")
def _plant(column: Column, least: float, greatest: float) -> None:
    """Put a value far beyond the sample's in the place of one, so that scaling allows for it."""
    numbers = column.numbers(allow_infinite=True)
    low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    for place, value, excess in (-1, least, low - least), (-2, greatest, greatest - high):
        if excess > high - low or (np.isnan(low) and not np.isnan(value)):
            column.cells[max(place, -len(numbers))] = np.float64(value).astype(column.cells.dtype)


class _Witnesses:
    """Collects the first row with each value of each target, while they may still be classes."""

    def __init__(self) -> None:
        self.found: list[list[Column]] = []
        self._seen: dict[int, set[Any]] = {}

    def add(self, columns: list[Column]) -> None:
        if any(len(each) > MOST_CLASSES for each in self._seen.values()):
            return
        if (gaps := np.any([each.gaps() for each in columns], axis=0)).any():
            columns = [each.part(np.flatnonzero(~gaps)) for each in columns]
        keys = list(columns)
        if len(columns) > 1 and all(each.cells.dtype.kind in "biuf" for each in columns):
            totals = np.sum([each.numbers() for each in columns], axis=0)
            keys.append(replace(columns[0], cells=totals))  # they tell one-hot rows from flags
        rows = np.unique(np.concatenate([self._news(*each) for each in enumerate(keys)]))
        if len(rows):
            self.found.append([each.part(rows) for each in columns])

    def _news(self, place: int, column: Column) -> NDArray[np.intp]:
        """Find the rows at which values occur for the first time."""
        seen = self._seen.setdefault(place, set())
        if column.cells.dtype.kind in "biuf":
            cells = np.ma.getdata(column.cells)
            rows = np.flatnonzero(~np.isin(cells, np.array(list(seen), cells.dtype)))
            values, firsts = np.unique(cells[rows], return_index=True)
            fresh = dict(zip(values.tolist(), rows[firsts].tolist()))
        else:
            words, codes = column.words
            pairs = zip(words, np.unique(codes, return_index=True)[1].tolist())
            fresh = {word: row for word, row in pairs if word not in seen}
        seen.update(fresh)
        return np.array(list(fresh.values()), np.intp)


def _joined(parts: Sequence[Column]) -> Column:
    cells = [each.cells for each in parts]
    join: Any = np.ma.concatenate if any(map(np.ma.isMaskedArray, cells)) else np.concatenate
    places = np.concatenate([each.places_in_source() for each in parts])
    return replace(parts[0], cells=join(cells), places=places)


class _Scaled:
    """The inputs that are a plain column's numbers, scaled."""

    def __init__(self, encoding: ByColumn, table: Table) -> None:
        plain = {
            source.name: column
            for source, column in encoding.find(table)
            if source.takes_numbers_as_given and _is_plain(column)
        }
        self.primitives: list[Standardised | Squashed] = []
        self.inputs, others = np.zeros(encoding.width, bool), []
        for each, place in encoding.places:
            if isinstance(each, Standardised | Squashed) and each.name in plain:
                self.primitives.append(each)
                self.inputs[place] = True
            else:
                others.append(each)
        self.columns: list[Column] = [plain[each.name] for each in self.primitives]
        self.others = replace(encoding, primitives=tuple(others))

    def fill(self, features: NDArray[np.float32]) -> bool:
        """Write the scaled columns into `features`, and tell whether all came out finite."""
        if (matrix := _view_of(self.columns)) is None:
            matrix = np.stack([each.cells for each in self.columns]).T
        kind = np.result_type(matrix.dtype, np.float32)
        scaling = RawRows.columns(np.empty((0, matrix.shape[1]), kind), self.primitives)
        inputs = _as_run(np.flatnonzero(self.inputs))
        for rows in in_pieces(len(matrix), _CELLS_IN_CACHE // matrix.shape[1] + 1):
            values = replace(scaling, raw=matrix[rows]).dense()
            if not is_finite(values):
                return False
            features[rows, inputs] = values
        return scaling.is_readable


def _as_run(places: NDArray[np.intp]) -> Any:
    """Turn neighbouring places into a slice, which is far quicker to assign to."""
    first, stop = places[0], places[-1] + 1
    return slice(first, stop) if stop - first == len(places) else places


def _is_plain(column: Column) -> bool:
    """Tell whether a column's cells are numbers as they stand, with no mask."""
    return column.cells.dtype.kind in "biuf" and not np.ma.isMaskedArray(column.cells)


def _view_of(columns: Sequence[Column]) -> NDArray[Any] | None:
    """View the columns as one matrix, if they are plain and lie at even steps in one array."""
    first = columns[0].cells
    layouts = {(id(each.cells.base), each.cells.dtype, each.cells.strides) for each in columns}
    if len(layouts) > 1 or first.base is None or not all(map(_is_plain, columns)):
        return None
    steps = set(np.diff([each.cells.ctypes.data for each in columns]).tolist())
    if len(steps) > 1:
        return None
    strides = first.strides[0], steps.pop() if steps else first.itemsize
    return as_strided(first, (len(first), len(columns)), strides, writeable=False)


def _extremes(columns: Sequence[Column]) -> NDArray[np.float64]:
    """Give a row of the columns' least numbers and a row of their greatest, or NaN for none."""
    if (matrix := _view_of(columns)) is not None:
        parts = [matrix]
    else:
        parts = [
            (each.cells if _is_plain(each) else each.numbers(allow_infinite=True))[:, None]
            for each in columns
        ]
    ends = [np.concatenate([_reduced(way, each) for each in parts]) for way in (np.fmin, np.fmax)]
    return np.array(ends, np.float64)


def _reduced(way: np.ufunc, matrix: NDArray[Any]) -> NDArray[Any]:
    """Reduce each column. NumPy starts a loop for each row, so narrow rows are joined first."""
    rows, width = matrix.shape
    if matrix.flags.c_contiguous and 1 < (together := _WORTH_A_LOOP // width) < rows:
        whole = rows - rows % together
        folded = way.reduce(matrix[:whole].reshape(-1, together * width))
        matrix = np.concatenate([folded.reshape(-1, width), matrix[whole:]])
    return np.asarray(way.reduce(matrix))
