"""Results, which go to standard output or to files."""

import json
import re
from collections.abc import Mapping
from typing import Any

from brisknet.terminal import printable

_FORMULA_START = re.compile(r"(?:^|(?<=[;\t\r\n]))(?![-+]\d*\.?\d*$)(?=\s*[-+=@])")
"""A spreadsheet that expects semicolons or tabs starts a cell within what is one field here."""
_SHARES = ("accuracy", "error", "frame_accuracy")


def say(text: str) -> None:
    print(printable(text))


def count_of_rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def show(result: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
        return
    lines = _flattened(result)
    width = max(map(len, lines))
    for name, value in lines.items():
        say(f"{name:{width}}  {value}")


def show_table(rows: list[dict[str, Any]]) -> None:
    """The keys are the headings. What is None is shown as a dash."""
    cells = [[_heading(key) for key in rows[0]]]
    cells += [["-" if each is None else _text(each) for each in row.values()] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for line in cells:
        say("  ".join(cell.rjust(width) for cell, width in zip(line, widths)).rstrip())


def inert(cell: object) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    text = str(cell).encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
    return _FORMULA_START.sub("'", text)


def _flattened(result: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    lines: dict[str, str] = {}
    for key, value in result.items():
        name = prefix + _heading(key)
        if isinstance(value, Mapping):
            lines |= _flattened(value, f"{name} ")
        elif value is not None:
            lines[name] = f"{value:.2%}" if key in _SHARES else _text(value)
    return lines


def _heading(key: str) -> str:
    return "MCUPS" if key == "mcups" else key.replace("_", " ")


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        more = f" and {len(value) - 30:,} more" if len(value) > 30 else ""
        return ", ".join(map(str, value[:30])) + more
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and abs(value) < 1000:
        return f"{value:.4g}"
    return f"{value:,.0f}" if isinstance(value, int | float) else str(value)
