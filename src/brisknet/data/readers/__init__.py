"""Reading tables from files. A format's library is imported only when such a file is read."""

from collections.abc import Collection
from pathlib import Path
from typing import Literal, TypeAlias

from brisknet.data.cells import PLAIN, Dialect
from brisknet.data.readers.arff import read_arff
from brisknet.data.readers.delimited import open_delimited
from brisknet.data.readers.excel import read_excel
from brisknet.data.readers.fann import is_fann_data, read_fann_table
from brisknet.data.readers.grid import Grid
from brisknet.data.readers.json_records import open_json
from brisknet.data.readers.libsvm import is_libsvm, read_libsvm
from brisknet.data.readers.numpy_files import read_numpy
from brisknet.data.readers.opening import format_suffix, naming_damage
from brisknet.data.readers.parquet import PARQUET_SUFFIXES, read_parquet
from brisknet.data.table import Table
from brisknet.errors import BrisknetError

__all__ = ["Dialect", "format_of", "open_grid", "read_table"]

Format: TypeAlias = Literal[
    "delimited", "json", "excel", "parquet", "numpy", "arff", "libsvm", "fann"
]

_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".csv", ".tsv"), "delimited"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".xlsx", ".xlsm"), "excel"),
    **dict.fromkeys(PARQUET_SUFFIXES, "parquet"),
    **dict.fromkeys((".npy", ".npz"), "numpy"),
    **dict.fromkeys((".libsvm", ".svm", ".svmlight"), "libsvm"),
    ".arff": "arff",
}
_UNREADABLE = {
    "Save the sheet as .xlsx or CSV.": ".xls .xlsb .ods .numbers",
    "Unpack it first.": ".zip .tar .tgz .bz2 .xz .zst .7z",
    "Loading a pickle can run code. Save the table as CSV or Parquet.": ".pkl .pickle",
    "Save the table as CSV or Parquet.": ".xml .html .pdf .feather .arrow "
    ".h5 .hdf5 .mat .sav .dta .sas7bdat .rds .rdata .db .sqlite",
}


def read_table(path: Path, as_text: Collection[str] = (), dialect: Dialect = PLAIN) -> Table:
    """Read a file of any format into memory.

    The columns `as_text` stay as they are written, even where they look like numbers.
    """
    if path.exists() and not path.is_file():
        raise BrisknetError(f"{path} is not a file. A folder or a pipe cannot be read as a table.")
    path.open("rb").close()  # the system's reason for not opening a file is the plainest
    with naming_damage(path):
        table = _read(path, as_text, dialect)
    if not len(table):
        raise BrisknetError(f"{path} has no data rows")
    return table


def format_of(path: Path, dialect: Dialect) -> Format:
    """Tell a table's format by its suffix or its first line, or refuse one that cannot be read."""
    suffix = format_suffix(path)
    if found := _FORMATS.get(suffix):
        if found in ("excel", "parquet", "numpy") and path.suffix.lower() == ".gz":
            raise BrisknetError(f"{path}: only text formats are read gzipped. Unpack it first.")
        return found
    for advice, suffixes in _UNREADABLE.items():
        if suffix in suffixes.split():
            raise BrisknetError(f"{path}: {suffix} files cannot be read. {advice}")
    # These two go by many suffixes or none, so they are known by their first line.
    if dialect.header and dialect.sep is None:
        with naming_damage(path):
            return "fann" if is_fann_data(path) else "libsvm" if is_libsvm(path) else "delimited"
    return "delimited"


def open_grid(path: Path, dialect: Dialect) -> Grid:
    """Give the rows of a CSV or JSON file, still unread."""
    return (open_json if format_of(path, dialect) == "json" else open_delimited)(path, dialect)


def _read(path: Path, as_text: Collection[str], dialect: Dialect) -> Table:
    match format_of(path, dialect):
        case "delimited" | "json":
            return open_grid(path, dialect).read(as_text)
        case "excel":
            return read_excel(path, as_text, dialect)
        case "parquet":
            return read_parquet(path, dialect)
        case "numpy":
            return read_numpy(path, dialect)
        case "arff":
            return read_arff(path, dialect)
        case "libsvm":
            return read_libsvm(path)
        case "fann":
            return read_fann_table(path)
