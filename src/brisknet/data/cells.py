"""What one cell means, whichever container it came in, and the `Dialect` that it is written in."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Any, Self
from unicodedata import normalize

import numpy as np

from brisknet.config.requests import DateOrder, Request
from brisknet.data.notation import SECONDS, Point, is_word, numeral_in
from brisknet.errors import BrisknetError

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!")
MISSING_MARKS = frozenset(
    ("", "?", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N")
).union(_SPREADSHEET_ERRORS)
_PLACEHOLDER = re.compile(
    r"[-\u2010-\u2015\u2212._:*?…]{1,4}|[(<\[]?(none|null|undefined|nan|n[./]?a\.?|n/d)[)>\]]?"
    r"|k\. ?a\.|#n/a .*|#nv",
    re.IGNORECASE,
)
TRUTHS = {"False": 0.0, "True": 1.0}
_WHOLE = re.compile(r"(-?\d+)\.0+", re.ASCII)


@dataclass(frozen=True)
class Dialect:
    """How a table is written, such as its separator and decimal mark.

    The first fields are options of the command line, and messages call them by those names.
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
    shown: Point | None = None
    """The decimal mark that the file's own numbers show, which settles a column of 1,234."""
    is_untyped: bool = False
    """Whether the file gives its cells no types, so that the text 3 is as good as the number."""
    keeps_empty_rows: bool = False
    """Whether a row of empty cells between two others is a row, as it is when predicting."""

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
        if self.thousands and self.thousands == self.decimal:
            raise BrisknetError(f"--decimal and --thousands cannot both be {self.point!r}")
        try:
            "a".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, ValueError):
            raise BrisknetError(
                f"--encoding must name an encoding such as cp1252 or utf-16, not {self.encoding!r}"
            ) from None

    @property
    def stated(self) -> Point | None:
        """The decimal mark that was given, or that the mark for thousands implies."""
        if self.decimal:
            return "," if self.decimal == "," else "."
        return "," if self.thousands == "." else "." if self.thousands == "," else None

    @property
    def point(self) -> Point:
        """The decimal mark of plain numbers."""
        return self.stated or self.shown or "."


PLAIN = Dialect()
IN_MEMORY = Dialect(is_of_file=False)


def word_for(cell: Any, dialect: Dialect = PLAIN) -> str | None:
    """Spell a cell in the one way for its value, or give None if it is missing.

    So 3, 3.0 and "3.0" are all "3", and "TRUE" is "True".
    """
    text = spelling_of(cell)
    if text in MISSING_MARKS or text in dialect.missing:
        return None
    if text.lower() in ("true", "false"):
        return text.capitalize()
    if dialect.stated != "," and (whole := _WHOLE.fullmatch(text)):
        return whole[1]
    return normalize("NFC", text)


def is_placeholder(word: str | None) -> bool:
    """Tell whether a word, such as - or None, is a gap among numbers or dates.

    Among other words it is a category like any other.
    """
    return bool(word and not word[0].isdigit() and _PLACEHOLDER.fullmatch(word))


def spelling_of(cell: Any) -> str:
    """Give a cell as it was written, without the spaces around it."""
    return "" if cell is None else _text(cell).strip()


def number_in(word: str, dialect: Dialect = PLAIN) -> float | None:
    """Read a word as a number without a unit, or give None. A duration is its seconds."""
    if (numeral := numeral_in(word)) is None or numeral.unit not in ("", SECONDS):
        return None
    number = numeral.by_point if dialect.point == "." else numeral.by_comma
    return None if math.isnan(number) else number


def looks_numeric(word: str) -> bool:
    """Tell whether a word is a number in any notation, maybe with a currency or a percent sign."""
    if word.replace(".", "", 1).isdecimal() and word.isascii():
        return True
    return (numeral := numeral_in(word)) is not None and not is_word(numeral.unit)


def advice_on(word: str, dialect: Dialect) -> str:
    """Advise on a word that stands among numbers, and is not one like them."""
    if not dialect.is_of_file:
        return "Convert such cells to numbers or NaN, or name the column in categorical= or drop=."
    if (numeral := numeral_in(word)) and numeral.unit:
        return "Write the whole column in one unit, or name it in --categorical or --drop."
    if numeral:
        return f"The options make {dialect.point!r} the decimal mark. Leave them out, or mend it."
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
