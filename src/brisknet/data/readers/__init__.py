"""Tables from files. A format's library is imported only when such a file is read."""

from collections.abc import Collection
from pathlib import Path

from brisknet.data.dialect import PLAIN, Dialect
from brisknet.data.readers.arff import read_arff
from brisknet.data.readers.delimited import open_delimited
from brisknet.data.readers.excel import read_excel
from brisknet.data.readers.fann import is_fann_data, read_fann_table
from brisknet.data.readers.libsvm import is_libsvm, read_libsvm
from brisknet.data.readers.numpy_files import read_numpy
from brisknet.data.readers.opening import format_suffix, naming_damage
from brisknet.data.readers.parquet import read_parquet
from brisknet.data.table import Table
from brisknet.errors import BrisknetError

__all__ = ["Dialect", "read_table"]

_UNREADABLE = {
    "Save the sheet as .xlsx or CSV.": ".xls .xlsb .ods .numbers",
    "Unpack it first.": ".zip .tar .tgz .bz2 .xz .zst .7z",
    "Loading a pickle can run code. Save the table as CSV or Parquet.": ".pkl .pickle",
    "Save the table as CSV or Parquet.": ".json .jsonl .ndjson .xml .html .pdf .feather .arrow "
    ".h5 .hdf5 .mat .sav .dta .sas7bdat .rds .rdata .db .sqlite",
}
_PACKED_FORMATS = (".xlsx", ".xlsm", ".parquet", ".pq", ".npy", ".npz")


def read_table(path: Path, as_text: Collection[str] = (), dialect: Dialect = PLAIN) -> Table:
    """The columns `as_text` stay as they are written, even where they look like numbers."""
    if path.exists() and not path.is_file():
        raise BrisknetError(f"{path} is not a file. A folder or a pipe cannot be read as a table.")
    path.open("rb").close()  # the system's reason for not opening a file is the plainest
    with naming_damage(path):
        table = _read(path, as_text, dialect)
    if not len(table):
        raise BrisknetError(f"{path} has no data rows")
    return table


def _read(path: Path, as_text: Collection[str], dialect: Dialect) -> Table:
    suffix = format_suffix(path)
    if suffix in _PACKED_FORMATS and path.suffix.lower() == ".gz":
        raise BrisknetError(f"{path}: only text formats are read gzipped. Unpack it first.")
    match suffix:
        case ".xlsx" | ".xlsm":
            return read_excel(path, as_text, dialect)
        case ".parquet" | ".pq":
            return read_parquet(path, dialect)
        case ".npy" | ".npz":
            return read_numpy(path, dialect)
        case ".arff":
            return read_arff(path, dialect)
        case ".libsvm" | ".svm" | ".svmlight":
            return read_libsvm(path)
    for advice, suffixes in _UNREADABLE.items():
        if suffix in suffixes.split():
            raise BrisknetError(f"{path}: {suffix} files cannot be read. {advice}")
    # These two go by many suffixes or none, so they are known by their first line.
    if suffix not in (".csv", ".tsv") and dialect.header and dialect.sep is None:
        if is_fann_data(path):
            return read_fann_table(path)
        if is_libsvm(path):
            return read_libsvm(path)
    return open_delimited(path, dialect).read(as_text)
