"""LIBSVM's sparse rows: a label, and then index:value for each value that is not zero."""

import re
from pathlib import Path

from brisknet.data.readers.opening import first_line, open_bytes
from brisknet.data.sparse import SparseTable
from brisknet.errors import BrisknetError

_START = re.compile(
    rb"(\s*+#.*\n|\s*+[-+\d.]+[ \t\r]*\n)*+"  # comments, and rows of nothing but zeros
    rb"\s*[-+\d.,eE]+[ \t]+(qid:\d+[ \t]+)?\d+:[-+\d.eE]+\s"
)


def is_libsvm(path: Path) -> bool:
    with open_bytes(path) as file:
        return bool(_START.match(file.read(4096) + b"\n"))


def read_libsvm(path: Path) -> SparseTable:
    """Index i is always column i, so a file that counts from one has an empty first column."""
    from sklearn.datasets import load_svmlight_file

    try:
        with open_bytes(path) as file:
            matrix, labels = load_svmlight_file(file, zero_based=True)
    except (ValueError, OverflowError) as error:
        raise BrisknetError(
            f"{path} cannot be read as LIBSVM: {first_line(error).rstrip('.')}. Each line must "
            "hold one numeric label, and then index:value pairs in rising order."
        ) from None
    return SparseTable(str(path), matrix, {"label": labels}, open_ended=True)
