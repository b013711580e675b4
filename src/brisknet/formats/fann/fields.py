"""The text of a .net file, as numbers by key."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from brisknet.errors import ModelFileError
from brisknet.formats.text_files import model_lines

_READABLE = ("FANN_FLO_2.0", "FANN_FLO_2.1")
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")  # FANN prints numbers in the user's locale
_PUNCTUATION = str.maketrans("(),", "   ")
_MOST_KEYS = 1000
_COUNTS_AHEAD = {"layer_sizes": re.compile(r"(\d{1,10})"), "neurons": re.compile(r"\((\d{1,10})")}
"""All the neurons are in one line and all the connections in another. These lines count them."""
_CHARACTERS_FOR_EACH = 50


class Fields:
    """Keys may come in any order, and those that only steer FANN's training may be missing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[str, tuple[int, str]] = {}
        with model_lines(path) as file:
            lines = ((number, line) for number, line in enumerate(file, 1) if not line.isspace())
            self._check_version(next(lines, (0, ""))[1].strip())
            for count, (number, line) in enumerate(lines, 1):
                if count > _MOST_KEYS:
                    raise ModelFileError(
                        f"{path} is damaged: it has more than the limit of {_MOST_KEYS:,} lines"
                    )
                start, _, text = line.partition("=")
                key = "".join(start.split(maxsplit=1)[:1]).lower()
                self._lines[key] = number, text
                if counts := _COUNTS_AHEAD.get(key):
                    coming = sum(int(each[1]) for each in counts.finditer(text))
                    file.longest += _CHARACTERS_FOR_EACH * coming

    def __contains__(self, key: str) -> bool:
        return key in self._lines

    def numbers(self, key: str, count: int | None = None) -> NDArray[np.float64]:
        if key not in self._lines:
            raise ModelFileError(f"{self.path} is cut short or damaged: it has no {key} line")
        if self._lines[key][1].count("(") != self._lines[key][1].count(")"):
            raise self.error(key, "it is cut short")
        words = _DECIMAL_COMMA.sub(".", self._lines[key][1]).translate(_PUNCTUATION).split()
        try:
            numbers = np.array(words, np.float64)
        except ValueError as error:
            raise self.error(key, str(error)) from None
        if not (np.abs(numbers) <= np.finfo(np.float32).max).all():
            raise self.error(key, "a number is NaN or infinite")
        if count is not None and len(numbers) != count:
            raise self.error(key, f"it has {len(numbers):,} numbers where {count:,} are needed")
        return numbers

    def counts(self, key: str, numbers: NDArray[np.float64]) -> NDArray[np.int64]:
        if ((numbers < 0) | (numbers >= 2**31) | (numbers % 1 != 0)).any():
            raise self.error(key, "a count or a neuron's number is not a whole number from 0")
        return numbers.astype(np.int64)

    def error(self, key: str, problem: str) -> ModelFileError:
        return ModelFileError(f"{self.path}, line {self._lines[key][0]} ({key}): {problem}")

    def _check_version(self, version: str) -> None:
        if version.startswith("FANN_FIX"):
            raise ModelFileError(
                f"{self.path} is a fixed-point FANN file ({version[:20]}), which brisknet does not "
                "read. Save the network with fann_save rather than fann_save_to_fixed."
            )
        if version not in _READABLE:
            raise ModelFileError(
                f"{self.path} is in the FANN format {version[:20]!r}, and brisknet reads "
                f"{' and '.join(_READABLE)}. FANN 2 can load it and save it again."
            )
