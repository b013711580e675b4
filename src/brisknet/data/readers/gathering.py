"""One column of text, gathered in batches and kept compactly."""

from array import array
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brisknet.data.cells import MISSING_MARKS, number_in
from brisknet.data.dialect import Dialect

_EXACT_INTEGERS = 2.0**53


class Gatherer:
    """Keeps numbers while every cell is one, and otherwise one string for each different text."""

    def __init__(self, dialect: Dialect, is_text: bool) -> None:
        self.dialect, self.is_text = dialect, is_text
        self._is_late = False
        self._numbers = array(
            "d"
        )  # grows in place, where joining batches would need twice the room
        self._texts: list[str] = []
        self._known: dict[str, str] = {}
        self._marks = dict.fromkeys((*MISSING_MARKS, *dialect.missing), "nan")
        self._is_plain = dialect.point == "." and not dialect.thousands

    def add(self, cells: Sequence[str]) -> None:
        if not self.is_text:
            with suppress(ValueError):
                return self._numbers.frombytes(self._parse(cells).tobytes())
            self.is_text, self._is_late = True, bool(self._numbers)
            self._numbers = array("d")
        if not self._is_late:
            self._texts += map(self._known.setdefault, cells, cells)
        return None

    def add_parsed(self, cells: NDArray[Any]) -> None:
        if cells.dtype.kind != "f":
            self.add(cells.tolist())
        elif self.is_text:
            self._is_late = True
        else:
            self._numbers.frombytes(cells.tobytes())

    def needs_spelling(self) -> bool:
        """Whether to read the column again as text: it has late text, or codes too long to keep."""
        sizes = np.abs(np.frombuffer(self._numbers))
        return self._is_late or bool(((sizes >= _EXACT_INTEGERS) & (sizes < 2.0**64)).any())

    def cells(self) -> NDArray[Any]:
        return np.array(self._texts, object) if self.is_text else np.frombuffer(self._numbers)

    def _parse(self, cells: Sequence[str]) -> NDArray[np.float64]:
        """Raises ValueError unless each cell is a number or is missing."""
        joined = "".join(cells)
        if "_" in joined:  # Python reads 2020_01 as a number
            raise ValueError
        if self._is_plain and joined.isascii():
            with suppress(ValueError):
                return np.array(cells, np.float64)
            words = list(map(str.strip, cells))
            return np.array([*map(self._marks.get, words, words)], np.float64)
        return np.array([self._number(cell.strip()) for cell in cells], np.float64)

    def _number(self, word: str) -> float:
        number = np.nan if word in self._marks else number_in(word, self.dialect)
        if number is None:
            raise ValueError
        return number
