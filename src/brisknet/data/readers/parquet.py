"""Parquet files."""

import glob
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.dialect import Dialect
from brisknet.data.readers.opening import first_line
from brisknet.data.table import Table, check_width, distinct
from brisknet.errors import BrisknetError

_CELLS_AT_ONCE = 4_000_000
"""DuckDB holds a result twice while it hands it over, so columns are fetched a few at a time."""
_PANDAS_INDEX = "__index_level_"


def read_parquet(path: Path, dialect: Dialect) -> Table:
    import duckdb

    cells: dict[str, NDArray[Any]] = {}
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            file = database.read_parquet(glob.escape(str(path.absolute())), hive_partitioning=False)
            check_width(str(path), len(file.columns))
            names = [name for name in file.columns if not name.startswith(_PANDAS_INDEX)]
            step = _CELLS_AT_ONCE // (len(file) + 1) + 1
            for first in range(0, len(names), step):
                some = ", ".join(map(_identifier, names[first : first + step]))
                fetched = file.select(some).fetchnumpy()
                cells |= {name: _compact(np.asanyarray(each)) for name, each in fetched.items()}
    except duckdb.Error as error:
        raise BrisknetError(f"{path} cannot be read as Parquet: {first_line(error)}") from None
    return Table(str(path), cells, dialect=dialect)


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _compact(column: NDArray[Any]) -> NDArray[Any]:
    """One string for each different text, and not one for each row."""
    if column.dtype.kind != "O":
        return column
    cells = column.tolist()
    if not isinstance(next(filter(lambda cell: cell is not None, cells), None), str):
        return column
    texts, codes = distinct(cells)
    return np.array(texts, object)[codes]
