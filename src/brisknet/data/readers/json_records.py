"""Reading JSON Lines, and JSON files that hold a list of records or an object of columns."""

import json
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from brisknet.data.cells import Dialect
from brisknet.data.frames import flattened
from brisknet.data.notation import points_shown
from brisknet.data.readers.grid import Grid
from brisknet.data.readers.layout import Row
from brisknet.data.readers.opening import format_suffix, open_lines
from brisknet.data.table import check_width
from brisknet.errors import BrisknetError
from brisknet.memory import require_room

_Records: TypeAlias = Callable[[], Iterable[tuple[int, Any]]]
_MOST_TEXTS_JUDGED = 5_000
_LONGEST_DOCUMENT = 256_000_000
"""In characters. A whole file may stand on one line."""
_FLOATS_FOR_A_CHARACTER = 8
"""An array of short records takes about thirty times its text as Python's objects."""


class _Fraction(str):
    """A JSON number as it is written. Unlike text, it surely has a decimal point."""


_decode = json.JSONDecoder(parse_float=_Fraction, parse_int=str, parse_constant=str).decode


def open_json(path: Path, dialect: Dialect) -> Grid:
    """Find all the keys of a file's records, and give its rows, still unread."""
    records: _Records = partial(_lines, path, dialect)
    unit = "line"
    if format_suffix(path) == ".json" and (listed := _listed(path, dialect)) is not None:
        records, unit = partial(enumerate, listed, 1), "record"
    names: dict[str, Any] = {}

    def flat() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, record in records():
            if not isinstance(record, dict):
                raise BrisknetError(
                    f'{path}, {unit} {number}: a row must be an object, such as {{"age": 33}}'
                )
            yield number, flattened(record)

    texts = set[str]()
    for _, record in flat():
        names |= record
        if len(texts) < _MOST_TEXTS_JUDGED:
            texts.update(each for each in record.values() if type(each) is str and len(each) < 40)
        check_width(str(path), len(names))
    if not names:
        raise BrisknetError(f"{path} has no data rows")
    dialect = replace(dialect, shown="," if points_shown(texts) == {","} else None)
    cell = partial(_cell, dialect.point)

    def rows() -> Generator[Row, None, None]:
        yield 0, [cell(name) for name in names]
        for number, record in flat():
            yield number, [cell(record.get(name)) for name in names]

    return Grid(str(path), lambda: closing(rows()), dialect, is_tidy=True)


def _lines(path: Path, dialect: Dialect) -> Iterator[tuple[int, Any]]:
    with open_lines(path, dialect.encoding) as file:
        for number, line in enumerate(file, 1):
            if number > dialect.skip_rows and (line := line.strip().lstrip("\ufeff")):
                try:
                    yield number, _decode(line)
                except (json.JSONDecodeError, RecursionError) as error:
                    raise _not_json(path, number, error) from None


def _listed(path: Path, dialect: Dialect) -> list[Any] | None:
    """Read a whole file's records, or give None if it has one on each line after all."""
    texts, size = [], 0
    with open_lines(path, dialect.encoding, longest=_LONGEST_DOCUMENT) as file:
        for lines in file.blocks:
            texts.append("".join(lines))
            require_room(_FLOATS_FOR_A_CHARACTER * (size := size + len(texts[-1])), str(path))
    try:
        return _records_in(_decode("".join(texts).lstrip("\ufeff")))
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" or not error.doc.strip():
            return None
        raise _not_json(path, error.lineno, error) from None
    except RecursionError as error:
        raise _not_json(path, 1, error) from None


def _records_in(value: Any) -> list[Any]:
    """Find the records in a list, under an object's key, or in the layouts that pandas writes."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    lists = {key: each for key, each in value.items() if isinstance(each, list)}
    if {"columns", "data"} <= lists.keys() and all(isinstance(it, list) for it in lists["data"]):
        return [dict(zip(map(str, lists["columns"]), row)) for row in lists["data"]]
    tables = [each for each in lists.values() if each and isinstance(each[0], dict)]
    if len(tables) == 1:
        return tables[0]
    if len(lists) == len(value) and len(set(map(len, lists.values()))) == 1:
        return [dict(zip(value, row)) for row in zip(*value.values())]
    if value and all(isinstance(each, dict) for each in value.values()):
        if all(map(str.isdigit, value)):
            return list(value.values())
        first = next(iter(value.values()))
        if all(each.keys() == first.keys() for each in value.values()):
            return [{name: each[row] for name, each in value.items()} for row in first]
    return [value]


def _cell(point: str, value: Any) -> str:
    """Spell a value as a CSV file with that decimal mark would have it."""
    if isinstance(value, _Fraction):
        return value.replace(".", point)
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    return "" if value is None else json.dumps(value)


def _not_json(path: Path, line: int, error: Exception) -> BrisknetError:
    cause = error.msg if isinstance(error, json.JSONDecodeError) else "it is nested too deeply"
    return BrisknetError(f"{path}, line {line} cannot be read as JSON: {cause}")
