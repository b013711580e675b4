"""Tables from files."""

import glob
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import duckdb
import numpy as np
from numpy.typing import NDArray

from brisknet.data.fann_data import is_fann_data, read_fann_table
from brisknet.data.cells import MISSING_MARKS
from brisknet.data.dialect import PLAIN, Dialect
from brisknet.data.table import Table, folded
from brisknet.errors import BrisknetError

Cells: TypeAlias = dict[str, NDArray[Any]]
Query: TypeAlias = Callable[..., duckdb.DuckDBPyRelation]

_NO_GUESSES: dict[str, Any] = {
    "quotechar": '"',
    "escapechar": '"',
    "comment": "",
    "skiprows": 0,
    "sample_size": -1,
    "hive_partitioning": False,
    "auto_type_candidates": ["BIGINT", "DOUBLE", "VARCHAR"],
}
"""Each turns off a guess that would change or drop data without a word."""


def read_table(path: Path, as_text: Collection[str] = (), dialect: Dialect = PLAIN) -> Table:
    """FANN's training files go by many suffixes, so they are known by their first line."""
    return (
        read_fann_table(path) if path.is_file() and is_fann_data(path) else read_csv(path, as_text)
    )


def read_csv(path: Path, as_text: Collection[str] = ()) -> Table:
    """The first line names the columns. Rows with nothing in them are left out.

    The columns `as_text` stay as they are written, even where all their cells look like numbers.
    """
    if path.exists() and not path.is_file():
        raise BrisknetError(f"{path} is not a file. A folder or a pipe cannot be read as a table.")
    with path.open("rb") as file:  # the system's reason for a missing file is plainer than DuckDB's
        if not file.read(1024).strip():
            raise BrisknetError(f"{path} has no data rows")
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.execute("SET enable_progress_bar = false")
            query = partial(database.read_csv, glob.escape(str(path.absolute())), **_NO_GUESSES)
            cells = _without_empty_rows(query, _cells(query, path, as_text))
    except (duckdb.Error, UnicodeDecodeError) as error:
        raise BrisknetError(f"{path} cannot be read as CSV: {_cause(error)}") from error
    if not any(map(len, cells.values())):
        raise BrisknetError(f"{path} has no data rows")
    return Table(str(path), cells)


def _cells(query: Query, path: Path, as_text: Collection[str]) -> Cells:
    (header,) = query(header=False, all_varchar=True, sample_size=2048).limit(1).fetchall()
    names = [(name or "").strip() for name in header]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise BrisknetError(f"{path}: its header, the first line, names {repeated[0]!r} twice")
    texts = set(map(folded, as_text))
    marks = [*MISSING_MARKS, *(f" {mark}" for mark in MISSING_MARKS)]
    # Numbered, since DuckDB would change names that differ only in letter case.
    columns = query(
        header=True,
        names=[f"c{number}" for number in range(len(names))],
        dtype={
            f"c{number}": "VARCHAR" for number, name in enumerate(names) if folded(name) in texts
        },
        na_values=marks,
    ).fetchnumpy()
    return {
        name or f"column{number}": np.asanyarray(column)
        for number, (name, column) in enumerate(zip(names, columns.values()))
        if name or np.ma.count(column)  # a separator at the end of each line makes no column
    }


def _without_empty_rows(query: Query, cells: Cells) -> Cells:
    """A row of missing-value marks is still a row, so those without values are looked at again."""
    if not np.logical_and.reduce([np.ma.getmaskarray(each) for each in cells.values()]).any():
        return cells
    written = query(header=True, all_varchar=True).select("trim(concat(*columns(*))) != '' AS kept")
    kept = written.fetchnumpy()["kept"]
    return {name: column[kept] for name, column in cells.items()}


def _cause(error: Exception) -> str:
    message = str(error)
    if isinstance(error, UnicodeDecodeError) or "Invalid unicode" in message or "UTF-16" in message:
        return "it is not UTF-8 text. Save it again as 'CSV UTF-8'."
    if "sniffing" in message or "state machine" in message:
        return "its rows do not agree on a separator, a count of fields, quoting or line ends."
    return message.splitlines()[0]
