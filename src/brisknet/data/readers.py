"""Tables from files."""

import glob
from pathlib import Path

import duckdb
import numpy as np

from brisknet.data.table import MISSING_MARKS, Table
from brisknet.errors import BrisknetError


def read_csv(path: Path) -> Table:
    """The first line names the columns. Rows with nothing in them are left out."""
    with path.open("rb") as file:  # the system's reason for a missing file is plainer than DuckDB's
        if not file.read(1024).strip():
            raise BrisknetError(f"{path} has no data rows")
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.execute("SET enable_progress_bar = false")
            # Each option turns off a guess that would change or drop data without a word.
            cells = database.read_csv(
                glob.escape(str(path.absolute())),
                header=True,
                sample_size=-1,
                comment="",
                skiprows=0,
                hive_partitioning=False,
                auto_type_candidates=["BIGINT", "DOUBLE", "VARCHAR"],
                na_values=[*MISSING_MARKS, *(f" {mark}" for mark in MISSING_MARKS)],
            ).fetchnumpy()
    except (duckdb.Error, UnicodeDecodeError) as error:
        raise BrisknetError(f"{path} cannot be read as CSV: {_cause(error)}") from error
    blank = np.ones(len(next(iter(cells.values()))), bool)
    for column in cells.values():
        blank &= np.ma.getmaskarray(column)
    if blank.all():
        raise BrisknetError(f"{path} has no data rows")
    if blank.any():
        cells = {name: column[~blank] for name, column in cells.items()}
    return Table(str(path), {name: np.asanyarray(column) for name, column in cells.items()})


def _cause(error: Exception) -> str:
    message = str(error)
    if "unicode" in message.lower() or "utf-" in message.lower():
        return "it is not UTF-8 text. Save it again as 'CSV UTF-8'."
    if "sniffing" in message or "state machine" in message:
        return "its rows do not agree on a separator, a count of fields, quoting or line ends."
    return message.splitlines()[0]
