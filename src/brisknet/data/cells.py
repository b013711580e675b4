"""What one cell means, whichever container it came in, and the `Dialect` that it is written in."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from functools import cache
from typing import Any, Self
from unicodedata import normalize

import numpy as np

from brisknet.config.requests import DateOrder, Request
from brisknet.errors import BrisknetError

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!")
MISSING_MARKS = frozenset(
    ("", "?", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N")
).union(_SPREADSHEET_ERRORS)
TRUTHS = {"False": 0.0, "True": 1.0}
_WHOLE = re.compile(r"(-?\d+)\.0+", re.ASCII)
_CLOCK = re.compile(
    r"(?:(-?\d+) days?,? \+?)?(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([ap]m)?",
    re.ASCII | re.IGNORECASE,
)
_DRESSED_NUMBER = re.compile(
    r"""[-+(\u2212]? (([$€£¥]|USD|EUR|GBP|CHF)\s?-?)?
    (\d{1,3}([.,'\u2019\s]\d{2,3})*[.,'\u2019\s]\d{3}([.,]\d+)? | (\d*[.,])?\d+([eE][-+]?\d+)?)
    (\s?([%$€£¥]|USD|EUR|GBP|CHF))? [-)]?""",
    re.VERBOSE,
)
_FROM_FULL_WIDTH = dict(enumerate("+,-./0123456789:", 0xFF0B))
_THOUSANDS_MARKS = {" ": " \u00a0\u202f", "'": "'\u2019"}


@dataclass(frozen=True)
class Dialect:
    """What a user has said about how a table is written, such as its separator and decimal mark.

    Its fields are options of the command line, and messages call them by those names.
    """

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    skip_rows: int = 0
    encoding: str | None = None
    sheet: str | None = None
    header: bool = True
    missing: tuple[str, ...] = ()
    """Marks for a missing value, besides the usual ones."""
    date_order: DateOrder | None = None
    is_of_file: bool = True
    """False if the cells came from Python, so that advice must not name the command's options."""

    @classmethod
    def of(cls, request: Request) -> Self:
        return cls(
            *(request.sep, request.decimal, request.thousands, request.skip_rows, request.encoding),
            *(request.sheet, not request.no_header, tuple(request.missing), request.date_order),
        )

    def __post_init__(self) -> None:
        for field in ("sep", "thousands"):
            given = getattr(self, field)
            object.__setattr__(self, field, given and _SEPARATOR_NAMES.get(given.lower(), given))
        object.__setattr__(self, "missing", tuple(mark.strip() for mark in self.missing))
        if self.sep is not None and (len(self.sep) != 1 or self.sep in '"\r\n'):
            raise BrisknetError(f"--sep must be one character, tab or space, not {self.sep!r}")
        if self.decimal not in (None, ".", ","):
            raise BrisknetError(f"--decimal must be '.' or ',', not {self.decimal!r}")
        if self.thousands not in (None, ",", ".", "'", " "):
            raise BrisknetError(
                f"--thousands must be ',', '.', an apostrophe or space, not {self.thousands!r}"
            )
        if self.thousands == self.point:
            raise BrisknetError(f"--decimal and --thousands cannot both be {self.point!r}")
        try:
            "a".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, ValueError):
            raise BrisknetError(
                f"--encoding must name an encoding such as cp1252 or utf-16, not {self.encoding!r}"
            ) from None

    @property
    def point(self) -> str:
        """The decimal mark, as given or as the mark for thousands implies it."""
        return self.decimal or ("," if self.thousands == "." else ".")


PLAIN = Dialect()
IN_MEMORY = Dialect(is_of_file=False)
_NOTATIONS = {
    '--decimal "."': PLAIN,
    '--decimal ","': Dialect(decimal=","),
    **{f'--thousands "{mark}"': Dialect(thousands=mark) for mark in ",' "},
    **{f'--decimal "," --thousands "{mark}"': Dialect(None, ",", mark) for mark in ".' "},
}


