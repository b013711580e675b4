"""Reading Parquet files with DuckDB, whole or a run of rows at a time."""

import glob
import struct
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.cells import Dialect
from brisknet.data.readers.opening import LONGEST_LINE, check_expansion, first_line
from brisknet.data.table import MOST_COLUMNS, Table, check_width, distinct
from brisknet.errors import BrisknetError
from brisknet.memory import require_room

PARQUET_SUFFIXES = (".parquet", ".pq")
_ROW_NUMBER = "file_row_number"
_CELLS_AT_ONCE = 4_000_000
"""DuckDB holds a result twice while it hands it over, so columns are fetched a few at a time."""
_COLUMNS_AT_ONCE = 64
"""It also holds a page of each, however few rows are asked for."""
_SETTINGS = (
    "SET enable_progress_bar = false; SET TimeZone = 'UTC'; "
    "SET parquet_metadata_cache = true; SET enable_external_file_cache = false"
)
_PANDAS_INDEX = "__index_level_"
_ARROW_DURATION = 18
_USUAL_TEXT_BYTES = 100
"""A text that recurs is stored once, so each row is allowed this much beside what is stored."""
_MOST_VALUES_IN_A_CELL = 1_000_000


def read_parquet(path: Path, dialect: Dialect) -> Table:
    return ParquetFile(path, dialect).read(slice(None))


