"""The text of a .net file, as numbers by key."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from brisknet.errors import ModelFileError

_READABLE = ("FANN_FLO_2.0", "FANN_FLO_2.1")
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")  # FANN prints numbers in the user's locale
_PUNCTUATION = str.maketrans("(),", "   ")


class Fields:
    """Keys may come in any order, and those that only steer FANN's training may be missing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        lines = path.read_text("utf-8-sig", errors="replace").splitlines()
        self._check_version(next(line for line in lines if line.strip()).strip())
        self._lines = {
            key.split()[0].lower(): (number, text)
            for number, (key, _, text) in enumerate((line.partition("=") for line in lines), 1)
            if key.strip()
        }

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
