"""Weka's ARFF files, whose last attribute is the target by custom."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from brisknet.data.cells import Dialect
from brisknet.data.readers.grid import require_room_for_cells
from brisknet.data.readers.opening import first_line, open_lines
from brisknet.data.table import Table, check_width
from brisknet.errors import BrisknetError

_QUOTED = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"""@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)""", re.IGNORECASE)
_VALUE = rf"""({_QUOTED}|[^,\s'"{{}}]*+)\s*+(?:,|$)"""
_DENSE = re.compile(rf"\s*+{_VALUE}")
_SPARSE = re.compile(rf"\s*+(\d{{1,9}})\s++{_VALUE}")
_NEEDS_A_CLOSER_LOOK = re.compile(r"""[\s'"{}]""")
_ESCAPE = re.compile(r"\\([0-7]{1,3}|u[0-9a-fA-F]{4}|.)")
_ESCAPED = {"t": "\t", "n": "\n", "r": "\r", "b": "\b", "f": "\f"}
_MOST_NOMINAL_VALUES = 1_000_000


@dataclass(frozen=True)
class _Attribute:
    """How to parse one column's values."""

    parse: Callable[[str], Any]
    zero: Any
    """What a sparse row means by leaving it out."""
    is_nominal: bool = False


def read_arff(path: Path, dialect: Dialect) -> Table:
    """Read an ARFF file, after counting its rows, since a short sparse row can be many cells."""
    with _content(path, dialect) as lines:
        width, count = len(_header(path, lines)), 0
        for count, _ in enumerate(lines, 1):
            if not count % 1000:
                require_room_for_cells(str(path), count, width)
    with _content(path, dialect) as lines:
        attributes = _header(path, lines)
        record = [("", float if each.parse is float else object) for each in attributes.values()]
        rows = np.fromiter(_rows(lines, list(attributes.values())), record, count)
    cells = {name: rows[field] for name, field in zip(attributes, rows.dtype.names or ())}
    nominal = [name for name, each in attributes.items() if each.is_nominal]
    return Table(str(path), cells, tuple(cells)[-1:], categorical=nominal, dialect=dialect)


@contextmanager
def _content(path: Path, dialect: Dialect) -> Iterator[Iterator[str]]:
    """Give the lines that are neither blank nor comments, and name the latest in any failure."""
    latest = 1

    def filled() -> Iterator[str]:
        nonlocal latest
        for number, line in enumerate(file, 1):
            if (line := line.lstrip("\ufeff").strip()) and not line.startswith("%"):
                latest = number
                yield line

    with open_lines(path, dialect.encoding) as file:
        try:
            yield filled()
        except (BrisknetError, UnicodeError):
            raise
        except ValueError as error:
            raise BrisknetError(
                f"{path} cannot be read as ARFF, at line {latest}: {first_line(error)}"
            ) from None


def _header(path: Path, lines: Iterator[str]) -> dict[str, _Attribute]:
    attributes: dict[str, _Attribute] = {}
    for line in lines:
        keyword = line[:10].lower()
        if keyword.startswith("@data") and attributes:
            return attributes
        if keyword != "@attribute":
            continue
        if not (declared := _ATTRIBUTE.fullmatch(line)):
            raise ValueError("an attribute needs a name and a type")
        if (name := declared[1].strip("'\"")) in attributes:
            raise ValueError(f"the attribute {name[:40]!r} is declared twice")
        attributes[name] = _attribute(name, declared[2])
        check_width(f"{path}, so far,", len(attributes))
    raise ValueError("it needs @attribute lines, and then a line with @data")


def _attribute(name: str, kind: str) -> _Attribute:
    if kind.startswith("{") and kind.endswith("}"):
        return _nominal(name, kind[1:-1])
    match kind.split(maxsplit=1)[0].lower():
        case "numeric" | "real" | "integer":
            return _Attribute(float, 0.0)
        case "string" | "date":
            return _Attribute(str, "0")
    raise ValueError(f"the type {kind[:40]!r} is not numeric, string, date or a list in braces")


def _nominal(name: str, listing: str) -> _Attribute:
    values = _dense_values(listing, _MOST_NOMINAL_VALUES)
    if len(values) > _MOST_NOMINAL_VALUES:
        raise ValueError(f"an attribute has over the limit of {_MOST_NOMINAL_VALUES:,} values")
    known = {each: each for each in values}  # so that all the rows share one string

    def parse(value: str) -> str | None:
        if value not in known:
            raise ValueError(f"{value[:40]!r} is not among the values declared for {name[:40]!r}")
        return known[value]

    return _Attribute(parse, values[0], is_nominal=True)


def _rows(lines: Iterator[str], attributes: list[_Attribute]) -> Iterator[tuple[Any, ...]]:
    parsers, zeros = [each.parse for each in attributes], [each.zero for each in attributes]
    width = len(attributes)
    for line in lines:
        if line.startswith("{") and line.endswith("}"):
            row = zeros.copy()
            for entry in _matches(_SPARSE, line[1:-1].strip()):
                if (place := int(entry[1])) >= width:
                    raise ValueError(f"the index {place} is beyond the {width:,} attributes")
                row[place] = None if (value := _bare(entry[2])) is None else parsers[place](value)
        elif len(values := _dense_values(line, width)) == width:
            row = [None if each is None else parse(each) for parse, each in zip(parsers, values)]
        else:
            raise ValueError(f"the row does not have one value for each of {width:,} attributes")
        yield tuple(row)


def _dense_values(text: str, most: int) -> list[str | None]:
    """Split at commas, but into no more values than it takes to tell that there are too many."""
    if _NEEDS_A_CLOSER_LOOK.search(text):
        return [_bare(each[1]) for each in islice(_matches(_DENSE, f"{text},"), most + 1)]
    return [None if each in ("?", "") else each for each in text.split(",", most)]


def _matches(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    place = 0
    while place < len(text):
        if not (found := pattern.match(text, place)):
            raise ValueError(
                f"no value can be read at {text[place : place + 40]!r}. Quote a value that holds "
                "a space, a comma or a brace, and leave out a row's weight."
            )
        place = found.end()
        yield found


def _bare(value: str) -> str | None:
    """Take a value's quotes and escapes away, or give None if it is missing."""
    if value.startswith(("'", '"')):
        return _ESCAPE.sub(_unescaped, value[1:-1])
    return None if value in ("?", "") else value


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    if code[0] in "01234567":
        return chr(int(code, 8))
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, code)