def word_for(cell: Any, dialect: Dialect = PLAIN) -> str | None:
    """Spell a cell in the one way for its value, or give None if it is missing.

    So 3, 3.0 and "3.0" are all "3", and "TRUE" is "True".
    """
    text = "" if cell is None else _text(cell).strip()
    if text in MISSING_MARKS or text in dialect.missing:
        return None
    if text.lower() in ("true", "false"):
        return text.capitalize()
    if dialect.point == "." and (whole := _WHOLE.fullmatch(text)):
        return whole[1]
    return normalize("NFC", text)


def number_in(word: str, dialect: Dialect = PLAIN) -> float | None:
    """Read a word as a number, or give None. A time of day or a duration is its seconds."""
    word = _narrow(word)
    if _number_pattern(dialect.point, dialect.thousands).fullmatch(word):
        return float(word.translate(_to_plain(dialect.point, dialect.thousands)))
    if clock := _CLOCK.fullmatch(word):
        days, hours, minutes, seconds = (float(part or 0) for part in clock.groups()[:4])
        if clock[5]:
            hours = hours % 12 + 12 * (clock[5].lower() == "pm")
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return None


def looks_numeric(word: str) -> bool:
    """Tell whether a word is a number in any notation, maybe with a currency or a percent sign."""
    return bool(_DRESSED_NUMBER.fullmatch(_narrow(word))) or number_in(word) is not None


def advice_on(word: str, dialect: Dialect) -> str:
    """Advise on a word that stands among numbers, with the options that would make it one."""
    if not dialect.is_of_file:
        return "Convert such cells to numbers or NaN, or name the column in categorical= or drop=."
    readings: dict[float, str] = {}
    for options, notation in _NOTATIONS.items():
        if (number := number_in(word, notation)) is not None:
            readings.setdefault(number, f"{options} reads it as {number:.15g}")
    if readings:
        return f"Say how the file writes numbers: {', and '.join(readings.values())}."
    if looks_numeric(word):
        return (
            "Write numbers without units or currency signs, "
            "or name the column in --categorical or --drop."
        )
    return (
        "If it marks a missing value, give it to --missing. "
        "If the column holds categories, name it in --categorical."
    )


def bare(word: str) -> str:
    """Reduce a word to a form without letter case, character width or a closing full stop."""
    return normalize("NFKC", " ".join(word.split())).casefold().removesuffix(".")


def first_twins(words: Iterable[str]) -> tuple[str, str] | None:
    """Find the first two words that differ, but are the same when `bare`."""
    first: dict[str, str] = {}
    pairs = ((first.setdefault(bare(word), word), word) for word in words)
    return next(((twin, word) for twin, word in pairs if twin != word), None)


def _narrow(word: str) -> str:
    return word if word.isascii() else word.translate(_FROM_FULL_WIDTH)


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return str(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, timedelta | np.timedelta64):
        cell = cell / np.timedelta64(1, "s")
    elif isinstance(cell, Decimal) and cell.is_finite():
        cell = int(cell) if cell == int(cell) else float(cell)
    elif isinstance(cell, np.datetime64):
        return str(np.datetime_as_string(cell, "auto"))
    return str(int(cell) if isinstance(cell, float | np.floating) and cell.is_integer() else cell)


@cache
def _number_pattern(point: str, thousands: str | None) -> re.Pattern[str]:
    """Make the pattern of a number. Thousands marks must stand in threes, or as for lakhs."""
    whole, dot = r"\d+", re.escape(point)
    if thousands:
        mark = f"[{_THOUSANDS_MARKS.get(thousands, thousands)}]"
        whole = rf"(\d+|[1-9]\d{{0,2}}({mark}\d{{2,3}})*{mark}\d{{3}})"
    digits = rf"({whole}({dot}\d*)?|{dot}\d+)(e[-+]?\d+)?"
    return re.compile(rf"[-+\u2212]?({digits}|inf(inity)?)", re.ASCII | re.IGNORECASE)


@cache
def _to_plain(point: str, thousands: str | None) -> dict[int, int | None]:
    """Make the table that translates a number in this notation to Python's."""
    marks = _THOUSANDS_MARKS.get(thousands, thousands) if thousands else ""
    return str.maketrans(f"{point}\u2212", ".-", marks)