class ParquetFile:
    """An open Parquet file, which has been checked for cells that unpack beyond reason."""

    def __init__(self, path: Path, dialect: Dialect) -> None:
        import duckdb

        self._path, self._dialect = path, dialect
        self._pattern = glob.escape(str(path.absolute()))
        with self._naming_failures():
            self._database = duckdb.connect(config={"autoinstall_known_extensions": False})
            self._database.execute(_SETTINGS)
            file = self._relation()
            check_width(str(path), len(file.columns))
            own_names = dict(zip(file.columns, self._own_names(file.columns)))
            self._own = {
                name: own for name, own in own_names.items() if not own.startswith(_PANDAS_INDEX)
            }
            self._names = list(self._own)
            self._length = len(file)
            schemas = self._about("value FROM parquet_kv_metadata(?) WHERE key = 'ARROW:schema'")
            self._durations = _durations(schemas[0][0]) if schemas else {}
            self._spare_floats = self._check_sizes(file) / max(len(self), 1)
            """What a row's texts and lists take."""

    def __len__(self) -> int:
        return self._length

    def read(self, rows: slice) -> Table:
        cells: dict[str, NDArray[Any]] = {}
        places = range(len(self))[rows]
        floats = len(places) * (len(self._names) + self._spare_floats)
        require_room(int(floats), f"{len(places):,} rows of {self._path}")
        step = min(_CELLS_AT_ONCE // (len(places) + 1) + 1, _COLUMNS_AT_ONCE)
        with self._naming_failures():
            file = self._only(places)
            for first in range(0, len(self._names), step):
                some = ", ".join(map(identifier, self._names[first : first + step]))
                for name, each in file.select(some).fetchnumpy().items():
                    own, column = self._own[name], _compact(np.asanyarray(each))
                    is_duration = own in self._durations and column.dtype == np.int64
                    cells[own] = (
                        column.view(f"m8[{self._durations[own]}]") if is_duration else column
                    )
        if any(len(each) != len(places) for each in cells.values()):
            raise BrisknetError(
                f"{self._path} is damaged: it lacks some of the {len(self):,} rows that it claims"
            )
        return Table(str(self._path), cells, dialect=self._dialect)

    def has(self, name: str) -> bool:
        return name in self._own.values()

    def as_written(self, name: str, places: range) -> tuple[NDArray[Any], str]:
        """Give some of a column's cells as text, which loses nothing, and its type in DuckDB."""
        column = identifier(next(key for key, own in self._own.items() if own == name))
        with self._naming_failures():
            rows = self._only(places)
            (cells,) = rows.select(f"{column}::VARCHAR").fetchnumpy().values()
            return np.asanyarray(cells), str(rows.select(column).types[0])

    def _own_names(self, columns: list[str]) -> list[str]:
        """Recover the names that DuckDB changes: empty ones, and those that differ only in case."""
        names, nested = [], 0
        for name, children in self._about("name, num_children FROM parquet_schema(?)")[1:]:
            if nested:
                nested -= 1
            else:
                names.append(name)
            nested += children or 0
        return names if len(set(names)) == len(columns) else columns

    def _check_sizes(self, file: Any) -> int:
        """Refuse cells that unpack beyond reason, and count the floats that the rest come to."""
        stored = listed = 0
        for name, packed, unpacked, values, rows in self._about(
            "path_in_schema, total_compressed_size, total_uncompressed_size, num_values, "
            "row_group_num_rows FROM parquet_metadata(?) "
            "WHERE type LIKE '%BYTE_ARRAY' OR num_values > row_group_num_rows"
        ):
            if unpacked > _USUAL_TEXT_BYTES * values:
                check_expansion(f"{self._path}, column {name!r},", packed, unpacked)
            if values > _MOST_VALUES_IN_A_CELL * rows:
                raise self._too_large(name, f"{_MOST_VALUES_IN_A_CELL:,} values")
            stored, listed = stored + unpacked, listed + max(values - rows, 0)
        texts = self._text_bytes(file)
        allowed = stored + _USUAL_TEXT_BYTES * len(self)
        check_expansion(f"{self._path}: its recurring text", allowed, texts)
        return texts // 2 + 4 * listed

    def _text_bytes(self, file: Any) -> int:
        lengths = [
            (name, f"{measure}({identifier(name)})")
            for name, kind in zip(file.columns, map(str, file.types))
            if (measure := {"VARCHAR": "strlen", "BLOB": "octet_length"}.get(kind))
        ]
        total = 0
        for first in range(0, len(lengths), _COLUMNS_AT_ONCE):
            some = lengths[first : first + _COLUMNS_AT_ONCE]
            query = ", ".join(f"max({length}), sum({length})" for _, length in some)
            [found] = file.aggregate(query).fetchall()
            for (name, _), longest, summed in zip(some, found[::2], found[1::2]):
                if (longest or 0) > LONGEST_LINE:
                    raise self._too_large(name, f"{LONGEST_LINE:,} bytes")
                total += summed or 0
        return total

    def _too_large(self, column: str, limit: str) -> BrisknetError:
        return BrisknetError(
            f"{self._path}, column {column!r}: a cell is over the limit of {limit}. "
            "Save the table without that column."
        )

    def _about(self, query: str) -> list[Any]:
        return list(self._database.execute(f"SELECT {query}", [self._pattern]).fetchall())

    def _only(self, places: range) -> Any:
        """Select rows by their numbers, to which DuckDB skips. It would decode up to an offset."""
        if len(places) in (0, len(self)) or _ROW_NUMBER in map(str.lower, self._names):
            return self._relation().limit(len(places), places.start)
        condition = f"{_ROW_NUMBER} >= {places.start} AND {_ROW_NUMBER} < {places.stop}"
        # Without the limit it would go on to the end of the row group, or of what that claims.
        return self._relation(file_row_number=True).filter(condition).limit(len(places))

    def _relation(self, **options: Any) -> Any:
        return self._database.read_parquet(self._pattern, hive_partitioning=False, **options)

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        import duckdb

        try:
            yield
        except duckdb.Error as error:
            cause = first_line(error)
            raise BrisknetError(f"{self._path} cannot be read as Parquet: {cause}") from None


def _durations(schema: bytes) -> dict[str, str]:
    """Find the unit of each column of durations, which Parquet itself stores as plain integers.

    pandas and Polars add Arrow's schema. That is a FlatBuffer, whose tables are read by offsets.
    """
    units: dict[str, str] = {}

    def number(kind: str, at: int) -> int:
        return int(struct.unpack_from(f"<{kind}", data, at)[0])

    def field(table: int, index: int) -> int:
        """Give the place of a table's field, or 0 if it has its default."""
        slots = table - number("i", table)
        offset = number("H", slots + 4 + 2 * index) if 4 + 2 * index < number("H", slots) else 0
        return offset and table + offset

    def follow(at: int) -> int:
        return at + number("I", at)

    with suppress(struct.error, ValueError, IndexError):
        data = b64decode(schema)
        message = follow(8 if data.startswith(b"\xff" * 4) else 4)
        fields = follow(field(follow(field(message, 2)), 1))
        for place in range(min(number("I", fields), MOST_COLUMNS)):
            column = follow(fields + 4 + 4 * place)
            if data[field(column, 2)] == _ARROW_DURATION:
                name, unit = follow(field(column, 0)), field(follow(field(column, 3)), 0)
                text = data[name + 4 : name + 4 + min(number("I", name), 1000)].decode()
                units[text] = ("s", "ms", "us", "ns")[number("H", unit) if unit else 1]
    return units


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _compact(column: NDArray[Any]) -> NDArray[Any]:
    """Make the rows that have the same text share one string."""
    if column.dtype.kind != "O":
        return column
    cells = column.tolist()
    if not isinstance(next(filter(lambda cell: cell is not None, cells), None), str):
        return column
    texts, codes = distinct(cells)
    return np.array(texts, object)[codes]
