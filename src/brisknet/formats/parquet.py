"""Writing a table as Parquet, from parts that need not fit in memory together."""

import glob
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data.readers.opening import LONGEST_LINE
from brisknet.data.readers.parquet import identifier


class Written(NamedTuple):
    """A table's own cells, with their type in DuckDB if their file stated one."""

    cells: NDArray[Any]
    kind: str | None = None


Columns: TypeAlias = list[tuple[str, NDArray[Any] | Written]]

_TYPES = {"b": "BOOLEAN", "i": "BIGINT", "u": "UBIGINT", "f": "DOUBLE", "M": "TIMESTAMP"}
_IMPLIED = ("BIGINT", "DOUBLE", "DATE", "TIMESTAMP")


def as_text(column: NDArray[Any] | Written) -> Iterator[str | None]:
    """Spell a column's cells, with None for a gap. Only a stated type tells empty text from one."""
    cells, kind = column if isinstance(column, Written) else (column, None)
    are_gaps = np.ma.getmaskarray(cells) | (
        cells.dtype.kind in "fmM" and np.isnan(np.ma.getdata(cells))
    )
    for cell, is_gap in zip(np.ma.getdata(cells), are_gaps):
        yield None if is_gap or cell is None else str(cell) or (kind and "")


def write_parquet(path: Path, parts: Iterable[Columns]) -> int:
    """Write the parts' rows, and count them. DuckDB converts them from a scratch file of text.

    Text of no stated type gets the type of a number or a date if that keeps every cell as it is
    written. So 007 stays text.
    """
    import duckdb

    with TemporaryDirectory() as folder, duckdb.connect() as database:
        rows, kinds = 0, list[set[str | None]]()
        with (text := Path(folder, "rows")).open(
            "w", newline="", encoding="utf-8", errors="backslashreplace"
        ) as file:
            for columns in parts:
                texts = (map(_quoted, as_text(cells)) for _, cells in columns)
                file.writelines(f"{','.join(row)}\n" for row in zip(*texts))
                kinds = kinds or [set() for _ in columns]
                for seen, (_, cells) in zip(kinds, columns):
                    seen.add(_type_of(cells))
                rows += len(columns[-1][1])
        database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        table = database.read_csv(
            glob.escape(str(text)),
            header=False,
            auto_detect=False,
            allow_quoted_nulls=False,
            escapechar='"',
            max_line_size=LONGEST_LINE,
            columns={f"c{at}": "VARCHAR" for at in range(len(columns))},
        )
        casts = []
        for at, (seen, (name, _)) in enumerate(zip(kinds, columns)):
            kind = (len(seen) == 1 and seen.pop()) or _implied_type(table, f"c{at}")
            casts.append(f"c{at}::{kind} AS {identifier(name or ' ')}")
        table.project(", ".join(casts)).write_parquet(str(path), use_tmp_file=False)
    return rows


def _quoted(text: str | None) -> str:
    """Quote a cell, so that empty text is not taken for a gap."""
    return "" if text is None else '"' + text.replace('"', '""') + '"'


def _type_of(column: NDArray[Any] | Written) -> str | None:
    """Give a column's type in DuckDB, or None if its text may imply one."""
    if isinstance(column, Written):
        return column.kind or _TYPES.get(column.cells.dtype.kind)
    return _TYPES.get(column.dtype.kind, "VARCHAR")


def _implied_type(table: Any, column: str) -> str:
    spellings = (f"TRY_CAST({column} AS {kind})::VARCHAR" for kind in _IMPLIED)
    tests = ", ".join(f"bool_and({each} IS NOT DISTINCT FROM {column})" for each in spellings)
    fitting = (kind for kind, fits in zip(_IMPLIED, table.aggregate(tests).fetchall()[0]) if fits)
    return next(fitting, "VARCHAR")
