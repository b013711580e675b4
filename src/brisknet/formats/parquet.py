"""Writing a table as Parquet, from parts that need not fit in memory together."""

import csv
import glob
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from brisknet.data.readers.opening import LONGEST_LINE
from brisknet.data.readers.parquet import identifier

Columns: TypeAlias = list[tuple[str, NDArray[Any]]]
"""Names and cells. A masked array holds a table's own cells, whose type may be only implied."""

_TYPES = {"b": "BOOLEAN", "i": "BIGINT", "u": "UBIGINT", "f": "DOUBLE", "M": "TIMESTAMP"}
_IMPLIED = ("BIGINT", "DOUBLE", "DATE", "TIMESTAMP")


def as_text(cells: NDArray[Any]) -> Iterator[str | None]:
    """Spell a column's cells, with None for a gap."""
    for cell, is_gap in zip(np.ma.getdata(cells), np.ma.getmaskarray(cells)):
        yield None if is_gap or cell is None or cell != cell else str(cell)


def write_parquet(path: Path, parts: Iterable[Columns]) -> int:
    """Write the parts' rows, and count them. DuckDB converts them from a scratch file of text.

    A table's own text gets the type of a number or a date if that keeps every cell as it is
    written. So 007 stays text.
    """
    import duckdb

    with TemporaryDirectory() as folder, duckdb.connect() as database:
        rows, kinds = 0, list[set[str]]()
        with (text := Path(folder, "rows")).open(
            "w", newline="", encoding="utf-8", errors="backslashreplace"
        ) as file:
            for columns in parts:
                csv.writer(file).writerows(zip(*(as_text(cells) for _, cells in columns)))
                kinds = kinds or [set() for _ in columns]
                for seen, (_, cells) in zip(kinds, columns):
                    seen.add(_TYPES.get(cells.dtype.kind, "VARCHAR"))
                rows += len(columns[0][1])
        database.execute("SET enable_progress_bar = false")
        table = database.read_csv(
            glob.escape(str(text)),
            header=False,
            auto_detect=False,
            max_line_size=LONGEST_LINE,
            columns={f"c{at}": "VARCHAR" for at in range(len(columns))},
        )
        casts = []
        for at, (seen, (name, cells)) in enumerate(zip(kinds, columns)):
            kind = seen.pop() if len(seen) == 1 else "VARCHAR"
            if kind == "VARCHAR" and np.ma.isMaskedArray(cells):
                kind = _implied_type(table, f"c{at}")
            casts.append(f"c{at}::{kind} AS {identifier(name or ' ')}")
        table.project(", ".join(casts)).write_parquet(str(path), use_tmp_file=False)
    return rows


def _implied_type(table: Any, column: str) -> str:
    spellings = (f"TRY_CAST({column} AS {kind})::VARCHAR" for kind in _IMPLIED)
    tests = ", ".join(f"bool_and({each} IS NOT DISTINCT FROM {column})" for each in spellings)
    fitting = (kind for kind, fits in zip(_IMPLIED, table.aggregate(tests).fetchall()[0]) if fits)
    return next(fitting, "VARCHAR")
