"""Named columns from any source, and what their cells mean."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from brisknet.errors import BrisknetError

MISSING_MARKS = ("", "NA", "N/A", "n/a", "NaN", "nan", "?", "#N/A", "NULL", "null")

_MOST_CODES = 30
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)", re.ASCII | re.IGNORECASE)
_DRESSED_NUMBER = re.compile(r"[-+(\u2212]?[$€£]? ?\d[\d.,'\s]*[%$€£)]?", re.ASCII)
_DATE = re.compile(r"(\d{4}([-/])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4})($|[ T]\d)", re.ASCII)


@dataclass(frozen=True)
class Column:
    source: str
    name: str
    cells: NDArray[Any]
    """Numbers, or objects. A missing cell is masked, None, NaN or one of the usual marks."""

    def numbers(self) -> NDArray[np.float64]:
        """NaN where missing."""
        if self.cells.dtype.kind in "biuf":
            numbers = np.ma.filled(self.cells.astype(np.float64, copy=False), np.nan)
        else:
            words, codes = self.words
            for code, word in enumerate(words):
                if word is not None and not _NUMBER.fullmatch(word):
                    hint = _NUMBER_HINT if _DRESSED_NUMBER.fullmatch(word) else ""
                    raise self.error(codes == code, f"{word!r} is not a number{hint}")
            numbers = np.array([word or "nan" for word in words], np.float64)[codes]
        if np.isinf(numbers).any():
            raise self.error(np.isinf(numbers), "the value is infinite")
        return np.asarray(numbers)

    @cached_property
    def words(self) -> tuple[list[str | None], NDArray[np.intp]]:
        """The distinct cells as text, None for missing, and each row's place among them."""
        places: dict[Any, int] = {}
        codes = [places.setdefault(cell, len(places)) for cell in self.cells.tolist()]
        return [_word(cell) for cell in places], np.array(codes, np.intp)

    def holds_numbers(self) -> bool:
        """Judged by most cells, so that a stray word is reported and does not make categories."""
        if self.cells.dtype.kind in "biuf":
            return True
        words, codes = self.words
        present = np.array([word is not None for word in words])
        numeric = np.array([_looks_numeric(word) for word in words])
        # A few recurring numbers among words are more likely codes than measurements.
        share = 0.5 if numeric.sum() > _MOST_CODES else 0.9
        return bool(numeric[codes].sum() >= share * present[codes].sum())

    def holds_dates(self) -> bool:
        if self.cells.dtype.kind in "biufmM":
            return self.cells.dtype.kind in "mM"
        words = [word for word in self.words[0] if word is not None]
        return 2 * sum(bool(_DATE.match(word)) for word in words) > len(words)

    def error(self, where: NDArray[np.bool_], problem: str) -> BrisknetError:
        row = int(where.argmax()) + 1
        return BrisknetError(f"{self.source}, column {self.name!r}, data row {row}: {problem}")


class Table:
    """`answers` names the columns that the file itself marks as targets."""

    def __init__(
        self, source: str, cells: Mapping[str, NDArray[Any]], answers: tuple[str, ...] = ()
    ) -> None:
        self.source, self.answers = source, answers
        self.columns = {name: Column(source, name, each) for name, each in cells.items()}

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())).cells)

    def __getitem__(self, name: str) -> Column:
        """Letter case and surrounding spaces only matter where they tell two columns apart."""
        if name in self.columns:
            return self.columns[name]
        alike = [each for each in self.columns if folded(each) == folded(name)]
        if len(alike) == 1:
            return self.columns[alike[0]]
        raise BrisknetError(f"{self.source} has no column {name!r}. {self._hint(name)}")

    def without(self, name: str) -> "Table":
        rest = Table(self.source, {}, self.answers)
        rest.columns = {each: column for each, column in self.columns.items() if each != name}
        if not rest.columns:
            raise BrisknetError(f"{self.source} has no inputs. {SINGLE_COLUMN_HINT}")
        return rest

    def listing(self) -> str:
        names = [repr(name[:40]) for name in self.columns]
        return ", ".join(names if len(names) <= 20 else [*names[:10], "...", *names[-10:]])

    def _hint(self, name: str) -> str:
        if close := get_close_matches(name, self.columns, n=1, cutoff=0.8):
            return f"Did you mean {close[0]!r}?"
        if len(self.columns) == 1:
            return SINGLE_COLUMN_HINT
        return f"Its first line, which must be the header, names {self.listing()}."


SINGLE_COLUMN_HINT = (
    "It reads as a single column. That happens when a title or note stands above or below the "
    "table, when a row has too few or too many fields or only spaces, or when the separator "
    "is not a comma, semicolon, tab or bar."
)
_NUMBER_HINT = "; write numbers with a decimal point, and without thousands marks or units"


def _word(cell: Any) -> str | None:
    if cell is None:
        return None
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
    return None if text in MISSING_MARKS else normalize("NFC", text)


def _looks_numeric(word: str | None) -> bool:
    return word is not None and bool(_NUMBER.fullmatch(word) or _DRESSED_NUMBER.fullmatch(word))


def folded(name: str) -> str:
    return normalize("NFC", name.strip().casefold())
