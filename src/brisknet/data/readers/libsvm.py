"""LIBSVM's sparse rows: a label, and then index:value for each value that is not zero."""

import re
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path

from brisknet.data.readers.opening import Lines, first_line, open_bytes, open_lines
from brisknet.data.sparse import SparseTable
from brisknet.errors import BrisknetError
from brisknet.memory import require_room

_START = re.compile(
    rb"(\s*+#.*\n|\s*+[-+\d.]+[ \t\r]*\n)*+"  # comments, and rows of nothing but zeros
    rb"\s*[-+\d.,eE]+[ \t]+(qid:\d+[ \t]+)?\d+:[-+\d.eE]+\s"
)
_MOST_INDEX = 2**31 - 2
_FLOATS_IN_A_VALUE = 6
"""It is held with its index, as it was read and again as an input."""


def is_libsvm(path: Path) -> bool:
    with open_bytes(path) as file:
        return bool(_START.match(file.read(4096) + b"\n"))


def read_libsvm(path: Path) -> SparseTable:
    """Read a LIBSVM file. Index i is column i, so counting from one leaves the first empty."""
    from sklearn.datasets import load_svmlight_file

    try:
        with open_lines(path, "latin-1") as lines:
            matrix, labels = load_svmlight_file(_AsFile(path, lines), zero_based=True)
    except BrisknetError:
        raise
    except OverflowError:
        raise _too_wide(path) from None
    except ValueError as error:
        raise BrisknetError(
            f"{path} cannot be read as LIBSVM: {first_line(error).rstrip('.')}. Each line must "
            "hold one numeric label, and then index:value pairs in rising order."
        ) from None
    if matrix.shape[1] - 1 > _MOST_INDEX:
        raise _too_wide(path)
    return SparseTable(str(path), matrix, {"label": labels}, open_ended=True)


def _too_wide(path: Path) -> BrisknetError:
    return BrisknetError(f"{path} has an index over the limit of {_MOST_INDEX:,}")


class _AsFile(BufferedIOBase):
    """Lines dressed as the binary file that scikit-learn asks for, and only iterates over."""

    def __init__(self, path: Path, lines: Lines) -> None:
        self._path, self._lines = path, lines

    def __iter__(self) -> Iterator[bytes]:
        values = 0
        for block in self._lines.blocks:
            values += len(block) + "".join(block).count(":")
            require_room(_FLOATS_IN_A_VALUE * values, f"{values:,} values of {self._path}")
            yield from (line.encode("latin-1") for line in block)
