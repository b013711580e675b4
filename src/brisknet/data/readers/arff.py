"""Weka's ARFF files, whose last attribute is the target by custom."""

import re
from itertools import count
from pathlib import Path

import numpy as np

from brisknet.data.dialect import Dialect
from brisknet.data.readers.opening import first_line, open_text
from brisknet.data.table import Table, check_width
from brisknet.errors import BrisknetError

# liac-arff knows no dates, and cuts the fraction off a value that is declared an integer.
_DATE = re.compile(r"""^(\s*@attribute\s+('[^']*'|"[^"]*"|\S+)\s+)date\b.*""", re.IGNORECASE)
_INTEGER = re.compile(r"""^(\s*@attribute\s+('[^']*'|"[^"]*"|\S+)\s+)integer\b.*""", re.IGNORECASE)


def read_arff(path: Path, dialect: Dialect) -> Table:
    import arff

    with open_text(path, dialect) as file:
        numbers = count(1)
        try:
            content = arff.load(
                (_mended(line) for line, _ in zip(file, numbers)), return_type=arff.DENSE_GEN
            )
            kinds = dict(content["attributes"])
            check_width(str(path), len(kinds))
            types = [float if kind in ("NUMERIC", "REAL") else object for kind in kinds.values()]
            record = np.dtype([("", each) for each in types])
            rows = np.fromiter(map(tuple, content["data"]), record)
        except arff.ArffException as error:
            error.line = next(numbers) - 1  # it does not count the lines that it streams
            raise BrisknetError(f"{path} cannot be read as ARFF: {first_line(error)}") from None
    cells = {name: rows[field] for name, field in zip(kinds, record.names or ())}
    nominal = [name for name, kind in kinds.items() if isinstance(kind, list)]
    return Table(str(path), cells, tuple(cells)[-1:], categorical=nominal, dialect=dialect)


def _mended(line: str) -> str:
    line = line.lstrip("\ufeff").strip()
    if not line.startswith("@"):
        return line
    line = line.replace("\t", " ")
    return _INTEGER.sub(r"\1numeric", _DATE.sub(r"\1string", line))
